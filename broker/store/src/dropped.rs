//! The ids of the queues whose topics have been deleted.

use std::ops::RangeInclusive;

use imbl::OrdMap;

use crate::QueueId;

/// Ids are given out in order, so there is about one range for each live queue at most,
/// however many have been dropped.
#[derive(Clone, Default)]
pub(crate) struct DroppedQueues {
    /// No two ranges overlap or touch.
    last_by_first: OrdMap<QueueId, QueueId>,
    count: u64,
}

impl DroppedQueues {
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn range_count(&self) -> usize {
        self.last_by_first.len()
    }

    pub(crate) fn last(&self) -> Option<QueueId> {
        self.last_by_first.get_max().map(|&(_, last)| last)
    }

    pub(crate) fn contains(&self, queue: QueueId) -> bool {
        self.contains_all(&(queue..=queue))
    }

    pub(crate) fn contains_all(&self, queues: &RangeInclusive<QueueId>) -> bool {
        self.last_by_first.get_prev(queues.start()).is_some_and(|(_, last)| last >= queues.end())
    }

    pub(crate) fn insert(&mut self, queues: RangeInclusive<QueueId>) {
        if self.contains_all(&queues) {
            return;
        }
        let after = |queue: QueueId| QueueId(queue.0.saturating_add(1));
        let count = |first: QueueId, last: QueueId| u64::from(last.0 - first.0) + 1;
        let (mut first, mut last) = queues.into_inner();
        while let Some((&other_first, &other_last)) = self.last_by_first.get_prev(&after(last))
            && after(other_last) >= first
        {
            self.last_by_first.remove(&other_first);
            self.count -= count(other_first, other_last);
            (first, last) = (first.min(other_first), last.max(other_last));
        }
        self.last_by_first.insert(first, last);
        self.count += count(first, last);
    }

    /// The ranges that hold `from` or lie after it, in order.
    pub(crate) fn ranges_from(
        &self,
        from: QueueId,
    ) -> impl Iterator<Item = RangeInclusive<QueueId>> {
        let holding = self.last_by_first.get_prev(&from).filter(|(_, last)| **last >= from);
        let start = holding.map_or(from, |(&first, _)| first);
        self.last_by_first.range(start..).map(|(&first, &last)| first..=last)
    }

    /// The ids below `end` that are not dropped.
    pub(crate) fn others_below(&self, end: QueueId) -> impl Iterator<Item = QueueId> {
        let mut next = 0;
        let gaps = self.ranges_from(QueueId(0)).chain([end..=end]).map(move |range| {
            std::mem::replace(&mut next, range.end().0.saturating_add(1))
                ..range.start().0.min(end.0)
        });
        gaps.flatten().map(QueueId)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_hold_the_same_ids_as_a_set_and_are_joined() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut dropped, mut set) = (DroppedQueues::default(), BTreeSet::new());
        for _ in 0..600 {
            let first = rng.u32(..1000);
            let last = first + rng.u32(..4);
            dropped.insert(QueueId(first)..=QueueId(last));
            set.extend(first..=last);
            let starts = set.iter().filter(|&&id| id == 0 || !set.contains(&(id - 1)));
            assert_eq!(
                (dropped.count(), dropped.range_count()),
                (set.len() as u64, starts.count())
            );
            let end = rng.u32(..1100);
            let others = (0..end).filter(|id| !set.contains(id)).map(QueueId);
            assert!(dropped.others_below(QueueId(end)).eq(others));
            assert_eq!(dropped.contains(QueueId(end)), set.contains(&end));
        }
        dropped.insert(QueueId(0)..=QueueId(u32::MAX));
        assert_eq!((dropped.count(), dropped.range_count()), (1 << 32, 1));
        assert_eq!(dropped.others_below(QueueId(u32::MAX)).count(), 0);
    }
}
