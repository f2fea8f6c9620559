//! The start of an index file: what it covers, and where its sections are.

use bytes::{Buf, BufMut};

use super::{TimeRange, Timer};
use crate::format::frame::Tip;
use crate::{LogId, Position, QueueId};

const MAGIC: [u8; 4] = *b"\xa7rnx";
const NARROW_HEADER_BYTES: usize = 120;
pub(super) const MAX_HEADER_BYTES: usize = 128;
pub(crate) const DIRECTORY_ROW_BYTES: usize = 20;
const ENTRY_BYTES: usize = 20;
/// In the count of an entry of [`Version::Ranged`].
pub(super) const IS_BATCH: u32 = 1 << 31;
pub(super) const BUCKET_BYTES: usize = 4;
pub(super) const KEY_BYTES: usize = 8;
pub(super) const TIMER_BYTES: usize = 28;
const KEYS_PER_BUCKET: u32 = 32;

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    First = 1,
    /// The checkpoint has only the ids of dropped queues. Earlier releases must rebuild such a file:
    /// from it they would deliver those queues' timers, at offsets that have been used.
    OmitsDropped = 2,
    /// An entry may have many offsets, so the header, the queues and the entries have more fields.
    Ranged = 3,
}

/// What an index file's header says of its timers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimerSummary {
    pub count: u32,
    pub bytes: u32,
    pub first_due: i64,
    pub median_due: i64,
    pub last_due: i64,
}

impl TimerSummary {
    pub(crate) fn of(sorted: &[Timer]) -> Self {
        let due = |at: usize| sorted.get(at).map_or(0, |timer| timer.id.due);
        Self {
            count: sorted.len() as u32,
            bytes: sorted.iter().map(|timer| timer.size).sum(),
            first_due: due(0),
            median_due: due(sorted.len() / 2),
            last_due: due(sorted.len().saturating_sub(1)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub log: LogId,
    pub version: Version,
    /// The `tip.end` of the file before this one.
    pub follows: Position,
    pub start: Position,
    pub tip: Tip,
    pub times: TimeRange,
    /// The latest [`Located::max_timestamp`](super::Located::max_timestamp) of any entry, or later.
    pub max_timestamp: i64,
    pub metadata_bytes: u64,
    pub queues: u32,
    pub last_queue: QueueId,
    pub entries: u32,
    pub keys: u32,
    pub timers: TimerSummary,
}

impl Header {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_slice(&MAGIC);
        out.put_u8(self.version as u8);
        out.put_u8(self.tip.checksum.is_some().into());
        out.put_u16_le(self.log.0);
        for position in [self.follows, self.start, self.tip.start, self.tip.end] {
            out.put_u64_le(position.0);
        }
        out.put_u32_le(self.tip.checksum.unwrap_or(0));
        out.put_u32_le(self.tip.epoch);
        out.put_i64_le(self.times.first);
        out.put_i64_le(self.times.last);
        out.put_u64_le(self.metadata_bytes);
        for count in [self.queues, self.last_queue.0, self.entries, self.keys] {
            out.put_u32_le(count);
        }
        let TimerSummary { count, bytes, first_due, median_due, last_due } = self.timers;
        [count, bytes].into_iter().for_each(|number| out.put_u32_le(number));
        [first_due, median_due, last_due].into_iter().for_each(|due| out.put_i64_le(due));
        if self.is_ranged() {
            out.put_i64_le(self.max_timestamp);
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.get(..MAX_HEADER_BYTES)?.strip_prefix(&MAGIC)?;
        let (version, chained) = (bytes.get_u8(), bytes.get_u8() == 1);
        let known = [Version::First, Version::OmitsDropped, Version::Ranged];
        let mut header = Self {
            log: LogId(bytes.get_u16_le()),
            version: known.into_iter().find(|&it| it as u8 == version)?,
            follows: Position(bytes.get_u64_le()),
            start: Position(bytes.get_u64_le()),
            tip: Tip {
                start: Position(bytes.get_u64_le()),
                end: Position(bytes.get_u64_le()),
                checksum: Some(bytes.get_u32_le()).filter(|_| chained),
                epoch: bytes.get_u32_le(),
            },
            times: TimeRange { first: bytes.get_i64_le(), last: bytes.get_i64_le() },
            max_timestamp: 0,
            metadata_bytes: bytes.get_u64_le(),
            queues: bytes.get_u32_le(),
            last_queue: QueueId(bytes.get_u32_le()),
            entries: bytes.get_u32_le(),
            keys: bytes.get_u32_le(),
            timers: TimerSummary {
                count: bytes.get_u32_le(),
                bytes: bytes.get_u32_le(),
                first_due: bytes.get_i64_le(),
                median_due: bytes.get_i64_le(),
                last_due: bytes.get_i64_le(),
            },
        };
        header.max_timestamp =
            if header.is_ranged() { bytes.get_i64_le() } else { header.times.last };
        let Tip { start, end, .. } = header.tip;
        let ordered = [header.follows, header.start, start, end, Position::LIMIT].is_sorted();
        (ordered && header.metadata_bytes < 1 << 40).then_some(header)
    }

    #[inline]
    pub(crate) fn is_ranged(&self) -> bool {
        self.version == Version::Ranged
    }

    pub(super) fn metadata_at(&self) -> u64 {
        (if self.is_ranged() { MAX_HEADER_BYTES } else { NARROW_HEADER_BYTES }) as u64
    }

    pub(super) fn directory_row_bytes(&self) -> usize {
        DIRECTORY_ROW_BYTES + if self.is_ranged() { 16 } else { 0 }
    }

    #[inline]
    pub(super) fn entry_bytes(&self) -> usize {
        ENTRY_BYTES + if self.is_ranged() { 20 } else { 0 }
    }

    pub(super) fn buckets(&self) -> u32 {
        self.keys / KEYS_PER_BUCKET + 1
    }

    pub(super) fn bucket_of(&self, hash: u32) -> u32 {
        ((u64::from(hash) * u64::from(self.buckets())) >> 32) as u32
    }

    pub(super) fn directory_row_at(&self, row: u32) -> u64 {
        self.metadata_at()
            + self.metadata_bytes
            + u64::from(row) * self.directory_row_bytes() as u64
    }

    pub(super) fn entry_at(&self, entry: u32) -> u64 {
        self.directory_row_at(self.queues) + u64::from(entry) * self.entry_bytes() as u64
    }

    pub(super) fn bucket_at(&self, bucket: u32) -> u64 {
        self.entry_at(self.entries) + u64::from(bucket) * BUCKET_BYTES as u64
    }

    pub(super) fn key_at(&self, key: u32) -> u64 {
        self.bucket_at(self.buckets() + 1) + u64::from(key) * KEY_BYTES as u64
    }

    pub(super) fn timer_at(&self, timer: u32) -> u64 {
        self.key_at(self.keys) + u64::from(timer) * TIMER_BYTES as u64
    }

    pub(crate) fn file_size(&self) -> u64 {
        super::pages::file_size(self.timer_at(self.timers.count))
    }
}
