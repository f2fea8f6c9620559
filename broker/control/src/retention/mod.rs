//! Watching the disks, and carrying out what the retention policy decides.

mod clock;
mod policy;
mod storage;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_cluster::stats::{BrokerStats, DiskUse};
use ringmq_config::BrokerConfig;
use ringmq_engine::{Log, LogCommand, QueueRef};
use ringmq_records::name;
use ringmq_store::archiver::TrimRequest;
use ringmq_store::retention::{Action, DiskThresholds, LogView, Volume};
use ringmq_store::{
    AppendError, LogId, LostMessages, Now, OpenLog, Position, SegmentSummary, Space,
};
use tokio::sync::watch;
use tracing::{info, warn};

use self::clock::RetentionClock;
pub(crate) use self::policy::latest_plausible;
use self::policy::{policy, thresholds};
pub use self::storage::Storage;
use self::storage::room_on;
use crate::Store;
use crate::error::StartError;
use crate::shared::Shared;

/// Free space is checked this often, whatever `cleanResourceInterval` says, so
/// that a disk is not filled between two looks and writes resume promptly.
const WATCH_EVERY: Duration = Duration::from_secs(1);

/// Where a log is kept, and by which rules.
pub struct LogSite {
    pub id: LogId,
    /// An index into the storage classes. The catalog's log has none.
    class: Option<usize>,
    /// An index into the CommitLog folders.
    pub folder: usize,
    segments: Vec<SegmentSummary>,
    has_archive: bool,
}

impl LogSite {
    pub fn all(store: &Store) -> Vec<Self> {
        let site = |log: &Log<_>, class, folder| Self {
            id: log.id(),
            class,
            folder,
            segments: log.summary(),
            has_archive: log.archive_status().is_used,
        };
        let of_messages = |open: &OpenLog<_, _>| site(&open.log, Some(open.class), open.folder);
        let catalog = site(&store.catalog, None, store.catalog_folder);
        store.logs.iter().map(of_messages).chain([catalog]).collect()
    }
}

/// What retention needs to know of a log's archive.
pub(crate) struct ArchiveUse {
    pub is_used: bool,
    pub local_bytes: u64,
    /// Whether it keeps a segment from going, if a round has just told.
    pub is_held_back: Option<bool>,
}

struct Watched {
    view: LogView,
    over_limit: Option<String>,
    /// Why the log was last told to refuse messages.
    write_block: Option<AppendError>,
    /// The ends of the segments that are no longer written, and when each was first seen so.
    closed: VecDeque<(Position, Instant)>,
    /// Its archive is in use, whatever the topics say now.
    has_archive: bool,
    /// What its archiver is to let go.
    trim_request: Option<TrimRequest>,
}

impl Watched {
    fn update(&mut self, segments: Vec<SegmentSummary>, retention: Option<Duration>) {
        let (now, view) = (Instant::now(), &mut self.view);
        let known = self.closed.back().map_or(Position(0), |&(end, _)| end);
        let ends = segments.iter().rev().skip(1).rev().map(|segment| segment.end);
        self.closed.extend(ends.filter(|&end| end > known).map(|end| (end, now)));
        self.closed.retain(|&(end, _)| segments.first().is_some_and(|first| first.end <= end));
        let is_old = |(_, since): &&(_, Instant)| retention.is_some_and(|it| now - *since >= it);
        view.expired_below = self.closed.iter().rfind(is_old).map_or(Position(0), |&(end, _)| end);
        view.segments = segments;
    }
}

struct State {
    volumes: Vec<Volume>,
    logs: Vec<Watched>,
    failure: Option<AppendError>,
    /// Messages deleted unread since the start, by group.
    lost: BTreeMap<String, u64>,
    clock: RetentionClock,
    /// The bytes in use on each volume at the last cleaning.
    cleaned_at_bytes: Vec<u64>,
}

impl State {
    /// An action for each log. `volumes` may count space that is about to return.
    fn plan(&self, config: &BrokerConfig, volumes: &[Volume], is_asked: bool) -> Vec<Action> {
        let views: Vec<_> = self.logs.iter().map(|log| log.view.clone()).collect();
        policy(config, &self.clock, is_asked).plan(&views, volumes)
    }

    fn count_bytes_to_deliver(&mut self) {
        for (index, volume) in self.volumes.iter_mut().enumerate() {
            let views = self.logs.iter().map(|log| &log.view);
            let on_volume = views.filter(|view| view.volumes[0] == index);
            volume.bytes_to_deliver = on_volume.map(LogView::bytes_to_deliver).sum();
        }
    }
}

pub struct Retention {
    shared: Arc<Shared>,
    on_storage: Box<dyn Fn(Storage)>,
    /// The device of each volume.
    devices: Vec<u64>,
    state: RefCell<State>,
    /// An operator wants expired segments gone, whatever the hour.
    is_asked: Cell<bool>,
    /// Marks each new request to an archiver.
    trim_requests: watch::Sender<()>,
}

impl Retention {
    /// Call it before the data threads start, so that a full store refuses the very first send.
    /// `on_storage` is called at once, and then about once a second. Blocks.
    pub fn new(
        shared: Arc<Shared>,
        sites: Vec<LogSite>,
        on_storage: impl Fn(Storage) + 'static,
    ) -> Result<Self, StartError> {
        let config = &shared.config;
        let (mut devices, mut volumes) = (Vec::new(), Vec::new());
        let mut volume_of = |path: &Path| -> Result<usize, StartError> {
            let unreadable = |cause| StartError::Disk { path: path.to_owned(), cause };
            let device = path.metadata().map_err(unreadable)?.dev();
            if !devices.contains(&device) {
                let space = Space::of(path).map_err(unreadable)?;
                volumes.push(Volume::new(path.to_owned(), space));
                devices.push(device);
            }
            Ok(devices.iter().position(|&known| known == device).expect("it was just added"))
        };
        let mut logs = Vec::new();
        for LogSite { id, class, folder, segments, has_archive } in sites {
            let volumes = [
                volume_of(&config.store_path_commit_log[folder])?,
                volume_of(&config.store_path_root_dir)?,
            ];
            let view = LogView {
                id,
                class,
                volumes,
                segments,
                expired_below: Position(0),
                archived_bytes: 0,
                is_held_back: false,
            };
            logs.push(Watched {
                view,
                over_limit: None,
                write_block: None,
                closed: VecDeque::new(),
                has_archive,
                trim_request: None,
            });
        }
        let times = logs.iter().flat_map(|log| &log.view.segments).filter_map(|it| it.stored);
        let newest = times.map(|(_, last)| last).max();
        let clock = RetentionClock::open(&config.store_path_root_dir, newest)?;
        let (lost, cleaned_at_bytes) = (BTreeMap::new(), vec![0; volumes.len()]);
        let mut state = State { volumes, logs, failure: None, lost, clock, cleaned_at_bytes };
        state.count_bytes_to_deliver();
        let actions = state.plan(&shared.live.load(), &state.volumes, false);
        for (log, action) in state.logs.iter_mut().zip(actions) {
            log.over_limit = action.over_limit;
        }
        let (state, on_storage) = (RefCell::new(state), Box::new(on_storage));
        let retention = Self {
            shared,
            on_storage,
            devices,
            state,
            is_asked: Cell::new(false),
            trim_requests: watch::Sender::default(),
        };
        retention.set_write_blocks();
        retention.share_room();
        Ok(retention)
    }

    pub(crate) async fn run(&self) {
        let config = &self.shared.config;
        let has_limits = config.max_store_bytes.is_some()
            || config.storage_classes.iter().any(|class| class.max_bytes.is_some());
        let mut next_cleaning = Instant::now();
        let mut replica_full = self.shared.replica_full.subscribe();
        loop {
            self.state.borrow_mut().clock.tick(Now::read());
            let is_pressed = self.measure().await || self.is_asked.get();
            let interval = self.shared.live.load().clean_resource_interval;
            next_cleaning = next_cleaning.min(Instant::now() + interval);
            if is_pressed || has_limits || next_cleaning <= Instant::now() {
                // A roll or a trim has a sequel, which should not wait for the interval.
                let was_asked = self.is_asked.take();
                let is_busy = self.clean(was_asked).await;
                self.is_asked.set(self.is_asked.get() || was_asked && is_busy);
                let pause = if is_busy { Duration::ZERO } else { interval };
                next_cleaning = Instant::now() + pause;
            }
            self.set_write_blocks();
            self.share_room();
            let _ = tokio::time::timeout(WATCH_EVERY.min(interval), replica_full.changed()).await;
        }
    }

    /// Expired segments begin to go within a second, whatever the hour.
    pub fn delete_expired(&self) {
        self.is_asked.set(true);
    }

    fn thresholds(&self) -> DiskThresholds {
        thresholds(&self.shared.live.load())
    }

    /// Whether any disk is past one of its thresholds, or filling fast.
    async fn measure(&self) -> bool {
        let paths: Vec<_> =
            self.state.borrow().volumes.iter().map(|volume| volume.path.clone()).collect();
        let measure = move || paths.iter().map(|path| Space::of(path).ok()).collect::<Vec<_>>();
        let measured = tokio::task::spawn_blocking(measure).await.unwrap_or_default();
        let State { volumes, cleaned_at_bytes, .. } = &mut *self.state.borrow_mut();
        for (volume, space) in volumes.iter_mut().zip(measured) {
            // A disk that cannot even say how full it is will fail its writes too.
            volume.space = space.unwrap_or(volume.space);
        }
        let is_pressing = |(volume, &before): (&Volume, &u64)| {
            let has_grown = volume.space.used.saturating_sub(before) > volume.space.available / 100;
            has_grown || self.thresholds().is_under_pressure(volume)
        };
        volumes.iter().zip(&*cleaned_at_bytes).any(is_pressing)
    }

    /// Whether any log was given something to do.
    async fn clean(&self, is_asked: bool) -> bool {
        let config = self.shared.live.load_full();
        let logs =
            Vec::from_iter(self.state.borrow().logs.iter().map(|it| (it.view.id, it.view.class)));
        for (index, (id, class)) in logs.into_iter().enumerate() {
            let Ok((segments, lost)) = self.shared.ask(id, LogCommand::Segments).await else {
                return false;
            };
            let retention = class.map(|class| config.storage_classes[class].file_reserved_time);
            self.state.borrow_mut().logs[index].update(segments, retention);
            self.count_lost(id, &lost);
        }
        // A segment is being deleted, then still open, then free. In that order, none is missed.
        let pending = self.shared.pending_deletes.bytes().clone();
        self.measure().await;
        let state = &mut *self.state.borrow_mut();
        state.count_bytes_to_deliver();
        state.cleaned_at_bytes = state.volumes.iter().map(|volume| volume.space.used).collect();
        let mut volumes = state.volumes.clone();
        for (Volume { space, .. }, device) in volumes.iter_mut().zip(&self.devices) {
            let bytes = pending.get(device).map_or(0, |&bytes| bytes.min(space.used));
            (space.used, space.available) = (space.used - bytes, space.available + bytes);
        }
        let actions = state.plan(&config, &volumes, is_asked);
        let mut is_busy = false;
        for (log, action) in state.logs.iter_mut().zip(actions) {
            let Action { trim, forced, roll, over_limit } = action;
            log.over_limit = over_limit;
            let id = log.view.id;
            // Its archiver alone knows what must be kept of the segments.
            let is_archived =
                log.view.class.is_some() && (log.has_archive || self.shared.needs_archiver(id));
            let request = trim.map(|before| TrimRequest { before, is_forced: forced });
            let request = request.filter(|_| is_archived && !self.shared.is_copy);
            if std::mem::replace(&mut log.trim_request, request) != request && request.is_some() {
                self.trim_requests.send_replace(());
            } else if request.is_some() && roll.is_none() {
                is_busy |= !log.view.is_held_back;
                continue;
            }
            match trim {
                // A copy deletes what its master does.
                _ if self.shared.is_copy => continue,
                Some(_) if forced && config.archive.url.is_some() => {}
                Some(before) if forced => {
                    warn!("short of space: deleting log {id} up to {before}, unexpired")
                }
                Some(before) => info!("deleting the expired segments of log {id}, up to {before}"),
                None if roll.is_none() => continue,
                None => {}
            }
            is_busy = true;
            let commands = trim
                .filter(|_| !is_archived)
                .map(LogCommand::Trim)
                .into_iter()
                .chain(roll.map(LogCommand::Roll));
            commands.for_each(|command| self.shared.tell(id, command));
        }
        is_busy
    }

    fn watched<T>(&self, log: LogId, read: impl FnOnce(&Watched, &State) -> T) -> Option<T> {
        let state = self.state.borrow();
        state.logs.iter().find(|it| it.view.id == log).map(|it| read(it, &state))
    }

    /// An index into the storage classes. The catalog's log has none.
    pub(crate) fn class_of(&self, log: LogId) -> Option<usize> {
        self.watched(log, |it, _| it.view.class)?
    }

    pub(crate) fn trim_request(&self, log: LogId) -> Option<TrimRequest> {
        self.watched(log, |it, _| it.trim_request)?
    }

    pub(crate) fn trim_requests(&self) -> watch::Receiver<()> {
        self.trim_requests.subscribe()
    }

    /// Whether a disk of the log is past one of its thresholds.
    pub(crate) fn is_pressed(&self, log: LogId) -> bool {
        let is_pressed = |it: &Watched, state: &State| {
            it.view
                .volumes
                .iter()
                .any(|&volume| self.thresholds().is_under_pressure(&state.volumes[volume]))
        };
        self.watched(log, is_pressed) == Some(true)
    }

    /// Whether what has expired by the log's storage class is deleted now.
    pub(crate) fn is_deletion_time(&self, log: LogId) -> bool {
        let (config, hour) = (self.shared.live.load(), jiff::Zoned::now().hour() as u8);
        self.class_of(log)
            .is_some_and(|class| config.storage_classes[class].delete_when.contains(hour))
            || self.is_pressed(log)
            || self.watched(log, |it, _| it.trim_request.is_some()) == Some(true)
    }

    /// Messages that were stored before this time are older than `age`.
    pub(crate) fn expired_before(&self, age: Duration) -> i64 {
        self.state.borrow().clock.expired_before(age)
    }

    pub(crate) fn note_archive(
        &self,
        log: LogId,
        ArchiveUse { is_used, local_bytes, is_held_back }: ArchiveUse,
    ) {
        for it in self.state.borrow_mut().logs.iter_mut().filter(|it| it.view.id == log) {
            (it.has_archive, it.view.archived_bytes) = (is_used, local_bytes);
            it.view.is_held_back = is_held_back.unwrap_or(it.view.is_held_back);
        }
    }

    fn count_lost(&self, log: LogId, lost: &[LostMessages]) {
        if lost.is_empty() {
            return;
        }
        let catalog = self.shared.catalog.load();
        let groups = catalog.groups().filter(|group| !name::is_undo_group(group.name()));
        let groups = HashMap::from_iter(groups.map(|group| (group.id, group.name())));
        let topics =
            catalog.topics().flat_map(|it| it.queues.iter().map(|queue| (queue, it.name())));
        let topics = HashMap::from_iter(topics);
        let mut totals = BTreeMap::<_, u64>::new();
        for &LostMessages { queue, group, count } in lost {
            if let Some(names) = groups.get(&group).zip(topics.get(&QueueRef { log, id: queue })) {
                *totals.entry(names).or_default() += count;
            }
        }
        for ((group, topic), count) in totals {
            warn!("group {group} lost {count} messages of topic {topic}: they were deleted unread");
            *self.state.borrow_mut().lost.entry((*group).to_owned()).or_default() += count;
        }
    }

    /// One log's disk has failed. The broker takes no more messages on any.
    pub(crate) fn stop_all_writes(&self, failure: AppendError) {
        self.state.borrow_mut().failure.get_or_insert(failure);
        self.set_write_blocks();
    }

    /// Tells each log why it must refuse messages, if that has changed.
    fn set_write_blocks(&self) {
        let State { volumes, logs, failure, .. } = &mut *self.state.borrow_mut();
        let full: Vec<_> =
            volumes.iter().map(|volume| self.thresholds().full_reason(volume)).collect();
        for (volume, reason) in volumes.iter_mut().zip(&full) {
            match (std::mem::replace(&mut volume.was_full, reason.is_some()), reason) {
                (false, Some(reason)) => warn!("refusing sends: {reason}"),
                (true, None) => info!("the disk of {:?} has room again", volume.path),
                _ => {}
            }
        }
        let replica_full = self.shared.replica_full.borrow().clone();
        for log in logs.iter_mut() {
            let full_disk = log.view.volumes.iter().find_map(|&volume| full[volume].as_deref());
            let no_space =
                full_disk.or(log.over_limit.as_deref()).map(|why| AppendError::NoSpace(why.into()));
            let write_block = failure.clone().or(no_space).or(replica_full.clone());
            if write_block != log.write_block {
                log.write_block.clone_from(&write_block);
                self.shared.tell(log.view.id, LogCommand::SetWriteBlock(write_block));
            }
        }
        let refusal = logs.iter().find_map(|log| log.write_block.clone());
        let thresholds = self.thresholds();
        let room = volumes.iter().map(|it| room_on(thresholds, it)).max().unwrap_or_default();
        (self.on_storage)(Storage { room, refusal });
    }

    /// Tells each log how much more of its disk it may take to deliver timers.
    fn share_room(&self) {
        let State { volumes, logs, .. } = &*self.state.borrow();
        let views = logs.iter().map(|log| &log.view).filter(|view| view.class.is_some());
        for (index, volume) in volumes.iter().enumerate() {
            let on_volume = views.clone().filter(|view| view.volumes[0] == index);
            let sharing = on_volume.clone().count().max(1) as u64;
            let share = self.thresholds().room_to_grow(volume.space) / sharing;
            for view in on_volume {
                self.shared.tell(view.id, LogCommand::SetRoomToGrow(share));
            }
        }
    }

    /// Fills in what it knows of the disks.
    pub fn disks(&self) -> Vec<DiskUse> {
        let config = self.shared.live.load();
        let percent = config.thresholds.disk_percent;
        let disk = |Volume { path, space, was_full, .. }: &Volume| DiskUse {
            path: path.display().to_string(),
            used_bytes: space.used,
            free_bytes: space.available,
            is_nearly_full: *was_full
                || percent > 0
                    && (config.disk_min_free_bytes)
                        .map_or(space.used_percent() >= percent, |min| space.available / 2 < min),
        };
        self.state.borrow().volumes.iter().map(disk).collect()
    }

    /// Which of the [`disks`](Self::disks) has each log's segments.
    pub fn disks_of_logs(&self) -> BTreeMap<LogId, usize> {
        self.state.borrow().logs.iter().map(|log| (log.view.id, log.view.volumes[0])).collect()
    }

    pub(crate) fn report(&self, stats: &mut BrokerStats) {
        let logs = &self.state.borrow().logs;
        let segments = || logs.iter().flat_map(|log| &log.view.segments);
        stats.disks = self.disks();
        stats.store_bytes = segments().map(|segment| segment.bytes).sum();
        stats.store_bytes += logs.iter().map(|log| log.view.archived_bytes).sum::<u64>();
        stats.oldest_millis = segments().filter_map(|it| it.stored).map(|(first, _)| first).min();
    }

    /// Why any log refuses messages for the sake of a disk.
    pub(crate) fn write_block(&self) -> Option<AppendError> {
        self.state.borrow().logs.iter().find_map(|log| log.write_block.clone())
    }

    /// The last store time of each segment in which that is in the future.
    pub(crate) fn future_store_times(&self) -> Vec<i64> {
        let (logs, latest) = (&self.state.borrow().logs, latest_plausible());
        let times = logs.iter().flat_map(|log| &log.view.segments).filter_map(|it| it.stored);
        times.map(|(_, last)| last).filter(|&last| last > latest).collect()
    }

    /// The messages that were deleted unread since the start, by group.
    pub fn deleted_unread(&self) -> BTreeMap<String, u64> {
        self.state.borrow().lost.clone()
    }

    pub(crate) fn deleted_unread_by(&self, group: &str) -> u64 {
        self.state.borrow().lost.get(group).copied().unwrap_or(0)
    }
}
