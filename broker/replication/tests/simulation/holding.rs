//! Which losses are the hardware's, and no fault of the brokers.
//!
//! What clients were told must survive as long as one replica that answers for it has it:
//!
//! | Mode           | Those that answer for it                                     |
//! |----------------|--------------------------------------------------------------|
//! | controller     | the in-sync set, and any that is proposed and may yet commit |
//! | `SYNC_MASTER`  | all replicas                                                 |
//! | `ASYNC_MASTER` | the master                                                   |
//!
//! After an operator's override, only what the chosen replica has must survive. A promotion with
//! fixed roles is recorded before the store is synced, so it lasts until that replica leads.

use std::collections::BTreeSet;

use ringmq_cluster::replicas::{ReplicaId, ReplicationMode};
use ringmq_store::{EpochHistory, Position};

use crate::env::{Env, LOGS};
use crate::history::shared;

/// What one host has of each log, and how much of that is synced.
#[derive(Clone, Default)]
pub struct Holding {
    pub id: ReplicaId,
    pub logs: [(EpochHistory, Position); LOGS],
    /// Its logs lack their beginnings, and so count for nothing.
    pub is_seeding: bool,
    /// The in-sync sets that it has proposed, each with the version that it would replace.
    pub proposals: BTreeSet<(u64, BTreeSet<ReplicaId>)>,
}

impl Holding {
    pub fn without_power(&self) -> Self {
        let mut left = self.clone();
        for (epoch_history, synced) in &mut left.logs {
            epoch_history.end = *synced;
            epoch_history.epochs.retain(|epoch| epoch.follows < *synced);
        }
        left
    }

    pub fn wiped(&self) -> Self {
        Self { proposals: self.proposals.clone(), ..Self::default() }
    }

    fn share_of(&self, log: usize, promised: &EpochHistory) -> Position {
        if self.is_seeding { Position(0) } else { shared(&self.logs[log].0, promised) }
    }
}

impl Env {
    /// How much of what was promised would survive in each log, if `host` had only `left`.
    fn survivors(&self, host: usize, left: &Holding) -> [Position; LOGS] {
        let holding = |at: usize| if at == host { left } else { &self.hosts[at].holding };
        let all = || (0..self.hosts.len()).map(holding);
        let sets: Vec<BTreeSet<ReplicaId>> = match self.setup.mode {
            ReplicationMode::Controller => {
                let group = self.controller.group().cloned().unwrap_or_default();
                let proposals = all().flat_map(|holding| &holding.proposals);
                let open = proposals.filter(|(version, _)| *version == group.version);
                open.map(|(_, set)| set.clone()).chain([group.in_sync.clone()]).collect()
            }
            ReplicationMode::Sync => vec![all().map(|holding| holding.id).collect()],
            ReplicationMode::Async => vec![[holding(self.appointed.0).id].into()],
        };
        std::array::from_fn(|log| {
            let best_in = |set: &BTreeSet<ReplicaId>| {
                let members = all().filter(|holding| set.contains(&holding.id));
                let shares = members.map(|it| it.share_of(log, &self.histories[log].promised));
                shares.max().unwrap_or_default()
            };
            sets.iter().map(best_in).min().unwrap()
        })
    }

    pub fn would_lose(&self, host: usize, left: &Holding) -> bool {
        let mut logs = self.survivors(host, left).into_iter().zip(&self.histories);
        logs.any(|(end, history)| end < history.promised.end)
    }

    /// The host has lost its power or its disk.
    pub fn reduce(&mut self, host: usize, left: Holding) {
        if self.would_lose(host, &left) {
            self.count(host, "last copy lost");
            // A master that was fetching a whole log from this host has to lead with a part of it.
            self.is_maimed |= self.hosts[self.appointed.0].holding.is_seeding;
        }
        let is_sole = self.setup.mode == ReplicationMode::Async && host == self.appointed.0;
        for (log, end) in self.survivors(host, &left).into_iter().enumerate() {
            let history = &mut self.histories[log];
            if end < history.promised.end {
                history.excuse(end);
            } else if is_sole {
                // Its slaves may still show what it has lost.
                history.excuse(left.logs[log].0.end);
            }
        }
        self.hosts[host].holding = left;
        let (master, first_epoch) = self.appointed;
        if host == master && self.histories.iter().any(|history| history.epoch < first_epoch) {
            self.count(host, "power cut during a promotion");
            self.overrule(host, first_epoch - 1);
        }
    }

    /// An operator has chosen this host to lead, in an epoch after `epoch`.
    pub fn overrule(&mut self, host: usize, epoch: u32) {
        self.is_maimed |= self.hosts[host].holding.is_seeding;
        for (log, history) in self.histories.iter_mut().enumerate() {
            history.epoch = history.epoch.max(epoch);
            history.excuse(self.hosts[host].holding.share_of(log, &history.promised));
        }
    }
}
