//! The form in which a group and its members are stored. Other releases read these rows too.
//!
//! A crash may keep any part of the rows that were written together, and a restored group copes.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A row to set, or with `None` to remove. The empty key is the group's own.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub key: String,
    pub value: Option<Vec<u8>>,
}

impl Row {
    pub(super) fn new(key: String, value: Option<&impl Serialize>) -> Self {
        Self { key, value: value.map(|it| serde_json::to_vec(it).expect("it has no maps")) }
    }
}

/// A static member's row goes by its instance, so that a successor replaces it in one write.
pub(super) fn member_key(id: &str, instance: Option<&str>) -> String {
    instance.map_or_else(|| format!("m{id}"), |instance| format!("i{instance}"))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredGroup {
    pub automatic: bool,
    pub kind: StoredKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredKind {
    Classic(Generation),
    Consumer { epoch: i32 },
    Share { epoch: i32 },
}

/// The last generation of a classic group that got its assignments, or had no members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Generation {
    pub number: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub members: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredMember {
    Classic(ClassicMember),
    Consumer(ConsumerMember),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ClassicMember {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_millis: i32,
    pub rebalance_millis: i32,
    /// Each protocol's name and metadata, the most preferred first.
    pub protocols: Vec<(String, Opaque)>,
    /// The generation of its assignment. Until it has had one, this is 0 and it has no row.
    pub generation: i32,
    pub assignment: Opaque,
    /// It has made that generation's assignments.
    pub leads: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ConsumerMember {
    pub id: String,
    pub profile: Profile,
    pub subscription: Subscription,
    pub epoch: i32,
    pub previous_epoch: i32,
    /// Each topic's id with its partitions.
    pub assigned: Vec<(u128, Vec<i32>)>,
    pub revoking: Vec<(u128, Vec<i32>)>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Profile {
    pub instance: Option<String>,
    pub rack: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_millis: i32,
    pub assignor: Option<String>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Subscription {
    pub names: Vec<String>,
    /// Empty if there is none.
    pub regex: String,
    /// The topics that match it, and that the member may read.
    pub matches: Vec<String>,
}

/// Bytes that only the members understand.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Opaque(pub Bytes);

impl Opaque {
    /// A slice would keep its whole request in memory.
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(bytes))
    }
}

impl Serialize for Opaque {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Opaque {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        Ok(Self(bytes.map_err(de::Error::custom)?.into()))
    }
}
