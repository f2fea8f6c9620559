//! What clients tell a broker about themselves: heartbeats, subscriptions and queue locks.

use ringmq_cluster::progress::DeliveryState;
use ringmq_records::{TagFilter, TagFilterError};
use serde::{Deserialize, Serialize};

use super::lenient::{self, java_enum};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    #[serde(default)]
    pub broker_name: String,
    #[serde(deserialize_with = "lenient::integer")]
    pub queue_id: i32,
    pub topic: String,
}

/// The body of 34.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatData {
    #[serde(rename = "clientID", alias = "clientId")]
    pub client_id: String,
    #[serde(default)]
    pub consumer_data_set: Vec<ConsumerData>,
    /// Not zero if the client can leave unchanged subscriptions out (heartbeat v2).
    #[serde(default)]
    pub heartbeat_fingerprint: i32,
    #[serde(default)]
    pub producer_data_set: Vec<ProducerData>,
    /// Whether the client has left its unchanged subscriptions out.
    #[serde(default, alias = "isWithoutSub")]
    pub without_sub: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProducerData {
    pub group_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerData {
    #[serde(default)]
    pub consume_from_where: ConsumeFromWhere,
    #[serde(default)]
    pub consume_type: ConsumeType,
    pub group_name: String,
    #[serde(default)]
    pub message_model: MessageModel,
    #[serde(default)]
    pub subscription_data_set: Vec<SubscriptionData>,
    #[serde(default)]
    pub unit_mode: bool,
}

java_enum! {
    /// Whether the application pulls (actively), or the client library does it.
    ConsumeType {
        Actively = "CONSUME_ACTIVELY",
        #[default]
        Passively = "CONSUME_PASSIVELY",
        Pop = "CONSUME_POP",
    }
}

java_enum! {
    MessageModel {
        Broadcasting = "BROADCASTING",
        #[default]
        Clustering = "CLUSTERING",
    }
}

java_enum! {
    /// Where a group with no stored offset starts. The client acts on it, never the broker.
    ConsumeFromWhere {
        #[default]
        LastOffset = "CONSUME_FROM_LAST_OFFSET",
        LastOffsetAndFromMinWhenBootFirst = "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
        MinOffset = "CONSUME_FROM_MIN_OFFSET",
        MaxOffset = "CONSUME_FROM_MAX_OFFSET",
        FirstOffset = "CONSUME_FROM_FIRST_OFFSET",
        Timestamp = "CONSUME_FROM_TIMESTAMP",
    }
}

/// `tagsSet` and `codeSet` are not read: they repeat `sub_string`, and Go and C++ get them wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionData {
    #[serde(default)]
    pub class_filter_mode: bool,
    /// `TAG` or `SQL92`. Empty means `TAG`.
    #[serde(default)]
    pub expression_type: String,
    #[serde(default)]
    pub sub_string: String,
    /// Of two subscriptions to a topic, the higher version counts. Each language has its own unit.
    #[serde(default, deserialize_with = "lenient::integer")]
    pub sub_version: i64,
    pub topic: String,
}

impl SubscriptionData {
    pub fn by_tags(topic: &str, expression: &str, sub_version: i64) -> Self {
        Self {
            class_filter_mode: false,
            expression_type: "TAG".into(),
            sub_string: expression.into(),
            sub_version,
            topic: topic.into(),
        }
    }

    pub fn filters_by_tag(&self) -> bool {
        matches!(self.expression_type.as_str(), "" | "TAG")
    }

    /// Means something only if [`filters_by_tag`](Self::filters_by_tag).
    pub fn tag_filter(&self) -> Result<TagFilter, TagFilterError> {
        TagFilter::parse(&self.sub_string)
    }
}

/// The body of 46.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckClientRequest {
    #[serde(default)]
    pub client_id: String,
    #[serde(default)]
    pub group: String,
    pub subscription_data: Option<SubscriptionData>,
}

/// The answer to 38.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerIdList<Id = String> {
    pub consumer_id_list: Vec<Id>,
}

/// The body of 41 (lock) and of 42 (unlock).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockRequest {
    pub client_id: String,
    pub consumer_group: String,
    #[serde(default)]
    pub mq_set: Vec<MessageQueue>,
}

/// The answer to 41.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockResponse {
    #[serde(default, rename = "lockOKMQSet")]
    pub locked: Vec<MessageQueue>,
}

/// How far one group has got with one message: ringmq's answer to 9032.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageProgress {
    #[serde(rename = "standing")]
    pub state: DeliveryState,
    /// The group's subscription to the topic, or its last if it has no member. None if that is
    /// unknown, or too long to keep.
    pub subscription: Option<SubscriptionData>,
}
