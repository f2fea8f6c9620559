//! One thread's share of the broker: some logs, and all that is known about their queues.
//!
//! A turn of its owner's loop goes: [`Shard::begin_turn`]; input, as operations, batches, commands
//! and completed I/O; [`Shard::run`]; then output, as actions, results and batches. An operation
//! on another shard's log travels there in a batch, and its result travels back.

mod acquire;
mod append;
mod batches;
mod commands;
mod commits;
mod lease;
mod logs;
mod markers;
mod query;
mod read;
mod stats;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Cache};
use logs::Logs;
pub use query::Prefetch;
use ringmq_cluster::replicas::ReplicationMode;
use ringmq_config::BrokerConfig;
use ringmq_replication::wire::MESSAGE_BYTES;
use ringmq_replication::{LinkError, LinkTimeouts};
use ringmq_store::{AppendError, ChangedRow, Disk, Extent, LogId, Now, Work};

use crate::barrier::Barrier;
use crate::catalog::Catalog;
use crate::conversion::Converter;
use crate::counters::Counters;
use crate::duplicates::Duplicates;
use crate::error::Error;
use crate::group_state::Annotations;
use crate::ids::{LinkId, QueueRef, ReplyTo, ShardId};
use crate::leases::Leases;
use crate::log::Log;
use crate::log::Waiter;
use crate::offsets::Offsets;
use crate::op::Query;
use crate::outbox::{Batch, Hop, OpResult, Outbox};
use crate::output::Output;
use crate::participants::Participants;
use crate::throttled::ThrottledAppends;
use crate::traffic::Traffic;
use crate::waiting::Watches;
use crate::waiting::{LeaseWaiters, Ticket, Waiting};
use ringmq_records::convert::Source;
use std::net::SocketAddr;

/// A shard that feeds a slave runs at least four times a second. After this long without it, the
/// slave counts its master as gone, and may be promoted.
const FROZEN_AFTER: Duration = Duration::from_millis(1500);

pub struct ShardConfig<'a> {
    pub id: ShardId,
    pub shards: usize,
    pub settings: &'a BrokerConfig,
    /// The address in the records that are converted from batches.
    pub store_host: SocketAddr,
    pub mode: ReplicationMode,
    pub link_timeouts: LinkTimeouts,
    /// The logs are copies of another replica's.
    pub is_copy: bool,
    /// How far behind the head of a log a message is still reckoned to be in memory.
    pub in_memory_bytes: u64,
    /// When the store was opened, which must be the same for all shards.
    pub started: Now,
    pub catalog: Arc<ArcSwap<Catalog>>,
    pub counters: Arc<Counters>,
}

/// What a shard needs its owner to do or to know.
pub enum Action<D: Disk> {
    /// The outcome goes to [`Shard::written`], [`Shard::synced`], or a `TaskDone` command.
    Work(LogId, Work<D>),
    /// Read these bytes into the page cache, and then call [`Shard::prefetched`].
    Prefetch {
        prefetch: Prefetch,
        file: Arc<D::File>,
        offset: u64,
        len: usize,
    },
    Send {
        link: LinkId,
        message: [u8; MESSAGE_BYTES],
        bytes: Option<Extent<D::File>>,
    },
    /// The shard has forgotten the link. It gives the reason if that is worth telling.
    CloseLink {
        link: LinkId,
        log: LogId,
        why: Option<LinkError>,
    },
    /// On a slave: rows of the catalog's log have come from its master.
    RowsChanged(Vec<ChangedRow>),
    /// A log has stopped writing for good.
    LogFailed(AppendError),
    /// With fixed roles, a master has not run for so long that a slave may have been promoted. It
    /// withholds reads until it is told otherwise.
    WasFrozen,
}

pub struct Shard<D: Disk> {
    id: ShardId,
    shards: usize,
    mode: ReplicationMode,
    started: Now,
    /// Read once a turn.
    now: Now,
    /// `now` in microseconds since `started`, which wrap.
    micros: u32,
    /// While it is false, nothing waits for a message.
    is_serving: bool,
    /// Whether a new group leases a young queue from its start.
    leases_young_queues_whole: bool,
    catalog: Cache<Arc<ArcSwap<Catalog>>, Arc<Catalog>>,
    counters: Arc<Counters>,

    logs: Logs<D>,
    offsets: Offsets,
    annotations: Annotations,
    leases: Leases<D::File>,
    duplicates: Duplicates,
    participants: Participants,
    throttled: ThrottledAppends,
    traffic: Traffic,
    waiting: Waiting,
    watches: Watches,
    converter: Converter,
    /// The query that runs has its turn for work that takes long.
    is_filtering: bool,
    lease_waiters: LeaseWaiters,
    barrier: Barrier<Query>,
    outbox: Outbox<D::File>,
    actions: VecDeque<Action<D>>,
    scratch: Scratch<D::File>,
}

/// Buffers that are empty between calls, and kept so that the steady state allocates nothing.
struct Scratch<F> {
    extents: Vec<Extent<F>>,
    record: Vec<u8>,
    /// The queues that have just had messages.
    arrivals: Vec<QueueRef>,
    tickets: Vec<Ticket>,
    queries: Vec<Query>,
    /// The senders of batches that were stored before.
    repeats: Vec<Waiter>,
}

impl<D: Disk> Shard<D> {
    /// Blocks while it reads back the unique keys of topics that suppress duplicates.
    pub fn new(config: ShardConfig<'_>, mut logs: Vec<Log<D>>, now: Now) -> Self {
        let ShardConfig { id, shards, settings, mode, started, catalog, counters, .. } = config;
        let mut offsets = Offsets::new(config.in_memory_bytes);
        let max_bytes = settings.max_transfer_bytes_on_message_in_memory;
        let mut leases = Leases::new(max_bytes, settings.pop_in_flight_limit());
        let mut annotations = Annotations::default();
        let mut duplicates = Duplicates::new(settings.max_deduplication_keys);
        let expiration = settings.kafka.producer_id_expiration;
        logs.iter_mut().for_each(|log| log.set_producer_expiration(expiration));
        for log in logs.iter_mut().filter(|log| !log.is_copy()) {
            offsets.recover(log);
            annotations.recover(log);
            leases.recover(log, now);
            catalog.load().topics().for_each(|topic| duplicates.recover(topic, log, now));
        }
        let (extents, record, arrivals, tickets, queries, repeats) = Default::default();
        Self {
            id,
            shards,
            mode,
            started,
            now,
            micros: 0,
            is_serving: false,
            leases_young_queues_whole: settings.init_pop_offset_by_check_msg_in_mem,
            catalog: Cache::new(catalog),
            traffic: Traffic::new(Arc::clone(&counters)),
            counters,
            logs: Logs::new(logs, config.link_timeouts, config.is_copy),
            offsets,
            annotations,
            leases,
            duplicates,
            participants: Participants::default(),
            throttled: ThrottledAppends::default(),
            waiting: Waiting::default(),
            watches: Watches::default(),
            converter: Converter::new(Source::new(&settings.broker_name, config.store_host)),
            is_filtering: false,
            lease_waiters: LeaseWaiters::default(),
            barrier: Barrier::new(id, shards),
            outbox: Outbox::new(id, shards),
            actions: VecDeque::new(),
            scratch: Scratch { extents, record, arrivals, tickets, queries, repeats },
        }
    }

    #[inline]
    pub fn id(&self) -> ShardId {
        self.id
    }

    #[inline]
    pub fn now(&self) -> Now {
        self.now
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    #[inline]
    pub fn is_serving(&self) -> bool {
        self.is_serving
    }

    /// When it stops serving, every long poll gets its result.
    pub fn set_serving(&mut self, is_serving: bool) {
        self.is_serving = is_serving;
        if !is_serving {
            self.waiting.queues().into_iter().for_each(|queue| self.wake_reads(queue));
            self.lease_waiters.take_all().into_iter().for_each(|ticket| self.retry(ticket));
        }
    }

    pub fn begin_turn(&mut self, now: Now) {
        let earlier = std::mem::replace(&mut self.now, now);
        self.micros = (now.instant - self.started.instant).as_micros() as u32;
        if let Some(millis) = now.step_since(earlier) {
            self.leases.shift(millis);
            self.duplicates.shift(millis);
        }
        // The reads that have queued up must wait until it knows that it is still the master.
        // Under a controller, what it shows is never cut.
        if now.instant - earlier.instant > FROZEN_AFTER
            && self.mode != ReplicationMode::Controller
            && self.logs.is_feeding_slaves()
        {
            self.logs.withhold_reads(true);
            self.actions.push_back(Action::WasFrozen);
        }
    }

    /// Takes a batch from another shard, and leaves it empty.
    pub fn receive(&mut self, batch: &mut Batch<D::File>) {
        self.counters.hops.add(batch.hops.len());
        self.counters.batches.add(1);
        let (mut bytes, mut extents) = (&batch.bytes[..], batch.extents.drain(..));
        for message in batch.hops.drain(..) {
            match message {
                Hop::Append { producer, queue, len } => {
                    let records = bytes.split_off(..len).expect("a batch has its appends' bytes");
                    self.append_here(producer, queue, len, |out| out.extend_from_slice(records));
                }
                Hop::AppendBatch { producer, queue, len, kind } => {
                    let stored = bytes
                        .split_off(..len)
                        .and_then(|it| ringmq_records::batch::Batch::parse(it).ok());
                    self.append_batch_here(
                        (producer, queue),
                        stored.expect("it was parsed before"),
                        kind,
                    );
                }
                Hop::Arrival(watcher) => self.outbox.notify(watcher),
                Hop::OwnedAppend(append) => self.append_owned(*append),
                Hop::EndTransaction(to, decision) => self.end_transaction(to, decision),
                Hop::Query(query) => self.execute(query),
                Hop::OpResult(OpResult { to, result, extents: count }) => {
                    self.outbox.complete_with(to, result, extents.by_ref().take(count));
                }
                Hop::Release(queue, holder) => self.release_leases(queue, holder),
                Hop::Closed(client) => self.cancel_polls(client),
                Hop::Barrier(message) => self.barrier.receive(message),
                Hop::Notify(key) => self.on_notification(key),
                Hop::ScanAnswered(key) => self.on_scan_answered(key),
                Hop::ScanEmpty(query) => self.on_scan_empty(query),
            }
        }
        drop(extents);
        batch.clear_bytes();
    }

    /// Does what this turn's input and the time have made possible. Call it once in each turn.
    pub fn run(&mut self) {
        while let Some(ticket) = self.waiting.next_expired(self.now.instant) {
            self.retry(ticket);
        }
        self.leases.notify_expired(self.now.unix_millis);
        self.run_filters();
        self.release_throttled();
        // Before the logs run, so that the offsets which it lets through are written in this turn.
        self.advance_barrier();
        self.run_logs();
    }

    pub fn next_action(&mut self) -> Option<Action<D>> {
        self.actions.pop_front()
    }

    #[inline]
    pub fn has_results(&self) -> bool {
        self.outbox.has_results()
    }

    /// The next result of an operation that was submitted to this shard. The extents that come
    /// with it are added to `extents`.
    #[inline]
    pub fn next_result(
        &mut self,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Option<(ReplyTo, Result<Output, Error>)> {
        self.outbox.next_result(extents).map(|it| (it.to, it.result))
    }

    /// Call it after the turn's last input, and before taking batches.
    pub fn end_turn(&mut self) {
        for (shard, key) in self.leases.take_notifications() {
            self.outbox.send(shard, Hop::Notify(key));
        }
        self.counters.waiting_polls.set(self.waiting.polls());
    }

    /// What this shard has for another, or for its own next turn. A batch that is not taken goes
    /// on filling, which keeps the order.
    pub fn take_batch(&mut self, to: ShardId) -> Option<Batch<D::File>> {
        self.outbox.take_batch(to)
    }

    pub fn has_batches(&self) -> bool {
        self.outbox.has_batches()
    }

    /// Takes back a batch that its receiver has emptied.
    pub fn recycle(&mut self, batch: Batch<D::File>) {
        self.outbox.recycle(batch);
    }

    /// When the next turn is due although no input has come.
    pub fn deadline(&self) -> Option<Instant> {
        let has_output = !self.actions.is_empty()
            || self.has_results()
            || !self.outbox.arrivals.is_empty()
            || !self.participants.verifications.is_empty();
        if has_output || self.waiting.has_filtering() || self.barrier.has_work() {
            return Some(self.now.instant);
        }
        let deadlines = [
            self.waiting.deadline(),
            self.leases.deadline(self.now),
            self.duplicates.deadline(),
            self.throttled.deadline(),
            self.logs.deadline(self.now),
        ];
        deadlines.into_iter().flatten().min()
    }

    #[inline]
    fn owner(&self, log: LogId) -> ShardId {
        ShardId::owning(log, self.shards)
    }
}
