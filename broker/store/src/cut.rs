//! Making a closed log give up frames, so that it can go on as a copy of another. It blocks.
//!
//! A marker is synced before anything is removed, and recovery finishes what one announces.

use std::ops::Range;
use std::path::PathBuf;

use crate::disk::{discard, ensure_folder, names_in, parent_of, publish};
use crate::error::IoContext;
use crate::format::frame::HEADER_BYTES;
use crate::index::IndexFile;
use crate::log_dir::{LogDir, folder_name, parse_index_name};
use crate::markers::Marker;
use crate::recovery::{Recovered, filled, rewrite};
use crate::scan::Scanner;
use crate::segment::{self, Segment};
use crate::{Disk, DiskFile, FileUse, Position, StoreError};

const FOLDER: &str = "set-aside";
const COPY_BYTES: usize = 1 << 20;

/// On the segments' own file system, so that whole ones can be renamed into it.
fn folder<D>(dir: &LogDir<D>) -> PathBuf {
    parent_of(&dir.segment_folder).join(FOLDER)
}

fn path_for<D>(dir: &LogDir<D>, range: Range<Position>, unix_millis: u64) -> PathBuf {
    let (log, start, end) = (folder_name(dir.id), range.start.0, range.end.0);
    folder(dir).join(format!("{log}-{unix_millis}-{start:020}-{end:020}.bin"))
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
    dir: &LogDir<D>,
    log: Recovered<D::File>,
    at: Position,
    tail_was_served: bool,
    unix_millis: u64,
) -> Result<Vec<PathBuf>, StoreError> {
    let mut paths = Vec::new();
    let split = segment::holding(&log.segments, at).filter(|segment| segment.start < at);
    if let Some(segment) = split {
        let tail = at..filled(segment, &log.indexes, &log.unwritten, &log.state);
        if has_content(dir, &log.segments, tail.clone())? {
            let (path, len) = (path_for(dir, tail.clone(), unix_millis), tail.end - at);
            let bytes = at - segment.start..tail.end - segment.start;
            ensure_folder(&dir.disk, &folder(dir))?;
            publish(&dir.disk, &path, len, FileUse::Other, |to| copy(&*segment.file, bytes, to))?;
            paths.push(path);
        }
    }
    let is_replaced = tail_was_served && !paths.is_empty();
    let whole = log.segments.iter().filter(|segment| segment.start >= at);
    paths.extend(whole.map(|segment| path_for(dir, segment.start..segment.end, unix_millis)));
    Marker::Cut { at, unix_millis }.set(dir)?;
    if let Some(segment) = split.filter(|_| is_replaced) {
        let kept = |to: &_| copy(&*segment.file, 0..at - segment.start, to);
        publish(&dir.disk, &segment.path(dir), segment.len(), FileUse::Segment, kept)?;
    }
    Ok(paths)
}

/// False for frames that only record a sync, as a master writes when it stops.
fn has_content<D: Disk>(
    dir: &LogDir<D>,
    segments: &[Segment<D::File>],
    range: Range<Position>,
) -> Result<bool, StoreError> {
    let mut scanner = Scanner::new(dir, segments);
    for at in (range.start.0..range.end.0).step_by(HEADER_BYTES) {
        if scanner.frame_at(Position(at))?.is_none_or(|frame| frame.bytes.len() > HEADER_BYTES) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Leaves nothing from `at` on. It can be repeated.
pub(crate) fn finish<D: Disk>(
    dir: &LogDir<D>,
    at: Position,
    unix_millis: u64,
) -> Result<(), StoreError> {
    for start in index_files(dir)? {
        if IndexFile::open(dir, start)?.is_none_or(|index| index.header.tip.end > at) {
            discard(&dir.disk, &dir.index_path(start))?;
        }
    }
    let mut segments = Segment::open_all(dir)?;
    while let Some(last) = segments.pop_if(|last| last.start >= at) {
        let (folder, path) = (folder(dir), last.path(dir));
        ensure_folder(&dir.disk, &folder)?;
        let aside = path_for(dir, last.start..last.end, unix_millis);
        dir.disk.rename(&path, &aside).doing("set aside", &path)?;
        for folder in [&folder, &dir.segment_folder] {
            dir.disk.sync_folder(folder).doing("sync", folder)?;
        }
    }
    if let Some(last) = segment::holding(&segments, at) {
        for garbage in Scanner::new(dir, &segments).leftovers(at..last.end)?.garbage {
            rewrite(dir, &segments, garbage, |_, _, _| Ok(()))?;
        }
        last.file.sync().doing("sync", &last.path(dir))?;
    }
    Ok(())
}

/// Deletes the whole log, which is to begin again at `start`. It can be repeated.
pub(crate) fn restart<D: Disk>(dir: &LogDir<D>, start: Position) -> Result<(), StoreError> {
    Marker::Restart(start).set(dir)?;
    for file in index_files(dir)? {
        discard(&dir.disk, &dir.index_path(file))?;
    }
    for segment in Segment::open_all(dir)? {
        discard(&dir.disk, &segment.path(dir))?;
    }
    for marker in Marker::all(dir)? {
        if matches!(marker, Marker::Start(_) | Marker::Cut { .. }) {
            marker.clear(dir)?;
        }
    }
    Marker::Start(start).set(dir)?;
    Marker::Restart(start).clear(dir)
}

fn index_files<D: Disk>(dir: &LogDir<D>) -> Result<Vec<Position>, StoreError> {
    let names = names_in(&dir.disk, &dir.index_folder)?;
    Ok(names.iter().rev().filter_map(|name| parse_index_name(name)).collect())
}
