//! Before it leads, a master fetches what the other replicas have beyond it.

use std::rc::Rc;
use std::time::Duration;

use ringmq_cluster::replicas::{Condition, Member, ReplicaId, ReplicationMode};
use ringmq_replication::{ReplicaMetadata, ReplicaState};
use ringmq_store::{CopyPlan, StoreError};
use tokio::time::sleep;
use tracing::info;

use super::Node;
use super::copying::Break;

/// How long clients are kept waiting for it, before they are told of it.
const CLIENT_PATIENCE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

impl Node {
    /// Returns once it may lead, or the store must first be closed.
    pub(super) async fn reclaim(
        self: &Rc<Self>,
        from: &[ReplicaId],
    ) -> Result<Option<CopyPlan>, StoreError> {
        self.feel(Condition::Fit);
        self.refuse_until_fetched("the other replicas");
        let explain = async {
            sleep(CLIENT_PATIENCE).await;
            self.appear_as(if self.pulses.is_some() { self.slave_id() } else { Some(0) });
            self.admit_clients();
            std::future::pending().await
        };
        tokio::select! {
            fetched = self.ask_each(from) => fetched,
            never = explain => never,
        }
    }

    fn refuse_until_fetched(&self, whom: &str) {
        self.refuse_writes(format!(
            "this master may have lost its newest messages, and serves nothing until it has \
             fetched them from {whom}; start that, or give them up with `ringmq cluster promote \
             {} --force`",
            self.config().advertised_addr()
        ));
    }

    async fn ask_each(&self, peers: &[ReplicaId]) -> Result<Option<CopyPlan>, StoreError> {
        let mut answered = 0;
        for &id in peers {
            while let Some((peer, is_needed)) = self.peer_to_ask(id) {
                let outcome = self.reclaim_from(id, &peer.ha_address).await;
                self.stop_copying().await;
                let is_needed = is_needed
                    || outcome.is_err()
                        && self.routed_master().await.as_ref() == Some(&peer.address);
                match outcome {
                    Ok(()) => answered += 1,
                    Err(Break::Adopt(adoption)) => return Ok(Some(adoption)),
                    Err(Break::Store(error)) => return Err(error),
                    Err(Break::Problem(why)) if is_needed || self.has_been_replaced() => {
                        self.refuse_until_fetched(&peer.address);
                        self.have_problem(format!("refusing writes, and waiting for {why}"));
                        sleep(RETRY_AFTER).await;
                        continue;
                    }
                    Err(Break::Problem(why)) => info!("going on without the slave {why}"),
                }
                break;
            }
        }
        self.record(|standing| standing.is_whole = true)?;
        self.consulted.set(Some(answered));
        Ok(None)
    }

    /// With whether it must be waited for.
    fn peer_to_ask(&self, id: ReplicaId) -> Option<(Member, bool)> {
        if self.pulses.is_some() {
            return Some((self.roster()?.members.remove(&id)?, true));
        }
        let ReplicaMetadata { slaves, is_whole, is_seeding, .. } = self.standing();
        let slave = slaves.into_iter().find(|slave| slave.id == id)?;
        let is_at_risk = !is_whole && self.mode() == ReplicationMode::Sync;
        // While it is seeding, it has given up a log of its own for a peer's.
        let is_needed = is_at_risk && slave.may_be_ahead || is_seeding;
        let (broker_id, address, ha_address) = (slave.broker_id, slave.address, slave.ha_address);
        Some((Member { broker_id, address, ha_address }, is_needed))
    }

    /// Fixed roles: a peer has told of a promotion that this replica has had no part in.
    fn has_been_replaced(&self) -> bool {
        self.pulses.is_none() && self.standing().is_before_promotion(self.highest_seen.get())
    }

    async fn reclaim_from(&self, id: ReplicaId, address: &str) -> Result<(), Break> {
        let view = self.copy_view();
        let own = self.survey(&view).await.ok_or("the broker is stopping".to_owned())?;
        let peer = self.ask_survey(address, None).await?;
        if peer.identity.id != id && own.check_source(&peer).is_err() {
            // Another store has taken its place, so it will never answer.
            return Ok(());
        }
        own.check_source(&peer)?;
        if self.pulses.is_none() {
            self.yield_to(&own, &peer)?;
            if self.has_been_replaced() {
                return Err(format!("{address}: it knows of a slave's promotion").into());
            }
            self.record(|standing| standing.epoch = standing.epoch.max(peer.epoch))?;
        }
        let adoption = own.adoption_from(&peer, false).filter(|wanted| !wanted.logs.is_empty());
        if let Some(adoption) = adoption {
            self.check_classes(&adoption)?;
            self.link(&view, &own, &peer, address, adoption.clone()).await?;
            self.watch(&view, &peer, &adoption, true).await?;
            let count = adoption.logs.len();
            info!("fetched back what {count} logs lacked from {}", peer.identity.address);
        }
        Ok(())
    }

    /// Fixed roles: becomes the slave of a peer that has been promoted.
    pub(super) fn yield_to(
        &self,
        own: &ReplicaState,
        peer: &ReplicaState,
    ) -> Result<(), StoreError> {
        if own.check_source(peer).is_err() {
            return Ok(());
        }
        self.highest_seen.set(self.highest_seen.get().max(peer.epoch));
        if peer.is_leading && peer.epoch > own.epoch {
            let (address, broker_id) = (&peer.identity.address, peer.identity.broker_id.max(1));
            info!("{address} has been promoted, so this broker is now its slave {broker_id}");
            self.record(|standing| {
                standing.reassigned = Some((self.config().broker_id, broker_id));
                standing.master = Some(peer.identity.ha_address.clone());
            })?;
            self.news.send_replace(());
        }
        Ok(())
    }
}
