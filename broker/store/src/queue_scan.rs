//! Searching one queue for what its index is not sorted by: records' own times, and batches' keys.
//! A log prepares that at little cost. Running it blocks, so that happens on another thread.

use std::ops::Range;
use std::sync::Arc;

use crate::archive::{Archive, Block, BlockRef, Reader, RootLink};
use crate::archived_range::ArchivedRange;
use crate::bounds::Bounds;
use crate::disk::DiskFile;
use crate::format::Salt;
use crate::ids::{LogId, Position, QueueId, QueueOffset};
use crate::index::{IndexError, IndexFile, Located, Pages, Wait};
use crate::search::{SearchError, StoredBatch};
use crate::segment::{self, Segment};
use crate::verify::Frames;

/// So many entries of an index file are in memory at once, where not all of a queue's are needed.
const ENTRIES_AT_ONCE: usize = 4096;

/// The part of a queue that is served from the archive.
pub(crate) struct ArchivedPart {
    pub archive: Arc<Archive>,
    pub root: Option<RootLink>,
    pub range: ArchivedRange,
    pub end: QueueOffset,
}

pub struct QueueScan<F> {
    pub(crate) queue: QueueId,
    pub bounds: Bounds,
    pub transactions: crate::TransactionIndex,
    /// The first offset that the segments have.
    pub local_start: QueueOffset,
    /// The end of what has been copied to the archive, if that has any of the queue.
    pub copied_end: Option<QueueOffset>,
    pub(crate) archived: Option<ArchivedPart>,
    pub(crate) indexes: Vec<IndexFile<F>>,
    /// The entries in memory, each with its first offset, and the frames of their spans.
    pub(crate) recent: Vec<(QueueOffset, Located)>,
    pub(crate) spans: Vec<Frames<F>>,
    pub(crate) segments: Vec<Segment<F>>,
    pub(crate) log: (LogId, Salt),
    pub(crate) given_up: Vec<Range<Position>>,
}

/// A message or a batch, of which some offset is within the queue's bounds.
#[derive(Clone, Debug)]
pub struct ScannedEntry {
    pub first: QueueOffset,
    located: Located,
    /// Its bytes, if they have come from the archive.
    archived: Option<bytes::Bytes>,
}

impl ScannedEntry {
    fn local((first, located): (QueueOffset, Located)) -> Self {
        Self { first, located, archived: None }
    }

    pub fn is_archived(&self) -> bool {
        self.archived.is_some()
    }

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
        if let Some((reader, part)) = self.reader()?.filter(|(_, part)| from < part.end) {
            for found in reader.blocks(self.queue, from, |list| list.max_timestamp >= timestamp) {
                let found = found?;
                if found.block.first >= part.end {
                    break;
                } else if found.block.max_timestamp >= timestamp
                    && let Some(entry) =
                        self.archived_entries(&reader.read(&found)?).find(is_wanted)
                {
                    return Ok(Some(entry));
                }
            }
        }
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
        let Some((reader, part)) = self.reader()? else { return Ok(latest) };
        let (latest, from) = (std::cell::Cell::new(latest), from.max(self.bounds.min));
        for found in reader.blocks(self.queue, from, |list| Some(list.max_timestamp) > latest.get())
        {
            let found = found?;
            let BlockRef { first, end, max_timestamp, .. } = found.block;
            if first >= part.end {
                break;
            } else if first >= from.max(found.start) && end <= part.end {
                latest.set(latest.get().max(Some(max_timestamp)));
            } else if Some(max_timestamp) > latest.get() {
                let block = reader.read(&found)?;
                let own =
                    self.archived_entries(&block).filter(reaches).map(|it| it.max_timestamp());
                latest.set(latest.get().max(own.max()));
            }
        }
        Ok(latest.get())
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
            .chain(self.archived_batches(first, last))
            .filter(move |it| it.as_ref().map_or(true, is_wanted))
    }

    /// `None` if it lies in damage that has been given up. `verified` spares work from call to call.
    pub fn read_batch(
        &self,
        entry: &ScannedEntry,
        verified: &mut Range<Position>,
    ) -> Result<Option<StoredBatch>, SearchError> {
        let Located { position, size, unix_millis, .. } = entry.located;
        let stored =
            |bytes| StoredBatch { queue: self.queue, position, stored_at: unix_millis, bytes };
        if let Some(bytes) = &entry.archived {
            return Ok(Some(stored(bytes.to_vec())));
        }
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
        Ok(Some(stored(bytes)))
    }

    fn reader(&self) -> Result<Option<(Reader, &ArchivedPart)>, SearchError> {
        let open = |part: &ArchivedPart| {
            Reader::open_for(&part.archive, part.root, (self.queue, part.range.end))
        };
        Ok(self
            .archived
            .as_ref()
            .map(|part| open(part).map(|reader| (reader, part)))
            .transpose()?)
    }

    fn archived_entries(&self, block: &Block) -> impl DoubleEndedIterator<Item = ScannedEntry> {
        let end = self.archived.as_ref().map_or(QueueOffset::ZERO, |part| part.end);
        block.entries_from(self.bounds.min).iter().filter(move |it| it.first < end).map(|entry| {
            let archived = Some(block.messages.slice_ref(block.bytes_of(entry)));
            ScannedEntry { first: entry.first, located: entry.located, archived }
        })
    }

    /// The entries of the archived blocks that have batches from these times, newest first.
    fn archived_batches(
        &self,
        first: i64,
        last: i64,
    ) -> impl Iterator<Item = Result<ScannedEntry, SearchError>> {
        let times = crate::index::TimeRange { first, last };
        let blocks = std::iter::once_with(|| self.reader()).flat_map(move |opened| {
            let (opened, error) =
                opened.map_or_else(|error| (None, Some(Err(error))), |it| (it, None));
            let opened = opened.filter(|(reader, _)| reader.queue(self.queue).has_batches);
            let blocks = opened.into_iter().flat_map(move |(reader, part)| {
                let is_wanted = move |it: &BlockRef| {
                    it.has_batches && it.first < part.end && it.end > part.range.start
                };
                reader.read_backwards(self.queue, times, is_wanted)
            });
            blocks.map(|block| Ok(block?)).chain(error)
        });
        blocks.flat_map(|block| match block {
            Ok(block) => Vec::from_iter(self.archived_entries(&block).rev().map(Ok)),
            Err(error) => vec![Err(error)],
        })
    }

    /// Up to `max` entries in the segments, lost ones too, of which the first holds `from`.
    fn entries_at(&self, from: QueueOffset, max: usize) -> Result<Vec<ScannedEntry>, SearchError> {
        if self.recent.first().is_some_and(|&(first, _)| first <= from) {
            let at = self.recent.partition_point(|&(first, _)| first <= from) - 1;
            return Ok(self.recent[at..]
                .iter()
                .take(max)
                .copied()
                .map(ScannedEntry::local)
                .collect());
        }
        let (mut low, mut high, pages) = (0, self.indexes.len(), &mut Pages::new(Wait::Allowed));
        while low < high {
            let (middle, index) = (low.midpoint(high), &self.indexes[low.midpoint(high)]);
            let damaged = |_| SearchError::DamagedIndex(index.header.start);
            match index.slice(self.queue, pages).map_err(damaged)? {
                Some(slice) if slice.contains(from) => {
                    let entries = index.entries(&slice, from, max, pages).map_err(damaged)?;
                    return Ok(entries.map(ScannedEntry::local).collect());
                }
                Some(slice) if from < slice.first => high = middle,
                _ => low = middle + 1,
            }
        }
        // Intact files cover every offset in bounds, so one of them is stale.
        let stale = self.indexes.get(low).or(self.indexes.last());
        Err(SearchError::DamagedIndex(stale.map(|it| it.header.start).unwrap_or_default()))
    }

    /// Gives `visit` the entries in the segments from the one that holds `from`, while it says true. It
    /// sees those too that wait for replicas.
    fn visit(
        &self,
        from: QueueOffset,
        mut visit: impl FnMut(&ScannedEntry) -> bool,
    ) -> Result<(), SearchError> {
        let end =
            self.recent.last().map_or(self.bounds.next, |(first, it)| *first + it.count.into());
        let (mut next, mut max) = (from.max(self.local_start), 64);
        while next < end {
            let entries = self.entries_at(next, max)?;
            let Some(last) = entries.last().filter(|_| entries.iter().all(&mut visit)) else {
                break;
            };
            (next, max) = (last.end(), ENTRIES_AT_ONCE);
        }
        Ok(())
    }

    /// Passes the entries in the segments that reach past `from`, while they end by `until` and come to no
    /// more than `max_bytes`. Returns how far it has got, and their size.
    pub(crate) fn skip(
        &self,
        from: QueueOffset,
        (until, max_bytes): (QueueOffset, u64),
    ) -> Result<(QueueOffset, u64), SearchError> {
        let (mut end, mut bytes) = (from, 0);
        self.visit(from, |entry| {
            let more = bytes + u64::from(entry.located.size);
            let fits = entry.end() <= until.min(self.bounds.next) && more <= max_bytes;
            (end, bytes) = if fits { (entry.end(), more) } else { (end, bytes) };
            fits
        })?;
        Ok((end, bytes))
    }

    /// Where the messages from `from` on are, as far as they lie below `end`.
    pub(crate) fn positions(
        &self,
        from: QueueOffset,
        end: Position,
    ) -> Result<Vec<Position>, SearchError> {
        let mut positions = Vec::new();
        self.visit(from, |ScannedEntry { located, .. }| {
            positions.extend(Some(located.position).filter(|&it| it < end && located.size > 0));
            located.position < end
        })?;
        Ok(positions)
    }

    /// The first offset in the segments from `from` on that was stored at this time or later, with its
    /// time, or else the queue's end.
    pub(crate) fn first_stored_since(
        &self,
        from: QueueOffset,
        time: i64,
    ) -> Result<(QueueOffset, Option<i64>), SearchError> {
        let (mut low, mut high, mut stored) = (from.max(self.local_start), self.bounds.next, None);
        let mut middle = low;
        while low < high {
            match self.entries_at(middle, 1)?.pop() {
                Some(entry) if entry.stored_at() < time => low = entry.end(),
                entry => (high, stored) = (middle, entry.map(|it| it.stored_at())),
            }
            middle = low + high.saturating_distance_from(low) / 2;
        }
        Ok((low.min(self.bounds.next).max(from), stored))
    }

    fn is_shown(&self, entry: &ScannedEntry) -> bool {
        let start = self.archived.as_ref().map_or(self.bounds.min, |part| part.end);
        entry.located.size > 0 && entry.end() > start && entry.first < self.bounds.next
    }

    fn recent_entries(&self) -> impl DoubleEndedIterator<Item = ScannedEntry> {
        let entries = self.recent.iter().copied().map(ScannedEntry::local);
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
            let entries = entries.map(ScannedEntry::local);
            Ok(entries.filter(|it| self.is_shown(it)).collect())
        };
        read().map_err(|_: IndexError| SearchError::DamagedIndex(index.header.start))
    }
}
