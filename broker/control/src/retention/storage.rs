//! How much room the broker's disks have, as its replication group is told.

use ringmq_cluster::replicas::Room;
use ringmq_store::retention::{DiskThresholds, Volume};
use ringmq_store::{AppendError, Space};

/// What retention has last found of this broker's own store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storage {
    /// The disks' room alone, as a limit such as `maxStoreBytes` is the same on every replica.
    pub room: Room,
    pub refusal: Option<AppendError>,
}

/// A disk is exhausted once three quarters of what was free when it counted as full have gone. It
/// has ample room if a master that had stopped would resume, and go on with a fifth less free.
pub(super) fn room_on(thresholds: DiskThresholds, volume: &Volume) -> Room {
    let Space { used, available } = volume.space;
    let would_refuse = |free: u64, was_full| {
        let total = used.saturating_add(available);
        let space = Space { used: total.saturating_sub(free), available: free };
        thresholds.full_reason(&Volume { space, was_full, ..volume.clone() }).is_some()
    };
    match volume.was_full {
        true if would_refuse(available.saturating_mul(4), false) => Room::Exhausted,
        true => Room::Full,
        false if would_refuse(available, true) || would_refuse(available / 5 * 4, false) => {
            Room::Low
        }
        false => Room::Ample,
    }
}
