//! Looking into Kafka's batches: for a record by its own time, its physical offset or its key.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use ringmq_records::batch::{Batch, BatchRecord};
use ringmq_records::compression::Inflater;
use ringmq_records::convert::{BatchPlace, Source};
use ringmq_records::limits::MAX_INFLATED_BYTES;
use ringmq_records::name;
use ringmq_records::properties::IndexTerms;
use ringmq_store::{
    DiskFile, LogId, PhysicalOffset, QueueOffset, QueueScan, SearchError, StoredBatch,
};

/// Reading from the archive counts as so many times the bytes, so that a search ends in time.
const ARCHIVE_COST: usize = 8;

/// A record's offset, and the time that it bears.
pub type Timed = (QueueOffset, i64);

/// Calls `visit` with each record and its offset. Blocks.
fn each_record(
    stored: &StoredBatch,
    inflater: &mut Inflater,
    mut visit: impl FnMut(&BatchRecord<'_>, QueueOffset),
) -> Result<usize, SearchError> {
    let damaged = |_| SearchError::DamagedFrame(stored.position);
    let batch = Batch::parse(&stored.bytes).map_err(damaged)?;
    let plain = batch.inflate(inflater, MAX_INFLATED_BYTES).map_err(damaged)?;
    for record in batch.records(plain) {
        let record = record.map_err(damaged)?;
        visit(&record, QueueOffset(batch.base_offset().wrapping_add_signed(record.delta)));
    }
    Ok(plain.len())
}

/// The first record of this time or later, or without a time the first with the latest. Blocks.
pub(crate) fn by_time(
    scan: &QueueScan<impl DiskFile>,
    timestamp: Option<i64>,
) -> Result<Option<Timed>, SearchError> {
    let (mut from, mut inflater) = (scan.bounds.min, Inflater::default());
    // The index cannot tell whether the first batch has its latest record before the queue's start.
    let mut first_batch: Option<Timed> = None;
    loop {
        let Some(wanted) = timestamp.map_or_else(|| scan.max_timestamp(from), |it| Ok(Some(it)))?
        else {
            return Ok(first_batch);
        };
        let entry =
            scan.first_since(from, wanted)?.filter(|_| first_batch.is_none_or(|it| it.1 < wanted));
        let Some(entry) = entry else { return Ok(first_batch) };
        if !entry.is_batch() {
            return Ok(Some((entry.first, entry.stored_at())));
        }
        let mut found = None;
        if let Some(stored) = scan.read_batch(&entry, &mut Range::default())? {
            each_record(&stored, &mut inflater, |record, offset| {
                if offset >= from && record.timestamp >= wanted {
                    found.get_or_insert((offset, record.timestamp));
                } else if offset >= from
                    && timestamp.is_none()
                    && first_batch.is_none_or(|it| it.1 < record.timestamp)
                {
                    first_batch = Some((offset, record.timestamp));
                }
            })?;
        }
        if found.is_some() {
            return Ok(found);
        }
        from = entry.end();
    }
}

/// Makes RocketMQ's records from the batches of one queue.
#[derive(Clone)]
pub(crate) struct QueueRecords {
    pub source: Source,
    pub log: LogId,
    pub topic: String,
    pub number: u32,
}

impl QueueRecords {
    /// The last `most` records that are `wanted`, by their offsets and properties. Returns the batch's
    /// plain size too.
    pub(crate) fn of(
        &self,
        stored: &StoredBatch,
        (inflater, most): (&mut Inflater, usize),
        mut wanted: impl FnMut(&BatchRecord<'_>, QueueOffset, &[u8]) -> bool,
    ) -> Result<(VecDeque<Vec<u8>>, usize), SearchError> {
        let (topic, mut properties, mut records) =
            (name::alias(&self.topic), Vec::new(), VecDeque::new());
        let physical_offset = PhysicalOffset { log: self.log, position: stored.position }.pack();
        let bytes = each_record(stored, inflater, |record, offset| {
            let (base_offset, stored_at) =
                (offset.0.wrapping_sub(record.delta as u64), stored.stored_at);
            let place = BatchPlace {
                topic: &topic,
                queue_id: self.number,
                base_offset,
                physical_offset,
                stored_at,
            };
            self.source.properties(&place, record, &mut properties);
            if wanted(record, offset, &properties) {
                let mut bytes = Vec::new();
                self.source.encode(&place, record, &properties, &mut bytes);
                records.push_back(bytes);
                records.drain(..records.len().saturating_sub(most));
            }
        })?;
        Ok((records, bytes))
    }

    /// Up to `max_records` of the newest with this key, by reading the batches of these store times.
    /// If those have more than `max_read` bytes, it also gives the time at which it has stopped.
    pub(crate) fn by_key(
        &self,
        scan: &QueueScan<impl DiskFile>,
        (key, times): (&str, &RangeInclusive<i64>),
        (max_records, max_bytes, max_read): (usize, usize, usize),
    ) -> Result<(Vec<Vec<u8>>, Option<i64>), SearchError> {
        let (mut found, mut read) = (Vec::new(), 0);
        let (mut inflater, mut verified) = (Inflater::default(), Range::default());
        for entry in scan.batches_between(*times.start(), *times.end()) {
            let entry = entry?;
            if found.len() >= max_records || found.iter().map(Vec::len).sum::<usize>() >= max_bytes
            {
                break;
            } else if read > max_read {
                return Ok((found, Some(entry.stored_at())));
            }
            let stored = scan.read_batch(&entry, &mut verified)?;
            let Some(stored) = stored.filter(|it| it.is_committed(&scan.transactions)) else {
                continue;
            };
            let (records, bytes) = self.of(
                &stored,
                (&mut inflater, max_records - found.len()),
                |_, offset, properties| {
                    let terms = IndexTerms::of(properties);
                    offset >= scan.bounds.min
                        && terms
                            .keys
                            .into_iter()
                            .chain(terms.each_key())
                            .any(|it| it == key.as_bytes())
                },
            )?;
            read += if entry.is_archived() { ARCHIVE_COST * bytes } else { bytes };
            found.extend(records.into_iter().rev());
        }
        Ok((found, None))
    }
}
