//! Frames that readers have missed in the page cache, and how far to read ahead of them.
//!
//! A fetch goes on with the partitions that it has in the cache, so no read of its own would bring
//! the next frames in.

use std::ops::Range;

use crate::Position;

const MAX_READ_AHEAD_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub(super) struct Misses {
    last: Range<Position>,
    /// From the first of a row of misses to the end of what has been read for them.
    row: Range<Position>,
    read_ahead: Option<Range<Position>>,
}

impl Misses {
    /// The readers of other queues will want the same frames.
    pub(super) fn last(&self) -> Option<Range<Position>> {
        Some(self.last.clone()).filter(|it| !it.is_empty())
    }

    /// Reads further ahead, up to `limit`, the longer that misses follow each other.
    pub(super) fn record(&mut self, miss: Range<Position>, limit: Position) {
        self.last = miss.clone();
        let row = &mut self.row;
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

    pub(super) fn take_read_ahead(&mut self) -> Option<Range<Position>> {
        self.read_ahead.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// What is read ahead after a miss of 1 MiB at `at`, all in MiB.
    fn ahead_of(misses: &mut Misses, at: u64) -> Option<Range<u64>> {
        misses.record(Position(at * MIB)..Position((at + 1) * MIB), Position(130 * MIB));
        misses.take_read_ahead().map(|it| it.start.0 / MIB..it.end.0 / MIB)
    }

    #[test]
    fn only_misses_in_a_row_read_ahead_and_within_bounds() {
        let misses = &mut Misses::default();
        assert_eq!([50, 20, 100, 100].map(|at| ahead_of(misses, at)), [None, None, None, None]);
        let ahead = [101, 101, 103, 107, 115, 124].map(|at| ahead_of(misses, at));
        assert_eq!(
            ahead,
            [Some(101..103), None, Some(103..107), Some(107..115), Some(115..124), Some(124..130)]
        );
        // Another reader, over the same frames.
        assert_eq!([101, 102].map(|at| ahead_of(misses, at)), [None, Some(102..104)]);
    }
}
