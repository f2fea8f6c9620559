//! RocketMQ's store: its lock, its checkpoints, and whether it is of a kind that can be read.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::commit_log::CommitLog;
use super::error::reading;
use super::files::names_in;
use super::settings::{Settings, has_entries};
use super::{ImportError, Result};

pub(super) struct Source {
    pub root: PathBuf,
    pub settings: Settings,
    pub log: CommitLog,
    pub has_crashed: bool,
    /// The store time up to which the CommitLog is known to be on the disk.
    pub log_flushed_at: i64,
    /// The store time up to which the consume queues are known to be on the disk.
    pub queues_flushed_at: i64,
    folders: Vec<PathBuf>,
    _lock: Option<File>,
}

/// The numbers that start a checkpoint file. Without it they are 0, which vouches for nothing.
pub(super) fn checkpoint<const N: usize>(path: &Path) -> Result<[i64; N]> {
    let mut numbers = [[0; 8]; N];
    match File::open(path).and_then(|file| file.read_exact_at(numbers.as_flattened_mut(), 0)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
            Ok([0; N])
        }
        read => read.map(|()| numbers.map(i64::from_be_bytes)).map_err(reading(path)),
    }
}

impl Source {
    pub(super) fn open(root: &Path, log_folders: &[PathBuf]) -> Result<Self> {
        let _lock = lock(root)?;
        let mut unsupported = foreign_parts(root)?;
        let settings = match Settings::read(root) {
            Err(_) if !unsupported.is_empty() => return Err(ImportError::Unsupported(unsupported)),
            read => read?,
        };
        unsupported.extend(settings.foreign_topics());
        if !unsupported.is_empty() {
            return Err(ImportError::Unsupported(unsupported));
        }
        let [log_flushed_at, queues_flushed_at] = checkpoint(&root.join("checkpoint"))?;
        let folders = log_folders.iter().map(PathBuf::as_path).chain([root]);
        Ok(Self {
            root: root.to_owned(),
            log: CommitLog::open(log_folders)?,
            has_crashed: root.join("abort").exists(),
            folders: folders.flat_map(Path::canonicalize).collect(),
            settings,
            log_flushed_at,
            queues_flushed_at,
            _lock,
        })
    }

    /// `folder` need not exist.
    pub(super) fn check_apart(&self, folder: &Path) -> Result<()> {
        let absolute = std::path::absolute(folder).map_err(reading(folder))?;
        let real = absolute.ancestors().find_map(|it| it.canonicalize().ok()).unwrap_or(absolute);
        match self.folders.iter().any(|own| real.starts_with(own)) {
            true => Err(ImportError::Inside(folder.to_owned())),
            false => Ok(()),
        }
    }
}

/// Java's locks are those of `fcntl`.
fn lock(root: &Path) -> Result<Option<File>> {
    let path = root.join("lock");
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(reading(&path))?,
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::AGAIN | Errno::ACCESS) => Err(ImportError::Running(root.to_owned())),
        locked => locked.map(|()| Some(file)).map_err(|errno| reading(&path)(errno.into())),
    }
}

/// The parts of the store that hold messages or their state in other formats.
fn foreign_parts(root: &Path) -> Result<Vec<String>> {
    let is_rocksdb = |folder: &str| root.join(folder).join("CURRENT").exists();
    let settings_folders = ["topics", "subscriptionGroups", "consumerOffsets", "rdb", "metadata"];
    let queues = names_in(&root.join("consumequeue"))?;
    let config = root.join("config");
    let found = [
        (names_in(root)?.iter().any(|name| name.starts_with("dledger-")), "a DLedger CommitLog"),
        (
            settings_folders.iter().any(|folder| is_rocksdb(&format!("config/{folder}"))),
            "topics, groups and offsets that are kept in RocksDB",
        ),
        (
            is_rocksdb("consumequeue") || is_rocksdb("consumequeue_rocksdb"),
            "consume queues that are kept in RocksDB",
        ),
        (
            has_entries(&config.join("tieredStoreMetadata.json"), "topicMetadataTable")?,
            "messages in tiered storage",
        ),
        (
            has_entries(&config.join("topicQueueMapping.json"), "topicQueueMappingInfoMap")?,
            "static topics",
        ),
        (queues.iter().any(|name| name.starts_with("%LMQ%")), "light message queues"),
    ];
    Ok(found.into_iter().filter(|(is_there, _)| *is_there).map(|(_, what)| what.into()).collect())
}
