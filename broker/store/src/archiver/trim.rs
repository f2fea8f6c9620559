//! Letting a log's oldest segment go, once the archive has all in it that must be kept.

use std::collections::BTreeSet;

use super::reclaim::DeadBytes;
use super::round::{Round, read_ends};
use crate::archive::Result;
use crate::archive_view::ArchiveOrder;
use crate::disk::DiskFile;
use crate::ids::{Position, QueueId};
use crate::segment::SegmentSummary;

/// What must be copied before a segment can go.
pub(super) struct Needed {
    pub until: Position,
    pub queues: BTreeSet<QueueId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    /// Its messages have expired, but for those of the queues that outlive their storage class.
    Expired,
    /// As `Expired`, for lack of space. What is older goes too, even from the archive.
    Forced,
    /// None of its messages may go with it.
    Moved,
}

#[derive(Default)]
pub(super) struct Trimmer {
    dead: DeadBytes,
}

impl Trimmer {
    /// Orders a trim of one segment, or says what that waits for.
    pub(super) fn run<F: DiskFile>(&mut self, round: &mut Round<'_, F>) -> Result<Option<Needed>> {
        let Some((until, reason)) = self.choose(round) else { return Ok(None) };
        let view = &round.view;
        let Some(last) = view.spans().take_while(|span| span.range.end <= until).last() else {
            return Ok(None);
        };
        let (mut queues, mut starts) = (BTreeSet::new(), Vec::new());
        for (queue, there) in read_ends(round.owner, &last.ends)?.iter() {
            let is_kept = reason == Reason::Moved || round.rules.of(queue).outlives_class;
            let is_archived = view.first_unarchived(queue).is_none_or(|first| first >= there.next);
            if is_kept && !is_archived {
                queues.insert(queue);
            } else if !is_kept
                && (!is_archived || reason == Reason::Forced)
                && view.range(queue).is_some_and(|range| range.start < there.next)
            {
                starts.push((queue, there.next));
            }
        }
        if !queues.is_empty() {
            return Ok(Some(Needed { until, queues }));
        }
        round.raise_starts(starts)?;
        round.owner.order(ArchiveOrder::Trim(until));
        round.report.has_more = true;
        Ok(None)
    }

    /// The end of the oldest segment, if that should go. It may also end the one being written.
    fn choose<F: DiskFile>(&mut self, round: &mut Round<'_, F>) -> Option<(Position, Reason)> {
        let (rules, has_bucket) = (round.rules, round.has_bucket());
        let going = round.view.summary.iter().take_while(|it| it.is_being_deleted).count();
        let [oldest, ..] = round.view.summary[going..] else { return None };
        let is_last = going + 1 == round.view.summary.len();
        if let Some(asked) = rules.trim.filter(|it| it.before >= oldest.end && !is_last) {
            let reason = match (asked.is_forced, has_bucket) {
                (false, _) => Reason::Expired,
                (true, false) => Reason::Forced,
                (true, true) => Reason::Moved,
            };
            return Some((oldest.end, reason));
        }
        let is_old = |time: i64| {
            time > rules.latest_plausible
                || rules.needed_since.is_none_or(|since| time < since)
                    && (!has_bucket || time < rules.local_before)
        };
        // Each new segment takes space, so none is begun while others wait for the bucket.
        let is_quiet = |segments: &[SegmentSummary]| {
            let first = segments.iter().find(|it| it.stored.is_some());
            first.filter(|it| Some(it.end) == segments.last().map(|it| it.end)).is_some_and(|it| {
                it.stored
                    .is_some_and(|(at, _)| at < rules.roll_before || at > rules.latest_plausible)
            })
        };
        let (can_go, should_end) = match has_bucket {
            true => (round.view.summary.len() - going, is_quiet(&round.view.summary[going..])),
            false => self.dead.segments_worth_moving(round, going),
        };
        let segments = &round.view.summary[going..][..can_go];
        let newest = round.view.summary.last()?;
        if should_end && newest.stored.is_some_and(|(first, _)| is_old(first)) {
            round.owner.order(ArchiveOrder::Roll(newest.end));
        }
        let closed = segments.iter().filter(|it| it.end < newest.end);
        let mut old = closed.take_while(|it| it.stored.is_none_or(|(_, last)| is_old(last)));
        // A trim that would mostly move timers about frees nothing.
        let (mut bytes, mut held) = (0, 0);
        let pays = |segment: &SegmentSummary| {
            (bytes, held) = (bytes + segment.bytes, held + segment.held);
            held <= bytes / 4 * 3 && segment.stored.is_some()
        };
        old.any(pays).then_some((oldest.end, Reason::Moved))
    }
}
