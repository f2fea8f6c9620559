//! What an operator may ask about one queue: its size, and its producers.

use super::Log;
use crate::disk::Disk;
use crate::extent::Miss;
use crate::ids::QueueId;

/// The size of a queue is judged by so many of its newest messages.
const SAMPLED_MESSAGES: u64 = 128;

/// An idempotent producer that a queue remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
}

impl<D: Disk, W> Log<D, W> {
    /// Exact for a short queue. No total is kept, since a trim would have to read the index for it.
    pub fn estimate_bytes(&mut self, queue: QueueId) -> Result<u64, Miss<D::File>> {
        let bounds = self.bounds(queue);
        let messages = bounds.next - bounds.min;
        let mut from = bounds.min + messages.saturating_sub(SAMPLED_MESSAGES);
        let (mut bytes, mut sampled, mut found) = (0u64, 0u64, Vec::new());
        while from < bounds.next {
            let mut offset = self.locate(queue, from, SAMPLED_MESSAGES as usize, &mut found)?;
            for located in &found {
                if offset < bounds.next {
                    bytes += u64::from(located.size);
                    sampled += u64::from(located.count);
                }
                offset += located.count.into();
            }
            from = offset.max(from + 1);
        }
        Ok((u128::from(bytes) * u128::from(messages) / u128::from(sampled.max(1))) as u64)
    }

    /// In the order of their ids.
    pub fn producers(&self, queue: QueueId) -> impl Iterator<Item = ActiveProducer> {
        let all = self.state.pending.producers.iter_from((queue, i64::MIN));
        all.take_while(move |(key, _)| key.0 == queue).filter_map(|(key, state)| {
            let last = state.batches.last()?;
            let next = last.first_sequence.wrapping_add_unsigned(last.count);
            Some(ActiveProducer {
                id: key.1,
                epoch: state.epoch,
                last_sequence: next.wrapping_sub(1) & i32::MAX,
                last_timestamp: last.max_timestamp,
            })
        })
    }
}
