//! The operations of consumers that lease records in whole batches.

use ringmq_store::{Disk, Miss, QueueOffset};

use super::Shard;
use super::query::Step;
use crate::error::{Error, ErrorKind};
use crate::ids::{GroupQueue, QueueRef, ReplyTo};
use crate::leases::{Acquire, Holder, PendingResult, Settlements, Start};
use crate::log::Waiter;
use crate::offsets::check_room;
use crate::op::Query;
use crate::outbox::Hop;
use crate::output::Output;
use crate::waiting::{Reason, Watcher};

impl<D: Disk> Shard<D> {
    /// Gives all that a consumer holds in a queue to the others. The queue may be any shard's.
    pub fn release_leases(&mut self, queue: QueueRef, holder: Holder) {
        let owner = self.owner(queue.log);
        if owner != self.id {
            return self.outbox.send(owner, Hop::Release(queue, holder));
        }
        let key = GroupQueue { queue, group: holder.group };
        if self.leases.release_all(self.logs.get(queue.log), key, holder, self.now) {
            self.on_release(key);
        }
    }

    fn on_release(&mut self, key: GroupQueue) {
        self.leases.notify(key);
        self.notify_watchers(key.queue);
    }

    pub(super) fn try_acquire(
        &mut self,
        query: &Query,
        request: &Acquire,
    ) -> Result<Step, Miss<D::File>> {
        let (queue, to) = (query.queue, query.to);
        let (key, log) =
            (GroupQueue { queue, group: request.holder.group }, self.logs.get(queue.log));
        if query.client.is_closed() {
            self.outbox.complete(to, Ok(Output::Cancelled));
            return Ok(Step::Answered);
        } else if log.is_dropped(queue.id) {
            return Ok(Step::Failed(ErrorKind::UnknownTopic.because("the topic has been deleted")));
        } else if let Err(error) =
            log.check_writable().map_err(Error::from).and(check_room(log, key))
        {
            return Ok(Step::Failed(error));
        }
        let is_new = !self.leases.has(key);
        if is_new {
            let start = self.first_to_acquire(key, request);
            self.leases.start(self.logs.get(queue.log), key, start, self.now);
        }
        let log = self.logs.get(queue.log);
        self.offsets.take_reset(log, key);
        let converter = self.is_filtering.then_some(&mut self.converter);
        let Some(mut acquired) = self.leases.acquire((log, converter), key, request, self.now)?
        else {
            return Ok(Step::Wait(Reason::Filter));
        };
        let (records, bytes) = (acquired.records, acquired.batches.len());
        if let Some((last, _)) = acquired.ranges.last() {
            self.counters.messages_delivered.add(records);
            self.traffic.count_delivered(key, records, bytes);
            self.offsets.record_delivery(key, *last.end() + 1, self.now);
            self.offsets.record_move(key, self.now);
        } else if is_new {
            // A watch could fire while the result is held back.
            acquired.recheck_at = Some(self.now.instant);
        } else if let Some(number) = request.watch {
            acquired.is_watching =
                self.watches.insert(Watcher { client: query.client.id, number }, queue);
        }
        let output = Output::Acquired(acquired.into());
        // A start that a crash has undone would be made again, past what has come meanwhile.
        match records > 0 || is_new {
            true => self.leases.hold_back(log, PendingResult { to, output, extents: Vec::new() }),
            false => self.outbox.complete(to, Ok(output)),
        }
        Ok(Step::Answered)
    }

    fn first_to_acquire(
        &mut self,
        GroupQueue { queue, group }: GroupQueue,
        request: &Acquire,
    ) -> QueueOffset {
        let log = self.logs.get(queue.log);
        let bounds = log.bounds(queue.id);
        let start = match (log.committed_offset(queue.id, group), request.start) {
            (Some(offset), _) => offset,
            (None, Start::First) => bounds.min,
            (None, Start::End) if request.is_committed_only => log.stable_bounds(queue.id).next,
            (None, Start::End) => bounds.next,
            (None, Start::At(offset)) => offset,
        };
        start.clamp(bounds.min, bounds.next)
    }

    pub(super) fn settle(
        &mut self,
        (to, queue): (ReplyTo, QueueRef),
        (holder, settlements): (Holder, &Settlements),
    ) -> Result<(), Error> {
        let (key, log) = (GroupQueue { queue, group: holder.group }, self.logs.get(queue.log));
        let has_released = self.leases.settle(log, key, (holder, settlements), self.now)?;
        log.after_metadata(Waiter::Op(to));
        if has_released {
            self.on_release(key);
        }
        Ok(())
    }
}
