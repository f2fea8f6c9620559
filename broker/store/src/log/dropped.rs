//! Dropping queues, and keeping messages out of them afterwards.
//!
//! The log forgets a dropped queue's next offset, which a replica or a replay may still know.
//! So no frame may hold a message for a queue that an earlier frame has dropped.

use super::Log;
use super::staging::{Append, Kind};
use crate::format::metadata::Metadata;
use crate::{AppendError, Disk, QueueId};

/// How far the staged appends are known to be for live queues.
#[derive(Default)]
pub(super) struct Checked {
    /// How many queues had been dropped then.
    drops: u64,
    /// The end of the last append, counted from the first byte ever staged.
    end: usize,
}

impl<D: Disk, W> Log<D, W> {
    /// Forgets a queue for good, and refuses what is sent to it. Its messages just expire.
    pub fn drop_queue(&mut self, queue: QueueId) {
        self.stage_ordered(Metadata::Dropped { queues: queue..=queue });
    }

    pub fn is_dropped(&self, queue: QueueId) -> bool {
        self.state.is_dropped(queue)
    }

    /// The queues below `end` that have not been dropped. It takes no time for the others.
    pub fn undropped_below(&self, end: QueueId) -> impl Iterator<Item = QueueId> {
        self.state.pending.dropped.others_below(end)
    }

    /// Takes out all that is staged for dropped queues. Call it before each frame is filled.
    pub(super) fn refuse_dropped(&mut self) {
        let (state, staging) = (&self.state, &mut self.staging);
        let drops = state.pending.dropped.count();
        if drops == 0 {
            return;
        }
        let is_dropped = |append: &Append<W>| state.is_dropped(append.queue);
        if let Some(batch) = &mut staging.batch {
            let removed = batch.appends.extract_if(.., |append| is_dropped(append));
            for waiter in removed.filter_map(|append| append.waiter) {
                let loss = "the half message is gone: its topic was deleted";
                self.commit.refuse(waiter, AppendError::Damaged(loss.into()));
            }
        }
        let checked_to = if self.checked.drops == drops { self.checked.end } else { 0 };
        self.checked = Checked { drops, end: staging.end() };
        let mut new = staging.appends.iter().rev().take_while(|it| it.bytes.end > checked_to);
        if !new.any(is_dropped) {
            return;
        }
        for append in std::mem::take(&mut staging.appends) {
            if !is_dropped(&append) {
                staging.appends.push_back(append);
                continue;
            }
            if append.kind == Kind::Recall {
                self.scheduler.recall_ended(staging.records(&append.bytes));
            }
            if let Some(waiter) = append.waiter {
                self.commit.refuse(waiter, AppendError::Dropped);
            }
        }
        staging.compact();
    }
}
