//! A record of a batch as RocketMQ's clients read it.

use std::net::SocketAddr;

use super::{ESCAPED, NULL_VALUE, OMITTED, escape};
use crate::batch::BatchRecord;
use crate::hex;
use crate::limits::MAX_PROPERTIES_BYTES;
use crate::properties::{self, *};
use crate::record::{self, NewRecord};

/// Leaves room for the properties that a retry adds.
const MAX_CONVERTED_BYTES: usize = MAX_PROPERTIES_BYTES - 2048;

/// A header of such a name would steer the broker or the client, so it is escaped.
const RESERVED: &[&[u8]] = &[
    DELAY,
    ESCAPED,
    FIRST_POP_TIME,
    INNER_NUM,
    KEYS,
    b"MAX_OFFSET",
    b"MAX_RECONSUME_TIMES",
    b"MIN_OFFSET",
    NULL_VALUE,
    OMITTED,
    ORIGIN_MESSAGE_ID,
    PGROUP,
    POP_CK,
    PRIORITY,
    REAL_QID,
    REAL_TOPIC,
    RECONSUME_TIME,
    RETRY_TOPIC,
    TIMER_DELAY_MS,
    TIMER_DELAY_SEC,
    TIMER_DELIVER_MS,
    TIMER_DEL_UNIQKEY,
    TIMER_OUT_MS,
    TRANSACTION_CHECK_TIMES,
    TRAN_MSG,
    UNIQ_KEY,
];

/// The broker that a batch is read from.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    host: SocketAddr,
    /// A hash of its name, which its replicas share.
    broker: [u8; 4],
}

/// Where a batch is stored.
#[derive(Clone, Copy, Debug)]
pub struct BatchPlace<'a> {
    /// As RocketMQ's clients know it.
    pub topic: &'a str,
    pub queue_id: u32,
    pub base_offset: u64,
    /// A record's own is this plus its number.
    pub physical_offset: u64,
    pub stored_at: i64,
}

impl Source {
    pub fn new(broker_name: &str, host: SocketAddr) -> Self {
        Self { host, broker: crc32fast::hash(broker_name.as_bytes()).to_be_bytes() }
    }

    /// A record's id. Bytes 10 to 13 are zero, as in [`properties::new_unique_key`].
    fn unique_key(&self, physical_offset: u64) -> [[u8; 2]; 16] {
        let (mut id, place) = ([0; 16], physical_offset.to_be_bytes());
        id[..4].copy_from_slice(&self.broker);
        id[4..10].copy_from_slice(&place[..6]);
        id[14..].copy_from_slice(&place[6..]);
        id.map(hex::digits)
    }

    /// The physical offset of the record that would have this id.
    pub fn physical_offset_of(&self, unique_key: &str) -> Option<u64> {
        let id = u128::from_str_radix(unique_key, 16).ok()?;
        let offset = ((id >> 48) as u64) << 16 | id as u64 & 0xFFFF;
        (self.unique_key(offset).as_flattened() == unique_key.as_bytes()).then_some(offset)
    }

    /// Sets `out` to the record's properties.
    pub fn properties(&self, place: &BatchPlace<'_>, record: &BatchRecord<'_>, out: &mut Vec<u8>) {
        out.clear();
        let id = self.unique_key(place.physical_offset.wrapping_add_signed(record.delta));
        properties::push(out, UNIQ_KEY, id.as_flattened());
        let (mut is_escaped, mut omitted) = (false, 0);
        let mut add = |(name, is_reserved), value: Option<&[u8]>| {
            let (start, name): (_, &[u8]) = (out.len(), name);
            let fits = start + name.len() + value.map_or(0, <[u8]>::len) < MAX_CONVERTED_BYTES;
            if fits {
                is_escaped |= escape::push(out, Some(name), is_reserved);
                out.push(NAME_END);
                is_escaped |= escape::push(out, value, false);
                out.push(VALUE_END);
            }
            if !fits || out.len() > MAX_CONVERTED_BYTES {
                out.truncate(start);
                omitted += 1;
            }
        };
        if record.key.is_some() {
            add((KEYS, false), record.key);
        }
        record
            .headers
            .clone()
            .for_each(|(name, value)| add((name, RESERVED.contains(&name)), value));
        if is_escaped {
            properties::push(out, ESCAPED, b"true");
        }
        if record.value.is_none() {
            properties::push(out, NULL_VALUE, b"true");
        }
        if omitted > 0 {
            properties::push(out, OMITTED, omitted.to_string().as_bytes());
        }
    }

    /// Appends the record, with its [`Self::properties`].
    pub fn encode(
        &self,
        place: &BatchPlace<'_>,
        record: &BatchRecord<'_>,
        properties: &[u8],
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        NewRecord {
            topic: place.topic,
            queue_id: place.queue_id,
            flag: 0,
            sys_flag: 0,
            born_timestamp: if record.timestamp < 0 { place.stored_at } else { record.timestamp },
            born_host: self.host,
            store_host: self.host,
            reconsume_times: 0,
            prepared_transaction_offset: 0,
            body: record.value.unwrap_or_default(),
        }
        .encode(properties, out);
        let [offset, physical] = [place.base_offset, place.physical_offset]
            .map(|it| it.wrapping_add_signed(record.delta));
        record::stamp(&mut out[start..], offset, physical, place.stored_at);
    }
}
