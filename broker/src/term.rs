//! One opening of the store, in one role, with the threads and the control plane that serve it.
//!
//! A change of role ends the term and begins another. So a new master loads its locks, leases and
//! timers by the same code as a broker that has just been started.

use std::fs::File;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use ringmq_client::{NameServers, Registrar};
use ringmq_cluster::replicas::{ReplicaReport, ReplicationMode};
use ringmq_config::Cores;
use ringmq_config::{BrokerConfig, FlushDiskType, StorageClass};
use ringmq_remoting::send::{SendContext, max_encoded_bytes};
use ringmq_store::{Class, Flush, LogId, OsDisk, SEGMENTS_IN_LOG, StoreOptions, lock_folders};
use ringmq_tuning::Plan;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, LocalSet, spawn_local};

use crate::catalog::{Catalog, Editor, Place};
use crate::control::{Control, Janitor, Locks, LogSite};
use crate::disk_watch::{DiskWatch, Writes};
use crate::mail::Waiter;
use crate::node::Notice;
use crate::quota::Quotas;
use crate::settings::Settings;
use crate::shared::Shared;
use crate::threads::{self, Threads};
use crate::warden::Warden;
use crate::{StartError, StopError, backend, control, host};

pub(crate) type Store = ringmq_store::Store<OsDisk, Waiter>;

/// What a broker holds for as long as it runs.
pub(crate) struct Premises {
    pub config: BrokerConfig,
    pub plan: Plan,
    pub options: StoreOptions,
    memory: u64,
    memory_budget: usize,
    max_connections: usize,
    send_context: SendContext,
    listeners: Vec<TcpListener>,
    locks: Arc<[File]>,
}

/// How a term reaches what outlasts it.
#[derive(Clone)]
pub(crate) struct Ties {
    pub settings: Rc<Settings>,
    pub warden: Arc<Warden>,
    pub registrar: Registrar,
    pub name_servers: NameServers,
    pub notices: mpsc::UnboundedSender<Notice>,
    pub report: watch::Receiver<ReplicaReport>,
    pub disks: DiskWatch,
}

pub(crate) struct Term {
    pub shared: Arc<Shared>,
    /// The queues of deleted topics that their logs have not yet dropped.
    pub deleted: Vec<Place>,
    threads: Threads,
    control: JoinHandle<()>,
}

impl Premises {
    /// What can be refused without touching the store comes first.
    pub(crate) fn take(config: BrokerConfig) -> Result<(Self, Option<TcpListener>), StartError> {
        let host::Share { plan, memory, memory_budget } = host::share(&config)?;
        let max_connections = host::connection_limit(&config);
        backend::check(config.io_backend)?;
        let send_context = SendContext::new(
            &config.broker_cluster_name,
            &config.region_id,
            config.trace_on,
            host::advertised_address(&config)?,
            config.max_message_size,
        );
        let listeners = host::listen(&config)?;
        let for_replicas = host::listen_for_replicas(&config)?;
        let folders =
            [&config.store_path_root_dir].into_iter().chain(&config.store_path_commit_log);
        let locks = lock_folders(folders.map(AsRef::as_ref))?.into();
        host::check_write_mode(&config)?;
        let options = store_options(&config, &plan)?;
        let taken = Self {
            config,
            plan,
            options,
            memory,
            memory_budget,
            max_connections,
            send_context,
            listeners,
            locks,
        };
        Ok((taken, for_replicas))
    }

    pub(crate) fn max_connections(&self) -> usize {
        self.max_connections
    }
}

impl Term {
    /// It takes no clients until its workers are told to. It must run in a `LocalSet`.
    pub(crate) fn begin(
        premises: &Premises,
        ties: Ties,
        mut store: Store,
        mode: ReplicationMode,
    ) -> Result<Self, StartError> {
        let Premises { config, options, .. } = premises;
        let is_copy = store.catalog.is_copy();
        check_limits(config, &store, SEGMENTS_IN_LOG * options.smallest_segment())?;
        let (editor, mut catalog, deleted) = match is_copy {
            true => (Editor::default(), Catalog::copied(&store, config), Vec::new()),
            false => Editor::load(&mut store, config)?,
        };
        let locked = store.logs.iter().map(|open| &open.log).filter(|_| !is_copy);
        let queue_locks = Locks::recover(locked, Instant::now());
        queue_locks.groups().for_each(|group| catalog.set_holds_locks(group, true));

        ties.warden.renew_rules(config, &catalog);
        let (control_sender, events) = mpsc::unbounded_channel();
        let sites = sites(&store);
        let shared = Arc::new(Shared {
            send_context: premises.send_context.clone(),
            warden: Arc::clone(&ties.warden),
            quotas: ArcSwap::from_pointee(Quotas::default().renewed(&catalog)),
            catalog: Arc::new(ArcSwap::from_pointee(catalog)),
            threads: threads::describe(&premises.plan.cpus())?,
            control: control_sender,
            node: ties.notices.clone(),
            max_connections: premises.max_connections,
            returning: Default::default(),
            in_memory_bytes: host::in_memory_bytes(config, premises.memory, store.logs.len()),
            message_logs: store.logs.len(),
            config: config.clone(),
            live: Arc::clone(&ties.settings.running),
            started: ringmq_store::Now::read(),
            pins_threads: !premises.plan.floats,
            memory_budget: premises.memory_budget,
            is_copy,
            mode,
            report: ties.report.clone(),
            replica_full: watch::Sender::default(),
            writes: sites.iter().map(|site| (site.id, Writes::default())).collect(),
        });
        ties.disks
            .watch_logs(sites.iter().map(|site| (site.folder, shared.writes[&site.id].clone())));
        let janitor = Janitor::new(Arc::clone(&shared), sites)?;
        let logs = store.logs.into_iter().map(|open| open.log).chain([store.catalog]);
        let logs = logs.map(|mut log| {
            match mode {
                ReplicationMode::Controller => log.await_confirmations(true),
                ReplicationMode::Sync if !is_copy => log.await_confirmations(false),
                // Until the node has compared it with its master's.
                _ => log.withhold_reads(is_copy),
            }
            log
        });
        let listeners = premises.listeners.iter().map(TcpListener::try_clone);
        let listeners = listeners.collect::<Result<_, _>>();
        let listeners = listeners.map_err(StartError::system("share a port"))?;
        let threads = Threads::start(&shared, logs, listeners, Arc::clone(&premises.locks))?;
        let control = Control::new(Arc::clone(&shared), ties, editor, janitor, queue_locks);
        // A set of its own, so that all of its tasks end together.
        let tasks = LocalSet::new();
        tasks.spawn_local(Rc::new(control).run(events));
        Ok(Self { shared, deleted, threads, control: spawn_local(tasks) })
    }

    /// Nobody need wait for it: if a crash comes first, the next start does it again.
    pub(crate) fn drop_deleted_queues(&mut self) {
        control::drop_queues(&self.shared, &std::mem::take(&mut self.deleted));
    }

    /// Finishes the requests in flight and syncs the store. If it `is_reopened`, this also waits
    /// for the chores that are still under way.
    pub(crate) async fn end(self, is_reopened: bool) -> Result<(), StopError> {
        let outcome = self.threads.stop(is_reopened).await;
        self.control.abort();
        let _ = self.control.await;
        outcome
    }
}

pub(crate) fn store_options(
    config: &BrokerConfig,
    plan: &Plan,
) -> Result<StoreOptions, StartError> {
    // Spares must be small beside the disk too, or a round of them would leap its marks.
    let disk_share = host::smallest_disk(&config.store_path_commit_log)? / 4;
    let room = config.max_store_bytes.map_or(disk_share, |max| max.min(disk_share));
    let room = room / config.storage_classes.len() as u64;
    let classes = config.storage_classes.iter().map(|class| Class {
        name: class.name.clone(),
        flush: match class.flush_disk_type {
            FlushDiskType::Sync => Flush::Sync,
            FlushDiskType::Async => Flush::Async(config.tuning.flush_interval),
        },
        max_bytes: Some(class.max_bytes.map_or(room, |max| max.min(room))),
    });
    let random = getrandom::u64().map_err(std::io::Error::from);
    Ok(StoreOptions {
        root: config.store_path_root_dir.clone(),
        log_folders: config.store_path_commit_log.clone(),
        classes: classes.collect(),
        logs_per_class: config.log_count,
        threads: if config.broker_cores == Cores::Auto { plan.logs } else { plan.seats.len() },
        largest_segment: config.mapped_file_size_commit_log,
        largest_append: max_encoded_bytes(config.max_message_size),
        index_keys: config.message_index_enable,
        fresh_id: random.map_err(StartError::system("draw a random number"))?,
    })
}

/// Under a smaller limit, messages would be deleted as soon as they were stored.
fn check_limits(config: &BrokerConfig, store: &Store, log_bytes: u64) -> Result<(), StartError> {
    let of_class = |(place, class): (usize, &StorageClass)| {
        let logs = store.logs.iter().filter(|log| log.class == place).count();
        (format!("storageClass.{}.maxBytes", class.name), class.max_bytes, logs)
    };
    let whole = ("maxStoreBytes".to_owned(), config.max_store_bytes, store.logs.len());
    for (key, limit, logs) in
        [whole].into_iter().chain(config.storage_classes.iter().enumerate().map(of_class))
    {
        let needed = logs as u64 * log_bytes;
        if limit.is_some_and(|limit| limit < needed) {
            return Err(StartError::LimitTooSmall { key, logs, mib: needed.div_ceil(1 << 20) });
        }
    }
    Ok(())
}

fn sites(store: &Store) -> Vec<LogSite> {
    let catalog = LogSite {
        id: LogId::CATALOG,
        class: None,
        folder: store.catalog_folder,
        segments: store.catalog.summary(),
    };
    let site = |open: &ringmq_store::OpenLog<_, _>| LogSite {
        id: open.log.id(),
        class: Some(open.class),
        folder: open.folder,
        segments: open.log.summary(),
    };
    store.logs.iter().map(site).chain([catalog]).collect()
}
