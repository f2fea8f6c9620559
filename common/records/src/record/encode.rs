//! Writes a record in two steps: any thread encodes it, and the log's writer stamps its offsets.

use std::net::SocketAddr;

use super::*;
use crate::limits::MAX_PROPERTIES_BYTES;

/// Everything before the body, when both hosts are IPv6.
const MAX_FIXED_BYTES: usize = 112;
const MAX_V1_TOPIC_BYTES: usize = i8::MAX as usize;

/// The parts of a record that are known before it is appended to a log.
#[derive(Clone, Copy, Debug)]
pub struct NewRecord<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub flag: i32,
    /// Its host bits are ignored; the hosts themselves decide those.
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_transaction_offset: u64,
    pub body: &'a [u8],
}

impl NewRecord<'_> {
    /// The size of the record, not counting its properties.
    #[inline]
    pub fn size_without_properties(&self) -> usize {
        let wide_topic = self.topic.len() > MAX_V1_TOPIC_BYTES;
        let fixed = reconsume_times_at(self.stored_sys_flag()) + 16;
        fixed + self.body.len() + 1 + usize::from(wide_topic) + self.topic.len() + 2
    }

    /// Appends the record, with zeros where [`stamp`] will write.
    ///
    /// # Panics
    /// If the properties exceed [`MAX_PROPERTIES_BYTES`], which the caller must have refused.
    pub fn encode(&self, properties: &[u8], out: &mut Vec<u8>) {
        self.encode_with(out, |out| out.extend_from_slice(properties));
    }

    /// As [`encode`](Self::encode), with properties that a closure appends.
    #[inline]
    pub fn encode_with(&self, out: &mut Vec<u8>, write_properties: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        let wide_topic = self.topic.len() > MAX_V1_TOPIC_BYTES;
        let mut fixed = [0; MAX_FIXED_BYTES];
        put(&mut fixed, MAGIC_AT, if wide_topic { MAGIC_V2 } else { MAGIC_V1 }.to_be_bytes());
        put(&mut fixed, BODY_CRC_AT, body_crc(self.body).to_be_bytes());
        put(&mut fixed, QUEUE_ID_AT, self.queue_id.to_be_bytes());
        put(&mut fixed, FLAG_AT, self.flag.to_be_bytes());
        put(&mut fixed, SYS_FLAG_AT, self.stored_sys_flag().to_be_bytes());
        put(&mut fixed, BORN_TIMESTAMP_AT, self.born_timestamp.to_be_bytes());
        let mut at = BORN_HOST_AT + host::encode(self.born_host, &mut fixed[BORN_HOST_AT..]) + 8;
        at += host::encode(self.store_host, &mut fixed[at..]);
        put(&mut fixed, at, self.reconsume_times.to_be_bytes());
        put(&mut fixed, at + 4, self.prepared_transaction_offset.to_be_bytes());
        put(&mut fixed, at + 12, (self.body.len() as u32).to_be_bytes());
        out.extend_from_slice(&fixed[..at + 16]);
        out.extend_from_slice(self.body);

        let [high, low] = (self.topic.len() as u16).to_be_bytes();
        if wide_topic {
            out.push(high);
        }
        out.push(low);
        out.extend_from_slice(self.topic.as_bytes());

        out.extend_from_slice(&[0; 2]);
        let properties_at = out.len();
        write_properties(out);
        let properties_len = out.len() - properties_at;
        assert!(properties_len <= MAX_PROPERTIES_BYTES, "properties are checked before encoding");
        put(out, properties_at - 2, (properties_len as u16).to_be_bytes());
        let size = (out.len() - start) as u32;
        put(out, start, size.to_be_bytes());
    }

    #[inline]
    fn stored_sys_flag(&self) -> i32 {
        let bit = |host, bit| if host::is_v6(host) { bit } else { 0 };
        self.sys_flag & !sys_flag::HOSTS_MASK
            | bit(self.born_host, sys_flag::BORN_HOST_V6)
            | bit(self.store_host, sys_flag::STORE_HOST_V6)
    }
}

/// Gives the record at the start of `record` its offsets and any time, and returns its size.
///
/// # Panics
/// May panic unless [`NewRecord`] encoded the record.
#[inline]
pub fn stamp(
    record: &mut [u8],
    queue_offset: u64,
    physical_offset: u64,
    store_timestamp: impl Into<Option<i64>>,
) -> usize {
    let flags = i32::from_be_bytes(array_at(record, SYS_FLAG_AT));
    put(record, QUEUE_OFFSET_AT, queue_offset.to_be_bytes());
    put(record, PHYSICAL_OFFSET_AT, physical_offset.to_be_bytes());
    if let Some(store_timestamp) = store_timestamp.into() {
        put(record, store_timestamp_at(flags), store_timestamp.to_be_bytes());
    }
    u32::from_be_bytes(array_at(record, 0)) as usize
}

#[inline]
pub(super) fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}
