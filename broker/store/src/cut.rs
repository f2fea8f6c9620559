//! Making a closed log give up frames, so that it can go on as a copy of another. It blocks.
//!
//! A marker is synced before anything is removed, and recovery finishes what one announces.

use std::ops::Range;
use std::path::PathBuf;

use crate::disk::{discard, ensure_folder, parent_of};
use crate::error::IoContext;
use crate::index::IndexFile;
use crate::log_dir::LogDir;
use crate::markers::Marker;
use crate::scan::Scanner;
use crate::segment::{self, Segment, rewrite};
use crate::{Disk, DiskFile, Position, Result};

const FOLDER: &str = "set-aside";
const COPY_BYTES: usize = 1 << 20;

/// On the segments' own file system, so that whole ones can be renamed into it.
pub(crate) fn folder<D>(dir: &LogDir<D>) -> PathBuf {
    parent_of(&dir.segment_folder).join(FOLDER)
}

pub(crate) fn path_for<D>(dir: &LogDir<D>, range: Range<Position>, unix_millis: u64) -> PathBuf {
    let (log, start, end) = (dir.id.folder_name(), range.start.0, range.end.0);
    folder(dir).join(format!("{log}-{unix_millis}-{start:020}-{end:020}.bin"))
}

pub(crate) fn copy<F: DiskFile>(from: &F, range: Range<u64>, to: &F) -> std::io::Result<()> {
    let mut buffer = vec![0; COPY_BYTES];
    range.clone().step_by(COPY_BYTES).try_for_each(|at| {
        let part = &mut buffer[..COPY_BYTES.min((range.end - at) as usize)];
        from.read(part, at).and_then(|()| to.write(part, at - range.start))
    })
}

/// Leaves nothing from `at` on. It can be repeated.
pub(crate) fn finish<D: Disk>(dir: &LogDir<D>, at: Position, unix_millis: u64) -> Result<()> {
    for start in dir.index_starts()?.into_iter().rev() {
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
pub(crate) fn restart<D: Disk>(dir: &LogDir<D>, start: Position) -> Result<()> {
    Marker::Restart(start).set(dir)?;
    for file in dir.index_starts()?.into_iter().rev() {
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
