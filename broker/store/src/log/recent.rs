//! Going over what some queues have lately been sent, for an owner that is starting. It blocks.

use std::collections::BTreeSet;

use super::{Limits, Log};
use crate::{Disk, DiskFile, Extent, Hold, Miss, Now, QueueId, TimerId};

const MESSAGES_PER_READ: usize = 1024;
const MAX_MISSES: usize = 100;

impl<D: Disk, W> Log<D, W> {
    /// Visits the records of `queues` that were stored at `since` or later, up to `limit` of each
    /// queue's newest, and the held ones, which may be older. False if an index cannot be read.
    pub fn visit_recent(
        &mut self,
        queues: &BTreeSet<QueueId>,
        since: i64,
        limit: usize,
        now: Now,
        mut visit: impl FnMut(Extent<D::File>, Option<Hold>),
    ) -> bool {
        let mut is_whole = true;
        for &queue in queues {
            is_whole &= self.visit_queue(queue, since, limit, now, &mut visit).is_some();
        }
        let mut held = |queue, position, size, hold| {
            let record = queues.contains(&queue).then(|| self.held_record(position, size));
            record.flatten().into_iter().for_each(|record| visit(record, Some(hold)));
        };
        for half in self.state.pending.halves.values() {
            let hold = Hold::Half { claim: half.claim, check_at: half.check_at };
            held(half.queue, half.position, half.size, hold);
        }
        let mut timer = |timer: crate::index::Timer| {
            held(timer.queue, timer.position, timer.size, Hold::Timer { due: timer.id.due });
            true
        };
        self.spans().flat_map(|span| &span.timers).for_each(|&recent| _ = timer(recent));
        for index in self.indexes.iter().filter(|index| index.header.times.last >= since) {
            is_whole &= index.timers_after(TimerId::MIN, &mut timer).is_ok();
        }
        is_whole
    }

    fn visit_queue(
        &mut self,
        queue: QueueId,
        since: i64,
        limit: usize,
        now: Now,
        visit: &mut impl FnMut(Extent<D::File>, Option<Hold>),
    ) -> Option<()> {
        let end = self.bounds(queue).next;
        let first =
            self.retry_blocking(now, |log| log.bisect(queue, |it| it.unix_millis < since))?;
        let mut from = first.max(end.saturating_sub(limit as u64));
        let limits = Limits { messages: 1, bytes: 0, scanned: MESSAGES_PER_READ };
        while from < end {
            let read = |log: &mut Self| {
                let pass_over = |candidate: super::Candidate<'_, D::File>| {
                    visit(candidate.unverified_extent(), None);
                    Ok(Some(false))
                };
                // A rebuilt index may have raised the queue's start.
                let from = from.max(log.local_bounds(queue).min);
                log.read_local(queue, from, limits, pass_over, now, &mut Vec::new())
            };
            let fetched = self.retry_blocking(now, read)?;
            from = fetched.batch_end.unwrap_or(fetched.next);
        }
        Some(())
    }

    fn retry_blocking<T>(
        &mut self,
        now: Now,
        mut ask: impl FnMut(&mut Self) -> Result<T, Miss<D::File>>,
    ) -> Option<T> {
        for _ in 0..MAX_MISSES {
            match ask(self) {
                Ok(answer) => return Some(answer),
                Err(Miss::Cold { file, offset, len, .. }) => {
                    file.read(&mut vec![0; len], offset).ok()?;
                }
                Err(Miss::Rebuilding) => self.run_blocking(now, |_, _| {}),
                Err(Miss::Damaged(_) | Miss::Downloading | Miss::Archive(_)) => return None,
            }
        }
        None
    }
}
