//! Making a ringmq store out of a stopped store of RocketMQ 4.9 or 5, which is only read.
//!
//! [`Import::scan`] reads the CommitLog once, to learn what is live. [`Import::run`] reads
//! it again to copy that, and then compares the new store's files with the inventory. It blocks.

mod cautions;
mod commit_log;
mod consume_queue;
mod digest;
mod error;
mod files;
mod held;
mod inventory;
mod pops;
mod settings;
mod source;
mod timers;
mod transactions;
mod verify;
mod write;

use std::path::{Path, PathBuf};

pub use error::ImportError;
use inventory::Inventory;
use ringmq_config::BrokerConfig;
use ringmq_control::catalog::NewCatalog;
use ringmq_store::import::Draft;
use source::Source;

type Result<T, E = ImportError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Reading,
    Copying,
    Verifying,
}

/// How far a stage has got, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub stage: Stage,
    pub done: u64,
    pub total: u64,
}

/// Is told of the progress often, and returns whether to go on.
pub type Watcher<'a> = &'a mut dyn FnMut(Progress) -> bool;

/// What the new store will hold.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub topics: u64,
    pub groups: u64,
    pub offsets: u64,
    pub messages: u64,
    /// The size of all messages, held ones included.
    pub bytes: u64,
    /// How many timers, delayed messages and retries are pending.
    pub timers: u64,
    pub transactions: u64,
    /// What stays behind or will differ, in words.
    pub cautions: Vec<String>,
}

pub struct Import<'a> {
    source: Source,
    inventory: Inventory,
    config: &'a BrokerConfig,
}

impl<'a> Import<'a> {
    /// `config` is the new broker's. RocketMQ cannot start on the store while the result is kept.
    pub fn scan(
        root: &Path,
        log_folders: &[PathBuf],
        config: &'a BrokerConfig,
        watcher: Watcher<'_>,
    ) -> Result<Self> {
        let source = Source::open(root, log_folders)?;
        let own = config.store_path_commit_log.iter().chain([&config.store_path_root_dir]);
        own.into_iter().try_for_each(|folder| source.check_apart(folder))?;
        Draft::check(&config.store_path_root_dir, &config.store_path_commit_log)?;
        let mut inventory = Inventory::of(&source, config, watcher)?;
        let cautions = cautions::about(&source, &inventory, config);
        inventory.summary.cautions.extend(cautions);
        write::place(&mut NewCatalog::trial(config), &source, &inventory)?;
        Ok(Self { source, inventory, config })
    }

    pub fn summary(&self) -> &Summary {
        &self.inventory.summary
    }

    /// Unless it `keeps_store_hosts`, offset ids get the new broker's address. After an error
    /// there is no new store.
    pub fn run(&self, keeps_store_hosts: bool, watcher: Watcher<'_>) -> Result<()> {
        let Self { source, inventory, config } = self;
        let store_host = (!keeps_store_hosts).then(|| ringmq_broker::advertised_address(config));
        let store_host = store_host.transpose()?;
        let draft = Draft::begin(&config.store_path_root_dir, &config.store_path_commit_log)?;
        let placement = write::fill(&draft, source, inventory, (config, store_host), watcher)?;
        verify::compare(&draft, inventory, &placement, watcher)?;
        Ok(draft.publish()?)
    }
}

fn report(watcher: Watcher<'_>, stage: Stage, done: u64, total: u64) -> Result<()> {
    watcher(Progress { stage, done, total }).then_some(()).ok_or(ImportError::Interrupted)
}
