//! The root and the lists, which say where each queue's blocks are. They are stored with postcard,
//! so a change to any of these types changes the store's format.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::names::{Link, ObjectName, Part};
use crate::archived_range::ArchivedRange;
use crate::ids::{Position, QueueId, QueueOffset};
use crate::index::TimeRange;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Root {
    pub queues: BTreeMap<QueueId, QueueSummary>,
    /// Blocks as they were copied from the log, oldest first. Only the last list grows.
    pub copied: Vec<ListLink>,
    /// The blocks below each queue's `compacted_to`, in the order of their keys.
    pub compacted: Vec<ListLink>,
    /// In a bucket: all that the log has below this has been uploaded.
    pub copied_to: Position,
    /// In a bucket: what a restore needs besides the queues' messages.
    pub state: Option<Link>,
    /// In a bucket: timers and half messages, each object with the position that they end at.
    pub held: Vec<(Link, Position)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QueueSummary {
    pub start: QueueOffset,
    pub end: QueueOffset,
    /// The size of the messages from `start` on.
    pub bytes: u64,
    pub first_stored: i64,
    pub last_stored: i64,
    pub has_batches: bool,
    /// The log has no message of the queue below this that is not copied.
    pub copied_to: Position,
    pub compacted_to: QueueOffset,
    /// The part of `bytes` that is below `compacted_to`.
    pub compacted_bytes: u64,
    pub compactions: u32,
    /// When the first message from `compacted_to` on was stored, or earlier.
    pub dirty_since: i64,
    /// The tombstones from each offset on were first compacted at that time, or before.
    pub tombstones: Vec<(QueueOffset, i64)>,
}

impl QueueSummary {
    pub(crate) fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// The first offset that has not been compacted.
    pub(crate) fn dirty_start(&self) -> QueueOffset {
        self.compacted_to.max(self.start)
    }

    /// What a list has below this no longer counts.
    pub(crate) fn start_in(&self, list: ListId) -> QueueOffset {
        match list {
            ListId::Copied(_) => self.dirty_start(),
            ListId::Compacted(_) => self.start,
        }
    }

    pub(crate) fn range(&self) -> ArchivedRange {
        let Self {
            start, end, compacted_to, compactions, bytes, first_stored, last_stored, ..
        } = *self;
        ArchivedRange { start, end, compacted_to, compactions, bytes, first_stored, last_stored }
    }
}

/// An index into [`Root::copied`] or [`Root::compacted`]. One past the end is a new list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ListId {
    Copied(usize),
    Compacted(usize),
}

/// A queue, and the end of a block in it.
pub(crate) type BlockKey = (QueueId, QueueOffset);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ListLink {
    pub link: Link,
    pub last_key: BlockKey,
    pub positions: Range<Position>,
    pub times: TimeRange,
    pub max_timestamp: i64,
    /// The size of its data objects.
    pub object_bytes: u64,
    /// Some of its blocks have expired or been compacted, or it has many small objects.
    pub needs_merge: bool,
}

impl Root {
    pub(crate) fn lists(&self) -> impl DoubleEndedIterator<Item = (ListId, &ListLink)> {
        let compacted =
            self.compacted.iter().enumerate().map(|(at, it)| (ListId::Compacted(at), it));
        compacted.chain(self.copied.iter().enumerate().map(|(at, it)| (ListId::Copied(at), it)))
    }

    pub(crate) fn list(&self, id: ListId) -> Option<&ListLink> {
        match id {
            ListId::Copied(at) => self.copied.get(at),
            ListId::Compacted(at) => self.compacted.get(at),
        }
    }

    pub(crate) fn mark_for_merge(&mut self, id: ListId) {
        let list = match id {
            ListId::Copied(at) => self.copied.get_mut(at),
            ListId::Compacted(at) => self.compacted.get_mut(at),
        };
        list.into_iter().for_each(|list| list.needs_merge = true);
    }

    /// The objects that it links to and that are no lists.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = Link> {
        self.state.into_iter().chain(self.held.iter().map(|&(link, _)| link))
    }

    pub(crate) fn bytes(&self) -> u64 {
        let lists = self.lists().map(|(_, it)| it.object_bytes.saturating_add(it.link.len.into()));
        lists.chain(self.leaves().map(|it| it.len.into())).fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct List {
    /// In the order of their names.
    pub objects: Vec<DataObject>,
    /// In the order of their keys.
    pub blocks: Vec<BlockRef>,
    /// In a list of copied blocks: where each queue ended when the list last grew, even if it has
    /// no block here. That lets a search bisect the lists.
    pub ends: Vec<(QueueId, QueueOffset)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DataObject {
    pub link: Link,
    pub positions: Range<Position>,
    pub times: TimeRange,
    pub position_index: Part,
    /// A part for each range of hashes.
    pub key_index: Vec<Part>,
    /// Its list has been split, so another may have it too.
    pub is_shared: bool,
}

/// Where a block is, and what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BlockRef {
    pub queue: QueueId,
    pub first: QueueOffset,
    pub end: QueueOffset,
    pub object: ObjectName,
    pub part: Part,
    /// The messages come first in the block, and their table follows.
    pub message_bytes: u32,
    pub last_position: Position,
    pub times: TimeRange,
    pub max_timestamp: i64,
    pub has_batches: bool,
}

impl BlockRef {
    pub(crate) fn key(&self) -> BlockKey {
        (self.queue, self.end)
    }
}

impl List {
    /// The queue's blocks that reach past `offset`.
    pub(crate) fn blocks_from(&self, queue: QueueId, offset: QueueOffset) -> &[BlockRef] {
        let rest = &self.blocks[self.blocks.partition_point(|it| it.key() <= (queue, offset))..];
        &rest[..rest.partition_point(|it| it.queue == queue)]
    }

    pub(crate) fn end_of(&self, queue: QueueId) -> QueueOffset {
        let at = self.ends.binary_search_by_key(&queue, |it| it.0);
        at.map_or(QueueOffset::ZERO, |at| self.ends[at].1)
    }

    /// Sorts it, and forgets the objects that none of its blocks is in.
    pub(crate) fn normalize(&mut self) {
        self.blocks.sort_by_key(BlockRef::key);
        let used = std::collections::BTreeSet::from_iter(self.blocks.iter().map(|it| it.object));
        self.objects.retain(|object| used.contains(&object.link.name));
        self.objects.sort_by_key(|object| object.link.name);
    }

    /// Whether the searches in it are sound, as they are in every list that was written here.
    pub(crate) fn is_ordered(&self) -> bool {
        self.blocks.is_sorted_by(|a, b| a.key() < b.key())
            && self.blocks.iter().all(|it| it.first < it.end)
            && self.ends.is_sorted()
    }

    /// `None` if it has no block.
    pub(super) fn linked_by(&self, link: Link, needs_merge: bool) -> Option<ListLink> {
        let (blocks, objects) = (self.blocks.iter(), self.objects.iter());
        let start = objects.clone().map(|it| it.positions.start).min()?;
        Some(ListLink {
            link,
            last_key: self.blocks.last()?.key(),
            positions: start..objects.clone().map(|it| it.positions.end).max()?,
            times: blocks.clone().fold(TimeRange::default(), |all, it| all.union(it.times)),
            max_timestamp: blocks.map(|it| it.max_timestamp).max()?,
            object_bytes: objects.map(|it| u64::from(it.link.len)).sum(),
            needs_merge,
        })
    }
}
