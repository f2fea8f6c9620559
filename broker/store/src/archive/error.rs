//! Why the archive cannot be read or written.

use std::io;

pub(crate) type Result<T> = std::result::Result<T, ArchiveError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArchiveError {
    #[error(
        "the archive lacks {0}; put it back from a copy, or run `ringmq store repair` to give up \
         its messages"
    )]
    Missing(String),
    #[error(
        "{0} in the archive is damaged; replace it from a copy, or run `ringmq store repair` to \
         give up its messages"
    )]
    Damaged(String),
    /// Nothing is known to be lost. The text names the cause and the remedy.
    #[error("{0}")]
    Unavailable(String),
}

impl ArchiveError {
    pub fn unavailable(why: impl ToString) -> Self {
        Self::Unavailable(why.to_string())
    }

    pub(super) fn of_io(action: &str, place: String, cause: &io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound if action == "read" => Self::Missing(place),
            io::ErrorKind::UnexpectedEof if action == "read" => Self::Damaged(place),
            _ => Self::Unavailable(format!("cannot {action} {place}: {cause}")),
        }
    }

    /// Whether trying again is of no use.
    pub fn is_loss(&self) -> bool {
        !matches!(self, Self::Unavailable(_))
    }
}

impl From<crate::error::StoreError> for ArchiveError {
    fn from(error: crate::error::StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl From<ArchiveError> for crate::error::StoreError {
    fn from(error: ArchiveError) -> Self {
        Self::Archive(error.to_string())
    }
}
