//! Changing a stored record on its way out. Each function takes one whole, valid record.

use std::ops::Range;

use super::encode::put;
use super::*;
use crate::limits::MAX_PROPERTIES_BYTES;
use crate::properties;

fn reconsume_times_in(record: &[u8]) -> usize {
    reconsume_times_at(i32::from_be_bytes(array_at(record, SYS_FLAG_AT)))
}

pub fn set_reconsume_times(record: &mut [u8], times: i32) {
    put(record, reconsume_times_in(record), times.to_be_bytes());
}

/// Makes a half message, which is stored ready for its commit, say that it is undecided.
pub fn clear_transaction_flag(record: &mut [u8]) {
    let flags = i32::from_be_bytes(array_at(record, SYS_FLAG_AT));
    put(record, SYS_FLAG_AT, (flags & !sys_flag::TRANSACTION_MASK).to_be_bytes());
}

pub fn set_prepared_offset(record: &mut [u8], offset: u64) {
    put(record, reconsume_times_in(record) + 4, offset.to_be_bytes());
}

/// Where the body lies, by the first bytes of a record. They need not be valid.
pub fn body_range(head: &[u8]) -> Option<Range<usize>> {
    let start = reconsume_times_in(head.get(..SYS_FLAG_AT + 4)?) + 16;
    let len = u32::from_be_bytes(array_at(head.get(..start)?, start - 4));
    Some(start..start + len as usize)
}

/// Makes a record whose body has been cut out say that it has one of `len` bytes.
/// Returns where that belongs. With 0, the record reads as it stands.
pub fn claim_body(bodiless: &mut [u8], len: usize) -> usize {
    let start = reconsume_times_in(bodiless) + 16;
    put(bodiless, 0, ((bodiless.len() + len) as u32).to_be_bytes());
    put(bodiless, start - 4, (len as u32).to_be_bytes());
    start
}

/// Adds a property to the record that runs from `start` to the end of `out`, if it has room.
pub fn add_property(out: &mut Vec<u8>, start: usize, name: &[u8], value: &[u8]) {
    let Ok(had) = Record::parse(&out[start..]).map(|record| record.properties().len()) else {
        return;
    };
    if had + name.len() + value.len() + 3 > MAX_PROPERTIES_BYTES {
        return;
    }
    let at = out.len() - had;
    if had > 0 && out.last() != Some(&properties::VALUE_END) {
        out.push(properties::VALUE_END);
    }
    properties::push(out, name, value);
    let (len, size) = (out.len() - at, out.len() - start);
    put(out, at - 2, (len as u16).to_be_bytes());
    put(out, start, (size as u32).to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_edited_around_its_body() {
        for host in ["127.0.0.1:1", "[::1]:1"].map(|host| host.parse().unwrap()) {
            let mut bytes = Vec::new();
            NewRecord {
                topic: "t",
                queue_id: 0,
                flag: 0,
                sys_flag: 0,
                born_timestamp: 0,
                born_host: host,
                store_host: host,
                reconsume_times: 0,
                prepared_transaction_offset: 0,
                body: b"body",
            }
            .encode(b"A\x011", &mut bytes);
            let range = body_range(&bytes).unwrap();
            let body: Vec<u8> = bytes.drain(range).collect();
            claim_body(&mut bytes, 0);
            add_property(&mut bytes, 0, b"B", b"2");
            add_property(&mut bytes, 0, b"C", &[b'x'; MAX_PROPERTIES_BYTES]);
            set_reconsume_times(&mut bytes, 3);
            set_prepared_offset(&mut bytes, 9);
            let at = claim_body(&mut bytes, body.len());
            bytes.splice(at..at, body);

            let record = Record::parse(&bytes).unwrap();
            assert!(record.body() == b"body" && record.body_crc_matches());
            assert_eq!(record.properties(), b"A\x011\x02B\x012\x02");
            assert_eq!((record.reconsume_times(), record.prepared_transaction_offset()), (3, 9));
        }
    }
}
