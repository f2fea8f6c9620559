//! A controller's folder: its Raft log and its latest snapshot.
//!
//! Both are small, live in memory, and are written whole by a thread of their own.

mod log;
mod mirror;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use openraft::storage::IOFlushed;
use openraft::type_config::TypeConfigExt;
use ringmq_records::Excerpt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use self::log::Log;
use self::mirror::Mirror;
use self::writer::Writer;
use crate::lock;
use crate::raft::{NodeId, SnapshotMeta, Types};
use crate::rules::Groups;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the controller cannot use {path:?}: {cause}; fix that, or change controllerStorePath")]
    Io { path: PathBuf, cause: io::Error },
    #[error("another controller is using {0:?}; stop it, or change controllerStorePath")]
    Locked(PathBuf),
    #[error(
        "the controller's store {path:?} is damaged: {detail}; move that folder away and start \
         again, and the other controllers will refill it"
    )]
    Damaged { path: PathBuf, detail: String },
    #[error("{path:?} has format {version}; run the release of ringmq that wrote it")]
    Version { path: PathBuf, version: u32 },
    #[error("{path:?} is a copy of the store of the controller {owner}; delete it")]
    Foreign { path: PathBuf, owner: Excerpt },
}

impl StoreError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn damaged(path: &Path, detail: impl Display) -> Self {
        Self::Damaged { path: path.into(), detail: detail.to_string().escape_debug().to_string() }
    }
}

/// Work for the thread that writes.
enum Job {
    Log(IOFlushed<Types>),
    Snapshot(Image, IOFlushed<Types>),
    Close,
}

/// The state machine as of one entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Image {
    pub meta: SnapshotMeta,
    pub groups: Groups,
}

#[derive(Clone, Debug)]
pub(crate) struct Store {
    log: Arc<Mutex<Log>>,
    snapshot: Arc<Mutex<Option<Image>>>,
    /// Raft's own queues bound this channel.
    jobs: mpsc::Sender<Job>,
    /// Closes when the thread has ended and unlocked the folder.
    writing: watch::Receiver<()>,
}

impl Store {
    /// Blocks. A new store belongs to the controller with this name for life.
    pub fn open(folder: &Path, name: &str) -> Result<Self, StoreError> {
        let _lock = lock_folder(folder)?;
        let (log_mirror, log) = Mirror::open::<Log>(folder, "log")?;
        let (snapshot_mirror, snapshot) = Mirror::open::<Image>(folder, "snapshot")?;
        let log = match log {
            Some(log) => log,
            None if snapshot.is_some() => return Err(StoreError::damaged(folder, "it has no log")),
            None => {
                let log = Log::new(name);
                log_mirror.save(&log, || {})?;
                log
            }
        };
        if log.name != name {
            return Err(StoreError::Foreign { path: folder.into(), owner: Excerpt::of(&log.name) });
        }
        if log.purged > snapshot.as_ref().and_then(|image| image.meta.last_log_id) {
            return Err(StoreError::damaged(folder, "its snapshot is missing"));
        }
        let sync = |folder: &Path| File::open(folder)?.sync_all();
        sync(folder).and_then(|()| sync(&folder.join(".."))).map_err(StoreError::at(folder))?;

        let (log, snapshot) = (Arc::new(Mutex::new(log)), Arc::new(Mutex::new(snapshot)));
        let writer = Writer {
            log: (log.clone(), log_mirror),
            snapshot: (snapshot.clone(), snapshot_mirror),
            _lock,
        };
        let ((jobs, queue), (alive, writing)) = (mpsc::channel(), watch::channel(()));
        let run = move || {
            writer.run(queue);
            drop(alive);
        };
        let thread = std::thread::Builder::new().name("controller".into());
        thread.spawn(run).map_err(StoreError::at(folder))?;
        Ok(Self { log, snapshot, jobs, writing })
    }

    pub fn node_id(&self) -> NodeId {
        lock(&self.log).node_id
    }

    pub fn snapshot(&self) -> Option<Image> {
        lock(&self.snapshot).clone()
    }

    /// Keeps the snapshot that it has, if that is newer.
    pub async fn save_snapshot(&self, image: Image) -> io::Result<()> {
        self.wait_for(|done| Job::Snapshot(image, done)).await
    }

    /// Returns once another may open the folder.
    pub async fn close(&self) {
        self.submit(Job::Close).ok();
        self.writing.clone().changed().await.ok();
    }

    async fn wait_for(&self, job: impl FnOnce(IOFlushed<Types>) -> Job) -> io::Result<()> {
        let (done, outcome) = Types::oneshot();
        self.submit(job(IOFlushed::signal(done)))?;
        outcome.await.unwrap_or_else(|_| Err(closed()))
    }

    fn submit(&self, job: Job) -> io::Result<()> {
        self.jobs.send(job).map_err(|_| closed())
    }
}

fn lock_folder(folder: &Path) -> Result<File, StoreError> {
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let file = file.map_err(StoreError::at(folder))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(folder.into())),
        Err(TryLockError::Error(cause)) => Err(StoreError::at(folder)(cause)),
    }
}

fn closed() -> io::Error {
    io::Error::other("the controller's store is closed")
}
