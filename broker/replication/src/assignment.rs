//! What a replica under a controller must do, given the newest roster that it has seen.

use ringmq_cluster::replicas::{ReplicaId, SyncStateSet};

use crate::ReplicaMetadata;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assignment {
    Wait,
    Lead {
        epoch: u32,
    },
    /// It is to lead, but may have lost its tail. First it fetches what each of these has.
    Reclaim {
        epoch: u32,
        from: Vec<ReplicaId>,
    },
    Follow {
        epoch: u32,
        master: ReplicaId,
    },
}

impl Assignment {
    /// `leading` is the epoch that it leads in now, if any. No epoch is begun twice.
    pub fn of(
        roster: &SyncStateSet,
        standing: &ReplicaMetadata,
        incarnation: u64,
        leading: Option<u32>,
    ) -> Self {
        let (epoch, master) = (roster.epoch, roster.master);
        if master != standing.id {
            return Self::Follow { epoch, master };
        }
        if leading == Some(epoch) {
            return Self::Lead { epoch };
        }
        if roster.incarnation != incarnation || epoch <= standing.epoch {
            return Self::Wait;
        }
        match standing.is_whole {
            true => Self::Lead { epoch },
            false => {
                let others = roster.in_sync.iter().filter(|&&id| id != master);
                Self::Reclaim { epoch, from: others.copied().collect() }
            }
        }
    }
}
