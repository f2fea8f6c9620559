//! Running an operation on its queue's shard, and keeping it while it has to wait.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_store::{Disk, GroupId, LogId, Miss, Position, QueueOffset};

use super::{Action, Shard};
use crate::client::{Client, ClientId};
use crate::error::{Error, ErrorKind};
use crate::filter::Filter;
use crate::ids::{GroupQueue, QueueRef, ReplyTo, ShardId};
use crate::op::{Op, Query};
use crate::outbox::Hop;
use crate::output::Output;
use crate::quota::Throttled;
use crate::waiting::{Reason, Ticket, ends_with_connection};

/// How often a query looks whether a damaged index has been rebuilt, or its log is established.
const RECHECK_AFTER: Duration = Duration::from_millis(100);
/// A lease request waits for no one queue, so no download wakes it.
const LEASE_RECHECK_AFTER: Duration = Duration::from_millis(10);
/// How often it looks, and how many cold pages it waits for, before it gives up.
const MAX_MISSES: u16 = 200;
/// Each SQL92 filter has a budget, but many together could still hold the thread for longer.
const FILTERING_IN_TURN: Duration = Duration::from_micros(500);

/// Names a read of cold pages that a query waits for.
#[derive(Clone, Copy, Debug)]
pub struct Prefetch {
    ticket: Ticket,
    log: LogId,
    /// The start of the index file that they are in, unless they are in a segment.
    index: Option<Position>,
}

impl Prefetch {
    pub fn is_of_index(&self) -> bool {
        self.index.is_some()
    }
}

/// What an attempt at a query has come to.
pub(super) enum Step {
    /// The result has been given, or will be once a write is stored.
    Answered,
    Failed(Error),
    /// A lease request has found nothing in this log.
    NextLog,
    Wait(Reason),
}

impl From<Throttled> for Step {
    fn from(throttled: Throttled) -> Self {
        match throttled {
            Throttled::Until(until) => Self::Wait(Reason::Time(until)),
            Throttled::Refused(error) => Self::Failed(error),
        }
    }
}

impl<D: Disk> Shard<D> {
    /// The queue may be any shard's. An [`Op::Lease`] goes by its scan, and not by `queue`.
    pub fn submit(&mut self, to: ReplyTo, client: &Client, queue: QueueRef, op: Op) {
        let query = Query::new(to, client, queue, op);
        match self.owner(queue.log) {
            _ if matches!(query.op, Op::Lease(_)) => self.begin_scan(query),
            owner if owner == self.id => self.execute(query),
            owner => self.outbox.send(owner, Hop::Query(query)),
        }
    }

    /// Takes note that the client's connection has closed. If it `has_unanswered` operations or
    /// watches, those that wait for messages are cancelled, on every shard.
    pub fn close_client(&mut self, client: &Client, has_unanswered: bool) {
        client.close();
        for shard in ShardId::all(self.shards).filter(|_| has_unanswered) {
            self.outbox.send(shard, Hop::Closed(client.id));
        }
    }

    pub(super) fn cancel_polls(&mut self, client: ClientId) {
        self.watches.remove_client(client);
        while let Some(query) = self.waiting.take_poll_of(client) {
            self.finish(&query, Ok(Output::Cancelled));
        }
    }

    /// Takes a query that has just reached the shard of its queue.
    pub(super) fn execute(&mut self, mut query: Query) {
        let queue = query.queue;
        match &mut query.op {
            &mut Op::CommittedOffset { group, .. } => {
                if let Some(group) = group {
                    self.offsets.expect_start(GroupQueue { queue, group }, query.client.id);
                }
                return self.barrier.push(query).into_iter().for_each(|it| self.attempt_now(it));
            }
            Op::Read(read) => self.begin_read(queue, read),
            _ => {}
        }
        self.attempt(query);
    }

    pub(super) fn advance_barrier(&mut self) {
        let mut released = std::mem::take(&mut self.scratch.queries);
        let send = |shard, message| self.outbox.send(shard, Hop::Barrier(message));
        self.barrier.advance(&mut released, send);
        released.drain(..).for_each(|query| self.attempt_now(query));
        self.scratch.queries = released;
    }

    /// Takes a waiting query up again.
    pub(super) fn retry(&mut self, ticket: Ticket) {
        if let Some(query) = self.waiting.take(ticket) {
            self.attempt(query);
        }
    }

    /// Tries the reads that wait for this queue again.
    pub(super) fn wake_reads(&mut self, queue: QueueRef) {
        let mut tickets = std::mem::take(&mut self.scratch.tickets);
        tickets.extend(self.waiting.for_queue(queue));
        tickets.drain(..).for_each(|ticket| self.retry(ticket));
        self.scratch.tickets = tickets;
    }

    /// An SQL92 filter reads every message that it passes over, so such queries take turns.
    fn attempt(&mut self, query: Query) {
        match query.filter() {
            Some(Filter::Sql(_)) => _ = self.park(query, Reason::Filter),
            _ => self.attempt_now(query),
        }
    }

    pub(super) fn run_filters(&mut self) {
        let mut until = None;
        while let Some(query) = self.waiting.take_next_to_filter() {
            let until = *until.get_or_insert_with(|| Instant::now() + FILTERING_IN_TURN);
            self.is_filtering = true;
            self.attempt_now(query);
            self.is_filtering = false;
            if Instant::now() >= until {
                break;
            }
        }
    }

    fn attempt_now(&mut self, mut query: Query) {
        let step = match self.must_await_replicas(&query) {
            true => Ok(self.await_replicas(&mut query)),
            false => self.try_query(&mut query),
        };
        match step {
            Ok(Step::Answered) => self.end_scan(&query),
            Ok(Step::Failed(error)) => self.finish(&query, Err(error)),
            Ok(Step::NextLog) => self.continue_scan(query),
            Ok(Step::Wait(reason @ Reason::Messages(_))) => {
                self.park(Query { misses: 0, ..query }, reason);
            }
            Ok(Step::Wait(reason)) => _ = self.park(query, reason),
            Err(miss) => self.handle_miss(query, miss),
        }
    }

    /// A log may end in messages that no other replica has, until it knows which those are.
    fn must_await_replicas(&mut self, Query { queue, op, .. }: &Query) -> bool {
        self.logs.find(queue.log).is_some_and(|log| match *op {
            _ if log.is_established() => false,
            Op::Commit { .. } => false,
            // A master's stored offsets cover only messages that consumers have been shown.
            Op::CommittedOffset { group: Some(group), .. } if !log.is_copy() => {
                log.committed_offset(queue.id, group).is_none()
            }
            _ => true,
        })
    }

    #[cold]
    fn await_replicas(&mut self, query: &mut Query) -> Step {
        // Only a poll ends early at a stop: an error about an offset is taken for "no offset".
        if query.misses >= MAX_MISSES
            || !self.is_serving
                && (query.filter().is_some() || matches!(query.op, Op::Fetch(_) | Op::Acquire(_)))
        {
            return Step::Failed(Error::not_established());
        }
        query.misses += 1;
        Step::Wait(Reason::Time(self.now.instant + RECHECK_AFTER))
    }

    fn try_query(&mut self, query: &mut Query) -> Result<Step, Miss<D::File>> {
        let (to, queue) = (query.to, query.queue);
        let key = |group| GroupQueue { queue, group };
        let output = match query.op {
            Op::Read(_) => return self.try_read(query),
            Op::Fetch(fetch) => return self.try_fetch(query, fetch),
            Op::Lease(ref mut scan) => return self.try_lease(to, queue.log, scan),
            Op::Acquire(ref request) => return self.try_acquire(query, request),
            Op::Settle(holder, ref settlements) => {
                return Ok(self.settle((to, queue), (holder, settlements)).into());
            }
            Op::Ack { group, offset, receipt } => {
                return Ok(self.ack(to, key(group), (receipt, offset)).into());
            }
            Op::Extend { group, offset, receipt, millis, is_excused } => {
                return Ok(self
                    .extend(to, key(group), (receipt, offset), (millis, is_excused))
                    .into());
            }
            Op::Commit { group, offset } => match self.commit(key(group), offset, false) {
                Ok(()) => Output::Done,
                Err(error) => return Ok(Step::Failed(error)),
            },
            Op::CommittedOffset { group, or_default } => {
                Output::Offset(self.committed_offset(queue, group, or_default)?)
            }
            Op::OffsetAt { unix_millis, bound } => {
                let log = self.logs.get(queue.log);
                Output::Offset(Some(log.offset_by_time(queue.id, unix_millis, bound, self.now)?))
            }
            Op::FirstOffset => Output::Offset(Some(self.logs.get(queue.log).bounds(queue.id).min)),
            Op::EndOffset => {
                Output::Offset(Some(self.logs.get(queue.log).stable_bounds(queue.id).next))
            }
            Op::FirstTime => {
                let log = self.logs.get(queue.log);
                let first = log.bounds(queue.id).min;
                Output::Time(log.age(queue.id, first)?.map(|(stored, _)| stored))
            }
        };
        self.outbox.complete(to, Ok(output));
        Ok(Step::Answered)
    }

    fn committed_offset(
        &mut self,
        queue: QueueRef,
        group: Option<GroupId>,
        or_default: bool,
    ) -> Result<Option<QueueOffset>, Miss<D::File>> {
        let log = self.logs.get(queue.log);
        match group.and_then(|group| log.committed_offset(queue.id, group)) {
            None if or_default => self.offsets.default_start(log, queue),
            committed => Ok(committed),
        }
    }

    /// A commit ends the group's leases, unless it repeats their offset and comes from no read.
    pub(super) fn commit(
        &mut self,
        key: GroupQueue,
        offset: QueueOffset,
        is_reading: bool,
    ) -> Result<(), Error> {
        let unless_at = Some(offset).filter(|_| !is_reading);
        self.offsets.commit(self.logs.get(key.queue.log), key, offset, self.now, |log| {
            self.leases.abandon(log, key, unless_at);
        })
    }

    fn handle_miss(&mut self, mut query: Query, miss: Miss<D::File>) {
        let has_given_up = query.misses >= MAX_MISSES;
        // A download ends by itself, and any message in the queue has the query tried again.
        query.misses += u16::from(!matches!(miss, Miss::Downloading));
        match miss {
            Miss::Archive(why) => self.finish(&query, Err(ErrorKind::Damaged.because(why))),
            Miss::Downloading if !self.is_serving => self.finish(&query, Err(Error::stopping())),
            Miss::Downloading => {
                let reason = match query.op {
                    Op::Lease(_) => Reason::Time(self.now.instant + LEASE_RECHECK_AFTER),
                    _ => Reason::Messages(self.now.instant + RECHECK_AFTER),
                };
                self.park(query, reason);
            }
            Miss::Damaged(frames) => self.finish(&query, Err(Error::from(&*frames))),
            _ if has_given_up => {
                let message = "the queue's index or messages may be damaged, and are being \
                               checked; if this lasts, see the broker's log";
                self.finish(&query, Err(ErrorKind::Damaged.because(message)));
            }
            Miss::Rebuilding => {
                _ = self.park(query, Reason::Time(self.now.instant + RECHECK_AFTER))
            }
            Miss::Cold { file, offset, len, index } => {
                let log = query.queue.log;
                if let Some(ticket) = self.park(query, Reason::Pages) {
                    let prefetch = Prefetch { ticket, log, index };
                    self.actions.push_back(Action::Prefetch { prefetch, file, offset, len });
                }
            }
        }
    }

    /// Takes the outcome of an [`Action::Prefetch`]. After an error, `offset` is where it failed.
    pub fn prefetched(
        &mut self,
        Prefetch { ticket, log, index }: Prefetch,
        (file, offset): (&Arc<D::File>, u64),
        outcome: Result<(), &io::Error>,
    ) {
        let Err(error) = outcome else {
            return self.retry(ticket);
        };
        match index {
            Some(index) => self.logs.get(log).index_is_damaged(index),
            None => self.logs.get(log).read_failed(file, offset),
        }
        match (self.waiting.take(ticket), index) {
            (Some(query), Some(_)) => {
                self.park(query, Reason::Time(self.now.instant + RECHECK_AFTER));
            }
            (Some(query), None) => self.finish(&query, Err(Error::unreadable(error))),
            (None, _) => {}
        }
    }

    /// `None` if the query has been ended instead.
    pub(super) fn park(&mut self, query: Query, reason: Reason) -> Option<Ticket> {
        let busy = || {
            let message =
                "too many pulls are waiting on this broker; use fewer consumers or queues";
            Err(ErrorKind::Busy.because(message))
        };
        if query.client.is_closed() && ends_with_connection(&query, reason) {
            self.finish(&query, Ok(Output::Cancelled));
            return None;
        }
        if !self.waiting.has_room(&query, reason) {
            let Some(evicted) = self.waiting.evict_for(&query, reason) else {
                self.finish(&query, busy());
                return None;
            };
            self.finish(&evicted, busy());
        }
        Some(self.waiting.insert(query, reason))
    }

    pub(super) fn finish(&mut self, query: &Query, result: Result<Output, Error>) {
        self.outbox.complete(query.to, result);
        self.end_scan(query);
    }
}

impl From<Result<(), Error>> for Step {
    fn from(started: Result<(), Error>) -> Self {
        started.map_or_else(Self::Failed, |()| Self::Answered)
    }
}
