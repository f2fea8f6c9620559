//! One controller's own knowledge of the brokers. It is never replicated or stored.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_cluster::replicas::{HeartbeatResponse, ReplicaHeartbeat, ReplicaId, SyncStateSet};
use ringmq_records::Excerpt;

use super::clock::Clock;
use super::election::Election;
use super::liveness::Liveness;
use super::{Decision, Groups, HeartbeatError, MAX_GROUPS, validation};

#[derive(Clone, Debug)]
pub struct Monitor {
    clock: Clock,
    /// By broker name.
    by_group: BTreeMap<String, Liveness>,
}

impl Monitor {
    /// For a process that starts `now`.
    pub fn new(now: Duration) -> Self {
        Self { clock: Clock { now, ..Clock::default() }, by_group: BTreeMap::new() }
    }

    /// Shows that the process is running. Hearing and deciding do so too.
    pub fn tick(&mut self, now: Duration) {
        self.clock = self.clock.at(now);
    }

    pub fn hear(
        &mut self,
        groups: &Groups,
        heartbeat: ReplicaHeartbeat,
        now: Duration,
    ) -> Result<(), HeartbeatError> {
        self.tick(now);
        validation::check(&heartbeat)?;
        let group = groups.get(&heartbeat.broker_name);
        match group {
            Some(group) if group.cluster != heartbeat.cluster => {
                return Err(HeartbeatError::OtherCluster(Excerpt::of(&group.cluster)));
            }
            Some(_) => {}
            None => self.check_room(groups, &heartbeat.broker_name)?,
        }
        let liveness = self.by_group.entry(heartbeat.broker_name.clone()).or_default();
        if liveness.epoch.map(|(epoch, _)| epoch) != group.map(|group| group.epoch) {
            liveness.epoch = group.map(|group| (group.epoch, self.clock.now));
        }
        liveness.hear(heartbeat, group, self.clock)
    }

    /// The last connection of this run of a replica has closed.
    pub fn hang_up(&mut self, broker_name: &str, id: ReplicaId, incarnation: u64, now: Duration) {
        self.tick(now);
        if let Some(liveness) = self.by_group.get_mut(broker_name) {
            liveness.hang_up(id, incarnation, self.clock);
        }
    }

    fn check_room(&mut self, groups: &Groups, broker_name: &str) -> Result<(), HeartbeatError> {
        let is_new = !self.by_group.contains_key(broker_name);
        if is_new {
            let clock = self.clock;
            self.by_group.retain(|name, it| groups.get(name).is_some() || !it.is_deserted(clock));
        }
        if groups.by_name().len() >= MAX_GROUPS || is_new && self.by_group.len() >= MAX_GROUPS {
            return Err(HeartbeatError::TooManyGroups);
        }
        Ok(())
    }

    /// How many groups have a replica whose heartbeats are arriving.
    pub fn groups_heard(&self, now: Duration) -> usize {
        let clock = self.clock.at(now);
        self.by_group.values().filter(|liveness| !liveness.all_alive(clock).is_empty()).count()
    }

    /// The answer to a heartbeat.
    pub fn view(
        &self,
        groups: &Groups,
        broker_name: &str,
        is_leader: bool,
        now: Duration,
    ) -> HeartbeatResponse {
        let (clock, unheard) = (self.clock.at(now), Liveness::default());
        let liveness = self.by_group.get(broker_name).unwrap_or(&unheard);
        let group = groups.get(broker_name);
        let members = group.iter().flat_map(|group| group.members.keys().copied());
        let dead = members.clone().filter(|&id| liveness.is_dead(id, clock)).collect();
        let room = members.filter_map(|id| Some((id, liveness.alive(id, clock)?.room))).collect();
        HeartbeatResponse { sync_state_set: group.cloned(), dead, is_leader, room }
    }

    /// At most one decision for each group. Each is given again until its group's sync-state set
    /// changes.
    pub fn decide(&mut self, groups: &Groups, now: Duration) -> Vec<Decision> {
        self.tick(now);
        self.by_group.keys().filter_map(|name| self.decide_for(groups, name, now)).collect()
    }

    pub fn decide_for(
        &self,
        groups: &Groups,
        broker_name: &str,
        now: Duration,
    ) -> Option<Decision> {
        let (liveness, unknown) = (self.by_group.get(broker_name)?, SyncStateSet::default());
        let group = groups.get(broker_name).unwrap_or(&unknown);
        let (next, cause) = Election { liveness, clock: self.clock.at(now), group }.outcome()?;
        let (broker_name, version) = (broker_name.into(), group.version);
        Some(Decision { broker_name, version, group: Some(next), cause })
    }
}
