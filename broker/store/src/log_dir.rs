//! Where one log lives, and the settings that it runs with.

use std::path::PathBuf;
use std::time::Duration;

use crate::disk::names_in;
use crate::format::Salt;
use crate::store_format::StoreFormat;
use crate::{Disk, LogId, Position, Result};
use std::sync::Arc;

pub(crate) const INDEX_FOLDER: &str = "index";
pub const ARCHIVE_FOLDER: &str = "archive";
/// Present in the root while a repair is under way.
pub(crate) const REPAIR_MARKER: &str = "repairing";
/// Present in the root until an import or a backup is whole.
pub(crate) const UNFINISHED_FOLDER: &str = "unfinished";

/// When a log's writes are made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Writes are synced before they are acknowledged.
    Sync,
    /// A sync starts at most this long after a write is acknowledged.
    Async(Duration),
}

/// What a store is opened for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// To be written, in this epoch unless a log has had it.
    Lead { epoch: u32 },
    /// To take another replica's frames. `logs` are opened, with these classes, even if log 0
    /// does not list them yet.
    Copy { logs: Vec<(LogId, String)> },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LogOptions {
    pub flush: Flush,
    pub smallest_segment: u64,
    pub largest_segment: u64,
    pub index_keys: bool,
}

pub(crate) struct LogDir<D> {
    pub disk: D,
    pub id: LogId,
    pub salt: Salt,
    pub format: Arc<StoreFormat>,
    pub segment_folder: PathBuf,
    pub index_folder: PathBuf,
    /// The parent of every log's folder of objects.
    pub archive_folder: PathBuf,
    pub options: LogOptions,
}

pub(crate) fn parse_folder_name(name: &str) -> Option<LogId> {
    let log = LogId(name.strip_prefix("log-")?.parse().ok()?);
    (log.index() < LogId::COUNT && log.folder_name() == name).then_some(log)
}

pub(crate) fn parse_position(digits: &str) -> Option<Position> {
    let position = Position(digits.parse().ok()?);
    (digits.len() == 20 && position < Position::LIMIT).then_some(position)
}

/// A segment's name gives both of its ends, so that a truncated file shows.
pub(crate) fn parse_segment_name(name: &str) -> Option<(Position, Position)> {
    let (start, end) = name.strip_suffix(".log")?.split_once('-')?;
    Some((parse_position(start)?, parse_position(end)?)).filter(|(start, end)| start < end)
}

impl<D> LogDir<D> {
    /// Enough to read the files that are open already.
    pub(crate) fn without_disk(&self) -> LogDir<()> {
        LogDir {
            disk: (),
            id: self.id,
            salt: self.salt,
            format: Arc::clone(&self.format),
            segment_folder: self.segment_folder.clone(),
            index_folder: self.index_folder.clone(),
            archive_folder: self.archive_folder.clone(),
            options: self.options,
        }
    }

    pub(crate) fn segment_path(&self, start: Position, end: Position) -> PathBuf {
        self.segment_folder.join(format!("{:020}-{:020}.log", start.0, end.0))
    }

    pub(crate) fn index_path(&self, start: Position) -> PathBuf {
        self.index_folder.join(format!("{:020}.index", start.0))
    }
}

impl<D: Disk> LogDir<D> {
    /// The start of each index file, in order.
    pub(crate) fn index_starts(&self) -> Result<Vec<Position>> {
        let names = names_in(&self.disk, &self.index_folder)?;
        Ok(names.iter().filter_map(|name| parse_position(name.strip_suffix(".index")?)).collect())
    }
}
