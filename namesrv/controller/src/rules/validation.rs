//! Why a heartbeat is not taken.

use ringmq_cluster::replicas::{Change, Proposal, ReplicaHeartbeat, ReplicaId};
use ringmq_records::Excerpt;

use super::{MAX_GROUPS, MAX_MEMBERS};

const MAX_NAME_BYTES: usize = 127;
/// The longest host name, and a port.
const MAX_ADDRESS_BYTES: usize = 259;
/// Leaves room for every election that can follow.
const MAX_EPOCH: u32 = u32::MAX / 2;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeartbeatError {
    #[error("{0} must be 1 to {2} bytes, without quotes or control characters, and is {1}")]
    Text(&'static str, Excerpt, usize),
    #[error("no group reaches epoch {0}; check the broker's store with `ringmq store check`")]
    Epoch(u32),
    #[error(
        "this brokerName belongs to the cluster {0}; set brokerClusterName to that, or choose \
         another brokerName"
    )]
    OtherCluster(Excerpt),
    #[error(
        "replica {id} is at {address}. If this store is a copy of that one, stop this broker and \
         delete the store's `replica` file; if it has just moved, wait a few seconds"
    )]
    Copy { id: ReplicaId, address: Excerpt },
    #[error("a group has at most {MAX_MEMBERS} replicas; stop one, or choose another brokerName")]
    TooManyMembers,
    #[error(
        "the controllers keep at most {MAX_GROUPS} groups; drop unused ones with \
         `ringmq controller forget`"
    )]
    TooManyGroups,
}

/// What can be told from the heartbeat alone.
pub(super) fn check(heartbeat: &ReplicaHeartbeat) -> Result<(), HeartbeatError> {
    let texts = [
        ("brokerClusterName", &heartbeat.cluster, MAX_NAME_BYTES),
        ("brokerName", &heartbeat.broker_name, MAX_NAME_BYTES),
        ("the broker's address", &heartbeat.address, MAX_ADDRESS_BYTES),
        ("the broker's replication address", &heartbeat.ha_address, MAX_ADDRESS_BYTES),
    ];
    for (what, text, limit) in texts {
        let is_odd = |c: char| c.is_control() || c == '"' || c == '\\';
        if !(1..=limit).contains(&text.len()) || text.contains(is_odd) {
            return Err(HeartbeatError::Text(what, Excerpt::of(text), limit));
        }
    }
    match &heartbeat.proposal {
        _ if heartbeat.highest_epoch > MAX_EPOCH => {
            Err(HeartbeatError::Epoch(heartbeat.highest_epoch))
        }
        Some(Proposal { change: Change::InSync(ids), .. }) if ids.len() > MAX_MEMBERS => {
            Err(HeartbeatError::TooManyMembers)
        }
        _ => Ok(()),
    }
}
