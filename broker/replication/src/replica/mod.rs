//! A broker as one replica of its group.
//!
//! One task works out the assignment, opens the store for it, and plays that role until the
//! assignment changes. Only that task ends a store session. No `RefCell` in here stays borrowed
//! across an `await`, and every `select!` is biased, so that a seed decides the order of events.

mod answering;
mod copying;
mod fetching;
mod following;
mod full_disk;
mod leading;
mod operator;
mod sessions;
mod successor;
mod upgrading;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ringmq_cluster::replicas::{
    Change, Condition, ReplicaHeartbeat, ReplicaId, ReplicaReport, ReplicationMode, Room,
    SyncStateSet,
};
use ringmq_config::{BrokerConfig, BrokerRole};
use ringmq_store::{AppendError, FORMAT, StoreError};
use tokio::sync::{Notify, watch};
use tracing::warn;

use crate::assignment::Assignment;
use crate::controllers::Controllers;
use crate::formats::Formats;
use crate::role::{Master, Role};
use crate::{
    Admission, DataPlane, HeartbeatChannel, Host, Identity, MetadataFile, ReplicaMetadata, Route,
    StopError, StoreSession,
};

/// How long a replica that stops waits for the controllers to have heard of it.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Replica<H: Host> {
    host: H,
    role: RefCell<Role>,
    metadata: RefCell<MetadataFile<H::Disk>>,
    /// `None` from when the store begins to close.
    session: RefCell<Option<Rc<StoreSession<H>>>>,
    admission: Admission,
    /// `None` with fixed roles.
    controllers: Option<Controllers>,
    fixed: FixedRoles,
    formats: RefCell<Formats>,
    /// The peer for whose frames a log was last cut, during a fetch.
    cut_for: Cell<Option<ReplicaId>>,
    report: watch::Sender<ReplicaReport>,
    /// What retention last found: the room on the disks, and why the store takes no messages.
    storage: RefCell<(Room, Option<AppendError>)>,
    is_asked_to_stop: Cell<bool>,
    /// Something has happened that may change the assignment.
    reassign: watch::Sender<()>,
    /// Something has happened that a master should review its logs for.
    review: Notify,
    /// The address of a replica that a master with a full disk should hand over to.
    full_disk_successor: watch::Sender<String>,
}

/// What a replica without a controller learns of its peers, and keeps from role to role.
struct FixedRoles {
    /// The master has asked its slaves for what it lacks, and so many have answered.
    slaves_answered: Cell<Option<usize>>,
    /// The highest epoch that any peer has told of.
    highest_epoch: Cell<u32>,
    /// A master's thread has been suspended.
    resumed: Notify,
}

impl FixedRoles {
    fn see_epoch(&self, epoch: u32) {
        self.highest_epoch.set(self.highest_epoch.get().max(epoch));
    }
}

impl<H: Host> Replica<H> {
    /// Touches nothing until [`Replica::open`]. It fills in `report`, and keeps it up to date.
    pub fn new(
        host: H,
        metadata: MetadataFile<H::Disk>,
        report: watch::Sender<ReplicaReport>,
    ) -> Self {
        let (config, id) = (host.config(), metadata.get().id);
        let is_controlled = config.replication.controller_mode;
        report.send_modify(|report| {
            report.broker_name = config.broker_name.clone();
            (report.address, report.ha_address) = (config.advertised_addr(), config.ha_address());
            report.controllers = config.replication.controller_addr.clone();
            (report.id, report.has_controller) = (Some(id), is_controlled.then_some(false));
            report.refusal = Role::Starting.write_refusal(report);
        });
        Self {
            role: RefCell::new(Role::Starting),
            session: RefCell::default(),
            admission: Admission::default(),
            controllers: is_controlled.then(|| Controllers::new(config, id, host.random())),
            cut_for: Cell::default(),
            formats: RefCell::default(),
            fixed: FixedRoles {
                slaves_answered: Cell::new(metadata.get().slaves.is_empty().then_some(0)),
                highest_epoch: Cell::new(0),
                resumed: Notify::new(),
            },
            storage: RefCell::default(),
            is_asked_to_stop: Cell::new(false),
            reassign: watch::Sender::default(),
            review: Notify::new(),
            full_disk_successor: watch::Sender::default(),
            metadata: RefCell::new(metadata),
            report,
            host,
        }
    }

    /// Begins the first store session. It blocks while the store recovers.
    pub fn open(&self) -> Result<(), H::Error> {
        self.begin_session(self.assignment().leads(), None)
    }

    /// Plays one role after another, until [`Replica::stop`] or an error. Then it leaves the
    /// routes and closes the store.
    pub async fn run(&self) -> Result<(), StopError<H::Error>> {
        tokio::select! {
            biased;
            never = self.hand_over_when_full() => match never {},
            outcome = self.play_roles() => outcome,
        }
    }

    pub fn stop(&self) {
        self.is_asked_to_stop.set(true);
        self.reassign.send_replace(());
    }

    async fn play_roles(&self) -> Result<(), StopError<H::Error>> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !self.is_asked_to_stop.get() {
            outcome = self.play_role().await;
        }
        self.host.unregister().await;
        let stopped = self.end_last_session().await;
        if let Some(controllers) = &self.controllers {
            // This spares the group the wait for a timeout.
            controllers.tell(|it| (it.condition, it.proposal) = (Condition::Unfit, None));
            let id = self.metadata().id;
            self.within(FAREWELL_TIMEOUT, controllers.until(|view| view.dead.contains(&id))).await;
        }
        outcome.and(stopped)
    }

    /// Returns when the assignment must be worked out again.
    async fn play_role(&self) -> Result<(), StopError<H::Error>> {
        let (mut reassign, assignment) = (self.reassign.subscribe(), self.assignment());
        let Some(session) = self.session().filter(|it| it.leads == assignment.leads()) else {
            self.await_disk().await;
            return self.change_session(self.assignment().leads(), None).await;
        };
        let changed = async {
            while !self.is_asked_to_stop.get() && self.assignment() == assignment {
                let _ = reassign.changed().await;
            }
        };
        let play = async {
            match &assignment {
                Assignment::Lead { .. } => self.lead(&session).await.map(|()| None),
                Assignment::Fetch { from, .. } => self.fetch_back(&session, from).await,
                Assignment::Follow { .. } => self.follow(&session).await.map(Some),
                Assignment::Wait => match self.stand_by(&session).await {},
            }
        };
        let plan = tokio::select! {
            // A role that has ended must not take one more step.
            biased;
            () = changed => None,
            played = play => played.map_err(H::Error::from)?,
        };
        if plan.is_none() {
            self.stop_copying(&session).await;
            return Ok(());
        }
        drop(session);
        self.change_session(None, plan.as_ref()).await
    }

    fn assignment(&self) -> Assignment {
        let (metadata, leading) = (self.metadata(), self.session().and_then(|it| it.leads));
        let Some(controllers) = &self.controllers else {
            let (id, answered) = (self.config().broker_id, self.fixed.slaves_answered.get());
            return Assignment::with_fixed_roles(&metadata, id, answered.is_some(), leading);
        };
        let incarnation = controllers.heartbeat.borrow().incarnation;
        self.group().map_or(Assignment::Wait, |group| {
            Assignment::under_controller(&group, &metadata, incarnation, leading)
        })
    }

    fn write_refusal(&self) -> Option<String> {
        self.role.borrow().write_refusal(&self.report.borrow())
    }

    /// Takes a role that writes nothing, and reports why.
    fn set_role(&self, role: Role) {
        self.report.send_modify(|report| report.refusal = role.write_refusal(report));
        self.role.replace(role);
    }

    /// Takes a role in which the logs are copies, and fences them with its reason.
    fn set_copying_role(&self, session: &StoreSession<H>, role: Role) {
        self.set_role(role);
        drop(session.data.set_fence(self.write_refusal()));
    }

    /// Does nothing in any other role.
    fn as_master<T>(&self, act: impl FnOnce(&mut Master) -> T) -> Option<T> {
        if let Role::Master(master) = &mut *self.role.borrow_mut() {
            Some(act(master))
        } else {
            None
        }
    }

    fn set_conflict(&self, conflict: Option<String>) {
        self.as_master(|master| master.conflict = conflict);
        self.review.notify_one();
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    fn config(&self) -> &BrokerConfig {
        self.host.config()
    }

    pub fn report(&self) -> &watch::Sender<ReplicaReport> {
        &self.report
    }

    pub fn session(&self) -> Option<Rc<StoreSession<H>>> {
        self.session.borrow().clone()
    }

    pub fn metadata(&self) -> Ref<'_, ReplicaMetadata> {
        Ref::map(self.metadata.borrow(), MetadataFile::get)
    }

    pub fn admission(&self) -> &Admission {
        &self.admission
    }

    /// `None` with fixed roles.
    pub fn heartbeat_channel(&self) -> Option<HeartbeatChannel> {
        self.controllers.as_ref().map(|controllers| HeartbeatChannel {
            heartbeat: controllers.heartbeat.subscribe(),
            view: controllers.view.clone(),
            reassign: self.reassign.clone(),
        })
    }

    /// Serves the clients that were held, or tunnels them if that is due.
    fn admit_clients(&self) {
        if let Some(session) = self.session() {
            self.host.admit_clients(&session.data, self.admission.is_tunnelling(self.host.now()));
            self.admission.set_open(true);
        }
    }

    /// For the host to call once the time for tunnelling is over.
    pub fn end_tunnelling(&self) {
        self.admission.stop_tunnelling();
        if self.admission.is_open() {
            self.admit_clients();
        }
    }

    /// A disk has begun to hang, or has recovered.
    pub fn on_disk_change(&self) {
        self.review.notify_one();
    }

    /// Fixed roles: a master's thread has not run for so long that a slave may have been promoted.
    /// The thread withholds reads until it is told otherwise.
    pub fn on_was_frozen(&self) {
        self.fixed.resumed.notify_one();
    }

    pub fn on_link_broken(&self, why: String) {
        let is_leading = self.report.borrow().is_leading;
        if is_leading { warn!("{why}") } else { self.report_problem(why) }
    }

    /// Logs the problem too, unless it is the one reported last.
    fn report_problem(&self, problem: String) {
        if self.report.borrow().problem.as_ref() != Some(&problem) {
            warn!("{problem}");
            self.report.send_modify(|report| report.problem = Some(problem));
        }
    }

    /// `None` if `work` takes longer.
    async fn within<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.host.sleep(timeout) => None,
        }
    }

    /// The controllers' newest record of the group.
    fn group(&self) -> Option<SyncStateSet> {
        self.controllers.as_ref()?.view.borrow().group.clone()
    }

    fn tell_controllers(&self, change: impl FnOnce(&mut ReplicaHeartbeat)) {
        if let Some(controllers) = &self.controllers {
            controllers.tell(change);
        }
    }

    /// For a replica that does not lead, so it also withdraws what it proposed as the master.
    fn set_condition(&self, condition: Condition) {
        self.tell_controllers(|heartbeat| {
            heartbeat.condition = condition;
            heartbeat.proposal.take_if(|proposal| proposal.change != Change::Seize);
        });
    }

    /// Changes the metadata. Returns once that is durable, and on its way to the controllers.
    fn record<T>(&self, change: impl FnOnce(&mut ReplicaMetadata) -> T) -> Result<T, StoreError> {
        let outcome = self.metadata.borrow_mut().change(change)?;
        let ReplicaMetadata { epoch, is_whole, was_slave, .. } = *self.metadata();
        self.tell_controllers(|heartbeat| {
            heartbeat.highest_epoch = heartbeat.highest_epoch.max(epoch);
            (heartbeat.is_whole, heartbeat.was_slave) = (is_whole, was_slave);
        });
        Ok(outcome)
    }

    fn mode(&self) -> ReplicationMode {
        match self.config().replication.role {
            _ if self.controllers.is_some() => ReplicationMode::Controller,
            BrokerRole::SyncMaster => ReplicationMode::Sync,
            // Once promoted, it does as its master did.
            BrokerRole::Slave if self.metadata().is_synchronous => ReplicationMode::Sync,
            _ => ReplicationMode::Async,
        }
    }

    /// Fixed roles: its `brokerId`, as promotions have left it.
    fn fixed_id(&self) -> u64 {
        self.metadata().broker_id(self.config().broker_id)
    }

    /// Its id in the routes while it is a slave, if it has one.
    fn slave_id(&self) -> Option<u64> {
        if self.controllers.is_some() {
            return Some(self.group()?.members.get(&self.metadata().id)?.broker_id);
        }
        [self.fixed_id(), self.metadata().former_id].into_iter().find(|&id| id != 0)
    }

    fn identity(&self) -> Identity {
        let config = self.config();
        Identity {
            cluster: config.broker_cluster_name.clone(),
            broker_name: config.broker_name.clone(),
            id: self.metadata().id,
            broker_id: self.slave_id().unwrap_or(0),
            address: config.advertised_addr(),
            ha_address: config.ha_address(),
            highest_format: Some(FORMAT),
        }
    }

    /// Takes this id in the routes, or with `None` leaves them.
    fn register_as(&self, session: &StoreSession<H>, broker_id: Option<u64>) {
        let ReplicaMetadata { epoch, is_seeding, .. } = *self.metadata();
        let ids = broker_id.zip(session.store_id).filter(|_| !is_seeding);
        let route = ids.map(|(broker_id, store_id)| Route { broker_id, epoch, store_id });
        self.host.set_route(route.map(|route| (route, &session.data)));
        let (mode, broker_id) = (self.mode(), broker_id.or(self.slave_id()));
        self.report.send_modify(|report| {
            (report.broker_id, report.epoch, report.mode) = (broker_id, epoch, mode);
        });
    }
}
