//! Counting the pending timers, of which memory holds only the earliest.

use super::Log;
use crate::index::IndexFile;
use crate::watermark::Watermarks;
use crate::{Disk, DiskFile, TimerId};

/// Recalls, and the timers of deleted topics, count until their time.
pub struct TimerCount<F> {
    in_memory: u64,
    indexes: Vec<IndexFile<F>>,
    watermarks: Watermarks,
}

impl<D: Disk, W> Log<D, W> {
    pub fn timer_count(&self) -> TimerCount<D::File> {
        let watermarks = &self.state.pending.watermarks;
        let timers = self.spans().flat_map(|span| &span.timers);
        let indexes =
            self.indexes.iter().filter(|index| index.may_have_after(TimerId::MIN, watermarks));
        TimerCount {
            in_memory: timers.filter(|it| !watermarks.is_done(it.id, it.position)).count() as u64,
            indexes: indexes.cloned().collect(),
            watermarks: watermarks.clone(),
        }
    }

    /// The time of the earliest, if that is known.
    pub fn next_timer(&self) -> Option<i64> {
        self.scheduler.upcoming.ready().next().map(|timer| timer.id.due)
    }
}

impl<F: DiskFile> TimerCount<F> {
    /// All of a damaged index's timers count as pending. Blocks.
    pub fn run(&self) -> u64 {
        let pending = |index: &IndexFile<F>| {
            index.pending_timers(&self.watermarks).unwrap_or(index.header.timers.count.into())
        };
        self.in_memory + self.indexes.iter().map(pending).sum::<u64>()
    }
}
