//! Idempotent producers: the last few batches that each has stored in each queue.
//!
//! This follows from the batches' headers, so it survives whatever the batches survive.

use std::hash::Hash;
use std::ops::RangeInclusive;
use std::time::Duration;

use arrayvec::ArrayVec;
use foldhash::HashMap;
use imbl::OrdMap;
use ringmq_records::batch::{Batch, Sequence};

use crate::error::AppendError;
use crate::ids::{QueueId, QueueOffset};

/// A producer has so many requests in flight at most, and may repeat any of them.
const RECENT_BATCHES: usize = 5;
/// Pairs of a queue and a producer, in one log.
pub(crate) const MAX_PRODUCERS: usize = 1_000_000;
/// How long a silent producer is remembered at most, as in Kafka.
const KEPT_MILLIS: i64 = 86_400_000;
/// The same once the table is crowded. Clients give a batch up after five minutes or less.
const KEPT_MILLIS_IF_CROWDED: i64 = 900_000;
const CROWDED: usize = 100_000;
/// The same once a marker has begun an epoch that has no batch. Then there is nothing to repeat.
const KEPT_MILLIS_IF_ENDED: i64 = 60_000;
const EXPIRE_EVERY_MILLIS: i64 = 60_000;
const MAX_REFUSED: usize = 65_536;

/// A queue, and a producer's id.
pub(crate) type ProducerKey = (QueueId, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecentBatch {
    pub first_sequence: i32,
    pub count: u32,
    pub offset: QueueOffset,
    pub max_timestamp: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProducerState {
    pub epoch: i16,
    /// When its last batch was stored.
    pub seen_at: i64,
    /// Oldest first.
    pub batches: ArrayVec<RecentBatch, RECENT_BATCHES>,
}

impl ProducerState {
    pub(crate) fn new(epoch: i16, seen_at: i64) -> Self {
        Self { epoch, seen_at, batches: ArrayVec::new() }
    }

    #[inline]
    pub(crate) fn push(&mut self, batch: RecentBatch) {
        if self.batches.is_full() {
            self.batches.remove(0);
        }
        self.batches.push(batch);
    }

    /// Takes a batch that is stored at `offset`.
    #[inline]
    pub(crate) fn record(&mut self, sequence: Sequence, batch: &Batch<'_>, offset: QueueOffset) {
        if batch.is_marker() && sequence.epoch <= self.epoch {
            return;
        }
        if std::mem::replace(&mut self.epoch, sequence.epoch) != sequence.epoch {
            self.batches.clear();
        }
        if batch.is_marker() {
            return;
        }
        let (count, max_timestamp) = (batch.count(), batch.max_timestamp());
        self.push(RecentBatch { first_sequence: sequence.first, count, offset, max_timestamp });
    }

    /// Refuses a batch that is not the next.
    #[inline]
    pub(crate) fn check(&self, sequence: Sequence, count: u32) -> Result<(), AppendError> {
        let last = self.batches.last().filter(|_| sequence.epoch == self.epoch);
        // Sequence numbers wrap after the highest `i32`.
        let expected =
            last.map_or(0, |it| it.first_sequence.wrapping_add_unsigned(it.count) & i32::MAX);
        let is_same = |it: &&RecentBatch| (it.first_sequence, it.count) == (sequence.first, count);
        if sequence.epoch < self.epoch {
            Err(AppendError::StaleProducerEpoch { current: self.epoch })
        } else if sequence.first == expected {
            Ok(())
        } else if let Some(first) = last.and(self.batches.iter().find(is_same)) {
            Err(AppendError::Repeated { offset: first.offset, max_timestamp: first.max_timestamp })
        } else {
            Err(AppendError::OutOfSequence { expected, found: sequence.first })
        }
    }
}

/// A clone shares the table.
#[derive(Clone)]
pub(crate) struct Producers {
    table: OrdMap<ProducerKey, ProducerState>,
    kept_millis: i64,
    expired_at: i64,
}

impl Default for Producers {
    fn default() -> Self {
        Self { table: OrdMap::new(), kept_millis: KEPT_MILLIS, expired_at: 0 }
    }
}

impl Producers {
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub(crate) fn get(&self, key: ProducerKey) -> Option<&ProducerState> {
        self.table.get(&key)
    }

    pub(crate) fn iter_from(
        &self,
        key: ProducerKey,
    ) -> impl Iterator<Item = (&ProducerKey, &ProducerState)> {
        self.table.range(key..)
    }

    pub(crate) fn insert(&mut self, key: ProducerKey, state: ProducerState) {
        self.table.insert(key, state);
    }

    /// Takes a batch that has been stored at this time.
    #[inline]
    pub(crate) fn record(&mut self, queue: QueueId, batch: &Batch<'_>, unix_millis: i64) {
        let Some(sequence) = batch.sequence() else { return };
        let key = (queue, sequence.producer);
        let state = match self.table.get_mut(&key) {
            Some(state) => state,
            None => self.table.entry(key).or_insert(ProducerState::new(sequence.epoch, 0)),
        };
        state.seen_at = unix_millis;
        state.record(sequence, batch, QueueOffset(batch.base_offset()));
    }

    pub(crate) fn keep_for(&mut self, span: Duration) {
        self.kept_millis = span.as_millis().min(KEPT_MILLIS as u128) as i64;
    }

    /// Forgets those that have long been silent. Replicas need not do that at the same moment.
    #[inline]
    pub(crate) fn expire(&mut self, now: i64) {
        let every = EXPIRE_EVERY_MILLIS.min(self.kept_millis / 4);
        if !self.table.is_empty() && now.abs_diff(self.expired_at) >= every as u64 {
            self.expired_at = now;
            self.remove_silent(now);
        }
    }

    #[cold]
    fn remove_silent(&mut self, now: i64) {
        let kept = |it: &ProducerState| match it.batches.is_empty() {
            true => self.kept_millis.min(KEPT_MILLIS_IF_ENDED),
            false if self.len() > CROWDED => self.kept_millis.min(KEPT_MILLIS_IF_CROWDED),
            false => self.kept_millis,
        };
        let old = self.table.iter().filter(|(_, it)| now.saturating_sub(it.seen_at) > kept(it));
        for key in Vec::from_iter(old.map(|(&key, _)| key)) {
            self.table.remove(&key);
        }
    }

    pub(crate) fn drop_queues(&mut self, queues: &RangeInclusive<QueueId>) {
        while let Some((&key, _)) = self.table.get_next(&(*queues.start(), i64::MIN))
            && queues.contains(&key.0)
        {
            self.table.remove(&key);
        }
    }
}

/// Batches that were refused for the time being, and that their producers will send again.
///
/// A producer that a queue does not know may start at any number. Without this, the batch behind a
/// refused first one would be taken for its start, and the first could then never be stored.
pub struct RefusedBatches<Q>(HashMap<(Q, i64), Sequence>);

impl<Q> Default for RefusedBatches<Q> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<Q: Eq + Hash> RefusedBatches<Q> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cold]
    pub fn insert(&mut self, queue: Q, refused: Sequence) {
        if self.0.len() >= MAX_REFUSED {
            self.0.clear();
        }
        let known = self.0.entry((queue, refused.producer)).or_insert(refused);
        if known.epoch < refused.epoch
            || known.epoch == refused.epoch && refused.first < known.first
        {
            *known = refused;
        }
    }

    /// Forgets the producer's refused batch, since this one has been taken.
    #[inline]
    pub(crate) fn remove(&mut self, queue: Q, taken: Sequence) {
        if !self.is_empty() {
            self.0.remove(&(queue, taken.producer));
        }
    }

    /// Refuses a batch that would overtake one of these. Otherwise that one is forgotten.
    pub fn check(&mut self, queue: Q, sequence: Sequence) -> Result<(), AppendError> {
        let key = (queue, sequence.producer);
        match self.0.get(&key) {
            Some(refused) if refused.epoch == sequence.epoch && refused.first < sequence.first => {
                return Err(AppendError::OutOfSequence {
                    expected: refused.first,
                    found: sequence.first,
                });
            }
            _ => self.0.remove(&key),
        };
        Ok(())
    }
}
