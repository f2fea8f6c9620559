//! The queue locks that orderly consumers take. They last from their last renewal,
//! whatever becomes of the connection or of the broker, since the holder goes on trusting its own.
//!
//! A new holder is stored in the queue's log before it is told. Renewals are not, so a start
//! gives every lock a whole lifetime.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_control::Store;
use ringmq_engine::catalog::Catalog;
use ringmq_engine::group_state::{self, Kind};
use ringmq_engine::{GroupQueue, QueueRef};
use ringmq_store::GroupId;

/// Java clients renew every 20 seconds, and trust a lock for 30.
const LIFETIME: Duration = Duration::from_secs(60);
const MAX_LOCKS: usize = 1_000_000;

struct Lock {
    holder: Box<str>,
    expiry: Instant,
    is_stored: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Grant {
    Refused,
    /// The lock is the client's once it is stored.
    Unstored,
    Renewed,
}

#[derive(Default)]
pub struct Locks {
    held: HashMap<(GroupId, QueueRef), Lock>,
    counts: HashMap<GroupId, usize>,
}

impl Locks {
    /// Reads the locks from a store that is no copy, and enters their groups in `catalog`.
    pub fn recover(store: &Store, catalog: &mut Catalog) -> Self {
        let (mut locks, now) = (Self::default(), Instant::now());
        for open in store.logs.iter().filter(|_| !store.catalog.is_copy()) {
            for (GroupQueue { queue, group }, holder) in group_state::all(&open.log, Kind::Lock) {
                let holder = String::from_utf8_lossy(holder);
                locks.lock(group, queue, &holder, now);
                locks.confirm(group, queue, &holder);
            }
        }
        locks.counts.keys().for_each(|&group| catalog.set_holds_locks(group, true));
        locks
    }

    /// Takes or renews the lock, unless another client holds it.
    pub(super) fn lock(
        &mut self,
        group: GroupId,
        queue: QueueRef,
        client_id: &str,
        now: Instant,
    ) -> Grant {
        let is_full = self.held.len() >= MAX_LOCKS;
        match self.held.get_mut(&(group, queue)) {
            Some(lock) if *lock.holder == *client_id => {
                lock.expiry = now + LIFETIME;
                return if lock.is_stored { Grant::Renewed } else { Grant::Unstored };
            }
            Some(lock) if now <= lock.expiry => return Grant::Refused,
            Some(_) => {}
            None if is_full => return Grant::Refused,
            None => *self.counts.entry(group).or_default() += 1,
        }
        let lock = Lock { holder: client_id.into(), expiry: now + LIFETIME, is_stored: false };
        self.held.insert((group, queue), lock);
        Grant::Unstored
    }

    /// Records that the lock is stored. False if the client no longer has it.
    pub(super) fn confirm(&mut self, group: GroupId, queue: QueueRef, client_id: &str) -> bool {
        let lock = self.held.get_mut(&(group, queue)).filter(|lock| *lock.holder == *client_id);
        lock.map(|lock| lock.is_stored = true).is_some()
    }

    /// Returns whether the client had the lock.
    pub(super) fn unlock(&mut self, group: GroupId, queue: QueueRef, client_id: &str) -> bool {
        let had = self.held.get(&(group, queue)).is_some_and(|lock| *lock.holder == *client_id);
        if had {
            self.remove(group, queue);
        }
        had
    }

    fn remove(&mut self, group: GroupId, queue: QueueRef) {
        self.held.remove(&(group, queue));
        self.counts.entry(group).and_modify(|count| *count -= 1);
        if self.counts.get(&group) == Some(&0) {
            self.counts.remove(&group);
        }
    }

    /// Returns the locks that it has forgotten.
    pub(super) fn forget_expired(&mut self, now: Instant) -> Vec<(GroupId, QueueRef)> {
        let expired = self.held.iter().filter(|(_, lock)| lock.expiry < now).map(|(&key, _)| key);
        let expired: Vec<_> = expired.collect();
        expired.iter().for_each(|&(group, queue)| self.remove(group, queue));
        expired
    }

    pub(super) fn are_held_by(&self, group: GroupId) -> bool {
        self.counts.contains_key(&group)
    }
}

#[cfg(test)]
mod tests {
    use ringmq_store::{LogId, QueueId};

    use super::*;

    #[test]
    fn a_lock_passes_on_only_when_released_or_expired() {
        let (group, queue) = (GroupId(1), QueueRef { log: LogId(1), id: QueueId(0) });
        let (mut locks, start) = (Locks::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(locks.lock(group, queue, "a", at(0)), Grant::Unstored);
        assert_eq!(locks.lock(group, queue, "a", at(0)), Grant::Unstored);
        assert_eq!(locks.lock(GroupId(2), queue, "b", at(0)), Grant::Unstored);
        assert!(locks.confirm(group, queue, "a") && !locks.confirm(group, queue, "b"));
        assert_eq!(locks.lock(group, queue, "a", at(20)), Grant::Renewed);
        assert!(!locks.unlock(group, queue, "b"));
        assert_eq!(locks.forget_expired(at(80)), [(GroupId(2), queue)]);
        assert_eq!(locks.lock(group, queue, "b", at(80)), Grant::Refused);
        assert_eq!(locks.lock(group, queue, "b", at(81)), Grant::Unstored);
        assert!(locks.are_held_by(group) && locks.unlock(group, queue, "b"));
        assert_eq!(locks.counts.len(), 0);
    }
}
