//! Appending and fetching Kafka's record batches.

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_records::batch::Batch;
use ringmq_store::{AckStatus, AppendError, Disk, FetchedBatches, Miss};

use super::Shard;
use super::query::Step;
use crate::catalog::Group;
use crate::error::ErrorKind;
use crate::ids::{GroupQueue, QueueRef, ReplyTo};
use crate::log::{Acks, Producer, Waiter};
use crate::op::{BatchKind, Fetch, Query};
use crate::outbox::Hop;
use crate::output::{FetchResult, Output};
use crate::waiting::{Reason, Watcher};

impl<D: Disk> Shard<D> {
    /// The batch must have been validated. See [`Append`](crate::Append) for `acks` and `is_light`.
    #[inline]
    pub fn append_batch(
        &mut self,
        to: ReplyTo,
        queue: QueueRef,
        (batch, kind): (Batch<'_>, BatchKind),
        (acks, is_light): (Acks, bool),
    ) {
        let producer = Producer { to, acks, is_light, submitted_at: self.micros };
        match self.owner(queue.log) {
            owner if owner == self.id => self.append_batch_here((producer, queue), batch, kind),
            owner => {
                let hops = self.outbox.batch_for(owner);
                hops.bytes.extend_from_slice(batch.bytes());
                hops.hops.push(Hop::AppendBatch {
                    producer,
                    queue,
                    len: batch.bytes().len(),
                    kind,
                });
            }
        }
    }

    #[inline]
    pub(super) fn append_batch_here(
        &mut self,
        to: (Producer, QueueRef),
        batch: Batch<'_>,
        kind: BatchKind,
    ) {
        match kind {
            BatchKind::Plain => self.stage_batch(to, batch, false),
            BatchKind::Copy => self.stage_batch(to, batch, true),
            BatchKind::Transactional(write) => self.append_transactional(to, batch, write),
        }
    }

    #[inline]
    pub(super) fn stage_batch(
        &mut self,
        (producer, queue): (Producer, QueueRef),
        batch: Batch<'_>,
        is_copy: bool,
    ) {
        // Its producer sends it again until it is acknowledged, and each copy would be read.
        let is_hopeless = self.mode == ReplicationMode::Sync
            && producer.acks == Acks::All
            && self.logs.acks_of_stored(queue.log) == Some(AckStatus::TooFewReplicas);
        let (log, waiter) = (self.logs.get(queue.log), Waiter::Producer(producer));
        match is_hopeless {
            true => log.refuse_batch(queue.id, batch, waiter, AppendError::TooFewReplicas),
            false if is_copy => log.append_copy(queue.id, batch, waiter),
            false => log.append_batch(queue.id, batch, producer.is_light, waiter),
        }
    }

    /// The next watch of this shard's clients whose queue has changed. Take all results first.
    #[inline]
    pub fn next_arrival(&mut self) -> Option<Watcher> {
        self.outbox.arrivals.pop_front()
    }

    #[inline]
    pub(super) fn notify_watchers(&mut self, queue: QueueRef) {
        while !self.watches.is_empty()
            && let Some(watcher) = self.watches.take(queue)
        {
            self.outbox.notify(watcher);
        }
    }

    /// It does not wait for the archive, which would hold up the fetch's other partitions, and keep
    /// their blocks in the cache.
    pub(super) fn try_fetch(&mut self, query: &Query, fetch: Fetch) -> Result<Step, Miss<D::File>> {
        let step = self.fetch_batches(query, fetch);
        if !matches!(step, Err(Miss::Downloading)) || query.client.is_closed() {
            return step;
        }
        let (queue, client) = (query.queue, query.client.id);
        if fetch.watch.is_some_and(|number| !self.watches.insert(Watcher { client, number }, queue))
        {
            return step;
        }
        let result = FetchResult {
            bounds: self.logs.get(queue.log).bounds(queue.id),
            stable: self.logs.get(queue.log).stable_bounds(queue.id).next,
            aborted: Box::default(),
            next: fetch.from,
            messages: 0,
            bytes: 0,
            is_watching: fetch.watch.is_some(),
            is_downloading: true,
            converted: Box::default(),
        };
        self.outbox.complete(query.to, Ok(Output::Fetched(result)));
        Ok(Step::Answered)
    }

    #[inline]
    fn fetch_batches(&mut self, query: &Query, fetch: Fetch) -> Result<Step, Miss<D::File>> {
        let (Fetch { from, max_bytes, may_convert, is_committed_only, watch }, queue) =
            (fetch, query.queue);
        let log = self.logs.get(queue.log);
        if log.is_dropped(queue.id) {
            return Ok(Step::Failed(ErrorKind::UnknownTopic.because("the topic has been deleted")));
        }
        // A producer may have been told of an offset that readers do not see yet.
        let (bounds, end) = (log.bounds(queue.id), log.written_end(queue.id));
        let (min, stable) = (bounds.min, log.stable_bounds(queue.id).next);
        let limit = if is_committed_only { stable } else { bounds.next };
        if !(min..=end).contains(&from) {
            let why = format!("the queue holds the offsets from {min} to below {end}");
            return Ok(Step::Failed(ErrorKind::OffsetOutOfRange.because(why)));
        }
        let stored = match max_bytes {
            Some(max_bytes) => log.read_batches_in(
                queue.id,
                (from..limit, max_bytes),
                self.now,
                &mut self.scratch.extents,
            )?,
            None => FetchedBatches { next: from, ..FetchedBatches::default() },
        };
        let (mut found, mut converted) = ((stored.next, stored.messages, stored.bytes), Vec::new());
        if let Some(max_bytes) =
            max_bytes.filter(|_| may_convert && stored.bytes == 0 && stored.is_at_message)
        {
            if !self.is_filtering {
                return Ok(Step::Wait(Reason::Filter));
            }
            let (fetched, batches) =
                self.converter.read_batches((log, self.now), queue.id, (stored.next, max_bytes))?;
            (found, converted) = ((fetched.next, fetched.messages, fetched.bytes), batches);
        }
        let (next, messages, bytes) = found;
        let aborted = match is_committed_only && stored.bytes > 0 {
            true => log.aborted_in(queue.id, from..next).into(),
            false => Box::default(),
        };
        let watcher = watch.filter(|_| next >= limit && !query.client.is_closed());
        let watcher = watcher.map(|number| Watcher { client: query.client.id, number });
        let is_watching = watcher.is_some_and(|it| self.watches.insert(it, queue));
        self.counters.messages_delivered.add(messages);
        self.counters.empty_reads.add((messages == 0).into());
        self.traffic.count_delivered(GroupQueue { queue, group: Group::STAND_IN }, messages, bytes);
        let (messages, bytes, converted) = (messages as u32, bytes as u32, converted.into());
        let is_downloading = false;
        let result = FetchResult {
            bounds,
            stable,
            aborted,
            next,
            messages,
            bytes,
            is_watching,
            is_downloading,
            converted,
        };
        self.outbox.complete_with(
            query.to,
            Ok(Output::Fetched(result)),
            self.scratch.extents.drain(..),
        );
        Ok(Step::Answered)
    }
}
