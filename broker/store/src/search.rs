//! Look-ups by key and by position. A log prepares one at little cost; running
//! it reads records and blocks, so that happens on another thread.

use std::io;
use std::ops::Range;

use ringmq_records::properties::IndexTerms;
use ringmq_records::record::Record;

use crate::format::frame::{Frame, Header, RunKind};
use crate::format::held::{ENVELOPE_BYTES, Item};
use crate::index::{IndexFile, Located, TimeRange, keys_of};
use crate::segment::Segment;
use crate::transaction_index::TransactionIndex;
use crate::verify::Frames;
use crate::{DiskFile, Position, QueueId, QueueOffset};
use ringmq_records::batch::Batch;

/// No record is longer than the frame that brought it, with its header and properties.
const MAX_RECORD_BYTES: u64 = 17 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    /// Pass the position to [`Log::index_is_damaged`](crate::Log::index_is_damaged).
    #[error("an index is damaged and is being rebuilt; try again shortly")]
    DamagedIndex(Position),
    /// Pass the position to [`Log::suspect`](crate::Log::suspect).
    #[error("the message is in a part of the store that is damaged; see `ringmq doctor`")]
    DamagedFrame(Position),
    #[error("cannot read the log: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Archive(#[from] crate::archive::ArchiveError),
}

fn read<F: DiskFile>(segment: &Segment<F>, position: Position, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len.min(segment.end - position) as usize];
    segment.file.read(&mut bytes, position - segment.start)?;
    Ok(bytes)
}

/// A batch that has been read and verified.
pub struct StoredBatch {
    pub queue: QueueId,
    pub position: Position,
    pub stored_at: i64,
    pub bytes: Vec<u8>,
}

impl StoredBatch {
    /// See [`TransactionIndex::is_committed`].
    pub fn is_committed(&self, transactions: &TransactionIndex) -> bool {
        Batch::parse(&self.bytes)
            .map_or(true, |batch| transactions.is_committed(self.queue, &batch))
    }
}

/// The verification of the frame at one position.
pub struct FrameCheck<F> {
    pub(crate) frames: Frames<F>,
    pub(crate) position: Position,
}

impl<F: DiskFile> FrameCheck<F> {
    pub fn run(&self) -> Result<(), SearchError> {
        self.frames
            .verify(self.position)
            .map(drop)
            .map_err(|_| SearchError::DamagedFrame(self.position))
    }
}

/// Says which queue a record is in. A body can imitate a record, and a deleted topic's
/// records bear the name of its successor, so what a record says of itself is not enough.
pub(crate) enum IndexRef<F> {
    /// A span in memory has it in this queue.
    Span(QueueId),
    File(IndexFile<F>),
}

impl<F: DiskFile> IndexRef<F> {
    fn confirms(
        &self,
        queue: Option<QueueId>,
        record: &Record<'_>,
        position: Position,
    ) -> Result<bool, SearchError> {
        match (self, queue) {
            (_, None) => Ok(false),
            (Self::Span(known), Some(queue)) => Ok(*known == queue),
            (Self::File(index), Some(queue)) => {
                (index.has_entry(queue, QueueOffset(record.queue_offset()), position))
                    .map_err(|_| SearchError::DamagedIndex(index.header.start))
            }
        }
    }
}

pub struct KeySearch<F> {
    pub(crate) topic: String,
    pub(crate) key: String,
    pub(crate) hash: u32,
    pub(crate) times: TimeRange,
    /// Messages from here on wait for replicas, and are not found.
    pub(crate) visible_end: Position,
    pub(crate) recent: Vec<(QueueId, Located)>,
    /// The index files to search, newest first.
    pub(crate) indexes: Vec<IndexFile<F>>,
    /// The frames of each span that is searched.
    pub(crate) frames: Vec<Frames<F>>,
    pub(crate) given_up: Vec<Range<Position>>,
}

impl<F: DiskFile> KeySearch<F> {
    /// The newest matching records: `max_count` at most, and no more once they
    /// come to `max_bytes`. `queue_of` says which queue of this log a record claims to be in.
    pub fn run(
        &self,
        max_count: usize,
        max_bytes: usize,
        queue_of: impl Fn(&Record<'_>) -> Option<QueueId>,
    ) -> Result<Vec<Vec<u8>>, SearchError> {
        let mut found = Found {
            records: Vec::new(),
            last: None,
            verified: Range::default(),
            passed_over: Range::default(),
            max_count,
            bytes_left: max_bytes,
        };
        for &(queue, located) in &self.recent {
            self.consider(located, &IndexRef::Span(queue), &queue_of, &mut found)?;
        }
        for index in &self.indexes {
            if found.is_enough() {
                break;
            }
            let damaged = |_| SearchError::DamagedIndex(index.header.start);
            let index_ref = IndexRef::File(index.clone());
            for located in index.by_key(self.hash).map_err(damaged)? {
                if found.is_enough() {
                    break;
                }
                self.consider(located.map_err(damaged)?, &index_ref, &queue_of, &mut found)?;
            }
        }
        Ok(found.records)
    }

    fn consider(
        &self,
        located: Located,
        index_ref: &IndexRef<F>,
        queue_of: impl Fn(&Record<'_>) -> Option<QueueId>,
        found: &mut Found,
    ) -> Result<(), SearchError> {
        // A message that lists a key twice is indexed twice.
        let repeated = found.last.replace(located.position) == Some(located.position);
        let in_time = self.times.overlaps(TimeRange::at(located.unix_millis));
        let Some(frames) = self.frames.iter().find(|it| it.range.contains(&located.position))
        else {
            return Ok(());
        };
        if repeated || !in_time || located.position >= self.visible_end || found.is_enough() {
            return Ok(());
        }
        if found.passed_over.contains(&located.position) {
            return Ok(());
        }
        if !found.verified.contains(&located.position) {
            match frames.verify(located.position) {
                Ok(verified) => found.verified = verified,
                Err(damage) if self.given_up.iter().any(|it| it.contains(&located.position)) => {
                    found.passed_over = damage;
                    return Ok(());
                }
                Err(_) => return Err(SearchError::DamagedFrame(located.position)),
            }
        }
        let bytes = read(&frames.segment, located.position, located.size.into())?;
        let has_key = |record: &Record<'_>| {
            record.topic() == self.topic.as_bytes()
                && keys_of(&IndexTerms::of(record.properties()))
                    .any(|key| key == self.key.as_bytes())
        };
        if let Some(record) = Record::parse(&bytes).ok().filter(has_key)
            && index_ref.confirms(queue_of(&record), &record, located.position)?
        {
            found.bytes_left = found.bytes_left.saturating_sub(bytes.len());
            found.records.push(bytes);
        }
        Ok(())
    }
}

struct Found {
    records: Vec<Vec<u8>>,
    last: Option<Position>,
    /// The last frames that were found intact, and the last damage that was given up.
    verified: Range<Position>,
    passed_over: Range<Position>,
    max_count: usize,
    bytes_left: usize,
}

impl Found {
    fn is_enough(&self) -> bool {
        self.records.len() >= self.max_count || self.bytes_left == 0
    }
}

/// A position that a client names counts only if a message starts there.
pub struct PositionSearch<F> {
    pub(crate) frames: Frames<F>,
    pub(crate) position: Position,
    pub(crate) index_ref: Option<IndexRef<F>>,
    /// Its span has batches.
    pub(crate) may_be_batch: bool,
}

impl<F: DiskFile> PositionSearch<F> {
    /// The record, if it is in a queue. `queue_of` says which queue of this log a
    /// record claims to be in.
    pub fn run(
        &self,
        queue_of: impl FnOnce(&Record<'_>) -> Option<QueueId>,
    ) -> Result<Option<Vec<u8>>, SearchError> {
        if self.index_ref.is_some() && self.verify()?.is_none() {
            return Ok(None);
        }
        let (Some(index_ref), Some(size)) = (&self.index_ref, self.size()?) else {
            return Ok(None);
        };
        let bytes = read(&self.frames.segment, self.position, size)?;
        let Ok(record) = Record::parse(&bytes) else {
            return Ok(None);
        };
        Ok(index_ref.confirms(queue_of(&record), &record, self.position)?.then_some(bytes))
    }

    /// The batch in which a record has this position: the batch's own, plus the record's number.
    pub fn batch(&self) -> Result<Option<StoredBatch>, SearchError> {
        if !self.may_be_batch {
            return Ok(None);
        }
        let Some(verified) = self.verify()? else { return Ok(None) };
        let bytes = read(&self.frames.segment, verified.start, verified.end - verified.start)?;
        let mut rest = &bytes[..];
        while let Some(frame) =
            Header::peek(rest).and_then(|(_, len, _)| rest.split_off(..len)).map(Frame::trusted)
        {
            for run in frame.runs().flatten() {
                let RunKind::Batches(queue) = run.kind else { continue };
                let holds = |(at, batch): &(Position, Batch<'_>)| {
                    (*at..*at + batch.count().into()).contains(&self.position)
                };
                if let Some((position, batch)) = run.batches().flatten().find(holds) {
                    let (stored_at, bytes) = (frame.header.unix_millis, batch.bytes().into());
                    return Ok(Some(StoredBatch { queue, position, stored_at, bytes }));
                }
            }
        }
        Ok(None)
    }

    /// The record and its queue, if it was stored here to be held. Its salted checksum proves that.
    pub fn held(&self) -> io::Result<Option<(QueueId, Vec<u8>)>> {
        let envelope = ENVELOPE_BYTES as u64;
        let Some(size) =
            self.size()?.filter(|_| self.position - self.frames.segment.start >= envelope)
        else {
            return Ok(None);
        };
        let bytes =
            read(&self.frames.segment, Position(self.position.0 - envelope), envelope + size)?;
        let item =
            Item::verified(&bytes, self.frames.salt).filter(|item| item.origin == self.position);
        Ok(item.map(|item| (item.queue, item.record.to_vec())))
    }

    /// The intact frames around the position. `None` where a repair has covered damage.
    fn verify(&self) -> Result<Option<Range<Position>>, SearchError> {
        match self.frames.verify(self.position) {
            Ok(frames) => Ok(Some(frames)),
            Err(damage) if self.frames.gap_from(damage.start).contains(&self.position) => Ok(None),
            Err(_) => Err(SearchError::DamagedFrame(self.position)),
        }
    }

    fn size(&self) -> io::Result<Option<u64>> {
        let size = <[u8; 4]>::try_from(read(&self.frames.segment, self.position, 4)?);
        let size = size.map(|size| u64::from(u32::from_be_bytes(size)));
        Ok(size.ok().filter(|size| (1..=MAX_RECORD_BYTES).contains(size)))
    }
}
