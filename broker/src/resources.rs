//! What a broker takes at its start and holds for as long as it runs.

use std::fs::File;
use std::net::TcpListener;
use std::sync::Arc;

use ringmq_config::{BrokerConfig, Cores, FlushDiskType, StorageClass};
use ringmq_control::Store;
use ringmq_net::Protocol;
use ringmq_remoting::send::max_encoded_bytes;
use ringmq_store::{Class, DirectWrites, Flush, SEGMENTS_IN_LOG, StoreOptions, lock_folders};
use ringmq_tuning::Plan;

use crate::{StartError, backend, host};

pub(crate) struct Resources {
    pub config: BrokerConfig,
    pub plan: Plan,
    pub options: StoreOptions,
    pub direct_writes: DirectWrites,
    /// The memory that the broker may use, with the page cache.
    pub memory: u64,
    pub memory_budget: usize,
    pub max_connections: usize,
    /// The address in records and offset ids.
    pub store_host: std::net::SocketAddr,
    pub listeners: Vec<(TcpListener, Protocol)>,
    /// The locks on the store's folders.
    pub locks: Arc<[File]>,
}

impl Resources {
    /// Also returns the listener for replicas. What can be refused without touching the store
    /// comes first.
    pub(crate) fn take(config: BrokerConfig) -> Result<(Self, Option<TcpListener>), StartError> {
        let host::Share { plan, memory, memory_budget } = host::share(&config)?;
        let max_connections = host::connection_limit(&config);
        backend::check(config.io_backend)?;
        let store_host = host::advertised_address(&config)?;
        let listeners = host::listen(&config)?;
        let for_replicas = host::listen_for_replicas(&config)?;
        let folders =
            [&config.store_path_root_dir].into_iter().chain(&config.store_path_commit_log);
        let locks = lock_folders(folders.map(AsRef::as_ref))?.into();
        let direct_writes = host::direct_writes(&config, &plan)?;
        let options = planned_store_options(&config, &plan)?;
        let taken = Self {
            config,
            plan,
            options,
            direct_writes,
            memory,
            memory_budget,
            max_connections,
            store_host,
            listeners,
            locks,
        };
        Ok((taken, for_replicas))
    }
}

/// The options that a broker would open its store with. The folders of `storePathCommitLog` must
/// exist.
pub fn store_options(config: &BrokerConfig) -> Result<StoreOptions, StartError> {
    planned_store_options(config, &host::share(config)?.plan)
}

fn planned_store_options(config: &BrokerConfig, plan: &Plan) -> Result<StoreOptions, StartError> {
    // Spares must be small beside the disk too, or a round of them would leap its thresholds.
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
pub(crate) fn check_limits(resources: &Resources, store: &Store) -> Result<(), StartError> {
    let config = &resources.config;
    let log_bytes = SEGMENTS_IN_LOG * resources.options.smallest_segment();
    let of_class = |(index, class): (usize, &StorageClass)| {
        let logs = store.logs.iter().filter(|log| log.class == index).count();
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
