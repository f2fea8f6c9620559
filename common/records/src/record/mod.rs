//! A message as it is stored, and as consumers read it.
//!
//! ```text
//!  0 i32 size          20 i64 queue offset       48 born host              76 i64 prepared offset
//!  4 i32 magic         28 i64 physical offset    56 i64 store timestamp    84 i32 + body
//!  8 i32 body CRC      36 i32 system flag        64 store host                 u8 + topic
//! 12 i32 queue id      40 i64 born timestamp     72 i32 reconsume times       i16 + properties
//! 16 i32 flag
//! ```
//! A host is an address and an `i32` port. An IPv6 one moves all that follows by 12 bytes. With
//! the second magic number, the topic's length is an `i16`.

mod edit;
mod encode;
mod host;
pub(crate) mod offset_id;
pub mod sys_flag;

use std::net::SocketAddr;

pub use edit::{
    add_property, body_range, claim_body, clear_transaction_flag, set_prepared_offset,
    set_reconsume_times,
};
pub use encode::{NewRecord, stamp};

use crate::{OffsetId, Reader};

pub const MAGIC_V1: u32 = 0xDAA3_20A7;
pub const MAGIC_V2: u32 = 0xDAA3_20AB;
/// A record with IPv4 hosts and nothing in its body, topic or properties.
pub const MIN_BYTES: usize = 91;

const MAGIC_AT: usize = 4;
const BODY_CRC_AT: usize = 8;
const QUEUE_ID_AT: usize = 12;
const FLAG_AT: usize = 16;
const QUEUE_OFFSET_AT: usize = 20;
const PHYSICAL_OFFSET_AT: usize = 28;
const SYS_FLAG_AT: usize = 36;
const BORN_TIMESTAMP_AT: usize = 40;
const BORN_HOST_AT: usize = 48;

#[inline]
fn store_timestamp_at(flags: i32) -> usize {
    BORN_HOST_AT + host::len(flags & sys_flag::BORN_HOST_V6 != 0)
}

#[inline]
fn reconsume_times_at(flags: i32) -> usize {
    store_timestamp_at(flags) + 8 + host::len(flags & sys_flag::STORE_HOST_V6 != 0)
}

#[inline]
fn array_at<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("a record holds all of its fixed fields")
}

/// RocketMQ's checksum of a body: CRC-32 without its top bit.
#[inline]
pub fn body_crc(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

/// Bytes that are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed message record: {0}")]
pub struct RecordError(&'static str);

/// A view of one record whose lengths have been checked against each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    bytes: &'a [u8],
    body: &'a [u8],
    topic: &'a [u8],
    properties: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads the record at the start of `bytes`. It does not look at the body.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, RecordError> {
        let size = Reader(bytes).i32().and_then(|size| usize::try_from(size).ok());
        let bytes = size
            .filter(|&size| size >= MIN_BYTES)
            .and_then(|size| bytes.get(..size))
            .ok_or(RecordError("its size is too small, or runs past the data"))?;
        let magic = u32::from_be_bytes(array_at(bytes, MAGIC_AT));
        if magic != MAGIC_V1 && magic != MAGIC_V2 {
            return Err(RecordError("unknown magic number"));
        }
        Self::split(bytes, magic).ok_or(RecordError("its parts do not add up to its size"))
    }

    #[inline(always)]
    fn split(bytes: &'a [u8], magic: u32) -> Option<Self> {
        let mut reader = Reader(bytes);
        reader.take(reconsume_times_at(i32::from_be_bytes(array_at(bytes, SYS_FLAG_AT))) + 12)?;
        let body = reader.long_bytes()?;
        let topic = match magic {
            MAGIC_V1 => reader.u8().and_then(|len| reader.take(len.into()))?,
            _ => reader.short_bytes()?,
        };
        let properties = reader.short_bytes()?;
        reader.0.is_empty().then_some(Self { bytes, body, topic, properties })
    }

    /// The whole record, and nothing after it.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn queue_id(&self) -> u32 {
        u32::from_be_bytes(array_at(self.bytes, QUEUE_ID_AT))
    }

    /// The application's own flag, which means nothing to a broker.
    pub fn flag(&self) -> i32 {
        i32::from_be_bytes(array_at(self.bytes, FLAG_AT))
    }

    #[inline]
    pub fn queue_offset(&self) -> u64 {
        u64::from_be_bytes(array_at(self.bytes, QUEUE_OFFSET_AT))
    }

    #[inline]
    pub fn physical_offset(&self) -> u64 {
        u64::from_be_bytes(array_at(self.bytes, PHYSICAL_OFFSET_AT))
    }

    /// See [`sys_flag`].
    #[inline]
    pub fn sys_flag(&self) -> i32 {
        i32::from_be_bytes(array_at(self.bytes, SYS_FLAG_AT))
    }

    pub fn born_timestamp(&self) -> i64 {
        i64::from_be_bytes(array_at(self.bytes, BORN_TIMESTAMP_AT))
    }

    pub fn born_host(&self) -> SocketAddr {
        host::decode(&self.bytes[BORN_HOST_AT..store_timestamp_at(self.sys_flag())])
    }

    #[inline]
    pub fn store_timestamp(&self) -> i64 {
        i64::from_be_bytes(array_at(self.bytes, store_timestamp_at(self.sys_flag())))
    }

    pub fn store_host(&self) -> SocketAddr {
        host::decode(self.store_host_bytes())
    }

    #[inline]
    pub fn store_host_bytes(&self) -> &'a [u8] {
        let flags = self.sys_flag();
        &self.bytes[store_timestamp_at(flags) + 8..reconsume_times_at(flags)]
    }

    pub fn reconsume_times(&self) -> i32 {
        i32::from_be_bytes(array_at(self.bytes, reconsume_times_at(self.sys_flag())))
    }

    pub fn prepared_transaction_offset(&self) -> u64 {
        u64::from_be_bytes(array_at(self.bytes, reconsume_times_at(self.sys_flag()) + 4))
    }

    /// As the producer sent it, so perhaps compressed.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    pub fn body_crc_matches(&self) -> bool {
        body_crc(self.body) == u32::from_be_bytes(array_at(self.bytes, BODY_CRC_AT))
    }

    #[inline]
    pub fn topic(&self) -> &'a [u8] {
        self.topic
    }

    /// See [`crate::properties`].
    #[inline]
    pub fn properties(&self) -> &'a [u8] {
        self.properties
    }

    pub fn offset_id(&self) -> OffsetId {
        OffsetId { store_host: self.store_host(), physical_offset: self.physical_offset() }
    }
}

/// The records that lie back to back in `bytes`. Ends after the first error.
#[inline]
pub fn iter(mut bytes: &[u8]) -> impl Iterator<Item = Result<Record<'_>, RecordError>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let record = Record::parse(bytes);
        bytes = record.map_or(&[], |record| &bytes[record.size()..]);
        Some(record)
    })
}
