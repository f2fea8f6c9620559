//! Reading an index file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;

use super::header::{BUCKET_BYTES, Header, IS_BATCH, KEY_BYTES, MAX_HEADER_BYTES};
use super::pages::{CONTENT_BYTES, PAGE_BYTES, PageSalt};
use super::{IndexError, Located, Pages, Wait};
use crate::error::IoContext;
use crate::log_dir::LogDir;
use crate::{Disk, DiskFile, FileUse, Position, QueueId, QueueOffset, Result};

pub(crate) struct IndexFile<F> {
    pub header: Header,
    pub file: Arc<F>,
    pub(super) salt: PageSalt,
}

impl<F> Clone for IndexFile<F> {
    fn clone(&self) -> Self {
        Self { file: Arc::clone(&self.file), ..*self }
    }
}

/// The offsets of one queue that one index file holds. The file lists every
/// live queue, even with none, which is what lets a search bisect the files.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueSlice {
    pub queue: QueueId,
    /// The start of the file's span.
    pub file: Position,
    pub first: QueueOffset,
    offsets: u64,
    /// How many entries it has.
    count: u32,
    first_entry: u32,
    /// The latest [`Located::max_timestamp`] of its entries, or later.
    pub max_timestamp: i64,
}

impl QueueSlice {
    pub(crate) fn end(&self) -> QueueOffset {
        self.first.saturating_add(self.offsets)
    }

    pub(crate) fn contains(&self, offset: QueueOffset) -> bool {
        (self.first..self.end()).contains(&offset)
    }
}

impl<F: DiskFile> IndexFile<F> {
    /// Opens the file for the span at `start`. `None` if its header or size is wrong.
    pub(crate) fn open<D: Disk<File = F>>(
        dir: &LogDir<D>,
        start: Position,
    ) -> Result<Option<Self>> {
        let path = dir.index_path(start);
        let file = dir.disk.open(&path, FileUse::Other).doing("open", &path)?;
        let size = file.size().doing("read", &path)?;
        let salt = PageSalt { salt: dir.salt, start };
        let mut pages = Pages::new(Wait::Allowed);
        let header = pages.read(&file, salt, 0, MAX_HEADER_BYTES).ok().and_then(Header::decode);
        let fits = |header: &Header| {
            header.log == dir.id && header.start == start && header.file_size() == size
        };
        Ok(header.filter(fits).map(|header| Self { header, file: Arc::new(file), salt }))
    }

    pub(super) fn read<'a>(
        &self,
        pages: &'a mut Pages,
        at: u64,
        len: usize,
    ) -> Result<&'a [u8], IndexError> {
        if at + len as u64 > self.header.timer_at(self.header.timers.count) {
            return Err(IndexError::Damaged);
        }
        pages.read(&*self.file, self.salt, at, len)
    }

    /// The metadata records that give the log's state at the end of the span.
    pub(crate) fn checkpoint<'a>(&self, pages: &'a mut Pages) -> Result<&'a [u8], IndexError> {
        self.read(pages, self.header.metadata_at(), self.header.metadata_bytes as usize)
    }

    /// Verifies every page. The error is the byte at which the first bad one starts. Blocks.
    pub(crate) fn verify(&self) -> Result<(), u64> {
        let pages = &mut Pages::new(Wait::Allowed);
        (0..self.header.file_size() / PAGE_BYTES as u64).try_for_each(|page| {
            let read = self.read(pages, page * CONTENT_BYTES as u64, 1);
            read.map(drop).map_err(|_| page * PAGE_BYTES as u64)
        })
    }

    /// Every key's hash, with the position of its message. Blocks.
    pub(crate) fn keys(&self) -> Result<Vec<(u32, Position)>, IndexError> {
        let (header, pages) = (&self.header, &mut Pages::new(Wait::Allowed));
        let entries: Vec<_> =
            self.entry_range(0, header.entries as usize, pages)?.map(|(_, it)| it).collect();
        let len = (header.buckets() as usize + 1) * BUCKET_BYTES;
        let buckets = self.read(pages, header.bucket_at(0), len)?.chunks_exact(BUCKET_BYTES);
        let starts: Vec<u32> = buckets.map(|mut start| start.get_u32_le()).collect();
        let keys = self.read(pages, header.key_at(0), header.keys as usize * KEY_BYTES)?;
        let decode = |(number, mut key): (u32, &[u8])| {
            let (hash, entry) = (key.get_u32_le(), key.get_u32_le());
            let bucket = header.bucket_of(hash) as usize;
            let is_findable = (starts[bucket]..starts[bucket + 1]).contains(&number);
            let located = entries.get(entry as usize).filter(|_| is_findable);
            located.map(|located| (hash, located.position)).ok_or(IndexError::Damaged)
        };
        (0..).zip(keys.chunks_exact(KEY_BYTES)).map(decode).collect()
    }

    /// The whole directory. Blocks.
    pub(crate) fn slices(&self) -> Result<Vec<QueueSlice>, IndexError> {
        let pages = &mut Pages::new(Wait::Allowed);
        let row_bytes = self.header.directory_row_bytes();
        let len = self.header.queues as usize * row_bytes;
        let rows = self.read(pages, self.header.directory_row_at(0), len)?;
        Ok(rows.chunks_exact(row_bytes).map(|row| self.decode_slice(row)).collect())
    }

    /// The queue of each entry that starts in `range`, with its number of messages. Blocks.
    pub(crate) fn queues_in(
        &self,
        range: &Range<Position>,
    ) -> Result<Vec<(QueueId, u32)>, IndexError> {
        let (pages, mut queues) = (&mut Pages::new(Wait::Allowed), Vec::new());
        for slice in self.slices()?.iter().filter(|slice| slice.count > 0) {
            let entries = self.entries(slice, slice.first, usize::MAX, pages)?;
            let inside = entries.filter(|(_, at)| at.size > 0 && range.contains(&at.position));
            queues.extend(inside.map(|(_, at)| (slice.queue, at.count)));
        }
        Ok(queues)
    }

    /// `None` if the queue had no message yet at the end of the span.
    pub(crate) fn slice(
        &self,
        queue: QueueId,
        pages: &mut Pages,
    ) -> Result<Option<QueueSlice>, IndexError> {
        let Header { queues, last_queue, .. } = self.header;
        let Some(ids_after) = last_queue.0.checked_sub(queue.0) else {
            return Ok(None);
        };
        // Rows are sorted by id, so this is one row unless ids are missing.
        let mut low = queues.saturating_sub(ids_after.saturating_add(1));
        let mut high = queues.min(queue.0.saturating_add(1));
        while low < high {
            let middle = low.midpoint(high);
            let row = self.read(
                pages,
                self.header.directory_row_at(middle),
                self.header.directory_row_bytes(),
            )?;
            let slice = self.decode_slice(row);
            match slice.queue.cmp(&queue) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok(Some(slice)),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Ok(None)
    }

    /// Whether this offset of the queue is the message at `position`. Blocks.
    pub(crate) fn has_entry(
        &self,
        queue: QueueId,
        offset: QueueOffset,
        position: Position,
    ) -> Result<bool, IndexError> {
        let pages = &mut Pages::new(Wait::Allowed);
        let Some(slice) = self.slice(queue, pages)?.filter(|e| e.contains(offset)) else {
            return Ok(false);
        };
        let located = self.entries(&slice, offset, 1, pages)?.next();
        Ok(located.is_some_and(|(_, at)| at.position == position && at.size > 0 && !at.is_batch))
    }

    fn decode_slice(&self, mut row: &[u8]) -> QueueSlice {
        let (queue, first) = (QueueId(row.get_u32_le()), QueueOffset(row.get_u64_le()));
        let (count, first_entry) = (row.get_u32_le(), row.get_u32_le());
        let (offsets, max_timestamp) = match self.header.is_ranged() {
            true => (row.get_u64_le(), row.get_i64_le()),
            false => (count.into(), self.header.max_timestamp),
        };
        QueueSlice {
            file: self.header.start,
            queue,
            first,
            offsets,
            count,
            first_entry,
            max_timestamp,
        }
    }

    /// Up to `max` entries, each with its first offset. The first holds `from`, as `slice` must.
    pub(crate) fn entries<'a>(
        &self,
        slice: &QueueSlice,
        from: QueueOffset,
        max: usize,
        pages: &'a mut Pages,
    ) -> Result<impl Iterator<Item = (QueueOffset, Located)> + use<'a, F>, IndexError> {
        let skipped = match slice.offsets == u64::from(slice.count) {
            true => (from - slice.first) as u32,
            false => self.entries_before(slice, from, pages)?,
        };
        let count = max.min((slice.count - skipped) as usize);
        let entries = self.entry_range(slice.first_entry.saturating_add(skipped), count, pages)?;
        Ok((0..)
            .zip(entries)
            .map(move |(number, (first, it))| (first.unwrap_or(from + number), it)))
    }

    /// How many entries of a slice with ranges end at or before `offset`.
    fn entries_before(
        &self,
        slice: &QueueSlice,
        offset: QueueOffset,
        pages: &mut Pages,
    ) -> Result<u32, IndexError> {
        // Batches are of like size, so a guess by proportion is close. Halving bounds the worst case.
        let (mut entries, mut offsets) = (0..slice.count, slice.first..slice.end());
        for is_guess in [true, true, false].into_iter().cycle() {
            let count = entries.len() as u128;
            let share = u128::from(offset - offsets.start) * count
                / u128::from(offsets.end - offsets.start);
            let middle = entries.start + if is_guess { share } else { count / 2 } as u32;
            let entry =
                self.entry_range(slice.first_entry.saturating_add(middle), 1, pages)?.next();
            let Some((Some(first), entry)) = entry.filter(|_| count > 0) else { break };
            match first.saturating_add(entry.count.into()) {
                end if end <= offset => (entries.start, offsets.start) = (middle + 1, end),
                _ if first > offset => (entries.end, offsets.end) = (middle, first),
                _ => return Ok(middle),
            }
        }
        Err(IndexError::Damaged)
    }

    /// Each entry with its first offset, if the file states that.
    fn entry_range<'a>(
        &self,
        first: u32,
        count: usize,
        pages: &'a mut Pages,
    ) -> Result<impl Iterator<Item = (Option<QueueOffset>, Located)> + use<'a, F>, IndexError> {
        let (start, entry_bytes) = (self.header.start, self.header.entry_bytes());
        let bytes = self.read(pages, self.header.entry_at(first), count * entry_bytes)?;
        let entries = bytes.chunks_exact(entry_bytes).map(move |mut entry| {
            let (position, size) = (start + entry.get_u32_le().into(), entry.get_u32_le());
            let single = Located::single(position, size, entry.get_i32_le(), entry.get_i64_le());
            if entry.is_empty() {
                return (None, single);
            }
            let (first, count) = (QueueOffset(entry.get_u64_le()), entry.get_u32_le());
            let (count, is_batch) = (count & !IS_BATCH, count & IS_BATCH != 0);
            (Some(first), Located { count, is_batch, max_timestamp: entry.get_i64_le(), ..single })
        });
        let is_sound = |(_, at): (_, Located)| {
            at.position + at.size.into() <= self.header.tip.end && at.count > 0
        };
        if entries.clone().all(is_sound) { Ok(entries) } else { Err(IndexError::Damaged) }
    }

    /// The messages that have a key with this hash, newest first. Blocks.
    pub(crate) fn by_key(
        &self,
        hash: u32,
    ) -> Result<impl Iterator<Item = Result<Located, IndexError>>, IndexError> {
        let mut pages = Pages::new(Wait::Allowed);
        let bucket = self.header.bucket_at(self.header.bucket_of(hash));
        let mut ends = self.read(&mut pages, bucket, 2 * BUCKET_BYTES)?;
        let (first, end) = (ends.get_u32_le(), ends.get_u32_le());
        let len = end.saturating_sub(first) as usize * KEY_BYTES;
        let keys = self.read(&mut pages, self.header.key_at(first), len)?;
        let matching = |mut key: &[u8]| (key.get_u32_le() == hash).then(|| key.get_u32_le());
        let entries: Vec<u32> = keys.chunks_exact(KEY_BYTES).rev().filter_map(matching).collect();
        Ok(entries.into_iter().map(move |entry| {
            self.entry_range(entry, 1, &mut pages)?
                .next()
                .map(|(_, it)| it)
                .ok_or(IndexError::Damaged)
        }))
    }
}
