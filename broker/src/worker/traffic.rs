//! What has gone into each of this thread's queues, and out to each group.
//!
//! The control plane takes the counts once a second, so only queues in use have any here.

use foldhash::HashMap;
use ringmq_cluster::stats::Totals;
use ringmq_store::{Fetched, GroupId, Now};

use super::Worker;
use crate::catalog::Place;

/// Past this, further readers show no messages in flight, and no progress.
const MAX_READERS: usize = 500_000;

type Key = (Place, GroupId);

#[derive(Clone, Copy)]
pub(super) struct Reader {
    pub pulled_to: u64,
    /// When its offset last moved, or it first came.
    pub moved_at: i64,
    /// The lowest offset that it has pulled from since then, if that was not its stored one.
    pub started_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Traffic {
    received: HashMap<Place, Totals>,
    delivered: HashMap<Key, Totals>,
    readers: HashMap<Key, Reader>,
    is_announced: bool,
}

fn one_request(messages: usize, bytes: usize) -> Totals {
    Totals { messages: messages as u64, bytes: bytes as u64, requests: 1 }
}

impl Traffic {
    #[inline]
    pub(super) fn receive(&mut self, place: Place, messages: usize, bytes: usize) {
        *self.received.entry(place).or_default() += one_request(messages, bytes);
    }

    pub(super) fn deliver(&mut self, key: Key, fetched: Fetched, now: Now) {
        if fetched.messages > 0 {
            *self.delivered.entry(key).or_default() += one_request(fetched.messages, fetched.bytes);
        }
        self.change(key, now, |reader| reader.pulled_to = fetched.next.0);
    }

    pub(super) fn progress(&mut self, key: Key, now: Now) {
        self.change(key, now, |reader| {
            (reader.moved_at, reader.started_at) = (now.unix_millis, None)
        });
    }

    pub(super) fn start(&mut self, key: Key, offset: u64, now: Now) {
        self.change(key, now, |reader| {
            reader.started_at = Some(offset.min(reader.started_at.unwrap_or(offset)));
        });
    }

    pub(super) fn restart(&mut self, key: Key, pulled_to: u64, now: Now) {
        self.change(key, now, |reader| {
            *reader = Reader { pulled_to, moved_at: now.unix_millis, started_at: None }
        });
    }

    fn change(&mut self, key: Key, now: Now, change: impl FnOnce(&mut Reader)) {
        if self.readers.len() < MAX_READERS || self.readers.contains_key(&key) {
            let newcomer = Reader { pulled_to: 0, moved_at: now.unix_millis, started_at: None };
            change(self.readers.entry(key).or_insert(newcomer));
        }
    }

    pub(super) fn reader(&self, key: Key) -> Option<Reader> {
        self.readers.get(&key).copied()
    }

    pub(super) fn forget(&mut self, is_gone: impl Fn(&Key) -> bool) {
        self.readers.retain(|key, _| !is_gone(key));
    }
}

impl Worker {
    /// Once after each harvest, it says that there is something for the next.
    pub(super) fn announce_traffic(&mut self) {
        let Traffic { received, delivered, is_announced, .. } = &mut self.traffic;
        if !*is_announced && (!received.is_empty() || !delivered.is_empty()) {
            *is_announced = true;
            self.counters().traffic.add(1);
        }
    }

    /// What has come since the last time: for a queue, or from it to a group.
    pub(crate) fn harvest(&mut self) -> Vec<(Place, Option<GroupId>, Totals)> {
        let Traffic { received, delivered, is_announced, .. } = &mut self.traffic;
        *is_announced = false;
        let received = received.drain().map(|(place, totals)| (place, None, totals));
        received.chain(delivered.drain().map(|((place, to), all)| (place, Some(to), all))).collect()
    }
}
