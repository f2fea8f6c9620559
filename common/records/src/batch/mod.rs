//! Kafka's record batch (magic 2), as it is stored and as consumers read it.
//!
//! ```text
//!  0 i64 base offset     17 u32 CRC-32C of the rest     35 i64 max timestamp    53 i32 base sequence
//!  8 i32 length          21 i16 attributes              43 i64 producer id      57 i32 records
//! 12 i32 leader epoch    23 i32 last offset delta       51 i16 producer epoch   61 the records,
//! 16 i8  magic           27 i64 base timestamp                                     perhaps compressed
//! ```

mod builder;
mod copy;
mod records;
mod retain;
mod transaction;
mod validate;

pub use builder::BatchBuilder;
pub use copy::{MAX_GAP, place_after};
pub use records::{BatchRecord, Headers, Records};
pub use retain::Retained;
pub use transaction::{Marker, clear_producer, set_transactional};
pub use validate::{BatchError, Validated};

use crate::compression::{Codec, InflateError, Inflater};

pub const HEADER_BYTES: usize = 61;

const MAGIC: u8 = 2;
const LENGTH_AT: usize = 8;
const LEADER_EPOCH_AT: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const LAST_DELTA_AT: usize = 23;
const BASE_TIMESTAMP_AT: usize = 27;
const MAX_TIMESTAMP_AT: usize = 35;
const PRODUCER_ID_AT: usize = 43;
const PRODUCER_EPOCH_AT: usize = 51;
const BASE_SEQUENCE_AT: usize = 53;
const COUNT_AT: usize = 57;

const CODEC_MASK: i16 = 7;
const APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

const MISCOUNTED: BatchError =
    BatchError::Invalid("its count of records disagrees with its offsets");

/// Where a batch stands among those of an idempotent producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: i64,
    pub epoch: i16,
    /// The number of its first record.
    pub first: i32,
}

/// A view of one batch. Only its length, magic and count have been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch<'a> {
    header: &'a [u8; HEADER_BYTES],
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Reads the batch at the start of `bytes`.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        if bytes.get(MAGIC_AT).is_some_and(|&magic| magic != MAGIC) {
            return Err(BatchError::Invalid("its format is not that of Kafka 0.11 and later"));
        }
        let short = BatchError::Corrupt("its length is too small, or runs past the data");
        let header = bytes.first_chunk().ok_or(short)?;
        let length = i32::from_be_bytes(Self { header, bytes }.field(LENGTH_AT));
        let len = usize::try_from(length).map_err(|_| short)? + LEADER_EPOCH_AT;
        let bytes = bytes.get(..len).filter(|_| len >= HEADER_BYTES).ok_or(short)?;
        let batch = Self { header, bytes };
        let records = i32::from_be_bytes(batch.field(COUNT_AT));
        let last_delta = i32::from_be_bytes(batch.field(LAST_DELTA_AT));
        if records < 1 || !(records - 1..i32::MAX).contains(&last_delta) {
            return Err(MISCOUNTED);
        }
        Ok(batch)
    }

    #[inline]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.header[at..].first_chunk().expect("it is in the header")
    }

    #[inline]
    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.field(ATTRIBUTES_AT))
    }

    /// The whole batch, and nothing after it.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn base_offset(&self) -> u64 {
        u64::from_be_bytes(self.field(0))
    }

    /// How many offsets it has: at least one. Each has a record, unless compaction has removed it.
    #[inline]
    pub fn count(&self) -> u32 {
        u32::from_be_bytes(self.field(LAST_DELTA_AT)) + 1
    }

    /// The bytes that it takes in a log, where zeros follow it until each record has a position.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.bytes.len().max(self.count() as usize)
    }

    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.field(LEADER_EPOCH_AT))
    }

    #[inline]
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(MAX_TIMESTAMP_AT))
    }

    /// Every record counts as being of [`Self::max_timestamp`], which the broker has set.
    #[inline]
    pub fn has_append_time(&self) -> bool {
        self.attributes() & APPEND_TIME != 0
    }

    /// `None` unless its producer is idempotent.
    #[inline]
    pub fn sequence(&self) -> Option<Sequence> {
        let producer = i64::from_be_bytes(self.field(PRODUCER_ID_AT));
        (producer >= 0).then(|| Sequence {
            producer,
            epoch: i16::from_be_bytes(self.field(PRODUCER_EPOCH_AT)),
            first: i32::from_be_bytes(self.field(BASE_SEQUENCE_AT)),
        })
    }

    /// `None` if the records are not compressed.
    #[inline]
    pub fn codec(&self) -> Result<Option<Codec>, BatchError> {
        Ok(Some(match self.attributes() & CODEC_MASK {
            0 => return Ok(None),
            1 => Codec::Gzip,
            2 => Codec::Snappy,
            3 => Codec::Lz4,
            4 => Codec::Zstd,
            _ => return Err(BatchError::Invalid("its compression is of an unknown kind")),
        }))
    }

    /// The bytes of the records, which may inflate to `limit` at most.
    #[inline]
    pub fn inflate<'b>(
        &self,
        inflater: &'b mut Inflater,
        limit: usize,
    ) -> Result<&'b [u8], BatchError>
    where
        'a: 'b,
    {
        let stored = &self.bytes[HEADER_BYTES..];
        let Some(codec) = self.codec()? else { return Ok(stored) };
        inflater.inflate(codec, stored, limit).map_err(|error| match error {
            InflateError::TooLarge => BatchError::InflatesPast(limit),
            InflateError::Malformed => BatchError::Corrupt("its records do not decompress"),
        })
    }

    /// The records in `plain`, which is [`Self::inflate`]'s result or its rest from some record on.
    #[inline]
    pub fn records<'b>(&self, plain: &'b [u8]) -> Records<'b> {
        let append_time = self.has_append_time().then(|| self.max_timestamp());
        Records::new(plain, i64::from_be_bytes(self.field(BASE_TIMESTAMP_AT)), append_time)
    }
}

/// The batches that lie back to back in `bytes`. Ends after the first error.
pub fn iter(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        let batch = (!bytes.is_empty()).then(|| Batch::parse(bytes))?;
        bytes = batch.map_or(&[], |batch| &bytes[batch.bytes.len()..]);
        Some(batch)
    })
}

/// Sets the two fields that the checksum leaves out, in the batch at the start of `batch`.
#[inline]
pub fn stamp(batch: &mut [u8], base_offset: u64, leader_epoch: i32) {
    put(batch, 0, base_offset.to_be_bytes());
    put(batch, LEADER_EPOCH_AT, leader_epoch.to_be_bytes());
}

/// Sets the latest time of a whole batch, and its checksum anew.
pub fn set_max_timestamp(batch: &mut [u8], unix_millis: i64, is_append_time: bool) {
    put(batch, MAX_TIMESTAMP_AT, unix_millis.to_be_bytes());
    if is_append_time {
        batch[ATTRIBUTES_AT + 1] |= APPEND_TIME as u8;
    }
    put(batch, CRC_AT, checksum(batch).to_be_bytes());
}

#[inline]
fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES_AT..])
}

#[inline]
fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}
