//! Which of RocketMQ's half messages are undecided.
//!
//! Each check stores the half message again, and a decision may name any of the copies.

use foldhash::{HashMap, HashSet};
use ringmq_records::Record;
use ringmq_records::properties::TRANSACTION_CHECK_TIMES;
use ringmq_records::record::sys_flag::{TRANSACTION_COMMIT, TRANSACTION_MASK};

use super::commit_log::Location;
use super::held::{Identity, text};

/// The topic whose bodies list the offsets of half messages that have been decided.
pub(super) const DECISIONS_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";

/// A check that races a decision stores its copy within moments of that.
const RECENT_DECISIONS: usize = 100_000;

#[derive(Default)]
pub(super) struct Transactions {
    /// The copies of each, oldest first, with their queue offsets.
    open: HashMap<Identity, Vec<(u64, Location)>>,
    by_offset: HashMap<u64, Identity>,
    by_position: HashMap<u64, Identity>,
    /// The newer generation comes first.
    decided: [HashSet<Identity>; 2],
}

impl Transactions {
    pub(super) fn add_half(&mut self, record: &Record<'_>) {
        let (identity, offset, location) =
            (Identity::of(record), record.queue_offset(), Location::of(record));
        let is_copy = text(record, TRANSACTION_CHECK_TIMES).is_some();
        if is_copy && self.decided.iter().any(|decided| decided.contains(&identity)) {
            return self.end(Some(identity));
        }
        self.by_offset.insert(offset, identity.clone());
        self.by_position.insert(location.position, identity.clone());
        self.open.entry(identity).or_default().push((offset, location));
    }

    pub(super) fn add_decisions(&mut self, record: &Record<'_>) {
        for offset in String::from_utf8_lossy(record.body()).split(',').flat_map(str::parse::<u64>)
        {
            self.end(self.by_offset.get(&offset).cloned());
        }
    }

    /// RocketMQ 5 lists a decision seconds after it has stored the committed message.
    pub(super) fn add_message(&mut self, record: &Record<'_>) {
        if record.sys_flag() & TRANSACTION_MASK == TRANSACTION_COMMIT {
            let half = self.by_position.get(&record.prepared_transaction_offset());
            // A retry of a committed message has the flag too, and 0 for that position.
            self.end(half.filter(|half| half.is_of(record)).cloned());
        }
    }

    fn end(&mut self, identity: Option<Identity>) {
        let Some(identity) = identity else { return };
        let copies = self.open.remove(&identity).unwrap_or_default();
        if self.decided[0].len() >= RECENT_DECISIONS {
            self.decided[1] = std::mem::take(&mut self.decided[0]);
        }
        self.decided[0].insert(identity);
        for (offset, location) in copies {
            self.by_offset.remove(&offset);
            self.by_position.remove(&location.position);
        }
    }

    /// RocketMQ has given up those whose newest copy lies below `checked_to`.
    pub(super) fn undecided(self, checked_to: u64) -> Vec<Location> {
        let newest = self.open.into_values().filter_map(|copies| copies.last().copied());
        let mut locations = Vec::from_iter(newest.filter(|it| it.0 >= checked_to).map(|it| it.1));
        locations.sort_unstable();
        locations
    }
}
