//! One controller's own knowledge of the brokers. It is never replicated or stored.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_cluster::replicas::{HeartbeatResponse, ReplicaHeartbeat, ReplicaId, SyncStateSet};
use ringmq_records::Excerpt;

use super::clock::Clock;
use super::election::Election;
use super::hearing::Hearing;
use super::{Decision, Groups, MAX_GROUPS, Refusal, refusal};

#[derive(Clone, Debug)]
pub struct Watch {
    clock: Clock,
    /// By broker name.
    hearings: BTreeMap<String, Hearing>,
}

impl Watch {
    /// For a process that starts `now`.
    pub fn new(now: Duration) -> Self {
        Self { clock: Clock { now, ..Clock::default() }, hearings: BTreeMap::new() }
    }

    /// Shows that the process is running. Hearing and deciding do so too.
    pub fn tick(&mut self, now: Duration) {
        self.clock = self.clock.at(now);
    }

    pub fn hear(
        &mut self,
        groups: &Groups,
        pulse: ReplicaHeartbeat,
        now: Duration,
    ) -> Result<(), Refusal> {
        self.tick(now);
        refusal::check(&pulse)?;
        let roster = groups.get(&pulse.broker_name);
        match roster {
            Some(roster) if roster.cluster != pulse.cluster => {
                return Err(Refusal::OtherCluster(Excerpt::of(&roster.cluster)));
            }
            Some(_) => {}
            None => self.check_room(groups, &pulse.broker_name)?,
        }
        let hearing = self.hearings.entry(pulse.broker_name.clone()).or_default();
        if hearing.epoch.map(|(epoch, _)| epoch) != roster.map(|roster| roster.epoch) {
            hearing.epoch = roster.map(|roster| (roster.epoch, self.clock.now));
        }
        hearing.hear(pulse, roster, self.clock)
    }

    /// The last connection of this run of a replica has closed.
    pub fn hang_up(&mut self, broker_name: &str, id: ReplicaId, incarnation: u64, now: Duration) {
        self.tick(now);
        if let Some(hearing) = self.hearings.get_mut(broker_name) {
            hearing.hang_up(id, incarnation, self.clock);
        }
    }

    fn check_room(&mut self, groups: &Groups, broker_name: &str) -> Result<(), Refusal> {
        let is_new = !self.hearings.contains_key(broker_name);
        if is_new {
            let clock = self.clock;
            self.hearings.retain(|name, it| groups.get(name).is_some() || !it.is_deserted(clock));
        }
        if groups.rosters().len() >= MAX_GROUPS || is_new && self.hearings.len() >= MAX_GROUPS {
            return Err(Refusal::TooManyGroups);
        }
        Ok(())
    }

    /// How many groups have a replica whose pulses are arriving.
    pub fn groups_heard(&self, now: Duration) -> usize {
        let clock = self.clock.at(now);
        self.hearings.values().filter(|hearing| !hearing.all_alive(clock).is_empty()).count()
    }

    /// The answer to a pulse.
    pub fn view(
        &self,
        groups: &Groups,
        broker_name: &str,
        is_leader: bool,
        now: Duration,
    ) -> HeartbeatResponse {
        let (clock, unheard) = (self.clock.at(now), Hearing::default());
        let hearing = self.hearings.get(broker_name).unwrap_or(&unheard);
        let roster = groups.get(broker_name);
        let members = roster.iter().flat_map(|roster| roster.members.keys().copied());
        let dead = members.clone().filter(|&id| hearing.is_dead(id, clock)).collect();
        let room = members.filter_map(|id| Some((id, hearing.alive(id, clock)?.room))).collect();
        HeartbeatResponse { sync_state_set: roster.cloned(), dead, is_leader, room }
    }

    /// At most one for each group. Each is given again until its group's roster changes.
    pub fn decide(&mut self, groups: &Groups, now: Duration) -> Vec<Decision> {
        self.tick(now);
        self.hearings.keys().filter_map(|name| self.decide_for(groups, name, now)).collect()
    }

    pub fn decide_for(
        &self,
        groups: &Groups,
        broker_name: &str,
        now: Duration,
    ) -> Option<Decision> {
        let (hearing, unknown) = (self.hearings.get(broker_name)?, SyncStateSet::default());
        let roster = groups.get(broker_name).unwrap_or(&unknown);
        let (next, cause) = Election { hearing, clock: self.clock.at(now), roster }.outcome()?;
        let (broker_name, version) = (broker_name.into(), roster.version);
        Some(Decision { broker_name, version, roster: Some(next), cause })
    }
}
