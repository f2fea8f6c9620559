//! Queries that wait: long polls for a message, and any query for its index.
//!
//! They wait on the thread that writes their log, so no arrival slips between a
//! pull's last look and its parking.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use foldhash::HashMap;
use slab::Slab;

use super::{Query, Worker};
use crate::catalog::Place;

const MAX_PARKED: usize = 250_000;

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
    Pause(Instant),
}

struct Parked {
    query: Query,
    serial: u32,
    /// How often the index has had no answer for it.
    misses: u16,
    /// Its place among those that wait for its queue.
    rank: Option<usize>,
}

#[derive(Default)]
pub(super) struct Parking {
    parked: Slab<Parked>,
    serial: u32,
    by_queue: HashMap<Place, Vec<Ticket>>,
    /// Also holds stays that ended early, until they come up or are weeded out.
    deadlines: BinaryHeap<Reverse<(Instant, Ticket)>>,
    /// Scratch space.
    woken: Vec<Ticket>,
}

impl Parking {
    pub(super) fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.parked.len() >= MAX_PARKED
    }

    pub(super) fn park(&mut self, query: Query, reason: Reason, misses: u16) -> Ticket {
        self.serial = self.serial.wrapping_add(1);
        let ticket = Ticket { slot: self.parked.vacant_key() as u32, serial: self.serial };
        let rank = matches!(reason, Reason::Messages(_)).then(|| {
            let waiting = self.by_queue.entry(query.place).or_default();
            waiting.push(ticket);
            waiting.len() - 1
        });
        self.parked.insert(Parked { query, serial: self.serial, misses, rank });
        if let Reason::Messages(deadline) | Reason::Pause(deadline) = reason {
            if self.deadlines.len() > 2 * self.parked.len() + 64 {
                self.deadlines.retain(|&Reverse((_, ticket))| is_current(&self.parked, ticket));
            }
            self.deadlines.push(Reverse((deadline, ticket)));
        }
        ticket
    }

    pub(super) fn holds(&self, ticket: Ticket) -> bool {
        is_current(&self.parked, ticket)
    }

    pub(super) fn take(&mut self, ticket: Ticket) -> Option<(Query, u16)> {
        if !is_current(&self.parked, ticket) {
            return None;
        }
        let Parked { query, misses, rank, .. } = self.parked.remove(ticket.slot as usize);
        if let Some(rank) = rank {
            let waiting = self.by_queue.get_mut(&query.place).expect("it has a rank there");
            waiting.swap_remove(rank);
            if let Some(moved) = waiting.get(rank) {
                self.parked[moved.slot as usize].rank = Some(rank);
            }
        }
        Some((query, misses))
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
    pub(super) fn expire_parked(&mut self) {
        while let Some(ticket) = self.parking.next_expired(self.now.instant) {
            self.retry(ticket);
        }
    }

    /// Tries the pulls that wait for this queue again.
    pub(super) fn wake_parked(&mut self, place: Place) {
        let mut woken = std::mem::take(&mut self.parking.woken);
        woken.extend(self.parking.by_queue.get(&place).into_iter().flatten());
        woken.drain(..).for_each(|ticket| self.retry(ticket));
        self.parking.woken = woken;
    }

    /// Answers every long poll, since the broker is stopping.
    pub(super) fn release_parked(&mut self) {
        let waiting: Vec<Ticket> = self.parking.by_queue.values().flatten().copied().collect();
        waiting.into_iter().for_each(|ticket| self.retry(ticket));
    }
}
