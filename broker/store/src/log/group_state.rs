//! What the owner keeps about each group's use of a queue, such as locks and leases.
//!
//! Group state is written in the order given, and is never refused for lack of space: it waits.
//! So until the log fails, an owner that acts on a value at once is only ever ahead of the log.

use std::ops::RangeInclusive;

use super::Log;
use super::space::Priority;
use crate::format::metadata::Metadata;
use crate::{AppendError, Disk, GroupId, GroupStateKey, Now, Position, QueueId, QueueOffset};

const MAX_STAGED_RECORDS: usize = 250_000;
const LEAST_ROOM: usize = 4096;

impl<D: Disk, W> Log<D, W> {
    /// The group state that is stored, in the order of its keys.
    pub fn group_states(&self) -> impl Iterator<Item = (GroupStateKey, &[u8])> {
        self.state.pending.group_states.iter().map(|(&key, value)| (key, &**value))
    }

    pub fn group_states_in(
        &self,
        keys: RangeInclusive<GroupStateKey>,
    ) -> impl Iterator<Item = (GroupStateKey, &[u8])> {
        self.state.pending.group_states.range(keys).map(|(&key, value)| (key, &**value))
    }

    /// Whether group state may be set. Ask first, since nothing else bounds how much is staged.
    pub fn check_writable(&self) -> Result<(), AppendError> {
        let is_cramped = |_: &&AppendError| self.room(Priority::Offsets) < LEAST_ROOM;
        let no_segment = self.space.retry.cause.as_ref().filter(is_cramped);
        let stop = self.failure.as_ref().or(self.fence.as_ref());
        match stop.or(self.commit.retry.cause.as_ref()).or(no_segment) {
            Some(error) => Err(error.clone()),
            None if self.staging.ordered.len() < MAX_STAGED_RECORDS => Ok(()),
            None => {
                Err(AppendError::NoSpace("the disk is not keeping up; try again shortly".into()))
            }
        }
    }

    /// Sets a value of group state, or with an empty one removes it.
    pub fn set_group_state(&mut self, key: GroupStateKey, value: &[u8]) {
        self.stage_ordered(Metadata::GroupState { key, value: value.into() });
    }

    /// As [`Log::commit_offset`], but written in the next frame, in order with group state.
    pub fn commit_offset_at_once(
        &mut self,
        queue: QueueId,
        group: GroupId,
        offset: QueueOffset,
        now: Now,
    ) {
        self.commit_offset(queue, group, offset, now);
        self.stage_ordered(Metadata::Offset { queue, group, offset });
    }

    /// Removes a committed offset in the next frame, in order with group state.
    pub fn remove_offset(&mut self, queue: QueueId, group: GroupId, now: Now) {
        self.commit_offset_at_once(queue, group, Metadata::NO_OFFSET, now);
    }

    /// `waiter` comes back once all group state, drops and staged offsets so far are stored.
    pub fn after_metadata(&mut self, waiter: W) {
        if let Some(stop) = self.failure.as_ref().or(self.fence.as_ref().filter(|_| self.is_copy()))
        {
            return self.commit.refuse(waiter, stop.clone());
        }
        let ordered = &mut self.staging.ordered;
        match ordered.back_mut() {
            Some((_, free @ None)) => *free = Some(waiter),
            // A record with no effect, since trims only rise, to carry the waiter.
            _ => ordered.push_back((Metadata::Trim { before: Position(0) }, Some(waiter))),
        }
    }

    /// As [`Log::put`], but written with group state, for which a full disk still has room.
    pub(super) fn put_even_if_full(&mut self, key: &[u8], value: &[u8], waiter: W) {
        match self.check_writable() {
            Ok(()) => {
                self.stage_ordered(Metadata::Row { key: key.into(), value: value.into() });
                self.after_metadata(waiter);
            }
            Err(error) => self.commit.refuse(waiter, error),
        }
    }

    pub(super) fn stage_ordered(&mut self, record: Metadata) {
        if self.failure.is_none() && !self.is_copy() {
            self.staging.push_ordered(record);
        }
    }
}
