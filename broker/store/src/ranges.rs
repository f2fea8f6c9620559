//! A set of positions, kept as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Position;

/// No two of its ranges overlap or touch.
#[derive(Default)]
pub(crate) struct Ranges {
    ends_by_start: BTreeMap<Position, Position>,
}

impl Ranges {
    pub(crate) fn len(&self) -> usize {
        self.ends_by_start.len()
    }

    /// The last range that starts at or before `position`.
    pub(crate) fn before(&self, position: Position) -> Option<Range<Position>> {
        self.ends_by_start.range(..=position).next_back().map(|(&start, &end)| start..end)
    }

    pub(crate) fn holding(&self, position: Position) -> Option<Range<Position>> {
        self.before(position).filter(|range| position < range.end)
    }

    pub(crate) fn insert(&mut self, Range { mut start, mut end }: Range<Position>) {
        while let Some(other) = self.before(end).filter(|other| other.end >= start) {
            self.ends_by_start.remove(&other.start);
            (start, end) = (start.min(other.start), end.max(other.end));
        }
        self.ends_by_start.insert(start, end);
    }

    pub(crate) fn remove(&mut self, range: Range<Position>) {
        while let Some((&start, &end)) = self.ends_by_start.range(..range.end).next_back()
            && end > range.start
        {
            self.ends_by_start.remove(&start);
            let rest = [start..range.start, range.end..end].into_iter().filter(|it| !it.is_empty());
            self.ends_by_start.extend(rest.map(|it| (it.start, it.end)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_joined_and_cut() {
        let (mut ranges, range) = (Ranges::default(), |a, b| Position(a)..Position(b));
        [(10, 20), (30, 40), (50, 60), (20, 35)]
            .into_iter()
            .for_each(|(a, b)| ranges.insert(range(a, b)));
        assert_eq!(ranges.holding(Position(39)), Some(range(10, 40)));
        assert_eq!((ranges.holding(Position(40)), ranges.len()), (None, 2));
        ranges.remove(range(39, 55));
        assert_eq!(ranges.before(Position(54)), Some(range(10, 39)));
        assert_eq!(ranges.holding(Position(55)), Some(range(55, 60)));
    }
}
