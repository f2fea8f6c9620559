//! Requests to lock and unlock queues.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use ringmq_control::Control;
use ringmq_engine::catalog::Catalog;
use ringmq_engine::{LogCommand, QueueRef, by_log};
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, LockRequest, LockResponse, MessageQueue};
use ringmq_store::GroupId;

use super::clients::check_client_id;
use super::locks::{Grant, Locks};
use super::{Answer, json, success};

pub(super) struct Locking {
    control: Rc<Control>,
    locks: RefCell<Locks>,
}

impl Locking {
    pub(super) fn new(control: &Rc<Control>, locks: Locks) -> Self {
        Self { control: Rc::clone(control), locks: RefCell::new(locks) }
    }

    /// Queues that this broker does not have are left out of the answer, and so are those whose
    /// logs cannot store the lock.
    pub(super) async fn lock(&self, request: &Command) -> Answer {
        let LockRequest { client_id, consumer_group, mq_set } = body::decode(&request.body)?;
        check_client_id(&client_id)?;
        let group = self.control.catalog.ensure_group(&consumer_group).await?.id;
        let (catalog, now) = (self.control.shared.catalog(), Instant::now());
        let (mut granted, mut unstored) = (BTreeSet::new(), BTreeSet::new());
        for queue in mq_set.iter().filter_map(|queue| find(&catalog, queue)) {
            match self.locks.borrow_mut().lock(group, queue, &client_id, now) {
                Grant::Refused => {}
                Grant::Unstored => _ = unstored.insert(queue),
                Grant::Renewed => _ = granted.insert(queue),
            }
        }
        self.publish(group);
        let store = |(log, ids): (_, Vec<_>)| {
            let (queues, holder) = (ids.clone(), client_id.clone());
            let command = move |done| LogCommand::SetLocks { queues, group, holder, done };
            (log, ids, self.control.shared.write(log, command))
        };
        for (log, ids, stored) in Vec::from_iter(by_log(&unstored).into_iter().map(store)) {
            if stored.await.is_ok() {
                let queues = ids.into_iter().map(|id| QueueRef { log, id });
                let mut locks = self.locks.borrow_mut();
                granted.extend(queues.filter(|&queue| locks.confirm(group, queue, &client_id)));
            }
        }
        let is_granted = |queue: &_| find(&catalog, queue).is_some_and(|it| granted.contains(&it));
        json(request, &LockResponse { locked: mq_set.into_iter().filter(is_granted).collect() })
    }

    pub(super) fn unlock(&self, request: &Command) -> Answer {
        let LockRequest { client_id, consumer_group, mq_set } = body::decode(&request.body)?;
        let catalog = self.control.shared.catalog();
        if let Some(group) = catalog.group(&consumer_group) {
            for queue in mq_set.iter().filter_map(|queue| find(&catalog, queue)) {
                let had = self.locks.borrow_mut().unlock(group.id, queue, &client_id);
                if had {
                    self.erase(group.id, queue);
                }
            }
        }
        Ok(success(request))
    }

    pub(super) fn expire(&self, now: Instant) {
        let expired = self.locks.borrow_mut().forget_expired(now);
        expired.into_iter().for_each(|(group, queue)| self.erase(group, queue));
    }

    /// Nobody waits for the write: a lock that a crash brings back only expires again.
    fn erase(&self, group: GroupId, queue: QueueRef) {
        self.control.shared.tell(queue.log, LogCommand::ClearLock { queue: queue.id, group });
        self.publish(group);
    }

    /// Tells the data threads whether the group holds any lock.
    fn publish(&self, group: GroupId) {
        let (shared, holds_locks) = (&self.control.shared, self.locks.borrow().are_held_by(group));
        if shared.catalog().holds_locks(group) != holds_locks {
            shared.publish(|catalog| catalog.set_holds_locks(group, holds_locks));
        }
    }
}

fn find(catalog: &Catalog, queue: &MessageQueue) -> Option<QueueRef> {
    catalog.topic_known_as(&queue.topic)?.queues.get(usize::try_from(queue.queue_id).ok()?).copied()
}
