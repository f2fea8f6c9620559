//! Kafka's connections on one data thread.
//!
//! As in Kafka, a connection's requests take effect in order, and are answered in order. Only
//! produces overlap: any other request waits for those before it, and holds up those after it.

mod login;
mod request;

use std::net::SocketAddr;
use std::sync::Arc;

use request::Request;
use ringmq_access::Identity;
use ringmq_config::KafkaNetwork;
use ringmq_control::Shared;
use ringmq_engine::{Client, ClientId, Login, Policy, Shard, ShardId};
use ringmq_net::{Closed, ConnectionId, Connections, Malformed, PerConnection, Stall, Throttle};
use ringmq_store::OsDisk;
use tokio::sync::mpsc;

use crate::control::Event;
use crate::sasl::ScramKeys;
use crate::wire::{self, DecodeError};

/// What all threads' sessions share.
#[derive(Clone)]
pub struct Context {
    shared: Arc<Shared>,
    /// Bounded by the data threads, which charge each request to a budget.
    control: mpsc::UnboundedSender<Event>,
}

impl Context {
    /// The events are for a [`Service`](crate::control::Service).
    pub fn new(shared: Arc<Shared>) -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (control, events) = mpsc::unbounded_channel();
        (Self { shared, control }, events)
    }

    fn tell_control(&self, event: Event) {
        // The control plane outlives the data threads, unless the start has failed.
        let _ = self.control.send(event);
    }

    fn policy(&self) -> Policy {
        Policy::new(self.shared.security.rules.load_full(), self.shared.quotas.load_full())
    }
}

/// One connection's state.
struct Session {
    client: Client,
    address: SocketAddr,
    network: KafkaNetwork,
    /// `None` until it has signed in, if it must.
    who: Option<Identity<'static>>,
    sasl: login::Sasl,
    login: Login,
    /// Its last request was a produce, which the next may overlap.
    is_producing: bool,
}

/// What the requests of all of a thread's sessions use.
struct ThreadState {
    context: Context,
    policy: Policy,
    scram_keys: ScramKeys,
    warnings: Throttle,
}

pub struct Sessions {
    shard: ShardId,
    sessions: PerConnection<Session>,
    state: ThreadState,
}

impl From<DecodeError> for Malformed {
    fn from(error: DecodeError) -> Self {
        Self(error.into())
    }
}

impl Sessions {
    pub fn new(shard: ShardId, context: Context) -> Self {
        let state = ThreadState {
            policy: context.policy(),
            scram_keys: ScramKeys::default(),
            warnings: Throttle::default(),
            context,
        };
        Self { shard, sessions: PerConnection::default(), state }
    }

    pub fn open(
        &mut self,
        connections: &mut Connections,
        id: ConnectionId,
        address: SocketAddr,
        network: KafkaNetwork,
    ) {
        connections.keep_order(id);
        let client = ClientId { shard: self.shard, connection: id.to_bits() };
        let mut session = Session {
            client: Client::new(client, address.ip()),
            address,
            network,
            who: None,
            sasl: login::Sasl::NotBegun,
            login: Login::default(),
            is_producing: false,
        };
        if let Ok(who) = self.state.policy.rules.authenticate(None, Some(address.ip()), |_| false) {
            session.sign_in(who.into_owned(), &self.state.policy);
        }
        self.sessions.insert(id, session);
    }

    /// Ends a session. A connection is never handed on: its client asks where the leaders are now.
    pub fn close(&mut self, shard: &mut Shard<OsDisk>, id: ConnectionId, closed: &mut Closed) {
        let session = self.sessions.remove(id).expect("it was opened");
        shard.close_client(&session.client, closed.has_unanswered);
        closed.handoff = None;
    }

    #[inline]
    pub fn frame_len(buffered: &[u8]) -> Result<Option<usize>, Malformed> {
        Ok(wire::frame_len(buffered)?)
    }

    /// Takes on a frame, or says why it must wait.
    pub fn on_frame(
        &mut self,
        connections: &mut Connections,
        shard: &mut Shard<OsDisk>,
        id: ConnectionId,
        bytes: &[u8],
    ) -> Result<Option<Stall>, Malformed> {
        if !shard.is_serving() {
            connections.hand_off(id);
        }
        if let Err(stall) = connections.admit(id) {
            return Ok(Some(stall));
        }
        let (session, state) = (self.sessions.get(id).expect("it was opened"), &mut self.state);
        Request { id, session, state, connections, shard }.serve(bytes)
    }

    /// Takes on the newest rules and quotas. Returns the connections on which a user has lost anything.
    pub fn renew_policy(&mut self) -> Vec<ConnectionId> {
        let newer = self.state.context.policy();
        let (older, newer) = (std::mem::replace(&mut self.state.policy, newer), &self.state.policy);
        self.state.scram_keys.retain(&newer.rules);
        let sessions = self.sessions.iter();
        sessions.filter_map(|(id, it)| (!it.renew(&older, newer)).then_some(id)).collect()
    }
}
