//! A topic's settings on one broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::DataVersion;
use super::attributes;
use super::lenient::{self, java_enum};
use crate::code::request;
use crate::limits::MAX_SETTINGS_BYTES;
use crate::name::{self, AUTO_CREATE_TOPIC, NameError};
use crate::{Command, Excerpt, FieldError, Fields};

/// The bits of a topic's or a broker's permission.
pub mod perm {
    /// Topics may be created from this one.
    pub const INHERIT: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const READ: u32 = 4;
    pub const READ_WRITE: u32 = READ | WRITE;
    pub const ALL: u32 = READ_WRITE | INHERIT;

    pub const fn is_inheritable(perm: u32) -> bool {
        perm & INHERIT != 0
    }

    pub const fn is_writable(perm: u32) -> bool {
        perm & WRITE != 0
    }

    pub const fn is_readable(perm: u32) -> bool {
        perm & READ != 0
    }
}

java_enum! {
    TopicFilterType {
        #[default]
        SingleTag = "SINGLE_TAG",
        MultiTag = "MULTI_TAG",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicConfig {
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
    #[serde(default)]
    pub order: bool,
    #[serde(deserialize_with = "lenient::count")]
    pub perm: u32,
    #[serde(deserialize_with = "lenient::count")]
    pub read_queue_nums: u32,
    #[serde(default)]
    pub topic_filter_type: TopicFilterType,
    pub topic_name: String,
    #[serde(default)]
    pub topic_sys_flag: i32,
    #[serde(deserialize_with = "lenient::count")]
    pub write_queue_nums: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicConfigError {
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("perm is {0}; add up 4 to read, 2 to write and 1 to inherit")]
    Perm(u32),
    #[error("the attribute {0} is malformed; write +name=value to set one, or -name to remove it")]
    Attribute(Excerpt),
    #[error("a topic's attributes may take {MAX_SETTINGS_BYTES} bytes in all; remove some")]
    AttributesTooLarge,
}

impl TopicConfig {
    /// A topic that can be read and written through all of its queues.
    pub fn new(name: impl Into<String>, queues: u32) -> Self {
        Self {
            attributes: BTreeMap::new(),
            order: false,
            perm: perm::READ_WRITE,
            read_queue_nums: queues,
            topic_filter_type: TopicFilterType::SingleTag,
            topic_name: name.into(),
            topic_sys_flag: 0,
            write_queue_nums: queues,
        }
    }

    /// The queues that exist, to be read or written.
    pub fn queue_count(&self) -> u32 {
        self.read_queue_nums.max(self.write_queue_nums)
    }

    /// Reads and checks the header of 17, whose attributes are changes to the `current` ones.
    pub fn from_header(
        fields: &Fields<'_>,
        current: Option<&Self>,
    ) -> Result<Self, TopicConfigError> {
        let filter_type = fields.get("topicFilterType").and_then(TopicFilterType::from_name);
        let mut config = Self {
            attributes: current.map(|current| current.attributes.clone()).unwrap_or_default(),
            order: fields.optional("order")?.unwrap_or(false),
            perm: fields.required("perm")?,
            read_queue_nums: fields.required("readQueueNums")?,
            topic_filter_type: filter_type.unwrap_or_default(),
            topic_name: fields.required("topic")?,
            topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
            write_queue_nums: fields.required("writeQueueNums")?,
        };
        config.change_attributes(fields.get("attributes").unwrap_or_default())?;
        config.check()?;
        Ok(config)
    }

    fn change_attributes(&mut self, changes: &str) -> Result<(), TopicConfigError> {
        if changes.len() > 2 * MAX_SETTINGS_BYTES {
            return Err(TopicConfigError::AttributesTooLarge);
        }
        for change in changes.split(',').filter(|change| !change.is_empty()) {
            match change.split_at_checked(1).map(|(sign, rest)| (sign, rest, rest.split_once('=')))
            {
                Some(("+", _, Some((name, value)))) if !name.is_empty() && !value.is_empty() => {
                    self.attributes.insert(name.into(), value.into())
                }
                Some(("-", name, None)) => self.attributes.remove(name),
                _ => return Err(TopicConfigError::Attribute(Excerpt::of(change))),
            };
        }
        Ok(())
    }

    /// Checks all but the numbers of queues, whose limit is the broker's.
    pub fn check(&self) -> Result<(), TopicConfigError> {
        name::check_topic(&self.topic_name)?;
        if self.perm > perm::ALL {
            return Err(TopicConfigError::Perm(self.perm));
        }
        let len: usize = self.attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
        if len > MAX_SETTINGS_BYTES { Err(TopicConfigError::AttributesTooLarge) } else { Ok(()) }
    }

    /// With only the attribute that both ringmq and RocketMQ know. RocketMQ refuses others.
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
        missing.map(|(name, value)| format!("{name}={value} of {}", self.topic_name)).collect()
    }

    /// The request (17) that creates or updates this topic.
    pub fn to_request(&self) -> Command {
        let attributes: Vec<_> =
            self.attributes.iter().map(|(name, value)| format!("+{name}={value}")).collect();
        self.request_with(&attributes.join(","))
    }

    /// The same, with these changes in place of its attributes, such as `+a=1,-b`.
    pub fn request_with(&self, attributes: &str) -> Command {
        Command::request(request::UPDATE_AND_CREATE_TOPIC)
            .with("topic", &self.topic_name)
            .with("defaultTopic", AUTO_CREATE_TOPIC)
            .with("readQueueNums", self.read_queue_nums)
            .with("writeQueueNums", self.write_queue_nums)
            .with("perm", self.perm)
            .with("topicFilterType", self.topic_filter_type.name())
            .with("topicSysFlag", self.topic_sys_flag)
            .with("order", self.order)
            .with("attributes", attributes)
    }
}

/// The answer to 21, and the heart of a registration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfigTable {
    pub data_version: DataVersion,
    pub topic_config_table: BTreeMap<String, TopicConfig>,
}

impl TopicConfigTable {
    pub fn new(data_version: DataVersion, topics: impl IntoIterator<Item = TopicConfig>) -> Self {
        let by_name = topics.into_iter().map(|topic| (topic.topic_name.clone(), topic));
        Self { data_version, topic_config_table: by_name.collect() }
    }
}
