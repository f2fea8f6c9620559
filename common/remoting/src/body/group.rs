//! A consumer group's settings on one broker.

use std::collections::BTreeMap;

use ringmq_cluster::{GroupSettings, MAX_SETTINGS_BYTES};
use ringmq_records::Excerpt;
use serde::{Deserialize, Serialize};

use super::{BodyError, DataVersion, decode};

/// The body of 200, and the answer to 352.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionGroupConfig {
    pub broker_id: u64,
    pub consume_broadcast_enable: bool,
    pub consume_enable: bool,
    pub consume_from_min_enable: bool,
    pub consume_message_orderly: bool,
    pub group_name: String,
    pub notify_consumer_ids_changed_enable: bool,
    pub retry_max_times: i32,
    pub retry_queue_nums: u32,
    pub which_broker_when_consume_slowly: u64,
    /// Every other key, so that a tool reads back what it wrote.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

impl SubscriptionGroupConfig {
    pub fn new(name: impl Into<String>) -> Self {
        Self { group_name: name.into(), ..Self::default() }
    }

    /// Reads the body of 200, which is kept whole and so has a small limit of its own.
    pub fn decode(body: &[u8]) -> Result<Self, BodyError> {
        if body.len() > MAX_SETTINGS_BYTES {
            let problem = format!("a group's settings may take {MAX_SETTINGS_BYTES} bytes");
            return Err(BodyError::Shape(Excerpt::of(&problem)));
        }
        let config = decode(body)?;
        // References can make a small body large.
        if super::encode(&config).len() > 2 * MAX_SETTINGS_BYTES {
            return Err(BodyError::TooLarge);
        }
        Ok(config)
    }

    pub fn settings(&self) -> GroupSettings {
        self.clone().into()
    }
}

impl Default for SubscriptionGroupConfig {
    fn default() -> Self {
        GroupSettings::default().into()
    }
}

impl From<SubscriptionGroupConfig> for GroupSettings {
    fn from(it: SubscriptionGroupConfig) -> Self {
        Self {
            broker_id: it.broker_id,
            allows_broadcast: it.consume_broadcast_enable,
            allows_consuming: it.consume_enable,
            allows_from_min: it.consume_from_min_enable,
            is_ordered: it.consume_message_orderly,
            name: it.group_name,
            notifies_members: it.notify_consumer_ids_changed_enable,
            max_retries: it.retry_max_times,
            retry_queues: it.retry_queue_nums,
            slow_broker_id: it.which_broker_when_consume_slowly,
            other: it.other,
        }
    }
}

impl From<GroupSettings> for SubscriptionGroupConfig {
    fn from(it: GroupSettings) -> Self {
        Self {
            broker_id: it.broker_id,
            consume_broadcast_enable: it.allows_broadcast,
            consume_enable: it.allows_consuming,
            consume_from_min_enable: it.allows_from_min,
            consume_message_orderly: it.is_ordered,
            group_name: it.name,
            notify_consumer_ids_changed_enable: it.notifies_members,
            retry_max_times: it.max_retries,
            retry_queue_nums: it.retry_queues,
            which_broker_when_consume_slowly: it.slow_broker_id,
            other: it.other,
        }
    }
}

/// The answer to 201.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionGroupTable {
    pub data_version: DataVersion,
    pub subscription_group_table: BTreeMap<String, SubscriptionGroupConfig>,
}
