//! The threads and the control plane that serve one opening of the store, in one role.
//!
//! A change of role stops them and starts others. So a new master loads its locks, leases and
//! timers by the same code as a broker that has just been started.

use std::rc::Rc;
use std::sync::Arc;

use arc_swap::ArcSwap;
use ringmq_client::{NameServers, Registrar};
use ringmq_cluster::replicas::{ReplicaReport, ReplicationMode};
use ringmq_control::catalog::{self, Loaded};
use ringmq_control::security::Security;
use ringmq_control::{Control, DataThread, LogSite, Parts, Retention, Settings, Shared, Store};
use ringmq_engine::QueueRef;
use ringmq_engine::catalog::Catalog;
use ringmq_engine::quota::Quotas;
use ringmq_rocketmq::control::{Clients, Locks, Service};
use ringmq_s3::S3;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, LocalSet, spawn_local};

use crate::disk_watch::{DiskWatch, Writes};
use crate::events::NodeEvent;
use crate::resources::{Resources, check_limits};
use crate::threads::Threads;
use crate::worker::{Context, Handshakes, Mailbox};
use crate::{StartError, StopError, host};
use ringmq_control::cluster::Peers;

/// For each log. With less, its readers would take turns at every block.
const LEAST_ARCHIVE_CACHE_BYTES: u64 = 8 << 20;

/// How a store session reaches what outlasts it.
pub(crate) struct Handles {
    pub settings: Rc<Settings>,
    pub security: Arc<Security>,
    pub registrar: Registrar,
    pub name_servers: NameServers,
    pub peers: Rc<Peers>,
    pub events: mpsc::UnboundedSender<NodeEvent>,
    pub report: watch::Receiver<ReplicaReport>,
    pub disks: DiskWatch,
}

pub(crate) struct SessionThreads {
    pub context: Arc<Context>,
    /// The queues of deleted topics that their logs have not yet dropped.
    deleted: Vec<QueueRef>,
    threads: Threads,
    control: JoinHandle<()>,
    s3: Option<Arc<S3>>,
}

impl SessionThreads {
    /// The threads take no clients until they are told to. It must run in a `LocalSet`.
    pub(crate) fn start(
        resources: &Resources,
        handles: &Handles,
        mut store: Store,
        mode: ReplicationMode,
    ) -> Result<Self, StartError> {
        let config = &resources.config;
        check_limits(resources, &store)?;
        let Loaded { editor, mut catalog, deleted } = catalog::load(&mut store, config)?;
        let cluster_catalog = catalog::load_cluster_catalog(&store)?;
        // A copy that has no id yet has no topics either.
        let store_id = store.id.unwrap_or_default();
        let locks = Locks::recover(&store, &mut catalog);
        handles.security.renew_rules(config, &catalog);

        let sites = LogSite::all(&store);
        let shared = Arc::new(share(resources, handles, &store, catalog, mode)?);
        let (control, control_events) = mpsc::unbounded_channel();
        let (rocketmq, rocketmq_events) =
            ringmq_rocketmq::Context::new(Arc::clone(&shared), resources.store_host);
        let (kafka, kafka_events) = ringmq_kafka::Context::new(Arc::clone(&shared));
        let context = Arc::new(Context {
            shared: Arc::clone(&shared),
            mailboxes: shared.threads.iter().map(|_| Mailbox::new(shared.threads.len())).collect(),
            control,
            node: handles.events.clone(),
            rocketmq,
            kafka,
            max_connections: resources.max_connections,
            in_memory_bytes: host::in_memory_bytes(config, resources.memory, store.logs.len()),
            memory: resources.memory,
            direct_writes: resources.direct_writes,
            store_host: resources.store_host,
            handshakes: Handshakes::start(&shared).map_err(StartError::system("start a thread"))?,
            writes: sites.iter().map(|site| (site.id, Writes::default())).collect(),
        });
        let writes = sites.iter().map(|site| (site.folder, context.writes[&site.id].clone()));
        handles.disks.watch_logs(writes);
        let node = handles.events.clone();
        let retention = Retention::new(Arc::clone(&shared), sites, move |storage| {
            let _ = node.send(NodeEvent::Storage(storage));
        })?;

        let s3 = S3::open(config)?;
        let cache_bytes = config.archive.cache_bytes / store.logs.len().max(1) as u64;
        let cache_bytes = cache_bytes.max(LEAST_ARCHIVE_CACHE_BYTES);
        let logs = store.logs.into_iter().map(|open| open.log).chain([store.catalog]);
        let logs = logs.map(|mut log| {
            log.set_archive(s3.as_ref().map(|s3| s3.bucket(config)), cache_bytes);
            ringmq_replication::apply_mode(&mut log, mode);
            log
        });
        let threads = Threads::start(resources, &context, logs)?;

        let clients = Rc::new(Clients::new(Arc::clone(&shared)));
        let control = Rc::new(Control::new(Parts {
            shared,
            settings: Rc::clone(&handles.settings),
            registrar: handles.registrar.clone(),
            name_servers: handles.name_servers.clone(),
            peers: Rc::clone(&handles.peers),
            cluster_catalog,
            store_id,
            editor,
            retention,

            store_host: resources.store_host,
        }));
        control.front_ends.add(&clients);
        let (name_servers, send) = (handles.name_servers.clone(), context.rocketmq.send.clone());
        let rocketmq = Service::new(Rc::clone(&control), clients, locks, name_servers, send);
        let kafka = ringmq_kafka::control::Service::new(Rc::clone(&control));
        // A set of its own, so that all of its tasks end together.
        let tasks = LocalSet::new();
        tasks.spawn_local(control.run(control_events));
        tasks.spawn_local(rocketmq.run(rocketmq_events));
        tasks.spawn_local(kafka.run(kafka_events));
        Ok(Self { context, deleted, threads, control: spawn_local(tasks), s3 })
    }

    /// Nobody need wait for it: if a crash comes first, the next start does it again.
    pub(crate) fn drop_deleted_queues(&mut self) {
        catalog::drop_queues(&self.context.shared, &std::mem::take(&mut self.deleted));
    }

    /// Finishes the requests in flight and syncs the store. If that `is_reopened`, this also waits
    /// for the logs' tasks that are still under way.
    pub(crate) async fn stop(self, is_reopened: bool) -> Result<(), StopError> {
        // No reader and no task is to wait for the network.
        self.s3.iter().for_each(|s3| s3.close());
        let outcome = self.threads.stop(is_reopened).await;
        self.control.abort();
        let _ = self.control.await;
        outcome
    }
}

fn share(
    resources: &Resources,
    handles: &Handles,
    store: &Store,
    catalog: Catalog,
    mode: ReplicationMode,
) -> Result<Shared, StartError> {
    let threads: Result<_, _> = resources.plan.cpus().into_iter().map(DataThread::new).collect();
    Ok(Shared {
        config: resources.config.clone(),
        live: Arc::clone(&handles.settings.running),
        started: ringmq_store::Now::read(),
        memory_budget: resources.memory_budget,
        quotas: ArcSwap::from_pointee(Quotas::default().renewed(catalog.quota_limits())),
        catalog: Arc::new(ArcSwap::from_pointee(catalog)),
        cluster: Arc::default(),
        security: Arc::clone(&handles.security),
        threads: threads.map_err(StartError::system("create an eventfd"))?,
        pending_deletes: Default::default(),
        message_logs: store.logs.iter().map(|open| open.log.id()).collect(),
        is_copy: store.catalog.is_copy(),
        epoch: store.catalog.epoch(),
        mode,
        report: handles.report.clone(),
        replica_full: watch::Sender::default(),
        draining: watch::Sender::default(),
    })
}
