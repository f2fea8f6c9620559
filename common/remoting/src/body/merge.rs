//! Changing some settings of a topic or a group without undoing a concurrent change to others.
//!
//! RocketMQ's requests carry every setting. ringmq's tools add the settings that they read
//! beforehand, and the broker then applies only the difference. RocketMQ ignores the addition.

use ringmq_cluster::{GroupSettings, MAX_SETTINGS_BYTES, TopicSettings};
use ringmq_records::Excerpt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{SubscriptionGroupConfig, TopicConfig, decode, encode};
use crate::Command;
use crate::code::request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP;

/// The header field with the settings that a change was planned from, as JSON.
const BEFORE: &str = "settingsBefore";
/// Its value if the topic or group did not exist.
const ABSENT: &str = "none";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error("the field {BEFORE} holds no settings")]
    Malformed,
    #[error("{name} was {what} by someone else meanwhile; look at it, and try again")]
    Conflict { name: Excerpt, what: &'static str },
}

fn conflict(name: &str, what: &'static str) -> MergeError {
    MergeError::Conflict { name: Excerpt::of(name), what }
}

fn with_before<T: Serialize>(request: Command, before: Option<T>) -> Command {
    match before {
        Some(before) => request.with(BEFORE, String::from_utf8_lossy(&encode(&before))),
        None => request.with(BEFORE, ABSENT),
    }
}

fn read_before<T: DeserializeOwned>(text: &str) -> Result<Option<T>, MergeError> {
    match text {
        ABSENT => Ok(None),
        _ if text.len() > 2 * MAX_SETTINGS_BYTES => Err(MergeError::Malformed),
        _ => decode(text.as_bytes()).map(Some).map_err(|_| MergeError::Malformed),
    }
}

/// `current`, with each field in which `asked` differs from `before`.
fn merge<T: Serialize + DeserializeOwned>(
    name: &str,
    [before, asked, current]: [&T; 3],
) -> Result<T, MergeError> {
    let [before, asked, mut merged] = [before, asked, current].map(|it| serde_json::json!(it));
    let changed = asked.as_object().into_iter().flatten();
    for (key, value) in changed.filter(|(key, value)| before.get(key) != Some(value)) {
        if ![before.get(key), Some(value)].contains(&merged.get(key)) {
            return Err(conflict(name, "changed"));
        }
        merged[key] = Value::clone(value);
    }
    serde_json::from_value(merged).map_err(|_| MergeError::Malformed)
}

impl TopicConfig {
    /// The request that takes the topic from `before` to `after`, and changes nothing else.
    pub fn change(before: Option<&TopicSettings>, after: &TopicSettings) -> Command {
        let had = |name: &String| before.and_then(|before| before.attributes.get(name));
        let set = after.attributes.iter().filter(|(name, value)| had(name) != Some(value));
        let removed = before.into_iter().flat_map(|it| it.attributes.keys());
        let removed = removed.filter(|name| !after.attributes.contains_key(*name));
        let changes = (set.map(|(name, value)| format!("+{name}={value}")))
            .chain(removed.map(|name| format!("-{name}")));
        let request = Self::from(after.clone()).request_with(&Vec::from_iter(changes).join(","));
        with_before(
            request,
            before.map(|it| TopicSettings { attributes: Default::default(), ..it.clone() }),
        )
    }

    /// What `request` makes of the `current` topic, given that its header reads as `self`.
    pub fn merged(self, request: &Command, current: Option<&Self>) -> Result<Self, MergeError> {
        let Some(before) = request.get(BEFORE) else { return Ok(self) };
        let name = &self.topic_name;
        let (before, current) = match (read_before::<Self>(before)?, current) {
            (None, Some(current)) if *current != self => return Err(conflict(name, "created")),
            (None, _) => return Ok(self),
            (Some(_), None) => return Err(conflict(name, "deleted")),
            (Some(before), Some(current)) => (before, current),
        };
        // Merged apart, the two counts could leave queues that are written and never read.
        let [had, asked, has] =
            [&before, &self, current].map(|it| (it.read_queue_nums, it.write_queue_nums));
        if had != asked && had != has && asked != has {
            return Err(conflict(name, "resized"));
        }
        // The header has changes to the attributes, which `self` has applied to the current ones.
        let before = Self { attributes: current.attributes.clone(), ..before };
        merge(name, [&before, &self, current])
    }
}

impl SubscriptionGroupConfig {
    /// The request that takes the group from `before` to `after`, and changes nothing else.
    pub fn change(before: Option<&GroupSettings>, after: &GroupSettings) -> Command {
        let request = Command::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
        with_before(
            request.with_body(encode(&after.portable())),
            before.map(GroupSettings::portable),
        )
    }

    /// What `request` makes of the `current` group, given that its body reads as `self`.
    pub fn merged(self, request: &Command, current: Option<&Self>) -> Result<Self, MergeError> {
        let Some(before) = request.get(BEFORE) else { return Ok(self) };
        let name = &self.group_name;
        match (read_before::<Self>(before)?, current) {
            (None, None) => Ok(self),
            (Some(_), None) => Err(conflict(name, "deleted")),
            // A consumer's first heartbeat may have created it, with the defaults.
            (before, Some(current)) => {
                let before = before.unwrap_or_else(|| Self::new(name));
                let merged = merge(name, [&before, &self, current])?;
                // Repeated changes must not grow it past the limit on one.
                Self::decode(&encode(&merged)).map_err(|_| MergeError::Malformed)
            }
        }
    }
}
