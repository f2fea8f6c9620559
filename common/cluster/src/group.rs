//! A consumer group's settings on one broker.

use serde::{Deserialize, Serialize};

use crate::attributes::{self, AttributeError};
use crate::share::ShareSettings;

const ATTRIBUTES: &str = "attributes";

/// A stored row. Its keys are in the order in which they are written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupSettings {
    #[serde(rename = "brokerId")]
    pub broker_id: u64,
    #[serde(rename = "consumeBroadcastEnable")]
    pub allows_broadcast: bool,
    #[serde(rename = "consumeEnable")]
    pub allows_consuming: bool,
    #[serde(rename = "consumeFromMinEnable")]
    pub allows_from_min: bool,
    #[serde(rename = "consumeMessageOrderly")]
    pub is_ordered: bool,
    #[serde(rename = "groupName")]
    pub name: String,
    #[serde(rename = "notifyConsumerIdsChangedEnable")]
    pub notifies_members: bool,
    #[serde(rename = "retryMaxTimes")]
    pub max_retries: i32,
    #[serde(rename = "retryQueueNums")]
    pub retry_queues: u32,
    #[serde(rename = "whichBrokerWhenConsumeSlowly")]
    pub slow_broker_id: u64,
    /// Every other key, so that a tool reads back what it wrote.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

impl GroupSettings {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Without its attributes. RocketMQ has none that ringmq obeys, and takes only changes to them.
    pub fn portable(&self) -> Self {
        let mut portable = self.clone();
        portable.other.remove(ATTRIBUTES);
        portable
    }

    /// Each attribute that has no effect in ringmq, such as `priority.factor=50 of billing`.
    pub fn ignored_attributes(&self) -> Vec<String> {
        let ignored =
            self.attributes().filter(|it| attributes::check_for_group(it.0, &it.1).is_err());
        ignored.map(|(name, value)| format!("{name}={value} of {}", self.name)).collect()
    }

    /// Refuses an attribute that would have no effect, unless the `current` group has it already.
    pub fn check_attributes(&self, current: Option<&Self>) -> Result<(), AttributeError> {
        let is_new = |it: &_| !current.into_iter().flat_map(Self::attributes).any(|had| had == *it);
        let mut new = self.attributes().filter(is_new);
        new.try_for_each(|(name, value)| attributes::check_for_group(name, &value))
    }

    /// An attribute that is malformed counts as absent.
    pub fn share(&self) -> ShareSettings {
        let mut settings = ShareSettings::default();
        self.attributes().for_each(|(name, value)| _ = settings.set(name, &value));
        settings
    }

    /// Sets an attribute, or with `None` removes it.
    pub fn set_attribute(&mut self, name: &str, value: Option<&str>) {
        let others = self
            .attributes()
            .filter(|it| it.0 != name)
            .map(|(name, value)| (name.to_owned(), value));
        let all = others.chain(value.map(|value| (name.into(), value.into())));
        let all = serde_json::Map::from_iter(all.map(|(name, value)| (name, value.into())));
        match all.is_empty() {
            true => self.other.remove(ATTRIBUTES),
            false => self.other.insert(ATTRIBUTES.into(), all.into()),
        };
    }

    /// `mqadmin` writes `+name` to set one, and `-name` to remove it.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, String)> {
        let all = self.other.get(ATTRIBUTES).and_then(|it| it.as_object()).into_iter().flatten();
        all.filter(|(name, _)| !name.starts_with('-')).map(|(name, value)| {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            (name.strip_prefix('+').unwrap_or(name), value)
        })
    }
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            broker_id: 0,
            allows_broadcast: true,
            allows_consuming: true,
            allows_from_min: true,
            is_ordered: false,
            name: String::new(),
            notifies_members: true,
            max_retries: 16,
            retry_queues: 1,
            slow_broker_id: 1,
            other: serde_json::Map::new(),
        }
    }
}
