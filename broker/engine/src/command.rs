//! All that another thread may ask of a shard.
//!
//! No command blocks. One that needs the disk replies with a prepared search, for its sender to
//! run. A reply is dropped if the log does not exist or the shard has stopped.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ringmq_cluster::progress::DeliveryState;
use ringmq_cluster::stats::Backlog;
use ringmq_records::batch::Marker;
use ringmq_replication::{AckPolicy, LogProgress, Offsets};
use ringmq_store::{
    ActiveProducer, AppendError, ArchiveOrder, ArchiveRecord, ArchiveSearch, ArchiveStatus,
    ArchiveView, Bounds, CheckBack, DamagedFrames, EpochHistory, FrameCheck, GroupId, HeldCounts,
    HeldScan, Hold, KeySearch, LogId, LostMessages, Miss, PhysicalOffset, Position, PositionSearch,
    QueueId, QueueOffset, RootLink, SegmentSummary, TaskDone, TimerCount, TimerId,
    TransactionIndex,
};

use crate::error::Error;
use crate::group_state::Resent;
use crate::ids::QueueRef;
use crate::leases::Receipt;
use crate::log::Done;
use crate::participants::Participant;
use crate::traffic::TrafficCount;
use crate::transactions::Decision;
use ringmq_store::QueueScan;

pub type Reply<T> = tokio::sync::oneshot::Sender<T>;

/// `F` is the disk's type of file.
pub enum ShardCommand<F> {
    Log(LogId, LogCommand<F>),
    /// Forgets a deleted group's offsets and state.
    DropGroup(GroupId),
    /// Takes the counts that have come since the last time.
    TakeTraffic(Reply<Vec<TrafficCount>>),
    SetAckPolicy(AckPolicy),
    /// Refuses all writes for this reason, or takes them again.
    SetFence(Option<AppendError>),
    /// While the store has format 1, refuses Kafka's batches for this reason, or takes them again.
    SetBatchRefusal(Option<AppendError>),
    /// Keeps readers waiting while the logs may have a tail that is to be cut.
    WithholdReads(bool),
    Progress(Reply<Vec<LogProgress>>),
    /// Closes the links that bring logs from another replica.
    StopCopying,
    /// Ends the role: closes every link, and refuses writes for this reason for good.
    Resign(AppendError),
}

/// A command with a [`Done`] writes, and replies once that is stored.
pub enum LogCommand<F> {
    Status(Reply<LogStatus>),
    EpochHistory(Reply<EpochHistory>),
    TaskDone(TaskDone<F>),

    /// Sets a row of the catalog's log, or with `None` removes it.
    PutRow {
        key: String,
        value: Option<Vec<u8>>,
        done: Done,
    },
    /// As `PutRow`, in order. It fails unless the replicas that a send needs have them too.
    PutRows(Vec<(String, Option<Vec<u8>>)>, Done),
    /// The stored rows whose keys start with this, without it.
    Rows(&'static str, Reply<Vec<(Vec<u8>, Vec<u8>)>>),
    /// Appends encoded records to a queue, or holds one for it.
    Append {
        queue: QueueId,
        hold: Option<Hold>,
        records: Vec<u8>,
        done: Done,
    },
    /// Forgets all about the queues of a deleted topic.
    DropQueues(Vec<QueueId>),

    /// Stops at the first probe that the index cannot answer yet. Without `uses_index`, times are 0.
    Probe {
        probes: Vec<Probe>,
        uses_index: bool,
        reply: Reply<(Vec<QueueStats>, Option<Miss<F>>)>,
    },
    /// The offset of the first message that was stored at this time or later.
    OffsetAt {
        queue: QueueId,
        unix_millis: i64,
        reply: Reply<Result<QueueOffset, Miss<F>>>,
    },
    EstimateBytes(QueueId, Reply<Result<u64, Miss<F>>>),
    Producers {
        queue: QueueId,
        limit: usize,
        reply: Reply<Vec<ActiveProducer>>,
    },
    /// Up to `count` entries. There may be more if it gives any.
    IndexEntries {
        queue: QueueId,
        from: QueueOffset,
        count: usize,
        reply: Reply<Result<Vec<IndexEntry>, Miss<F>>>,
    },
    KeySearch {
        topic: String,
        key: String,
        first: i64,
        last: i64,
        reply: Reply<KeySearch<F>>,
    },
    PositionSearch(Position, Reply<Option<PositionSearch<F>>>),
    ScanQueue(QueueId, Reply<QueueScan<F>>),
    /// The epoch in which a message was written, if that is known.
    EpochOf {
        queue: QueueId,
        offset: QueueOffset,
        reply: Reply<Result<Option<u32>, Miss<F>>>,
    },
    /// The last epoch up to this one that has written, and the queue's first offset of any later.
    EpochEnd {
        queue: QueueId,
        epoch: u32,
        reply: Reply<Result<(u32, QueueOffset), Miss<F>>>,
    },
    /// Makes a queue start at this offset, which must not be past its end.
    DeleteBefore {
        queue: QueueId,
        offset: QueueOffset,
        done: Done,
    },
    HeldScan(BTreeSet<QueueId>, Reply<HeldScan<F>>),
    CountTimers(Reply<TimerCount<F>>),

    /// The queues in which this group has an offset, or with `None` any group. Some come twice.
    OffsetKeys(Option<GroupId>, Reply<Vec<(QueueId, GroupId)>>),
    /// The groups that have an offset in these queues. Some come twice.
    OffsetKeysIn(Vec<QueueId>, Reply<Vec<(QueueId, GroupId)>>),
    /// Moves a group, which learns of it from its next read or lease.
    ResetOffset {
        queue: QueueId,
        group: GroupId,
        offset: QueueOffset,
        done: Done,
    },
    /// Sets a group's offsets, or with `None` removes them. After an error, some may be set.
    Commit {
        group: GroupId,
        commits: Vec<(QueueId, Option<Commit>)>,
        done: Done,
    },
    /// A group's newest commits in these queues, or with `None` in all. They are stored by the
    /// time of a following `FlushOffsets`.
    Commits {
        group: GroupId,
        queues: Option<Vec<QueueId>>,
        reply: Reply<Vec<(QueueId, Commit)>>,
    },
    /// Writes the offsets that have been answered and not yet written.
    FlushOffsets(Done),
    /// The offsets that were committed to this copy, and have not reached a master.
    UnreplicatedOffsets(Reply<Offsets>),
    /// Takes those offsets, where the group is no further on here.
    RaiseOffsets(Offsets),
    DeliveryState {
        queue: QueueId,
        group: GroupId,
        offset: QueueOffset,
        reply: Reply<DeliveryState>,
    },

    Ack {
        queue: QueueId,
        group: GroupId,
        receipt: Receipt,
        offsets: Vec<QueueOffset>,
        done: Done,
    },
    /// For each of the queues that the group has an offset in, whether it consumes by lease.
    UsesLeases {
        queues: Vec<QueueId>,
        group: GroupId,
        reply: Reply<Vec<bool>>,
    },
    /// Has the lease requests that wait for these queues scan again.
    WakeLeaseRequests {
        queues: Vec<QueueId>,
        group: GroupId,
    },

    SetLocks {
        queues: Vec<QueueId>,
        group: GroupId,
        holder: String,
        done: Done,
    },
    ClearLock {
        queue: QueueId,
        group: GroupId,
    },
    /// Keeps a group's filter, in any encoding, if the group has an offset. Empty is none.
    SaveFilter {
        queue: QueueId,
        group: GroupId,
        filter: Vec<u8>,
    },
    SavedFilter {
        queue: QueueId,
        group: GroupId,
        reply: Reply<Option<Vec<u8>>>,
    },
    Resent {
        queue: QueueId,
        group: GroupId,
        reply: Reply<Resent>,
    },
    /// Await it before the next `Resent` of this queue.
    MarkResent {
        queue: QueueId,
        group: GroupId,
        offset: QueueOffset,
        done: Done,
    },

    Recall {
        queue: QueueId,
        timer: TimerId,
        done: Done,
    },
    /// A coordinator's answer to a [`Verification`](crate::Verification).
    Verified(Participant, Result<(), Error>),
    /// Stores a marker in each of these queues, synced and replicated.
    EndInQueues {
        ending: Ending,
        queues: Vec<QueueId>,
        done: Done,
    },
    Transactions(Reply<TransactionIndex>),

    /// The queue that an open transaction's message is for.
    TransactionQueue(Position, Reply<Option<QueueId>>),
    EndTransaction(Decision, Done),
    /// Up to `limit` transactions whose check is due. Each is due again after `interval_millis`,
    /// which is stored by the time of a following `AwaitMetadata`.
    DueCheckBacks {
        interval_millis: i64,
        limit: usize,
        reply: Reply<Vec<CheckBack<F>>>,
    },
    /// Takes back the last check of a transaction whose message could not be read.
    CheckFailed(Position),
    /// Replies once all that is stored so far is synced, whatever the flush mode, and replicated.
    AwaitSynced(Done),
    AwaitMetadata(Done),

    /// The segments, and what trims have taken from groups since the last time.
    Segments(Reply<(Vec<SegmentSummary>, Vec<LostMessages>)>),
    /// Deletes the segments below this position.
    Trim(Position),
    /// Ends the segment that ends here, so that it can expire.
    Roll(Position),
    /// Refuses messages for this reason, or takes them again. Other writes go on.
    SetWriteBlock(Option<AppendError>),
    SetRoomToGrow(u64),

    /// `None` if the file is none of this log's segments.
    CheckFrame {
        file: Arc<F>,
        offset: u64,
        reply: Reply<Option<FrameCheck<F>>>,
    },
    SuspectFrame(Position),
    RebuildIndex(Position),
    Damage {
        limit: usize,
        reply: Reply<Vec<DamagedFrames>>,
    },
    GiveUpDamage(Vec<Range<Position>>, Done),
    ArchiveStatus(Reply<ArchiveStatus>),
    ArchiveView(Reply<Box<ArchiveView<F>>>),
    ArchiveSearch(Reply<Option<ArchiveSearch>>),
    ArchiveOrder(ArchiveOrder),
    StoreArchiveRecord(Box<ArchiveRecord>, Done),
    /// A copy's folder has all under this root, which its source may have stored already.
    SetMirrored {
        root: Box<RootLink>,
        has_stored: bool,
    },
}

/// A committed offset, and what its consumer has said along with it. That may be nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: QueueOffset,
    pub annotation: Arc<[u8]>,
}

/// How one of Kafka's transactions ends.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub marker: Marker,
    /// The epoch of the transaction's batches. The marker's may be the next.
    pub epoch: i16,
    /// With this, a queue gets the marker only if the transaction is open from this offset.
    pub only_from: Option<QueueOffset>,
}

/// What a log can tell at no cost.
#[derive(Clone, Debug)]
pub struct LogStatus {
    /// Why the log refuses every write, if it does.
    pub writable: Result<(), AppendError>,
    /// Why its last attempt to store messages has failed, while that lasts.
    pub write_error: Option<AppendError>,
    /// Reads are answered, as no tail is about to be cut.
    pub is_established: bool,
    pub is_writing: bool,
    /// The store has the format that Kafka's batches need.
    pub may_have_batches: bool,
    pub unsynced_bytes: u64,
    pub verified_bytes: u64,
    pub open_transactions: usize,
    pub producers: ringmq_store::ProducerCounts,
    pub next_timer: Option<i64>,
    pub held: HeldCounts,
}

/// Asks for the [`QueueStats`] of a queue, and of a group in it.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub queue: QueueRef,
    pub group: Option<GroupId>,
    /// Also find the store times, each of which takes a look-up in the index.
    pub with_times: bool,
}

/// A store time is 0 if there is no such message.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueStats {
    pub bounds: Bounds,
    /// The last stable offset.
    pub stable: QueueOffset,
    pub committed: Option<QueueOffset>,
    /// How far the group's consumers have been served.
    pub delivered_to: QueueOffset,
    pub backlog: Backlog,
    pub first_stored: i64,
    pub last_stored: i64,
    pub last_consumed_stored: i64,
    /// The size of the queue's messages in the archive.
    pub archived_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct IndexEntry {
    pub at: PhysicalOffset,
    pub len: usize,
    pub tag_hash: i32,
}
