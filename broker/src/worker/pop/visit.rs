//! A pop's visit to one log: which of its queues may give messages, and the answer.

use ringmq_reactor::File;
use ringmq_remoting::code::response;
use ringmq_store::{AppendError, Extent, Fetched, Miss};

use super::haul::{Haul, Taken};
use super::leases::Leases;
use super::tour::{Stop, Survey};
use super::{Pop, Pops};
use crate::catalog::Place;
use crate::mail::{Caller, Waiter};
use crate::notes::skips;
use crate::rejection::Rejection;
use crate::worker::Worker;
use crate::worker::post::Post;
use crate::worker::query::Progress;

/// Leases are in memory, and in every checkpoint.
const MAX_LEASES_IN_THREAD: usize = 600_000;
/// Past this, a queue gets more only while it has [`FEW_LEASES`], so that groups that never
/// acknowledge do not stop the others.
const MANY_LEASES_IN_THREAD: usize = 500_000;
const FEW_LEASES: usize = 32;
const MAX_UNSENT_BYTES: usize = 16 << 20;
/// How soon a pop that one of those limits has held back looks again.
const LIMIT_CHECK_MILLIS: i64 = 100;
/// In messages examined. Past it, the tour goes on in the next turn of the loop.
const WORK_IN_VISIT: usize = 2048;
const QUEUE_WORK: usize = 32;

/// An answer that goes out once the leases that it tells of are stored.
pub(crate) struct Loan {
    pub(super) caller: Caller,
    pub(super) frame: Vec<u8>,
    pub(super) extents: Vec<Extent<File>>,
}

impl Worker {
    pub(in crate::worker) fn visit(
        &mut self,
        caller: Caller,
        place: Place,
        pop: &mut Pop,
    ) -> Result<Progress, Miss<File>> {
        let now = self.now.unix_millis;
        if pop.is_waiting {
            pop.answer_empty(caller, &mut self.post, now);
            self.tidy(pop.room);
            return Ok(Progress::Answered);
        }
        if let Err(refusal) = self.logs.get(place.log).check_writable() {
            return Ok(Progress::Rejected(refusal.into()));
        }
        if let Some(progress) = self.withhold_pop(place, pop) {
            return Ok(progress);
        }
        let mut haul = Haul::default();
        while let Some(stop) =
            pop.stop().filter(|stop| stop.place.log == place.log && !haul.is_full)
            && haul.work < WORK_IN_VISIT
        {
            haul.work += QUEUE_WORK;
            match self.take_from(stop, caller, pop, &mut haul) {
                Ok(Ok(())) => pop.step += 1,
                _ if haul.messages > 0 => break,
                Ok(Err(rejection)) => return Ok(Progress::Rejected(rejection)),
                // Damage in one queue must not hold up the others.
                Err(Miss::Damaged(frames)) => (pop.damage, pop.step) = (Some(frames), pop.step + 1),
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
        if let Some(ration) = &pop.ration {
            self.count_delivery(ration, haul.messages, haul.bytes);
        }
        self.counters().messages_pulled.add(haul.messages);
        self.lend(place, Loan { caller, frame, extents: haul.extents });
        Ok(Progress::Answered)
    }

    fn withhold_pop(&self, place: Place, pop: &mut Pop) -> Option<Progress> {
        let ration = pop.ration.as_ref()?;
        // A new group's start must not wait, or it would skip what is sent meanwhile.
        if pop.survey == Survey::UnderWay || !self.pops.queues.contains_key(&(place, pop.group)) {
            return None;
        }
        let progress = self.withhold(ration);
        if std::mem::replace(&mut pop.was_withheld, progress.is_some()) && progress.is_none() {
            // Its consumer may have gone, which only the lobby knows.
            (pop.step, pop.has_more) = (usize::MAX, true);
            return Some(Progress::Onward);
        }
        progress
    }

    pub(super) fn lend(&mut self, place: Place, loan: Loan) {
        self.pops.unsent_bytes += loan.frame.len();
        self.logs.get(place.log).after_metadata(Waiter::Loan(Box::new(loan)));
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
            // Starting over in a queue that has just been deleted would repeat its messages.
            let exists = pop.topic_in(self.catalog.load()).map(drop);
            if let Err(rejection) = exists.and(self.room_for_cursor(stop.place, pop.group)) {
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
        let (had, log) = (leases.len(), self.logs.get(stop.place.log));
        let bounds = log.bounds(stop.place.queue);
        leases.end_below(bounds.min.0, log);
        let is_limited = leases.len() >= self.shared.config.pop_in_flight_limit()
            || self.pops.leases >= MANY_LEASES_IN_THREAD && leases.len() >= FEW_LEASES
            || self.pops.leases >= MAX_LEASES_IN_THREAD
            || self.pops.unsent_bytes >= MAX_UNSENT_BYTES;
        let hauled = (haul.messages, haul.bytes);
        let taken = match self.pops.unsent_bytes < MAX_UNSENT_BYTES {
            true => self.take_some(stop.place, &mut leases, pop, haul, is_limited),
            false => Ok(Taken::new()),
        };
        if haul.messages > hauled.0 {
            let (messages, bytes) = (haul.messages - hauled.0, haul.bytes - hauled.1);
            self.traffic.deliver(
                key,
                Fetched { next: ringmq_store::QueueOffset(leases.next()), messages, bytes },
                self.now,
            );
            self.traffic.progress(key, self.now);
        }
        let log = self.logs.get(stop.place.log);
        log.commit_offset(
            stop.place.queue,
            pop.group,
            ringmq_store::QueueOffset(leases.floor()),
            self.now,
        );
        haul.rest += bounds.next.0.saturating_sub(leases.next());
        let has_left_some = bounds.next.0 > leases.next() || leases.expired(now).next().is_some();
        let alarm =
            if is_limited { Some(now + LIMIT_CHECK_MILLIS) } else { leases.next_expiry(now) };
        self.pops.leases = self.pops.leases + leases.len() - had;
        self.pops.queues.insert(key, leases);

        let taken = taken?;
        haul.listing.add(stop.is_resent, stop.number, &taken);
        haul.is_full |= haul.messages >= pop.max_messages
            || pop.goes_by_priority() && has_left_some && !taken.is_empty();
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
        let start = match log.committed_offset(place.queue, pop.group).map(|it| it.0) {
            Some(offset) => offset,
            None if pop.starts_at_first || is_resent => bounds.min.0,
            None if log.age(place.queue, ringmq_store::QueueOffset(0))?.is_some_and(is_young) => 0,
            None => bounds.next.0.saturating_sub(1),
        };
        let start = start.clamp(bounds.min.0, bounds.next.0);
        if log.committed_offset(place.queue, pop.group).map(|it| it.0).is_none() {
            skips::note_move(log, place.queue, pop.group, start);
        }
        let mut leases = Leases::new(place.queue, pop.group, start);
        leases.advance(start, log);
        log.commit_offset(place.queue, pop.group, ringmq_store::QueueOffset(start), self.now);
        self.pops.queues.insert((place, pop.group), leases);
        Ok(())
    }
}

impl Loan {
    /// The leases are stored, or never will be.
    pub(in crate::worker) fn settle(
        self,
        outcome: Result<(), AppendError>,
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
