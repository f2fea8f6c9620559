//! The part of a log's state that says what is still to be delivered.
//!
//! Timers themselves are in the index, so that any number of them takes no memory. They are
//! dealt with in order, so a few [`Watermark`]s tell the pending from the done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::format::metadata::Metadata;
use crate::index::Timer;
use crate::{GroupId, Position, QueueId};

/// Names a timer, and gives timers their order: by time, and then as they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId {
    pub due: i64,
    /// Where its record was first stored.
    pub origin: Position,
}

impl TimerId {
    pub(crate) const MIN: Self = Self { due: i64::MIN, origin: Position(0) };
    pub(crate) const MAX: Self = Self { due: i64::MAX, origin: Position::LIMIT };

    pub(crate) fn previous(self) -> Self {
        match self.origin.0.checked_sub(1) {
            Some(origin) => Self { origin: Position(origin), ..self },
            None => Self { due: self.due.saturating_sub(1), ..Self::MAX },
        }
    }
}

/// Every timer that lies `below` a position, up to and including `through`, is done with.
///
/// The position is what makes a step of the clock harmless: a timer that is stored later is
/// pending, however early its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Watermark {
    pub below: Position,
    pub through: TimerId,
    /// They were copied to the head of the log, and not delivered.
    pub moved: bool,
}

impl Watermark {
    /// The least that says that this timer has been delivered.
    pub(crate) fn delivery(id: TimerId) -> Self {
        Self { below: id.origin + 1, through: id, moved: false }
    }

    pub(crate) fn implies(&self, other: &Self) -> bool {
        self.below >= other.below && self.through >= other.through && (other.moved || !self.moved)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Watermarks(Vec<Watermark>);

impl Watermarks {
    pub(crate) fn imply(&self, watermark: &Watermark) -> bool {
        self.0.iter().any(|known| known.implies(watermark))
    }

    /// The last timer that is done, among all of those that lie below `end`.
    pub(crate) fn done_below(&self, end: Position) -> TimerId {
        let covering = self.0.iter().filter(|watermark| watermark.below >= end);
        covering.map(|watermark| watermark.through).max().unwrap_or(TimerId::MIN)
    }

    /// Whether the copy of a timer at `position` is done with.
    pub(crate) fn is_done(&self, id: TimerId, position: Position) -> bool {
        id <= self.done_below(position + 1)
    }

    pub(crate) fn is_delivered(&self, id: TimerId) -> bool {
        self.imply(&Watermark::delivery(id))
    }
}

/// A message whose transaction is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Half {
    pub queue: QueueId,
    /// Of its item.
    pub position: Position,
    pub size: u32,
    pub claim: u64,
    pub check_at: i64,
    pub checks: u32,
}

/// Names something that the owner keeps about a group's use of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupStateKey {
    pub queue: QueueId,
    pub group: GroupId,
    pub kind: u8,
    pub number: u64,
}

#[derive(Default)]
pub(crate) struct Pending {
    pub watermarks: Watermarks,
    /// By origin.
    pub halves: BTreeMap<Position, Half>,
    pub group_states: BTreeMap<GroupStateKey, Arc<[u8]>>,
    group_state_bytes: usize,
    /// Queues whose topics have been deleted.
    pub dropped: BTreeSet<QueueId>,
}

impl Pending {
    /// Takes the facts that are about these things. After a drop, call [`Self::purge`].
    pub(crate) fn apply(&mut self, record: Metadata) {
        match record {
            Metadata::Watermark(watermark) if !self.watermarks.imply(&watermark) => {
                self.watermarks.0.retain(|known| !watermark.implies(known));
                self.watermarks.0.push(watermark);
            }
            Metadata::Half { origin, half } if !self.dropped.contains(&half.queue) => {
                self.halves.insert(origin, half);
            }
            Metadata::Checked { origin, checks, check_at } => {
                let count = |half: &mut Half| (half.checks, half.check_at) = (checks, check_at);
                self.halves.entry(origin).and_modify(count);
            }
            Metadata::Ended { origin } => _ = self.halves.remove(&origin),
            Metadata::GroupState { key, value } if !self.dropped.contains(&key.queue) => {
                self.group_state_bytes += value.len();
                let replaced = match value.is_empty() {
                    true => self.group_states.remove(&key),
                    false => self.group_states.insert(key, value),
                };
                self.group_state_bytes -= replaced.map_or(0, |old| old.len());
            }
            Metadata::Dropped { queue } => _ = self.dropped.insert(queue),
            _ => {}
        }
    }

    /// Whether this copy of a timer, or of a recall, still counts.
    pub(crate) fn awaits(&self, timer: &Timer) -> bool {
        !self.watermarks.is_done(timer.id, timer.position) && !self.dropped.contains(&timer.queue)
    }

    /// Takes a half message that has just been stored, or moved.
    pub(crate) fn hold(&mut self, origin: Position, half: Half) {
        match self.halves.get_mut(&origin) {
            Some(known) => known.position = half.position,
            None => self.apply(Metadata::Half { origin, half }),
        }
    }

    /// Forgets all about the queues that have been dropped.
    pub(crate) fn purge(&mut self) {
        self.halves.retain(|_, half| !self.dropped.contains(&half.queue));
        self.group_states.retain(|key, _| !self.dropped.contains(&key.queue));
        self.group_state_bytes = self.group_states.values().map(|value| value.len()).sum();
    }

    pub(crate) fn metadata(&self) -> impl Iterator<Item = Metadata> {
        let dropped = self.dropped.iter().map(|&queue| Metadata::Dropped { queue });
        let halves = self.halves.iter().map(|(&origin, &half)| Metadata::Half { origin, half });
        let group_states = self
            .group_states
            .iter()
            .map(|(&key, value)| Metadata::GroupState { key, value: Arc::clone(value) });
        dropped
            .chain(self.watermarks.0.iter().copied().map(Metadata::Watermark))
            .chain(halves)
            .chain(group_states)
    }

    pub(crate) fn metadata_bytes(&self) -> usize {
        self.dropped.len() * Metadata::DROPPED_BYTES
            + self.halves.len() * Metadata::HALF_BYTES
            + self.group_states.len() * Metadata::GROUP_STATE_BYTES
            + self.group_state_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(pending.metadata().count(), 2, "the later delivery implies both earlier ones");
    }
}
