//! A data thread: one pinned loop over one ring, which joins a [`Net`] to a [`Shard`].
//!
//! It serves its own connections and writes its own logs. An operation on another thread's log hops
//! there, and its result hops back; stored bytes always leave from the connection's thread.
//! Nothing in here may block.

mod accept;
mod batching;
mod commands;
mod context;
mod dispatcher;
mod front_ends;
mod handshakes;
mod log_io;
mod prefetch;
mod router;
mod tag;
mod wrong_port;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use accept::assign;
use batching::Batching;
pub(crate) use context::Context;
use dispatcher::Dispatcher;
pub(crate) use handshakes::Handshakes;
use log_io::LogIo;
use ringmq_control::tasks::Tasks;
use ringmq_control::{DataThread, Event};
use ringmq_engine::{Action, Error, Log, Reply, Shard, ShardId};
use ringmq_net::{ConnectionId, Net, Protocol, Shares};
use ringmq_reactor::{Completion, FileRange, Ring};
use ringmq_store::{AppendError, Now, OsDisk};
pub(crate) use router::Mailbox;
pub(crate) use tag::Tag;

use self::prefetch::Reader;
use crate::events::NodeEvent;

/// What the thread does about clients, and how far a stop has got.
enum Stage {
    /// Every client goes to the node.
    Idle,
    Serving,
    /// Connections that have not come to rest `until` then are closed.
    HandingOff {
        until: Instant,
        done: Reply<()>,
    },
    /// Clients have `until` then to take their last responses.
    Draining {
        until: Instant,
        done: Reply<()>,
    },
    Drained,
    /// Slaves have `until` then to take the last commit frames.
    Closing {
        until: Instant,
        done: Reply<Result<(), AppendError>>,
    },
}

pub(crate) struct Worker {
    id: ShardId,
    context: Arc<Context>,
    net: Net,
    /// The ring, the shard and the front ends.
    dispatcher: Dispatcher,
    log_io: LogIo,
    router: router::Router,
    acceptor: accept::Acceptor,
    stage: Stage,
    busy_poll: Duration,
    batching: Batching,
}

impl Worker {
    /// It blocks while it reads back what its logs were doing.
    pub(crate) fn new(
        id: ShardId,
        context: Arc<Context>,
        ring: Ring<Tag>,
        (logs, tasks): (Vec<Log<OsDisk>>, Tasks),
        listeners: Vec<(TcpListener, Protocol)>,
    ) -> Self {
        let (shared, now) = (&context.shared, Now::read());
        let net = Net::new(
            &Shares::of(shared.memory_budget / shared.threads.len()),
            shared.security.acceptor.clone(),
            shared.config.server_channel_max_idle_time,
            Arc::clone(&shared.thread(id).net_counters),
            now.instant,
        );
        let log_io = LogIo::new(&logs, tasks, &context, id);
        let shard = Shard::new(context.shard_config(id), logs, now);
        let mut worker = Self {
            id,
            net,
            dispatcher: Dispatcher::new(ring, shard, &context),
            log_io,
            router: router::Router::new(id, shared.threads.len()),
            acceptor: accept::Acceptor::new(listeners),
            stage: Stage::Idle,
            busy_poll: Duration::ZERO,
            batching: Batching::new(now.instant),
            context,
        };
        worker.reconfigure();
        worker
    }

    /// Runs until [`ThreadCommand::Close`](ringmq_control::ThreadCommand::Close) has been carried out.
    pub(crate) fn run(mut self) {
        let context = Arc::clone(&self.context);
        let (thread, mailbox) =
            (context.shared.thread(self.id), &context.mailboxes[self.id.index()]);
        loop {
            let (timeout, has_input) =
                (self.timeout(), || mailbox.has_batches() || !thread.commands.is_empty());
            let waited = match self.batch_wait(timeout) {
                Some(time) => self.dispatcher.ring.wait_batched(time),
                None => self.dispatcher.ring.spin_and_wait(self.busy_poll, timeout, has_input),
            };
            // With nothing left to wait on, only a restart can settle what is in flight.
            waited.expect("the event loop has failed");
            self.turn(thread);
            if self.advance_stage().is_break() {
                return;
            }
        }
    }

    fn turn(&mut self, thread: &DataThread) {
        let now = Now::read();
        self.net.begin_turn(now.instant);
        self.dispatcher.shard.begin_turn(now);
        self.router.recycle(&mut self.dispatcher.shard, &self.context.mailboxes);

        // Input. Frames become operations as they are received.
        while let Some((tag, completion)) = self.dispatcher.ring.complete() {
            self.complete(tag, completion);
        }
        self.net.read_bulk(&mut self.dispatcher);
        self.router.receive(&mut self.dispatcher.shard, &self.context.mailboxes);
        while let Some(command) = thread.commands.pop() {
            self.command(command);
        }
        self.acceptor.listeners.keep_accepting(&mut self.dispatcher.ring, now.instant);
        if let Some(wait) = self.batching.observe(self.net.connections.sends(), now.instant) {
            self.dispatcher.shard.set_commit_interval(wait);
        }

        // All that has been appended in this turn shares its log's next write.
        self.dispatcher.shard.run();
        while let Some(action) = self.dispatcher.shard.next_action() {
            self.act(action);
        }

        // Output. Responses free budget, so the net may serve stalled frames before it sends.
        let mut resumed = Vec::new();
        self.dispatcher.run_front_ends(&mut self.net.connections, &mut resumed);
        resumed.into_iter().for_each(|id| self.net.resume(&mut self.dispatcher, id));
        self.net.end_turn(&mut self.dispatcher);
        self.dispatcher.shard.end_turn();
        self.router.send(
            &mut self.dispatcher.shard,
            &self.context.mailboxes,
            &self.context.shared.threads,
        );
    }

    /// How long to let requests gather, if they are dense and the delay holds up no consumer.
    fn batch_wait(&mut self, timeout: Option<Duration>) -> Option<Duration> {
        let began = self.dispatcher.shard.now().instant;
        if std::mem::take(&mut self.dispatcher.has_lagging_reader) || self.net.has_unsent() {
            self.batching.pause(began);
        }
        let wait = self.batching.wait(began)?.min(timeout.unwrap_or(Duration::MAX));
        Some(wait.saturating_sub(began.elapsed()))
    }

    fn timeout(&self) -> Option<Duration> {
        let now = self.dispatcher.shard.now().instant;
        let deadlines = [
            self.net.deadline(),
            self.dispatcher.shard.deadline(),
            self.dispatcher.front_ends.deadline(now),
            self.router.deadline(&self.dispatcher.shard),
            self.acceptor.listeners.deadline(),
            match self.stage {
                Stage::HandingOff { until, .. } | Stage::Draining { until, .. } => Some(until),
                Stage::Closing { until, .. } => Some(until).filter(|&at| at > now),
                _ => None,
            },
        ];
        deadlines.into_iter().flatten().min().map(|first| first.saturating_duration_since(now))
    }

    fn complete(&mut self, tag: Tag, completion: Completion) {
        let Dispatcher { ring, shard, prefetcher, .. } = &mut self.dispatcher;
        match (tag, completion) {
            (Tag::Connection(id), completion) => {
                self.net.complete(&mut self.dispatcher, id, completion)
            }
            (Tag::Log(log), completion) => self.log_io.complete(shard, log, completion),
            (Tag::Listener(listener), Completion::Accepted { socket, more }) => {
                let now = shard.now().instant;
                if let Some(accepted) =
                    self.acceptor.listeners.accepted(listener, socket, more, now)
                {
                    self.acceptor.place(accepted, &self.context, self.id, now);
                }
            }
            (Tag::Prefetch(slot), Completion::Read { buffer, read }) => {
                if let Some((readers, range, outcome)) =
                    prefetcher.complete(ring, slot, buffer, read)
                {
                    readers.into_iter().for_each(|reader| {
                        self.prefetched(reader, &range, outcome.as_ref().copied())
                    });
                }
            }
            (tag, _) => unreachable!("{tag:?} starts no operation that completes like this"),
        }
    }

    fn prefetched(&mut self, reader: Reader, range: &FileRange, outcome: Result<(), &io::Error>) {
        match reader {
            Reader::Query(prefetch) => {
                self.dispatcher.shard.prefetched(prefetch, (&range.file, range.offset), outcome)
            }
            Reader::Link(id) => {
                self.net.resume_output(&mut self.dispatcher, id, outcome.map_err(Error::unreadable))
            }
        }
    }

    fn act(&mut self, action: Action<OsDisk>) {
        let Dispatcher { ring, shard, prefetcher, .. } = &mut self.dispatcher;
        match action {
            Action::Work(log, work) => {
                let now = shard.now().instant;
                self.log_io.start(ring, log, work, (now, self.batching.wait(now).is_some()));
            }
            Action::Prefetch { prefetch, file, offset, len } => {
                prefetcher.read(ring, FileRange { file, offset, len }, Reader::Query(prefetch));
            }
            Action::Send { link, message, bytes } => {
                self.net.connections.push(ConnectionId::from_bits(link.0), |out| {
                    out.bytes(|out| out.extend_from_slice(&message));
                    out.stored(bytes.map(|extent| ringmq_store::Extent { hot: false, ..extent }));
                });
            }
            Action::CloseLink { link, log, why } => {
                let id = ConnectionId::from_bits(link.0);
                if let Some((why, (_, address))) = why.zip(self.net.connections.peer(id)) {
                    let text = format!("closed the link with {address} for log {log}: {why}");
                    self.context.tell_node(NodeEvent::LinkBroken(text));
                }
                self.net.close(&mut self.dispatcher, id);
            }
            Action::RowsChanged(rows) => self.context.tell_control(Event::Rows(rows)),
            Action::LogFailed(failure) => self.context.tell_control(Event::LogFailed(failure)),
            Action::WasFrozen => self.context.tell_node(NodeEvent::WasFrozen),
        }
    }
}
