//! Collecting the messages for one lease request from the queues of one log, and leasing them.

use ringmq_records::{Record, properties, record};
use ringmq_store::{Candidate, Disk, DiskFile, Extent, Fetched, Limits, Miss, Now, QueueOffset};

use super::scan::LeaseScan;
use super::table::{Lease, LeaseTable};
use crate::conversion::{Converter, NamedQueue};
use crate::filter::Filter;
use crate::log::Log;
use crate::output::Leased;

/// A batch acknowledgement has a bit for each offset from a response's first.
const MAX_OFFSET_SPREAD: u64 = 4096;

/// Offsets, each with how often it was delivered before.
pub(super) type Taken = Vec<(QueueOffset, u32)>;

pub(crate) struct Selection<F> {
    pub leased: Leased,
    pub extents: Vec<Extent<F>>,
    pub messages: usize,
    pub is_full: bool,
    /// It has stopped at a batch, which it may not convert in this attempt.
    pub awaits_conversion: bool,
    may_convert: bool,
    /// The effort so far, in messages examined.
    pub work: usize,
    filter_work: usize,
    max_bytes: usize,
    now: Now,
    scratch: Vec<u8>,
}

impl<F: DiskFile> Selection<F> {
    pub(super) fn new(max_bytes: usize, may_convert: bool, now: Now) -> Self {
        Self {
            leased: Leased { leased_at: now.unix_millis, ..Leased::default() },
            extents: Vec::new(),
            messages: 0,
            is_full: false,
            awaits_conversion: false,
            may_convert,
            work: 0,
            filter_work: 0,
            max_bytes,
            now,
            scratch: Vec::new(),
        }
    }

    /// Takes retries, or up to `room` new messages. Unless the request is ordered they take turns,
    /// or one message that is never acknowledged could be all that a slow consumer ever gets.
    pub(super) fn take<D: Disk<File = F>>(
        &mut self,
        (log, converter): (&mut Log<D>, &mut Converter),
        table: &mut LeaseTable,
        (scan, number): (&mut LeaseScan, u32),
        room: usize,
    ) -> Result<Taken, Miss<F>> {
        let (is_ordered, attempt) = (scan.request.is_ordered, scan.request.attempt);
        let is_anothers = |(_, lease): (_, &Lease)| {
            lease.expires_at > self.now.unix_millis && (attempt == 0 || lease.attempt != attempt)
        };
        if is_ordered && table.in_order().any(is_anothers) {
            return Ok(Taken::new());
        }
        let retries_first = is_ordered || !table.last_took_retries;
        for takes_retries in [retries_first, !retries_first] {
            let taken = match takes_retries {
                _ if self.is_full => break,
                true => self.take_again((log, converter), table, (scan, number))?,
                false if room == 0 || is_ordered && table.len() > 0 => continue,
                false => self.take_new((log, converter), room, table, (scan, number))?,
            };
            if !taken.is_empty() {
                table.last_took_retries = takes_retries;
                return Ok(taken);
            }
        }
        Ok(Taken::new())
    }

    /// Takes messages whose leases are over. An unordered one goes as a copy, since only the
    /// record itself can tell the consumer how often it has been tried.
    fn take_again<D: Disk<File = F>>(
        &mut self,
        (log, converter): (&mut Log<D>, &mut Converter),
        table: &mut LeaseTable,
        (scan, number): (&mut LeaseScan, u32),
    ) -> Result<Taken, Miss<F>> {
        let (is_ordered, fresh) = (scan.request.is_ordered, self.new_lease(scan));
        let wanted = scan.request.max_messages - self.messages;
        let mut offsets: Vec<_> = match is_ordered {
            true => table.in_order().map(|(offset, _)| offset).take(wanted).collect(),
            false => table.expired(self.now.unix_millis).take(wanted).collect(),
        };
        let longest_waiting = offsets.first().copied().unwrap_or_default();
        offsets.retain(|offset| offset.0.abs_diff(longest_waiting.0) <= MAX_OFFSET_SPREAD);
        offsets.sort_unstable();
        let (Leased { copies, bytes, .. }, mut taken) = (&mut self.leased, Taken::new());
        for offset in offsets {
            let one = Limits { messages: 1, bytes: 0, scanned: 1 };
            let (mut found, start) = (Vec::new(), copies.len());
            let queue = table.key.queue;
            let mut read = log.read(queue.id, offset, one, |_| true, self.now, &mut found);
            if read.as_ref().is_ok_and(|it| it.batch_end.is_some()) {
                self.awaits_conversion = !self.may_convert;
                // Copies precede the extents, so an ordered request gets this one next time.
                if self.awaits_conversion || is_ordered && !self.extents.is_empty() {
                    self.is_full = true;
                    break;
                }
                let named = NamedQueue { topic: &scan.request.topic, number, queue };
                read = converter.read_records(
                    (log, self.now),
                    named,
                    (offset, one, None),
                    copies,
                    drop,
                );
            }
            let len = match read {
                // Retention or damage has taken it.
                Ok(Fetched { messages: 0, .. }) => {
                    table.end(log, offset);
                    scan.has_more = true;
                    continue;
                }
                Ok(fetched) => fetched.bytes,
                Err(miss) => return if taken.is_empty() { Err(miss) } else { Ok(taken) },
            };
            if self.messages > 0 && *bytes + len > self.max_bytes {
                copies.truncate(start);
                self.is_full = true;
                break;
            }
            let old = table.get(offset).expect("it was just listed");
            let is_retry = !old.is_excused && (fresh.attempt == 0 || old.attempt != fresh.attempt);
            let retries = old.retries.saturating_add(is_retry.into());
            if is_ordered {
                *bytes += len;
                self.extents.extend(found);
            } else if let Err(miss) = found.iter().try_for_each(|extent| extent.read_cached(copies))
            {
                return if taken.is_empty() { Err(miss) } else { Ok(taken) };
            } else {
                mark_as_retried(copies, start, retries, old.first_leased_at);
                *bytes += copies.len() - start;
            }
            table.set(
                log,
                offset,
                Lease { retries, first_leased_at: old.first_leased_at, ..fresh },
            );
            self.messages += 1;
            taken.push((offset, retries));
        }
        Ok(taken)
    }

    fn take_new<D: Disk<File = F>>(
        &mut self,
        (log, converter): (&mut Log<D>, &mut Converter),
        room: usize,
        table: &mut LeaseTable,
        (scan, number): (&mut LeaseScan, u32),
    ) -> Result<Taken, Miss<F>> {
        let (queue, filter, extents) =
            (table.key.queue.id, &scan.request.filter, self.extents.len());
        let (bounds, mut taken) = (log.stable_bounds(queue), Taken::new());
        let from = table.next().max(bounds.min);
        let limits = Limits {
            messages: room.min(scan.request.max_messages - self.messages),
            bytes: self.max_bytes.saturating_sub(self.leased.bytes),
            scanned: if from < bounds.next { Filter::SCANNED_OFFSETS } else { 0 },
        };
        let choose = |message: Candidate<'_, F>| {
            self.work += 1;
            let is_wanted = filter.wants(&message, &mut self.filter_work, &mut self.scratch)?;
            taken.extend((is_wanted == Some(true)).then_some((message.offset, 0)));
            Ok(is_wanted)
        };
        let mut fetched =
            log.read_chosen(queue, from, limits, choose, self.now, &mut self.extents)?;
        let copies = self.leased.copies.len();
        if fetched.messages == 0 && fetched.batch_end.is_some() {
            if !self.may_convert {
                (self.awaits_conversion, self.is_full) = (true, true);
                return Ok(Taken::new());
            }
            let named = NamedQueue { topic: &scan.request.topic, number, queue: table.key.queue };
            let (wanted, out) = ((fetched.next, limits, Some(filter)), &mut self.leased.copies);
            fetched = converter
                .read_records((log, self.now), named, wanted, out, |it| taken.push((it, 0)))?;
            self.work += (fetched.next - from) as usize;
        }
        // A read takes one message whatever its size, which only the first selected may do.
        if self.messages > 0 && fetched.bytes > limits.bytes {
            self.extents.truncate(extents);
            self.leased.copies.truncate(copies);
            self.is_full = true;
            return Ok(Taken::new());
        }
        taken.truncate(fetched.messages);
        let (lease, has_moved) = (self.new_lease(scan), fetched.next > table.next());
        taken.iter().for_each(|&(offset, _)| table.set(log, offset, lease));
        if has_moved {
            table.advance(log, fetched.next);
        }
        self.messages += fetched.messages;
        self.leased.bytes += fetched.bytes;
        if fetched.next < bounds.next {
            // Lower priorities must not get ahead of what is left here.
            (scan.has_more, self.is_full) = (true, self.messages > 0);
        }
        Ok(taken)
    }

    fn new_lease(&self, scan: &LeaseScan) -> Lease {
        let now = self.now.unix_millis;
        Lease {
            expires_at: crate::timers::after(now, scan.request.lease_millis),
            first_leased_at: now,
            leased_at: now,
            attempt: scan.request.attempt,
            retries: 0,
            is_excused: false,
        }
    }
}

/// Edits the record that runs from `start`.
fn mark_as_retried(copies: &mut Vec<u8>, start: usize, retries: u32, first_leased_at: i64) {
    if let Ok(times) = Record::parse(&copies[start..]).map(|record| record.reconsume_times()) {
        record::set_reconsume_times(&mut copies[start..], times.saturating_add_unsigned(retries));
        let time = first_leased_at.to_string();
        record::add_property(copies, start, properties::FIRST_POP_TIME, time.as_bytes());
    }
}
