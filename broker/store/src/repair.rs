//! Making a damaged store usable again, and saying what it has lost.
//!
//! For each damaged log: copy the bad bytes away, cover them with gap frames, append
//! all metadata that is still known, and only then replace the index, which may be
//! what knew it. Good frames never move. Each step can be repeated, and a marker
//! keeps the broker out until the last is done.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use crate::check::salvage::LostOffsets;
use crate::check::walk::{DamagedRange, Inspection};
use crate::check::{Finding, Progress, inspect_all};
use crate::disk::{discard, ensure_folder, names_in, publish, read_text};
use crate::error::IoContext;
use crate::format;
use crate::format::frame::{Frame, HEADER_BYTES, Header, Run, RunKind};
use crate::log_dir::{LogDir, REPAIR_MARKER};
use crate::recovery::{erase_tail, recover};
use crate::scan::Scanner;
use crate::segment::{self, Segment, rewrite};
use crate::store::Layout;
use crate::{
    ArchiveRecord, Bucket, Disk, DiskFile, FileUse, Log, LogId, Now, Position, Result, StoreError,
    cut,
};

const DAMAGED_FOLDER: &str = "damaged";
const FRAME_BYTES: u64 = 1 << 20;
const NEW_SEGMENT_BYTES: u64 = 2 << 20;

#[derive(Clone, Debug)]
pub struct RepairedLog {
    pub id: LogId,
    pub findings: Vec<Finding>,
    /// The copies of the damaged bytes.
    pub set_aside: Vec<PathBuf>,
    /// The offsets that have no message, with those of earlier repairs until they expire.
    pub lost: Vec<LostOffsets>,
    /// The damage is newer than every checkpoint. Rows, committed offsets and the newest messages
    /// of a queue may be lost without trace, and those messages' offsets used again.
    pub may_have_lost_more: bool,
}

/// A store whose logs are whole again. It opens once [`Repair::finish`] is called,
/// so that an interruption before the losses are told leads to their being told again.
#[must_use]
pub struct Repair<D> {
    /// The logs that were repaired: none if there was nothing to do.
    pub logs: Vec<RepairedLog>,
    /// The rows of log 0.
    pub catalog: BTreeMap<Arc<[u8]>, Arc<[u8]>>,
    disk: D,
    marker: PathBuf,
}

impl<D: Disk> Repair<D> {
    pub fn finish(self) -> Result<()> {
        discard(&self.disk, &self.marker)
    }
}

/// The caller must hold the folders' locks.
pub fn repair<D: Disk>(
    disk: &D,
    root: &Path,
    log_folders: &[PathBuf],
    bucket: Option<&Bucket>,
    now: Now,
    mut progress: impl FnMut(Progress),
) -> Result<Repair<D>> {
    let layout = Layout::existing(disk, root, log_folders)?;
    let begun = read_marker(disk, root)?;
    let (mut damaged, mut catalog) = (Vec::new(), BTreeMap::new());
    inspect_all(&layout, (!begun.is_empty(), bucket), &mut progress, |mut log, archive| {
        if log.report.id == LogId::CATALOG {
            catalog = log.salvage.rows.clone().into_iter().collect();
        }
        let earlier = begun.get(&log.report.id);
        if let Some(&(has_unknown_loss, unknown_loss_bytes)) = earlier {
            log.has_unknown_loss |= has_unknown_loss;
            log.unknown_loss_bytes = log.unknown_loss_bytes.max(unknown_loss_bytes);
        }
        log.salvage.believe_offsets(format::most_offsets_in(
            log.unknown_loss_bytes,
            layout.manifest.format,
        ));
        let is_harmless = |found: &Finding| {
            matches!(found, Finding::TornTail { .. } | Finding::ArchiveNotChecked)
        };
        if earlier.is_some() || !log.report.findings.iter().all(is_harmless) {
            damaged.push((log, archive));
        }
    })?;
    let marker = root.join(REPAIR_MARKER);
    if !damaged.is_empty() {
        let line = |(log, _): &(Inspection, _)| {
            format!("{} {} {}\n", log.report.id, log.has_unknown_loss, log.unknown_loss_bytes)
        };
        let text: String = damaged.iter().map(line).collect();
        let fill = |file: &D::File| file.write(text.as_bytes(), 0);
        publish(disk, &marker, text.len() as u64, FileUse::Other, fill)?;
    }
    let mut logs = Vec::new();
    for (log, archive) in damaged {
        let dir = layout.tool_dir(log.report.id)?;
        let (segments, copies) = (Segment::open_all(&dir)?, root.join(DAMAGED_FOLDER));
        let mut repairer = Repairer { dir: &dir, segments, found: &log, copies, now };
        repairer.run()?;
        let set_aside = repairer.copies_of_this_log()?;
        let repaired = archive.map(|it| it.repair(now.unix_millis as u32)).transpose()?;
        let (record, losses) = repaired.unzip();
        rebuild_index(&dir, record, now)?;
        let in_archive = losses.into_iter().flatten().map(|(queue, offsets)| LostOffsets {
            queue,
            name: None,
            offsets,
        });
        logs.push(RepairedLog {
            id: dir.id,
            set_aside,
            lost: in_archive.chain(log.salvage.lost()).collect(),
            findings: log.report.findings,
            may_have_lost_more: log.has_unknown_loss,
        });
    }
    Ok(Repair { logs, catalog, disk: disk.clone(), marker })
}

/// The logs that an interrupted repair was working on, each with its `has_unknown_loss` and
/// `unknown_loss_bytes`, which a half-repaired log no longer shows.
fn read_marker(disk: &impl Disk, root: &Path) -> Result<BTreeMap<LogId, (bool, u64)>> {
    let text = read_text(disk, root, REPAIR_MARKER)?.unwrap_or_default();
    let parse = |line: &str| {
        let mut words = line.split(' ');
        let log = LogId(words.next()?.parse().ok()?);
        Some((log, (words.next()?.parse().ok()?, words.next()?.parse().ok()?)))
    };
    Ok(text.lines().filter_map(parse).collect())
}

/// It also has the log store the link to its repaired archive, if there is one.
fn rebuild_index<D: Disk>(
    dir: &Arc<LogDir<D>>,
    archive: Option<ArchiveRecord>,
    now: Now,
) -> Result<()> {
    for start in dir.index_starts()? {
        discard(&dir.disk, &dir.index_path(start))?;
    }
    let (mut log, mut refusal) =
        (Log::new(recover(dir)?, &crate::OpenMode::Lead { epoch: 0 }), None);
    if let Some(record) = archive {
        log.store_archive_record(record, ());
        log.run_blocking(now, |(), outcome| refusal = outcome.err());
    }
    refusal.map_or_else(
        || log.close_blocking(now),
        |cause| Err(StoreError::Append { log: dir.id, cause }),
    )
}

struct Repairer<'a, D: Disk> {
    dir: &'a LogDir<D>,
    segments: Vec<Segment<D::File>>,
    found: &'a Inspection,
    copies: PathBuf,
    now: Now,
}

impl<D: Disk> Repairer<'_, D> {
    fn run(&mut self) -> Result<()> {
        let (dir, found) = (self.dir, self.found);
        self.fill_holes()?;
        // Writing a bad sector is what makes a disk replace it.
        found.unreadable.iter().try_for_each(|range| self.zero(range.clone()))?;
        found.damaged_ranges.iter().try_for_each(|damaged| self.cover(damaged))?;
        found.torn_tail.iter().try_for_each(|range| self.set_aside(range.clone()))?;
        erase_tail(dir, &mut self.segments, found.tip.end, &found.torn_tail)?;
        self.make_durable()?;
        self.restate()?;
        // The metadata that raised each queue's bounds for the last trim may be lost. Without these
        // segments, the replay finds the bounds by itself.
        let mut trimmed = self.segments.iter().filter(|s| s.end <= found.salvage.trimmed);
        trimmed.try_for_each(|segment| discard(&dir.disk, &segment.path(dir)))
    }

    /// Puts zeros, which take no space, where files are missing or cut short.
    fn fill_holes(&mut self) -> Result<()> {
        let dir = self.dir;
        let starts = self.segments.iter().skip(1).map(|next| next.start);
        for (segment, next) in self.segments.iter().zip(starts.chain([self.found.tip.end])) {
            let path = segment.path(dir);
            if segment.file.size().doing("read", &path)? < segment.len() {
                segment.file.write(&[0], segment.len() - 1).doing("write", &path)?;
            }
            if segment.end < next {
                let fill = |file: &D::File| file.write(&[0], next - segment.end - 1);
                publish(&dir.disk, &dir.segment_path(segment.end, next), 0, FileUse::Other, fill)?;
            }
        }
        self.segments = Segment::open_all(dir)?;
        Ok(())
    }

    fn zero(&self, range: Range<Position>) -> Result<()> {
        rewrite(self.dir, &self.segments, range, |_, _, _| Ok(()))
    }

    fn cover(&self, damaged: &DamagedRange) -> Result<()> {
        let DamagedRange { range, mut previous, is_followed } = damaged.clone();
        for segment in self.segments.iter().filter(|s| s.start < range.end && s.end > range.start) {
            let piece = range.start.max(segment.start)..range.end.min(segment.end);
            let garbage = Scanner::new(self.dir, &self.segments).leftovers(piece.clone())?.garbage;
            let used = garbage.last().map_or(piece.start, |last| last.end.min(piece.end));
            self.set_aside(piece.start..used)?;
            if piece.end - piece.start < HEADER_BYTES as u64 {
                self.zero(piece)?;
                continue;
            }
            // A replay passes over the zeros at the end of a segment if a frame follows.
            let is_passed = piece.end == segment.end && (is_followed || piece.end < range.end);
            let end =
                if is_passed { used.max(piece.start + HEADER_BYTES as u64) } else { piece.end };
            let mut position = piece.start;
            while position < end {
                let len =
                    if end - position < 2 * FRAME_BYTES { end - position } else { FRAME_BYTES };
                let header = Header { gap: true, ..self.header(position, previous.take()) };
                self.write(&header, &mut vec![0; len as usize])?;
                position += len;
            }
        }
        Ok(())
    }

    /// Copies a range of one segment, unless an interrupted repair has.
    fn set_aside(&self, range: Range<Position>) -> Result<()> {
        let disk = &self.dir.disk;
        let Some(segment) = segment::holding(&self.segments, range.start) else {
            return Ok(());
        };
        if range.is_empty() {
            return Ok(());
        }
        let (log, start, end) = (self.dir.id.folder_name(), range.start.0, range.end.0);
        let name = format!("{log}-{start:020}-{end:020}.bin");
        ensure_folder(disk, &self.copies)?;
        if names_in(disk, &self.copies)?.contains(&name) {
            return disk.sync_folder(&self.copies).doing("sync", &self.copies);
        }
        let fill =
            |to: &_| cut::copy(&*segment.file, start - segment.start.0..end - segment.start.0, to);
        publish(disk, &self.copies.join(name), end - start, FileUse::Other, fill).map(drop)
    }

    fn copies_of_this_log(&self) -> Result<Vec<PathBuf>> {
        let log = self.dir.id.folder_name();
        let mut names = names_in(&self.dir.disk, &self.copies)?;
        names.retain(|name| name.starts_with(&log) && name.ends_with(".bin"));
        Ok(names.iter().map(|name| self.copies.join(name)).collect())
    }

    fn header(&self, position: Position, previous: Option<u32>) -> Header {
        Header {
            format: self.dir.format.current(),
            log: self.dir.id,
            gap: false,
            epoch: self.found.tip.epoch,
            previous: previous.unwrap_or(0),
            position,
            synced: Position(0),
            unix_millis: self.now.unix_millis,
        }
    }

    /// Seals a frame and writes it. Returns its checksum.
    fn write(&self, header: &Header, frame: &mut [u8]) -> Result<u32> {
        let segment = segment::holding(&self.segments, header.position).expect("it has a place");
        header.seal(frame, self.dir.salt);
        let written = segment.file.write(frame, header.position - segment.start);
        written.doing("write", &segment.path(self.dir))?;
        Ok(Frame::trusted(frame).checksum)
    }

    /// Writes again whatever a failed sync may have left in the page cache alone, and syncs.
    fn make_durable(&self) -> Result<()> {
        let (dir, found) = (self.dir, self.found);
        let unsynced = (self.segments.iter())
            .map(|segment| found.synced.max(segment.start)..found.tip.end.min(segment.end));
        for range in unsynced.chain(found.gaps.iter().cloned()) {
            rewrite(dir, &self.segments, range, D::File::read)?;
        }
        for segment in &self.segments {
            segment.file.sync().doing("sync", &segment.path(dir))?;
        }
        dir.disk.sync_folder(&dir.segment_folder).doing("sync", &dir.segment_folder)
    }

    /// Appends all metadata, so that none depends on lost frames or on the old index.
    fn restate(&mut self) -> Result<()> {
        let (mut end, mut previous) = (self.found.tip.end, self.found.tip.checksum);
        let mut metadata = self.found.salvage.metadata().into_iter().peekable();
        while metadata.peek().is_some() {
            let mut frame = vec![0; HEADER_BYTES];
            Run::write(&mut frame, RunKind::Metadata, |frame| {
                while let Some(record) = metadata.next_if(|_| frame.len() < FRAME_BYTES as usize) {
                    record.encode(frame);
                }
            });
            let len = frame.len() as u64;
            let limit = self.segments.last().map_or(end, |last| last.end);
            let position = if end + len <= limit { end } else { limit };
            if position == limit {
                self.segments.push(Segment::create(self.dir, limit, len.max(NEW_SEGMENT_BYTES))?);
            }
            let header = Header { synced: end, ..self.header(position, previous) };
            (end, previous) = (position + len, Some(self.write(&header, &mut frame)?));
            let last = self.segments.last().expect("it was just written");
            last.file.sync().doing("sync", &last.path(self.dir))?;
        }
        Ok(())
    }
}
