//! What the broker notes in a queue's log about a group's use of it.

pub(crate) mod resent;
pub(crate) mod skips;

use ringmq_store::{GroupId, GroupStateKey, QueueId};

use crate::shared::Log;

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// The id of the client that holds the queue's lock.
    Lock = 1,
    /// The first offset that has never been popped.
    NextToPop = 2,
    /// A message that is popped and not acknowledged. The key's number is its offset.
    Lease = 3,
    /// An offset that the group has been reset to, and has not yet heard of.
    Reset = 4,
    /// A bit for each of 64 dead letters that is set if it was resent ahead of older ones. The
    /// key's number is the first's offset.
    Resent = 16,
    /// Which offsets the group has read, once it has skipped any or gone back.
    Coverage = 17,
    /// In a topic's first queue: the filter that the group had when its last member left.
    Filter = 18,
}

impl Note {
    pub(crate) fn key(self, queue: QueueId, group: GroupId, number: u64) -> GroupStateKey {
        GroupStateKey { queue, group, kind: self as u8, number }
    }

    /// As it is stored, which is a moment after it was given.
    pub(crate) fn read(
        self,
        log: &Log,
        queue: QueueId,
        group: GroupId,
        number: u64,
    ) -> Option<&[u8]> {
        let key = self.key(queue, group, number);
        log.group_states_in(key..=key).next().map(|(_, value)| value)
    }

    pub(crate) fn is(self, key: &GroupStateKey) -> bool {
        key.kind == self as u8
    }
}

pub(crate) fn read_offset(value: &[u8]) -> Option<u64> {
    value.try_into().ok().map(u64::from_le_bytes)
}
