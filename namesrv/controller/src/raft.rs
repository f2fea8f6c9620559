//! Raft's types and timing.

use openraft::type_config::alias;
use openraft::{Config, SnapshotPolicy};
use serde::{Deserialize, Serialize};

use crate::rules::{Decision, Groups};

/// Drawn at random for each new store, so a controller that lost its store is a stranger and
/// cannot vote in the place of the one that it forgot.
pub(crate) type NodeId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    /// Its `controllerDLegerSelfId`.
    pub name: String,
    pub address: String,
}

openraft::declare_raft_types!(pub(crate) Types: D = Decision, R = bool, Node = Node);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, Groups>;

/// A follower waits for this, and then for its election timeout, before it stands.
pub(crate) const LEASE_MILLIS: u64 = 350;

pub(crate) fn config() -> Config {
    Config {
        heartbeat_interval: 75,
        election_timeout_min: 200,
        election_timeout_max: LEASE_MILLIS,
        // One that returns from a partition must not depose a healthy leader.
        enable_pre_vote: Some(true),
        // A leader that is heard, but hears nobody, falls silent for long enough to be replaced.
        quorum_loss_probe_interval: Some(3 * LEASE_MILLIS),
        // A restarted leader may have lost entries that it had sent, so it needs a new term.
        enable_leader_restore: Some(false),
        // Otherwise a follower restored from a backup makes the leader panic.
        allow_log_reversion: Some(true),
        // The log is written whole, so it is kept short.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(64),
        max_in_snapshot_log_to_keep: 16,
        max_payload_entries: 64,
        replication_lag_threshold: 16,
        install_snapshot_timeout: 30_000,
        ..Config::default()
    }
}
