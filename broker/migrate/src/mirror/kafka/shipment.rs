//! Making the batches for the target out of those of the source.

use bytes::Bytes;
use ringmq_records::batch::{self, Batch, BatchBuilder, BatchError, BatchRecord, MAX_GAP, Marker};
use ringmq_records::compression::Inflater;
use ringmq_records::limits::MAX_INFLATED_BYTES;

use super::committed::Entry;
use super::stamp;

/// How far one partition has been copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The source's offset that is read next.
    pub next: u64,
    /// The target's end.
    pub end: u64,
}

#[derive(Debug, Default)]
pub struct Shipment {
    pub batches: Vec<Bytes>,
    /// Where the partition stands once they are stored.
    pub cursor: Cursor,
    pub records: u64,
}

/// A batch's records from the offset `from` on, each with its offset.
pub fn records_from<'a>(
    batch: &Batch<'a>,
    from: u64,
    inflater: &'a mut Inflater,
) -> Result<impl Iterator<Item = Result<(u64, BatchRecord<'a>), BatchError>> + use<'a>, BatchError>
{
    let (base, count, mut least) = (batch.base_offset(), i64::from(batch.count()), 0);
    let records = batch.records(batch.inflate(inflater, MAX_INFLATED_BYTES)?).map(move |record| {
        let record = record?;
        if !(least..count).contains(&record.delta) {
            return Err(BatchError::Invalid("its records are out of order"));
        }
        least = record.delta + 1;
        Ok((base + record.delta as u64, record))
    });
    Ok(records.filter(move |it| !matches!(it, Ok((offset, _)) if *offset < from)))
}

/// No less than a record takes in a batch.
fn size(record: &BatchRecord<'_>) -> usize {
    let len = |bytes: Option<&[u8]>| 5 + bytes.map_or(0, <[u8]>::len);
    let headers = record.headers.clone().map(|(name, value)| len(Some(name)) + len(value));
    26 + len(record.key) + len(record.value) + headers.sum::<usize>()
}

impl Shipment {
    /// For ringmq: the same batches at the same offsets, and a filler if the last offset has none.
    pub fn exact(
        entries: &[Entry<'_>],
        cursor: Cursor,
        inflater: &mut Inflater,
    ) -> Result<Self, BatchError> {
        let (mut shipment, mut time) = (Self { cursor, ..Self::default() }, 0);
        for entry in entries {
            time = entry.max_timestamp.max(0);
            let base = entry.batch.map(|batch| batch.base_offset().max(shipment.cursor.next));
            if let Some(base) = base.filter(|&base| shipment.is_beyond_reach(base)) {
                // Fillers bridge the gap first, one in each round.
                shipment.cursor.next = base;
                break;
            }
            match entry.batch {
                Some(batch) if batch.base_offset() < shipment.cursor.next => {
                    shipment.place_rest(&batch, inflater)?;
                }
                Some(batch) => {
                    let mut bytes = batch.bytes().to_vec();
                    batch::clear_producer(&mut bytes);
                    shipment.place(bytes, batch.base_offset(), entry.next)?;
                    shipment.records += u64::from(entry.records);
                }
                None => {}
            }
            shipment.cursor.next = entry.next;
        }
        let Cursor { next, end } = shipment.cursor;
        if next > end {
            let at = if shipment.is_beyond_reach(next - 1) { end + MAX_GAP } else { next - 1 };
            shipment.place(Marker::FILLER.encode(time), at, at + 1)?;
        }
        Ok(shipment)
    }

    fn is_beyond_reach(&self, offset: u64) -> bool {
        self.cursor.end > 0 && offset.saturating_sub(self.cursor.end) > MAX_GAP
    }

    fn place(&mut self, mut bytes: Vec<u8>, base: u64, next: u64) -> Result<(), BatchError> {
        if base < self.cursor.end || self.is_beyond_reach(base) {
            return Err(BatchError::Invalid("its offsets do not follow those before it"));
        }
        batch::place_after(&mut bytes, base, Some(self.cursor.end).filter(|&end| end > 0));
        self.batches.push(bytes.into());
        self.cursor.end = next;
        Ok(())
    }

    /// Rewrites a batch whose first records are deleted or already copied.
    fn place_rest(&mut self, batch: &Batch<'_>, inflater: &mut Inflater) -> Result<(), BatchError> {
        let mut records = records_from(batch, self.cursor.next, inflater)?.peekable();
        while let Some(first) = records.next() {
            let ((base, first), mut bytes) = (first?, Vec::new());
            let (mut builder, mut next) = (BatchBuilder::new(&mut bytes, None), base + 1);
            builder.push(first.timestamp, first.key, first.value, first.headers);
            // No piece outgrows the original, which was within the topic's limit.
            while let Some(Ok((_, it))) = records.next_if(|it| {
                it.as_ref().is_ok_and(|(offset, it)| {
                    *offset == next && builder.bytes() + size(it) <= batch.bytes().len()
                })
            }) {
                builder.push(it.timestamp, it.key, it.value, it.headers);
                next += 1;
            }
            builder.finish(batch.has_append_time());
            self.place(bytes, base, next)?;
            self.records += next - base;
        }
        Ok(())
    }

    /// For Kafka: one batch of up to `limit` bytes, whose records are stamped with their offsets.
    pub fn stamped(
        entries: &[Entry<'_>],
        mut cursor: Cursor,
        mirror: &str,
        limit: usize,
        inflater: &mut Inflater,
    ) -> Result<Self, BatchError> {
        let (mut bytes, mut records) = (Vec::new(), 0);
        let mut builder = BatchBuilder::new(&mut bytes, None);
        'full: for entry in entries {
            if let Some(batch) = &entry.batch {
                for record in records_from(batch, cursor.next, inflater)? {
                    let (offset, record) = record?;
                    let value = stamp::value(mirror, offset);
                    let more = size(&record) + 10 + stamp::HEADER.len() + value.len();
                    if records > 0 && builder.bytes() + more > limit {
                        break 'full;
                    }
                    let mut headers = Vec::from_iter(stamp::others(&record));
                    headers.push((stamp::HEADER, Some(value.as_bytes())));
                    builder.push(record.timestamp, record.key, record.value, headers.into_iter());
                    (cursor.next, records) = (offset + 1, records + 1);
                }
            }
            cursor.next = entry.next;
        }
        if records == 0 {
            return Ok(Self { cursor, ..Self::default() });
        }
        builder.finish(false);
        cursor.end += records;
        Ok(Self { batches: vec![bytes.into()], cursor, records })
    }
}
