//! A set of sequence numbers whose memory grows with its gaps, not its size.

use std::ops::Range;

use anyhow::{Result, ensure};

const MAX_GAPS: usize = 1 << 20;

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    /// Adds numbers, none of which may be present.
    pub fn insert(&mut self, new: Range<u64>) -> Result<()> {
        let ranges = &mut self.0;
        let at = match ranges.last() {
            Some(last) if last.end <= new.start => ranges.len(),
            _ => ranges.partition_point(|range| range.end <= new.start),
        };
        let joins_before = at > 0 && ranges[at - 1].end == new.start;
        let joins_after = ranges.get(at).is_some_and(|next| next.start == new.end);
        match (joins_before, joins_after) {
            (true, true) => ranges[at - 1].end = ranges.remove(at).end,
            (true, false) => ranges[at - 1].end = new.end,
            (false, true) => ranges[at].start = new.start,
            (false, false) => {
                ensure!(
                    ranges.len() < MAX_GAPS,
                    "one queue has too many refused or missing messages to check; \
                     lower --rate or --duration"
                );
                ranges.insert(at, new);
            }
        }
        Ok(())
    }

    /// One past the highest number.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |range| range.end)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn contains(&self, number: u64) -> bool {
        self.count_within(number..number.saturating_add(1)) == 1
    }

    /// How many numbers both sets hold.
    pub fn common(&self, other: &Self) -> u64 {
        self.0.iter().map(|range| other.count_within(range.clone())).sum()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn count_within(&self, span: Range<u64>) -> u64 {
        let first = self.0.partition_point(|range| range.end <= span.start);
        self.0[first..]
            .iter()
            .take_while(|range| range.start < span.end)
            .map(|range| range.end.min(span.end) - range.start.max(span.start))
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut random_set = || {
                let mut pairs: Vec<u64> = (0..30).collect();
                rng.shuffle(&mut pairs);
                pairs.truncate(rng.usize(..=30));
                let mut set = Ranges::default();
                pairs.iter().for_each(|n| set.insert(2 * n..2 * n + 2).unwrap());
                assert_eq!(set.len(), 2 * pairs.len() as u64);
                assert!((0..62).all(|n| set.contains(n) == pairs.contains(&(n / 2))));
                assert!(set.0.windows(2).all(|two| two[0].end < two[1].start));
                set
            };
            let (a, b) = (random_set(), random_set());
            let expected = (0..60).filter(|&n| a.contains(n) && b.contains(n)).count();
            assert_eq!(a.common(&b), expected as u64);
        }
    }
}
