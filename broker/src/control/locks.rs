//! The queue locks that orderly consumers take. They last from their last renewal,
//! whatever becomes of the connection, since the holder goes on trusting its own.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_store::GroupId;

use crate::catalog::Place;

/// Java clients renew every 20 seconds, and trust a lock for 30.
const LIFETIME: Duration = Duration::from_secs(60);
const MAX_LOCKS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Locks {
    held: HashMap<(GroupId, Place), (Box<str>, Instant)>,
}

impl Locks {
    /// Takes or renews the lock, unless another client holds it.
    pub(super) fn lock(
        &mut self,
        group: GroupId,
        queue: Place,
        client_id: &str,
        now: Instant,
    ) -> bool {
        let is_free = match self.held.get(&(group, queue)) {
            Some((holder, expiry)) => **holder == *client_id || *expiry < now,
            None => self.held.len() < MAX_LOCKS,
        };
        if is_free {
            self.held.insert((group, queue), (client_id.into(), now + LIFETIME));
        }
        is_free
    }

    pub(super) fn unlock(&mut self, group: GroupId, queue: Place, client_id: &str) {
        if self.held.get(&(group, queue)).is_some_and(|(holder, _)| **holder == *client_id) {
            self.held.remove(&(group, queue));
        }
    }

    pub(super) fn forget_expired(&mut self, now: Instant) {
        self.held.retain(|_, (_, expiry)| now <= *expiry);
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
        assert!(locks.lock(group, queue, "a", at(0)));
        assert!(locks.lock(GroupId(2), queue, "b", at(0)));
        assert!(locks.lock(group, queue, "a", at(20)));
        locks.unlock(group, queue, "b");
        locks.forget_expired(at(80));
        assert!(!locks.lock(group, queue, "b", at(80)));
        assert!(locks.lock(group, queue, "b", at(81)));
        locks.unlock(group, queue, "b");
        assert!(locks.lock(group, queue, "a", at(81)));
    }
}
