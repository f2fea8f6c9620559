//! What threads send to a data thread.
//!
//! Requests and replies between data threads travel in [`Parcel`]s, one for each
//! turn of the sender's loop, and the emptied parcel goes back for reuse. All
//! that is rare is an [`Order`].

use std::io;
use std::sync::Arc;

use crossbeam_queue::{ArrayQueue, SegQueue};
use ringmq_reactor::{File, Waker};
use ringmq_remoting::Head;
use ringmq_store::{AppendError, Extent, LogId, QueueId, TaskDone};
use tokio::sync::oneshot;

use crate::catalog::Place;
use crate::rejection::Rejection;
use crate::worker::{
    BarrierMessage, Charge, Claimed, Client, ConnectionId, Decision, Knock, Loan, Query, Special,
    Worker,
};

/// How many parcels one thread may have with another. So every mailbox has room.
pub(crate) const PARCELS_AWAY: usize = 4;

/// A client's connection, anywhere in the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Peer {
    pub thread: u16,
    pub connection: ConnectionId,
}

/// A request that is owed exactly one reply. Even a one-way request gets one,
/// with no bytes, since the reply is what releases its charge.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub peer: Peer,
    pub head: Head,
    pub charge: Charge,
    /// A sender that has asked not to wait for slaves.
    pub is_hasty: bool,
    /// Of a send: [`Shared::micros`](crate::shared::Shared::micros) when it was read.
    pub read_at: u32,
}

/// Who waits for a log to store something.
#[derive(Default)]
pub(crate) enum Waiter {
    #[default]
    Nobody,
    /// The sender of plain messages.
    Client(Caller),
    /// The sender of a message that is held for this queue.
    QuotaEntity(Caller, QueueId),
    /// Whoever has sent these unique keys.
    Unique(Box<Claimed>),
    /// Someone who needs only to hear of success.
    Done(Caller),
    Loan(Box<Loan>),
    Control(oneshot::Sender<Result<(), AppendError>>),
}

/// Each takes its share of the parcel's bytes and extents, in order.
pub(crate) enum Item {
    Append { caller: Caller, place: Place, bytes: usize },
    Special(Box<Special>),
    Decision(Decision),
    Query(Query),
    Barrier(BarrierMessage),
    Knock(Knock),
    Closed(Peer),
    Reply { caller: Caller, bytes: usize, extents: usize },
}

#[derive(Default)]
pub(crate) struct Parcel {
    pub from: usize,
    pub to: usize,
    pub items: Vec<Item>,
    pub bytes: Vec<u8>,
    pub extents: Vec<Extent<File>>,
}

impl Parcel {
    pub(crate) fn capacity(&self) -> usize {
        self.items.capacity() * size_of::<Item>()
            + self.bytes.capacity()
            + self.extents.capacity() * size_of::<Extent<File>>()
    }
}

/// A request from the broker to a client.
pub(crate) struct Pushed {
    pub frame: Vec<u8>,
    /// The frame goes on with stored bytes, and ends with these.
    pub stored: Option<(Extent<File>, Vec<u8>)>,
}

pub(crate) enum Order {
    Adopt(Box<Client>),
    Reply {
        caller: Caller,
        frame: Vec<u8>,
    },
    Push {
        connection: ConnectionId,
        pushed: Pushed,
    },
    /// A request whose response goes to the control plane.
    Call {
        connection: ConnectionId,
        frame: Vec<u8>,
    },
    /// The topic or group that the connection's next request needs now exists, or cannot.
    Resume {
        connection: ConnectionId,
        refusal: Option<Rejection>,
    },
    TaskDone {
        log: LogId,
        done: TaskDone<File>,
    },
    Run(Box<dyn FnOnce(&mut Worker) + Send>),
    /// Take no new request, and answer once those in flight are answered.
    Drain(oneshot::Sender<()>),
    /// Sync every log, answer, and end the thread.
    Close(oneshot::Sender<Result<(), AppendError>>),
}

pub(crate) struct Mailbox {
    pub waker: Arc<Waker>,
    pub parcels: ArrayQueue<Parcel>,
    /// This thread's own parcels, back from their receivers.
    pub empties: ArrayQueue<Parcel>,
    /// Each answers a charged request, a connection or a log's chore, so it is bounded.
    pub orders: SegQueue<Order>,
}

impl Mailbox {
    pub(crate) fn new(threads: usize) -> io::Result<Self> {
        Ok(Self {
            waker: Arc::new(Waker::new()?),
            parcels: ArrayQueue::new(threads * PARCELS_AWAY),
            empties: ArrayQueue::new(threads * PARCELS_AWAY),
            orders: SegQueue::new(),
        })
    }

    pub(crate) fn order(&self, order: Order) {
        self.orders.push(order);
        self.waker.wake();
    }

    pub(crate) fn has_mail(&self) -> bool {
        !self.parcels.is_empty() || !self.orders.is_empty()
    }
}
