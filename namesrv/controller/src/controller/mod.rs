//! One running controller: it hears the brokers and, while it leads, puts decisions to Raft.

mod bootstrap;
mod caller;
mod membership;
mod requests;
mod transfer;

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use ringmq_client::Dialer;
use ringmq_cluster::replicas::{HeartbeatResponse, ReplicaHeartbeat};
use ringmq_config::ControllerConfig;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{error, info};

pub use self::caller::Caller;
use self::caller::Process;
use crate::lock;
use crate::network::Network;
use crate::raft::{self, LEASE_MILLIS, Types};
use crate::report::{RaftRole, Report};
use crate::rules::{Decision, HeartbeatError, Monitor};
use crate::state_machine::StateMachine;
use crate::store::{Store, StoreError};

type Raft = openraft::Raft<Types, StateMachine>;

const TICK: Duration = Duration::from_millis(25);
/// How long the answer to a heartbeat waits for the decision that it led to.
const DECISION_TIMEOUT: Duration = Duration::from_millis(500);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Controller {
    config: ControllerConfig,
    dialer: Dialer,
    raft: Raft,
    store: Store,
    machine: StateMachine,
    /// Held while the controllers themselves are being changed.
    membership_change: tokio::sync::Mutex<()>,
    /// How many connections each broker has open.
    connections: Mutex<BTreeMap<Process, usize>>,
    started: Instant,
    monitor: Mutex<Monitor>,
    /// The groups for which Raft has a decision in hand.
    pending: Arc<Mutex<HashSet<String>>>,
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("config", &self.config).finish_non_exhaustive()
    }
}

impl Controller {
    /// Opens the store. It then needs [`run`](Self::run), and its requests.
    pub async fn start(config: &ControllerConfig, dialer: Dialer) -> Result<Self, StoreError> {
        let folder = config.store_path.join(&config.self_id);
        let (path, name) = (folder.clone(), config.self_id.clone());
        let opened = tokio::task::spawn_blocking(move || Store::open(&path, &name)).await;
        let store = opened.map_err(|error| StoreError::at(&folder)(error.into()))??;
        let machine = StateMachine::new(store.clone());
        let (id, settings, network) = (
            store.node_id(),
            Arc::new(raft::config()),
            Network { dialer: dialer.clone(), ..Network::default() },
        );
        let raft = Raft::new(id, settings, network.clone(), store.clone(), machine.clone()).await;
        let raft = raft.map_err(|error| StoreError::damaged(&folder, error))?;
        network.metrics.get_or_init(|| raft.metrics());
        Ok(Self {
            config: config.clone(),
            dialer,
            raft,
            store,
            machine,
            membership_change: tokio::sync::Mutex::default(),
            connections: Mutex::default(),
            started: Instant::now(),
            monitor: Mutex::new(Monitor::new(Duration::ZERO)),
            pending: Arc::default(),
        })
    }

    /// Ends only if Raft cannot go on, as when the disk fails.
    pub async fn run(&self) {
        tokio::select! {
            never = self.keep_deciding() => match never {},
            never = bootstrap::keep_joining(self) => match never {},
            never = membership::finish_changes(self) => match never {},
            never = transfer::transfer_when_unreached(self) => match never {},
            cause = self.log_leaders() => {
                error!("the controller has stopped, until this name server is restarted: {cause}");
            }
        }
    }

    /// Returns once the store is unlocked.
    pub async fn stop(&self) {
        self.raft.shutdown().await.ok();
        self.store.close().await;
    }

    async fn keep_deciding(&self) -> Infallible {
        loop {
            sleep(TICK).await;
            let is_leader = self.role() == RaftRole::Leader;
            let (mut monitor, now) = (lock(&self.monitor), self.started.elapsed());
            monitor.tick(now);
            if is_leader {
                let decisions = monitor.decide(&self.machine.applied().groups, now);
                decisions.into_iter().for_each(|decision| drop(self.submit(decision)));
            }
        }
    }

    /// Returns why Raft has ended.
    async fn log_leaders(&self) -> String {
        let mut metrics = self.raft.metrics();
        let mut logged = None;
        loop {
            {
                let now = metrics.borrow_watched();
                if let Err(fatal) = &now.running_state {
                    return fatal.to_string();
                }
                let leader = now.current_leader.and_then(|id| now.membership_config.get_node(&id));
                if let Some(leader) = leader
                    && logged.replace(now.vote) != Some(now.vote)
                {
                    let (name, address, term) = (&leader.name, &leader.address, now.current_term);
                    info!("controller {name:?} at {address:?} leads in term {term}");
                }
            }
            if metrics.changed().await.is_err() {
                return "Raft has ended".into();
            }
        }
    }

    async fn hear(&self, heartbeat: ReplicaHeartbeat) -> Result<HeartbeatResponse, HeartbeatError> {
        let name = heartbeat.broker_name.clone();
        let is_leader = self.role() == RaftRole::Leader;
        let decision = {
            let (mut monitor, now) = (lock(&self.monitor), self.started.elapsed());
            let groups = &self.machine.applied().groups;
            monitor.hear(groups, heartbeat, now)?;
            is_leader.then(|| monitor.decide_for(groups, &name, now)).flatten()
        };
        if let Some(applied) = decision.and_then(|decision| self.submit(decision)) {
            timeout(DECISION_TIMEOUT, applied).await.ok();
        }
        Ok(self.view(&name, self.role()))
    }

    fn miss(&self, Process { broker_name, id, incarnation }: &Process) {
        lock(&self.monitor).hang_up(broker_name, *id, *incarnation, self.started.elapsed());
    }

    /// Does nothing while the group's last decision is still with Raft.
    fn submit(&self, decision: Decision) -> Option<JoinHandle<()>> {
        let (raft, pending) = (self.raft.clone(), self.pending.clone());
        let name = decision.broker_name.clone();
        lock(&self.pending).insert(name.clone()).then(|| {
            tokio::spawn(async move {
                // If this fails and still matters, it is decided again.
                timeout(WRITE_TIMEOUT, raft.client_write(decision)).await.ok();
                lock(&pending).remove(&name);
            })
        })
    }

    fn view(&self, broker_name: &str, role: RaftRole) -> HeartbeatResponse {
        let (is_leader, now) = (role == RaftRole::Leader, self.started.elapsed());
        lock(&self.monitor).view(&self.machine.applied().groups, broker_name, is_leader, now)
    }

    fn role(&self) -> RaftRole {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let mut voters = metrics.membership_config.voter_ids();
        let is_alone = metrics.membership_config.voter_ids().count() == 1;
        let has_majority = is_alone
            || metrics.last_quorum_acked.is_some_and(|acked| {
                acked.into_inner().elapsed() < Duration::from_millis(LEASE_MILLIS)
            });
        // Until an entry of its own is applied, a new leader's sync-state sets may be behind.
        let is_current =
            metrics.last_applied.is_some_and(|id| id.leader_id == metrics.vote.leader_id);
        match metrics.state {
            _ if !voters.any(|id| id == metrics.id) => RaftRole::Outsider,
            ServerState::Leader if has_majority && is_current => RaftRole::Leader,
            ServerState::Follower if metrics.current_leader.is_some() => RaftRole::Follower,
            _ => RaftRole::Leaderless,
        }
    }

    fn membership(&self) -> Arc<raft::Membership> {
        self.raft.metrics().borrow_watched().membership_config.clone()
    }

    fn report(&self, with_groups: bool) -> Report {
        let (role, membership) = (self.role(), self.membership());
        let voter = |id| Some((id, membership.get_node(&id)?.clone()));
        let mut configured: Vec<String> =
            self.config.peers.iter().map(|it| it.id.clone()).collect();
        configured.sort();
        let names: Vec<String> = match with_groups {
            true => self.machine.applied().groups.by_name().keys().cloned().collect(),
            false => Vec::new(),
        };
        let term = self.raft.metrics().borrow_watched().current_term;
        let groups_heard = lock(&self.monitor).groups_heard(self.started.elapsed());
        Report {
            name: self.config.self_id.clone(),
            node_id: self.store.node_id(),
            role,
            term,
            is_blank: self.store.is_blank(),
            configured,
            groups_heard,
            voters: membership.voter_ids().filter_map(voter).collect(),
            groups: names.iter().map(|name| (name.clone(), self.view(name, role))).collect(),
        }
    }
}
