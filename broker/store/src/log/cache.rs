//! Steering the page cache: steady write-back, reading ahead, and dropping what nobody will read.
//!
//! All of it is advice. A log has one piece under way at most, and falls behind rather than wait.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Log;
use crate::segment::FOLIO_BYTES;
use crate::task::TaskKind;
use crate::{Advice, Disk, Position};

const PAGE_BYTES: u64 = 4096;
/// Readers of old messages are followed in regions of this size.
const REGION_BYTES: u64 = 16 << 20;
const MAX_REGIONS: usize = 4096;
/// Bytes are left alone for this long: responses may still name them, as cached ones too, and
/// the readers of other queues may be about to come by.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Cache {
    pub is_advising: bool,
    written_back: Position,
    evicted: Position,
    /// How far to evict, and when.
    next_eviction: Option<(Position, Instant)>,
    /// When each cold region was last read, by its start.
    replayed: BTreeMap<Position, Instant>,
    last_replayed: Option<(Position, Instant)>,
    sweep_at: Option<Instant>,
}

fn round_down(position: Position, unit: u64) -> Position {
    Position(position.0 - position.0 % unit)
}

impl Cache {
    pub(super) fn deadlines(&self) -> [Option<Instant>; 2] {
        [self.next_eviction.map(|(_, at)| at), self.sweep_at]
    }

    /// Records a read, if all of its region lies below `cold_below`.
    pub(super) fn record_read(&mut self, at: Position, cold_below: Position, now: Instant) {
        let start = round_down(at, REGION_BYTES);
        if start + REGION_BYTES <= cold_below
            && self.last_replayed.replace((start, now)) != Some((start, now))
            && (self.replayed.len() < MAX_REGIONS || self.replayed.contains_key(&start))
        {
            self.replayed.insert(start, now);
            self.sweep_at.get_or_insert(now + GRACE);
        }
    }

    fn take_idle(&mut self, now: Instant) -> Vec<Range<Position>> {
        if self.sweep_at.take_if(|at| *at <= now).is_none() {
            return Vec::new();
        }
        let idle = self.replayed.iter().filter(|(_, read_at)| **read_at + GRACE <= now);
        let regions = idle.map(|(&start, _)| start..start + REGION_BYTES).collect();
        self.replayed.retain(|_, read_at| *read_at + GRACE > now);
        self.sweep_at = (!self.replayed.is_empty()).then(|| now + GRACE / 4);
        regions
    }
}

impl<D: Disk, W> Log<D, W> {
    /// Where the last `bytes` of the log begin.
    pub(super) fn back_by(&self, bytes: u64) -> Position {
        Position(self.state.tip.end.0.saturating_sub(bytes))
    }

    pub(super) fn poll_cache(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        if self.cache.is_advising || self.closing {
            return None;
        }
        let mut wanted = Vec::new();
        wanted.extend(self.due_write_back().map(|range| (Advice::WriteBack, range)));
        wanted.extend(self.misses.take_read_ahead().map(|range| (Advice::Read, range)));
        let unwanted = self.due_eviction(now).into_iter().chain(self.cache.take_idle(now));
        for range in unwanted {
            self.verified.remove(range.clone());
            wanted.push((Advice::Evict, range));
        }
        let mut pieces = Vec::new();
        for (advice, Range { start, end }) in wanted {
            let first = self.segments.partition_point(|segment| segment.end <= start);
            for segment in self.segments[first..].iter().take_while(|it| it.start < end) {
                let within =
                    start.max(segment.start) - segment.start..end.min(segment.end) - segment.start;
                pieces.push((Arc::clone(&segment.file), advice, within));
            }
        }
        self.cache.is_advising = !pieces.is_empty();
        self.cache.is_advising.then_some(TaskKind::Advise(pieces))
    }

    fn due_write_back(&mut self) -> Option<Range<Position>> {
        let least = self.tuning.write_back_bytes?;
        let start = self.cache.written_back.max(self.flusher.synced).max(self.tail.direct_end);
        let end = round_down(self.state.tip.end, PAGE_BYTES);
        (start + least <= end).then(|| {
            self.cache.written_back = end;
            start..end
        })
    }

    fn due_eviction(&mut self, now: Instant) -> Option<Range<Position>> {
        let due = self.cache.next_eviction.take_if(|(_, at)| *at <= now);
        let range = due.map(|(end, _)| std::mem::replace(&mut self.cache.evicted, end)..end);
        if let Some(kept) = self.tuning.cached_bytes.filter(|_| self.cache.next_eviction.is_none())
        {
            let end = round_down(self.back_by(kept).min(self.flusher.synced), FOLIO_BYTES);
            self.cache.next_eviction = (end > self.cache.evicted).then(|| (end, now + GRACE));
        }
        range
    }
}
