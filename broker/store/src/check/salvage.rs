//! All that can still be known of a log's state, and the offsets that have no message.
//!
//! It is fed the intact frames in order, and the newest checkpoint in its turn
//! among them, which makes up for whatever was lost before it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ringmq_records::record;

use crate::archived_range::ArchivedRange;
use crate::format::frame::{Frame, RunKind};
use crate::format::metadata::{Metadata, Rows};
use crate::pending::Pending;
use crate::snapshot::Snapshot;
use crate::state::State;
use crate::store::LOG_ROW;
use crate::{Bounds, GroupId, LogId, Position, QueueId, QueueOffset};

/// The messages that one queue has lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostOffsets {
    pub queue: QueueId,
    /// The topic and the queue number, if one of the queue's messages survives to tell.
    pub name: Option<(String, u32)>,
    pub offsets: Vec<Range<QueueOffset>>,
}

#[derive(Default)]
struct Queue {
    min: QueueOffset,
    next: QueueOffset,
    skipped: Vec<Range<QueueOffset>>,
    name: Option<(String, u32)>,
}

impl Queue {
    fn skip_to(&mut self, next: QueueOffset) {
        if next > self.next {
            match self.skipped.last_mut().filter(|last| last.end == self.next) {
                Some(last) => last.end = next,
                None => self.skipped.push(self.next..next),
            }
            self.next = next;
        }
    }
}

#[derive(Default)]
pub(crate) struct Salvage {
    queues: BTreeMap<QueueId, Queue>,
    offsets: BTreeMap<(QueueId, GroupId), QueueOffset>,
    pub rows: Rows,
    pending: Pending,
    /// Undo what the intact frames state, and a lost one had taken back.
    removals: Vec<Metadata>,
    pub trimmed: Position,
    pub messages: u64,
}

impl Salvage {
    /// Takes a frame that a `State` has accepted, so that all of it is well formed.
    pub(crate) fn add_frame(&mut self, frame: &Frame<'_>) {
        for mut run in frame.runs().flatten() {
            let id = match run.kind {
                RunKind::Messages(id) => id,
                RunKind::Metadata => {
                    while let Ok(record) = Metadata::decode(&mut run.bytes) {
                        self.add_record(record);
                    }
                    continue;
                }
                RunKind::Batches(id) => {
                    let queue = self.queues.entry(id).or_default();
                    for (_, batch) in run.batches().flatten() {
                        let offset = QueueOffset(batch.base_offset());
                        queue.skip_to(offset);
                        queue.next = queue.next.max(offset + batch.count().into());
                        self.messages += u64::from(batch.count());
                        self.pending.record_batch(id, &batch, frame.header.unix_millis);
                    }
                    continue;
                }
                RunKind::Held(_) => {
                    for (position, item) in run.items().flatten() {
                        let half = item.half(position);
                        half.into_iter().for_each(|half| self.pending.hold(item.origin, half));
                    }
                    continue;
                }
            };
            let queue = self.queues.entry(id).or_default();
            for record in record::iter(run.bytes).flatten() {
                queue.name.get_or_insert_with(|| {
                    (String::from_utf8_lossy(record.topic()).into(), record.queue_id())
                });
                let offset = QueueOffset(record.queue_offset());
                queue.skip_to(offset);
                queue.next = queue.next.max(offset + 1);
                self.messages += 1;
            }
        }
    }

    pub(crate) fn add_record(&mut self, record: Metadata) {
        match record {
            Metadata::Bounds { queue, min, next } => {
                let queue = self.queues.entry(queue).or_default();
                queue.min = queue.min.max(min);
                queue.skip_to(next);
            }
            // An offset that is gone stays stated, which overrules what a replay has.
            Metadata::Offset { queue, group, offset } => {
                _ = self.offsets.insert((queue, group), offset)
            }
            Metadata::Row { key, value } => _ = self.rows.insert(key, value),
            Metadata::Trim { before } => self.trimmed = self.trimmed.max(before),
            Metadata::NoRow { key } => _ = self.rows.remove(&key),
            other => self.pending.apply(other),
        }
    }

    /// The first of the offsets with no message that lead up to `offset`, or else that itself.
    pub(crate) fn before_losses(&self, queue: QueueId, offset: QueueOffset) -> QueueOffset {
        let Some(queue) = self.queues.get(&queue) else { return QueueOffset::ZERO };
        let offset = offset.min(queue.next);
        let lost = queue.skipped.iter().find(|it| it.start < offset && offset <= it.end);
        lost.map_or(offset, |it| it.start)
    }

    pub(crate) fn next_offset(&self, queue: QueueId) -> Option<QueueOffset> {
        self.queues.get(&queue).map(|queue| queue.next)
    }

    pub(crate) fn archived(&self) -> impl Iterator<Item = (QueueId, ArchivedRange)> {
        self.pending.archived.iter().map(|(&queue, &range)| (queue, range))
    }

    /// A checkpoint comes next, and what it does not state had been removed.
    pub(crate) fn expect_checkpoint(&mut self) {
        (self.rows, self.pending) = Default::default();
    }

    /// Records removals for what a replay of the intact frames has, and should not.
    pub(crate) fn correct(&mut self, replayed: &State) {
        self.queues.retain(|&queue, _| !self.pending.dropped.contains(queue));
        self.offsets.retain(|&(queue, _), _| !self.pending.dropped.contains(queue));
        let removal = |record| match record {
            Metadata::Row { key, .. } if !self.rows.contains_key(&key) => {
                Some(Metadata::NoRow { key })
            }
            Metadata::GroupState { key, .. } if !self.pending.group_states.contains_key(&key) => {
                Some(Metadata::GroupState { key, value: Arc::default() })
            }
            Metadata::Open { key, .. }
                if self.pending.transactions.open_in(key.0, key.1).is_none() =>
            {
                Some(Metadata::Open { key, open: None })
            }
            Metadata::Half { origin, .. } if !self.pending.halves.contains_key(&origin) => {
                Some(Metadata::Ended { origin })
            }
            _ => None,
        };
        self.removals = replayed.snapshot().metadata().filter_map(removal).collect();
    }

    /// Lists a log whose row was lost, and its storage class with it.
    pub(crate) fn relist(&mut self, log: LogId) {
        self.rows.insert(format!("{LOG_ROW}{log}").as_bytes().into(), Arc::default());
    }

    /// A group that has read past a queue's known end shows that those offsets were
    /// used. A client can commit any offset, though, so only one that is at
    /// most `most` further on is believed.
    pub(crate) fn believe_offsets(&mut self, most: u64) {
        for (&(id, _), &offset) in &self.offsets {
            let next = self.queues.get(&id).map_or(QueueOffset::ZERO, |queue| queue.next);
            if offset > next && offset - next <= most {
                self.queues.entry(id).or_default().skip_to(offset);
            }
        }
    }

    /// Everything live, with the trim last.
    pub(crate) fn metadata(&self) -> Vec<Metadata> {
        let bounds =
            self.queues.iter().map(|(&id, it)| (id, Bounds { min: it.min, next: it.next }));
        let snapshot = Snapshot {
            bounds: bounds.collect(),
            offsets: self.offsets.iter().map(|(&key, &offset)| (key, offset)).collect(),
            rows: self.rows.clone(),
            pending: self.pending.clone(),
            epochs: Vec::new(),
            trimmed: self.trimmed,
        };
        self.removals.iter().cloned().chain(snapshot.metadata()).collect()
    }

    /// The offsets that were used, have not expired, and have no message.
    pub(crate) fn lost(&self) -> Vec<LostOffsets> {
        let of_queue = |(&id, queue): (&QueueId, &Queue)| {
            let unexpired = queue.skipped.iter().map(|range| range.start.max(queue.min)..range.end);
            let offsets: Vec<_> = unexpired.filter(|range| !range.is_empty()).collect();
            let name = queue.name.clone();
            (!offsets.is_empty()).then_some(LostOffsets { queue: id, name, offsets })
        };
        self.queues.iter().filter_map(of_queue).collect()
    }
}
