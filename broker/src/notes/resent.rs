//! Which of a queue's dead letters have been resent.
//!
//! All below the offset of a group of our own have been. Those beyond it, which were resent ahead
//! of older ones, have a bit in a note until the offset passes them.

use std::collections::BTreeMap;
use std::ops::Range;

use ringmq_store::{GroupId, Now, QueueId};

use super::{Note, read_offset};
use crate::shared::Log;

const BITS: u64 = u64::BITS as u64;

pub(crate) struct Resent {
    queue: QueueId,
    group: GroupId,
    first_waiting: u64,
    /// By the offset of their lowest bit.
    words: BTreeMap<u64, u64>,
}

/// The word that has the bit of this offset, and that bit.
fn locate(offset: u64) -> (u64, u64) {
    (offset - offset % BITS, 1 << (offset % BITS))
}

impl Resent {
    pub(crate) fn read(log: &Log, queue: QueueId, group: GroupId) -> Self {
        let key = |number| Note::Resent.key(queue, group, number);
        let notes = log.group_states_in(key(0)..=key(u64::MAX));
        let words = notes.filter_map(|(key, value)| Some((key.number, read_offset(value)?)));
        let first_waiting = log
            .committed_offset(queue, group)
            .map(|it| it.0)
            .unwrap_or(0)
            .max(log.bounds(queue).min.0);
        Self { queue, group, first_waiting, words: words.collect() }
    }

    pub(crate) fn contains(&self, offset: u64) -> bool {
        let (start, bit) = locate(offset);
        offset < self.first_waiting || self.words.get(&start).is_some_and(|word| word & bit != 0)
    }

    /// The offsets beyond the group's, in order.
    fn out_of_turn(&self) -> impl Iterator<Item = u64> {
        let offsets = self.words.keys().flat_map(|&start| start..start.saturating_add(BITS));
        offsets.filter(|&offset| offset >= self.first_waiting && self.contains(offset))
    }

    /// How many those are, without visiting each.
    pub(crate) fn count_out_of_turn(&self) -> u64 {
        let (first, bit) = locate(self.first_waiting);
        let count = |(&start, &word): (&u64, &u64)| {
            u64::from((if start == first { word & !(bit - 1) } else { word }).count_ones())
        };
        self.words.range(first..).map(count).sum()
    }

    /// In order. The first starts at 0, and may be empty.
    pub(crate) fn ranges(&self) -> Vec<Range<u64>> {
        let (mut ranges, mut last) = (Vec::new(), 0..self.first_waiting);
        for offset in self.out_of_turn() {
            if offset != last.end {
                ranges.push(std::mem::replace(&mut last, offset..offset));
            }
            last.end += 1;
        }
        ranges.push(last);
        ranges
    }

    /// Notes one more. That must be stored before the queue's are read again.
    pub(crate) fn add(mut self, offset: u64, log: &mut Log, now: Now) {
        let (queue, group, (start, bit)) = (self.queue, self.group, locate(offset));
        let word = self.words.entry(start).or_default();
        *word |= bit;
        let word = *word;
        while self.contains(self.first_waiting) {
            self.first_waiting += 1;
        }
        if offset > self.first_waiting {
            log.set_group_state(Note::Resent.key(queue, group, start), &word.to_le_bytes());
        }
        // The offset goes before the notes that it replaces, so that a crash forgets no letter.
        log.commit_offset_at_once(queue, group, ringmq_store::QueueOffset(self.first_waiting), now);
        for &start in self.words.keys().filter(|&&it| it + BITS <= self.first_waiting) {
            log.set_group_state(Note::Resent.key(queue, group, start), &[]);
        }
    }
}
