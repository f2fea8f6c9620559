//! What a replica remembers of its part in the group. It is not replicated.

use std::path::Path;

use ringmq_cluster::replicas::ReplicaId;
use ringmq_store::{Disk, FORMAT, SlotFile, StoreError};
use serde::{Deserialize, Serialize};

use crate::Identity;

const FILE_NAME: &str = "replica";
/// As many as the controllers keep of a group.
const MAX_SLAVES: usize = 16;
/// A promotion by hand leaps to a multiple of this, past the old master's own restarts.
const PROMOTION_LEAP: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaMetadata {
    pub id: ReplicaId,
    /// The highest epoch that the replica has led or followed. It takes no frames from an older
    /// master.
    pub epoch: u32,
    /// The replica has all that it has ever acknowledged.
    pub is_whole: bool,
    /// The replica is running, with writes that a power cut could take.
    pub is_exposed: bool,
    /// The replica is copying a log from its start, so its offsets would mislead consumers.
    pub is_seeding: bool,
    /// The `haListenPort` address of the last master that it followed.
    pub master: Option<String>,
    /// That address as the master itself gives it, which `haMasterAddress` may spell otherwise.
    pub master_advertised: Option<String>,
    /// Its last master waited for slaves.
    pub is_synchronous: bool,
    /// The replica has followed a master since it last led.
    pub was_slave: bool,
    /// The replica has led, and has not compared its logs with another master's since.
    pub has_own_tail: bool,
    /// The replica has led a group with two replicas in sync. This outlasts the controllers'
    /// stores.
    pub was_replicated: bool,
    /// A store format that all replicas of the group have been known to read, or 0.
    pub group_format: u8,
    /// Fixed roles: the `brokerId` in its file, and the one that a promotion has given it instead.
    pub reassigned: Option<(u64, u64)>,
    /// Fixed roles: the id that it gave up when it was promoted, for the old master to take.
    pub former_id: u64,
    /// Fixed roles: the commit frames of this epoch and later ones are its own, and it must not
    /// lack any.
    pub answerable_from: u32,
    /// Fixed roles: the replicas that have copied from it, most recent last.
    pub slaves: Vec<KnownSlave>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownSlave {
    pub id: ReplicaId,
    pub broker_id: u64,
    pub address: String,
    pub ha_address: String,
    /// The slave may have commit frames that are not synced here.
    pub may_be_ahead: bool,
}

impl KnownSlave {
    pub(crate) fn new(identity: Identity, may_be_ahead: bool) -> Self {
        let Identity { id, broker_id, address, ha_address, .. } = identity;
        Self { id, broker_id, address, ha_address, may_be_ahead }
    }
}

impl ReplicaMetadata {
    pub fn broker_id(&self, configured: u64) -> u64 {
        self.reassigned.filter(|&(was, _)| was == configured).map_or(configured, |(_, now)| now)
    }

    pub fn has_had_replicas(&self) -> bool {
        self.was_replicated || self.master.is_some() || !self.slaves.is_empty()
    }

    /// A file that an older release wrote has neither `was_slave` nor `has_own_tail`.
    fn infer_last_role(&mut self) {
        let has_led = self.has_own_tail || !self.slaves.is_empty();
        let is_promoted = self.reassigned.is_some_and(|(_, id)| id == 0);
        self.was_slave |= self.master.is_some() && !has_led && !is_promoted;
        self.has_own_tail |= !self.was_slave && !self.slaves.is_empty();
    }

    /// False if the list of slaves is full.
    pub(crate) fn add_slave(&mut self, slave: KnownSlave) -> bool {
        let is_same = |known: &KnownSlave| known.id == slave.id || known.address == slave.address;
        if self.slaves.contains(&slave) {
            return true;
        }
        self.slaves.retain(|known| !is_same(known));
        if self.slaves.len() >= MAX_SLAVES {
            let Some(gone) = self.slaves.iter().position(|known| !known.may_be_ahead) else {
                return false;
            };
            self.slaves.remove(gone);
        }
        self.slaves.push(slave);
        true
    }

    /// Whether some replica must have been promoted, for a peer to have seen `epoch`.
    pub fn is_before_promotion(&self, epoch: u32) -> bool {
        epoch / PROMOTION_LEAP > self.epoch / PROMOTION_LEAP
    }

    /// On an operator's word it leads with what it has, and whatever others have beyond is cut.
    pub fn promote(&mut self, configured_id: u64) {
        self.epoch = (self.epoch / PROMOTION_LEAP + 1).saturating_mul(PROMOTION_LEAP);
        self.answerable_from = self.epoch;
        self.former_id =
            Some(self.broker_id(configured_id)).filter(|&id| id != 0).unwrap_or(self.former_id);
        (self.is_whole, self.is_seeding) = (true, false);
        self.reassigned = Some((configured_id, 0));
        self.slaves.iter_mut().for_each(|slave| slave.may_be_ahead = false);
    }
}

/// A replica's metadata, and the file that keeps it.
pub struct MetadataFile<D: Disk> {
    file: SlotFile<D>,
    metadata: ReplicaMetadata,
    is_stored: bool,
}

impl<D: Disk> MetadataFile<D> {
    /// Reads the file, and changes nothing. A replica that has none is a newcomer called
    /// `fresh_id`.
    pub fn open(disk: &D, root: &Path, fresh_id: ReplicaId) -> Result<Self, StoreError> {
        let (file, value) = SlotFile::open(disk, root, FILE_NAME)?;
        let mut metadata = match value {
            None => {
                ReplicaMetadata { id: fresh_id, group_format: FORMAT, ..ReplicaMetadata::default() }
            }
            Some(value) => serde_json::from_slice(&value)
                .map_err(|_| StoreError::DamagedReplicaMetadata(file.path().to_owned()))?,
        };
        metadata.is_whole &= !metadata.is_exposed;
        metadata.infer_last_role();
        Ok(Self { file, metadata, is_stored: false })
    }

    pub fn get(&self) -> &ReplicaMetadata {
        &self.metadata
    }

    /// Returns once the change is durable. After an error it has not been made.
    pub fn change<T>(
        &mut self,
        change: impl FnOnce(&mut ReplicaMetadata) -> T,
    ) -> Result<T, StoreError> {
        let mut next = self.metadata.clone();
        let outcome = change(&mut next);
        if next != self.metadata || !self.is_stored {
            self.file.write(&serde_json::to_vec(&next).expect("it has no maps"))?;
            (self.metadata, self.is_stored) = (next, true);
        }
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_file_still_tells_a_slave_from_a_master() {
        let role = |json: &str| {
            let mut metadata: ReplicaMetadata = serde_json::from_str(json).unwrap();
            metadata.infer_last_role();
            (metadata.was_slave, metadata.has_own_tail)
        };
        let slave =
            r#"{"id":2,"broker_id":1,"address":"a:1","ha_address":"a:2","may_be_ahead":false}"#;
        assert_eq!(role(r#"{"master":"m:2"}"#), (true, false));
        assert_eq!(role(&format!(r#"{{"master":"m:2","slaves":[{slave}]}}"#)), (false, true));
        assert!(!role(r#"{"master":"m:2","reassigned":[1,0]}"#).0 && !role("{}").0);
    }
}
