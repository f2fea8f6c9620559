//! The bytes that have been received and not yet served, and who may add to them.
//!
//! While they exceed the thread's share, a connection may hold only [`ALLOWANCE`].
//! One with a longer frame joins the line for frames of that size. The first in
//! each line reads on regardless, and stays first until its frame has been served.
//! So there is always progress, small frames never wait for large ones, and the
//! excess is one frame for each line.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringmq_reactor::OpId;

use crate::budget::Budget;
use crate::ids::ConnectionId;
use crate::pool::BufferPool;

/// Enough for a read, an offset or a small message.
pub(crate) const ALLOWANCE: usize = 4 << 10;
/// The longest frame in each line.
const LINES: [usize; 3] = [128 << 10, 1 << 20, usize::MAX];
const SPARE_BUFFER_BYTES: usize = 1 << 20;
/// A connection that brings so much in one turn is read in bulk, until it has not for `BULK_FOR`.
const BULK_BYTES: usize = 32 << 10;
const BULK_FOR: Duration = Duration::from_secs(1);
/// A frame that grows by less than this has stopped.
const PROGRESS_BYTES: usize = 32 << 10;

/// Why a connection's next frame has to wait. It is then served again from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// The connection has too much unanswered or unsent, or awaits a control request.
    Overdrawn,
    Budget(Budget),
    /// The connection holds its share of the budget for sends.
    Share,
    /// It waits for the responses to all of the connection's earlier requests.
    Unanswered,
    /// Another thread has its TLS session, for a step of the handshake.
    Handshake,
    /// It waits for [`Net::resume`](crate::Net::resume), as while a topic is created for it.
    Suspended,
    /// The connection is leaving this thread.
    HandOff,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Receiving {
    No,
    /// The connection is in [`InputMemory::turns`].
    Queued,
    Once(OpId),
    Multishot(OpId),
    /// The ring tells of input, and the net reads it.
    Watching(OpId),
    Cancelled,
    /// The peer has finished sending.
    Ended,
}

/// A watched socket that may have bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unread {
    /// It is in line to be read.
    pub is_queued: bool,
    /// The end of the stream follows those bytes.
    pub has_ended: bool,
}

pub(crate) struct Input {
    pub receiving: Receiving,
    /// Whether the latest receive has brought anything.
    pub has_received: bool,
    /// The connection has been left unread, which is not the peer's fault.
    pub was_held_back: bool,
    pub backlog: Vec<u8>,
    /// How much of the backlog has been served.
    pub served: usize,
    /// The length of the frame that the backlog ends in, or 0 while that is unknown.
    pub frame_len: usize,
    /// When the backlog began, or last grew by [`PROGRESS_BYTES`].
    pub grew_at: Instant,
    pub stall: Option<Stall>,
    pub unread: Option<Unread>,
    /// The time of the last turn that has brought anything, and how much.
    brought: (Instant, usize),
    /// When a turn last brought [`BULK_BYTES`].
    pub bulk_at: Option<Instant>,
    line: Option<u8>,
}

impl Input {
    pub(crate) fn unserved(&self) -> &[u8] {
        &self.backlog[self.served..]
    }

    pub(crate) fn count_received(&mut self, len: usize, now: Instant) {
        let earlier = if self.brought.0 == now { self.brought.1 } else { 0 };
        self.brought = (now, earlier + len);
        if earlier + len >= BULK_BYTES {
            self.bulk_at = Some(now);
        } else {
            self.bulk_at.take_if(|at| now - *at > BULK_FOR);
        }
    }

    /// The receive that is running, if any.
    pub(crate) fn operation(&self) -> Option<OpId> {
        match self.receiving {
            Receiving::Once(op) | Receiving::Multishot(op) | Receiving::Watching(op) => Some(op),
            _ => None,
        }
    }
}

/// The memory in all of a thread's backlogs.
pub(crate) struct InputMemory {
    used: usize,
    limit: usize,
    connections: usize,
    lines: [VecDeque<ConnectionId>; LINES.len()],
    /// Connections to start a receive on. The ring's buffers go to whoever asks
    /// first, so without turns the same ones would go without again and again.
    pub turns: VecDeque<ConnectionId>,
    /// A multishot receive takes megabytes before a cancellation reaches it, so
    /// until this time every receive is for a set amount.
    pub cautious_until: Option<Instant>,
    /// Whether memory was short when the lines were last looked at.
    was_short: bool,
    spares: BufferPool<Vec<u8>>,
}

impl InputMemory {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            used: 0,
            limit,
            connections: 0,
            lines: Default::default(),
            turns: VecDeque::new(),
            cautious_until: None,
            was_short: false,
            spares: BufferPool::new(SPARE_BUFFER_BYTES),
        }
    }

    pub(crate) fn open(&mut self, now: Instant) -> Input {
        self.connections += 1;
        Input {
            receiving: Receiving::No,
            has_received: false,
            was_held_back: false,
            backlog: Vec::new(),
            served: 0,
            frame_len: 0,
            grew_at: now,
            stall: None,
            unread: None,
            brought: (now, 0),
            bulk_at: None,
            line: None,
        }
    }

    /// Takes a closed connection's memory back.
    pub(crate) fn close(&mut self, id: ConnectionId, mut input: Input) {
        self.leave_line(id, &mut input);
        self.used -= input.backlog.len();
        self.connections -= 1;
    }

    pub(crate) fn is_short(&self) -> bool {
        self.used > self.limit
    }

    pub(crate) fn keep(&mut self, input: &mut Input, bytes: &[u8], now: Instant) {
        // A spare may be far larger than what is counted for it.
        if input.backlog.is_empty() && !bytes.is_empty() && self.cautious_until.is_none() {
            input.backlog = self.spares.take();
        }
        self.grow(input, now, |backlog| backlog.extend_from_slice(bytes));
    }

    /// Counts what `append` adds to the backlog.
    pub(crate) fn grow<T>(
        &mut self,
        input: &mut Input,
        now: Instant,
        append: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let (before, outcome) = (input.backlog.len(), append(&mut input.backlog));
        let after = input.backlog.len();
        if before == 0 || before / PROGRESS_BYTES < after / PROGRESS_BYTES {
            input.grew_at = now;
        }
        self.used += after - before;
        outcome
    }

    /// Takes a backlog of which nothing has been served.
    pub(crate) fn take(&mut self, input: &mut Input) -> Vec<u8> {
        self.used -= input.backlog.len();
        std::mem::take(&mut input.backlog)
    }

    /// Lets go of the backlog's next `len` bytes.
    pub(crate) fn consume(&mut self, input: &mut Input, len: usize) {
        input.served += len;
        // Waiting until half is gone keeps the copying in proportion.
        if input.served * 2 < input.backlog.len() && input.stall.is_some() {
            return;
        }
        input.backlog.drain(..input.served);
        self.used -= std::mem::take(&mut input.served);
        if input.backlog.is_empty() {
            let buffer = std::mem::take(&mut input.backlog);
            self.spares.give(buffer.capacity(), buffer);
        } else if len > 0 {
            input.backlog.shrink_to(2 * input.backlog.len());
        }
    }

    /// How much the connection may receive now. If it has to wait for memory, it joins a line.
    pub(crate) fn allowance(&mut self, id: ConnectionId, input: &mut Input) -> usize {
        let has = input.unserved().len();
        if input.stall.is_some() {
            return 0;
        }
        // These receives may all complete at once, when memory is short again.
        if has > 0 && !self.is_short() {
            return ALLOWANCE.max(self.limit / self.connections);
        }
        if has < ALLOWANCE {
            return ALLOWANCE - has;
        }
        let len = input.frame_len.max(has + 1);
        let line = *input.line.get_or_insert_with(|| {
            let line = LINES.partition_point(|&longest| longest < len);
            self.lines[line].push_back(id);
            line as u8
        });
        self.was_short = true;
        if self.lines[usize::from(line)].front() == Some(&id) { len - has } else { 0 }
    }

    /// The connections in the lines that may have become free to read on.
    pub(crate) fn next_in_line(&mut self) -> impl Iterator<Item = ConnectionId> {
        let is_short = self.is_short();
        let was_short = std::mem::replace(&mut self.was_short, is_short);
        let count = if was_short && !is_short { usize::MAX } else { 1 };
        self.lines.iter().flat_map(move |line| line.iter().take(count).copied())
    }

    pub(crate) fn leave_line(&mut self, id: ConnectionId, input: &mut Input) {
        if let Some(line) = input.line.take().map(|line| &mut self.lines[usize::from(line)])
            && let Some(index) = line.iter().position(|&waiting| waiting == id)
        {
            line.remove(index);
        }
    }

    /// The ring ran out of buffers. A connection that got none goes first next time.
    pub(crate) fn missed_its_turn(&mut self, id: ConnectionId, input: &mut Input) {
        if !input.has_received {
            input.receiving = Receiving::Queued;
            self.turns.push_front(id);
        }
    }
}
