//! Kafka's transactions in a log: those that are open in each queue, and those that were aborted.
//!
//! This follows from the batches and markers, so it survives whatever they survive. A committed
//! transaction leaves nothing. An aborted one is kept for as long as its records can be read.

use std::ops::{Range, RangeInclusive};

use imbl::{OrdMap, OrdSet};
use ringmq_records::batch::Batch;

use crate::aborted::{Aborted, AbortedTransaction};
use crate::ids::{QueueId, QueueOffset};
use crate::producers::ProducerKey;

/// Open and aborted transactions together, each counted once for each of its queues.
pub(crate) const MAX_TRANSACTIONS: usize = 10_000_000;

/// A transaction that has records in a queue, and no marker yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    pub first: QueueOffset,
    pub epoch: i16,
    /// When its first batch was stored.
    pub since: i64,
}

/// A clone shares the tables.
#[derive(Clone, Default)]
pub struct TransactionIndex {
    open: OrdMap<ProducerKey, OpenTransaction>,
    /// The first offsets in `open`.
    firsts: OrdSet<(QueueId, QueueOffset)>,
    pub(crate) aborted: Aborted,
}

impl TransactionIndex {
    pub(crate) fn len(&self) -> usize {
        self.open.len() + self.aborted.len()
    }

    pub fn open_in(&self, queue: QueueId, producer: i64) -> Option<OpenTransaction> {
        self.open.get(&(queue, producer)).copied()
    }

    /// Each with its queue and its producer's id.
    pub fn all_open(&self) -> impl Iterator<Item = (ProducerKey, OpenTransaction)> {
        self.open_from((QueueId(0), i64::MIN))
    }

    pub(crate) fn open_from(
        &self,
        key: ProducerKey,
    ) -> impl Iterator<Item = (ProducerKey, OpenTransaction)> {
        self.open.range(key..).map(|(&key, &open)| (key, open))
    }

    /// Where the queue's oldest open transaction begins.
    #[inline]
    pub(crate) fn first_open(&self, queue: QueueId) -> Option<QueueOffset> {
        if self.open.is_empty() {
            return None;
        }
        self.firsts.get_next(&(queue, QueueOffset::ZERO)).filter(|it| it.0 == queue).map(|it| it.1)
    }

    /// The aborted transactions that reach into these offsets, with their records or their marker.
    pub(crate) fn aborted_in(
        &self,
        queue: QueueId,
        Range { start, end }: Range<QueueOffset>,
    ) -> impl Iterator<Item = AbortedTransaction> {
        let mut has_passed = false;
        let later = self.aborted.iter_from((queue, start));
        let near =
            later.take_while(move |it| !std::mem::replace(&mut has_passed, it.stable >= end));
        near.filter(move |it| it.first < end)
    }

    /// Whether a stored batch has records for a reader that must see only committed ones.
    #[inline]
    pub fn is_committed(&self, queue: QueueId, batch: &Batch<'_>) -> bool {
        let Some(sequence) = batch.sequence().filter(|_| batch.is_transactional()) else {
            return !batch.is_marker();
        };
        let offset = QueueOffset(batch.base_offset());
        !batch.is_marker()
            && self.open_in(queue, sequence.producer).is_none_or(|open| offset < open.first)
            && self.aborted_in(queue, offset..offset + 1).all(|it| it.producer != sequence.producer)
    }

    /// Takes a batch that has been stored at this time.
    #[inline]
    pub(crate) fn record(&mut self, queue: QueueId, batch: &Batch<'_>, unix_millis: i64) {
        let Some(sequence) = batch.is_transactional().then(|| batch.sequence()).flatten() else {
            return;
        };
        let (producer, offset) = (sequence.producer, QueueOffset(batch.base_offset()));
        match (self.open_in(queue, producer), batch.is_marker()) {
            (None, false) => {
                let open =
                    OpenTransaction { first: offset, epoch: sequence.epoch, since: unix_millis };
                self.set_open((queue, producer), Some(open));
            }
            (Some(OpenTransaction { first, .. }), true) => {
                self.set_open((queue, producer), None);
                if batch.is_abort_marker() {
                    // What a record has stated as open may begin anywhere.
                    let stable = self.first_open(queue).map_or(offset + 1, |it| it.min(offset + 1));
                    let first = first.min(offset);
                    let aborted = AbortedTransaction { producer, first, marker: offset, stable };
                    self.aborted.insert(queue, [aborted]);
                }
            }
            (None, true) | (Some(_), false) => {}
        }
    }

    pub(crate) fn set_open(&mut self, key: ProducerKey, open: Option<OpenTransaction>) {
        let former = match open {
            Some(open) => self.open.insert(key, open),
            None => self.open.remove(&key),
        };
        former.into_iter().for_each(|former| _ = self.firsts.remove(&(key.0, former.first)));
        self.firsts.extend(open.map(|open| (key.0, open.first)));
    }

    pub(crate) fn drop_queues(&mut self, queues: &RangeInclusive<QueueId>) {
        while let Some((&key, _)) = self.open.get_next(&(*queues.start(), i64::MIN))
            && queues.contains(&key.0)
        {
            self.set_open(key, None);
        }
        self.aborted.drop_queues(queues);
    }

    /// How many are open, and how many aborted.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.open.len(), self.aborted.len())
    }
}
