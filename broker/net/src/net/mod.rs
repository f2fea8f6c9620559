//! Running a thread's connections on its ring.

mod bulk;
mod frames;
mod receive;
mod send;
mod step;
mod tls;

use std::fmt::Display;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_reactor::{Completion, FileRange, Pipe, ResidencyCheck, Ring};
use ringmq_tls::{Acceptor, Layer};
pub use tls::Handshake;
use tracing::warn;

use crate::budget::Shares;
use crate::connections::Connections;
use crate::ids::{ConnectionId, Peer, Protocol};
use crate::input::{InputMemory, Receiving, Stall};
use crate::throttle::Throttle;

ringmq_cluster::counters! {
    Counters {
        gathered_sends: "pullGatheredSends",
        gathered_bytes: "pullGatheredBytes",
        sendfile_calls: "pullSendfileCalls",
        sendfile_bytes: "pullSendfileBytes",
        stalls: "backpressureStalls",
        malformed_frames: "malformedFrames",
        connections_refused: "connectionsRefused",
    }
}

/// Why a connection cannot go on after these bytes. It is closed without its unsent responses.
#[derive(Debug)]
pub struct Malformed(pub Box<dyn std::error::Error>);

/// What [`Net`] needs of its thread: the ring, and the sessions of its connections.
pub trait Handler {
    type Tag: Copy + From<ConnectionId>;

    fn ring(&mut self) -> &mut Ring<Self::Tag>;

    /// The length of the frame that `buffered` starts with, once that can be told. It is not 0,
    /// and the protocol must bound it.
    fn frame_len(
        &mut self,
        from: (ConnectionId, Peer),
        buffered: &[u8],
    ) -> Result<Option<usize>, Malformed>;

    /// Serves a whole frame, or says why it must wait.
    fn on_frame(
        &mut self,
        connections: &mut Connections,
        from: (ConnectionId, Peer),
        frame: &[u8],
    ) -> Result<Option<Stall>, Malformed>;

    /// The connection's next stored bytes, `range`, are not in the page cache. It sends nothing
    /// until [`Net::resume_output`].
    fn on_cold_output(&mut self, connections: &mut Connections, id: ConnectionId, range: FileRange);

    /// Has the step run on another thread, and given to [`Net::resume_handshake`]. One that is
    /// returned is run at once.
    fn on_handshake(&mut self, id: ConnectionId, step: Box<Handshake>) -> Option<Box<Handshake>>;

    fn on_close(&mut self, id: ConnectionId, closed: Closed);
}

pub struct Closed {
    pub peer: Peer,
    /// Some of its requests are still open.
    pub has_unanswered: bool,
    /// The connection, if it has been handed off rather than ended.
    pub handoff: Option<Handoff>,
}

/// A client's connection on its way from one owner to the next, between two requests.
pub struct Handoff {
    pub socket: TcpStream,
    pub layer: Layer,
    pub protocol: Protocol,
    /// The client's own, even behind a tunnel.
    pub address: SocketAddr,
    pub is_tunnelled: bool,
    /// Frames that restore its session, which the next owner serves first.
    pub replay: Vec<u8>,
    /// What was received and not served.
    pub backlog: Vec<u8>,
}

impl Handoff {
    pub fn new(socket: TcpStream, protocol: Protocol, address: SocketAddr) -> Self {
        let (replay, backlog) = Default::default();
        Self {
            socket,
            layer: Layer::Undecided,
            protocol,
            address,
            is_tunnelled: false,
            replay,
            backlog,
        }
    }
}

pub struct Net {
    pub connections: Connections,
    input_memory: InputMemory,
    tls: tls::Tls,
    counters: Arc<Counters>,
    bulk: bulk::Bulk,
    /// When the connections with a [`Stall::Share`] are served again, although none has a response.
    shares_due: Option<Instant>,
    residency: ResidencyCheck,
    /// Without one, each run of a row takes a `sendfile`.
    pipe: Option<Pipe>,
    /// Stored bytes of this length or more go without a copy.
    pub sendfile_min_bytes: usize,
    /// Zero for no limit.
    max_idle: Duration,
    last_sweep: Instant,
    warnings: Throttle,
    /// Read once a turn.
    now: Instant,
    /// This turn has left something for the next, so the loop must not sleep.
    has_work: bool,
    /// This turn has left a connection with more to send.
    has_unsent: bool,
    /// Empty between calls, and kept for its capacity.
    next_in_line: Vec<ConnectionId>,
}

impl Net {
    pub fn new(
        shares: &Shares,
        acceptor: Acceptor,
        max_idle: Duration,
        counters: Arc<Counters>,
        now: Instant,
    ) -> Self {
        Self {
            connections: Connections::new(shares, now),
            input_memory: InputMemory::new(shares.input),
            tls: tls::Tls::new(acceptor),
            counters,
            bulk: bulk::Bulk::default(),
            shares_due: None,
            residency: ResidencyCheck::default(),
            pipe: Pipe::new()
                .inspect_err(|error| warn!("reads will be slower: cannot open a pipe: {error}"))
                .ok(),
            sendfile_min_bytes: usize::MAX,
            max_idle,
            last_sweep: now,
            warnings: Throttle::default(),
            now,
            has_work: true,
            has_unsent: false,
            next_in_line: Vec::new(),
        }
    }

    pub fn begin_turn(&mut self, now: Instant) {
        (self.now, self.connections.now) = (now, now);
        (self.has_work, self.has_unsent) = (false, false);
    }

    /// Takes the completion of an operation that was tagged with this connection.
    #[inline]
    pub fn complete(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        completion: Completion,
    ) {
        match completion {
            Completion::Received { bytes, more } => self.received(handler, id, bytes, more),
            Completion::Sent { outgoing, sent } => self.sent(handler, id, outgoing, sent),
            Completion::Readable { has_ended, more } => self.became_readable(id, has_ended, more),
            Completion::Writable => self.wake_output(id, false),
            _ => unreachable!("a connection starts no other operation"),
        }
    }

    /// Call it once the turn's responses are queued. It gives the budget that they have freed to
    /// the connections that wait for it, sends, and starts receives.
    pub fn end_turn(&mut self, handler: &mut impl Handler) {
        self.admit_waiting(handler);
        self.retry_shares(handler);
        self.enforce_limits(handler);
        self.tend_connections(handler);
        let mut leaving = std::mem::take(&mut self.connections.leaving);
        leaving.retain(|&id| !self.try_to_hand_off(handler, id));
        self.connections.leaving = leaving;
    }

    /// When the next turn is due although no input has come.
    pub fn deadline(&self) -> Option<Instant> {
        if self.has_work || self.connections.has_touched() || !self.bulk.ready.is_empty() {
            return Some(self.now);
        }
        let sweep = (!self.connections.is_empty()).then(|| self.next_sweep());
        self.shares_due.into_iter().chain(sweep).min()
    }

    /// Whether a connection's output goes on only once the loop has taken a completion.
    pub fn has_unsent(&self) -> bool {
        self.has_unsent
    }

    /// Adds a connection. Once its session exists, call [`Self::start`].
    pub fn open(
        &mut self,
        (socket, layer): (TcpStream, Layer),
        peer: Peer,
        address: SocketAddr,
    ) -> ConnectionId {
        let _ = socket.set_nodelay(true);
        let input = self.input_memory.open(self.now);
        self.connections.insert((Rc::new(socket), layer), (peer, address), input)
    }

    /// Serves the plain bytes that a connection's last owner had, and then those in its TLS session.
    pub fn start(&mut self, handler: &mut impl Handler, id: ConnectionId, plain: &[Vec<u8>]) {
        plain.iter().for_each(|bytes| self.serve_bytes(handler, id, bytes));
        self.decrypt(handler, id, &[]);
    }

    /// The socket itself closes once the ring has let go of it.
    pub fn close(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        self.remove(handler, id, None);
    }

    /// Closes a connection, and logs why.
    pub fn abort(&mut self, handler: &mut impl Handler, id: ConnectionId, reason: &dyn Display) {
        if let Some(connection) = self.connections.get(id)
            && self.warnings.allows(self.now)
        {
            warn!("closing the connection from {}: {reason}", connection.address);
        }
        self.close(handler, id);
    }

    fn remove(&mut self, handler: &mut impl Handler, id: ConnectionId, handoff: Option<Handoff>) {
        let Some(connection) = self.connections.remove(id) else {
            return;
        };
        let operations = [connection.input.operation(), connection.output.operation()];
        operations.into_iter().flatten().for_each(|operation| handler.ring().cancel(operation));
        self.input_memory.close(id, connection.input);
        // A log that has lost a link may have something to confirm or refuse.
        self.has_work |= matches!(connection.peer, Peer::Replica(_));
        let has_unanswered = connection.unanswered > 0;
        handler.on_close(id, Closed { peer: connection.peer, has_unanswered, handoff });
    }

    /// Starts to [hand off](Connections::hand_off) every client's connection.
    pub fn hand_off_clients(&mut self) {
        let clients = self.connections.iter().filter(|(_, it)| matches!(it.peer, Peer::Client(_)));
        for id in Vec::from_iter(clients.map(|(id, _)| id)) {
            self.connections.hand_off(id);
        }
    }

    pub fn is_handing_off(&self) -> bool {
        !self.connections.leaving.is_empty()
    }

    /// Closes the connections that have yet to be handed off.
    pub fn abort_handoffs(&mut self, handler: &mut impl Handler, reason: &dyn Display) {
        for id in std::mem::take(&mut self.connections.leaving) {
            self.abort(handler, id, reason);
        }
    }

    /// True once the connection has gone.
    fn try_to_hand_off(&mut self, handler: &mut impl Handler, id: ConnectionId) -> bool {
        let Some(connection) = self.connections.get(id) else {
            return true;
        };
        let (input, peer) = (&mut connection.input, connection.peer);
        input.stall = Some(Stall::HandOff);
        if let Some(operation) = input.operation() {
            handler.ring().cancel(operation);
            input.receiving = Receiving::Cancelled;
        }
        if input.receiving == Receiving::Cancelled || !connection.is_settled() {
            return false;
        }
        // Without a descriptor to spare, the client has to connect again.
        let handoff = match (connection.socket.try_clone(), peer) {
            (Ok(socket), Peer::Client(protocol)) => Some(Handoff {
                layer: std::mem::replace(&mut connection.layer, Layer::Plain),
                backlog: connection.input.unserved().to_vec(),
                ..Handoff::new(socket, protocol, connection.address)
            }),
            _ => None,
        };
        self.remove(handler, id, handoff);
        true
    }
}
