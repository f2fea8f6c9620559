//! The control plane: all that is off the data path, as tasks on one Tokio thread.
//!
//! It alone changes the catalog, keeps consumer groups and locks, talks to the
//! name servers and enforces retention. It reaches a log only through the log's
//! own thread.

mod admin;
mod assignment;
mod census;
mod clients;
mod configuring;
mod conflicts;
mod consumers;
mod copies;
mod damage;
mod figures;
mod guarding;
mod handles;
mod held;
mod history;
mod janitor;
mod legacy_status;
mod locking;
mod locks;
mod lookup;
mod meter;
mod metering;
mod producers;
mod progress;
mod questions;
mod quotas;
mod recreation;
mod registration;
mod relay;
mod replies;
mod requests;
mod reschedule;
mod retry;
mod rewind;
mod stats;
mod status;
mod transactions;
mod users;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use admin::drop_queues;
use foldhash::{HashMap, HashSet};
pub(crate) use janitor::{Janitor, LogSite};
pub(crate) use locks::Locks;
pub(crate) use registration::register;
use ringmq_access::Identity;
use ringmq_client::{Cluster, Registrar};
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_config::BrokerConfig;
use ringmq_reactor::FileRange;
use ringmq_remoting::body::BodyError;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::limits::MAX_FRAME_BYTES;
use ringmq_remoting::{Command, Head, Language};
use ringmq_store::{AppendError, ChangedRow, LogId, Now};
use tokio::sync::{Mutex, Notify, Semaphore, mpsc, oneshot, watch};
use tokio::task::spawn_local;

use crate::catalog::{Catalog, Editor, Place};
use crate::mail::{Caller, Order, Peer, Waiter};
use crate::rejection::Rejection;
use crate::settings::Settings;
use crate::shared::{Log, Shared};
use crate::term::Ties;
use crate::worker::{ConnectionId, Worker};

const EXPIRE_EVERY: Duration = Duration::from_secs(10);
/// Look-ups that may wait for the disk at the same time.
const CONCURRENT_LOOKUPS: usize = 4;
const CONCURRENT_COPIES: usize = 16;
const CONCURRENT_RELAYS: usize = 8;

/// What the data threads tell the control plane.
pub(crate) enum Event {
    Request {
        caller: Caller,
        address: SocketAddr,
        is_tunnelled: bool,
        who: Identity<'static>,
        command: Command,
    },
    /// To a request of the broker's.
    Response {
        peer: Peer,
        response: Command,
    },
    /// The connection is stalled until it gets an [`Order::Resume`].
    Need {
        peer: Peer,
        need: Need,
    },
    /// A connection that has made requests here has closed.
    Closed(Peer),
    LogFailed(AppendError),
    /// The connection sends nothing until these bytes have been read from the disk and verified.
    Evicted {
        thread: usize,
        connection: ConnectionId,
        ranges: Vec<FileRange>,
    },
    /// On a slave: rows of log 0 that have changed.
    Rows(Vec<ChangedRow>),
    /// From the HTTP server.
    Question(ringmq_http::Question),
}

/// Something that a send or a pull would have created on first use.
pub(crate) enum Need {
    Topic {
        name: String,
        template: String,
        queues: i32,
    },
    Group(String),
    /// The name of a group's dead-letter topic.
    DeadLetters(String),
}

type Answer = Result<Command, Rejection>;

impl From<BodyError> for Rejection {
    fn from(error: BodyError) -> Self {
        Self::system(error)
    }
}

/// No `RefCell` in here stays borrowed across an `await`.
pub(crate) struct Control {
    shared: Arc<Shared>,
    settings: Rc<Settings>,
    registrar: Registrar,
    report: watch::Receiver<ReplicaReport>,
    /// Held from planning a change until it is published.
    editor: Mutex<Editor>,
    /// The connections that have made requests here and are still open.
    peers: RefCell<HashSet<Peer>>,
    consumers: RefCell<consumers::Consumers>,
    producers: RefCell<producers::Producers>,
    locks: RefCell<Locks>,
    cluster: Cluster,
    /// The broker's requests that wait for a response, by `opaque`.
    calls: RefCell<HashMap<(Peer, i32), oneshot::Sender<Command>>>,
    next_opaque: Cell<i32>,
    transactions_given_up: Cell<u64>,
    /// Each holds a whole message until its copy is stored.
    copies: Semaphore,
    lookups: Semaphore,
    /// One at a time, as each may read every pending timer of a log.
    held_scans: Semaphore,
    /// Held from asking whether a dead letter was resent until it is marked so.
    resends: Mutex<()>,
    janitor: Janitor,
    /// Each holds a consumer's answer, and perhaps a message.
    relays: Semaphore,
    /// Held while the threads' counts are collected.
    harvest: Mutex<Vec<u64>>,
    meters: RefCell<metering::Meters>,
    history: RefCell<history::History>,
    topic_index: RefCell<census::TopicIndex>,
    /// One at a time, however many scrape.
    scans: Semaphore,
    /// On a slave: users or quotas have come from its master.
    registry_changed: Notify,
    /// Held while they are measured for the quotas.
    backlogs: Mutex<()>,
}

impl Control {
    pub(crate) fn new(
        shared: Arc<Shared>,
        Ties { settings, registrar, name_servers, report, .. }: Ties,
        editor: Editor,
        janitor: Janitor,
        locks: Locks,
    ) -> Self {
        Self {
            editor: Mutex::new(editor),
            peers: RefCell::default(),
            consumers: RefCell::default(),
            producers: RefCell::default(),
            locks: RefCell::new(locks),
            calls: RefCell::default(),
            next_opaque: Cell::new(0),
            transactions_given_up: Cell::new(0),
            copies: Semaphore::new(CONCURRENT_COPIES),
            cluster: Cluster::new(name_servers),
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
            held_scans: Semaphore::new(1),
            resends: Mutex::default(),
            relays: Semaphore::new(CONCURRENT_RELAYS),
            harvest: Mutex::new(vec![0; shared.threads.len()]),
            meters: RefCell::default(),
            history: RefCell::new(history::History::new(&shared)),
            topic_index: RefCell::default(),
            scans: Semaphore::new(1),
            registry_changed: Notify::new(),
            backlogs: Mutex::default(),
            settings,
            shared,
            registrar,
            report,
            janitor,
        }
    }

    /// Serves until it is dropped. It must run in a `LocalSet`.
    pub(crate) async fn run(self: Rc<Self>, mut events: mpsc::UnboundedReceiver<Event>) {
        let control = Rc::clone(&self);
        spawn_local(async move { control.janitor.run().await });
        let control = Rc::clone(&self);
        spawn_local(async move { control.check_transactions().await });
        let control = Rc::clone(&self);
        spawn_local(async move { control.reschedule_delays().await });
        let control = Rc::clone(&self);
        spawn_local(async move { control.keep_metering().await });
        let control = Rc::clone(&self);
        spawn_local(async move { control.follow_settings().await });
        let control = Rc::clone(&self);
        spawn_local(async move { control.follow_rules().await });
        let mut expiry = tokio::time::interval(EXPIRE_EVERY);
        loop {
            tokio::select! {
                Some(event) = events.recv() => Rc::clone(&self).handle(event),
                _ = expiry.tick() => self.expire_clients(),
            }
        }
    }

    fn handle(self: Rc<Self>, event: Event) {
        match event {
            Event::Response { peer, response } => {
                if let Some(caller) = self.calls.borrow_mut().remove(&(peer, response.head.opaque))
                {
                    let _ = caller.send(response);
                }
            }
            Event::Request { caller, address, is_tunnelled, who, command } => {
                if is_tunnelled {
                    self.consumers.borrow_mut().tunnelled.insert(caller.peer);
                }
                self.peers.borrow_mut().insert(caller.peer);
                spawn_local(async move {
                    let asker = guarding::Asker { peer: caller.peer, address, who };
                    let frame = match self.serve_and_audit(&asker, &command).await {
                        Err(_) if would_mistake_a_refusal(command.head) => Vec::new(),
                        answer => encode(answer, caller),
                    };
                    self.order(caller.peer, Order::Reply { caller, frame });
                });
            }
            Event::Need { peer, need } => {
                spawn_local(async move {
                    let refusal = self.provide(need).await.err();
                    self.order(peer, Order::Resume { connection: peer.connection, refusal });
                });
            }
            Event::Closed(peer) => {
                self.peers.borrow_mut().remove(&peer);
                self.consumers.borrow_mut().tunnelled.remove(&peer);
                self.client_gone(peer);
            }
            Event::Question(question) => {
                drop(spawn_local(async move { self.answer(question).await }))
            }
            Event::Evicted { thread, connection, ranges } => {
                spawn_local(async move {
                    let outcome = self.verify_evicted(ranges).await;
                    drop(
                        self.shared
                            .on_thread(thread, move |it| it.output_verified(connection, outcome)),
                    );
                });
            }
            Event::Rows(rows) => self.copy_rows(&rows),
            Event::LogFailed(failure) => self.janitor.stop_all_writes(failure),
        }
    }

    /// The settings, with the changes that need no restart.
    fn live(&self) -> Arc<BrokerConfig> {
        self.shared.live.load_full()
    }

    /// Nobody waits for it.
    fn on_threads(&self, action: impl FnOnce(&mut Worker) + Clone + Send + 'static) {
        for thread in 0..self.shared.threads.len() {
            drop(self.shared.on_thread(thread, action.clone()));
        }
    }

    fn order(&self, peer: Peer, order: Order) {
        self.shared.threads[usize::from(peer.thread)].mailbox.order(order);
    }

    /// Has the log's thread start a write, at once, and waits until that is stored.
    fn write<F>(&self, id: LogId, start: F) -> impl Future<Output = Result<(), Rejection>> + use<F>
    where
        F: FnOnce(&mut Log, Now, Waiter) -> Result<(), Rejection> + Send + 'static,
    {
        self.write_with_worker(id, move |worker: &mut Worker, waiter| {
            worker
                .with_log(id, |log, now| start(log, now, waiter))
                .unwrap_or_else(|| Err(stopping()))
        })
    }

    fn write_with_worker<F>(
        &self,
        log: LogId,
        start: F,
    ) -> impl Future<Output = Result<(), Rejection>> + use<F>
    where
        F: FnOnce(&mut Worker, Waiter) -> Result<(), Rejection> + Send + 'static,
    {
        let (sender, stored) = oneshot::channel();
        let started = self.shared.with_worker(log, |worker| start(worker, Waiter::Control(sender)));
        async {
            started.await.map_err(|_| stopping())??;
            Ok(stored.await.map_err(|_| stopping())??)
        }
    }

    async fn await_notes(&self, log: LogId) -> Result<(), Rejection> {
        self.write(log, |log, _, waiter| {
            log.after_metadata(waiter);
            Ok(())
        })
        .await
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.shared.catalog.load_full()
    }

    fn publish(&self, change: impl FnOnce(&mut Catalog)) {
        let mut next = Catalog::clone(&self.catalog());
        change(&mut next);
        self.shared.catalog.store(Arc::new(next));
    }
}

/// Go clients up to 2.1.2 take any answer to a send-back for success, and commit past the
/// message. Left unanswered, they time out and keep it.
pub(crate) fn would_mistake_a_refusal(request: Head) -> bool {
    request.code == request::CONSUMER_SEND_MSG_BACK && request.language == Language::GO
}

fn by_log<'a>(places: impl IntoIterator<Item = &'a Place>) -> BTreeMap<LogId, Vec<Place>> {
    let mut logs = BTreeMap::<_, Vec<_>>::new();
    places.into_iter().for_each(|&place| logs.entry(place.log).or_default().push(place));
    logs
}

fn success(request: &Command) -> Command {
    request.response(response::SUCCESS)
}

fn stopping() -> Rejection {
    Rejection::new(response::SERVICE_NOT_AVAILABLE, "the broker is shutting down")
}

fn encode(answer: Answer, caller: Caller) -> Vec<u8> {
    let within_limit = |frame: Vec<u8>| match frame.len() {
        ..=MAX_FRAME_BYTES => Ok(frame),
        len => Err(Rejection::system(format!(
            "the answer takes {len} bytes, more than a client accepts; ask for less at a time"
        ))),
    };
    answer.map(|command| command.to_bytes()).and_then(within_limit).unwrap_or_else(|rejection| {
        let mut frame = Vec::new();
        rejection.write(&mut frame, caller.head);
        frame
    })
}
