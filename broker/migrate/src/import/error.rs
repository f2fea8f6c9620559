//! Why a store cannot be imported.

use std::io;
use std::path::{Path, PathBuf};

const OTHER_WAYS: &str = "move with `ringmq cluster takeover` or `ringmq mirror` instead";

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {path:?}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error(
        "{0:?} has no config/topics.json, so it is no store of RocketMQ; give the folder that its \
         storePathRootDir names"
    )]
    NoStore(PathBuf),
    #[error(
        "the store's CommitLog was not found; name the folders of RocketMQ's storePathCommitLog \
         with --commit-log"
    )]
    NoCommitLog,
    #[error("RocketMQ is running on {0:?}; stop it first")]
    Running(PathBuf),
    #[error(
        "{0:?} is inside RocketMQ's store, which is not to be changed; import into another folder"
    )]
    Inside(PathBuf),
    #[error("an import cannot carry {}; {OTHER_WAYS}", .0.join(", or "))]
    Unsupported(Vec<String>),
    #[error("{path:?} cannot be understood: {cause}; restore it from a copy")]
    Malformed { path: PathBuf, cause: String },
    #[error(
        "{path:?} is damaged at byte {offset}: {what}. Import a slave's store, or {OTHER_WAYS}"
    )]
    Damaged { path: PathBuf, offset: u64, what: String },
    #[error("the {kind} {name:?} cannot be carried: {remark}. -c takes the new broker's settings")]
    Refused { kind: &'static str, name: String, remark: String },
    #[error(
        "the new store differs from the old in {0}, and was removed; check the disks and the memory"
    )]
    Mismatch(String),
    #[error("interrupted; no store was made")]
    Interrupted,
    #[error(transparent)]
    Store(#[from] ringmq_store::StoreError),
    #[error(transparent)]
    Broker(#[from] ringmq_broker::StartError),
}

pub(super) fn reading(path: &Path) -> impl FnOnce(io::Error) -> ImportError {
    move |cause| ImportError::Read { path: path.to_owned(), cause }
}
