//! One thread's connections and their open requests: all of the network that a front end sees.

use std::net::SocketAddr;
use std::time::Instant;

use ringmq_reactor::{File, FileRange, Socket};
use ringmq_store::Extent;
use ringmq_tls::Layer;
use slab::Slab;

use crate::budget::{Balance, Budget, Charge, Shares};
use crate::ids::{ConnectionId, Peer, RequestId};
use crate::input::{Input, Stall};
use crate::output::{Output, OutputMemory, Response};
use crate::share::{Share, Window};

/// Long polls count, and one consumer may have one for each of many queues.
const MAX_UNANSWERED: u32 = 65_536;
/// A control request's response may be far larger than what it is charged.
const MAX_UNANSWERED_CONTROL: u32 = 16;
/// A client that leaves this much unread is not read either.
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// The limit on unread bytes once such clients have used up the thread's share.
const UNSENT_ALLOWANCE: usize = 4 << 10;

/// A frame from another thread that answers no request.
pub struct Push {
    pub bytes: Vec<u8>,
    /// The frame goes on with a stored record's bytes, and ends with these.
    pub stored: Option<(Extent<File>, Vec<u8>)>,
    /// The session must pass the client's answer on.
    pub expects_response: bool,
}

impl Push {
    pub fn write(self, out: &mut Response<'_>) {
        out.bytes(|out| out.extend(self.bytes));
        if let Some((extent, rest)) = self.stored {
            out.stored([Extent { hot: false, ..extent }]);
            out.bytes(|out| out.extend(rest));
        }
    }
}

pub(crate) struct Connection {
    serial: u32,
    pub peer: Peer,
    pub socket: Socket,
    pub address: SocketAddr,
    /// When a byte last went either way.
    pub last_active: Instant,
    pub layer: Layer,
    pub input: Input,
    pub output: Output,
    /// Another thread has its TLS session, and its backlog holds encrypted bytes.
    pub is_in_handshake: bool,
    share: Share,
    pub unanswered: u32,
    unanswered_control: u32,
    /// Its later requests rely on a control request that has no response yet.
    awaits_control: bool,
    is_touched: bool,
    is_leaving: bool,
}

impl Connection {
    /// Whether every request has been answered, and every response sent.
    pub(crate) fn is_settled(&self) -> bool {
        self.unanswered == 0 && self.output.footprint() == 0 && !self.is_in_handshake
    }

    #[inline]
    pub(crate) fn is_overdrawn(&self, memory: &OutputMemory) -> bool {
        let allowed = if memory.is_exhausted() { UNSENT_ALLOWANCE } else { MAX_UNSENT_BYTES };
        self.output.footprint() > allowed
            || self.awaits_control
            || self.unanswered >= MAX_UNANSWERED
            || self.unanswered_control >= MAX_UNANSWERED_CONTROL
    }
}

/// An open request outlasts its connection, since its charge must still be given back.
struct OpenRequest {
    connection: ConnectionId,
    peer: Peer,
    charge: Charge,
    /// It is a send that was not [light](Connections::is_light).
    is_heavy: bool,
    /// Its number on a connection whose responses keep their order.
    number: Option<u32>,
}

pub struct Connections {
    open: Slab<Connection>,
    serial: u32,
    requests: Slab<OpenRequest>,
    /// By [`Budget`].
    balances: [Balance; Budget::ALL.len()],
    pub(crate) window: Window,
    /// How many sends have ever been opened, and how many still are.
    sends: (u64, usize),
    /// Read once a turn.
    pub(crate) now: Instant,
    /// The connection being served has waited for a budget, and goes ahead of those that still do.
    pub(crate) has_waited: bool,
    pub(crate) output_memory: OutputMemory,
    /// The connections with something to send or to resume at the end of this turn.
    touched: Vec<ConnectionId>,
    /// The connections that are handed off once they are settled.
    pub(crate) leaving: Vec<ConnectionId>,
}

/// What a front end calls.
impl Connections {
    /// Call it before serving a request. Returns the client's address.
    #[inline]
    pub fn admit(&mut self, id: ConnectionId) -> Result<SocketAddr, Stall> {
        let (connection, memory) = self.with_memory(id).expect("it is being served");
        match connection.is_leaving {
            _ if connection.is_overdrawn(memory) => Err(Stall::Overdrawn),
            true => Err(Stall::HandOff),
            false => Ok(connection.address),
        }
    }

    /// Call it before opening a request that is charged to this budget.
    #[inline]
    pub fn check_budget(&mut self, budget: Budget) -> Result<(), Stall> {
        let is_first = self.has_waited || self.balance(budget).waiting.is_empty();
        if is_first && self.has_room(budget) { Ok(()) } else { Err(Stall::Budget(budget)) }
    }

    /// Call it before [`Self::check_budget`] for [`Budget::Appends`].
    #[inline]
    pub fn check_share(&self, id: ConnectionId) -> Result<(), Stall> {
        let room = self.balances[Budget::Appends as usize].room();
        let share = &self.open[id.slot as usize].share;
        if self.window.admits(share, room, self.now) { Ok(()) } else { Err(Stall::Share) }
    }

    /// Whether the connection being served has a request open.
    #[inline]
    pub fn has_unanswered(&self, id: ConnectionId) -> bool {
        self.open[id.slot as usize].unanswered > 0
    }

    /// Whether the next send of the connection being served may go ahead of those of floods.
    #[inline]
    pub fn is_light(&self, id: ConnectionId) -> bool {
        self.open[id.slot as usize].share.is_light()
    }

    /// Whether it may open a request of [`Budget::Throttled`]. It must leave as much as it holds.
    pub fn may_throttle(&self, id: ConnectionId) -> bool {
        let room = self.balances[Budget::Throttled as usize].room();
        self.open[id.slot as usize].share.throttled_bytes < room
    }

    /// Takes on a request of the connection being served. Even one that the client wants no
    /// answer to must get a [response](Self::respond), with no bytes, as that ends its charge.
    #[inline(always)]
    pub fn open_request(&mut self, id: ConnectionId, charge: Charge) -> RequestId {
        if let Some(budget) = charge.budget {
            self.balance(budget).used += charge.bytes as usize;
        }
        let connection = &mut self.open[id.slot as usize];
        let is_heavy = charge.budget == Some(Budget::Appends) && !connection.share.is_light();
        connection.share.heavy_sends += u32::from(is_heavy);
        match charge.budget {
            Some(Budget::Appends) => {
                self.window.charge(&mut connection.share, charge.bytes as usize, self.now);
                self.sends =
                    (self.sends.0 + u64::from(charge.sends), self.sends.1 + charge.open_sends());
            }
            Some(Budget::Throttled) => connection.share.throttled_bytes += charge.bytes as usize,
            _ => {}
        }
        connection.unanswered += 1;
        connection.unanswered_control += u32::from(charge.budget == Some(Budget::Control));
        let (peer, number) = (connection.peer, connection.output.number_request());
        RequestId(self.requests.insert(OpenRequest {
            connection: id,
            peer,
            charge,
            is_heavy,
            number,
        }) as u32)
    }

    /// Whose an open request is, even if its connection has closed.
    #[inline]
    pub fn sender_of(&self, request: RequestId) -> Peer {
        self.requests[request.0 as usize].peer
    }

    /// Ends an open request. `write` is not called if the connection has closed.
    #[inline]
    pub fn respond(&mut self, request: RequestId, write: impl FnOnce(&mut Response<'_>)) {
        let OpenRequest { connection: id, charge, is_heavy, number, .. } =
            self.requests.remove(request.0 as usize);
        if let Some(budget) = charge.budget {
            self.balance(budget).used -= charge.bytes as usize;
        }
        self.sends.1 -= charge.open_sends();
        let open = self.open.get_mut(id.slot as usize).filter(|it| it.serial == id.serial);
        let (Some(connection), memory) = (open, &mut self.output_memory) else {
            return;
        };
        match charge.budget {
            Some(Budget::Appends) => {
                self.window.release(&mut connection.share, charge.bytes as usize, self.now);
            }
            Some(Budget::Throttled) => connection.share.throttled_bytes -= charge.bytes as usize,
            _ => {}
        }
        connection.share.heavy_sends -= u32::from(is_heavy);
        connection.unanswered -= 1;
        connection.unanswered_control -= u32::from(charge.budget == Some(Budget::Control));
        connection.awaits_control &= connection.unanswered_control > 0;
        match number {
            Some(number) => connection.output.queue_in_order(memory, number, write),
            None => connection.output.queue(memory, write),
        }
        self.touch(id);
    }

    /// Frees what a request holds of [`Budget::Relays`], since it now waits without its bytes.
    pub fn discharge(&mut self, request: RequestId) {
        let charge = &mut self.requests[request.0 as usize].charge;
        if charge.budget == Some(Budget::Relays) {
            let bytes = std::mem::replace(charge, Charge::FREE).bytes;
            self.balance(Budget::Relays).used -= bytes as usize;
        }
    }

    /// Sends a frame that answers no request. It overtakes the responses that wait for their turn.
    pub fn push(&mut self, id: ConnectionId, write: impl FnOnce(&mut Response<'_>)) {
        if let Some((connection, memory)) = self.with_memory(id) {
            connection.output.queue(memory, write);
            self.touch(id);
        }
    }

    /// Has the responses to requests that are opened from here on sent in the requests' order.
    pub fn keep_order(&mut self, id: ConnectionId) {
        self.get(id).into_iter().for_each(|connection| connection.output.keep_order());
    }

    /// Has [`Self::admit`] stall the connection while it has a [`Budget::Control`] request open.
    pub fn await_control(&mut self, id: ConnectionId) {
        self.get(id).into_iter().for_each(|connection| connection.awaits_control = true);
    }

    /// Reads the connection no further, and gives it up once all that it has asked is sent.
    pub fn hand_off(&mut self, id: ConnectionId) {
        if self.get(id).is_some_and(|it| !std::mem::replace(&mut it.is_leaving, true)) {
            self.leaving.push(id);
        }
    }

    /// How many sends have ever been opened, and how many still are.
    pub fn sends(&self) -> (u64, usize) {
        self.sends
    }

    /// Sets what the connections that send without waiting may have open together.
    pub fn set_send_window(&mut self, bytes: usize) {
        self.window.bytes = bytes;
    }

    /// `None` once the connection has closed.
    pub fn peer(&mut self, id: ConnectionId) -> Option<(Peer, SocketAddr)> {
        self.get(id).map(|connection| (connection.peer, connection.address))
    }

    /// The stored bytes that the connection sends next.
    pub fn next_ranges(&mut self, id: ConnectionId) -> Vec<FileRange> {
        self.get(id).map_or(Vec::new(), |connection| connection.output.next_ranges())
    }

    /// Whether every client's request has been answered, and every response sent.
    pub fn are_settled(&self) -> bool {
        self.open.iter().all(|(_, it)| matches!(it.peer, Peer::Replica(_)) || it.is_settled())
    }
}

impl Connections {
    pub(crate) fn new(shares: &Shares, now: Instant) -> Self {
        Self {
            open: Slab::new(),
            serial: 0,
            requests: Slab::new(),
            balances: Budget::ALL.map(|budget| Balance::of(budget, shares)),
            window: Window::new(),
            sends: (0, 0),
            now,
            has_waited: false,
            output_memory: OutputMemory::new(shares.output),
            touched: Vec::new(),
            leaving: Vec::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn insert(
        &mut self,
        (socket, layer): (Socket, Layer),
        (peer, address): (Peer, SocketAddr),
        input: Input,
    ) -> ConnectionId {
        self.serial = self.serial.wrapping_add(1);
        let slot = self.open.insert(Connection {
            serial: self.serial,
            peer,
            socket,
            address,
            last_active: input.grew_at,
            layer,
            input,
            output: Output::default(),
            is_in_handshake: false,
            share: Share::new(self.now),
            unanswered: 0,
            unanswered_control: 0,
            awaits_control: false,
            is_touched: false,
            is_leaving: false,
        });
        let id = ConnectionId { slot: slot as u32, serial: self.serial };
        self.touch(id);
        id
    }

    pub(crate) fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        self.output_memory.used -= self.get(id)?.output.footprint();
        let mut connection = self.open.remove(id.slot as usize);
        self.window.close(&mut connection.share);
        Some(connection)
    }

    #[inline]
    pub(crate) fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.with_memory(id).map(|(connection, _)| connection)
    }

    #[inline]
    pub(crate) fn with_memory(
        &mut self,
        id: ConnectionId,
    ) -> Option<(&mut Connection, &mut OutputMemory)> {
        let connection = self.open.get_mut(id.slot as usize).filter(|it| it.serial == id.serial)?;
        Some((connection, &mut self.output_memory))
    }

    pub(crate) fn iter(&mut self) -> impl Iterator<Item = (ConnectionId, &mut Connection)> {
        let open = self.open.iter_mut();
        open.map(|(slot, it)| (ConnectionId { slot: slot as u32, serial: it.serial }, it))
    }

    #[inline]
    pub(crate) fn touch(&mut self, id: ConnectionId) {
        if self.get(id).is_some_and(|it| !std::mem::replace(&mut it.is_touched, true)) {
            self.touched.push(id);
        }
    }

    pub(crate) fn has_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    pub(crate) fn next_touched(&mut self) -> Option<ConnectionId> {
        let id = self.touched.pop()?;
        self.get(id).into_iter().for_each(|connection| connection.is_touched = false);
        Some(id)
    }

    #[inline]
    pub(crate) fn balance(&mut self, budget: Budget) -> &mut Balance {
        &mut self.balances[budget as usize]
    }

    #[inline]
    pub(crate) fn has_room(&mut self, budget: Budget) -> bool {
        self.balance(budget).has_room()
            && !(budget == Budget::Bulky && self.output_memory.is_exhausted())
    }
}
