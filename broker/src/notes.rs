//! What the broker notes in a queue's log about a group's use of it.

use ringmq_store::{GroupId, NoteKey, QueueId};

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
}

impl Note {
    pub(crate) fn key(self, queue: QueueId, group: GroupId, number: u64) -> NoteKey {
        NoteKey { queue, group, kind: self as u8, number }
    }

    pub(crate) fn is(self, key: &NoteKey) -> bool {
        key.kind == self as u8
    }
}

pub(crate) fn read_offset(value: &[u8]) -> Option<u64> {
    value.try_into().ok().map(u64::from_le_bytes)
}
