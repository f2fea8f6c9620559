//! Noticing that a disk of the store has stopped completing writes.
//!
//! Any thread that touches such a disk may block on it, the main thread included. So one thread
//! that touches no disk watches the writes of the logs, and of a probe that stands in for them
//! while they write nothing. Waits are counted in its ticks, so that a suspended process does not
//! blame its disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_config::BrokerConfig;
use tokio::sync::watch;
use tracing::{error, info};

const TICK: Duration = Duration::from_millis(250);
const IDLE_TICKS_BEFORE_PROBE: u32 = 3;
/// The write that hung, and two that are prompt. A disk that stays slow is thus reported once.
const WRITES_TO_RECOVER: u32 = 3;
/// When storage that replicas share comes back, the master must be fit before any slave is.
const SLOW_LASTS_TICKS: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DiskState {
    #[default]
    Responsive,
    /// A write has taken half of `diskHangTimeout`, now or a moment ago.
    Slow,
    /// It is still reported as hung, although the write that hung has completed.
    Recovering,
    Hung,
}

/// Counts the starts and ends of one writer's writes, so it is odd during one.
#[derive(Clone, Default)]
pub(crate) struct Writes(Arc<CachePadded<AtomicU64>>);

impl Writes {
    /// Only the writer's thread may call it.
    pub(crate) fn start_or_end(&self) {
        self.0.store(self.0.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Writer {
    writes: Writes,
    seen: u64,
    /// The ticks that its present write has taken.
    waited: u32,
}

impl Writer {
    /// Returns whether it has completed a write since the last tick.
    fn tick(&mut self) -> bool {
        let count = self.writes.0.load(Ordering::Relaxed);
        let before = std::mem::replace(&mut self.seen, count);
        self.waited = if count == before && count % 2 == 1 { self.waited + 1 } else { 0 };
        count / 2 > before / 2
    }
}

/// The writers on one file system.
#[derive(Default)]
struct Volume {
    probe: Writer,
    logs: Vec<Writer>,
    idle_ticks: u32,
    /// How many more prompt writes end the hang.
    writes_owed: u32,
    slow_ticks_left: u32,
}

impl Volume {
    fn tick(&mut self, timeout_ticks: u32) -> DiskState {
        let mut has_written = self.probe.tick();
        self.logs.iter_mut().for_each(|log| has_written |= log.tick());
        // The probe's sync may queue behind the logs' data, which is no fault while they go on.
        if has_written {
            self.probe.waited = 0;
        }
        self.idle_ticks = if has_written { 0 } else { self.idle_ticks.saturating_add(1) };
        let waited = self.logs.iter().map(|log| log.waited).fold(self.probe.waited, u32::max);
        let is_slow = waited >= timeout_ticks / 2;
        // A disk that stays slow after a hang never recovers, so its master must be replaced too.
        let is_hung = waited >= timeout_ticks || is_slow && self.writes_owed > 0;
        self.writes_owed = match is_hung {
            true => WRITES_TO_RECOVER,
            false => self.writes_owed.saturating_sub(has_written.into()),
        };
        self.slow_ticks_left =
            if is_slow { SLOW_LASTS_TICKS } else { self.slow_ticks_left.saturating_sub(1) };
        match (self.writes_owed, self.slow_ticks_left) {
            _ if is_hung => DiskState::Hung,
            (1.., _) => DiskState::Recovering,
            (0, 1..) => DiskState::Slow,
            (0, 0) => DiskState::Responsive,
        }
    }

    fn needs_probe(&self) -> bool {
        self.idle_ticks >= IDLE_TICKS_BEFORE_PROBE && self.probe.seen.is_multiple_of(2)
    }
}

struct Watched {
    folder: PathBuf,
    volume: Volume,
    start_probe: mpsc::SyncSender<()>,
}

/// Its threads end once every clone of it is dropped.
#[derive(Clone)]
pub(crate) struct DiskWatch {
    volumes: Arc<Mutex<Vec<Watched>>>,
    /// The place in `volumes` of each CommitLog folder.
    folders: Vec<usize>,
    /// Of the worst disk.
    pub state: watch::Receiver<DiskState>,
}

impl DiskWatch {
    /// It keeps the report's `hung_disk` up to date.
    pub(crate) fn start(
        config: &BrokerConfig,
        report: watch::Sender<ReplicaReport>,
    ) -> io::Result<Self> {
        let (mut devices, mut volumes, mut folders) = (Vec::new(), Vec::new(), Vec::new());
        for folder in config.store_path_commit_log.iter().chain([&config.store_path_root_dir]) {
            let device = folder.metadata()?.dev();
            let known = devices.iter().position(|&known| known == device);
            folders.push(known.unwrap_or(devices.len()));
            if known.is_none() {
                devices.push(device);
                volumes.push(Watched::start(folder)?);
            }
        }
        let (volumes, (sender, state)) =
            (Arc::new(Mutex::new(volumes)), watch::channel(DiskState::default()));
        let (watched, timeout) = (Arc::clone(&volumes), config.replication.disk_hang_timeout);
        let thread = std::thread::Builder::new().name("disk-watch".into());
        thread.spawn(move || keep_watching(&watched, timeout, &sender, &report))?;
        Ok(Self { volumes, folders, state })
    }

    /// Replaces the logs that are watched. Each comes with the place of its CommitLog folder.
    pub(crate) fn watch_logs(&self, logs: impl Iterator<Item = (usize, Writes)>) {
        let mut volumes = self.volumes.lock().unwrap_or_else(PoisonError::into_inner);
        volumes.iter_mut().for_each(|watched| watched.volume.logs.clear());
        for (folder, writes) in logs {
            volumes[self.folders[folder]].volume.logs.push(Writer { writes, ..Writer::default() });
        }
    }

    pub(crate) fn is_responsive(&self) -> bool {
        *self.state.borrow() == DiskState::Responsive
    }

    pub(crate) async fn until_responsive(&self) {
        let _ = self.state.clone().wait_for(|&state| state == DiskState::Responsive).await;
    }
}

impl Watched {
    fn start(folder: &Path) -> io::Result<Self> {
        let (volume, (start_probe, starts)) = (Volume::default(), mpsc::sync_channel(1));
        let (writes, path) = (volume.probe.writes.clone(), folder.to_owned());
        std::thread::Builder::new().name("disk-probe".into()).spawn(move || {
            let mut file = None;
            for () in starts {
                writes.start_or_end();
                // An error is an answer too. The logs find and report a full or failed disk.
                let _ = probe(&mut file, &path);
                writes.start_or_end();
            }
        })?;
        Ok(Self { folder: folder.to_owned(), volume, start_probe })
    }
}

/// The file has no name, so nothing is left behind or backed up.
fn probe(file: &mut Option<File>, folder: &Path) -> io::Result<()> {
    let opened = file.take().map_or_else(|| tempfile::tempfile_in(folder), Ok)?;
    let file = file.insert(opened);
    file.write_all_at(&[1], 0).and_then(|()| file.sync_data())
}

fn keep_watching(
    volumes: &Mutex<Vec<Watched>>,
    timeout: Duration,
    state: &watch::Sender<DiskState>,
    report: &watch::Sender<ReplicaReport>,
) {
    let timeout_ticks = timeout.as_millis().div_ceil(TICK.as_millis()) as u32;
    while !state.is_closed() {
        std::thread::sleep(TICK);
        let (mut worst, mut hung_disk) = (DiskState::Responsive, None);
        for Watched { folder, volume, start_probe } in
            volumes.lock().unwrap_or_else(PoisonError::into_inner).iter_mut()
        {
            let now = volume.tick(timeout_ticks);
            if volume.needs_probe() {
                let _ = start_probe.try_send(());
            }
            if now >= DiskState::Recovering {
                hung_disk = Some(format!(
                    "the disk of {folder:?} hangs: a write has taken over {timeout:?} \
                     (diskHangTimeout); check the disk and the kernel's log"
                ));
            }
            worst = worst.max(now);
        }
        if report.borrow().hung_disk != hung_disk {
            match &hung_disk {
                Some(why) => error!("{why}"),
                None => info!("the disk completes writes again"),
            }
            report.send_modify(|report| report.hung_disk = hung_disk);
        }
        state.send_if_modified(|state| std::mem::replace(state, worst) != worst);
    }
}

#[cfg(test)]
mod tests {
    use super::DiskState::*;
    use super::*;

    const TIMEOUT_TICKS: u32 = 20;

    /// The states that a volume goes through while its log's writes take so many ticks each.
    fn states(latencies: &[u32]) -> Vec<DiskState> {
        let mut volume = Volume { logs: vec![Writer::default()], ..Volume::default() };
        let (writes, mut states) = (volume.logs[0].writes.clone(), Vec::new());
        for &ticks in latencies {
            writes.start_or_end();
            states.extend((0..ticks).map(|_| volume.tick(TIMEOUT_TICKS)));
            writes.start_or_end();
        }
        states.push(volume.tick(TIMEOUT_TICKS));
        states.dedup();
        states
    }

    #[test]
    fn a_disk_that_is_only_slow_never_hangs() {
        assert_eq!(states(&[10; 50]), [Responsive]);
        assert_eq!(states(&[TIMEOUT_TICKS; 50]).into_iter().max(), Some(Slow));
    }

    #[test]
    fn a_hang_lasts_until_writes_are_prompt_again() {
        assert_eq!(states(&[21, 1, 15, 1]), [Responsive, Slow, Hung, Recovering, Hung, Recovering]);
        assert_eq!(states(&[21, 3, 3]), [Responsive, Slow, Hung, Recovering, Responsive]);
    }

    #[test]
    fn the_probe_runs_and_counts_only_while_no_log_completes_a_write() {
        let mut volume = Volume { logs: vec![Writer::default()], ..Volume::default() };
        volume.probe.writes.start_or_end();
        for _ in 0..100 {
            (0..2).for_each(|_| volume.logs[0].writes.start_or_end());
            assert_eq!((volume.tick(TIMEOUT_TICKS), volume.idle_ticks), (Responsive, 0));
        }
        assert_eq!((0..TIMEOUT_TICKS).map(|_| volume.tick(TIMEOUT_TICKS)).max(), Some(Hung));
    }
}
