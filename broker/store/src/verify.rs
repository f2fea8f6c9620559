//! Finding the frame around a position, and verifying its checksum.
//!
//! An index says where a record is, and not where its frame starts. The quick way to that is to
//! look back for a header. A body can imitate one, so if that fails, only a walk from the start
//! of the span tells whether there is damage.

use std::convert::Infallible;
use std::io;
use std::ops::Range;

use crc_fast::{CrcAlgorithm, Digest};
use memchr::memmem;

use crate::format::Salt;
use crate::format::frame::{Frame, HEADER_BYTES, Header, MAGIC, MAX_FRAME_BYTES, UNCHECKED_BYTES};
use crate::index::IndexFile;
use crate::segment::Segment;
use crate::{DiskFile, LogId, Position, QueueId};

/// A window fits in a core's cache, so the checksum finds there what the read has copied.
const WINDOW_BYTES: u64 = 128 << 10;
const PAGE_BYTES: u64 = 4096;
/// Stands for the bytes of a bad sector. Zeros could be what it held.
const UNREADABLE: u8 = 0xDB;

/// Whole frames, back to back in one segment.
pub(crate) struct Frames<F> {
    pub segment: Segment<F>,
    pub range: Range<Position>,
    pub log: LogId,
    pub salt: Salt,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Intact(Range<Position>),
    /// From the end of one intact frame to the start of the next.
    Damaged(Range<Position>),
}

/// The bytes that are needed next are not in the page cache.
pub(crate) struct Uncached(pub Range<Position>);

/// Reads a window at a time. `read` fills a buffer from an offset in the segment.
struct Reader<'a, F, R> {
    frames: &'a Frames<F>,
    read: R,
    buffer: &'a mut Vec<u8>,
    window: Range<Position>,
    /// What the step under way is likely to read, in all.
    wanted: Range<Position>,
}

impl<'a, F, E, R: FnMut(&mut [u8], u64) -> Result<(), E>> Reader<'a, F, R> {
    fn new(frames: &'a Frames<F>, buffer: &'a mut Vec<u8>, read: R) -> Self {
        buffer.resize(WINDOW_BYTES as usize, 0);
        let none = frames.range.start..frames.range.start;
        Self { frames, read, buffer, window: none.clone(), wanted: none }
    }

    /// The bytes from `at`: `least` or more, unless the frames end before.
    fn bytes(&mut self, at: Position, least: u64) -> Result<&[u8], E> {
        self.bytes_before(self.frames.range.end, at, least)
    }

    /// As [`Self::bytes`], but it reads nothing from `end` on.
    fn bytes_before(&mut self, end: Position, at: Position, least: u64) -> Result<&[u8], E> {
        if at < self.window.start || end.min(at + least) > self.window.end {
            let window = at..end.min(at + WINDOW_BYTES);
            self.wanted = self.wanted.start.min(at)..self.wanted.end.max(window.end);
            self.window = at..at;
            (self.read)(
                &mut self.buffer[..(window.end - at) as usize],
                at - self.frames.segment.start,
            )?;
            self.window = window;
        }
        let start = self.window.start;
        Ok(&self.buffer[(at - start) as usize..(self.window.end - start) as usize])
    }

    /// The end and the checksum of the frame whose header is at `at`. Nothing is verified yet.
    fn header_at(&mut self, at: Position) -> Result<Option<(Position, u32)>, E> {
        let frames = self.frames;
        Ok(frames.header(self.bytes(at, HEADER_BYTES as u64)?, at))
    }

    /// The end of the frame at `at`, if that is intact.
    fn intact_frame(&mut self, at: Position) -> Result<Option<Position>, E> {
        self.wanted = at..at;
        let Some((end, checksum)) = self.header_at(at)? else {
            return Ok(None);
        };
        self.wanted.end = self.wanted.end.max(end);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let mut next = at + UNCHECKED_BYTES as u64;
        while next < end {
            // A miss beyond a long frame would waste all the work on it.
            let stop = if end - at > WINDOW_BYTES { end } else { self.frames.range.end };
            let bytes = self.bytes_before(stop, next, 1)?;
            let bytes = &bytes[..bytes.len().min((end - next) as usize)];
            digest.update(bytes);
            next += bytes.len() as u64;
        }
        Ok((digest.finalize() as u32 ^ self.frames.salt.0 == checksum).then_some(end))
    }

    /// The nearest header at or before `position`.
    fn header_before(&mut self, position: Position) -> Result<Option<Position>, E> {
        let frames = self.frames;
        let back = |from: Position, bytes: u64| {
            Position(from.0.saturating_sub(bytes)).max(frames.range.start)
        };
        let (floor, mut end) = (back(position, MAX_FRAME_BYTES as u64), position + 1);
        // Most frames are short, and the rest of the window then has the frame itself.
        let mut step = PAGE_BYTES;
        while end > floor {
            let start = back(end, step);
            self.wanted = back(start, position - start)..end;
            let len = (end - start) as usize;
            let bytes = self.bytes(start, (len + HEADER_BYTES) as u64)?;
            let searched = &bytes[..bytes.len().min(len + MAGIC.len() - 1)];
            let is_header = |&at: &usize| frames.header(&bytes[at..], start + at as u64).is_some();
            if let Some(at) = memmem::find_iter(searched, &MAGIC).filter(is_header).last() {
                return Ok(Some(start + at as u64));
            }
            (end, step) = (start, WINDOW_BYTES - HEADER_BYTES as u64);
        }
        Ok(None)
    }

    /// Intact frames from `start` that reach past `position`, and those that the window has
    /// beyond. Without `start`, the frame is looked for.
    fn verify(
        &mut self,
        start: Option<Position>,
        position: Position,
    ) -> Result<Option<Range<Position>>, E> {
        let start = if start.is_some() { start } else { self.header_before(position)? };
        let Some(start) = start else {
            return Ok(None);
        };
        let mut end = start;
        while end <= position || self.has_whole_frame(end) {
            match self.intact_frame(end)? {
                Some(next) => end = next,
                None => break,
            }
        }
        Ok((end > position).then_some(start..end))
    }

    fn has_whole_frame(&self, at: Position) -> bool {
        let Range { start, end } = self.window;
        let rest = || &self.buffer[(at - start) as usize..(end - start) as usize];
        (start..end).contains(&at) && self.frames.header(rest(), at).is_some_and(|it| it.0 <= end)
    }

    /// The first intact frame from `from` on, or else the end of the frames.
    fn next_intact_frame(&mut self, mut from: Position) -> Result<Position, E> {
        while from + HEADER_BYTES as u64 <= self.frames.range.end {
            let bytes = self.bytes(from, HEADER_BYTES as u64)?;
            from = match memmem::find(bytes, &MAGIC).map(|at| from + at as u64) {
                None => from + (bytes.len() - MAGIC.len() + 1) as u64,
                Some(at) if self.intact_frame(at)?.is_some() => return Ok(at),
                Some(at) => at + 1,
            };
        }
        Ok(self.frames.range.end)
    }

    fn walk_to(&mut self, position: Position) -> Result<Verdict, E> {
        let mut start = self.frames.range.start;
        loop {
            let (end, verdict): (_, fn(_) -> _) = match self.intact_frame(start)? {
                Some(end) => (end, Verdict::Intact),
                None => (self.next_intact_frame(start + 1)?, Verdict::Damaged),
            };
            if end > position || end == self.frames.range.end {
                return Ok(verdict(start..end));
            }
            start = end;
        }
    }
}

impl<F> Frames<F> {
    fn header(&self, bytes: &[u8], at: Position) -> Option<(Position, u32)> {
        let (header, len, checksum) = Header::peek(bytes)?;
        let end = at + len as u64;
        // A gap frame stands for damage, so no record in one is intact.
        let belongs = (header.log, header.position) == (self.log, at) && !header.gap;
        (belongs && end <= self.range.end).then_some((end, checksum))
    }
}

impl<F: DiskFile> Frames<F> {
    /// The intact frames around `position`, found the quick way and from the page cache alone.
    /// `start` is that of a frame at or before it, if one is known.
    pub(crate) fn verify_cached(
        &self,
        start: Option<Position>,
        position: Position,
        buffer: &mut Vec<u8>,
    ) -> Result<Option<Range<Position>>, Uncached> {
        let mut reader = Reader::new(self, buffer, |buffer, offset| {
            self.segment.file.read_cached(buffer, offset)
        });
        reader.verify(start, position).map_err(|_| Uncached(reader.wanted))
    }

    /// Whether the byte before `end` is in the page cache.
    pub(crate) fn has_cached(&self, end: Position) -> bool {
        self.segment.file.read_cached(&mut [0], end - self.segment.start - 1).is_ok()
    }

    /// The intact frames around `position`, or else the damage. Blocks.
    pub(crate) fn verify(&self, position: Position) -> Result<Range<Position>, Range<Position>> {
        let (mut buffer, read) =
            (Vec::new(), |buffer: &mut [u8], offset| self.segment.file.read(buffer, offset));
        let quick: io::Result<_> = Reader::new(self, &mut buffer, read).verify(None, position);
        match quick.ok().flatten().map_or_else(|| self.examine(position), Verdict::Intact) {
            Verdict::Intact(frames) => Ok(frames),
            Verdict::Damaged(range) => Err(range),
        }
    }

    /// The intact gap frames from `start` on, with which a repair has covered damage. Blocks.
    pub(crate) fn gap_from(&self, start: Position) -> Range<Position> {
        let read = |at: Position, len: usize| {
            let mut bytes = vec![0; len];
            self.segment.file.read(&mut bytes, at - self.segment.start).ok().map(|()| bytes)
        };
        let end_of_gap = |at: Position| {
            let (header, len, _) = Header::peek(&read(at, HEADER_BYTES)?)?;
            let is_gap = header.gap && (header.log, header.position) == (self.log, at);
            let is_intact = is_gap && Frame::trusted(&read(at, len)?).is_intact(self.salt);
            is_intact.then_some(at + len as u64)
        };
        start..std::iter::successors(Some(start), |&at| end_of_gap(at)).last().unwrap_or(start)
    }

    /// Walks from the first frame. A page that cannot be read counts as damaged. Blocks.
    pub(crate) fn examine(&self, position: Position) -> Verdict {
        let file = &self.segment.file;
        let read = |buffer: &mut [u8], offset: u64| -> Result<(), Infallible> {
            if file.read(buffer, offset).is_ok() {
                return Ok(());
            }
            let (head, rest) =
                buffer.split_at_mut(buffer.len().min((PAGE_BYTES - offset % PAGE_BYTES) as usize));
            let mut offset = offset;
            for page in [head].into_iter().chain(rest.chunks_mut(PAGE_BYTES as usize)) {
                file.read(page, offset).unwrap_or_else(|_| page.fill(UNREADABLE));
                offset += page.len() as u64;
            }
            Ok(())
        };
        let Ok(verdict) = Reader::new(self, &mut Vec::new(), read).walk_to(position);
        verdict
    }
}

pub(crate) struct Examination<F> {
    pub frames: Frames<F>,
    pub position: Position,
    /// The span's index file, unless the span is in memory.
    pub index: Option<IndexFile<F>>,
}

pub(crate) struct Examined {
    pub position: Position,
    pub verdict: Verdict,
    /// The part of the damage that is only a repair's gap frames.
    pub gap: Option<Range<Position>>,
    /// The queue of each message in the damage, if the span has an index file.
    pub queues: Vec<(QueueId, u32)>,
}

impl<F: DiskFile> Examination<F> {
    /// Blocks.
    pub(crate) fn run(mut self) -> Examined {
        let (frames, position) = (&mut self.frames, self.position);
        let mut verdict = frames.examine(position);
        if let Verdict::Damaged(range) = verdict {
            // Only the cached copy may be wrong.
            frames.segment.evict(range.clone());
            frames.range.start = range.start;
            verdict = frames.examine(position);
        }
        let queues = match (&verdict, &self.index) {
            (Verdict::Damaged(range), Some(index)) => index.queues_in(range).unwrap_or_default(),
            _ => Vec::new(),
        };
        let gap = match &verdict {
            Verdict::Damaged(range) => Some(frames.gap_from(range.start)),
            Verdict::Intact(_) => None,
        };
        Examined { position, verdict, gap, queues }
    }
}
