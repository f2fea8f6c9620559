//! Fetching from the archive what a log's readers wait for. It blocks.

use std::sync::Arc;

use crate::archive::{Archive, ArchiveError, Entry, Reader, RootLink, Seek};
use crate::archived_range::ArchivedRange;
use crate::disk::Disk;
use crate::ids::{QueueId, QueueOffset};

/// The most blocks that are fetched ahead of one reader.
pub(crate) const MAX_READ_AHEAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Want {
    /// The first block that reaches past this offset.
    Block(QueueOffset),
    Seek(Seek),
}

/// What was asked for, and under which state of the log.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub queue: QueueId,
    pub want: Want,
    pub root: Option<RootLink>,
    pub range: ArchivedRange,
    /// How many blocks to fetch ahead once a reader has come to this one.
    pub read_ahead: usize,
}

/// All that a queue has in `start..end`.
pub(crate) struct CachedBlock<F> {
    pub start: QueueOffset,
    pub end: QueueOffset,
    pub file: Arc<F>,
    pub entries: Vec<Entry>,
    /// The ends of this block and of the next few, which is where a reader will go on.
    pub following: Vec<QueueOffset>,
    pub message_bytes: usize,
}

impl<F> CachedBlock<F> {
    /// The entries that reach past `offset`.
    #[inline]
    pub(crate) fn entries_from(&self, offset: QueueOffset) -> &[Entry] {
        &self.entries[self.entries.partition_point(|it| it.end() <= offset)..]
    }
}

pub(crate) enum Downloaded<F> {
    Block(CachedBlock<F>),
    Offset(Option<QueueOffset>),
}

impl Request {
    pub(crate) fn run<D: Disk>(
        &self,
        archive: &Arc<Archive>,
        disk: &D,
    ) -> Result<Downloaded<D::File>, ArchiveError> {
        let Self { queue, range, .. } = *self;
        let reader = Reader::open_for(archive, self.root, (queue, range.end))?;
        let from = match self.want {
            Want::Block(from) => from,
            Want::Seek(target) => {
                let entry = reader.seek(queue, range.start, target)?;
                return Ok(Downloaded::Offset(entry.map(|it| it.first)));
            }
        };
        let mut blocks = reader.blocks(queue, from, |_| true);
        let Some(found) = blocks.next().transpose()? else {
            let (file, end) = (Arc::new(disk.in_memory(bytes::Bytes::new().into())), range.end);
            let (entries, following, message_bytes) = Default::default();
            let empty = CachedBlock { start: from, end, file, entries, following, message_bytes };
            return Ok(Downloaded::Block(empty));
        };
        let block = reader.read(&found)?;
        // Another list would be one more fetch for the reader that waits for this.
        let (list, end) = (&found.list, found.block.end);
        let later = list.blocks_from(queue, end).iter().map(|it| it.end);
        Ok(Downloaded::Block(CachedBlock {
            start: from.min(found.block.first.max(found.start)),
            end,
            following: std::iter::once(end).chain(later).take(MAX_READ_AHEAD).collect(),
            message_bytes: block.messages.len(),
            file: Arc::new(disk.in_memory(block.messages.into())),
            entries: block.entries,
        }))
    }
}
