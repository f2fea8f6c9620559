//! What this broker has lately heard of the others. None of it is stored, but it outlasts a change
//! of role.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ringmq_cluster::catalog::{BrokerGroup, ClusterCatalog, Head};
use ringmq_cluster::replicas::ReplicaId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::cluster_view::{Endpoint, GroupView, Members, NodeView};

pub(super) const MAX_PEERS: usize = 1024;

/// What a broker tells every other of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Status {
    pub cluster: String,
    pub broker_name: String,
    /// 0 on a slave that has copied nothing yet.
    pub store_id: u64,
    pub replica: ReplicaId,
    pub address: String,
    pub is_master: bool,
    pub epoch: u32,
    /// Of a master: the addresses of the replicas that are in sync with it.
    pub in_sync: Vec<String>,
    /// How many replicas have a message before it is acknowledged. `None` is 2, if there are two.
    pub min_in_sync: Option<usize>,
    /// Its role lets it write.
    pub can_write: bool,
    /// `brokerPermission` keeps producers away.
    pub is_drained: bool,
    /// By network.
    pub endpoints: [Option<Endpoint>; 2],
    /// Of its copy of the catalog, or of the catalog that it is about to store.
    pub head: Option<Head>,
}

/// A status on its way. Two from one broker can overtake each other on different connections.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stamped {
    process: u64,
    sequence: u64,
    pub status: Status,
}

struct Peer {
    last: Stamped,
    /// `None` while it is down.
    heard: Option<Instant>,
}

pub struct Peers {
    process: u64,
    sequence: Cell<u64>,
    pub(super) own: watch::Sender<Status>,
    /// Every broker that could be found has been called, in this store session or an earlier one.
    pub(super) are_known: Cell<bool>,
    /// By address.
    others: RefCell<BTreeMap<String, Peer>>,
    /// Marks every change to a status, this broker's too, and to who is up.
    pub(super) changes: watch::Sender<()>,
}

impl Default for Peers {
    fn default() -> Self {
        let (sequence, own, are_known, others, changes) = Default::default();
        Self { process: fastrand::u64(..), sequence, own, are_known, others, changes }
    }
}

impl Status {
    pub fn serves_kafka(&self) -> bool {
        self.endpoints.iter().any(Option::is_some)
    }
}

impl Peers {
    pub(super) fn set_own(&self, status: Status) {
        if *self.own.borrow() != status {
            self.own.send_replace(status);
            self.changes.send_replace(());
        }
    }

    pub(super) fn stamp_own(&self) -> Stamped {
        self.sequence.set(self.sequence.get() + 1);
        let status = self.own.borrow().clone();
        Stamped { process: self.process, sequence: self.sequence.get(), status }
    }

    /// Whether the status is that of another broker of this cluster.
    pub(super) fn hear(&self, stamped: Stamped, now: Instant) -> bool {
        let (mut others, address) = (self.others.borrow_mut(), stamped.status.address.clone());
        let own = self.own.borrow();
        let is_full = others.len() >= MAX_PEERS && !others.contains_key(&address);
        if stamped.status.cluster != own.cluster || address == own.address || is_full {
            return false;
        }
        let known = others.get(&address);
        let is_newer =
            |it: &Peer| it.last.process != stamped.process || it.last.sequence < stamped.sequence;
        if known.is_none_or(is_newer) {
            if known.is_none_or(|it| it.heard.is_none() || it.last.status != stamped.status) {
                self.changes.send_replace(());
            }
            others.insert(address, Peer { last: stamped, heard: Some(now) });
        }
        true
    }

    pub(super) fn set_down(&self, address: &str) {
        if self.others.borrow_mut().get_mut(address).and_then(|it| it.heard.take()).is_some() {
            self.changes.send_replace(());
        }
    }

    /// Takes a broker for down if it has been silent for so long.
    pub(super) fn expire(&self, address: &str, silence: Duration) {
        let heard = self.others.borrow().get(address).and_then(|it| it.heard);
        if heard.is_some_and(|heard| heard.elapsed() > silence) {
            self.set_down(address);
        }
    }

    /// Forgets a broker, unless it is up.
    pub(super) fn forget(&self, address: &str) -> bool {
        let mut others = self.others.borrow_mut();
        let is_down = others.get(address).is_none_or(|it| it.heard.is_none());
        if is_down {
            others.remove(address);
        }
        is_down
    }

    pub(super) fn addresses(&self) -> Vec<String> {
        self.others.borrow().keys().cloned().collect()
    }

    /// The brokers that are up, with this one.
    pub(super) fn up(&self) -> Vec<Status> {
        let others = self.others.borrow();
        let others =
            others.values().filter(|it| it.heard.is_some()).map(|it| it.last.status.clone());
        others.chain([self.own.borrow().clone()]).collect()
    }

    /// The addresses of the other replicas of this broker's group that are up.
    pub(crate) fn replicas(&self) -> Vec<String> {
        let own = self.own.borrow().clone();
        let is_replica =
            |it: &Status| it.broker_name == own.broker_name && it.address != own.address;
        self.up().into_iter().filter(is_replica).map(|it| it.address).collect()
    }

    /// The address of a group's master, which may be this broker.
    pub(super) fn master(&self, broker_name: &str) -> Option<String> {
        let (others, own) = (self.others.borrow(), self.own.borrow());
        let others = others.values().filter(|it| it.heard.is_some()).map(|it| &it.last.status);
        master_among(others.chain([&*own]), broker_name).map(|it| it.address.clone())
    }

    pub(super) fn members(&self, catalog: &ClusterCatalog) -> Members {
        let Some(head) = &catalog.head else { return Members::default() };
        let (mut up, own) = (self.up(), self.own.borrow());
        // One with another catalog has other numbers for nodes and partitions.
        up.retain(|it| it.head.as_ref().is_none_or(|it| it.id == head.id));
        let own_group = catalog.groups.get(&own.broker_name);
        Members {
            cluster_id: Some(head.id),
            coordinator: head.coordinator.clone(),
            own_node: own_group
                .and_then(|it| it.node_of(own.replica, &own.address))
                .map(|it| it.id),
            groups: catalog.groups.iter().map(|(name, it)| group_view(name, it, &up)).collect(),
        }
    }
}

/// A master that has been replaced may not know it yet.
pub(super) fn master_among<'a>(
    statuses: impl IntoIterator<Item = &'a Status>,
    broker_name: &str,
) -> Option<&'a Status> {
    let masters = statuses.into_iter().filter(|it| it.is_master && it.broker_name == broker_name);
    masters.max_by_key(|it| it.epoch)
}

fn group_view(name: &str, group: &BrokerGroup, up: &[Status]) -> GroupView {
    let master = master_among(up, name);
    let up = Vec::from_iter(up.iter().filter(|it| it.broker_name == name));
    let id_of = |status: &Status| group.node_of(status.replica, &status.address).map(|it| it.id);
    let leader = master.and_then(id_of);
    let nodes = group.nodes.iter().map(|node| {
        let status = up.iter().find(|it| id_of(it) == Some(node.id));
        let follows = master.is_some_and(|it| it.in_sync.contains(&node.address));
        NodeView {
            id: node.id,
            is_up: status.is_some(),
            is_in_sync: follows || leader == Some(node.id),
            endpoints: status.map(|it| it.endpoints.clone()).unwrap_or_default(),
        }
    });
    GroupView {
        name: name.into(),
        number: group.number,
        leader,
        epoch: master.map(|it| it.epoch),
        is_drained: master.is_some_and(|it| it.is_drained),
        min_in_sync: master
            .or(up.first().copied())
            .map(|it| it.min_in_sync.unwrap_or(group.nodes.len().min(2))),
        consumer_slots: group.consumer_slots,
        nodes: nodes.collect(),
    }
}
