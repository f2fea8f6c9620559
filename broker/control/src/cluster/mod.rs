//! This broker as a part of its cluster: who else is up, calls to them, and the cluster catalog.
//!
//! The master of one group, the coordinator, changes the catalog. Every other master copies it into
//! its own log 0, and so to its slaves. Only changes to it need the coordinator to be up.

mod admin;
mod calls;
mod choice;
mod coordinator;
mod copy;
mod gossip;
mod peers;
mod reconcile;
mod rules;
mod upkeep;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use calls::Calls;
pub use peers::Peers;
use ringmq_client::{NameServers, Registrar};
use ringmq_cluster::catalog::{CatalogPage, Row, RowKey};
use ringmq_cluster::perm;
use ringmq_config::KafkaNetwork;
use ringmq_store::ChangedRow;
pub use rules::AttributeChanges;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{error, warn};

use self::coordinator::Coordinator;
use self::copy::CatalogCopy;
use self::gossip::Gossip;
use self::peers::Status;
use self::reconcile::Reconciler;
use self::upkeep::Upkeep;
use crate::catalog::CatalogWriter;
use crate::cluster_view::{Endpoint, ViewWriter};
use crate::queues::Queues;
use crate::shared::Shared;
use ringmq_cluster::replicas::ReplicationMode;

/// How long a question waits for the catalog to show this group's latest topics.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub calls: Rc<Calls>,
    shared: Arc<Shared>,
    view: Rc<ViewWriter>,
    peers: Rc<Peers>,
    upkeep: Upkeep,
}

/// The handlers of calls may own the cluster, so they must go when it stops running.
struct Running<'a>(&'a Calls);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Cluster {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        view: Rc<ViewWriter>,
        local: (&Rc<CatalogWriter>, &Rc<Queues>),
        peers: Rc<Peers>,
        (registrar, name_servers): (&Registrar, &NameServers),
    ) -> Self {
        let calls = Rc::new(Calls::new(shared, &peers, name_servers));
        let gossip = Rc::new(Gossip::new(shared, &peers, name_servers));
        let copy = Rc::new(CatalogCopy::new(shared, &view));
        let coordinator = Rc::new(Coordinator::new(&view, &copy, &peers, &gossip));
        let reconciler = Reconciler::new(shared, &view, local, registrar, name_servers);
        gossip.serve(&calls);
        copy.serve(&calls);
        coordinator.serve(&calls);
        reconciler.serve(&calls);
        let upkeep = Upkeep {
            view: view.clone(),
            peers: peers.clone(),
            calls: calls.clone(),
            gossip,
            copy,
            coordinator,
            reconciler,
            creating: Default::default(),
            is_idle: Default::default(),
        };
        let cluster = Self { calls, shared: shared.clone(), view, peers, upkeep };
        cluster.refresh();
        cluster
    }

    /// Serves until it is dropped.
    pub(crate) async fn run(&self) {
        let _running = Running(&self.calls);
        let upkeep = async {
            if !self.shared.is_copy {
                self.upkeep.run().await;
            }
        };
        tokio::join!(self.keep_refreshing(), self.upkeep.gossip.run(), upkeep);
    }

    /// Marks every change to the view, among others.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.view.changes.subscribe()
    }

    async fn keep_refreshing(&self) {
        let (mut report, mut of_view) = (self.shared.report.clone(), self.changes());
        let (mut of_peers, mut logged) = (self.peers.changes.subscribe(), None);
        loop {
            self.refresh();

            let problem = self.problem();
            if problem != logged {
                problem.iter().for_each(|problem| error!("{problem}"));
                logged = problem;
            }
            loop {
                tokio::select! {
                    // A master renews its report ten times a second, mostly with no news.
                    Ok(()) = report.changed() => self.peers.set_own(self.own_status()),
                    _ = of_view.changed() => break,
                    _ = of_peers.changed() => break,
                }
            }
        }
    }

    /// Takes on this broker's role and settings, and publishes who is up.
    pub(crate) fn refresh(&self) {
        self.peers.set_own(self.own_status());
        let members = self.peers.members(&self.view.catalog());
        self.view.set_members(members);
    }

    fn own_status(&self) -> Status {
        let (config, report) = (&self.shared.config, self.shared.report.borrow());
        let is_master = report.is_leading && !self.shared.is_copy;
        let in_sync = report.replicas.iter().filter(|it| it.is_in_sync);
        let endpoint = |(host, port): (&str, u16)| Endpoint { host: host.into(), port };
        Status {
            cluster: config.broker_cluster_name.clone(),
            broker_name: config.broker_name.clone(),
            store_id: self.view.store_id,
            replica: report.id.unwrap_or_default(),
            address: report.address.clone(),
            is_master,
            epoch: report.epoch,
            in_sync: in_sync.map(|it| it.address.clone()).collect(),
            min_in_sync: match report.mode {
                ReplicationMode::Async => Some(1),
                ReplicationMode::Sync => Some(config.replication.in_sync_replicas.max(2)),
                ReplicationMode::Controller => config.replication.min_in_sync_replicas,
            },
            can_write: is_master && report.write_refusal().is_none(),
            is_drained: !perm::is_writable(self.shared.live.load().broker_permission),
            endpoints: KafkaNetwork::ALL
                .map(|network| config.kafka_endpoint(network).map(endpoint)),
            head: self.view.head().or_else(|| self.upkeep.creating.borrow().clone()),
        }
    }

    /// On a slave: takes the rows that have come from its master.
    pub(crate) fn copy_rows(&self, rows: &[ChangedRow]) {
        let rows = rows.iter().filter_map(|(key, value)| {
            let unusable =
                |why| warn!("the row {:?} is unusable: {why}", String::from_utf8_lossy(key));
            Row::decode(key, value.as_deref())?.map_err(unusable).ok()
        });
        self.view.apply(rows.collect());
    }

    /// What keeps this broker from being one cluster with the others, with the remedy.
    pub fn problem(&self) -> Option<String> {
        choice::conflict(&self.peers.own.borrow(), &self.peers.up())
            .or_else(|| self.upkeep.gossip.problem())
            .or_else(|| self.upkeep.coordinator.problem())
            .or_else(|| {
                rules::name_problem(
                    &self.view.catalog(),
                    &self.peers.up(),
                    &self.peers.own.borrow(),
                )
            })
    }

    /// Waits for `is_done`, which depends on the view or on other brokers. False after `limit`.
    pub async fn wait_until(&self, limit: Duration, is_done: impl Fn() -> bool) -> bool {
        let (mut of_view, mut of_peers) = (self.changes(), self.peers.changes.subscribe());
        let mut is_idle = self.upkeep.is_idle.subscribe();
        let wait = async {
            self.refresh();
            while !is_done() {
                tokio::select! {
                    _ = of_view.changed() => {}
                    _ = of_peers.changed() => {}
                    _ = is_idle.changed() => {}
                }
                self.refresh();
            }
        };
        timeout(limit, wait).await.is_ok()
    }

    /// Waits for a broker that has just started to have a node id, and to know who is up.
    pub async fn until_ready(&self, limit: Duration) -> bool {
        let is_ready = || {
            let has_role = self.shared.is_copy || self.peers.own.borrow().is_master;
            has_role
                && self.peers.are_known.get()
                && self.shared.cluster.load().members.own_node.is_some()
        };
        is_ready() || self.wait_until(limit, is_ready).await
    }

    /// Waits briefly for the catalog to show the latest changes to this group's topics.
    pub async fn settle(&self) {
        let is_settled = || {
            !self.peers.own.borrow().can_write
                || *self.upkeep.is_idle.borrow() && !self.view.has_unchecked()
        };
        if !is_settled() {
            self.wait_until(SETTLE_TIMEOUT, is_settled).await;
        }
    }

    /// The head, the groups, and the rows of the topics that are `visible`: of one, or else of those
    /// after a key.
    pub async fn page(
        &self,
        topic: Option<&str>,
        after: Option<&str>,
        is_visible: impl Fn(&str) -> bool,
    ) -> CatalogPage {
        self.settle().await;
        let (catalog, is_wanted) =
            (self.view.catalog(), |key: &RowKey| key.topic().is_none_or(&is_visible));
        let page = match topic {
            None => copy::page(
                &catalog,
                &after.and_then(RowKey::parse).unwrap_or(RowKey::Head),
                is_wanted,
            ),
            Some(topic) => {
                let groups = catalog.groups.keys().cloned().map(RowKey::Group);
                let own = [RowKey::Deletion(topic.into()), RowKey::Topic(topic.into())];
                let keys = [RowKey::Head].into_iter().chain(groups).chain(own).filter(is_wanted);
                CatalogPage {
                    rows: keys.filter_map(|key| catalog.row(&key)).collect(),
                    ..CatalogPage::default()
                }
            }
        };
        CatalogPage { problem: self.problem(), ..page }
    }
}
