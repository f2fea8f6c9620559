//! Why a pulse is not taken.

use ringmq_cluster::replicas::{Change, Proposal, ReplicaHeartbeat, ReplicaId};
use ringmq_records::Excerpt;

use super::{MAX_GROUPS, MAX_MEMBERS};

const MAX_NAME_BYTES: usize = 127;
/// The longest host name, and a port.
const MAX_ADDRESS_BYTES: usize = 259;
/// Leaves room for every election that can follow.
const MAX_EPOCH: u32 = u32::MAX / 2;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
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

/// What can be told from the pulse alone.
pub(super) fn check(pulse: &ReplicaHeartbeat) -> Result<(), Refusal> {
    let texts = [
        ("brokerClusterName", &pulse.cluster, MAX_NAME_BYTES),
        ("brokerName", &pulse.broker_name, MAX_NAME_BYTES),
        ("the broker's address", &pulse.address, MAX_ADDRESS_BYTES),
        ("the broker's replication address", &pulse.ha_address, MAX_ADDRESS_BYTES),
    ];
    for (what, text, limit) in texts {
        let is_odd = |c: char| c.is_control() || c == '"' || c == '\\';
        if !(1..=limit).contains(&text.len()) || text.contains(is_odd) {
            return Err(Refusal::Text(what, Excerpt::of(text), limit));
        }
    }
    match &pulse.proposal {
        _ if pulse.highest_epoch > MAX_EPOCH => Err(Refusal::Epoch(pulse.highest_epoch)),
        Some(Proposal { change: Change::InSync(ids), .. }) if ids.len() > MAX_MEMBERS => {
            Err(Refusal::TooManyMembers)
        }
        _ => Ok(()),
    }
}
