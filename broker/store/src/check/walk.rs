//! One pass over a log, from its first segment, that steps over whatever is damaged.

use std::ops::Range;
use std::sync::Arc;

use super::indexes::IndexCheck;
use super::salvage::Salvage;
use super::{Finding, LogReport, Progress};
use crate::format::frame::{Frame, HEADER_BYTES, Tip};
use crate::format::metadata::Metadata;
use crate::log_dir::LogDir;
use crate::markers::Marker;
use crate::scan::Scanner;
use crate::segment::{self, Segment};
use crate::state::State;
use crate::{Damage, Disk, Position, Result, StoreError};

const PROGRESS_BYTES: u64 = 16 << 20;

/// Where the chain of frames is broken, though it had been synced.
#[derive(Clone)]
pub(crate) struct DamagedRange {
    /// From the end of a good frame to where the replay went on.
    pub range: Range<Position>,
    /// The checksum of that good frame.
    pub previous: Option<u32>,
    /// Whether a good frame starts where the range ends.
    pub is_followed: bool,
}

pub(crate) struct Inspection {
    pub report: LogReport,
    pub salvage: Salvage,
    pub damaged_ranges: Vec<DamagedRange>,
    /// The gap frames that repairs have written.
    pub gaps: Vec<Range<Position>>,
    pub unreadable: Vec<Range<Position>>,
    /// The end of the log once its damaged ranges are covered.
    pub tip: Tip,
    pub torn_tail: Vec<Range<Position>>,
    pub synced: Position,
    /// Something may be lost past the newest checkpoint, so `salvage` may be incomplete.
    pub has_unknown_loss: bool,
    /// How many bytes past the newest checkpoint are known to be lost.
    pub unknown_loss_bytes: u64,
}

struct Walk<'a, D: Disk> {
    dir: &'a LogDir<D>,
    segments: &'a [Segment<D::File>],
    state: State,
    indexes: IndexCheck<D::File>,
    /// Old index files cannot agree with a log that has lost frames.
    compares: bool,
    mid_repair: bool,
    /// The log's frames tell of another replica's syncs.
    is_copy: bool,
    /// Where the log may begin without a trim.
    began: Position,
    /// Whether `found.synced` takes account of every frame to come.
    has_looked_ahead: bool,
    /// The end of the checkpoint that has been salvaged.
    checkpointed: Position,
    found: Inspection,
}

pub(crate) fn inspect<D: Disk>(
    dir: &LogDir<D>,
    mid_repair: bool,
    progress: &mut impl FnMut(Progress),
) -> Result<Inspection> {
    let markers = Marker::all(dir)?;
    if markers.iter().any(|marker| matches!(marker, Marker::Cut { .. } | Marker::Restart(_))) {
        return Err(StoreError::CutUnfinished(dir.id));
    }
    let segments = Segment::open_all(dir)?;
    let holes = segment::holes(dir, &segments)?;
    let mut findings: Vec<_> = holes.iter().cloned().map(Finding::Damage).collect();
    let first = segments.first().map(|first| first.start);
    let indexes = IndexCheck::open(dir, first.unwrap_or_default(), &mut findings)?;
    // If every segment is missing, the log goes on where its index ends.
    let began = Marker::start_among(&markers);
    let start = first.unwrap_or(indexes.synced.max(began));
    let found = Inspection {
        report: LogReport { id: dir.id, messages: 0, bytes: 0, findings },
        salvage: Salvage::default(),
        damaged_ranges: Vec::new(),
        gaps: Vec::new(),
        unreadable: Vec::new(),
        tip: Tip::default(),
        torn_tail: Vec::new(),
        synced: indexes.synced,
        has_unknown_loss: first.is_none() && start > began,
        unknown_loss_bytes: 0,
    };
    let mut walk = Walk {
        dir,
        segments: &segments,
        state: State::new(start, dir.options.index_keys),
        indexes,
        compares: !mid_repair,
        mid_repair,
        is_copy: markers.contains(&Marker::Copy),
        began,
        has_looked_ahead: false,
        checkpointed: Position(0),
        found,
    };
    let mut scanner = Scanner::tolerant(dir, &segments);
    let total = segments.last().map_or(0, |last| last.end - start);
    let mut reported = 0;
    while walk.step(&mut scanner)? {
        let done = walk.state.tip.end - start;
        if done >= reported + PROGRESS_BYTES {
            reported = done;
            progress(Progress { log: dir.id, done, total });
        }
    }
    walk.found.unreadable = scanner.into_unreadable();
    Ok(walk.finish(start, &holes))
}

impl<D: Disk> Walk<'_, D> {
    /// Passes one frame or one damaged range. False at the end of the log.
    fn step(&mut self, scanner: &mut Scanner<'_, D>) -> Result<bool> {
        let tip = self.state.tip;
        if let Some(frame) = scanner.frame_after(&tip)? {
            self.apply(&frame);
            return Ok(true);
        }
        if self.found.synced <= tip.end || !self.has_looked_ahead {
            self.has_looked_ahead = true;
            let leftovers = scanner.leftovers(tip.end..Position::LIMIT)?;
            self.learn_synced(leftovers.synced);
            if self.found.synced <= tip.end {
                self.found.torn_tail = leftovers.garbage;
                return Ok(false);
            }
        }
        // The damaged range must have room for a gap frame.
        let header = HEADER_BYTES as u64;
        let cramped = segment::holding(self.segments, tip.end).filter(|s| s.end - tip.end < header);
        let earliest = cramped.map_or(tip.end, |segment| segment.end) + header;
        let next = scanner.first_frame(earliest)?;
        let end = next.unwrap_or(self.found.synced.max(earliest));
        let mut leftovers = scanner.leftovers(tip.end..end)?;
        leftovers.synced = end;
        self.step_over(end, next.is_some(), scanner.damage_after(&tip, &leftovers));
        Ok(true)
    }

    fn apply(&mut self, frame: &Frame<'_>) {
        let (position, end) = (frame.header.position, self.state.tip.end);
        let segment = segment::holding(self.segments, position).expect("it was read from it");
        // A span that was full at a start has taken one more frame, so its file has the say.
        let span_ends = match self.indexes.next_end().filter(|_| self.compares) {
            Some(indexed_end) => indexed_end <= end,
            None => self.state.span.is_full(end),
        };
        if position == segment.start || span_ends {
            self.end_span(position > segment.start);
        }
        self.use_checkpoint(position);
        if let Err(wrong) = self.state.apply(frame) {
            return self.step_over(frame.end(), false, segment.damage(self.dir, position, wrong.0));
        }
        self.found.salvage.add_frame(frame);
        self.learn_synced(frame.header.synced);
        if frame.header.gap {
            self.found.gaps.push(position..frame.end());
        } else {
            self.found.report.bytes += frame.bytes.len() as u64;
        }
    }

    fn step_over(&mut self, end: Position, is_followed: bool, damage: Damage) {
        let tip = self.state.tip;
        self.compares = false;
        self.end_span(true);
        self.report(damage);
        let damaged = DamagedRange { range: tip.end..end, previous: tip.checksum, is_followed };
        self.found.damaged_ranges.push(damaged);
        self.state.tip = Tip { start: end, end, checksum: None, ..tip };
    }

    fn report(&mut self, damage: Damage) {
        let findings = &mut self.found.report.findings;
        // A hole among the files is a break in the chain too.
        let at = damage.position;
        let is_same = |found: &Finding| matches!(found, Finding::Damage(d) if d.position == at);
        if !findings.iter().any(is_same) {
            findings.push(Finding::Damage(damage));
        }
    }

    fn end_span(&mut self, in_last_segment: bool) {
        if let Some(checkpoint) = self.state.checkpoint() {
            if self.compares {
                let finding = self.indexes.compare(self.dir, &checkpoint, in_last_segment);
                self.found.report.findings.extend(finding);
            }
            self.state.release(Arc::new(checkpoint));
        }
    }

    fn learn_synced(&mut self, by_a_frame: Position) {
        if !self.is_copy {
            self.found.synced = self.found.synced.max(by_a_frame);
        }
    }

    /// Salvages the newest checkpoint, if that ends by `position`.
    fn use_checkpoint(&mut self, position: Position) {
        if let Some(newest) = self.indexes.newest.take_if(|newest| newest.tip.end <= position) {
            self.checkpointed = newest.tip.end;
            self.found.salvage.expect_checkpoint();
            for mut record in newest.snapshot().metadata() {
                // In an index that the repair has rebuilt, queues start after their losses.
                if let (Metadata::Bounds { queue, min, .. }, true) = (&mut record, self.mid_repair)
                {
                    *min = self.found.salvage.before_losses(*queue, *min);
                }
                self.found.salvage.add_record(record);
            }
        }
    }

    fn finish(mut self, start: Position, holes: &[Damage]) -> Inspection {
        let (dir, tip) = (self.dir, self.state.tip);
        self.end_span(true);
        self.use_checkpoint(Position::LIMIT);
        self.found.salvage.correct(&self.state);
        if start > self.state.trimmed.max(self.began) {
            let trimmed = self.found.salvage.trimmed;
            let from = if trimmed < start { trimmed } else { self.state.trimmed };
            self.report(segment::missing(dir, from, start));
        }
        let segment_of = |at| segment::holding(self.segments, at).expect("it was read from it");
        let Self { mut found, checkpointed, .. } = self;
        for range in &found.unreadable {
            let damage =
                segment_of(range.start).damage(dir, range.start, "the disk cannot read it");
            found.report.findings.push(Finding::Damage(damage));
        }
        for range in &found.torn_tail {
            let segment = segment_of(range.start);
            let (path, offset) = (segment.path(dir), range.start - segment.start);
            let bytes = range.end - range.start;
            found.report.findings.push(Finding::TornTail { path, offset, bytes });
        }

        let past_checkpoint = |DamagedRange { range, .. }: &DamagedRange| {
            range.end.max(checkpointed) - range.start.max(checkpointed)
        };
        found.unknown_loss_bytes = found.damaged_ranges.iter().map(past_checkpoint).sum();
        found.has_unknown_loss |= found.unknown_loss_bytes > 0
            || start > checkpointed.max(found.salvage.trimmed).max(self.began)
            || holes.iter().any(|hole| hole.position >= tip.start)
            || found.unreadable.iter().any(|range| range.end > tip.end);
        found.salvage.trimmed = found.salvage.trimmed.max(start);
        found.report.messages = found.salvage.messages;
        Inspection { tip, ..found }
    }
}
