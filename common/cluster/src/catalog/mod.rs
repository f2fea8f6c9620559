//! The cluster catalog: the broker groups of a cluster, and where each topic's partitions are.
//!
//! Unlike the routes, it is durable, so it also lists what is down. The master of one group, the
//! coordinator, changes it. Every broker keeps a copy as rows of its log 0.

mod rows;
mod topic;

use std::collections::BTreeMap;

pub use rows::{ROW_PREFIX, Row, RowKey};
use serde::{Deserialize, Serialize};
pub use topic::{Incarnation, LocalTopic, MAX_PARTITIONS, Placement, Run, Shape, TopicMap};
pub use uuid::Uuid;

use crate::replicas::ReplicaId;

/// The name of a Kafka consumer group hashes to one of so many slots, and each slot is coordinated
/// by one broker group.
pub const CONSUMER_SLOTS: u32 = u64::BITS;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterCatalog {
    /// `None` until the broker has created a catalog or copied one.
    pub head: Option<Head>,
    /// By broker name.
    pub groups: BTreeMap<String, BrokerGroup>,
    /// By name. Built-in and retry topics are left out.
    pub topics: BTreeMap<String, TopicMap>,
    /// By the topic's name, which a newer topic may have too.
    pub deletions: BTreeMap<String, Deletion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// Kafka's cluster id.
    pub id: Uuid,
    pub created_millis: i64,
    /// The broker name of the coordinating group.
    pub coordinator: String,
    pub version: Version,
    /// Kafka's clients may rely on its partition numbers.
    pub is_in_use: bool,
    pub next_node_id: i32,
    pub next_group_number: u32,
}

/// Of two copies of one catalog, that with the higher version counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    /// Rises when an operator names another coordinating group.
    pub generation: u32,
    /// Rises with the first change of each master. It is at least the time in Unix milliseconds,
    /// so that a master which has lost rows does not use one again.
    pub term: i64,
    pub change: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerGroup {
    /// Groups are numbered as they join. No number is used twice.
    pub number: u32,
    /// That of its master's store, by which the group is known again under a new broker name.
    #[serde(default)]
    pub store_id: u64,
    pub nodes: Vec<Node>,
    /// A bit for each of the [`CONSUMER_SLOTS`] that it has, until it is forgotten.
    #[serde(default)]
    pub consumer_slots: u64,
}

/// One replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Kafka's node id. An empty store at the same address keeps it.
    pub id: i32,
    pub replica: ReplicaId,
    /// Its `host:port` for RocketMQ's clients, when it was last up.
    pub address: String,
    pub serves_kafka: bool,
}

/// The groups that have yet to remove a deleted topic, each with the incarnation that it had.
/// `None` if the group had not reported the one that it was told to create. Only an empty one goes
/// then, since any other may be a later topic.
pub type Deletion = BTreeMap<String, Option<Incarnation>>;

/// A part of one broker's copy of the catalog, as tools get it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogPage {
    pub rows: Vec<Row>,
    /// There are more, after this key.
    pub more_after: Option<String>,
    /// What keeps this broker from following the cluster's catalog, with the remedy.
    pub problem: Option<String>,
}

/// What an operator may do to the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CatalogRepair {
    /// Forgets a group that is gone for good by its broker name, or one replica by its address.
    /// A group's partitions begin again, empty, in the other groups.
    Forget(String),
    /// Makes the group of the master that is asked the coordinating one.
    Coordinate,
    /// Has the master that is asked give up its catalog for the other one that it has met.
    Join,
}

impl Head {
    pub fn new(id: Uuid, created_millis: i64, coordinator: &str) -> Self {
        Self {
            id,
            created_millis,
            coordinator: coordinator.into(),
            version: Version::default(),
            is_in_use: false,
            next_node_id: 1,
            next_group_number: 0,
        }
    }
}

impl BrokerGroup {
    pub fn serves_kafka(&self) -> bool {
        self.nodes.iter().any(|node| node.serves_kafka)
    }

    /// A replica's node, or else the one that it replaces at that address.
    pub fn node_of(&self, replica: ReplicaId, address: &str) -> Option<&Node> {
        let by_id = self.nodes.iter().find(|node| node.replica == replica);
        by_id.or_else(|| self.nodes.iter().find(|node| node.address == address))
    }
}
