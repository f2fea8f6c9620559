//! Running each log's archiver: giving it views and rules, and reporting how it fares.
//!
//! A log that has no archive, no bucket and no topic with its own retention gets no round.

mod backlog;
mod mirror;
mod owner;
mod rules;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ringmq_cluster::stats::ArchiveStats;
use ringmq_engine::{Error, LogCommand};
use ringmq_store::archiver::{Archiver, Report};
use ringmq_store::{ARCHIVE_FOLDER, ArchiveError, ArchiveLimits, ArchiveStatus, LogId};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::timeout;
use tracing::{error, info};

use self::backlog::Backlog;
use self::mirror::Replicas;
use self::owner::{Owner, on_thread};
use self::rules::RuleBook;
use crate::cluster::{Calls, Peers};
use crate::retention::{ArchiveUse, Retention};
use crate::shared::Shared;

/// Each round holds about 100 MiB at most.
const MAX_ROUNDS_AT_ONCE: usize = 4;
/// How often a log is asked whether it needs its archiver.
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Between rounds that follow at once, so that none can spin.
const LEAST_PAUSE: Duration = Duration::from_millis(10);
/// For so long a reader's failure is reported after it has last been seen.
const READ_FAILURE_LASTS: Duration = Duration::from_secs(120);

struct LogArchive {
    /// `None` only after its thread has failed.
    archiver: Mutex<Option<Archiver>>,
    status: RefCell<Option<ArchiveStatus>>,
    backlog: Cell<Backlog>,
    /// Why its rounds fail, and since when.
    failure: RefCell<Option<(ArchiveError, Instant)>>,
    /// Since when its readers' downloads fail.
    reads_fail_since: Cell<Option<Instant>>,
}

pub struct Archives {
    shared: Arc<Shared>,
    retention: Rc<Retention>,
    rules: RuleBook,
    replicas: Replicas,
    logs: BTreeMap<LogId, LogArchive>,
    rounds: Semaphore,
    compacted_bytes: Cell<u64>,
}

impl Archives {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        retention: &Rc<Retention>,
        (calls, peers): (&Rc<Calls>, &Rc<Peers>),
    ) -> Rc<Self> {
        let of_log = |&log: &LogId| {
            let (archiver, status, backlog, failure, reads_fail_since) = Default::default();
            (log, LogArchive { archiver, status, backlog, failure, reads_fail_since })
        };
        let archives = Rc::new(Self {
            shared: Arc::clone(shared),
            retention: Rc::clone(retention),
            rules: RuleBook::new(shared, retention),
            replicas: Replicas::new(shared, calls, peers),
            logs: shared.message_logs.iter().chain([&LogId::CATALOG]).map(of_log).collect(),
            rounds: Semaphore::new(shared.threads.len().min(MAX_ROUNDS_AT_ONCE)),
            compacted_bytes: Cell::new(0),
        });
        let this = Rc::clone(&archives);
        archives.replicas.serve(move |log, root| {
            let this = Rc::clone(&this);
            async move { this.mirror(log, root).await }
        });
        archives
    }

    pub(crate) async fn run(&self) {
        join_all(self.logs.iter().map(|(&log, archive)| self.keep(log, archive))).await;
    }

    async fn keep(&self, log: LogId, archive: &LogArchive) -> Result<(), Error> {
        let mut requests = self.retention.trim_requests();
        // What an interrupted first upload has left is in no log's state.
        let mut has_leftovers = self.folder().exists();
        let (mut last_round, mut pause) = (None::<Instant>, Duration::MAX);
        let mut last_request = None;
        loop {
            let status = self.shared.ask(log, LogCommand::ArchiveStatus).await?;
            let interval = self.shared.live.load().clean_resource_interval;
            let (request, awaited) = (self.retention.trim_request(log), status.awaited);
            let is_needed = status.is_used || self.shared.needs_archiver(log);
            self.note_status(log, archive, status, None);
            let is_due = last_round.is_none_or(|at| at.elapsed() >= pause.min(interval))
                || request != last_request;
            if let Some(root) = awaited {
                let outcome = self.mirror(log, root).await;
                archive.note_outcome(log, outcome.err().map(ArchiveError::unavailable));
            } else if is_due
                && (is_needed || std::mem::take(&mut has_leftovers) || request.is_some())
            {
                let report = self.run_round(log, archive).await?;
                pause = match report {
                    Report { has_more: true, .. } => LEAST_PAUSE,
                    Report { awaits_sync: true, error: None, .. } => WATCH_EVERY,
                    _ => Duration::MAX,
                };
                (last_round, last_request) = (Some(Instant::now()), request);
                self.compacted_bytes.set(self.compacted_bytes.get() + report.compacted_bytes);
                let status = self.shared.ask(log, LogCommand::ArchiveStatus).await?;
                self.note_status(log, archive, status, Some(report.holds_back_trim));
                archive.backlog.set(Backlog::after(&report));
                archive.note_outcome(log, report.error);
            } else if !is_needed {
                archive.note_outcome(log, None);
            }
            let _ = timeout(pause.min(interval).min(WATCH_EVERY), requests.changed()).await;
        }
    }

    fn folder(&self) -> std::path::PathBuf {
        self.shared.config.store_path_root_dir.join(ARCHIVE_FOLDER)
    }

    fn note_status(
        &self,
        log: LogId,
        archive: &LogArchive,
        status: ArchiveStatus,
        is_held_back: Option<bool>,
    ) {
        let local_bytes =
            status.root.filter(|root| !root.is_remote).map_or(0, |root| root.stored_bytes());
        self.retention
            .note_archive(log, ArchiveUse { is_used: status.is_used, local_bytes, is_held_back });
        let failed_at = status
            .failure
            .as_ref()
            .map(|&(_, at)| at)
            .filter(|at| at.elapsed() < READ_FAILURE_LASTS);
        archive
            .reads_fail_since
            .set(failed_at.map(|at| archive.reads_fail_since.get().unwrap_or(at)));
        archive.status.replace(Some(status));
    }

    /// Runs `job` on a thread of its own, with the log's archiver.
    async fn with_archiver<T: Send + 'static>(
        &self,
        archive: &LogArchive,
        job: impl AsyncFnOnce(Archiver) -> Result<(Archiver, T), Error>,
    ) -> Result<T, Error> {
        let mut slot = archive.archiver.lock().await;
        let archiver =
            slot.take().unwrap_or_else(|| Archiver::new(ArchiveLimits::default(), random_seed()));
        let (archiver, outcome) = job(archiver).await?;
        *slot = Some(archiver);
        Ok(outcome)
    }

    async fn run_round(&self, log: LogId, archive: &LogArchive) -> Result<Report, Error> {
        if self.shared.is_copy {
            return self.run_on_copy(log, archive).await;
        }
        let round = async |mut archiver: Archiver| {
            let _permit = self.rounds.acquire().await;
            let view = self.shared.ask(log, LogCommand::ArchiveView).await?;
            let rules = self.rules.of(log).await?;
            let (announce, mut announced) = mpsc::unbounded_channel();
            let mut owner = Owner::new(&self.shared, log, announce);
            let work = on_thread(move || {
                let report = archiver.run(*view, &rules, &mut owner, Instant::now());
                (archiver, report)
            });
            let serve = async {
                while let Some((root, done)) = announced.recv().await {
                    self.replicas.announce(log, root).await;
                    drop(done);
                }
            };
            tokio::join!(work, serve).0
        };
        Ok(self.with_archiver(archive, round).await.unwrap_or_else(failed))
    }

    async fn run_on_copy(&self, log: LogId, archive: &LogArchive) -> Result<Report, Error> {
        let (view, grace) =
            (self.shared.ask(log, LogCommand::ArchiveView).await?, self.rules.grace());
        let round = async |mut archiver: Archiver| {
            on_thread(move || {
                let report = archiver.run_on_copy(&view, grace, Instant::now());
                (archiver, report)
            })
            .await
        };
        let mut report = self.with_archiver(archive, round).await.unwrap_or_else(failed);
        if let Some(root) = report.lacks {
            report.error = self.mirror(log, root).await.err().map(ArchiveError::unavailable);
        }
        Ok(report)
    }

    /// Makes this copy's folder have `root`, or a later one.
    async fn mirror(&self, log: LogId, root: ringmq_store::RootLink) -> Result<(), Error> {
        let archive = self.logs.get(&log).filter(|_| self.shared.is_copy);
        let archive = archive
            .ok_or_else(|| Error::invalid(format!("this broker does not copy log {log}")))?;
        self.with_archiver(archive, async |archiver| {
            self.replicas.mirror(log, root, archiver).await
        })
        .await?
    }

    async fn pending_bytes(&self) -> Result<u64, Error> {
        let uploads = self.shared.config.archive.url.is_some() && !self.shared.is_copy;
        let mut sum = 0;
        for (&log, archive) in &self.logs {
            let backlog = archive.backlog.get();
            sum += match uploads {
                true => backlog.for_bucket(&self.shared.ask(log, LogCommand::ArchiveStatus).await?),
                false => backlog.bytes,
            };
        }
        Ok(sum)
    }

    /// `None` if the broker has no archive, and needs none.
    pub(crate) async fn stats(&self) -> Result<Option<ArchiveStats>, Error> {
        let url = self.shared.config.archive.url.as_ref();
        let mut stats = ArchiveStats {
            location: url.map_or_else(|| self.folder().display().to_string(), ToString::to_string),
            is_remote: url.is_some(),
            pending_bytes: self.pending_bytes().await?,
            compacted_bytes: self.compacted_bytes.get(),
            ..ArchiveStats::default()
        };
        let (mut has_root, mut failures) = (false, Vec::new());
        for archive in self.logs.values() {
            let Some(status) = &*archive.status.borrow() else { continue };
            has_root |= status.root.is_some();
            stats.bytes += status.root.map_or(0, |root| root.stored_bytes());
            stats.read_bytes += status.downloaded_bytes;
            failures.extend(archive.failure.borrow().clone());
            failures.extend(
                status.failure.clone().map(|(error, _)| error).zip(archive.reads_fail_since.get()),
            );
        }
        if let Some((error, since)) = failures.into_iter().min_by_key(|&(_, since)| since) {
            (stats.error, stats.failing_millis) =
                (Some(error.to_string()), since.elapsed().as_millis() as u64);
        }
        Ok((has_root || stats.is_remote || stats.error.is_some()).then_some(stats))
    }
}

impl LogArchive {
    fn note_outcome(&self, log: LogId, error: Option<ArchiveError>) {
        let before = self.failure.take();
        match (&before, &error) {
            (None, Some(error)) => error!("archiving log {log} fails, and is tried again: {error}"),
            (Some(_), None) => info!("archiving log {log} works again"),
            _ => {}
        }
        let since = before.map_or_else(Instant::now, |(_, since)| since);
        self.failure.replace(error.map(|error| (error, since)));
    }
}

fn failed(error: Error) -> Report {
    Report { error: Some(ArchiveError::unavailable(error)), ..Report::default() }
}

/// From the kernel, as the hashes of keys depend on it.
fn random_seed() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}
