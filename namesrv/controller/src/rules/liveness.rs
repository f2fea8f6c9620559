//! What one controller has heard from one group, and so whom it takes for alive or dead.
//!
//! A replica may be neither: too quiet to be elected, and not yet silent enough to be replaced.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ringmq_cluster::replicas::{Condition, ReplicaHeartbeat, ReplicaId, SyncStateSet};
use ringmq_records::Excerpt;

use super::clock::Clock;
use super::{HeartbeatError, MAX_MEMBERS};

/// The heartbeat timeout of a replica that has not said its own.
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(1800);
/// A replica whose connections have closed has this fraction of its timeout to come back. By
/// default that is one interval, in which it notices a reset.
const HANG_UP_FRACTION: u32 = 8;
/// How many other processes with one replica's id are remembered.
const REMEMBERED: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Liveness {
    replicas: BTreeMap<ReplicaId, Observed>,
    /// When the last heartbeat came, and its sender's timeout.
    last: Option<(Duration, Duration)>,
    /// The awake time since which heartbeats have kept coming. When a whole group goes quiet, the
    /// fault may be this controller's, so nobody's silence counts from before that.
    unbroken_since: Duration,
    /// The sync-state set's epoch, and when that was first seen.
    pub epoch: Option<(u32, Duration)>,
}

#[derive(Clone, Debug)]
struct Observed {
    heartbeat: ReplicaHeartbeat,
    at: Clock,
    /// The awake time at which its last connection closed, if that was after the heartbeat.
    hung_up_at: Option<Duration>,
    /// Incarnations that another has followed. They have no order but that of their arrival.
    retired: VecDeque<u64>,
    /// A retired one that has been sending heartbeats since this time, and the present one has not.
    returning: Option<(u64, Duration)>,
    /// Incarnations at other addresses, and when each was first refused.
    copies: VecDeque<(u64, Duration)>,
}

impl Liveness {
    pub fn hear(
        &mut self,
        heartbeat: ReplicaHeartbeat,
        group: Option<&SyncStateSet>,
        clock: Clock,
    ) -> Result<(), HeartbeatError> {
        if self.last.is_none_or(|(at, timeout)| clock.now - at > timeout / 2) {
            self.unbroken_since = clock.awake;
        }
        self.last = Some((clock.now, timeout(&heartbeat)));
        self.check_room(heartbeat.id, group, clock)?;
        self.check_not_a_copy(&heartbeat, group, clock)?;
        match self.replicas.get_mut(&heartbeat.id) {
            Some(heard) => heard.update(heartbeat, clock),
            None => {
                let (hung_up_at, retired, returning, copies) = Default::default();
                let heard =
                    Observed { heartbeat, at: clock, hung_up_at, retired, returning, copies };
                self.replicas.insert(heard.heartbeat.id, heard);
            }
        }
        Ok(())
    }

    pub fn hang_up(&mut self, id: ReplicaId, incarnation: u64, clock: Clock) {
        let heard = self.replicas.get_mut(&id);
        if let Some(heard) = heard.filter(|heard| heard.heartbeat.incarnation == incarnation) {
            heard.hung_up_at.get_or_insert(clock.awake);
        }
    }

    fn check_room(
        &mut self,
        id: ReplicaId,
        group: Option<&SyncStateSet>,
        clock: Clock,
    ) -> Result<(), HeartbeatError> {
        let is_member = |id: &ReplicaId| group.is_some_and(|r| r.members.contains_key(id));
        self.replicas.retain(|id, heard| {
            is_member(id) || clock.now - heard.at.now <= timeout(&heard.heartbeat)
        });
        let others = self.replicas.keys().filter(|other| **other != id && !is_member(other));
        let is_full = others.count() >= MAX_MEMBERS
            || group.is_some_and(|group| {
                group.members.len() >= MAX_MEMBERS && self.spare(group, clock).next().is_none()
            });
        if is_full && !is_member(&id) { Err(HeartbeatError::TooManyMembers) } else { Ok(()) }
    }

    fn check_not_a_copy(
        &mut self,
        heartbeat: &ReplicaHeartbeat,
        group: Option<&SyncStateSet>,
        clock: Clock,
    ) -> Result<(), HeartbeatError> {
        let refuse =
            |at: &str| Err(HeartbeatError::Copy { id: heartbeat.id, address: Excerpt::of(at) });
        let listed = group.and_then(|r| r.members.get(&heartbeat.id)).map(|member| &member.address);
        let is_dead = self.is_dead(heartbeat.id, clock);
        let Some(heard) = self.replicas.get_mut(&heartbeat.id) else {
            let elsewhere = listed.filter(|address| **address != heartbeat.address && !is_dead);
            return elsewhere.map_or(Ok(()), |address| refuse(address));
        };
        if heard.heartbeat.address == heartbeat.address
            || heard.heartbeat.incarnation == heartbeat.incarnation
            || listed == Some(&heartbeat.address)
        {
            return Ok(());
        }
        let refused = heard.copies.iter().find(|(copy, _)| *copy == heartbeat.incarnation);
        // One that has run beside the original lacks its messages, even once that has died.
        let ran_beside = |&(_, since): &(u64, Duration)| heard.at.now > since + timeout(heartbeat);
        if is_dead && !refused.is_some_and(ran_beside) {
            return Ok(());
        }
        if refused.is_none() {
            remember(&mut heard.copies, (heartbeat.incarnation, clock.now));
        }
        refuse(&heard.heartbeat.address)
    }

    /// The last heartbeat, however old.
    pub fn last_heartbeat(&self, id: ReplicaId) -> Option<&ReplicaHeartbeat> {
        self.replicas.get(&id).map(|heard| &heard.heartbeat)
    }

    /// The last heartbeat, if it is recent enough to act on.
    pub fn fresh(&self, id: ReplicaId, clock: Clock) -> Option<&ReplicaHeartbeat> {
        let Observed { heartbeat, at, .. } =
            self.replicas.get(&id).filter(|it| it.hung_up_at.is_none())?;
        (at.now >= clock.trusted_from && clock.now - at.now <= timeout(heartbeat) / 2)
            .then_some(heartbeat)
    }

    pub fn alive(&self, id: ReplicaId, clock: Clock) -> Option<&ReplicaHeartbeat> {
        self.fresh(id, clock).filter(|heartbeat| heartbeat.condition != Condition::Unfit)
    }

    /// The live replicas, members or not, the one heard longest ago first.
    pub fn all_alive(&self, clock: Clock) -> Vec<&ReplicaHeartbeat> {
        let mut alive: Vec<&ReplicaHeartbeat> =
            self.replicas.keys().filter_map(|&id| self.alive(id, clock)).collect();
        alive.sort_by_key(|heartbeat| self.replicas[&heartbeat.id].at.now);
        alive
    }

    pub fn is_silent(&self, id: ReplicaId, clock: Clock) -> bool {
        let (since, limit) = match self.replicas.get(&id) {
            Some(heard) if heard.has_gone(clock) => return true,
            Some(heard) => (heard.at.awake.max(self.unbroken_since), timeout(&heard.heartbeat)),
            None => (self.unbroken_since, DEFAULT_TIMEOUT.max(self.last.unwrap_or_default().1)),
        };
        clock.awake - since > limit
    }

    pub fn is_dead(&self, id: ReplicaId, clock: Clock) -> bool {
        self.is_silent(id, clock)
            || self
                .last_heartbeat(id)
                .is_some_and(|heartbeat| heartbeat.condition == Condition::Unfit)
    }

    /// The members that nothing depends on.
    pub fn spare(&self, group: &SyncStateSet, clock: Clock) -> impl Iterator<Item = ReplicaId> {
        let ids = group.members.keys().copied();
        ids.filter(move |&id| !group.in_sync.contains(&id) && self.is_dead(id, clock))
    }

    pub fn is_deserted(&self, clock: Clock) -> bool {
        self.last.is_none_or(|(at, timeout)| clock.now - at > timeout)
    }
}

impl Observed {
    fn has_gone(&self, clock: Clock) -> bool {
        self.hung_up_at
            .is_some_and(|at| clock.awake - at > timeout(&self.heartbeat) / HANG_UP_FRACTION)
    }

    fn update(&mut self, heartbeat: ReplicaHeartbeat, clock: Clock) {
        let (present, incarnation) = (self.heartbeat.incarnation, heartbeat.incarnation);
        if self.retired.contains(&incarnation) {
            // Either this heartbeat is late, or the one that retired it was.
            let returning = self.returning.filter(|(returning, _)| *returning == incarnation);
            let (_, since) = *self.returning.insert(returning.unwrap_or((incarnation, clock.now)));
            if clock.now - since < timeout(&heartbeat) / 2 {
                return;
            }
            self.retired.retain(|retired| *retired != incarnation);
        }
        if incarnation != present {
            remember(&mut self.retired, present);
            self.copies.retain(|(copy, _)| *copy != incarnation);
        }
        (self.heartbeat, self.at, self.hung_up_at, self.returning) = (heartbeat, clock, None, None);
    }
}

fn timeout(heartbeat: &ReplicaHeartbeat) -> Duration {
    Duration::from_millis(heartbeat.timeout_millis.clamp(100, 600_000))
}

fn remember<T>(latest: &mut VecDeque<T>, item: T) {
    latest.truncate(REMEMBERED - 1);
    latest.push_front(item);
}
