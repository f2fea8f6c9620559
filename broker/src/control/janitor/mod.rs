//! Watching the disks, and carrying out what the retention policy decides.

mod clock;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_cluster::stats::{BrokerStats, DiskUse};
use ringmq_config::BrokerConfig;
use ringmq_store::retention::{Action, ClassPolicy, DiskThresholds, LogView, Policy, Volume};
use ringmq_store::{AppendError, LogId, LostMessages, Now, Position, SegmentSummary, Space};
use tracing::{info, warn};

use self::clock::RetentionClock;
use crate::StartError;
use crate::catalog::Place;
use crate::node::{Notice, Storage};
use crate::shared::Shared;

/// Free space is checked this often, whatever `cleanResourceInterval` says, so
/// that a disk is not filled between two looks and writes resume promptly.
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Replicas' clocks may differ by this much.
const CLOCK_SKEW_MILLIS: i64 = 60_000;

/// Where a log is kept, and by which rules.
pub(crate) struct LogSite {
    pub id: LogId,
    /// Places in the configuration's storage classes and CommitLog folders.
    pub class: Option<usize>,
    pub folder: usize,
    pub segments: Vec<SegmentSummary>,
}

struct Watched {
    view: LogView,
    over_limit: Option<String>,
    /// What the log was last told.
    gate: Option<AppendError>,
    /// The ends of the segments that are no longer written, and when each was first seen so.
    closed: VecDeque<(Position, Instant)>,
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
    /// Of each volume, at the last cleaning.
    cleaned_at_bytes: Vec<u64>,
}

impl State {
    /// An order for each log. `volumes` may count space that is about to return.
    fn plan(&self, config: &BrokerConfig, volumes: &[Volume], is_asked: bool) -> Vec<Action> {
        let views: Vec<_> = self.logs.iter().map(|log| log.view.clone()).collect();
        policy(config, &self.clock, is_asked).plan(&views, volumes)
    }

    fn count_bytes_to_deliver(&mut self) {
        for (place, volume) in self.volumes.iter_mut().enumerate() {
            let views = self.logs.iter().map(|log| &log.view);
            let on_volume = views.filter(|view| view.volumes[0] == place);
            volume.bytes_to_deliver = on_volume.map(LogView::bytes_to_deliver).sum();
        }
    }
}

pub(crate) struct Janitor {
    shared: Arc<Shared>,
    /// Of each volume.
    devices: Vec<u64>,
    state: RefCell<State>,
    /// An operator wants expired segments gone, whatever the hour.
    is_asked: Cell<bool>,
}

impl Janitor {
    pub(crate) fn new(shared: Arc<Shared>, sites: Vec<LogSite>) -> Result<Self, StartError> {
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
        for LogSite { id, class, folder, segments } in sites {
            let volumes = [
                volume_of(&config.store_path_commit_log[folder])?,
                volume_of(&config.store_path_root_dir)?,
            ];
            let view = LogView { id, class, volumes, segments, expired_below: Position(0) };
            logs.push(Watched { view, over_limit: None, gate: None, closed: VecDeque::new() });
        }
        let times = logs.iter().flat_map(|log| &log.view.segments).filter_map(|it| it.stored);
        let newest = times.map(|(_, last)| last).max();
        let clock = RetentionClock::open(&config.store_path_root_dir, newest)?;
        let (lost, cleaned_at_bytes) = (BTreeMap::new(), vec![0; volumes.len()]);
        let mut state = State { volumes, logs, failure: None, lost, clock, cleaned_at_bytes };
        // A store that was over its limit must refuse sends from the first one on.
        state.count_bytes_to_deliver();
        let orders = state.plan(&shared.live.load(), &state.volumes, false);
        for (log, order) in state.logs.iter_mut().zip(orders) {
            log.over_limit = order.over_limit;
        }
        let state = RefCell::new(state);
        let janitor = Self { shared, devices, state, is_asked: Cell::new(false) };
        janitor.set_gates();
        janitor.share_room();
        Ok(janitor)
    }

    /// All but the catalog.
    pub(super) fn message_logs(&self) -> Vec<LogId> {
        let logs = &self.state.borrow().logs;
        logs.iter().filter(|log| log.view.class.is_some()).map(|log| log.view.id).collect()
    }

    pub(super) async fn run(&self) {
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
            self.set_gates();
            self.share_room();
            let _ = tokio::time::timeout(WATCH_EVERY.min(interval), replica_full.changed()).await;
        }
    }

    /// They begin to go within a second.
    pub(super) fn delete_expired(&self) {
        self.is_asked.set(true);
    }

    fn marks(&self) -> DiskThresholds {
        marks(&self.shared.live.load())
    }

    /// Whether any disk is past one of its marks, or filling fast.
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
            has_grown || self.marks().is_under_pressure(volume)
        };
        volumes.iter().zip(&*cleaned_at_bytes).any(is_pressing)
    }

    /// Whether any log was given something to do.
    async fn clean(&self, is_asked: bool) -> bool {
        let config = self.shared.live.load_full();
        let logs =
            Vec::from_iter(self.state.borrow().logs.iter().map(|it| (it.view.id, it.view.class)));
        for (place, (id, class)) in logs.into_iter().enumerate() {
            let survey = self.shared.with_log(id, |log, _| (log.summary(), log.take_lost()));
            let Ok((segments, lost)) = survey.await else {
                return false;
            };
            let retention = class.map(|class| config.storage_classes[class].file_reserved_time);
            self.state.borrow_mut().logs[place].update(segments, retention);
            self.count_lost(id, &lost);
        }
        // A segment is doomed, then returning, then free. Looked at in that order, none is missed.
        let returning = self.shared.returning.bytes().clone();
        self.measure().await;
        let state = &mut *self.state.borrow_mut();
        state.count_bytes_to_deliver();
        state.cleaned_at_bytes = state.volumes.iter().map(|volume| volume.space.used).collect();
        let mut volumes = state.volumes.clone();
        for (Volume { space, .. }, device) in volumes.iter_mut().zip(&self.devices) {
            let bytes = returning.get(device).map_or(0, |&bytes| bytes.min(space.used));
            (space.used, space.available) = (space.used - bytes, space.available + bytes);
        }
        let orders = state.plan(&config, &volumes, is_asked);
        let mut is_busy = false;
        for (log, order) in state.logs.iter_mut().zip(orders) {
            let Action { trim, forced, roll, over_limit } = order;
            log.over_limit = over_limit;
            let id = log.view.id;
            match trim {
                // A copy deletes what its master does.
                _ if self.shared.is_copy => continue,
                Some(before) if forced => {
                    warn!("short of space: deleting log {id} up to {before}, unexpired")
                }
                Some(before) => info!("deleting the expired segments of log {id}, up to {before}"),
                None if roll.is_none() => continue,
                None => {}
            }
            is_busy = true;
            drop(self.shared.with_log(id, move |log, _| {
                trim.into_iter().for_each(|before| log.trim(before));
                roll.into_iter().for_each(|segment_end| log.roll(segment_end));
            }));
        }
        is_busy
    }

    fn count_lost(&self, log: LogId, lost: &[LostMessages]) {
        if lost.is_empty() {
            return;
        }
        let catalog = self.shared.catalog.load();
        let groups: HashMap<_, _> =
            (catalog.groups().map(|group| (group.id, &*group.config.group_name)))
                .filter(|(_, name)| !ringmq_records::name::is_undo_group(name))
                .collect();
        let topics: HashMap<_, _> = (catalog.topics())
            .flat_map(|topic| topic.places.iter().map(|&place| (place, &*topic.config.topic_name)))
            .collect();
        let mut totals = BTreeMap::<_, u64>::new();
        for &LostMessages { queue, group, count } in lost {
            if let Some(names) = groups.get(&group).zip(topics.get(&Place { log, queue })) {
                *totals.entry(names).or_default() += count;
            }
        }
        for ((group, topic), count) in totals {
            warn!("group {group} lost {count} messages of topic {topic}: they were deleted unread");
            *self.state.borrow_mut().lost.entry((*group).to_owned()).or_default() += count;
        }
    }

    /// One log's disk has failed. The broker takes no more messages on any.
    pub(super) fn stop_all_writes(&self, failure: AppendError) {
        self.state.borrow_mut().failure.get_or_insert(failure);
        self.set_gates();
    }

    /// Tells each log why it must refuse messages, if that has changed.
    fn set_gates(&self) {
        let State { volumes, logs, failure, .. } = &mut *self.state.borrow_mut();
        let full: Vec<_> = volumes.iter().map(|volume| self.marks().full_reason(volume)).collect();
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
            let gate = failure.clone().or(no_space).or(replica_full.clone());
            if gate != log.gate {
                log.gate.clone_from(&gate);
                drop(self.shared.with_log(log.view.id, |log, _| log.set_write_block(gate)));
            }
        }
        let refusal = logs.iter().find_map(|log| log.gate.clone());
        self.shared.tell_node(Notice::Storage(Storage::of(self.marks(), volumes, refusal)));
    }

    /// Tells each log how much more of its disk it may take to deliver timers.
    fn share_room(&self) {
        let State { volumes, logs, .. } = &*self.state.borrow();
        let views = logs.iter().map(|log| &log.view).filter(|view| view.class.is_some());
        for (place, volume) in volumes.iter().enumerate() {
            let on_volume = views.clone().filter(|view| view.volumes[0] == place);
            let sharing = on_volume.clone().count().max(1) as u64;
            let share = self.marks().room_to_grow(volume.space) / sharing;
            for view in on_volume {
                drop(self.shared.with_log(view.id, move |log, _| log.set_room_to_grow(share)));
            }
        }
    }

    /// Fills in what it knows of the disks.
    pub(super) fn report(&self, vitals: &mut BrokerStats) {
        let (State { volumes, logs, .. }, config) =
            (&*self.state.borrow(), self.shared.live.load());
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
        let segments = || logs.iter().flat_map(|log| &log.view.segments);
        vitals.disks = volumes.iter().map(disk).collect();
        vitals.store_bytes = segments().map(|segment| segment.bytes).sum();
        vitals.oldest_millis = segments().filter_map(|it| it.stored).map(|(first, _)| first).min();
    }

    pub(super) fn refusal(&self) -> Option<AppendError> {
        self.state.borrow().logs.iter().find_map(|log| log.gate.clone())
    }

    /// The latest of each segment that has a store time in the future.
    pub(super) fn future_store_times(&self) -> Vec<i64> {
        let (logs, latest) = (&self.state.borrow().logs, latest_plausible());
        let times = logs.iter().flat_map(|log| &log.view.segments).filter_map(|it| it.stored);
        times.map(|(_, last)| last).filter(|&last| last > latest).collect()
    }

    /// By group.
    pub(super) fn deleted_unread(&self) -> BTreeMap<String, u64> {
        self.state.borrow().lost.clone()
    }
}

/// A later store time is from a clock that was ahead.
pub(super) fn latest_plausible() -> i64 {
    Now::read().unix_millis + CLOCK_SKEW_MILLIS
}

fn marks(config: &BrokerConfig) -> DiskThresholds {
    let by_percentage = DiskThresholds::Used {
        early: config.disk_max_used_space_ratio,
        forced: config.disk_space_clean_forcibly_ratio,
        full: config.disk_space_warning_level_ratio,
    };
    config.disk_min_free_bytes.map_or(by_percentage, DiskThresholds::Free)
}

fn policy(config: &BrokerConfig, clock: &RetentionClock, is_asked: bool) -> Policy {
    let hour = jiff::Zoned::now().hour() as u8;
    let rules = config.storage_classes.iter().map(|class| ClassPolicy {
        class: class.name.clone(),
        expired_before: clock.expired_before(class.file_reserved_time),
        is_deletion_hour: is_asked || class.delete_when.contains(hour),
        max_bytes: class.max_bytes,
    });
    Policy {
        thresholds: marks(config),
        deletes_for_disk: config.clean_file_forcibly_enable.unwrap_or(false),
        deletes_for_limit: config.clean_file_forcibly_enable.unwrap_or(true),
        latest_plausible: latest_plausible(),
        max_bytes: config.max_store_bytes,
        rules: rules.collect(),
    }
}
