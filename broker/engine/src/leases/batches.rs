//! Leasing records that are delivered in whole batches, as to Kafka's share groups.
//!
//! A consumer gets the batches, and is told which of their offsets it has acquired. A lease names its
//! holder, so no receipt is needed.

use std::ops::RangeInclusive;
use std::time::Duration;

use ringmq_records::batch::{self, Batch};
use ringmq_store::{Disk, GroupId, Miss, Now, QueueOffset};

use super::table::{Lease, LeaseTable};
use super::{LIMIT_CHECK_MILLIS, Leases, commit_floor};
use crate::conversion::Converter;
use crate::error::{Error, ErrorKind};
use crate::ids::GroupQueue;
use crate::log::Log;
use crate::output::Acquired;
use crate::timers;

/// How much is read at a time, of which the last batches may not be needed.
const READ_BYTES: usize = 64 << 10;
/// A request reads no further after so many bytes, whether it has taken them or not.
const MAX_READ_BYTES: usize = 1 << 20;

/// One consumer of a group, and the rules for its leases.
#[derive(Clone, Copy, Debug)]
pub struct Holder {
    pub group: GroupId,
    /// Any number but 0.
    pub id: u64,
    pub lease_millis: i64,
    /// A record that has been delivered so often is passed over.
    pub delivery_limit: u32,
}

/// Where a group without an offset starts.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    First,
    End,
    At(QueueOffset),
}

/// A request for the records of one queue. It never waits for one: it leaves a watch.
#[derive(Clone, Copy, Debug)]
pub struct Acquire {
    pub holder: Holder,
    pub start: Start,
    pub is_committed_only: bool,
    pub max_records: usize,
    /// Otherwise it also takes the rest of the batch in which it reaches `max_records`.
    pub is_exact: bool,
    /// It takes one batch whatever its size.
    pub max_bytes: usize,
    /// See [`Fetch::watch`](crate::Fetch::watch).
    pub watch: Option<u32>,
}

/// What a consumer has made of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// It is never delivered again.
    Done,
    /// Likewise, for an offset that has turned out to have no record.
    Gap,
    Release,
    /// Its lease begins again.
    Renew,
}

pub type Settlements = Vec<(RangeInclusive<QueueOffset>, Settlement)>;

/// One request's work in one queue.
struct Acquisition<'a, D: Disk> {
    log: &'a mut Log<D>,
    /// `None` unless the request has its turn for work that takes long.
    converter: Option<&'a mut Converter>,
    table: &'a mut LeaseTable,
    request: &'a Acquire,
    now: Now,
    acquired: Acquired,
    read_bytes: usize,
    awaits_conversion: bool,
}

impl<D: Disk> Acquisition<'_, D> {
    /// Batches from the one that has `from`, and the offset after them. They are empty if it awaits conversion.
    fn read(
        &mut self,
        offsets: std::ops::Range<QueueOffset>,
        max_bytes: usize,
    ) -> Result<(Vec<u8>, QueueOffset), Miss<D::File>> {
        let (queue, mut extents, mut bytes) = (self.table.key.queue.id, Vec::new(), Vec::new());
        let stored =
            self.log.read_batches_in(queue, (offsets, max_bytes), self.now, &mut extents)?;
        let mut next = stored.next;
        for extent in &extents {
            let read = extent.read_cached(&mut bytes);
            read.inspect_err(|_| self.log.will_read_from_disk(&extent.file, extent.offset))?;
        }
        match &mut self.converter {
            _ if !(bytes.is_empty() && stored.is_at_message) => {}
            None => self.awaits_conversion = true,
            Some(converter) => {
                let (fetched, batches) =
                    converter.read_batches((self.log, self.now), queue, (next, max_bytes))?;
                (bytes, next) = (batches, fetched.next);
            }
        }
        self.read_bytes += bytes.len().max(1 << 10);
        Ok((bytes, next))
    }

    fn may_read(&self) -> bool {
        !self.awaits_conversion && self.read_bytes < MAX_READ_BYTES
    }

    /// False if the batch has no room.
    fn add_batch(&mut self, batch: &[u8]) -> bool {
        let batches = &mut self.acquired.batches;
        let fits = batches.is_empty() || batches.len() + batch.len() <= self.request.max_bytes;
        batches.extend_from_slice(if fits { batch } else { &[] });
        fits
    }

    fn lease(&mut self, offset: QueueOffset, former: Option<Lease>) {
        let (holder, now) = (self.request.holder, self.now.unix_millis);
        let lease = Lease {
            expires_at: timers::after(now, holder.lease_millis),
            first_leased_at: former.map_or(now, |it| it.first_leased_at),
            leased_at: now,
            attempt: holder.id,
            retries: former.map_or(0, |it| it.retries.saturating_add(1)),
            is_excused: false,
        };
        self.table.set(self.log, offset, lease);
        let (acquired, deliveries) = (&mut self.acquired, lease.retries.saturating_add(1));
        match acquired.ranges.last_mut() {
            Some((range, count)) if *range.end() + 1 == offset && *count == deliveries => {
                *range = *range.start()..=offset;
            }
            _ => acquired.ranges.push((offset..=offset, deliveries)),
        }
        acquired.records += 1;
    }

    /// Takes records whose leases are over.
    fn take_again(&mut self) -> Result<(), Miss<D::File>> {
        let expired = self.table.expired(self.now.unix_millis).take(self.request.max_records);
        let (mut offsets, mut sent_to) = (Vec::from_iter(expired), QueueOffset::ZERO);
        offsets.sort_unstable();
        for offset in offsets {
            let former = self.table.get(offset).expect("it was just listed");
            if is_exhausted(&former, self.request.holder) {
                self.table.end(self.log, offset);
                continue;
            }
            if offset >= sent_to {
                if !self.may_read() {
                    break;
                }
                let (batch, next) = self.read(offset..offset + 1, 0)?;
                if batch.is_empty() && !self.awaits_conversion {
                    // Compaction or damage has taken it.
                    self.table.end(self.log, offset);
                    continue;
                } else if self.awaits_conversion || !self.add_batch(&batch) {
                    break;
                }
                sent_to = next;
            }
            self.lease(offset, Some(former));
        }
        Ok(())
    }

    /// Takes at most `room` records from below `end` that have never been leased.
    fn take_new(
        &mut self,
        from: &mut QueueOffset,
        end: QueueOffset,
        room: usize,
    ) -> Result<(), Miss<D::File>> {
        let wanted = self.request.max_records.min(room);
        let most = if self.request.is_exact { wanted } else { room };
        while *from < end && self.acquired.records < wanted && self.may_read() {
            let (bytes, next) = self.read(*from..end, READ_BYTES)?;
            for batch in batch::iter(&bytes).flatten() {
                let base = QueueOffset(batch.base_offset());
                let batch_end = base + batch.count().into();
                if self.is_delivered(&batch) {
                    if self.acquired.records >= wanted || !self.add_batch(batch.bytes()) {
                        return Ok(());
                    }
                    let first = base.max(*from);
                    *from = batch_end.min(first + (most - self.acquired.records) as u64);
                    first.until(*from).for_each(|offset| self.lease(offset, None));
                    if *from < batch_end {
                        return Ok(());
                    }
                }
                *from = batch_end;
            }
            *from = next.max(*from);
        }
        Ok(())
    }

    fn is_delivered(&self, batch: &Batch<'_>) -> bool {
        match self.request.is_committed_only {
            true => self.log.transactions().is_committed(self.table.key.queue.id, batch),
            false => !batch.is_marker(),
        }
    }
}

fn is_exhausted(lease: &Lease, holder: Holder) -> bool {
    lease.retries.saturating_add(1) >= holder.delivery_limit
}

fn release<D: Disk>(
    log: &mut Log<D>,
    table: &mut LeaseTable,
    (offset, lease): (QueueOffset, Lease),
    holder: Holder,
    now: i64,
) {
    match is_exhausted(&lease, holder) {
        true => table.end(log, offset),
        false => table.set(log, offset, Lease { expires_at: now, attempt: 0, ..lease }),
    }
}

impl<F: ringmq_store::DiskFile> Leases<F> {
    /// The group must have [started](Self::start). `None` if the request needs the converter.
    pub(crate) fn acquire<D: Disk<File = F>>(
        &mut self,
        (log, converter): (&mut Log<D>, Option<&mut Converter>),
        key: GroupQueue,
        request: &Acquire,
        now: Now,
    ) -> Result<Option<Acquired>, Miss<F>> {
        let (queue, millis) = (key.queue.id, now.unix_millis);
        let bounds =
            if request.is_committed_only { log.stable_bounds(queue) } else { log.bounds(queue) };
        let room = self.room(log, key, bounds.min);
        let table = self.tables.get_mut(&key).expect("the group has started");
        let (had, before) = (table.len(), table.next());
        let mut next = before.max(bounds.min);

        let acquired = Acquired::default();
        let mut work = Acquisition {
            log,
            converter,
            table,
            request,
            now,
            acquired,
            read_bytes: 0,
            awaits_conversion: false,
        };
        let mut outcome = work.take_again();
        if outcome.is_ok() && work.acquired.records == 0 {
            outcome = work.take_new(&mut next, bounds.next, room);
        }
        let Acquisition { log, table, mut acquired, awaits_conversion, .. } = work;
        if next > before {
            table.advance(log, next);
        }
        commit_floor(log, table, now);
        self.count = self.count + table.len() - had;
        if acquired.records > 0 {
            return Ok(Some(acquired));
        }
        outcome?;
        let wait = match next < bounds.next {
            _ if table.expired(millis).next().is_some() => Some(0),
            true => Some(if room == 0 { LIMIT_CHECK_MILLIS } else { 0 }),
            false => table.next_expiry(millis).map(|at| at - millis),
        };
        acquired.recheck_at = wait.map(|wait| now.instant + Duration::from_millis(wait as u64));
        Ok((!awaits_conversion).then_some(acquired))
    }

    /// Settles all of these records, or none. Returns whether any has been released.
    pub(crate) fn settle<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        (holder, settlements): (Holder, &Settlements),
        now: Now,
    ) -> Result<bool, Error> {
        log.check_writable()?;
        let not_held = || {
            let why = "the record's lock has expired, or it is acknowledged already; acknowledge sooner, \
                       or raise share.record.lock.duration.ms";
            ErrorKind::UnknownLease.because(why)
        };
        let (table, millis) = (self.tables.get_mut(&key).ok_or_else(not_held)?, now.unix_millis);
        let mut changes = Vec::new();
        // As in Kafka, what lies before the group's offset is done, and no error.
        for (offsets, settlement) in settlements.iter().filter(|it| *it.0.end() >= table.floor()) {
            let (first, last, before) =
                (table.floor().max(*offsets.start()), *offsets.end(), changes.len());
            for (offset, lease) in table.within(first..=last) {
                if lease.attempt != holder.id || lease.expires_at <= millis {
                    return Err(not_held());
                }
                changes.push((offset, lease, *settlement));
            }
            if *settlement != Settlement::Gap && (changes.len() - before) as u64 <= last - first {
                return Err(not_held());
            }
        }
        let had = table.len();
        for &(offset, lease, settlement) in &changes {
            match settlement {
                Settlement::Done | Settlement::Gap => table.end(log, offset),
                Settlement::Release => release(log, table, (offset, lease), holder, millis),
                Settlement::Renew => {
                    let expires_at = timers::after(millis, holder.lease_millis);
                    table.set(log, offset, Lease { expires_at, ..lease });
                }
            }
        }
        self.count = self.count + table.len() - had;
        commit_floor(log, table, now);
        Ok(changes.iter().any(|it| it.2 == Settlement::Release))
    }

    /// Releases all that a consumer holds. Returns whether it has held any.
    pub(crate) fn release_all<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        holder: Holder,
        now: Now,
    ) -> bool {
        let Some(table) = self.tables.get_mut(&key).filter(|_| log.check_writable().is_ok()) else {
            return false;
        };
        let held = table.in_order().filter(|it| it.1.attempt == holder.id);
        let (held, had) =
            (Vec::from_iter(held.map(|(offset, &lease)| (offset, lease))), table.len());
        held.iter().for_each(|&it| release(log, table, it, holder, now.unix_millis));
        self.count = self.count + table.len() - had;
        commit_floor(log, table, now);
        !held.is_empty()
    }
}
