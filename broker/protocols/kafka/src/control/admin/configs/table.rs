//! The configs of a topic and of a broker, under Kafka's names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use ringmq_cluster::attributes::{
    self, CREATE_TIME, DEDUP_WINDOW, MAX_MESSAGE_BYTES, MESSAGE_TYPE, SEGMENT_BYTES, STORAGE_CLASS,
    TIMESTAMP_TYPE,
};
use ringmq_cluster::retention::{
    CLEANUP_POLICY, DELETE_RETENTION, MAX_COMPACTION_LAG, MIN_COMPACTION_LAG, MIN_DIRTY_RATIO,
    RETENTION_BYTES, RETENTION_MS, RetentionTime, SEGMENT_MS, TopicRetention, UNTIL_CONSUMED,
};
use ringmq_config::{BrokerConfig, FlushDiskType, StorageClass};
use ringmq_control::Control;
use ringmq_control::cluster::AttributeChanges;
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_records::Excerpt;

use super::super::placement;
use crate::refusal::Refusal;
use crate::validation;

/// Where a value comes from.
const SET_FOR_TOPIC: i8 = 1;
const SET_FOR_BROKER: i8 = 4;
pub(super) const DEFAULT: i8 = 5;

/// The topic's attributes that Kafka has too, under the same names.
const KAFKAS_OWN: [&str; 11] = [
    CLEANUP_POLICY,
    DELETE_RETENTION,
    MAX_COMPACTION_LAG,
    MAX_MESSAGE_BYTES,
    TIMESTAMP_TYPE,
    MIN_DIRTY_RATIO,
    MIN_COMPACTION_LAG,
    RETENTION_BYTES,
    RETENTION_MS,
    SEGMENT_BYTES,
    SEGMENT_MS,
];
/// The topic's other attributes. Kafka's tools remove whatever is set for a topic and unknown to
/// them, so these are reported as set for the broker, and change only when a request names them.
const RINGMQS_OWN: [&str; 4] = [DEDUP_WINDOW, MESSAGE_TYPE, UNTIL_CONSUMED, STORAGE_CLASS];
/// The `local.retention.ms` that means the same as `retention.ms`.
const ALL_LOCAL: i128 = -2;
/// The `dedup.window` of a topic that lacks the attribute.
const NO_WINDOW: &str = "0";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::control) enum Type {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

pub(in crate::control) struct Config {
    pub name: &'static str,
    /// Never null, and legal to set: consoles copy or recreate a topic with all that it has.
    pub value: String,
    pub kind: Type,
    pub source: i8,
    pub is_read_only: bool,
    /// For one that is read-only, also why a change is refused.
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    Set(&'a str),
    Delete,
    Append(&'a str),
    Subtract(&'a str),
}

impl<'a> Operation<'a> {
    pub fn new(code: i8, value: Option<&'a str>) -> Result<Self, Refusal> {
        match (code, value) {
            (1, _) => Ok(Self::Delete),
            (0, Some(value)) => Ok(Self::Set(value)),
            (2, Some(value)) => Ok(Self::Append(value)),
            (3, Some(value)) => Ok(Self::Subtract(value)),
            _ => Err(Refusal::new(InvalidRequest, "a change needs a known operation and a value")),
        }
    }
}

pub(super) fn is_settable(name: &str) -> bool {
    KAFKAS_OWN.contains(&name) || RINGMQS_OWN.contains(&name)
}

/// The items of a `cleanup.policy` as Kafka spells them, each once.
fn policies(list: &str) -> Vec<&str> {
    let mut items = Vec::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let item = match item {
            "DELETE" => "delete",
            "COMPACTION" => "compact",
            other => other,
        };
        if !items.contains(&item) {
            items.push(item);
        }
    }
    items
}

fn fixed(name: &'static str, kind: Type, value: impl ToString, help: &'static str) -> Config {
    Config { name, value: value.to_string(), kind, source: DEFAULT, is_read_only: true, help }
}

/// A topic's configs. What follows the broker's settings is as this broker has them.
pub(in crate::control) struct TopicConfigs {
    topic: String,
    broker: Arc<BrokerConfig>,
    /// Unless an attribute names another.
    class: String,
    min_in_sync: usize,
    attributes: BTreeMap<String, String>,
}

/// The least among these groups.
fn min_in_sync<'a>(control: &Control, groups: impl IntoIterator<Item = &'a String>) -> usize {
    let view = control.shared.cluster.load();
    groups.into_iter().filter_map(|name| view.group(name)?.min_in_sync).min().unwrap_or(1)
}

impl TopicConfigs {
    pub fn of_new<'a>(
        control: &Control,
        stored: &str,
        groups: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let broker = control.shared.live();
        let class = broker.class_for_topic(stored).name.clone();
        Self {
            topic: stored.into(),
            broker,
            class,
            min_in_sync: min_in_sync(control, groups),
            attributes: BTreeMap::new(),
        }
    }

    pub fn of(control: &Control, topic: &ClusterTopic) -> Self {
        let new = Self::of_new(control, &topic.name, topic.map.placements.keys());
        let class = topic.local().map_or(new.class, |local| local.class.clone());
        Self { class, attributes: topic.map.attributes(), ..new }
    }

    pub fn with(mut self, changes: &AttributeChanges) -> Self {
        for (name, value) in changes.iter().cloned() {
            match value {
                Some(value) => self.attributes.insert(name, value),
                None => self.attributes.remove(&name),
            };
        }
        self
    }

    fn class(&self) -> &StorageClass {
        let name = self.attributes.get(STORAGE_CLASS).unwrap_or(&self.class);
        self.broker.class_named(name).unwrap_or(&self.broker.storage_classes[0])
    }

    fn max_message_bytes(&self) -> usize {
        let own = self.attributes.get(MAX_MESSAGE_BYTES).and_then(|it| it.parse().ok());
        validation::max_batch_bytes(&self.broker, own)
    }

    fn cleanup_policy(&self) -> String {
        let is_legal = |list: &&String| attributes::check_for_topic(CLEANUP_POLICY, list).is_ok();
        let own = self.attributes.get(CLEANUP_POLICY).filter(is_legal);
        policies(own.map_or("delete", String::as_str)).join(",")
    }

    fn settable(
        &self,
        name: &'static str,
        kind: Type,
        value: impl ToString,
        help: &'static str,
    ) -> Config {
        let source = match self.attributes.contains_key(name) {
            true if KAFKAS_OWN.contains(&name) => SET_FOR_TOPIC,
            true => SET_FOR_BROKER,
            false => DEFAULT,
        };
        Config { name, value: value.to_string(), kind, source, is_read_only: false, help }
    }

    /// The configs that say what the topic keeps, and where.
    fn of_retention(&self) -> [Config; 11] {
        use Type::*;
        let (kept, archive) = (TopicRetention::of(&self.attributes), &self.broker.archive);
        let millis = match kept.time {
            RetentionTime::OfClass => self.class().file_reserved_time.as_millis() as i128,
            RetentionTime::For(time) => time.as_millis() as i128,
            RetentionTime::Forever => -1,
        };
        let is_remote = archive.url.is_some();
        let local_millis =
            if is_remote { archive.local_time.as_millis() as i128 } else { ALL_LOCAL };
        [
            self.settable(
                CLEANUP_POLICY,
                List,
                self.cleanup_policy(),
                "delete goes by time and size, and compact keeps the latest record of each key.",
            ),
            self.settable(
                DELETE_RETENTION,
                Long,
                kept.delete_retention.as_millis(),
                "How long a tombstone stays after it was first compacted.",
            ),
            fixed(
                "local.retention.ms",
                Long,
                local_millis,
                "It follows the brokers' archiveLocalTime, if they have an archiveUrl.",
            ),
            self.settable(
                MAX_COMPACTION_LAG,
                Long,
                kept.max_compaction_lag.map_or(i64::MAX as u128, |lag| lag.as_millis()),
                "The age at which a record is due for compaction, however little else is new.",
            ),
            self.settable(
                MIN_DIRTY_RATIO,
                Double,
                format!("{:?}", f64::from(kept.min_dirty_ppm) / 1e6),
                "The share of a partition that must be new for it to be compacted.",
            ),
            self.settable(
                MIN_COMPACTION_LAG,
                Long,
                kept.min_compaction_lag.as_millis(),
                "The age below which no record is compacted.",
            ),
            fixed("remote.storage.enable", Boolean, is_remote, "It follows the brokers' archiveUrl."),
            self.settable(
                RETENTION_BYTES,
                Long,
                kept.bytes.map_or(-1, i128::from),
                "The size past which a partition's oldest records are deleted, or -1 for no limit.",
            ),
            self.settable(
                RETENTION_MS,
                Long,
                millis,
                "How long a record is kept, or -1 for ever. By default, as the storage.class says.",
            ),
            self.settable(
                UNTIL_CONSUMED,
                Boolean,
                kept.until_consumed,
                "Time and size delete only what every group with an offset in the topic has consumed.",
            ),
            self.settable(
                SEGMENT_MS,
                Long,
                kept.segment_time.unwrap_or(archive.interval).as_millis(),
                "The longest that a record waits to be archived, and so to become compactable. The \
                 brokers' archiveInterval applies if it is less.",
            ),
        ]
    }

    /// In the order of their names.
    pub fn all(&self) -> Vec<Config> {
        use Type::*;
        let class = self.class();
        let own = |name, kind, default: &str, help| {
            self.settable(
                name,
                kind,
                self.attributes.get(name).map_or(default, String::as_str),
                help,
            )
        };
        let by_class =
            "It follows the topic's storage.class; choose another class when creating the topic.";
        let flush = if class.flush_disk_type == FlushDiskType::Sync { 1 } else { i64::MAX };
        let any_time = "A record may have any time.";
        let mut all = vec![
            fixed(
                "compression.type",
                Text,
                "producer",
                "Batches are stored as they came; set the producer's.",
            ),
            own(
                DEDUP_WINDOW,
                Int,
                NO_WINDOW,
                "For so many seconds, a message that a RocketMQ producer repeats is stored once.",
            ),
            fixed("flush.messages", Long, flush, by_class),
            self.settable(
                MAX_MESSAGE_BYTES,
                Int,
                self.max_message_bytes(),
                "The largest batch, up to the broker's maxMessageSize.",
            ),
            fixed("message.timestamp.after.max.ms", Long, i64::MAX, any_time),
            fixed("message.timestamp.before.max.ms", Long, i64::MAX, any_time),
            own(
                TIMESTAMP_TYPE,
                Text,
                CREATE_TIME,
                "CreateTime keeps the producer's times, and LogAppendTime stores the broker's.",
            ),
            own(MESSAGE_TYPE, Text, "NORMAL", "RocketMQ's type of the topic's messages."),
            fixed(
                "min.insync.replicas",
                Int,
                self.min_in_sync,
                "It follows the brokers' brokerRole, inSyncReplicas and minInSyncReplicas.",
            ),
            own(
                SEGMENT_BYTES,
                Int,
                "1073741824",
                "It has no effect: records are deleted and compacted one by one. Kafka Streams sets it.",
            ),
            own(
                STORAGE_CLASS,
                Text,
                &class.name,
                "The storage class, which has a flush mode and a default retention. A topic keeps it for life.",
            ),
            fixed(
                "unclean.leader.election.enable",
                Boolean,
                false,
                "Only `ringmq cluster promote --force` elects a replica that is not in sync.",
            ),
        ];
        all.extend(self.of_retention());
        all.sort_unstable_by_key(|config| config.name);
        all
    }

    /// The changes that set these configs, and no other of Kafka's own.
    pub fn plan_replacement<'a>(
        self,
        set: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<AttributeChanges, Refusal> {
        let mut operations = Vec::new();
        for (name, value) in set {
            let no_value =
                || Refusal::new(InvalidConfig, format!("{} has no value", Excerpt::of(name)));
            operations.push((name, Operation::Set(value.ok_or_else(no_value)?)));
        }
        let left_out =
            KAFKAS_OWN.into_iter().filter(|name| operations.iter().all(|it| it.0 != *name));
        let removals = Vec::from_iter(left_out.map(|name| (name, Operation::Delete)));
        self.plan([operations, removals].concat())
    }

    /// A config that cannot be set is accepted if it states what will be so anyway.
    pub(super) fn plan(
        self,
        operations: Vec<(&str, Operation<'_>)>,
    ) -> Result<AttributeChanges, Refusal> {
        if BTreeSet::from_iter(operations.iter().map(|it| it.0)).len() < operations.len() {
            return Err(Refusal::new(InvalidRequest, "the request names a config twice"));
        }
        let (own, others): (Vec<_>, Vec<_>) =
            operations.into_iter().partition(|it| is_settable(it.0));
        let change =
            |(name, operation): (&str, _)| Ok((name.into(), self.value_after(name, operation)?));
        let changes = own.into_iter().map(change).collect::<Result<_, Refusal>>()?;
        let before = TopicRetention::of(&self.attributes);
        let changed = self.with(&changes);
        // The topic's brokers check this too, but only those that are up.
        if TopicRetention::of(&changed.attributes) != before {
            attributes::check_together(&changed.topic, &changed.attributes)
                .map_err(|why| Refusal::new(InvalidConfig, why))?;
        }
        let all = changed.all();
        others.into_iter().try_for_each(|(name, operation)| check_fixed(&all, name, operation))?;
        Ok(changes)
    }

    /// What an operation makes of an attribute. `None` removes it.
    fn value_after(&self, name: &str, operation: Operation<'_>) -> Result<Option<String>, Refusal> {
        let value = match (name, operation) {
            (_, Operation::Delete) => return Ok(None),
            (DEDUP_WINDOW, Operation::Set(value)) if value.trim() == NO_WINDOW => return Ok(None),
            (CLEANUP_POLICY, Operation::Set(list)) => policies(list).join(","),
            (CLEANUP_POLICY, Operation::Append(list)) => {
                policies(&format!("{},{list}", self.cleanup_policy())).join(",")
            }
            (CLEANUP_POLICY, Operation::Subtract(list)) => {
                let (present, removed) = (self.cleanup_policy(), policies(list));
                let mut left = policies(&present);
                left.retain(|item| !removed.contains(item));
                left.join(",")
            }
            (_, Operation::Set(value)) => value.trim().into(),
            _ => {
                return Err(Refusal::new(
                    InvalidConfig,
                    format!("{name} is no list; set it instead"),
                ));
            }
        };
        attributes::check_for_topic(name, &value)
            .map_err(|why| Refusal::new(InvalidConfig, why))?;
        Ok(Some(value))
    }
}

fn check_fixed(all: &[Config], name: &str, operation: Operation<'_>) -> Result<(), Refusal> {
    let Some(config) = all.iter().find(|it| it.name == name) else {
        let (name, settable) =
            (Excerpt::of(name), [&KAFKAS_OWN[..], &RINGMQS_OWN].concat().join(", "));
        let why = format!("ringmq has no topic config {name}; leave it out. It has: {settable}");
        return Err(Refusal::new(InvalidConfig, why));
    };
    let value = config.value.as_str();
    let stays = match operation {
        Operation::Delete => true,
        Operation::Set(asked) => asked.trim().eq_ignore_ascii_case(value),
        Operation::Append(_) | Operation::Subtract(_) => false,
    };
    let why = || format!("{name} is {value} and cannot be changed; leave it out. {}", config.help);
    if stays { Ok(()) } else { Err(Refusal::new(InvalidConfig, why())) }
}

pub(super) fn of_broker(control: &Control, node: i32) -> Vec<Config> {
    use Type::*;
    let (config, view) = (control.shared.live(), control.shared.cluster.load());
    let replicas = placement::replication_factor(&view, [&config.broker_name]);
    let set = |name, kind, value: &dyn ToString, help| Config {
        source: SET_FOR_BROKER,
        ..fixed(name, kind, value.to_string(), help)
    };
    let folders =
        Vec::from_iter(config.store_path_commit_log.iter().map(|it| it.display().to_string()));
    let by_catalog = "The cluster catalog gives it.";
    vec![
        set(
            "auto.create.topics.enable",
            Boolean,
            &config.auto_create_topic_enable,
            "autoCreateTopicEnable",
        ),
        set("broker.id", Int, &node, by_catalog),
        fixed("compression.type", Text, "producer", "Batches are stored as they came."),
        set("default.replication.factor", Int, &replicas, "The replicas of this broker group."),
        fixed("delete.topic.enable", Boolean, true, "Users' rights decide who may delete a topic."),
        fixed(
            "inter.broker.protocol.version",
            Text,
            "4.0",
            "The release of Kafka whose clients' protocol is served. Consoles choose their features by it.",
        ),
        fixed("log.cleanup.policy", List, "delete", "A topic may have another."),
        set("log.dirs", Text, &folders.join(","), "storePathCommitLog"),
        fixed("log.message.timestamp.type", Text, CREATE_TIME, "A topic may have another."),
        set("log.retention.ms", Long, &config.file_reserved_time.as_millis(), "fileReservedTime"),
        set("message.max.bytes", Int, &config.max_message_size, "maxMessageSize"),
        set(
            "min.insync.replicas",
            Int,
            &min_in_sync(control, [&config.broker_name]),
            "brokerRole, inSyncReplicas and minInSyncReplicas",
        ),
        set("node.id", Int, &node, by_catalog),
        set("num.partitions", Int, &config.default_topic_queue_nums, "defaultTopicQueueNums"),
    ]
}
