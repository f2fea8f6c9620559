//! Queues that the broker assigns, offsets that it resets, and connections that it lists.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lenient::java_enum;
use super::{ConsumeFromWhere, ConsumeType, MessageModel, MessageQueue, SubscriptionData};
use super::{QueueTable, encode_with_queue_keys};

java_enum! {
    RequestMode {
        #[default]
        Pull = "PULL",
        Pop = "POP",
    }
}

/// The body of 400.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AssignmentRequest {
    pub client_id: String,
    pub consumer_group: String,
    pub message_model: MessageModel,
    pub strategy_name: String,
    pub topic: String,
}

/// The answer to 400. With no list, the client keeps what it has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignments {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_queue_assignments: Option<Vec<Assignment>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub message_queue: MessageQueue,
    pub mode: RequestMode,
}

/// The body of 401.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetRequestMode {
    pub consumer_group: String,
    pub mode: RequestMode,
    /// How many other members' queues each one pops too. Below 1, all of them.
    pub pop_share_queue_num: i32,
    pub topic: String,
}

/// The answer to 402.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestModes {
    /// By topic, and then by group.
    #[serde(default, rename = "messageRequestModeMap")]
    pub by_topic: BTreeMap<String, BTreeMap<String, SetRequestMode>>,
}

/// The answer to 222, and the body of 220.
pub fn encode_offset_table(offsets: &[(MessageQueue, u64)]) -> Vec<u8> {
    let table = QueueTable(offsets.iter().cloned().collect());
    encode_with_queue_keys(&BTreeMap::from([("offsetTable", table)]))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Connection {
    pub client_addr: String,
    pub client_id: String,
    pub language: String,
    pub version: i32,
}

/// The answer to 204.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProducerConnections {
    pub connection_set: Vec<Connection>,
}

/// The answer to 203.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerConnections {
    pub connection_set: Vec<Connection>,
    pub consume_from_where: ConsumeFromWhere,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub subscription_table: BTreeMap<String, SubscriptionData>,
}
