//! A send, from its frame to its log. The log's thread answers it once it is stored.

use std::net::SocketAddr;

use ringmq_cluster::perm;
use ringmq_records::{name, properties};
use ringmq_remoting::send::{SendPlan, SendRequest};
use ringmq_remoting::{Fields, Frame, Head};
use ringmq_store::{Hold, PhysicalOffset};

use super::budget::{Charge, PoolId};
use super::dispatch::Setback;
use super::duplicates::WindowId;
use super::{ConnectionId, Worker};
use crate::catalog::Place;
use crate::control::Need;
use crate::deferral::{DELAYS, Deferral, claim};
use crate::mail::{Caller, Item, Waiter};
use crate::rejection::Rejection;
use crate::shared::Log;

/// Who sent a message.
#[derive(Clone, Copy)]
struct Sender {
    id: ConnectionId,
    address: SocketAddr,
    head: Head,
}

/// A send that is more than an append.
pub(crate) struct Special {
    pub(super) caller: Caller,
    pub(super) place: Place,
    pub(super) hold: Option<Hold>,
    /// It is a timer whose time had passed when it arrived.
    is_overdue: bool,
    /// With its length in milliseconds.
    pub(super) window: Option<(WindowId, u32)>,
    pub(super) records: Vec<u8>,
}

/// A producer's commit or rollback.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    pub token: PhysicalOffset,
    claims: [u64; 2],
    commits: bool,
}

pub(crate) struct Decision {
    caller: Caller,
    verdict: Verdict,
}

impl Verdict {
    /// `None` if the producer does not know yet. It will be asked again.
    pub(crate) fn parse(fields: &Fields<'_>) -> Result<Option<Self>, Rejection> {
        use ringmq_records::record::sys_flag::{TRANSACTION_COMMIT, TRANSACTION_ROLLBACK};
        let group: &str = fields.required("producerGroup")?;
        let token = PhysicalOffset::unpack(fields.required("commitLogOffset")?)
            .ok_or_else(Self::not_open)?;
        let commits = match fields.required("commitOrRollback")? {
            TRANSACTION_COMMIT => true,
            TRANSACTION_ROLLBACK => false,
            0 => return Ok(None),
            _ => return Err(Rejection::invalid("commitOrRollback must be 8, 12 or 0")),
        };
        // Clients differ in which of the two holds the unique key.
        let claims = ["msgId", "transactionId"]
            .map(|key| claim(group.as_bytes(), fields.get(key).unwrap_or_default().as_bytes()));
        Ok(Some(Self { token, claims, commits }))
    }

    pub(crate) fn carry_out(self, log: &mut Log, waiter: Waiter) -> Result<(), Rejection> {
        log.end_transaction(self.token.position, &self.claims, self.commits, waiter)
            .map_err(|_| Self::not_open())
    }

    pub(crate) fn not_open() -> Rejection {
        Rejection::system(
            "no open transaction has this offset, producer group and message id; it may have been \
             committed, rolled back or given up already",
        )
    }
}

impl Worker {
    pub(super) fn produce(
        &mut self,
        id: ConnectionId,
        address: SocketAddr,
        frame: &Frame<'_>,
    ) -> Result<(), Setback> {
        let (send, sender) = (SendRequest::parse(frame)?, Sender { id, address, head: frame.head });
        let plan = send.plan(&self.shared.send_context, address)?;
        if plan.needs.is_some() || name::is_retry_topic(send.topic) {
            return self.produce_later(sender, &send, &plan);
        }
        self.store(sender, &send, &plan, None)
    }

    #[inline(never)]
    fn produce_later(
        &mut self,
        sender: Sender,
        send: &SendRequest<'_>,
        plan: &SendPlan,
    ) -> Result<(), Setback> {
        if let Some(topic) = self.dead_letter_topic(send)? {
            let asks = [&DELAYS[..], &[properties::TRAN_MSG]].concat();
            let stored = properties::without(send.properties.as_bytes(), &asks);
            let properties = &String::from_utf8_lossy(&stored);
            let send = SendRequest { topic: &topic, queue_id: 0, properties, ..*send };
            let plan = send.plan(&self.shared.send_context, sender.address)?;
            return self.store(sender, &send, &plan, None);
        }
        let Some(feature) = plan.needs else {
            return self.store(sender, send, plan, None);
        };
        let Deferral { hold, properties, sys_flag } =
            Deferral::of(send, feature, self.now.unix_millis, &self.shared.config)?;
        let send = SendRequest { properties: &properties, sys_flag, ..*send };
        let plan = send.plan(&self.shared.send_context, sender.address)?;
        self.store(sender, &send, &plan, Some(hold))
    }

    /// Where a message goes that a consumer has sent to its retry topic once too often. One that
    /// consumes in order sends there only when it gives up.
    fn dead_letter_topic(&mut self, send: &SendRequest<'_>) -> Result<Option<String>, Setback> {
        let Some(name) = send.topic.strip_prefix(name::RETRY_PREFIX) else {
            return Ok(None);
        };
        let catalog = self.catalog.load();
        let group = catalog.group(name).ok_or_else(|| Setback::Needs(Need::Group(name.into())))?;
        let most = send.max_reconsume_times.unwrap_or(group.config.retry_max_times);
        if send.reconsume_times <= most && !catalog.holds_locks(group.id) {
            return Ok(None);
        }
        let topic = name::dlq_topic(name);
        match catalog.topic(&topic) {
            Some(_) => Ok(Some(topic)),
            None => Err(Setback::Needs(Need::DeadLetters(topic))),
        }
    }

    #[inline(always)]
    fn store(
        &mut self,
        sender: Sender,
        send: &SendRequest<'_>,
        plan: &SendPlan,
        hold: Option<Hold>,
    ) -> Result<(), Setback> {
        let shared = &*self.shared;
        let Some(topic) = self.catalog.load().topic(send.topic) else {
            return Err(Setback::Needs(Need::Topic {
                name: send.topic.into(),
                template: send.default_topic.into(),
                queues: send.default_queue_count,
            }));
        };
        if topic.config.order && self.permission & perm::WRITE == 0 {
            return Err(Rejection::read_only().into());
        }
        let writable = (topic.config.write_queue_nums as usize).max(1);
        let queue_id = match plan.priority {
            Some(priority) => (priority as usize).min(writable - 1) as i32,
            None if send.queue_id < 0 => {
                self.next_queue = self.next_queue.wrapping_add(1);
                (self.next_queue % writable) as i32
            }
            None => send.queue_id,
        };
        let place = topic.place(queue_id, topic.queue_count())?;

        let charge = Charge::new(PoolId::Appends, plan.bytes);
        let is_hasty = !plan.waits_for_replicas;
        let caller = Caller {
            is_hasty,
            read_at: self.micros,
            ..self.post.accept(sender.id, sender.head, charge)
        };
        let encode = |out: &mut _| send.encode(plan, &shared.send_context, queue_id as u32, out);
        let owner = shared.owner(place.log);
        if hold.is_some() || topic.window.is_some() {
            let mut records = Vec::new();
            encode(&mut records);
            let window = topic.window.map(|millis| (WindowId::of(topic), millis));
            let is_overdue =
                matches!(hold, Some(Hold::Timer { due }) if due <= self.now.unix_millis);
            let special = Special { caller, place, hold, is_overdue, window, records };
            match owner == self.index {
                true => self.store_special(special),
                false => self.post.parcel_for(owner).items.push(Item::Special(Box::new(special))),
            }
        } else if owner == self.index {
            let waiter = Waiter::Client(caller);
            self.logs.get(place.log).append(place.queue, plan.bytes, waiter, encode);
        } else {
            let parcel = self.post.parcel_for(owner);
            encode(&mut parcel.bytes);
            parcel.items.push(Item::Append { caller, place, bytes: plan.bytes });
        }
        Ok(())
    }

    /// On the thread of its log.
    pub(super) fn store_special(&mut self, mut special: Special) {
        // Even a repeat is refused, since its first may be on no other replica.
        if let Some(bar) = self.logs.get(special.place.log).fence().cloned() {
            return self.post.reject(special.caller, &bar.into());
        }
        if let Some(Hold::Timer { due }) = special.hold
            && special.is_overdue
            && !self.logs.get(special.place.log).may_have_timers_through(due)
        {
            special.hold = None;
        }
        let waiter = match (special.window, special.hold) {
            (Some(window), _) => self.suppress_duplicates(&mut special, window),
            (None, Some(_)) => Some(Waiter::QuotaEntity(special.caller, special.place.queue)),
            (None, None) => Some(Waiter::Client(special.caller)),
        };
        if let Some(waiter) = waiter {
            let Special { place, hold, records, .. } = special;
            crate::shared::store(self.logs.get(place.log), place, hold, &records, waiter);
        }
    }

    pub(super) fn end_transaction(
        &mut self,
        id: ConnectionId,
        frame: &Frame<'_>,
    ) -> Result<(), Setback> {
        let Some(verdict) = Verdict::parse(&frame.fields)? else {
            let caller = self.post.accept(id, frame.head, Charge::FREE);
            self.post.confirm(caller);
            return Ok(());
        };
        let caller = self.post.accept(id, frame.head, Charge::new(PoolId::Appends, 0));
        let decision = Decision { caller, verdict };
        match self.shared.owner(verdict.token.log) {
            owner if owner == self.index => self.decide(decision),
            owner => self.post.parcel_for(owner).items.push(Item::Decision(decision)),
        }
        Ok(())
    }

    /// On the thread of its log, if there is such a log.
    pub(super) fn decide(&mut self, Decision { caller, verdict }: Decision) {
        let log = self.logs.find(verdict.token.log).ok_or_else(Verdict::not_open);
        if let Err(rejection) = log.and_then(|log| verdict.carry_out(log, Waiter::Done(caller))) {
            self.post.reject(caller, &rejection);
        }
    }
}
