//! A pop request, and the order in which it goes through the queues.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_records::name;
use ringmq_remoting::Frame;
use ringmq_remoting::code::response;
use ringmq_remoting::pop::{MAX_MESSAGES, PopRequest, Receipt};
use ringmq_store::{DamagedFrames, GroupId};

use super::lobby::RoomId;
use crate::catalog::{Catalog, Place, Topic};
use crate::deferral::claim;
use crate::filter::Filter;
use crate::mail::Caller;
use crate::rejection::Rejection;
use crate::worker::budget::Charge;
use crate::worker::consume::{LONGEST_HOLD, readable};
use crate::worker::dispatch::Setback;
use crate::worker::post::Post;
use crate::worker::query::Ask;
use crate::worker::rationing::Ration;
use crate::worker::{ConnectionId, Query, Worker};

const LONGEST_LEASE_MILLIS: i64 = 366 * 86_400_000;

/// A group that is new to one queue is new to the others too. It must get its start in all of
/// them before any answers, or it would skip what is sent to those meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Survey {
    NotNeeded,
    UnderWay,
    Done,
}

enum Order {
    Only(u32),
    Rising,
    Falling,
    /// Log by log, from this place in [`Topic::by_log`].
    From(usize),
}

pub(in crate::worker) struct Pop {
    pub(super) room: RoomId,
    pub(super) group: GroupId,
    topic: Arc<Topic>,
    /// The queue of the dead letters that were resent to this group.
    resent: Option<Place>,
    resent_name: String,
    order: Order,
    pub(super) step: usize,
    pub filter: Filter,
    pub(super) max_messages: usize,
    pub(super) invisible_millis: i64,
    pub(super) is_ordered: bool,
    pub(super) attempt: u64,
    pub(super) starts_at_first: bool,
    pub(super) held_until: Instant,
    pub(super) ration: Option<Box<Ration>>,
    pub(super) was_withheld: bool,
    pub(super) survey: Survey,
    /// Some queue has more than this tour could look through.
    pub(super) has_more: bool,
    /// How often its room had been rung when the tour began.
    pub(super) rings: u32,
    pub(super) is_waiting: bool,
    /// It has kept the pop from one of its queues.
    pub(super) damage: Option<Arc<DamagedFrames>>,
}

#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub place: Place,
    pub number: u32,
    pub is_resent: bool,
}

impl Pop {
    /// The queue to look at now, or `None` at the end of the tour.
    pub(super) fn stop(&self) -> Option<Stop> {
        let step = match (self.resent, self.step) {
            (Some(place), 0) => return Some(Stop { place, number: 0, is_resent: true }),
            (resent, step) => step - usize::from(resent.is_some()),
        };
        let count = self.topic.by_log.len();
        let number = match self.order {
            Order::Only(number) => Some(number).filter(|_| step == 0)?,
            _ if step >= count => return None,
            Order::Rising => step as u32,
            Order::Falling => (count - 1 - step) as u32,
            Order::From(start) => self.topic.by_log[(start + step) % count],
        };
        Some(Stop { place: self.topic.places[number as usize], number, is_resent: false })
    }

    pub(super) fn takes_any_queue(&self) -> bool {
        !matches!(self.order, Order::Only(_))
    }

    pub(super) fn goes_by_priority(&self) -> bool {
        matches!(self.order, Order::Rising | Order::Falling)
    }

    /// The topic as it is now. One that has been created again is another.
    pub(super) fn topic_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a Arc<Topic>, Rejection> {
        let name = &self.topic.config.topic_name;
        let is_same = |topic: &&Arc<Topic>| topic.places.first() == self.topic.places.first();
        catalog.topic(name).filter(is_same).ok_or_else(|| Rejection::no_topic(name))
    }

    /// Whether its queues have changed since it last looked. The pops of a room renew the
    /// watches for each other, so none may tour fewer queues than the rest.
    pub(super) fn catch_up(&mut self, catalog: &Catalog) -> Result<bool, Rejection> {
        let topic = self.topic_in(catalog)?;
        let resent = catalog.topic(&self.resent_name).and_then(|t| t.places.first().copied());
        let has_changed = !Arc::ptr_eq(topic, &self.topic) || resent != self.resent;
        if has_changed {
            (self.topic, self.resent) = (Arc::clone(topic), resent);
        }
        Ok(has_changed)
    }

    pub(super) fn receipt(&self, now: i64) -> Receipt {
        Receipt { pop_time: now, is_ordered: self.is_ordered }
    }

    /// It has found nothing. That is an error if there may be messages behind damage.
    pub(super) fn answer_empty(&self, caller: Caller, post: &mut Post, now: i64) {
        if let Some(frames) = &self.damage {
            return post.reject(caller, &Rejection::from(&**frames));
        }
        let (head, remark) =
            (caller.head.response(response::POLLING_TIMEOUT), "NO_MESSAGE_IN_QUEUE");
        post.reply(caller, |out| {
            let mut writer =
                self.receipt(now).begin_response(out, head, Some(remark), self.invisible_millis);
            writer.number("restNum", 0).finish(&[]);
        });
    }
}

pub(super) fn checked_invisible_time(millis: i64) -> Result<i64, Rejection> {
    match millis {
        0..=LONGEST_LEASE_MILLIS => Ok(millis),
        _ => Err(Rejection::invalid("invisibleTime must be from 0 ms to 366 days")),
    }
}

impl Worker {
    pub(in crate::worker) fn pop(
        &mut self,
        id: ConnectionId,
        frame: &Frame<'_>,
    ) -> Result<(), Setback> {
        let (config, catalog) = (&self.shared.config, self.catalog.load());
        let request = PopRequest::parse(frame)?;
        let (group, topic) =
            readable(catalog, self.permission, request.consumer_group, request.topic)?;
        let max_messages = usize::try_from(request.max_messages).unwrap_or(0);
        if !(1..=MAX_MESSAGES).contains(&max_messages) {
            let remark = format!("maxMsgNums must be from 1 to {MAX_MESSAGES}");
            return Err(Rejection::invalid(remark).into());
        }
        let place = topic.place(request.queue_id.max(0), topic.by_log.len())?;
        let order = match u32::try_from(request.queue_id) {
            Ok(number) => Order::Only(number),
            _ if !topic.has_priorities => Order::From(fastrand::usize(..topic.by_log.len())),
            _ if config.priority_order_asc => Order::Falling,
            _ => Order::Rising,
        };
        let kind = request.expression.and(request.expression_type);
        let hold = Duration::from_millis(u64::try_from(request.poll_millis).unwrap_or(0));
        let (held_until, names) =
            (self.now.instant + hold.min(LONGEST_HOLD), (request.topic, request.consumer_group));
        let pop = Pop {
            room: RoomId { group: group.id, place, is_whole_topic: request.queue_id < 0 },
            group: group.id,
            topic: Arc::clone(topic),
            resent: None,
            resent_name: name::pop_retry_topic(request.consumer_group, request.topic),
            order,
            step: 0,
            filter: self.filters.get(kind, request.expression.unwrap_or_default(), config)?,
            max_messages,
            invisible_millis: checked_invisible_time(request.invisible_millis)?,
            is_ordered: request.is_ordered,
            attempt: request.attempt_id.filter(|id| !id.is_empty()).map_or(0, hash_of),
            starts_at_first: request.starts_at_first || name::is_retry_topic(request.topic),
            held_until,
            ration: Ration::of(&self.gate.quotas, names, self.now.instant, Some(held_until)),
            was_withheld: false,
            survey: Survey::NotNeeded,
            has_more: false,
            rings: 0,
            is_waiting: false,
            damage: None,
        };
        let caller = self.post.accept(id, frame.head, Charge::FREE);
        let poller = self.post.connections.poller(id);
        self.start_tour(Query { caller, place, ask: Ask::Pop(Box::new(pop)), poller });
        Ok(())
    }
}

/// It is stored, so it must be the same in every process. Never 0.
fn hash_of(attempt_id: &str) -> u64 {
    let (front, back) = attempt_id.as_bytes().split_at(attempt_id.len() / 2);
    claim(front, back) | 1 << 63
}
