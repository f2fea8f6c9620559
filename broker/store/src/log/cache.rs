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
const MAX_READ_AHEAD_BYTES: u64 = 8 << 20;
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
    /// From the first of a row of misses to the end of what has been read for them.
    missed: Range<Position>,
    read_ahead: Option<Range<Position>>,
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

    /// Reads further ahead, up to `limit`, the longer that misses follow each other.
    pub(super) fn record_miss(&mut self, miss: Range<Position>, limit: Position) {
        let row = &mut self.missed;
        let is_near = row.end <= miss.end + 2 * MAX_READ_AHEAD_BYTES
            && miss.start <= row.end + MAX_READ_AHEAD_BYTES / 8;
        if miss.start < row.start || !is_near {
            *row = miss;
            return;
        }
        let end = limit.min(miss.end + (miss.start - row.start).min(MAX_READ_AHEAD_BYTES));
        if end > row.end {
            let start = row.end.max(miss.start);
            let due = self
                .read_ahead
                .take()
                .filter(|due| due.end == start && end - due.start <= 2 * MAX_READ_AHEAD_BYTES);
            (self.read_ahead, row.end) = (Some(due.map_or(start, |due| due.start)..end), end);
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
        wanted.extend(self.cache.read_ahead.take().map(|range| (Advice::Read, range)));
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

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// What is read ahead after a miss of 1 MiB at `at`, all in MiB.
    fn ahead_of(cache: &mut Cache, at: u64) -> Option<Range<u64>> {
        cache.record_miss(Position(at * MIB)..Position((at + 1) * MIB), Position(130 * MIB));
        cache.read_ahead.take().map(|it| it.start.0 / MIB..it.end.0 / MIB)
    }

    #[test]
    fn only_misses_in_a_row_read_ahead_and_within_bounds() {
        let cache = &mut Cache::default();
        assert_eq!([50, 20, 100, 100].map(|at| ahead_of(cache, at)), [None, None, None, None]);
        let ahead = [101, 101, 103, 107, 115, 124].map(|at| ahead_of(cache, at));
        assert_eq!(
            ahead,
            [Some(101..103), None, Some(103..107), Some(107..115), Some(115..124), Some(124..130)]
        );
        // Another reader, over the same frames.
        assert_eq!([101, 102].map(|at| ahead_of(cache, at)), [None, Some(102..104)]);
    }
}
