//! The controllers, as one linearizable store. What goes to it and comes from it may be late,
//! lost, out of order or stale, and so may its own decisions.

use std::time::Instant;

use fastrand::Rng;
use ringmq_cluster::replicas::{HeartbeatResponse, ReplicaHeartbeat, ReplicaId, SyncStateSet};
use ringmq_controller::rules::{Decision, Groups, Monitor};

use crate::env::millis;
use crate::network::Network;

pub const BROKER_NAME: &str = "broker-a";

pub struct Controller {
    /// Its index in the network.
    pub host: usize,
    rng: Rng,
    began: Instant,
    /// Every state that has been committed.
    states: Vec<Groups>,
    monitor: Monitor,
    pub down_until: Instant,
    pub is_erratic: bool,
    /// Each with its time of arrival, and the broker's host.
    heartbeats: Vec<(Instant, usize, ReplicaHeartbeat)>,
    answers: Vec<(Instant, usize, HeartbeatResponse)>,
    uncommitted: Vec<(Instant, Decision)>,
}

impl Controller {
    pub fn new(host: usize, mut rng: Rng, now: Instant) -> Self {
        Self {
            host,
            is_erratic: rng.bool(),
            rng,
            began: now,
            states: vec![Groups::default()],
            monitor: Monitor::new(millis(0)),
            down_until: now,
            heartbeats: Vec::new(),
            answers: Vec::new(),
            uncommitted: Vec::new(),
        }
    }

    pub fn group(&self) -> Option<&SyncStateSet> {
        self.states.last().unwrap().get(BROKER_NAME)
    }

    fn errs(&mut self) -> bool {
        self.is_erratic && self.rng.u8(..12) == 0
    }

    /// `None` if it is lost.
    fn arrival(&mut self, from: usize, to: usize, network: &mut Network) -> Option<Instant> {
        let delay = millis(if self.errs() { self.rng.u64(..4000) } else { 0 });
        (network.passes(from, to) && !self.errs()).then(|| network.arrival(from) + delay)
    }

    pub fn send(&mut self, from: usize, heartbeat: ReplicaHeartbeat, network: &mut Network) {
        if let Some(at) = self.arrival(from, self.host, network) {
            self.heartbeats.push((at, from, heartbeat));
        }
    }

    /// The heartbeats that are under way may still arrive.
    pub fn hang_up(&mut self, id: ReplicaId, incarnation: u64, now: Instant) {
        self.monitor.hang_up(BROKER_NAME, id, incarnation, now - self.began);
    }

    pub fn take_answers(&mut self, host: usize, now: Instant) -> Vec<HeartbeatResponse> {
        let arrived = self.answers.extract_if(.., |(at, to, _)| *at <= now && *to == host);
        arrived.map(|(.., view)| view).collect()
    }

    /// Returns the decisions that have taken effect.
    pub fn step(&mut self, network: &mut Network) -> Vec<Decision> {
        let (now, time) = (network.now, network.now - self.began);
        let heartbeats: Vec<_> = self.heartbeats.extract_if(.., |(at, ..)| *at <= now).collect();
        if now < self.down_until {
            self.monitor = Monitor::new(time);
            return Vec::new();
        }
        self.monitor.tick(time);
        let mut applied = Vec::new();
        for (_, decision) in self.uncommitted.extract_if(.., |(at, _)| *at <= now) {
            let mut groups = self.states.last().unwrap().clone();
            if groups.apply(decision.clone()) {
                self.states.push(groups);
                applied.push(decision);
            }
        }
        let is_news = !heartbeats.is_empty();
        for (_, from, heartbeat) in heartbeats {
            let newest = self.states.len() - 1;
            if self.monitor.hear(&self.states[newest], heartbeat, time).is_ok()
                && let Some(at) = self.arrival(self.host, from, network)
            {
                let seen = if self.errs() { self.rng.usize(..=newest) } else { newest };
                let view = self.monitor.view(&self.states[seen], BROKER_NAME, seen == newest, time);
                self.answers.push((at, from, view));
            }
        }
        if is_news {
            for decision in self.monitor.decide(self.states.last().unwrap(), time) {
                let most = if self.errs() { 3000 } else { 60 };
                self.uncommitted.push((now + millis(self.rng.u64(..most)), decision));
            }
        }
        applied
    }
}
