//! When a master's commit frame counts as replicated.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::{ReplicaId, ReplicationMode};
use ringmq_store::{AckStatus, Disk, Log, Position};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AckPolicy {
    /// Nothing is confirmed here: the log waits for no one, or for its source, or for a policy.
    #[default]
    None,
    /// Fixed roles: once `count` of the slaves that are in sync have it, and all that are linked
    /// if `all`. Failing that, it is answered as stored on too few.
    Quorum { in_sync: BTreeSet<ReplicaId>, count: usize, all: bool, timeout: Duration },
    /// Under a controller: once each of these has it, however long that takes. While the group
    /// `is_short` of replicas, only what the log had when this master began, so that it can be
    /// read.
    All { of: BTreeSet<ReplicaId>, is_short: bool },
}

/// Tells a log that has just been opened what its writes and reads wait for.
pub fn apply_mode<D: Disk, W>(log: &mut Log<D, W>, mode: ReplicationMode) {
    match mode {
        ReplicationMode::Controller => {
            log.await_confirmations(true);
            // With fixed roles a slave shows all that it has, so it must not get ahead of its master.
            log.send_unwritten_frames();
        }
        ReplicationMode::Sync if !log.is_copy() => log.await_confirmations(false),
        // A copy is not read until it has been compared with its master's log.
        _ => log.withhold_reads(log.is_copy()),
    }
}

impl AckPolicy {
    pub(crate) fn awaits(&self, replica: ReplicaId) -> bool {
        match self {
            Self::None => false,
            Self::Quorum { in_sync: of, .. } | Self::All { of, .. } => of.contains(&replica),
        }
    }

    /// `acked` is how far a replica that is linked has got.
    pub(crate) fn apply<D: Disk, W>(
        &self,
        log: &mut Log<D, W>,
        acked: impl Fn(ReplicaId) -> Option<Position>,
        now: Instant,
    ) {
        match self {
            Self::None => {}
            Self::All { of, is_short } => {
                let least = of.iter().map(|&replica| acked(replica).unwrap_or_default()).min();
                let most = if *is_short { log.promised() } else { log.end() };
                log.confirm(least.map_or(most, |least| least.min(most)), AckStatus::Replicated);
            }
            Self::Quorum { in_sync, count, all, timeout } => {
                let linked = in_sync.iter().filter_map(|&replica| acked(replica));
                let present = linked.clone().count();
                if present < *count {
                    return log.confirm(log.end(), AckStatus::TooFewReplicas);
                }
                let needed = if *all { present } else { *count };
                let is_met =
                    |&at: &Position| linked.clone().filter(|&to| to >= at).count() >= needed;
                log.confirm(
                    linked.clone().filter(is_met).max().unwrap_or_default(),
                    AckStatus::Replicated,
                );
                while let Some((end, _)) =
                    log.oldest_unconfirmed().filter(|&(_, at)| at + *timeout <= now)
                {
                    log.confirm(end, AckStatus::TimedOut);
                }
            }
        }
    }

    pub(crate) fn deadline<D: Disk, W>(&self, log: &Log<D, W>) -> Option<Instant> {
        let Self::Quorum { timeout, .. } = self else {
            return None;
        };
        log.oldest_unconfirmed().map(|(_, at)| at + *timeout)
    }
}
