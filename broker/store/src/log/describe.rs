//! What an operator may ask about one queue: its size, and its producers.

use super::Log;
use crate::disk::Disk;
use crate::extent::Miss;
use crate::ids::{QueueId, QueueOffset};
use crate::pending::Pending;
use crate::producers::{MAX_PRODUCERS, RecentBatch};
use crate::transaction_index::MAX_TRANSACTIONS;

/// The size of a queue is judged at so many places, by so many messages at each.
const SAMPLES: u64 = 8;
const SAMPLED_MESSAGES: u64 = 128;

/// An idempotent producer that a queue remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// The first offset of its open transaction.
    pub open_from: Option<QueueOffset>,
}

/// What a log remembers of Kafka's producers, each counted once for each of its queues.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProducerCounts {
    pub producers: usize,
    pub open_transactions: usize,
    pub aborted_transactions: usize,
    /// Of the limit that is nearest.
    pub share: f64,
}

impl<D: Disk, W> Log<D, W> {
    /// The size of the queue's messages in the segments, which is exact for a short queue. No total is
    /// kept, since a trim would have to read the index for it.
    pub fn estimate_bytes(&mut self, queue: QueueId) -> Result<u64, Miss<D::File>> {
        let bounds = self.local_bounds(queue);
        let (messages, mut total, mut found) = (bounds.next - bounds.min, 0, Vec::new());
        let (mut start, step) = (bounds.min, messages.div_ceil(SAMPLES).max(SAMPLED_MESSAGES));
        while start < bounds.next {
            let end = bounds.next.min(start.saturating_add(step));
            let (mut from, mut bytes, mut sampled) = (start, 0, 0);
            while from < end && sampled < SAMPLED_MESSAGES {
                let mut offset = self.locate(queue, from, SAMPLED_MESSAGES as usize, &mut found)?;
                for located in &found {
                    if offset < end {
                        bytes += u64::from(located.size);
                        (sampled, from) =
                            (sampled + u64::from(located.count), offset + located.count.into());
                    }
                    offset += located.count.into();
                }
            }
            let end = end.max(from);
            total +=
                (u128::from(bytes) * u128::from(end - start) / u128::from(sampled.max(1))) as u64;
            start = end;
        }
        Ok(total)
    }

    pub fn producer_counts(&self) -> ProducerCounts {
        let Pending { producers, transactions, .. } = &self.state.pending;
        let (open_transactions, aborted_transactions) = transactions.counts();
        let share = f64::max(
            producers.len() as f64 / MAX_PRODUCERS as f64,
            transactions.len() as f64 / MAX_TRANSACTIONS as f64,
        );
        ProducerCounts {
            producers: producers.len(),
            open_transactions,
            aborted_transactions,
            share,
        }
    }

    /// Those with an open transaction come first.
    pub fn producers(&self, queue: QueueId) -> impl Iterator<Item = ActiveProducer> {
        let Pending { producers, transactions, .. } = &self.state.pending;
        let open = transactions.open_from((queue, i64::MIN)).take_while(move |it| it.0.0 == queue);
        let all = producers.iter_from((queue, i64::MIN)).take_while(move |it| it.0.0 == queue);
        let others = all.filter(move |it| transactions.open_in(queue, it.0.1).is_none());
        let open = open.map(|(key, open)| (key, open.epoch, open.since));
        let others = others.map(|(&key, state)| (key, state.epoch, state.seen_at));
        open.chain(others).map(|(key, epoch, time)| {
            let last = producers.get(key).and_then(|state| state.batches.last());
            let next = |it: &RecentBatch| it.first_sequence.wrapping_add_unsigned(it.count);
            ActiveProducer {
                id: key.1,
                epoch,
                last_sequence: last.map_or(-1, |it| next(it).wrapping_sub(1) & i32::MAX),
                last_timestamp: last.map_or(time, |it| it.max_timestamp),
                open_from: transactions.open_in(key.0, key.1).map(|open| open.first),
            }
        })
    }
}
