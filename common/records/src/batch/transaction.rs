//! What transactions add to batches: a flag, and the markers that end them.

use super::{
    ATTRIBUTES_AT, BASE_SEQUENCE_AT, Batch, BatchBuilder, CONTROL, CRC_AT, HEADER_BYTES,
    PRODUCER_EPOCH_AT, PRODUCER_ID_AT, Sequence, TRANSACTIONAL, checksum, put,
};

/// The key of an abort marker's record: a version, and a type.
const ABORT_KEY: [u8; 4] = [0, 0, 0, 0];
const COMMIT_KEY: [u8; 4] = [0, 0, 0, 1];

/// A batch of one control record, which ends its producer's transaction in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: i64,
    pub epoch: i16,
    pub is_commit: bool,
}

impl Marker {
    /// It ends nothing, and only takes an offset, which consumers pass over.
    pub const FILLER: Self = Self { producer: -1, epoch: -1, is_commit: true };

    pub fn encode(self, unix_millis: i64) -> Vec<u8> {
        let (Self { producer, epoch, is_commit }, mut out) = (self, Vec::with_capacity(80));
        let mut builder =
            BatchBuilder::new(&mut out, Some(Sequence { producer, epoch, first: -1 }));
        let key = if is_commit { COMMIT_KEY } else { ABORT_KEY };
        // The value is a version and the coordinator's epoch, which no client reads.
        builder.push(unix_millis, Some(&key), Some(&[0; 6]), std::iter::empty());
        set_flags(builder.finish(false), TRANSACTIONAL | CONTROL, true);
        out
    }
}

impl Batch<'_> {
    /// A marker is too.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    #[inline]
    pub fn is_marker(&self) -> bool {
        self.attributes() & CONTROL != 0
    }

    pub fn is_abort_marker(&self) -> bool {
        let first = || self.records(&self.bytes[HEADER_BYTES..]).next()?.ok()?.key;
        self.is_marker() && first() == Some(&ABORT_KEY)
    }
}

fn set_flags(batch: &mut [u8], flags: i16, is_set: bool) {
    let low = &mut batch[ATTRIBUTES_AT + 1];
    *low = if is_set { *low | flags as u8 } else { *low & !(flags as u8) };
    put(batch, CRC_AT, checksum(batch).to_be_bytes());
}

/// Makes a whole batch part of its producer's transaction.
pub fn set_transactional(batch: &mut [u8]) {
    set_flags(batch, TRANSACTIONAL, true);
}

/// Makes a whole batch one of no producer and no transaction.
pub fn clear_producer(batch: &mut [u8]) {
    put(batch, PRODUCER_ID_AT, (-1_i64).to_be_bytes());
    put(batch, PRODUCER_EPOCH_AT, (-1_i16).to_be_bytes());
    put(batch, BASE_SEQUENCE_AT, (-1_i32).to_be_bytes());
    set_flags(batch, TRANSACTIONAL, false);
}
