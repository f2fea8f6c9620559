//! The JSON files in the store's `config` folder.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use ringmq_admin::humanize::some;
use ringmq_records::name;
use ringmq_remoting::body::{self, SetRequestMode, SubscriptionGroupConfig, TopicConfig};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::reading;
use super::{ImportError, Result};

pub(super) struct Settings {
    pub topics: BTreeMap<String, TopicConfig>,
    pub groups: BTreeMap<String, SubscriptionGroupConfig>,
    /// Committed offsets, by `topic@group` and then by queue.
    pub offsets: BTreeMap<String, BTreeMap<u32, i64>>,
    /// By level: the first delayed message that has not been delivered.
    pub delay_offsets: BTreeMap<u32, u64>,
    /// Pull or POP, by topic and then by group.
    pub modes: BTreeMap<String, BTreeMap<String, SetRequestMode>>,
}

/// One member of a file's object. A crash while RocketMQ rewrites the file leaves only `.bak` whole.
fn member<T: DeserializeOwned>(path: &Path, key: &str) -> Result<Option<T>> {
    let read = |path: &Path| {
        let malformed = |cause: String| ImportError::Malformed { path: path.to_owned(), cause };
        let bytes = match std::fs::read(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            read => read.map_err(reading(path))?,
        };
        if bytes.is_empty() {
            return Ok(None);
        }
        let mut all: BTreeMap<String, Value> =
            body::decode(&bytes).map_err(|why| malformed(why.to_string()))?;
        let found = all.remove(key).unwrap_or(Value::Object(Default::default()));
        serde_json::from_value(found).map(Some).map_err(|why| malformed(why.to_string()))
    };
    match read(path) {
        first @ (Ok(None) | Err(ImportError::Malformed { .. })) => {
            read(&path.with_extension("json.bak")).ok().flatten().map_or(first, |it| Ok(Some(it)))
        }
        first => first,
    }
}

pub(super) fn has_entries(path: &Path, key: &str) -> Result<bool> {
    Ok(member::<BTreeMap<String, Value>>(path, key)?.is_some_and(|table| !table.is_empty()))
}

impl Settings {
    pub(super) fn read(root: &Path) -> Result<Self> {
        let file = |name: &str| root.join("config").join(name);
        // RocketMQ writes none until a topic is created.
        let is_unused = || root.join("checkpoint").exists() && !root.join("consumequeue").exists();
        let topics = member(&file("topics.json"), "topicConfigTable")?;
        let topics = topics.or_else(|| is_unused().then(BTreeMap::new));
        Ok(Self {
            topics: topics.ok_or_else(|| ImportError::NoStore(root.to_owned()))?,
            groups: member(&file("subscriptionGroup.json"), "subscriptionGroupTable")?
                .unwrap_or_default(),
            offsets: member(&file("consumerOffset.json"), "offsetTable")?.unwrap_or_default(),
            delay_offsets: member(&file("delayOffset.json"), "offsetTable")?.unwrap_or_default(),
            modes: member(&file("messageRequestMode.json"), "messageRequestModeMap")?
                .unwrap_or_default(),
        })
    }

    pub(super) fn offset(&self, topic: &str, group: &str, queue: u32) -> Option<u64> {
        (*self.offsets.get(&format!("{topic}@{group}"))?.get(&queue)?).try_into().ok()
    }

    /// Describes the topics whose queues are of a kind that cannot be read.
    pub(super) fn foreign_topics(&self) -> impl Iterator<Item = String> {
        let kinds = [
            ("cleanup.policy", "COMPACTION", "compacted topics"),
            ("queue.type", "BatchCQ", "topics with batch consume queues"),
        ];
        kinds.into_iter().filter_map(|(key, value, what)| {
            let has_it = |it: &&TopicConfig| it.attributes.get(key).is_some_and(|it| it == value);
            let names = some(self.topics.values().filter(has_it).map(|it| &it.topic_name));
            (!names.is_empty()).then(|| format!("{what} ({names})"))
        })
    }

    /// What ringmq calls a topic. RocketMQ has two forms for a group's retries of what it pops,
    /// and ringmq has the second.
    pub(super) fn new_name(&self, topic: &str) -> String {
        let rest =
            topic.strip_prefix(name::RETRY_PREFIX).filter(|it| !self.groups.contains_key(*it));
        let splits = rest.into_iter().flat_map(|rest| {
            rest.match_indices('_').map(move |(at, _)| (&rest[..at], &rest[at + 1..]))
        });
        // Names have underscores of their own, so the offsets say which group has read it.
        let known =
            splits.filter(|it| self.groups.contains_key(it.0) && self.topics.contains_key(it.1));
        let has_read = |group, topic| self.offsets.contains_key(&format!("{topic}@{group}"));
        let popped =
            known.max_by_key(|&(group, own)| (has_read(group, topic), has_read(group, own)));
        popped.map_or_else(|| topic.into(), |(group, topic)| name::pop_retry_topic(group, topic))
    }
}
