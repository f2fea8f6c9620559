//! The messages of one link, after its handshake.
//!
//! Each has the same length, and a checksum that depends on the link's session. So bytes from
//! anywhere else, or from an earlier link, cannot pass for one.

use std::ops::Range;

use bytes::{Buf, BufMut};
use ringmq_store::{GroupId, Mismatch, Position, QueueId, QueueOffset};

pub const MESSAGE_BYTES: usize = 40;

/// Why a link is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("it sent bytes that are no message of this link")]
    Garbled,
    #[error("it broke the protocol: {0}")]
    Breach(&'static str),
    #[error("it has been silent for too long")]
    Silent,
    #[error("retention has deleted what it needs next, so it will be copied afresh")]
    Trimmed,
    #[error("the log has moved on since the handshake")]
    Stale,
    #[error("a newer link has replaced it")]
    Replaced,
    #[error("what it sent cannot be stored: {0}")]
    Mismatch(Mismatch),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// So many bytes of the log follow. With none, it tells where the log goes on.
    Bytes { segment: Range<Position>, position: Position, len: u32 },
    /// The feeder's state. It is also a sign of life.
    Status { end: Position, confirmed: Position, next_segment: Range<Position> },
    /// The copy has all below `stored`, under its own flush mode, and takes bytes up to `credit`.
    Ack { stored: Position, credit: Position },
    /// An offset that was committed to the copy.
    Offset { queue: QueueId, group: GroupId, offset: QueueOffset },
}

fn checksum(bytes: &[u8], session: u64) -> u32 {
    let mut keyed = [0; MESSAGE_BYTES + 4];
    keyed[..8].copy_from_slice(&session.to_le_bytes());
    keyed[8..].copy_from_slice(bytes);
    crc_fast::crc32_iscsi(&keyed)
}

impl Message {
    pub fn encode(&self, session: u64) -> [u8; MESSAGE_BYTES] {
        let (kind, fields) = match self {
            Self::Bytes { segment, position, len } => {
                (1, [segment.start.0, segment.end.0, position.0, u64::from(*len)])
            }
            Self::Status { end, confirmed, next_segment: next } => {
                (2, [end.0, confirmed.0, next.start.0, next.end.0])
            }
            Self::Ack { stored, credit } => (3, [stored.0, credit.0, 0, 0]),
            Self::Offset { queue, group, offset } => {
                (4, [queue.0.into(), group.0.into(), offset.0, 0])
            }
        };
        let mut bytes = [0; MESSAGE_BYTES];
        let mut out = &mut bytes[4..];
        out.put_u32_le(kind);
        fields.into_iter().for_each(|field| out.put_u64_le(field));
        let checksum = checksum(&bytes[4..], session);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8; MESSAGE_BYTES], session: u64) -> Result<Self, LinkError> {
        let mut bytes = &bytes[..];
        if bytes.get_u32_le() != checksum(bytes, session) {
            return Err(LinkError::Garbled);
        }
        let kind = bytes.get_u32_le();
        let fields = [(); 4].map(|()| bytes.get_u64_le());
        if fields.iter().any(|&field| field > i64::MAX as u64) {
            return Err(LinkError::Garbled);
        }
        let [a, b, c, d] = fields.map(Position);
        let small = |field: Position| u32::try_from(field.0).map_err(|_| LinkError::Garbled);
        Ok(match kind {
            1 => Self::Bytes { segment: a..b, position: c, len: small(d)? },
            2 => Self::Status { end: a, confirmed: b, next_segment: c..d },
            3 => Self::Ack { stored: a, credit: b },
            4 => Self::Offset {
                queue: QueueId(small(a)?),
                group: GroupId(small(b)?),
                offset: QueueOffset(c.0),
            },
            _ => return Err(LinkError::Garbled),
        })
    }
}

/// Puts messages together from pieces of any size.
pub(crate) struct Reader {
    pub session: u64,
    partial: [u8; MESSAGE_BYTES],
    len: usize,
}

impl Reader {
    pub(crate) fn new(session: u64) -> Self {
        Self { session, partial: [0; MESSAGE_BYTES], len: 0 }
    }

    /// Takes from `bytes` up to the end of a message.
    pub(crate) fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Message>, LinkError> {
        let taken = bytes.len().min(MESSAGE_BYTES - self.len);
        bytes.copy_to_slice(&mut self.partial[self.len..self.len + taken]);
        self.len = (self.len + taken) % MESSAGE_BYTES;
        (taken > 0 && self.len == 0)
            .then(|| Message::decode(&self.partial, self.session))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_in_pieces_but_not_in_another_session_or_with_any_bit_changed() {
        let ack = Message::Ack { stored: Position(4096), credit: Position(8192) };
        let bytes = ack.encode(7);
        let mut reader = Reader::new(7);
        assert_eq!(reader.next(&mut &bytes[..13]), Ok(None));
        assert_eq!(reader.next(&mut &bytes[13..]), Ok(Some(ack)));
        assert_eq!(Message::decode(&bytes, 8), Err(LinkError::Garbled));
        assert_eq!(Message::decode(&[0; MESSAGE_BYTES], 0), Err(LinkError::Garbled));
        for bit in 0..MESSAGE_BYTES * 8 {
            let mut changed = bytes;
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Message::decode(&changed, 7), Err(LinkError::Garbled));
        }
    }
}
