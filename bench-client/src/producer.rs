//! One producer's connection to one broker: what to send when, and what came of it.
//!
//! At a fixed rate, latency counts from when a send was due. Sends that fell
//! due within the window are still made after it, so a stall at the very end
//! shows like any other.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use crate::Options;
use crate::check::Receipts;
use crate::clock::{Nanos, nanos};
use crate::histogram::Recorder;
use crate::pace::Pace;
use crate::payload::Stamp;
use crate::phase::Phase;
use crate::tally::Tally;

/// One request's worth of messages, given by the stamp of the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Batch {
    pub first: Stamp,
    pub count: u64,
}

impl Batch {
    pub fn stamps(self) -> impl Iterator<Item = Stamp> {
        self.sequences().map(move |sequence| Stamp { sequence, ..self.first })
    }

    fn sequences(self) -> Range<u64> {
        self.first.sequence..self.first.sequence + self.count
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Send(Batch),
    At(Nanos),
    /// Nothing until an answer comes, if then.
    Wait,
}

pub(crate) enum Answer<'a> {
    Acknowledged {
        first_offset: u64,
    },
    /// A half message is acknowledged. It gets its offset with the commit, which has no answer.
    Prepared,
    /// `stored` if the broker kept the messages all the same, less safely than it should.
    Refused {
        code: i32,
        remark: &'a str,
        stored: bool,
    },
}

pub(crate) struct Producer {
    pub id: u32,
    pub queues: Range<u32>,
    /// The broker's answers for each of `queues`; empty if no consumer will check them.
    pub receipts: Vec<Receipts>,
    pub tally: Tally,
    /// How long sends waited for the generator itself, at a fixed rate.
    pub lateness: Recorder,
    /// The queues whose latency is recorded.
    pub timed_queues: Range<u32>,
    batch: u64,
    pace: Option<Pace>,
    /// Messages still to send.
    remaining: u64,
    window: Range<Nanos>,
    stop_at: Nanos,
    timeout: Nanos,
    next_sequences: Vec<u64>,
    next_queue: usize,
    requests: u64,
    in_flight: usize,
    max_in_flight: usize,
    silent_since: Nanos,
    /// The time until which the broker held sends back, which is not the generator's lateness.
    held_until: Nanos,
    published_refusals: u64,
}

impl Producer {
    /// `sender` numbers this connection among all `senders` of the producers.
    pub fn new(
        options: &Options,
        id: u32,
        queues: Range<u32>,
        (sender, senders): (u64, u64),
        window: Range<Nanos>,
    ) -> Self {
        let batch = options.batch as u64;
        let pace = options.rate.map(|messages_per_second| Pace {
            messages_per_second,
            batch,
            sender,
            senders,
        });
        let (remaining, stop_at) = match (options.backlog, pace) {
            (Some(all), _) => (all / senders + u64::from(sender < all % senders), Nanos::MAX),
            (None, Some(pace)) => (
                pace.due_before(window.end).saturating_mul(batch),
                window.end + nanos(options.duration.min(options.timeout)),
            ),
            (None, None) => (u64::MAX, window.end),
        };
        let checked = if options.consumers > 0 { queues.len() } else { 0 };
        Self {
            id,
            timed_queues: queues.clone(),
            receipts: vec![Receipts::default(); checked],
            tally: Tally::default(),
            lateness: Recorder::default(),
            batch,
            pace,
            remaining,
            window,
            stop_at,
            timeout: nanos(options.timeout),
            next_sequences: vec![0; queues.len()],
            next_queue: id as usize * queues.len() / options.producers,
            queues,
            requests: 0,
            in_flight: 0,
            max_in_flight: options.in_flight,
            silent_since: 0,
            held_until: 0,
            published_refusals: 0,
        }
    }

    pub fn next(&mut self, now: Nanos) -> Next {
        if !self.has_more(now) || self.in_flight == self.max_in_flight {
            return Next::Wait;
        }
        let due = self.pace.map_or(now, |pace| pace.due(self.requests));
        if due > now {
            return Next::At(due);
        }
        if self.pace.is_some() && self.window.contains(&due) {
            self.lateness.record(now.saturating_sub(due.max(self.held_until)));
        }
        if self.in_flight == 0 {
            self.silent_since = now;
        }
        let count = self.batch.min(self.remaining);
        let index = self.next_queue;
        let first = Stamp {
            producer: self.id,
            queue: self.queues.start + index as u32,
            sequence: self.next_sequences[index],
            due,
        };
        self.next_sequences[index] += count;
        self.next_queue = (index + 1) % self.next_sequences.len();
        self.remaining -= count;
        self.requests += 1;
        self.in_flight += 1;
        Next::Send(Batch { first, count })
    }

    /// The connection has taken all that it was given.
    pub fn on_written(&mut self, now: Nanos) {
        self.held_until = now;
    }

    /// A one-way send counts as soon as it is made, and has no latency.
    pub fn on_one_way(&mut self, batch: Batch, now: Nanos) {
        self.in_flight -= 1;
        self.tally.count(batch.count, self.window.contains(&now));
    }

    pub fn on_answer(&mut self, batch: Batch, answer: Answer<'_>, now: Nanos) -> Result<()> {
        if self.in_flight == self.max_in_flight {
            self.held_until = now;
        }
        self.in_flight -= 1;
        self.silent_since = now;
        let receipts = self.receipts.get_mut((batch.first.queue - self.queues.start) as usize);
        match answer {
            Answer::Acknowledged { .. } | Answer::Prepared => {
                self.tally.count(batch.count, self.window.contains(&now));
                let Stamp { due, queue, .. } = batch.first;
                if self.window.contains(&due) && self.timed_queues.contains(&queue) {
                    self.tally.record(now.saturating_sub(due));
                }
                if let Some(receipts) = receipts {
                    receipts.acknowledged.insert(batch.sequences())?;
                    if let Answer::Acknowledged { first_offset } = answer {
                        let end_offset = first_offset.saturating_add(batch.count);
                        receipts.end_offset = receipts.end_offset.max(end_offset);
                    }
                }
            }
            Answer::Refused { code, remark, stored } => {
                self.tally.refuse(code, batch.count, remark);
                if let (Some(receipts), false) = (receipts, stored) {
                    receipts.refused.insert(batch.sequences())?;
                }
            }
        }
        Ok(())
    }

    /// Publishes the counts, and says whether all is sent and answered.
    pub fn tick(&mut self, phase: &Phase) -> Result<bool> {
        self.tally.publish(&phase.sent);
        let refusals = self.tally.refused_count();
        phase.refused.fetch_add(refusals - self.published_refusals, Relaxed);
        self.published_refusals = refusals;
        self.is_done(phase.clock.now())
    }

    fn is_done(&self, now: Nanos) -> Result<bool> {
        ensure!(
            self.in_flight == 0 || now.saturating_sub(self.silent_since) < self.timeout,
            "{} sends got no answer within --timeout",
            self.in_flight
        );
        Ok(self.in_flight == 0 && !self.has_more(now))
    }

    /// Messages on the timetable that were never sent.
    pub fn unsent(&self) -> u64 {
        self.pace.map_or(0, |_| self.remaining)
    }

    fn has_more(&self, now: Nanos) -> bool {
        self.remaining > 0 && now < self.stop_at
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::clock::{MILLISECOND as MS, SECOND};

    const OK: Answer<'_> = Answer::Acknowledged { first_offset: 0 };

    /// A second at 1000 messages per second, one at a time.
    fn paced() -> Producer {
        let options = Options {
            rate: Some(1000),
            in_flight: 1,
            duration: Duration::from_secs(1),
            ..Options::default()
        };
        Producer::new(&options, 0, 0..4, (0, 1), 0..SECOND)
    }

    /// Runs on a virtual clock; `answered` maps the time of a send to that of its answer.
    fn drive(producer: &mut Producer, oversleep: Nanos, answered: impl Fn(Nanos) -> Nanos) {
        let mut now = 0;
        while !producer.is_done(now).unwrap() {
            match producer.next(now) {
                Next::At(due) => now = due + oversleep,
                Next::Send(batch) => {
                    now = answered(now);
                    producer.on_answer(batch, OK, now).unwrap();
                }
                Next::Wait => panic!("nothing is in flight"),
            }
        }
    }

    fn millis(delays: &Recorder) -> [u64; 3] {
        let summary = delays.summary().unwrap();
        [summary.p50, summary.p90, summary.max].map(|micros| (micros / 1000.0).round() as u64)
    }

    #[test]
    fn a_stall_is_charged_to_every_send_that_fell_due_in_it() {
        // In the middle of the window, and across its end.
        for (stall, p90) in [(300 * MS..700 * MS, 300), (800 * MS..1200 * MS, 300)] {
            let mut producer = paced();
            drive(&mut producer, 0, |at| if stall.contains(&at) { stall.end } else { at });
            assert_eq!(millis(&producer.tally.latency), [0, p90, 400]);
            assert_eq!(millis(&producer.lateness), [0, 0, 0]);
            assert_eq!((producer.tally.total, producer.unsent()), (1000, 0));
        }
    }

    #[test]
    fn oversleeping_is_the_generators_fault() {
        let mut producer = paced();
        drive(&mut producer, 5 * MS, |at| at);
        assert_eq!(millis(&producer.lateness)[2], 5);
    }

    #[test]
    fn a_slow_broker_shows_as_throughput_and_as_unsent_messages() {
        let mut producer = paced();
        drive(&mut producer, 0, |at| at + 10 * MS);
        assert_eq!((producer.tally.measured, producer.unsent()), (99, 800));
    }

    #[test]
    fn warm_up_and_refusals_are_not_throughput() {
        let options = Options { batch: 10, in_flight: 3, ..Options::default() };
        let mut producer = Producer::new(&options, 0, 0..2, (0, 1), SECOND..2 * SECOND);
        let [a, b, c] = [0; 3].map(|now| match producer.next(now) {
            Next::Send(batch) => batch,
            other => panic!("{other:?}"),
        });
        assert_eq!(producer.next(0), Next::Wait);
        let positions = [a, b, c].map(|batch| (batch.first.queue, batch.first.sequence));
        assert_eq!(positions, [(0, 0), (1, 0), (0, 10)]);
        assert!(producer.is_done(31 * SECOND).is_err());

        let busy = Answer::Refused { code: 2, remark: "busy", stored: false };
        producer.on_answer(a, OK, MS).unwrap();
        producer.on_answer(b, busy, SECOND).unwrap();
        producer.on_answer(c, OK, SECOND).unwrap();
        assert_eq!((producer.tally.measured, producer.tally.total), (10, 20));
        assert_eq!(producer.tally.refused[&2].count, 10);
        assert!(producer.tally.latency.summary().is_none());
    }

    #[test]
    fn a_backlog_is_split_exactly() {
        let options = Options { backlog: Some(1001), batch: 100, ..Options::default() };
        let totals = [0, 1, 2].map(|sender| {
            let mut producer = Producer::new(&options, 0, 0..2, (sender, 3), 0..0);
            drive(&mut producer, 0, |at| at + MS);
            producer.tally.total
        });
        assert_eq!(totals, [334, 334, 333]);
    }
}
