//! The JSON bodies of requests and responses, in the dialect of Java's fastjson.
//!
//! [`decode`] reads that dialect into any serde type. [`encode`] writes standard JSON with no white
//! space, which Go clients depend on.

mod assignment;
mod bare_keys;
mod clients;
mod dialect;
mod group;
mod lenient;
mod merge;
mod queue_table;
mod register;
mod route;
pub mod stats;
mod topic;

use std::collections::BTreeMap;

pub use assignment::*;
pub use clients::*;
pub use group::{SubscriptionGroupConfig, SubscriptionGroupTable};
pub use merge::MergeError;
pub use queue_table::{QueueTable, encode_with_queue_keys};
pub use register::RegisterBrokerBody;
pub use route::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use topic::{TopicConfig, TopicConfigError, TopicConfigTable, TopicFilterType};

use crate::limits::{MAX_BODY_VALUES, MAX_EXPANDED_BODY_BYTES, MAX_NESTING};
use ringmq_records::Excerpt;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error("malformed JSON body: expected {expected} at byte {at}")]
    Syntax { expected: &'static str, at: usize },
    #[error("the body is nested more than {MAX_NESTING} deep")]
    TooDeep,
    #[error(
        "the body has over {MAX_BODY_VALUES} values, or {MAX_EXPANDED_BODY_BYTES} bytes in full"
    )]
    TooLarge,
    #[error("the body refers to {0}, which is not an earlier value of it")]
    Reference(Excerpt),
    #[error("the body does not fit its request code: {0}")]
    Shape(Excerpt),
    #[error("malformed compressed body: {0}")]
    Compressed(&'static str),
}

/// Reads a body. A member that is null counts as absent, and a key that is itself an object is
/// passed on as its JSON text.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, BodyError> {
    let standard = dialect::to_standard_json(&String::from_utf8_lossy(body))?;
    serde_json::from_str(&standard)
        .map_err(|error| BodyError::Shape(Excerpt::of(&error.to_string())))
}

/// Writes standard JSON, in which integer keys are quoted.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    serde_json::to_vec(value).expect("the keys of a body are strings or integers")
}

/// Writes integer keys without quotes, `{0:"host:port"}`, as clients before 4.9.4 are used to.
pub fn encode_with_bare_keys<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    let formatter = bare_keys::BareKeys::default();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut out, formatter))
        .expect("the keys of a body are strings or integers");
    out
}

/// Runtime stats (28), and a name server's settings in one namespace (219).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KvTable {
    pub table: BTreeMap<String, String>,
}

/// Tells one state of a table from another. Peers compare these only for equality, except that of
/// two brokers with one name and id, the higher `state_version` stays registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    pub counter: i64,
    pub state_version: i64,
    pub timestamp: i64,
}
