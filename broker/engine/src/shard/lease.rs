//! A lease request's way through the shards: its scan of the logs, and its wait between scans.
//!
//! It begins and waits on its home shard, the one that it was submitted to. After its first step
//! it goes through the outbox, even to the same shard, so no chain of scans can hold one turn open.

use ringmq_store::{Bounds, Disk, LogId, Miss, QueueOffset};

use super::Shard;
use super::query::Step;
use crate::error::{Error, ErrorKind};
use crate::ids::{GroupQueue, ReplyTo};
use crate::leases::{
    LeaseScan, PendingResult, Receipt, ScannedQueue, Selection, StartPass, WaitKey,
};
use crate::log::Waiter;
use crate::offsets::check_room;
use crate::op::{Op, Query};
use crate::outbox::Hop;
use crate::output::{Leased, Output};
use crate::waiting::Reason;

/// In messages examined. Past it, the scan goes on in the next turn.
const WORK_AT_ONCE: usize = 2048;
const WORK_FOR_QUEUE: usize = 32;
/// After so many waits for the archive, a scan goes on to the queues that need none.
const MAX_DOWNLOAD_WAITS: u8 = 20;

impl<D: Disk> Shard<D> {
    pub(super) fn begin_scan(&mut self, mut query: Query) {
        let scan = query.scan();
        scan.notifications = self.lease_waiters.begin_scan(scan.key);
        (scan.step, scan.download_waits, scan.has_more, scan.is_waiting) = (0, 0, false, false);
        match scan.refresh(self.catalog.load()) {
            Ok(_) => self.continue_scan(query),
            Err(error) => self.finish(&query, Err(error)),
        }
    }

    /// Sends the request to the shard of its next queue, or home after the last.
    pub(super) fn continue_scan(&mut self, mut query: Query) {
        query.misses = 0;
        let (is_first, current) = (query.scan().step == 0, query.scan().current());
        let Some(ScannedQueue { queue, .. }) = current else {
            return self.outbox.send(query.to.shard, Hop::ScanEmpty(query));
        };
        query.queue = queue;
        match self.owner(queue.log) {
            owner if owner == self.id && is_first => self.execute(query),
            owner => self.outbox.send(owner, Hop::Query(query)),
        }
    }

    /// The query has its result. If it is a lease request, its home shard must know.
    pub(super) fn end_scan(&mut self, query: &Query) {
        match &query.op {
            Op::Lease(scan) if scan.is_waiting => self.lease_waiters.prune(scan.key, &self.waiting),
            Op::Lease(scan) => self.outbox.send(query.to.shard, Hop::ScanAnswered(scan.key)),
            _ => {}
        }
    }

    pub(super) fn on_notification(&mut self, key: WaitKey) {
        self.lease_waiters.count_notification(key);
        self.wake_lease_request(key);
    }

    pub(super) fn on_scan_answered(&mut self, key: WaitKey) {
        self.lease_waiters.end_scan(key);
        self.wake_lease_request(key);
    }

    /// Has the request scan again, wait, or end with nothing.
    pub(super) fn on_scan_empty(&mut self, mut query: Query) {
        let is_wanted = self.is_serving && !query.client.is_closed();
        let scan = query.scan();
        let (key, until) = (scan.key, scan.request.wait_until);
        let was_notified = self.lease_waiters.end_scan(key) != scan.notifications;
        let is_outdated = scan.refresh(self.catalog.load()) != Ok(false);
        let only_started = scan.start_pass == StartPass::UnderWay;
        let has_missed = only_started || is_outdated || scan.has_more || was_notified;
        if only_started {
            scan.start_pass = StartPass::Done;
        }
        if !is_wanted || until <= self.now.instant && !only_started {
            self.complete_empty(query.to, query.scan());
            // Another request must look at what this one has left unseen.
            if has_missed {
                self.wake_lease_request(key);
            }
        } else if has_missed {
            self.begin_scan(query);
        } else {
            scan.is_waiting = true;
            if let Some(ticket) = self.park(query, Reason::Time(until)) {
                self.lease_waiters.push(key, ticket);
            }
        }
        self.lease_waiters.prune(key, &self.waiting);
    }

    fn wake_lease_request(&mut self, key: WaitKey) {
        while let Some(ticket) = self.lease_waiters.pop(key) {
            let Some(mut query) = self.waiting.take(ticket) else { continue };
            // Messages leased to a consumer that has gone would be out of reach for a while.
            if !query.client.is_closed() {
                self.begin_scan(query);
                break;
            }
            self.complete_empty(query.to, query.scan());
        }
        self.lease_waiters.prune(key, &self.waiting);
    }

    /// Finding nothing is an error if there may be messages behind damage.
    fn complete_empty(&mut self, to: ReplyTo, scan: &LeaseScan) {
        let nothing = Leased { leased_at: self.now.unix_millis, ..Leased::default() };
        let result = match &scan.damage {
            Some(error) => Err(error.clone()),
            None => Ok(Output::Leased(Box::new(nothing))),
        };
        self.outbox.complete(to, result);
    }

    /// Takes messages from the scan's next queues, for as long as those are in this log.
    pub(super) fn try_lease(
        &mut self,
        to: ReplyTo,
        log: LogId,
        scan: &mut LeaseScan,
    ) -> Result<Step, Miss<D::File>> {
        // A waiting request comes here only when its time is up, or the shard stops serving.
        if scan.is_waiting {
            self.complete_empty(to, scan);
            return Ok(Step::Answered);
        }
        if let Err(error) = self.logs.get(log).check_writable() {
            return Ok(Step::Failed(error.into()));
        }
        if let Some(step) = self.throttle(scan) {
            return Ok(step);
        }
        let mut selection = self.leases.new_selection(self.is_filtering, self.now);
        while let Some(current) =
            scan.current().filter(|it| it.queue.log == log && !selection.is_full)
            && selection.work < WORK_AT_ONCE
        {
            selection.work += WORK_FOR_QUEUE;
            match self.lease_from(current, to, scan, &mut selection) {
                Ok(Ok(())) if selection.awaits_conversion && selection.messages == 0 => {
                    return Ok(Step::Wait(Reason::Filter));
                }
                Ok(Ok(())) => scan.step += 1,
                _ if selection.messages > 0 => break,
                Ok(Err(error)) => return Ok(Step::Failed(error)),
                // Damage in one queue must not hold up the others.
                Err(Miss::Damaged(frames)) => {
                    (scan.damage, scan.step) = (Some(Error::from(&*frames)), scan.step + 1)
                }
                Err(Miss::Archive(why)) => {
                    (scan.damage, scan.step) =
                        (Some(ErrorKind::Damaged.because(why)), scan.step + 1)
                }
                Err(Miss::Downloading) if scan.start_pass != StartPass::UnderWay => {
                    if scan.download_waits < MAX_DOWNLOAD_WAITS {
                        scan.download_waits += 1;
                        return Err(Miss::Downloading);
                    }
                    (scan.has_more, scan.step) = (true, scan.step + 1);
                }
                Err(miss) => return Err(miss),
            }
        }
        let Selection { leased, extents, messages, .. } = selection;
        if messages == 0 {
            return Ok(Step::NextLog);
        }
        scan.request
            .quota
            .iter()
            .for_each(|it| it.charge(messages, leased.bytes, self.now.instant));
        self.counters.messages_delivered.add(messages);
        let output = Output::Leased(Box::new(leased));
        self.leases.hold_back(self.logs.get(log), PendingResult { to, output, extents });
        Ok(Step::Answered)
    }

    fn throttle(&self, scan: &mut LeaseScan) -> Option<Step> {
        let quota = scan.request.quota.as_ref()?;
        let key = GroupQueue { queue: scan.current()?.queue, group: scan.request.group };
        // A new group's start must not wait, or it would skip what is sent meanwhile.
        if scan.start_pass == StartPass::UnderWay || !self.leases.has(key) {
            return None;
        }
        let throttled = quota.admit(self.now.instant, self.is_serving).err();
        if std::mem::replace(&mut scan.was_throttled, throttled.is_some()) && throttled.is_none() {
            // Its consumer may have gone, which only its home shard knows for certain.
            (scan.step, scan.has_more) = (usize::MAX, true);
            return Some(Step::NextLog);
        }
        throttled.map(Step::from)
    }

    fn lease_from(
        &mut self,
        current: ScannedQueue,
        to: ReplyTo,
        scan: &mut LeaseScan,
        selection: &mut Selection<D::File>,
    ) -> Result<Result<(), Error>, Miss<D::File>> {
        let key = GroupQueue { queue: current.queue, group: scan.request.group };
        if !self.leases.has(key) {
            // Starting over in a queue that has just been deleted would repeat its messages.
            let exists = scan.topic_in(self.catalog.load()).map(drop);
            if let Err(error) = exists.and(check_room(self.logs.get(key.queue.log), key)) {
                return Ok(Err(error));
            }
            let start =
                self.first_to_lease(key, scan.request.starts_at_first || current.is_resent)?;
            self.leases.start(self.logs.get(key.queue.log), key, start, self.now);
            let is_whole_topic = scan.request.queue.is_none();
            if scan.start_pass == StartPass::NotNeeded && is_whole_topic && selection.messages == 0
            {
                scan.start_pass = StartPass::UnderWay;
            }
        }
        if scan.start_pass == StartPass::UnderWay {
            return Ok(Ok(()));
        }
        let (log, before) =
            (self.logs.get(key.queue.log), (selection.messages, selection.leased.bytes));
        self.offsets.take_reset(log, key);
        self.leases.take(
            (log, &mut self.converter),
            current,
            (scan, to.shard),
            selection,
            self.now,
        )?;
        if let Some((next, _)) =
            self.leases.progress(key, QueueOffset::ZERO).filter(|_| selection.messages > before.0)
        {
            self.traffic.count_delivered(
                key,
                selection.messages - before.0,
                selection.leased.bytes - before.1,
            );
            self.offsets.record_delivery(key, next, self.now);
            self.offsets.record_move(key, self.now);
        }
        Ok(Ok(()))
    }

    /// A group starts at its offset, if it has one, and otherwise as in RocketMQ.
    fn first_to_lease(
        &mut self,
        GroupQueue { queue, group }: GroupQueue,
        starts_at_first: bool,
    ) -> Result<QueueOffset, Miss<D::File>> {
        let log = self.logs.get(queue.log);
        let Bounds { min, next } = log.bounds(queue.id);
        let start = match log.committed_offset(queue.id, group) {
            Some(offset) => offset,
            None if starts_at_first => min,
            None if self.offsets.is_young(log, queue.id)? && self.leases_young_queues_whole => min,
            None => log.stable_bounds(queue.id).next.previous().unwrap_or_default(),
        };
        Ok(start.clamp(min, next))
    }

    pub(super) fn ack(
        &mut self,
        to: ReplyTo,
        key: GroupQueue,
        (receipt, offset): (Receipt, QueueOffset),
    ) -> Result<(), Error> {
        let log = self.logs.get(key.queue.log);
        check_in_queue(offset, log.bounds(key.queue.id))?;
        self.leases.ack(log, key, (receipt, &[offset]), self.now)?;
        log.after_metadata(Waiter::Op(to));
        Ok(())
    }

    pub(super) fn extend(
        &mut self,
        to: ReplyTo,
        key: GroupQueue,
        lease: (Receipt, QueueOffset),
        change: (i64, bool),
    ) -> Result<(), Error> {
        let log = self.logs.get(key.queue.log);
        check_in_queue(lease.1, log.bounds(key.queue.id))?;
        let output = self.leases.extend(log, key, lease, change, self.now.unix_millis)?;
        self.leases.hold_back(log, PendingResult { to, output, extents: Vec::new() });
        Ok(())
    }
}

fn check_in_queue(offset: QueueOffset, Bounds { min, next }: Bounds) -> Result<(), Error> {
    match (min..next).contains(&offset) {
        true => Ok(()),
        false => Err(ErrorKind::UnknownLease
            .because(format!("the queue holds the offsets from {min} to below {next}"))),
    }
}
