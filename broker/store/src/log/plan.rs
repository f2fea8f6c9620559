//! Choosing the held messages for one batch.

use crate::format::frame::RUN_HEADER_BYTES;
use crate::format::held::Half;
use crate::format::metadata::Metadata;
use crate::index::Timer;
use crate::pending::Pending;
use crate::timer_window::TimerWindow;
use crate::watermark::Watermark;
use crate::{Position, QueueId, TimerId};

/// Leaves most of each frame to sends.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_ITEMS: usize = 1024;
/// The most that an item adds to a frame besides itself: a run, and the metadata that ends it.
const ITEM_OVERHEAD: usize = RUN_HEADER_BYTES + Metadata::WATERMARK_BYTES;

pub(super) struct Chosen<W> {
    pub queue: QueueId,
    pub position: Position,
    pub size: u32,
    pub what: ItemKind,
    pub waiter: Option<W>,
}

#[derive(Clone, Copy)]
pub(super) enum ItemKind {
    Timer,
    Recall(TimerId),
    Half { origin: Position },
}

/// A batch whose items are still to be fetched.
pub(super) struct Plan<W> {
    pub moves: bool,
    pub items: Vec<Chosen<W>>,
    pub metadata: Vec<Metadata>,
    pub rollbacks: Vec<W>,
    /// The most that it adds to a frame.
    pub bytes: usize,
    max_bytes: usize,
}

impl<W> Plan<W> {
    pub(super) fn new(moves: bool, largest_append: usize) -> Self {
        let (items, metadata, rollbacks) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            moves,
            items,
            metadata,
            rollbacks,
            bytes: 0,
            max_bytes: BATCH_BYTES.min(largest_append),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty() && self.metadata.is_empty()
    }

    /// Takes room for an item, if there is any. An empty batch has room for any size.
    pub(super) fn reserve(&mut self, size: usize) -> bool {
        let bytes = self.bytes + ITEM_OVERHEAD + size;
        let fits = self.bytes == 0 || bytes <= self.max_bytes;
        self.bytes = if fits { bytes } else { self.bytes };
        fits
    }

    pub(super) fn add_half(&mut self, origin: Position, half: &Half, waiter: Option<W>) {
        let Half { queue, position, size, .. } = *half;
        self.items.push(Chosen { queue, position, size, what: ItemKind::Half { origin }, waiter });
    }

    /// Takes timers in order while they are `wanted`, and adds a watermark for those `below`.
    pub(super) fn add_timers(
        &mut self,
        window: &TimerWindow,
        pending: &Pending,
        below: Position,
        wanted: impl Fn(TimerId) -> bool,
    ) {
        let is_live = |timer: &Timer| pending.awaits(timer);
        let (mut timers, mut same_id, mut last) = (window.ready().peekable(), Vec::new(), None);
        let moves = self.moves;
        for _ in 0..BATCH_ITEMS {
            let Some(id) = timers.peek().map(|timer| timer.id).filter(|&id| wanted(id)) else {
                break;
            };
            same_id.clear();
            same_id.extend(std::iter::from_fn(|| timers.next_if(|t| t.id == id)).filter(is_live));
            // A timer and its recall cancel out. A recall alone moves, to meet its timer later.
            let taken = same_id.chunk_by(|a, b| a.queue == b.queue).filter_map(|of| match of {
                [alone] if moves || !alone.is_recall() => Some(*alone),
                _ => None,
            });
            if !self.reserve(taken.clone().map(|timer| timer.size as usize).sum()) {
                break;
            }
            self.items.extend(taken.map(|timer| {
                let what = if timer.is_recall() { ItemKind::Recall(id) } else { ItemKind::Timer };
                let Timer { queue, position, size, .. } = timer;
                Chosen { queue, position, size, what, waiter: None }
            }));
            last = Some(id);
        }
        self.metadata.extend(
            last.map(|through| Metadata::Watermark(Watermark { below, through, moved: moves })),
        );
    }
}
