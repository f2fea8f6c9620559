//! Kafka's connections on one data thread.
//!
//! As in Kafka, a connection's requests take effect in order, and are answered in order. Only
//! produces overlap: any other request waits for those before it, and holds up those after it.

mod fetch;
mod login;
mod produce;
mod request;
mod share;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Cache};
use foldhash::fast::RandomState;
use request::Request;
use ringmq_access::Identity;
use ringmq_config::KafkaNetwork;
use ringmq_control::Shared;
use ringmq_control::cluster_view::ClusterView;
use ringmq_engine::{
    Client, ClientId, Error, Login, Output, Policy, ReplyTo, Shard, ShardId, Watcher,
};
use ringmq_net::{
    BufferPool, Closed, ConnectionId, Connections, Malformed, PerConnection, PerRequest, RequestId,
    Stall, Throttle,
};
use ringmq_reactor::File;
use ringmq_store::{Extent, OsDisk, RefusedBatches};
use tokio::sync::mpsc;

use crate::control::Event;
use crate::sasl::ScramKeys;
use crate::validation::Verdicts;
use crate::wire::produce::{Place, ProduceResponse};
use crate::wire::{self, DecodeError, TopicRef};

/// The largest response to a produce whose memory is used again.
const SPARE_RESPONSE_BYTES: usize = 64 << 10;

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
    /// On the produce that it is stalled on.
    verdicts: Option<Verdicts>,
    /// By the hash of their topic and partition.
    refused: RefusedBatches<u64>,
    fetching: Option<Box<fetch::Fetching>>,
    sharing: Option<Box<share::Sharing>>,
    /// The last transactional id that its user has been found to have a right to, as sent and as stored.
    transactional_id: Option<(Box<[u8]>, Arc<str>)>,
    /// A quota has it wait until then, and it `is_muted` if a request has stalled for that.
    quiet_until: Option<Instant>,
    is_muted: bool,
    /// Its earliest timer.
    timer: Option<Instant>,
}

impl Session {
    /// Serves no further request for so long. Returns that as a response gives it.
    #[inline]
    fn throttle(&mut self, pause: Duration, now: Instant) -> i32 {
        self.quiet_until = (!pause.is_zero()).then(|| now + pause);
        pause.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX)
    }
}

/// A request that waits for the results of its operations.
enum Pending {
    Produce(produce::PendingProduce),
    Fetch { connection: ConnectionId, unfinished: usize },
    Share { connection: ConnectionId, unfinished: usize },
}

/// What the requests of all of a thread's sessions use.
struct ThreadState {
    context: Context,
    policy: Policy,
    scram_keys: ScramKeys,
    warnings: Throttle,
    /// Rises with each change of the cluster's view or of the policy.
    generation: u64,
    pending: PerRequest<Pending>,
    timers: BinaryHeap<Reverse<(Instant, ConnectionId)>>,
    hasher: RandomState,
    /// The size of all sessions' fetch tables.
    table_size: usize,
    /// The rest is kept for its capacity.
    produce: produce::Scratch,
    spare_responses: BufferPool<ProduceResponse>,
    postponed: Vec<u32>,
    /// A response without its records, and where each partition's belong.
    fetch_response: (Vec<u8>, Vec<(u32, usize)>),
}

impl ThreadState {
    fn hash(&self, partition: (TopicRef<'_>, i32)) -> u64 {
        self.hasher.hash_one(partition)
    }
}

pub struct Sessions {
    shard: ShardId,
    sessions: PerConnection<Session>,
    view: Cache<Arc<ArcSwap<ClusterView>>, Arc<ClusterView>>,
    /// The view that `state.generation` counts. Holding it keeps its address from being used again.
    counted_view: Arc<ClusterView>,
    state: ThreadState,
    /// The connections whose fetch may go on, and the fetches of those that have closed.
    ready: Vec<ConnectionId>,
    abandoned: Vec<RequestId>,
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
            generation: 0,
            pending: PerRequest::default(),
            timers: BinaryHeap::new(),
            hasher: RandomState::default(),
            table_size: 0,
            produce: produce::Scratch::default(),
            spare_responses: BufferPool::new(SPARE_RESPONSE_BYTES),
            postponed: Vec::new(),
            fetch_response: Default::default(),
            context,
        };
        let cluster = &state.context.shared.cluster;
        let (view, counted_view) = (Cache::new(Arc::clone(cluster)), cluster.load_full());
        let (sessions, ready, abandoned) = Default::default();
        Self { shard, sessions, view, counted_view, state, ready, abandoned }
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
            verdicts: None,
            refused: RefusedBatches::default(),
            fetching: None,
            sharing: None,
            transactional_id: None,
            quiet_until: None,
            is_muted: false,
            timer: None,
        };
        if let Ok(who) = self.state.policy.rules.authenticate(None, Some(address.ip()), |_| false) {
            session.sign_in(who.into_owned(), &self.state.policy);
        }
        self.sessions.insert(id, session);
    }

    /// Ends a session. A connection is never handed on: its client asks where the leaders are now.
    pub fn close(&mut self, shard: &mut Shard<OsDisk>, id: ConnectionId, closed: &mut Closed) {
        let session = self.sessions.remove(id).expect("it was opened");
        let has_watches = session.fetching.is_some() || session.sharing.is_some();
        shard.close_client(&session.client, closed.has_unanswered || has_watches);
        if let Some(mut sharing) = session.sharing {
            self.abandoned.extend(sharing.idle_request());
            sharing.end(shard);
        }
        if let Some(fetching) = session.fetching {
            self.state.table_size -= fetching.counted_size();
            self.abandoned
                .extend(fetching.request().filter(|&(_, is_reading)| !is_reading).map(|it| it.0));
        }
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
        self.request(connections, shard, id).expect("it was opened").serve(bytes)
    }

    /// `None` if the connection has closed.
    #[inline]
    fn request<'a>(
        &'a mut self,
        connections: &'a mut Connections,
        shard: &'a mut Shard<OsDisk>,
        id: ConnectionId,
    ) -> Option<Request<'a>> {
        let (view, state) = (self.view.load(), &mut self.state);
        if !Arc::ptr_eq(view, &self.counted_view) {
            (self.counted_view, state.generation) = (Arc::clone(view), state.generation + 1);
        }
        Some(Request { id, session: self.sessions.get(id)?, state, view, connections, shard })
    }

    /// Takes an operation's result, with the `extents` that have come with it.
    #[inline]
    pub fn on_result(
        &mut self,
        connections: &mut Connections,
        shard: &mut Shard<OsDisk>,
        (to, result): (ReplyTo, Result<Output, Error>),
        extents: &mut Vec<Extent<File>>,
    ) {
        let (request, state) = (RequestId(to.request), &mut self.state);
        match state.pending.get(request).expect("an operation has one result") {
            Pending::Produce(produce) => {
                if produce.on_result(Place(to.part), result, shard.counters()) {
                    produce.respond(connections, request);
                    let response = std::mem::take(&mut produce.response);
                    state.spare_responses.give(response.capacity(), response);
                    state.pending.remove(request);
                }
            }
            pending => {
                let is_share = matches!(pending, Pending::Share { .. });
                let (Pending::Fetch { connection, unfinished }
                | Pending::Share { connection, unfinished }) = pending
                else {
                    unreachable!("a produce has been dealt with")
                };
                let (connection, session) = (*connection, self.sessions.get(*connection));
                let is_open = match is_share {
                    true => session
                        .and_then(|it| it.sharing.as_mut())
                        .map(|it| it.on_result(to.part, result)),
                    false => session
                        .and_then(|it| it.fetching.as_mut())
                        .map(|it| it.on_result(to.part, result, extents)),
                };
                extents.clear();
                *unfinished -= 1;
                if *unfinished == 0 {
                    state.pending.remove(request);
                    match is_open {
                        Some(()) => self.ready.push(connection),
                        None => connections.respond(request, |_| {}),
                    }
                }
            }
        }
    }

    /// A partition that a connection watches has changed.
    pub fn on_arrival(&mut self, Watcher { client, number }: Watcher) {
        let id = ConnectionId::from_bits(client.connection);
        if let Some(session) = self.sessions.get(id) {
            match number & share::WATCH {
                0 => session.fetching.iter_mut().for_each(|it| it.on_arrival(number)),
                _ => session.sharing.iter_mut().for_each(|it| it.on_arrival(number)),
            }
            if self.ready.last() != Some(&id) {
                self.ready.push(id);
            }
        }
    }

    /// Takes fetches further after results, arrivals or time. It adds to `resumed` the connections
    /// that a quota no longer holds up.
    #[inline]
    pub fn run(
        &mut self,
        connections: &mut Connections,
        shard: &mut Shard<OsDisk>,
        resumed: &mut Vec<ConnectionId>,
    ) {
        self.abandoned.drain(..).for_each(|request| connections.respond(request, |_| {}));
        let is_due = |at: Instant| at <= shard.now().instant || !shard.is_serving();
        while let Some(&Reverse((at, id))) = self.state.timers.peek().filter(|it| is_due(it.0.0)) {
            self.state.timers.pop();
            if let Some(session) = self.sessions.get(id).filter(|it| it.timer == Some(at)) {
                session.timer = None;
                resumed.extend(std::mem::take(&mut session.is_muted).then_some(id));
                self.ready.push(id);
            }
        }
        while let Some(id) = self.ready.pop() {
            if let Some(mut request) = self.request(connections, shard, id) {
                request.continue_fetch();
                request.continue_share();
            }
        }
        if let Some(verifications) = shard.take_verifications() {
            self.state.context.tell_control(Event::Verify(verifications));
        }
    }

    /// When [`Self::run`] is next due, if nothing else happens.
    #[inline]
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        match self.ready.is_empty() && self.abandoned.is_empty() {
            true => self.state.timers.peek().map(|first| first.0.0),
            false => Some(now),
        }
    }

    /// Takes on the newest rules and quotas. Returns the connections on which a user has lost anything.
    pub fn renew_policy(&mut self) -> Vec<ConnectionId> {
        let newer = self.state.context.policy();
        let (older, newer) = (std::mem::replace(&mut self.state.policy, newer), &self.state.policy);
        self.state.scram_keys.retain(&newer.rules);
        self.state.generation += 1;
        let sessions = self.sessions.iter();
        sessions.filter_map(|(id, it)| (!it.renew(&older, newer)).then_some(id)).collect()
    }
}
