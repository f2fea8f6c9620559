//! What passes between a log and its archiver, which runs on another thread.

use std::ops::Range;
use std::sync::Arc;

use crate::archive::{Archive, RootLink};
use crate::archived_range::ArchivedRange;
use crate::bounds::{Bounds, QueueBounds};
use crate::disk::DiskFile;
use crate::format::frame::Tip;
use crate::ids::{Position, QueueId, QueueOffset};
use crate::index::IndexFile;
use crate::log_dir::LogDir;
use crate::segment::{Segment, SegmentSummary};
use crate::snapshot::Snapshot;

/// A log at one moment. It keeps that moment's files open.
pub struct ArchiveView<F> {
    pub(crate) dir: LogDir<()>,
    pub(crate) archive: Arc<Archive>,
    pub(crate) root: Option<RootLink>,
    /// Its bounds are out of date for `open_queues`, until [`Self::update_bounds`].
    pub(crate) snapshot: Snapshot,
    pub(crate) open_queues: Vec<OpenQueue>,
    /// The start of the open span, unless that is empty.
    pub(crate) open_from: Option<Position>,
    pub(crate) tip: Tip,
    /// All below this is synced, and confirmed if replicas must.
    pub(crate) durable: Position,
    pub(crate) format: u8,
    pub(crate) segments: Vec<Segment<F>>,
    /// Of each of `segments`.
    pub(crate) summary: Vec<SegmentSummary>,
    pub(crate) indexes: Vec<IndexFile<F>>,
    /// The spans that have ended and have no file yet, each with the bounds at its end.
    pub(crate) unwritten: Vec<(Range<Position>, QueueBounds)>,
    pub(crate) given_up: Vec<Range<Position>>,
}

/// A queue that has changed since the last checkpoint.
pub(crate) struct OpenQueue {
    pub queue: QueueId,
    pub bounds: Bounds,
    pub is_dropped: bool,
    pub first_unindexed: QueueOffset,
    /// What one of its latest messages takes.
    pub usual_bytes: u32,
}

/// A span that has not been trimmed.
pub(crate) struct SpanView<'a, F> {
    pub range: Range<Position>,
    pub ends: SpanEnds<'a, F>,
}

/// What says where each queue ends in a span.
pub(crate) enum SpanEnds<'a, F> {
    File(&'a IndexFile<F>),
    Memory(&'a QueueBounds),
}

impl<F: DiskFile> ArchiveView<F> {
    pub(crate) fn update_bounds(&mut self) {
        let live = self.open_queues.iter().filter(|it| !it.is_dropped);
        let mut changed = Vec::from_iter(live.map(|it| (it.queue, it.bounds)));
        changed.sort_unstable_by_key(|it| it.0);
        self.snapshot.bounds.insert(&changed);
    }

    /// `None` unless the archive has some of the queue.
    pub(crate) fn range(&self, queue: QueueId) -> Option<ArchivedRange> {
        self.snapshot.pending.archived.get(&queue).copied().filter(|it| !it.is_empty())
    }

    /// With the archived part. `None` if the queue is dropped, or has had no message.
    pub(crate) fn bounds(&self, queue: QueueId) -> Option<Bounds> {
        let local = self.snapshot.bounds.get(queue)?;
        Some(Bounds { min: self.range(queue).map_or(local.min, |it| it.start), ..local })
    }

    /// The queue's first offset that the log alone has, which is its end if there is none.
    pub(crate) fn first_unarchived(&self, queue: QueueId) -> Option<QueueOffset> {
        let min = self.snapshot.bounds.get(queue)?.min;
        Some(self.range(queue).map_or(min, |it| it.end.max(min)))
    }

    /// Oldest first.
    pub(crate) fn spans(&self) -> impl Iterator<Item = SpanView<'_, F>> {
        let files = self.indexes.iter().map(|index| SpanView {
            range: index.header.start..index.header.tip.end,
            ends: SpanEnds::File(index),
        });
        let open = self.open_from.map(|start| (start..self.tip.end, &self.snapshot.bounds));
        let in_memory =
            self.unwritten.iter().map(|(range, bounds)| (range.clone(), bounds)).chain(open);
        let in_memory =
            in_memory.map(|(range, bounds)| SpanView { range, ends: SpanEnds::Memory(bounds) });
        files.chain(in_memory).filter(|span| span.range.start >= self.snapshot.trimmed)
    }
}

/// What an archiver has its log do, with no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveOrder {
    Trim(Position),
    Roll(Position),
    Suspect(Position),
    RebuildIndex(Position),
}

/// What an archiver has its log store, in this order.
#[derive(Clone, Debug, Default)]
pub struct ArchiveRecord {
    pub(crate) raises_format: bool,
    /// The root that `root` and `ranges` follow from. The log refuses them if it has another.
    pub(crate) base: Option<RootLink>,
    pub(crate) root: Option<RootLink>,
    pub(crate) ranges: Vec<(QueueId, ArchivedRange)>,
    /// Retention has deleted these queues up to there.
    pub(crate) starts: Vec<(QueueId, QueueOffset)>,
}
