//! Opening one log after a stop of any kind.
//!
//! Replay starts at the newest usable checkpoint and follows the chain of frames
//! until it breaks. What the break means depends on what is known to be synced,
//! from index files and from any intact frame further on:
//!
//! | The break is            | So it is     | And recovery            |
//! |-------------------------|--------------|-------------------------|
//! | below a synced position | damage       | stops, and cuts nothing |
//! | at or above all of them | a torn tail  | erases what follows     |
//!
//! A copy's frames say what their master had synced, so there only index files count.
//!
//! Each step can be repeated, so recovery may itself be killed at any point.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use crate::disk::{UNFINISHED, discard, ensure_folder, names_in};
use crate::error::IoContext;
use crate::format::frame::{HEADER_BYTES, Header, Tip};
use crate::index::{Checkpoint, IndexFile};
use crate::log_dir::LogDir;
use crate::markers::Marker;
use crate::scan::Scanner;
use crate::segment::{self, Segment, rewrite};
use crate::state::State;
use crate::{Disk, DiskFile, Position, Result, cut};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// A running log lets fewer spans than this go unsynced, with room to spare.
const MOST_UNSYNCED_SPANS: usize = 8;

/// A log whose every frame is durable, with nothing after the last.
pub(crate) struct Recovered<D: Disk> {
    pub dir: Arc<LogDir<D>>,
    pub state: State,
    pub segments: Vec<Segment<D::File>>,
    pub indexes: Vec<IndexFile<D::File>>,
    /// Spans that have ended but have no index file yet.
    pub unwritten: VecDeque<Arc<Checkpoint>>,
    /// No frame says that the last frame with runs is synced.
    pub has_unrecorded_sync: bool,
}

/// The index files that cover a log from its start without a break.
pub(crate) struct Indexes<F> {
    pub usable: Vec<IndexFile<F>>,
    /// The starts of the other files.
    pub unusable: Vec<Position>,
    /// An index file is written only once its span is synced.
    pub synced: Position,
}

impl<F: DiskFile> Indexes<F> {
    pub(crate) fn open<D: Disk<File = F>>(dir: &LogDir<D>, log_start: Position) -> Result<Self> {
        let mut found = Self { usable: Vec::new(), unusable: Vec::new(), synced: Position(0) };
        for start in dir.index_starts()? {
            let index = IndexFile::open(dir, start)?;
            found.synced = index.iter().fold(found.synced, |most, i| most.max(i.header.tip.end));
            let continues = |index: &IndexFile<F>| match found.usable.last() {
                Some(previous) => index.header.follows == previous.header.tip.end,
                None => start == log_start,
            };
            match index.filter(continues) {
                Some(index) => found.usable.push(index),
                None => found.unusable.push(start),
            }
        }
        Ok(found)
    }

    /// The state at the newest checkpoint that reads back and agrees with the log.
    /// Newer files become unusable.
    fn restore<D: Disk<File = F>>(
        &mut self,
        dir: &LogDir<D>,
        segments: &[Segment<F>],
    ) -> Option<State> {
        while let Some(index) = self.usable.last() {
            if ends_in_its_frame(index, segments)
                && let Ok(state) = State::restore(index, dir.options.index_keys)
            {
                return Some(state);
            }
            self.unusable.extend(self.usable.pop().map(|index| index.header.start));
        }
        None
    }
}

fn ends_in_its_frame<F: DiskFile>(index: &IndexFile<F>, segments: &[Segment<F>]) -> bool {
    let tip = index.header.tip;
    let mut bytes = [0; HEADER_BYTES];
    segment::holding(segments, tip.start)
        .and_then(|segment| segment.file.read(&mut bytes, tip.start - segment.start).ok())
        .and_then(|()| Header::peek(&bytes))
        .is_some_and(|(_, len, checksum)| {
            tip.start + len as u64 == tip.end && tip.checksum.is_none_or(|known| known == checksum)
        })
}

pub(crate) fn recover<D: Disk>(dir: &Arc<LogDir<D>>) -> Result<Recovered<D>> {
    let markers = Marker::all(dir)?;
    let (mut unfinished_cut, mut synced_by_cut) = (None, Position(0));
    for &marker in &markers {
        match marker {
            Marker::Restart(start) => return begin_again(dir, start),
            Marker::Cut { at, unix_millis } => {
                cut::finish(dir, at, unix_millis)?;
                (unfinished_cut, synced_by_cut) = (Some(marker), at);
            }
            Marker::Copy | Marker::Start(_) => {}
        }
    }
    let (is_copy, began) = (markers.contains(&Marker::Copy), Marker::start_among(&markers));
    let segments = Segment::open_all(dir)?;
    if unfinished_cut.is_some() && segments.is_empty() {
        return begin_again(dir, Position(0));
    }
    if let Some(hole) = segment::holes(dir, &segments)?.into_iter().next() {
        return Err(hole.into());
    }
    let start = segments.first().map_or(began, |first| first.start);
    let mut indexes = Indexes::open(dir, start)?;
    let restored = indexes.restore(dir, &segments);
    let state = restored.unwrap_or_else(|| State::new(start, dir.options.index_keys));
    let Indexes { usable, unusable, synced } = indexes;
    if unusable.iter().any(|&file| file >= start) {
        warn!(log = %dir.id, from = %state.tip.end, "rebuilding a missing or damaged index");
    }
    ensure_folder(&dir.disk, &dir.index_folder)?;

    let mut log =
        Recovered { state, segments, indexes: usable, ..Recovered::nothing(Arc::clone(dir)) };
    let synced = log.replay(synced.max(synced_by_cut), is_copy)?;
    let first_wanted = log.state.trimmed.max(began);
    if unfinished_cut.is_some() && start > first_wanted {
        // The cut took the trim, and with it all that the deleted segments held.
        return begin_again(dir, Position(0));
    }
    log.cut_tail(synced, first_wanted, is_copy)?;
    log.make_durable(synced)?;
    log.sweep(&unusable)?;
    unfinished_cut.map_or(Ok(()), |marker| marker.clear(dir))?;
    Ok(log)
}

fn begin_again<D: Disk>(dir: &Arc<LogDir<D>>, start: Position) -> Result<Recovered<D>> {
    cut::restart(dir, start).and_then(|()| recover(dir))
}

impl<D: Disk> Recovered<D> {
    /// A log that has no files, and never will.
    pub(crate) fn nothing(dir: Arc<LogDir<D>>) -> Self {
        let (state, segments, indexes, unwritten) = Default::default();
        Self { dir, state, segments, indexes, unwritten, has_unrecorded_sync: false }
    }

    /// Applies frames until the chain breaks. Returns the highest synced position.
    fn replay(&mut self, indexed: Position, is_copy: bool) -> Result<Position> {
        let dir = &*self.dir;
        let (from, mut synced) = (self.state.tip.end, indexed);
        let mut last_report = Instant::now();
        let mut scanner = Scanner::new(dir, &self.segments);
        let is_full = |state: &State| state.span.is_full(state.tip.end);
        let mut can_index = true;
        let end_of_runs = |tip: Tip| (tip.end - tip.start > HEADER_BYTES as u64).then_some(tip.end);
        let mut has_unrecorded_sync = end_of_runs(self.state.tip);
        while let Some(replayed) = scanner.replay(&mut self.state, is_full)? {
            let long_past = self.unwritten.iter().nth_back(MOST_UNSYNCED_SPANS);
            synced = synced.max(match is_copy {
                true => long_past.map(|span| span.tip.end).unwrap_or_default(),
                false => replayed.header.synced,
            });
            has_unrecorded_sync = end_of_runs(self.state.tip)
                .or(has_unrecorded_sync.filter(|&end| end > replayed.header.synced));
            self.unwritten.extend(replayed.checkpoint.map(Arc::new));
            while can_index
                && let Some(oldest) = self.unwritten.front().filter(|c| c.tip.end <= synced)
            {
                // On a full disk the log must still open. It tries again as it runs.
                let written = oldest.write(dir);
                can_index = written.is_ok();
                if let Ok(index) = written {
                    self.indexes.push(index);
                    self.state.release(self.unwritten.pop_front().expect("it was just written"));
                }
            }
            if last_report.elapsed() >= PROGRESS_EVERY {
                last_report = Instant::now();
                let end = self.segments.last().map_or(from, |last| last.end);
                let (done, most) = ((self.state.tip.end - from) >> 20, (end - from) >> 20);
                info!("recovering log {}: replayed {done} MiB of at most {most}", dir.id);
            }
        }
        self.has_unrecorded_sync = has_unrecorded_sync.is_some();
        Ok(synced)
    }

    fn cut_tail(&mut self, synced: Position, first_wanted: Position, is_copy: bool) -> Result<()> {
        let dir = &*self.dir;
        let tip = self.state.tip;
        let mut scanner = Scanner::new(dir, &self.segments);
        let mut leftovers = scanner.leftovers(tip.end..Position::LIMIT)?;
        leftovers.synced = if is_copy { synced } else { leftovers.synced.max(synced) };
        if leftovers.synced > tip.end {
            return Err(scanner.damage_after(&tip, &leftovers).into());
        }
        if let Some(first) = self.segments.first().filter(|first| first.start > first_wanted) {
            return Err(segment::missing(dir, first_wanted, first.start).into());
        }
        if !leftovers.garbage.is_empty() {
            let bytes: u64 = leftovers.garbage.iter().map(|range| range.end - range.start).sum();
            let (log, position) = (dir.id, tip.end);
            warn!(%log, %position, bytes, "erasing a torn tail, which was never synced");
        }
        erase_tail(dir, &mut self.segments, tip.end, &leftovers.garbage)
    }

    /// Syncs what is kept. It is written again first: if the last run saw a sync
    /// fail, the kernel has marked pages clean that never reached the disk.
    fn make_durable(&self, synced: Position) -> Result<()> {
        let dir = &*self.dir;
        let doubtful = self.segments.iter().filter(|segment| segment.end > synced);
        for segment in doubtful {
            let filled = filled(segment, &self.indexes, &self.unwritten, &self.state);
            rewrite(dir, &self.segments, synced.max(segment.start)..filled, D::File::read)?;
            segment.file.sync().doing("sync", &segment.path(dir))?;
        }
        // A killed run may have renamed a file into place and not synced its folder.
        for folder in [&dir.segment_folder, &dir.index_folder] {
            dir.disk.sync_folder(folder).doing("sync", folder)?;
        }
        Ok(())
    }

    /// Removes drafts, and the index files that nothing has replaced.
    fn sweep(&self, unusable: &[Position]) -> Result<()> {
        let dir = &*self.dir;
        for &start in unusable {
            if self.indexes.binary_search_by_key(&start, |index| index.header.start).is_err() {
                discard(&dir.disk, &dir.index_path(start))?;
            }
        }
        for folder in [&dir.segment_folder, &dir.index_folder] {
            for name in names_in(&dir.disk, folder)?.iter().filter(|n| n.ends_with(UNFINISHED)) {
                discard(&dir.disk, &folder.join(name))?;
            }
        }
        Ok(())
    }
}

/// Removes the segments from `end` on, and zeroes the garbage in the others. Not yet synced.
pub(crate) fn erase_tail<D: Disk>(
    dir: &LogDir<D>,
    segments: &mut Vec<Segment<D::File>>,
    end: Position,
    garbage: &[Range<Position>],
) -> Result<()> {
    // Newest first, so that a crash in here leaves no hole between files.
    while let Some(unused) = segments.pop_if(|last| last.start >= end) {
        discard(&dir.disk, &unused.path(dir))?;
    }
    garbage.iter().try_for_each(|range| rewrite(dir, segments, range.clone(), |_, _, _| Ok(())))
}

/// The end of a segment's last frame. Spans end with their segment, so one of them knows.
pub(crate) fn filled<F>(
    segment: &Segment<F>,
    indexes: &[IndexFile<F>],
    unwritten: &VecDeque<Arc<Checkpoint>>,
    state: &State,
) -> Position {
    let in_memory = unwritten.iter().rev().map(|checkpoint| checkpoint.tip.end);
    let on_disk = indexes.iter().rev().map(|index| index.header.tip.end);
    let mut ends = std::iter::once(state.tip.end).chain(in_memory).chain(on_disk);
    ends.find(|&end| end <= segment.end).map_or(segment.start, |end| end.max(segment.start))
}
