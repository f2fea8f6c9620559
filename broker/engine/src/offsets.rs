//! Groups' offsets: commits, resets, and where a group without an offset starts.
//!
//! The log stores the offsets. This decides what goes into it, and keeps what is known of each
//! group's consumers.

use foldhash::HashMap;
use ringmq_store::{Disk, Miss, Now, QueueId, QueueOffset};

use crate::catalog::Group;
use crate::client::ClientId;
use crate::error::{Error, ErrorKind};
use crate::group_state::{self, Kind, coverage};
use crate::ids::{GroupQueue, QueueRef};
use crate::log::Log;

/// The most offsets that one log keeps, over all groups and queues.
const MAX_OFFSETS: usize = 4_000_000;
/// Past this, further groups show no messages in flight, and no progress.
const MAX_TRACKED: usize = 500_000;

/// What a group has done in a queue since the broker's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub delivered_to: QueueOffset,
    /// When its offset last moved, or it first came.
    pub moved_at: i64,
    /// The lowest offset that it has read from since then, if that was not its committed one.
    started_at: Option<QueueOffset>,
}

/// What the first read of a consumer without an offset comes to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Accepted,
    /// It is accepted, and this must be committed. If the consumer left before its own first
    /// commit, the next would start at a later end.
    Commit(QueueOffset),
    /// It would skip the messages from here on.
    WouldSkip(QueueOffset),
}

#[derive(Default)]
pub(crate) struct Offsets {
    /// How far behind the head of a log a message is still reckoned to be in memory.
    in_memory_bytes: u64,
    /// The offsets that groups have been reset to, until a new read or lease has seen them.
    /// Meanwhile their commits are ignored, since those would undo the reset.
    resets: HashMap<GroupQueue, QueueOffset>,
    /// The last connection that had no offset and started in the right place. Its later reads
    /// have none either, until it has consumed a message.
    checked_starts: HashMap<GroupQueue, ClientId>,
    progress: HashMap<GroupQueue, Progress>,
}

/// Refuses a group's first offset in a queue, if the log has no room for it.
pub(crate) fn check_room<D: Disk>(log: &Log<D>, key: GroupQueue) -> Result<(), Error> {
    if log.committed_offset_count() >= MAX_OFFSETS && committed(log, key).is_none() {
        let message =
            format!("a log keeps at most {MAX_OFFSETS} offsets; use fewer groups or queues");
        return Err(ErrorKind::LimitReached.because(message));
    }
    Ok(())
}

fn committed<D: Disk>(log: &Log<D>, key: GroupQueue) -> Option<QueueOffset> {
    log.committed_offset(key.queue.id, key.group)
}

impl Offsets {
    pub(crate) fn new(in_memory_bytes: u64) -> Self {
        Self { in_memory_bytes, ..Self::default() }
    }

    pub(crate) fn recover<D: Disk>(&mut self, log: &Log<D>) {
        for (key, value) in group_state::all(log, Kind::Reset) {
            self.resets.extend(group_state::decode_offset(value).map(|offset| (key, offset)));
        }
    }

    #[inline]
    pub(crate) fn pending_reset(&self, key: GroupQueue) -> Option<QueueOffset> {
        self.resets.get(&key).copied()
    }

    /// The offset that the group must be told of, if any, which ends the reset.
    #[inline]
    pub(crate) fn take_reset<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
    ) -> Option<QueueOffset> {
        if self.resets.is_empty() {
            return None;
        }
        let offset = self.resets.remove(&key)?;
        log.set_group_state(Kind::Reset.key(key.queue.id, key.group, 0), &[]);
        Some(offset)
    }

    pub(crate) fn reset<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        offset: QueueOffset,
        now: Now,
    ) -> Result<(), Error> {
        let (queue, group) = (key.queue.id, key.group);
        check_room(log, key)?;
        log.check_writable()?;
        coverage::record_move(log, queue, group, offset);
        log.commit_offset_at_once(queue, group, offset, now);
        log.set_group_state(Kind::Reset.key(queue, group, 0), &offset.0.to_le_bytes());
        self.resets.insert(key, offset);
        self.track(key, now, |progress| {
            *progress =
                Progress { delivered_to: offset, moved_at: now.unix_millis, started_at: None }
        });
        Ok(())
    }

    /// `before_commit` runs unless the commit is refused, or is ignored during a reset.
    pub(crate) fn commit<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        offset: QueueOffset,
        now: Now,
        before_commit: impl FnOnce(&mut Log<D>),
    ) -> Result<(), Error> {
        if self.resets.contains_key(&key) {
            return Ok(());
        }
        check_room(log, key)?;
        before_commit(log);
        let before = committed(log, key);
        if before.is_none_or(|before| before > offset) {
            let started_at = self.progress(key).and_then(|it| it.started_at);
            coverage::record_start(log, key.queue.id, key.group, started_at, offset);
        }
        if before != Some(offset) {
            self.record_move(key, now);
        }
        // After a failure it still counts until the restart, but is not promised.
        log.commit_offset(key.queue.id, key.group, offset, now);
        log.failure().map_or(Ok(()), |failure| Err(failure.clone().into()))
    }

    /// Remembers where a new group, or a consumer that seeks back, begins to read. Its next commit
    /// says only how far it has got.
    pub(crate) fn record_read<D: Disk>(
        &mut self,
        log: &Log<D>,
        key: GroupQueue,
        from: QueueOffset,
        now: Now,
    ) {
        if committed(log, key).is_none_or(|it| it > from) && self.pending_reset(key).is_none() {
            self.track(key, now, |progress| {
                progress.started_at = Some(from.min(progress.started_at.unwrap_or(from)));
            });
        }
    }

    pub(crate) fn record_delivery(&mut self, key: GroupQueue, next: QueueOffset, now: Now) {
        self.track(key, now, |progress| progress.delivered_to = next);
    }

    pub(crate) fn record_move(&mut self, key: GroupQueue, now: Now) {
        self.track(key, now, |it| (it.moved_at, it.started_at) = (now.unix_millis, None));
    }

    fn track(&mut self, key: GroupQueue, now: Now, change: impl FnOnce(&mut Progress)) {
        if self.progress.len() < MAX_TRACKED || self.progress.contains_key(&key) {
            let (delivered_to, moved_at) = (QueueOffset(0), now.unix_millis);
            let first = Progress { delivered_to, moved_at, started_at: None };
            change(self.progress.entry(key).or_insert(first));
        }
    }

    pub(crate) fn progress(&self, key: GroupQueue) -> Option<Progress> {
        self.progress.get(&key).copied()
    }

    /// Whether the queue still has its very first message, and has it in memory. As in RocketMQ,
    /// a new group reads such a queue from its start.
    pub(crate) fn is_young<D: Disk>(
        &self,
        log: &mut Log<D>,
        queue: QueueId,
    ) -> Result<bool, Miss<D::File>> {
        Ok(log.age(queue, QueueOffset(0))?.is_some_and(|(_, behind)| self.is_in_memory(behind)))
    }

    /// Whether a message that so many bytes of log have followed is reckoned to be in memory.
    pub(crate) fn is_in_memory(&self, bytes_behind: u64) -> bool {
        bytes_behind <= self.in_memory_bytes
    }

    /// Where a group without an offset starts. `None` leaves the choice to the consumer.
    pub(crate) fn default_start<D: Disk>(
        &self,
        log: &mut Log<D>,
        queue: QueueRef,
    ) -> Result<Option<QueueOffset>, Miss<D::File>> {
        let bounds = log.bounds(queue.id);
        // Every choice comes to this offset, but the end may have moved by the time it is asked for.
        if bounds.min == bounds.next {
            return Ok(Some(bounds.next));
        }
        Ok(self.is_young(log, queue.id)?.then_some(QueueOffset(0)))
    }

    /// Checks the read of a consumer that has got no offset from the broker.
    ///
    /// Many clients take any error or timeout for "no offset", and start at the end of the queue.
    /// No answer to their query can make all of those safe, so their first read is checked.
    #[cold]
    pub(crate) fn check_start<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        client: ClientId,
        from: QueueOffset,
    ) -> Result<Start, Miss<D::File>> {
        if self.checked_starts.get(&key) == Some(&client) {
            return Ok(Start::Accepted);
        }
        let (committed, bounds) = (committed(log, key), log.bounds(key.queue.id));
        let start =
            if committed.is_some() { committed } else { self.default_start(log, key.queue)? };
        if let Some(start) = start.map(|start| start.max(bounds.min)).filter(|&it| it < from) {
            return Ok(Start::WouldSkip(start));
        }
        // A consumer that is forgotten is at worst sent back to its group's offset.
        if self.checked_starts.len() >= MAX_OFFSETS {
            self.checked_starts.clear();
        }
        self.checked_starts.insert(key, client);
        let is_storable = !log.is_copy() && key.group != Group::STAND_IN && from <= bounds.next;
        Ok(match committed {
            None if is_storable => Start::Commit(from.max(bounds.min)),
            _ => Start::Accepted,
        })
    }

    /// The consumer asks for its offset, so it is about to start again.
    pub(crate) fn expect_start(&mut self, key: GroupQueue, client: ClientId) {
        if self.checked_starts.get(&key) == Some(&client) {
            self.checked_starts.remove(&key);
        }
    }

    pub(crate) fn forget(&mut self, is_gone: impl Fn(&GroupQueue) -> bool) {
        self.resets.retain(|key, _| !is_gone(key));
        self.checked_starts.retain(|key, _| !is_gone(key));
        self.progress.retain(|key, _| !is_gone(key));
    }
}
