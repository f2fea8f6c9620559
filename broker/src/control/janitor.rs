//! Watching the disks, and carrying out what the retention policy decides.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_config::BrokerConfig;
use ringmq_protocol::body::figures::{DiskUse, Vitals};
use ringmq_store::retention::{LogView, Marks, Order, Policy, Rule, Volume};
use ringmq_store::{LogId, LostMessages, Now, Refusal, SegmentSummary, Space};
use tracing::{info, warn};

use crate::StartError;
use crate::catalog::Place;
use crate::shared::Shared;

/// Free space is checked this often, whatever `cleanResourceInterval` says, so
/// that a disk is not filled between two looks and writes resume promptly.
const WATCH_EVERY: Duration = Duration::from_secs(1);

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
    gate: Option<Refusal>,
}

struct State {
    volumes: Vec<Volume>,
    logs: Vec<Watched>,
    failure: Option<Refusal>,
    /// Messages deleted unread since the start, by group.
    lost: BTreeMap<String, u64>,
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
                volumes.push(Volume { path: path.to_owned(), space, was_full: false });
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
            let view = LogView { id, class, volumes, segments };
            logs.push(Watched { view, over_limit: None, gate: None });
        }
        // A store that was over its limit must refuse sends from the first one on.
        let views: Vec<_> = logs.iter().map(|log| log.view.clone()).collect();
        for (log, order) in
            logs.iter_mut().zip(policy(&shared.live.load(), false).plan(&views, &volumes))
        {
            log.over_limit = order.over_limit;
        }
        let state = RefCell::new(State { volumes, logs, failure: None, lost: BTreeMap::new() });
        let janitor = Self { shared, devices, state, is_asked: Cell::new(false) };
        janitor.set_gates();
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
        loop {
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
            tokio::time::sleep(WATCH_EVERY.min(interval)).await;
        }
    }

    /// They begin to go within a second.
    pub(super) fn delete_expired(&self) {
        self.is_asked.set(true);
    }

    fn marks(&self) -> Marks {
        marks(&self.shared.live.load())
    }

    /// Whether any disk is past one of its marks.
    async fn measure(&self) -> bool {
        let paths: Vec<_> =
            self.state.borrow().volumes.iter().map(|volume| volume.path.clone()).collect();
        let measure = move || paths.iter().map(|path| Space::of(path).ok()).collect::<Vec<_>>();
        let measured = tokio::task::spawn_blocking(measure).await.unwrap_or_default();
        let volumes = &mut self.state.borrow_mut().volumes;
        for (volume, space) in volumes.iter_mut().zip(measured) {
            // A disk that cannot even say how full it is will fail its writes too.
            volume.space = space.unwrap_or(volume.space);
        }
        volumes.iter().any(|volume| self.marks().is_under_pressure(volume.space))
    }

    /// Whether any log was given something to do.
    async fn clean(&self, is_asked: bool) -> bool {
        let mut views: Vec<_> =
            self.state.borrow().logs.iter().map(|log| log.view.clone()).collect();
        for view in &mut views {
            let survey = self.shared.with_log(view.id, |log, _| (log.summary(), log.take_lost()));
            let Ok((segments, lost)) = survey.await else {
                return false;
            };
            view.segments = segments;
            self.count_lost(view.id, &lost);
        }
        // A segment is doomed, then returning, then free. Looked at in that order, none is missed.
        let returning = self.shared.returning.bytes().clone();
        self.measure().await;
        let state = &mut *self.state.borrow_mut();
        let mut volumes = state.volumes.clone();
        for (Volume { space, .. }, device) in volumes.iter_mut().zip(&self.devices) {
            let bytes = returning.get(device).map_or(0, |&bytes| bytes.min(space.used));
            (space.used, space.available) = (space.used - bytes, space.available + bytes);
        }
        let orders = policy(&self.shared.live.load(), is_asked).plan(&views, &volumes);
        let mut is_busy = false;
        for ((log, view), order) in state.logs.iter_mut().zip(views).zip(orders) {
            let Order { trim, forced, roll, over_limit } = order;
            (log.view, log.over_limit) = (view, over_limit);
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
                .filter(|(_, name)| !ringmq_protocol::name::is_undo_group(name))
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
    pub(super) fn stop_all_writes(&self, failure: Refusal) {
        self.state.borrow_mut().failure.get_or_insert(failure);
        self.set_gates();
    }

    /// Tells each log why it must refuse messages, if that has changed.
    fn set_gates(&self) {
        let State { volumes, logs, failure, .. } = &mut *self.state.borrow_mut();
        let full: Vec<_> = volumes.iter().map(|volume| self.marks().refusal(volume)).collect();
        for (volume, reason) in volumes.iter_mut().zip(&full) {
            match (std::mem::replace(&mut volume.was_full, reason.is_some()), reason) {
                (false, Some(reason)) => warn!("refusing sends: {reason}"),
                (true, None) => info!("the disk of {:?} has room again", volume.path),
                _ => {}
            }
        }
        for log in logs {
            let full_disk = log.view.volumes.iter().find_map(|&volume| full[volume].as_deref());
            let no_space =
                full_disk.or(log.over_limit.as_deref()).map(|why| Refusal::NoSpace(why.into()));
            let gate = failure.clone().or(no_space);
            if gate != log.gate {
                log.gate.clone_from(&gate);
                drop(self.shared.with_log(log.view.id, |log, _| log.set_gate(gate)));
            }
        }
    }

    /// Fills in what it knows of the disks.
    pub(super) fn report(&self, vitals: &mut Vitals) {
        let (State { volumes, logs, .. }, config) =
            (&*self.state.borrow(), self.shared.live.load());
        let percent = config.thresholds.disk_percent;
        let disk = |Volume { path, space, was_full }: &Volume| DiskUse {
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

    pub(super) fn refusal(&self) -> Option<Refusal> {
        self.state.borrow().logs.iter().find_map(|log| log.gate.clone())
    }

    /// By group.
    pub(super) fn deleted_unread(&self) -> BTreeMap<String, u64> {
        self.state.borrow().lost.clone()
    }
}

fn marks(config: &BrokerConfig) -> Marks {
    let by_percentage = Marks::Used {
        early: config.disk_max_used_space_ratio,
        forced: config.disk_space_clean_forcibly_ratio,
        full: config.disk_space_warning_level_ratio,
    };
    config.disk_min_free_bytes.map_or(by_percentage, Marks::Free)
}

fn policy(config: &BrokerConfig, is_asked: bool) -> Policy {
    let (now, hour) = (Now::read().unix_millis, jiff::Zoned::now().hour() as u8);
    let rules = config.storage_classes.iter().map(|class| Rule {
        class: class.name.clone(),
        expired_before: now
            - i64::try_from(class.file_reserved_time.as_millis()).unwrap_or(i64::MAX),
        is_deletion_hour: is_asked || class.delete_when.contains(hour),
        max_bytes: class.max_bytes,
    });
    let (forcible, max_bytes) = (config.clean_file_forcibly_enable, config.max_store_bytes);
    Policy { marks: marks(config), forcible, max_bytes, rules: rules.collect() }
}
