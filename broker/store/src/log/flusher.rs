//! What follows a write: its sync, a record of that sync, and its index file.
//!
//! Invariant: indexed <= synced <= written. So no crash cuts below a checkpoint.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::space::Priority;
use super::{Log, Retry, Work, offsets};
use crate::format::frame::{HEADER_BYTES, Header, RUN_HEADER_BYTES, Tip};
use crate::index::IndexFile;
use crate::recovery::filled;
use crate::task::{Rebuilt, ReplaySource, TaskKind};
use crate::{Disk, Now, Position, Result};

/// Each frame records what was synced before it. If none follows within this
/// time, an empty one does, or damage to the last would pass for a torn tail.
const RECORD_SYNC_WITHIN: Duration = Duration::from_millis(200);
/// A rebuild fails if the disk is full or the log is damaged too. Neither passes soon.
const REBUILD_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Flusher {
    /// All below this is durable. It is always the end of a frame.
    pub synced: Position,
    /// How far the sync in flight reaches.
    syncing: Option<Position>,
    pub sync_due: Option<Instant>,
    /// When a sync is due if [`super::Tuning::least_flush_bytes`] are unsynced.
    pub sync_due_if_enough: Option<Instant>,
    /// The frame being written holds consumer offsets.
    pub holds_offsets: bool,
    /// The end of the last frame that has runs.
    content_end: Position,
    /// The synced position in the last frame.
    recorded_sync: Position,
    pub sync_record_due: Option<Instant>,
    /// Recovery has synced frames, and no frame says so yet.
    has_unrecorded_sync: bool,
    pub indexing: bool,
    pub index_retry: Retry,
    /// The start of an index file that turned out to be damaged.
    damaged: Option<Position>,
    rebuilding: bool,
    pub rebuild_after: Option<Instant>,
}

impl Flusher {
    pub(super) fn after(tip: &Tip, has_unrecorded_sync: bool) -> Self {
        Self { synced: tip.end, has_unrecorded_sync, ..Self::default() }
    }

    fn sync_by(&mut self, deadline: Instant) {
        self.sync_due = Some(self.sync_due.map_or(deadline, |due| due.min(deadline)));
    }

    fn reach(&mut self, synced: Position, now: Instant) {
        self.synced = synced;
        if (self.recorded_sync + 1..=synced).contains(&self.content_end) {
            self.sync_record_due = Some(now + RECORD_SYNC_WITHIN);
        }
    }
}

impl<D: Disk, W> Log<D, W> {
    pub(super) fn frame_written(&mut self, header: &Header, has_runs: bool, now: Instant) {
        let (flusher, end) = (&mut self.flusher, self.state.tip.end);
        (flusher.recorded_sync, flusher.sync_record_due) = (header.synced, None);
        if has_runs {
            flusher.content_end = end;
        }
        let holds_offsets = std::mem::take(&mut flusher.holds_offsets);
        flusher.has_unrecorded_sync = false;
        if std::mem::take(&mut self.commit.must_sync) || !self.plan_sync(now) {
            self.flusher.reach(end, now);
        } else if holds_offsets {
            self.flusher.sync_by(now + offsets::SYNC_WITHIN);
        }
        self.trim_written();
    }

    pub(super) fn copy_written(&mut self, now: Instant) {
        if !self.plan_sync(now) {
            self.flusher.synced = self.state.tip.end;
        }
    }

    /// Plans the sync of what has just been written. False if that was synced with its write.
    pub(super) fn plan_sync(&mut self, now: Instant) -> bool {
        let Some(interval) = self.flush_interval() else {
            return false;
        };
        if self.tuning.least_flush_bytes == 0 {
            self.flusher.sync_by(now + interval);
        } else {
            self.flusher.sync_by(now + interval.max(self.tuning.thorough_interval));
            let due = self.flusher.sync_due_if_enough.get_or_insert(now + interval);
            *due = (*due).min(now + interval);
        }
        true
    }

    pub(super) fn wants_empty_frame(&self, now: Instant) -> bool {
        let flusher = &self.flusher;
        if self.closing {
            return self.owes_sync_record() && flusher.synced >= flusher.content_end;
        }
        let roll = self.space.roll_wanted && self.space.has_usable_spare();
        roll || flusher.has_unrecorded_sync || flusher.sync_record_due.is_some_and(|due| due <= now)
    }

    /// The last checkpoint says what is synced too, but indexes may be deleted.
    pub(super) fn owes_sync_record(&self) -> bool {
        (self.flusher.has_unrecorded_sync || self.flusher.content_end > self.flusher.recorded_sync)
            && self.room(Priority::Offsets) >= HEADER_BYTES + RUN_HEADER_BYTES
    }

    pub(super) fn poll_sync(&mut self, now: Instant) -> Option<Work<D>> {
        let (synced, written) = (self.flusher.synced, self.state.tip.end);
        if self.flusher.syncing.is_some() || synced == written {
            return None;
        }
        let awaited = self.unwritten.back().map(|span| span.tip.end).max(self.trim.written_to);
        let is_enough = written - synced >= self.tuning.least_flush_bytes;
        let dues = [self.flusher.sync_due, self.flusher.sync_due_if_enough.filter(|_| is_enough)];
        let due = dues.into_iter().flatten().any(|due| due <= now);
        if !(due || self.closing || awaited > Some(synced)) {
            return None;
        }
        // One file at a time and in order, since only an unbroken prefix counts.
        let first = self.segments.partition_point(|segment| segment.end <= synced);
        let (segment, reach) = (self.segments[first..].iter())
            .map(|segment| (segment, filled(segment, &self.indexes, &self.unwritten, &self.state)))
            .find(|&(_, filled)| filled > synced)?;
        if reach == written {
            (self.flusher.sync_due, self.flusher.sync_due_if_enough) = (None, None);
        }
        self.flusher.syncing = Some(reach);
        Some(Work::Sync(Arc::clone(&segment.file)))
    }

    /// Takes the result of a [`Work::Sync`].
    pub fn synced(&mut self, result: io::Result<()>, now: Now) {
        let reach = self.flusher.syncing.take().expect("a sync was asked for");
        match result {
            Ok(()) => self.flusher.reach(reach, now.instant),
            Err(cause) => self.fail("sync", Position(reach.0 - 1), &cause),
        }
    }

    pub(super) fn poll_index(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        if self.closing && !self.commit.is_writing() && !self.has_something_to_write() {
            self.end_span();
        }
        let oldest = self.unwritten.front().filter(|span| span.tip.end <= self.flusher.synced)?;
        if self.flusher.indexing || !self.flusher.index_retry.is_due(now) {
            return None;
        }
        self.flusher.indexing = true;
        Some(TaskKind::WriteIndex(Arc::clone(oldest)))
    }

    pub(super) fn index_written(&mut self, written: Result<IndexFile<D::File>>, now: Instant) {
        self.flusher.indexing = false;
        match written {
            Ok(index) => {
                self.indexes.push(index);
                self.state.release(self.unwritten.pop_front().expect("it was being written"));
                self.flusher.index_retry.succeeded();
            }
            Err(cause) => self.flusher.index_retry.failed(cause, now),
        }
    }

    /// Has the index file that starts at `start` rebuilt from the log.
    pub fn index_is_damaged(&mut self, start: Position) {
        if self.flusher.damaged.is_none() {
            let path = self.dir.index_path(start);
            tracing::warn!("{path:?} is damaged; rebuilding it from the log");
            self.flusher.damaged = Some(start);
        }
    }

    pub(super) fn poll_rebuild(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        let flusher = &mut self.flusher;
        let damaged = flusher.damaged?;
        if flusher.rebuilding || flusher.rebuild_after.is_some_and(|after| now < after) {
            return None;
        }
        let Ok(at) = self.indexes.binary_search_by_key(&damaged, |index| index.header.start) else {
            flusher.damaged = None;
            return None;
        };
        flusher.rebuilding = true;
        Some(TaskKind::RebuildIndex(self.source(at)))
    }

    pub(super) fn source(&self, index: usize) -> ReplaySource<D::File> {
        ReplaySource { indexes: self.indexes[..=index].to_vec(), segments: self.segments.clone() }
    }

    pub(super) fn index_rebuilt(&mut self, rebuilt: Option<Rebuilt<D::File>>, now: Instant) {
        let flusher = &mut self.flusher;
        (flusher.damaged, flusher.rebuilding) = (None, false);
        flusher.rebuild_after = rebuilt.is_none().then(|| now + REBUILD_PAUSE);
        let Some(Rebuilt { index: rebuilt, bounds }) = rebuilt else {
            return;
        };
        let same_span = |index: &&mut IndexFile<_>| index.header.start == rebuilt.header.start;
        if let Some(index) = self.indexes.iter_mut().find(same_span) {
            *index = rebuilt;
            self.state.queues.values_mut().for_each(|queue| queue.hint = None);
            self.raise_min_offsets(&bounds);
        }
    }
}
