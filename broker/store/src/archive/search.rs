//! Look-ups by position and by key, among the messages that have left the log.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use ringmq_records::Record;
use ringmq_records::properties::IndexTerms;

use super::block::{Block, Entry};
use super::error::Result;
use super::index;
use super::names::RootLink;
use super::reader::{Found, Reader};
use super::shared::Archive;
use super::tree::{DataObject, List, ListId};
use crate::ids::{Position, QueueId};
use crate::index::{TimeRange, key_hash, keys_of, topic_hash};

/// A record of RocketMQ's, or a batch of Kafka's.
pub struct ArchivedMessage {
    pub queue: QueueId,
    pub position: Position,
    pub stored_at: i64,
    pub is_batch: bool,
    pub bytes: Vec<u8>,
}

impl ArchivedMessage {
    fn new(queue: QueueId, block: &Block, entry: &Entry) -> Self {
        let (located, bytes) = (entry.located, block.bytes_of(entry).into());
        let (position, stored_at) = (located.position, located.unix_millis);
        Self { queue, position, stored_at, is_batch: located.is_batch, bytes }
    }
}

/// A log prepares this at no cost. Running it blocks.
#[derive(Clone)]
pub struct ArchiveSearch {
    pub(crate) archive: Arc<Archive>,
    pub(crate) root: RootLink,
    /// The log itself answers for the positions from here on.
    pub(crate) end: Position,
}

impl Reader {
    /// The block that starts at this byte of the object, unless it no longer counts.
    fn read_listed(
        &self,
        (list_id, list): (ListId, &Arc<List>),
        object: &DataObject,
        at: u32,
        is_wanted: impl Fn(QueueId) -> bool,
    ) -> Result<Option<(QueueId, Block)>> {
        let listed =
            list.blocks.iter().find(|it| (it.object, it.part.at) == (object.link.name, at));
        let found = listed.filter(|it| is_wanted(it.queue)).and_then(|&block| {
            let start = self.root.queues.get(&block.queue)?.start_in(list_id);
            (block.end > start).then(|| Found { list_id, list: Arc::clone(list), block, start })
        });
        found.map(|found| Ok((found.block.queue, self.read(&found)?))).transpose()
    }
}

impl ArchiveSearch {
    /// The record that starts at this position, or the batch in which a record has it.
    pub fn by_position(&self, position: Position) -> Result<Option<ArchivedMessage>> {
        let reader = Reader::open(&self.archive, Some(self.root))?;
        let holds = |range: &Range<Position>| position < self.end && range.contains(&position);
        for (id, link) in reader.root.lists().filter(|(_, it)| holds(&it.positions)) {
            let list = reader.list(link)?;
            for object in list.objects.iter().filter(|it| holds(&it.positions)) {
                let rows = reader.location.read(object.link.name, object.position_index)?;
                let Some(at) = index::block_at(&rows, position) else { continue };
                let Some((queue, block)) = reader.read_listed((id, &list), object, at, |_| true)?
                else {
                    continue;
                };
                let has_it = |Entry { located, .. }: &&Entry| {
                    (located.position..located.position + located.count.into()).contains(&position)
                };
                if let Some(entry) = block.entries.iter().find(has_it) {
                    return Ok(Some(ArchivedMessage::new(queue, &block, entry)));
                }
            }
        }
        Ok(None)
    }

    /// Gives `visit` the records of these queues that have this key and were stored in these times,
    /// object by object from the newest or the oldest. Before each object it asks `goes_on`, with
    /// that object's store times.
    pub fn by_key(
        &self,
        (topic, key, queues): (&str, &str, &[QueueId]),
        (first, last, is_newest_first): (i64, i64, bool),
        mut goes_on: impl FnMut((i64, i64)) -> bool,
        mut visit: impl FnMut(ArchivedMessage) -> ControlFlow<()>,
    ) -> Result<()> {
        let reader = Reader::open(&self.archive, Some(self.root))?;
        let summaries = queues.iter().map(|&queue| reader.queue(queue)).filter(|it| !it.is_empty());
        let oldest = summaries.map(|it| it.first_stored).min().unwrap_or(i64::MAX);
        let times = TimeRange { first: first.max(oldest), last };
        let hash = key_hash(topic_hash(topic.as_bytes()), key.as_bytes());
        let may_have =
            |stored: TimeRange, at: &Range<_>| stored.overlaps(times) && at.start < self.end;
        let order = |times: TimeRange| if is_newest_first { !times.last } else { times.first };
        let mut lists = Vec::from_iter(reader.root.lists());
        lists.retain(|(_, it)| may_have(it.times, &it.positions));
        lists.sort_by_key(|(_, it)| order(it.times));
        for (id, link) in lists {
            if !goes_on((link.times.first, link.times.last)) {
                return Ok(());
            }
            let list = reader.list(link)?;
            let of_topic = queues.iter().flat_map(|&it| list.blocks_from(it, Default::default()));
            let used = std::collections::BTreeSet::from_iter(of_topic.map(|it| it.object));
            let mut objects =
                Vec::from_iter(list.objects.iter().filter(|it| used.contains(&it.link.name)));
            objects.retain(|it| may_have(it.times, &it.positions) && !it.key_index.is_empty());
            objects.sort_by_key(|it| order(it.times));
            for object in objects {
                if !goes_on((object.times.first, object.times.last)) {
                    return Ok(());
                }
                let part = object.key_index[index::part_of(hash, object.key_index.len())];
                let rows = reader.location.read(object.link.name, part)?;
                for at in index::blocks_with(&rows, hash).into_iter().rev() {
                    let block =
                        reader.read_listed((id, &list), object, at, |it| queues.contains(&it))?;
                    let Some((queue, block)) = block else { continue };
                    let is_match = |entry @ Entry { located, .. }: &&Entry| {
                        !located.is_batch
                            && may_have(
                                TimeRange::at(located.unix_millis),
                                &(located.position..self.end),
                            )
                            && has_key(block.bytes_of(entry), key)
                    };
                    for entry in block.entries.iter().rev().filter(is_match) {
                        if visit(ArchivedMessage::new(queue, &block, entry)).is_break() {
                            return Ok(());
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

fn has_key(record: &[u8], key: &str) -> bool {
    Record::parse(record)
        .is_ok_and(|it| keys_of(&IndexTerms::of(it.properties())).any(|it| it == key.as_bytes()))
}
