//! Reading a log's frames in order, from disk. It blocks.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use rustix::io::Errno;

use crate::error::IoContext;
use crate::format::frame::{Frame, HEADER_BYTES, Header, MAGIC, Tip};
use crate::index::Checkpoint;
use crate::log_dir::LogDir;
use crate::segment::{self, Segment};
use crate::state::State;
use crate::{Damage, Disk, DiskFile, Position, Result};

const READ_BYTES: usize = 1 << 20;
/// The page cache fails a whole page for one bad sector.
const PAGE_BYTES: u64 = 4096;
/// A page that stays unreadable is given up, and a repair overwrites it.
const READ_ATTEMPTS: usize = 3;

pub(crate) struct Scanner<'a, D, F = <D as Disk>::File> {
    dir: &'a LogDir<D>,
    segments: &'a [Segment<F>],
    /// Bytes of one segment, from `window_start`.
    window: Vec<u8>,
    window_start: Position,
    /// Nothing is read from here on.
    end: Position,
    /// If present, the pages that gave EIO and were taken for zeros, by their starts.
    unreadable: Option<BTreeMap<Position, Position>>,
}

/// What lies beyond the last frame of an unbroken chain.
#[derive(Default)]
pub(crate) struct Leftovers {
    /// The ranges that are not all zeros.
    pub garbage: Vec<Range<Position>>,
    /// The first intact frame in the garbage.
    pub first_frame: Option<Position>,
    /// The highest position that any frame in the garbage knew to be synced.
    pub synced: Position,
}

/// One step of a replay.
pub(crate) struct Replayed {
    pub header: Header,
    /// The span that had to end before this frame, if any.
    pub checkpoint: Option<Checkpoint>,
}

impl<'a, D, F: DiskFile> Scanner<'a, D, F> {
    pub(crate) fn new(dir: &'a LogDir<D>, segments: &'a [Segment<F>]) -> Self {
        let (window_start, end) = (Position(0), Position::LIMIT);
        Self { dir, segments, window: Vec::new(), window_start, end, unreadable: None }
    }

    /// Keeps it from reading ahead into what is still being written.
    pub(crate) fn up_to(self, end: Position) -> Self {
        Self { end, ..self }
    }

    /// A scanner that bad sectors do not stop.
    pub(crate) fn tolerant(dir: &'a LogDir<D>, segments: &'a [Segment<F>]) -> Self {
        Self { unreadable: Some(BTreeMap::new()), ..Self::new(dir, segments) }
    }

    /// The ranges that could not be read, each within one segment.
    pub(crate) fn into_unreadable(self) -> Vec<Range<Position>> {
        let mut ranges: Vec<Range<Position>> = Vec::new();
        for (start, end) in self.unreadable.unwrap_or_default() {
            let starts_segment = self.segments.iter().any(|segment| segment.start == start);
            match ranges.last_mut().filter(|last| last.end == start && !starts_segment) {
                Some(last) => last.end = end,
                None => ranges.push(start..end),
            }
        }
        ranges
    }

    fn fill_window(&mut self, segment: &Segment<F>, offset: u64) -> io::Result<()> {
        let is_bad_sector = |read: &io::Result<()>| {
            read.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::IO))
        };
        let read = segment.file.read(&mut self.window, offset);
        let Some(unreadable) = self.unreadable.as_mut().filter(|_| is_bad_sector(&read)) else {
            return read;
        };
        let end = offset + self.window.len() as u64;
        for page in (offset - offset % PAGE_BYTES..end).step_by(PAGE_BYTES as usize) {
            let (from, to) = (page.max(offset), end.min(page + PAGE_BYTES));
            let part = &mut self.window[(from - offset) as usize..(to - offset) as usize];
            let start = segment.start + page;
            let attempts = if unreadable.contains_key(&start) { 0 } else { READ_ATTEMPTS };
            match (0..attempts).map(|_| segment.file.read(part, from)).find(|r| !is_bad_sector(r)) {
                Some(read) => read?,
                None => {
                    part.fill(0);
                    unreadable.insert(start, segment.end.min(start + PAGE_BYTES));
                }
            }
        }
        Ok(())
    }

    /// At least `len` bytes from `position`, unless its segment ends sooner.
    fn bytes(&mut self, position: Position, len: usize) -> Result<&[u8]> {
        let window_end = self.window_start + self.window.len() as u64;
        if position < self.window_start || position + len as u64 > window_end {
            let Some(segment) = segment::holding(self.segments, position) else {
                return Ok(&[]);
            };
            let (path, offset) = (segment.path(self.dir), position - segment.start);
            let size = segment.file.size().doing("read", &path)?.min(segment.len());
            let len = size.saturating_sub(offset).min((len + READ_BYTES) as u64);
            let len = len.min(self.end.0.saturating_sub(position.0));
            self.window.resize(len as usize, 0);
            self.window_start = position;
            let read = self.fill_window(segment, offset);
            read.inspect_err(|_| self.window.clear()).doing("read", &path)?;
        }
        Ok(&self.window[(position - self.window_start) as usize..])
    }

    /// The intact frame of this log that starts at `position`, if there is one.
    pub(crate) fn frame_at(&mut self, position: Position) -> Result<Option<Frame<'_>>> {
        let (log, salt) = (self.dir.id, self.dir.salt);
        let belongs =
            |(header, ..): &(Header, _, _)| header.log == log && header.position == position;
        let Some((_, len, _)) = Header::peek(self.bytes(position, HEADER_BYTES)?).filter(belongs)
        else {
            return Ok(None);
        };
        let frame = self.bytes(position, len)?.get(..len).map(Frame::trusted);
        Ok(frame.filter(|frame| frame.is_intact(salt)))
    }

    /// Views the frame that `frame_at` has just verified, without verifying it again.
    fn verified(&self, position: Position) -> Frame<'_> {
        Frame::trusted(&self.window[(position - self.window_start) as usize..])
    }

    /// The frame after `tip`: right behind it, or at the start of the next segment.
    pub(crate) fn frame_after(&mut self, tip: &Tip) -> Result<Option<Frame<'_>>> {
        let chained =
            |frame: Frame<'_>| tip.checksum.is_none_or(|known| known == frame.header.previous);
        if self.frame_at(tip.end)?.is_some_and(chained) {
            return Ok(Some(self.verified(tip.end)));
        }
        let Some(current) = segment::holding(self.segments, tip.end) else {
            return Ok(None);
        };
        let (mid_segment, next) = (current.start < tip.end, current.end);
        // With no checksum to link them, only clean zeros show that nothing is skipped.
        let may_skip = mid_segment
            && (tip.checksum.is_some() || self.leftovers(tip.end..next)?.garbage.is_empty());
        if may_skip && self.frame_at(next)?.is_some_and(chained) {
            return Ok(Some(self.verified(next)));
        }
        Ok(None)
    }

    /// Applies the next frame to `state`. A span ends with its segment, or when
    /// `span_ends` says so.
    pub(crate) fn replay(
        &mut self,
        state: &mut State,
        span_ends: impl FnOnce(&State) -> bool,
    ) -> Result<Option<Replayed>> {
        let (dir, segments) = (self.dir, self.segments);
        let Some(frame) = self.frame_after(&state.tip)? else {
            return Ok(None);
        };
        let position = frame.header.position;
        let segment = segment::holding(segments, position).expect("the frame was read from it");
        let ends = position == segment.start || span_ends(state);
        let checkpoint = if ends { state.checkpoint() } else { None };
        state.apply(&frame).map_err(|wrong| segment.damage(dir, position, wrong.0))?;
        Ok(Some(Replayed { header: frame.header, checkpoint }))
    }

    /// Looks through everything written in `within`.
    pub(crate) fn leftovers(&mut self, within: Range<Position>) -> Result<Leftovers> {
        let mut leftovers = Leftovers::default();
        let mut position = within.start;
        for range in self.written(within)? {
            // In a sparse copy, a frame can reach across a hole.
            position = position.max(range.start);
            while position < range.end {
                position = self.scan_step(position..range.end, &mut leftovers)?;
            }
        }
        Ok(leftovers)
    }

    /// The first intact frame from `from` on, chained or not.
    pub(crate) fn first_frame(&mut self, from: Position) -> Result<Option<Position>> {
        let mut leftovers = Leftovers::default();
        for range in self.written(from..Position::LIMIT)? {
            let mut position = range.start;
            while position < range.end && leftovers.first_frame.is_none() {
                position = self.scan_step(position..range.end, &mut leftovers)?;
            }
        }
        Ok(leftovers.first_frame)
    }

    /// The written ranges, found all at once because reading ahead makes empty space look written.
    fn written(&self, within: Range<Position>) -> Result<Vec<Range<Position>>> {
        let mut ranges = Vec::new();
        for segment in self.segments.iter().filter(|s| s.end > within.start && s.start < within.end)
        {
            let from = within.start.max(segment.start) - segment.start;
            let found = segment.file.written_ranges(from).doing("read", &segment.path(self.dir))?;
            let end = within.end.min(segment.end);
            ranges.extend(
                found.iter().map(|r| segment.start + r.start..end.min(segment.start + r.end)),
            );
        }
        Ok(ranges)
    }

    /// Examines the start of `range`, and returns how far that got.
    fn scan_step(&mut self, range: Range<Position>, into: &mut Leftovers) -> Result<Position> {
        let found = self.frame_at(range.start)?.map(|frame| (frame.header.synced, frame.end()));
        let (used, examined) = if let Some((synced, end)) = found {
            into.first_frame.get_or_insert(range.start);
            into.synced = into.synced.max(synced);
            (end - range.start, end - range.start)
        } else {
            let bytes = self.bytes(range.start, 1)?;
            let bytes = &bytes[..bytes.len().min((range.end - range.start) as usize)];
            let Some(rest) = bytes.get(1..) else {
                return Ok(range.end);
            };
            let examined = memchr::memchr(MAGIC[0], rest).map_or(bytes.len(), |at| at + 1);
            let used = bytes[..examined].iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1);
            (used as u64, examined as u64)
        };
        if used > 0 {
            let end = range.start + used;
            let segment_start = segment::holding(self.segments, range.start).map(|s| s.start);
            match into.garbage.last_mut() {
                Some(last)
                    if Some(last.start) >= segment_start
                        && range.start - last.end < READ_BYTES as u64 =>
                {
                    last.end = end;
                }
                _ => into.garbage.push(range.start..end),
            }
        }
        Ok(range.start + examined)
    }

    /// Says where the chain broke, given that it should have gone on after `tip`.
    pub(crate) fn damage_after(&self, tip: &Tip, leftovers: &Leftovers) -> Damage {
        let first_garbage = leftovers.garbage.first().map(|garbage| garbage.start);
        let suspect = first_garbage.and_then(|at| segment::holding(self.segments, at));
        let what = "a frame that had been synced is unreadable";
        match suspect.or(segment::holding(self.segments, tip.end)) {
            Some(segment) => segment.damage(self.dir, tip.end.max(segment.start), what),
            None => segment::missing(self.dir, tip.end, leftovers.synced.max(tip.end)),
        }
    }
}
