//! From plain bytes to whole frames, and resuming the connections whose frames have stalled.
//!
//! Frames are served straight from the ring's buffers. Only one that spans two
//! buffers, or that has to wait, is copied to its connection's backlog.
//! Invariant: unless the connection is stalled, its backlog holds no whole frame.

use super::{Handler, Malformed, Net};
use crate::budget::Budget;
use crate::connections::Connection;
use crate::ids::ConnectionId;
use crate::input::Stall;
use crate::share::STUCK_AFTER;

impl Net {
    pub(super) fn serve_bytes(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        bytes: &[u8],
    ) {
        if let Err(error) = self.take_in(handler, id, bytes) {
            self.abort_malformed(handler, id, error);
        }
    }

    fn abort_malformed(&mut self, handler: &mut impl Handler, id: ConnectionId, error: Malformed) {
        self.counters.malformed_frames.add(1);
        self.abort(handler, id, &error.0);
    }

    fn take_in(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        mut bytes: &[u8],
    ) -> Result<(), Malformed> {
        while !bytes.is_empty()
            && let Some(Connection { input, peer, .. }) = self.connections.get(id)
        {
            let had = input.unserved().len();
            if input.stall.is_some() {
                self.input_memory.keep(input, std::mem::take(&mut bytes), self.now);
            } else if had == 0 {
                bytes = &bytes[self.serve_frames(handler, id, bytes)?..];
                let input =
                    &mut self.connections.get(id).expect("serving closes no connection").input;
                self.input_memory.keep(input, std::mem::take(&mut bytes), self.now);
            } else {
                // Copies only what completes the frame that has begun.
                let missing = input.frame_len.saturating_sub(had).max(1);
                let (part, rest) = bytes.split_at(missing.min(bytes.len()));
                self.input_memory.keep(input, part, self.now);
                bytes = rest;
                if part.len() == missing {
                    self.serve_backlog(handler, id)?;
                } else {
                    // The rest of an impossible header may just have come.
                    handler.frame_len((id, *peer), input.unserved())?;
                }
            }
        }
        Ok(())
    }

    fn serve_backlog(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
    ) -> Result<(), Malformed> {
        let Some(Connection { input, .. }) = self.connections.get(id) else {
            return Ok(());
        };
        input.stall = None;
        let (backlog, from) = (std::mem::take(&mut input.backlog), input.served);
        let served = self.serve_frames(handler, id, &backlog[from..]);
        let input = &mut self.connections.get(id).expect("serving closes no connection").input;
        input.backlog = backlog;
        let served = served?;
        if served > 0 {
            self.input_memory.leave_line(id, input);
        }
        self.input_memory.consume(input, served);
        Ok(())
    }

    /// Serves whole frames until one stalls, and returns their length.
    fn serve_frames(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        bytes: &[u8],
    ) -> Result<usize, Malformed> {
        let connection = self.connections.get(id).expect("it is being served");
        let from = (id, connection.peer);
        let mut rest = bytes;
        let (frame_len, stall) = loop {
            let len = if rest.is_empty() { None } else { handler.frame_len(from, rest)? };
            let Some(frame) = len.and_then(|len| rest.get(..len)) else {
                break (len.unwrap_or(0), None);
            };
            if let Some(stall) = handler.on_frame(&mut self.connections, from, frame)? {
                break (frame.len(), Some(stall));
            }
            rest = &rest[frame.len()..];
        };
        let input = &mut self.connections.get(id).expect("serving closes no connection").input;
        (input.frame_len, input.stall) = (frame_len, stall);
        match stall {
            Some(Stall::Budget(budget)) => {
                self.connections.balance(budget).waiting.push_back(id);
                self.counters.stalls.add(1);
            }
            Some(Stall::Share) => {
                self.shares_due.get_or_insert(self.now + STUCK_AFTER);
                self.counters.stalls.add(1);
            }
            _ => {}
        }
        Ok(bytes.len() - rest.len())
    }

    /// Serves the frames that are whole in the backlog.
    pub(super) fn serve_completed(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        if let Err(error) = self.serve_backlog(handler, id) {
            self.abort_malformed(handler, id, error);
        }
    }

    /// Serves a stalled connection's frames again.
    pub fn resume(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        self.serve_completed(handler, id);
        self.connections.touch(id);
        self.has_work = true;
    }

    /// A connection whose sends are stuck may have more, or have them refused by now.
    pub(super) fn retry_shares(&mut self, handler: &mut impl Handler) {
        if self.shares_due.take_if(|due| *due <= self.now).is_none() {
            return;
        }
        let stalled = self.connections.iter().filter(|it| it.1.input.stall == Some(Stall::Share));
        for id in Vec::from_iter(stalled.map(|(id, _)| id)) {
            self.resume(handler, id);
        }
    }

    pub(super) fn admit_waiting(&mut self, handler: &mut impl Handler) {
        self.connections.has_waited = true;
        for budget in Budget::ALL {
            while self.connections.has_room(budget)
                && let Some(id) = self.connections.balance(budget).waiting.pop_front()
            {
                self.resume(handler, id);
            }
        }
        self.connections.has_waited = false;
    }

    /// Whether the connection's own responses have ended its stall.
    fn may_go_on(&mut self, id: ConnectionId) -> bool {
        let Some((connection, memory)) = self.connections.with_memory(id) else { return false };
        match connection.input.stall {
            Some(Stall::Overdrawn) => !connection.is_overdrawn(memory),
            Some(Stall::Unanswered) => connection.unanswered == 0,
            Some(Stall::Share) => self.connections.check_share(id).is_ok(),
            _ => false,
        }
    }

    /// Sends, resumes and receives for each connection that something has happened to.
    pub(super) fn tend_connections(&mut self, handler: &mut impl Handler) {
        while let Some(id) = self.connections.next_touched() {
            self.flush(handler, id);
            if self.may_go_on(id) {
                self.resume(handler, id);
            }
            self.adjust_receiving(handler, id);
        }
        self.start_receives(handler);
        // Sending, or closing, may have made the room.
        self.has_work |= !self.connections.balance(Budget::Bulky).waiting.is_empty()
            && self.connections.has_room(Budget::Bulky);
    }
}
