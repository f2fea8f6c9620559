//! The form in which log 0 stores the catalog. Other releases read these rows too.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_access::User;
use ringmq_cluster::quota::{Amounts, EntityKind, QuotaEntity};
use ringmq_cluster::{GroupSettings, TopicSettings};
use ringmq_store::{GroupId, LogId, QueueId};
use serde::{Deserialize, Serialize};

use super::group::{ConsumeMode, Group};
use super::topic::Topic;
use crate::ids::QueueRef;

/// What the key of a topic's row begins with, before the topic's name.
pub const TOPIC_KEY: &str = "topic/";
/// What the key of a group's row begins with, before the group's name.
pub const GROUP_KEY: &str = "group/";
const USER_KEY: &str = "user/";
const QUOTA_KEY: &str = "quota/";

#[derive(Clone)]
pub enum Row {
    Topic(Arc<Topic>),
    Group(Arc<Group>),
}

/// A user or a set of quota limits to store, or with `None` to remove.
#[derive(Clone)]
pub enum PolicyRow {
    User(String, Option<Arc<User>>),
    /// A tenant exists by this row, even without a limit.
    Limits(QuotaEntity, Option<Amounts>),
}

#[derive(Serialize, Deserialize)]
struct StoredTopic {
    config: TopicSettings,
    class: String,
    /// The log and the queue id of each queue.
    queues: Vec<(u16, u32)>,
}

#[derive(Serialize, Deserialize)]
struct StoredGroup {
    id: u32,
    config: GroupSettings,
    #[serde(default)]
    modes: BTreeMap<String, ConsumeMode>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its maps have text keys")
}

impl Row {
    /// The key and the value in log 0.
    pub fn encode(&self) -> (String, Vec<u8>) {
        match self {
            Self::Topic(topic) => {
                let (config, class) = (topic.settings.clone(), topic.class.clone());
                let queues = topic.queues.iter().map(|queue| (queue.log.0, queue.id.0)).collect();
                (
                    format!("{TOPIC_KEY}{}", topic.name()),
                    json(&StoredTopic { config, class, queues }),
                )
            }
            Self::Group(group) => {
                let Group { id, settings, modes, is_deleted } = Group::clone(group);
                let stored = StoredGroup { id: id.0, config: settings, modes, deleted: is_deleted };
                (format!("{GROUP_KEY}{}", group.name()), json(&stored))
            }
        }
    }

    /// `None` for a row of another kind.
    pub fn decode(key: &[u8], value: &[u8]) -> Option<serde_json::Result<Self>> {
        let topic = |StoredTopic { config, class, queues }| {
            let queue = |&(log, id)| QueueRef { log: LogId(log), id: QueueId(id) };
            Self::Topic(Arc::new(Topic::new(config, class, queues.iter().map(queue).collect())))
        };
        let group = |StoredGroup { id, config, modes, deleted }| {
            let group = Group { id: GroupId(id), settings: config, modes, is_deleted: deleted };
            Self::Group(Arc::new(group))
        };
        if key.starts_with(TOPIC_KEY.as_bytes()) {
            return Some(serde_json::from_slice(value).map(topic));
        }
        key.starts_with(GROUP_KEY.as_bytes()).then(|| serde_json::from_slice(value).map(group))
    }
}

impl PolicyRow {
    /// The key in log 0, and the value unless the row is removed.
    pub fn encode(&self) -> (String, Option<Vec<u8>>) {
        match self {
            Self::User(name, user) => {
                (format!("{USER_KEY}{name}"), user.as_ref().map(|it| it.encode()))
            }
            Self::Limits(QuotaEntity { kind, name }, limits) => {
                (format!("{QUOTA_KEY}{}/{name}", kind.name()), limits.as_ref().map(json))
            }
        }
    }

    /// `None` for a row of another kind.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Result<Self, String>> {
        let key = str::from_utf8(key).ok()?;
        if let Some(name) = key.strip_prefix(USER_KEY) {
            let user = value.map(User::decode).transpose();
            return Some(user.map(|user| Self::User(name.into(), user.map(Arc::new))));
        }
        let (kind, name) = key.strip_prefix(QUOTA_KEY)?.split_once('/')?;
        let kind = EntityKind::ALL.into_iter().find(|it| it.name() == kind)?;
        let limits = value.map(serde_json::from_slice).transpose().map_err(|it| it.to_string());
        Some(limits.map(|limits| Self::Limits(QuotaEntity { kind, name: name.into() }, limits)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_the_bytes_of_format_1() {
        let topic = concat!(
            r#"{"config":{"attributes":{"dedup.window":"60"},"order":false,"perm":6,"#,
            r#""readQueueNums":2,"topicFilterType":"SINGLE_TAG","topicName":"Orders","#,
            r#""topicSysFlag":0,"writeQueueNums":1},"class":"default","queues":[[1,7],[1,8]]}"#
        );
        let group = concat!(
            r#"{"id":3,"config":{"brokerId":0,"consumeBroadcastEnable":true,"consumeEnable":true,"#,
            r#""consumeFromMinEnable":true,"consumeMessageOrderly":false,"groupName":"billing","#,
            r#""notifyConsumerIdsChangedEnable":true,"retryMaxTimes":16,"retryQueueNums":1,"#,
            r#""whichBrokerWhenConsumeSlowly":1,"groupSysFlag":0},"#,
            r#""modes":{"Orders":{"pops":true,"share":-1}}"#
        );
        let (live, deleted) = (format!("{group}}}"), format!(r#"{group},"deleted":true}}"#));
        for (key, value) in
            [("topic/Orders", topic), ("group/billing", &live), ("group/billing", &deleted)]
        {
            let row = Row::decode(key.as_bytes(), value.as_bytes()).unwrap().unwrap();
            assert_eq!(row.encode(), (key.into(), value.into()));
        }
        let (key, value) = ("quota/tenant/shop", br#"{"messages_in":100,"topics":5}"#);
        let row = PolicyRow::decode(key.as_bytes(), Some(value)).unwrap().unwrap();
        assert_eq!(row.encode(), (key.into(), Some(value.into())));
    }
}
