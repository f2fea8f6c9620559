//! A consumer group's settings on one broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BodyError, DataVersion, decode};
use crate::Excerpt;
use crate::limits::MAX_SETTINGS_BYTES;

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
}

impl Default for SubscriptionGroupConfig {
    fn default() -> Self {
        Self {
            broker_id: 0,
            consume_broadcast_enable: true,
            consume_enable: true,
            consume_from_min_enable: true,
            consume_message_orderly: false,
            group_name: String::new(),
            notify_consumer_ids_changed_enable: true,
            retry_max_times: 16,
            retry_queue_nums: 1,
            which_broker_when_consume_slowly: 1,
            other: serde_json::Map::new(),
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
