//! Counting the pending timers, of which memory holds only the earliest.

use super::Log;
use crate::index::IndexFile;
use crate::watermark::Watermarks;
use crate::{Disk, DiskFile};

/// Recalls, and the timers of deleted topics, count until their time.
pub struct TimerCount<F> {
    in_memory: u64,
    indexes: Vec<IndexFile<F>>,
    watermarks: Watermarks,
}

impl<D: Disk, W> Log<D, W> {
    pub fn timer_count(&self) -> TimerCount<D::File> {
        TimerCount {
            in_memory: self.timers_in_memory().count() as u64,
            indexes: self.indexes_with_timers().cloned().collect(),
            watermarks: self.state.pending.watermarks.clone(),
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
