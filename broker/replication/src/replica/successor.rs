//! Fixed roles: a master finds out that one of its slaves has been promoted.

use std::time::Duration;

use ringmq_cluster::replicas::ReplicaStatus;
use ringmq_store::StoreError;
use tracing::info;

use super::Replica;
use crate::{DataPlane, Host, ReplicaState, StoreSession};

const ASK_ABSENT_INTERVAL: Duration = Duration::from_secs(1);
/// After a suspension, the report shows within this time which links were closed meanwhile.
const LINKS_SETTLE: Duration = Duration::from_millis(300);

impl<H: Host> Replica<H> {
    /// Asks each slave that has gone whether it was promoted. Returns once one was.
    pub(super) async fn look_for_successor(
        &self,
        session: &StoreSession<H>,
    ) -> Result<(), StoreError> {
        let mut is_replaced = false;
        loop {
            let resumed = self.fixed.resumed.notified();
            let was_suspended = self.within(ASK_ABSENT_INTERVAL, resumed).await.is_some();
            if was_suspended {
                self.host.sleep(LINKS_SETTLE).await;
            }
            let (was_replaced, mut silent) = (is_replaced, Vec::new());
            let slaves = self.metadata().slaves.clone();
            for slave in slaves {
                let is_linked =
                    |known: &ReplicaStatus| known.address == slave.address && known.is_linked;
                if self.report.borrow().replicas.iter().any(is_linked) {
                    continue;
                }
                match (self.ask_state(&slave.ha_address, None).await, self.state(session).await) {
                    (Ok(peer), Ok(own)) => self.yield_if_promoted(&own, &peer)?,
                    _ => silent.push(slave.address),
                }
            }
            if self.fixed_id() != 0 {
                return Ok(());
            }
            if (is_replaced || !silent.is_empty())
                && let Some(master) = self.host.routed_master().await
            {
                is_replaced = silent.contains(&master);
                if is_replaced || was_replaced {
                    self.set_conflict(is_replaced.then(|| {
                        format!(
                            "the name servers list {master} as the master, and this broker cannot \
                             reach it to become its slave; check its haListenPort"
                        )
                    }));
                }
            }
            if was_suspended || is_replaced != was_replaced {
                session.data.withhold_reads(is_replaced).await;
            }
        }
    }

    /// Becomes the slave of a peer that leads in a later epoch.
    pub(super) fn yield_if_promoted(
        &self,
        own: &ReplicaState,
        peer: &ReplicaState,
    ) -> Result<(), StoreError> {
        if own.check_source(peer).is_err() {
            return Ok(());
        }
        self.fixed.see_epoch(peer.epoch);
        if peer.is_leading && peer.epoch > own.epoch {
            let (address, broker_id) = (&peer.identity.address, peer.identity.broker_id.max(1));
            info!("{address} has been promoted, so this broker is now its slave {broker_id}");
            self.record(|metadata| {
                metadata.reassigned = Some((self.config().broker_id, broker_id));
                metadata.master = Some(peer.identity.ha_address.clone());
            })?;
            self.reassign.send_replace(());
        }
        Ok(())
    }
}
