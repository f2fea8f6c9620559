//! A data thread as the other threads see it: its counters, and the commands that it takes.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use crossbeam_queue::SegQueue;
use ringmq_engine::{ClientId, Error, Reply, ShardCommand};
use ringmq_net::{ConnectionId, Handoff, Handshake, Push, RequestId};
use ringmq_reactor::{File, Waker};
use ringmq_replication::Link;
use ringmq_store::AppendError;
use ringmq_tls::Layer;
use tokio::sync::oneshot;

#[derive(derive_more::From)]
pub enum ThreadCommand {
    #[from]
    Shard(ShardCommand<File>),
    /// Replies once the commands before it are carried out.
    Ping(Reply<()>),
    /// Takes on the live settings.
    Reconfigure,
    /// Takes on the newest rules and quotas. A connection on which a user has lost anything is
    /// closed, unless it is the one `spared` to get the answer to this very change.
    RenewPolicy {
        spared: Option<ClientId>,
    },

    /// Answers a request that a front end has passed to the main thread. It may have no bytes.
    Respond(RequestId, Vec<u8>),
    /// The request will wait for long, and its bytes have been dropped.
    Discharge(RequestId),
    Push(ConnectionId, Push),
    /// Closes a connection, and logs this reason.
    Abort(ConnectionId, String),
    /// Serves the request that the connection is stalled on again, or answers it with this error.
    Resume(ConnectionId, Option<Error>),
    /// The stored bytes that the connection is about to send are cached and verified, or are not.
    OutputVerified(ConnectionId, Result<(), Error>),
    /// A step of a connection's TLS handshake has run.
    Handshake(ConnectionId, Box<Handshake>),

    Adopt(Box<Handoff>),
    /// A connection to another replica, whose handshake is done.
    AddLink(Box<(TcpStream, Layer, Link)>),
    /// Serves clients. If it `diverts`, new connections go to the node, which may give them back.
    Admit {
        diverts: bool,
    },
    /// Gives every client's connection to the node, until the next `Admit`.
    HandOff(Reply<()>),
    /// Takes no new request, and replies once those in flight are answered.
    Drain(Reply<()>),
    /// Syncs every log, replies, and ends the thread.
    Close(Reply<Result<(), AppendError>>),
}

pub struct DataThread {
    pub cpu: usize,
    /// The kernel's id of the thread.
    pub tid: AtomicI32,
    pub waker: Arc<Waker>,
    /// Each answers a charged request, a connection or a log's task, which bounds them.
    pub commands: SegQueue<ThreadCommand>,
    pub counters: Arc<ringmq_engine::Counters>,
    pub net_counters: Arc<ringmq_net::Counters>,
    /// The clients' connections that it has, or has been given.
    pub connections: AtomicUsize,
}

impl DataThread {
    pub fn new(cpu: usize) -> io::Result<Self> {
        Ok(Self {
            cpu,
            tid: 0.into(),
            waker: Arc::new(Waker::new()?),
            commands: SegQueue::new(),
            counters: Arc::default(),
            net_counters: Arc::default(),
            connections: 0.into(),
        })
    }

    pub fn send(&self, command: impl Into<ThreadCommand>) {
        self.commands.push(command.into());
        self.waker.wake();
    }

    pub fn ask<T, R: Into<ThreadCommand>>(
        &self,
        command: impl FnOnce(Reply<T>) -> R,
    ) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer
    }
}
