//! Giving up clients' connections between two requests, so that they outlast a change of role.
//!
//! A connection is read no further, and leaves once all that it has asked is answered and sent.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use ringmq_remoting::{Command, Frame};
use ringmq_tls::Layer;
use tokio::sync::oneshot;

use super::intake::{Receiving, Stall};
use super::{ConnectionId, Stage, Worker};
use crate::node::Notice;

/// Connections that have not come to rest by then are closed.
const PATIENCE: Duration = Duration::from_secs(1);
/// For all of a thread's connections. Past it, a client waits for its own next heartbeat.
const MAX_HEARTBEAT_BYTES: usize = 8 << 20;

/// A client's connection on its way from one owner to the next.
pub(crate) struct Client {
    pub socket: TcpStream,
    pub layer: Layer,
    /// The client's own, even behind a tunnel.
    pub address: SocketAddr,
    pub is_tunnelled: bool,
    /// Its last heartbeat, as a one-way request. Clients send the next up to 30 s later.
    pub heartbeat: Vec<u8>,
    /// Received and not served.
    pub backlog: Vec<u8>,
}

impl Client {
    pub(crate) fn new(socket: TcpStream, address: SocketAddr) -> Self {
        Self {
            socket,
            layer: Layer::Undecided,
            address,
            is_tunnelled: false,
            heartbeat: Vec::new(),
            backlog: Vec::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Parting {
    connections: Vec<ConnectionId>,
    pub heartbeat_bytes: usize,
}

impl Worker {
    /// Keeps a connection's heartbeat, or with `None` forgets it.
    pub(super) fn keep_heartbeat(&mut self, id: ConnectionId, frame: Option<&Frame<'_>>) {
        let connection = self.post.connections.get(id).expect("it is being served");
        self.parting.heartbeat_bytes -= std::mem::take(&mut connection.heartbeat).len();
        let has_room = |frame: &&Frame<'_>| {
            self.parting.heartbeat_bytes + frame.body.len() <= MAX_HEARTBEAT_BYTES
        };
        if let Some(frame) = frame.filter(has_room) {
            let mut bytes = Vec::new();
            Command::from(frame).encode_as(frame.head.oneway(), &mut bytes);
            self.parting.heartbeat_bytes += bytes.len();
            connection.heartbeat = bytes.into();
        }
    }

    pub(super) fn part_with(&mut self, id: ConnectionId) {
        if let Some(connection) = self.post.connections.get(id)
            && !std::mem::replace(&mut connection.is_parting, true)
        {
            self.parting.connections.push(id);
        }
    }

    /// Until [`Worker::open_door`], every client goes to the node.
    pub(crate) fn part_with_all(&mut self, done: oneshot::Sender<()>) {
        self.stage = Stage::Parting { until: self.now.instant + PATIENCE, done };
        self.diverts = true;
        let clients = self.post.connections.iter().filter(|(_, open)| open.link.is_none());
        let clients: Vec<_> = clients.map(|(id, _)| id).collect();
        clients.into_iter().for_each(|id| self.part_with(id));
        self.release_parked();
        self.empty_lobby();
    }

    /// Serves clients again. If it `diverts`, only those that the node gives it.
    pub(crate) fn open_door(&mut self, diverts: bool) {
        if matches!(self.stage, Stage::Serving | Stage::Parting { .. } | Stage::Parted) {
            (self.stage, self.diverts) = (Stage::Serving, diverts);
        }
    }

    pub(super) fn advance_parting(&mut self) {
        if !self.parting.connections.is_empty() {
            let mut parting = std::mem::take(&mut self.parting.connections);
            parting.retain(|&id| !self.try_to_part(id));
            self.parting.connections.append(&mut parting);
        }
        if let Stage::Parting { until, .. } = self.stage
            && (self.parting.connections.is_empty() || until <= self.now.instant)
        {
            for id in std::mem::take(&mut self.parting.connections) {
                self.drop_connection(id, &"it was still busy when this broker changed its role");
            }
            if let Stage::Parting { done, .. } = std::mem::replace(&mut self.stage, Stage::Parted) {
                let _ = done.send(());
            }
        }
    }

    /// True once the connection has gone.
    fn try_to_part(&mut self, id: ConnectionId) -> bool {
        let Some(connection) = self.post.connections.get(id) else {
            return true;
        };
        let input = &mut connection.input;
        input.stall = Some(Stall::Parting);
        if let Receiving::Once(op) | Receiving::Multishot(op) = input.receiving {
            self.ring.cancel(op);
            input.receiving = Receiving::Cancelled;
        }
        if matches!(input.receiving, Receiving::Cancelled) || !connection.is_settled() {
            return false;
        }
        // Without a descriptor to spare, the client has to connect again.
        if let Ok(socket) = connection.socket.try_clone() {
            self.shared.tell_node(Notice::Client(Client {
                socket,
                layer: std::mem::replace(&mut connection.layer, Layer::Plain),
                address: connection.address,
                is_tunnelled: connection.is_tunnelled,
                heartbeat: connection.heartbeat.to_vec(),
                backlog: connection.input.unserved().to_vec(),
            }));
        }
        self.close(id);
        true
    }
}
