//! The archive: a log's messages that outlive its segments, grouped by queue.
//!
//! It is a tree of immutable objects. A row of the log links to the [`Root`], that to [`List`]s,
//! and those to the blocks in data objects. Each link has its target's checksum, so a missing or
//! damaged object is an error and never a gap. A change uploads new objects, children first, and
//! then replaces the row. Everything here blocks.

mod block;
mod decoders;
mod edit;
mod error;
mod folder;
mod held;
mod index;
mod names;
mod objects;
mod reader;
mod row;
mod search;
mod shared;
mod tree;
mod uploads;
mod writer;

pub(crate) use block::{Block, Entry};
pub use decoders::decode_as_each;
pub(crate) use edit::Edit;
pub use error::ArchiveError;
pub(crate) use error::Result;
pub(crate) use held::{HeldItems, LogState};
pub(crate) use names::{Kind, Version};
pub use names::{Link, ObjectName, RootLink};
pub(crate) use objects::Location;
pub use objects::{Objects, Upload};
pub(crate) use reader::Seek;
pub(crate) use reader::{Found, Reader};
pub(crate) use row::ROOT_ROW;
pub use search::{ArchiveSearch, ArchivedMessage};
pub use shared::{Archive, Bucket};
pub(crate) use tree::{BlockRef, List, ListId, QueueSummary, Root};
pub use writer::ArchiveLimits;
