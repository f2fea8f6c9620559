//! Reading the new store back, and comparing each queue with the inventory of the old.

use foldhash::HashMap;
use ringmq_engine::QueueRef;
use ringmq_store::import::{Content, Draft};

use super::digest::Digest;
use super::inventory::Inventory;
use super::write::Placement;
use super::{ImportError, Result, Stage, Watcher, report};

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
                ends.insert(QueueRef { log, id: queue }, next.0);
                return Ok(());
            }
            Content::Offset { queue, group, offset } => {
                offsets.insert((QueueRef { log, id: queue }, group), offset.0);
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
            let stored = placement.queues[name][id as usize];
            let found = digests.get(&topic.config.name).and_then(|queues| queues.get(&id));
            let [messages, held] = found.copied().unwrap_or_default();
            let is_kept = |(group, at)| offsets.get(&(stored, placement.groups[group])) == Some(at);
            if !(messages.matches(&queue.messages)
                && held.matches(&queue.held)
                && ends.get(&stored) == Some(&queue.offsets.end)
                && queue.committed.iter().all(is_kept))
            {
                return Err(ImportError::Mismatch(format!("queue {id} of {name:?}")));
            }
        }
    }
    Ok(())
}
