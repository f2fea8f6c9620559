//! Everything that a log remembers besides messages.
//!
//! A metadata record states a value, never a change, so writing it again does no harm.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use imbl::OrdMap;

use super::frame::MAX_FRAME_BYTES;
use super::held::Half;
use super::{Malformed, take};
use crate::aborted::Page;
use crate::archived_range::ArchivedRange;
use crate::producers::{ProducerKey, ProducerState, RecentBatch};
use crate::transaction_index::OpenTransaction;
use crate::watermark::Watermark;
use crate::{Epoch, GroupId, Position, QueueId, QueueOffset, TimerId};

/// A log's table.
pub(crate) type Rows = OrdMap<Arc<[u8]>, Arc<[u8]>>;

/// A range of dropped queues is written as a row, which every version can replay. Its key is
/// this and the first id, and its value is the last id.
const DROPPED_KEY: &[u8; 8] = b"dropped/";

/// Names something that the owner keeps about a group's use of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupStateKey {
    pub queue: QueueId,
    pub group: GroupId,
    pub kind: u8,
    pub number: u64,
}

impl GroupStateKey {
    pub(crate) fn first_of(queue: QueueId) -> Self {
        Self { queue, group: GroupId(0), kind: 0, number: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Metadata {
    /// The queue holds nothing below `min`, and has used every offset below `next`.
    Bounds {
        queue: QueueId,
        min: QueueOffset,
        next: QueueOffset,
    },
    /// A consumer group's offset, or [`Metadata::NO_OFFSET`].
    Offset {
        queue: QueueId,
        group: GroupId,
        offset: QueueOffset,
    },
    /// A row of the log's table, whose meaning is the owner's business.
    Row {
        key: Arc<[u8]>,
        value: Arc<[u8]>,
    },
    /// All that was live below `before` has been stated again above it.
    Trim {
        before: Position,
    },
    /// The table has no such row.
    NoRow {
        key: Arc<[u8]>,
    },
    /// A value that the owner keeps for a group and a queue. An empty one removes it.
    GroupState {
        key: GroupStateKey,
        value: Arc<[u8]>,
    },
    Watermark(Watermark),
    /// An open transaction, stated again.
    Half {
        origin: Position,
        half: Half,
    },
    /// How often a transaction's producer has been asked, if the transaction is still open.
    Checked {
        origin: Position,
        checks: u32,
        check_at: i64,
    },
    /// A transaction has been committed or rolled back.
    Ended {
        origin: Position,
    },
    /// The topics of these queues have been deleted.
    Dropped {
        queues: RangeInclusive<QueueId>,
    },
    /// Where an epoch began, stated again. Its first frame says so itself.
    Epoch(Epoch),
    /// An idempotent producer's last batches in a queue, stated again. Only format 2 has it.
    Producer {
        key: ProducerKey,
        state: Box<ProducerState>,
    },
    /// What the archive has of a queue. Only format 2 has it.
    Archived {
        queue: QueueId,
        range: Box<ArchivedRange>,
    },
    /// One of Kafka's transactions that is open in a queue, stated again, or with `None` is not.
    Open {
        key: ProducerKey,
        open: Option<Box<OpenTransaction>>,
    },
    /// Some that were aborted, stated again. Only format 2 has these two.
    Aborted {
        queue: QueueId,
        page: Page,
    },
}

impl Metadata {
    pub(crate) const NO_OFFSET: QueueOffset = QueueOffset(u64::MAX);
    pub(crate) const BOUNDS_BYTES: usize = 21;
    pub(crate) const OFFSET_BYTES: usize = 17;
    /// The size of a group state record without its value.
    pub(crate) const GROUP_STATE_BYTES: usize = 22;
    pub(crate) const WATERMARK_BYTES: usize = 26;
    pub(crate) const HALF_BYTES: usize = 45;
    pub(crate) const DROPPED_RANGE_BYTES: usize = 25;
    pub(crate) const EPOCH_BYTES: usize = 17;
    /// The size of a producer's record without its batches, and of each of those.
    pub(crate) const PRODUCER_BYTES: usize = 24;
    pub(crate) const RECENT_BATCH_BYTES: usize = 24;
    pub(crate) const ARCHIVED_BYTES: usize = 57;
    pub(crate) const OPEN_BYTES: usize = 31;
    pub(crate) const ABORTED_BYTES: usize = 7;

    pub(crate) fn encoded_len(&self) -> usize {
        match self {
            Self::Bounds { .. } => Self::BOUNDS_BYTES,
            Self::Offset { .. } => Self::OFFSET_BYTES,
            Self::Row { key, value } => 9 + key.len() + value.len(),
            Self::Trim { .. } | Self::Ended { .. } => 9,
            Self::NoRow { key } => 5 + key.len(),
            Self::GroupState { value, .. } => Self::GROUP_STATE_BYTES + value.len(),
            Self::Watermark(_) => Self::WATERMARK_BYTES,
            Self::Half { .. } => Self::HALF_BYTES,
            Self::Checked { .. } => 21,
            Self::Dropped { queues } if queues.start() == queues.end() => 5,
            Self::Dropped { .. } => Self::DROPPED_RANGE_BYTES,
            Self::Epoch(_) => Self::EPOCH_BYTES,
            Self::Archived { .. } => Self::ARCHIVED_BYTES,
            Self::Open { .. } => Self::OPEN_BYTES,
            Self::Aborted { page, .. } => Self::ABORTED_BYTES + page.bytes().len(),
            Self::Producer { state, .. } => {
                Self::PRODUCER_BYTES + state.batches.len() * Self::RECENT_BATCH_BYTES
            }
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        fn put_blob(out: &mut Vec<u8>, blob: &[u8]) {
            out.put_u32_le(blob.len() as u32);
            out.put_slice(blob);
        }
        match self {
            Self::Bounds { queue, min, next } => {
                out.put_u8(1);
                out.put_u32_le(queue.0);
                out.put_u64_le(min.0);
                out.put_u64_le(next.0);
            }
            Self::Offset { queue, group, offset } => {
                out.put_u8(2);
                out.put_u32_le(queue.0);
                out.put_u32_le(group.0);
                out.put_u64_le(offset.0);
            }
            Self::Row { key, value } => {
                out.put_u8(3);
                put_blob(out, key);
                put_blob(out, value);
            }
            Self::Trim { before } => {
                out.put_u8(4);
                out.put_u64_le(before.0);
            }
            Self::NoRow { key } => {
                out.put_u8(5);
                put_blob(out, key);
            }
            Self::GroupState { key, value } => {
                out.put_u8(6);
                out.put_u32_le(key.queue.0);
                out.put_u32_le(key.group.0);
                out.put_u8(key.kind);
                out.put_u64_le(key.number);
                put_blob(out, value);
            }
            Self::Watermark(Watermark { below, through, moved }) => {
                out.put_u8(7);
                out.put_u64_le(below.0);
                out.put_i64_le(through.due);
                out.put_u64_le(through.origin.0);
                out.put_u8((*moved).into());
            }
            Self::Half { origin, half } => {
                out.put_u8(8);
                out.put_u64_le(origin.0);
                out.put_u32_le(half.queue.0);
                out.put_u64_le(half.position.0);
                out.put_u32_le(half.size);
                out.put_u64_le(half.claim);
                out.put_i64_le(half.check_at);
                out.put_u32_le(half.checks);
            }
            Self::Checked { origin, checks, check_at } => {
                out.put_u8(9);
                out.put_u64_le(origin.0);
                out.put_u32_le(*checks);
                out.put_i64_le(*check_at);
            }
            Self::Ended { origin } => {
                out.put_u8(10);
                out.put_u64_le(origin.0);
            }
            Self::Dropped { queues } if queues.start() == queues.end() => {
                out.put_u8(11);
                out.put_u32_le(queues.start().0);
            }
            Self::Dropped { queues } => {
                out.put_u8(3);
                put_blob(out, &[&DROPPED_KEY[..], &queues.start().0.to_le_bytes()].concat());
                put_blob(out, &queues.end().0.to_le_bytes());
            }
            Self::Epoch(Epoch { number, follows, fingerprint }) => {
                out.put_u8(12);
                out.put_u32_le(*number);
                out.put_u64_le(follows.0);
                out.put_u32_le(*fingerprint);
            }
            Self::Archived { queue, range } => {
                out.put_u8(14);
                out.put_u32_le(queue.0);
                for offset in [range.start, range.end, range.compacted_to] {
                    out.put_u64_le(offset.0);
                }
                out.put_u32_le(range.compactions);
                out.put_u64_le(range.bytes);
                out.put_i64_le(range.first_stored);
                out.put_i64_le(range.last_stored);
            }
            Self::Open { key: (queue, producer), open } => {
                let none = OpenTransaction { first: Self::NO_OFFSET, epoch: 0, since: 0 };
                let OpenTransaction { first, epoch, since } =
                    open.as_deref().copied().unwrap_or(none);
                out.put_u8(15);
                out.put_u32_le(queue.0);
                out.put_i64_le(*producer);
                out.put_u64_le(first.0);
                out.put_i16_le(epoch);
                out.put_i64_le(since);
            }
            Self::Aborted { queue, page } => {
                out.put_u8(16);
                out.put_u32_le(queue.0);
                out.put_u16_le(page.bytes().len() as u16);
                out.put_slice(page.bytes());
            }
            Self::Producer { key: (queue, id), state } => {
                out.put_u8(13);
                out.put_u32_le(queue.0);
                out.put_i64_le(*id);
                out.put_i16_le(state.epoch);
                out.put_i64_le(state.seen_at);
                out.put_u8(state.batches.len() as u8);
                for batch in &state.batches {
                    out.put_i32_le(batch.first_sequence);
                    out.put_u32_le(batch.count);
                    out.put_u64_le(batch.offset.0);
                    out.put_i64_le(batch.max_timestamp);
                }
            }
        }
    }

    /// Takes one record from the front of `bytes`.
    pub(crate) fn decode(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        fn blob(bytes: &mut &[u8]) -> Result<Arc<[u8]>, Malformed> {
            let len = bytes.try_get_u32_le()?;
            Ok(take(bytes, len as usize)?.into())
        }
        fn position(bytes: &mut &[u8]) -> Result<Position, Malformed> {
            let position = Some(Position(bytes.try_get_u64_le()?));
            position.filter(|&at| at <= Position::LIMIT).ok_or(Malformed("a position is too high"))
        }
        fn dropped(key: &[u8], value: &[u8]) -> Option<RangeInclusive<QueueId>> {
            let id = |bytes: &[u8]| Some(QueueId(u32::from_le_bytes(bytes.try_into().ok()?)));
            Some(id(key.strip_prefix(DROPPED_KEY)?)?..=id(value)?)
                .filter(|it| it.start() < it.end())
        }
        Ok(match bytes.try_get_u8()? {
            1 => Self::Bounds {
                queue: QueueId(bytes.try_get_u32_le()?),
                min: QueueOffset(bytes.try_get_u64_le()?),
                next: QueueOffset(bytes.try_get_u64_le()?),
            },
            2 => Self::Offset {
                queue: QueueId(bytes.try_get_u32_le()?),
                group: GroupId(bytes.try_get_u32_le()?),
                offset: QueueOffset(bytes.try_get_u64_le()?),
            },
            3 => {
                let (key, value) = (blob(bytes)?, blob(bytes)?);
                match dropped(&key, &value) {
                    Some(queues) => Self::Dropped { queues },
                    None => Self::Row { key, value },
                }
            }
            4 => Self::Trim { before: position(bytes)? },
            5 => Self::NoRow { key: blob(bytes)? },
            6 => Self::GroupState {
                key: GroupStateKey {
                    queue: QueueId(bytes.try_get_u32_le()?),
                    group: GroupId(bytes.try_get_u32_le()?),
                    kind: bytes.try_get_u8()?,
                    number: bytes.try_get_u64_le()?,
                },
                value: blob(bytes)?,
            },
            7 => Self::Watermark(Watermark {
                below: position(bytes)?,
                through: TimerId { due: bytes.try_get_i64_le()?, origin: position(bytes)? },
                moved: bytes.try_get_u8()? == 1,
            }),
            8 => Self::Half {
                origin: position(bytes)?,
                half: Half {
                    queue: QueueId(bytes.try_get_u32_le()?),
                    position: position(bytes)?,
                    size: bytes.try_get_u32_le()?.min(MAX_FRAME_BYTES as u32),
                    claim: bytes.try_get_u64_le()?,
                    check_at: bytes.try_get_i64_le()?,
                    checks: bytes.try_get_u32_le()?,
                },
            },
            9 => Self::Checked {
                origin: position(bytes)?,
                checks: bytes.try_get_u32_le()?,
                check_at: bytes.try_get_i64_le()?,
            },
            10 => Self::Ended { origin: position(bytes)? },
            11 => {
                let queue = QueueId(bytes.try_get_u32_le()?);
                Self::Dropped { queues: queue..=queue }
            }
            12 => Self::Epoch(Epoch {
                number: bytes.try_get_u32_le()?,
                follows: position(bytes)?,
                fingerprint: bytes.try_get_u32_le()?,
            }),
            13 => {
                let key = (QueueId(bytes.try_get_u32_le()?), bytes.try_get_i64_le()?);
                let mut state =
                    ProducerState::new(bytes.try_get_i16_le()?, bytes.try_get_i64_le()?);
                for _ in 0..bytes.try_get_u8()? {
                    state.push(RecentBatch {
                        first_sequence: bytes.try_get_i32_le()?,
                        count: bytes.try_get_u32_le()?,
                        offset: QueueOffset(bytes.try_get_u64_le()?),
                        max_timestamp: bytes.try_get_i64_le()?,
                    });
                }
                Self::Producer { key, state: state.into() }
            }
            14 => Self::Archived {
                queue: QueueId(bytes.try_get_u32_le()?),
                range: Box::new(ArchivedRange {
                    start: QueueOffset(bytes.try_get_u64_le()?),
                    end: QueueOffset(bytes.try_get_u64_le()?),
                    compacted_to: QueueOffset(bytes.try_get_u64_le()?),
                    compactions: bytes.try_get_u32_le()?,
                    bytes: bytes.try_get_u64_le()?,
                    first_stored: bytes.try_get_i64_le()?,
                    last_stored: bytes.try_get_i64_le()?,
                }),
            },
            15 => {
                let key = (QueueId(bytes.try_get_u32_le()?), bytes.try_get_i64_le()?);
                let open = OpenTransaction {
                    first: QueueOffset(bytes.try_get_u64_le()?),
                    epoch: bytes.try_get_i16_le()?,
                    since: bytes.try_get_i64_le()?,
                };
                Self::Open { key, open: (open.first != Self::NO_OFFSET).then(|| open.into()) }
            }
            16 => {
                let (queue, len) = (QueueId(bytes.try_get_u32_le()?), bytes.try_get_u16_le()?);
                let page = Page::decode(take(bytes, len.into())?);
                let page = page.ok_or(Malformed("a page of aborted transactions is unreadable"))?;
                Self::Aborted { queue, page }
            }
            _ => return Err(Malformed("a metadata record is of an unknown kind")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_read_back_and_short_ones_are_refused() {
        let (origin, queue) = (Position(8), QueueId(9));
        let half = Half { queue, position: Position(1), size: 2, claim: 3, check_at: 4, checks: 5 };
        let key = GroupStateKey { queue, group: GroupId(1), kind: 2, number: 3 };
        for record in [
            Metadata::NoRow { key: b"key"[..].into() },
            Metadata::GroupState { key, value: b"value"[..].into() },
            Metadata::Watermark(Watermark {
                below: Position(1),
                through: TimerId { due: 2, origin },
                moved: true,
            }),
            Metadata::Half { origin, half },
            Metadata::Checked { origin, checks: 1, check_at: 2 },
            Metadata::Ended { origin },
            Metadata::Dropped { queues: queue..=queue },
            Metadata::Dropped { queues: queue..=QueueId(u32::MAX) },
            Metadata::Bounds { queue: QueueId(1), min: QueueOffset(2), next: QueueOffset(3) },
            Metadata::Offset { queue: QueueId(4), group: GroupId(5), offset: QueueOffset(6) },
            Metadata::Row { key: b"key"[..].into(), value: b"value"[..].into() },
            Metadata::Trim { before: Position(7) },
            Metadata::Epoch(Epoch { number: 1, follows: Position(2), fingerprint: 3 }),
        ] {
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            assert_eq!(bytes.len(), record.encoded_len());
            assert!(Metadata::decode(&mut &bytes[..bytes.len() - 1]).is_err());
            assert_eq!(Metadata::decode(&mut &bytes[..]), Ok(record));
        }
    }
}
