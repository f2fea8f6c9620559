//! A rolling upgrade: the newest store format waits until every replica can read it.

use std::time::Instant;

use ringmq_store::{FORMAT, StoreError};

use super::Replica;
use crate::formats::KnownReplica;
use crate::{DataPlane, HANDSHAKE_TIMEOUT, Host, Identity, LogProgress, StoreSession};

impl<H: Host> Replica<H> {
    /// Takes note of the format that a peer has stated.
    pub(super) fn note_format(&self, peer: &Identity) {
        if self.formats.borrow_mut().note(peer) {
            self.review.notify_one();
        }
    }

    /// Refuses a peer that could not read this store, before it changes its own to copy it.
    pub(super) async fn check_format(
        &self,
        session: &StoreSession<H>,
        peer: &Identity,
    ) -> Result<(), String> {
        let is_newer = |log: &LogProgress| log.format > peer.format();
        if peer.format() < FORMAT && session.data.progress().await.iter().any(is_newer) {
            return Err(format!(
                "its store has Kafka's records, in format {FORMAT}, and {} reads only format {}; \
                 upgrade ringmq there, and keep its store",
                peer.address,
                peer.format()
            ));
        }
        Ok(())
    }

    /// Why the master, which has led since `began`, must not write the newest format, if so.
    pub(super) fn review_format(
        &self,
        logs: &[LogProgress],
        began: Instant,
    ) -> Result<Option<String>, StoreError> {
        let was_upgraded = self.metadata().group_format >= FORMAT;
        let refusal = if logs.iter().any(|log| log.format >= FORMAT) {
            None
        } else if was_upgraded || self.config().replication.assume_upgraded {
            self.formats.borrow().refusal(&[])
        } else {
            // A promoted slave learns of the other slaves only as they call.
            let is_promoted = self.controllers.is_none() && self.metadata().master.is_some();
            let is_early = is_promoted && self.host.now() - began < HANDSHAKE_TIMEOUT;
            let wait = is_early.then(|| "a new master is waiting for its slaves; try again".into());
            self.formats.borrow().refusal(&self.known_replicas()).or(wait)
        };
        if refusal.is_none() != was_upgraded {
            let format = if was_upgraded { FORMAT - 1 } else { FORMAT };
            self.record(|metadata| metadata.group_format = format)?;
        }
        Ok(refusal)
    }

    fn known_replicas(&self) -> Vec<KnownReplica> {
        let metadata = self.metadata();
        let mut known = Vec::new();
        let mut add = |address: &String, ha_address: &String| {
            known.push(KnownReplica { address: address.clone(), ha_address: ha_address.clone() });
        };
        if let Some(group) = self.group() {
            group.members.values().for_each(|it| add(&it.address, &it.ha_address));
        } else {
            metadata.slaves.iter().for_each(|it| add(&it.address, &it.ha_address));
            let former = metadata.master_advertised.as_ref().or(metadata.master.as_ref());
            former.into_iter().for_each(|former| add(former, former));
        }
        known.retain(|it| it.ha_address != self.config().ha_address());
        known
    }
}
