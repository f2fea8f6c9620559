//! What each span's timers take, for retention to judge whether a trim pays.
//!
//! An index's header counts all of its timers. Once a queue has been dropped, tasks go
//! through the files and leave that queue's out, or they would keep their space until due.

use std::collections::BTreeMap;

use super::Log;
use crate::index::IndexFile;
use crate::task::TaskKind;
use crate::{Disk, Position, TimerId};

#[derive(Default)]
pub(super) struct TimerBytes {
    /// What the timers of live queues take, by the start of their index file.
    bytes: BTreeMap<Position, u32>,
    /// The files before `next` were summed when this many queues had been dropped.
    drops: u64,
    next: Position,
    is_summing: bool,
}

impl<D: Disk, W> Log<D, W> {
    /// Roughly how many bytes a trim would have to move.
    pub(super) fn timer_bytes_of(&self, index: &IndexFile<D::File>) -> u32 {
        let (start, timers) = (index.header.start, index.header.timers);
        // Once half of them are done, a move at least halves what they take.
        let median = TimerId { due: timers.median_due, origin: start };
        if self.state.pending.watermarks.is_done(median, start) {
            return 0;
        }
        self.timer_bytes.bytes.get(&start).copied().unwrap_or(timers.bytes)
    }

    pub(super) fn poll_timer_sum(&mut self) -> Option<TaskKind<D::File>> {
        let (timer_bytes, pending) = (&mut self.timer_bytes, &self.state.pending);
        if pending.dropped.is_empty() || timer_bytes.is_summing || self.closing {
            return None;
        }
        // A pass ends before the next begins, or steady drops would keep it from the later files.
        let has_ended = self.indexes.last().is_none_or(|last| last.header.start < timer_bytes.next);
        if timer_bytes.drops == 0 || has_ended && timer_bytes.drops != pending.dropped.count() {
            (timer_bytes.drops, timer_bytes.next) = (pending.dropped.count(), Position(0));
        }
        let first = self.indexes.partition_point(|index| index.header.start < timer_bytes.next);
        let index = self.indexes[first..].iter().find(|index| {
            timer_bytes.next = index.header.tip.end;
            index.may_have_after(TimerId::MIN, &pending.watermarks)
        })?;
        timer_bytes.is_summing = true;
        Some(TaskKind::SumTimers { index: index.clone(), dropped: pending.dropped.clone() })
    }

    /// `bytes` is `None` if the file is damaged. Its header's count then stands.
    pub(super) fn timers_summed(&mut self, index: Position, bytes: Option<u32>) {
        let timer_bytes = &mut self.timer_bytes;
        timer_bytes.is_summing = false;
        timer_bytes.bytes.extend(bytes.map(|bytes| (index, bytes)));
        timer_bytes.bytes = timer_bytes.bytes.split_off(&self.state.trimmed);
    }
}
