//! Copying from another replica, and being a slave.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::{Change, Condition, ReplicaStatus, ReplicationMode};
use ringmq_replication::{DataPlane, Link, LinkEnd, LogProgress, PeerRequest, ReplicaState};
use ringmq_store::{CopyPlan, StoreError};
use tokio::time::sleep;
use tracing::info;

use super::terms::View;
use super::{Node, dial, random};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
const WATCH_BEHIND: Duration = Duration::from_millis(10);
const WATCH_LEVEL: Duration = Duration::from_millis(100);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A master that has been silent for so long counts as gone.
const ORPHANED_AFTER: Duration = Duration::from_millis(1500);

/// Why an attempt to copy has ended.
pub(super) enum Break {
    /// The store must first be closed for this.
    Adopt(CopyPlan),
    Problem(String),
    Store(StoreError),
}

impl From<String> for Break {
    fn from(problem: String) -> Self {
        Self::Problem(problem)
    }
}

impl From<StoreError> for Break {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Node {
    pub(super) fn copy_view(&self) -> Rc<View> {
        self.view().expect("only the task that performs duties ends a term")
    }

    pub(super) fn refuse_writes(&self, why: String) {
        drop(self.copy_view().data.set_fence(Some(why.clone())));
        self.report.send_modify(|report| report.refusal = Some(why));
    }

    pub(super) fn feel(&self, condition: Condition) {
        self.pulses.iter().for_each(|pulses| {
            pulses.tell(|pulse| {
                pulse.condition = condition;
                pulse.proposal.take_if(|proposal| proposal.change != Change::Seize);
            })
        });
    }

    /// Under a controller that has not given it a role.
    pub(super) async fn stand_by<T>(self: &Rc<Self>) -> T {
        self.refuse_writes("this broker is waiting for the controller to give it a role".into());
        self.feel(Condition::Fit);
        self.appear_as(self.slave_id());
        self.admit_clients();
        loop {
            sleep(SLOWEST_RETRY).await;
            let heard = self.pulses.as_ref().map(|pulses| pulses.heard()).unwrap_or_default();
            if heard.roster.is_none() && heard.has_leader(Instant::now()) {
                self.have_problem(format!(
                    "the controllers do not know this group; start its last master, or give up \
                     what only the others have with `ringmq cluster promote {} --force`",
                    self.config().advertised_addr()
                ));
            } else if let Some(problem) = heard.problem {
                self.report.send_modify(|report| report.problem = Some(problem));
            }
        }
    }

    /// Copies from the master for good, unless the store must first be closed.
    pub(super) async fn follow(self: &Rc<Self>) -> Result<CopyPlan, StoreError> {
        self.refuse_writes("this broker is a slave; send to its master".into());
        self.feel(Condition::Fit);
        // After a handover the routes keep this address until they have the new master's.
        if !self.clients.is_tunnelling() {
            let is_known_copy = self.pulses.is_some() || self.standing().master.is_some();
            self.appear_as(self.slave_id().filter(|_| is_known_copy));
        }
        self.admit_clients();
        let (mut pause, mut lost_at) = (FIRST_RETRY, Instant::now());
        loop {
            // Following a new master is first written to the ledger, which blocks this thread.
            self.ties.disks.until_responsive().await;
            let Err(broken) = self.follow_once().await;
            let was_linked = self.report.borrow().source.is_some();
            self.stop_copying().await;
            if was_linked {
                lost_at = Instant::now();
            }
            let is_lasting = lost_at.elapsed() >= ORPHANED_AFTER;
            match broken {
                Break::Adopt(adoption) => return Ok(adoption),
                Break::Store(error) => return Err(error),
                Break::Problem(why) if is_lasting => {
                    self.have_problem(format!("not copying from the master: {why}"));
                    // Consumers fall back on a slave that has no master. A former master's last
                    // messages may be on no other replica, though.
                    if !self.standing().has_own_tail {
                        self.copy_view().data.withhold_reads(false).await;
                    }
                }
                Break::Problem(_) => {}
            }
            let has_failed =
                self.copy_view().data.progress().await.iter().any(|log| log.has_failed);
            match (has_failed, is_lasting) {
                (true, _) => self.feel(Condition::Unfit),
                (_, true) => self.feel(Condition::Orphaned),
                _ => {}
            }
            // A link that breaks for a reason, again and again, is retried slowly too.
            let is_fresh = was_linked && self.report.borrow().problem.is_none();
            pause = if is_fresh { FIRST_RETRY } else { (pause * 2).min(SLOWEST_RETRY) };
            sleep(pause).await;
        }
    }

    async fn follow_once(&self) -> Result<std::convert::Infallible, Break> {
        let view = self.copy_view();
        let own = self.survey(&view).await.ok_or("the broker is stopping".to_owned())?;
        let (address, master) = self.find_master(&own).await?;
        let adoption = own.adoption_from(&master, true).ok_or("it has no store".to_owned())?;
        self.check_classes(&adoption)?;
        if !own.is_ready_for(&adoption) {
            view.data.withhold_reads(true).await;
        }
        self.record(|standing| {
            standing.epoch = standing.epoch.max(master.epoch);
            standing.is_synchronous = master.mode == ReplicationMode::Sync;
            (standing.master, standing.was_slave) = (Some(address.clone()), true);
        })?;
        self.link(&view, &own, &master, &address, adoption.clone()).await?;
        self.record(|standing| standing.has_own_tail = false)?;
        view.data.withhold_reads(false).await;
        self.watch(&view, &master, &adoption, true).await?;
        self.record(|standing| (standing.is_whole, standing.is_seeding) = (true, false))?;
        info!("in step with the master {}, in epoch {}", master.identity.address, master.epoch);
        self.report.send_modify(|report| report.problem = None);
        let mut shown = None;
        loop {
            // A new replica can be in step before the controller has given it an id.
            let id = self.slave_id();
            if shown.replace(id) != Some(id) {
                self.appear_as(id);
            }
            self.watch(&view, &master, &adoption, false).await?;
        }
    }

    async fn find_master(&self, own: &ReplicaState) -> Result<(String, ReplicaState), String> {
        let ask = async |address: String| {
            let master = self.ask_survey(&address, Some(own)).await?;
            if master.is_leading && own.check_source(&master).is_err() {
                // Its offsets name other messages than the group's.
                self.appear_as(None);
            }
            own.check_master(&master).map(|()| (address, master))
        };
        if self.pulses.is_some() {
            return ask(self.elected_master().ok_or("none has been elected")?).await;
        }
        let configured = self.config().replication.ha_master_address.clone();
        let mut known: Vec<_> = self.standing().master.into_iter().chain(configured).collect();
        known.dedup();
        let mut problem = None;
        for address in known.clone() {
            match ask(address).await {
                Ok(found) => return Ok(found),
                Err(why) => problem = problem.or(Some(why)),
            }
        }
        let routed =
            dial::ask_routes(&self.ties.name_servers, &own.identity.broker_name, |id| id == 0);
        match routed.await.into_iter().find(|address| !known.contains(address)) {
            Some(address) => ask(address).await,
            None => Err(problem.unwrap_or_else(|| {
                "the name servers list none that runs ringmq; start it, or set haMasterAddress"
                    .into()
            })),
        }
    }

    /// Its address for replicas.
    pub(super) fn elected_master(&self) -> Option<String> {
        let mut roster = self.roster()?;
        Some(roster.members.remove(&roster.master)?.ha_address)
    }

    pub(super) fn check_classes(&self, adoption: &CopyPlan) -> Result<(), String> {
        let mut classes = adoption.logs.iter().map(|log| &log.class).filter(|c| !c.is_empty());
        match classes.find(|class| self.config().class_named(class).is_none()) {
            Some(class) => Err(format!(
                "it has the storage class {class:?}; give this broker the same storageClass lines"
            )),
            None => Ok(()),
        }
    }

    /// Opens a link for each of the adoption's logs, if each is a prefix of the peer's.
    pub(super) async fn link(
        &self,
        view: &View,
        own: &ReplicaState,
        peer: &ReplicaState,
        address: &str,
        adoption: CopyPlan,
    ) -> Result<(), Break> {
        if !own.is_ready_for(&adoption) {
            if own.would_restart(&adoption) {
                self.record(|standing| (standing.is_whole, standing.is_seeding) = (false, true))?;
                self.appear_as(None);
            }
            return Err(Break::Adopt(adoption));
        }
        self.source.set(Some(peer.identity.id));
        for log in adoption.logs.iter().map(|log| log.id) {
            let (from, session) = (own.epoch_history(log).expect("it is ready").end, random());
            let request = PeerRequest::Copy { term: peer.term, log, from, session };
            let (stream, _) = self.call(address, request).await?;
            let end = LinkEnd::Copies { is_from_master: adoption.is_whole_store };
            view.data.add_link(Link { log, session, from, end }, stream).await;
        }
        Ok(())
    }

    /// Keeps an eye on the links until they have brought all that the survey told of, and in
    /// any case for one look.
    pub(super) async fn watch(
        &self,
        view: &View,
        peer: &ReplicaState,
        adoption: &CopyPlan,
        is_catching_up: bool,
    ) -> Result<(), String> {
        let (address, mut reported_at) = (&peer.identity.address, Instant::now());
        loop {
            sleep(if is_catching_up { WATCH_BEHIND } else { WATCH_LEVEL }).await;
            let goal = |log: &LogProgress| {
                adoption
                    .logs
                    .iter()
                    .find(|model| model.id == log.id)
                    .map(|model| model.epoch_history.end)
            };
            let mut logs = view.data.progress().await;
            self.tell_room(&logs);
            logs.retain(|log| goal(log).is_some());
            let sources: Option<Vec<_>> = logs.iter().map(|log| log.source).collect();
            let sources = sources.ok_or_else(|| format!("the link with {address} has closed"))?;
            if logs.iter().any(|log| log.has_failed) {
                return Err("this broker's disk has failed".into());
            }
            let is_heard = sources.iter().all(|source| source.heard_at.elapsed() < ORPHANED_AFTER);
            self.feel(if is_heard { Condition::Fit } else { Condition::Orphaned });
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
            if reported_at.elapsed() >= PROGRESS_EVERY {
                reported_at = Instant::now();
                info!("catching up with {address}: {} MiB to go", lag >> 20);
            }
        }
    }
}
