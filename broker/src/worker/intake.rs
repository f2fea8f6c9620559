//! The bytes that have been received and not yet served, and who may add to them.
//!
//! While they exceed the thread's share, a connection may hold only [`ALLOWANCE`].
//! One with a longer frame joins the line for frames of that size. The first in
//! each line reads on regardless, and stays first until its frame has been served.
//! So there is always progress, small frames never wait for large ones, and the
//! excess is one frame for each line.

use std::collections::VecDeque;
use std::time::Instant;

use ringmq_reactor::{OpId, RECEIVE_BUFFER_BYTES};
use ringmq_remoting::frame::frame_len;
use ringmq_remoting::limits::MAX_FRAME_BYTES;

use super::ConnectionId;
use super::budget::PoolId;
use super::spares::Spares;
use crate::rejection::Rejection;
use crate::throttle::Throttle;

/// Enough for a pull, an offset or a small message.
pub(super) const ALLOWANCE: usize = 4 << 10;
/// The longest frame in each line.
const LINES: [usize; 3] = [128 << 10, 1 << 20, MAX_FRAME_BYTES];
const SPARE_BUFFER_BYTES: usize = 1 << 20;

/// Why a connection's next request has to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stall {
    /// It has too much unanswered or unsent.
    Overdrawn,
    Budget(PoolId),
    /// The control plane is creating a topic or a group for it.
    Catalog,
    /// It waits for its turn under a quota.
    Quota,
    /// The connection is leaving this thread.
    Parting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Receiving {
    No,
    /// It is in [`Intake::turns`].
    Queued,
    Once(OpId),
    Multishot(OpId),
    Cancelled,
    /// The peer has finished sending.
    Ended,
}

pub(super) struct Input {
    pub receiving: Receiving,
    /// Whether its latest receive has brought anything.
    pub has_received: bool,
    /// It has been left unread, which is not the peer's fault.
    pub was_held_back: bool,
    pub backlog: Vec<u8>,
    /// How much of the backlog has been served.
    pub served: usize,
    /// When the backlog began, or last grew by a whole buffer.
    pub grew_at: Instant,
    pub stall: Option<Stall>,
    line: Option<u8>,
    /// The answer to the first request of the backlog.
    pub refusal: Option<Rejection>,
}

impl Input {
    fn new(now: Instant) -> Self {
        Self {
            receiving: Receiving::No,
            has_received: false,
            was_held_back: false,
            backlog: Vec::new(),
            served: 0,
            grew_at: now,
            stall: None,
            line: None,
            refusal: None,
        }
    }

    pub(super) fn unserved(&self) -> &[u8] {
        &self.backlog[self.served..]
    }
}

pub(super) struct Intake {
    held: usize,
    limit: usize,
    connections: usize,
    lines: [VecDeque<ConnectionId>; LINES.len()],
    /// Connections to start a receive on. The ring's buffers go to whoever asks
    /// first, so without turns the same ones would go without again and again.
    pub turns: VecDeque<ConnectionId>,
    /// A multishot receive takes megabytes before a cancellation reaches it, so
    /// until then every receive is for a set amount.
    pub cautious_until: Option<Instant>,
    /// Whether memory was short when the lines were last looked at.
    was_short: bool,
    pub last_sweep: Instant,
    spare: Spares<Vec<u8>>,
    pub complaints: Throttle,
}

impl Intake {
    pub(super) fn new(limit: usize, now: Instant) -> Self {
        Self {
            held: 0,
            limit,
            connections: 0,
            lines: Default::default(),
            turns: VecDeque::new(),
            cautious_until: None,
            was_short: false,
            last_sweep: now,
            spare: Spares::new(SPARE_BUFFER_BYTES),
            complaints: Throttle::default(),
        }
    }

    pub(super) fn admit(&mut self, now: Instant) -> Input {
        self.connections += 1;
        Input::new(now)
    }

    pub(super) fn is_short(&self) -> bool {
        self.held > self.limit
    }

    pub(super) fn keep(&mut self, input: &mut Input, bytes: &[u8], now: Instant) {
        let (before, after) = (input.backlog.len(), input.backlog.len() + bytes.len());
        if before == 0 || before / RECEIVE_BUFFER_BYTES < after / RECEIVE_BUFFER_BYTES {
            input.grew_at = now;
        }
        // A spare may be far larger than what is counted for it.
        if before == 0 && after > 0 && self.cautious_until.is_none() {
            input.backlog = self.spare.take();
        }
        input.backlog.extend_from_slice(bytes);
        self.held += bytes.len();
    }

    /// Lets go of the backlog's next `len` bytes.
    pub(super) fn consume(&mut self, input: &mut Input, len: usize) {
        input.served += len;
        // Waiting until half is gone keeps the copying in proportion.
        if input.served * 2 < input.backlog.len() && input.stall.is_some() {
            return;
        }
        input.backlog.drain(..input.served);
        self.held -= std::mem::take(&mut input.served);
        if input.backlog.is_empty() {
            let buffer = std::mem::take(&mut input.backlog);
            self.spare.give(buffer.capacity(), buffer);
        } else if len > 0 {
            input.backlog.shrink_to(2 * input.backlog.len());
        }
    }

    /// How much the connection may receive now. If it has to wait for memory, it joins a line.
    pub(super) fn ration(&mut self, id: ConnectionId, input: &mut Input) -> usize {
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
        let len = frame_len(input.unserved()).ok().flatten().expect("its prefix has been checked");
        let line = *input.line.get_or_insert_with(|| {
            let line = LINES.partition_point(|&longest| longest < len);
            self.lines[line].push_back(id);
            line as u8
        });
        self.was_short = true;
        if self.lines[usize::from(line)].front() == Some(&id) { len - has } else { 0 }
    }

    /// Those in the lines who may have become free to read on.
    pub(super) fn next_in_line(&mut self) -> impl Iterator<Item = ConnectionId> {
        let is_short = self.is_short();
        let was_short = std::mem::replace(&mut self.was_short, is_short);
        let count = if was_short && !is_short { usize::MAX } else { 1 };
        self.lines.iter().flat_map(move |line| line.iter().take(count).copied())
    }

    pub(super) fn leave_line(&mut self, id: ConnectionId, input: &mut Input) {
        if let Some(line) = input.line.take().map(|line| &mut self.lines[usize::from(line)])
            && let Some(place) = line.iter().position(|&waiting| waiting == id)
        {
            line.remove(place);
        }
    }

    /// The ring ran out of buffers. A connection that got none goes first next time.
    pub(super) fn missed_its_turn(&mut self, id: ConnectionId, input: &mut Input) {
        if !input.has_received {
            input.receiving = Receiving::Queued;
            self.turns.push_front(id);
        }
    }

    /// Takes a closed connection's memory back. Returns the receive to cancel.
    pub(super) fn forget(&mut self, id: ConnectionId, mut input: Input) -> Option<OpId> {
        self.leave_line(id, &mut input);
        self.held -= input.backlog.len();
        self.connections -= 1;
        match input.receiving {
            Receiving::Once(op) | Receiving::Multishot(op) => Some(op),
            _ => None,
        }
    }
}
