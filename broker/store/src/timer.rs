//! A timer as the index knows it.

use crate::format::held::ENVELOPE_BYTES;
use crate::{Position, QueueId, TimerId};

/// One copy of a timer, or of a recall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    pub id: TimerId,
    pub queue: QueueId,
    /// The size of the timer's item.
    pub size: u32,
    pub position: Position,
}

impl Timer {
    pub(crate) fn is_recall(&self) -> bool {
        self.size as usize == ENVELOPE_BYTES
    }
}
