//! Which offsets a group has read, and which it has skipped by starting late or by being moved.
//!
//! A group that has read a queue from its start and was never moved has no such state, so an ordinary
//! commit costs nothing.

use std::ops::Range;

use ringmq_cluster::progress::DeliveryState;
use ringmq_store::{Disk, GroupId, QueueId, QueueOffset};

use super::Kind;
use crate::log::Log;

const MAX_RANGES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Coverage {
    /// The group has read from here to its offset.
    start: u64,
    /// What became of lower offsets has been forgotten.
    known_from: u64,
    /// What it read before it was last moved. In order, and with gaps between.
    earlier: Vec<Range<u64>>,
}

impl Coverage {
    pub(crate) fn read<D: Disk>(log: &Log<D>, queue: QueueId, group: GroupId) -> Self {
        Self::decode(Kind::Coverage.read(log, queue, group, 0).unwrap_or_default())
    }

    fn decode(bytes: &[u8]) -> Self {
        let numbers = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        let &[start, known_from, ref bounds @ ..] = &numbers[..] else {
            return Self::default();
        };
        let earlier = bounds.as_chunks().0.iter().map(|&[start, end]| start..end).collect();
        Self { start, known_from, earlier }
    }

    fn encode(&self) -> Vec<u8> {
        let bounds = self.earlier.iter().flat_map(|range| [range.start, range.end]);
        [self.start, self.known_from].into_iter().chain(bounds).flat_map(u64::to_le_bytes).collect()
    }

    /// What became of an offset that the group is past.
    pub(crate) fn state_of(&self, offset: u64) -> DeliveryState {
        if offset >= self.start || self.earlier.iter().any(|range| range.contains(&offset)) {
            DeliveryState::Passed
        } else if offset >= self.known_from {
            DeliveryState::Skipped
        } else {
            DeliveryState::Unknown
        }
    }

    /// The coverage after a move of the offset. The messages below `min` have expired.
    fn moved(&self, from: Option<u64>, to: u64, min: u64) -> Self {
        let mut read = self.earlier.clone();
        read.extend(from.map(|from| self.start..from));
        read.retain(|range| range.end > range.start.max(min));
        read.sort_by_key(|range| range.start);
        read.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches { last.end.max(next.end) } else { last.end };
            touches
        });
        let forgotten = read.drain(..read.len().saturating_sub(MAX_RANGES)).next_back();
        let known_from = self.known_from.max(forgotten.map_or(0, |range| range.end));
        Self { start: if to <= min { 0 } else { to }, known_from, earlier: read }
    }
}

/// Call it before a group's offset is set to one that the group has not read its way to.
pub(crate) fn record_move<D: Disk>(
    log: &mut Log<D>,
    queue: QueueId,
    group: GroupId,
    to: QueueOffset,
) {
    let before = Coverage::read(log, queue, group);
    let from = log.committed_offset(queue, group).map(|it| it.0);
    let after = before.moved(from, to.0, log.bounds(queue).min.0);
    if after != before && log.check_writable().is_ok() {
        log.set_group_state(Kind::Coverage.key(queue, group, 0), &after.encode());
    }
}

/// Call it before a group's first commit, and before one that goes back. `read_from` is where
/// the consumer began to read, if that is known.
#[cold]
pub(crate) fn record_start<D: Disk>(
    log: &mut Log<D>,
    queue: QueueId,
    group: GroupId,
    read_from: Option<QueueOffset>,
    commit: QueueOffset,
) {
    let start = read_from.unwrap_or(commit).min(commit);
    let is_news = match log.committed_offset(queue, group) {
        // A tool that carries offsets over from another broker reads nothing.
        None => read_from.is_some(),
        Some(_) => start.0 < Coverage::read(log, queue, group).start,
    };
    if is_news {
        record_move(log, queue, group, start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_said_of_an_offset_is_what_became_of_it() {
        const END: u64 = 400;
        let mut seen = Vec::new();
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut coverage, mut offset, mut was_read) = (Coverage::default(), None, Vec::new());
            for moves in 0..40 {
                let to = random.u64(..END);
                coverage = Coverage::decode(&coverage.moved(offset, to, 0).encode());
                let end = to + random.u64(..6);
                was_read.extend(to..end);
                offset = Some(end);
                for offset in 0..end {
                    let state = coverage.state_of(offset);
                    match state {
                        DeliveryState::Unknown => assert!(moves > MAX_RANGES, "seed {seed}"),
                        _ => assert_eq!(
                            state == DeliveryState::Passed,
                            was_read.contains(&offset),
                            "seed {seed}"
                        ),
                    }
                    seen.extend((!seen.contains(&state)).then_some(state));
                }
                assert!(coverage.earlier.len() <= MAX_RANGES);
            }
        }
        assert_eq!(seen.len(), 3);
    }
}
