//! Leases: any member of a group takes messages from any queue, for a while. RocketMQ calls it POP.
//!
//! A request scans the logs of its topic, and the first that has messages answers it. Each queue
//! that has none keeps a watch, and notifies the request's own shard when that changes. There the
//! request waits.

mod batches;
mod scan;
mod selection;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use batches::{Acquire, Holder, Settlement, Settlements, Start};
use foldhash::HashMap;
use ringmq_store::{AppendError, Disk, DiskFile, Extent, GroupId, Miss, Now, QueueOffset};
pub use scan::{LeaseRequest, LeaseScan};
pub(crate) use scan::{ScannedQueue, StartPass, WaitKey};
pub(crate) use selection::Selection;
use slab::Slab;
pub use table::Receipt;
use table::{Lease, LeaseTable};

use crate::conversion::Converter;
use crate::error::{Error, ErrorKind};
use crate::group_state::{self, Kind, coverage};
use crate::ids::{GroupQueue, QueueRef, ReplyTo, ShardId};
use crate::log::{Log, Waiter};
use crate::output::{LeasedQueue, Output};
use crate::timers;

/// Leases are in memory, and in every checkpoint.
const MAX_LEASES: usize = 600_000;
/// Past this, a queue gets more only while it has [`FEW_LEASES`], so that groups that never
/// acknowledge do not stop the others.
const MANY_LEASES: usize = 500_000;
const FEW_LEASES: usize = 32;
const MAX_PENDING_BYTES: usize = 16 << 20;
/// What a pending result takes beside its copies.
const PENDING_OVERHEAD: usize = 256;
/// How soon a request that one of the limits has held back looks again.
const LIMIT_CHECK_MILLIS: i64 = 100;

/// The requests of one key on one shard.
pub(crate) type Watcher = (ShardId, WaitKey);

/// A result that is given once the leases that it tells of are stored.
pub(crate) struct PendingResult<F> {
    pub to: ReplyTo,
    pub output: Output,
    pub extents: Vec<Extent<F>>,
}

impl<F> PendingResult<F> {
    fn bytes(&self) -> usize {
        match &self.output {
            Output::Leased(it) => PENDING_OVERHEAD + it.copies.len(),
            Output::Acquired(it) => PENDING_OVERHEAD + it.batches.len(),
            _ => PENDING_OVERHEAD,
        }
    }
}

/// The leases in one shard's logs.
pub(crate) struct Leases<F> {
    max_selected_bytes: usize,
    max_in_queue: usize,
    tables: HashMap<GroupQueue, LeaseTable>,
    /// The leases in all tables.
    count: usize,
    /// Who is notified, once, when a queue may have something for a group.
    watches: BTreeMap<GroupQueue, Vec<Watcher>>,
    /// Each table's `wake_at`.
    wake_times: BTreeSet<(i64, GroupQueue)>,
    notifications: Vec<Watcher>,
    pending: Slab<PendingResult<F>>,
    pending_bytes: usize,
}

impl<F: DiskFile> Leases<F> {
    pub(crate) fn new(max_selected_bytes: usize, max_in_queue: usize) -> Self {
        Self {
            max_selected_bytes,
            max_in_queue,
            tables: HashMap::default(),
            count: 0,
            watches: BTreeMap::new(),
            wake_times: BTreeSet::new(),
            notifications: Vec::new(),
            pending: Slab::new(),
            pending_bytes: 0,
        }
    }

    pub(crate) fn recover<D: Disk>(&mut self, log: &mut Log<D>, now: Now) {
        for (stored, value) in log.group_states() {
            let key = group_state::subject(log, &stored);
            let next = group_state::decode_offset(value).filter(|_| Kind::NextToLease.is(&stored));
            let table = || LeaseTable::new(key, next.unwrap_or_default());
            if next.is_some() {
                self.tables.entry(key).or_insert_with(table);
            } else if let Some(lease) = Lease::decode(value).filter(|_| Kind::Lease.is(&stored)) {
                let table = self.tables.entry(key).or_insert_with(table);
                table.restore(QueueOffset(stored.number), lease.as_of(now.unix_millis));
                self.count += 1;
            }
        }
        // Offsets are written later than the leases that they follow from.
        let id = log.id();
        for table in self.tables.values().filter(|table| table.key.queue.log == id) {
            commit_floor(log, table, now);
        }
    }

    /// Whether the group consumes the queue by lease.
    pub(crate) fn has(&self, key: GroupQueue) -> bool {
        self.tables.contains_key(&key)
    }

    /// How far the group has leased, and how many messages from `min` on it has not acknowledged.
    pub(crate) fn progress(&self, key: GroupQueue, min: QueueOffset) -> Option<(QueueOffset, u64)> {
        self.tables.get(&key).map(|table| (table.next(), table.len_from(min) as u64))
    }

    /// The group consumes the queue by lease from here on.
    pub(crate) fn start<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        offset: QueueOffset,
        now: Now,
    ) {
        if log.committed_offset(key.queue.id, key.group).is_none() {
            coverage::record_move(log, key.queue.id, key.group, offset);
        }
        let mut table = LeaseTable::new(key, offset);
        table.advance(log, offset);
        commit_floor(log, &table, now);
        self.tables.insert(key, table);
    }

    pub(crate) fn new_selection(&self, may_convert: bool, now: Now) -> Selection<F> {
        Selection::new(self.max_selected_bytes, may_convert, now)
    }

    /// Ends the group's leases below the queue's start, and tells how many new ones it may have.
    fn room<D: Disk>(&mut self, log: &mut Log<D>, key: GroupQueue, start: QueueOffset) -> usize {
        let table = self.tables.get_mut(&key).expect("the group has started");
        let had = table.len();
        table.end_below(log, start);
        self.count -= had - table.len();
        let is_limited = self.pending_bytes >= MAX_PENDING_BYTES
            || self.count >= MANY_LEASES && table.len() >= FEW_LEASES
            || self.count >= MAX_LEASES;
        if is_limited { 0 } else { self.max_in_queue.saturating_sub(table.len()) }
    }

    /// Adds what one queue has for a request to its selection. While that is empty, the queue
    /// keeps a watch for the request's `home` shard. The group must have [started](Self::start).
    pub(crate) fn take<D: Disk<File = F>>(
        &mut self,
        (log, converter): (&mut Log<D>, &mut Converter),
        ScannedQueue { queue, number, is_resent }: ScannedQueue,
        (scan, home): (&mut LeaseScan, ShardId),
        selection: &mut Selection<F>,
        now: Now,
    ) -> Result<(), Miss<F>> {
        let (key, millis) = (GroupQueue { queue, group: scan.request.group }, now.unix_millis);
        let bounds = log.stable_bounds(queue.id);
        let room = self.room(log, key, bounds.min);
        let table = self.tables.get_mut(&key).expect("the group has started");
        let (had, is_limited) = (table.len(), room == 0);
        let is_backed_up = self.pending_bytes >= MAX_PENDING_BYTES;

        let taken = if is_backed_up {
            Ok(Vec::new())
        } else {
            selection.take((log, converter), table, (scan, number), room)
        };
        commit_floor(log, table, now);
        self.count = self.count + table.len() - had;
        selection.leased.remaining += bounds.next.0.saturating_sub(table.next().0);
        let messages = taken?;

        let has_left_some = bounds.next > table.next() || table.expired(millis).next().is_some();
        selection.is_full |= selection.messages >= scan.request.max_messages
            || scan.goes_by_priority() && has_left_some && !messages.is_empty();
        if selection.messages == 0 {
            let recheck = is_limited.then_some(millis + LIMIT_CHECK_MILLIS);
            let wake_at = recheck.or_else(|| table.next_expiry(millis));
            self.watch(key, (home, scan.key), wake_at);
        } else if !messages.is_empty() {
            selection.leased.queues.push(LeasedQueue { number, is_resent, messages });
            // Those who wait have set their times to wake without these leases.
            self.notify(key);
        }
        Ok(())
    }

    /// As in RocketMQ, a receipt that is stale or was used before is no error. The caller must
    /// await the log's metadata all the same, since the first use may not be stored yet.
    pub(crate) fn ack<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        (receipt, offsets): (Receipt, &[QueueOffset]),
        now: Now,
    ) -> Result<(), Error> {
        log.check_writable()?;
        if let Some(table) = self.tables.get_mut(&key) {
            for &offset in offsets {
                if table.get(offset).is_some_and(|lease| lease.honours(receipt)) {
                    table.end(log, offset);
                    self.count -= 1;
                }
            }
            commit_floor(log, table, now);
        }
        if receipt.is_ordered {
            self.notify(key);
        }
        Ok(())
    }

    /// Has a lease end `millis` after `now`. The output must be [held back](Self::hold_back).
    pub(crate) fn extend<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        (receipt, offset): (Receipt, QueueOffset),
        (millis, is_excused): (i64, bool),
        now: i64,
    ) -> Result<Output, Error> {
        log.check_writable()?;
        let found = self.tables.get_mut(&key).and_then(|table| Some((table.get(offset)?, table)));
        let (old, table) = found.filter(|(lease, _)| lease.honours(receipt)).ok_or_else(|| {
            ErrorKind::UnknownLease
                .because("the message is acknowledged, or was popped again; use its latest receipt")
        })?;
        // The receipts of an ordered request must all keep its time.
        let leased_at = if receipt.is_ordered { old.leased_at } else { now.max(old.leased_at) };
        let expires_at = timers::after(now, millis);
        table.set(log, offset, Lease { expires_at, leased_at, is_excused, ..old });
        self.notify(key);
        Ok(Output::Extended { leased_at, millis: now + millis - leased_at })
    }

    /// Keeps a result until all leases so far are stored, and [`Self::release`] is called for it.
    pub(crate) fn hold_back<D: Disk>(&mut self, log: &mut Log<D>, result: PendingResult<F>) {
        self.pending_bytes += result.bytes();
        log.after_metadata(Waiter::Leased(self.pending.insert(result)));
    }

    /// Takes the outcome for a [`Waiter::Leased`].
    pub(crate) fn release(
        &mut self,
        waiter: usize,
        outcome: Result<(), AppendError>,
    ) -> Result<PendingResult<F>, (ReplyTo, Error)> {
        let result = self.pending.remove(waiter);
        self.pending_bytes -= result.bytes();
        let to = result.to;
        outcome.map(|()| result).map_err(|error| (to, error.into()))
    }

    /// The group's offset has been set by other means, and its next lease starts from there. With
    /// `unless_at`, an offset that says nothing new changes nothing. Returns whether leases ended.
    pub(crate) fn abandon<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        unless_at: Option<QueueOffset>,
    ) -> bool {
        let is_outdated = self.tables.get(&key).is_some_and(|it| Some(it.floor()) != unless_at);
        if is_outdated {
            self.remove(key).expect("it was just found").erase(log);
            self.notify(key);
        }
        is_outdated
    }

    /// If the group consumes the queue by lease, it goes on from `offset`, and its receipts are void.
    pub(crate) fn restart<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        offset: QueueOffset,
    ) {
        if self.abandon(log, key, None) {
            let mut table = LeaseTable::new(key, offset);
            table.advance(log, offset);
            self.tables.insert(key, table);
        }
    }

    /// Forgets the leases of deleted queues or groups, which their logs drop by themselves.
    pub(crate) fn forget(&mut self, is_gone: impl Fn(&GroupQueue) -> bool) {
        for key in Vec::from_iter(self.tables.keys().copied().filter(&is_gone)) {
            self.remove(key);
        }
        for key in Vec::from_iter(self.watches.keys().copied().filter(&is_gone)) {
            self.notify(key);
        }
    }

    fn remove(&mut self, key: GroupQueue) -> Option<LeaseTable> {
        self.set_wake_time(key, None);
        self.tables.remove(&key).inspect(|table| self.count -= table.len())
    }

    fn watch(&mut self, key: GroupQueue, watcher: Watcher, wake_at: Option<i64>) {
        let watchers = self.watches.entry(key).or_default();
        if !watchers.contains(&watcher) {
            watchers.push(watcher);
        }
        self.set_wake_time(key, wake_at);
    }

    fn set_wake_time(&mut self, key: GroupQueue, wake_at: Option<i64>) {
        if let Some(table) = self.tables.get_mut(&key) {
            if let Some(old) = std::mem::replace(&mut table.wake_at, wake_at) {
                self.wake_times.remove(&(old, key));
            }
            self.wake_times.extend(wake_at.map(|at| (at, key)));
        }
    }

    pub(crate) fn is_watched(&self) -> bool {
        !self.watches.is_empty()
    }

    pub(crate) fn notify(&mut self, key: GroupQueue) {
        self.notifications.extend(self.watches.remove(&key).into_iter().flatten());
    }

    /// The queue has new messages, for every group.
    pub(crate) fn notify_queue(&mut self, queue: QueueRef) {
        let [first, last] = [0, u32::MAX].map(|id| GroupQueue { queue, group: GroupId(id) });
        while let Some((&key, _)) = self.watches.range(first..=last).next() {
            self.notify(key);
        }
    }

    /// Notifies the watchers of queues in which a lease has expired.
    pub(crate) fn notify_expired(&mut self, now: i64) {
        while let Some(&(_, key)) = self.wake_times.first().filter(|&&(at, _)| at <= now) {
            self.set_wake_time(key, None);
            self.notify(key);
        }
    }

    pub(crate) fn take_notifications(&mut self) -> impl Iterator<Item = Watcher> {
        self.notifications.drain(..)
    }

    pub(crate) fn deadline(&self, now: Now) -> Option<Instant> {
        let wait = self.wake_times.first()?.0.saturating_sub(now.unix_millis).max(0);
        Some(now.instant + Duration::from_millis(wait as u64))
    }

    /// The clock has stepped by so much, and no lease may end sooner or later for that.
    pub(crate) fn shift(&mut self, millis: i64) {
        self.tables.values_mut().for_each(|table| table.shift(millis));
        self.wake_times = self.wake_times.iter().map(|&(at, key)| (at + millis, key)).collect();
    }
}

fn commit_floor<D: Disk>(log: &mut Log<D>, table: &LeaseTable, now: Now) {
    log.commit_offset(table.key.queue.id, table.key.group, table.floor(), now);
}
