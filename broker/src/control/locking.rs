//! Requests to lock and unlock queues.

use std::collections::BTreeSet;
use std::time::Instant;

use ringmq_remoting::Command;
use ringmq_remoting::body::{self, LockRequest, LockResponse, MessageQueue};
use ringmq_store::GroupId;

use super::clients::check_client_id;
use super::locks::Grant;
use super::{Answer, Control, by_log, success};
use crate::catalog::{Catalog, Place};
use crate::notes::Note;

impl Control {
    /// Queues that this broker does not have are left out of the answer, and so are those whose
    /// logs cannot store the lock.
    pub(super) async fn lock_queues(&self, request: &Command) -> Answer {
        let LockRequest { client_id, consumer_group, mq_set } = body::decode(&request.body)?;
        check_client_id(&client_id)?;
        let group = self.group(&consumer_group).await?.id;
        let (catalog, now) = (self.catalog(), Instant::now());
        let (mut granted, mut unstored) = (BTreeSet::new(), BTreeSet::new());
        for place in mq_set.iter().filter_map(|queue| place_of(&catalog, queue)) {
            match self.locks.borrow_mut().lock(group, place, &client_id, now) {
                Grant::Refused => {}
                Grant::Unstored => _ = unstored.insert(place),
                Grant::Renewed => _ = granted.insert(place),
            }
        }
        self.publish_locking(group);
        let store = |(log, places): (_, Vec<Place>)| {
            let (holder, noted) = (client_id.clone(), places.clone());
            let stored = self.write(log, move |log, _, waiter| {
                log.check_writable()?;
                for place in noted {
                    log.set_group_state(Note::Lock.key(place.queue, group, 0), holder.as_bytes());
                }
                log.after_metadata(waiter);
                Ok(())
            });
            (places, stored)
        };
        for (places, stored) in by_log(&unstored).into_iter().map(store).collect::<Vec<_>>() {
            if stored.await.is_ok() {
                let mut locks = self.locks.borrow_mut();
                granted.extend(places.into_iter().filter(|&p| locks.confirm(group, p, &client_id)));
            }
        }
        let is_granted =
            |queue: &_| place_of(&catalog, queue).is_some_and(|p| granted.contains(&p));
        let locked = mq_set.into_iter().filter(is_granted).collect();
        Ok(success(request).with_body(body::encode(&LockResponse { locked })))
    }

    pub(super) fn unlock_queues(&self, request: &Command) -> Answer {
        let LockRequest { client_id, consumer_group, mq_set } = body::decode(&request.body)?;
        let catalog = self.catalog();
        if let Some(group) = catalog.group(&consumer_group) {
            for place in mq_set.iter().filter_map(|queue| place_of(&catalog, queue)) {
                let had = self.locks.borrow_mut().unlock(group.id, place, &client_id);
                if had {
                    self.erase_lock(group.id, place);
                }
            }
        }
        Ok(success(request))
    }

    pub(super) fn expire_locks(&self, now: Instant) {
        let expired = self.locks.borrow_mut().forget_expired(now);
        expired.into_iter().for_each(|(group, place)| self.erase_lock(group, place));
    }

    /// Nobody waits for it: a lock that a crash brings back only expires again.
    fn erase_lock(&self, group: GroupId, place: Place) {
        let key = Note::Lock.key(place.queue, group, 0);
        drop(self.shared.with_log(place.log, move |log, _| log.set_group_state(key, &[])));
        self.publish_locking(group);
    }

    fn publish_locking(&self, group: GroupId) {
        let holds_locks = self.locks.borrow().are_held_by(group);
        if self.catalog().holds_locks(group) != holds_locks {
            self.publish(|catalog| catalog.set_holds_locks(group, holds_locks));
        }
    }
}

fn place_of(catalog: &Catalog, queue: &MessageQueue) -> Option<Place> {
    let topic = catalog.topic(&queue.topic)?;
    topic.places.get(usize::try_from(queue.queue_id).ok()?).copied()
}
