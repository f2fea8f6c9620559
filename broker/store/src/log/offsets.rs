//! Committed offsets. They are answered from memory at once and written a moment
//! later, so a busy consumer costs a few bytes a second. A copy only keeps them, for its master.

use std::time::{Duration, Instant};

use super::Log;
use crate::format::metadata::Metadata;
use crate::ids::IdMap;
use crate::{Disk, GroupId, Now, QueueId, QueueOffset};

/// How long a committed offset may wait to be written.
const WRITE_WITHIN: Duration = Duration::from_millis(250);
/// How long a written offset may wait for its sync, whatever the flush interval.
pub(super) const SYNC_WITHIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Offsets {
    /// Offsets that may be ahead of the log's state.
    newest: IdMap<(QueueId, GroupId), QueueOffset>,
    pub due: Option<Instant>,
}

impl<D: Disk, W> Log<D, W> {
    pub fn committed_offset(&self, queue: QueueId, group: GroupId) -> Option<QueueOffset> {
        let key = (queue, group);
        let is_kept = |_: &&QueueOffset| !self.state.is_dropped(queue);
        self.offsets
            .newest
            .get(&key)
            .filter(is_kept)
            .or_else(|| self.state.offsets.get(&key))
            .copied()
            .filter(|&offset| offset != Metadata::NO_OFFSET)
    }

    /// Each queue and group that may have an offset, some of them twice.
    pub fn committed_offset_keys(&self) -> impl Iterator<Item = (QueueId, GroupId)> {
        self.state.offsets.keys().chain(self.offsets.newest.keys()).copied()
    }

    /// Those of [`Log::committed_offset_keys`] that are in `queues`, which are in order.
    pub fn offset_keys_in(&self, queues: &[QueueId]) -> Vec<(QueueId, GroupId)> {
        let of_queue = |&it| self.state.offsets.range((it, GroupId(0))..=(it, GroupId(u32::MAX)));
        let newest = self.offsets.newest.keys().filter(|key| queues.binary_search(&key.0).is_ok());
        queues.iter().flat_map(of_queue).map(|(key, _)| key).chain(newest).copied().collect()
    }

    /// The queues in which a group may have an offset, some of them twice. It takes a search for
    /// each queue, and passes over the other groups' offsets.
    pub fn queues_with_offset(&self, group: GroupId) -> Vec<QueueId> {
        let newest = self.offsets.newest.keys().filter(|key| key.1 == group);
        let (mut queues, mut from) = (Vec::from_iter(newest.map(|key| key.0)), Some(QueueId(0)));
        while let Some((&(queue, found), _)) =
            from.and_then(|from| self.state.offsets.range((from, group)..).next())
        {
            queues.extend((found == group).then_some(queue));
            from = if found < group { Some(queue) } else { queue.0.checked_add(1).map(QueueId) };
        }
        queues
    }

    /// Removes a deleted group's committed offsets and group state.
    pub fn forget_group(&mut self, group: GroupId, now: Now) {
        for (queue, _) in Vec::from_iter(self.committed_offset_keys().filter(|key| key.1 == group))
        {
            self.commit_offset(queue, group, Metadata::NO_OFFSET, now);
        }
        for key in
            Vec::from_iter(self.group_states().map(|(key, _)| key).filter(|key| key.group == group))
        {
            self.set_group_state(key, &[]);
        }
    }

    /// How many offsets the log holds, at most.
    pub fn committed_offset_count(&self) -> usize {
        self.state.offsets.len() + self.offsets.newest.len()
    }

    pub fn commit_offset(&mut self, queue: QueueId, group: GroupId, offset: QueueOffset, now: Now) {
        if self.committed_offset(queue, group) != Some(offset) {
            self.offsets.newest.insert((queue, group), offset);
            if !self.is_copy() {
                self.offsets.due.get_or_insert(now.instant + WRITE_WITHIN);
            }
        }
    }

    /// Has the next frame take the offsets that wait. False if none is unconfirmed.
    pub fn flush_offsets(&mut self, now: Now) -> bool {
        self.offsets.due = self.offsets.due.map(|_| now.instant);
        self.stage_offsets(now.instant);
        self.staging.offset_count > 0
            || self.commit.is_writing()
            || self.oldest_unconfirmed().is_some()
    }

    /// Takes an offset that was committed to a copy, unless the group is further on here.
    pub fn raise_offset(&mut self, queue: QueueId, group: GroupId, offset: QueueOffset, now: Now) {
        let is_known = self.state.live_queue(queue).is_some();
        if is_known
            && offset <= self.bounds(queue).next
            && self.committed_offset(queue, group) < Some(offset)
        {
            self.commit_offset(queue, group, offset, now);
        }
    }

    /// The offsets that have been committed to this copy.
    pub fn unreplicated_offsets(&self) -> Vec<(QueueId, GroupId, QueueOffset)> {
        let own = self.offsets.newest.iter().filter(|_| self.is_copy());
        own.map(|(&(queue, group), &offset)| (queue, group, offset)).collect()
    }

    /// The master has had this offset, so its own counts again. A later commit is kept.
    pub fn forget_unreplicated_offset(
        &mut self,
        queue: QueueId,
        group: GroupId,
        offset: QueueOffset,
    ) {
        if self.is_copy() && self.offsets.newest.get(&(queue, group)) == Some(&offset) {
            self.offsets.newest.remove(&(queue, group));
        }
    }

    pub(super) fn stage_offsets(&mut self, now: Instant) {
        // What has changed is judged by the state, which staged offsets would still alter.
        let is_due = |due: &mut Instant| *due <= now || self.closing;
        if self.staging.offset_count > 0 || self.offsets.due.take_if(is_due).is_none() {
            return;
        }
        self.offsets.newest.retain(|key, offset| {
            self.state.offsets.get(key).unwrap_or(&Metadata::NO_OFFSET) != offset
                && !self.state.is_dropped(key.0)
        });
        for (&(queue, group), &offset) in &self.offsets.newest {
            self.staging.push_ordered(Metadata::Offset { queue, group, offset });
        }
    }
}
