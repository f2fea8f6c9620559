//! Queries that wait: long polls for a message, and any query for its index.
//!
//! A read waits on the shard that writes its log, so no arrival slips between its last look and
//! its parking.
//!
//! Polls (reads and lease requests) end with their connection. When their table is full, a
//! principal with less than an equal share takes a slot from the one that has most. Other queries,
//! and those that wait for cold pages, have a limit of their own, so no number of polls keeps
//! them out.

mod leases;
mod lists;
mod watches;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

pub(crate) use leases::LeaseWaiters;
use lists::Lists;
use slab::Slab;
pub use watches::Watcher;
pub(crate) use watches::Watches;

use crate::client::{ClientId, Principal};
use crate::ids::QueueRef;
use crate::op::{Op, Query};

const MAX_POLLS: usize = 250_000;
const MAX_OTHERS: usize = 250_000;

/// Names one wait of a query. It means nothing once that wait has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    slot: u32,
    serial: u32,
}

/// What a query waits for.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    /// A message in its queue, until this time at the latest.
    Messages(Instant),
    /// Pages of an index or a segment. Whoever reads them holds the ticket.
    Pages,
    /// Its turn to run an SQL92 filter, or to convert records.
    Filter,
    Time(Instant),
}

struct Parked {
    query: Query,
    reason: Reason,
    serial: u32,
}

fn is_poll(query: &Query, reason: Reason) -> bool {
    query.filter().is_some() && !matches!(reason, Reason::Pages)
}

/// A read that has yet to commit the offset that came with it must still do so.
pub(crate) fn ends_with_connection(query: &Query, reason: Reason) -> bool {
    is_poll(query, reason) && !matches!(&query.op, Op::Read(read) if read.commit.is_some())
}

#[derive(Default)]
pub(crate) struct Waiting {
    parked: Slab<Parked>,
    /// How many of the parked queries are polls.
    polls: usize,
    serial: u32,
    by_queue: Lists<QueueRef>,
    by_principal: Lists<Principal>,
    by_client: Lists<ClientId>,
    filtering: Lists<()>,
    /// Also holds waits that ended early, until they come up or are weeded out.
    deadlines: BinaryHeap<Reverse<(Instant, Ticket)>>,
}

impl Waiting {
    pub(crate) fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub(crate) fn polls(&self) -> usize {
        self.polls
    }

    pub(crate) fn has_room(&self, query: &Query, reason: Reason) -> bool {
        match is_poll(query, reason) {
            true => self.polls < MAX_POLLS,
            false => self.parked.len() - self.polls < MAX_OTHERS,
        }
    }

    /// Makes room in a full table by taking out the oldest poll of the principal that has most,
    /// unless the query's own has its share.
    #[cold]
    pub(crate) fn evict_for(&mut self, query: &Query, reason: Reason) -> Option<Query> {
        let own = self.by_principal.get(query.client.principal).len();
        let principals = self.by_principal.lengths().len() + usize::from(own == 0);
        if !is_poll(query, reason) || own >= MAX_POLLS / principals {
            return None;
        }
        let (largest, _) = self.by_principal.lengths().max_by_key(|&(_, polls)| polls)?;
        let slot = self.by_principal.get(largest).next()?;
        Some(self.remove(slot))
    }

    pub(crate) fn insert(&mut self, query: Query, reason: Reason) -> Ticket {
        self.serial = self.serial.wrapping_add(1);
        let slot = self.parked.vacant_key() as u32;
        let ticket = Ticket { slot, serial: self.serial };
        match reason {
            Reason::Messages(_) => self.by_queue.push(query.queue, slot),
            Reason::Filter => self.filtering.push((), slot),
            Reason::Pages | Reason::Time(_) => {}
        }
        if is_poll(&query, reason) {
            self.polls += 1;
            self.by_principal.push(query.client.principal, slot);
        }
        if ends_with_connection(&query, reason) {
            self.by_client.push(query.client.id, slot);
        }
        self.parked.insert(Parked { query, reason, serial: self.serial });
        if let Reason::Messages(deadline) | Reason::Time(deadline) = reason {
            if self.deadlines.len() > 2 * self.parked.len() + 64 {
                self.deadlines.retain(|&Reverse((_, ticket))| is_current(&self.parked, ticket));
            }
            self.deadlines.push(Reverse((deadline, ticket)));
        }
        ticket
    }

    fn remove(&mut self, slot: u32) -> Query {
        let Parked { query, reason, .. } = self.parked.remove(slot as usize);
        match reason {
            Reason::Messages(_) => self.by_queue.remove(query.queue, slot),
            Reason::Filter => self.filtering.remove((), slot),
            Reason::Pages | Reason::Time(_) => {}
        }
        if is_poll(&query, reason) {
            self.polls -= 1;
            self.by_principal.remove(query.client.principal, slot);
        }
        if ends_with_connection(&query, reason) {
            self.by_client.remove(query.client.id, slot);
        }
        query
    }

    pub(crate) fn holds(&self, ticket: Ticket) -> bool {
        is_current(&self.parked, ticket)
    }

    pub(crate) fn take(&mut self, ticket: Ticket) -> Option<Query> {
        self.holds(ticket).then(|| self.remove(ticket.slot))
    }

    pub(crate) fn has_filtering(&self) -> bool {
        self.filtering.lengths().len() > 0
    }

    pub(crate) fn take_next_to_filter(&mut self) -> Option<Query> {
        let slot = self.filtering.get(()).next()?;
        Some(self.remove(slot))
    }

    pub(crate) fn take_poll_of(&mut self, client: ClientId) -> Option<Query> {
        let slot = self.by_client.get(client).next()?;
        Some(self.remove(slot))
    }

    /// The reads that wait for a message in this queue, oldest first.
    pub(crate) fn for_queue(&self, queue: QueueRef) -> impl Iterator<Item = Ticket> {
        let ticket = |slot| Ticket { slot, serial: self.parked[slot as usize].serial };
        self.by_queue.get(queue).map(ticket)
    }

    /// The queues that any read waits for.
    pub(crate) fn queues(&self) -> Vec<QueueRef> {
        self.by_queue.lengths().map(|(queue, _)| queue).collect()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadlines.peek().map(|&Reverse((deadline, _))| deadline)
    }

    pub(crate) fn next_expired(&mut self, now: Instant) -> Option<Ticket> {
        self.deadline().filter(|&deadline| deadline <= now)?;
        self.deadlines.pop().map(|Reverse((_, ticket))| ticket)
    }
}

fn is_current(parked: &Slab<Parked>, ticket: Ticket) -> bool {
    parked.get(ticket.slot as usize).is_some_and(|parked| parked.serial == ticket.serial)
}
