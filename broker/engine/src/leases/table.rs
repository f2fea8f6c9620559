//! One group's leases in one queue: how far it has leased, and what it has not acknowledged.
//!
//! A message that is not acknowledged stays where it is, and is leased again. Every change goes
//! into the queue's log, leases before the offset that passes them, so that whatever prefix a
//! crash leaves loses no message.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};
use ringmq_store::{Disk, QueueOffset};

use crate::group_state::Kind;
use crate::ids::GroupQueue;
use crate::log::Log;

const LEASE_BYTES: usize = 37;

/// Says which delivery of a message a consumer is answering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub leased_at: i64,
    pub is_ordered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub expires_at: i64,
    pub first_leased_at: i64,
    pub leased_at: i64,
    /// A hash of an ordered request's attempt id, the id of a [`Holder`](super::Holder), or 0.
    pub attempt: u64,
    /// How often the message was delivered before this time.
    pub retries: u32,
    /// The consumer has put the message back without trying, so its return is no retry.
    pub is_excused: bool,
}

impl Lease {
    /// An ordered queue goes by its latest receipt alone. Otherwise any counts that was given
    /// for this lease, but none from before a rewind, or from a topic since deleted.
    pub(super) fn honours(&self, Receipt { leased_at, is_ordered }: Receipt) -> bool {
        leased_at == self.leased_at
            || !is_ordered && (self.first_leased_at..self.leased_at).contains(&leased_at)
    }

    /// A stored lease as it stands at `now`. One that was given later than that, by a clock that
    /// has since been set back, runs for its length from now.
    pub(super) fn as_of(self, now: i64) -> Self {
        let ahead = self.leased_at.saturating_sub(now).max(0);
        Self { expires_at: self.expires_at.saturating_sub(ahead), ..self }
    }

    fn encode(&self) -> [u8; LEASE_BYTES] {
        let mut bytes = [0; LEASE_BYTES];
        let mut out = &mut bytes[..];
        for time in [self.expires_at, self.first_leased_at, self.leased_at] {
            out.put_i64_le(time);
        }
        out.put_u64_le(self.attempt);
        out.put_u32_le(self.retries);
        out.put_u8(self.is_excused.into());
        bytes
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= LEASE_BYTES).then(|| Self {
            expires_at: bytes.get_i64_le(),
            first_leased_at: bytes.get_i64_le(),
            leased_at: bytes.get_i64_le(),
            attempt: bytes.get_u64_le(),
            retries: bytes.get_u32_le(),
            is_excused: bytes.get_u8() == 1,
        })
    }
}

pub(super) struct LeaseTable {
    pub key: GroupQueue,
    next: QueueOffset,
    by_offset: BTreeMap<QueueOffset, Lease>,
    by_expiry: BTreeSet<(i64, QueueOffset)>,
    /// When the requests that wait for this queue are to be woken.
    pub wake_at: Option<i64>,
    pub last_took_retries: bool,
}

impl LeaseTable {
    pub(super) fn new(key: GroupQueue, next: QueueOffset) -> Self {
        let (by_offset, by_expiry) = Default::default();
        Self { key, next, by_offset, by_expiry, wake_at: None, last_took_retries: false }
    }

    /// The first offset that has never been leased.
    pub(super) fn next(&self) -> QueueOffset {
        self.next
    }

    /// The leases of deleted messages end only with the next request.
    pub(super) fn len_from(&self, min: QueueOffset) -> usize {
        self.len() - self.by_offset.range(..min).count()
    }

    pub(super) fn len(&self) -> usize {
        self.by_offset.len()
    }

    /// The group's offset: all below it is acknowledged.
    pub(super) fn floor(&self) -> QueueOffset {
        self.by_offset.keys().next().map_or(self.next, |&first| first)
    }

    pub(super) fn get(&self, offset: QueueOffset) -> Option<Lease> {
        self.by_offset.get(&offset).copied()
    }

    pub(super) fn in_order(&self) -> impl Iterator<Item = (QueueOffset, &Lease)> {
        self.by_offset.iter().map(|(&offset, lease)| (offset, lease))
    }

    pub(super) fn within(
        &self,
        offsets: RangeInclusive<QueueOffset>,
    ) -> impl Iterator<Item = (QueueOffset, Lease)> {
        self.by_offset.range(offsets).map(|(&offset, &lease)| (offset, lease))
    }

    /// The offsets whose time is up, those that have waited longest first.
    pub(super) fn expired(&self, now: i64) -> impl Iterator<Item = QueueOffset> {
        self.by_expiry.range(..=(now, QueueOffset(u64::MAX))).map(|&(_, offset)| offset)
    }

    pub(super) fn next_expiry(&self, now: i64) -> Option<i64> {
        self.by_expiry.range((now + 1, QueueOffset(0))..).next().map(|&(at, _)| at)
    }

    /// Keeps each lease's remaining time across a step of the clock.
    pub(super) fn shift(&mut self, millis: i64) {
        self.by_offset.values_mut().for_each(|lease| lease.expires_at += millis);
        self.by_expiry = self.in_order().map(|(offset, it)| (it.expires_at, offset)).collect();
        self.wake_at = self.wake_at.map(|at| at + millis);
    }

    /// Takes a lease that is already stored.
    pub(super) fn restore(&mut self, offset: QueueOffset, lease: Lease) {
        if let Some(old) = self.by_offset.insert(offset, lease) {
            self.by_expiry.remove(&(old.expires_at, offset));
        }
        self.by_expiry.insert((lease.expires_at, offset));
        self.next = self.next.max(QueueOffset(offset.0.saturating_add(1)));
    }

    fn write<D: Disk>(&self, log: &mut Log<D>, kind: Kind, number: u64, value: &[u8]) {
        log.set_group_state(kind.key(self.key.queue.id, self.key.group, number), value);
    }

    pub(super) fn set<D: Disk>(&mut self, log: &mut Log<D>, offset: QueueOffset, lease: Lease) {
        self.restore(offset, lease);
        self.write(log, Kind::Lease, offset.0, &lease.encode());
    }

    pub(super) fn end<D: Disk>(&mut self, log: &mut Log<D>, offset: QueueOffset) {
        if let Some(lease) = self.by_offset.remove(&offset) {
            self.by_expiry.remove(&(lease.expires_at, offset));
            self.write(log, Kind::Lease, offset.0, &[]);
        }
    }

    /// Ends the leases on messages that retention has taken.
    pub(super) fn end_below<D: Disk>(&mut self, log: &mut Log<D>, min: QueueOffset) {
        while let Some(&offset) = self.by_offset.keys().next().filter(|&&offset| offset < min) {
            self.end(log, offset);
        }
    }

    pub(super) fn advance<D: Disk>(&mut self, log: &mut Log<D>, next: QueueOffset) {
        self.next = next;
        self.write(log, Kind::NextToLease, 0, &next.0.to_le_bytes());
    }

    /// Removes the table from the log. The offset goes first and the leases from the top down, so
    /// that whatever a crash leaves skips nothing.
    pub(super) fn erase<D: Disk>(self, log: &mut Log<D>) {
        self.write(log, Kind::NextToLease, 0, &[]);
        self.by_offset.keys().rev().for_each(|offset| self.write(log, Kind::Lease, offset.0, &[]));
    }
}
