//! From received bytes to whole frames.
//!
//! Frames are served straight from the ring's buffers. Only one that spans two
//! buffers, or that has to wait, is copied to its connection's backlog.
//! Invariant: unless the connection is stalled, its backlog holds no whole frame.

use std::io;

use ringmq_reactor::Received;
use ringmq_remoting::DecodeError;
use ringmq_remoting::frame::frame_len;
use ringmq_tls::Layer;
use rustix::io::Errno;
use tracing::warn;

use super::budget::PoolId;
use super::intake::{Input, Receiving, Stall};
use super::{ConnectionId, Worker};
use crate::rejection::Rejection;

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
        let input = &mut connection.input;
        if !more {
            input.receiving = Receiving::No;
        }
        match bytes {
            Ok(Some(bytes)) => {
                (connection.last_active, input.has_received) = (self.now.instant, true);
                match (&connection.layer, connection.link) {
                    (Layer::Plain, None) => self.serve_bytes(id, &bytes),
                    (Layer::Plain, Some(log)) => self.hear_link(id, log, &bytes),
                    _ => self.unseal(id, &bytes),
                }
            }
            Ok(None) => input.receiving = Receiving::Ended,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOBUFS) if !more => self.intake.missed_its_turn(id, input),
                Some(Errno::CANCELED | Errno::AGAIN | Errno::INTR) => {}
                _ => self.close(id),
            },
        }
        self.post.connections.touch(id);
    }

    pub(super) fn take_plain(&mut self, id: ConnectionId, bytes: &[u8]) {
        match self.post.connections.get(id).and_then(|connection| connection.link) {
            _ if bytes.is_empty() => {}
            Some(log) => self.hear_link(id, log, bytes),
            None => self.serve_bytes(id, bytes),
        }
    }

    pub(super) fn serve_bytes(&mut self, id: ConnectionId, bytes: &[u8]) {
        if let Err(error) = self.take_in(id, bytes) {
            self.drop_malformed(id, error);
        }
    }

    fn take_in(&mut self, id: ConnectionId, mut bytes: &[u8]) -> Result<(), DecodeError> {
        let now = self.now.instant;
        while !bytes.is_empty()
            && let Some(connection) = self.post.connections.get(id)
        {
            let input = &mut connection.input;
            let had = input.unserved().len();
            if input.stall.is_some() {
                self.intake.keep(input, std::mem::take(&mut bytes), now);
            } else if had == 0 {
                bytes = &bytes[self.serve_frames(id, bytes, false)?..];
                if let Some(connection) = self.post.connections.get(id) {
                    self.intake.keep(&mut connection.input, std::mem::take(&mut bytes), now);
                }
            } else {
                // Copies only what completes the frame that has begun.
                let missing = frame_len(input.unserved())?.map_or(1, |len| len - had);
                let (part, rest) = bytes.split_at(missing.min(bytes.len()));
                self.intake.keep(input, part, now);
                bytes = rest;
                if part.len() == missing {
                    self.serve_backlog(id, false)?;
                } else {
                    // The rest of an impossible prefix may just have come.
                    frame_len(input.unserved())?;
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
            self.intake.leave_line(id, &mut connection.input);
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

    pub(super) fn resume(&mut self, id: ConnectionId, has_waited: bool) {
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
        for pool in PoolId::ALL {
            while self.post.connections.has_room(pool)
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
        self.start_receives();
        // Sending, or closing, may have made the room.
        let connections = &mut self.post.connections;
        self.has_work |= !connections.pool(PoolId::Bulky).waiting.is_empty()
            && connections.has_room(PoolId::Bulky);
    }
}
