//! Being a slave, or waiting to be given a role.

use std::convert::Infallible;
use std::time::Duration;

use ringmq_cluster::replicas::{Condition, ReplicationMode};
use ringmq_store::{CopyPlan, StoreError};
use tracing::info;

use super::Replica;
use super::copying::{Interruption, ORPHANED_AFTER};
use crate::controllers::Controllers;
use crate::role::Role;
use crate::{DataPlane, Host, ReplicaState, StoreSession};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

impl<H: Host> Replica<H> {
    pub(super) async fn stand_by(&self, session: &StoreSession<H>) -> Infallible {
        self.set_copying_role(session, Role::Standby);
        self.set_condition(Condition::Fit);
        self.register_as(session, self.slave_id());
        self.admit_clients();
        loop {
            self.host.sleep(SLOWEST_RETRY).await;
            let view = self.controllers.as_ref().map(Controllers::view).unwrap_or_default();
            if view.group.is_none() && view.has_leader(self.host.now()) {
                self.report_problem(format!(
                    "the controllers do not know this group; start its last master, or give up \
                     what only the others have with `ringmq cluster promote {} --force`",
                    self.config().advertised_addr()
                ));
            } else if let Some(problem) = view.problem {
                self.report.send_modify(|report| report.problem = Some(problem));
            }
        }
    }

    /// Copies from the master for good, unless the store must first be closed for a copy plan.
    pub(super) async fn follow(&self, session: &StoreSession<H>) -> Result<CopyPlan, StoreError> {
        self.set_copying_role(session, Role::Slave);
        self.set_condition(Condition::Fit);
        // After a handover the routes keep this address until they have the new master's.
        if !self.admission.is_tunnelling(self.host.now()) {
            let is_known_copy = self.controllers.is_some() || self.metadata().master.is_some();
            self.register_as(session, self.slave_id().filter(|_| is_known_copy));
        }
        self.admit_clients();
        let (mut pause, mut lost_at) = (FIRST_RETRY, self.host.now());
        loop {
            // Following a new master is first written to the metadata, which blocks this thread.
            self.host.until_disk_responsive().await;
            let Err(interruption) = self.follow_once(session).await;
            let was_linked = self.report.borrow().source.is_some();
            self.stop_copying(session).await;
            if was_linked {
                lost_at = self.host.now();
            }
            let is_lasting = self.host.now() - lost_at >= ORPHANED_AFTER;
            match interruption {
                Interruption::Prepare(plan) => return Ok(plan),
                Interruption::Store(error) => return Err(error),
                Interruption::Problem(why) if is_lasting => {
                    self.report_problem(format!("not copying from the master: {why}"));
                    // Consumers fall back on a slave that has no master. A former master's last
                    // messages may be on no other replica, though.
                    if !self.metadata().has_own_tail {
                        session.data.withhold_reads(false).await;
                    }
                }
                Interruption::Problem(_) => {}
            }
            let has_failed = session.data.progress().await.iter().any(|log| log.has_failed);
            match (has_failed, is_lasting) {
                (true, _) => self.set_condition(Condition::Unfit),
                (_, true) => self.set_condition(Condition::Orphaned),
                _ => {}
            }
            // A link that breaks for a reason, again and again, is retried slowly too.
            let is_fresh = was_linked && self.report.borrow().problem.is_none();
            pause = if is_fresh { FIRST_RETRY } else { (pause * 2).min(SLOWEST_RETRY) };
            self.host.sleep(pause).await;
        }
    }

    async fn follow_once(&self, session: &StoreSession<H>) -> Result<Infallible, Interruption> {
        let own = self.state(session).await?;
        let (address, master) = self.find_master(session, &own).await?;
        let plan = own.copy_plan(&master, true).ok_or("it has no store".to_owned())?;
        self.check_classes(&plan)?;
        if !own.is_ready_for(&plan) {
            session.data.withhold_reads(true).await;
        }
        self.note_format(&master.identity);
        self.record(|metadata| {
            metadata.group_format = master.group_format;
            metadata.master_advertised = Some(master.identity.ha_address.clone());
            metadata.epoch = metadata.epoch.max(master.epoch);
            metadata.is_synchronous = master.mode == ReplicationMode::Sync;
            (metadata.master, metadata.was_slave) = (Some(address.clone()), true);
        })?;
        self.open_links(session, &own, &master, &address, &plan).await?;
        self.record(|metadata| metadata.has_own_tail = false)?;
        session.data.withhold_reads(false).await;
        self.watch_links(session, &master, &plan, true).await?;
        self.record(|metadata| (metadata.is_whole, metadata.is_seeding) = (true, false))?;
        info!("in step with the master {}, in epoch {}", master.identity.address, master.epoch);
        self.report.send_modify(|report| report.problem = None);
        let mut registered = None;
        loop {
            // A new replica can be in step before the controller has given it an id.
            let id = self.slave_id();
            if registered.replace(id) != Some(id) {
                self.register_as(session, id);
            }
            self.watch_links(session, &master, &plan, false).await?;
        }
    }

    /// The master's address for replicas, and its state.
    async fn find_master(
        &self,
        session: &StoreSession<H>,
        own: &ReplicaState,
    ) -> Result<(String, ReplicaState), String> {
        let ask = async |address: String| {
            let master = self.ask_state(&address, Some(own)).await?;
            if master.is_leading && own.check_source(&master).is_err() {
                // This store's offsets name other messages than the group's.
                self.register_as(session, None);
            }
            own.check_master(&master).map(|()| (address, master))
        };
        if self.controllers.is_some() {
            return ask(self.elected_master().ok_or("none has been elected")?).await;
        }
        let configured = self.config().replication.ha_master_address.clone();
        let mut known: Vec<_> = self.metadata().master.iter().cloned().chain(configured).collect();
        known.dedup();
        let mut problem = None;
        for address in known.clone() {
            match ask(address).await {
                Ok(found) => return Ok(found),
                Err(why) => problem = problem.or(Some(why)),
            }
        }
        let routed = self.host.routed_peers(|id| id == 0).await;
        match routed.into_iter().find(|address| !known.contains(address)) {
            Some(address) => ask(address).await,
            None => Err(problem.unwrap_or_else(|| {
                "the name servers list none that runs ringmq; start it, or set haMasterAddress"
                    .into()
            })),
        }
    }

    /// The `haListenPort` address of the master that the controllers have elected.
    pub fn elected_master(&self) -> Option<String> {
        let mut group = self.group()?;
        Some(group.members.remove(&group.master)?.ha_address)
    }
}
