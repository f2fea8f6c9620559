//! Counting the pending timers, of which memory holds only the earliest.

use super::Log;
use crate::index::IndexFile;
use crate::pending::Marks;
use crate::{Disk, DiskFile, TimerId};

/// Recalls, and the timers of deleted topics, count until their time.
pub struct TimerCount<F> {
    in_memory: u64,
    indexes: Vec<IndexFile<F>>,
    marks: Marks,
}

impl<D: Disk, W> Log<D, W> {
    pub fn timer_count(&self) -> TimerCount<D::File> {
        let marks = &self.state.pending.marks;
        let timers = self.spans().flat_map(|span| &span.timers);
        let indexes = self.indexes.iter().filter(|index| index.may_have_after(TimerId::MIN, marks));
        TimerCount {
            in_memory: timers.filter(|it| !marks.is_done(it.id, it.position)).count() as u64,
            indexes: indexes.cloned().collect(),
            marks: marks.clone(),
        }
    }

    /// The time of the earliest, if that is known.
    pub fn next_timer(&self) -> Option<i64> {
        self.agenda.soon.ready().next().map(|timer| timer.id.due)
    }
}

impl<F: DiskFile> TimerCount<F> {
    /// All of a damaged index's timers count as pending. Blocks.
    pub fn run(&self) -> u64 {
        let pending = |index: &IndexFile<F>| {
            index.pending_timers(&self.marks).unwrap_or(index.header.timers.count.into())
        };
        self.in_memory + self.indexes.iter().map(pending).sum::<u64>()
    }
}
