//! A preallocated file that holds a stretch of a log. No frame spans two.

use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{discard, names_in, publish};
use crate::error::IoContext;
use crate::home::{Home, parse_segment_name};
use crate::{Damage, Disk, DiskFile, FileUse, Position, StoreError};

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
        home: &Home<D>,
        start: Position,
        len: u64,
    ) -> Result<Self, StoreError> {
        let end = start + len;
        let path = home.segment_path(start, end);
        match publish(&home.disk, &path, len, FileUse::Segment, |_| Ok(())) {
            Ok(file) => Ok(Self { start, end, file: Arc::new(file) }),
            Err(error) => {
                // The next attempt may pick another length, and so another name.
                let _ = discard(&home.disk, &path);
                Err(error)
            }
        }
    }

    /// Opens a log's segments in order, whatever state they are in.
    pub(crate) fn open_all<D: Disk<File = F>>(home: &Home<D>) -> Result<Vec<Self>, StoreError> {
        let names = names_in(&home.disk, &home.segment_folder)?;
        let open = |(start, end)| {
            let path = home.segment_path(start, end);
            let file = home.disk.open(&path, FileUse::Segment).doing("open", &path)?;
            Ok(Self { start, end, file: Arc::new(file) })
        };
        names.iter().filter_map(|name| parse_segment_name(name)).map(open).collect()
    }

    pub(crate) fn len(&self) -> u64 {
        self.end - self.start
    }

    pub(crate) fn path<D>(&self, home: &Home<D>) -> PathBuf {
        home.segment_path(self.start, self.end)
    }

    pub(crate) fn damage<D>(&self, home: &Home<D>, at: Position, what: &'static str) -> Damage {
        Damage { path: self.path(home), offset: at - self.start, log: home.id, position: at, what }
    }
}

/// The segment that holds the byte at `position`.
pub(crate) fn holding<F>(segments: &[Segment<F>], position: Position) -> Option<&Segment<F>> {
    let after = segments.partition_point(|segment| segment.start <= position);
    segments[..after].last().filter(|segment| position < segment.end)
}

/// The first place where the files themselves, by name and size, leave a hole.
pub(crate) fn first_hole<D: Disk>(
    home: &Home<D>,
    segments: &[Segment<D::File>],
) -> Result<Option<Damage>, StoreError> {
    let mut expected = segments.first().map(|first| first.start).unwrap_or_default();
    for segment in segments {
        if segment.start > expected {
            return Ok(Some(missing(home, expected, segment.start)));
        }
        let size = segment.file.size().doing("read", &segment.path(home))?;
        if size < segment.len() {
            return Ok(Some(segment.damage(home, segment.start + size, "the file is cut short")));
        }
        expected = segment.end;
    }
    Ok(None)
}

pub(crate) fn missing<D>(home: &Home<D>, start: Position, end: Position) -> Damage {
    let path = home.segment_path(start, end);
    Damage { path, offset: 0, log: home.id, position: start, what: "the segment is missing" }
}
