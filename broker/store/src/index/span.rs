//! The in-memory index of a range of one segment.

use std::ops::Range;

use ringmq_records::properties::IndexTerms;
use ringmq_records::record::Record;

use super::{Located, Timer, key_hash, keys_of};
use crate::format::FIRST_FORMAT;
use crate::format::frame::Header;
use crate::{Position, QueueId};
use ringmq_records::batch::Batch;

// These bound a span's memory, and the replay after a crash.
const FULL_AT_BYTES: u64 = 256 << 20;
const FULL_AT_ENTRIES: usize = 250_000;
const FULL_AT_KEYS: usize = 1_000_000;
const FULL_AT_TIMERS: usize = 64_000;
/// Each index file repeats the log's state. So for each so many bytes of that, about what a full
/// span's entries and keys take, the limits above are added once more.
const CHECKPOINT_BYTES_PER_EXTENSION: usize = 8 << 20;
const MAX_EXTENSIONS: usize = 15;
const MAX_EXTENDED_BYTES: u64 = 1 << 30;

/// In [`Entry::size`]: its `tag` is the number of its [`OffsetRange`].
const IS_RANGE: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub queue: QueueId,
    /// Bytes from the start of the span.
    at: u32,
    size: u32,
    tag: i32,
    unix_millis: i64,
}

/// What an entry lacks room for, if it is of a batch or of several lost offsets.
#[derive(Clone, Copy)]
struct OffsetRange {
    count: u32,
    max_timestamp: i64,
    is_marker: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Key {
    pub hash: u32,
    pub entry: u32,
}

/// The earliest and latest store times of some messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct TimeRange {
    pub first: i64,
    pub last: i64,
}

impl Default for TimeRange {
    fn default() -> Self {
        Self { first: i64::MAX, last: i64::MIN }
    }
}

impl TimeRange {
    pub(crate) fn at(unix_millis: i64) -> Self {
        Self { first: unix_millis, last: unix_millis }
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.first.max(other.first) <= self.last.min(other.last)
    }
}

#[derive(Default)]
pub(crate) struct Span {
    /// The end of the frame before the span.
    pub follows: Position,
    /// The start of the span's first frame.
    pub start: Position,
    pub times: TimeRange,
    /// The messages, in the order of the log. Serial numbers count them across spans, and wrap.
    pub entries: Vec<Entry>,
    ranges: Vec<OffsetRange>,
    pub keys: Vec<Key>,
    pub timers: Vec<Timer>,
    /// How many times the limits of a span are added to this one's.
    extensions: usize,
    first_serial: u32,
    last_frame: Option<Header>,
}

impl Span {
    /// Empties this span, to be the one after `previous`.
    pub(crate) fn following(mut self, previous: &Self) -> Self {
        self.entries.clear();
        self.keys.clear();
        self.ranges.clear();
        let first_serial = previous.next_serial();
        Self {
            entries: self.entries,
            ranges: self.ranges,
            keys: self.keys,
            first_serial,
            ..Self::default()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.last_frame.is_none()
    }

    /// The start of the newest frame.
    pub(crate) fn position(&self) -> Position {
        self.last_frame.map_or(self.start, |frame| frame.position)
    }

    /// The format and the time of the newest frame.
    pub(crate) fn last_frame(&self) -> (u8, i64) {
        self.last_frame.map_or((FIRST_FORMAT, 0), |frame| (frame.format, frame.unix_millis))
    }

    /// Whether any entry has more than one offset, or is a batch.
    pub(crate) fn has_ranges(&self) -> bool {
        !self.ranges.is_empty()
    }

    /// Lets the span grow in proportion to the checkpoint that it follows.
    pub(crate) fn fit_to_checkpoint(&mut self, bytes: usize) {
        self.extensions = (bytes / CHECKPOINT_BYTES_PER_EXTENSION).min(MAX_EXTENSIONS);
    }

    pub(crate) fn is_full(&self, end: Position) -> bool {
        let factor = 1 + self.extensions;
        !self.is_empty()
            && (end - self.start >= (factor as u64 * FULL_AT_BYTES).min(MAX_EXTENDED_BYTES)
                || self.entries.len() >= factor * FULL_AT_ENTRIES
                || self.keys.len() >= factor * FULL_AT_KEYS
                || self.timers.len() >= factor * FULL_AT_TIMERS)
    }

    pub(crate) fn add_frame(&mut self, header: &Header, follows: Position) {
        if self.is_empty() {
            (self.start, self.follows) = (header.position, follows);
        }
        self.last_frame = Some(*header);
    }

    /// Indexes a message, and its keys if `topic_hash` is given. Returns its serial number.
    #[inline(always)]
    pub(crate) fn add_message(
        &mut self,
        queue: QueueId,
        position: Position,
        record: &Record<'_>,
        topic_hash: Option<u32>,
    ) -> u32 {
        let terms = IndexTerms::of(record.properties());
        if let Some(topic) = topic_hash {
            let entry = self.entries.len() as u32;
            keys_of(&terms)
                .for_each(|key| self.keys.push(Key { hash: key_hash(topic, key), entry }));
        }
        let unix_millis = record.store_timestamp();
        self.times = self.times.union(TimeRange::at(unix_millis));
        self.push(Entry {
            queue,
            at: (position - self.start) as u32,
            size: record.size() as u32,
            tag: terms.tag_hash(),
            unix_millis,
        })
    }

    /// Indexes a batch, which counts as stored with its frame. Returns its serial number.
    #[inline]
    pub(crate) fn add_batch(
        &mut self,
        queue: QueueId,
        position: Position,
        batch: &Batch<'_>,
    ) -> u32 {
        let (at, (_, unix_millis)) = ((position - self.start) as u32, self.last_frame());
        self.times = self.times.union(TimeRange::at(unix_millis));
        let entry = Entry { queue, at, size: batch.bytes().len() as u32, tag: 0, unix_millis };
        let (count, max_timestamp) = (batch.count(), batch.max_timestamp());
        self.push_range(entry, OffsetRange { count, max_timestamp, is_marker: batch.is_marker() })
    }

    /// A held message counts as stored with its frame, so one that has moved stays a while.
    pub(crate) fn add_held(&mut self) {
        let unix_millis = self.last_frame.map_or(0, |frame| frame.unix_millis);
        self.times = self.times.union(TimeRange::at(unix_millis));
    }

    /// Adds an empty entry for so many messages that were lost to damage.
    pub(crate) fn add_lost(&mut self, queue: QueueId, count: u32) -> u32 {
        let at = self.entries.last().map_or(0, |entry| entry.at + (entry.size & !IS_RANGE));
        let (_, unix_millis) = self.last_frame();
        let entry = Entry { queue, at, size: 0, tag: 0, unix_millis };
        match count {
            1 => self.push(entry),
            _ => self.push_range(
                entry,
                OffsetRange { count, max_timestamp: unix_millis, is_marker: false },
            ),
        }
    }

    #[inline]
    fn push_range(&mut self, entry: Entry, range: OffsetRange) -> u32 {
        self.ranges.push(range);
        self.push(Entry { size: entry.size | IS_RANGE, tag: self.ranges.len() as i32 - 1, ..entry })
    }

    fn push(&mut self, entry: Entry) -> u32 {
        let serial = self.next_serial();
        self.entries.push(entry);
        serial
    }

    fn next_serial(&self) -> u32 {
        self.first_serial.wrapping_add(self.entries.len() as u32)
    }

    pub(crate) fn holds(&self, serial: u32) -> bool {
        self.by_serial(serial).is_some()
    }

    pub(crate) fn by_serial(&self, serial: u32) -> Option<Located> {
        let entry = self.entries.get(serial.wrapping_sub(self.first_serial) as usize)?;
        Some(self.locate(entry))
    }

    /// The message that starts exactly at `position`.
    pub(crate) fn by_position(&self, position: Position) -> Option<(QueueId, Located)> {
        let at = u32::try_from(position.0.checked_sub(self.start.0)?).ok()?;
        // Lost messages share the position of the real one after them.
        let after = self.entries.partition_point(|entry| entry.at <= at);
        let entry = self.entries[..after].last().filter(|entry| entry.at == at)?;
        Some((entry.queue, self.locate(entry))).filter(|(_, located)| located.size > 0)
    }

    /// The queue of each entry that starts in `range`, with its number of messages.
    pub(crate) fn queues_in(
        &self,
        range: &Range<Position>,
    ) -> impl Iterator<Item = (QueueId, u32)> {
        let below = |at| self.entries.partition_point(|entry| self.locate(entry).position < at);
        let entries = &self.entries[below(range.start)..below(range.end)];
        let located = entries.iter().map(|entry| (entry.queue, self.locate(entry)));
        located.filter(|(_, it)| it.size > 0).map(|(queue, it)| (queue, it.count))
    }

    /// The messages that have a key with this hash, newest first.
    pub(crate) fn by_key(&self, hash: u32) -> impl Iterator<Item = (QueueId, Located)> {
        let matching = self.keys.iter().rev().filter(move |key| key.hash == hash);
        let entries = matching.map(|key| &self.entries[key.entry as usize]);
        entries.map(|entry| (entry.queue, self.locate(entry)))
    }

    #[inline]
    pub(crate) fn locate(&self, entry: &Entry) -> Located {
        let Entry { at, size, tag, unix_millis, .. } = *entry;
        let single =
            Located::single(self.start + u64::from(at), size & !IS_RANGE, tag, unix_millis);
        if size & IS_RANGE == 0 {
            return single;
        }
        let OffsetRange { count, max_timestamp, is_marker } = self.ranges[tag as usize];
        Located { tag: is_marker.into(), count, is_batch: single.size > 0, max_timestamp, ..single }
    }
}
