//! Consumer offsets. They are answered from memory at once and written a moment
//! later, so a busy consumer costs a few bytes a second.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Log;
use crate::format::fact::Fact;
use crate::{Disk, GroupId, Now, QueueId};

/// How long a committed offset may wait to be written.
const WRITE_WITHIN: Duration = Duration::from_millis(250);
/// How long it may then wait for its sync, whatever the flush interval.
pub(super) const SYNC_WITHIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Cursors {
    /// Offsets that may be ahead of the log's state.
    newest: HashMap<(QueueId, GroupId), u64>,
    pub due: Option<Instant>,
}

impl<D: Disk, W> Log<D, W> {
    pub fn cursor(&self, queue: QueueId, group: GroupId) -> Option<u64> {
        let key = (queue, group);
        self.cursors.newest.get(&key).or_else(|| self.state.cursors.get(&key)).copied()
    }

    /// How many offsets the log holds, at most.
    pub fn cursor_count(&self) -> usize {
        self.state.cursors.len() + self.cursors.newest.len()
    }

    pub fn set_cursor(&mut self, queue: QueueId, group: GroupId, offset: u64, now: Now) {
        if self.cursor(queue, group) != Some(offset) {
            self.cursors.newest.insert((queue, group), offset);
            self.cursors.due.get_or_insert(now.instant + WRITE_WITHIN);
        }
    }

    pub(super) fn stage_cursors(&mut self, now: Instant) {
        if self.cursors.due.take_if(|due| *due <= now || self.closing).is_none() {
            return;
        }
        self.cursors.newest.retain(|key, offset| self.state.cursors.get(key) != Some(offset));
        for (&(queue, group), &offset) in &self.cursors.newest {
            self.staging.facts.push_back((Fact::Cursor { queue, group, offset }, None));
        }
        self.upkeep.holds_cursors |= !self.cursors.newest.is_empty();
    }
}
