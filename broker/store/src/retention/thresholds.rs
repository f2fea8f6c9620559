//! How full a disk is: when expired segments go early, and when sends are refused.

use std::path::PathBuf;

use super::MIB;
use crate::Space;

const DEFAULT_FULL_PERCENT: u32 = 90;
/// With this much free, a disk is not full by default, whatever its size. It covers a round
/// of new segments in 32 logs, and several seconds of the fastest disk.
const AMPLE_BYTES: u64 = 64 << 30;
/// The share of a disk that timers leave for index files, offsets and trims.
const RESERVED_SHARE: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub enum DiskThresholds {
    /// Percentages of the disk in use. Without `full`, that is 90% or 64 GiB free, whichever
    /// comes later.
    Used { early: u32, forced: u32, full: Option<u32> },
    /// The free bytes below which the disk is full. The other thresholds are multiples of that.
    Free(u64),
}

/// A file system that holds logs or indexes.
#[derive(Clone, Debug)]
pub struct Volume {
    pub path: PathBuf,
    pub space: Space,
    /// The sum of [`super::LogView::bytes_to_deliver`] here, which sends must leave free.
    pub bytes_to_deliver: u64,
    /// Whether sends were refused for it last time.
    pub was_full: bool,
}

impl Volume {
    pub fn new(path: PathBuf, space: Space) -> Self {
        Self { path, space, bytes_to_deliver: 0, was_full: false }
    }
}

fn over_percent(space: Space, percent: u32) -> u64 {
    let total = u128::from(space.used) + u128::from(space.available);
    space.used.saturating_sub((total * u128::from(percent) / 100) as u64)
}

impl DiskThresholds {
    /// The bytes to free to get below the forced threshold.
    pub(super) fn over_forced(self, space: Space) -> u64 {
        match self {
            Self::Used { forced, .. } => over_percent(space, forced),
            Self::Free(least) => least.saturating_add(least / 2).saturating_sub(space.available),
        }
    }

    pub fn is_under_pressure(self, volume: &Volume) -> bool {
        let space = volume.space.after_writing(volume.bytes_to_deliver);
        let is_past_early = match self {
            Self::Used { early, .. } => over_percent(space, early) > 0,
            Self::Free(least) => space.available < least.saturating_mul(3),
        };
        is_past_early || self.over_forced(space) > 0 || self.is_full(space, false)
    }

    /// As in RocketMQ, a disk that `was_full` stays so until it is under the forced threshold.
    fn is_full(self, space: Space, was_full: bool) -> bool {
        match self {
            Self::Used { full, .. } => {
                let ample = if was_full { AMPLE_BYTES / 2 * 3 } else { AMPLE_BYTES };
                let is_past = over_percent(space, full.unwrap_or(DEFAULT_FULL_PERCENT)) > 0
                    || was_full && self.over_forced(space) > 0;
                is_past && (full.is_some() || space.available < ample)
            }
            Self::Free(least) => space.available < least,
        }
    }

    /// What the logs on a disk may still take together, to deliver their timers.
    pub fn room_to_grow(self, space: Space) -> u64 {
        let share = (space.used / RESERVED_SHARE).saturating_add(space.available / RESERVED_SHARE);
        let reserve = match self {
            Self::Used { .. } => share.min(AMPLE_BYTES / 4),
            Self::Free(least) => share.min(least / 4),
        };
        space.available.saturating_sub(reserve)
    }

    /// Why the volume takes no more messages, if it does not.
    pub fn full_reason(self, volume: &Volume) -> Option<String> {
        let Volume { path, space, bytes_to_deliver, was_full } = volume;
        if !self.is_full(space.after_writing(*bytes_to_deliver), *was_full) {
            return None;
        }
        let timers = match bytes_to_deliver / MIB {
            0 => String::new(),
            mib => format!(", and delivering its timers and transactions takes {mib} MiB more"),
        };
        Some(match self {
            Self::Used { forced, full, .. } => format!(
                "the disk of {path:?} is {}% full{timers}; sends stop above {}% and resume at \
                 {forced}%, so free some space or lower fileReservedTime",
                space.used_percent(),
                full.unwrap_or(DEFAULT_FULL_PERCENT)
            ),
            Self::Free(least) => format!(
                "the disk of {path:?} is full: {} MiB are free{timers}, and diskMinFreeBytes \
                 keeps {} MiB; free some space or lower fileReservedTime",
                space.available / MIB,
                least / MIB
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: DiskThresholds = DiskThresholds::Used { early: 75, forced: 85, full: None };

    fn volume(used: u64, unit: u64) -> Volume {
        Volume::new("disk".into(), Space { used: used * unit, available: (100 - used) * unit })
    }

    #[test]
    fn a_full_disk_reopens_at_the_forced_threshold() {
        let refuses =
            |used, was_full| DEFAULT.full_reason(&Volume { was_full, ..volume(used, 1) }).is_some();
        assert!(!refuses(90, false) && refuses(91, false));
        assert!(refuses(86, true) && !refuses(85, true));
    }

    #[test]
    fn a_large_disk_takes_sends_until_64_gib_are_free_unless_a_percentage_is_given() {
        let of_4000_gib = |used, was_full| Volume { was_full, ..volume(used, 40 << 30) };
        let refuses = |used, was_full| DEFAULT.full_reason(&of_4000_gib(used, was_full)).is_some();
        assert!(!refuses(91, false) && !refuses(98, false) && refuses(99, false));
        assert!(refuses(98, true) && !refuses(97, true));
        let given = DiskThresholds::Used { early: 75, forced: 85, full: Some(90) };
        assert!(given.full_reason(&of_4000_gib(91, false)).is_some());
    }

    #[test]
    fn sends_leave_room_for_the_delivery_of_timers() {
        let with = |mib| Volume { bytes_to_deliver: mib * MIB, ..volume(50, MIB) };
        assert_eq!(DEFAULT.full_reason(&with(40)), None);
        assert!(DEFAULT.full_reason(&with(41)).unwrap().contains("takes 41 MiB more"));
    }

    #[test]
    fn free_bytes_ignore_the_percentage() {
        assert_eq!(DiskThresholds::Free(1).full_reason(&volume(95, 1)), None);
        assert!(!DiskThresholds::Free(1).is_under_pressure(&volume(95, 1)));
        assert!(
            DiskThresholds::Free(6)
                .full_reason(&volume(95, 1))
                .unwrap()
                .contains("diskMinFreeBytes")
        );
    }
}
