//! A topic's settings on one broker.

use std::collections::BTreeMap;

use ringmq_cluster::retention::CLEANUP_POLICY;
use ringmq_cluster::{FilterType, MAX_SETTINGS_BYTES, TopicSettings, TopicSettingsError};
use ringmq_records::Excerpt;
use ringmq_records::name::AUTO_CREATE_TOPIC;
use serde::{Deserialize, Serialize};

use super::DataVersion;
use super::lenient::{self, java_enum};
use crate::code::request;
use crate::{Command, FieldError, Fields};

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
    Settings(#[from] TopicSettingsError),
    #[error("the attribute {0} is malformed; write +name=value to set one, or -name to remove it")]
    Attribute(Excerpt),
}

impl TopicConfig {
    pub fn new(name: impl Into<String>, queues: u32) -> Self {
        TopicSettings::new(name, queues).into()
    }

    pub fn settings(&self) -> TopicSettings {
        self.clone().into()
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
        config.settings().check()?;
        Ok(config)
    }

    fn change_attributes(&mut self, changes: &str) -> Result<(), TopicConfigError> {
        if changes.len() > 2 * MAX_SETTINGS_BYTES {
            return Err(TopicSettingsError::AttributesTooLarge.into());
        }
        let mut changes = changes.split(',').filter(|change| !change.is_empty()).peekable();
        while let Some(change) = changes.next() {
            match change.split_at_checked(1).map(|(sign, rest)| (sign, rest, rest.split_once('=')))
            {
                Some(("+", _, Some((name, value)))) if !name.is_empty() && !value.is_empty() => {
                    let mut value = value.to_owned();
                    // This value is a list, whose commas also separate the changes.
                    let is_item = |it: &&str| name == CLEANUP_POLICY && !it.starts_with(['+', '-']);
                    while let Some(item) = changes.next_if(is_item) {
                        value.extend([",", item]);
                    }
                    self.attributes.insert(name.into(), value)
                }
                Some(("-", name, None)) => self.attributes.remove(name),
                _ => return Err(TopicConfigError::Attribute(Excerpt::of(change))),
            };
        }
        Ok(())
    }

    /// The request (17) that creates or updates this topic.
    pub fn to_request(&self) -> Command {
        let attributes: Vec<_> =
            self.attributes.iter().map(|(name, value)| format!("+{name}={value}")).collect();
        self.request_with(&attributes.join(","))
    }

    /// The request (17) with changes in place of this topic's attributes, such as `+a=1,-b`.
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

impl From<TopicConfig> for TopicSettings {
    fn from(it: TopicConfig) -> Self {
        Self {
            attributes: it.attributes,
            is_ordered: it.order,
            perm: it.perm,
            read_queues: it.read_queue_nums,
            filter_type: match it.topic_filter_type {
                TopicFilterType::SingleTag => FilterType::SingleTag,
                TopicFilterType::MultiTag => FilterType::MultiTag,
            },
            name: it.topic_name,
            sys_flag: it.topic_sys_flag,
            write_queues: it.write_queue_nums,
        }
    }
}

impl From<TopicSettings> for TopicConfig {
    fn from(it: TopicSettings) -> Self {
        Self {
            attributes: it.attributes,
            order: it.is_ordered,
            perm: it.perm,
            read_queue_nums: it.read_queues,
            topic_filter_type: match it.filter_type {
                FilterType::SingleTag => TopicFilterType::SingleTag,
                FilterType::MultiTag => TopicFilterType::MultiTag,
            },
            topic_name: it.name,
            topic_sys_flag: it.sys_flag,
            write_queue_nums: it.write_queues,
        }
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
