//! What a bucket holds besides the queues' messages, so that a log can be made again from it.

use bytes::{Buf, BufMut};

use crate::format::Malformed;
use crate::format::held::Item;
use crate::format::metadata::Metadata;
use crate::ids::Position;

/// Timers, recalls and half messages as the log has them, each after its position there.
#[derive(Default)]
pub(crate) struct HeldItems(pub Vec<u8>);

impl HeldItems {
    pub(crate) fn push(&mut self, position: Position, item: &Item<'_>) {
        self.0.put_u64_le(position.0);
        self.0.extend_from_slice(item.bytes);
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Result<Vec<(Position, Item<'_>)>, Malformed> {
        let mut items = Vec::new();
        while !bytes.is_empty() {
            items.push((Position(bytes.try_get_u64_le()?), Item::take(&mut bytes)?));
        }
        Ok(items)
    }
}

/// A log's metadata at one position, in the log's own encoding.
#[derive(Default)]
pub(crate) struct LogState {
    pub end: Position,
    pub epoch: u32,
    pub metadata: Vec<Metadata>,
}

impl LogState {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u64_le(self.end.0);
        bytes.put_u32_le(self.epoch);
        self.metadata.iter().for_each(|record| record.encode(&mut bytes));
        bytes
    }

    /// The part of its encoding that does not change with every frame.
    pub(crate) fn contents(encoded: &[u8]) -> &[u8] {
        &encoded[12..]
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let (end, epoch) = (Position(bytes.try_get_u64_le()?), bytes.try_get_u32_le()?);
        let mut metadata = Vec::new();
        while !bytes.is_empty() {
            metadata.push(Metadata::decode(&mut bytes)?);
        }
        Ok(Self { end, epoch, metadata })
    }
}
