//! Telling a page's committed batches from aborted ones, markers and empty ones.

use std::collections::BTreeSet;

use ringmq_records::batch::{Batch, BatchError, HEADER_BYTES};

use super::client::Page;

/// One batch of a page.
pub struct Entry<'a> {
    /// The offset after it.
    pub next: u64,
    pub max_timestamp: i64,
    /// How many records it has, which compaction may have made fewer than its offsets.
    pub records: u32,
    /// `None` if a consumer gets nothing from it.
    pub batch: Option<Batch<'a>>,
}

fn field<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|n| header[at + n])
}

/// The batch that `bytes` start with and its length, unless it is cut short.
fn first(bytes: &[u8]) -> Result<Option<(Entry<'_>, usize)>, BatchError> {
    if bytes.get(16).is_some_and(|&magic| magic != 2) {
        return Err(BatchError::Invalid("its format is not that of Kafka 0.11 and later"));
    }
    let Some(header) = bytes.first_chunk() else { return Ok(None) };
    let len = u32::from_be_bytes(field(header, 8)) as usize + 12;
    let Some(bytes) = bytes.get(..len) else { return Ok(None) };
    let base = u64::from_be_bytes(field(header, 0));
    let next = base.checked_add(u64::from(u32::from_be_bytes(field(header, 23))) + 1);
    let next = next.filter(|&next| next <= i64::MAX as u64 && len >= HEADER_BYTES);
    let next = next.ok_or(BatchError::Corrupt("its length or its offsets are out of range"))?;
    let records = u32::from_be_bytes(field(header, 57));
    let batch = (records > 0).then(|| Batch::parse(bytes)).transpose()?;
    // A copy gets a new checksum, which would hide damage.
    if batch.is_some_and(|batch| !batch.crc_matches()) {
        return Err(BatchError::Corrupt("its checksum is wrong"));
    }
    let max_timestamp = i64::from_be_bytes(field(header, 35));
    Ok(Some((Entry { next, max_timestamp, records, batch }, len)))
}

/// The batches that end after `from`, up to a damaged one. That is an error only if it comes first.
pub fn entries(page: &Page, mut from: u64) -> Result<Vec<Entry<'_>>, BatchError> {
    let mut ahead = BTreeSet::from_iter(page.aborted.iter().copied());
    let (mut aborting, mut entries, mut rest) = (BTreeSet::new(), Vec::new(), &page.batches[..]);
    loop {
        let (mut entry, len) = match first(rest) {
            Ok(Some(found)) => found,
            Err(error) if entries.is_empty() => return Err(error),
            _ => return Ok(entries),
        };
        rest = &rest[len..];
        while let Some(&(_, producer)) = ahead.first().filter(|it| it.0 < entry.next as i64) {
            aborting.insert(producer);
            ahead.pop_first();
        }
        entry.batch = entry.batch.filter(|batch| {
            let producer = batch.sequence().map_or(-1, |it| it.producer);
            if batch.is_abort_marker() {
                aborting.remove(&producer);
            }
            !(batch.is_marker() || batch.is_transactional() && aborting.contains(&producer))
        });
        if entry.next > from {
            from = entry.next;
            entries.push(entry);
        }
    }
}
