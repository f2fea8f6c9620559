//! The part of a log's state that says what is still to be delivered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::format::held::Half;
use crate::format::metadata::Metadata;
use crate::index::Timer;
use crate::watermark::Watermarks;
use crate::{GroupStateKey, Position, QueueId};

#[derive(Default)]
pub(crate) struct Pending {
    pub watermarks: Watermarks,
    /// The messages of open transactions, by origin.
    pub halves: BTreeMap<Position, Half>,
    pub group_states: BTreeMap<GroupStateKey, Arc<[u8]>>,
    group_state_bytes: usize,
    /// Queues whose topics have been deleted.
    pub dropped: BTreeSet<QueueId>,
}

impl Pending {
    /// Takes the records about timers, transactions and groups. After a drop, call [`Self::purge`].
    pub(crate) fn apply(&mut self, record: Metadata) {
        match record {
            Metadata::Watermark(watermark) => self.watermarks.insert(watermark),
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
            .chain(self.watermarks.iter().map(Metadata::Watermark))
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
        assert_eq!(pending.metadata().count(), 2, "the later delivery implies both earlier ones");
    }
}
