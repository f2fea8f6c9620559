//! One consumer's connection to one broker: which queue to pull next, and what arrived.
//!
//! A queue is finished when its offset passes the last acknowledged one, or
//! when the broker has been silent for too long; what is missing then is lost.
//! Transactions have no known offsets, so their queue is finished when all have come.
//! A backlog is pulled again and again until the window ends, each pass checked.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;

use crate::Options;
use crate::check::{Faults, QueueCheck, ReceiptTable};
use crate::clock::{Nanos, nanos};
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::tally::Tally;

struct QueueState {
    queue: u32,
    start_offset: u64,
    offset: u64,
    check: QueueCheck,
    /// The faults of the worst pass, as adding the passes up would count each many times.
    faults: Faults,
    finished: bool,
}

impl QueueState {
    fn end_pass(&mut self, table: &ReceiptTable) {
        self.faults = self.faults.worst(self.check.settle(&table[self.queue as usize]));
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Pull {
    /// Names the queue in the calls that report the pull's outcome.
    pub slot: usize,
    pub queue: u32,
    pub offset: u64,
}

pub(crate) struct Consumer<'a> {
    pub tally: Tally,
    pub last_delivery: Nanos,
    states: Vec<QueueState>,
    to_pull: Vec<usize>,
    to_retry: Vec<usize>,
    payloads: &'a Payloads,
    /// The producers' receipts, set once they have finished.
    table: &'a OnceLock<ReceiptTable>,
    reads_backlog: bool,
    rereads: bool,
    knows_offsets: bool,
    window: Range<Nanos>,
    timeout: Nanos,
    silent_since: Nanos,
}

impl<'a> Consumer<'a> {
    /// `queues` gives each queue with the offset that its next message will get.
    pub fn new(
        options: &Options,
        queues: impl Iterator<Item = (u32, u64)>,
        payloads: &'a Payloads,
        table: &'a OnceLock<ReceiptTable>,
        window: Range<Nanos>,
    ) -> Self {
        let state = |(queue, offset)| QueueState {
            queue,
            start_offset: offset,
            offset,
            check: QueueCheck::new(queue, options.producers),
            faults: Faults::default(),
            finished: false,
        };
        let states: Vec<_> = queues.map(state).collect();
        Self {
            tally: Tally::default(),
            last_delivery: 0,
            to_pull: (0..states.len()).collect(),
            to_retry: Vec::new(),
            states,
            payloads,
            table,
            reads_backlog: options.backlog.is_some(),
            rereads: options.backlog.is_some() && !options.reads_backlog_once(),
            knows_offsets: !options.transactions,
            window,
            timeout: nanos(options.timeout),
            silent_since: 0,
        }
    }

    pub fn queue_count(&self) -> usize {
        self.states.len()
    }

    pub fn faults(&self) -> Faults {
        self.states.iter().fold(Faults::default(), |sum, state| sum.plus(state.faults))
    }

    pub fn next_pull(&mut self) -> Option<Pull> {
        let slot = self.to_pull.pop()?;
        let QueueState { queue, offset, .. } = self.states[slot];
        Some(Pull { slot, queue, offset })
    }

    pub fn on_message(&mut self, slot: usize, body: &[u8], now: Nanos) -> Result<()> {
        let state = &mut self.states[slot];
        if state.finished {
            return Ok(());
        }
        if let Some(stamp) = state.check.on_message(self.payloads.read(body))? {
            self.tally.count(1, self.window.contains(&now));
            self.last_delivery = now;
            if !self.reads_backlog && self.window.contains(&stamp.due) {
                self.tally.record(now.saturating_sub(stamp.due));
            }
        }
        Ok(())
    }

    /// Ends a pull, after any calls to [`Self::on_message`].
    pub fn on_pulled(&mut self, slot: usize, next_offset: u64, now: Nanos) {
        let state = &mut self.states[slot];
        if next_offset > state.offset {
            self.silent_since = now;
        }
        state.offset = next_offset;
        self.settle_if_at_end(slot, now);
        if !self.states[slot].finished {
            self.to_pull.push(slot);
        }
    }

    /// The pull is made again after the next [`Self::tick`].
    pub fn on_refused(&mut self, slot: usize, code: i32, remark: &str) {
        self.tally.refuse(code, 1, remark);
        self.to_retry.push(slot);
    }

    /// Publishes the counts, and says whether every queue is finished.
    pub fn tick(&mut self, phase: &Phase) -> bool {
        self.tally.publish(&phase.consumed);
        let now = phase.clock.now();
        self.to_pull.append(&mut self.to_retry);
        let Some(table) = self.table.get() else {
            self.silent_since = now;
            return false;
        };
        let gave_up = now.saturating_sub(self.silent_since) >= self.timeout;
        for slot in 0..self.states.len() {
            self.settle_if_at_end(slot, now);
            let state = &mut self.states[slot];
            if gave_up && !state.finished {
                state.end_pass(table);
                state.finished = true;
            }
        }
        self.states.iter().all(|state| state.finished)
    }

    fn settle_if_at_end(&mut self, slot: usize, now: Nanos) {
        let Some(table) = self.table.get() else { return };
        let state = &mut self.states[slot];
        let receipts = &table[state.queue as usize];
        let is_at_end = || match self.knows_offsets {
            true => receipts.iter().all(|r| state.offset >= r.end_offset),
            false => state.check.has_seen_all(receipts),
        };
        if state.finished || !is_at_end() {
            return;
        }
        state.end_pass(table);
        let again = self.rereads && now < self.window.end;
        if again && state.offset > state.start_offset {
            state.offset = state.start_offset;
        } else {
            state.finished = true;
        }
    }
}
