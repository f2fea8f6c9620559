//! A pop's visit to one log: taking messages from its queues, and lending them.

use ringmq_protocol::code::response;
use ringmq_protocol::pop::Listing;
use ringmq_protocol::{Record, properties, record};
use ringmq_reactor::File;
use ringmq_store::{Candidate, Extent, Limits, Miss, Refusal};

use super::leases::{Lease, Leases};
use super::tour::{Stop, Survey};
use super::{Pop, Pops};
use crate::catalog::Place;
use crate::mail::{Caller, Waiter};
use crate::rejection::Rejection;
use crate::worker::Worker;
use crate::worker::consume::SCANNED_OFFSETS;
use crate::worker::post::Post;
use crate::worker::query::Progress;

/// Leases are in memory, and in every checkpoint.
const MAX_LEASES_IN_THREAD: usize = 500_000;
const MAX_UNSENT_BYTES: usize = 16 << 20;
/// How soon a pop that one of those limits has held back looks again.
const LIMIT_CHECK_MILLIS: i64 = 100;
/// A batch acknowledgement has a bit for each offset from a response's first.
const MAX_OFFSET_SPREAD: u64 = 4096;

/// An answer that goes out once the leases that it tells of are stored.
pub(crate) struct Loan {
    pub(super) caller: Caller,
    pub(super) frame: Vec<u8>,
    pub(super) extents: Vec<Extent<File>>,
}

/// What a visit has taken so far. The body is `copies`, then `extents`.
#[derive(Default)]
struct Haul {
    listing: Listing,
    copies: Vec<u8>,
    extents: Vec<Extent<File>>,
    messages: usize,
    bytes: usize,
    is_full: bool,
    /// Messages in the queues visited that nobody has popped.
    rest: u64,
    filter_work: usize,
}

/// Offsets, each with how often it was delivered before.
type Taken = Vec<(u64, u32)>;

impl Worker {
    pub(in crate::worker) fn visit(
        &mut self,
        caller: Caller,
        place: Place,
        pop: &mut Pop,
    ) -> Result<Progress, Miss<File>> {
        let now = self.now.unix_millis;
        if pop.is_waiting {
            self.post.reply(caller, |out| pop.write_empty(out, caller.head, now));
            self.tidy(pop.room);
            return Ok(Progress::Answered);
        }
        if let Err(refusal) = self.logs.get(place.log).takes_notes() {
            return Ok(Progress::Rejected(refusal.into()));
        }
        let mut haul = Haul::default();
        while let Some(stop) =
            pop.stop().filter(|stop| stop.place.log == place.log && !haul.is_full)
        {
            match self.take_from(stop, caller, pop, &mut haul) {
                Ok(Ok(())) => pop.step += 1,
                _ if haul.messages > 0 => break,
                Ok(Err(rejection)) => return Ok(Progress::Rejected(rejection)),
                Err(miss) => return Err(miss),
            }
        }
        if haul.messages == 0 {
            return Ok(Progress::Onward);
        }
        let (mut frame, head) = (Vec::new(), caller.head.response(response::SUCCESS));
        let mut writer =
            pop.receipt(now).begin_response(&mut frame, head, Some("FOUND"), pop.invisible_millis);
        haul.listing.write(&mut writer, pop.is_ordered);
        writer.number("restNum", haul.rest).finish_before_body(haul.bytes);
        frame.extend(haul.copies);
        self.counters().messages_pulled.add(haul.messages);
        self.lend(place, Loan { caller, frame, extents: haul.extents });
        Ok(Progress::Answered)
    }

    pub(super) fn lend(&mut self, place: Place, loan: Loan) {
        self.pops.unsent_bytes += loan.frame.len();
        self.logs.get(place.log).after_notes(Waiter::Loan(Box::new(loan)));
    }

    fn take_from(
        &mut self,
        stop: Stop,
        caller: Caller,
        pop: &mut Pop,
        haul: &mut Haul,
    ) -> Result<Result<(), Rejection>, Miss<File>> {
        let (key, now) = ((stop.place, pop.group), self.now.unix_millis);
        if !self.pops.queues.contains_key(&key) {
            if let Err(rejection) = self.room_for_cursor(stop.place, pop.group) {
                return Ok(Err(rejection));
            }
            self.start_popping(stop, pop)?;
            if pop.survey == Survey::NotNeeded && pop.takes_any_queue() && haul.messages == 0 {
                pop.survey = Survey::UnderWay;
            }
        }
        if pop.survey == Survey::UnderWay {
            return Ok(Ok(()));
        }
        self.forget_reset(stop.place, pop.group);
        let mut leases = self.pops.queues.remove(&key).expect("it was just started");
        let had = leases.len();
        let is_limited = had >= self.shared.config.pop_in_flight_limit()
            || self.pops.leases >= MAX_LEASES_IN_THREAD
            || self.pops.unsent_bytes >= MAX_UNSENT_BYTES;
        let is_blocked = pop.is_ordered
            && leases.in_order().any(|(_, lease)| {
                lease.visible_at > now && (pop.attempt == 0 || lease.attempt != pop.attempt)
            });
        let mut taken = Ok(Taken::new());
        if !is_blocked && self.pops.unsent_bytes < MAX_UNSENT_BYTES {
            taken = self.take_again(stop.place, &mut leases, pop, haul);
        }
        let waits_for_acks = pop.is_ordered && leases.len() > 0;
        if taken.as_ref().is_ok_and(Vec::is_empty)
            && !(waits_for_acks || is_limited || haul.is_full)
        {
            taken = self.take_new(stop.place, &mut leases, pop, haul);
        }
        let log = self.logs.get(stop.place.log);
        log.set_cursor(stop.place.queue, pop.group, leases.floor(), self.now);
        haul.rest += log.bounds(stop.place.queue).next.saturating_sub(leases.next());
        let alarm =
            if is_limited { Some(now + LIMIT_CHECK_MILLIS) } else { leases.next_expiry(now) };
        self.pops.leases = self.pops.leases + leases.len() - had;
        self.pops.queues.insert(key, leases);

        let taken = taken?;
        haul.listing.add(stop.is_resent, stop.number, &taken);
        haul.is_full |= haul.messages >= pop.max_messages;
        if haul.messages == 0 {
            self.pops.watch(key, (caller.peer.thread, pop.room), alarm);
        } else if !taken.is_empty() {
            // Those who wait have set their alarms without these leases.
            self.ring_watchers(key);
        }
        Ok(Ok(()))
    }

    /// A group starts at its offset, if it has one, and otherwise as in RocketMQ.
    fn start_popping(
        &mut self,
        Stop { place, is_resent, .. }: Stop,
        pop: &Pop,
    ) -> Result<(), Miss<File>> {
        let log = self.logs.get(place.log);
        let bounds = log.bounds(place.queue);
        let is_young = |(_, behind): (i64, u64)| {
            self.shared.config.init_pop_offset_by_check_msg_in_mem
                && behind <= self.shared.in_memory_bytes
        };
        let start = match log.cursor(place.queue, pop.group) {
            Some(offset) => offset,
            None if pop.starts_at_first || is_resent => bounds.min,
            None if log.age(place.queue, 0)?.is_some_and(is_young) => 0,
            None => bounds.next.saturating_sub(1),
        };
        let start = start.clamp(bounds.min, bounds.next);
        let mut leases = Leases::new(place.queue, pop.group, start);
        leases.advance(start, log);
        log.set_cursor(place.queue, pop.group, start, self.now);
        self.pops.queues.insert((place, pop.group), leases);
        Ok(())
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
            let read = log.read(place.queue, offset, one, |_| true, self.now, &mut found);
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
        let from = leases.next().max(bounds.min);
        let limit = self.shared.config.max_transfer_bytes_on_message_in_memory;
        let limits =
            Limits { messages, bytes: limit.saturating_sub(haul.bytes), scanned: SCANNED_OFFSETS };
        let choose = |message: Candidate<'_, File>| {
            let is_wanted = pop.filter.wants(&message, &mut haul.filter_work, &mut self.scratch)?;
            taken.extend((is_wanted == Some(true)).then_some((message.offset, 0)));
            Ok(is_wanted)
        };
        let fetched =
            log.read_chosen(place.queue, from, limits, choose, self.now, &mut haul.extents)?;
        // A read takes one message whatever its size, which only the first of a response may do.
        if haul.messages > 0 && fetched.bytes > limits.bytes {
            haul.extents.truncate(extents);
            haul.is_full = true;
            return Ok(Taken::new());
        }
        taken.truncate(fetched.messages);
        let lease = lease_for(pop, self.now.unix_millis);
        let has_moved = fetched.next > leases.next();
        taken.iter().for_each(|&(offset, _)| leases.lend(offset, lease, log));
        if has_moved {
            leases.advance(fetched.next, log);
        }
        (haul.messages, haul.bytes) =
            (haul.messages + fetched.messages, haul.bytes + fetched.bytes);
        if fetched.next < bounds.next {
            // Lower priorities must not get ahead of what is left here.
            (pop.has_more, haul.is_full) = (true, haul.messages > 0);
        }
        Ok(taken)
    }
}

impl Loan {
    /// The leases are stored, or never will be.
    pub(in crate::worker) fn settle(
        self,
        outcome: Result<(), Refusal>,
        pops: &mut Pops,
        post: &mut Post,
    ) {
        let Self { caller, frame, mut extents } = self;
        pops.unsent_bytes -= frame.len();
        match outcome {
            Ok(()) => post.reply_with_stored(caller, |out| out.extend(frame), &mut extents),
            Err(refusal) => post.reject(caller, &refusal.into()),
        }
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

/// Edits the record that runs from `start`. A damaged one goes out as it is.
fn mark_as_retried(copies: &mut Vec<u8>, start: usize, retries: u32, first_popped: i64) {
    if let Ok(times) = Record::parse(&copies[start..]).map(|record| record.reconsume_times()) {
        record::set_reconsume_times(&mut copies[start..], times.saturating_add_unsigned(retries));
        let time = first_popped.to_string();
        record::add_property(copies, start, properties::FIRST_POP_TIME, time.as_bytes());
    }
}
