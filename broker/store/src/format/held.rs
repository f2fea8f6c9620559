//! A message that waits in the log before it joins its queue: a timer or a half message.
//!
//! An item has a checksum of its own, since it is read back long after its frame, and it
//! says nothing of where it lies, so moving it is a plain copy.

use bytes::{Buf, BufMut};

use super::{Malformed, Salt, take};
use crate::{Position, QueueId};

pub(crate) const ENVELOPE_BYTES: usize = 37;
const ORIGIN_AT: usize = 9;

/// What a message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// This time, in Unix milliseconds.
    Timer { due: i64 },
    /// A decision from whoever knows `claim`. It is asked for from `check_at` on.
    Half { claim: u64, check_at: i64 },
}

/// A message whose transaction is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Half {
    pub queue: QueueId,
    /// Where the message's item lies.
    pub position: Position,
    pub size: u32,
    pub claim: u64,
    pub check_at: i64,
    pub checks: u32,
}

/// A timer with no record is a recall: it cancels the one with the same time and origin.
pub(crate) struct Item<'a> {
    pub hold: Hold,
    pub queue: QueueId,
    /// Where the record was first stored.
    pub origin: Position,
    pub record: &'a [u8],
    pub bytes: &'a [u8],
}

impl<'a> Item<'a> {
    /// Starts an item whose record follows. [`seal`] completes it.
    pub(crate) fn begin(
        out: &mut Vec<u8>,
        queue: QueueId,
        hold: Hold,
        origin: Position,
        record_bytes: usize,
    ) {
        let (kind, time, claim) = match hold {
            Hold::Timer { due } => (1, due, 0),
            Hold::Half { claim, check_at } => (2, check_at, claim),
        };
        out.put_u32_le(0);
        out.put_u32_le(record_bytes as u32);
        out.put_u8(kind);
        out.put_u64_le(origin.0);
        out.put_i64_le(time);
        out.put_u64_le(claim);
        out.put_u32_le(queue.0);
    }

    /// Takes one item from the front of `rest`, without verifying it.
    pub(crate) fn take(rest: &mut &'a [u8]) -> Result<Self, Malformed> {
        let all = *rest;
        let mut envelope = &take(rest, ENVELOPE_BYTES)?[4..];
        let (len, kind) = (envelope.get_u32_le() as usize, envelope.get_u8());
        let (origin, time) = (Position(envelope.get_u64_le()), envelope.get_i64_le());
        if origin >= Position::LIMIT {
            return Err(Malformed("a position is too high"));
        }
        let (claim, queue) = (envelope.get_u64_le(), QueueId(envelope.get_u32_le()));
        let hold = match kind {
            1 => Hold::Timer { due: time },
            2 => Hold::Half { claim, check_at: time },
            _ => return Err(Malformed("a held message is of an unknown kind")),
        };
        Ok(Self {
            hold,
            queue,
            origin,
            record: take(rest, len)?,
            bytes: &all[..ENVELOPE_BYTES + len],
        })
    }

    /// What the log's state keeps of it, if it is a half message.
    pub(crate) fn half(&self, position: Position) -> Option<Half> {
        let Hold::Half { claim, check_at } = self.hold else {
            return None;
        };
        Some(Half {
            queue: self.queue,
            position,
            size: self.bytes.len() as u32,
            claim,
            check_at,
            checks: 0,
        })
    }

    /// The item that `bytes` are, if it is as it was written.
    pub(crate) fn verified(bytes: &'a [u8], salt: Salt) -> Option<Self> {
        let item = Self::take(&mut &*bytes).ok().filter(|item| item.bytes.len() == bytes.len())?;
        (bytes[..4] == salt.checksum(&bytes[4..]).to_le_bytes()).then_some(item)
    }
}

/// Completes an item at `position`, whose record has been stamped. A recall keeps its origin.
pub(crate) fn seal(item: &mut [u8], position: Position, salt: Salt) {
    if item.len() > ENVELOPE_BYTES {
        (&mut item[ORIGIN_AT..]).put_u64_le(position.0 + ENVELOPE_BYTES as u64);
    }
    let checksum = salt.checksum(&item[4..]);
    item[..4].copy_from_slice(&checksum.to_le_bytes());
}
