//! Sending a connection's responses. Stored bytes never pass through user space:
//! a long run goes by `sendfile`, and short ones are gathered from the mapping.
//!
//! Either call would block on a page that is not cached, so pages are checked
//! just before it, and read in through the ring if they are missing.

use std::io;
use std::time::{Duration, Instant};

use ringmq_reactor::{FileRange, OpId, Outgoing, Piece};
use ringmq_remoting::limits::MAX_FRAME_BYTES;

use ringmq_tls::Layer;

use super::spares::Spares;
use super::{ConnectionId, Tag, Worker};

/// How long the store's word that a range is cached holds.
pub(super) const HOT_FOR: Duration = Duration::from_secs(1);
/// More than a socket takes at once is not worth checking for one call.
pub(super) const BYTES_PER_CALL: usize = 1 << 20;
const PIECES_PER_CALL: usize = 1024;
/// Replies that were asked for before reading stopped can still pile up. Past this,
/// the client has lost its claim to them.
const HOPELESS_BYTES: usize = 2 * MAX_FRAME_BYTES;
/// Reading one cold range brings in those near it, which would then go out unverified.
const VERIFIED_AHEAD_BYTES: usize = 16 << 20;
const SPARE_QUEUE_BYTES: usize = 256 << 10;

/// The memory in all of a thread's unsent responses. Queues are pooled, so an
/// idle connection holds none.
pub(super) struct OutputMemory {
    pub used: usize,
    limit: usize,
    spare: Spares<Outgoing>,
}

impl OutputMemory {
    pub(super) fn new(limit: usize) -> Self {
        Self { used: 0, limit, spare: Spares::new(SPARE_QUEUE_BYTES) }
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.used > self.limit
    }
}

#[derive(Default)]
pub(super) enum Sending {
    #[default]
    Idle,
    /// The ring holds the front queue.
    InRing,
    AwaitingRoom {
        op: OpId,
        since: Instant,
    },
    Warming,
    /// The first piece has just been read in, so it goes without another check.
    Warmed,
}

#[derive(Default)]
pub(super) struct Output {
    pub sending: Sending,
    /// Under TLS: taken from the queues and encrypted, and not sent yet.
    pub sealed: Vec<u8>,
    /// Being sent. Nothing is added to it, so the ring can hold it.
    front: Option<Outgoing>,
    front_footprint: usize,
    back: Option<Outgoing>,
}

impl Output {
    pub(super) fn footprint(&self) -> usize {
        self.sealed.len() + self.front_footprint + self.back.as_ref().map_or(0, Outgoing::footprint)
    }

    /// For how long the peer has left the socket full.
    pub(super) fn unread_for(&self, now: Instant) -> Duration {
        match self.sending {
            Sending::AwaitingRoom { since, .. } => now - since,
            _ => Duration::ZERO,
        }
    }

    pub(super) fn queue(&mut self, memory: &mut OutputMemory, add: impl FnOnce(&mut Outgoing)) {
        let back = self.back.get_or_insert_with(|| memory.spare.take());
        let before = back.footprint();
        add(back);
        memory.used += back.footprint() - before;
    }

    /// The stored bytes that are next in line.
    pub(super) fn next_ranges(&self) -> Vec<FileRange> {
        let pieces = self.front.iter().chain(&self.back).flat_map(Outgoing::pieces);
        let ranges = pieces.filter_map(|piece| match piece {
            Piece::File { range, .. } => Some(range.clone()),
            Piece::Bytes(_) => None,
        });
        let mut bytes = 0;
        let is_near = |range: &FileRange| {
            bytes += range.len;
            bytes - range.len < VERIFIED_AHEAD_BYTES
        };
        ranges.take(PIECES_PER_CALL).take_while(is_near).collect()
    }

    /// The queue to send from next, if there is anything to send.
    pub(super) fn next_queue(&mut self, memory: &mut OutputMemory) -> Option<&mut Outgoing> {
        while self.front.as_ref().is_none_or(Outgoing::is_empty) {
            memory.used -= std::mem::take(&mut self.front_footprint);
            if let Some(done) = self.front.take() {
                memory.spare.give(done.capacity(), done);
            }
            self.front_footprint = self.front.insert(self.back.take()?).footprint();
        }
        self.front.as_mut()
    }

    /// Takes a closed connection's memory back. Returns the operation to cancel.
    pub(super) fn forget(self, memory: &mut OutputMemory) -> Option<OpId> {
        memory.used -= self.footprint();
        match self.sending {
            Sending::AwaitingRoom { op, .. } => Some(op),
            _ => None,
        }
    }
}

enum Step {
    /// Send so many pieces together. With `more`, a `sendfile` follows at once.
    Gather {
        pieces: usize,
        more: bool,
    },
    Sendfile(FileRange),
    Warm(FileRange),
}

fn next_step(outgoing: &Outgoing, sendfile_min: usize, is_warmed: bool, now: Instant) -> Step {
    let mut bytes = 0;
    for (pieces, piece) in outgoing.pieces().iter().enumerate() {
        if pieces == PIECES_PER_CALL || bytes >= BYTES_PER_CALL {
            return Step::Gather { pieces, more: false };
        }
        bytes += piece.size();
        let Piece::File { range, cached_until } = piece else {
            continue;
        };
        let is_long = range.len >= sendfile_min;
        let len = if is_long { range.len.min(BYTES_PER_CALL) } else { range.len };
        let is_cached = cached_until.is_some_and(|until| now < until)
            || is_warmed && pieces == 0
            || range.is_cached(len);
        match (pieces, is_cached, is_long) {
            (_, true, false) => {}
            (0, true, true) => return Step::Sendfile(FileRange { len, ..range.clone() }),
            (0, false, _) => return Step::Warm(FileRange { len, ..range.clone() }),
            _ => return Step::Gather { pieces, more: is_cached },
        }
    }
    Step::Gather { pieces: outgoing.pieces().len(), more: false }
}

impl Worker {
    /// Sends until the connection has to wait, or has nothing left.
    pub(super) fn flush(&mut self, id: ConnectionId) {
        let mut lent = 0;
        while let Some((connection, memory)) = self.post.connections.with_memory(id) {
            let output = &mut connection.output;
            if output.footprint() > HOPELESS_BYTES {
                return self.drop_connection(id, &"it does not read its responses");
            }
            let is_warmed = match output.sending {
                Sending::Idle => false,
                Sending::Warmed => true,
                _ => return,
            };
            output.sending = Sending::Idle;
            if matches!(connection.layer, Layer::Tls(_)) {
                return self.flush_sealed(id);
            }
            let Some(outgoing) = output.next_queue(memory) else {
                return;
            };
            let sendfile_min = self.tuning.sendfile_min_bytes;
            match next_step(outgoing, sendfile_min, is_warmed, self.now.instant) {
                // Through the ring, each of a row of long responses would wait a turn for its header.
                // In the end one does, so that a fast reader cannot keep the thread.
                Step::Gather { pieces: 1, more: true }
                    if outgoing.starts_with_bytes() && lent < BYTES_PER_CALL =>
                {
                    let sent = outgoing.send_first_bytes(&*connection.socket);
                    self.account_for_send(id, sent);
                }
                Step::Gather { pieces, more } => {
                    let outgoing = output.front.take().expect("it was just examined");
                    output.sending = Sending::InRing;
                    self.ring.send(&connection.socket, outgoing, pieces, more, Tag::Connection(id));
                }
                Step::Sendfile(range) => {
                    let sent = range.send_to(&*connection.socket);
                    let from_files = self.account_for_send(id, sent);
                    self.counters().sendfile_calls.add(usize::from(from_files > 0));
                    self.counters().sendfile_bytes.add(from_files);
                    lent += from_files;
                }
                Step::Warm(range) => {
                    output.sending = Sending::Warming;
                    self.warm_output(id, range);
                }
            }
        }
    }

    pub(super) fn sent(&mut self, id: ConnectionId, outgoing: Outgoing, sent: io::Result<usize>) {
        let Some(connection) = self.post.connections.get(id) else {
            return;
        };
        (connection.output.front, connection.output.sending) = (Some(outgoing), Sending::Idle);
        let from_files = self.account_for_send(id, sent);
        self.counters().gathered_sends.add(usize::from(from_files > 0));
        self.counters().gathered_bytes.add(from_files);
        self.post.connections.touch(id);
    }

    /// Returns how many of the bytes sent were stored ones.
    fn account_for_send(&mut self, id: ConnectionId, sent: io::Result<usize>) -> usize {
        let connection = self.post.connections.get(id).expect("it has just sent");
        match sent {
            Ok(sent) if sent > 0 => {
                connection.last_active = self.now.instant;
                return connection.output.front.as_mut().expect("it was sent from").advance(sent);
            }
            Err(error) => self.fail_to_send(id, &error),
            Ok(_) => self.drop_connection(id, &"a segment is shorter than it was"),
        }
        0
    }

    pub(super) fn fail_to_send(&mut self, id: ConnectionId, error: &io::Error) {
        match error.kind() {
            io::ErrorKind::WouldBlock => self.await_room(id),
            _ if is_peer_gone(error) => self.close(id),
            _ => self.drop_connection(id, &format_args!("cannot send: {error}")),
        }
    }

    pub(super) fn await_room(&mut self, id: ConnectionId) {
        let connection = self.post.connections.get(id).expect("it has just sent");
        let op = self.ring.await_writable(&connection.socket, Tag::Connection(id));
        connection.output.sending = Sending::AwaitingRoom { op, since: self.now.instant };
    }

    /// The socket has room again, or the first piece `is_warmed`.
    pub(super) fn resume_output(&mut self, id: ConnectionId, is_warmed: bool) {
        if let Some(connection) = self.post.connections.get(id) {
            connection.output.sending = if is_warmed { Sending::Warmed } else { Sending::Idle };
            self.post.connections.touch(id);
        }
    }
}

fn is_peer_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut};
    matches!(error.kind(), BrokenPipe | ConnectionReset | TimedOut)
}
