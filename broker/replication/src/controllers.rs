//! What a replica tells the controllers, and what it has heard from them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::{
    Condition, HeartbeatResponse, ReplicaHeartbeat, ReplicaId, Room, SyncStateSet,
};
use ringmq_config::BrokerConfig;
use tokio::sync::watch;

/// For how long after its last answer the controllers' leader counts as present.
const LEADER_TIMEOUT: Duration = Duration::from_secs(2);

/// What the controllers' answers add up to.
#[derive(Clone, Default)]
pub struct ControllerView {
    /// The newest from any controller.
    pub group: Option<SyncStateSet>,
    pub dead: BTreeSet<ReplicaId>,
    pub room: BTreeMap<ReplicaId, Room>,
    /// Why a controller does not answer.
    pub problem: Option<String>,
    leader_at: Option<Instant>,
}

impl ControllerView {
    pub fn has_leader(&self, now: Instant) -> bool {
        self.leader_at.is_some_and(|at| now.saturating_duration_since(at) < LEADER_TIMEOUT)
    }
}

/// The replica's end of its exchange with the controllers.
pub(crate) struct Controllers {
    pub heartbeat: watch::Sender<ReplicaHeartbeat>,
    pub view: watch::Sender<ControllerView>,
}

/// The end that sends the heartbeats, which may be on another thread.
#[derive(Clone)]
pub struct HeartbeatChannel {
    /// To be sent regularly, and at once when it changes. It closes when the replica is dropped.
    pub heartbeat: watch::Receiver<ReplicaHeartbeat>,
    pub view: watch::Sender<ControllerView>,
    pub(crate) reassign: watch::Sender<()>,
}

impl Controllers {
    pub(crate) fn new(config: &BrokerConfig, id: ReplicaId, incarnation: u64) -> Self {
        let heartbeat = watch::Sender::new(ReplicaHeartbeat {
            cluster: config.broker_cluster_name.clone(),
            broker_name: config.broker_name.clone(),
            id,
            incarnation,
            address: config.advertised_addr(),
            ha_address: config.ha_address(),
            condition: Condition::Unfit,
            min_in_sync: config.replication.min_in_sync_replicas.unwrap_or(2),
            timeout_millis: config.replication.heartbeat_timeout.as_millis() as u64,
            ..ReplicaHeartbeat::default()
        });
        Self { heartbeat, view: watch::Sender::default() }
    }

    pub(crate) fn view(&self) -> ControllerView {
        self.view.borrow().clone()
    }

    pub(crate) async fn until(&self, holds: impl FnMut(&ControllerView) -> bool) {
        let _ = self.view.subscribe().wait_for(holds).await;
    }

    /// Edits the heartbeat. A change goes out at once.
    pub(crate) fn tell(&self, change: impl FnOnce(&mut ReplicaHeartbeat)) {
        self.heartbeat.send_if_modified(|heartbeat| {
            let before = heartbeat.clone();
            change(heartbeat);
            *heartbeat != before
        });
    }
}

impl HeartbeatChannel {
    /// Waits until the replica has told of its store. No heartbeat may go before that.
    pub async fn until_started(&mut self) {
        let _ = self.heartbeat.wait_for(|heartbeat| heartbeat.condition != Condition::Unfit).await;
    }

    /// Takes one controller's answer, which may be out of date.
    pub fn hear(
        &self,
        HeartbeatResponse { sync_state_set: group, dead, is_leader, room }: HeartbeatResponse,
        now: Instant,
    ) {
        let rank = |group: &Option<SyncStateSet>| group.as_ref().map(|it| (it.epoch, it.version));
        let is_newer = rank(&group) > rank(&self.view.borrow().group);
        self.view.send_modify(|view| {
            if is_newer {
                view.group = group;
            }
            if is_leader {
                (view.dead, view.room) = (dead, room);
                (view.leader_at, view.problem) = (Some(now), None);
            }
        });
        if is_newer {
            self.reassign.send_replace(());
        }
    }
}
