use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_client::{Connection, Dialer, Error};
use ringmq_cluster::replicas::{
    Change, HeartbeatResponse, Proposal, ReplicaHeartbeat, ReplicaId, SyncStateSet,
};
use ringmq_config::{ControllerPeer, NamesrvConfig};
use ringmq_controller::{Instruction, QuorumStatus, RaftRole, describe_quorum, instruct};
use ringmq_namesrv::NameServer;
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// Controller `n` has the address `addresses[n]`, and usually the id `n{n}`.
pub struct Rig {
    pub addresses: Vec<String>,
    pub peers: Vec<ControllerPeer>,
    folder: TempDir,
    running: BTreeMap<usize, (oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Rig {
    /// Starts none of them.
    pub fn of(count: usize) -> Self {
        // A loopback network of its own, so that a port is free before a start and between two.
        let network = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
        let addresses: Vec<_> = (1..=5).map(|host| format!("{network}.{host}:29878")).collect();
        let peer = |n: usize| ControllerPeer { id: format!("n{n}"), address: addresses[n].clone() };
        let peers = (0..count).map(peer).collect();
        Self { addresses, peers, folder: TempDir::new().unwrap(), running: BTreeMap::new() }
    }

    pub async fn formed(count: usize) -> Self {
        let mut rig = Self::of(count);
        for n in 0..count {
            rig.start(n).await;
        }
        rig.settled().await;
        rig
    }

    pub fn config(&self, n: usize) -> NamesrvConfig {
        let mut config = NamesrvConfig::dev(&self.folder.path().join(n.to_string()), 0);
        let own = self.peers.iter().find(|peer| peer.address == self.addresses[n]).unwrap();
        config.controller.enabled = true;
        config.controller.self_id = own.id.clone();
        config.controller.peers = self.peers.clone();
        config
    }

    pub async fn start(&mut self, n: usize) {
        let server = NameServer::bind(&self.config(n)).await.unwrap();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(server.run(async { stopped.await.unwrap_or_default() }));
        self.running.insert(n, (stop, task));
    }

    pub async fn stop(&mut self, n: usize) {
        let (_, task) = self.running.remove(&n).unwrap();
        task.await.unwrap();
    }

    pub async fn wipe(&mut self, n: usize) {
        self.stop(n).await;
        std::fs::remove_dir_all(self.config(n).controller.store_path).unwrap();
    }

    pub async fn survey(&self) -> QuorumStatus {
        describe_quorum(&Default::default(), &self.addresses).await
    }

    pub async fn role(&self, n: usize) -> Option<RaftRole> {
        self.survey().await.controllers[n].role
    }

    /// Waits until one of those that run leads and the others follow, and returns the leader.
    pub async fn settled(&self) -> usize {
        eventually("the controllers settle", async || {
            let all = self.survey().await.controllers;
            let with = |role| self.running.keys().filter(|&&n| all[n].role == Some(role)).count();
            let leader = all.iter().position(|status| status.role == Some(RaftRole::Leader));
            leader.filter(|_| with(RaftRole::Follower) + 1 == self.running.len())
        })
        .await
    }

    /// As an operator would, it tries again when told to.
    pub async fn instruct(&self, instruction: Instruction) -> Result<(), String> {
        eventually("there is an answer", async || {
            let outcome = instruct(&Default::default(), &self.addresses, &instruction)
                .await
                .map_err(|e| e.to_string());
            let is_passing = |why: &String| why.contains("try again") || why.contains("none of");
            (!outcome.as_ref().is_err_and(is_passing)).then_some(outcome)
        })
        .await
    }

    /// Three replicas that are in sync. The first is the master.
    pub async fn group(&self) -> Vec<Replica> {
        let mut group = vec![Replica::start(self, 1)];
        group[0].sees(|_| true).await;
        group.extend([2, 3].map(|id| Replica::start(self, id)));
        let roster = group[0].sees(|roster| roster.members.len() == 3).await;
        group[0].propose(Change::InSync(roster.members.into_keys().collect())).await;
        group
    }
}

pub fn pulse(id: u64) -> ReplicaHeartbeat {
    ReplicaHeartbeat {
        cluster: "east".into(),
        broker_name: "a".into(),
        // As large as real ones.
        id: ReplicaId(u64::MAX - 10 + id),
        incarnation: u64::MAX - id,
        address: format!("h{id}.invalid:1"),
        ha_address: format!("h{id}.invalid:2"),
        is_whole: true,
        min_in_sync: 2,
        timeout_millis: 1800,
        ..ReplicaHeartbeat::default()
    }
}

pub async fn send(address: &str, pulse: &ReplicaHeartbeat) -> Result<HeartbeatResponse, Error> {
    send_on(&mut None, address, pulse).await
}

/// Keeps the connection as a broker does, since its close would be taken for death.
pub async fn send_on(
    line: &mut Option<Connection>,
    address: &str,
    pulse: &ReplicaHeartbeat,
) -> Result<HeartbeatResponse, Error> {
    let connection = match line.take().filter(|connection| !connection.is_closed()) {
        Some(connection) => connection,
        None => Dialer::default().connect(address).await?,
    };
    let request = Command::request(request::PULSE).with_body(body::encode(pulse));
    let answer = line.insert(connection).call(&request, PATIENCE).await?;
    Ok(body::decode(&answer.body)?)
}

/// Pulses every address of the rig until it is dropped.
pub struct Replica {
    pub id: ReplicaId,
    pulse: watch::Sender<ReplicaHeartbeat>,
    newest: watch::Sender<SyncStateSet>,
    _tasks: JoinSet<()>,
}

impl Replica {
    pub fn start(rig: &Rig, id: u64) -> Self {
        let (pulse, newest) = (watch::Sender::new(pulse(id)), watch::Sender::default());
        let mut _tasks = JoinSet::new();
        for address in rig.addresses.clone() {
            let (mut pulses, newest): (_, watch::Sender<SyncStateSet>) =
                (pulse.subscribe(), newest.clone());
            _tasks.spawn(async move {
                let mut line = None;
                loop {
                    let pulse = pulses.borrow_and_update().clone();
                    if let Ok(HeartbeatResponse { sync_state_set: Some(roster), .. }) =
                        send_on(&mut line, &address, &pulse).await
                        && roster.version > newest.borrow().version
                    {
                        newest.send_replace(roster);
                    }
                    timeout(Duration::from_millis(200), pulses.changed()).await.ok();
                }
            });
        }
        let id = pulse.borrow().id;
        Self { id, pulse, newest, _tasks }
    }

    pub async fn sees(&self, holds: impl Fn(&SyncStateSet) -> bool) -> SyncStateSet {
        let mut newest = self.newest.subscribe();
        let seen = newest.wait_for(|roster| roster.version > 0 && holds(roster));
        timeout(PATIENCE, seen).await.expect("the roster never came").unwrap().clone()
    }

    pub async fn propose(&self, change: Change) -> SyncStateSet {
        let version = self.newest.borrow().version;
        self.pulse.send_modify(|pulse| pulse.proposal = Some(Proposal { version, change }));
        self.sees(|roster| roster.version > version).await
    }
}

pub async fn eventually<T>(what: &str, probe: impl AsyncFn() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
