//! Finding and reading a queue's blocks under one root.

use std::sync::Arc;

use super::block::{Block, Entry};
use super::error::{ArchiveError, Result};
use super::names::RootLink;
use super::objects::Location;
use super::shared::Archive;
use super::tree::{BlockRef, List, ListId, ListLink, QueueSummary, Root};
use crate::ids::{Position, QueueId, QueueOffset};
use crate::index::Located;

/// Asks for a queue's first message that is at or past this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Seek {
    /// A store time.
    Time(i64),
    Position(Position),
}

impl Seek {
    #[inline]
    pub(crate) fn is_after(self, entry: &Located) -> bool {
        match self {
            Self::Time(time) => entry.unix_millis < time,
            Self::Position(position) => entry.position < position,
        }
    }

    fn is_after_block(self, block: &BlockRef) -> bool {
        self.is_after(&Located::single(block.last_position, 0, 0, block.times.last))
    }
}

/// A block, and where it is listed.
pub(crate) struct Found {
    pub list_id: ListId,
    pub list: Arc<List>,
    pub block: BlockRef,
    /// The first offset that counts in that list.
    pub start: QueueOffset,
}

/// The entries that [`Reader::skip`] has passed.
#[derive(Default)]
pub(crate) struct Skipped {
    pub end: QueueOffset,
    pub bytes: u64,
    pub lists: Vec<ListId>,
    /// When the next entry was stored, if there is one.
    pub next_stored: Option<i64>,
}

#[derive(Clone)]
pub(crate) struct Reader {
    pub archive: Arc<Archive>,
    pub is_remote: bool,
    pub location: Location,
    pub root: Arc<Root>,
}

impl Reader {
    /// The log's metadata as it was last uploaded to the bucket.
    pub(crate) fn state(&self) -> Result<super::LogState> {
        let Some(link) = self.root.state else { return Ok(super::LogState::default()) };
        let bytes = self.location.read_whole(link)?;
        super::LogState::decode(&bytes).map_err(|_| self.location.damage(link.name))
    }

    pub(crate) fn open(archive: &Arc<Archive>, link: Option<RootLink>) -> Result<Self> {
        let Some(link) = link else { return Self::empty(archive, archive.bucket.is_some()) };
        Ok(Self { root: archive.root(link)?, ..Self::empty(archive, link.is_remote)? })
    }

    pub(crate) fn empty(archive: &Arc<Archive>, is_remote: bool) -> Result<Self> {
        let (location, root) = (archive.location(is_remote)?, Arc::default());
        Ok(Self { archive: Arc::clone(archive), is_remote, location, root })
    }

    /// As [`Self::open`], for a queue that its log says is archived up to `end`.
    pub(crate) fn open_for(
        archive: &Arc<Archive>,
        link: Option<RootLink>,
        (queue, end): (QueueId, QueueOffset),
    ) -> Result<Self> {
        let reader = Self::open(archive, link)?;
        reader.check_reaches(queue, end).map(|()| reader)
    }

    pub(crate) fn check_reaches(&self, queue: QueueId, end: QueueOffset) -> Result<()> {
        match self.queue(queue).end {
            found if found >= end => Ok(()),
            found => Err(ArchiveError::Missing(format!(
                "the offsets from {found} of queue {} in log {}",
                queue.0, self.archive.log
            ))),
        }
    }

    pub(crate) fn queue(&self, queue: QueueId) -> &QueueSummary {
        static NONE: std::sync::LazyLock<QueueSummary> = std::sync::LazyLock::new(Default::default);
        self.root.queues.get(&queue).unwrap_or(&NONE)
    }

    pub(crate) fn list(&self, list: &ListLink) -> Result<Arc<List>> {
        self.archive.list(&self.location, list.link)
    }

    /// A copy to be changed, which is empty if the list is new.
    pub(crate) fn list_to_edit(&self, id: ListId) -> Result<List> {
        self.root.list(id).map_or(Ok(List::default()), |it| Ok(List::clone(&*self.list(it)?)))
    }

    /// The first list that may have a block of the queue past `offset`, an offset in its range.
    fn first_list(&self, queue: QueueId, offset: QueueOffset) -> Result<ListId> {
        let Root { compacted, copied, .. } = &*self.root;
        if offset < self.queue(queue).compacted_to {
            return Ok(ListId::Compacted(
                compacted.partition_point(|it| it.last_key <= (queue, offset)),
            ));
        }
        let (mut low, mut high) = (0, copied.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.list(&copied[middle])?.end_of(queue) <= offset {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Ok(ListId::Copied(low))
    }

    /// The queue's blocks that reach past `from`, in order, from the lists that are `wanted`.
    pub(crate) fn blocks<'a>(
        &'a self,
        queue: QueueId,
        from: QueueOffset,
        wanted: impl Fn(&ListLink) -> bool + 'a,
    ) -> impl Iterator<Item = Result<Found>> + 'a {
        let summary = self.queue(queue);
        let (mut offset, mut current) = (from.max(summary.start), None::<(ListId, Arc<List>)>);
        let mut next = move || loop {
            if let Some((list_id, list)) = &current {
                if let Some(&block) = list.blocks_from(queue, offset).first() {
                    offset = block.end;
                    let (list_id, start) = (*list_id, summary.start_in(*list_id));
                    return Ok(Some(Found { list_id, list: Arc::clone(list), block, start }));
                }
                // What a repair has given up leaves offsets with no block.
                offset = offset.max(list.end_of(queue));
            }
            if offset >= summary.end {
                return Ok(None);
            }
            let first = self.first_list(queue, offset)?;
            let is_ahead = |&(id, list): &(ListId, &ListLink)| match (first, id) {
                (ListId::Copied(first), ListId::Copied(at)) => at >= first && wanted(list),
                (ListId::Compacted(first), ListId::Compacted(at)) => at >= first && wanted(list),
                _ => false,
            };
            let found = self.root.lists().find(is_ahead);
            let found = found.map(|(id, list)| self.list(list).map(|it| (id, it))).transpose()?;
            let has_more = |(id, list): &(ListId, Arc<List>)| {
                matches!(id, ListId::Copied(_)) || !list.blocks_from(queue, offset).is_empty()
            };
            current = found.filter(has_more);
            match (&current, first) {
                (Some((ListId::Copied(_), list)), _) if list.end_of(queue) <= offset => {
                    return Ok(None);
                }
                (Some(_), _) => {}
                (None, ListId::Compacted(_)) => offset = summary.compacted_to,
                (None, ListId::Copied(_)) => return Ok(None),
            }
        };
        let mut has_failed = false;
        std::iter::from_fn(move || {
            let found = if has_failed { None } else { next().transpose() };
            has_failed = found.as_ref().is_some_and(Result::is_err);
            found
        })
    }

    /// The first block that reaches past `offset`.
    pub(crate) fn block_at(&self, queue: QueueId, offset: QueueOffset) -> Result<Option<Found>> {
        self.blocks(queue, offset, |_| true).next().transpose()
    }

    pub(crate) fn read(&self, Found { block, start, .. }: &Found) -> Result<Block> {
        let bytes = self.location.read(block.object, block.part)?;
        Block::decode(bytes, block, *start).ok_or_else(|| self.location.damage(block.object))
    }

    /// Reads the queue's blocks from these times that are `wanted`, newest first.
    pub(crate) fn read_backwards(
        self,
        queue: QueueId,
        times: crate::index::TimeRange,
        wanted: impl Fn(&BlockRef) -> bool + Copy,
    ) -> impl Iterator<Item = Result<Block>> {
        let lists = self.root.lists().rev().filter(|(_, it)| it.times.overlaps(times));
        let lists = Vec::from_iter(lists.map(|(id, link)| (id, link.clone())));
        lists.into_iter().flat_map(move |(list_id, link)| {
            let (reader, start) = (self.clone(), self.queue(queue).start_in(list_id));
            let found = self.list(&link).map(|list| {
                let blocks = list.blocks_from(queue, start).iter().rev();
                let blocks = blocks.filter(|it| it.times.overlaps(times) && wanted(it));
                Vec::from_iter(
                    blocks
                        .map(|&block| Ok(Found { list_id, list: Arc::clone(&list), block, start })),
                )
            });
            found
                .unwrap_or_else(|error| vec![Err(error)])
                .into_iter()
                .map(move |found| reader.read(&found?))
        })
    }

    /// The first entry from `from` on that is at or past `target`.
    pub(crate) fn seek(
        &self,
        queue: QueueId,
        from: QueueOffset,
        target: Seek,
    ) -> Result<Option<Entry>> {
        let summary = self.queue(queue);
        let from = from.max(summary.start);
        let (mut low, mut high, mut best) = (from, summary.end, None);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.block_at(queue, middle)? {
                Some(found) if target.is_after_block(&found.block) => low = found.block.end,
                Some(found) => {
                    (high, best) = (middle.min(found.block.first.max(found.start)), Some(found))
                }
                None => high = middle,
            }
        }
        let Some(found) = best else { return Ok(None) };
        let block = self.read(&found)?;
        match block.entries_from(from).iter().find(|it| !target.is_after(&it.located)) {
            Some(entry) => Ok(Some(*entry)),
            // Its latest message is before `from`, as the clock has been set back.
            None => self.seek(queue, found.block.end, target),
        }
    }

    /// Passes the entries that reach past `from`, while they end by `until` and come to no more than
    /// `max_bytes`. It reads only the blocks at either end.
    pub(crate) fn skip(
        &self,
        queue: QueueId,
        from: QueueOffset,
        (until, max_bytes): (QueueOffset, u64),
    ) -> Result<Skipped> {
        let mut skipped = Skipped { end: from, ..Skipped::default() };
        for found in self.blocks(queue, from, |_| true) {
            let (found, before) = (found?, skipped.bytes);
            let BlockRef { first, end, message_bytes, times, .. } = found.block;
            let is_whole = first >= from.max(found.start);
            if is_whole && (first >= until || before == max_bytes) {
                skipped.next_stored = Some(times.first);
            } else if is_whole && end <= until && before + u64::from(message_bytes) <= max_bytes {
                (skipped.end, skipped.bytes) = (end, before + u64::from(message_bytes));
            } else {
                for entry in self.read(&found)?.entries_from(from) {
                    let bytes = skipped.bytes + u64::from(entry.located.size);
                    if entry.end() > until || bytes > max_bytes {
                        skipped.next_stored = Some(entry.located.unix_millis);
                        break;
                    }
                    (skipped.end, skipped.bytes) = (entry.end(), bytes);
                }
            }
            if skipped.end >= end && skipped.lists.last() != Some(&found.list_id) {
                skipped.lists.push(found.list_id);
            }
            if skipped.next_stored.is_some() {
                break;
            }
        }
        Ok(skipped)
    }
}
