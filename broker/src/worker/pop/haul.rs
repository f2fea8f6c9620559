//! Filling a pop's answer from one queue, and lending what goes into it.

use ringmq_reactor::File;
use ringmq_records::{Record, properties, record};
use ringmq_remoting::pop::Listing;
use ringmq_store::{Candidate, Extent, Limits, Miss};

use super::Pop;
use super::leases::{Lease, Leases};
use crate::catalog::Place;
use crate::worker::Worker;
use crate::worker::consume::SCANNED_OFFSETS;

/// A batch acknowledgement has a bit for each offset from a response's first.
const MAX_OFFSET_SPREAD: u64 = 4096;

/// What a visit has taken so far. The body is `copies`, then `extents`.
#[derive(Default)]
pub(super) struct Haul {
    pub listing: Listing,
    pub copies: Vec<u8>,
    pub extents: Vec<Extent<File>>,
    pub messages: usize,
    pub bytes: usize,
    pub is_full: bool,
    /// Messages in the queues visited that nobody has popped.
    pub rest: u64,
    /// In messages examined.
    pub work: usize,
    filter_work: usize,
}

/// Offsets, each with how often it was delivered before.
pub(super) type Taken = Vec<(u64, u32)>;

impl Worker {
    /// Takes retries or new messages. Unless the pop is ordered they take turns, or one message
    /// that is never acknowledged could be all that a slow consumer ever gets.
    pub(super) fn take_some(
        &mut self,
        place: Place,
        leases: &mut Leases,
        pop: &mut Pop,
        haul: &mut Haul,
        is_limited: bool,
    ) -> Result<Taken, Miss<File>> {
        let now = self.now.unix_millis;
        let is_anothers = |(_, lease): (u64, &Lease)| {
            lease.visible_at > now && (pop.attempt == 0 || lease.attempt != pop.attempt)
        };
        if pop.is_ordered && leases.in_order().any(is_anothers) {
            return Ok(Taken::new());
        }
        let retries_first = pop.is_ordered || !leases.last_took_retries;
        for takes_retries in [retries_first, !retries_first] {
            let taken = match takes_retries {
                _ if haul.is_full => break,
                true => self.take_again(place, leases, pop, haul)?,
                false if is_limited || pop.is_ordered && leases.len() > 0 => continue,
                false => self.take_new(place, leases, pop, haul)?,
            };
            if !taken.is_empty() {
                leases.last_took_retries = takes_retries;
                return Ok(taken);
            }
        }
        Ok(Taken::new())
    }

    /// Lends messages whose leases are over. An unordered one goes as a copy, since only the
    /// record itself can tell the consumer how often it has been tried.
    fn take_again(
        &mut self,
        place: Place,
        leases: &mut Leases,
        pop: &mut Pop,
        haul: &mut Haul,
    ) -> Result<Taken, Miss<File>> {
        let (now, wanted) = (self.now.unix_millis, pop.max_messages - haul.messages);
        let mut offsets: Vec<u64> = match pop.is_ordered {
            true => leases.in_order().map(|(offset, _)| offset).take(wanted).collect(),
            false => leases.expired(now).take(wanted).collect(),
        };
        let longest_waiting = offsets.first().copied().unwrap_or(0);
        offsets.retain(|offset| offset.abs_diff(longest_waiting) <= MAX_OFFSET_SPREAD);
        offsets.sort_unstable();
        let (log, mut taken) = (self.logs.get(place.log), Taken::new());
        let limit = self.shared.config.max_transfer_bytes_on_message_in_memory;
        for offset in offsets {
            let one = Limits { messages: 1, bytes: 0, scanned: 1 };
            let (mut found, start) = (Vec::new(), haul.copies.len());
            let read = log.read(
                place.queue,
                ringmq_store::QueueOffset(offset),
                one,
                |_| true,
                self.now,
                &mut found,
            );
            let extent = match read.map(|_| found.pop()) {
                Ok(Some(extent)) => extent,
                // Retention or damage has taken it.
                Ok(None) => {
                    leases.end(offset, log);
                    pop.has_more = true;
                    continue;
                }
                Err(miss) => return if taken.is_empty() { Err(miss) } else { Ok(taken) },
            };
            if haul.messages > 0 && haul.bytes + extent.len > limit {
                haul.is_full = true;
                break;
            }
            let old = leases.get(offset).expect("it was just listed");
            let is_retry = !old.is_excused && (pop.attempt == 0 || old.attempt != pop.attempt);
            let retries = old.retries.saturating_add(is_retry.into());
            if pop.is_ordered {
                haul.bytes += extent.len;
                haul.extents.push(extent);
            } else if let Err(miss) = extent.read_cached(&mut haul.copies) {
                return if taken.is_empty() { Err(miss) } else { Ok(taken) };
            } else {
                mark_as_retried(&mut haul.copies, start, retries, old.first_popped);
                haul.bytes += haul.copies.len() - start;
            }
            leases.lend(
                offset,
                Lease { retries, first_popped: old.first_popped, ..lease_for(pop, now) },
                log,
            );
            haul.messages += 1;
            taken.push((offset, retries));
        }
        Ok(taken)
    }

    fn take_new(
        &mut self,
        place: Place,
        leases: &mut Leases,
        pop: &mut Pop,
        haul: &mut Haul,
    ) -> Result<Taken, Miss<File>> {
        let messages = (pop.max_messages - haul.messages)
            .min(self.shared.config.pop_in_flight_limit() - leases.len());
        let log = self.logs.get(place.log);
        let (bounds, mut taken, extents) =
            (log.bounds(place.queue), Taken::new(), haul.extents.len());
        let from = leases.next().max(bounds.min.0);
        let limit = self.shared.config.max_transfer_bytes_on_message_in_memory;
        let limits =
            Limits { messages, bytes: limit.saturating_sub(haul.bytes), scanned: SCANNED_OFFSETS };
        let choose = |message: Candidate<'_, File>| {
            haul.work += 1;
            let is_wanted = pop.filter.wants(&message, &mut haul.filter_work, &mut self.scratch)?;
            taken.extend((is_wanted == Some(true)).then_some((message.offset.0, 0)));
            Ok(is_wanted)
        };
        let fetched = log.read_chosen(
            place.queue,
            ringmq_store::QueueOffset(from),
            limits,
            choose,
            self.now,
            &mut haul.extents,
        )?;
        // A read takes one message whatever its size, which only the first of a response may do.
        if haul.messages > 0 && fetched.bytes > limits.bytes {
            haul.extents.truncate(extents);
            haul.is_full = true;
            return Ok(Taken::new());
        }
        taken.truncate(fetched.messages);
        let lease = lease_for(pop, self.now.unix_millis);
        let has_moved = fetched.next.0 > leases.next();
        taken.iter().for_each(|&(offset, _)| leases.lend(offset, lease, log));
        if has_moved {
            leases.advance(fetched.next.0, log);
        }
        (haul.messages, haul.bytes) =
            (haul.messages + fetched.messages, haul.bytes + fetched.bytes);
        if fetched.next.0 < bounds.next.0 {
            // Lower priorities must not get ahead of what is left here.
            (pop.has_more, haul.is_full) = (true, haul.messages > 0);
        }
        Ok(taken)
    }
}

fn lease_for(pop: &Pop, now: i64) -> Lease {
    Lease {
        // The clock is read in whole milliseconds, and the message must not return early.
        visible_at: now + pop.invisible_millis + 1,
        first_popped: now,
        popped: now,
        attempt: pop.attempt,
        retries: 0,
        is_excused: false,
    }
}

/// Edits the record that runs from `start`.
fn mark_as_retried(copies: &mut Vec<u8>, start: usize, retries: u32, first_popped: i64) {
    if let Ok(times) = Record::parse(&copies[start..]).map(|record| record.reconsume_times()) {
        record::set_reconsume_times(&mut copies[start..], times.saturating_add_unsigned(retries));
        let time = first_popped.to_string();
        record::add_property(copies, start, properties::FIRST_POP_TIME, time.as_bytes());
    }
}
