//! A consumer group, and what its members subscribe to.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ringmq_cluster::GroupSettings;
use ringmq_store::GroupId;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::filter::Filter;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: GroupId,
    pub settings: GroupSettings,
    /// By topic.
    pub modes: BTreeMap<String, ConsumeMode>,
    /// Only its id is kept, so that a group of this name gets its offsets back.
    pub is_deleted: bool,
}

/// How a group consumes a topic when the broker assigns its queues. It is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumeMode {
    #[serde(rename = "pops")]
    pub uses_leases: bool,
    /// How many other members' queues each one leases from too. Below 1, all of them.
    pub share: i32,
}

impl Group {
    /// Nothing is stored under this id.
    pub const STAND_IN: GroupId = GroupId(u32::MAX);

    pub fn new(id: GroupId, settings: GroupSettings) -> Self {
        Self { id, settings, modes: BTreeMap::new(), is_deleted: false }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }
}

/// What a group's online members have subscribed to. It is not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscriptions {
    pub is_broadcast: bool,
    pub topics: HashMap<String, Subscription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub version: i64,
    pub text_bytes: usize,
    /// An error is the answer to every read that relies on the subscription.
    pub filter: Result<Filter, Error>,
}
