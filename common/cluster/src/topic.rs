//! A topic's settings on one broker.

use std::collections::BTreeMap;

use ringmq_records::name::{self, NameError};
use serde::{Deserialize, Serialize};

use crate::{MAX_SETTINGS_BYTES, attributes, perm};

/// A stored row. Its keys are in the order in which they are written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
    #[serde(default, rename = "order")]
    pub is_ordered: bool,
    /// Bits of [`perm`].
    pub perm: u32,
    #[serde(rename = "readQueueNums")]
    pub read_queues: u32,
    #[serde(default, rename = "topicFilterType")]
    pub filter_type: FilterType,
    #[serde(rename = "topicName")]
    pub name: String,
    #[serde(default, rename = "topicSysFlag")]
    pub sys_flag: i32,
    #[serde(rename = "writeQueueNums")]
    pub write_queues: u32,
}

/// It has no effect, and is kept so that a tool reads back what it wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FilterType {
    #[default]
    SingleTag,
    MultiTag,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicSettingsError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("perm is {0}; add up 4 to read, 2 to write and 1 to inherit")]
    Perm(u32),
    #[error("a topic's attributes may take {MAX_SETTINGS_BYTES} bytes in all; remove some")]
    AttributesTooLarge,
}

impl TopicSettings {
    /// A topic that can be read and written through all of its queues.
    pub fn new(name: impl Into<String>, queues: u32) -> Self {
        Self {
            attributes: BTreeMap::new(),
            is_ordered: false,
            perm: perm::READ_WRITE,
            read_queues: queues,
            filter_type: FilterType::SingleTag,
            name: name.into(),
            sys_flag: 0,
            write_queues: queues,
        }
    }

    /// The queues that exist, to be read or written.
    pub fn queue_count(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }

    /// Whether producers have a queue to send to.
    pub fn is_writable(&self) -> bool {
        perm::is_writable(self.perm) && self.write_queues > 0
    }

    /// Checks all but the numbers of queues, whose limit is the broker's.
    pub fn check(&self) -> Result<(), TopicSettingsError> {
        name::check_topic(&self.name)?;
        if self.perm > perm::ALL {
            return Err(TopicSettingsError::Perm(self.perm));
        }
        let len: usize = self.attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
        if len > MAX_SETTINGS_BYTES { Err(TopicSettingsError::AttributesTooLarge) } else { Ok(()) }
    }

    /// With only the attribute that is safe on a copy at any broker. RocketMQ refuses ringmq's, and
    /// a compacted copy would refuse the messages without a key that its original may hold.
    pub fn portable(&self) -> Self {
        let mut portable = self.clone();
        portable.attributes.retain(|name, _| name == attributes::MESSAGE_TYPE);
        portable
    }

    /// Without the attributes that would have no effect in ringmq.
    pub fn without_ignored_attributes(&self) -> Self {
        let mut topic = self.clone();
        topic.attributes.retain(|name, value| {
            !attributes::check_for_topic(name, value).is_err_and(|it| it.is_droppable())
        });
        topic
    }

    /// Each attribute that `copy` lacks, such as `reserve.time=72 of Orders`.
    pub fn attributes_missing_from(&self, copy: &Self) -> Vec<String> {
        let missing = self.attributes.iter().filter(|it| !copy.attributes.contains_key(it.0));
        missing.map(|(name, value)| format!("{name}={value} of {}", self.name)).collect()
    }
}
