//! Damage that a running log has met: finding how far it goes, and giving its messages up.
//!
//! Readers stop at damage, since the disk may recover or another replica may have the messages.
//! Once an operator gives it up they pass over it. That is a row in the log, which changes nothing
//! on a replica whose own copy is intact.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use tracing::{error, info};

use super::Log;
use crate::ranges::Ranges;
use crate::search::FrameCheck;
use crate::task::TaskKind;
use crate::verify::{Examination, Examined, Verdict};
use crate::{Damage, DamagedFrames, Disk, Position, QueueId, segment};

/// The row that lists the damage that was given up, as pairs of positions.
const GIVEN_UP_ROW: &[u8] = b"given-up";
const MAX_DAMAGED_RANGES: usize = 1024;
/// A failing cable or controller may recover, and an operator may restore the bytes.
const RECHECK_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Damages {
    /// The known damage, by its start.
    found: BTreeMap<Position, Arc<DamagedFrames>>,
    /// The gap frames that held messages have been looked for in. A repair has given those up.
    gaps: Ranges,
    suspect: Option<Position>,
    is_examining: bool,
    pub recheck_at: Option<Instant>,
    /// The start of the range that was rechecked last.
    rechecked: Position,
}

impl<D: Disk, W> Log<D, W> {
    /// The damage that readers have met since the start, unless it has been given up.
    pub fn damage(&self) -> impl Iterator<Item = &DamagedFrames> {
        let found = self.damages.found.values().map(Arc::as_ref);
        found.filter(|it| it.end > self.state.trimmed && !self.is_all_given_up(it))
    }

    pub(super) fn damage_at(&self, position: Position) -> Option<&Arc<DamagedFrames>> {
        let (_, before) = self.damages.found.range(..=position).next_back()?;
        Some(before).filter(|before| position < before.end)
    }

    /// Narrows `range` to what lies between the damage before `position` and the damage after.
    pub(super) fn between_damage(
        &self,
        range: Range<Position>,
        position: Position,
    ) -> Range<Position> {
        let mut ends = self.damages.found.range(..position).rev().map(|(_, found)| found.end);
        let start =
            ends.find(|&end| end <= position).map_or(range.start, |end| end.max(range.start));
        let next = self.damages.found.range(position + 1..).next();
        start..next.map_or(range.end, |(&next, _)| next.min(range.end))
    }

    /// Reports that a [`Miss::Cold`](crate::Miss::Cold) in a segment could not be read.
    pub fn read_failed(&mut self, file: &Arc<D::File>, offset: u64) {
        if let Some(segment) = self.segment_of(file) {
            self.suspect(segment.start + offset);
        }
    }

    /// Has the frame at `position` examined, since it could not be verified or read.
    pub fn suspect(&mut self, position: Position) {
        if self.damage_at(position).is_none() && self.damages.gaps.holding(position).is_none() {
            self.damages.suspect.get_or_insert(position);
        }
    }

    /// Prepares the verification of an [`Extent`](crate::Extent) that has left the page cache since
    /// a read gave it. `None` if the file is none of this log's segments.
    pub fn check_frame(&mut self, file: &Arc<D::File>, offset: u64) -> Option<FrameCheck<D::File>> {
        let start = self.segment_of(file)?.start + offset;
        self.will_read_from_disk(file, offset);
        Some(FrameCheck { frames: self.frames_around(start)?, position: start })
    }

    pub(super) fn given_up(&self) -> impl Iterator<Item = Range<Position>> {
        let row = self.state.rows.get(GIVEN_UP_ROW).map_or(&[][..], |row| row);
        row.chunks_exact(16)
            .map(|mut pair| Position(pair.get_u64_le())..Position(pair.get_u64_le()))
    }

    /// Whether readers pass over the message at `position`.
    #[inline]
    pub(super) fn is_lost(&self, position: Position) -> bool {
        !self.damages.found.is_empty()
            && self.damage_at(position).is_some()
            && self.is_given_up(position)
    }

    pub(super) fn is_given_up(&self, position: Position) -> bool {
        self.given_up().any(|range| range.contains(&position))
            || self.damages.gaps.holding(position).is_some()
    }

    fn is_all_given_up(&self, frames: &DamagedFrames) -> bool {
        self.given_up()
            .any(|range| range.start <= frames.damage.position && frames.end <= range.end)
    }

    /// Lets readers and timers pass over these ranges of [`Log::damage`], also after a restart.
    /// `waiter` is handed back unless each is exactly one of those. Await it before the next call.
    pub fn give_up(&mut self, ranges: &[Range<Position>], waiter: W) -> Result<(), W> {
        let is_known = |range: &Range<_>| {
            self.damage_at(range.start).is_some_and(|it| (it.damage.position..it.end) == *range)
        };
        if !ranges.iter().all(is_known) {
            return Err(waiter);
        }
        let kept = self.given_up().filter(|it| it.end > self.state.trimmed && !ranges.contains(it));
        let mut row = Vec::new();
        for range in kept.chain(ranges.iter().cloned()) {
            [range.start, range.end].iter().for_each(|position| row.put_u64_le(position.0));
        }
        // Recovery stops at damage that no checkpoint lies beyond.
        if !self.is_copy() {
            self.end_span();
        }
        self.put_even_if_full(GIVEN_UP_ROW, &row, waiter);
        Ok(())
    }

    pub(super) fn poll_examination(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        if self.damages.is_examining || self.closing {
            return None;
        }
        let (position, is_recheck) = match self.damages.suspect.take() {
            Some(position) => (position, false),
            None => (self.next_to_recheck(now)?, true),
        };
        let mut frames = self.frames_around(position)?;
        if is_recheck {
            frames.range.start = position;
        }
        self.damages.is_examining = true;
        let index = self.index_at(position).cloned();
        Some(TaskKind::Examine(Examination { frames, position, index }))
    }

    /// One range at a time, in turn, since each may take a failing disk many seconds.
    fn next_to_recheck(&mut self, now: Instant) -> Option<Position> {
        self.damages.recheck_at.take_if(|at| *at <= now)?;
        let trimmed = self.state.trimmed;
        self.damages.found.retain(|_, found| found.end > trimmed);
        let starts = Vec::from_iter(self.damage().map(|it| it.damage.position));
        let next = starts.iter().find(|&&start| start > self.damages.rechecked);
        self.damages.rechecked = *next.or(starts.first())?;
        Some(self.damages.rechecked)
    }

    pub(super) fn examined(
        &mut self,
        Examined { position, verdict, gap, mut queues }: Examined,
        now: Instant,
    ) {
        self.damages.is_examining = false;
        if let Some(gap) = gap.filter(|it| it.contains(&position)) {
            return self.damages.gaps.insert(gap);
        }
        let known = self.damage_at(position).cloned();
        if let Some(known) = &known {
            self.damages.found.remove(&known.damage.position);
        }
        match verdict {
            Verdict::Intact(frames) => {
                if let Some(known) = known {
                    let Damage { path, offset, .. } = &known.damage;
                    info!("{path:?} reads back intact at byte {offset} again");
                }
                self.verified.add(frames, now);
            }
            Verdict::Damaged(range) => {
                if queues.is_empty() {
                    queues.extend(self.spans().flat_map(|span| span.queues_in(&range)));
                }
                self.record_damage(range, &queues, known.is_none());
            }
        }
        if !self.damages.found.is_empty() {
            self.damages.recheck_at.get_or_insert(now + RECHECK_EVERY);
        }
    }

    fn record_damage(&mut self, range: Range<Position>, queues: &[(QueueId, u32)], is_new: bool) {
        let Some(segment) = segment::holding(&self.segments, range.start) else {
            return;
        };
        let what = "a frame fails its checksum or cannot be read";
        let (damage, mut messages) =
            (segment.damage(&self.dir, range.start, what), BTreeMap::new());
        queues
            .iter()
            .for_each(|&(queue, count)| *messages.entry(queue).or_default() += u64::from(count));
        let frames = DamagedFrames { damage, end: range.end, messages };
        if is_new && !self.is_all_given_up(&frames) {
            let (bytes, count) = (range.end - range.start, frames.messages.values().sum::<u64>());
            error!(
                "{}. Those {bytes} bytes are not served (messages: {count}); see `ringmq doctor`",
                frames.damage
            );
        }
        self.verified.remove(range.clone());
        // One that is forgotten is found again by the next reader.
        if self.damages.found.len() >= MAX_DAMAGED_RANGES {
            self.damages.found.pop_first();
        }
        self.damages.found.insert(range.start, Arc::new(frames));
    }
}
