//! What a shard has for its own front ends, and for the other shards.
//!
//! Messages between two shards travel in batches, one for each turn of the sender's loop, and so
//! keep their order. An emptied batch goes back to its sender for reuse.

use std::collections::VecDeque;

use ringmq_store::{Extent, Hold};

use crate::barrier::BarrierMessage;
use crate::client::ClientId;
use crate::duplicates::DedupWindow;
use crate::error::Error;
use crate::ids::{QueueRef, ReplyTo, ShardId};
use crate::leases::{Holder, WaitKey};
use crate::log::Producer;
use crate::op::{BatchKind, Query};
use crate::output::Output;
use crate::transactions::Decision;
use crate::waiting::Watcher;

/// A batch that a burst has grown past this is not reused.
const KEPT_BATCH_BYTES: usize = 2 << 20;
/// The most memory in all of a shard's spare batches.
const SPARE_BYTES: usize = 4 << 20;

/// An append that has to be held, or checked for duplicates.
pub(crate) struct OwnedAppend {
    pub producer: Producer,
    pub queue: QueueRef,
    pub hold: Option<Hold>,
    pub dedup: Option<DedupWindow>,
    pub submitted_millis: i64,
    pub records: Vec<u8>,
}

/// An operation's result, with the number of extents that it takes.
pub(crate) struct OpResult {
    pub to: ReplyTo,
    pub result: Result<Output, Error>,
    pub extents: usize,
}

/// What one shard sends another.
pub(crate) enum Hop {
    /// It takes the batch's next `len` bytes.
    Append {
        producer: Producer,
        queue: QueueRef,
        len: usize,
    },
    /// Likewise, for one of Kafka's batches.
    AppendBatch {
        producer: Producer,
        queue: QueueRef,
        len: usize,
        kind: BatchKind,
    },
    OwnedAppend(Box<OwnedAppend>),
    EndTransaction(ReplyTo, Decision),
    Query(Query),
    /// It takes the batch's next extents.
    OpResult(OpResult),
    Closed(ClientId),
    /// A consumer that has acquired records of this queue has left.
    Release(QueueRef, Holder),
    /// The queue that this watched has changed.
    Arrival(Watcher),
    Barrier(BarrierMessage),
    /// A queue may have something for the lease requests that wait under this key.
    Notify(WaitKey),
    /// A lease request of this key has ended its scan with messages or an error.
    ScanAnswered(WaitKey),
    /// This lease request has ended its scan with nothing.
    ScanEmpty(Query),
}

pub struct Batch<F> {
    pub(crate) hops: Vec<Hop>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) extents: Vec<Extent<F>>,
}

impl<F> Batch<F> {
    fn capacity(&self) -> usize {
        self.hops.capacity() * size_of::<Hop>()
            + self.bytes.capacity()
            + self.extents.capacity() * size_of::<Extent<F>>()
    }

    /// Its sender may be asleep, and would not let go of a large buffer.
    pub(crate) fn clear_bytes(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BATCH_BYTES);
    }
}

pub(crate) struct Outbox<F> {
    own: ShardId,
    results: VecDeque<OpResult>,
    extents: VecDeque<Extent<F>>,
    pub arrivals: VecDeque<Watcher>,
    /// The batch being filled for each shard.
    batches: Box<[Option<Batch<F>>]>,
    spares: Vec<Batch<F>>,
    spare_bytes: usize,
}

impl<F> Outbox<F> {
    pub(crate) fn new(own: ShardId, shards: usize) -> Self {
        let (results, extents, arrivals) = Default::default();
        let batches = (0..shards).map(|_| None).collect();
        Self { own, results, extents, arrivals, batches, spares: Vec::new(), spare_bytes: 0 }
    }

    #[inline]
    pub(crate) fn batch_for(&mut self, shard: ShardId) -> &mut Batch<F> {
        self.batches[shard.index()].get_or_insert_with(|| match self.spares.pop() {
            Some(spare) => {
                self.spare_bytes -= spare.capacity();
                spare
            }
            None => Batch { hops: Vec::new(), bytes: Vec::new(), extents: Vec::new() },
        })
    }

    /// A hop to the shard itself comes in a later turn too.
    pub(crate) fn send(&mut self, shard: ShardId, hop: Hop) {
        self.batch_for(shard).hops.push(hop);
    }

    #[inline]
    pub(crate) fn complete(&mut self, to: ReplyTo, result: Result<Output, Error>) {
        let done = OpResult { to, result, extents: 0 };
        match to.shard == self.own {
            true => self.results.push_back(done),
            false => self.send(to.shard, Hop::OpResult(done)),
        }
    }

    pub(crate) fn complete_with(
        &mut self,
        to: ReplyTo,
        result: Result<Output, Error>,
        extents: impl ExactSizeIterator<Item = Extent<F>>,
    ) {
        let done = OpResult { to, result, extents: extents.len() };
        if to.shard == self.own {
            self.results.push_back(done);
            self.extents.extend(extents);
        } else {
            let batch = self.batch_for(to.shard);
            batch.hops.push(Hop::OpResult(done));
            batch.extents.extend(extents);
        }
    }

    pub(crate) fn notify(&mut self, watcher: Watcher) {
        match watcher.client.shard {
            shard if shard == self.own => self.arrivals.push_back(watcher),
            shard => self.send(shard, Hop::Arrival(watcher)),
        }
    }

    #[inline]
    pub(crate) fn has_results(&self) -> bool {
        !self.results.is_empty()
    }

    #[inline(always)]
    pub(crate) fn next_result(&mut self, extents: &mut Vec<Extent<F>>) -> Option<OpResult> {
        if let count @ 1.. = self.results.front()?.extents {
            extents.extend(self.extents.drain(..count));
        }
        self.results.pop_front()
    }

    pub(crate) fn has_batches(&self) -> bool {
        self.batches.iter().any(Option::is_some)
    }

    pub(crate) fn take_batch(&mut self, shard: ShardId) -> Option<Batch<F>> {
        self.batches[shard.index()].take()
    }

    pub(crate) fn recycle(&mut self, batch: Batch<F>) {
        let bytes = batch.capacity();
        if bytes <= KEPT_BATCH_BYTES && self.spare_bytes + bytes <= SPARE_BYTES {
            self.spare_bytes += bytes;
            self.spares.push(batch);
        }
    }
}
