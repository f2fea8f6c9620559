//! What a log's frames add up to.
//!
//! [`State::apply`] is the only way in, for a live commit and for a replay alike,
//! so a restarted log is the same as one that kept running.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ringmq_records::record;

use crate::bounds::{Bounds, QueueBounds};
use crate::epoch_history::Epochs;
use crate::format::Malformed;
use crate::format::frame::{Frame, Run, RunKind, Tip};
use crate::format::metadata::{Metadata, Rows};
use crate::ids::IdMap;
use crate::index::{
    Checkpoint, DIRECTORY_ROW_BYTES, IndexError, IndexFile, Pages, Span, Timer, Wait,
};
use crate::pending::Pending;
use crate::queue::Queue;
use crate::segment::Segment;
use crate::snapshot::{CommittedOffsets, Snapshot};
use crate::watermark::Watermark;
use crate::{
    DiskFile, Epoch, EpochHistory, GroupId, Hold, Position, QueueId, QueueOffset, TimerId,
};

/// A queue that is first met beyond this could run out of offsets.
pub(crate) const MAX_FIRST_OFFSET: QueueOffset = QueueOffset(1 << 62);

#[derive(Default)]
pub(crate) struct State {
    pub queues: IdMap<QueueId, Queue>,
    /// The queues that are not dropped. Those in `changed` may have moved on since.
    bounds: QueueBounds,
    /// The queues that have changed since the last checkpoint.
    changed: Vec<QueueId>,
    /// Those that had changed in the last checkpoint that was released.
    last_released: Vec<QueueId>,
    pub offsets: CommittedOffsets,
    pub rows: Rows,
    row_bytes: usize,
    pub pending: Pending,
    pub trimmed: Position,
    pub epochs: Epochs,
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
        state.take_changed();
        state.span.fit_to_checkpoint(state.checkpoint_bytes());
        Ok(state)
    }

    /// `None` if the queue is dropped, or has had no message.
    #[inline]
    pub(crate) fn live_queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(&id).filter(|queue| !queue.is_dropped)
    }

    #[inline]
    pub(crate) fn is_dropped(&self, id: QueueId) -> bool {
        // The hash table answers sooner than the ranges, and has every queue that is in use.
        self.queues.get(&id).map_or_else(|| self.pending.dropped.contains(id), |it| it.is_dropped)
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
                RunKind::Batches(queue) => {
                    self.apply_batches(queue, &run, frame.header.unix_millis)?
                }
            }
        }
        self.tip = Tip { epoch: frame.header.epoch.max(self.tip.epoch), ..Tip::of(frame) };
        Ok(())
    }

    /// Makes the queue ready for a run that starts at `offset`.
    #[inline(always)]
    fn begin_run(
        &mut self,
        id: QueueId,
        offset: QueueOffset,
    ) -> Result<(&mut Queue, &mut Span, &mut Pending), Malformed> {
        if offset > MAX_FIRST_OFFSET && !self.queues.contains_key(&id) {
            return Err(Malformed("a queue offset is too high"));
        }
        let queue = self.queues.entry(id).or_insert_with(|| {
            // After a trim, a queue's first message need not have offset 0.
            let bounds = Bounds { min: offset, next: offset };
            // Earlier versions stored what was sent to a dropped queue.
            let is_dropped = self.pending.dropped.contains(id);
            if !is_dropped {
                self.bounds.insert(&[(id, bounds)]);
            }
            Queue::new(bounds, is_dropped)
        });
        queue.mark_changed(id, &mut self.changed);
        queue.skip_to(id, offset, &mut self.span)?;
        Ok((queue, &mut self.span, &mut self.pending))
    }

    fn apply_messages(&mut self, id: QueueId, run: &Run<'_>) -> Result<(), Malformed> {
        let mut records = record::iter(run.bytes)
            .map(|record| record.map_err(|_| Malformed("a record cannot be read")))
            .peekable();
        let first = (*records.peek().ok_or(Malformed("a run is empty"))?)?;
        let topic = self.index_keys.then(|| crate::index::topic_hash(first.topic()));
        let (queue, span, _) = self.begin_run(id, QueueOffset(first.queue_offset()))?;
        let mut position = run.position;
        for record in records {
            let record = record?;
            if record.queue_offset() != queue.next.0 {
                return Err(Malformed("a queue's offsets are out of order"));
            }
            queue.push(span.add_message(id, position, &record, topic), 1);
            position += record.size() as u64;
        }
        Ok(())
    }

    fn apply_batches(
        &mut self,
        id: QueueId,
        run: &Run<'_>,
        unix_millis: i64,
    ) -> Result<(), Malformed> {
        let mut batches = run.batches().peekable();
        let (_, first) = (*batches.peek().ok_or(Malformed("a run is empty"))?)?;
        let (queue, span, pending) = self.begin_run(id, QueueOffset(first.base_offset()))?;
        for batch in batches {
            let (position, batch) = batch?;
            // A mirror's copies leave out what their source has compacted or aborted.
            queue.skip_to(id, QueueOffset(batch.base_offset()), span)?;
            if batch.base_offset() != queue.next.0 {
                return Err(Malformed("a queue's offsets are out of order"));
            }
            queue.push(span.add_batch(id, position, &batch), batch.count());
            if !queue.is_dropped {
                pending.record_batch(id, &batch, unix_millis);
            }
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
        while !bytes.is_empty() {
            let record = Metadata::decode(&mut bytes)?;
            let len = record.encoded_len();
            match record {
                Metadata::Bounds { queue, .. } | Metadata::Offset { queue, .. }
                    if self.is_dropped(queue) => {}
                Metadata::Bounds { queue, min, next } => self.apply_bounds(queue, min, next)?,
                Metadata::Offset { queue, group, offset: Metadata::NO_OFFSET } => {
                    self.offsets.remove(&(queue, group));
                }
                Metadata::Offset { queue, group, offset } => {
                    // An insert would copy nodes that a checkpoint shares, even for a trim.
                    if self.offsets.get(&(queue, group)) != Some(&offset) {
                        self.offsets.insert((queue, group), offset);
                    }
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
                Metadata::Dropped { queues } => self.drop_queues(queues),
                other => self.pending.apply(other),
            }
        }
        Ok(())
    }

    fn apply_bounds(
        &mut self,
        id: QueueId,
        min: QueueOffset,
        next: QueueOffset,
    ) -> Result<(), Malformed> {
        if min > next || next > MAX_FIRST_OFFSET && !self.queues.contains_key(&id) {
            return Err(Malformed("a queue's bounds are impossible"));
        }
        let queue = self.queues.entry(id).or_insert_with(|| {
            // Without a frame this is a checkpoint, whose messages are in
            // index files. In a replay, an unknown queue has none.
            let bounds = Bounds { min: if self.span.is_empty() { min } else { next }, next };
            self.bounds.insert(&[(id, bounds)]);
            Queue::new(bounds, false)
        });
        if min > queue.min || next > queue.next {
            queue.mark_changed(id, &mut self.changed);
            queue.skip_to(id, next, &mut self.span)?;
            queue.min = queue.min.max(min);
        }
        Ok(())
    }

    fn drop_queues(&mut self, queues: RangeInclusive<QueueId>) {
        let first = *queues.start();
        let live = self.bounds.iter_from(first).map(|(id, _)| id);
        for id in Vec::from_iter(live.take_while(|id| queues.contains(id))) {
            self.bounds.remove(id);
            let queue = self.queues.get_mut(&id).expect("a queue with bounds is in the table");
            queue.is_dropped = true;
            queue.mark_changed(id, &mut self.changed);
        }
        while let Some((&key, _)) = self.offsets.get_next(&(first, GroupId(0)))
            && queues.contains(&key.0)
        {
            self.offsets.remove(&key);
        }
        self.pending.apply(Metadata::Dropped { queues });
    }

    /// False if the queue has nothing below `min` as it is.
    pub(crate) fn raise_min(&mut self, id: QueueId, min: QueueOffset) -> bool {
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| queue.min < min) else {
            return false;
        };
        queue.min = min;
        queue.mark_changed(id, &mut self.changed);
        true
    }

    /// The queues whose bounds are out of date in a [`Self::snapshot`].
    pub(crate) fn changed_queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.changed.iter().map(|id| (*id, &self.queues[id]))
    }

    /// While a span is open, the bounds of its queues are out of date in this.
    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            bounds: self.bounds.clone(),
            offsets: self.offsets.clone(),
            rows: self.rows.clone(),
            pending: self.pending.clone(),
            epochs: self.epochs.iter().collect(),
            trimmed: self.trimmed,
        }
    }

    /// Roughly how long the records of a snapshot are when encoded.
    pub(crate) fn metadata_bytes(&self) -> usize {
        self.bounds.len() * Metadata::BOUNDS_BYTES
            + self.offsets.len() * Metadata::OFFSET_BYTES
            + self.row_bytes
            + self.pending.metadata_bytes()
            + self.epochs.iter().len() * Metadata::EPOCH_BYTES
    }

    /// Roughly what an index file takes with no message in it.
    fn checkpoint_bytes(&self) -> usize {
        self.metadata_bytes() + self.bounds.len() * DIRECTORY_ROW_BYTES
    }

    pub(crate) fn epoch_history<F>(&self, segments: &[Segment<F>]) -> EpochHistory {
        let end = self.tip.end;
        let start = segments.first().map_or(end, |first| first.start);
        EpochHistory { start, end, epochs: self.epochs.iter().collect() }
    }

    pub(crate) fn expire(&mut self, now: i64) {
        self.pending
            .expire(now, |queue| self.queues.get(&queue).map(|it| it.min).unwrap_or_default());
    }

    /// Ends the open span, unless it has no frames.
    pub(crate) fn checkpoint(&mut self) -> Option<Checkpoint> {
        if self.span.is_empty() {
            return None;
        }
        self.expire(self.span.last_frame().1);
        let (changed, dropped) = self.take_changed();
        let next = self.used_span.take().unwrap_or_default().following(&self.span);
        let span = std::mem::replace(&mut self.span, next);
        self.span.fit_to_checkpoint(self.checkpoint_bytes());
        Some(Checkpoint { span, tip: self.tip, snapshot: self.snapshot(), changed, dropped })
    }

    /// Brings `bounds` up to date, and forgets the queues that have been dropped. Returns the
    /// other queues that had changed, and the dropped ones with messages in the open span.
    fn take_changed(&mut self) -> (Vec<QueueId>, Vec<(QueueId, QueueOffset)>) {
        let (mut changed, mut dropped) = (std::mem::take(&mut self.changed), Vec::new());
        let mut moved = Vec::with_capacity(changed.len());
        changed.sort_unstable();
        changed.retain(|&id| {
            let queue = self.queues.get_mut(&id).expect("a changed queue is in the table");
            if !queue.is_dropped {
                queue.is_changed = false;
                moved.push((id, queue.bounds()));
                return true;
            }
            if queue.last_serial().is_some_and(|serial| self.span.holds(serial)) {
                dropped.push((id, queue.next));
            }
            self.queues.remove(&id);
            false
        });
        self.bounds.insert(&moved);
        if self.queues.capacity() > 8 * self.queues.len() {
            self.queues.shrink_to(2 * self.queues.len());
        }
        (changed, dropped)
    }

    /// Forgets the entries of the oldest checkpoint, which is now an index file.
    pub(crate) fn release(&mut self, checkpoint: Arc<Checkpoint>) {
        for id in &self.last_released {
            self.queues.get_mut(id).into_iter().for_each(Queue::shrink_if_idle);
        }
        for id in &checkpoint.changed {
            self.queues.get_mut(id).into_iter().for_each(|queue| queue.release(&checkpoint.span));
        }
        self.last_released = checkpoint.changed.clone();
        self.used_span = Arc::into_inner(checkpoint).map(|checkpoint| checkpoint.span);
    }
}
