//! Which attributes of topics and groups ringmq obeys.

use std::collections::BTreeMap;

use ringmq_records::{Excerpt, name};

use crate::retention::{
    CLEANUP_POLICY, MAX_COMPACTION_LAG, MIN_COMPACTION_LAG, RETENTION_BYTES, RETENTION_MS,
    TopicRetention,
};
use crate::share::ShareSettings;

pub const MESSAGE_TYPE: &str = "message.type";
pub const DEDUP_WINDOW: &str = "dedup.window";
pub const STORAGE_CLASS: &str = "storage.class";
/// These two have Kafka's names, and apply to what Kafka's producers send.
pub const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
pub const TIMESTAMP_TYPE: &str = "message.timestamp.type";
/// It has no effect, since records are deleted one by one. Kafka Streams cannot create its topics without it.
pub const SEGMENT_BYTES: &str = "segment.bytes";
/// The values of [`TIMESTAMP_TYPE`].
pub const CREATE_TIME: &str = "CreateTime";
pub const APPEND_TIME: &str = "LogAppendTime";

const MESSAGE_TYPES: [&str; 7] =
    ["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY", "MIXED"];
const LONGEST_WINDOW_SECONDS: u32 = 86_400;
/// RocketMQ's own attributes, each with the one value that says what ringmq does anyway.
const ROCKETMQ_DEFAULTS: [(&str, &str); 3] =
    [("queue.type", "SimpleCQ"), ("reserve.time", "-1"), ("lite.topic.expiration", "-1")];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AttributeError {
    /// The topic would be of a kind that ringmq lacks, or the value is malformed.
    #[error("the attribute {name} is {value}; make it {expected}")]
    Value { name: String, value: Excerpt, expected: String },
    #[error("only RocketMQ obeys the attribute {0}; {advice}", advice = advice(.0))]
    Foreign(Excerpt),
    #[error("there is no topic attribute {0}; {advice}", advice = advice(.0))]
    Unknown(Excerpt),
    #[error("ringmq obeys no attribute of a group but those of share groups; leave out {0}")]
    OfGroup(Excerpt),
    /// It begins with Kafka's words.
    #[error(
        "conflict topic config setting {MIN_COMPACTION_LAG} ({min}) > {MAX_COMPACTION_LAG} ({max}); \
         lower the first, or raise the second"
    )]
    CompactionLags { min: u128, max: u128 },
    #[error(
        "compaction would drop retries or dead letters that share a key; leave {CLEANUP_POLICY} \
         out of {0}"
    )]
    CompactedGroupTopic(Excerpt),
}

impl AttributeError {
    /// Whether the topic holds and serves the same messages without the attribute.
    pub fn is_droppable(&self) -> bool {
        match self {
            // A malformed retention counts as absent.
            Self::Value { name, .. } => TopicRetention::ATTRIBUTES.contains(&name.as_str()),
            Self::Foreign(_) | Self::Unknown(_) | Self::OfGroup(_) => true,
            Self::CompactionLags { .. } | Self::CompactedGroupTopic(_) => false,
        }
    }
}

fn advice(name: &Excerpt) -> String {
    let is_about = |words: &[&str]| words.iter().any(|word| name.to_string().contains(word));
    if is_about(&["reserve"]) {
        format!("set {RETENTION_MS}, as `ringmq topic update --retention` does")
    } else if is_about(&["retention", "compact", "clean", "segment"]) {
        format!("for what a topic keeps, ringmq has {}", TopicRetention::ATTRIBUTES.join(", "))
    } else {
        format!(
            "ringmq has {DEDUP_WINDOW}, {MESSAGE_TYPE}, {STORAGE_CLASS}, those of retention such as \
             {RETENTION_MS}, {RETENTION_BYTES} and {CLEANUP_POLICY}, and for Kafka's producers \
             {MAX_MESSAGE_BYTES} and {TIMESTAMP_TYPE}"
        )
    }
}

/// The value of [`DEDUP_WINDOW`], if it is legal.
pub fn window_seconds(value: &str) -> Option<u32> {
    value.parse().ok().filter(|seconds| (1..=LONGEST_WINDOW_SECONDS).contains(seconds))
}

/// Whether ringmq obeys this attribute of a topic. Only a broker knows its storage classes.
pub fn check_for_topic(name: &str, value: &str) -> Result<(), AttributeError> {
    let expected = match name {
        MESSAGE_TYPE if !MESSAGE_TYPES.contains(&value) => {
            format!("one of {}", MESSAGE_TYPES.join(", "))
        }
        DEDUP_WINDOW if window_seconds(value).is_none() => {
            format!("a number of seconds, from 1 to {LONGEST_WINDOW_SECONDS}")
        }
        // An empty value removes an attribute, which would make such a topic delete again.
        CLEANUP_POLICY if value.split(',').all(|word| word.trim().is_empty()) => {
            format!("delete, compact or compact,delete; {RETENTION_MS}=-1 keeps messages for ever")
        }
        _ if TopicRetention::ATTRIBUTES.contains(&name) => {
            match TopicRetention::default().set(name, value) {
                Ok(()) => return Ok(()),
                Err(expected) => expected.into(),
            }
        }
        MAX_MESSAGE_BYTES | SEGMENT_BYTES if value.parse::<u32>().is_err() => {
            "a number of bytes".into()
        }
        TIMESTAMP_TYPE if value != CREATE_TIME && value != APPEND_TIME => {
            format!("{CREATE_TIME} or {APPEND_TIME}")
        }
        MAX_MESSAGE_BYTES | SEGMENT_BYTES | TIMESTAMP_TYPE => return Ok(()),
        MESSAGE_TYPE | DEDUP_WINDOW | STORAGE_CLASS => return Ok(()),
        _ => {
            return match ROCKETMQ_DEFAULTS.iter().find(|known| known.0 == name) {
                Some((_, default)) if *default == value => Ok(()),
                Some(_) => Err(AttributeError::Foreign(Excerpt::of(name))),
                None => Err(AttributeError::Unknown(Excerpt::of(name))),
            };
        }
    };
    Err(AttributeError::Value { name: name.into(), value: Excerpt::of(value), expected })
}

/// Whether a topic's attributes, each of which may be legal, fit together and fit the topic.
pub fn check_together(
    topic: &str,
    attributes: &BTreeMap<String, String>,
) -> Result<(), AttributeError> {
    let retention = TopicRetention::of(attributes);
    if retention.compacts && (name::is_retry_topic(topic) || name::is_dlq_topic(topic)) {
        return Err(AttributeError::CompactedGroupTopic(Excerpt::of(topic)));
    }
    let min = retention.min_compaction_lag.as_millis();
    match retention.max_compaction_lag.map(|lag| lag.as_millis()) {
        Some(max) if max < min => Err(AttributeError::CompactionLags { min, max }),
        _ => Ok(()),
    }
}

/// The value as RocketMQ spells it, if RocketMQ has this attribute of retention and this value.
pub fn retention_for_rocketmq(name: &str, value: &str) -> Option<&'static str> {
    let mut retention = TopicRetention::default();
    retention.set(name, value).ok().filter(|()| name == CLEANUP_POLICY)?;
    match (retention.deletes, retention.compacts) {
        (true, false) => Some("DELETE"),
        (false, true) => Some("COMPACTION"),
        _ => None,
    }
}

/// Whether ringmq obeys this attribute of a group. Pops always go by priority, which is what a
/// factor of 100 asks for.
pub fn check_for_group(name: &str, value: &str) -> Result<(), AttributeError> {
    match (name, value) {
        ("priority.factor", "100") => Ok(()),
        _ if ShareSettings::has(name) => {
            ShareSettings::default().set(name, value).map_err(|expected| AttributeError::Value {
                name: name.into(),
                value: Excerpt::of(value),
                expected: expected.into(),
            })
        }
        _ => Err(AttributeError::OfGroup(Excerpt::of(name))),
    }
}
