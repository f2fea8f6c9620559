//! Which messages in RocketMQ's timer topic are still to be delivered.
//!
//! The wheel itself is not read. Its checkpoint says how much of the topic it had taken in, and up
//! to what time it had delivered.

use std::collections::HashSet;
use std::path::Path;

use foldhash::HashMap;
use ringmq_records::Record;
use ringmq_records::properties::*;

use super::Result;
use super::commit_log::Location;
use super::held::{Identity, TIMER_ROLL_TIMES, text};
use super::source::checkpoint;

pub(super) const TOPIC: &str = "rmq_sys_wheel_timer";
/// A message is delivered at the end of its slot, which is at most this long.
const LONGEST_SLOT: i64 = 1000;

pub(super) struct Timers {
    delivered_before: i64,
    first_unseen: u64,
    pub candidates: Vec<Location>,
    /// A distant one is stored again as the wheel turns. These are the copies that were replaced,
    /// by their slot and turn.
    replaced: HashMap<(Identity, i64, i64), u32>,
    /// The unique key and the slot of each timer that was recalled.
    recalls: HashSet<(String, i64)>,
}

fn slot(record: &Record<'_>) -> i64 {
    number(record.properties(), TIMER_OUT_MS).unwrap_or(0)
}

fn turn(record: &Record<'_>) -> i64 {
    number(record.properties(), TIMER_ROLL_TIMES).unwrap_or(0)
}

impl Timers {
    pub(super) fn new(root: &Path) -> Result<Self> {
        let [delivered_before, _, seen, seen_by_master] =
            checkpoint(&root.join("config/timercheck"))?;
        Ok(Self {
            delivered_before,
            first_unseen: seen.min(seen_by_master).try_into().unwrap_or(0),
            candidates: Vec::new(),
            replaced: HashMap::default(),
            recalls: HashSet::new(),
        })
    }

    pub(super) fn add(&mut self, record: &Record<'_>) {
        if record.queue_offset() < self.first_unseen && slot(record) < self.delivered_before {
            return;
        }
        if let Some(key) = text(record, TIMER_DEL_UNIQKEY) {
            self.recalls.insert((key.into(), slot(record)));
            return;
        }
        if turn(record) > 0 {
            let earlier = (Identity::of(record), slot(record), turn(record) - 1);
            *self.replaced.entry(earlier).or_default() += 1;
        }
        self.candidates.push(Location::of(record));
    }

    /// When a candidate is due, unless it was recalled or replaced. Call it once all are added.
    pub(super) fn due(&mut self, record: &Record<'_>) -> Option<i64> {
        let (slot, key) = (slot(record), text(record, UNIQ_KEY).unwrap_or(""));
        let replaced = self.replaced.get_mut(&(Identity::of(record), slot, turn(record)));
        if let Some(copies @ 1..) = replaced {
            *copies -= 1;
            return None;
        }
        // Newer versions put the topic before the key.
        let keys = [key.into(), format!("{}+{key}", text(record, REAL_TOPIC).unwrap_or(""))];
        if keys.into_iter().any(|key| self.recalls.contains(&(key, slot))) {
            return None;
        }
        let end = slot.saturating_add(LONGEST_SLOT);
        let asked = number(record.properties(), TIMER_DELIVER_MS);
        Some(asked.filter(|asked| (slot..=end).contains(asked)).unwrap_or(end))
    }
}
