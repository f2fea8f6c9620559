//! Estimating how much of a log is dead: expired by its topic's own retention, purged, or archived.
//!
//! Segments that are mostly dead go before their storage class says, and their other messages move to
//! the archive. That writes less than it frees.

use std::collections::BTreeMap;

use super::round::Round;
use crate::archive_view::ArchiveView;
use crate::disk::DiskFile;
use crate::ids::{Position, QueueOffset};
use crate::index::{IndexError, IndexFile, Pages, Wait};

/// How many index files one round looks at. They take turns.
const FILES_IN_ROUND: usize = 16;
/// A queue's messages in a span are taken to be of the size of so many.
const SAMPLED_ENTRIES: usize = 32;

#[derive(Default)]
pub(super) struct DeadBytes {
    /// By the start of each index file.
    in_files: BTreeMap<Position, u64>,
    next_file: Position,
}

fn dead_in_file<F: DiskFile>(
    view: &ArchiveView<F>,
    index: &IndexFile<F>,
) -> Result<u64, IndexError> {
    let (pages, mut dead) = (&mut Pages::new(Wait::Allowed), 0_u64);
    for slice in index.slices()? {
        let dead_to =
            view.first_unarchived(slice.queue).map_or(slice.end(), |it| it.min(slice.end()));
        if dead_to > slice.first {
            let sample = index.entries(&slice, slice.first, SAMPLED_ENTRIES, pages)?;
            let add = |(bytes, count), (_, it): (QueueOffset, crate::index::Located)| {
                (bytes + u64::from(it.size), count + u64::from(it.count))
            };
            let (bytes, count) = sample.fold((0, 0), add);
            dead =
                dead.saturating_add((dead_to - slice.first).saturating_mul(bytes) / count.max(1));
        }
    }
    Ok(dead.min(index.header.tip.end - index.header.start))
}

fn dead_in_memory<F: DiskFile>(view: &ArchiveView<F>) -> u64 {
    let dead = view.open_queues.iter().map(|it| {
        let dead_to = view.first_unarchived(it.queue).unwrap_or(it.bounds.next);
        dead_to.saturating_distance_from(it.first_unindexed).saturating_mul(it.usual_bytes.into())
    });
    dead.fold(0, u64::saturating_add)
}

impl DeadBytes {
    fn update<F: DiskFile>(&mut self, view: &ArchiveView<F>) {
        self.in_files.retain(|&start, _| start >= view.snapshot.trimmed);
        let at = view.indexes.partition_point(|index| index.header.start < self.next_file);
        for index in view.indexes[at..].iter().chain(&view.indexes[..at]).take(FILES_IN_ROUND) {
            // A reader will have a damaged one rebuilt, and until then it counts as live.
            self.in_files.insert(index.header.start, dead_in_file(view, index).unwrap_or(0));
            self.next_file = index.header.tip.end;
        }
    }

    /// How many of the segments from the one at `first` on are half dead together, and whether the one
    /// being written is among them with enough to be ended for it.
    pub(super) fn segments_worth_moving<F: DiskFile>(
        &mut self,
        round: &Round<'_, F>,
        first: usize,
    ) -> (usize, bool) {
        let view = &round.view;
        self.update(view);
        let mut totals = vec![(0, 0); view.segments.len()];
        for span in view.spans() {
            let at = view.segments.partition_point(|segment| segment.end <= span.range.start);
            let in_memory = (span.range.end == view.tip.end).then(|| dead_in_memory(view));
            let dead = self.in_files.get(&span.range.start).copied().or(in_memory).unwrap_or(0);
            let used = span.range.end - span.range.start;
            totals
                .get_mut(at)
                .into_iter()
                .for_each(|it| *it = (it.0 + dead.min(used), it.1 + used));
        }
        let (mut dead, mut used, mut count) = (0, 0, 0);
        for (at, &(own_dead, own_used)) in totals.iter().enumerate().skip(first) {
            (dead, used) = (dead + own_dead, used + own_used);
            if own_dead > 0 && 2 * dead >= used {
                count = at + 1 - first;
            }
        }
        // Its successor takes at least the smallest size at once.
        let is_worth_ending = totals
            .last()
            .is_some_and(|it| it.0 >= view.dir.options.smallest_segment / 2)
            || view.segments.last().is_some_and(|it| it.len() > view.dir.options.smallest_segment);
        (count, first + count == totals.len() && is_worth_ending)
    }
}
