//! Look-ups by key and by position. A log prepares one at little cost; running
//! it reads records and blocks, so that happens on another thread.

use std::io;

use ringmq_protocol::properties::IndexTerms;
use ringmq_protocol::record::Record;

use crate::index::{
    IndexFile, Located, Pages, Span, TimeRange, Wait, key_hash, keys_of, topic_hash,
};
use crate::segment::{self, Segment};
use crate::{DiskFile, Position, QueueId};

/// How many candidates are taken from the spans in memory: far more than any
/// search returns, to allow for other keys with the same hash.
const MAX_RECENT_CANDIDATES: usize = 1024;
/// No record is longer than the frame that brought it, with its header and properties.
const MAX_RECORD_BYTES: u64 = 17 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    /// Pass the position to [`Log::index_is_damaged`](crate::Log::index_is_damaged).
    #[error("an index is damaged and is being rebuilt; try again shortly")]
    DamagedIndex(Position),
    #[error("cannot read the log: {0}")]
    Io(#[from] io::Error),
}

fn read<F: DiskFile>(segment: &Segment<F>, position: Position, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len.min(segment.end - position) as usize];
    segment.file.read(&mut bytes, position - segment.start)?;
    Ok(bytes)
}

pub struct KeySearch<F> {
    topic: String,
    key: String,
    hash: u32,
    times: TimeRange,
    recent: Vec<Located>,
    /// Newest first.
    indexes: Vec<IndexFile<F>>,
    segments: Vec<Segment<F>>,
}

impl<F: DiskFile> KeySearch<F> {
    pub(crate) fn new<'a>(
        topic: &str,
        key: &str,
        times: TimeRange,
        spans: impl Iterator<Item = &'a Span>,
        indexes: Vec<IndexFile<F>>,
        segments: Vec<Segment<F>>,
    ) -> Self {
        let hash = key_hash(topic_hash(topic.as_bytes()), key.as_bytes());
        let recent = (spans.flat_map(|span| span.by_key(hash)))
            .filter(|located| times.overlaps(TimeRange::at(located.unix_millis)))
            .take(MAX_RECENT_CANDIDATES)
            .collect();
        Self { topic: topic.into(), key: key.into(), hash, times, recent, indexes, segments }
    }

    /// The newest matching records: `max_count` at most, and no more once they
    /// come to `max_bytes`.
    pub fn run(&self, max_count: usize, max_bytes: usize) -> Result<Vec<Vec<u8>>, SearchError> {
        let mut found = Found { records: Vec::new(), last: None, max_count, bytes_left: max_bytes };
        for &located in &self.recent {
            self.consider(located, &mut found)?;
        }
        for index in &self.indexes {
            if found.is_enough() {
                break;
            }
            let damaged = |_| SearchError::DamagedIndex(index.header.start);
            for located in index.by_key(self.hash).map_err(damaged)? {
                if found.is_enough() {
                    break;
                }
                self.consider(located.map_err(damaged)?, &mut found)?;
            }
        }
        Ok(found.records)
    }

    fn consider(&self, located: Located, found: &mut Found) -> io::Result<()> {
        // A message that lists a key twice is indexed twice.
        let repeated = found.last.replace(located.position) == Some(located.position);
        let in_time = self.times.overlaps(TimeRange::at(located.unix_millis));
        let Some(segment) = segment::holding(&self.segments, located.position) else {
            return Ok(());
        };
        if repeated || !in_time || found.is_enough() {
            return Ok(());
        }
        let bytes = read(segment, located.position, located.size.into())?;
        let has_key = |record: Record<'_>| {
            record.topic() == self.topic.as_bytes()
                && keys_of(&IndexTerms::of(record.properties()))
                    .any(|key| key == self.key.as_bytes())
        };
        if Record::parse(&bytes).is_ok_and(has_key) {
            found.bytes_left = found.bytes_left.saturating_sub(bytes.len());
            found.records.push(bytes);
        }
        Ok(())
    }
}

struct Found {
    records: Vec<Vec<u8>>,
    last: Option<Position>,
    max_count: usize,
    bytes_left: usize,
}

impl Found {
    fn is_enough(&self) -> bool {
        self.records.len() >= self.max_count || self.bytes_left == 0
    }
}

/// A message body can imitate a record, so a position that a client names counts
/// only if the index has a message starting there.
pub struct PositionSearch<F> {
    segment: Segment<F>,
    position: Position,
    proof: Proof<F>,
}

enum Proof<F> {
    /// A span in memory has vouched for a record of this size.
    Given(u32),
    Needed(IndexFile<F>),
}

impl<F: DiskFile> PositionSearch<F> {
    pub(crate) fn known(segment: Segment<F>, located: Located) -> Self {
        Self { segment, position: located.position, proof: Proof::Given(located.size) }
    }

    pub(crate) fn claimed(segment: Segment<F>, position: Position, index: IndexFile<F>) -> Self {
        Self { segment, position, proof: Proof::Needed(index) }
    }

    /// The record, if there is one. `queue_of` says which queue of this log a
    /// record claims to be in.
    pub fn run(
        &self,
        queue_of: impl FnOnce(&Record<'_>) -> Option<QueueId>,
    ) -> Result<Option<Vec<u8>>, SearchError> {
        let (segment, position) = (&self.segment, self.position);
        let index = match &self.proof {
            Proof::Given(size) => return Ok(Some(read(segment, position, (*size).into())?)),
            Proof::Needed(index) => index,
        };
        let size = <[u8; 4]>::try_from(read(segment, position, 4)?).map(u32::from_be_bytes);
        let Some(size) = size.ok().filter(|&size| u64::from(size) <= MAX_RECORD_BYTES) else {
            return Ok(None);
        };
        let bytes = read(segment, position, size.into())?;
        let claim = |record: Record<'_>| Some((queue_of(&record)?, record.queue_offset()));
        let Some((queue, offset)) = Record::parse(&bytes).ok().and_then(claim) else {
            return Ok(None);
        };
        let damaged = |_| SearchError::DamagedIndex(index.header.start);
        let pages = &mut Pages::new(Wait::Allowed);
        let extract = index.extract(queue, pages).map_err(damaged)?;
        let Some(extract) = extract.filter(|extract| extract.contains(offset)) else {
            return Ok(None);
        };
        let located = index.entries(&extract, offset, 1, pages).map_err(damaged)?.next();
        Ok(located.filter(|at| at.position == position && at.size == size).map(|_| bytes))
    }
}
