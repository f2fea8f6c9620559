//! What a front end asks of a queue. Each operation gets exactly one result.

use std::time::{Duration, Instant};

use ringmq_store::{GroupId, Hold, Limits, QueueOffset, TimeBound};

use crate::catalog::Topic;
use crate::client::Client;
use crate::duplicates::DedupWindow;
use crate::filter::Filter;
use crate::ids::{QueueRef, ReplyTo};
use crate::leases::{Acquire, Holder, LeaseScan, Receipt, Settlements};
use crate::log::Acks;
use crate::participants::TransactionalWrite;
use crate::quota::FetchQuota;
use std::sync::Arc;

/// The longest that a front end should let an operation wait. It bounds how long that of a dead
/// client stays.
pub const MAX_WAIT: Duration = Duration::from_secs(120);

/// Records for one queue.
#[derive(Clone, Copy)]
pub struct Append {
    pub queue: QueueRef,
    /// The exact size of the records.
    pub len: usize,
    pub acks: Acks,
    /// Keeps a single record out of the queue until its time or its commit.
    pub hold: Option<Hold>,
    /// With this, each record needs a `UNIQ_KEY`: those without count as repeats of each other.
    pub dedup: Option<DedupWindow>,
    /// It may go ahead of appends that are not light. Its client must have none of those under way.
    pub is_light: bool,
}

/// What one of Kafka's batches needs beside being appended.
#[derive(Clone, Debug)]
pub enum BatchKind {
    Plain,
    Transactional(TransactionalWrite),
    /// A mirror's, which keeps its offset.
    Copy,
}

pub enum Op {
    Read(Read),
    Fetch(Fetch),
    /// Takes messages for a while, from the queues that the scan names.
    Lease(Box<LeaseScan>),
    /// Takes one queue's records for a while, in whole batches.
    Acquire(Acquire),
    /// Says what has become of records that were acquired. The ranges must rise.
    Settle(Holder, Settlements),
    /// Ends a lease for good.
    Ack {
        group: GroupId,
        offset: QueueOffset,
        receipt: Receipt,
    },
    /// Has a lease end `millis` from now. If it `is_excused`, the redelivery counts as no retry.
    Extend {
        group: GroupId,
        offset: QueueOffset,
        receipt: Receipt,
        millis: i64,
        is_excused: bool,
    },
    Commit {
        group: GroupId,
        offset: QueueOffset,
    },
    /// Gives the offset after all commits that have reached the broker. With `or_default`, a group
    /// that has none is told where to start, if the broker can choose.
    CommittedOffset {
        group: Option<GroupId>,
        or_default: bool,
    },
    OffsetAt {
        unix_millis: i64,
        bound: TimeBound,
    },
    FirstOffset,
    /// The last stable offset.
    EndOffset,
    /// When the first message was stored.
    FirstTime,
}

/// A read of whole batches, for no group. It never waits for a message: it leaves a watch.
#[derive(Clone, Copy)]
pub struct Fetch {
    pub from: QueueOffset,
    /// It takes one batch whatever its size. With `None` it takes none, and only tells the bounds.
    pub max_bytes: Option<usize>,
    /// Otherwise it stops at RocketMQ's messages, whose conversion takes time and memory.
    pub may_convert: bool,
    /// It stops at the last stable offset, and lists the aborted transactions.
    pub is_committed_only: bool,
    /// If it reaches the queue's end, [`Shard::next_arrival`](crate::Shard::next_arrival) gives this
    /// number back once the queue has changed.
    pub watch: Option<u32>,
}

pub struct Read {
    pub group: GroupId,
    /// With the queue's number, for records that are converted from a batch.
    pub topic: (Arc<Topic>, u32),
    /// `None` is before every queue's start.
    pub from: Option<QueueOffset>,
    pub limits: Limits,
    pub filter: Filter,
    /// Committed when the read reaches its log: by the time that a long poll wakes, it is stale.
    pub commit: Option<QueueOffset>,
    /// The consumer has got no offset from the broker, so `from` must be shown to skip nothing.
    pub checks_start: bool,
    /// Until when it may wait for a message.
    pub wait_until: Option<Instant>,
    pub quota: Option<Box<FetchQuota>>,
    pub reports_lag: bool,
}

/// An operation on its way to its log, or waiting there.
pub(crate) struct Query {
    pub to: ReplyTo,
    pub client: Client,
    pub queue: QueueRef,
    pub op: Op,
    /// How often the index has had no answer for it.
    pub misses: u16,
    pub has_waited: bool,
    /// While it waited, a read has moved past messages that did not match.
    pub has_skipped: bool,
}

impl Query {
    pub(crate) fn new(to: ReplyTo, client: &Client, queue: QueueRef, op: Op) -> Self {
        let client = client.clone();
        Self { to, client, queue, op, misses: 0, has_waited: false, has_skipped: false }
    }

    /// The filter of an operation that delivers messages.
    pub(crate) fn filter(&self) -> Option<&Filter> {
        match &self.op {
            Op::Read(read) => Some(&read.filter),
            Op::Lease(scan) => Some(&scan.request.filter),
            _ => None,
        }
    }

    /// # Panics
    /// Unless it is an [`Op::Lease`].
    pub(crate) fn scan(&mut self) -> &mut LeaseScan {
        match &mut self.op {
            Op::Lease(scan) => scan,
            _ => unreachable!("only lease requests scan"),
        }
    }
}
