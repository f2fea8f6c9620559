//! What a log knows of one queue's messages in the archive, without reading that.

use crate::ids::QueueOffset;

/// The archive holds what is left of the offsets `start..end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ArchivedRange {
    pub start: QueueOffset,
    pub end: QueueOffset,
    /// Below this, readers must use the archive even where the log has the offsets too.
    pub compacted_to: QueueOffset,
    /// Rises whenever compaction removes messages, which outdates what readers have cached.
    pub compactions: u32,
    pub bytes: u64,
    /// When its first and last messages were stored.
    pub first_stored: i64,
    pub last_stored: i64,
}

impl ArchivedRange {
    /// Raises the start of the range that it is merged into, and changes nothing else.
    pub(crate) fn starting_at(start: QueueOffset) -> Self {
        Self { start, ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// The start and the end only rise, so a deletion and an upload can come in either order.
    pub(crate) fn merge(&mut self, newer: Self) {
        let start = self.start.max(newer.start);
        *self = Self { start, ..if newer.end >= self.end { newer } else { *self } };
    }

    /// When the message at `offset` was stored, if messages came at an even rate.
    pub(crate) fn estimate_stored(&self, offset: QueueOffset) -> i64 {
        let (before, all) = (
            offset.min(self.end).saturating_distance_from(self.start),
            self.end.saturating_distance_from(self.start),
        );
        let share = (before as f64 / all.saturating_sub(1).max(1) as f64).min(1.0);
        let span = self.last_stored.saturating_sub(self.first_stored);
        self.first_stored.saturating_add((span as f64 * share) as i64)
    }
}
