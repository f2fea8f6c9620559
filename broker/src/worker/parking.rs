//! Queries that wait: long polls for a message, and any query for its index.
//!
//! They wait on the thread that writes their log, so no arrival slips between a
//! pull's last look and its parking.
//!
//! Polls (pulls and pops) end with their connection. When their table is full, an owner with less
//! than an equal share takes a place from the one that has most. Other queries, and reads of cold
//! pages, have a limit of their own, so no number of polls keeps them out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use ringmq_remoting::code::response;
use slab::Slab;

use super::lists::Lists;
use super::poller::Owner;
use super::query::Ask;
use super::{Query, Worker};
use crate::catalog::Place;
use crate::mail::Peer;
use crate::rejection::Rejection;

const MAX_POLLS: usize = 250_000;
const MAX_OTHERS: usize = 250_000;

/// Names one stay in the table. It means nothing once that stay has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    slot: u32,
    serial: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// For a message in its queue, until this time at the latest.
    Messages(Instant),
    /// For pages of an index. Whoever reads them holds the ticket.
    Pages,
    /// For its turn to run an SQL92 filter.
    Filter,
    Pause(Instant),
}

struct Parked {
    query: Query,
    reason: Reason,
    serial: u32,
    /// How often the index has had no answer for it.
    misses: u16,
}

fn is_poll(query: &Query, reason: Reason) -> bool {
    matches!(query.ask, Ask::Pull(_) | Ask::Pop(_)) && !matches!(reason, Reason::Pages)
}

/// A pull that has yet to commit the offset that came with it must still do so.
fn ends_with_connection(query: &Query, reason: Reason) -> bool {
    is_poll(query, reason) && !matches!(&query.ask, Ask::Pull(pull) if pull.commit.is_some())
}

#[derive(Default)]
pub(super) struct Parking {
    parked: Slab<Parked>,
    /// How many of those are polls.
    polls: usize,
    serial: u32,
    by_queue: Lists<Place>,
    by_owner: Lists<Owner>,
    by_connection: Lists<Peer>,
    filtering: Lists<()>,
    /// Also holds stays that ended early, until they come up or are weeded out.
    deadlines: BinaryHeap<Reverse<(Instant, Ticket)>>,
    /// Scratch space.
    woken: Vec<Ticket>,
}

impl Parking {
    pub(super) fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub(super) fn polls(&self) -> usize {
        self.polls
    }

    fn insert(&mut self, query: Query, reason: Reason, misses: u16) -> Ticket {
        self.serial = self.serial.wrapping_add(1);
        let slot = self.parked.vacant_key() as u32;
        let ticket = Ticket { slot, serial: self.serial };
        match reason {
            Reason::Messages(_) => self.by_queue.push(query.place, slot),
            Reason::Filter => self.filtering.push((), slot),
            Reason::Pages | Reason::Pause(_) => {}
        }
        if is_poll(&query, reason) {
            self.polls += 1;
            self.by_owner.push(query.poller.owner, slot);
        }
        if ends_with_connection(&query, reason) {
            self.by_connection.push(query.caller.peer, slot);
        }
        self.parked.insert(Parked { query, reason, serial: self.serial, misses });
        if let Reason::Messages(deadline) | Reason::Pause(deadline) = reason {
            if self.deadlines.len() > 2 * self.parked.len() + 64 {
                self.deadlines.retain(|&Reverse((_, ticket))| is_current(&self.parked, ticket));
            }
            self.deadlines.push(Reverse((deadline, ticket)));
        }
        ticket
    }

    fn remove(&mut self, slot: u32) -> (Query, u16) {
        let Parked { query, reason, misses, .. } = self.parked.remove(slot as usize);
        match reason {
            Reason::Messages(_) => self.by_queue.remove(query.place, slot),
            Reason::Filter => self.filtering.remove((), slot),
            Reason::Pages | Reason::Pause(_) => {}
        }
        if is_poll(&query, reason) {
            self.polls -= 1;
            self.by_owner.remove(query.poller.owner, slot);
        }
        if ends_with_connection(&query, reason) {
            self.by_connection.remove(query.caller.peer, slot);
        }
        (query, misses)
    }

    pub(super) fn holds(&self, ticket: Ticket) -> bool {
        is_current(&self.parked, ticket)
    }

    pub(super) fn take(&mut self, ticket: Ticket) -> Option<(Query, u16)> {
        self.holds(ticket).then(|| self.remove(ticket.slot))
    }

    pub(super) fn has_filtering(&self) -> bool {
        self.filtering.lengths().len() > 0
    }

    pub(super) fn take_next_to_filter(&mut self) -> Option<(Query, u16)> {
        let slot = self.filtering.get(()).next()?;
        Some(self.remove(slot))
    }

    fn take_poll_of(&mut self, peer: Peer) -> Option<Query> {
        let slot = self.by_connection.get(peer).next()?;
        Some(self.remove(slot).0)
    }

    /// Of a full table: the oldest poll of the owner that has most, unless `owner` has its share.
    fn evict_for(&mut self, owner: Owner) -> Option<Query> {
        let own = self.by_owner.get(owner).len();
        let owners = self.by_owner.lengths().len() + usize::from(own == 0);
        if own >= MAX_POLLS / owners {
            return None;
        }
        let (largest, _) = self.by_owner.lengths().max_by_key(|&(_, polls)| polls)?;
        let slot = self.by_owner.get(largest).next()?;
        Some(self.remove(slot).0)
    }

    fn waiting_for(&self, place: Place) -> impl Iterator<Item = Ticket> {
        let ticket = |slot| Ticket { slot, serial: self.parked[slot as usize].serial };
        self.by_queue.get(place).map(ticket)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadlines.peek().map(|&Reverse((deadline, _))| deadline)
    }

    fn next_expired(&mut self, now: Instant) -> Option<Ticket> {
        self.deadline().filter(|&deadline| deadline <= now)?;
        self.deadlines.pop().map(|Reverse((_, ticket))| ticket)
    }
}

fn is_current(parked: &Slab<Parked>, ticket: Ticket) -> bool {
    parked.get(ticket.slot as usize).is_some_and(|parked| parked.serial == ticket.serial)
}

impl Worker {
    /// `None` if the query has been ended instead.
    pub(super) fn park(&mut self, query: Query, reason: Reason, misses: u16) -> Option<Ticket> {
        if query.poller.has_left() && ends_with_connection(&query, reason) {
            self.drop_poll(&query);
            return None;
        }
        let has_room = match is_poll(&query, reason) {
            true => self.parking.polls < MAX_POLLS || self.make_room_for(query.poller.owner),
            false => self.parking.parked.len() - self.parking.polls < MAX_OTHERS,
        };
        if !has_room {
            self.refuse_as_busy(&query);
            return None;
        }
        Some(self.parking.insert(query, reason, misses))
    }

    #[cold]
    fn make_room_for(&mut self, owner: Owner) -> bool {
        self.parking.evict_for(owner).inspect(|evicted| self.refuse_as_busy(evicted)).is_some()
    }

    fn refuse_as_busy(&mut self, query: &Query) {
        let remark = "too many pulls are waiting on this broker; use fewer consumers or queues";
        self.abandon(query, &Rejection::new(response::SYSTEM_BUSY, remark));
    }

    /// The connection has closed.
    pub(super) fn drop_polls_of(&mut self, peer: Peer) {
        while let Some(query) = self.parking.take_poll_of(peer) {
            self.drop_poll(&query);
        }
    }

    fn drop_poll(&mut self, query: &Query) {
        self.post.reply(query.caller, |_| {});
        self.end_tour(query);
    }

    pub(super) fn expire_parked(&mut self) {
        while let Some(ticket) = self.parking.next_expired(self.now.instant) {
            self.retry(ticket);
        }
    }

    /// Tries the pulls that wait for this queue again.
    pub(super) fn wake_parked(&mut self, place: Place) {
        let mut woken = std::mem::take(&mut self.parking.woken);
        woken.extend(self.parking.waiting_for(place));
        woken.drain(..).for_each(|ticket| self.retry(ticket));
        self.parking.woken = woken;
    }

    /// Answers every long poll, since the broker is stopping.
    pub(super) fn release_parked(&mut self) {
        let places: Vec<_> = self.parking.by_queue.lengths().map(|(place, _)| place).collect();
        places.into_iter().for_each(|place| self.wake_parked(place));
    }
}
