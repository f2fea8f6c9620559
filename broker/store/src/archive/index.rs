//! The two indexes at the end of a data object, which lead from a position or a key to a block.
//! A block is named by the byte at which it starts.

use bytes::{Buf, BufMut};

use crate::ids::Position;

const POSITION_ROW_BYTES: usize = 12;
const KEY_ROW_BYTES: usize = 8;
/// A look-up fetches one part of the key index. Each has a row in the object's list.
const KEYS_IN_PART: usize = 4096;
const MAX_KEY_PARTS: usize = 16;

/// From the start of each run of messages that were neighbours in the log.
pub(super) fn encode_positions(mut runs: Vec<(Position, u32)>) -> Vec<u8> {
    runs.sort_unstable();
    runs.dedup_by_key(|&mut (_, block)| block);
    let mut bytes = Vec::with_capacity(runs.len() * POSITION_ROW_BYTES);
    for (position, block) in runs {
        bytes.put_u64_le(position.0);
        bytes.put_u32_le(block);
    }
    bytes
}

/// The only block that can have a message at this position.
pub(super) fn block_at(index: &[u8], position: Position) -> Option<u32> {
    let (rows, _) = index.as_chunks::<POSITION_ROW_BYTES>();
    let after = rows.partition_point(|row| (&row[..]).get_u64_le() <= position.0);
    rows[..after].last().map(|row| (&row[8..]).get_u32_le())
}

pub(super) fn part_of(hash: u32, parts: usize) -> usize {
    ((u64::from(hash) * parts as u64) >> 32) as usize
}

/// From the hash of each key. Within a part they are in no order.
pub(super) fn encode_keys(keys: &[(u32, u32)]) -> Vec<Vec<u8>> {
    let count = keys.len().div_ceil(KEYS_IN_PART).min(MAX_KEY_PARTS);
    let mut parts = vec![Vec::new(); count];
    for &(hash, block) in keys {
        let part: &mut Vec<u8> = &mut parts[part_of(hash, count)];
        part.put_u32_le(hash);
        part.put_u32_le(block);
    }
    parts
}

/// The blocks that have a key with this hash, in order and each once.
pub(super) fn blocks_with(part: &[u8], hash: u32) -> Vec<u32> {
    let matching = |mut row: &[u8]| (row.get_u32_le() == hash).then(|| row.get_u32_le());
    let mut blocks = Vec::from_iter(part.chunks_exact(KEY_ROW_BYTES).filter_map(matching));
    blocks.sort_unstable();
    blocks.dedup();
    blocks
}
