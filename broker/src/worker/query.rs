//! Answering a consumer's question on the thread that owns the queue's log.

use std::time::{Duration, Instant};

use ringmq_reactor::{File, FileRange};
use ringmq_remoting::body::SubscriptionGroupConfig;
use ringmq_remoting::code::response;
use ringmq_remoting::pull::PullResponse;
use ringmq_remoting::{FrameWriter, Head};
use ringmq_store::{Bounds, Candidate, Fetched, GroupId, Limits, Miss, TimeBound};

use super::Worker;
use super::parking::{Reason, Ticket};
use super::poller::Poller;
use super::pop::{Pop, Return};
use super::rationing::Ration;
use super::warming::Beneficiary;
use crate::catalog::Place;
use crate::filter::Filter;
use crate::mail::Caller;
use crate::rejection::Rejection;

/// How often a query looks whether a damaged index has been rebuilt.
const REBUILD_CHECK: Duration = Duration::from_millis(100);
/// How often it looks, and how many cold pages it waits for, before it gives up.
const MAX_MISSES: u16 = 200;
/// How long a slave keeps a pull for an offset that it lacks, so that the client does not spin.
const BEHIND_HOLD: Duration = Duration::from_millis(500);

pub(crate) struct Query {
    pub(super) caller: Caller,
    pub(super) place: Place,
    pub(super) ask: Ask,
    pub(super) poller: Poller,
}

pub(super) enum Ask {
    Pull(Pull),
    Pop(Box<Pop>),
    Return(Return),
    /// The group's stored offset. A group that does not exist has none.
    Cursor {
        group: Option<GroupId>,
        /// A group without an offset is told where to start, if the broker can choose.
        has_default: bool,
    },
    Commit {
        group: GroupId,
        offset: u64,
    },
    OffsetAt {
        unix_millis: i64,
        bound: TimeBound,
    },
    MinOffset,
    MaxOffset,
    EarliestTime,
}

pub(super) struct Pull {
    pub offset: i64,
    pub limits: Limits,
    pub filter: Filter,
    pub group: GroupId,
    /// Taken when the pull reaches its log: by the time a held pull wakes, it is stale.
    pub commit: Option<u64>,
    /// Its consumer has got no offset from the broker, and where it starts is not checked yet.
    pub lacks_offset: bool,
    /// Until when it may wait for a message.
    pub held_until: Option<Instant>,
    pub has_waited: bool,
    /// While it waited, `offset` has moved past messages that did not match.
    pub has_skipped: bool,
    pub hints: Option<Hints>,
    pub ration: Option<Box<Ration>>,
}

/// The broker ids that a consumer is sent to for its next pull.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    usual: u32,
    when_behind: u32,
}

impl Hints {
    pub(super) fn of(group: &SubscriptionGroupConfig) -> Self {
        let id = |id: u64| u32::try_from(id).unwrap_or(0);
        Self { usual: id(group.broker_id), when_behind: id(group.which_broker_when_consume_slowly) }
    }
}

pub(super) enum Progress {
    Answered,
    Rejected(Rejection),
    /// A pop has found nothing in this log.
    Onward,
    AwaitsMessages(Instant),
    /// For a quota.
    Paused(Instant),
}

/// An answer that is one number in one field, or the lack of a stored offset.
fn write_number(out: &mut Vec<u8>, request: Head, ask: &Ask, number: Option<i64>) {
    let Some(number) = number else {
        let remark = "the group has no stored offset for this queue";
        return Rejection::new(response::QUERY_NOT_FOUND, remark).write(out, request);
    };
    let field = if matches!(ask, Ask::EarliestTime) { "timestamp" } else { "offset" };
    FrameWriter::begin(out, request.response(response::SUCCESS), None)
        .number(field, number)
        .finish(&[]);
}

/// Answers as for an empty queue that no group has read.
pub(super) fn write_for_absent_queue(out: &mut Vec<u8>, request: Head, ask: &Ask) {
    let number = match ask {
        Ask::Cursor { has_default: false, .. } => None,
        Ask::EarliestTime => Some(-1),
        _ => Some(0),
    };
    write_number(out, request, ask, number);
}

/// RocketMQ's answer to a pull outside `min..next`: the code, the remark and where to go on.
fn out_of_range(offset: i64, bounds: Bounds) -> Option<(i32, &'static str, u64)> {
    let (min, next) = (bounds.min.0, bounds.next.0);
    let (none_yet, moved) = (response::PULL_NOT_FOUND, response::PULL_OFFSET_MOVED);
    Some(match u64::try_from(offset).ok() {
        _ if next == 0 => (if offset == 0 { none_yet } else { moved }, "NO_MESSAGE_IN_QUEUE", 0),
        offset if offset < Some(min) => (moved, "OFFSET_TOO_SMALL", min),
        offset if offset == Some(next) => (none_yet, "OFFSET_OVERFLOW_ONE", next),
        offset if offset > Some(next) => (moved, "OFFSET_OVERFLOW_BADLY", next),
        _ => return None,
    })
}

impl Worker {
    pub(super) fn answer(&mut self, mut query: Query) {
        match &mut query.ask {
            Ask::Cursor { group, .. } => {
                if let Some(group) = *group {
                    self.checked_starts.restart((query.place, group), query.caller.peer);
                }
                return self.answer_after_commits(query);
            }
            Ask::Pull(pull) if pull.commit.is_none() => {
                self.watch_start(query.place, pull.group, pull.offset);
            }
            Ask::Pull(pull) => self.commit_with_pull(query.place, pull),
            _ => {}
        }
        self.attempt(query, 0);
    }

    fn commit_with_pull(&mut self, place: Place, pull: &mut Pull) {
        // During a reset, the offset only shows whether the consumer has to be moved.
        let Some(offset) = pull.commit.take_if(|_| self.resets.get(place, pull.group).is_none())
        else {
            return;
        };
        // An offset past the end is from before a power cut, or from a topic since deleted.
        if offset <= self.logs.get(place.log).bounds(place.queue).next.0 || self.shared.is_copy {
            // A pull's answer promises nothing about the offset that came with it.
            let _ = self.commit(place, pull.group, offset, true);
        }
    }

    /// Takes a parked query up again.
    pub(super) fn retry(&mut self, ticket: Ticket) {
        if let Some((query, misses)) = self.parking.take(ticket) {
            self.attempt(query, misses);
        }
    }

    /// Leaves a parked query for later, when its index may have been rebuilt.
    pub(super) fn postpone(&mut self, ticket: Ticket) {
        if let Some((query, misses)) = self.parking.take(ticket) {
            self.park(query, Reason::Pause(self.now.instant + REBUILD_CHECK), misses);
        }
    }

    fn attempt(&mut self, query: Query, misses: u16) {
        let filter = match &query.ask {
            Ask::Pull(pull) => Some(&pull.filter),
            Ask::Pop(pop) => Some(&pop.filter),
            _ => None,
        };
        match filter {
            Some(Filter::Sql(_)) => self.sift_later(query, misses),
            _ => self.attempt_now(query, misses),
        }
    }

    pub(super) fn attempt_now(&mut self, mut query: Query, misses: u16) {
        if self.logs.find(query.place.log).is_some_and(|log| !log.is_established())
            && self.depends_on_replicas(&query)
        {
            return self.await_replicas(query, misses);
        }
        match self.try_answer(&mut query) {
            Ok(Progress::Answered) => self.end_tour(&query),
            Ok(Progress::Rejected(rejection)) => self.abandon(&query, &rejection),
            Ok(Progress::Onward) => self.continue_tour(query),
            Ok(Progress::AwaitsMessages(until)) => {
                self.park(query, Reason::Messages(until), 0);
            }
            Ok(Progress::Paused(until)) => _ = self.park(query, Reason::Pause(until), misses),
            Err(Miss::Damaged(frames)) => self.abandon(&query, &Rejection::from(&*frames)),
            Err(_) if misses >= MAX_MISSES => {
                let remark = "the queue's index or messages may be damaged, and are being checked; \
                              if this lasts, see the broker's log";
                self.abandon(&query, &Rejection::system(remark));
            }
            Err(Miss::Rebuilding) => {
                self.park(query, Reason::Pause(self.now.instant + REBUILD_CHECK), misses + 1);
            }
            Err(Miss::Cold { file, offset, len, index }) => {
                let log = query.place.log;
                if let Some(ticket) = self.park(query, Reason::Pages, misses + 1) {
                    self.warm(
                        FileRange { file, offset, len },
                        Beneficiary::Query { ticket, log, index },
                    );
                }
            }
        }
    }

    /// A master's stored offsets cover only messages that consumers have been shown.
    fn depends_on_replicas(&mut self, Query { place, ask, .. }: &Query) -> bool {
        match *ask {
            Ask::Commit { .. } => false,
            Ask::Cursor { group: Some(group), .. } if !self.shared.is_copy => self
                .logs
                .get(place.log)
                .committed_offset(place.queue, group)
                .map(|it| it.0)
                .is_none(),
            _ => true,
        }
    }

    /// The log may end in messages that no other replica has, and which those are is not known.
    #[cold]
    fn await_replicas(&mut self, query: Query, misses: u16) {
        // An error about an offset would be taken to mean that there is none.
        let may_end_early = matches!(query.ask, Ask::Pull(_) | Ask::Pop(_));
        if misses < MAX_MISSES && (self.is_serving() || !may_end_early) {
            self.park(query, Reason::Pause(self.now.instant + REBUILD_CHECK), misses + 1);
        } else {
            let remark = "this broker cannot tell yet which of its messages are replicated; see \
                          `ringmq cluster status`";
            self.abandon(&query, &Rejection::new(response::SERVICE_NOT_AVAILABLE, remark));
        }
    }

    pub(super) fn abandon(&mut self, query: &Query, rejection: &Rejection) {
        self.post.reject(query.caller, rejection);
        self.end_tour(query);
    }

    fn try_answer(&mut self, query: &mut Query) -> Result<Progress, Miss<File>> {
        let Query { caller, place, ask, .. } = query;
        let outcome = match ask {
            Ask::Pull(pull) => return self.try_pull(*caller, *place, pull),
            Ask::Pop(pop) => return self.visit(*caller, *place, pop),
            Ask::Return(returned) => self.take_back(*caller, *place, *returned),
            &mut Ask::Commit { group, offset } => {
                self.commit(*place, group, offset, false).map(|()| self.post.confirm(*caller))
            }
            _ => {
                let number = self.number_for(*place, ask)?;
                self.post.reply(*caller, |out| write_number(out, caller.head, ask, number));
                Ok(())
            }
        };
        Ok(outcome.map_or_else(Progress::Rejected, |()| Progress::Answered))
    }

    fn number_for(&mut self, place: Place, ask: &Ask) -> Result<Option<i64>, Miss<File>> {
        let (log, queue) = (self.logs.get(place.log), place.queue);
        let bounds = log.bounds(queue);
        Ok(match ask {
            Ask::Cursor { group, has_default } => {
                let offset = match group
                    .and_then(|group| log.committed_offset(queue, group).map(|it| it.0))
                {
                    None if *has_default => self.default_start(place)?,
                    stored => stored,
                };
                offset.map(|offset| offset as i64)
            }
            Ask::OffsetAt { unix_millis, bound } => {
                Some(log.offset_by_time(queue, *unix_millis, *bound)?.0 as i64)
            }
            Ask::MinOffset => Some(bounds.min.0 as i64),
            Ask::MaxOffset => Some(bounds.next.0 as i64),
            Ask::EarliestTime => Some(
                log.age(queue, ringmq_store::QueueOffset(bounds.min.0))?
                    .map_or(-1, |(stored, _)| stored),
            ),
            Ask::Pull(_) | Ask::Pop(_) | Ask::Return(_) | Ask::Commit { .. } => None,
        })
    }

    fn try_pull(
        &mut self,
        caller: Caller,
        place: Place,
        pull: &mut Pull,
    ) -> Result<Progress, Miss<File>> {
        let start = match pull.lacks_offset && self.resets.get(place, pull.group).is_none() {
            true => self.check_start(caller.peer, (place, pull.group), pull.offset)?,
            false => None,
        };
        // A consumer that has started since the reset is there already, and need not be moved.
        let is_elsewhere = |&offset: &u64| {
            pull.offset != offset as i64 || pull.commit.is_some_and(|commit| commit != offset)
        };
        // A waiting pull may be of a consumer that has since left the queue, so it ends no reset.
        let reset = match pull.has_waited {
            true => self.resets.get(place, pull.group),
            false => self.forget_reset(place, pull.group).filter(is_elsewhere),
        };
        (pull.commit, pull.lacks_offset) = (None, false);
        // Clients take this code at once, where "offset moved" stops some for ten seconds.
        let start = start.map(|offset| (response::PULL_RETRY_IMMEDIATELY, "GROUP_OFFSET", offset));
        let moved =
            reset.map(|offset| (response::PULL_OFFSET_MOVED, "OFFSET_RESET", offset)).or(start);
        let bounds = self.logs.get(place.log).bounds(place.queue);
        let hold = pull.held_until.filter(|&until| self.now.instant < until && self.is_serving());
        if let Some(ration) = &pull.ration
            && moved.is_none()
            && out_of_range(pull.offset, bounds).is_none()
            && let Some(progress) = self.withhold(ration)
        {
            // By its next attempt it may be of a consumer that has left the queue.
            pull.has_waited = true;
            return Ok(progress);
        }
        let log = self.logs.get(place.log);
        let (code, remark, fetched) = match moved.or_else(|| out_of_range(pull.offset, bounds)) {
            Some((code, remark, next)) => (
                code,
                remark,
                Fetched { next: ringmq_store::QueueOffset(next), messages: 0, bytes: 0 },
            ),
            None => {
                let (from, mut spent) = (pull.offset as u64, 0);
                let choose = |message: Candidate<'_, File>| {
                    pull.filter.wants(&message, &mut spent, &mut self.scratch)
                };
                let fetched = log.read_chosen(
                    place.queue,
                    ringmq_store::QueueOffset(from),
                    pull.limits,
                    choose,
                    self.now,
                    &mut self.extents,
                )?;
                match fetched.messages {
                    0 => (response::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE", fetched),
                    _ => (response::SUCCESS, "FOUND", fetched),
                }
            }
        };
        // A slave may merely be behind, and a client commits the offset that a move gives it.
        let is_behind = code == response::PULL_OFFSET_MOVED && self.shared.is_copy;
        if is_behind && let Some(until) = hold {
            let until = *pull.held_until.insert(until.min(self.now.instant + BEHIND_HOLD));
            return Ok(Progress::AwaitsMessages(until));
        }
        let (code, fetched) = match is_behind {
            true => (
                response::PULL_RETRY_IMMEDIATELY,
                Fetched { next: ringmq_store::QueueOffset(pull.offset.max(0) as u64), ..fetched },
            ),
            false => (code, fetched),
        };
        // A pull that is already waiting is not woken by messages with other tags.
        let passed_over =
            code == response::PULL_RETRY_IMMEDIATELY && fetched.next.0 == bounds.next.0;
        if let Some(until) = hold
            && (code == response::PULL_NOT_FOUND || passed_over && pull.has_waited)
        {
            (pull.offset, pull.has_waited) = (fetched.next.0 as i64, true);
            pull.has_skipped |= passed_over;
            return Ok(Progress::AwaitsMessages(until));
        }
        let (code, remark) = match code {
            response::PULL_NOT_FOUND if pull.has_skipped => {
                (response::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE")
            }
            _ => (code, remark),
        };
        let suggest_broker_id = pull.hints.map_or(0, |hints| {
            let last = (fetched.messages > 0)
                .then(|| log.age(place.queue, ringmq_store::QueueOffset(fetched.next.0 - 1)).ok());
            match last.flatten().flatten() {
                Some((_, behind)) if behind > self.shared.in_memory_bytes => hints.when_behind,
                _ => hints.usual,
            }
        });
        let header = PullResponse {
            next_begin_offset: fetched.next.0,
            min_offset: bounds.min.0,
            max_offset: bounds.next.0,
            suggest_broker_id: suggest_broker_id.into(),
        };
        self.counters().messages_pulled.add(fetched.messages);
        self.counters().pulls_empty.add((fetched.messages == 0).into());
        self.traffic.deliver((place, pull.group), fetched, self.now);
        if let Some(ration) = &pull.ration {
            self.count_delivery(ration, fetched.messages, fetched.bytes);
        }
        let head = caller.head.response(code);
        let write = |out: &mut _| header.write(out, head, Some(remark), fetched.bytes);
        self.post.reply_with_stored(caller, write, &mut self.extents);
        Ok(Progress::Answered)
    }
}
