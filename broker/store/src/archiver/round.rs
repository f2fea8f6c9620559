//! One round of an archiver: its view of the log, and the way that its changes are stored.

use std::time::Instant;

use super::garbage::Collector;
use super::ownership::Ownership;
use super::rules::Rules;
use crate::archive::{ArchiveError, ArchiveLimits, Edit, Reader, Result, RootLink, Version};
use crate::archive_view::{ArchiveOrder, ArchiveRecord, ArchiveView, SpanEnds};
use crate::archived_range::ArchivedRange;
use crate::bounds::{Bounds, QueueBounds};
use crate::disk::DiskFile;
use crate::format::FORMAT;
use crate::format::metadata::Metadata;
use crate::ids::{Position, QueueId, QueueOffset};
use crate::index::QueueSlice;
use crate::queue_scan::QueueScan;
use crate::search::SearchError;

/// The thread that runs a log, as its archiver reaches it. Each call blocks, and fails once the
/// log has closed.
pub trait LogOwner<F: DiskFile> {
    /// See [`Log::scan_queue`](crate::Log::scan_queue).
    fn scan_queue(&mut self, queue: QueueId) -> Result<QueueScan<F>>;

    /// Returns once the record is stored like a send.
    fn store(&mut self, record: ArchiveRecord) -> Result<()>;

    fn order(&mut self, order: ArchiveOrder);

    /// Has the other replicas copy a root's objects before they are sent its link, for which they
    /// would stop.
    fn announce(&mut self, root: RootLink);

    /// Fails if the work under way should end.
    fn check_running(&self) -> Result<()>;
}

/// What a round has come to.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Work is left, so the next round should begin at once.
    pub has_more: bool,
    /// It has stored a link, and has more to do once that is durable.
    pub awaits_sync: bool,
    /// The first failure. The jobs that do not depend on it have gone on.
    pub error: Option<ArchiveError>,
    /// A segment should go, and cannot because of that.
    pub holds_back_trim: bool,
    pub pending_bytes: u64,
    /// Where the log ended when `pending_bytes` was counted.
    pub counted_to: Option<Position>,
    pub compacted_bytes: u64,
    /// A copy's folder does not have the root that its log links to.
    pub lacks: Option<RootLink>,
}

/// What lasts from round to round, and belongs to no one job.
pub(super) struct Session {
    pub limits: ArchiveLimits,
    attempts: u32,
    /// That of the roots which this archiver makes, once it has made one.
    term: Option<u32>,
    /// The last attempt at a change may have left objects that only a later root makes orphans.
    needs_root: bool,
    pub ownership: Ownership,
    pub collector: Collector,
}

impl Session {
    pub(super) fn new(limits: ArchiveLimits, seed: u32) -> Self {
        let (ownership, collector) = Default::default();
        Self { limits, attempts: seed, term: None, needs_root: true, ownership, collector }
    }
}

pub(super) struct Round<'a, F: DiskFile> {
    /// It is kept up to date with what the round itself has stored.
    pub view: ArchiveView<F>,
    pub rules: &'a Rules,
    pub owner: &'a mut dyn LogOwner<F>,
    pub session: &'a mut Session,
    pub now: Instant,
    pub report: Report,
    /// Whether this round may change the archive, once that has been asked.
    can_write: Option<Result<()>>,
    /// [`Session::needs_root`] before the edit under way.
    needed_root: bool,
}

impl<'a, F: DiskFile> Round<'a, F> {
    pub(super) fn new(
        mut view: ArchiveView<F>,
        rules: &'a Rules,
        owner: &'a mut dyn LogOwner<F>,
        session: &'a mut Session,
        now: Instant,
    ) -> Self {
        view.update_bounds();
        session.collector.observe(&view);
        Self {
            view,
            rules,
            owner,
            session,
            now,
            report: Report::default(),
            can_write: None,
            needed_root: false,
        }
    }

    pub(super) fn limits(&self) -> ArchiveLimits {
        self.session.limits
    }

    /// Runs a job, and keeps its error for the report.
    pub(super) fn attempt<T>(&mut self, job: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        job(self).map_err(|error| _ = self.report.error.get_or_insert(error)).ok()
    }

    pub(super) fn reader(&self) -> Result<Reader> {
        Reader::open(&self.view.archive, self.view.root)
    }

    pub(super) fn has_bucket(&self) -> bool {
        self.view.archive.bucket.is_some()
    }

    /// The archive is in the folder, and is to be in the bucket.
    pub(super) fn is_moving(&self) -> bool {
        self.has_bucket() && self.view.root.is_some_and(|root| !root.is_remote)
    }

    pub(super) fn raise_format(&mut self) -> Result<()> {
        if self.view.format < FORMAT {
            let raised =
                self.owner.store(ArchiveRecord { raises_format: true, ..Default::default() });
            let why = |why| {
                format!("a topic's own retention and the archive need format {FORMAT}: {why}")
            };
            raised.map_err(|error| ArchiveError::unavailable(why(error)))?;
            self.view.format = FORMAT;
        }
        Ok(())
    }

    /// Fails if another store, or another copy of this one, uses the bucket.
    pub(super) fn check_ownership(&mut self) -> Result<()> {
        let check = || self.session.ownership.check(&self.view, self.rules);
        self.can_write.get_or_insert_with(check).clone()
    }

    /// Unless it is committed or cancelled, it counts as failed.
    pub(super) fn begin_edit(&mut self) -> Result<Edit> {
        self.raise_format()?;
        self.check_ownership()?;
        let (reader, session) = (self.reader()?, &mut *self.session);
        let last = self.view.root.map(|root| root.version()).unwrap_or_default();
        let least = session.ownership.foreign_term().saturating_add(1).max(last.term);
        let term = session.term.unwrap_or(last.term.saturating_add(1)).max(least);
        let version = Version { term, sequence: last.sequence + 1 };
        self.needed_root = std::mem::replace(&mut session.needs_root, true);
        if self.needed_root {
            session.collector.expect_orphans(version);
        }
        (session.term, session.attempts) = (Some(term), session.attempts.wrapping_add(1));
        let index_keys = self.view.dir.options.index_keys;
        Ok(Edit::new(&reader, (version, session.attempts), session.limits, index_keys))
    }

    /// Ends an edit that has uploaded nothing.
    pub(super) fn cancel(&mut self, _: Edit) {
        self.session.needs_root = self.needed_root;
    }

    pub(super) fn commit(&mut self, edit: Edit) -> Result<()> {
        let ranges = self.changed_ranges(&edit.root.queues);
        let root = edit.finish()?;
        if !root.is_remote {
            self.owner.announce(root);
        }
        self.store_link(root, ranges)?;
        self.session.needs_root = false;
        Ok(())
    }

    pub(super) fn store_link(
        &mut self,
        root: RootLink,
        ranges: Vec<(QueueId, ArchivedRange)>,
    ) -> Result<()> {
        self.store(ArchiveRecord {
            base: self.view.root,
            root: Some(root),
            ranges,
            ..Default::default()
        })?;
        self.session.collector.add_root(root);
        self.report.awaits_sync = true;
        Ok(())
    }

    /// The summaries that would tell the log something new.
    pub(super) fn changed_ranges(
        &self,
        queues: &std::collections::BTreeMap<QueueId, crate::archive::QueueSummary>,
    ) -> Vec<(QueueId, ArchivedRange)> {
        let pending = &self.view.snapshot.pending;
        let is_news = |(queue, range): &(QueueId, ArchivedRange)| {
            let known = pending.archived.get(queue).copied().unwrap_or_default();
            let mut merged = known;
            merged.merge(*range);
            merged != known && !pending.dropped.contains(*queue)
        };
        queues.iter().map(|(&queue, it)| (queue, it.range())).filter(is_news).collect()
    }

    /// Has the log store a record, and applies it to the view.
    pub(super) fn store(&mut self, record: ArchiveRecord) -> Result<()> {
        // It may be stored all the same, and then the view is out of date.
        self.owner
            .store(record.clone())
            .inspect_err(|error| self.can_write = Some(Err(error.clone())))?;
        let view = &mut self.view;
        view.root = record.root.or(view.root);
        for (queue, mut range) in record.ranges {
            range.start = range.start.max(view.bounds(queue).unwrap_or_default().min);
            view.snapshot.pending.apply(Metadata::Archived { queue, range: range.into() });
        }
        for (queue, start) in record.starts {
            let Some(Bounds { min, next }) = view.snapshot.bounds.get(queue) else { continue };
            view.snapshot.bounds.insert(&[(queue, Bounds { min: min.max(start), next })]);
            let range = ArchivedRange::starting_at(start).into();
            view.snapshot.pending.apply(Metadata::Archived { queue, range });
        }
        Ok(())
    }

    /// Deletes each queue's messages below its offset.
    pub(super) fn raise_starts(&mut self, starts: Vec<(QueueId, QueueOffset)>) -> Result<()> {
        if starts.is_empty() {
            Ok(())
        } else {
            self.store(ArchiveRecord { starts, ..Default::default() })
        }
    }

    /// Makes a root with no change, if none has been made since the start or the last failure. That
    /// stops a former master, and lets what an interrupted change has left be told from work under way.
    pub(super) fn begin_term(&mut self) -> Result<()> {
        let archive = &self.view.archive;
        let is_used = || {
            Result::Ok(
                self.view.root.is_some()
                    || self.has_bucket()
                    || !archive.folder.list("", 1)?.is_empty(),
            )
        };
        if self.session.needs_root && is_used()? {
            let edit = self.begin_edit()?;
            self.commit(edit)?;
        }
        self.session.needs_root = false;
        Ok(())
    }

    pub(super) fn collect_garbage(&mut self) -> Result<()> {
        let Session { collector, limits, .. } = &mut *self.session;
        self.report.awaits_sync |= collector.durable_root() != self.view.root;
        let Some(root) = collector.durable_root() else { return Ok(()) };
        collector.find(&self.view.archive, limits, self.now + self.rules.grace)?;
        let is_due = collector.has_due(self.now);
        if is_due {
            // A master that has been replaced gets no write confirmed.
            self.owner.store(ArchiveRecord::default())?;
        }
        if root.is_remote && (is_due || !self.session.ownership.has_published(root)) {
            // This round's check may be minutes old.
            self.can_write = None;
            self.check_ownership()?;
            self.session.ownership.publish(&self.view.archive, root)?;
        }
        self.session.collector.delete_due(&self.view.archive, self.now)?;
        self.report.has_more |= self.session.collector.has_more(self.now);
        Ok(())
    }
}

/// Has the log look into what has kept a search from its answer.
pub(super) fn search_failed<F: DiskFile>(
    owner: &mut dyn LogOwner<F>,
    error: SearchError,
) -> ArchiveError {
    match error {
        SearchError::DamagedIndex(start) => owner.order(ArchiveOrder::RebuildIndex(start)),
        SearchError::DamagedFrame(position) => owner.order(ArchiveOrder::Suspect(position)),
        SearchError::Archive(error) => return error,
        SearchError::Io(_) => {}
    }
    ArchiveError::unavailable(format!("the log cannot be archived: {error}"))
}

/// Each queue's next offset at the end of a span.
pub(super) fn read_ends<F: DiskFile>(
    owner: &mut dyn LogOwner<F>,
    ends: &SpanEnds<'_, F>,
) -> Result<QueueBounds> {
    let bounds = |it: &QueueSlice| (it.queue, Bounds { min: it.first, next: it.end() });
    match ends {
        SpanEnds::Memory(bounds) => Ok(QueueBounds::clone(bounds)),
        SpanEnds::File(index) => match index.slices() {
            Ok(slices) => Ok(slices.iter().map(bounds).collect()),
            Err(_) => Err(search_failed(owner, SearchError::DamagedIndex(index.header.start))),
        },
    }
}
