//! The next sync-state set of one group.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use ringmq_cluster::replicas::{
    Change, Condition, Member, ReplicaHeartbeat, ReplicaId, Room, SyncStateSet,
};

use super::clock::Clock;
use super::liveness::Liveness;
use super::{Cause, MAX_MEMBERS};

/// After any election, the links get this long to form before a stalled master is replaced.
const SETTLING: Duration = Duration::from_secs(5);

pub(super) struct Election<'a> {
    pub liveness: &'a Liveness,
    pub clock: Clock,
    /// At version 0 for a group that is not known yet.
    pub group: &'a SyncStateSet,
}

impl<'a> Election<'a> {
    pub fn outcome(&self) -> Option<(SyncStateSet, Cause)> {
        let mut next = self.group.clone();
        let mut cause = Cause::Members;
        let winner = self.winner();
        if let Some((winner, why)) = winner {
            (next.master, next.incarnation, cause) = (winner.id, winner.incarnation, why);
            if matches!(cause, Cause::NewGroup | Cause::Operator) {
                next.cluster.clone_from(&winner.cluster);
                next.in_sync = BTreeSet::from([winner.id]);
            }
            self.enrol(&mut next, winner);
        } else if self.group.version == 0 {
            return None;
        } else if let Some(Change::InSync(ids)) = self.masters_proposal()
            && ids.contains(&next.master)
            && ids.iter().all(|id| next.members.contains_key(id))
        {
            (next.in_sync, cause) = (ids.clone(), Cause::InSync);
        }
        for heartbeat in self.liveness.all_alive(self.clock) {
            self.enrol(&mut next, heartbeat);
        }
        if winner.is_some() {
            let heartbeats = next.members.keys().filter_map(|&id| self.liveness.last_heartbeat(id));
            let highest =
                heartbeats.map(|heartbeat| heartbeat.highest_epoch).fold(next.epoch, u32::max);
            next.epoch = highest.checked_add(1)?;
        }
        if cause == Cause::Members && next == *self.group {
            return None;
        }
        next.was_replicated = Some(self.group.has_had_replicas() || next.in_sync.len() > 1);
        next.version += 1;
        Some((next, cause))
    }

    fn winner(&self) -> Option<(&'a ReplicaHeartbeat, Cause)> {
        let Self { liveness, clock, group } = *self;
        if group.version == 0 {
            return self.founder();
        }
        if let Some(seizer) = self.alive().find(|p| self.proposal(p) == Some(&Change::Seize)) {
            return Some((seizer, Cause::Operator));
        }
        if let Some(Change::HandOver(to)) = self.masters_proposal()
            && let Some(successor) = self.candidate(|heartbeat| heartbeat.id == *to)
        {
            return Some((successor, Cause::HandOver));
        }
        let succeed = |cause: Cause| self.candidate(|_| true).map(|successor| (successor, cause));
        if liveness.is_silent(group.master, clock) {
            return succeed(Cause::MasterSilent);
        }
        let master = liveness.fresh(group.master, clock)?;
        if master.condition == Condition::Unfit {
            return succeed(Cause::MasterUnfit);
        }
        if !master.is_whole {
            let successor = succeed(Cause::MasterNotWhole);
            // With no whole replica, only all of them together have what was acknowledged.
            let are_all_back = group.in_sync.iter().all(|&id| liveness.alive(id, clock).is_some());
            if successor.is_some() || !are_all_back {
                return successor;
            }
        }
        if master.incarnation != group.incarnation {
            Some((master, Cause::MasterRestarted))
        } else if master.highest_epoch > group.epoch {
            Some((master, Cause::EpochBehind))
        } else {
            self.successor_of_stalled(master).map(|successor| (successor, Cause::MasterStalled))
        }
    }

    /// The first master of a group that has no sync-state set, perhaps because the controllers have
    /// lost it. Nothing then says which slaves were in sync, so only an operator can choose one of
    /// them.
    fn founder(&self) -> Option<(&'a ReplicaHeartbeat, Cause)> {
        let alive = self.liveness.all_alive(self.clock);
        // A slave that kept running names the version of the sync-state set that was lost.
        let seizes = |p: &&&ReplicaHeartbeat| {
            p.proposal.as_ref().is_some_and(|it| it.change == Change::Seize)
        };
        if let Some(seizer) = alive.iter().find(seizes) {
            return Some((seizer, Cause::Operator));
        }
        let newest = alive.into_iter().min_by_key(|p| (Reverse(p.highest_epoch), p.was_slave))?;
        (!newest.was_slave).then_some((newest, Cause::NewGroup))
    }

    /// Only if the slaves that lost the master are enough to acknowledge sends without it.
    fn successor_of_stalled(&self, master: &ReplicaHeartbeat) -> Option<&'a ReplicaHeartbeat> {
        let is_orphan =
            |p: &ReplicaHeartbeat| p.id != master.id && p.condition == Condition::Orphaned;
        let (epoch, since) = self.liveness.epoch?;
        let is_due = master.condition == Condition::Stalled
            && epoch == self.group.epoch
            && self.clock.now - since >= SETTLING
            && self.alive().filter(|heartbeat| is_orphan(heartbeat)).count()
                >= master.min_in_sync.max(1);
        if is_due { self.candidate(is_orphan) } else { None }
    }

    /// The best replica to elect, other than the master.
    fn candidate(
        &self,
        is_wanted: impl Fn(&ReplicaHeartbeat) -> bool,
    ) -> Option<&'a ReplicaHeartbeat> {
        let SyncStateSet { master, in_sync, members, .. } = self.group;
        self.alive()
            .filter(|p| p.id != *master && in_sync.contains(&p.id) && p.is_whole && is_wanted(p))
            .min_by_key(|p| {
                (p.room.max(Room::Low), Reverse(p.highest_epoch), members[&p.id].broker_id)
            })
    }

    fn alive(&self) -> impl Iterator<Item = &'a ReplicaHeartbeat> {
        self.group.members.keys().filter_map(|&id| self.liveness.alive(id, self.clock))
    }

    fn proposal(&self, heartbeat: &'a ReplicaHeartbeat) -> Option<&'a Change> {
        let proposal = heartbeat.proposal.as_ref()?;
        (proposal.version == self.group.version).then_some(&proposal.change)
    }

    fn masters_proposal(&self) -> Option<&'a Change> {
        let master = self.liveness.fresh(self.group.master, self.clock)?;
        self.proposal(master).filter(|_| master.incarnation == self.group.incarnation)
    }

    /// Adds the sender, or updates its addresses.
    fn enrol(&self, next: &mut SyncStateSet, heartbeat: &ReplicaHeartbeat) {
        if heartbeat.cluster != next.cluster {
            return;
        }
        let spare: Vec<ReplicaId> = self.liveness.spare(next, self.clock).collect();
        next.members
            .retain(|id, member| !spare.contains(id) || member.address != heartbeat.address);
        if !next.members.contains_key(&heartbeat.id) && next.members.len() >= MAX_MEMBERS {
            let Some(evicted) = spare.first() else { return };
            next.members.remove(evicted);
        }
        let is_free = |id: &u64| next.members.values().all(|member| member.broker_id != *id);
        let known = next.members.get(&heartbeat.id).map(|member| member.broker_id);
        if let Some(broker_id) = known.or_else(|| (1..).find(is_free)) {
            let (address, ha_address) = (heartbeat.address.clone(), heartbeat.ha_address.clone());
            next.members.insert(heartbeat.id, Member { broker_id, address, ha_address });
        }
    }
}
