//! A request for leases, and the order in which it goes through its topic's queues.

use std::sync::Arc;
use std::time::Instant;

use ringmq_store::GroupId;

use crate::catalog::{Catalog, Topic};
use crate::error::Error;
use crate::filter::Filter;
use crate::ids::QueueRef;
use crate::quota::FetchQuota;
use crate::transactions::claim;

pub struct LeaseRequest {
    pub group: GroupId,
    pub topic: Arc<Topic>,
    /// The number of a readable queue, or `None` for any of them.
    pub queue: Option<u32>,
    /// For a topic with priorities: whether the queue with the highest number goes first.
    pub highest_first: bool,
    /// The topic of the dead letters that were resent to this group, which go before all others.
    pub resent_topic: String,
    pub filter: Filter,
    pub max_messages: usize,
    pub lease_millis: i64,
    /// A queue gives nothing while another request has a lease in it.
    pub is_ordered: bool,
    /// From [`LeaseRequest::attempt_of`], or 0. Tries of one ordered request get the same messages.
    pub attempt: u64,
    /// A group with no offset starts at the first message, and not near the last.
    pub starts_at_first: bool,
    pub wait_until: Instant,
    pub quota: Option<Box<FetchQuota>>,
}

impl LeaseRequest {
    /// Hashes an attempt's id, never to 0. The hash is stored, so every process must get the same.
    pub fn attempt_of(attempt_id: &str) -> u64 {
        let (front, back) = attempt_id.as_bytes().split_at(attempt_id.len() / 2);
        claim(front, back) | 1 << 63
    }
}

/// Groups the lease requests that would take the same messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WaitKey {
    group: GroupId,
    /// The queue, or the topic's first.
    queue: QueueRef,
    is_whole_topic: bool,
}

/// A group that is new to one queue is new to the others too. It must get its start in all of
/// them before any gives messages, or it would skip what is sent to those meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartPass {
    NotNeeded,
    UnderWay,
    Done,
}

enum Order {
    Only(u32),
    Rising,
    Falling,
    /// Log by log, from this index into [`Topic::by_log`].
    From(usize),
}

/// A queue that a scan has come to.
#[derive(Clone, Copy)]
pub(crate) struct ScannedQueue {
    pub queue: QueueRef,
    pub number: u32,
    pub is_resent: bool,
}

/// A [`LeaseRequest`] and how far it has got.
pub struct LeaseScan {
    pub(crate) request: LeaseRequest,
    pub(crate) key: WaitKey,
    resent: Option<QueueRef>,
    order: Order,
    /// How many queues this scan has passed.
    pub(crate) step: usize,
    pub(crate) start_pass: StartPass,
    /// Some queue has more than this scan could look through.
    pub(crate) has_more: bool,
    /// Its key's count of notifications when the scan began.
    pub(crate) notifications: u32,
    /// It is between two scans.
    pub(crate) is_waiting: bool,
    pub(crate) was_throttled: bool,
    /// How often this scan has waited for the archive.
    pub(crate) download_waits: u8,
    /// What has kept it from one of its queues.
    pub(crate) damage: Option<Error>,
}

impl LeaseScan {
    /// # Panics
    /// If the topic lacks the queue, or has none.
    pub fn new(request: LeaseRequest) -> Box<Self> {
        let LeaseRequest { group, ref topic, queue, highest_first, .. } = request;
        let order = match queue {
            Some(number) => Order::Only(number),
            None if !topic.has_priorities => Order::From(fastrand::usize(..topic.by_log.len())),
            None if highest_first => Order::Falling,
            None => Order::Rising,
        };
        let first = topic.queues[queue.unwrap_or(0) as usize];
        Box::new(Self {
            key: WaitKey { group, queue: first, is_whole_topic: queue.is_none() },
            request,
            resent: None,
            order,
            step: 0,
            start_pass: StartPass::NotNeeded,
            has_more: false,
            notifications: 0,
            is_waiting: false,
            was_throttled: false,
            download_waits: 0,
            damage: None,
        })
    }

    /// The queue to look at now, or `None` at the end of the scan.
    pub(crate) fn current(&self) -> Option<ScannedQueue> {
        let step = match (self.resent, self.step) {
            (Some(queue), 0) => return Some(ScannedQueue { queue, number: 0, is_resent: true }),
            (resent, step) => step - usize::from(resent.is_some()),
        };
        let Topic { queues, by_log, .. } = &*self.request.topic;
        let number = match self.order {
            Order::Only(number) => Some(number).filter(|_| step == 0)?,
            _ if step >= by_log.len() => return None,
            Order::Rising => step as u32,
            Order::Falling => (by_log.len() - 1 - step) as u32,
            Order::From(start) => by_log[(start + step) % by_log.len()],
        };
        Some(ScannedQueue { queue: queues[number as usize], number, is_resent: false })
    }

    pub(crate) fn goes_by_priority(&self) -> bool {
        matches!(self.order, Order::Rising | Order::Falling)
    }

    /// The topic as it is now. One that has been created again is another.
    pub(crate) fn topic_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a Arc<Topic>, Error> {
        let own = &self.request.topic;
        let is_same = |topic: &&Arc<Topic>| topic.queues.first() == own.queues.first();
        let name = &own.settings.name;
        catalog.topic(name).filter(is_same).ok_or_else(|| Error::unknown_topic(name))
    }

    /// Whether its queues have changed since it last looked. The requests of one key renew the
    /// watches for each other, so none may scan fewer queues than the rest.
    pub(crate) fn refresh(&mut self, catalog: &Catalog) -> Result<bool, Error> {
        let topic = self.topic_in(catalog)?;
        let resent = catalog.topic(&self.request.resent_topic);
        let resent = resent.and_then(|topic| topic.queues.first().copied());
        let has_changed = !Arc::ptr_eq(topic, &self.request.topic) || resent != self.resent;
        if has_changed {
            (self.request.topic, self.resent) = (Arc::clone(topic), resent);
        }
        Ok(has_changed)
    }
}
