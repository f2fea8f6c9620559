//! Which of a queue's dead letters have been resent.
//!
//! All below the offset of a group of our own have been. Those beyond it, which were resent ahead
//! of older ones, have a bit in the group's state until the offset passes them.

use std::collections::BTreeMap;
use std::ops::Range;

use ringmq_store::{Disk, GroupId, Now, QueueId, QueueOffset};

use super::{Kind, decode_offset};
use crate::log::Log;

const BITS: u64 = u64::BITS as u64;

pub struct Resent {
    first_waiting: u64,
    /// By the offset of their lowest bit.
    words: BTreeMap<u64, u64>,
}

/// The word that has the bit of this offset, and that bit.
fn locate(offset: u64) -> (u64, u64) {
    (offset - offset % BITS, 1 << (offset % BITS))
}

impl Resent {
    pub(crate) fn read<D: Disk>(log: &Log<D>, queue: QueueId, group: GroupId) -> Self {
        let key = |number| Kind::Resent.key(queue, group, number);
        let states = log.group_states_in(key(0)..=key(u64::MAX));
        let words = states.filter_map(|(key, value)| Some((key.number, decode_offset(value)?.0)));
        let committed = log.committed_offset(queue, group).unwrap_or_default();
        Self { first_waiting: committed.max(log.bounds(queue).min).0, words: words.collect() }
    }

    pub fn contains(&self, QueueOffset(offset): QueueOffset) -> bool {
        let (start, bit) = locate(offset);
        offset < self.first_waiting || self.words.get(&start).is_some_and(|word| word & bit != 0)
    }

    /// How many were resent beyond the group's offset.
    pub(crate) fn count_out_of_turn(&self) -> u64 {
        let (first, bit) = locate(self.first_waiting);
        let count = |(&start, &word): (&u64, &u64)| {
            u64::from((if start == first { word & !(bit - 1) } else { word }).count_ones())
        };
        self.words.range(first..).map(count).sum()
    }

    /// The resent offsets, in order. The first range starts at 0, and may be empty.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let (mut ranges, mut last) = (Vec::new(), 0..self.first_waiting);
        let offsets = self.words.keys().flat_map(|&start| start..start.saturating_add(BITS));
        for offset in
            offsets.filter(|&it| it >= self.first_waiting && self.contains(QueueOffset(it)))
        {
            if offset != last.end {
                ranges.push(std::mem::replace(&mut last, offset..offset));
            }
            last.end += 1;
        }
        ranges.push(last);
        ranges
    }

    /// Records one more, which must be stored before the queue's are read again.
    pub(crate) fn add<D: Disk>(
        log: &mut Log<D>,
        (queue, group): (QueueId, GroupId),
        QueueOffset(offset): QueueOffset,
        now: Now,
    ) {
        let (mut resent, (start, bit)) = (Self::read(log, queue, group), locate(offset));
        let word = *resent.words.entry(start).and_modify(|word| *word |= bit).or_insert(bit);
        while resent.contains(QueueOffset(resent.first_waiting)) {
            resent.first_waiting += 1;
        }
        if offset > resent.first_waiting {
            log.set_group_state(Kind::Resent.key(queue, group, start), &word.to_le_bytes());
        }
        // The offset goes before the bits that it replaces, so that a crash forgets no message.
        log.commit_offset_at_once(queue, group, QueueOffset(resent.first_waiting), now);
        for &start in resent.words.keys().filter(|&&it| it + BITS <= resent.first_waiting) {
            log.set_group_state(Kind::Resent.key(queue, group, start), &[]);
        }
    }
}
