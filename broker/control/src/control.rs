//! The parts of the control plane, and the loops that keep them going.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_client::{NameServers, Registrar};
use ringmq_cluster::catalog::ClusterCatalog;
use ringmq_engine::ShardId;
use ringmq_net::ConnectionId;
use ringmq_reactor::FileRange;
use ringmq_store::{AppendError, ChangedRow};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, interval_at};

use crate::archive::Archives;
use crate::catalog::{CatalogWriter, Editor};
use crate::catalog_index::CatalogIndex;
use crate::cluster::{Cluster, Peers};
use crate::cluster_view::ViewWriter;
use crate::copies::Copies;
use crate::damage::Damage;
use crate::front_end::FrontEnds;
use crate::held::HeldMessages;
use crate::lookups::Lookups;
use crate::metering::Metering;
use crate::offsets::Offsets;
use crate::policy::Policy;
use crate::queues::Queues;
use crate::quotas::QuotaUsage;
use crate::reschedule;
use crate::retention::Retention;
use crate::settings::Settings;
use crate::shared::Shared;
use crate::stats::Stats;
use crate::thread::ThreadCommand;
use crate::transactions::Transactions;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// What other threads tell the control plane.
pub enum Event {
    LogFailed(AppendError),
    /// The connection sends nothing until these bytes have been read from the disk and verified.
    Evicted {
        shard: ShardId,
        connection: ConnectionId,
        ranges: Vec<FileRange>,
    },
    /// On a slave: rows of log 0 that have changed.
    Rows(Vec<ChangedRow>),
    /// From the HTTP server.
    Question(ringmq_http::Question),
}

/// What a [`Control`] is made from.
pub struct Parts {
    pub shared: Arc<Shared>,
    pub settings: Rc<Settings>,
    pub registrar: Registrar,
    pub name_servers: NameServers,
    pub peers: Rc<Peers>,
    pub cluster_catalog: ClusterCatalog,
    pub store_id: u64,
    pub editor: Editor,
    pub retention: Retention,
    /// The address in the offset ids of the copies that it stores.
    pub store_host: SocketAddr,
}

/// The control plane of one store session.
pub struct Control {
    pub shared: Arc<Shared>,
    pub settings: Rc<Settings>,
    pub catalog: Rc<CatalogWriter>,
    pub cluster: Cluster,
    pub index: Rc<CatalogIndex>,
    pub policy: Policy,
    pub quotas: Rc<QuotaUsage>,
    pub queues: Rc<Queues>,
    pub offsets: Rc<Offsets>,
    pub lookups: Rc<Lookups>,
    pub held: HeldMessages,
    pub damage: Rc<Damage>,
    pub copies: Rc<Copies>,
    pub transactions: Rc<Transactions>,
    pub retention: Rc<Retention>,
    pub metering: Rc<Metering>,
    pub stats: Stats,
    pub front_ends: Rc<FrontEnds>,
    registrar: Registrar,
}

impl Control {
    pub fn new(parts: Parts) -> Self {
        let Parts { shared, settings, registrar, editor, retention, store_host, .. } = parts;
        let front_ends = Rc::new(FrontEnds::default());
        let snapshots = (shared.cluster.clone(), shared.catalog.clone());
        let store = (parts.store_id, shared.is_copy);
        let view =
            Rc::new(ViewWriter::new(snapshots, &shared.config, store, parts.cluster_catalog));
        let index = Rc::new(CatalogIndex::new(&shared.catalog()));
        let queues = Rc::new(Queues::new(&shared, &index));
        let offsets = Rc::new(Offsets::new(&shared, &index, &queues, &front_ends));
        let catalog =
            Rc::new(CatalogWriter::new(&shared, &index, &registrar, &offsets, &view, editor));
        let lookups = Rc::new(Lookups::new(&shared, &index, &queues, store_host));
        let copies = Rc::new(Copies::new(&shared, &catalog, store_host));
        let retention = Rc::new(retention);
        let (local, peers) = ((&catalog, &queues), Rc::clone(&parts.peers));
        let cluster = Cluster::new(&shared, view, local, peers, (&registrar, &parts.name_servers));
        let stats = Stats {
            archives: Archives::new(&shared, &retention, (&cluster.calls, &parts.peers)),
            shared: Arc::clone(&shared),
            index: Rc::clone(&index),
            queues: Rc::clone(&queues),
            metering: Rc::new(Metering::new(&shared, &index)),
            retention,
            damage: Rc::new(Damage::new(&shared, &index)),
            quotas: Rc::new(QuotaUsage::new(&shared, &index, &queues)),
            transactions: Rc::new(Transactions::new(&shared, &copies)),
            front_ends: Rc::clone(&front_ends),
            scanning: Default::default(),
        };
        Self {
            cluster,
            policy: Policy::new(&shared, &catalog),
            held: HeldMessages::new(&lookups),
            quotas: Rc::clone(&stats.quotas),
            damage: Rc::clone(&stats.damage),
            transactions: Rc::clone(&stats.transactions),
            retention: Rc::clone(&stats.retention),
            metering: Rc::clone(&stats.metering),
            shared,
            settings,
            catalog,
            index,
            queues,
            offsets,
            lookups,
            copies,
            stats,
            front_ends,
            registrar,
        }
    }

    /// Serves until it is dropped. It must run in a `LocalSet`.
    pub async fn run(self: Rc<Self>, mut events: mpsc::UnboundedReceiver<Event>) {
        let serve = async {
            while let Some(event) = events.recv().await {
                Rc::clone(&self).handle(event);
            }
        };
        tokio::join!(
            serve,
            self.retention.run(),
            self.stats.archives.run(),
            reschedule::run(&self.shared, &self.retention, &self.held),
            self.keep_sampling(),
            self.follow_settings(),
            self.policy.follow(),
            self.cluster.run(),
        );
    }

    fn handle(self: Rc<Self>, event: Event) {
        match event {
            Event::LogFailed(failure) => self.retention.stop_all_writes(failure),
            Event::Evicted { shard, connection, ranges } => {
                spawn_local(async move {
                    let outcome = self.lookups.verify_evicted(ranges).await;
                    self.shared
                        .thread(shard)
                        .send(ThreadCommand::OutputVerified(connection, outcome));
                });
            }
            Event::Rows(rows) => {
                self.catalog.copy_rows(&rows);
                self.cluster.copy_rows(&rows);
                self.policy.notice_rows(&rows);
            }
            Event::Question(question) => {
                spawn_local(async move { self.stats.answer(question).await });
            }
        }
    }

    async fn keep_sampling(&self) {
        let first = self.shared.started.instant + SAMPLE_EVERY;
        let mut ticks = interval_at(first.into(), SAMPLE_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            self.metering.sample().await;
            self.quotas.sample().await;
        }
    }

    async fn follow_settings(&self) {
        let mut changes = self.settings.has_changed.subscribe();
        loop {
            self.apply_settings().await;
            let _ = changes.changed().await;
        }
    }

    /// Ends once the data threads and the name servers have the live settings.
    pub async fn apply_settings(&self) {
        self.shared.tell_all(|| ThreadCommand::Reconfigure).await;
        self.cluster.refresh();
        let permission = self.shared.live().broker_permission;
        self.registrar.set_permission(permission, || self.shared.catalog().routes()).await;
    }
}
