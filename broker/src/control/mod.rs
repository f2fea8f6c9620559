//! The control plane: all that is off the data path, as tasks on one Tokio thread.
//!
//! It alone changes the catalog, keeps consumer groups and locks, talks to the
//! name servers and enforces retention. It reaches a log only through the log's
//! own thread.

mod admin;
mod clients;
mod consumers;
mod janitor;
mod locks;
mod lookup;
mod registration;
mod status;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
pub(crate) use janitor::{Janitor, LogSite};
pub(crate) use registration::register;
use ringmq_client::Registrar;
use ringmq_protocol::body::BodyError;
use ringmq_protocol::code::{request, response};
use ringmq_protocol::limits::MAX_FRAME_BYTES;
use ringmq_protocol::{Command, Head, Language};
use ringmq_store::{Now, Refusal};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::spawn_local;

use crate::catalog::{Catalog, Editor};
use crate::mail::{Caller, Order, Peer};
use crate::rejection::Rejection;
use crate::shared::Shared;

const EXPIRE_EVERY: Duration = Duration::from_secs(10);
/// Look-ups that may wait for the disk at the same time.
const CONCURRENT_LOOKUPS: usize = 4;

/// What the data threads tell the control plane.
pub(crate) enum Event {
    Request {
        caller: Caller,
        command: Command,
    },
    /// The connection is stalled until it gets an [`Order::Resume`].
    Need {
        peer: Peer,
        need: Need,
    },
    /// A connection that has made requests here has closed.
    Closed(Peer),
    LogFailed(Refusal),
}

/// Something that a send or a pull would have created on first use.
pub(crate) enum Need {
    Topic { name: String, template: String, queues: i32 },
    Group(String),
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
    registrar: Registrar,
    /// Held from planning a change until it is published.
    editor: Mutex<Editor>,
    /// The connections that have made requests here and are still open.
    peers: RefCell<HashSet<Peer>>,
    consumers: RefCell<consumers::Consumers>,
    locks: RefCell<locks::Locks>,
    lookups: Semaphore,
    janitor: Janitor,
    started: Now,
}

impl Control {
    pub(crate) fn new(
        shared: Arc<Shared>,
        registrar: Registrar,
        editor: Editor,
        janitor: Janitor,
    ) -> Self {
        Self {
            editor: Mutex::new(editor),
            peers: RefCell::default(),
            consumers: RefCell::default(),
            locks: RefCell::default(),
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
            started: Now::read(),
            shared,
            registrar,
            janitor,
        }
    }

    /// Serves until it is dropped. It must run in a `LocalSet`.
    pub(crate) async fn run(self: Rc<Self>, mut events: mpsc::UnboundedReceiver<Event>) {
        let control = Rc::clone(&self);
        spawn_local(async move { control.janitor.run().await });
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
            Event::Request { caller, command } => {
                self.peers.borrow_mut().insert(caller.peer);
                spawn_local(async move {
                    let frame = match would_mistake_a_refusal(command.head) {
                        true => Vec::new(),
                        false => encode(self.serve(caller.peer, &command).await, caller),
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
                self.client_gone(peer);
            }
            Event::LogFailed(failure) => self.janitor.stop_all_writes(failure),
        }
    }

    async fn serve(&self, peer: Peer, command: &Command) -> Answer {
        match command.head.code {
            request::HEART_BEAT => self.heartbeat(peer, command).await,
            request::UNREGISTER_CLIENT => self.unregister_client(peer, command),
            request::GET_CONSUMER_LIST_BY_GROUP => self.list_consumers(command),
            request::CHECK_CLIENT_CONFIG => clients::check_subscription(command),
            request::LOCK_BATCH_MQ => self.lock_queues(command).await,
            request::UNLOCK_BATCH_MQ => self.unlock_queues(command),
            request::UPDATE_AND_CREATE_TOPIC => self.update_topic(command).await,
            request::GET_TOPIC_CONFIG => self.show_topic(command),
            request::GET_ALL_TOPIC_CONFIG => self.list_topics(command),
            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => self.update_group(command).await,
            request::GET_SUBSCRIPTIONGROUP_CONFIG => self.show_group(command).await,
            request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => self.list_groups(command),
            request::GET_BROKER_RUNTIME_INFO => self.status(command),
            request::QUERY_MESSAGE => self.find_by_key(command).await,
            request::VIEW_MESSAGE_BY_ID => self.find_by_token(command).await,
            code => {
                let remark = format!("request type {code} not supported");
                Err(Rejection::new(response::REQUEST_CODE_NOT_SUPPORTED, remark))
            }
        }
    }

    fn order(&self, peer: Peer, order: Order) {
        self.shared.threads[usize::from(peer.thread)].mailbox.order(order);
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
fn would_mistake_a_refusal(request: Head) -> bool {
    request.code == request::CONSUMER_SEND_MSG_BACK && request.language == Language::GO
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
