//! What a master does, under a controller or in a fixed role.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_cluster::replicas::{Change, Condition, Proposal, ReplicaId, ReplicationMode};
use ringmq_replication::{AckPolicy, InSync, LogProgress};
use ringmq_store::{OpenMode, Position};

use crate::broker::Broker;
use crate::driver::Driver;
use crate::env::{Env, Flaw, LOGS, millis};
use crate::process::{Order, Process, barred, host_at};

const TICK_MILLIS: u64 = 50;

impl Broker {
    /// Visits each log's thread in turn.
    async fn on_logs<T>(&self, mut visit: impl FnMut(&mut Driver) -> T) -> Vec<T> {
        let mut results = Vec::new();
        for at in 0..LOGS {
            self.hop().await;
            self.with(|process, env| {
                results.push(visit(&mut process.drivers[at]));
                process.drivers[at].poll(env);
            });
        }
        results
    }

    async fn progress(&self) -> Vec<LogProgress> {
        self.on_logs(|driver| driver.links.progress(&driver.log)).await
    }

    async fn impose(&self, rule: AckPolicy, is_barred: bool) {
        self.on_logs(|driver| {
            driver.links.set_ack_policy(rule.clone());
            driver.log.set_fence(is_barred.then(barred));
        })
        .await;
    }

    pub async fn lead_under_controller(&self, epoch: u32) {
        self.reopen(OpenMode::Lead { epoch }).await;
        let mut in_sync = self.with(|process, env| {
            let configured = match env.setup.is_least_default {
                true => env.has_flaw(Flaw::ForgetsItsReplicas).then_some(1),
                false => Some(env.setup.least),
            };
            InSync::new(process.roster.as_ref().unwrap(), process.ledger.get(), configured, env.now)
        });
        loop {
            self.with(|process, _| in_sync.observe(process.roster.as_ref().unwrap()));
            let mut logs = self.progress().await;
            let (rule, is_stalled, handover) = self.with(|process, env| {
                if env.has_flaw(Flaw::ProposesWhoIsNotCaughtUp) {
                    let feeds = logs.iter_mut().flat_map(|log| log.feeds.values_mut());
                    feeds.for_each(|feed| (feed.is_current, feed.is_bound) = (true, true));
                }
                let members = process.roster.iter().flat_map(|roster| roster.members.keys());
                let members = members.filter(|_| env.now < process.controlled_until);
                in_sync.review(&logs, &members.copied().collect(), &process.dead, env.now);
                (rule_of(&in_sync, env), in_sync.is_stalled(env.now), process.handover(env))
            });
            let is_established = logs.iter().all(|log| log.is_established);
            self.impose(rule, is_stalled || !is_established || handover.is_some()).await;
            self.with(|process, _| {
                process.condition = if is_stalled { Condition::Stalled } else { Condition::Fit };
                process.proposal = handover.or(in_sync.proposal());
            });
            self.sleep(millis(TICK_MILLIS)).await;
        }
    }

    pub async fn lead_as_configured(&self) {
        self.reclaim_from_slaves().await;
        self.become_whole().await;
        let epoch = self.process.borrow().ledger.get().epoch + 1;
        self.reopen(OpenMode::Lead { epoch }).await;
        // The count of handshakes and the ends of the logs, when each slave was seen unlinked.
        let mut gone: BTreeMap<ReplicaId, (u64, Vec<Position>)> = BTreeMap::new();
        loop {
            let (_, ended) = self.process.borrow().handshakes;
            let logs = self.progress().await;
            let (begun, _) = self.process.borrow().handshakes;
            self.record(|standing| {
                gone.retain(|_, (count, _)| *count == begun);
                for slave in standing.slaves.iter_mut().filter(|_| begun == ended) {
                    if logs.iter().all(|log| !log.feeds.contains_key(&slave.id)) {
                        let ends = || (begun, logs.iter().map(|log| log.end).collect());
                        let (_, ends) = gone.entry(slave.id).or_insert_with(ends);
                        slave.may_be_ahead &=
                            logs.iter().zip(ends).any(|(it, end)| it.synced < *end);
                    }
                }
            })
            .await;
            self.impose(self.with(|_, env| fixed_rule(&logs, env)), false).await;
            self.sleep(millis(TICK_MILLIS)).await;
        }
    }

    async fn reclaim_from_slaves(&self) {
        let slaves = self.process.borrow().ledger.get().slaves.clone();
        for slave in slaves {
            while self.reclaim(host_at(&slave.ha_address)).await.is_err() {
                self.with(|process, _| process.drop_sources());
                self.pause().await;
                let is_needed = self.with(|process, env| {
                    let standing = process.ledger.get();
                    let is_at_risk = !standing.is_whole && env.setup.mode == ReplicationMode::Sync;
                    is_at_risk && slave.may_be_ahead || standing.is_seeding
                });
                if !is_needed {
                    break;
                }
            }
        }
    }
}

impl Process {
    /// It is given up after a while.
    fn handover(&mut self, env: &mut Env) -> Option<Proposal> {
        let Some(Order::HandOver(to)) = self.order else {
            return None;
        };
        self.order.take_if(|_| env.one_in(8));
        Some(Proposal { version: self.roster.as_ref()?.version, change: Change::HandOver(to) })
    }
}

fn rule_of(in_sync: &InSync, env: &Env) -> AckPolicy {
    let mut rule = in_sync.rule();
    if let (AckPolicy::All { of, .. }, Some(Proposal { change: Change::InSync(wanted), .. })) =
        (&mut rule, in_sync.proposal())
        && env.has_flaw(Flaw::StopsWaitingBeforeTheRemoval)
    {
        of.retain(|id| wanted.contains(id));
    }
    rule
}

fn fixed_rule(logs: &[LogProgress], env: &Env) -> AckPolicy {
    if env.setup.mode != ReplicationMode::Sync {
        return AckPolicy::None;
    }
    let is_current = |id: &ReplicaId| LogProgress::on_all(logs, *id, |feed| feed.is_current);
    let in_sync: BTreeSet<_> = logs[0].feeds.keys().copied().filter(is_current).collect();
    let (count, all) = (env.setup.least - 1, env.setup.all_acknowledge);
    AckPolicy::Quorum { in_sync, count, all, timeout: millis(1000) }
}
