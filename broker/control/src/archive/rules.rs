//! The rules for a log's queues, from their topics' attributes and the broker's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::retention::{RetentionTime, TopicRetention};
use ringmq_config::StorageClass;
use ringmq_engine::catalog::Topic;
use ringmq_engine::{Error, LogCommand};
use ringmq_records::name;
use ringmq_store::archiver::{CompactionRule, QueueRule, Rules};
use ringmq_store::{GroupId, LogId, Now};

use crate::retention::{Retention, latest_plausible};
use crate::shared::Shared;

/// An archived queue is kept up to this share of its retention longer, and this long at most.
const SLACK_SHARE: u32 = 100;
const MAX_SLACK: Duration = Duration::from_secs(600);
/// A segment is not ended for the bucket's sake sooner than this.
const LEAST_SEGMENT_TIME: Duration = Duration::from_secs(60);
/// An unused object stays for so many intervals between rounds. In a bucket it takes no disk, and other
/// replicas read it.
const GRACE_INTERVALS: u32 = 3;
const REMOTE_GRACE_INTERVALS: u32 = 30;

pub(super) struct RuleBook {
    shared: Arc<Shared>,
    retention: Rc<Retention>,
}

/// Queues that are kept about equally long share objects.
fn group_of(retention: &TopicRetention) -> u8 {
    let days = |time: Duration| time.as_secs() / 86_400;
    match retention.time {
        _ if retention.compacts => 1,
        _ if retention.bytes.is_some() || retention.until_consumed => 2,
        RetentionTime::OfClass if retention.deletes => 0,
        RetentionTime::For(time) if retention.deletes => {
            3 + [1, 8, 64, 512].partition_point(|&it| it < days(time)) as u8
        }
        _ => 8,
    }
}

impl RuleBook {
    pub(super) fn new(shared: &Arc<Shared>, retention: &Rc<Retention>) -> Self {
        Self { shared: Arc::clone(shared), retention: Rc::clone(retention) }
    }

    pub(super) fn grace(&self) -> Duration {
        let config = self.shared.live.load();
        let intervals =
            if config.archive.url.is_some() { REMOTE_GRACE_INTERVALS } else { GRACE_INTERVALS };
        config.clean_resource_interval.saturating_mul(intervals)
    }

    pub(super) async fn of(&self, log: LogId) -> Result<Rules, Error> {
        let (config, catalog) = (self.shared.live(), self.shared.catalog());
        let token = format!("epoch-{}", self.shared.epoch);
        let mut rules = Rules {
            unix_millis: Now::read().unix_millis,
            latest_plausible: latest_plausible(),
            grace: self.grace(),
            takes_over: config.archive.take_over.as_ref() == Some(&token),
            take_over_token: token,
            ..Rules::default()
        };
        // A restore needs the catalog for every other log, so that goes up at once.
        let Some(class) = self.retention.class_of(log).map(|it| &config.storage_classes[it]) else {
            return Ok(rules);
        };
        let topics =
            catalog.topics().filter(|topic| topic.queues.iter().any(|queue| queue.log == log));
        let mut window = None;
        let own = topics.filter(|topic| {
            window = window.max(topic.dedup_millis);
            !topic.retention.is_of_class() || topic.retention.segment_time.is_some()
        });
        let own = Vec::from_iter(own);
        let consumers =
            self.consumers(own.iter().copied().filter(|it| it.retention.until_consumed)).await?;
        for topic in own {
            let consumers =
                consumers.get(topic.name()).map(|groups| groups.iter().copied().collect());
            let mut rule = QueueRule { consumers, ..self.rule(&topic.retention, class, log) };
            // A start reads the keys for duplicate suppression from the messages that are kept.
            let window = topic.dedup_millis.map(|it| self.before(Duration::from_millis(it.into())));
            rule.expired_before = rule.expired_before.map(|at| at.min(window.unwrap_or(at)));
            let rule = Arc::new(rule);
            let queues = topic.queues.iter().filter(|queue| queue.log == log);
            rules.queues.extend(queues.map(|queue| (queue.id, Arc::clone(&rule))));
        }
        let is_pressed = self.retention.is_pressed(log);
        Ok(Rules {
            default: self.rule(&TopicRetention::default(), class, log),
            trim: self.retention.trim_request(log),
            local_before: if is_pressed {
                i64::MAX
            } else {
                self.before(config.archive.local_time)
            },
            roll_before: self.before(config.archive.local_time.max(LEAST_SEGMENT_TIME)),
            // A start reads the keys for duplicate suppression from the segments.
            needed_since: window
                .filter(|_| !is_pressed)
                .map(|it| self.before(Duration::from_millis(it.into()))),
            interval: config.archive.interval,
            ..rules
        })
    }

    /// Whatever was stored before the time that this returns is older than `age`.
    fn before(&self, age: Duration) -> i64 {
        if age.is_zero() { i64::MAX } else { self.retention.expired_before(age) }
    }

    fn rule(&self, retention: &TopicRetention, class: &StorageClass, log: LogId) -> QueueRule {
        let time = match retention.time {
            RetentionTime::OfClass => Some(class.file_reserved_time),
            RetentionTime::For(time) => Some(time),
            RetentionTime::Forever => None,
        };
        let (time, has_class_time) =
            (time.filter(|_| retention.deletes), retention.time == RetentionTime::OfClass);
        let is_due = !has_class_time || self.retention.is_deletion_time(log);
        let compaction = CompactionRule {
            compactable_before: self.before(retention.min_compaction_lag),
            overdue_before: retention.max_compaction_lag.map_or(i64::MIN, |lag| self.before(lag)),
            tombstones_before: self.before(retention.delete_retention),
            min_dirty_ppm: retention.min_dirty_ppm,
        };
        QueueRule {
            expired_before: time.filter(|_| is_due).map(|time| self.before(time)),
            slack_millis: time
                .map_or(0, |time| (time / SLACK_SHARE).min(MAX_SLACK).as_millis() as i64),
            has_class_time,
            max_bytes: retention.bytes.filter(|_| retention.deletes),
            consumers: None,
            outlives_class: retention.until_consumed
                || time.is_none_or(|time| time > class.file_reserved_time),
            compaction: retention.compacts.then_some(compaction),
            interval: retention.segment_time.into_iter().chain(retention.max_compaction_lag).min(),
            group: group_of(retention),
        }
    }

    /// The groups that have an offset in each topic.
    async fn consumers<'a>(
        &self,
        topics: impl Iterator<Item = &'a Arc<Topic>>,
    ) -> Result<BTreeMap<&'a str, BTreeSet<GroupId>>, Error> {
        let (mut consumers, mut names) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for topic in topics {
            consumers.insert(topic.name(), BTreeSet::new());
            for queue in &topic.queues {
                names.entry(queue.log).or_default().insert(queue.id, topic.name());
            }
        }
        if consumers.is_empty() {
            return Ok(consumers);
        }
        for (log, names) in names {
            let queues = names.keys().copied().collect();
            for (queue, group) in
                self.shared.ask(log, |it| LogCommand::OffsetKeysIn(queues, it)).await?
            {
                consumers.entry(names[&queue]).or_default().insert(group);
            }
        }
        let catalog = self.shared.catalog();
        // A deleted group's offsets are kept, as are those for undoing a rewind, and neither consumes.
        let deleted = catalog
            .deleted_groups()
            .chain(catalog.groups().filter(|it| name::is_undo_group(it.name())));
        let unused = BTreeSet::from_iter(deleted.map(|group| group.id));
        consumers.values_mut().for_each(|groups| groups.retain(|it| !unused.contains(it)));
        Ok(consumers)
    }
}
