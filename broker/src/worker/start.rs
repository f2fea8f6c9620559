//! Where a group starts to pull a queue.
//!
//! A consumer that is told "no offset" asks for the end of the queue and starts there. The C++
//! client does so after any error or timeout, Java 4 after any error code, and Go up to 2.1.0 after
//! any failure. No answer to the query can make all of those safe, so their first pull is checked.

use foldhash::HashMap;
use ringmq_reactor::File;
use ringmq_store::{GroupId, Miss};

use super::Worker;
use super::offsets::MAX_CURSORS;
use crate::catalog::{Group, Place};
use crate::mail::Peer;

/// For each queue and group, the last connection that had no offset and started in the right
/// place. Its later pulls have none either, until it has consumed a message.
#[derive(Default)]
pub(super) struct CheckedStarts(HashMap<(Place, GroupId), Peer>);

impl CheckedStarts {
    pub(super) fn forget(&mut self, is_gone: impl Fn(&(Place, GroupId)) -> bool) {
        self.0.retain(|key, _| !is_gone(key));
    }

    /// The consumer asks for its offset, so it is about to start again.
    pub(super) fn restart(&mut self, key: (Place, GroupId), peer: Peer) {
        if self.0.get(&key) == Some(&peer) {
            self.0.remove(&key);
        }
    }

    fn insert(&mut self, key: (Place, GroupId), peer: Peer) {
        // A consumer that is forgotten is at worst sent back to its group's offset.
        if self.0.len() >= MAX_CURSORS {
            self.0.clear();
        }
        self.0.insert(key, peer);
    }
}

impl Worker {
    /// Where a group without an offset starts. `None` leaves the choice to the consumer.
    pub(super) fn default_start(&mut self, place: Place) -> Result<Option<u64>, Miss<File>> {
        let log = self.logs.get(place.log);
        let bounds = log.bounds(place.queue);
        // Every choice comes to this offset, but the end may have moved by the time it is asked for.
        if bounds.min.0 == bounds.next.0 {
            return Ok(Some(bounds.next.0));
        }
        // As in RocketMQ, a new group reads a young queue from its start.
        let is_young = |&(_, behind): &(i64, u64)| behind <= self.shared.in_memory_bytes;
        Ok(log.age(place.queue, ringmq_store::QueueOffset(0))?.filter(is_young).map(|_| 0))
    }

    /// Checks the pull of a consumer that has got no offset from the broker. Returns the offset
    /// that it must go back to, if it would skip messages.
    #[cold]
    pub(super) fn check_start(
        &mut self,
        peer: Peer,
        (place, group): (Place, GroupId),
        offset: i64,
    ) -> Result<Option<u64>, Miss<File>> {
        let is_checked = self.checked_starts.0.get(&(place, group)) == Some(&peer);
        let Some(offset) = u64::try_from(offset).ok().filter(|_| !is_checked) else {
            return Ok(None);
        };
        let log = self.logs.get(place.log);
        let (stored, bounds) =
            (log.committed_offset(place.queue, group).map(|it| it.0), log.bounds(place.queue));
        let start = if stored.is_some() { stored } else { self.default_start(place)? };
        if let Some(start) = start.map(|start| start.max(bounds.min.0)).filter(|&it| it < offset) {
            return Ok(Some(start));
        }
        // If this consumer left before its first commit, the next would start at a later end.
        let is_storable =
            !self.shared.is_copy && group != Group::STAND_IN && offset <= bounds.next.0;
        if stored.is_none() && is_storable {
            let _ = self.commit(place, group, offset.max(bounds.min.0), true);
        }
        self.checked_starts.insert((place, group), peer);
        Ok(None)
    }
}
