//! What a queue's log stores about a group's use of it, beside the committed offset.

mod annotations;
pub(crate) mod coverage;
mod resent;

pub(crate) use annotations::Annotations;
pub use resent::Resent;
use ringmq_store::{Disk, GroupId, GroupStateKey, QueueId, QueueOffset};

use crate::ids::{GroupQueue, QueueRef};
use crate::log::Log;

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The id of the client that holds the queue's lock.
    Lock = 1,
    /// The first offset that has never been leased.
    NextToLease = 2,
    /// A message that is leased and not acknowledged. The key's number is its offset.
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
    /// What a consumer has said along with a committed offset. The key's number is that offset.
    Annotation = 19,
}

impl Kind {
    pub(crate) fn key(self, queue: QueueId, group: GroupId, number: u64) -> GroupStateKey {
        GroupStateKey { queue, group, kind: self as u8, number }
    }

    /// The value as it is stored, which is a moment after it was set.
    pub(crate) fn read<D: Disk>(
        self,
        log: &Log<D>,
        queue: QueueId,
        group: GroupId,
        number: u64,
    ) -> Option<&[u8]> {
        let key = self.key(queue, group, number);
        log.group_states_in(key..=key).next().map(|(_, value)| value)
    }

    pub fn is(self, key: &GroupStateKey) -> bool {
        key.kind == self as u8
    }
}

/// The log's values of one kind, each with the queue and the group that it is about.
pub fn all<D: Disk>(log: &Log<D>, kind: Kind) -> impl Iterator<Item = (GroupQueue, &[u8])> {
    let states = log.group_states().filter(move |(key, _)| kind.is(key));
    states.map(|(key, value)| (subject(log, &key), value))
}

pub(crate) fn subject<D: Disk>(log: &Log<D>, key: &GroupStateKey) -> GroupQueue {
    GroupQueue { queue: QueueRef { log: log.id(), id: key.queue }, group: key.group }
}

pub(crate) fn decode_offset(value: &[u8]) -> Option<QueueOffset> {
    value.try_into().ok().map(u64::from_le_bytes).map(QueueOffset)
}
