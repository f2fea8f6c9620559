//! Deleting a log's oldest segments without forgetting anything that is live.
//!
//! The log finds each queue's new first offset, moves the messages that it still holds, states
//! again the metadata that those segments may hold, and ends that with a trim. Segments go only
//! below a trim that is synced, and confirmed if replicas must. A long trim goes in stages, each of
//! which moves from one segment at most, so that it gives space back before it takes more.

use std::ops::Range;
use std::time::Instant;

use super::restatement::Restatement;
use super::{Log, Retry};
use crate::bounds::QueueBounds;
use crate::format::metadata::Metadata;
use crate::index::TimeRange;
use crate::segment::SegmentSummary;
use crate::task::TaskKind;
use crate::{Disk, GroupId, Position, QueueId, QueueOffset, Result, TimerId, segment};

/// A frame restates this share of the smallest segment, which is 128 KiB by default.
const PIECES_IN_SEGMENT: u64 = 128;

/// Messages that were deleted before a group had read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LostMessages {
    pub queue: QueueId,
    pub group: GroupId,
    pub count: u64,
}

/// What retention needs to know of a span, or of all spans in a segment.
#[derive(Clone, Copy, Default)]
struct Contents {
    stored: TimeRange,
    has_messages: bool,
    due: TimeRange,
    held: u64,
    index_bytes: u64,
}

impl Contents {
    fn add(&mut self, other: Self) {
        (self.stored, self.due) = (self.stored.union(other.stored), self.due.union(other.due));
        self.has_messages |= other.has_messages;
        self.held += other.held;
        self.index_bytes += other.index_bytes;
    }
}

#[derive(Default)]
enum Step {
    #[default]
    Idle,
    Wanted,
    FindingMinOffsets,
    /// It has the bounds at the stage's end.
    Found(QueueBounds),
    /// Nothing is held below the stage's end any more.
    Moved(QueueBounds),
    Restating(Restatement),
    /// The trim itself is staged.
    Ending,
}

#[derive(Default)]
pub(super) struct Trim {
    step: Step,
    wanted: Position,
    /// Where the current stage ends.
    before: Position,
    /// Where the last whole restatement began. All live metadata is stated above this, so a
    /// trim below it need not state it again. It is not known after a start.
    restated_from: Position,
    /// The end of the frame with the last trim. Nothing is deleted until that is synced.
    pub written_to: Option<Position>,
    /// Segments below this are being deleted, and may have lost the spans that say where they end.
    pub released_to: Position,
    deleting: bool,
    pub retry: Retry,
    lost: Vec<LostMessages>,
}

impl Trim {
    pub(super) fn add_lost(&mut self, mut lost: Vec<LostMessages>) {
        self.lost.append(&mut lost);
    }
}

impl<D: Disk, W> Log<D, W> {
    /// The segments, oldest first. The last is being written, and cannot be deleted.
    pub fn summary(&self) -> Vec<SegmentSummary> {
        let pending = &self.state.pending;
        let on_disk = self.indexes.iter().map(|index| {
            let (header, timers) = (&index.header, index.header.timers);
            let last = TimerId { due: timers.last_due, origin: header.tip.end };
            let is_pending =
                timers.count > 0 && last > pending.watermarks.done_below(header.tip.end);
            let due =
                is_pending.then_some(TimeRange { first: timers.first_due, last: timers.last_due });
            let contents = Contents {
                stored: header.times,
                has_messages: header.entries > 0,
                due: due.unwrap_or_default(),
                held: self.timer_bytes_of(index).into(),
                index_bytes: header.file_size(),
            };
            (header.start, contents)
        });
        let in_memory = self.spans().map(|span| {
            let mut contents = Contents {
                stored: span.times,
                has_messages: !span.entries.is_empty(),
                ..Contents::default()
            };
            for timer in span.timers.iter().filter(|timer| pending.awaits(timer)) {
                contents.held += u64::from(timer.size);
                contents.due = contents.due.union(TimeRange::at(timer.id.due));
            }
            (span.start, contents)
        });
        let halves = pending.halves.values();
        let halves = halves.map(|half| {
            (half.position, Contents { held: half.size.into(), ..Contents::default() })
        });
        let mut totals = vec![Contents::default(); self.segments.len()];
        for (start, contents) in on_disk.chain(in_memory).chain(halves) {
            let at = self.segments.partition_point(|segment| segment.end <= start);
            totals.get_mut(at).into_iter().for_each(|total| total.add(contents));
        }
        let deleted_below = self.trim.wanted.max(self.state.trimmed);
        let ends =
            |times: TimeRange| (times.first <= times.last).then_some((times.first, times.last));
        let mut summary: Vec<_> = (self.segments.iter().zip(totals))
            .map(|(segment, total)| SegmentSummary {
                end: segment.end,
                bytes: segment.len() + total.index_bytes,
                stored: ends(total.stored),
                has_messages: total.has_messages,
                due: ends(total.due),
                held: total.held,
                is_being_deleted: segment.end <= deleted_below,
            })
            .collect();
        if let (Some(last), Some(spare)) = (summary.last_mut(), self.space.spare()) {
            last.bytes += spare.len();
        }
        summary
    }

    /// Ends the segment being written, so that it can expire in its turn.
    pub fn roll(&mut self, segment_end: Position) {
        self.space.roll_wanted |= self.segments.last().is_some_and(|last| last.end == segment_end);
    }

    /// Deletes the segments below `before`, which must be the start of one.
    pub fn trim(&mut self, before: Position) {
        if self.segments.iter().any(|segment| segment.start == before) {
            self.trim.wanted = self.trim.wanted.max(before);
        }
    }

    /// A stage may move items out of the oldest segment alone. So it ends at the next segment
    /// that may hold any, or else where the trim ends.
    fn end_of_stage(&self) -> Position {
        let held = (self.indexes_with_timers().map(|index| index.header.start))
            .chain(self.timers_in_memory().map(|timer| timer.position))
            .chain(self.state.pending.halves.values().map(|half| half.position));
        let oldest = self.segments.iter().find(|segment| segment.end > self.state.trimmed);
        let next = held.filter(|&at| oldest.is_some_and(|oldest| at >= oldest.end)).min();
        let next = next.and_then(|at| segment::holding(&self.segments, at));
        next.map_or(self.trim.wanted, |next| next.start.min(self.trim.wanted))
    }

    /// What trims have taken from consumer groups since the last call.
    pub fn take_lost(&mut self) -> Vec<LostMessages> {
        std::mem::take(&mut self.trim.lost)
    }

    pub(super) fn poll_trim(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        if self.closing {
            return None;
        }
        self.poll_min_offsets().or_else(|| self.poll_deletion(now))
    }

    fn poll_min_offsets(&mut self) -> Option<TaskKind<D::File>> {
        if !matches!(self.trim.step, Step::Wanted) {
            return None;
        }
        let before = self.trim.before;
        let last = self.indexes.iter().rposition(|index| index.header.tip.end <= before)?;
        self.trim.step = Step::FindingMinOffsets;
        Some(TaskKind::FindMinOffsets(self.source(last)))
    }

    pub(super) fn min_offsets_found(&mut self, min_offsets: Result<QueueBounds>) {
        match min_offsets {
            Ok(min_offsets) => self.trim.step = self.check_archived(min_offsets),
            Err(cause) => {
                (self.trim.step, self.trim.wanted) = (Step::Idle, Position(0));
                tracing::error!("cannot delete old segments: {cause}");
            }
        }
    }

    /// Gives the trim up if it would leave a hole in a queue.
    fn check_archived(&mut self, min_offsets: QueueBounds) -> Step {
        let Some(queue) = self.queue_not_archived_to(&min_offsets) else {
            return Step::Found(min_offsets);
        };
        tracing::warn!(
            "log {} keeps its segments until queue {} is archived",
            self.dir.id,
            queue.0
        );
        self.trim.wanted = Position(0);
        Step::Idle
    }

    /// Takes the steps of a trim that need no task.
    pub(super) fn advance_trim(&mut self) {
        if matches!(self.trim.step, Step::Idle) && self.trim.wanted > self.state.trimmed {
            let before = self.end_of_stage();
            // The last span to go knows each queue's next offset, in memory or on disk.
            self.trim.step = match self.unwritten.iter().rfind(|span| span.tip.end <= before) {
                Some(last) => self.check_archived(last.snapshot.bounds.clone()),
                None => Step::Wanted,
            };
            self.trim.before = before;
        }
        if matches!(self.trim.step, Step::Found(_))
            && self.move_held_below(self.trim.before)
            && let Step::Found(min_offsets) = std::mem::take(&mut self.trim.step)
        {
            self.trim.step = Step::Moved(min_offsets);
        }
    }

    /// Prepares the next frame. All earlier ones must have been applied.
    pub(super) fn stage_restatement(&mut self) {
        self.refuse_dropped();
        self.advance_trim();
        // A trim that is left unfinished has deleted nothing.
        if self.closing || !self.staging.restated.is_empty() {
            return;
        }
        let mut restatement = match std::mem::take(&mut self.trim.step) {
            Step::Moved(at_trim) => {
                let is_whole = self.trim.before > self.trim.restated_from;
                if is_whole {
                    self.trim.restated_from = self.state.tip.end;
                }
                Restatement::new(self.trim.before, at_trim, is_whole)
            }
            Step::Restating(restatement) => restatement,
            other => return self.trim.step = other,
        };
        let bytes = (self.dir.options.smallest_segment / PIECES_IN_SEGMENT) as usize;
        let bytes = bytes.min(self.tuning.frame_bytes / 2);
        let (mut piece, mut lost) = (std::mem::take(&mut self.staging.restated), Vec::new());
        let passed = |queue, group, deleted: Range<QueueOffset>| {
            let is_kept = self.archived_range(queue).is_some();
            let read_to = self.committed_offset(queue, group).filter(|_| !is_kept);
            let read_to = read_to.unwrap_or(deleted.end);
            let count = deleted.end.saturating_distance_from(read_to.max(deleted.start));
            lost.extend((count > 0).then_some(LostMessages { queue, group, count }));
        };
        let has_ended = restatement.add_piece(&self.state, bytes, &mut piece, passed);
        if piece.is_empty() {
            // A record with no effect, since trims only rise, so that the next piece gets a turn.
            piece.push_back(Metadata::Trim { before: Position(0) });
        }
        self.staging.restated = piece;
        self.trim.add_lost(lost);
        self.trim.step = if has_ended { Step::Ending } else { Step::Restating(restatement) };
    }

    /// Makes queues begin where a rebuilt index has them begin.
    pub(super) fn raise_min_offsets(&mut self, bounds: &QueueBounds) {
        let raised = bounds.iter().filter(|&(queue, it)| self.state.raise_min(queue, it.min));
        // No frame says so, and a trim must not leave that out for the replicas.
        if raised.count() > 0 {
            self.trim.restated_from = Position(0);
            if let Step::Restating(restatement) = &mut self.trim.step {
                restatement.is_whole = true;
            }
        }
    }

    pub(super) fn trim_written(&mut self) {
        if matches!(self.trim.step, Step::Ending) && self.state.trimmed >= self.trim.before {
            (self.trim.step, self.trim.written_to) = (Step::Idle, Some(self.state.tip.end));
            self.staging.restated.shrink_to_fit();
        }
    }

    fn poll_deletion(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        let oldest = self.segments.first().filter(|oldest| oldest.end <= self.state.trimmed)?;
        let durable = self.trim.written_to <= Some(self.flusher.synced);
        let is_final = self.unconfirmed.has_confirmed(self.trim.written_to.unwrap_or_default());
        if self.trim.deleting || !(durable && is_final) || !self.trim.retry.is_due(now) {
            return None;
        }
        // On a full disk its index could not be written until it has gone.
        while self.unwritten.front().is_some_and(|span| span.tip.end <= oldest.end) {
            if self.flusher.indexing {
                return None;
            }
            self.trim.released_to = oldest.end;
            self.state.release(self.unwritten.pop_front().expect("it has a front"));
        }
        let count = self.indexes.partition_point(|index| index.header.start < oldest.end);
        self.trim.deleting = true;
        Some(TaskKind::Delete { segment: oldest.clone(), indexes: self.indexes[..count].to_vec() })
    }

    /// Segments go one at a time and oldest first, so that the files never have a hole.
    pub(super) fn segment_deleted(&mut self, deleted: Result<()>, now: Instant) {
        self.trim.deleting = false;
        if let Err(cause) = deleted {
            return self.trim.retry.failed(cause, now);
        }
        self.trim.retry.succeeded();
        let segment = self.segments.remove(0);
        self.indexes.retain(|index| index.header.start >= segment.end);
    }
}
