//! From received bytes to whole frames, and when to stop receiving.
//!
//! Frames are served straight from the ring's buffers. Only one that spans two
//! buffers, or that has to wait, is copied to its connection's backlog.
//! Invariant: unless the connection is stalled, its backlog holds no whole frame.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use ringmq_protocol::DecodeError;
use ringmq_protocol::frame::frame_len;
use ringmq_reactor::{OpId, RECEIVE_BUFFER_BYTES, Received};
use rustix::io::Errno;
use tracing::warn;

use super::budget::PoolId;
use super::{ConnectionId, Tag, Worker};
use crate::rejection::Rejection;
use crate::throttle::Throttle;

const SWEEP_EVERY: Duration = Duration::from_secs(10);
const SWEEP_UNDER_PRESSURE: Duration = Duration::from_secs(1);
/// While memory is short, a peer that stops in mid-frame for this long is dropped.
const HALF_FRAME_PATIENCE: Duration = Duration::from_secs(3);
/// How long receiving stays cautious after memory was last short.
const CAUTION_LASTS: Duration = Duration::from_secs(5);
const SPARE_BUFFERS: usize = 16;
const SPARE_BUFFER_BYTES: usize = 1 << 20;

/// Why a connection's next request has to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stall {
    /// It has too much unanswered or unsent.
    Overdrawn,
    Budget(PoolId),
    /// The control plane is creating a topic or a group for it.
    Catalog,
}

enum Receiving {
    No,
    Once(OpId),
    Multishot(OpId),
    Cancelled,
    /// The peer has finished sending.
    Ended,
}

pub(super) struct Input {
    receiving: Receiving,
    backlog: Vec<u8>,
    /// How much of the backlog has been served.
    served: usize,
    stall: Option<Stall>,
    is_starved: bool,
    /// The answer to the first request of the backlog.
    pub refusal: Option<Rejection>,
}

impl Default for Input {
    fn default() -> Self {
        let (receiving, backlog) = (Receiving::No, Vec::new());
        Self { receiving, backlog, served: 0, stall: None, is_starved: false, refusal: None }
    }
}

impl Input {
    fn unserved(&self) -> &[u8] {
        &self.backlog[self.served..]
    }
}

/// The memory in all of a thread's backlogs.
pub(super) struct Intake {
    held: usize,
    limit: usize,
    /// Connections in mid-frame that are not being read for want of memory. The
    /// first may finish its frame regardless, so that there is always progress.
    starved: VecDeque<ConnectionId>,
    /// A multishot receive takes megabytes before a cancellation reaches it, so
    /// until then connections receive one buffer at a time.
    cautious_until: Option<Instant>,
    last_sweep: Instant,
    spare: Vec<Vec<u8>>,
    complaints: Throttle,
}

impl Intake {
    pub(super) fn new(limit: usize, now: Instant) -> Self {
        Self {
            held: 0,
            limit,
            starved: VecDeque::new(),
            cautious_until: None,
            last_sweep: now,
            spare: Vec::new(),
            complaints: Throttle::default(),
        }
    }

    fn is_short(&self) -> bool {
        self.held > self.limit
    }

    pub(super) fn next_sweep(&self) -> Instant {
        self.last_sweep + if self.is_short() { SWEEP_UNDER_PRESSURE } else { SWEEP_EVERY }
    }

    fn keep(&mut self, input: &mut Input, bytes: &[u8]) {
        if input.backlog.capacity() == 0 && !bytes.is_empty() {
            input.backlog = self.spare.pop().unwrap_or_default();
        }
        input.backlog.extend_from_slice(bytes);
        self.held += bytes.len();
    }

    /// Lets go of the backlog's next `len` bytes.
    fn consume(&mut self, input: &mut Input, len: usize) {
        input.served += len;
        if input.served * 2 < input.backlog.len() {
            return;
        }
        input.backlog.drain(..input.served);
        self.held -= std::mem::take(&mut input.served);
        if !input.backlog.is_empty() {
            return input.backlog.shrink_to(RECEIVE_BUFFER_BYTES.max(2 * input.backlog.len()));
        }
        let buffer = std::mem::take(&mut input.backlog);
        if self.spare.len() < SPARE_BUFFERS && (1..=SPARE_BUFFER_BYTES).contains(&buffer.capacity())
        {
            self.spare.push(buffer);
        }
    }

    fn unstarve(&mut self, id: ConnectionId, input: &mut Input) {
        if std::mem::take(&mut input.is_starved)
            && let Some(place) = self.starved.iter().position(|&starved| starved == id)
        {
            self.starved.remove(place);
        }
    }

    /// Takes a closed connection's memory back. Returns the receive to cancel.
    pub(super) fn forget(&mut self, id: ConnectionId, mut input: Input) -> Option<OpId> {
        self.unstarve(id, &mut input);
        self.held -= input.backlog.len();
        match input.receiving {
            Receiving::Once(op) | Receiving::Multishot(op) => Some(op),
            _ => None,
        }
    }
}

impl Worker {
    fn input(&mut self, id: ConnectionId) -> Option<&mut Input> {
        self.post.connections.get(id).map(|connection| &mut connection.input)
    }

    pub(super) fn received(
        &mut self,
        id: ConnectionId,
        bytes: io::Result<Option<Received>>,
        more: bool,
    ) {
        let Some(connection) = self.post.connections.get(id) else {
            return;
        };
        if !more {
            connection.input.receiving = Receiving::No;
        }
        match bytes {
            Ok(Some(bytes)) => {
                connection.last_active = self.now.instant;
                if let Err(error) = self.take_in(id, &bytes) {
                    self.drop_malformed(id, error);
                }
            }
            Ok(None) => connection.input.receiving = Receiving::Ended,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOBUFS | Errno::CANCELED | Errno::AGAIN | Errno::INTR) => {}
                _ => self.close(id),
            },
        }
        self.post.connections.touch(id);
    }

    fn take_in(&mut self, id: ConnectionId, mut bytes: &[u8]) -> Result<(), DecodeError> {
        while !bytes.is_empty()
            && let Some(connection) = self.post.connections.get(id)
        {
            let input = &mut connection.input;
            let had = input.unserved().len();
            if input.stall.is_some() {
                self.intake.keep(input, std::mem::take(&mut bytes));
            } else if had == 0 {
                bytes = &bytes[self.serve_frames(id, bytes, false)?..];
                if let Some(connection) = self.post.connections.get(id) {
                    self.intake.keep(&mut connection.input, std::mem::take(&mut bytes));
                }
            } else {
                // Copies only what completes the frame that has begun.
                let missing = frame_len(input.unserved())?.map_or(1, |len| len - had);
                let (part, rest) = bytes.split_at(missing.min(bytes.len()));
                self.intake.keep(input, part);
                bytes = rest;
                if part.len() == missing {
                    self.serve_backlog(id, false)?;
                }
            }
        }
        Ok(())
    }

    fn serve_backlog(&mut self, id: ConnectionId, has_waited: bool) -> Result<(), DecodeError> {
        let Some(input) = self.input(id) else {
            return Ok(());
        };
        input.stall = None;
        let (backlog, from) = (std::mem::take(&mut input.backlog), input.served);
        let served = self.serve_frames(id, &backlog[from..], has_waited);
        let connection = self.post.connections.get(id).expect("serving closes no connection");
        connection.input.backlog = backlog;
        if served? > 0 {
            self.intake.unstarve(id, &mut connection.input);
        }
        self.intake.consume(&mut connection.input, served?);
        Ok(())
    }

    /// Serves whole frames until one stalls, and returns their length.
    fn serve_frames(
        &mut self,
        id: ConnectionId,
        bytes: &[u8],
        has_waited: bool,
    ) -> Result<usize, DecodeError> {
        let mut decoder = std::mem::take(&mut self.decoder);
        let mut rest = bytes;
        let outcome = loop {
            let whole = match frame_len(rest) {
                Ok(len) => len.and_then(|len| rest.get(..len)),
                Err(error) => break Err(error),
            };
            let Some(whole) = whole else {
                break Ok(None);
            };
            match decoder
                .decode(whole)
                .map(|frame| self.dispatch(id, &frame, whole.len(), has_waited))
            {
                Ok(None) => rest = &rest[whole.len()..],
                stalled_or_malformed => break stalled_or_malformed,
            }
        };
        self.decoder = decoder;
        let stall = outcome?;
        if let Some(Stall::Budget(pool)) = stall {
            self.post.connections.pool(pool).waiting.push_back(id);
            self.counters().stalls.add(1);
        }
        self.input(id).expect("serving closes no connection").stall = stall;
        Ok(bytes.len() - rest.len())
    }

    fn drop_malformed(&mut self, id: ConnectionId, error: DecodeError) {
        self.counters().malformed_frames.add(1);
        self.drop_connection(id, &error);
    }

    pub(super) fn drop_connection(&mut self, id: ConnectionId, reason: &dyn std::fmt::Display) {
        if let Some(connection) = self.post.connections.get(id)
            && self.intake.complaints.allows(self.now.instant)
        {
            warn!("closing the connection from {}: {reason}", connection.address);
        }
        self.close(id);
    }

    fn resume(&mut self, id: ConnectionId, has_waited: bool) {
        if let Err(error) = self.serve_backlog(id, has_waited) {
            self.drop_malformed(id, error);
        }
        self.post.connections.touch(id);
        self.has_work = true;
    }

    pub(super) fn resume_after_catalog(&mut self, id: ConnectionId, refusal: Option<Rejection>) {
        if let Some(input) = self.input(id) {
            input.refusal = refusal;
            self.resume(id, false);
        }
    }

    /// Gives the budget that replies have freed to the connections that wait for it.
    pub(super) fn admit_waiting(&mut self) {
        for pool in [PoolId::Appends, PoolId::Control] {
            while self.post.connections.pool(pool).has_room()
                && let Some(id) = self.post.connections.pool(pool).waiting.pop_front()
            {
                self.resume(id, true);
            }
        }
    }

    /// Sends, resumes and receives for each connection that something has happened to.
    pub(super) fn tend_connections(&mut self) {
        while let Some(id) = self.post.connections.next_touched() {
            self.flush(id);
            if self.input(id).is_some_and(|input| input.stall == Some(Stall::Overdrawn))
                && !self.post.connections.is_overdrawn(id)
            {
                self.resume(id, false);
            }
            self.adjust_receiving(id);
        }
    }

    fn adjust_receiving(&mut self, id: ConnectionId) {
        let Some(connection) = self.post.connections.get(id) else {
            return;
        };
        let (input, intake) = (&mut connection.input, &mut self.intake);
        let starves = intake.is_short() && input.backlog.len() >= RECEIVE_BUFFER_BYTES;
        if !starves || input.stall.is_some() {
            intake.unstarve(id, input);
        } else if !std::mem::replace(&mut input.is_starved, true) {
            intake.starved.push_back(id);
        }
        let wanted = input.stall.is_none() && (!starves || intake.starved.front() == Some(&id));
        let (socket, tag) = (&connection.socket, Tag::Connection(id));
        match input.receiving {
            Receiving::Ended if input.stall.is_none() => self.close(id),
            Receiving::No if wanted => {
                // Time spent unread is not the peer's fault.
                connection.last_active = self.now.instant;
                input.receiving = match intake.cautious_until {
                    Some(_) => Receiving::Once(self.ring.receive_once(socket, tag)),
                    None => Receiving::Multishot(self.ring.receive(socket, tag)),
                };
            }
            Receiving::Multishot(op) if !wanted || intake.cautious_until.is_some() => {
                self.ring.cancel(op);
                input.receiving = Receiving::Cancelled;
            }
            _ => {}
        }
    }

    /// Reacts to a shortage of memory or its end, and closes dead connections.
    pub(super) fn police_input(&mut self) {
        let (intake, connections, now) =
            (&mut self.intake, &mut self.post.connections, self.now.instant);
        if intake.is_short() {
            if intake.cautious_until.replace(now + CAUTION_LASTS).is_none() {
                let all: Vec<_> = connections.iter().map(|(id, _)| id).collect();
                all.into_iter().for_each(|id| connections.touch(id));
            }
        } else {
            intake.cautious_until.take_if(|until| *until <= now);
        }
        if intake.next_sweep() <= now {
            self.sweep();
        }
        let fed = if self.intake.is_short() { 1 } else { usize::MAX };
        self.intake.starved.iter().take(fed).for_each(|&id| self.post.connections.touch(id));
    }

    fn sweep(&mut self) {
        let (now, is_short) = (self.now.instant, self.intake.is_short());
        let max_idle = self.shared.config.server_channel_max_idle_time;
        self.intake.last_sweep = now;
        let mut dead = Vec::new();
        for (id, connection) in self.post.connections.iter() {
            let (input, silence) = (&connection.input, now - connection.last_active);
            let is_read = matches!(input.receiving, Receiving::Once(_) | Receiving::Multishot(_));
            if is_short && is_read && !input.backlog.is_empty() && silence > HALF_FRAME_PATIENCE {
                dead.push((id, "it stopped in mid-frame while memoryBudget was used up"));
            } else if !max_idle.is_zero() && silence > max_idle {
                dead.push((id, "it has been idle for serverChannelMaxIdleTimeSeconds"));
            }
        }
        dead.into_iter().for_each(|(id, reason)| self.drop_connection(id, &reason));
    }
}
