//! The consume queues, the key index and the timers in their order, all derived from the log.
//!
//! The newest frames are indexed in memory, in a [`Span`]. A full span, with the
//! log's state at its end, is a [`Checkpoint`], and is written as one immutable
//! [`IndexFile`]. So a log has a few large index files whatever its number of
//! queues, and the newest of them is where recovery starts.

mod file;
mod header;
mod pages;
mod span;
mod timers;
mod write;

pub(crate) use file::{IndexFile, QueueSlice};
pub(crate) use header::{DIRECTORY_ROW_BYTES, TimerSummary};
pub(crate) use pages::{IndexError, Pages, Wait};
pub(crate) use span::{Span, TimeRange};

use ringmq_records::properties::IndexTerms;

use crate::format::frame::Tip;
use crate::snapshot::Snapshot;
pub(crate) use crate::timer::Timer;
use crate::{Position, QueueId, QueueOffset};

/// A span that has ended, with the state of the log at its end.
pub(crate) struct Checkpoint {
    pub span: Span,
    pub tip: Tip,
    pub snapshot: Snapshot,
    /// The live queues whose bounds have changed in the span.
    pub changed: Vec<QueueId>,
    /// The dropped queues that have messages in the span, with their next offsets.
    pub dropped: Vec<(QueueId, QueueOffset)>,
}

impl Checkpoint {
    /// The queues that the index file lists, each with its next offset.
    pub(crate) fn next_offsets(&self) -> impl Iterator<Item = (QueueId, QueueOffset)> {
        let live = self.snapshot.bounds.iter().map(|(queue, bounds)| (queue, bounds.next));
        live.chain(self.dropped.iter().copied())
    }
}

/// What the index knows of one message, of a batch, or of some lost offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Located {
    pub position: Position,
    /// Zero for a message that was lost to damage.
    pub size: u32,
    /// For a batch, 1 if it is a transaction's marker.
    pub tag: i32,
    /// When it was stored.
    pub unix_millis: i64,
    /// How many offsets it has.
    pub count: u32,
    pub is_batch: bool,
    /// The latest time that a batch's records bear. For a message, when it was stored.
    pub max_timestamp: i64,
}

impl Located {
    pub(crate) fn is_marker(&self) -> bool {
        self.is_batch && self.tag == 1
    }

    #[inline]
    pub(crate) fn single(position: Position, size: u32, tag: i32, unix_millis: i64) -> Self {
        Self {
            position,
            size,
            tag,
            unix_millis,
            count: 1,
            is_batch: false,
            max_timestamp: unix_millis,
        }
    }
}

/// What a message can be looked up by: its unique id, and its keys.
pub(crate) fn keys_of<'a>(terms: &IndexTerms<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    terms.unique_key.into_iter().chain(terms.each_key())
}

pub(crate) fn topic_hash(topic: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(topic).rotate_left(16)
}

pub(crate) fn key_hash(topic_hash: u32, key: &[u8]) -> u32 {
    // A CRC is linear, so similar keys would crowd a few buckets without the multiply.
    (crc_fast::crc32_iscsi(key) ^ topic_hash).wrapping_mul(0x9E37_79B1)
}
