//! Copying another replica's logs, as a slave or as a master that fetches back its tail.

use std::time::Duration;

use ringmq_cluster::replicas::{Condition, ReplicaStatus};
use ringmq_store::{CopyPlan, LogDescriptor, StoreError};
use tracing::info;

use super::Replica;
use crate::{
    DataPlane, Hello, Host, Link, LinkEnd, LogProgress, PeerRequest, PeerResponse, ReplicaState,
    StoreSession, Stream, printable,
};

const CHECK_WHILE_BEHIND: Duration = Duration::from_millis(10);
const CHECK_WHILE_LEVEL: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// A master that has been silent for so long counts as gone.
pub(super) const ORPHANED_AFTER: Duration = Duration::from_millis(1500);

/// Why an attempt to copy has ended.
pub(super) enum Interruption {
    /// The store must first be closed for this copy plan.
    Prepare(CopyPlan),
    Problem(String),
    Store(StoreError),
}

impl From<String> for Interruption {
    fn from(problem: String) -> Self {
        Self::Problem(problem)
    }
}

impl From<StoreError> for Interruption {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl<H: Host> Replica<H> {
    /// A refusal is an error too.
    pub async fn call(
        &self,
        address: &str,
        request: PeerRequest,
    ) -> Result<(Stream<H>, PeerResponse), String> {
        match self.host.call(address, Hello { from: self.identity(), request }).await {
            Ok((_, PeerResponse::Refused(why))) => Err(format!("{address}: {}", printable(&why))),
            answered => answered.map_err(|why| format!("{address}: {why}")),
        }
    }

    /// `own` is for a master that this replica means to follow.
    pub(super) async fn ask_state(
        &self,
        address: &str,
        own: Option<&ReplicaState>,
    ) -> Result<ReplicaState, String> {
        match self.call(address, PeerRequest::State(own.cloned().map(Box::new))).await? {
            (_, PeerResponse::State(state)) => Ok(*state),
            _ => Err(format!("{address} did not give its state")),
        }
    }

    /// An error if the session has ended meanwhile.
    pub(super) async fn state(&self, session: &StoreSession<H>) -> Result<ReplicaState, String> {
        let asked = session.logs.iter().map(|&(id, _)| session.data.epoch_history(id));
        let mut logs = Vec::new();
        for ((id, class), history) in session.logs.iter().cloned().zip(Vec::from_iter(asked)) {
            let epoch_history = history.await.ok_or("the broker is stopping")?;
            logs.push(LogDescriptor { id, class, epoch_history });
        }
        Ok(ReplicaState {
            identity: self.identity(),
            store_session: session.id,
            store_id: session.store_id,
            epoch: self.metadata().epoch,
            is_leading: session.leads.is_some(),
            mode: self.mode(),
            logs,
            group_format: self.metadata().group_format,
        })
    }

    pub(super) fn check_classes(&self, plan: &CopyPlan) -> Result<(), String> {
        let mut classes = plan.logs.iter().map(|log| &log.class).filter(|c| !c.is_empty());
        match classes.find(|class| self.config().class_named(class).is_none()) {
            Some(class) => Err(format!(
                "it has the storage class {class:?}; give this broker the same storageClass lines"
            )),
            None => Ok(()),
        }
    }

    /// Opens a link for each of the copy plan's logs, if each is a prefix of the peer's.
    pub(super) async fn open_links(
        &self,
        store: &StoreSession<H>,
        own: &ReplicaState,
        peer: &ReplicaState,
        address: &str,
        plan: &CopyPlan,
    ) -> Result<(), Interruption> {
        if own.would_restart(plan) {
            self.record(|metadata| (metadata.is_whole, metadata.is_seeding) = (false, true))?;
            self.register_as(store, None);
        }
        if !own.is_ready_for(plan) {
            return Err(Interruption::Prepare(plan.clone()));
        }
        store.source.set(Some(peer.identity.id));
        for log in plan.logs.iter().map(|log| log.id) {
            let (from, session) =
                (own.epoch_history(log).expect("it is ready").end, self.host.random());
            let request =
                PeerRequest::Copy { store_session: peer.store_session, log, from, session };
            let (stream, _) = self.call(address, request).await?;
            let end = LinkEnd::Copies { is_from_master: plan.is_whole_store };
            store.data.add_link(Link { log, session, from, end }, stream).await;
        }
        Ok(())
    }

    /// Checks the links until they have brought all that the peer told of, and at least once.
    pub(super) async fn watch_links(
        &self,
        session: &StoreSession<H>,
        peer: &ReplicaState,
        plan: &CopyPlan,
        is_catching_up: bool,
    ) -> Result<(), String> {
        let (address, mut logged_at) = (&peer.identity.address, self.host.now());
        let goal = |log: &LogProgress| {
            plan.logs.iter().find(|model| model.id == log.id).map(|model| model.epoch_history.end)
        };
        let pause = if is_catching_up { CHECK_WHILE_BEHIND } else { CHECK_WHILE_LEVEL };
        loop {
            self.host.sleep(pause).await;
            let (mut logs, now) = (session.data.progress().await, self.host.now());
            self.tell_room(&logs);
            logs.retain(|log| goal(log).is_some());
            let sources: Option<Vec<_>> = logs.iter().map(|log| log.source).collect();
            let sources = sources.ok_or_else(|| format!("the link with {address} has closed"))?;
            if logs.iter().any(|log| log.has_failed) {
                return Err("this broker's disk has failed".into());
            }
            let is_heard = sources.iter().all(|source| now - source.heard_at < ORPHANED_AFTER);
            self.set_condition(if is_heard { Condition::Fit } else { Condition::Orphaned });
            let ends =
                logs.iter().zip(sources).map(|(log, source)| (log, source.end.max(goal(log))));
            let lag =
                ends.map(|(log, end)| end.unwrap_or_default().0.saturating_sub(log.end.0)).sum();
            let has_arrived = logs.iter().all(|log| Some(log.end) >= goal(log));
            let source = ReplicaStatus {
                broker_id: if peer.is_leading { 0 } else { peer.identity.broker_id },
                address: address.clone(),
                is_linked: is_heard,
                is_in_sync: is_heard && has_arrived,
                lag_bytes: Some(lag),
            };
            self.report.send_modify(|report| report.source = Some(source));
            if has_arrived {
                return Ok(());
            }
            if now - logged_at >= PROGRESS_INTERVAL {
                logged_at = now;
                info!("catching up with {address}: {} MiB to go", lag >> 20);
            }
        }
    }

    pub(super) async fn stop_copying(&self, session: &StoreSession<H>) {
        if session.leads.is_none() {
            session.data.stop_copying().await;
            self.report.send_modify(|report| report.source = None);
        }
    }
}
