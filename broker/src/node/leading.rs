//! Being the master: deciding whom its logs wait for, and whether they take writes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::{Condition, ReplicaId, ReplicaStatus, ReplicationMode};
use ringmq_replication::{AckPolicy, DataPlane, InSync, LogProgress};
use ringmq_store::{AppendError, Position, StoreError};
use tokio::time::timeout;
use tracing::{info, warn};

use super::Node;
use super::peers::HANDSHAKE_WITHIN;
use super::room::advise;
use super::terms::View;

const LOOK_WHILE_CHANGING: Duration = Duration::from_millis(10);
const LOOK_WHILE_STEADY: Duration = Duration::from_millis(100);
/// How long after a start or a new link things count as changing.
const CHANGE_LASTS: Duration = Duration::from_secs(2);
/// How long a new master keeps clients waiting for its replicas, before it refuses them.
const CLIENT_PATIENCE: Duration = Duration::from_millis(1500);

type Set = BTreeSet<ReplicaId>;

/// What one look at the logs comes to.
struct Verdict {
    rule: AckPolicy,
    refusal: Option<String>,
    /// Why messages are refused, while other writes go on.
    no_space: Option<String>,
    /// Clients that have been kept waiting would now be served as they should be.
    is_ready: bool,
    replicas: Vec<ReplicaStatus>,
}

fn copier(
    logs: &[LogProgress],
    id: ReplicaId,
    broker_id: u64,
    address: String,
    in_sync: &Set,
) -> ReplicaStatus {
    let lag = |log: &LogProgress| Some(log.end - log.feeds.get(&id)?.acked.min(log.end));
    let lag_bytes: Option<u64> = logs.iter().map(lag).sum();
    // Under a controller the set keeps a replica that has gone, if it cannot do without it.
    let is_in_sync = in_sync.contains(&id) && LogProgress::on_all(logs, id, |feed| feed.is_current);
    ReplicaStatus { broker_id, address, is_linked: lag_bytes.is_some(), is_in_sync, lag_bytes }
}

fn too_few_replicas(least: usize) -> String {
    let alone = if least == 2 {
        ", or write minInSyncReplicas=1 and restart this one to go on with a single copy"
    } else {
        ""
    };
    format!(
        "too few replicas are in sync, as minInSyncReplicas asks for {least}; start a replica that \
         `ringmq cluster status` misses or an empty one{alone}"
    )
}

impl Node {
    /// Leads until the duty changes.
    pub(super) async fn lead(self: &Rc<Self>) -> Result<(), StoreError> {
        let view = self.view().expect("only the task that performs duties ends a term");
        tokio::select! {
            failed = self.oversee(&view) => failed,
            failed = self.look_for_successor(&view), if self.pulses.is_none() => failed,
        }
    }

    async fn oversee(self: &Rc<Self>, view: &View) -> Result<(), StoreError> {
        let (began, least) = (Instant::now(), self.config().replication.min_in_sync_replicas);
        let mut in_sync =
            self.roster().map(|roster| InSync::new(&roster, &self.standing(), least, began));
        if self.mode() != ReplicationMode::Async || !self.standing().slaves.is_empty() {
            info!("the master in epoch {}", self.standing().epoch);
        }
        self.report.send_modify(|report| {
            (report.is_leading, report.problem, report.tunnel_seconds) = (true, None, 0);
        });
        self.clients.stop_tunnelling();
        self.appear_as(Some(0));
        let (mut rule, mut bar, mut absences) = (AckPolicy::None, None, BTreeMap::new());
        let (mut changed_at, mut no_space) = (began, None);
        loop {
            let logs = view.data.progress().await;
            let verdict = match &mut in_sync {
                Some(in_sync) => self.judge_under_controller(view, in_sync, &logs)?,
                None => self.judge_fixed_roles(&logs, &mut absences)?,
            };
            if verdict.rule != rule {
                rule = verdict.rule.clone();
                view.data.set_ack_policy(verdict.rule).await;
            }
            if verdict.no_space != no_space {
                no_space = verdict.no_space;
                no_space.iter().for_each(|why| warn!("refusing sends: {why}"));
                view.data.set_replica_full(no_space.clone());
            }
            let hung_disk = self.report.borrow().hung_disk.clone();
            let handover = self.is_paused.get().then(|| "the master is handing over".into());
            let refusal: Option<String> = handover.or(hung_disk).or(verdict.refusal);
            let is_open = self.clients.is_admitting();
            if bar.as_ref() != Some(&refusal) {
                view.data.set_fence(refusal.clone()).await;
                match (&refusal, bar.replace(refusal.clone())) {
                    (Some(why), _) if is_open => warn!("refusing sends: {why}"),
                    (None, Some(Some(_))) if is_open => info!("taking sends again"),
                    _ => {}
                }
            }
            if refusal.is_none() && logs.iter().all(|log| log.is_established) {
                self.term.borrow_mut().iter_mut().for_each(|term| term.drop_deleted_queues());
            }
            let is_due = verdict.is_ready || began.elapsed() >= CLIENT_PATIENCE;
            if !is_open && is_due && !self.is_handing_over.get() {
                refusal.iter().for_each(|why| warn!("refusing sends: {why}"));
                self.admit_clients();
            }
            self.log_changes(&verdict.replicas);
            let is_alone = verdict.replicas.is_empty() && in_sync.is_none() && is_due;
            let failure = self.storage.borrow().refusal.clone();
            let failure = failure.filter(|it| matches!(it, AppendError::Failed(_)));
            let refusal = refusal.or(failure.map(|failure| failure.to_string()));
            self.report.send_modify(|report| {
                (report.refusal, report.replicas) = (refusal, verdict.replicas);
            });
            let is_changing = changed_at.elapsed() < CHANGE_LASTS || self.is_handing_over.get();
            let pause = match (is_alone, is_changing) {
                (true, _) => Duration::MAX,
                (_, true) => LOOK_WHILE_CHANGING,
                _ => LOOK_WHILE_STEADY,
            };
            if timeout(pause, self.linked.notified()).await.is_ok() {
                changed_at = Instant::now();
            }
        }
    }

    fn log_changes(&self, replicas: &[ReplicaStatus]) {
        let before = &self.report.borrow().replicas;
        for ReplicaStatus { address, is_in_sync, .. } in replicas {
            match (before.iter().any(|was| was.address == *address && was.is_in_sync), is_in_sync) {
                (false, true) => info!("the replica {address} is in sync"),
                (true, false) => warn!("the replica {address} is no longer in sync"),
                _ => {}
            }
        }
    }

    fn judge_under_controller(
        self: &Rc<Self>,
        view: &View,
        in_sync: &mut InSync,
        logs: &[LogProgress],
    ) -> Result<Verdict, StoreError> {
        let pulses = self.pulses.as_ref().expect("a roster has come from them");
        let (heard, now) = (pulses.heard(), Instant::now());
        let roster = heard.roster.as_ref().expect("rosters are never forgotten");
        if Some(roster.epoch) == view.leads {
            in_sync.observe(roster);
        }
        if in_sync.was_replicated() && !self.ledger.borrow().get().was_replicated {
            self.record(|standing| standing.was_replicated = true)?;
        }
        self.tell_room(logs);
        let members = roster.members.keys().copied().filter(|_| heard.has_leader(now)).collect();
        in_sync.review(logs, &members, &heard.dead, now);
        let (is_stalled, has_failed) =
            (in_sync.is_stalled(now), logs.iter().any(|log| log.has_failed));
        if !self.is_handing_over.get() {
            pulses.tell(|pulse| {
                (pulse.proposal, pulse.min_in_sync) = (in_sync.proposal(), in_sync.least());
                pulse.condition = match (has_failed, is_stalled) {
                    (true, _) => Condition::Unfit,
                    (_, true) => Condition::Stalled,
                    _ => Condition::Fit,
                };
            });
        }
        let me = self.ledger.borrow().get().id;
        let others = roster.members.iter().filter(|(id, _)| **id != me);
        let mut replicas = Vec::from_iter(others.map(|(&id, member)| {
            copier(logs, id, member.broker_id, member.address.clone(), in_sync.committed())
        }));
        // A replica whose store was emptied is a new member at the address of the old one.
        replicas.sort_by_key(|it| (it.address.clone(), !it.is_linked));
        replicas.dedup_by(|later, first| later.address == first.address);
        replicas.retain(|it| it.address != self.config().advertised_addr());
        let is_ready =
            !is_stalled && !in_sync.is_short() && logs.iter().all(|log| log.is_established);
        let refusal = (!is_ready).then(|| match heard.has_leader(now) {
            true => too_few_replicas(in_sync.least()),
            false => "a replica is missing, and no controller answers that could go on without \
                      it; see `ringmq cluster status`"
                .into(),
        });
        let advice = heard
            .has_leader(now)
            .then(|| advise(me, in_sync.committed(), &heard.room, in_sync.least()));
        let no_space = advice.and_then(|advice| self.follow_advice(advice, &heard));
        Ok(Verdict { rule: in_sync.rule(), refusal, no_space, is_ready, replicas })
    }

    /// `absences` has the ends of the logs at the time that each slave was first missed.
    fn judge_fixed_roles(
        &self,
        logs: &[LogProgress],
        absences: &mut BTreeMap<ReplicaId, Vec<Position>>,
    ) -> Result<Verdict, StoreError> {
        let (slaves, settings) = (self.standing().slaves, &self.config().replication);
        let ids = slaves.iter().map(|slave| slave.id);
        let in_sync: Set =
            ids.filter(|&id| LogProgress::on_all(logs, id, |feed| feed.is_current)).collect();
        let is_absent = |id: &ReplicaId| !logs.iter().any(|log| log.feeds.contains_key(id));
        let is_meeting = self.met_at.get().is_some_and(|at| at.elapsed() <= HANDSHAKE_WITHIN);
        absences.retain(|id, _| is_absent(id) && !is_meeting);
        for slave in slaves.iter().filter(|s| s.may_be_ahead && is_absent(&s.id)) {
            let is_new = !absences.contains_key(&slave.id);
            let ends = absences
                .entry(slave.id)
                .or_insert_with(|| logs.iter().map(|log| log.end).collect());
            // Once all that it was sent is synced here, no power cut can put it ahead.
            if !is_new && logs.iter().zip(ends).all(|(log, end)| log.synced >= *end) {
                absences.remove(&slave.id);
                self.record(|standing| {
                    let known = standing.slaves.iter_mut().filter(|known| known.id == slave.id);
                    known.for_each(|known| known.may_be_ahead = false);
                })?;
            }
        }
        let replicas =
            slaves.into_iter().map(|s| copier(logs, s.id, s.broker_id, s.address, &in_sync));
        let replicas = replicas.collect();
        let is_sync = self.mode() == ReplicationMode::Sync;
        let count = settings.in_sync_replicas.max(2) - 1;
        let is_ready = !is_sync || in_sync.len() >= self.consulted.get().unwrap_or(0).min(count);
        let (all, timeout) = (settings.all_ack, settings.slave_timeout);
        let rule = if is_sync {
            AckPolicy::Quorum { in_sync, count, all, timeout }
        } else {
            AckPolicy::None
        };
        Ok(Verdict {
            rule,
            refusal: self.conflict.borrow().clone(),
            no_space: None,
            is_ready,
            replicas,
        })
    }
}
