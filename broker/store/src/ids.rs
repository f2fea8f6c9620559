//! Numbers that must not mix.

use std::collections::HashMap;
use std::ops::{Add, AddAssign, Sub};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// For keys made of ids, which no client picks. The same inserts give the same
/// order, and so the same frames, which lets a simulation be replayed.
pub(crate) type IdMap<K, V> = HashMap<K, V, foldhash::fast::FixedState>;

/// A smaller difference between the two clocks is the delay between reading them.
pub(crate) const CLOCK_TOLERANCE_MILLIS: i64 = 250;
const LOG_BITS: u32 = 10;
/// What is left of a physical offset beside the log id and the sign: 8 PiB for each log.
const POSITION_BITS: u32 = 63 - LOG_BITS;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
pub struct LogId(pub u16);

impl LogId {
    /// The log that holds the catalog, and no messages.
    pub const CATALOG: Self = Self(0);
    pub const COUNT: usize = 1 << LOG_BITS;

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn folder_name(self) -> String {
        format!("log-{:04}", self.0)
    }
}

/// Names a queue within its log. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub u32);

/// Names a consumer group. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u32);

/// Byte position in a log.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
)]
pub struct Position(pub u64);

impl Position {
    pub(crate) const LIMIT: Self = Self(1 << POSITION_BITS);
}

/// Ordinal of a message within one queue.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
)]
pub struct QueueOffset(pub u64);

impl QueueOffset {
    pub const ZERO: Self = Self(0);

    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    /// How many offsets lie in `earlier..self`: 0 if `earlier` is not earlier.
    pub fn saturating_distance_from(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    #[must_use]
    pub fn saturating_add(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }

    #[must_use]
    pub fn saturating_sub(self, count: u64) -> Self {
        Self(self.0.saturating_sub(count))
    }

    /// The offsets in `self..end`.
    pub fn until(self, end: Self) -> impl DoubleEndedIterator<Item = Self> + Clone {
        (self.0..end.0).map(Self)
    }
}

/// A count can be added to either type, and the difference of two is a count.
macro_rules! impl_ordinal {
    ($($name:ty),*) => {$(
        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, count: u64) -> Self {
                Self(self.0 + count)
            }
        }

        impl AddAssign<u64> for $name {
            fn add_assign(&mut self, count: u64) {
                self.0 += count;
            }
        }

        impl Sub for $name {
            type Output = u64;

            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }
    )*};
}

impl_ordinal!(Position, QueueOffset);

/// The "physical offset" that clients see: where a record is, in the whole store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PhysicalOffset {
    pub log: LogId,
    pub position: Position,
}

impl PhysicalOffset {
    pub fn pack(self) -> u64 {
        u64::from(self.log.0) << POSITION_BITS | self.position.0
    }

    pub fn unpack(packed: i64) -> Option<Self> {
        let packed = u64::try_from(packed).ok()?;
        let log = LogId((packed >> POSITION_BITS) as u16);
        Some(Self { log, position: Position(packed % Position::LIMIT.0) })
    }
}

/// The time, as the caller sees it: steady for deadlines, and by the calendar.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_millis: i64,
}

impl Now {
    pub fn read() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { instant: Instant::now(), unix_millis: since_epoch.as_millis() as i64 }
    }

    /// By how many milliseconds the calendar's clock has been set since `earlier`, if at all.
    #[inline]
    pub fn step_since(self, earlier: Self) -> Option<i64> {
        let elapsed = (self.instant - earlier.instant).as_millis() as i64;
        let step = self.unix_millis - earlier.unix_millis - elapsed;
        (step.abs() > CLOCK_TOLERANCE_MILLIS).then_some(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_physical_offset_keeps_its_sign_bit_clear() {
        let log = LogId(LogId::COUNT as u16 - 1);
        let physical = PhysicalOffset { log, position: Position(Position::LIMIT.0 - 1) };
        assert_eq!(physical.pack(), i64::MAX as u64);
        assert_eq!(PhysicalOffset::unpack(i64::MAX), Some(physical));
        assert_eq!(PhysicalOffset::unpack(-1), None);
    }
}
