//! The configs of a topic and of a broker, under Kafka's names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use ringmq_cluster::attributes::{
    self, CREATE_TIME, DEDUP_WINDOW, MAX_MESSAGE_BYTES, MESSAGE_TYPE, STORAGE_CLASS, TIMESTAMP_TYPE,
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
const DEFAULT: i8 = 5;

/// Each is the topic's attribute of the same name.
const SETTABLE: [&str; 5] =
    [MAX_MESSAGE_BYTES, TIMESTAMP_TYPE, DEDUP_WINDOW, MESSAGE_TYPE, STORAGE_CLASS];
/// Those of them that Kafka has. Its tools remove whatever is set for a topic and unknown to them,
/// so the others are reported as set for the broker, and change only when a request names them.
const KAFKAS_OWN: [&str; 2] = [MAX_MESSAGE_BYTES, TIMESTAMP_TYPE];
/// The `dedup.window` of a topic that lacks the attribute.
const NO_WINDOW: &str = "0";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::control) enum Type {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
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
    SETTABLE.contains(&name)
}

fn fixed(name: &'static str, kind: Type, value: impl ToString, help: &'static str) -> Config {
    Config { name, value: value.to_string(), kind, source: DEFAULT, is_read_only: true, help }
}

/// A topic's configs. What follows the broker's settings is as this broker has them.
pub(in crate::control) struct TopicConfigs {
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

    /// In the order of their names.
    pub fn all(&self) -> Vec<Config> {
        use Type::*;
        let class = self.class();
        let settable = |name, kind, value: &str, help| {
            let source = match self.attributes.contains_key(name) {
                true if KAFKAS_OWN.contains(&name) => SET_FOR_TOPIC,
                true => SET_FOR_BROKER,
                false => DEFAULT,
            };
            Config { name, value: value.into(), kind, source, is_read_only: false, help }
        };
        let own = |name, kind, default: &str, help| {
            settable(name, kind, self.attributes.get(name).map_or(default, String::as_str), help)
        };
        let by_class =
            "It follows the topic's storage.class; choose another class when creating the topic.";
        let flush = if class.flush_disk_type == FlushDiskType::Sync { 1 } else { i64::MAX };
        let any_time = "A record may have any time.";
        vec![
            fixed("cleanup.policy", List, "delete", "No topic is compacted."),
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
            settable(
                MAX_MESSAGE_BYTES,
                Int,
                &self.max_message_bytes().to_string(),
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
            fixed(
                "remote.storage.enable",
                Boolean,
                false,
                "All messages are on the brokers' disks.",
            ),
            fixed(
                "retention.bytes",
                Long,
                -1,
                "A storage class has one limit for all of its topics, maxBytes.",
            ),
            fixed("retention.ms", Long, class.file_reserved_time.as_millis(), by_class),
            own(
                STORAGE_CLASS,
                Text,
                &class.name,
                "The storage class, which has a flush mode and a retention. A topic keeps it for life.",
            ),
            fixed(
                "unclean.leader.election.enable",
                Boolean,
                false,
                "Only `ringmq cluster promote --force` elects a replica that is not in sync.",
            ),
        ]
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
        let change = |(name, operation): (&str, Operation<'_>)| match operation {
            Operation::Set(value) if (name, value.trim()) == (DEDUP_WINDOW, NO_WINDOW) => {
                Ok((name.to_owned(), None))
            }
            Operation::Set(value) => attributes::check_for_topic(name, value.trim())
                .map(|()| (name.to_owned(), Some(value.trim().to_owned())))
                .map_err(|why| Refusal::new(InvalidConfig, why)),
            Operation::Delete => Ok((name.to_owned(), None)),
            _ => Err(Refusal::new(InvalidConfig, format!("{name} is no list; set it instead"))),
        };
        let changes = own.into_iter().map(change).collect::<Result<_, _>>()?;
        let all = self.with(&changes).all();
        others.into_iter().try_for_each(|(name, operation)| check_fixed(&all, name, operation))?;
        Ok(changes)
    }
}

fn check_fixed(all: &[Config], name: &str, operation: Operation<'_>) -> Result<(), Refusal> {
    let Some(config) = all.iter().find(|it| it.name == name) else {
        let (name, settable) = (Excerpt::of(name), SETTABLE.join(", "));
        let why = format!("ringmq has no topic config {name}; leave it out. It has: {settable}");
        return Err(Refusal::new(InvalidConfig, why));
    };
    let (value, is_list) = (config.value.as_str(), config.kind == Type::List);
    let is_same = |asked: &str| asked.trim().eq_ignore_ascii_case(value);
    let stays = match operation {
        Operation::Delete => true,
        Operation::Set(asked) => is_same(asked),
        Operation::Append(asked) => is_list && is_same(asked),
        Operation::Subtract(asked) => is_list && !asked.split(',').any(is_same),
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
        fixed("log.cleanup.policy", List, "delete", "No topic is compacted."),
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
