//! Packing messages into blocks by queue, and blocks into data objects.

use std::collections::BTreeMap;

use bytes::Bytes;
use ringmq_records::Record;
use ringmq_records::properties::IndexTerms;

use super::block::{BlockBuilder, Entry};
use super::error::Result;
use super::index;
use super::names::{Kind, ObjectName, Part};
use super::tree::{BlockRef, DataObject, List};
use super::uploads::Uploads;
use crate::ids::{Position, QueueId};
use crate::index::{TimeRange, key_hash, keys_of, topic_hash};

/// The sizes that bound the archiver's memory, and each step of its work.
#[derive(Clone, Copy, Debug)]
pub struct ArchiveLimits {
    pub block_bytes: usize,
    /// An object is one PUT, so no multipart upload can be left behind.
    pub object_bytes: usize,
    /// With so much in unfinished blocks and objects, all of them are ended.
    pub buffer_bytes: usize,
    pub list_blocks: usize,
    /// With so many objects below the size of a block, a list has them merged.
    pub small_objects: usize,
    /// So much new log is worth copying before its time.
    pub copy_bytes: u64,
    /// What one step reads, before it stores its result and lets other work have a turn.
    pub step_bytes: u64,
    /// The keys that compaction has in memory. With more, it takes several passes.
    pub keys: usize,
    /// The names that a search for unused objects has in memory.
    pub listed_names: usize,
}

impl Default for ArchiveLimits {
    fn default() -> Self {
        Self {
            block_bytes: 1 << 20,
            object_bytes: 16 << 20,
            buffer_bytes: 48 << 20,
            list_blocks: 4096,
            small_objects: 32,
            copy_bytes: 64 << 20,
            step_bytes: 256 << 20,
            // A hash table of 50 MiB.
            keys: 1_750_000,
            listed_names: 100_000,
        }
    }
}

struct ObjectBuilder {
    name: ObjectName,
    parts: Vec<Bytes>,
    len: usize,
    times: TimeRange,
    end: Position,
    runs: Vec<(Position, u32)>,
    keys: Vec<(u32, u32)>,
}

impl ObjectBuilder {
    fn new(name: ObjectName) -> Self {
        let (parts, len, times, end, runs, keys) = Default::default();
        Self { name, parts, len, times, end, runs, keys }
    }

    fn add_block(&mut self, queue: QueueId, block: BlockBuilder) -> BlockRef {
        let at = self.len as u32;
        self.runs.extend(block.runs.iter().map(|&position| (position, at)));
        self.keys.extend(block.keys.iter().map(|&hash| (hash, at)));
        self.end = self.end.max(block.end_position());
        let (listed, bytes) = block.finish(queue, self.name, self.len);
        self.times = self.times.union(listed.times);
        self.len += bytes.len();
        self.parts.push(bytes);
        listed
    }

    fn upload(self, uploads: &mut Uploads) -> Result<DataObject> {
        let Self { name, mut parts, mut len, times, end, runs, keys } = self;
        let start = runs.iter().map(|run| run.0).min().unwrap_or(end);
        let mut add = |bytes: Vec<u8>| {
            let part = Part::of(len, &bytes);
            len += bytes.len();
            parts.push(bytes.into());
            part
        };
        let position_index = add(index::encode_positions(runs));
        let key_index = index::encode_keys(&keys).into_iter().map(add).collect();
        let (link, positions) = (uploads.start(name, parts)?, start..end);
        Ok(DataObject { link, positions, times, position_index, key_index, is_shared: false })
    }
}

pub(super) struct Writer {
    limits: ArchiveLimits,
    index_keys: bool,
    /// Each with its queue's group.
    blocks: BTreeMap<QueueId, (u8, BlockBuilder)>,
    /// By group. The queues of one are kept equally long, so their objects expire whole.
    objects: BTreeMap<u8, ObjectBuilder>,
    /// In `blocks` and `objects`.
    buffered: usize,
    written: List,
}

impl Writer {
    pub(super) fn new(limits: ArchiveLimits, index_keys: bool) -> Self {
        let (blocks, objects, buffered, written) = Default::default();
        Self { limits, index_keys, blocks, objects, buffered, written }
    }

    /// Takes entries of one queue in order, which follow its last. It finds their tags itself.
    pub(super) fn add<'a>(
        &mut self,
        uploads: &mut Uploads,
        (queue, group): (QueueId, u8),
        entries: impl IntoIterator<Item = (Entry, &'a [u8])>,
    ) -> Result<()> {
        let (mut entries, usual) = (entries.into_iter().peekable(), self.limits.block_bytes);
        while entries.peek().is_some() {
            let (_, block) = self.blocks.entry(queue).or_insert((group, BlockBuilder::default()));
            let (before, mut topic) = (block.len(), None);
            while let Some((mut entry, bytes)) =
                entries.next_if(|(_, bytes)| block.len() == 0 || block.len() + bytes.len() <= usual)
            {
                if !entry.located.is_batch
                    && let Ok(record) = Record::parse(bytes)
                {
                    let terms = IndexTerms::of(record.properties());
                    entry.located.tag = terms.tag_hash();
                    let topic = *topic.get_or_insert_with(|| topic_hash(record.topic()));
                    let keys = keys_of(&terms).filter(|_| self.index_keys);
                    block.keys.extend(keys.map(|key| key_hash(topic, key)));
                }
                block.push(&entry, bytes, usual);
            }
            self.buffered += block.len() - before;
            if entries.peek().is_some() {
                self.end_block(uploads, queue)?;
            }
        }
        if self.buffered >= self.limits.buffer_bytes { self.flush(uploads) } else { Ok(()) }
    }

    /// The queue's next entry begins a new block.
    pub(super) fn end_block(&mut self, uploads: &mut Uploads, queue: QueueId) -> Result<()> {
        let Some((group, block)) = self.blocks.remove(&queue) else { return Ok(()) };
        let new = || ObjectBuilder::new(uploads.next_name(Kind::Data));
        let object = self.objects.entry(group).or_insert_with(new);
        self.written.blocks.push(object.add_block(queue, block));
        if object.len >= self.limits.object_bytes {
            self.end_object(uploads, group)
        } else {
            Ok(())
        }
    }

    fn end_object(&mut self, uploads: &mut Uploads, group: u8) -> Result<()> {
        let Some(object) = self.objects.remove(&group) else { return Ok(()) };
        self.buffered -= object.len;
        object.upload(uploads).map(|object| self.written.objects.push(object))
    }

    fn flush(&mut self, uploads: &mut Uploads) -> Result<()> {
        while let Some(&queue) = self.blocks.keys().next() {
            self.end_block(uploads, queue)?;
        }
        while let Some(&group) = self.objects.keys().next() {
            self.end_object(uploads, group)?;
        }
        Ok(())
    }

    /// All blocks and objects since the last call, in no order.
    pub(super) fn take(&mut self, uploads: &mut Uploads) -> Result<List> {
        self.flush(uploads).map(|()| std::mem::take(&mut self.written))
    }
}
