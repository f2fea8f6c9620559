//! The queue locks that orderly consumers take. They last from their last renewal,
//! whatever becomes of the connection or of the broker, since the holder goes on trusting its own.
//!
//! A new holder is noted in the queue's log before it is told. Renewals are not, so a start
//! gives every lock a whole lifetime.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_store::GroupId;

use crate::catalog::Place;
use crate::notes::Note;
use crate::shared::Log;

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
    /// It is the client's once it is stored.
    Unstored,
    Renewed,
}

#[derive(Default)]
pub(crate) struct Locks {
    held: HashMap<(GroupId, Place), Lock>,
    counts: HashMap<GroupId, usize>,
}

impl Locks {
    pub(crate) fn recover<'a>(logs: impl Iterator<Item = &'a Log>, now: Instant) -> Self {
        let mut locks = Self::default();
        for log in logs {
            for (key, holder) in log.group_states().filter(|(key, _)| Note::Lock.is(key)) {
                let place = Place { log: log.id(), queue: key.queue };
                let holder = String::from_utf8_lossy(holder);
                locks.lock(key.group, place, &holder, now);
                locks.confirm(key.group, place, &holder);
            }
        }
        locks
    }

    /// Takes or renews the lock, unless another client holds it.
    pub(super) fn lock(
        &mut self,
        group: GroupId,
        queue: Place,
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
    pub(super) fn confirm(&mut self, group: GroupId, queue: Place, client_id: &str) -> bool {
        let lock = self.held.get_mut(&(group, queue)).filter(|lock| *lock.holder == *client_id);
        lock.map(|lock| lock.is_stored = true).is_some()
    }

    /// Whether the client had it.
    pub(super) fn unlock(&mut self, group: GroupId, queue: Place, client_id: &str) -> bool {
        let had = self.held.get(&(group, queue)).is_some_and(|lock| *lock.holder == *client_id);
        if had {
            self.remove(group, queue);
        }
        had
    }

    fn remove(&mut self, group: GroupId, queue: Place) {
        self.held.remove(&(group, queue));
        self.counts.entry(group).and_modify(|count| *count -= 1);
        if self.counts.get(&group) == Some(&0) {
            self.counts.remove(&group);
        }
    }

    /// Returns those that it has forgotten.
    pub(super) fn forget_expired(&mut self, now: Instant) -> Vec<(GroupId, Place)> {
        let expired = self.held.iter().filter(|(_, lock)| lock.expiry < now).map(|(&key, _)| key);
        let expired: Vec<_> = expired.collect();
        expired.iter().for_each(|&(group, queue)| self.remove(group, queue));
        expired
    }

    pub(super) fn are_held_by(&self, group: GroupId) -> bool {
        self.counts.contains_key(&group)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.counts.keys().copied()
    }
}

#[cfg(test)]
mod tests {
    use ringmq_store::{LogId, QueueId};

    use super::*;

    #[test]
    fn a_lock_passes_on_only_when_released_or_expired() {
        let (group, queue) = (GroupId(1), Place { log: LogId(1), queue: QueueId(0) });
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
        assert_eq!(locks.groups().count(), 0);
    }
}
