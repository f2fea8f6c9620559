//! Holding senders to their quotas, and connections to their number.
//!
//! A send that is over a rate takes the next free turn, and its connection is not read until
//! then. A client that keeps sending regardless piles requests up behind that one. Those that
//! have waited for [`PATIENCE`] are refused, so that it hears why before it times out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_cluster::quota::{EntityKind, Measure};
use ringmq_records::name;
use ringmq_remoting::Frame;
use ringmq_remoting::code::request::*;
use ringmq_remoting::send::{SendRequest, batch};

use super::dispatch::Setback;
use super::gate::Visitor;
use super::intake::Stall;
use super::{ConnectionId, Worker};
use crate::quota::{Account, IN, Quotas};
use crate::rejection::Rejection;

const PATIENCE: Duration = Duration::from_millis(500);
/// Turns are handed out in small bursts, to spare the thread a wake-up for each.
const LEAST_PAUSE: Duration = Duration::from_millis(1);
/// Refusing takes time too, which other tenants must not wait for.
const REFUSALS_IN_A_ROW: u32 = 8;
const BACKLOG_CHECK: Duration = Duration::from_millis(100);
/// After a refusal for backlog, sends are refused at once. The same connection may be consuming.
const BACKLOG_MEMORY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Pace {
    /// The connection's next request has been counted, and must not be again.
    is_paid: bool,
    /// When it was last held back.
    paused_at: Option<Instant>,
    /// At that time, so many bytes that are still not served had come.
    line: Option<(Instant, usize)>,
    refusals: u32,
    was_full_at: Option<Instant>,
}

pub(super) enum Hindrance {
    Until(Instant),
    Refused(Rejection),
}

/// One for each connection that is held back.
#[derive(Default)]
pub(super) struct Alarms(BinaryHeap<Reverse<(Instant, ConnectionId)>>);

impl Alarms {
    pub(super) fn hold(&mut self, id: ConnectionId, hindrance: Hindrance) -> Setback {
        match hindrance {
            Hindrance::Until(until) => {
                self.0.push(Reverse((until, id)));
                Setback::Stalled(Stall::Quota)
            }
            Hindrance::Refused(rejection) => Setback::Rejected(rejection),
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.peek().map(|&Reverse((until, _))| until)
    }
}

impl Pace {
    /// Whether it should be read only a little at a time.
    pub(super) fn is_slowed(&self, now: Instant) -> bool {
        self.paused_at.is_some_and(|at| now - at <= PATIENCE)
    }

    /// A request of `len` bytes has been taken on or refused.
    pub(super) fn advance(&mut self, len: usize) {
        self.is_paid = false;
        self.line =
            self.line.filter(|&(_, left)| left > len).map(|(since, left)| (since, left - len));
    }

    fn is_overdue(&mut self, now: Instant) -> bool {
        if self.paused_at.is_none_or(|at| now - at > 2 * PATIENCE) {
            self.line = None;
        }
        self.line.is_some_and(|(since, _)| now - since >= PATIENCE)
    }

    fn pause(&mut self, now: Instant, wait: Duration) -> Hindrance {
        self.paused_at = Some(now);
        Hindrance::Until(now + wait.max(LEAST_PAUSE))
    }

    fn refuse(&mut self, now: Instant, account: &Account, measure: Measure) -> Hindrance {
        self.refusals = (self.refusals + 1) % (REFUSALS_IN_A_ROW + 1);
        match self.refusals {
            0 => self.pause(now, LEAST_PAUSE),
            _ => Hindrance::Refused(account.refuse(measure)),
        }
    }
}

impl Visitor {
    /// `tenant` is the signer's, who pays for topics that belong to none.
    pub(super) fn keep_to(
        &mut self,
        quotas: &Quotas,
        frame: &Frame<'_>,
        tenant: Option<&str>,
        clock: (Instant, u64),
    ) -> Result<(), Hindrance> {
        let field = |name| frame.fields.get(name).unwrap_or_default();
        let own = || quotas.get(EntityKind::Tenant, tenant?);
        match frame.head.code {
            _ if self.pace.is_paid => Ok(()),
            SEND_MESSAGE
            | SEND_MESSAGE_V2
            | SEND_BATCH_MESSAGE
            | SEND_REPLY_MESSAGE
            | SEND_REPLY_MESSAGE_V2 => {
                let topic = SendRequest::topic_of(frame).unwrap_or_default();
                let accounts =
                    [quotas.tenant_of(topic).or_else(own), quotas.get(EntityKind::Topic, topic)];
                let readers = quotas.readers.get(topic).map_or(&[][..], Vec::as_slice);
                if accounts.iter().all(Option::is_none) && readers.is_empty() {
                    return Ok(());
                }
                self.take_seats(&accounts)?;
                // A consumer puts a message back there, on its way through the backlog.
                let readers = Some(readers).filter(|_| !name::is_retry_topic(topic));
                self.take_turn(&accounts, readers, size_of_send(frame), clock)
            }
            // Its bytes are counted once the message has been read.
            CONSUMER_SEND_MSG_BACK => {
                self.take_turn(&[quotas.tenant_of(field("group"))], None, [1, 0], clock)
            }
            PULL_MESSAGE | LITE_PULL_MESSAGE | POP_MESSAGE => {
                self.take_seats(&quotas.of_reading(field("topic"), field("consumerGroup")))
            }
            HEART_BEAT => self.take_seats(&[own()]),
            _ => Ok(()),
        }
    }

    fn take_seats(&mut self, accounts: &[Option<&Arc<Account>>]) -> Result<(), Hindrance> {
        for account in accounts.iter().flatten() {
            if let Entry::Vacant(place) = self.seats.entry(Arc::as_ptr(account).addr()) {
                place.insert(account.seat().map_err(Hindrance::Refused)?);
            }
        }
        Ok(())
    }

    /// Without `readers`, the request adds to no backlog.
    fn take_turn(
        &mut self,
        accounts: &[Option<&Arc<Account>>],
        readers: Option<&[Arc<Account>]>,
        amounts: [usize; 2],
        (now, nanos): (Instant, u64),
    ) -> Result<(), Hindrance> {
        let (pace, accounts) = (&mut self.pace, || accounts.iter().flatten().copied());
        let fed = || readers.into_iter().flat_map(|readers| accounts().chain(readers));
        if let Some(full) = fed().find(|account| account.is_full()) {
            if pace.is_overdue(now) || pace.was_full_at.is_some_and(|at| now - at < BACKLOG_MEMORY)
            {
                pace.was_full_at = Some(now);
                return Err(pace.refuse(now, full, Measure::Backlog));
            }
            full.count_slowed();
            return Err(pace.pause(now, BACKLOG_CHECK));
        }
        let waits = accounts().filter_map(|account| Some((account.wait(IN, nanos)?, account)));
        let longest = waits.max_by_key(|&(wait, _)| wait);
        if let Some(((wait, measure), account)) = longest
            && (pace.is_overdue(now) || wait > PATIENCE)
        {
            return Err(pace.refuse(now, account, measure));
        }
        accounts().for_each(|account| account.charge(IN, amounts, nanos));
        fed().for_each(|account| account.add_backlog(amounts[0]));
        pace.is_paid = true;
        longest.map_or(Ok(()), |((wait, _), account)| {
            account.count_slowed();
            Err(pace.pause(now, wait))
        })
    }
}

/// Its messages, and the bytes of their bodies and properties.
fn size_of_send(frame: &Frame<'_>) -> [usize; 2] {
    SendRequest::parse(frame).map_or([1, 0], |send| {
        let messages = if send.batch { batch::entries(send.body).count() } else { 1 };
        // A batch's own properties are stored with each of its messages.
        [messages, send.body.len() + messages * send.properties.len()]
    })
}

impl Worker {
    pub(super) fn resume_paced(&mut self) {
        while self.gate.alarms.deadline().is_some_and(|until| until <= self.now.instant)
            && let Some(Reverse((_, id))) = self.gate.alarms.0.pop()
        {
            let Some(connection) = self.post.connections.get(id) else { continue };
            if connection.input.stall != Some(Stall::Quota) {
                continue;
            }
            if let Some(Visitor {
                pace: Pace { line: line @ None, paused_at: Some(at), .. }, ..
            }) = connection.visitor.as_deref_mut()
            {
                let unread = rustix::io::ioctl_fionread(&*connection.socket).unwrap_or(0);
                *line = Some((*at, connection.input.unserved().len() + unread as usize));
            }
            self.resume(id, false);
        }
    }
}
