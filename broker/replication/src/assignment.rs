//! Which role a replica must take, given its metadata and what it has heard.

use ringmq_cluster::replicas::{ReplicaId, SyncStateSet};

use crate::ReplicaMetadata;

/// A role lasts for as long as its assignment stays equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Assignment {
    Wait,
    Lead {
        epoch: u32,
    },
    /// It is to lead, but may have lost its tail. First it fetches back what each of these has.
    Fetch {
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
    pub(crate) fn under_controller(
        group: &SyncStateSet,
        metadata: &ReplicaMetadata,
        incarnation: u64,
        leading: Option<u32>,
    ) -> Self {
        let (epoch, master) = (group.epoch, group.master);
        if master != metadata.id {
            return Self::Follow { epoch, master };
        }
        if leading == Some(epoch) {
            return Self::Lead { epoch };
        }
        if group.incarnation != incarnation || epoch <= metadata.epoch {
            return Self::Wait;
        }
        match metadata.is_whole {
            true => Self::Lead { epoch },
            false => {
                let others = group.in_sync.iter().filter(|&&id| id != master);
                Self::Fetch { epoch, from: others.copied().collect() }
            }
        }
    }

    /// A master leads only once it `has_fetched` from its slaves.
    pub(crate) fn with_fixed_roles(
        metadata: &ReplicaMetadata,
        configured_id: u64,
        has_fetched: bool,
        leading: Option<u32>,
    ) -> Self {
        if metadata.broker_id(configured_id) != 0 {
            return Self::Follow { epoch: 0, master: ReplicaId::default() };
        }
        if !has_fetched {
            return Self::Fetch { epoch: 0, from: metadata.slaves.iter().map(|s| s.id).collect() };
        }
        match leading {
            Some(epoch) if epoch > metadata.answerable_from => Self::Lead { epoch },
            _ => Self::Lead { epoch: metadata.epoch.saturating_add(1) },
        }
    }

    /// The epoch to open the store in, unless its logs are to be copies.
    pub(crate) fn leads(&self) -> Option<u32> {
        if let Self::Lead { epoch } = *self { Some(epoch) } else { None }
    }
}
