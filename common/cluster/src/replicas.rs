//! What brokers and controllers tell each other, and operators, about replicas.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Names one copy of a store for life. It is drawn at random, so a wiped disk is a newcomer.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    derive_more::Display,
)]
#[display("{_0:016x}")]
pub struct ReplicaId(pub u64);

/// What a broker tells every controller, several times a second.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaHeartbeat {
    pub cluster: String,
    pub broker_name: String,
    pub id: ReplicaId,
    /// Drawn at each start of the process.
    pub incarnation: u64,
    pub address: String,
    pub ha_address: String,
    /// The highest epoch that the replica has led, followed or stored.
    pub highest_epoch: u32,
    /// The replica still has all that it has ever acknowledged.
    pub is_whole: bool,
    pub condition: Condition,
    pub min_in_sync: usize,
    /// After this long without a heartbeat, the replica counts as dead.
    pub timeout_millis: u64,
    pub proposal: Option<Proposal>,
    /// Its last role was a slave's, so it may lack messages that its master acknowledged.
    #[serde(default)]
    pub was_slave: bool,
    #[serde(default)]
    pub room: Room,
}

/// How much space the fullest disk of a replica has, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Room {
    /// As a master it would take sends for some time.
    Ample,
    /// It is close to refusing sends, or has not said.
    #[default]
    Low,
    /// As a master it refuses sends. As a slave it still copies.
    Full,
    /// It can copy little more, or nothing.
    Exhausted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    Fit,
    /// A master that reaches too few replicas to acknowledge anything.
    Stalled,
    /// A slave that does not hear its master.
    Orphaned,
    /// It is stopping, or its disk has failed or hangs.
    Unfit,
}

/// A change that applies only to this version of the [`SyncStateSet`], so it is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub version: u64,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// The master names the replicas that are in sync.
    InSync(BTreeSet<ReplicaId>),
    /// The master passes the lead to this replica.
    HandOver(ReplicaId),
    /// On an operator's word, the sender becomes master and the only replica in sync.
    Seize,
}

/// The controller's record of one broker group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncStateSet {
    pub cluster: String,
    /// Rises with every change.
    pub version: u64,
    /// Rises with every election.
    pub epoch: u32,
    /// The master last elected. It may be dead, if no other can be.
    pub master: ReplicaId,
    /// The incarnation of the master's process. Only that one may lead in this epoch.
    pub incarnation: u64,
    /// The replicas in sync, including the master.
    pub in_sync: BTreeSet<ReplicaId>,
    pub members: BTreeMap<ReplicaId, Member>,
    /// Two replicas have been in sync at some time. `None` if an older release wrote this.
    #[serde(default)]
    pub was_replicated: Option<bool>,
}

impl SyncStateSet {
    pub fn has_had_replicas(&self) -> bool {
        self.in_sync.len() > 1 || self.was_replicated.unwrap_or(self.members.len() > 1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its id in the routes while it is a slave. Never 0.
    pub broker_id: u64,
    pub address: String,
    pub ha_address: String,
}

/// One controller's answer to a heartbeat. Its sync state set is committed, but may be out of date.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatResponse {
    #[serde(rename = "roster")]
    pub sync_state_set: Option<SyncStateSet>,
    /// The members that this controller takes for dead or unfit.
    pub dead: BTreeSet<ReplicaId>,
    /// This controller leads the others, and has lately heard from a majority.
    pub is_leader: bool,
    /// The disk space of the members that are alive.
    #[serde(default)]
    pub room: BTreeMap<ReplicaId, Room>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub enum ReplicationMode {
    #[default]
    Async,
    Sync,
    Controller,
}

/// How one broker sees its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub broker_name: String,
    /// 0 for a master. `None` until the controller has given one.
    pub broker_id: Option<u64>,
    pub address: String,
    pub ha_address: String,
    pub mode: ReplicationMode,
    pub epoch: u32,
    /// It writes the group's logs, rather than copying them.
    pub is_leading: bool,
    /// Why its role keeps it from taking writes. `None` only on a master.
    pub refusal: Option<String>,
    /// What it is copying from.
    pub source: Option<ReplicaStatus>,
    /// Why it copies nothing, although it should.
    pub problem: Option<String>,
    /// Of a master: the replicas that copy from it, or that it misses.
    pub replicas: Vec<ReplicaStatus>,
    /// The files that tails have been set aside in since the process started, newest last.
    pub set_aside: Vec<String>,
    /// For how much longer it passes its clients on to the master.
    pub tunnel_seconds: u64,
    pub controllers: Vec<String>,
    #[serde(default)]
    pub id: Option<ReplicaId>,
    /// Which disk of its store completes no writes.
    #[serde(default)]
    pub hung_disk: Option<String>,
    /// Why its store takes no messages, whatever its role.
    #[serde(default)]
    pub store_refusal: Option<String>,
    /// Why a master takes RocketMQ's messages, and none of Kafka's.
    #[serde(default)]
    pub batch_refusal: Option<String>,
    /// Whether it hears a controller that has a majority. `None` with fixed roles.
    #[serde(default)]
    pub has_controller: Option<bool>,
}

impl ReplicaReport {
    /// Why it takes no writes of any kind. A hung disk may keep `refusal` from being updated.
    pub fn write_refusal(&self) -> Option<&String> {
        self.hung_disk.as_ref().or(self.refusal.as_ref())
    }
}

/// The other end of a set of replication links.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub broker_id: u64,
    pub address: String,
    /// Every log has a link.
    pub is_linked: bool,
    pub is_in_sync: bool,
    /// How far the copy is behind, over all logs. Unknown without links.
    pub lag_bytes: Option<u64>,
}
