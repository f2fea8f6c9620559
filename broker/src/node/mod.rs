//! A broker as one replica of its group: what it should be doing, and the terms that do it.
//!
//! One task works out the duty, opens the store for it, and performs it until the duty changes.
//! Only that task ends a term. No `RefCell` in here stays borrowed across an `await`.

mod clients;
mod copying;
mod data_plane;
mod dial;
mod events;
mod http;
mod leading;
mod operator;
mod passage;
mod peers;
mod pulse;
mod reclaim;
mod remoting;
mod room;
mod successor;
mod terms;
mod trust;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_client::Role as RouteRole;
use ringmq_cluster::replicas::{ReplicaId, ReplicaReport, ReplicationMode, SyncStateSet};
use ringmq_config::{BrokerConfig, BrokerRole, FlushDiskType};
use ringmq_replication::{Assignment, Identity, MetadataFile, ReplicaMetadata};
use ringmq_store::{OpenMode, OsDisk, StoreError};
use ringmq_tuning::Plan;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{JoinHandle, spawn_local};
use tracing::warn;

use self::clients::Clients;
pub(crate) use self::events::{Notice, Storage};
use self::pulse::Pulses;
pub(crate) use self::remoting::MAX_ORDER_BYTES;
use self::terms::View;
use crate::disk_watch::DiskWatch;
use crate::settings::Settings;
use crate::term::{Premises, Term, Ties};
use crate::warden::Warden;
use crate::{StartError, StopError, control};

/// How long a start waits for a master to take clients, before it says that it has started.
const START_PATIENCE: Duration = Duration::from_secs(4);

pub(crate) struct Node {
    premises: Premises,
    ties: Ties,
    ledger: RefCell<MetadataFile<OsDisk>>,
    term: RefCell<Option<Term>>,
    /// Present while the term is, and not ending.
    view: RefCell<Option<Rc<View>>>,
    clients: Clients,
    /// Under a controller.
    pulses: Option<Pulses>,
    report: watch::Sender<ReplicaReport>,
    /// Something has happened that may change the duty.
    news: watch::Sender<()>,
    /// The same, for what a master looks at.
    linked: Notify,
    /// Rung for a [`Notice::Resumed`].
    resumed: Notify,
    storage: RefCell<Storage>,
    /// A handover for a full disk is under way, or was tried a moment ago.
    is_leaving_full_disk: Cell<bool>,
    /// Fixed roles: the master has asked its slaves for what it lacks, and so many have answered.
    consulted: Cell<Option<usize>>,
    /// Fixed roles: the highest epoch that any peer has told of.
    highest_seen: Cell<u32>,
    /// The replica that links were last opened to.
    source: Cell<Option<ReplicaId>>,
    /// Why the master must not take writes, although it leads.
    conflict: RefCell<Option<String>>,
    /// Fixed roles: when a slave was last promised a link, which its log may not have yet.
    met_at: Cell<Option<Instant>>,
    is_handing_over: Cell<bool>,
    /// The handover has got to where nothing more is written.
    is_paused: Cell<bool>,
    is_stopping: Cell<bool>,
    /// Where HTTP is served.
    pub console: Cell<Option<std::net::SocketAddr>>,
}

fn random() -> u64 {
    // Below 2^53, which JSON tools keep exact.
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)) >> 11
}

impl Node {
    /// It must run in a `LocalSet`. The task that it returns ends once the node has stopped.
    pub(crate) async fn start(
        settings: Rc<Settings>,
    ) -> Result<(Rc<Self>, JoinHandle<Result<(), StopError>>), StartError> {
        crate::warden::warn_if_exposed(&settings.running.load());
        let (premises, for_replicas) =
            Premises::take(BrokerConfig::clone(&settings.running.load()))?;
        let config = &premises.config;
        let root = &config.store_path_root_dir;
        let warden = Arc::new(Warden::open(config)?);
        let ledger = MetadataFile::open(&OsDisk::ReadWrite, root, ReplicaId(random()))?;
        let report = watch::Sender::new(ReplicaReport {
            broker_name: config.broker_name.clone(),
            address: config.advertised_addr(),
            ha_address: config.ha_address(),
            refusal: Some("the broker is starting".into()),
            controllers: config.replication.controller_addr.clone(),
            id: Some(ledger.get().id),
            has_controller: config.replication.controller_mode.then_some(false),
            ..ReplicaReport::default()
        });
        let disks = DiskWatch::start(config, report.clone())
            .map_err(StartError::system("watch the disks"))?;
        let (registrar, name_servers) = control::register(config, &warden.dialer).await;
        let (notices, noticed) = mpsc::unbounded_channel();
        let news = watch::Sender::new(());
        let pulses = Pulses::start(
            config,
            ledger.get().id,
            news.clone(),
            report.clone(),
            disks.state.clone(),
            &warden.dialer,
        )?;
        let node = Rc::new(Self {
            ties: Ties {
                settings,
                warden,
                registrar,
                name_servers,
                notices,
                report: report.subscribe(),
                disks,
            },
            consulted: Cell::new(ledger.get().slaves.is_empty().then_some(0)),
            ledger: RefCell::new(ledger),
            term: RefCell::default(),
            view: RefCell::default(),
            clients: Clients::default(),
            linked: Notify::new(),
            resumed: Notify::new(),
            storage: RefCell::default(),
            is_leaving_full_disk: Cell::new(false),
            highest_seen: Cell::new(0),
            source: Cell::new(None),
            conflict: RefCell::default(),
            met_at: Cell::new(None),
            is_handing_over: Cell::new(false),
            is_paused: Cell::new(false),
            is_stopping: Cell::new(false),
            console: Cell::new(None),
            premises,
            pulses,
            report,
            news,
        });
        let duty = node.duty();
        node.begin_term(&role_for(&duty))?;
        let config = node.config();
        if config.namesrv_addr.is_empty() && config.namesrv_address_server.is_none() {
            warn!("no name server is set, so no client can find this broker; give one with -n");
        }
        if node.warden().rules.load().lock_all_out() {
            warn!(
                "access control is on and there is no user, so all is refused; set initAuthenticationUser"
            );
        }
        node.open_http()?;
        spawn_local(Rc::clone(&node).take_notices(noticed));
        if let Some(listener) = for_replicas {
            let listener = tokio::net::TcpListener::from_std(listener);
            spawn_local(
                Rc::clone(&node).serve_peers(listener.map_err(StartError::system("listen"))?),
            );
        }
        let duties = spawn_local(Rc::clone(&node).run());
        let _ = tokio::time::timeout(START_PATIENCE, node.clients.are_admitted()).await;
        node.ties.registrar.registered().await;
        Ok((node, duties))
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.premises.plan
    }

    pub(crate) fn stop(&self) {
        self.is_stopping.set(true);
        self.news.send_replace(());
    }

    async fn run(self: Rc<Self>) -> Result<(), StopError> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !self.is_stopping.get() {
            outcome = self.do_duty().await;
        }
        self.ties.registrar.unregister().await;
        let stopped = self.end_last_term().await;
        if let Some(pulses) = &self.pulses {
            pulses.take_leave().await;
        }
        self.warden().audit.flush();
        outcome.and(stopped)
    }

    /// Returns when it is time to think again.
    async fn do_duty(self: &Rc<Self>) -> Result<(), StopError> {
        let (mut news, duty) = (self.news.subscribe(), self.duty());
        let role = role_for(&duty);
        let leads = if let OpenMode::Lead { epoch } = role { Some(epoch) } else { None };
        if self.view().is_none_or(|view| view.leads != leads) {
            self.await_disk().await;
            return self.change_term(&role_for(&self.duty()), None).await;
        }
        let changed = async {
            while !self.is_stopping.get() && self.duty() == duty {
                let _ = news.changed().await;
            }
        };
        let perform = async {
            match &duty {
                Assignment::Lead { .. } => self.lead().await.map(|()| None),
                Assignment::Reclaim { from, .. } => self.reclaim(from).await,
                Assignment::Follow { .. } => self.follow().await.map(Some),
                Assignment::Wait => self.stand_by().await,
            }
        };
        let adoption = tokio::select! {
            // A duty that has ended must not take one more step.
            biased;
            () = changed => None,
            performed = perform => performed.map_err(StartError::from)?,
        };
        match adoption {
            Some(adoption) => {
                let logs = adoption.logs.iter().map(|log| (log.id, log.class.clone())).collect();
                self.change_term(&OpenMode::Copy { logs }, Some(&adoption)).await
            }
            None => {
                self.stop_copying().await;
                Ok(())
            }
        }
    }

    fn duty(&self) -> Assignment {
        let (standing, leading) = (self.standing(), self.view().and_then(|view| view.leads));
        if let Some(pulses) = &self.pulses {
            let of = |roster| Assignment::of(&roster, &standing, pulses.incarnation, leading);
            return self.roster().map_or(Assignment::Wait, of);
        }
        if standing.broker_id(self.config().broker_id) != 0 {
            return Assignment::Follow { epoch: 0, master: ReplicaId::default() };
        }
        match (self.consulted.get(), leading) {
            (None, _) => Assignment::Reclaim {
                epoch: 0,
                from: standing.slaves.iter().map(|s| s.id).collect(),
            },
            (_, Some(epoch)) if epoch > standing.answerable_from => Assignment::Lead { epoch },
            _ => Assignment::Lead { epoch: standing.epoch.saturating_add(1) },
        }
    }

    async fn take_notices(self: Rc<Self>, mut notices: mpsc::UnboundedReceiver<Notice>) {
        let mut disk = self.ties.disks.state.clone();
        loop {
            let notice = tokio::select! {
                Some(notice) = notices.recv() => notice,
                Ok(()) = disk.changed() => {
                    self.linked.notify_one();
                    continue;
                }
                else => return,
            };
            match notice {
                Notice::Storage(storage) => self.note_storage(storage),
                Notice::Resumed => self.resumed.notify_one(),
                Notice::Client(client) => self.place(client),
                Notice::LinkBroken(why) if self.report.borrow().is_leading => warn!("{why}"),
                Notice::LinkBroken(why) => self.have_problem(why),
            }
        }
    }

    /// Logs it, unless it is the problem that was had last.
    fn have_problem(&self, problem: String) {
        if self.report.borrow().problem.as_ref() != Some(&problem) {
            warn!("{problem}");
            self.report.send_modify(|report| report.problem = Some(problem));
        }
    }

    fn config(&self) -> &BrokerConfig {
        &self.premises.config
    }

    fn warden(&self) -> &Warden {
        &self.ties.warden
    }

    fn view(&self) -> Option<Rc<View>> {
        self.view.borrow().clone()
    }

    fn roster(&self) -> Option<SyncStateSet> {
        self.pulses.as_ref()?.heard().roster
    }

    fn standing(&self) -> ReplicaMetadata {
        self.ledger.borrow().get().clone()
    }

    /// Returns once the change is durable, and on its way to the controllers.
    fn record<T>(&self, change: impl FnOnce(&mut ReplicaMetadata) -> T) -> Result<T, StoreError> {
        let outcome = self.ledger.borrow_mut().change(change)?;
        let ReplicaMetadata { epoch, is_whole, was_slave, .. } = self.standing();
        self.pulses.iter().for_each(|pulses| {
            pulses.tell(|pulse| {
                (pulse.highest_epoch, pulse.is_whole) = (pulse.highest_epoch.max(epoch), is_whole);
                pulse.was_slave = was_slave;
            })
        });
        Ok(outcome)
    }

    fn mode(&self) -> ReplicationMode {
        let replication = &self.config().replication;
        match replication.role {
            _ if replication.controller_mode => ReplicationMode::Controller,
            BrokerRole::SyncMaster => ReplicationMode::Sync,
            // Once promoted, it does as its master did.
            BrokerRole::Slave if self.ledger.borrow().get().is_synchronous => ReplicationMode::Sync,
            _ => ReplicationMode::Async,
        }
    }

    fn syncs_every_write(&self) -> bool {
        let classes = &self.config().storage_classes;
        classes.iter().all(|class| class.flush_disk_type == FlushDiskType::Sync)
    }

    /// Its id in the routes while it is a slave, if it has one.
    fn slave_id(&self) -> Option<u64> {
        let standing = self.standing();
        if self.pulses.is_some() {
            return Some(self.roster()?.members.get(&standing.id)?.broker_id);
        }
        let ids = [standing.broker_id(self.config().broker_id), standing.former_id];
        ids.into_iter().find(|&id| id != 0)
    }

    fn identity(&self) -> Identity {
        let config = self.config();
        Identity {
            cluster: config.broker_cluster_name.clone(),
            broker_name: config.broker_name.clone(),
            id: self.ledger.borrow().get().id,
            broker_id: self.slave_id().unwrap_or(0),
            address: config.advertised_addr(),
            ha_address: config.ha_address(),
        }
    }

    /// Takes this id in the routes, or with `None` leaves them.
    fn appear_as(&self, broker_id: Option<u64>) {
        let view = self.view();
        let (standing, store_id) = (self.standing(), view.as_ref().and_then(|view| view.store_id));
        let role = broker_id.zip(store_id).filter(|_| !standing.is_seeding);
        let role = role.map(|(broker_id, store_id)| RouteRole {
            broker_id,
            epoch: standing.epoch,
            store_id,
        });
        if let Some(view) = view.filter(|_| role.is_some()) {
            view.data.publish_topics(&self.ties.registrar);
        }
        self.ties.registrar.set_role(role);
        let (mode, broker_id) = (self.mode(), broker_id.or(self.slave_id()));
        self.report.send_modify(|report| {
            (report.broker_id, report.epoch, report.mode) = (broker_id, standing.epoch, mode);
        });
    }
}

fn role_for(duty: &Assignment) -> OpenMode {
    match *duty {
        Assignment::Lead { epoch } => OpenMode::Lead { epoch },
        _ => OpenMode::Copy { logs: Vec::new() },
    }
}
