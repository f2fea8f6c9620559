//! Searching one queue for what its index is not sorted by: records' own times, and batches' keys.
//! A log prepares that at little cost. Running it blocks, so that happens on another thread.

use std::ops::Range;

use crate::bounds::Bounds;
use crate::disk::DiskFile;
use crate::format::Salt;
use crate::ids::{LogId, Position, QueueId, QueueOffset};
use crate::index::{IndexError, IndexFile, Located, Pages, Wait};
use crate::search::{SearchError, StoredBatch};
use crate::segment::{self, Segment};
use crate::verify::Frames;

pub struct QueueScan<F> {
    pub(crate) queue: QueueId,
    pub bounds: Bounds,
    pub(crate) indexes: Vec<IndexFile<F>>,
    /// The entries in memory, each with its first offset, and the frames of their spans.
    pub(crate) recent: Vec<(QueueOffset, Located)>,
    pub(crate) spans: Vec<Frames<F>>,
    pub(crate) segments: Vec<Segment<F>>,
    pub(crate) log: (LogId, Salt),
    pub(crate) given_up: Vec<Range<Position>>,
}

/// A message or a batch, of which some offset is within the queue's bounds.
#[derive(Clone, Copy, Debug)]
pub struct ScannedEntry {
    pub first: QueueOffset,
    located: Located,
}

impl ScannedEntry {
    pub fn end(&self) -> QueueOffset {
        self.first + self.located.count.into()
    }

    pub fn is_batch(&self) -> bool {
        self.located.is_batch
    }

    pub fn stored_at(&self) -> i64 {
        self.located.unix_millis
    }

    /// The latest time that a batch's records bear. For a message, when it was stored.
    pub fn max_timestamp(&self) -> i64 {
        self.located.max_timestamp
    }
}

impl<F: DiskFile> QueueScan<F> {
    /// The first entry that reaches past `from` and has a record of this time or later.
    pub fn first_since(
        &self,
        from: QueueOffset,
        timestamp: i64,
    ) -> Result<Option<ScannedEntry>, SearchError> {
        let is_wanted = |it: &ScannedEntry| it.end() > from && it.max_timestamp() >= timestamp;
        for index in self.indexes.iter().filter(|it| it.header.max_timestamp >= timestamp) {
            if let Some(found) =
                self.entries_of(index, from, timestamp)?.into_iter().find(is_wanted)
            {
                return Ok(Some(found));
            }
        }
        Ok(self.recent_entries().find(is_wanted))
    }

    /// The latest time of any entry that reaches past `from`.
    pub fn max_timestamp(&self, from: QueueOffset) -> Result<Option<i64>, SearchError> {
        let reaches = |it: &ScannedEntry| it.end() > from;
        let mut latest = self.recent_entries().filter(reaches).map(|it| it.max_timestamp()).max();
        for index in self.indexes.iter().rev() {
            let later = latest.map_or(i64::MIN, |it| it.saturating_add(1));
            if index.header.max_timestamp >= later {
                let entries = self.entries_of(index, from, later)?;
                latest = latest.max(entries.iter().map(ScannedEntry::max_timestamp).max());
            }
        }
        Ok(latest)
    }

    /// The batches that were stored within these times, newest first.
    pub fn batches_between(
        &self,
        first: i64,
        last: i64,
    ) -> impl Iterator<Item = Result<ScannedEntry, SearchError>> {
        let may_have = move |index: &&IndexFile<F>| {
            index.header.is_ranged()
                && index.header.times.first <= last
                && first <= index.header.times.last
        };
        let older = self.indexes.iter().rev().filter(may_have).flat_map(|index| {
            let (entries, error) = match self.entries_of(index, self.bounds.min, i64::MIN) {
                Ok(entries) => (entries, None),
                Err(error) => (Vec::new(), Some(Err(error))),
            };
            entries.into_iter().rev().map(Ok).chain(error)
        });
        let is_wanted =
            move |it: &ScannedEntry| it.is_batch() && (first..=last).contains(&it.stored_at());
        self.recent_entries()
            .rev()
            .map(Ok)
            .chain(older)
            .filter(move |it| it.as_ref().map_or(true, is_wanted))
    }

    /// `None` if it lies in damage that has been given up. `verified` spares work from call to call.
    pub fn read_batch(
        &self,
        entry: &ScannedEntry,
        verified: &mut Range<Position>,
    ) -> Result<Option<StoredBatch>, SearchError> {
        let Located { position, size, unix_millis, .. } = entry.located;
        let damaged = || SearchError::DamagedFrame(position);
        let segment = segment::holding(&self.segments, position).ok_or_else(damaged)?.clone();
        if !verified.contains(&position) {
            let file = self.indexes.partition_point(|it| it.header.tip.end <= position);
            let on_disk = self.indexes.get(file).map(|it| it.header.start..it.header.tip.end);
            let mut ranges =
                on_disk.into_iter().chain(self.spans.iter().map(|it| it.range.clone()));
            let range = ranges.find(|it| it.contains(&position)).ok_or_else(damaged)?;
            let frames =
                Frames { segment: segment.clone(), range, log: self.log.0, salt: self.log.1 };
            match frames.verify(position) {
                Ok(intact) => *verified = intact,
                Err(_) if self.given_up.iter().any(|it| it.contains(&position)) => return Ok(None),
                Err(_) => return Err(damaged()),
            }
        }
        let mut bytes = vec![0; size as usize];
        segment.file.read(&mut bytes, position - segment.start)?;
        Ok(Some(StoredBatch { queue: self.queue, position, stored_at: unix_millis, bytes }))
    }

    fn is_shown(&self, entry: &ScannedEntry) -> bool {
        entry.located.size > 0 && entry.end() > self.bounds.min && entry.first < self.bounds.next
    }

    fn recent_entries(&self) -> impl DoubleEndedIterator<Item = ScannedEntry> {
        let entries = self.recent.iter().map(|&(first, located)| ScannedEntry { first, located });
        entries.filter(|it| self.is_shown(it))
    }

    /// One file's entries from `from` on. It has none if they are all earlier than `timestamp`.
    fn entries_of(
        &self,
        index: &IndexFile<F>,
        from: QueueOffset,
        timestamp: i64,
    ) -> Result<Vec<ScannedEntry>, SearchError> {
        let pages = &mut Pages::new(Wait::Allowed);
        let mut read = || {
            let slice = index.slice(self.queue, pages)?.filter(|it| it.max_timestamp >= timestamp);
            let Some(slice) = slice.filter(|it| it.contains(from.max(it.first))) else {
                return Ok(Vec::new());
            };
            let entries = index.entries(&slice, from.max(slice.first), usize::MAX, pages)?;
            let entries = entries.map(|(first, located)| ScannedEntry { first, located });
            Ok(entries.filter(|it| self.is_shown(it)).collect())
        };
        read().map_err(|_: IndexError| SearchError::DamagedIndex(index.header.start))
    }
}
