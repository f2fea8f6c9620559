//! A preallocated file that holds a range of a log. No frame spans two.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{discard, names_in, publish};
use crate::error::IoContext;
use crate::log_dir::{LogDir, parse_segment_name};
use crate::{Advice, Damage, Disk, DiskFile, FileUse, Position, Result, StoreError};

/// The largest page that the cache has. The kernel reads and drops only whole ones.
pub(crate) const FOLIO_BYTES: u64 = 2 << 20;

const COPY_BYTES: u64 = 1 << 20;
/// What retention needs to know of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentSummary {
    pub end: Position,
    /// The segment's size on disk, with its index files. The last one's includes the spare.
    pub bytes: u64,
    /// When the segment's first and last messages were stored, if it has any.
    pub stored: Option<(i64, i64)>,
    /// Whether any of its messages is in a queue, rather than held.
    pub has_messages: bool,
    /// The earliest and latest time of its timers, if some may be pending.
    pub due: Option<(i64, i64)>,
    /// Roughly what it holds in timers and open transactions, which a trim would have to move.
    pub held: u64,
    /// A trim has already been asked to delete the segment.
    pub is_being_deleted: bool,
}

pub(crate) struct Segment<F> {
    pub start: Position,
    pub end: Position,
    pub file: Arc<F>,
}

impl<F> Clone for Segment<F> {
    fn clone(&self) -> Self {
        Self { file: Arc::clone(&self.file), ..*self }
    }
}

impl<F: DiskFile> Segment<F> {
    pub(crate) fn create<D: Disk<File = F>>(
        dir: &LogDir<D>,
        start: Position,
        len: u64,
    ) -> Result<Self> {
        // A failed attempt may have left a file of another length, which would hide this one.
        let names = names_in(&dir.disk, &dir.segment_folder)?;
        for (_, end) in names.iter().filter_map(|n| parse_segment_name(n)).filter(|s| s.0 == start)
        {
            discard(&dir.disk, &dir.segment_path(start, end))?;
        }
        let end = start + len;
        let path = dir.segment_path(start, end);
        let file = publish(&dir.disk, &path, len, FileUse::Segment, |_| Ok(()))?;
        Ok(Self { start, end, file: Arc::new(file) })
    }

    /// Opens a log's segments in order, whatever state they are in.
    pub(crate) fn open_all<D: Disk<File = F>>(dir: &LogDir<D>) -> Result<Vec<Self>> {
        let names = names_in(&dir.disk, &dir.segment_folder)?;
        let open = |(start, end)| {
            let path = dir.segment_path(start, end);
            let file = dir.disk.open(&path, FileUse::Segment).doing("open", &path)?;
            Ok(Self { start, end, file: Arc::new(file) })
        };
        let ends: Vec<_> = names.iter().filter_map(|name| parse_segment_name(name)).collect();
        if ends.windows(2).any(|pair| pair[0].1 > pair[1].0) {
            let path = dir.segment_folder.clone();
            return Err(StoreError::Foreign { path, what: "segments that overlap" });
        }
        ends.into_iter().map(open).collect()
    }

    pub(crate) fn len(&self) -> u64 {
        self.end - self.start
    }

    /// Drops a range from the page cache, so that the next read of it is from the disk.
    pub(crate) fn evict(&self, range: Range<Position>) {
        let start = (range.start - self.start) / FOLIO_BYTES * FOLIO_BYTES;
        let end = (range.end - self.start).next_multiple_of(FOLIO_BYTES).min(self.len());
        self.file.advise(Advice::Evict, start..end);
    }

    pub(crate) fn path<D>(&self, dir: &LogDir<D>) -> PathBuf {
        dir.segment_path(self.start, self.end)
    }

    pub(crate) fn damage<D>(&self, dir: &LogDir<D>, at: Position, what: &'static str) -> Damage {
        Damage { path: self.path(dir), offset: at - self.start, log: dir.id, position: at, what }
    }
}

/// The segment that holds the byte at `position`.
pub(crate) fn holding<F>(segments: &[Segment<F>], position: Position) -> Option<&Segment<F>> {
    let after = segments.partition_point(|segment| segment.start <= position);
    segments[..after].last().filter(|segment| position < segment.end)
}

/// Where the files themselves, by name and size, leave a hole.
pub(crate) fn holes<D: Disk>(
    dir: &LogDir<D>,
    segments: &[Segment<D::File>],
) -> Result<Vec<Damage>> {
    let mut holes = Vec::new();
    let mut expected = segments.first().map(|first| first.start).unwrap_or_default();
    for segment in segments {
        if segment.start > expected {
            holes.push(missing(dir, expected, segment.start));
        }
        let size = segment.file.size().doing("read", &segment.path(dir))?;
        if size < segment.len() {
            holes.push(segment.damage(dir, segment.start + size, "the file is cut short"));
        }
        expected = segment.end;
    }
    Ok(holes)
}

pub(crate) fn missing<D>(dir: &LogDir<D>, start: Position, end: Position) -> Damage {
    let path = dir.segment_path(start, end);
    Damage { path, offset: 0, log: dir.id, position: start, what: "the segment is missing" }
}

/// Overwrites a range of one segment with what `fill` makes of zeros.
pub(crate) fn rewrite<D: Disk>(
    dir: &LogDir<D>,
    segments: &[Segment<D::File>],
    range: Range<Position>,
    fill: impl Fn(&D::File, &mut [u8], u64) -> std::io::Result<()>,
) -> Result<()> {
    let Some(segment) = holding(segments, range.start) else {
        return Ok(());
    };
    for start in (range.start.0..range.end.0).step_by(COPY_BYTES as usize) {
        let mut bytes = vec![0; COPY_BYTES.min(range.end.0 - start) as usize];
        let offset = start - segment.start.0;
        fill(&segment.file, &mut bytes, offset)
            .and_then(|()| segment.file.write(&bytes, offset))
            .doing("write", &segment.path(dir))?;
    }
    Ok(())
}
