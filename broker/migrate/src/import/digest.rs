//! A checksum of a set of messages that is the same in the old store and in the new.

use std::hash::{DefaultHasher, Hash, Hasher};

use ringmq_records::Record;
use ringmq_records::record::{body_crc, sys_flag};

#[derive(Clone, Copy, Default)]
pub(super) struct Digest {
    pub count: u64,
    /// The records' size, which may differ between the stores with the hosts and the topic's name.
    pub bytes: u64,
    checksum: u64,
}

impl Digest {
    pub(super) fn add(&mut self, record: &Record<'_>, flags: i32, properties: &[u8], offset: u64) {
        let mut hasher = DefaultHasher::new();
        let times = (record.born_timestamp(), record.store_timestamp(), record.reconsume_times());
        let body = (record.body().len(), body_crc(record.body()));
        let flags = (record.flag(), flags & !sys_flag::HOSTS_MASK);
        (offset, times, body, flags, properties).hash(&mut hasher);
        self.checksum = self.checksum.wrapping_add(hasher.finish());
        (self.count, self.bytes) = (self.count + 1, self.bytes + record.size() as u64);
    }

    pub(super) fn matches(&self, other: &Self) -> bool {
        (self.count, self.checksum) == (other.count, other.checksum)
    }
}
