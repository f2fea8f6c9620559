//! What an operator may ask about one queue: its size, and its producers.

use super::Log;
use crate::disk::Disk;
use crate::extent::Miss;
use crate::ids::QueueId;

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
