//! What a log's frames add up to.
//!
//! [`State::apply`] is the only way in, for a live commit and for a replay alike,
//! so a restarted log is the same as one that kept running.

use std::collections::VecDeque;
use std::sync::Arc;

use ringmq_records::record;

use crate::epoch_history::Epochs;
use crate::format::Malformed;
use crate::format::frame::{Frame, Run, RunKind, Tip};
use crate::format::metadata::{Metadata, Rows};
use crate::ids::IdMap;
use crate::index::{Checkpoint, IndexError, IndexFile, Pages, QueueSlice, Span, Timer, Wait};
use crate::pending::Pending;
use crate::segment::Segment;
use crate::watermark::Watermark;
use crate::{
    DiskFile, Epoch, EpochHistory, GroupId, Hold, Position, QueueId, QueueOffset, TimerId,
};

/// More offsets than this are not skipped by any damage that a repair has covered.
const MAX_LOST_OFFSETS: u64 = 1 << 28;
/// A queue that is first met beyond this could run out of offsets.
const MAX_FIRST_OFFSET: QueueOffset = QueueOffset(1 << 62);

pub(crate) struct Queue {
    pub min: QueueOffset,
    pub next: QueueOffset,
    /// The serial numbers of its newest entries: those not yet in an index file.
    pub recent: VecDeque<u32>,
    /// Where the last look-up in the index files ended. Readers go in order.
    pub hint: Option<QueueSlice>,
}

impl Queue {
    fn starting_at(offset: QueueOffset) -> Self {
        Self { min: offset, next: offset, recent: VecDeque::new(), hint: None }
    }

    pub(crate) fn first_recent(&self) -> QueueOffset {
        QueueOffset(self.next.0 - self.recent.len() as u64)
    }

    /// Indexes the offsets below `next` that were never seen as lost to a repair.
    fn skip_to(
        &mut self,
        id: QueueId,
        next: QueueOffset,
        span: &mut Span,
    ) -> Result<(), Malformed> {
        // No more can have been lost than the log has had room for.
        let room = span.position().0 / record::MIN_BYTES as u64;
        if next.saturating_distance_from(self.next) > room.min(MAX_LOST_OFFSETS) {
            return Err(Malformed("a queue's offsets leap ahead"));
        }
        while self.next < next {
            self.recent.push_back(span.add_lost(id));
            self.next += 1;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub queues: IdMap<QueueId, Queue>,
    pub offsets: IdMap<(QueueId, GroupId), QueueOffset>,
    pub rows: Rows,
    row_bytes: usize,
    pub pending: Pending,
    pub trimmed: Position,
    epochs: Epochs,
    pub tip: Tip,
    /// The index of the frames since the last checkpoint.
    pub span: Span,
    /// A span that has been written out, kept for its memory.
    used_span: Option<Span>,
    index_keys: bool,
}

impl State {
    /// A state with nothing in it, which expects its first frame at `start`.
    pub(crate) fn new(start: Position, index_keys: bool) -> Self {
        Self { tip: Tip::at(start), index_keys, ..Self::default() }
    }

    /// The state at the end of the file's span. Blocks.
    pub(crate) fn restore(
        index: &IndexFile<impl DiskFile>,
        index_keys: bool,
    ) -> Result<Self, IndexError> {
        let mut state = Self { tip: index.header.tip, index_keys, ..Self::default() };
        let pages = &mut Pages::new(Wait::Allowed);
        state.apply_metadata(index.checkpoint(pages)?).map_err(|_| IndexError::Damaged)?;
        Ok(state)
    }

    /// The offset that the queue's next message gets.
    pub(crate) fn next_offset(&self, queue: QueueId) -> QueueOffset {
        self.queues.get(&queue).map_or(QueueOffset::ZERO, |queue| queue.next)
    }

    pub(crate) fn apply(&mut self, frame: &Frame<'_>) -> Result<(), Malformed> {
        self.span.add_frame(&frame.header, self.tip.end);
        if frame.header.epoch > self.tip.epoch {
            let is_first = self.tip.checksum.is_some() || frame.header.position == Position(0);
            let fingerprint = if is_first { frame.checksum.max(1) } else { 0 };
            let number = frame.header.epoch;
            self.epochs.insert(Epoch { number, follows: self.tip.end, fingerprint });
        }
        for run in frame.runs() {
            let run = run?;
            match run.kind {
                RunKind::Messages(queue) => self.apply_messages(queue, &run)?,
                RunKind::Metadata => self.apply_metadata(run.bytes)?,
                RunKind::Held(queue) => self.apply_held(queue, &run)?,
            }
        }
        self.tip = Tip { epoch: frame.header.epoch.max(self.tip.epoch), ..Tip::of(frame) };
        Ok(())
    }

    fn apply_messages(&mut self, id: QueueId, run: &Run<'_>) -> Result<(), Malformed> {
        let mut records = record::iter(run.bytes)
            .map(|record| record.map_err(|_| Malformed("a record cannot be read")))
            .peekable();
        let first = (*records.peek().ok_or(Malformed("a run is empty"))?)?;
        let offset = QueueOffset(first.queue_offset());
        if offset > MAX_FIRST_OFFSET && !self.queues.contains_key(&id) {
            return Err(Malformed("a queue offset is too high"));
        }
        // After a trim, a queue's first message need not have offset 0.
        let queue = self.queues.entry(id).or_insert_with(|| Queue::starting_at(offset));
        queue.skip_to(id, offset, &mut self.span)?;
        let topic = self.index_keys.then(|| crate::index::topic_hash(first.topic()));
        let mut position = run.position;
        for record in records {
            let record = record?;
            if record.queue_offset() != queue.next.0 {
                return Err(Malformed("a queue's offsets are out of order"));
            }
            queue.recent.push_back(self.span.add_message(id, position, &record, topic));
            queue.next += 1;
            position += record.size() as u64;
        }
        Ok(())
    }

    fn apply_held(&mut self, queue: QueueId, run: &Run<'_>) -> Result<(), Malformed> {
        for item in run.items() {
            let (position, item) = item?;
            self.span.add_held();
            if let Hold::Timer { due } = item.hold {
                let (id, size) = (TimerId { due, origin: item.origin }, item.bytes.len() as u32);
                self.span.timers.push(Timer { id, queue, size, position });
            }
            item.half(position).into_iter().for_each(|h| self.pending.hold(item.origin, h));
        }
        Ok(())
    }

    fn apply_metadata(&mut self, mut bytes: &[u8]) -> Result<(), Malformed> {
        let dropped = self.pending.dropped.len();
        while !bytes.is_empty() {
            let record = Metadata::decode(&mut bytes)?;
            let len = record.encoded_len();
            match record {
                Metadata::Bounds { queue: id, min, next } => {
                    if min > next || next > MAX_FIRST_OFFSET && !self.queues.contains_key(&id) {
                        return Err(Malformed("a queue's bounds are impossible"));
                    }
                    // Without a frame this is a checkpoint, whose messages are in
                    // index files. In a replay, an unknown queue has none.
                    let known_from = if self.span.is_empty() { min } else { next };
                    let fresh = || Queue { min: known_from, ..Queue::starting_at(next) };
                    let queue = self.queues.entry(id).or_insert_with(fresh);
                    queue.skip_to(id, next, &mut self.span)?;
                    queue.min = queue.min.max(min);
                }
                Metadata::Offset { queue, .. } if self.pending.dropped.contains(&queue) => {}
                Metadata::Offset { queue, group, offset: Metadata::NO_OFFSET } => {
                    self.offsets.remove(&(queue, group));
                }
                Metadata::Offset { queue, group, offset } => {
                    self.offsets.insert((queue, group), offset);
                }
                Metadata::Row { key, value } => {
                    let overhead = len - value.len();
                    let replaced = self.rows.insert(key, value);
                    self.row_bytes += len;
                    self.row_bytes -= replaced.map_or(0, |old| overhead + old.len());
                }
                Metadata::NoRow { key } => {
                    let removed = self.rows.remove(&key).map(|value| Metadata::Row { key, value });
                    self.row_bytes -= removed.map_or(0, |row| row.encoded_len());
                }
                Metadata::Trim { before } if before > self.trimmed => {
                    self.trimmed = before;
                    // Whatever was pending there has been moved.
                    let watermark = Watermark { below: before, through: TimerId::MAX, moved: true };
                    self.pending.apply(Metadata::Watermark(watermark));
                }
                Metadata::Epoch(epoch) => self.epochs.insert(epoch),
                other => self.pending.apply(other),
            }
        }
        if self.pending.dropped.len() > dropped {
            self.pending.purge();
            self.offsets.retain(|(queue, _), _| !self.pending.dropped.contains(queue));
        }
        Ok(())
    }

    /// All that is live, in no particular order but with the trim last.
    pub(crate) fn metadata(&self) -> impl Iterator<Item = Metadata> {
        let bounds = (self.queues.iter())
            .map(|(&queue, &Queue { min, next, .. })| Metadata::Bounds { queue, min, next });
        let tables = Metadata::of_tables(self.offsets.iter(), &self.rows);
        bounds
            .chain(tables)
            .chain(self.pending.metadata())
            .chain(self.epochs.iter().map(Metadata::Epoch))
            .chain([Metadata::Trim { before: self.trimmed }])
    }

    /// Roughly how long `metadata` are when encoded.
    pub(crate) fn metadata_bytes(&self) -> usize {
        self.queues.len() * Metadata::BOUNDS_BYTES
            + self.offsets.len() * Metadata::OFFSET_BYTES
            + self.row_bytes
            + self.pending.metadata_bytes()
            + self.epochs.iter().len() * Metadata::EPOCH_BYTES
    }

    pub(crate) fn epoch_history<F>(&self, segments: &[Segment<F>]) -> EpochHistory {
        let end = self.tip.end;
        let start = segments.first().map_or(end, |first| first.start);
        EpochHistory { start, end, epochs: self.epochs.iter().collect() }
    }

    /// Ends the open span, unless it has no frames.
    pub(crate) fn checkpoint(&mut self) -> Option<Checkpoint> {
        if self.span.is_empty() {
            return None;
        }
        let next = self.used_span.take().unwrap_or_default().following(&self.span);
        let span = std::mem::replace(&mut self.span, next);
        Some(Checkpoint { span, tip: self.tip, metadata: self.metadata().collect() })
    }

    /// Forgets the entries of the oldest checkpoint, which is now an index file.
    pub(crate) fn release(&mut self, checkpoint: Arc<Checkpoint>) {
        for queue in self.queues.values_mut() {
            let before = queue.recent.len();
            let indexed = queue.recent.partition_point(|&serial| checkpoint.span.holds(serial));
            queue.recent.drain(..indexed);
            // A steady queue keeps its memory; one that has gone quiet gives it up.
            if queue.recent.capacity() > 4 * before {
                queue.recent.shrink_to(2 * before);
            }
        }
        self.used_span = Arc::into_inner(checkpoint).map(|checkpoint| checkpoint.span);
    }
}
