//! Reading a queue from an offset, and waiting at its end.

use std::time::Duration;

use ringmq_store::{Bounds, Candidate, Disk, Fetched, Miss, QueueOffset};

use super::Shard;
use super::query::Step;
use crate::conversion::NamedQueue;
use crate::error::ErrorKind;
use crate::ids::{GroupQueue, QueueRef};
use crate::offsets::Start;
use crate::op::{Op, Query, Read};
use crate::output::{Output, ReadOutcome, ReadResult};
use crate::waiting::Reason;

/// How long a slave keeps a read of an offset that it lacks, so that the client does not spin.
const SLAVE_WAIT: Duration = Duration::from_millis(500);

/// Why there is no message at this offset, if there is none, and where to go on.
fn out_of_range(
    from: Option<QueueOffset>,
    Bounds { min, next: stable }: Bounds,
    end: QueueOffset,
) -> Option<(ReadOutcome, QueueOffset)> {
    match from {
        _ if from < Some(min) => Some((ReadOutcome::BeforeStart, min)),
        _ if from > Some(end) => Some((ReadOutcome::AfterEnd, stable)),
        Some(from) if from >= stable => Some((ReadOutcome::AtEnd, from)),
        _ => None,
    }
}

impl<D: Disk> Shard<D> {
    /// Commits the offset that has come with a read.
    pub(super) fn begin_read(&mut self, queue: QueueRef, read: &mut Read) {
        let (key, log) = (GroupQueue { queue, group: read.group }, self.logs.get(queue.log));
        if read.commit.is_none() {
            return self.offsets.record_read(log, key, read.from.unwrap_or_default(), self.now);
        }
        // During a reset, the offset only shows whether the consumer has to be moved.
        let commit = read.commit.take_if(|_| self.offsets.pending_reset(key).is_none());
        // An offset past the end is from before a power cut, or from a topic since deleted.
        if let Some(offset) = commit.filter(|&it| it <= log.bounds(queue.id).next || log.is_copy())
        {
            // A read's result promises nothing about the offset that came with it.
            let _ = self.commit(key, offset, true);
        }
    }

    /// Where the consumer must go before it is given anything, if anywhere.
    fn redirect(
        &mut self,
        query: &mut Query,
    ) -> Result<Option<(ReadOutcome, QueueOffset)>, Miss<D::File>> {
        let Op::Read(read) = &mut query.op else { unreachable!("only a read is redirected") };
        let (key, mut skipped) = (GroupQueue { queue: query.queue, group: read.group }, None);
        if let Some(from) = read.from.filter(|_| read.checks_start)
            && self.offsets.pending_reset(key).is_none()
        {
            let log = self.logs.get(key.queue.log);
            match self.offsets.check_start(log, key, query.client.id, from)? {
                Start::Accepted => {}
                Start::Commit(offset) => _ = self.commit(key, offset, true),
                Start::WouldSkip(offset) => skipped = Some((ReadOutcome::WouldSkip, offset)),
            }
        }
        // A consumer that has started since the reset is there already, and need not be moved.
        let is_elsewhere = |&offset: &QueueOffset| {
            read.from != Some(offset) || read.commit.is_some_and(|commit| commit != offset)
        };
        // A waiting read may be of a consumer that has since left the queue, so it ends no reset.
        let reset = match query.has_waited {
            true => self.offsets.pending_reset(key),
            false => {
                self.offsets.take_reset(self.logs.get(key.queue.log), key).filter(is_elsewhere)
            }
        };
        (read.commit, read.checks_start) = (None, false);
        Ok(reset.map(|offset| (ReadOutcome::Reset, offset)).or(skipped))
    }

    pub(super) fn try_read(&mut self, query: &mut Query) -> Result<Step, Miss<D::File>> {
        // A dropped queue looks empty, which would send its consumers back to the start.
        if self.logs.get(query.queue.log).is_dropped(query.queue.id) {
            return Ok(Step::Failed(ErrorKind::UnknownTopic.because("the topic has been deleted")));
        }
        let (redirect, queue, now) = (self.redirect(query)?, query.queue, self.now);
        let Op::Read(read) = &mut query.op else { unreachable!("it has just been redirected") };
        let (log, from) = (self.logs.get(queue.log), read.from.unwrap_or_default());
        let (bounds, end) = (log.stable_bounds(queue.id), log.bounds(queue.id).next);
        let mut converted = Vec::new();
        let (mut outcome, mut fetched) = match redirect.or(out_of_range(read.from, bounds, end)) {
            Some((outcome, next)) => {
                (outcome, Fetched { next, messages: 0, bytes: 0, batch_end: None })
            }
            None => {
                let admitted = read.quota.as_ref().map(|it| it.admit(now.instant, self.is_serving));
                if let Some(Err(throttled)) = admitted {
                    // By its next attempt it may be of a consumer that has left the queue.
                    query.has_waited = true;
                    return Ok(throttled.into());
                }
                let (mut spent, extents) = (0, &mut self.scratch.extents);
                let choose = |message: Candidate<'_, D::File>| {
                    read.filter.wants(&message, &mut spent, &mut self.scratch.record)
                };
                let mut fetched =
                    log.read_chosen(queue.id, from, read.limits, choose, now, extents)?;
                if fetched.messages == 0 && fetched.batch_end.is_some() {
                    if !self.is_filtering {
                        return Ok(Step::Wait(Reason::Filter));
                    }
                    let named = NamedQueue { topic: &read.topic.0, number: read.topic.1, queue };
                    let wanted = (fetched.next, read.limits, Some(&read.filter));
                    fetched = self.converter.read_records(
                        (log, now),
                        named,
                        wanted,
                        &mut converted,
                        drop,
                    )?;
                }
                match fetched {
                    fetched @ Fetched { messages: 0, .. } => (ReadOutcome::NoneMatched, fetched),
                    fetched => (ReadOutcome::Found, fetched),
                }
            }
        };

        // A slave may merely be behind, and a client commits the offset that a move gives it.
        let is_inconclusive = outcome.is_out_of_place() && log.is_copy();
        if is_inconclusive {
            fetched.next = from;
        }
        if let Some(until) = read.wait_until.filter(|&it| now.instant < it && self.is_serving) {
            // A read that is already waiting is not answered for messages with other tags.
            let is_passed_over =
                matches!(outcome, ReadOutcome::NoneMatched | ReadOutcome::WouldSkip)
                    && fetched.next == bounds.next;
            if is_inconclusive {
                let until = *read.wait_until.insert(until.min(now.instant + SLAVE_WAIT));
                return Ok(Step::Wait(Reason::Messages(until)));
            }
            if outcome == ReadOutcome::AtEnd || is_passed_over && query.has_waited {
                (read.from, query.has_waited) = (Some(fetched.next), true);
                query.has_skipped |= is_passed_over;
                return Ok(Step::Wait(Reason::Messages(until)));
            }
        }
        if outcome == ReadOutcome::AtEnd && query.has_skipped {
            outcome = ReadOutcome::NoneMatched;
        }

        let Fetched { next, messages, bytes, .. } = fetched;
        let last = next.previous().filter(|_| read.reports_lag && messages > 0);
        let age = last.and_then(|last| log.age(queue.id, last).ok()?);
        let is_lagging = age.is_some_and(|(_, behind)| !self.offsets.is_in_memory(behind));
        let key = GroupQueue { queue, group: read.group };
        self.counters.messages_delivered.add(messages);
        self.counters.empty_reads.add((messages == 0).into());
        self.traffic.count_delivered(key, messages, bytes);
        self.offsets.record_delivery(key, next, now);
        read.quota.iter().for_each(|quota| quota.charge(messages, bytes, now.instant));
        let result =
            ReadResult { outcome, next, bounds, messages, bytes, is_inconclusive, is_lagging };
        let output = if converted.is_empty() {
            Output::Read(result)
        } else {
            Output::Converted((result, converted).into())
        };
        self.outbox.complete_with(query.to, Ok(output), self.scratch.extents.drain(..));
        Ok(Step::Answered)
    }
}
