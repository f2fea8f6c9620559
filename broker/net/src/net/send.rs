//! Sending a connection's responses, step by step. Stored bytes are never copied in user space.

use std::io;

use ringmq_reactor::{Outgoing, Piece};
use ringmq_tls::Layer;

use super::step::{BYTES_PER_CALL, Step, next_step};
use super::{Handler, Net};
use crate::ids::ConnectionId;
use crate::output::{PIECES_PER_CALL, Sending};

/// Responses that were asked for before reading stopped can still pile up. Past this, which is two
/// of the largest, the client has lost its claim to them.
const MAX_UNREAD_BYTES: usize = 32 << 20;

impl Net {
    /// Sends until the connection has to wait, or has nothing left.
    pub(super) fn flush(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        let mut by_sendfile = 0;
        while let Some((connection, memory)) = self.connections.with_memory(id) {
            let output = &mut connection.output;
            if output.footprint() > MAX_UNREAD_BYTES {
                return self.abort(handler, id, &"it does not read its responses");
            }
            let is_prefetched = match output.sending {
                Sending::Idle => false,
                Sending::Prefetched => true,
                _ => return,
            };
            output.sending = Sending::Idle;
            if matches!(connection.layer, Layer::Tls(_)) {
                return self.flush_encrypted(handler, id);
            }
            let Some(outgoing) = output.next_queue(memory) else {
                return;
            };
            let least = self.sendfile_min_bytes;
            match next_step(outgoing, &mut self.residency, least, is_prefetched, self.now) {
                // Through the ring, each of a row of long responses would wait a turn for its header.
                // In the end one does, so that a fast reader cannot keep the thread.
                Step::Gather { pieces: 1, more: true }
                    if outgoing.starts_with_bytes() && by_sendfile < BYTES_PER_CALL =>
                {
                    let sent = outgoing.send_first_bytes(&*connection.socket);
                    self.account_for_send(handler, id, sent);
                }
                Step::Gather { pieces, more } => {
                    let outgoing = output.front.take().expect("it was just examined");
                    output.sending = Sending::InRing;
                    self.has_unsent |= pieces < outgoing.pieces().len();
                    handler.ring().send(&connection.socket, outgoing, pieces, more, id.into());
                }
                // A fast reader must not keep the thread.
                Step::ZeroCopy { pieces: 2.., .. } if by_sendfile >= BYTES_PER_CALL => {
                    self.has_unsent = true;
                    self.await_room(handler, id);
                }
                Step::ZeroCopy { first, pieces } => {
                    let ranges = outgoing.pieces().iter().take(pieces).filter_map(Piece::range);
                    let sent = match &mut self.pipe {
                        Some(pipe) if pieces > 1 => pipe.send(ranges, &*connection.socket),
                        _ => first.send_to(&*connection.socket),
                    };
                    let from_files = self.account_for_send(handler, id, sent);
                    self.counters.sendfile_calls.add(usize::from(from_files > 0));
                    self.counters.sendfile_bytes.add(from_files);
                    by_sendfile += from_files;
                }
                Step::Prefetch(range) => {
                    output.sending = Sending::Prefetching;
                    handler.on_cold_output(&mut self.connections, id, range);
                }
            }
        }
    }

    pub(super) fn sent(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        outgoing: Outgoing,
        sent: io::Result<usize>,
    ) {
        let Some(connection) = self.connections.get(id) else {
            return;
        };
        (connection.output.front, connection.output.sending) = (Some(outgoing), Sending::Idle);
        let from_files = self.account_for_send(handler, id, sent);
        self.counters.gathered_sends.add(usize::from(from_files > 0));
        self.counters.gathered_bytes.add(from_files);
        self.connections.touch(id);
    }

    /// Returns how many of the bytes sent were stored ones.
    fn account_for_send(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        sent: io::Result<usize>,
    ) -> usize {
        let connection = self.connections.get(id).expect("it has just sent");
        match sent {
            Ok(sent) if sent > 0 => {
                connection.last_active = self.now;
                return connection.output.front.as_mut().expect("it was sent from").advance(sent);
            }
            Err(error) => self.fail_to_send(handler, id, &error),
            Ok(_) => self.abort(handler, id, &"a segment is shorter than it was"),
        }
        0
    }

    pub(super) fn fail_to_send(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        error: &io::Error,
    ) {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, WouldBlock};
        match error.kind() {
            WouldBlock => self.await_room(handler, id),
            BrokenPipe | ConnectionReset | TimedOut => self.close(handler, id),
            _ => self.abort(handler, id, &format_args!("cannot send: {error}")),
        }
    }

    pub(super) fn await_room(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        let connection = self.connections.get(id).expect("it has just sent");
        connection.output.front.iter_mut().for_each(|front| front.unpin(PIECES_PER_CALL));
        let op = handler.ring().await_writable(&connection.socket, id.into());
        connection.output.sending = Sending::AwaitingRoom { op, since: self.now };
    }

    /// Ends a [`Handler::on_cold_output`]. The response's header has promised those bytes, so
    /// after an error the connection can only be closed.
    pub fn resume_output(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        outcome: Result<(), impl std::fmt::Display>,
    ) {
        match outcome {
            Ok(()) => self.wake_output(id, true),
            Err(error) => self.abort(handler, id, &error),
        }
    }

    /// The socket has room again, or the first piece `is_prefetched`.
    pub(super) fn wake_output(&mut self, id: ConnectionId, is_prefetched: bool) {
        if let Some(connection) = self.connections.get(id) {
            connection.output.sending =
                if is_prefetched { Sending::Prefetched } else { Sending::Idle };
            self.connections.touch(id);
        }
    }
}
