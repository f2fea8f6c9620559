//! Before it leads, a master fetches back what the other replicas have beyond it.

use std::time::Duration;

use ringmq_cluster::replicas::{Condition, Member, ReplicaId, ReplicationMode};
use ringmq_store::{CopyPlan, StoreError};
use tracing::info;

use super::Replica;
use super::copying::Interruption;
use crate::role::Role;
use crate::{Host, StoreSession};

/// How long clients are held during the fetch, before they are told of it.
const HOLD_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

impl<H: Host> Replica<H> {
    /// Returns once it may lead, or with a copy plan that the store must first be closed for.
    pub(super) async fn fetch_back(
        &self,
        session: &StoreSession<H>,
        from: &[ReplicaId],
    ) -> Result<Option<CopyPlan>, StoreError> {
        self.set_condition(Condition::Fit);
        self.set_copying_role(session, Role::Fetching { from: "the other replicas".into() });
        let mut fetch = std::pin::pin!(self.fetch_from_each(session, from));
        if let Some(fetched) = self.within(HOLD_TIMEOUT, &mut fetch).await {
            return fetched;
        }
        let broker_id = if self.controllers.is_some() { self.slave_id() } else { Some(0) };
        self.register_as(session, broker_id);
        self.admit_clients();
        fetch.await
    }

    async fn fetch_from_each(
        &self,
        session: &StoreSession<H>,
        peers: &[ReplicaId],
    ) -> Result<Option<CopyPlan>, StoreError> {
        // Asked before that peer, one with more of an older epoch would undo the cut, for ever.
        let (mut peers, mut answered) = (peers.to_vec(), 0);
        peers.sort_by_key(|&id| Some(id) != self.cut_for.get());
        for id in peers {
            while let Some((peer, is_needed)) = self.peer_to_ask(id) {
                let outcome = self.fetch_from(session, id, &peer.ha_address).await;
                self.stop_copying(session).await;
                let is_needed = is_needed
                    || outcome.is_err()
                        && self.host.routed_master().await.as_ref() == Some(&peer.address);
                match outcome {
                    Ok(()) => answered += 1,
                    Err(Interruption::Prepare(plan)) => {
                        self.cut_for.set(Some(id));
                        return Ok(Some(plan));
                    }
                    Err(Interruption::Store(error)) => return Err(error),
                    Err(Interruption::Problem(why)) if is_needed || self.has_been_replaced() => {
                        self.set_copying_role(session, Role::Fetching { from: peer.address });
                        self.report_problem(format!("refusing writes, and waiting for {why}"));
                        self.host.sleep(RETRY_AFTER).await;
                        continue;
                    }
                    Err(Interruption::Problem(why)) => info!("going on without the slave {why}"),
                }
                break;
            }
        }
        self.record(|metadata| metadata.is_whole = true)?;
        self.fixed.slaves_answered.set(Some(answered));
        Ok(None)
    }

    /// The peer's addresses, and whether it must be waited for.
    fn peer_to_ask(&self, id: ReplicaId) -> Option<(Member, bool)> {
        if self.controllers.is_some() {
            return Some((self.group()?.members.remove(&id)?, true));
        }
        let metadata = self.metadata();
        let slave = metadata.slaves.iter().find(|slave| slave.id == id)?.clone();
        let is_at_risk = !metadata.is_whole && self.mode() == ReplicationMode::Sync;
        // While it is seeding, it has given up a log of its own for a peer's.
        let is_needed = is_at_risk && slave.may_be_ahead || metadata.is_seeding;
        let (broker_id, address, ha_address) = (slave.broker_id, slave.address, slave.ha_address);
        Some((Member { broker_id, address, ha_address }, is_needed))
    }

    /// Fixed roles: a peer has told of a promotion that this replica has had no part in.
    fn has_been_replaced(&self) -> bool {
        self.controllers.is_none()
            && self.metadata().is_before_promotion(self.fixed.highest_epoch.get())
    }

    async fn fetch_from(
        &self,
        session: &StoreSession<H>,
        id: ReplicaId,
        address: &str,
    ) -> Result<(), Interruption> {
        let own = self.state(session).await?;
        let peer = self.ask_state(address, None).await?;
        if peer.identity.id != id && own.check_source(&peer).is_err() {
            // Another store has taken its place, so it will never answer.
            return Ok(());
        }
        own.check_source(&peer)?;
        if self.controllers.is_none() {
            self.yield_if_promoted(&own, &peer)?;
            if self.has_been_replaced() {
                return Err(format!("{address}: it knows of a slave's promotion").into());
            }
            self.record(|metadata| metadata.epoch = metadata.epoch.max(peer.epoch))?;
        }
        let plan = own.copy_plan(&peer, false).filter(|wanted| !wanted.logs.is_empty());
        if let Some(plan) = plan {
            self.check_classes(&plan)?;
            self.open_links(session, &own, &peer, address, &plan).await?;
            self.watch_links(session, &peer, &plan, true).await?;
            let count = plan.logs.len();
            info!("fetched back what {count} logs lacked from {}", peer.identity.address);
        }
        Ok(())
    }
}
