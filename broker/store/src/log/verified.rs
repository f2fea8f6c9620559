//! Which frames may be served without verifying them again.
//!
//! A frame is trusted for a while after it is written or verified, as long as it stays in the page
//! cache. So consumers that are a little behind cost nothing, a backlog one pass however many read
//! it, and what comes from the disk is always verified.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Log;
use crate::index::{Located, TimeRange};
use crate::ranges::Ranges;
use crate::segment::{self, Segment};
use crate::verify::{Frames, Uncached};
use crate::{Disk, Miss, Now, Position};

/// Another program can bring evicted pages back unnoticed, so trust must not last.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
const MAX_RANGES: usize = 4096;
/// Going on from a frame that is this near costs less than looking for a nearer one.
const NEAR_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Verified {
    ranges: Ranges,
    /// When `ranges` is forgotten.
    until: Option<Instant>,
    /// No frame below this is fresh: it is from before the start, or has left the page cache.
    fresh_from: Position,
    /// How much has been verified since the start.
    total_bytes: u64,
    buffer: Vec<u8>,
}

impl Verified {
    pub(super) fn after(end: Position) -> Self {
        Self { fresh_from: end, ..Self::default() }
    }

    pub(super) fn add(&mut self, frames: Range<Position>, now: Instant) {
        if self.ranges.len() >= MAX_RANGES {
            self.until = None;
        }
        self.expire(now);
        self.until.get_or_insert(now + TRUSTED_FOR);
        self.total_bytes += frames.end - frames.start;
        self.ranges.insert(frames);
    }

    pub(super) fn distrust_below(&mut self, end: Position) {
        self.fresh_from = self.fresh_from.max(end);
    }

    pub(super) fn remove(&mut self, range: Range<Position>) {
        self.distrust_below(range.end);
        self.ranges.remove(range);
    }

    fn expire(&mut self, now: Instant) {
        if self.until.is_none_or(|until| until <= now) {
            (self.ranges, self.until) = (Ranges::default(), None);
        }
    }
}

impl<D: Disk, W> Log<D, W> {
    /// How much has been verified for readers since the start.
    pub fn verified_bytes(&self) -> u64 {
        self.verified.total_bytes
    }

    /// Whether this process has lately written the message to the page cache, or has it in the tail.
    #[inline]
    pub(super) fn is_fresh(&self, at: &Located, now: Now) -> bool {
        at.position >= self.verified.fresh_from
            && u128::from(now.unix_millis.abs_diff(at.unix_millis)) <= TRUSTED_FOR.as_millis()
            || self.tail.holds(at.position)
    }

    /// Makes sure that the message is in a verified frame, and returns what is verified around it.
    pub(super) fn verify(
        &mut self,
        at: &Located,
        now: Instant,
    ) -> Result<Range<Position>, Miss<D::File>> {
        let (position, end) = (at.position, at.position + u64::from(at.size));
        self.verified.expire(now);
        if let Some(verified) = self.verified.ranges.holding(position).filter(|it| end <= it.end) {
            return Ok(verified);
        }
        if let Some(frames) = self.damage_at(position) {
            return Err(Miss::Damaged(Arc::clone(frames)));
        }
        let frames = self.frames_around(position).ok_or(Miss::Rebuilding)?;
        let is_near = |start: &Position| *start <= position && position - *start <= NEAR_BYTES;
        let missed = (self.misses.last())
            .filter(|it| it.contains(&position) || is_near(&it.start))
            .filter(|it| frames.range.start <= it.start && it.end <= frames.range.end);
        if let Some(missed) = missed.clone().filter(|it| !frames.has_cached(it.end)) {
            return Err(self.cold(frames.segment, missed));
        }
        let known = self.verified.ranges.before(position).map(|verified| verified.end);
        let start = known.max(missed.map(|it| it.start)).unwrap_or_default();
        let start = Some(start.max(frames.range.start)).filter(is_near);
        let mut found = frames.verify_cached(start, position, &mut self.verified.buffer);
        if start.is_some() && matches!(found, Ok(None)) {
            // That may be no frame's start, or there may be damage between the two.
            found = frames.verify_cached(None, position, &mut self.verified.buffer);
        }
        match found {
            Ok(Some(intact)) => {
                self.verified.add(intact.clone(), now);
                Ok(intact)
            }
            Ok(None) => {
                self.suspect(position);
                Err(Miss::Rebuilding)
            }
            Err(Uncached(range)) => Err(self.cold(frames.segment, range)),
        }
    }

    /// Takes note of frames that the caller is to read from the disk.
    fn cold(&mut self, segment: Segment<D::File>, range: Range<Position>) -> Miss<D::File> {
        let (offset, len) = (range.start - segment.start, (range.end - range.start) as usize);
        self.will_read_from_disk(&segment.file, offset);
        self.misses.record(range, segment.end.min(self.state.tip.end));
        Miss::Cold { file: segment.file, offset, len, index: None }
    }

    /// Call it before reading bytes of a segment that are not cached. The kernel may then read
    /// ahead to the end of the file, so nothing from there on is trusted any more.
    pub fn will_read_from_disk(&mut self, file: &Arc<D::File>, offset: u64) {
        if let Some(&Segment { start, end, .. }) = self.segment_of(file) {
            let page_start = offset - offset % rustix::param::page_size() as u64;
            self.verified.remove(start + page_start..end.min(self.state.tip.end));
        }
    }

    pub(super) fn segment_of(&self, file: &Arc<D::File>) -> Option<&Segment<D::File>> {
        self.segments.iter().find(|segment| Arc::ptr_eq(&segment.file, file))
    }

    /// The positions and the store times of the span that holds `position`.
    pub(super) fn span_at(&self, position: Position) -> Option<(Range<Position>, TimeRange)> {
        let open = (!self.state.span.is_empty()).then_some((&self.state.span, self.state.tip.end));
        let ended = self.unwritten.iter().map(|checkpoint| (&checkpoint.span, checkpoint.tip.end));
        let in_memory = ended.chain(open).map(|(span, end)| (span.start..end, span.times));
        let on_disk =
            self.index_at(position).map(|it| (it.header.start..it.header.tip.end, it.header.times));
        in_memory.chain(on_disk).find(|(range, _)| range.contains(&position))
    }

    pub(super) fn frames_of_span(&self, position: Position) -> Option<Frames<D::File>> {
        let segment = segment::holding(&self.segments, position)?.clone();
        let (range, _) = self.span_at(position)?;
        Some(Frames { segment, range, log: self.dir.id, salt: self.dir.salt })
    }

    /// The frames of the span that holds `position`, up to the nearest known damage on either side.
    pub(super) fn frames_around(&self, position: Position) -> Option<Frames<D::File>> {
        let frames = self.frames_of_span(position)?;
        Some(Frames { range: self.between_damage(frames.range.clone(), position), ..frames })
    }
}
