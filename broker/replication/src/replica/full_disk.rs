//! Full disks in a group under a controller: the lead goes to a replica that has room, and sends
//! stop before a replica that the group needs runs out of it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use ringmq_cluster::replicas::{ReplicaId, Room};
use ringmq_store::AppendError;
use tracing::warn;

use super::Replica;
use crate::in_sync::InSync;
use crate::{ControllerView, Host, LogProgress};

/// A handover that has failed has held clients, so the next does not come at once.
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
enum Advice {
    CarryOn,
    HandOver(ReplicaId),
    /// Without this replica there would be too few copies. While it can still store a little, it
    /// can store offsets and the trims that free its disk.
    RefuseFor(ReplicaId),
}

/// `room` has the live replicas, and `least` is the number of copies that a send needs.
fn advise(
    master: ReplicaId,
    in_sync: &BTreeSet<ReplicaId>,
    room: &BTreeMap<ReplicaId, Room>,
    least: usize,
) -> Advice {
    let at = |level: Room| in_sync.iter().copied().filter(move |id| room.get(id) == Some(&level));
    if in_sync.len() - at(Room::Exhausted).count() < least {
        return at(Room::Exhausted)
            .find(|&id| id != master)
            .map_or(Advice::CarryOn, Advice::RefuseFor);
    }
    // Replicas with equal disks fill up together, and none of them has ample room by then.
    let successor = at(Room::Ample).next().filter(|_| room.get(&master) >= Some(&Room::Full));
    successor.map_or(Advice::CarryOn, Advice::HandOver)
}

impl<H: Host> Replica<H> {
    /// Takes what retention has found: the room on the disks, and why the store takes no messages.
    pub fn on_storage(&self, room: Room, refusal: Option<AppendError>) {
        let (text, storage) = (refusal.as_ref().map(AppendError::to_string), (room, refusal));
        if *self.storage.borrow() != storage {
            self.report.send_modify(|report| report.store_refusal = text);
            self.storage.replace(storage);
            self.review.notify_one();
        }
    }

    pub(super) fn tell_room(&self, logs: &[LogProgress]) {
        let is_exhausted = logs.iter().any(|log| log.lacks_space);
        let room = if is_exhausted { Room::Exhausted } else { self.storage.borrow().0 };
        self.tell_controllers(|heartbeat| heartbeat.room = room);
    }

    /// Asks for a handover if that is advised. Returns why sends are to be refused, if they are.
    pub(super) fn review_room(&self, in_sync: &InSync, view: &ControllerView) -> Option<String> {
        let address = |id| Some(view.group.as_ref()?.members.get(&id)?.address.clone());
        match advise(self.metadata().id, in_sync.committed(), &view.room, in_sync.least()) {
            Advice::CarryOn => None,
            Advice::RefuseFor(id) => Some(format!(
                "the disk of the replica {} is full, and without it too few copies would be \
                 made; free some space there, or start another replica",
                address(id)?
            )),
            Advice::HandOver(id) => {
                let to = address(id)?;
                if self.admission.is_open() && self.choose_successor(Some(&to)).is_ok() {
                    self.full_disk_successor.send_replace(to);
                }
                None
            }
        }
    }

    /// Runs beside the roles, since a handover outlasts the role that it ends.
    pub(super) async fn hand_over_when_full(&self) -> Infallible {
        loop {
            // A fresh receiver skips what was asked during the last attempt.
            let _ = self.full_disk_successor.subscribe().changed().await;
            let to = self.full_disk_successor.borrow().clone();
            warn!("this broker's disk is full, and {to} has room");
            if let Err(why) = self.hand_over(Some(&to)).await {
                warn!("cannot hand over, and will try again: {why}");
            }
            self.host.sleep(RETRY_AFTER).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use Advice::*;
    use Room::*;

    use super::*;

    #[test]
    fn the_lead_moves_only_to_ample_room_and_only_if_that_helps() {
        // The master comes first, and all are in sync.
        for (rooms, least, expected) in [
            (&[Low, Ample, Ample][..], 2, CarryOn),
            (&[Full, Low, Ample], 2, HandOver(ReplicaId(2))),
            (&[Full, Low, Full], 2, CarryOn),
            (&[Exhausted, Ample, Low], 2, HandOver(ReplicaId(1))),
            (&[Full, Ample], 2, HandOver(ReplicaId(1))),
            (&[Exhausted, Ample], 2, CarryOn),
            (&[Exhausted, Ample], 1, HandOver(ReplicaId(1))),
            (&[Ample, Full], 2, CarryOn),
            (&[Ample, Exhausted], 2, RefuseFor(ReplicaId(1))),
            (&[Ample, Exhausted, Full], 2, CarryOn),
        ] {
            let room = BTreeMap::from_iter((0..).map(ReplicaId).zip(rooms.iter().copied()));
            let in_sync = room.keys().copied().collect();
            assert_eq!(advise(ReplicaId(0), &in_sync, &room, least), expected, "{rooms:?}");
        }
    }
}
