//! What one log has promised about group state: it holds the result of some prefix of the updates.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_store::{GroupStateKey, QueueId};

pub type Table = BTreeMap<GroupStateKey, Vec<u8>>;

#[derive(Default)]
pub struct GroupStates {
    opened: Table,
    pub given: Vec<(GroupStateKey, Vec<u8>)>,
    /// How many had been given when each waiter came.
    pub waiting: BTreeMap<u64, usize>,
    /// The serial numbers of acknowledgements, each with how many updates it covers.
    pub acknowledged: Vec<(u64, usize)>,
}

impl GroupStates {
    /// `found` must follow from a prefix that has all that was acknowledged up to `required`.
    pub fn check(&self, found: &Table, dropped: &BTreeSet<QueueId>, required: u64) {
        let promised = self.acknowledged.iter().filter(|&&(serial, _)| serial <= required);
        let least = promised.map(|&(_, count)| count).max().unwrap_or(0);
        let mut table = self.opened.clone();
        table.retain(|key, _| !dropped.contains(&key.queue));
        for (count, (key, value)) in self.given.iter().enumerate() {
            if count >= least && table == *found {
                return;
            }
            match value.is_empty() || dropped.contains(&key.queue) {
                true => table.remove(key),
                false => table.insert(*key, value.clone()),
            };
        }
        assert!(table == *found, "lost: the notes are no prefix of {least} or more: {found:?}");
    }

    pub fn reopen(&mut self, found: Table) {
        *self = Self { opened: found, ..Self::default() };
    }
}
