//! Reading the files that hold secrets.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tracing::warn;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {why}", path.display())]
pub struct FileError {
    path: PathBuf,
    why: String,
}

impl FileError {
    pub(crate) fn new(path: &Path, why: impl ToString) -> Self {
        Self { path: path.into(), why: why.to_string() }
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| FileError::new(path, format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(FileError::new(path, "it is larger than 4 MiB; check the path"));
    }
    Ok(ringmq_config::decode_text(&bytes).into())
}

pub(crate) fn is_private(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.permissions().mode() & 0o006 == 0)
}

pub fn warn_unless_private(path: &Path) {
    if !is_private(path) {
        warn!(
            "{} holds secrets, and anyone here can read it; run `chmod o=` on it",
            path.display()
        );
    }
}
