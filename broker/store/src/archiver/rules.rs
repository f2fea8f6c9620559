//! What each queue of a log is to keep, at one moment. Times are in Unix milliseconds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::ids::{GroupId, Position, QueueId};

#[derive(Clone, Debug, Default)]
pub struct QueueRule {
    /// Messages that were stored before this have expired.
    pub expired_before: Option<i64>,
    /// An archived queue is left alone until its oldest message is so much older than that, since
    /// each deletion there takes requests.
    pub slack_millis: i64,
    /// The time is its storage class's, so the log's trims see to a queue that is not archived.
    pub has_class_time: bool,
    /// The oldest messages go while those that stay still come to this.
    pub max_bytes: Option<u64>,
    /// Nothing expires before all of these groups have consumed it, or if there are none.
    pub consumers: Option<Arc<[GroupId]>>,
    /// No trim may take its messages.
    pub outlives_class: bool,
    pub compaction: Option<CompactionRule>,
    /// It is copied this soon, if that is sooner than [`Rules::interval`].
    pub interval: Option<Duration>,
    /// Queues that are kept equally long share this number, and their objects. There are a few.
    pub group: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct CompactionRule {
    /// Only messages that were stored before this are compacted.
    pub compactable_before: i64,
    /// One that was stored before this must be, however few there are.
    pub overdue_before: i64,
    /// A tombstone that was first compacted before this is removed.
    pub tombstones_before: i64,
    /// The share of a queue, in millionths, that makes it worth compacting.
    pub min_dirty_ppm: u32,
}

/// The segments that the retention of the log's storage class would delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrimRequest {
    pub before: Position,
    /// It takes messages that have not expired, for lack of space.
    pub is_forced: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub unix_millis: i64,
    /// A later store time is from a clock that was ahead.
    pub latest_plausible: i64,
    /// For the queues that have no rule of their own.
    pub default: QueueRule,
    pub queues: BTreeMap<QueueId, Arc<QueueRule>>,
    pub trim: Option<TrimRequest>,
    /// With a bucket, segments go once all of their messages were stored before this.
    pub local_before: i64,
    /// With a bucket, a quiet log ends its segment once that has a message from before this.
    pub roll_before: i64,
    /// No segment with a message from this time on goes before it has expired.
    pub needed_since: Option<i64>,
    /// The longest that what is due to be copied waits for more.
    pub interval: Duration,
    /// How long an object stays after the last link to it has gone, for those who are reading it.
    pub grace: Duration,
    /// What the operator must set for this store to write to a bucket that another copy may use.
    pub take_over_token: String,
    pub takes_over: bool,
}

impl Rules {
    pub(super) fn of(&self, queue: QueueId) -> &QueueRule {
        self.queues.get(&queue).map_or(&self.default, Arc::as_ref)
    }
}
