//! What each span's timers take, for retention to judge whether a trim pays.
//!
//! An index's header counts all of its timers. Once a queue has been dropped, chores go
//! through the files and leave that queue's out, or they would keep their space until due.

use std::collections::BTreeMap;

use super::Log;
use crate::chore::TaskKind;
use crate::index::IndexFile;
use crate::{Disk, Position, TimerId};

#[derive(Default)]
pub(super) struct Weights {
    /// By the start of the index file.
    bytes: BTreeMap<Position, u32>,
    /// The files before `next` were weighed when this many queues had been dropped.
    drops: usize,
    next: Position,
    is_weighing: bool,
}

impl<D: Disk, W> Log<D, W> {
    /// Roughly how many bytes a trim would have to move.
    pub(super) fn weight_of(&self, index: &IndexFile<D::File>) -> u32 {
        let (start, timers) = (index.header.start, index.header.timers);
        // Once half of them are done, a move at least halves what they take.
        let median = TimerId { due: timers.median_due, origin: start };
        if self.state.pending.marks.is_done(median, start) {
            return 0;
        }
        self.weights.bytes.get(&start).copied().unwrap_or(timers.bytes)
    }

    pub(super) fn poll_weighing(&mut self) -> Option<TaskKind<D::File>> {
        let (weights, pending) = (&mut self.weights, &self.state.pending);
        if pending.dropped.is_empty() || weights.is_weighing || self.closing {
            return None;
        }
        if weights.drops != pending.dropped.len() {
            (weights.drops, weights.next) = (pending.dropped.len(), Position(0));
        }
        let first = self.indexes.partition_point(|index| index.header.start < weights.next);
        let index = self.indexes[first..].iter().find(|index| {
            weights.next = index.header.tip.end;
            index.may_have_after(TimerId::MIN, &pending.marks)
        })?;
        weights.is_weighing = true;
        Some(TaskKind::Weigh { index: index.clone(), dropped: pending.dropped.clone() })
    }

    /// `bytes` is `None` if the file is damaged. Its header's count then stands.
    pub(super) fn weighed(&mut self, index: Position, bytes: Option<u32>) {
        let weights = &mut self.weights;
        weights.is_weighing = false;
        weights.bytes.extend(bytes.map(|bytes| (index, bytes)));
        weights.bytes = weights.bytes.split_off(&self.state.trimmed);
    }
}
