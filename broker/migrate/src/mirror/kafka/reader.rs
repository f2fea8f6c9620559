//! Looking for single records in one partition.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use ringmq_records::batch::BatchRecord;
use ringmq_records::compression::Inflater;

use super::client::{Bound, Client, Fault, Key, Result};
use super::shipment::records_from;
use super::{committed, stamp};

/// Enough of a record to recognise it.
#[derive(Clone, Copy)]
pub struct Found {
    pub offset: u64,
    pub timestamp: i64,
    /// Of its key, its value, and its headers except for stamps.
    pub digest: u64,
    pub stamp: Option<u64>,
}

pub struct Reader<'a> {
    pub client: &'a Client,
    pub leader: &'a str,
    pub key: &'a Key,
    pub mirror: &'a str,
}

impl Reader<'_> {
    pub async fn offsets(&self) -> Result<Range<u64>> {
        let start = self.client.bound(self.leader, self.key, Bound::Start).await?;
        Ok(start..self.client.bound(self.leader, self.key, Bound::End).await?)
    }

    fn found(&self, offset: u64, record: &BatchRecord<'_>) -> Found {
        let mut hasher = DefaultHasher::new();
        (record.key, record.value).hash(&mut hasher);
        stamp::others(record).for_each(|header| header.hash(&mut hasher));
        let stamp = stamp::read(record, self.mirror);
        Found { offset, timestamp: record.timestamp, digest: hasher.finish(), stamp }
    }

    /// The first or the last committed record among these offsets.
    async fn scan(&self, mut offsets: Range<u64>, wants_first: bool) -> Result<Option<Found>> {
        let (mut found, mut inflater) = (None, Inflater::default());
        while !offsets.is_empty() {
            let page = self.client.page(self.leader, self.key, offsets.start).await?;
            let entries = committed::entries(&page, offsets.start)?;
            let next = entries.last().map(|entry| entry.next).ok_or_else(|| {
                Fault::Refused(format!(
                    "{} gives nothing at offset {}; end the transaction that is open there",
                    self.leader, offsets.start
                ))
            })?;
            for batch in entries.iter().filter_map(|entry| entry.batch) {
                for record in records_from(&batch, offsets.start, &mut inflater)? {
                    let (offset, record) = record?;
                    if offset >= offsets.end {
                        return Ok(found);
                    }
                    found = Some(self.found(offset, &record));
                    if wants_first {
                        return Ok(found);
                    }
                }
            }
            offsets.start = next;
        }
        Ok(found)
    }

    pub async fn first(&self, offsets: Range<u64>) -> Result<Option<Found>> {
        self.scan(offsets, true).await
    }

    pub async fn last(&self, mut offsets: Range<u64>) -> Result<Option<Found>> {
        let mut step = 2_u64;
        while !offsets.is_empty() {
            let from = offsets.end.saturating_sub(step).max(offsets.start);
            if let Some(found) = self.scan(from..offsets.end, false).await? {
                return Ok(Some(found));
            }
            (offsets.end, step) = (from, step.saturating_mul(4));
        }
        Ok(None)
    }

    /// The offset, up to `end`, from which the records are copies of those from `original` on.
    /// Those with no stamp were there before a move, and have the same offset on both sides.
    pub async fn translate(&self, original: u64, end: u64) -> Result<u64> {
        let mut open = self.client.bound(self.leader, self.key, Bound::Start).await?.min(end)..end;
        while !open.is_empty() {
            let middle = open.start.midpoint(open.end);
            match self.first(middle..open.end).await? {
                Some(it) if it.stamp.unwrap_or(it.offset) < original => open.start = it.offset + 1,
                _ => open.end = middle,
            }
        }
        Ok(open.start)
    }
}
