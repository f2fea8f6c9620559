//! Making records and reading them back, on any disk.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::net::SocketAddr;

use ringmq_records::properties;
use ringmq_records::record::{self, NewRecord};
use ringmq_store::{DiskFile, Extent, PhysicalOffset, Position, QueueId};

pub fn topic(queue: QueueId) -> String {
    format!("topic-{}", queue.0 / 2)
}

/// A record for `queue`, which stands for queue number 0 or 1 of its [`topic`].
pub fn encode(queue: QueueId, body: &[u8], pairs: &[(&[u8], &str)]) -> Vec<u8> {
    let host = SocketAddr::from(([127, 0, 0, 1], 10911));
    let mut text = Vec::new();
    for (name, value) in pairs {
        properties::push(&mut text, name, value.as_bytes());
    }
    let mut bytes = Vec::new();
    let record = NewRecord {
        topic: &topic(queue),
        queue_id: queue.0 % 2,
        flag: 0,
        sys_flag: 0,
        born_timestamp: 0,
        born_host: host,
        store_host: host,
        reconsume_times: 0,
        prepared_transaction_offset: 0,
        body,
    };
    record.encode(&text, &mut bytes);
    bytes
}

/// The queue that a record made by [`encode`] claims to be in.
pub fn queue_of(record: &record::Record<'_>) -> Option<QueueId> {
    let number: u32 = str::from_utf8(record.topic()).ok()?.strip_prefix("topic-")?.parse().ok()?;
    Some(QueueId(2 * number + record.queue_id()))
}

pub fn parse(bytes: &[u8]) -> record::Record<'_> {
    record::Record::parse(bytes).expect("a whole record")
}

pub fn position_of(bytes: &[u8]) -> Position {
    PhysicalOffset::unpack(parse(bytes).physical_offset() as i64)
        .expect("a physical offset")
        .position
}

pub fn split(records: &[u8]) -> Vec<Vec<u8>> {
    record::iter(records).map(|record| record.expect("a whole record").bytes().to_vec()).collect()
}

pub fn fetch<F: DiskFile>(extents: &[Extent<F>]) -> Vec<Vec<u8>> {
    let read = |extent: &Extent<F>| {
        let mut bytes = vec![0; extent.len];
        extent.file.read(&mut bytes, extent.offset).expect("an extent can be read");
        split(&bytes)
    };
    extents.iter().flat_map(read).collect()
}
