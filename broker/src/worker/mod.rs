//! A data thread: one pinned loop over one ring.
//!
//! It serves its own connections and writes its own logs. A request for another
//! thread's log hops there, and the reply hops back; stored bytes always leave
//! from the connection's thread. Nothing in here may block.

mod accept;
mod answer;
mod barrier;
mod budget;
mod connection;
mod consume;
mod dispatch;
mod duplicates;
mod gate;
mod input;
mod intake;
mod links;
mod lists;
mod logs;
mod offsets;
mod output;
mod pacing;
mod parking;
mod parting;
mod poller;
mod pop;
mod post;
mod probe;
mod produce;
mod query;
mod rationing;
mod receiving;
mod sealing;
mod sifting;
mod spares;
mod start;
mod traffic;
mod tuning;
mod warming;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use accept::least_loaded;
use arc_swap::{ArcSwap, Cache};
pub(crate) use barrier::BarrierMessage;
pub(crate) use budget::Charge;
pub(crate) use connection::ConnectionId;
pub(crate) use duplicates::Claimed;
pub(crate) use links::{LinkEnd, NewLink};
pub(crate) use parting::Client;
pub(crate) use pop::{Knock, Loan};
pub(crate) use probe::{Probe, Probed};
pub(crate) use produce::{Decision, Special, Verdict};
pub(crate) use query::Query;
use ringmq_config::Tuning;
use ringmq_reactor::{Completion, File, Ring};
use ringmq_remoting::Decoder;
use ringmq_store::{AppendError, Extent, LogId, Now};
use tokio::sync::oneshot;

use crate::catalog::Catalog;
use crate::chores::Chores;
use crate::counters::Counters;
use crate::filter::InlineFilters;
use crate::mail::{Order, Pushed};
use crate::shared::{Log, Shared};

/// How soon to try again when another thread has not returned its parcels.
const MAILBOX_RETRY: Duration = Duration::from_micros(100);
/// How long a stop waits for clients to take their last responses.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);
/// And for the slaves to take its last frames.
const SLAVE_PATIENCE: Duration = Duration::from_secs(1);

/// What an operation on the ring is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tag {
    Listener(usize),
    Connection(ConnectionId),
    Log(LogId),
    Warming(usize),
}

enum Stage {
    Serving,
    Parting { until: Instant, done: oneshot::Sender<()> },
    Parted,
    Draining { until: Instant, done: oneshot::Sender<()> },
    Drained,
    Closing { until: Instant, done: oneshot::Sender<Result<(), AppendError>> },
}

pub(crate) struct Worker {
    index: usize,
    shared: Arc<Shared>,
    catalog: Cache<Arc<ArcSwap<Catalog>>, Arc<Catalog>>,
    ring: Ring<Tag>,
    tuning: Tuning,
    permission: u32,
    /// Read once a turn.
    now: Now,
    /// The same, as [`Shared::micros`].
    micros: u32,
    traffic: traffic::Traffic,
    stage: Stage,
    /// New connections go to the node.
    diverts: bool,
    /// Why those who wait for replicas are refused, once the role is over.
    has_left_group: Option<AppendError>,
    /// What the logs were last barred with.
    bar: Option<AppendError>,
    parting: parting::Parting,
    acceptor: accept::Acceptor,
    gate: gate::Gate,
    sealing: sealing::Sealing,
    post: post::Post,
    intake: intake::Intake,
    logs: logs::Logs,
    parking: parking::Parking,
    filters: InlineFilters,
    warming: warming::Warming,
    resets: offsets::Resets,
    checked_starts: start::CheckedStarts,
    barrier: barrier::Barrier,
    pops: pop::Pops,
    lobby: pop::Lobby,
    duplicates: duplicates::Duplicates,
    /// Scratch space. The decoder is taken out while a frame borrows from it.
    decoder: Decoder,
    extents: Vec<Extent<File>>,
    freed: Vec<ConnectionId>,
    scratch: Vec<u8>,
    /// Takes turns among a topic's queues when the producer leaves the choice to us.
    next_queue: usize,
    /// This turn has left something for the next, so the loop must not sleep.
    has_work: bool,
}

impl Worker {
    /// It blocks while it reads back what its logs were doing.
    pub(crate) fn new(
        index: usize,
        shared: Arc<Shared>,
        ring: Ring<Tag>,
        mut logs: Vec<Log>,
        chores: Chores,
        listeners: Vec<TcpListener>,
    ) -> Self {
        let now = Now::read();
        let shares = budget::Shares::of(shared.memory_budget / shared.threads.len());
        let (mut resets, mut pops) = (offsets::Resets::default(), pop::Pops::default());
        let mut duplicates = duplicates::Duplicates::default();
        for log in logs.iter_mut().filter(|log| !log.is_copy()) {
            resets.recover(log);
            pops.recover(log);
            duplicates.recover(
                &shared.catalog.load(),
                log,
                shared.config.max_deduplication_keys,
                now,
            );
        }
        let mut worker = Self {
            tuning: Tuning::default(),
            permission: 0,
            micros: 0,
            traffic: traffic::Traffic::default(),
            resets,
            checked_starts: start::CheckedStarts::default(),
            barrier: barrier::Barrier::default(),
            pops,
            duplicates,
            lobby: pop::Lobby::default(),
            scratch: Vec::new(),
            catalog: Cache::new(Arc::clone(&shared.catalog)),
            stage: Stage::Parted,
            diverts: true,
            has_left_group: None,
            bar: None,
            parting: parting::Parting::default(),
            acceptor: accept::Acceptor::new(listeners),
            gate: gate::Gate::new(&shared, pacing::Alarms::default()),
            sealing: sealing::Sealing::default(),
            post: post::Post::new(index, Arc::clone(&shared), &shares),
            intake: intake::Intake::new(shares.input, now.instant),
            logs: logs::Logs::new(logs, chores, &shared),
            parking: parking::Parking::default(),
            filters: InlineFilters::default(),
            warming: warming::Warming::default(),
            decoder: Decoder::new(),
            extents: Vec::new(),
            freed: Vec::new(),
            next_queue: index,
            has_work: true,
            index,
            shared,
            ring,
            now,
        };
        worker.retune();
        worker
    }

    /// Runs until [`Order::Close`] has been carried out.
    pub(crate) fn run(mut self) {
        loop {
            let timeout = self.timeout();
            let mailbox = &self.shared.threads[self.index].mailbox;
            // With nothing left to wait on, only a restart can settle what is in flight.
            let waited =
                self.ring.spin_and_wait(self.tuning.busy_poll, timeout, || mailbox.has_mail());
            waited.expect("the event loop has failed");
            self.turn();
            if let Some(outcome) = self.advance_stop() {
                if let Stage::Closing { done, .. } = self.stage {
                    let _ = done.send(outcome);
                }
                return;
            }
        }
    }

    fn turn(&mut self) {
        let earlier = std::mem::replace(&mut self.now, Now::read());
        if let Some(millis) = self.now.step_since(earlier) {
            self.pops.shift(millis);
            self.duplicates.shift(millis);
        }
        self.has_work = false;
        self.notice_suspension(earlier.instant);
        self.micros = self.shared.micros(self.now);
        self.post.collect_empties();
        while let Some((tag, completion)) = self.ring.complete() {
            self.complete(tag, completion);
        }
        self.open_parcels();
        while let Some(order) = self.shared.threads[self.index].mailbox.orders.pop() {
            self.obey(order);
        }
        self.keep_accepting();
        self.resume_paced();
        self.expire_parked();
        self.sound_alarms();
        self.sift();
        self.advance_barrier();
        self.run_logs();
        self.admit_waiting();
        self.police_input();
        // Whoever has an answer must find it counted.
        self.announce_traffic();
        self.tend_connections();
        self.advance_parting();
        self.counters().waiting_polls.set(self.parking.polls());
        self.post.send_parcels();
        self.announce_traffic();
    }

    fn timeout(&self) -> Option<Duration> {
        if self.has_work || self.parking.has_filtering() {
            return Some(Duration::ZERO);
        }
        let deadlines = [
            self.post.has_unsent_parcels().then(|| self.now.instant + MAILBOX_RETRY),
            self.acceptor.deadline(),
            self.gate.alarms.deadline(),
            self.parking.deadline(),
            self.pops.deadline(self.now),
            self.duplicates.sweep_at,
            self.logs.deadline(self.now),
            (!self.post.connections.is_empty()).then(|| self.next_sweep()),
            match self.stage {
                Stage::Parting { until, .. } | Stage::Draining { until, .. } => Some(until),
                Stage::Closing { until, .. } => Some(until).filter(|&at| at > self.now.instant),
                _ => None,
            },
        ];
        let first = deadlines.into_iter().flatten().min();
        first.map(|deadline| deadline.saturating_duration_since(self.now.instant))
    }

    fn complete(&mut self, tag: Tag, completion: Completion) {
        match (tag, completion) {
            (Tag::Listener(listener), Completion::Accepted { socket, more }) => {
                self.accepted(listener, socket, more);
            }
            (Tag::Connection(id), Completion::Received { bytes, more }) => {
                self.received(id, bytes, more);
            }
            (Tag::Connection(id), Completion::Sent { outgoing, sent }) => {
                self.sent(id, outgoing, sent);
            }
            (Tag::Connection(id), Completion::Writable) => self.resume_output(id, false),
            (Tag::Log(log), Completion::Written { buffer, written }) => {
                self.written(log, buffer, written)
            }
            (Tag::Log(log), Completion::Synced(result)) => self.synced(log, result),
            (Tag::Warming(slot), Completion::Read { buffer, read }) => {
                self.warmed(slot, buffer, read)
            }
            (tag, _) => unreachable!("{tag:?} starts no operation that completes like this"),
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Adopt(client) => self.adopt(*client),
            Order::Reply { caller, frame } => self.post.reply(caller, |out| out.extend(frame)),
            Order::Push { connection, pushed } => self.post.connections.push(connection, pushed),
            Order::Call { connection, frame } => {
                if let Some(called) = self.post.connections.get(connection) {
                    called.responses_owed = called.responses_owed.saturating_add(1);
                }
                self.post.connections.push(connection, Pushed { frame, stored: None });
            }
            Order::Resume { connection, refusal } => self.resume_after_catalog(connection, refusal),
            Order::TaskDone { log, done } => self.logs.get(log).task_done(done, self.now),
            Order::Run(action) => action(self),
            Order::Drain(done) => {
                self.stage = Stage::Draining { until: self.now.instant + DRAIN_PATIENCE, done };
                self.stop_accepting();
                self.release_parked();
                self.empty_lobby();
            }
            Order::Close(done) => {
                self.stage = Stage::Closing { until: self.now.instant + SLAVE_PATIENCE, done };
                self.stop_copying();
                self.logs.close();
            }
        }
    }

    /// Moves a stop along. Returns its outcome once the thread may end.
    fn advance_stop(&mut self) -> Option<Result<(), AppendError>> {
        match &self.stage {
            Stage::Draining { until, .. }
                if *until <= self.now.instant || self.post.connections.are_settled() =>
            {
                if let Stage::Draining { done, .. } =
                    std::mem::replace(&mut self.stage, Stage::Drained)
                {
                    let _ = done.send(());
                }
                None
            }
            Stage::Closing { until, .. } => {
                self.logs.closed().filter(|_| *until <= self.now.instant || self.logs.are_level())
            }
            _ => None,
        }
    }

    /// `None` if this thread has no such log.
    pub(crate) fn with_log<T>(
        &mut self,
        id: LogId,
        action: impl FnOnce(&mut Log, Now) -> T,
    ) -> Option<T> {
        self.logs.find(id).map(|log| action(log, self.now))
    }

    fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving)
    }

    fn counters(&self) -> &Counters {
        &self.shared.threads[self.index].counters
    }
}
