//! RocketMQ's connections on one data thread.

mod access;
mod consume;
mod offsets;
mod produce;
mod request;
mod response;

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};
use request::{Halt, Request};
use response::{Pending, PendingSend};
use ringmq_control::Shared;
use ringmq_engine::catalog::Catalog;
use ringmq_engine::{Client, ClientId, Error, FilterCache, Login, Output, Policy, Shard, ShardId};
use ringmq_net::{
    BufferPool, Closed, ConnectionId, Connections, Malformed, PerConnection, PerRequest, Push,
    RequestId, Stall,
};
use ringmq_reactor::File;
use ringmq_remoting::send::SendContext;
use ringmq_remoting::{Command, Decoder, frame};
use ringmq_store::{Extent, OsDisk};
use tokio::sync::mpsc;

use crate::control::Event;

/// The largest [`PendingSend`] that is used again.
const SPARE_SEND_BYTES: usize = 8 << 10;

/// What all threads' sessions share.
#[derive(Clone)]
pub struct Context {
    shared: Arc<Shared>,
    pub send: SendContext,
    /// Bounded by the data threads, which charge each request to a budget.
    control: mpsc::UnboundedSender<Event>,
}

impl Context {
    /// The events are for a [`Service`](crate::control::Service). `store_host` goes into records.
    pub fn new(
        shared: Arc<Shared>,
        store_host: SocketAddr,
    ) -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (config, (control, events)) = (&shared.config, mpsc::unbounded_channel());
        let (cluster, region) = (&config.broker_cluster_name, &config.region_id);
        let send =
            SendContext::new(cluster, region, config.trace_on, store_host, config.max_message_size);
        (Self { shared, send, control }, events)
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
    is_tunnelled: bool,
    login: Option<Box<Login>>,
    /// The answer to the request that it is stalled on, if what that needs cannot be created.
    refusal: Option<Box<Error>>,
    /// The control plane has heard of it, and must be told when it closes.
    is_known_to_control: bool,
    /// Only so many of its responses are passed on to the control plane.
    responses_owed: u32,
    /// Its last heartbeat as a one-way request, for a hand-off. The next may be 30 s away.
    heartbeat: Box<[u8]>,
}

/// What the requests of all of a thread's sessions use.
struct ThreadState {
    context: Context,
    policy: Policy,
    /// The live `brokerPermission`.
    permission: u32,
    pending: PerRequest<Pending>,
    spare_sends: BufferPool<Box<PendingSend>>,
    filters: FilterCache,
    /// Takes turns among a topic's queues when the producer leaves the choice to the broker.
    next_queue: usize,
    /// The size of all sessions' heartbeats.
    heartbeat_bytes: usize,
}

pub struct Sessions {
    shard: ShardId,
    sessions: PerConnection<Session>,
    catalog: Cache<Arc<ArcSwap<Catalog>>, Arc<Catalog>>,
    decoder: Decoder,
    state: ThreadState,
}

impl Sessions {
    pub fn new(shard: ShardId, context: Context) -> Self {
        Self {
            shard,
            sessions: PerConnection::default(),
            catalog: Cache::new(Arc::clone(&context.shared.catalog)),
            decoder: Decoder::new(),
            state: ThreadState {
                policy: context.policy(),
                permission: 0,
                pending: PerRequest::default(),
                spare_sends: BufferPool::new(SPARE_SEND_BYTES),
                filters: FilterCache::default(),
                next_queue: shard.index(),
                heartbeat_bytes: 0,
                context,
            },
        }
    }

    pub fn open(&mut self, id: ConnectionId, address: SocketAddr, is_tunnelled: bool) {
        let client = ClientId { shard: self.shard, connection: id.to_bits() };
        let session = Session {
            client: Client::new(client, address.ip()),
            is_tunnelled,
            login: None,
            refusal: None,
            is_known_to_control: false,
            responses_owed: 0,
            heartbeat: Box::default(),
        };
        self.sessions.insert(id, session);
    }

    /// Ends a session. If the connection is handed off, it adds what the next owner needs.
    pub fn close(&mut self, shard: &mut Shard<OsDisk>, id: ConnectionId, closed: &mut Closed) {
        let session = self.sessions.remove(id).expect("it was opened");
        shard.close_client(&session.client, closed.has_unanswered);
        if session.is_known_to_control {
            self.state.context.tell_control(Event::Closed(session.client.id));
        }
        self.state.heartbeat_bytes -= session.heartbeat.len();
        if let Some(handoff) = &mut closed.handoff {
            (handoff.replay, handoff.is_tunnelled) =
                (session.heartbeat.into(), session.is_tunnelled);
        }
    }

    #[inline]
    pub fn frame_len(buffered: &[u8]) -> Result<Option<usize>, Malformed> {
        frame::frame_len(buffered).map_err(|error| Malformed(error.into()))
    }

    /// Takes on a frame, or says why it must wait.
    pub fn on_frame(
        &mut self,
        connections: &mut Connections,
        shard: &mut Shard<OsDisk>,
        id: ConnectionId,
        bytes: &[u8],
    ) -> Result<Option<Stall>, Malformed> {
        let decoded = self.decoder.decode(bytes);
        let frame = decoded.as_ref().map_err(|&error| Malformed(error.into()))?;
        let (session, state) = (self.sessions.get(id).expect("it was opened"), &mut self.state);
        if frame.head.is_response() {
            if let Some(owed) = session.responses_owed.checked_sub(1) {
                session.responses_owed = owed;
                let (client, response) = (session.client.id, Command::from(frame));
                state.context.tell_control(Event::Response { client, response });
            }
            return Ok(None);
        }
        let address = match connections.admit(id) {
            Ok(address) => address,
            Err(stall) => return Ok(Some(stall)),
        };
        let (catalog, len) = (self.catalog.load(), bytes.len());
        let mut request =
            Request { frame, len, id, address, session, state, catalog, connections, shard };
        match request.serve() {
            Ok(()) => {}
            Err(Halt::Rejected(rejection)) => request.reject(&rejection),
            Err(Halt::Stalled(stall)) => return Ok(Some(stall)),
        }
        if let Some(login) = &mut request.session.login {
            login.quota.end_request();
        }
        Ok(None)
    }

    /// Responds with an operation's result, and takes the `extents` that have come with it.
    #[inline(always)]
    pub fn on_result(
        &mut self,
        connections: &mut Connections,
        shard: &Shard<OsDisk>,
        (request, result): (RequestId, Result<Output, Error>),
        extents: &mut Vec<Extent<File>>,
    ) {
        let state = &mut self.state;
        let pending = state.pending.get(request).expect("an operation has one result");
        if pending.respond_if_single((connections, request), &result, &state.context) {
            return drop(state.pending.remove(request));
        }
        let mut pending = state.pending.remove(request).expect("it was just found");
        match result {
            Ok(output) => response::respond(connections, request, pending.head, |out| {
                pending.write(out, output, &state.context);
                out.stored(extents.drain(..));
            }),
            Err(error) => {
                response::reject(connections, shard, request, pending.head, &error.into())
            }
        }
        extents.clear();
        if let Some(send) = pending.into_send() {
            state.spare_sends.give(send.capacity(), send);
        }
    }

    /// Sends a request of the control plane's.
    pub fn push(&mut self, connections: &mut Connections, id: ConnectionId, push: Push) {
        if let Some(session) = self.sessions.get(id) {
            session.responses_owed =
                session.responses_owed.saturating_add(push.expects_response.into());
            connections.push(id, |out| push.write(out));
        }
    }

    /// The request that the connection is stalled on gets this error when it is served again.
    pub fn refuse_next(&mut self, id: ConnectionId, error: Error) {
        if let Some(session) = self.sessions.get(id) {
            session.refusal = Some(Box::new(error));
        }
    }

    /// Takes on the live settings.
    pub fn reconfigure(&mut self) {
        self.state.permission = self.state.context.shared.live.load().broker_permission;
    }

    /// Takes on the newest rules and quotas. Returns the connections on which a user has lost anything.
    pub fn renew_policy(&mut self) -> Vec<ConnectionId> {
        let newer = self.state.context.policy();
        let (older, newer) = (std::mem::replace(&mut self.state.policy, newer), &self.state.policy);
        let logins = self.sessions.iter().filter_map(|(id, it)| Some((id, it.login.as_mut()?)));
        logins.filter_map(|(id, login)| (!login.renew(&older, newer)).then_some(id)).collect()
    }
}
