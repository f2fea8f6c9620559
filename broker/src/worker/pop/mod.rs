//! POP: any member of a group takes messages from any queue, for a while.
//!
//! A pop tours the logs of its topic, and the first that has messages answers it. Each that has
//! none keeps a watch, and rings the pop's own thread when that changes. There the pop waits.

mod haul;
mod leases;
mod lobby;
mod receipts;
mod tour;
mod visit;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use leases::{Lease, Leases};
pub(crate) use lobby::Knock;
pub(super) use lobby::Lobby;
pub(super) use receipts::Return;
use ringmq_store::{GroupId, Now};
pub(super) use tour::Pop;
pub(crate) use visit::Loan;

use self::lobby::RoomId;
use super::Worker;
use crate::catalog::Place;
use crate::notes::{Note, read_offset};
use crate::shared::Log;

/// The POP state of one thread's logs.
#[derive(Default)]
pub(super) struct Pops {
    queues: HashMap<(Place, GroupId), Leases>,
    /// In all of those.
    leases: usize,
    /// The threads and rooms to ring, once, when a queue may have something for a group.
    watches: BTreeMap<(Place, GroupId), Vec<(u16, RoomId)>>,
    alarms: BTreeSet<(i64, Place, GroupId)>,
    /// In the answers that wait for their leases to be stored.
    unsent_bytes: usize,
}

impl Pops {
    pub(super) fn recover(&mut self, log: &mut Log) {
        let now = Now::read();
        for (key, value) in log.group_states() {
            let place = Place { log: log.id(), queue: key.queue };
            let start = |next| move || Leases::new(key.queue, key.group, next);
            if let Some(next) = read_offset(value).filter(|_| Note::NextToPop.is(&key)) {
                self.queues.entry((place, key.group)).or_insert_with(start(next));
            } else if let Some(lease) = Lease::decode(value).filter(|_| Note::Lease.is(&key)) {
                let leases = self.queues.entry((place, key.group)).or_insert_with(start(0));
                leases.restore(key.number, lease.as_of(now.unix_millis));
                self.leases += 1;
            }
        }
        // Offsets are written later than the notes that they follow from.
        let id = log.id();
        for ((place, group), leases) in self.queues.iter().filter(|((place, _), _)| place.log == id)
        {
            log.commit_offset(place.queue, *group, ringmq_store::QueueOffset(leases.floor()), now);
        }
    }

    pub(super) fn is_watched(&self) -> bool {
        !self.watches.is_empty()
    }

    pub(super) fn deadline(&self, now: Now) -> Option<Instant> {
        let wait = self.alarms.first()?.0.saturating_sub(now.unix_millis).max(0);
        Some(now.instant + Duration::from_millis(wait as u64))
    }

    /// The clock has stepped by so much, and no lease may end sooner or later for that.
    pub(super) fn shift(&mut self, millis: i64) {
        self.queues.values_mut().for_each(|leases| leases.shift(millis));
        let shifted = self.alarms.iter().map(|&(at, place, group)| (at + millis, place, group));
        self.alarms = shifted.collect();
    }

    fn watch(&mut self, key: (Place, GroupId), watcher: (u16, RoomId), alarm: Option<i64>) {
        let watchers = self.watches.entry(key).or_default();
        if !watchers.contains(&watcher) {
            watchers.push(watcher);
        }
        self.set_alarm(key, alarm);
    }

    fn set_alarm(&mut self, (place, group): (Place, GroupId), alarm: Option<i64>) {
        if let Some(leases) = self.queues.get_mut(&(place, group)) {
            if let Some(old) = std::mem::replace(&mut leases.alarm, alarm) {
                self.alarms.remove(&(old, place, group));
            }
            self.alarms.extend(alarm.map(|at| (at, place, group)));
        }
    }

    fn remove(&mut self, key: (Place, GroupId)) -> Option<Leases> {
        self.set_alarm(key, None);
        self.queues.remove(&key).inspect(|leases| self.leases -= leases.len())
    }
}

impl Worker {
    /// Wakes the pops that wait for this queue, which has new messages.
    pub(super) fn ring_for_queue(&mut self, place: Place) {
        let all = (place, GroupId(0))..=(place, GroupId(u32::MAX));
        while let Some((&key, _)) = self.pops.watches.range(all.clone()).next() {
            self.ring_watchers(key);
        }
    }

    pub(crate) fn ring_watchers(&mut self, key: (Place, GroupId)) {
        for (thread, room) in self.pops.watches.remove(&key).into_iter().flatten() {
            self.knock(thread, Knock::Ring(room));
        }
    }

    pub(super) fn sound_alarms(&mut self) {
        let is_due = |&&(at, ..): &&(i64, _, _)| at <= self.now.unix_millis;
        let due: Vec<_> = self.pops.alarms.iter().take_while(is_due).copied().collect();
        for (_, place, group) in due {
            self.pops.set_alarm((place, group), None);
            self.ring_watchers((place, group));
        }
    }

    /// Whether the group pops the queue. `None` if it has never read it at all.
    pub(crate) fn pops_from(&mut self, place: Place, group: GroupId) -> Option<bool> {
        let has_read =
            self.logs.get(place.log).committed_offset(place.queue, group).map(|it| it.0).is_some();
        has_read.then(|| self.is_popped(place, group))
    }

    fn is_popped(&self, place: Place, group: GroupId) -> bool {
        self.pops.queues.contains_key(&(place, group))
    }

    /// The group's offset has been set by other means, and the next pop starts from it.
    /// With `unless_at`, an offset that says nothing new changes nothing.
    pub(super) fn forget_pops(&mut self, place: Place, group: GroupId, unless_at: Option<u64>) {
        let is_outdated = |leases: &Leases| Some(leases.floor()) != unless_at;
        if self.pops.queues.get(&(place, group)).is_some_and(is_outdated) {
            let leases = self.pops.remove((place, group)).expect("it was just found");
            leases.erase(self.logs.get(place.log));
            self.ring_watchers((place, group));
        }
    }

    /// Those who pop the queue go on from `offset`, and their receipts are void.
    pub(super) fn restart_pops(&mut self, place: Place, group: GroupId, offset: u64) {
        if self.is_popped(place, group) {
            self.forget_pops(place, group, None);
            let mut leases = Leases::new(place.queue, group, offset);
            leases.advance(offset, self.logs.get(place.log));
            self.pops.queues.insert((place, group), leases);
        }
    }

    /// Of a queue that the group pops: how far it has, and how many it has not acknowledged.
    pub(super) fn popped(&self, key: (Place, GroupId)) -> Option<(u64, u64)> {
        self.pops.queues.get(&key).map(|leases| (leases.next(), leases.len() as u64))
    }

    pub(super) fn drop_pops(&mut self, is_dropped: impl Fn(&(Place, GroupId)) -> bool) {
        for key in Vec::from_iter(self.pops.queues.keys().copied().filter(&is_dropped)) {
            self.pops.remove(key);
        }
        for key in Vec::from_iter(self.pops.watches.keys().copied().filter(&is_dropped)) {
            self.ring_watchers(key);
        }
    }
}
