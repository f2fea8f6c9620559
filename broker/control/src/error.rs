//! Why the control plane cannot start.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Rules(#[from] ringmq_access::FileError),
    #[error(transparent)]
    Tls(#[from] ringmq_tls::LoadError),
    #[error(transparent)]
    Store(#[from] ringmq_store::StoreError),
    #[error("cannot measure the disk of {path:?}: {cause}")]
    Disk { path: PathBuf, cause: io::Error },
    #[error("the store's record of {key:?} is unusable ({cause}); run `ringmq store check`")]
    Catalog { key: String, cause: String },
    #[error(
        "the remote changes in {path:?} are unusable: {cause}; delete that file to do without them"
    )]
    RemoteChanges { path: PathBuf, cause: String },
    #[error("cannot create the broker's own topics: {0}")]
    BuiltInTopic(String),
    #[error("cannot start a thread: {0}; check this process's limits on threads and open files")]
    Thread(io::Error),
}
