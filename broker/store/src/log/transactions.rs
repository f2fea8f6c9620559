//! Kafka's transactions as a log's owner sees them: what readers may have, and storing markers.

use std::ops::Range;

use ringmq_records::batch::Marker;

use super::Log;
use super::staging::Kind;
use crate::aborted::AbortedTransaction;
use crate::bounds::Bounds;
use crate::disk::Disk;
use crate::error::AppendError;
use crate::extent::Miss;
use crate::ids::{Now, QueueId, QueueOffset};
use crate::transaction_index::{MAX_TRANSACTIONS, TransactionIndex};

/// More markers in a row than this count as messages.
const MAX_PASSED_MARKERS: u64 = 16;

impl<D: Disk, W> Log<D, W> {
    #[inline]
    pub fn transactions(&self) -> &TransactionIndex {
        &self.state.pending.transactions
    }

    /// As [`Log::bounds`], but it ends at the **last stable offset**, where the oldest open
    /// transaction begins.
    #[inline]
    pub fn stable_bounds(&self, queue: QueueId) -> Bounds {
        let Bounds { min, next } = self.bounds(queue);
        let first_open = self.transactions().first_open(queue);
        Bounds { min, next: first_open.map_or(next, |first| first.max(min).min(next)) }
    }

    /// What a reader of these stable offsets must drop: of each producer, the batches from the
    /// first offset up to the next abort marker.
    pub fn aborted_in(
        &self,
        queue: QueueId,
        offsets: Range<QueueOffset>,
    ) -> Vec<AbortedTransaction> {
        // Compaction has removed their records, and perhaps their markers.
        let compacted_to = self.archived_range(queue).map(|it| it.compacted_to).unwrap_or_default();
        self.transactions()
            .aborted_in(queue, offsets.start.max(compacted_to)..offsets.end)
            .collect()
    }

    /// The first offset from `from` on that is no marker's. A consumer there has nothing before it left to read.
    pub fn after_markers(
        &mut self,
        queue: QueueId,
        from: QueueOffset,
    ) -> Result<QueueOffset, Miss<D::File>> {
        let (Bounds { min, next }, mut offset) = (self.local_bounds(queue), from);
        while self.format() >= crate::FORMAT
            && (min..next.min(from + MAX_PASSED_MARKERS)).contains(&offset)
            && self.entry_at(queue, offset)?.is_marker()
        {
            offset += 1;
        }
        Ok(offset)
    }

    /// Refuses if the log can keep track of no further transaction.
    pub fn check_transaction_room(&self) -> Result<(), AppendError> {
        let why = "too many transactions are open, or were aborted and have not expired; lower the \
                   retention of their topics";
        let has_room = self.transactions().len() < MAX_TRANSACTIONS;
        if has_room { Ok(()) } else { Err(AppendError::NoSpace(why.into())) }
    }

    /// Ends a transaction in a queue, after all that is staged for it. The marker is synced, and
    /// no write block keeps it out, since readers wait for it.
    pub fn append_marker(&mut self, queue: QueueId, marker: Marker, waiter: W, now: Now) {
        let bytes = marker.encode(now.unix_millis);
        if let Some(error) = self.append_error(bytes.len()).or_else(|| self.batch_refusal()) {
            return self.commit.refuse(waiter, error);
        }
        self.staging.push(queue, Kind::Batch, bytes.len(), waiter, |out| out.extend(&bytes));
        self.batch_staged(1);
        self.sync_staged();
    }
}
