//! Checking a batch that a producer has sent, so that every consumer can read what is stored.

use super::{Batch, CRC_AT, HEADER_BYTES, MAGIC_AT, Marker, checksum};
use crate::compression::{self, Codec, Inflater};

/// The highest `maxMessageSize`. RocketMQ's consumers get a value inflated, in a frame of 16 MiB.
const MAX_VALUE_BYTES: usize = 15 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// It may have been damaged on its way.
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// It is as its producer made it, and wrong.
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error(
        "the batch inflates to more than the {0} bytes that are left for it; send smaller batches"
    )]
    InflatesPast(usize),
    #[error("a producer may not claim LogAppendTime; set message.timestamp.type on the topic")]
    ClaimsAppendTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validated {
    /// The latest time of any record. Some producers leave the header's unset.
    pub max_timestamp: i64,
    pub records: u32,
    /// A compacted topic refuses such a batch.
    pub has_null_key: bool,
}

impl Batch<'_> {
    pub fn crc_matches(&self) -> bool {
        checksum(self.bytes) == u32::from_be_bytes(self.field(CRC_AT))
    }

    /// Reads every record. They may inflate to `limit` bytes at most.
    #[inline]
    pub fn validate(&self, inflater: &mut Inflater, limit: usize) -> Result<Validated, BatchError> {
        self.check_crc().and_then(|()| self.check_header())?;
        self.check_records(inflater, limit)
    }

    /// As [`Self::validate`], for a [copy](super::place_after). It may have been compacted, bear the time
    /// of another broker, or be a marker. It has no producer, so it can end no transaction.
    pub fn validate_copy(
        &self,
        inflater: &mut Inflater,
        limit: usize,
    ) -> Result<Validated, BatchError> {
        self.check_crc()?;
        let is_filler =
            || self.bytes[MAGIC_AT..] == Marker::FILLER.encode(self.max_timestamp())[MAGIC_AT..];
        if self.sequence().is_some()
            || (self.is_transactional() || self.is_marker()) && !is_filler()
        {
            return Err(BatchError::Invalid("a copy has no producer and no transaction"));
        }
        self.check_records(inflater, limit)
    }

    #[inline]
    fn check_crc(&self) -> Result<(), BatchError> {
        if self.crc_matches() { Ok(()) } else { Err(BatchError::Corrupt("its checksum is wrong")) }
    }

    #[inline(always)]
    fn check_records(
        &self,
        inflater: &mut Inflater,
        limit: usize,
    ) -> Result<Validated, BatchError> {
        let plain = self.inflate(inflater, limit)?;
        if self.codec()? == Some(Codec::Lz4)
            && compression::has_linked_blocks(&self.bytes[HEADER_BYTES..])
        {
            return Err(BatchError::Invalid("its LZ4 blocks are linked; make them independent"));
        }
        let (mut count, mut next, mut max_timestamp, mut has_null_key) = (0, 0, -1, false);
        let records = u32::from_be_bytes(self.field(super::COUNT_AT));
        // Compaction leaves so many numbers out.
        let removed = i64::from(self.count() - records);
        for record in self.records(plain) {
            let record = record?;
            if !(next..=count + removed).contains(&record.delta) {
                return Err(BatchError::Invalid("its records are not numbered from 0"));
            }
            if record.value.is_some_and(|value| value.len() > MAX_VALUE_BYTES) {
                return Err(BatchError::Invalid("a value inflates to more than 15 MiB; split it"));
            }
            (next, has_null_key) = (record.delta + 1, has_null_key || record.key.is_none());
            (count, max_timestamp) = (count + 1, record.timestamp.max(max_timestamp));
        }
        if count != i64::from(records) {
            return Err(BatchError::Invalid("it has more or fewer records than it says"));
        }
        Ok(Validated { max_timestamp, records, has_null_key })
    }

    #[inline]
    fn check_header(&self) -> Result<(), BatchError> {
        if u32::from_be_bytes(self.field(super::COUNT_AT)) != self.count() {
            Err(super::MISCOUNTED)
        } else if self.is_marker() {
            Err(BatchError::Invalid("only a broker writes control records"))
        } else if self.is_transactional() && self.sequence().is_none() {
            Err(BatchError::Invalid("it is part of a transaction, and has no producer id"))
        } else if self.has_append_time() {
            Err(BatchError::ClaimsAppendTime)
        } else if self.sequence().is_some_and(|it| it.first < 0 || it.epoch < 0) {
            Err(BatchError::Invalid("it has a producer id, and no epoch or sequence number"))
        } else {
            Ok(())
        }
    }
}
