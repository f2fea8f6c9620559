//! The bytes of a log. Integers are little-endian, except inside the clients' records.

pub(crate) mod frame;
pub(crate) mod held;
pub(crate) mod metadata;

/// The newest store format that this code reads. A store has it from its first batch on.
pub const FORMAT: u8 = 2;
/// The format of a store that has never held a batch, which earlier releases open too.
pub(crate) const FIRST_FORMAT: u8 = 1;

/// Bytes that passed their checksum but make no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self("an item is cut short")
    }
}

/// Mixed into every checksum. Clients never learn it, so no message body can
/// pass for a frame, and nor can another store's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Salt(pub u32);

impl Salt {
    pub(crate) fn checksum(self, bytes: &[u8]) -> u32 {
        crc_fast::crc32_iscsi(bytes) ^ self.0
    }
}

pub(crate) fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..len).ok_or(Malformed("an item is cut short"))
}

/// The most offsets that so many bytes of a log can hold.
pub(crate) fn most_offsets_in(bytes: u64, format: u8) -> u64 {
    if format == FIRST_FORMAT { bytes / ringmq_records::record::MIN_BYTES as u64 } else { bytes }
}
