//! What the data threads and retention tell the node.

use ringmq_cluster::replicas::Room;
use ringmq_store::retention::{DiskThresholds, Volume};
use ringmq_store::{AppendError, Space};

use super::data_plane::Client;

/// What the data threads tell the node. Each is of one connection, which bounds them.
pub(crate) enum Notice {
    Client(Client),
    LinkBroken(String),
    /// From the janitor, at each look.
    Storage(Storage),
    /// Fixed roles: a master's thread has not run for so long that a slave may have been promoted.
    /// It withholds reads until it is told otherwise.
    Resumed,
}

/// What the janitor has last found of this broker's own store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Storage {
    /// Of the disks. A limit such as `maxStoreBytes` is the same on every replica, and left out.
    pub room: Room,
    pub refusal: Option<AppendError>,
}

impl Storage {
    pub(crate) fn of(
        marks: DiskThresholds,
        volumes: &[Volume],
        refusal: Option<AppendError>,
    ) -> Self {
        let room = volumes.iter().map(|volume| room_on(marks, volume)).max().unwrap_or_default();
        Self { room, refusal }
    }
}

/// A disk is exhausted once three quarters of what was free at its full mark have gone. It has ample
/// room if a master that had stopped would resume, and would go on with a fifth less free.
fn room_on(marks: DiskThresholds, volume: &Volume) -> Room {
    let Space { used, available } = volume.space;
    let would_refuse = |free: u64, was_full| {
        let total = used.saturating_add(available);
        let space = Space { used: total.saturating_sub(free), available: free };
        marks.full_reason(&Volume { space, was_full, ..volume.clone() }).is_some()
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
