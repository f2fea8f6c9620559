//! The transactional ids that a coordinator keeps.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

use crate::control::coordination::Batch;
use crate::transactions::Transaction;

/// Log 0 states them again whenever it drops a segment.
const MAX_IDS: usize = 200_000;
/// A full table drops the ids that have been idle longest, unless their producers may still be asking
/// how their last transactions have ended.
const LEAST_IDLE_MILLIS: i64 = 120_000;
const DROPPED_FOR_ROOM: usize = MAX_IDS / 20;
const SEARCH_EVERY_MILLIS: u64 = 1000;

pub(super) struct Entry {
    pub transaction: Transaction,
    /// The last batch that has its row.
    pub batch: Batch,
    /// While its decision is being carried out: who is told of the end of that.
    pub finished: Option<Rc<Notify>>,
}

#[derive(Default)]
pub(super) struct Table {
    entries: HashMap<Rc<str>, Entry>,
    /// Those that are not idle.
    active: HashSet<Rc<str>>,
    searched_at: i64,
}

impl Table {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.len() >= MAX_IDS
    }

    pub(super) fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id).map(|it| &it.transaction)
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut Entry> {
        self.entries.get_mut(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.entries.iter().map(|(id, it)| (&**id, &it.transaction))
    }

    pub(super) fn insert(&mut self, id: &str, transaction: Transaction, batch: Batch) {
        self.entries.insert(id.into(), Entry { transaction, batch, finished: None });
    }

    pub(super) fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub(super) fn active(&self) -> Vec<Rc<str>> {
        self.active.iter().cloned().collect()
    }

    /// Call it after each change. True if the id is the only one that is active, or the only one at all.
    pub(super) fn note_activity(&mut self, id: &str) -> bool {
        let Some((id, entry)) = self.entries.get_key_value(id) else { return false };
        match entry.transaction.idle_since() {
            Some(_) => {
                self.active.remove(id);
                self.entries.len() == 1
            }
            None => self.active.insert(Rc::clone(id)) && self.active.len() == 1,
        }
    }

    /// Removes the ids that have been idle longest, up to `limit` of those idle since before this time.
    pub(super) fn expire(&mut self, before: i64, limit: usize) -> Vec<Rc<str>> {
        let idle =
            self.entries.iter().filter_map(|(id, it)| Some((it.transaction.idle_since()?, id)));
        let mut old = Vec::from_iter(idle.filter(|it| it.0 < before));
        if old.len() > limit {
            old.select_nth_unstable_by_key(limit, |it| it.0);
        }
        let ids = Vec::from_iter(old.into_iter().take(limit).map(|it| Rc::clone(it.1)));
        ids.iter().for_each(|id| _ = self.entries.remove(id));
        self.entries.shrink_to(4 * self.entries.len());
        ids
    }

    /// Removes some ids early if it is full, and returns them.
    pub(super) fn make_room(&mut self, now: i64) -> Vec<Rc<str>> {
        if !self.is_full() || now.abs_diff(self.searched_at) < SEARCH_EVERY_MILLIS {
            return Vec::new();
        }
        self.searched_at = now;
        self.expire(now - LEAST_IDLE_MILLIS, DROPPED_FOR_ROOM)
    }
}
