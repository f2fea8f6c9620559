//! Where the next frame goes: the segment being written, and a spare made ahead.
//!
//! Segments start small and grow, so a quiet log takes little disk. While there
//! is no spare, the end of the last segment is kept in reserve: on a full disk,
//! offsets can still be committed, and a trim can still be written to free space.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::{Log, Retry};
use crate::format::frame::{HEADER_BYTES, MAX_FRAME_BYTES, RUN_HEADER_BYTES};
use crate::segment::Segment;
use crate::task::TaskKind;
use crate::{AppendError, Disk, Position, Result};

const GROWTH: u64 = 4;
/// A frame that needs the spare waits for one such piece at most.
const PRE_ZERO_PIECE_BYTES: u64 = 1 << 20;
const LEAST_RESERVE_BYTES: u64 = 256 << 10;

/// What a write is for. Each may go further into the reserve than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    Messages,
    Offsets,
    /// Moving held messages out of a trim's way.
    Moves,
    Trim,
}

pub(super) struct Allocation<F> {
    spare: Option<Segment<F>>,
    creating: bool,
    /// Zeros are being written into the spare, so no frame may be.
    is_zeroing: bool,
    /// How much of the spare has been pre-zeroed.
    zeroed: u64,
    /// A frame is waiting for the spare.
    pub needed: bool,
    /// The least size of the spare. A message may have been held since segments were larger.
    least_len: u64,
    /// Retention wants the segment being written to end.
    pub roll_wanted: bool,
    /// The segment that a copy's source has next.
    source_segment: Option<Range<Position>>,
    /// How much more of the disk the log should take: see [`Log::set_room_to_grow`].
    room_to_grow: u64,
    pub retry: Retry,
}

impl<F> Default for Allocation<F> {
    fn default() -> Self {
        let retry = Retry::default();
        Self {
            spare: None,
            creating: false,
            is_zeroing: false,
            zeroed: 0,
            needed: false,
            least_len: 0,
            roll_wanted: false,
            source_segment: None,
            room_to_grow: u64::MAX,
            retry,
        }
    }
}

impl<F> Allocation<F> {
    pub(super) fn spare(&self) -> Option<&Segment<F>> {
        self.spare.as_ref()
    }

    pub(super) fn has_usable_spare(&self) -> bool {
        self.spare.is_some() && !self.is_zeroing
    }

    /// Why a frame that is waiting for the spare cannot have one.
    pub(super) fn error(&self) -> Option<&AppendError> {
        self.retry.cause.as_ref().filter(|_| self.needed)
    }
}

impl<D: Disk, W> Log<D, W> {
    /// Where the next frame starts.
    pub(super) fn head(&self) -> Position {
        self.segments.last().map_or(self.state.tip.end, |last| last.start.max(self.state.tip.end))
    }

    /// The most that fits in the smallest segment beside the largest reserve.
    pub(super) fn largest_append(&self) -> usize {
        let usable = (self.dir.options.smallest_segment / 4 * 3) as usize;
        usable.min(MAX_FRAME_BYTES) - HEADER_BYTES - RUN_HEADER_BYTES
    }

    /// How many bytes a write of this priority may add at the head.
    pub(super) fn room(&self, priority: Priority) -> usize {
        let Some(segment) = self.segments.last() else {
            return 0;
        };
        let reserve = LEAST_RESERVE_BYTES + 4 * self.state.metadata_bytes() as u64;
        let reserve = reserve.min(segment.len() / 4);
        let off_limits = match priority {
            _ if self.space.spare.is_some() => 0,
            Priority::Messages => reserve,
            Priority::Offsets => reserve / 2,
            Priority::Moves => reserve / 4,
            Priority::Trim => 0,
        };
        (segment.end - self.head()).saturating_sub(off_limits) as usize
    }

    /// Says how much more of its disk the log should take, until it is told again. Past that
    /// timers wait, and a segment is made only when something else needs it, at the least size.
    pub fn set_room_to_grow(&mut self, bytes: u64) {
        self.space.room_to_grow = bytes;
    }

    fn may_grow(&self) -> bool {
        self.space.room_to_grow >= self.dir.options.smallest_segment
    }

    /// Whether so many bytes of timers can be delivered without filling the disk.
    pub(super) fn can_afford(&self, bytes: usize) -> bool {
        let Allocation { spare, creating, .. } = &self.space;
        let fits = HEADER_BYTES + 2 * RUN_HEADER_BYTES + bytes <= self.room(Priority::Messages);
        fits || spare.is_some() || *creating || self.may_grow()
    }

    /// Moves on to the spare if need be. False if the frame has to wait for one.
    pub(super) fn make_room(&mut self, bytes: usize, priority: Priority) -> bool {
        let (lacks_room, least_len) = (self.room(priority) < bytes, (bytes as u64).div_ceil(3) * 4);
        let is_wanted = lacks_room || self.space.roll_wanted;
        if is_wanted && self.space.spare().is_some_and(|spare| spare.len() >= least_len) {
            if self.space.has_usable_spare() {
                self.move_to_spare();
            }
        } else if lacks_room {
            // A spare that is too small is made again: a replay stops at an empty segment.
            self.space.spare = None;
            self.space.least_len = self.space.least_len.max(least_len);
        }
        self.space.needed = self.room(priority) < bytes;
        if let Some(cause) = self.space.error().cloned() {
            self.refuse_staged(&cause);
        }
        !self.space.needed
    }

    pub(super) fn move_to_spare(&mut self) {
        self.end_span();
        self.segments.extend(self.space.spare.take());
        (self.space.roll_wanted, self.space.source_segment) = (false, None);
    }

    /// Whether a copy has this as its next segment. If it could be that, it is made.
    pub fn has_spare(&mut self, segment: &Range<Position>) -> bool {
        let start = self.segments.last().map_or(self.state.tip.end, |last| last.end);
        let is_next =
            segment.start == start && start < segment.end && segment.end < Position::LIMIT;
        if !(is_next && self.is_copy()) {
            return false;
        }
        self.space.spare.take_if(|spare| spare.end != segment.end);
        self.space.source_segment = Some(segment.clone());
        self.space.has_usable_spare()
    }

    pub(super) fn poll_allocation(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        let space = &self.space;
        if space.spare.is_some() || space.creating || !space.retry.is_due(now) {
            return None;
        }
        if self.is_copy() {
            let Range { start, end } = space.source_segment.clone().filter(|_| !self.closing)?;
            self.space.creating = true;
            return Some(TaskKind::CreateSegment { start, len: end - start });
        }
        let head = self.head();
        let (start, used, len) = match self.segments.last() {
            Some(last) => (last.end, head - last.start, last.len()),
            None => (head, 0, 0),
        };
        // Pre-zeroing takes about as long as filling.
        let lead = if self.tuning.pre_zeroes_segments { len / 16 } else { len / 2 };
        let is_time = used > lead && self.write_block.is_none() && self.may_grow() && !self.closing;
        if !(space.needed || space.roll_wanted || is_time) {
            return None;
        }
        let options = &self.dir.options;
        // After a failure, the disk may still have room for a small one.
        let wanted = match space.retry.cause {
            Some(_) => 0,
            None if space.roll_wanted => used.next_power_of_two(),
            None => len * GROWTH,
        };
        self.space.creating = true;
        // The rest is for other logs and other programs, which may be faster than the next look.
        let affordable = (self.space.room_to_grow / 2) & !(PRE_ZERO_PIECE_BYTES - 1);
        let len = wanted.min(affordable).clamp(options.smallest_segment, options.largest_segment);
        let len = len.max(std::mem::take(&mut self.space.least_len));
        self.space.room_to_grow = self.space.room_to_grow.saturating_sub(len);
        Some(TaskKind::CreateSegment { start, len })
    }

    pub(super) fn poll_pre_zero(&mut self) -> Option<TaskKind<D::File>> {
        let space = &mut self.space;
        let is_wanted = self.tuning.pre_zeroes_segments && !self.closing;
        if !is_wanted || space.is_zeroing || space.needed || space.roll_wanted {
            return None;
        }
        let spare = space.spare.as_ref().filter(|spare| space.zeroed < spare.len())?;
        let piece = space.zeroed..spare.len().min(space.zeroed + PRE_ZERO_PIECE_BYTES);
        (space.is_zeroing, space.zeroed) = (true, piece.end);
        Some(TaskKind::PreZero(Arc::clone(&spare.file), piece))
    }

    /// The spare holds nothing yet, so after a failure it is as good as one that was not zeroed.
    pub(super) fn piece_zeroed(&mut self, zeroed: std::io::Result<()>) {
        self.space.is_zeroing = false;
        if let Err(cause) = zeroed {
            tracing::warn!("cannot pre-zero the next segment of log {}: {cause}", self.dir.id);
            self.space.zeroed = u64::MAX;
        }
    }

    pub(super) fn segment_created(&mut self, created: Result<Segment<D::File>>, now: Instant) {
        self.space.creating = false;
        match created {
            Ok(spare) => {
                self.space.spare = Some(spare);
                (self.space.needed, self.space.zeroed) = (false, 0);
                self.space.retry.succeeded();
            }
            Err(cause) => self.space.retry.failed(cause, now),
        }
    }
}
