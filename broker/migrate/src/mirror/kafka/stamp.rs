//! The header by which a record in Kafka says which mirror copied it, and from which offset.

use ringmq_records::batch::BatchRecord;

pub const HEADER: &[u8] = b"ringmq.mirror";

pub fn value(mirror: &str, offset: u64) -> String {
    format!("{mirror} {offset}")
}

/// The record's offset at the source, if this mirror has copied it.
pub fn read(record: &BatchRecord<'_>, mirror: &str) -> Option<u64> {
    let (_, value) = record.headers.clone().filter(|(name, _)| *name == HEADER).last()?;
    let (name, offset) = str::from_utf8(value?).ok()?.rsplit_once(' ')?;
    offset.parse().ok().filter(|&offset| name == mirror && offset < i64::MAX as u64)
}

/// Its headers except for stamps.
pub fn others<'a>(
    record: &BatchRecord<'a>,
) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
    record.headers.clone().filter(|(name, _)| *name != HEADER)
}
