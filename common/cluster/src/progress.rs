//! Messages that are held back, and how far a group has got with one.

use serde::{Deserialize, Serialize};

/// The messages that have been stored for a queue, and have not joined it yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldCount {
    pub timers: u64,
    pub transactions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Waiting,
    /// Pulled and not committed, or popped and not acknowledged.
    InFlight,
    /// The group has read its way past it.
    Passed,
    /// The group started after it, or was moved past it.
    Skipped,
    /// The group is past it, and has been moved too often or has too long a filter to tell how.
    Unknown,
}

impl std::iter::Sum for HeldCount {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, count| Self {
            timers: sum.timers + count.timers,
            transactions: sum.transactions + count.transactions,
        })
    }
}
