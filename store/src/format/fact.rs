//! Everything that a log remembers besides messages.
//!
//! A fact states a value, never a change, so writing it again does no harm.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::{Malformed, take};
use crate::{GroupId, Position, QueueId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fact {
    /// The queue holds nothing below `min`, and has used every offset below `next`.
    Bounds { queue: QueueId, min: u64, next: u64 },
    /// A consumer group's offset.
    Cursor { queue: QueueId, group: GroupId, offset: u64 },
    /// A row of the log's table, whose meaning is the owner's business.
    Row { key: Arc<[u8]>, value: Arc<[u8]> },
    /// All that was live below `before` has been stated again above it.
    Trim { before: Position },
}

impl Fact {
    pub(crate) const BOUNDS_BYTES: usize = 21;
    pub(crate) const CURSOR_BYTES: usize = 17;

    pub(crate) fn encoded_len(&self) -> usize {
        match self {
            Self::Bounds { .. } => Self::BOUNDS_BYTES,
            Self::Cursor { .. } => Self::CURSOR_BYTES,
            Self::Row { key, value } => 9 + key.len() + value.len(),
            Self::Trim { .. } => 9,
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bounds { queue, min, next } => {
                out.put_u8(1);
                out.put_u32_le(queue.0);
                out.put_u64_le(*min);
                out.put_u64_le(*next);
            }
            Self::Cursor { queue, group, offset } => {
                out.put_u8(2);
                out.put_u32_le(queue.0);
                out.put_u32_le(group.0);
                out.put_u64_le(*offset);
            }
            Self::Row { key, value } => {
                out.put_u8(3);
                for part in [key, value] {
                    out.put_u32_le(part.len() as u32);
                    out.put_slice(part);
                }
            }
            Self::Trim { before } => {
                out.put_u8(4);
                out.put_u64_le(before.0);
            }
        }
    }

    /// Takes one fact from the front of `bytes`.
    pub(crate) fn decode(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        fn blob(bytes: &mut &[u8]) -> Result<Arc<[u8]>, Malformed> {
            let len = bytes.try_get_u32_le()?;
            Ok(take(bytes, len as usize)?.into())
        }
        Ok(match bytes.try_get_u8()? {
            1 => Self::Bounds {
                queue: QueueId(bytes.try_get_u32_le()?),
                min: bytes.try_get_u64_le()?,
                next: bytes.try_get_u64_le()?,
            },
            2 => Self::Cursor {
                queue: QueueId(bytes.try_get_u32_le()?),
                group: GroupId(bytes.try_get_u32_le()?),
                offset: bytes.try_get_u64_le()?,
            },
            3 => Self::Row { key: blob(bytes)?, value: blob(bytes)? },
            4 => Self::Trim { before: Position(bytes.try_get_u64_le()?) },
            _ => return Err(Malformed("a fact is of an unknown kind")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_read_back_and_short_ones_are_refused() {
        for fact in [
            Fact::Bounds { queue: QueueId(1), min: 2, next: 3 },
            Fact::Cursor { queue: QueueId(4), group: GroupId(5), offset: 6 },
            Fact::Row { key: b"key"[..].into(), value: b"value"[..].into() },
            Fact::Trim { before: Position(7) },
        ] {
            let mut bytes = Vec::new();
            fact.encode(&mut bytes);
            assert_eq!(bytes.len(), fact.encoded_len());
            assert!(Fact::decode(&mut &bytes[..bytes.len() - 1]).is_err());
            assert_eq!(Fact::decode(&mut &bytes[..]), Ok(fact));
        }
    }
}
