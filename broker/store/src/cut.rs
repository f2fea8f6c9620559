//! Making a closed log give up frames, so that it can go on as a copy of another. It blocks.
//!
//! A marker is synced before anything is removed, and recovery finishes what one announces.

use std::ops::Range;
use std::path::PathBuf;

use crate::disk::{discard, ensure_folder, names_in, parent_of, publish};
use crate::error::IoContext;
use crate::format::frame::HEADER_BYTES;
use crate::home::{Home, folder_name, parse_index_name};
use crate::index::IndexFile;
use crate::markers::Marker;
use crate::recovery::{Recovered, filled, rewrite};
use crate::scan::Scanner;
use crate::segment::{self, Segment};
use crate::{Disk, DiskFile, FileUse, Position, StoreError};

const FOLDER: &str = "set-aside";
const COPY_BYTES: usize = 1 << 20;

/// On the segments' own file system, so that whole ones can be renamed into it.
fn folder<D>(home: &Home<D>) -> PathBuf {
    parent_of(&home.segment_folder).join(FOLDER)
}

fn path_for<D>(home: &Home<D>, range: Range<Position>, unix_millis: u64) -> PathBuf {
    let (log, start, end) = (folder_name(home.id), range.start.0, range.end.0);
    folder(home).join(format!("{log}-{unix_millis}-{start:020}-{end:020}.bin"))
}

pub(crate) fn copy<F: DiskFile>(from: &F, range: Range<u64>, to: &F) -> std::io::Result<()> {
    let mut buffer = vec![0; COPY_BYTES];
    range.clone().step_by(COPY_BYTES).try_for_each(|at| {
        let part = &mut buffer[..COPY_BYTES.min((range.end - at) as usize)];
        from.read(part, at).and_then(|()| to.write(part, at - range.start))
    })
}

/// Announces a cut, which the next recovery carries out. Returns the files that will hold the
/// tail. If its pages `tail_was_served` to consumers' sockets, they are not overwritten.
pub(crate) fn begin<D: Disk>(
    home: &Home<D>,
    log: Recovered<D::File>,
    at: Position,
    tail_was_served: bool,
    unix_millis: u64,
) -> Result<Vec<PathBuf>, StoreError> {
    let mut paths = Vec::new();
    let split = segment::holding(&log.segments, at).filter(|segment| segment.start < at);
    if let Some(segment) = split {
        let tail = at..filled(segment, &log.indexes, &log.unwritten, &log.state);
        if has_content(home, &log.segments, tail.clone())? {
            let (path, len) = (path_for(home, tail.clone(), unix_millis), tail.end - at);
            let bytes = at - segment.start..tail.end - segment.start;
            ensure_folder(&home.disk, &folder(home))?;
            publish(&home.disk, &path, len, FileUse::Other, |to| copy(&*segment.file, bytes, to))?;
            paths.push(path);
        }
    }
    let is_replaced = tail_was_served && !paths.is_empty();
    let whole = log.segments.iter().filter(|segment| segment.start >= at);
    paths.extend(whole.map(|segment| path_for(home, segment.start..segment.end, unix_millis)));
    Marker::Cut { at, unix_millis }.set(home)?;
    if let Some(segment) = split.filter(|_| is_replaced) {
        let kept = |to: &_| copy(&*segment.file, 0..at - segment.start, to);
        publish(&home.disk, &segment.path(home), segment.len(), FileUse::Segment, kept)?;
    }
    Ok(paths)
}

/// False for frames that only record a sync, as a master writes when it stops.
fn has_content<D: Disk>(
    home: &Home<D>,
    segments: &[Segment<D::File>],
    range: Range<Position>,
) -> Result<bool, StoreError> {
    let mut scanner = Scanner::new(home, segments);
    for at in (range.start.0..range.end.0).step_by(HEADER_BYTES) {
        if scanner.frame_at(Position(at))?.is_none_or(|frame| frame.bytes.len() > HEADER_BYTES) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Leaves nothing from `at` on. It can be repeated.
pub(crate) fn finish<D: Disk>(
    home: &Home<D>,
    at: Position,
    unix_millis: u64,
) -> Result<(), StoreError> {
    for start in index_files(home)? {
        if IndexFile::open(home, start)?.is_none_or(|index| index.header.tip.end > at) {
            discard(&home.disk, &home.index_path(start))?;
        }
    }
    let mut segments = Segment::open_all(home)?;
    while let Some(last) = segments.pop_if(|last| last.start >= at) {
        let (folder, path) = (folder(home), last.path(home));
        ensure_folder(&home.disk, &folder)?;
        let aside = path_for(home, last.start..last.end, unix_millis);
        home.disk.rename(&path, &aside).doing("set aside", &path)?;
        for folder in [&folder, &home.segment_folder] {
            home.disk.sync_folder(folder).doing("sync", folder)?;
        }
    }
    if let Some(last) = segment::holding(&segments, at) {
        for litter in Scanner::new(home, &segments).remains(at..last.end)?.litter {
            rewrite(home, &segments, litter, |_, _, _| Ok(()))?;
        }
        last.file.sync().doing("sync", &last.path(home))?;
    }
    Ok(())
}

/// Deletes the whole log, which is to begin again at `start`. It can be repeated.
pub(crate) fn restart<D: Disk>(home: &Home<D>, start: Position) -> Result<(), StoreError> {
    Marker::Restart(start).set(home)?;
    for file in index_files(home)? {
        discard(&home.disk, &home.index_path(file))?;
    }
    for segment in Segment::open_all(home)? {
        discard(&home.disk, &segment.path(home))?;
    }
    for marker in Marker::all(home)? {
        if matches!(marker, Marker::Start(_) | Marker::Cut { .. }) {
            marker.clear(home)?;
        }
    }
    Marker::Start(start).set(home)?;
    Marker::Restart(start).clear(home)
}

fn index_files<D: Disk>(home: &Home<D>) -> Result<Vec<Position>, StoreError> {
    let names = names_in(&home.disk, &home.index_folder)?;
    Ok(names.iter().rev().filter_map(|name| parse_index_name(name)).collect())
}
