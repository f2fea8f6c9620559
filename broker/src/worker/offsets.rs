//! Changes to a group's offset: commits, resets, and the end of a queue.

use foldhash::{HashMap, HashSet};
use ringmq_store::GroupId;

use super::Worker;
use crate::catalog::Place;
use crate::mail::Waiter;
use crate::notes::{Note, read_offset, skips};
use crate::rejection::Rejection;
use crate::shared::Log;

/// Offsets that one log keeps, over all groups and queues.
pub(super) const MAX_CURSORS: usize = 4_000_000;

/// The offsets that groups have been reset to, until a new pull or pop has seen them. Meanwhile their
/// commits are ignored, since those would undo the reset.
#[derive(Default)]
pub(super) struct Resets(HashMap<(Place, GroupId), u64>);

impl Resets {
    pub(super) fn get(&self, place: Place, group: GroupId) -> Option<u64> {
        self.0.get(&(place, group)).copied()
    }

    pub(super) fn recover(&mut self, log: &Log) {
        for (key, value) in log.group_states().filter(|(key, _)| Note::Reset.is(key)) {
            let place = Place { log: log.id(), queue: key.queue };
            self.0.extend(read_offset(value).map(|offset| ((place, key.group), offset)));
        }
    }
}

impl Worker {
    pub(super) fn room_for_cursor(
        &mut self,
        place: Place,
        group: GroupId,
    ) -> Result<(), Rejection> {
        let log = self.logs.get(place.log);
        if log.committed_offset_count() >= MAX_CURSORS
            && log.committed_offset(place.queue, group).map(|it| it.0).is_none()
        {
            let remark =
                format!("a log keeps at most {MAX_CURSORS} offsets; use fewer groups or queues");
            return Err(Rejection::system(remark));
        }
        Ok(())
    }

    pub(super) fn commit(
        &mut self,
        place: Place,
        group: GroupId,
        offset: u64,
        is_pulling: bool,
    ) -> Result<(), Rejection> {
        if self.resets.0.contains_key(&(place, group)) {
            return Ok(());
        }
        self.room_for_cursor(place, group)?;
        self.forget_pops(place, group, Some(offset).filter(|_| !is_pulling));
        let log = self.logs.get(place.log);
        let before = log.committed_offset(place.queue, group).map(|it| it.0);
        if before.is_none_or(|before| before > offset) {
            let start = self.traffic.reader((place, group)).and_then(|it| it.started_at);
            skips::note_start(log, place.queue, group, start, offset);
        }
        if before != Some(offset) {
            self.traffic.progress((place, group), self.now);
        }
        // After a failure it still counts until the restart, but is not promised.
        log.commit_offset(place.queue, group, ringmq_store::QueueOffset(offset), self.now);
        log.failure().map_or(Ok(()), |failure| Err(failure.clone().into()))
    }

    /// Remembers where a new group, or a consumer that seeks back, begins to pull. Its next commit
    /// says only how far it has got.
    pub(super) fn watch_start(&mut self, place: Place, group: GroupId, offset: i64) {
        let (offset, stored) = (
            offset.max(0) as u64,
            self.logs.get(place.log).committed_offset(place.queue, group).map(|it| it.0),
        );
        if stored.is_none_or(|stored| stored > offset) && self.resets.get(place, group).is_none() {
            self.traffic.start((place, group), offset, self.now);
        }
    }

    /// The offset that the group must be told of, if any, which ends the reset.
    #[inline]
    pub(super) fn forget_reset(&mut self, place: Place, group: GroupId) -> Option<u64> {
        if self.resets.0.is_empty() {
            return None;
        }
        let offset = self.resets.0.remove(&(place, group))?;
        self.logs.get(place.log).set_group_state(Note::Reset.key(place.queue, group, 0), &[]);
        Some(offset)
    }

    pub(crate) fn reset(
        &mut self,
        place: Place,
        group: GroupId,
        offset: u64,
        waiter: Waiter,
    ) -> Result<(), Rejection> {
        self.room_for_cursor(place, group)?;
        let log = self.logs.get(place.log);
        log.check_writable()?;
        skips::note_move(log, place.queue, group, offset);
        log.commit_offset_at_once(place.queue, group, ringmq_store::QueueOffset(offset), self.now);
        log.set_group_state(Note::Reset.key(place.queue, group, 0), &offset.to_le_bytes());
        self.resets.0.insert((place, group), offset);
        self.traffic.restart((place, group), offset, self.now);
        self.restart_pops(place, group, offset);
        self.logs.get(place.log).after_metadata(waiter);
        self.wake_parked(place);
        Ok(())
    }

    /// Forgets all about a deleted topic's queues, which are in this thread's logs.
    pub(crate) fn drop_queues(&mut self, places: &[Place]) {
        places.iter().for_each(|place| self.logs.get(place.log).drop_queue(place.queue));
        let places: HashSet<_> = places.iter().collect();
        self.forget_readers(|(place, _)| places.contains(place));
    }

    /// The same about a deleted group, in all of this thread's logs.
    pub(crate) fn drop_group(&mut self, group: GroupId) {
        self.forget_readers(|&(_, reader)| reader == group);
        self.logs.each().for_each(|(log, _)| log.forget_group(group, self.now));
    }

    fn forget_readers(&mut self, is_gone: impl Fn(&(Place, GroupId)) -> bool) {
        self.resets.0.retain(|key, _| !is_gone(key));
        self.checked_starts.forget(&is_gone);
        self.traffic.forget(&is_gone);
        self.drop_pops(is_gone);
    }
}
