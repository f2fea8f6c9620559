//! Reading the new store back, and comparing each queue with what the survey saw in the old.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::HashMap;
use ringmq_broker::founding::Place;
use ringmq_records::Record;
use ringmq_records::record::{body_crc, sys_flag};
use ringmq_store::import::{Content, Draft};

use super::inventory::Inventory;
use super::write::Placement;
use super::{ImportError, Result, Stage, Watcher, report};

/// Of all that a set of messages must keep.
#[derive(Clone, Copy, Default)]
pub(super) struct Digest {
    pub count: u64,
    /// They may differ, with the hosts and the topic's name.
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

    fn matches(&self, other: &Self) -> bool {
        (self.count, self.checksum) == (other.count, other.checksum)
    }
}

pub(super) fn compare(
    draft: &Draft,
    inventory: &Inventory,
    placement: &Placement,
    watcher: Watcher<'_>,
) -> Result<()> {
    // By the records' own topics and queues: the messages, and then those that are held.
    let mut digests = HashMap::<String, HashMap<u32, [Digest; 2]>>::default();
    let (mut ends, mut offsets, mut done) = (HashMap::default(), HashMap::default(), 0);
    draft.read_back(|log, content| {
        let (record, kind) = match content {
            Content::Message(record) => (record, 0),
            Content::Held(record) => (record, 1),
            Content::Queue { queue, next } => {
                ends.insert(Place { log, queue }, next.0);
                return Ok(());
            }
            Content::Offset { queue, group, offset } => {
                offsets.insert((Place { log, queue }, group), offset.0);
                return Ok(());
            }
        };
        let queues = digests.entry(String::from_utf8_lossy(record.topic()).into()).or_default();
        let digest = &mut queues.entry(record.queue_id()).or_default()[kind];
        digest.add(&record, record.sys_flag(), record.properties(), record.queue_offset());
        done += record.size() as u64;
        report(watcher, Stage::Verifying, done, inventory.summary.bytes)
    })?;
    for (name, topic) in &inventory.topics {
        for (&id, queue) in &topic.queues {
            let place = placement.queues[name][id as usize];
            let found = digests.get(&topic.config.topic_name).and_then(|queues| queues.get(&id));
            let [messages, held] = found.copied().unwrap_or_default();
            let is_kept = |(group, at)| offsets.get(&(place, placement.groups[group])) == Some(at);
            if !(messages.matches(&queue.messages)
                && held.matches(&queue.held)
                && ends.get(&place) == Some(&queue.offsets.end)
                && queue.committed.iter().all(is_kept))
            {
                return Err(ImportError::Mismatch(format!("queue {id} of {name:?}")));
            }
        }
    }
    Ok(())
}
