//! A consumer group's settings on one broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::attributes::{self, AttributeError};
use super::{BodyError, DataVersion, decode};
use crate::Excerpt;
use crate::limits::MAX_SETTINGS_BYTES;

const ATTRIBUTES: &str = "attributes";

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

    /// Without its attributes. ringmq obeys none, and RocketMQ takes only changes to them.
    pub fn portable(&self) -> Self {
        let mut portable = self.clone();
        portable.other.remove(ATTRIBUTES);
        portable
    }

    /// Each attribute that has no effect in ringmq, such as `priority.factor=50 of billing`.
    pub fn ignored_attributes(&self) -> Vec<String> {
        let ignored =
            self.attributes().filter(|it| attributes::check_for_group(it.0, &it.1).is_err());
        ignored.map(|(name, value)| format!("{name}={value} of {}", self.group_name)).collect()
    }

    /// Refuses an attribute that would have no effect, unless the `current` group has it already.
    pub fn check_attributes(&self, current: Option<&Self>) -> Result<(), AttributeError> {
        let is_new = |it: &_| !current.into_iter().flat_map(Self::attributes).any(|had| had == *it);
        let mut new = self.attributes().filter(is_new);
        new.try_for_each(|(name, value)| attributes::check_for_group(name, &value))
    }

    /// `mqadmin` writes `+name` to set one, and `-name` to remove it.
    fn attributes(&self) -> impl Iterator<Item = (&str, String)> {
        let all = self.other.get(ATTRIBUTES).and_then(|it| it.as_object()).into_iter().flatten();
        all.filter(|(name, _)| !name.starts_with('-')).map(|(name, value)| {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            (name.strip_prefix('+').unwrap_or(name), value)
        })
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
