//! From plain bytes to whole frames, and resuming the connections whose frames have stalled.
//!
//! Frames are served straight from the ring's buffers. Only one that spans two
//! buffers, or that has to wait, is copied to its connection's backlog.
//! Invariant: unless the connection is stalled, its backlog holds no whole frame.

use std::cmp::Reverse;

use super::{Handler, Malformed, Net};
use crate::budget::Budget;
use crate::connections::Connection;
use crate::ids::ConnectionId;
use crate::input::{Pauses, Stall};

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
        let (from, was_paused) = ((id, connection.peer), connection.input.pauses.is_some());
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
            if was_paused
                && let Some(pauses) =
                    self.connections.get(id).and_then(|it| it.input.pauses.as_mut())
            {
                pauses.count_served(frame.len());
            }
        };
        let input = &mut self.connections.get(id).expect("serving closes no connection").input;
        (input.frame_len, input.stall) = (frame_len, stall);
        match stall {
            Some(Stall::Budget(budget)) => {
                self.connections.balance(budget).waiting.push_back(id);
                self.counters.stalls.add(1);
            }
            Some(Stall::Until(until)) => {
                let first = || Box::new(Pauses { last_at: self.now, behind: None });
                input.pauses.get_or_insert_with(first).last_at = self.now;
                self.pauses.push(Reverse((until, id)));
            }
            _ => {}
        }
        Ok(bytes.len() - rest.len())
    }

    /// Serves a stalled connection's frames again.
    pub fn resume(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        if let Err(error) = self.serve_backlog(handler, id) {
            self.abort_malformed(handler, id, error);
        }
        self.connections.touch(id);
        self.has_work = true;
    }

    /// Resumes the connections whose [`Stall::Until`] has passed.
    pub fn resume_paused(&mut self, handler: &mut impl Handler) {
        while self.pauses.peek().is_some_and(|&Reverse((until, _))| until <= self.now)
            && let Some(Reverse((_, id))) = self.pauses.pop()
        {
            let Some(Connection { input, socket, .. }) = self.connections.get(id) else { continue };
            if !matches!(input.stall, Some(Stall::Until(_))) {
                continue;
            }
            let unserved = input.unserved().len();
            if let Some(Pauses { last_at, behind: behind @ None }) = input.pauses.as_deref_mut() {
                let unread = rustix::io::ioctl_fionread(&**socket).unwrap_or(0);
                *behind = Some((*last_at, unserved + unread as usize));
            }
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

    /// Sends, resumes and receives for each connection that something has happened to.
    pub(super) fn tend_connections(&mut self, handler: &mut impl Handler) {
        while let Some(id) = self.connections.next_touched() {
            self.flush(handler, id);
            if self.connections.with_memory(id).is_some_and(|(connection, memory)| {
                connection.input.stall == Some(Stall::Overdrawn) && !connection.is_overdrawn(memory)
            }) {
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
