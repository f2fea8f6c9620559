//! One group's POP state for one queue: how far it has popped, and what it has not acknowledged.
//!
//! A message that is not acknowledged stays where it is, and is lent again. Every change is
//! noted in the queue's log, leases before the offset that passes them, so that whatever
//! prefix a crash leaves loses no message.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use ringmq_remoting::pop::Receipt;
use ringmq_store::{GroupId, QueueId};

use crate::notes::Note;
use crate::shared::Log;

const LEASE_BYTES: usize = 37;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub visible_at: i64,
    pub first_popped: i64,
    pub popped: i64,
    /// A hash of an ordered pop's attempt id, or 0.
    pub attempt: u64,
    /// How often it was delivered before this time.
    pub retries: u32,
    /// The consumer has put it back without trying, so its return is no retry.
    pub is_excused: bool,
}

impl Lease {
    /// An ordered queue goes by its latest receipt alone. Otherwise any counts that was given
    /// for this lease, but none from before a rewind, or from a topic since deleted.
    pub(super) fn honours(&self, receipt: Receipt) -> bool {
        receipt.pop_time == self.popped
            || !receipt.is_ordered && (self.first_popped..self.popped).contains(&receipt.pop_time)
    }

    /// A stored lease as it stands at `now`. One that was given later than that, by a clock that
    /// has since been set back, runs for its length from now.
    pub(super) fn as_of(self, now: i64) -> Self {
        let ahead = self.popped.saturating_sub(now).max(0);
        Self { visible_at: self.visible_at.saturating_sub(ahead), ..self }
    }

    fn encode(&self) -> [u8; LEASE_BYTES] {
        let mut bytes = [0; LEASE_BYTES];
        let mut out = &mut bytes[..];
        [self.visible_at, self.first_popped, self.popped].iter().for_each(|&at| out.put_i64_le(at));
        out.put_u64_le(self.attempt);
        out.put_u32_le(self.retries);
        out.put_u8(self.is_excused.into());
        bytes
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= LEASE_BYTES).then(|| Self {
            visible_at: bytes.get_i64_le(),
            first_popped: bytes.get_i64_le(),
            popped: bytes.get_i64_le(),
            attempt: bytes.get_u64_le(),
            retries: bytes.get_u32_le(),
            is_excused: bytes.get_u8() == 1,
        })
    }
}

pub(super) struct Leases {
    queue: QueueId,
    group: GroupId,
    next: u64,
    by_offset: BTreeMap<u64, Lease>,
    by_time: BTreeSet<(i64, u64)>,
    /// When the pops that wait for this queue are to be woken.
    pub alarm: Option<i64>,
    pub last_took_retries: bool,
}

impl Leases {
    pub(super) fn new(queue: QueueId, group: GroupId, next: u64) -> Self {
        Self {
            queue,
            group,
            next,
            by_offset: BTreeMap::new(),
            by_time: BTreeSet::new(),
            alarm: None,
            last_took_retries: false,
        }
    }

    pub(super) fn next(&self) -> u64 {
        self.next
    }

    pub(super) fn len(&self) -> usize {
        self.by_offset.len()
    }

    /// The group's offset: all below it is acknowledged.
    pub(super) fn floor(&self) -> u64 {
        self.by_offset.keys().next().map_or(self.next, |&first| first)
    }

    pub(super) fn get(&self, offset: u64) -> Option<Lease> {
        self.by_offset.get(&offset).copied()
    }

    pub(super) fn in_order(&self) -> impl Iterator<Item = (u64, &Lease)> {
        self.by_offset.iter().map(|(&offset, lease)| (offset, lease))
    }

    /// The offsets whose time is up, those that have waited longest first.
    pub(super) fn expired(&self, now: i64) -> impl Iterator<Item = u64> {
        self.by_time.range(..=(now, u64::MAX)).map(|&(_, offset)| offset)
    }

    pub(super) fn next_expiry(&self, now: i64) -> Option<i64> {
        self.by_time.range((now + 1, 0)..).next().map(|&(at, _)| at)
    }

    /// Keeps each lease's remaining time across a step of the clock.
    pub(super) fn shift(&mut self, millis: i64) {
        self.by_offset.values_mut().for_each(|lease| lease.visible_at += millis);
        self.by_time = self.in_order().map(|(offset, lease)| (lease.visible_at, offset)).collect();
        self.alarm = self.alarm.map(|at| at + millis);
    }

    /// Takes a lease that is already stored.
    pub(super) fn restore(&mut self, offset: u64, lease: Lease) {
        if let Some(old) = self.by_offset.insert(offset, lease) {
            self.by_time.remove(&(old.visible_at, offset));
        }
        self.by_time.insert((lease.visible_at, offset));
        self.next = self.next.max(offset.saturating_add(1));
    }

    pub(super) fn lend(&mut self, offset: u64, lease: Lease, log: &mut Log) {
        self.restore(offset, lease);
        log.set_group_state(Note::Lease.key(self.queue, self.group, offset), &lease.encode());
    }

    pub(super) fn end(&mut self, offset: u64, log: &mut Log) {
        if let Some(lease) = self.by_offset.remove(&offset) {
            self.by_time.remove(&(lease.visible_at, offset));
            log.set_group_state(Note::Lease.key(self.queue, self.group, offset), &[]);
        }
    }

    /// Ends the leases on messages that retention has taken.
    pub(super) fn end_below(&mut self, min: u64, log: &mut Log) {
        while let Some(&offset) = self.by_offset.keys().next().filter(|&&offset| offset < min) {
            self.end(offset, log);
        }
    }

    pub(super) fn advance(&mut self, next: u64, log: &mut Log) {
        self.next = next;
        log.set_group_state(Note::NextToPop.key(self.queue, self.group, 0), &next.to_le_bytes());
    }

    /// Removes it from the log. The offset goes first and the leases from the top down, so that
    /// whatever a crash leaves skips nothing.
    pub(super) fn erase(self, log: &mut Log) {
        log.set_group_state(Note::NextToPop.key(self.queue, self.group, 0), &[]);
        for &offset in self.by_offset.keys().rev() {
            log.set_group_state(Note::Lease.key(self.queue, self.group, offset), &[]);
        }
    }
}
