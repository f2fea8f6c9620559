//! Why a store cannot be opened, checked or repaired.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::ids::QueueOffset;
use crate::{LogId, Position, QueueId};

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Synced bytes that no longer read back as they were written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path:?} is damaged at byte {offset} (log {log}, position {position}): {what}")]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    pub log: LogId,
    pub position: Position,
    pub what: &'static str,
}

/// Frames that fail their checksum, or cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DamagedFrames {
    /// Where the damaged frames start.
    pub damage: Damage,
    pub end: Position,
    /// How many messages each queue has in the damaged frames.
    pub messages: BTreeMap<QueueId, u64>,
}

/// Why something was not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error(
        "{bytes} bytes do not fit in a segment, which takes {limit} at once; send less at a \
         time, or raise mappedFileSizeCommitLog"
    )]
    TooLarge { bytes: usize, limit: usize },
    /// The disk or a limit is full. This passes once there is space again.
    #[error("{0}")]
    NoSpace(Arc<str>),
    /// A write or a sync has failed. What that write held may survive a restart.
    #[error("{0}")]
    Failed(Arc<str>),
    /// The half message to commit does not read back.
    #[error("{0}")]
    Damaged(Arc<str>),
    /// This replica is not the master, or lacks the replicas that it must wait for.
    #[error("{0}")]
    Fenced(Arc<str>),
    #[error("the queue's topic has been deleted")]
    Dropped,
    #[error("too few slaves are in sync to acknowledge a write; see `ringmq cluster status`")]
    TooFewReplicas,
    /// The producer has stored this batch before. That is as durable as the log's next frame.
    #[error("the batch is stored already, at offset {offset}")]
    Repeated { offset: QueueOffset, max_timestamp: i64 },
    #[error("the producer's batch has the sequence number {found}, and {expected} comes next")]
    OutOfSequence { expected: i32, found: i32 },
    #[error("the producer has moved on to its epoch {current}")]
    StaleProducerEpoch { current: i16 },
    #[error("the copy does not follow on the queue's end, which is {end}")]
    Misplaced { end: QueueOffset },
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path:?}: {cause}{}", remedy(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{0}; nothing was cut. Restore the file from a copy, or run `ringmq store repair` \
         to set the damage aside and learn which messages are lost"
    )]
    Damaged(#[from] Damage),
    #[error(
        "the store at {0:?} is in use by another process; stop that broker, or give this one \
         its own storePathRootDir and storePathCommitLog (`--dir` for `ringmq dev`)"
    )]
    Locked(PathBuf),
    #[error(
        "{path:?} holds {what}, and was left untouched; point storePathRootDir and \
         storePathCommitLog at this broker's own folders, or at empty ones"
    )]
    Foreign { path: PathBuf, what: &'static str },
    #[error(
        "{0:?} holds a store of Apache RocketMQ, and was left untouched; point storePathRootDir \
         at an empty folder, or at one that `ringmq store import` has made from this"
    )]
    RocketMq(PathBuf),
    #[error("{path:?} holds {what}, and was left untouched; name an empty folder")]
    Taken { path: PathBuf, what: &'static str },
    #[error(
        "an import, a backup or a restore into {0:?} is under way or was interrupted; let it finish, \
         or run it again"
    )]
    Unfinished(PathBuf),
    #[error("the backup in {path:?} {what}, and was left untouched; back up into a new folder")]
    Diverged { path: PathBuf, what: &'static str },
    #[error("{0} meanwhile; run the backup again")]
    Overtaken(&'static str),
    #[error(
        "the store at {path:?} has format {found}, and this ringmq reads up to {supported}; it \
         was left untouched, so run the newer ringmq that wrote it"
    )]
    Newer { path: PathBuf, found: u32, supported: u32 },
    #[error("there is no ringmq store at {0:?}; give the folder that storePathRootDir names")]
    NoStore(PathBuf),
    #[error(
        "log {log} is in none of {folders:?}; mount the disk that holds it, and list every \
         folder in storePathCommitLog"
    )]
    MissingLog { log: LogId, folders: Vec<PathBuf> },
    #[error("log {log} is in both {first:?} and {second:?}; move the stale copy away")]
    DuplicateLog { log: LogId, first: PathBuf, second: PathBuf },
    #[error(
        "log {log} belongs to the storage class {class:?}, which the configuration no longer \
         has; add a storageClass.{class}.fileReservedTime line"
    )]
    UnknownClass { log: LogId, class: String },
    #[error("a store has at most {} logs; lower logCount, or use fewer classes", LogId::COUNT)]
    TooManyLogs,
    #[error("a repair of the store at {0:?} was interrupted; run `ringmq store repair` again")]
    RepairUnfinished(PathBuf),
    #[error(
        "log {0} was being cut back to its master's, or extended by a backup, when that was \
         interrupted; start a broker on the store, which sets it right, and stop it again"
    )]
    CutUnfinished(LogId),
    #[error(
        "{0:?} is damaged; delete it, and the broker rejoins its group as a new replica, in the \
         role that its configuration gives it"
    )]
    DamagedReplicaMetadata(PathBuf),
    #[error("{0}")]
    Archive(String),
    #[error("log {log} cannot be written: {cause}")]
    Append { log: LogId, cause: AppendError },
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "; free space on that volume, or lower fileReservedTime"
        }
        io::ErrorKind::PermissionDenied => "; run as the user who owns the store",
        io::ErrorKind::ReadOnlyFilesystem => "; mount that volume for writing",
        _ if cause.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) => {
            "; raise the limit on open files (`ulimit -Hn`, or LimitNOFILE= under systemd)"
        }
        _ if cause.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
            "; check the disk and the kernel's log, then run `ringmq store check`"
        }
        _ => "",
    }
}

pub(crate) trait IoContext<T> {
    /// Names the operation and the file, as in "cannot `action` `path`".
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StoreError::Io { action, path: path.to_owned(), cause })
    }
}
