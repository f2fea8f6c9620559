//! Reading what was stored in the other protocol's format.
//!
//! It happens on the log's shard, where filters and leases choose among a batch's records.

use std::collections::VecDeque;
use std::ops::Range;

use ringmq_records::batch::{self, Batch};
use ringmq_records::compression::Inflater;
use ringmq_records::convert::{self, BatchPlace, Source};
use ringmq_records::limits::MAX_INFLATED_BYTES;
use ringmq_records::name;
use ringmq_store::{
    Disk, Extent, Fetched, Limits, Miss, Now, PhysicalOffset, QueueId, QueueOffset,
};

use crate::catalog::Topic;
use crate::filter::Filter;
use crate::ids::QueueRef;
use crate::log::Log;

/// Batches that a reader has stopped in the middle of are kept, within both limits.
const MAX_OPEN_BATCHES: usize = 256;
const MAX_OPEN_BYTES: usize = 8 << 20;
/// The most of RocketMQ's records that one fetch converts: about half a millisecond's work.
const MAX_CONVERTED_BYTES: usize = 1 << 20;
/// A read that passes over records opens no further batch after so many bytes of them.
const MAX_PASSED_BYTES: usize = 4 << 20;
/// Opening a batch costs at least as much as passing over so many bytes.
const LEAST_BATCH_BYTES: usize = 4 << 10;
/// A first guess at their size, so that a small fetch does not look far ahead in the index.
const USUAL_RECORD_BYTES: usize = 256;

/// A batch with its records inflated.
struct OpenBatch {
    at: PhysicalOffset,
    stored_at: i64,
    bytes: Vec<u8>,
    /// `None` if they are in `bytes`.
    inflated: Option<Vec<u8>>,
    /// The number of the record after the last that was read, and where that starts.
    cursor: (u64, usize),
}

impl OpenBatch {
    fn memory(&self) -> usize {
        self.bytes.capacity() + self.inflated.as_ref().map_or(0, Vec::capacity)
    }
}

/// A queue as RocketMQ's records name it.
#[derive(Clone, Copy)]
pub(crate) struct NamedQueue<'a> {
    pub topic: &'a Topic,
    pub number: u32,
    pub queue: QueueRef,
}

pub(crate) struct Converter {
    source: Source,
    inflater: Inflater,
    /// The most recently read last.
    open: VecDeque<OpenBatch>,
    /// Kept for their capacity.
    stored: Vec<u8>,
    properties: Vec<u8>,
}

impl Converter {
    pub(crate) fn new(source: Source) -> Self {
        let (inflater, open, stored, properties) = Default::default();
        Self { source, inflater, open, stored, properties }
    }

    /// Appends the batches' records from `from` on to `out`, in RocketMQ's format, and tells
    /// `on_taken` their offsets. It stops before a message that is in no batch, and at the
    /// last stable offset. It passes over markers and aborted records.
    pub(crate) fn read_records<D: Disk>(
        &mut self,
        (log, now): (&mut Log<D>, Now),
        NamedQueue { topic, number, queue }: NamedQueue<'_>,
        (from, limits, filter): (QueueOffset, Limits, Option<&Filter>),
        out: &mut Vec<u8>,
        mut on_taken: impl FnMut(QueueOffset),
    ) -> Result<Fetched, Miss<D::File>> {
        let mut fetched = Fetched { next: from, messages: 0, bytes: 0, batch_end: None };
        let (topic, mut spent, mut is_full) = (name::alias(topic.name()), 0, false);
        let (mut passed, mut scan_end) = (0, None);
        let stable = log.stable_bounds(queue.id).next;
        while !is_full && passed < MAX_PASSED_BYTES {
            let mut open = match self.open_batch(log, queue.id, fetched.next..stable, now) {
                Ok(Some(open)) => open,
                Err(miss) if fetched.next == from => return Err(miss),
                _ => break,
            };
            let batch = Batch::parse(&open.bytes).expect("it has been opened");
            let plain = open.inflated.as_deref().unwrap_or(&open.bytes[batch::HEADER_BYTES..]);
            let (base_offset, physical_offset) = (batch.base_offset(), open.at.pack());
            let place = BatchPlace {
                topic: &topic,
                queue_id: number,
                base_offset,
                physical_offset,
                stored_at: open.stored_at,
            };
            let wanted = fetched.next.0.saturating_sub(base_offset);
            if !log.transactions().is_committed(queue.id, &batch) {
                open.cursor.1 = plain.len();
            } else if open.cursor.0 > wanted {
                open.cursor = (0, 0);
            }
            // Growing by doubling would copy the records again.
            let usual = plain.len() / batch.count() as usize + USUAL_RECORD_BYTES;
            out.reserve(usual.saturating_mul(limits.messages - fetched.messages).min(limits.bytes));
            let mut records = batch.records(&plain[open.cursor.1..]);
            while !is_full && let Some(Ok(record)) = records.next() {
                // Compaction leaves numbers out.
                let (number, offset) =
                    (record.delta as u64, QueueOffset(base_offset + record.delta as u64));
                if number >= wanted {
                    let scan_end = *scan_end.get_or_insert_with(|| limits.scan_end(from, offset));
                    if offset >= scan_end {
                        (fetched.next, is_full) = (fetched.next.max(scan_end), true);
                        break;
                    }
                    self.source.properties(&place, &record, &mut self.properties);
                    let Some(is_wanted) =
                        filter.map_or(Some(true), |it| it.matches(&self.properties, &mut spent))
                    else {
                        is_full = true;
                        break;
                    };
                    if is_wanted {
                        let start = out.len();
                        self.source.encode(&place, &record, &self.properties, out);
                        if fetched.messages > 0 && fetched.bytes + out.len() - start > limits.bytes
                        {
                            out.truncate(start);
                            is_full = true;
                            break;
                        }
                        (fetched.messages, fetched.bytes) =
                            (fetched.messages + 1, fetched.bytes + out.len() - start);
                        on_taken(offset);
                    }
                    fetched.next = offset + 1;
                    is_full = fetched.messages >= limits.messages || fetched.next >= scan_end;
                }
                open.cursor = (number + 1, plain.len() - records.remaining_bytes());
            }
            if open.cursor.1 < plain.len() {
                self.keep(open);
                break;
            }
            fetched.next = fetched.next.max(QueueOffset(base_offset + u64::from(batch.count())));
            passed += plain.len().max(LEAST_BATCH_BYTES);
            self.recycle(open.bytes);
        }
        Ok(fetched)
    }

    /// The first batch in these offsets, unless a message comes first.
    fn open_batch<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        queue: QueueId,
        offsets: Range<QueueOffset>,
        now: Now,
    ) -> Result<Option<OpenBatch>, Miss<D::File>> {
        let mut extents = Vec::new();
        let Some((position, stored_at)) =
            log.read_batches_in(queue, (offsets, 0), now, &mut extents)?.first
        else {
            return Ok(None);
        };
        let at = PhysicalOffset { log: log.id(), position };
        // Compaction makes a shorter batch of one, at the same position.
        let is_same = |it: &OpenBatch| it.at == at && it.bytes.len() == extents[0].len;
        if let Some(known) = self.open.iter().rposition(is_same) {
            return Ok(self.open.remove(known));
        }
        let mut bytes = self.read_stored(log, &extents)?;
        let inflated = Batch::parse(&bytes).and_then(|batch| {
            let plain = batch.inflate(&mut self.inflater, MAX_INFLATED_BYTES)?;
            Ok(batch.codec()?.map(|_| plain.to_vec()))
        });
        self.inflater.release();
        // It was validated before it was stored.
        let Ok(inflated) = inflated else {
            log.suspect(position);
            return Err(Miss::Rebuilding);
        };
        bytes.shrink_to(4 * bytes.len().max(16 << 10));
        Ok(Some(OpenBatch { at, stored_at, bytes, inflated, cursor: (0, 0) }))
    }

    fn keep(&mut self, batch: OpenBatch) {
        let mut bytes = self.open.iter().chain([&batch]).map(OpenBatch::memory).sum::<usize>();
        while (bytes > MAX_OPEN_BYTES || self.open.len() >= MAX_OPEN_BATCHES)
            && let Some(oldest) = self.open.pop_front()
        {
            bytes -= oldest.memory();
        }
        self.open.push_back(batch);
    }

    fn read_stored<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        extents: &[Extent<D::File>],
    ) -> Result<Vec<u8>, Miss<D::File>> {
        let mut bytes = std::mem::take(&mut self.stored);
        for extent in extents {
            extent
                .read_cached(&mut bytes)
                .inspect_err(|_| log.will_read_from_disk(&extent.file, extent.offset))?;
        }
        Ok(bytes)
    }

    fn recycle(&mut self, mut bytes: Vec<u8>) {
        bytes.clear();
        bytes.shrink_to(MAX_CONVERTED_BYTES);
        self.stored = bytes;
    }

    /// The messages from `from` on, as batches: one message whatever its size, and more within
    /// `max_bytes`. It stops before a stored batch.
    pub(crate) fn read_batches<D: Disk>(
        &mut self,
        (log, now): (&mut Log<D>, Now),
        queue: QueueId,
        (from, max_bytes): (QueueOffset, usize),
    ) -> Result<(Fetched, Vec<u8>), Miss<D::File>> {
        let (bytes, mut extents) = (max_bytes.min(MAX_CONVERTED_BYTES), Vec::new());
        let messages = bytes / USUAL_RECORD_BYTES + 1;
        let fetched = log.read(
            queue,
            from,
            Limits { messages, bytes, scanned: messages },
            |_| true,
            now,
            &mut extents,
        )?;
        let (records, mut out) =
            (self.read_stored(log, &extents)?, Vec::with_capacity(fetched.bytes));
        let epoch_of = |packed| {
            let epoch =
                PhysicalOffset::unpack(packed as i64).and_then(|at| log.epoch_at(at.position));
            epoch.map_or(-1, |epoch| epoch as i32)
        };
        let converted =
            convert::to_batches(&records, bytes, epoch_of, &mut self.inflater, &mut out);
        self.inflater.release();
        self.recycle(records);
        let (messages, next) =
            converted.map_or((0, fetched.next), |it| (it.messages, QueueOffset(it.next)));
        Ok((Fetched { next, messages, bytes: out.len(), batch_end: None }, out))
    }
}
