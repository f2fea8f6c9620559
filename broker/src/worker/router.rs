//! Carrying batches between the shards' threads.

use std::time::{Duration, Instant};

use crossbeam_queue::ArrayQueue;
use ringmq_control::DataThread;
use ringmq_engine::{Batch, Shard, ShardId};
use ringmq_reactor::File;
use ringmq_store::OsDisk;

/// How many batches one thread may have with another. So every mailbox has room.
const BATCHES_AWAY: usize = 4;
/// How soon to try again when another thread has not returned its batches.
const RETRY_AFTER: Duration = Duration::from_micros(100);

/// Each batch in it comes with the shard that has put it there.
pub(crate) struct Mailbox {
    batches: ArrayQueue<(ShardId, Batch<File>)>,
    /// This thread's own batches, back from their receivers.
    emptied: ArrayQueue<(ShardId, Batch<File>)>,
}

impl Mailbox {
    pub(crate) fn new(threads: usize) -> Self {
        let queue = || ArrayQueue::new(threads * BATCHES_AWAY);
        Self { batches: queue(), emptied: queue() }
    }

    pub(super) fn has_batches(&self) -> bool {
        !self.batches.is_empty()
    }
}

pub(super) struct Router {
    own: ShardId,
    /// How many batches each thread has not yet returned.
    away: Box<[usize]>,
}

impl Router {
    pub(super) fn new(own: ShardId, threads: usize) -> Self {
        Self { own, away: vec![0; threads].into() }
    }

    /// Takes back the batches that have been emptied. Call it before the shard needs new ones.
    pub(super) fn recycle(&mut self, shard: &mut Shard<OsDisk>, mailboxes: &[Mailbox]) {
        while let Some((receiver, batch)) = mailboxes[self.own.index()].emptied.pop() {
            self.away[receiver.index()] -= 1;
            shard.recycle(batch);
        }
    }

    pub(super) fn receive(&mut self, shard: &mut Shard<OsDisk>, mailboxes: &[Mailbox]) {
        let batches = &mailboxes[self.own.index()].batches;
        // Only those that are here now, so that a busy neighbour cannot hold this turn open.
        for (sender, mut batch) in (0..batches.len()).map_while(|_| batches.pop()) {
            shard.receive(&mut batch);
            let returned = mailboxes[sender.index()].emptied.push((self.own, batch));
            assert!(returned.is_ok(), "a mailbox has room");
        }
    }

    /// A batch for a thread that is behind stays with the shard. The memory budget bounds it.
    pub(super) fn send(
        &mut self,
        shard: &mut Shard<OsDisk>,
        mailboxes: &[Mailbox],
        threads: &[DataThread],
    ) {
        for (to, away) in ShardId::all(threads.len()).zip(&mut self.away) {
            if *away < BATCHES_AWAY
                && let Some(batch) = shard.take_batch(to)
            {
                *away += 1;
                let sent = mailboxes[to.index()].batches.push((self.own, batch));
                assert!(sent.is_ok(), "a mailbox has room");
                threads[to.index()].waker.wake();
            }
        }
    }

    pub(super) fn deadline(&self, shard: &Shard<OsDisk>) -> Option<Instant> {
        shard.has_batches().then(|| shard.now().instant + RETRY_AFTER)
    }
}
