//! Full disks in a group under a controller: the lead goes to a replica that has room, and sends
//! stop before a replica that the group needs runs out of it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ringmq_cluster::replicas::{ReplicaId, Room};
use ringmq_replication::LogProgress;
use ringmq_store::AppendError;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::warn;

use super::pulse::Heard;
use super::{Node, Storage};

/// A handover that has failed has kept clients waiting, so the next does not come at once.
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Advice {
    CarryOn,
    HandOver(ReplicaId),
    /// Without this replica there would be too few copies. While it can still store a little, it
    /// can store offsets and the trims that free its disk.
    RefuseFor(ReplicaId),
}

/// `room` has the live replicas, and `least` is the number of copies that a send needs.
pub(super) fn advise(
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

impl Node {
    pub(super) fn note_storage(&self, storage: Storage) {
        if *self.storage.borrow() == storage {
            return;
        }
        let refusal = storage.refusal.as_ref().map(AppendError::to_string);
        self.report.send_modify(|report| report.store_refusal = refusal);
        self.storage.replace(storage);
        self.linked.notify_one();
    }

    pub(super) fn tell_room(&self, logs: &[LogProgress]) {
        let is_exhausted = logs.iter().any(|log| log.lacks_space);
        let room = if is_exhausted { Room::Exhausted } else { self.storage.borrow().room };
        self.pulses.iter().for_each(|pulses| pulses.tell(|pulse| pulse.room = room));
    }

    /// Starts the handover that is advised, or returns the refusal of sends that is.
    pub(super) fn follow_advice(self: &Rc<Self>, advice: Advice, heard: &Heard) -> Option<String> {
        let address = |id| Some(heard.roster.as_ref()?.members.get(&id)?.address.clone());
        match advice {
            Advice::CarryOn => None,
            Advice::RefuseFor(id) => {
                let why = format!(
                    "the disk of the replica {} is full, and without it too few copies would be \
                     made; free some space there, or start another replica",
                    address(id)?
                );
                Some(why)
            }
            Advice::HandOver(id) => {
                let (node, to) = (Rc::clone(self), address(id)?);
                let is_possible =
                    self.clients.is_admitting() && self.choose_successor(Some(&to)).is_ok();
                if is_possible && !self.is_leaving_full_disk.replace(true) {
                    // It outlasts this duty, which it ends.
                    spawn_local(async move {
                        warn!("this broker's disk is full, and {to} has room");
                        if let Err(why) = node.hand_over(Some(&to)).await {
                            warn!("cannot hand over, and will try again: {why}");
                        }
                        sleep(RETRY_AFTER).await;
                        node.is_leaving_full_disk.set(false);
                    });
                }
                None
            }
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
