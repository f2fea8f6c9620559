//! The part of a log's state that says what is still to be delivered, what may be sent again, and
//! what is archived.

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use ringmq_records::batch::Batch;

use crate::archived_range::ArchivedRange;
use crate::dropped::DroppedQueues;
use crate::format::held::Half;
use crate::format::metadata::Metadata;
use crate::ids::QueueOffset;
use crate::producers::Producers;
use crate::timer::Timer;
use crate::transaction_index::TransactionIndex;
use crate::watermark::Watermarks;
use crate::{GroupStateKey, Position, QueueId};

/// A clone shares the tables, so it costs the same whatever they hold.
#[derive(Clone, Default)]
pub(crate) struct Pending {
    pub watermarks: Watermarks,
    /// The messages of open transactions, by origin.
    pub halves: OrdMap<Position, Half>,
    /// The origins in `halves`, by queue.
    halves_by_queue: OrdSet<(QueueId, Position)>,
    pub group_states: OrdMap<GroupStateKey, Arc<[u8]>>,
    group_state_bytes: usize,
    pub producers: Producers,
    pub transactions: TransactionIndex,
    pub archived: OrdMap<QueueId, ArchivedRange>,
    pub dropped: DroppedQueues,
}

impl Pending {
    /// Takes the records about timers, transactions, groups, producers, the archive and dropped queues.
    pub(crate) fn apply(&mut self, record: Metadata) {
        match record {
            Metadata::Watermark(watermark) => self.watermarks.insert(watermark),
            Metadata::Half { origin, half } if !self.dropped.contains(half.queue) => {
                if let Some(replaced) = self.halves.insert(origin, half) {
                    self.halves_by_queue.remove(&(replaced.queue, origin));
                }
                self.halves_by_queue.insert((half.queue, origin));
            }
            Metadata::Checked { origin, checks, check_at } => {
                if let Some(half) = self.halves.get_mut(&origin) {
                    (half.checks, half.check_at) = (checks, check_at);
                }
            }
            Metadata::Ended { origin } => self.end_transaction(origin),
            Metadata::GroupState { key, value } if !self.dropped.contains(key.queue) => {
                self.set_group_state(key, value);
            }
            Metadata::Producer { key, state } if !self.dropped.contains(key.0) => {
                self.producers.insert(key, *state)
            }
            Metadata::Archived { queue, range } if !self.dropped.contains(queue) => {
                self.archived.entry(queue).or_default().merge(*range);
            }
            Metadata::Open { key, open } if !self.dropped.contains(key.0) => {
                self.transactions.set_open(key, open.map(|it| *it))
            }
            Metadata::Aborted { queue, page } if !self.dropped.contains(queue) => {
                self.transactions.aborted.insert(queue, page.iter())
            }
            Metadata::Dropped { queues } => self.drop_queues(queues),
            _ => {}
        }
    }

    /// Takes a batch that has been stored at this time.
    #[inline]
    pub(crate) fn record_batch(&mut self, queue: QueueId, batch: &Batch<'_>, unix_millis: i64) {
        self.producers.record(queue, batch, unix_millis);
        self.transactions.record(queue, batch, unix_millis);
    }

    /// Forgets idle producers, and the aborted transactions that no reader or look-up can meet any
    /// more. `local_start` gives a queue's first offset in the segments.
    pub(crate) fn expire(&mut self, now: i64, local_start: impl Fn(QueueId) -> QueueOffset) {
        self.producers.expire(now);
        self.transactions.aborted.prune(|queue| {
            match self.archived.get(&queue).filter(|it| !it.is_empty()) {
                Some(range) => local_start(queue).min(range.start.max(range.compacted_to)),
                None => local_start(queue),
            }
        });
    }

    fn end_transaction(&mut self, origin: Position) {
        if let Some(half) = self.halves.remove(&origin) {
            self.halves_by_queue.remove(&(half.queue, origin));
        }
    }

    fn set_group_state(&mut self, key: GroupStateKey, value: Arc<[u8]>) {
        self.group_state_bytes += value.len();
        let replaced = match value.is_empty() {
            true => self.group_states.remove(&key),
            false => self.group_states.insert(key, value),
        };
        self.group_state_bytes -= replaced.map_or(0, |old| old.len());
    }

    fn drop_queues(&mut self, queues: RangeInclusive<QueueId>) {
        let first = *queues.start();
        while let Some(&(queue, origin)) = self.halves_by_queue.get_next(&(first, Position(0)))
            && queues.contains(&queue)
        {
            self.end_transaction(origin);
        }
        while let Some((&key, _)) = self.group_states.get_next(&GroupStateKey::first_of(first))
            && queues.contains(&key.queue)
        {
            self.set_group_state(key, Arc::default());
        }
        while let Some((&queue, _)) = self.archived.get_next(&first)
            && queues.contains(&queue)
        {
            self.archived.remove(&queue);
        }
        self.producers.drop_queues(&queues);
        self.transactions.drop_queues(&queues);
        self.dropped.insert(queues);
    }

    /// Whether this copy of a timer, or of a recall, still counts.
    pub(crate) fn awaits(&self, timer: &Timer) -> bool {
        !self.watermarks.is_done(timer.id, timer.position) && !self.dropped.contains(timer.queue)
    }

    /// Takes a half message that has just been stored, or moved.
    pub(crate) fn hold(&mut self, origin: Position, half: Half) {
        match self.halves.get_mut(&origin) {
            Some(known) => known.position = half.position,
            None => self.apply(Metadata::Half { origin, half }),
        }
    }

    pub(crate) fn metadata_bytes(&self) -> usize {
        let ((open, _), (pages, page_bytes)) =
            (self.transactions.counts(), self.transactions.aborted.size());
        self.dropped.range_count() * Metadata::DROPPED_RANGE_BYTES
            + self.halves.len() * Metadata::HALF_BYTES
            + self.group_states.len() * Metadata::GROUP_STATE_BYTES
            + self.group_state_bytes
            + open * Metadata::OPEN_BYTES
            + pages * Metadata::ABORTED_BYTES
            + page_bytes
            + self.archived.len() * Metadata::ARCHIVED_BYTES
            + self.producers.len() * (Metadata::PRODUCER_BYTES + 5 * Metadata::RECENT_BATCH_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watermark::{TimerId, Watermark};

    #[test]
    fn a_timer_stored_after_a_watermark_is_pending_whatever_its_time() {
        let id = |due, origin| TimerId { due, origin: Position(origin) };
        let watermark = |below, through, moved| {
            Metadata::Watermark(Watermark { below: Position(below), through, moved })
        };
        let mut pending = Pending::default();
        pending.apply(watermark(100, id(5000, 10), false));
        assert!(pending.watermarks.is_done(id(40, 99), Position(99)));
        assert!(!pending.watermarks.is_done(id(40, 100), Position(100)));

        pending.apply(watermark(200, id(40, 100), false));
        pending.apply(watermark(150, TimerId::MAX, true));
        assert!(pending.watermarks.is_done(id(9000, 120), Position(120)));
        assert!(!pending.watermarks.is_delivered(id(9000, 120)));
        assert!(pending.watermarks.is_delivered(id(4000, 20)));

        pending.apply(watermark(300, id(6000, 0), false));
        assert_eq!(
            pending.watermarks.iter().count(),
            2,
            "the later delivery implies both earlier ones"
        );
    }
}
