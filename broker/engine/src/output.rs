//! What an operation gives when it succeeds.

use std::num::NonZeroI64;
use std::ops::RangeInclusive;
use std::time::Instant;

use ringmq_records::properties::{self, TIMER_OUT_MS};
use ringmq_records::{Record, name};
use ringmq_store::{AbortedTransaction, AckStatus, Bounds, Hold, QueueId, QueueOffset};

#[derive(Debug)]
pub enum Output {
    /// An operation that has nothing to tell has taken effect.
    Done,
    /// The operation was waiting when its client closed the connection.
    Cancelled,
    /// The records follow one another, in the queue and in the log, from this one's.
    Appended {
        offset: QueueOffset,
        physical_offset: u64,
        acks: AckStatus,
    },
    /// Each record of an append that was held, or checked for duplicates.
    Placed(Vec<Placement>),
    /// It comes with the extents of its messages.
    Read(ReadResult),
    /// A read with its messages, which are converted from batches.
    Converted(Box<(ReadResult, Vec<u8>)>),
    /// A batch is stored, now or from an earlier time that it was sent.
    BatchStored {
        offset: QueueOffset,
        max_timestamp: i64,
        acks: AckStatus,
    },
    /// It comes with the extents of its batches, unless they are converted.
    Fetched(FetchResult),
    /// It comes with the extents of its messages that are not among the copies.
    Leased(Box<Leased>),
    Acquired(Box<Acquired>),
    /// The lease has a new receipt with this time, and ends so long after that time.
    Extended {
        leased_at: i64,
        millis: i64,
    },
    Offset(Option<QueueOffset>),
    /// In Unix milliseconds.
    Time(Option<i64>),
}

/// Where and how one message was stored. A repeat gets that of the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub physical_offset: u64,
    /// The queue's number in its topic.
    pub queue_number: u32,
    pub queue: QueueId,
    /// 0 for a held message, which gets its offset later.
    pub offset: QueueOffset,
    /// The time of a timer that can be recalled.
    pub due: Option<NonZeroI64>,
    pub acks: AckStatus,
}

impl Placement {
    pub(crate) fn of(
        record: &Record<'_>,
        queue: QueueId,
        hold: Option<Hold>,
        acks: AckStatus,
    ) -> Self {
        let is_recallable = || {
            properties::get(record.properties(), TIMER_OUT_MS).is_some()
                && !record.topic().starts_with(name::RETRY_PREFIX.as_bytes())
        };
        let due = match hold {
            Some(Hold::Timer { due }) if is_recallable() => due.try_into().ok(),
            _ => None,
        };
        let (physical_offset, offset) = match record.prepared_transaction_offset() {
            0 => (record.physical_offset(), record.queue_offset()),
            origin => (origin, 0),
        };
        let (queue_number, offset) = (record.queue_id(), QueueOffset(offset));
        Self { physical_offset, queue_number, queue, offset, due, acks }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    Found,
    /// The filter has passed over all that was examined.
    NoneMatched,
    /// The offset is the end of the queue, and nothing has come while the read could wait.
    AtEnd,
    BeforeStart,
    AfterEnd,
    /// The group's offset has been reset.
    Reset,
    /// A consumer that got no offset would have skipped messages.
    WouldSkip,
}

impl ReadOutcome {
    /// Whether the offset that was asked for is no place to read from.
    pub fn is_out_of_place(self) -> bool {
        matches!(self, Self::BeforeStart | Self::AfterEnd | Self::Reset)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ReadResult {
    pub outcome: ReadOutcome,
    /// Where the next read should start.
    pub next: QueueOffset,
    pub bounds: Bounds,
    pub messages: usize,
    pub bytes: usize,
    /// The offset is out of place on a slave, which may merely be behind. So `next` has not moved.
    pub is_inconclusive: bool,
    /// The last message is too old to be in memory. False unless the read `reports_lag`.
    pub is_lagging: bool,
}

#[derive(Debug)]
pub struct FetchResult {
    pub bounds: Bounds,
    /// The last stable offset.
    pub stable: QueueOffset,
    pub aborted: Box<[AbortedTransaction]>,
    /// Where the next fetch should start.
    pub next: QueueOffset,
    pub messages: u32,
    pub bytes: u32,
    /// It has left its watch.
    pub is_watching: bool,
    /// Its records are being fetched from the archive, and a watch fires once they are here.
    pub is_downloading: bool,
    /// The batches, if they are made from messages of RocketMQ's.
    pub converted: Box<[u8]>,
}

/// The messages of a lease request, which has none if its wait has ended.
#[derive(Debug, Default)]
pub struct Leased {
    /// The time in the messages' receipts.
    pub leased_at: i64,
    pub queues: Vec<LeasedQueue>,
    /// Records that are converted, or edited to say how often they were tried. They precede the extents.
    pub copies: Vec<u8>,
    /// The size of the copies and the extents together.
    pub bytes: usize,
    /// Messages in the scanned queues that nobody has leased.
    pub remaining: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LeasedQueue {
    pub number: u32,
    /// It is the queue of the dead letters that were resent to the group.
    pub is_resent: bool,
    /// Rising offsets, each with how often it was delivered before.
    pub messages: Vec<(QueueOffset, u32)>,
}

#[derive(Debug, Default)]
pub struct Acquired {
    pub batches: Vec<u8>,
    /// Rising offsets, with how often they have been delivered, this time included.
    pub ranges: Vec<(RangeInclusive<QueueOffset>, u32)>,
    pub records: usize,
    /// If it has no records: when it may have some although its watch has not fired.
    pub recheck_at: Option<Instant>,
    pub is_watching: bool,
}
