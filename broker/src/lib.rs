//! The broker: a pinned data thread for each core, and a control plane beside them.
//!
//! `docs/architecture.md` explains how the parts fit.

mod catalog;
mod chores;
mod control;
mod counters;
mod deferral;
mod error;
mod filter;
mod host;
mod mail;
mod notes;
mod rejection;
mod shared;
mod threads;
mod throttle;
mod worker;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
pub use error::{StartError, StopError};
use ringmq_client::Registrar;
use ringmq_config::{BrokerConfig, FlushDiskType, StorageClass};
use ringmq_protocol::send::SendContext;
use ringmq_store::{
    Class, Flush, LogId, Now, OsDisk, SEGMENTS_IN_LOG, Store, StoreOptions, lock_folders,
};
use tokio::sync::mpsc;
use tokio::task::LocalSet;

use crate::catalog::Editor;
use crate::control::{Control, Event, Janitor, Locks, LogSite};
use crate::shared::Shared;
use crate::threads::Threads;

/// A broker whose data threads are running. It answers control requests, such as
/// heartbeats, only inside [`Broker::run`].
pub struct Broker {
    threads: Threads,
    control: Control,
    events: mpsc::UnboundedReceiver<Event>,
    registrar: Registrar,
}

impl Broker {
    /// Recovers the store, starts the data threads and registers with the name
    /// servers. It blocks the calling thread while the store recovers.
    pub async fn start(config: BrokerConfig) -> Result<Self, StartError> {
        // What can be refused without touching the store comes first.
        let cpus = host::cpus(&config)?;
        let max_connections = host::connection_limit(&config);
        threads::probe_io_uring()?;
        let send_context = SendContext::new(
            &config.broker_cluster_name,
            &config.region_id,
            config.trace_on,
            host::advertised_address(&config)?,
            config.max_message_size,
        );
        let listeners = host::listen(&config)?;

        let folders =
            [&config.store_path_root_dir].into_iter().chain(&config.store_path_commit_log);
        let locks = lock_folders(folders.map(AsRef::as_ref))?;
        let options = store_options(&config, cpus.len(), &send_context)?;
        let mut store = Store::open(&OsDisk::ReadWrite, &options, Now::read())?;
        check_limits(&config, &store, SEGMENTS_IN_LOG * options.smallest_segment())?;
        let (editor, mut catalog, deleted) = Editor::load(&mut store, &config)?;
        let queue_locks = Locks::recover(store.logs.iter().map(|open| &open.log), Instant::now());
        queue_locks.groups().for_each(|group| catalog.set_holds_locks(group, true));

        let (control_sender, events) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            send_context,
            catalog: Arc::new(ArcSwap::from_pointee(catalog)),
            threads: threads::describe(&cpus)?,
            control: control_sender,
            max_connections,
            returning: Default::default(),
            in_memory_bytes: host::in_memory_bytes(&config, store.logs.len()),
            config,
        });
        control::drop_queues(&shared, &deleted);
        let janitor = Janitor::new(Arc::clone(&shared), sites(&store))?;
        let logs = store.logs.into_iter().map(|open| open.log).chain([store.catalog]);
        let threads = Threads::start(&shared, logs, listeners, locks)?;
        let (registrar, name_servers) =
            control::register(&shared.config, &shared.catalog.load_full()).await;
        let control =
            Control::new(shared, registrar.clone(), name_servers, editor, janitor, queue_locks);
        Ok(Self { threads, control, events, registrar })
    }

    /// The CPU of each data thread.
    pub fn cpus(&self) -> Vec<usize> {
        self.threads.cpus()
    }

    /// Serves until `shutdown` completes. Then it leaves the routes, finishes the
    /// requests in flight and syncs the store, in that order.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), StopError> {
        let tasks = LocalSet::new();
        tasks.spawn_local(Rc::new(self.control).run(self.events));
        let stop = async {
            shutdown.await;
            self.registrar.unregister().await;
            self.threads.stop().await
        };
        tasks.run_until(stop).await
    }
}

fn store_options(
    config: &BrokerConfig,
    threads: usize,
    send_context: &SendContext,
) -> Result<StoreOptions, StartError> {
    // Spares must be small beside the disk too, or a round of them would leap its marks.
    let disk_share = host::smallest_disk(&config.store_path_commit_log)? / 4;
    let room = config.max_store_bytes.map_or(disk_share, |max| max.min(disk_share));
    let room = room / config.storage_classes.len() as u64;
    let classes = config.storage_classes.iter().map(|class| Class {
        name: class.name.clone(),
        flush: match class.flush_disk_type {
            FlushDiskType::Sync => Flush::Sync,
            FlushDiskType::Async => Flush::Async(config.flush_interval_commit_log),
        },
        max_bytes: Some(class.max_bytes.map_or(room, |max| max.min(room))),
    });
    let random = getrandom::u64().map_err(std::io::Error::from);
    Ok(StoreOptions {
        root: config.store_path_root_dir.clone(),
        log_folders: config.store_path_commit_log.clone(),
        classes: classes.collect(),
        logs_per_class: config.log_count,
        threads,
        largest_segment: config.mapped_file_size_commit_log,
        largest_append: send_context.max_encoded_bytes(),
        index_keys: config.message_index_enable,
        fresh_id: random.map_err(StartError::system("draw a random number"))?,
    })
}

/// Under a smaller limit, messages would be deleted as soon as they were stored.
fn check_limits<W>(
    config: &BrokerConfig,
    store: &Store<OsDisk, W>,
    log_bytes: u64,
) -> Result<(), StartError> {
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

fn sites<W>(store: &Store<OsDisk, W>) -> Vec<LogSite> {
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
