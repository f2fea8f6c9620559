//! Extending the backup of one log.
//!
//! A cut marker stands at the old end until all logs are done. So if the run is interrupted,
//! recovery takes the backup back to what it was.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use ringmq_reactor::File;

use super::archive::ArchiveBackup;
use crate::archive::RootLink;
use crate::disk::{discard, ensure_folder, publish};
use crate::error::IoContext;
use crate::format::frame::{Header, Tip};
use crate::index::IndexFile;
use crate::log_dir::{self};
use crate::markers::Marker;
use crate::recovery::{Indexes, erase_tail};
use crate::scan::Scanner;
use crate::segment::{self, Segment};
use crate::state::State;
use crate::store::listed_logs;
use crate::{Advice, DiskFile, FileUse, LogId, OsDisk, Position, Result, StoreError, cut};

type LogDir = log_dir::LogDir<OsDisk>;

const WRITE_BYTES: usize = 4 << 20;
/// The space of an open file does not come back, and retention would go on deleting for it.
const OPEN_SEGMENTS: usize = 2;
/// Retention may delete a file between its listing and its opening.
const LISTING_ATTEMPTS: usize = 10;

pub(super) struct LogBackup {
    source: Arc<LogDir>,
    target: Arc<LogDir>,
    /// The positions that the source's segments covered when this run came to the log.
    listed: Range<Position>,
    /// The source's segments around the tip. Being open, they outlast their deletion.
    segments: Vec<Segment<File>>,
    indexes: Indexes<File>,
    /// The backup's segments.
    copies: Vec<Segment<File>>,
    /// Where the backup ended before this run.
    old_end: Position,
    tip: Tip,
    /// The latest time of a frame that has been copied.
    pub latest: i64,
    pub archive: ArchiveBackup,
}

fn list<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let has_raced = |outcome: &Result<T>| match outcome {
        Err(StoreError::Io { cause, .. }) => cause.kind() == ErrorKind::NotFound,
        other => matches!(other, Err(StoreError::Foreign { .. })),
    };
    (1..LISTING_ATTEMPTS).map(|_| attempt()).find(|it| !has_raced(it)).unwrap_or_else(attempt)
}

fn cut_among(markers: &[Marker]) -> Option<Position> {
    markers.iter().find_map(|it| if let Marker::Cut { at, .. } = it { Some(*at) } else { None })
}

/// The last frame below `limit`, found from the last segment or a later checkpoint.
fn last_frame(dir: &LogDir, segments: &[Segment<File>], limit: Position) -> Result<Tip> {
    let Some(last) = segments.iter().rfind(|segment| segment.start < limit) else {
        return Ok(Tip::default());
    };
    let indexed = Indexes::open(dir, segments[0].start)?.usable;
    let mut tips = indexed.iter().map(|index| index.header.tip);
    let tip = tips.rfind(|tip| last.start <= tip.start && tip.end <= limit);
    let (mut tip, mut scanner) = (tip.unwrap_or(Tip::at(last.start)), Scanner::new(dir, segments));
    while let Some(frame) = scanner.frame_after(&tip)?.filter(|frame| frame.end() <= limit) {
        tip = Tip::of(&frame);
    }
    Ok(tip)
}

impl LogBackup {
    /// Finds where to go on, and changes nothing.
    pub(super) fn open(source: Arc<LogDir>, target: Arc<LogDir>) -> Result<Self> {
        let is_cut = |it: &Marker| matches!(it, Marker::Cut { .. } | Marker::Restart(_));
        if Marker::all(&source)?.iter().any(is_cut) {
            return Err(StoreError::CutUnfinished(source.id));
        }
        let (segments, indexes) = list(|| {
            let segments = Segment::open_all(&source)?;
            let start = segments.first().map(|first| first.start).unwrap_or_default();
            Ok((segments, Indexes::open(&source, start)?))
        })?;
        if let Some(hole) = segment::holes(&source, &segments)?.into_iter().next() {
            return Err(hole.into());
        }
        let copies = Segment::open_all(&target)?;
        let limit = cut_among(&Marker::all(&target)?).unwrap_or(Position::LIMIT);
        let old = last_frame(&target, &copies, limit)?;
        let start = segments.first().map(|first| first.start).unwrap_or_default();
        let listed = start..segments.last().map_or(start, |last| last.end);
        let unfit = |what| StoreError::Diverged { path: target.segment_folder.clone(), what };
        // Retention may have taken all that the backup has.
        let tip = if old.start < start { Tip::at(start) } else { old };
        let mut scanner = Scanner::new(&source, &segments);
        if tip.start < tip.end && scanner.frame_at(tip.start)?.map(|it| Tip::of(&it)) != Some(tip) {
            return Err(unfit("has frames that the store has lost"));
        }
        let kept = copies.iter().filter(|it| (start..tip.end).contains(&it.start));
        let kept = Vec::from_iter(kept.cloned());
        if kept.first().is_some_and(|it| it.start > start)
            || !segment::holes(&target, &kept)?.is_empty()
        {
            return Err(unfit("lacks a segment, or part of one"));
        }
        let (old_end, archive) = (old.end, ArchiveBackup::new(&source, &target));
        Ok(Self {
            source,
            target,
            listed,
            segments,
            indexes,
            copies,
            old_end,
            tip,
            latest: 0,
            archive,
        })
    }

    /// The logs that the store must have. Only log 0 lists any.
    pub(super) fn listed_logs(&self) -> Result<Vec<LogId>> {
        let mut state = State::new(self.listed.start, false);
        let mut scanner = Scanner::new(&self.source, &self.segments);
        while scanner.replay(&mut state, |_| false)?.is_some() {}
        let rows = state.rows.iter().map(|(key, value)| (&**key, &**value));
        Ok(listed_logs(rows).into_keys().collect())
    }

    fn rollback(&self) -> Marker {
        Marker::Cut { at: self.old_end, unix_millis: 0 }
    }

    /// Sets the rollback marker, and clears away what an interrupted run has written.
    pub(super) fn begin(&mut self) -> Result<()> {
        let (target, end) = (&*self.target, self.old_end);
        self.rollback().set(target)?;
        let is_stale = |it: &Marker| matches!(it, Marker::Cut { .. }) && *it != self.rollback();
        Marker::all(target)?.into_iter().filter(is_stale).try_for_each(|it| it.clear(target))?;
        erase_tail(target, &mut self.copies, end, &[])?;
        cut::finish(target, end, 0)
    }

    /// Copies the frames in the segments that were listed, and makes sure that no damage hides more.
    pub(super) fn catch_up(&mut self, count: &mut impl FnMut(u64)) -> Result<()> {
        let end = self.listed.end;
        self.copy(|header| header.position < end, count)?;
        let (source, tip) = (&*self.source, self.tip);
        let mut later = list(|| Segment::open_all(source))?;
        later.retain(|segment| segment.end > tip.end);
        if Scanner::new(source, &self.segments).frame_after(&tip)?.is_some() {
            return Ok(());
        }
        let mut leftovers = Scanner::new(source, &later).leftovers(tip.end..Position::LIMIT)?;
        leftovers.synced = leftovers.synced.max(self.indexes.synced);
        // A frame that was being written is whole by the time that a later one is synced.
        self.slide()?;
        let mut scanner = Scanner::new(&self.source, &self.segments);
        if leftovers.synced > tip.end && scanner.frame_after(&tip)?.is_none() {
            return Err(scanner.damage_after(&tip, &leftovers).into());
        }
        Ok(())
    }

    /// Copies the frames that were made up to that time, which has passed.
    pub(super) fn extend_to(
        &mut self,
        unix_millis: i64,
        count: &mut impl FnMut(u64),
    ) -> Result<()> {
        self.copy(|header| header.unix_millis <= unix_millis, count)
    }

    /// Opens the tip's segment and the next, which as a spare may have been replaced.
    fn slide(&mut self) -> Result<()> {
        let (mut present, tip) = (list(|| Segment::open_all(&self.source))?, self.tip.start);
        let first = present.first().map_or(Position::LIMIT, |first| first.start);
        self.segments.retain(|segment| tip < segment.end && segment.end <= first);
        let reached = self.segments.last().map_or(tip, |last| last.end);
        if !present.is_empty() && first > reached {
            return Err(StoreError::Overtaken("retention has deleted what was yet to be copied"));
        }
        present.retain(|segment| tip < segment.end);
        self.segments.append(&mut present);
        self.segments.truncate(OPEN_SEGMENTS);
        Ok(())
    }

    fn copy(
        &mut self,
        is_wanted: impl Fn(&Header) -> bool,
        count: &mut impl FnMut(u64),
    ) -> Result<()> {
        loop {
            self.slide()?;
            let began = self.tip.start;
            self.copy_from_open(&is_wanted, count)?;
            // Only a tip in the last of those may have more beyond them.
            let last = self.segments.get(OPEN_SEGMENTS - 1).map(|last| last.start);
            if !last.is_some_and(|last| began < last && last <= self.tip.start) {
                return Ok(());
            }
        }
    }

    fn copy_from_open(
        &mut self,
        is_wanted: impl Fn(&Header) -> bool,
        count: &mut impl FnMut(u64),
    ) -> Result<()> {
        let (source, segments) = (Arc::clone(&self.source), self.segments.clone());
        let (mut scanner, mut frames) = (Scanner::new(&source, &segments), Vec::new());
        while let Some(frame) = scanner.frame_after(&self.tip)?.filter(|it| is_wanted(&it.header)) {
            let position = frame.header.position;
            if segment::holding(&self.copies, position).is_none() {
                self.write(&mut frames, true, count)?;
                let original =
                    segment::holding(&segments, position).expect("it was read from there");
                self.copies.push(Segment::create(&self.target, original.start, original.len())?);
            }
            frames.extend_from_slice(frame.bytes);
            self.archive.root = RootLink::all_in(&frame).last().or(self.archive.root);
            (self.tip, self.latest) = (Tip::of(&frame), self.latest.max(frame.header.unix_millis));
            if frames.len() >= WRITE_BYTES {
                self.write(&mut frames, false, count)?;
            }
        }
        self.write(&mut frames, true, count)
    }

    /// Empties `frames`, which end at the tip. The page cache is left to the broker.
    fn write(&self, frames: &mut Vec<u8>, syncs: bool, count: &mut impl FnMut(u64)) -> Result<()> {
        let Some(last) = self.copies.last() else {
            return Ok(());
        };
        let (path, len) = (last.path(&self.target), frames.len() as u64);
        if len > 0 {
            let end = self.tip.end - last.start;
            last.file.write(frames, end - len).doing("write", &path)?;
            last.file.advise(Advice::WriteBack, end - len..end);
            frames.clear();
            count(len);
        }
        if syncs {
            last.file.sync().doing("sync", &path)?;
            last.file.advise(Advice::Evict, 0..last.len());
        }
        Ok(())
    }

    /// Keeps the new frames. Old ones that do not lead up to them must go.
    pub(super) fn commit(&self) -> Result<()> {
        let began = Marker::start_among(&Marker::all(&self.source)?);
        if began > Position(0) {
            Marker::Start(began).set(&self.target)?;
        }
        self.rollback().clear(&self.target)?;
        if self.old_end > self.listed.start { Ok(()) } else { self.expire() }
    }

    /// Lets go of the segments that the store no longer has, oldest first.
    pub(super) fn expire(&self) -> Result<()> {
        let mut expired = self.copies.iter().filter(|segment| segment.start < self.listed.start);
        expired.try_for_each(|segment| discard(&self.target.disk, &segment.path(&self.target)))
    }

    /// Index files only spare a restored broker the replay of all its logs.
    pub(super) fn copy_indexes(&self) -> Result<()> {
        let target = &*self.target;
        ensure_folder(&target.disk, &target.index_folder)?;
        let mut wanted = Vec::from_iter(&self.indexes.usable);
        wanted.retain(|index| index.header.tip.end <= self.tip.end);
        for start in target.index_starts()? {
            let own = IndexFile::open(target, start)?.map(|own| (start, own.header.tip));
            match wanted.iter().position(|it| Some((it.header.start, it.header.tip)) == own) {
                Some(index) => drop(wanted.remove(index)),
                None => discard(&target.disk, &target.index_path(start))?,
            }
        }
        for IndexFile { header, file, .. } in wanted {
            let (path, len) = (target.index_path(header.start), header.file_size());
            publish(&target.disk, &path, len, FileUse::Other, |to| cut::copy(&**file, 0..len, to))?;
        }
        Ok(())
    }
}
