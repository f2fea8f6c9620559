//! A block: some messages of one queue as consumers get them, and then a table of those.
//!
//! It is what a reader fetches, verifies and caches at once.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::names::{ObjectName, Part};
use super::tree::BlockRef;
use crate::ids::{Position, QueueId, QueueOffset};
use crate::index::{Located, TimeRange};

/// A message, or a batch of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub first: QueueOffset,
    /// Where its bytes start in the block.
    pub at: u32,
    /// With the position that it had in the log.
    pub located: Located,
}

impl Entry {
    #[inline]
    pub(crate) fn end(&self) -> QueueOffset {
        self.first.saturating_add(self.located.count.into())
    }
}

/// An entry in the table. Offsets, positions and times count from those of the one before.
#[derive(Serialize, Deserialize)]
struct Row {
    skipped: u64,
    size: u32,
    position: u64,
    stored: i64,
    /// A batch's count of offsets, and its latest time less its store time.
    batch: Option<(u32, i64)>,
    tag: i32,
}

/// What the next row counts from.
#[derive(Clone, Copy, Default)]
struct Base {
    end: QueueOffset,
    position: Position,
    stored: i64,
}

impl Base {
    fn after(Entry { located, .. }: &Entry, end: QueueOffset) -> Self {
        Self { end, position: located.position, stored: located.unix_millis }
    }
}

pub(crate) struct Block {
    pub messages: Bytes,
    pub entries: Vec<Entry>,
}

impl Block {
    /// Leaves out the entries that end at or before `start`. `None` if it is not as `listed`.
    pub(crate) fn decode(mut bytes: Bytes, listed: &BlockRef, start: QueueOffset) -> Option<Self> {
        let len = listed.message_bytes;
        let (mut table, mut base, mut at) = (bytes.get(len as usize..)?, Base::default(), 0_u32);
        let mut entries = Vec::new();
        while !table.is_empty() {
            let row: Row;
            (row, table) = postcard::take_from_bytes(table).ok()?;
            let position = Position(base.position.0.wrapping_add(row.position));
            let stored = base.stored.wrapping_add(row.stored);
            let single = Located::single(position, row.size, row.tag, stored);
            let located = row.batch.map_or(single, |(count, later)| Located {
                count,
                is_batch: true,
                max_timestamp: stored.wrapping_add(later),
                ..single
            });
            let entry = Entry { first: base.end.saturating_add(row.skipped), at, located };
            if row.size == 0 || entry.first >= entry.end() || position >= Position::LIMIT {
                return None;
            }
            (base, at) = (Base::after(&entry, entry.end()), at.checked_add(row.size)?);
            entries.extend((entry.end() > start).then_some(entry));
        }
        bytes.truncate(len as usize);
        (at == len && base.end == listed.end).then_some(Self { messages: bytes, entries })
    }

    #[inline]
    pub(crate) fn bytes_of(&self, entry: &Entry) -> &[u8] {
        &self.messages[entry.at as usize..][..entry.located.size as usize]
    }

    /// The entries that reach past `offset`.
    #[inline]
    pub(crate) fn entries_from(&self, offset: QueueOffset) -> &[Entry] {
        &self.entries[self.entries.partition_point(|it| it.end() <= offset)..]
    }
}

/// A block that is being filled.
#[derive(Default)]
pub(super) struct BlockBuilder {
    messages: Vec<u8>,
    table: Vec<u8>,
    first: QueueOffset,
    base: Base,
    /// Where the last entry ends in the log.
    next_position: Position,
    times: TimeRange,
    max_timestamp: Option<i64>,
    has_batches: bool,
    /// The hashes of its messages' keys.
    pub keys: Vec<u32>,
    /// Where each run of neighbours in the log begins.
    pub runs: Vec<Position>,
}

impl BlockBuilder {
    pub(super) fn len(&self) -> usize {
        self.messages.len() + self.table.len()
    }

    /// The position after that of its last message.
    pub(super) fn end_position(&self) -> Position {
        self.next_position
    }

    /// `usual_bytes` is what a full block has.
    #[inline]
    pub(super) fn push(&mut self, entry: &Entry, bytes: &[u8], usual_bytes: usize) {
        let Entry { first, located, .. } = *entry;
        if self.messages.is_empty() {
            self.first = first;
        }
        if self.messages.is_empty() || located.position != self.next_position {
            self.runs.push(located.position);
        }
        let later = located.max_timestamp.wrapping_sub(located.unix_millis);
        let row = Row {
            skipped: first - self.base.end,
            size: bytes.len() as u32,
            position: located.position.0.wrapping_sub(self.base.position.0),
            stored: located.unix_millis.wrapping_sub(self.base.stored),
            batch: located.is_batch.then_some((located.count, later)),
            tag: located.tag,
        };
        self.table =
            postcard::to_extend(&row, std::mem::take(&mut self.table)).expect("a Vec grows");
        // Doubling all the way would copy a busy queue's messages twice more.
        if self.messages.len() > usual_bytes / 16 && self.messages.capacity() < usual_bytes {
            self.messages.reserve_exact(usual_bytes - self.messages.len());
        }
        self.messages.extend_from_slice(bytes);
        self.base = Base::after(entry, entry.end());
        self.next_position = located.position + u64::from(located.count).max(bytes.len() as u64);
        self.times = self.times.union(TimeRange::at(located.unix_millis));
        self.max_timestamp = self.max_timestamp.max(Some(located.max_timestamp));
        self.has_batches |= located.is_batch;
    }

    /// The block, which will lie at `at` in `object`.
    pub(super) fn finish(self, queue: QueueId, object: ObjectName, at: usize) -> (BlockRef, Bytes) {
        let (message_bytes, mut bytes) = (self.messages.len() as u32, self.messages);
        bytes.reserve_exact(self.table.len());
        bytes.extend_from_slice(&self.table);
        // It may have been given room for a full block.
        bytes.shrink_to(2 * bytes.len());
        let listed = BlockRef {
            queue,
            first: self.first,
            end: self.base.end,
            object,
            part: Part::of(at, &bytes),
            message_bytes,
            last_position: self.base.position,
            times: self.times,
            max_timestamp: self.max_timestamp.unwrap_or(i64::MIN),
            has_batches: self.has_batches,
        };
        (listed, bytes.into())
    }
}
