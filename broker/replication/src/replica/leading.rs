//! Being the master: deciding whom its logs wait for, and whether they take writes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringmq_cluster::replicas::{Condition, ReplicaId, ReplicaStatus, ReplicationMode};
use ringmq_store::{AppendError, Position, StoreError};
use tracing::{info, warn};

use super::Replica;
use crate::in_sync::InSync;
use crate::{AckPolicy, DataPlane, HANDSHAKE_TIMEOUT, Host, LogProgress, StoreSession};

const REVIEW_WHILE_CHANGING: Duration = Duration::from_millis(10);
const REVIEW_WHILE_STEADY: Duration = Duration::from_millis(100);
/// How long after a start or a new link things count as changing.
const CHANGE_LASTS: Duration = Duration::from_secs(2);
/// How long a new master holds clients while it waits for its replicas, before it refuses them.
const HOLD_TIMEOUT: Duration = Duration::from_millis(1500);

type Set = BTreeSet<ReplicaId>;

/// What one review of the logs' progress comes to.
struct Review {
    policy: AckPolicy,
    /// Why messages are refused for another replica's sake, while other writes go on.
    replica_full: Option<String>,
    /// Clients that have been held would now be served as they should be.
    is_ready: bool,
    replicas: Vec<ReplicaStatus>,
}

fn replica_status(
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

impl<H: Host> Replica<H> {
    /// Leads until the assignment changes.
    pub(super) async fn lead(&self, session: &StoreSession<H>) -> Result<(), StoreError> {
        tokio::select! {
            biased;
            failed = self.keep_reviewing(session) => failed,
            ended = self.look_for_successor(session), if self.controllers.is_none() => ended,
        }
    }

    async fn keep_reviewing(&self, session: &StoreSession<H>) -> Result<(), StoreError> {
        let (began, least) = (self.host.now(), self.config().replication.min_in_sync_replicas);
        let mut in_sync = self.group().map(|it| InSync::new(&it, &self.metadata(), least, began));
        if self.mode() != ReplicationMode::Async || !self.metadata().slaves.is_empty() {
            info!("the master in epoch {}", self.metadata().epoch);
        }
        self.report.send_modify(|report| {
            (report.is_leading, report.problem, report.tunnel_seconds) = (true, None, 0);
        });
        self.admission.stop_tunnelling();
        self.register_as(session, Some(0));
        let (mut policy, mut fence, mut replica_full) = (AckPolicy::None, None, None);
        let (mut changed_at, mut absences, mut batch_refusal) = (began, BTreeMap::new(), None);
        loop {
            let logs = session.data.progress().await;
            let review = match &mut in_sync {
                Some(in_sync) => self.review_under_controller(session, in_sync, &logs)?,
                None => self.review_fixed_roles(&logs, &mut absences)?,
            };
            if review.policy != policy {
                policy = review.policy.clone();
                session.data.set_ack_policy(review.policy).await;
            }
            if review.replica_full != replica_full {
                replica_full = review.replica_full;
                replica_full.iter().for_each(|why| warn!("refusing sends: {why}"));
                session.data.set_replica_full(replica_full.clone());
            }
            let found = self.review_format(&logs, began)?;
            if found != batch_refusal {
                batch_refusal = found;
                session.data.set_batch_refusal(batch_refusal.clone()).await;
                self.report_batch_refusal(batch_refusal.as_ref());
            }
            let (refusal, is_open) = (self.write_refusal(), self.admission.is_open());
            if fence.as_ref() != Some(&refusal) {
                session.data.set_fence(refusal.clone()).await;
                match (&refusal, fence.replace(refusal.clone())) {
                    (Some(why), _) if is_open => warn!("refusing sends: {why}"),
                    (None, Some(Some(_))) if is_open => info!("taking sends again"),
                    _ => {}
                }
            }
            if refusal.is_none() && logs.iter().all(|log| log.is_established) {
                self.host.on_writable();
            }
            let is_due = review.is_ready || self.host.now() - began >= HOLD_TIMEOUT;
            if !is_open && is_due && !self.is_handing_over() {
                refusal.iter().for_each(|why| warn!("refusing sends: {why}"));
                self.admit_clients();
            }
            let is_alone = review.replicas.is_empty() && in_sync.is_none();
            let is_light = is_alone && is_due && batch_refusal.is_none();
            self.report_review(refusal, review.replicas);
            let is_changing = self.host.now() - changed_at < CHANGE_LASTS || self.is_handing_over();
            let pause = match (is_light, is_changing) {
                (true, _) => Duration::MAX,
                (_, true) => REVIEW_WHILE_CHANGING,
                _ => REVIEW_WHILE_STEADY,
            };
            if self.within(pause, self.review.notified()).await.is_some() {
                changed_at = self.host.now();
            }
        }
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.as_master(|master| master.handover).flatten().is_some()
    }

    /// Without a port for Kafka's clients, nothing is refused and nobody needs to know.
    fn report_batch_refusal(&self, refusal: Option<&String>) {
        if self.config().kafka.is_on() {
            match refusal {
                Some(why) => warn!("refusing Kafka's records: {why}"),
                None => info!("taking Kafka's records, which every replica can read"),
            }
            self.report.send_modify(|report| report.batch_refusal = refusal.cloned());
        }
    }

    fn report_review(&self, refusal: Option<String>, replicas: Vec<ReplicaStatus>) {
        for ReplicaStatus { address, is_in_sync, .. } in &replicas {
            let before = &self.report.borrow().replicas;
            match (before.iter().any(|was| was.address == *address && was.is_in_sync), is_in_sync) {
                (false, true) => info!("the replica {address} is in sync"),
                (true, false) => warn!("the replica {address} is no longer in sync"),
                _ => {}
            }
        }
        // A log that has failed refuses by itself. A fence would stop the sound ones too.
        let failure =
            self.storage.borrow().1.clone().filter(|it| matches!(it, AppendError::Failed(_)));
        let refusal = refusal.or(failure.map(|failure| failure.to_string()));
        self.report.send_modify(|report| (report.refusal, report.replicas) = (refusal, replicas));
    }

    fn review_under_controller(
        &self,
        session: &StoreSession<H>,
        in_sync: &mut InSync,
        logs: &[LogProgress],
    ) -> Result<Review, StoreError> {
        let controllers = self.controllers.as_ref().expect("they have elected this master");
        let (view, now) = (controllers.view(), self.host.now());
        let group = view.group.as_ref().expect("it is never forgotten");
        if Some(group.epoch) == session.leads {
            in_sync.observe(group);
        }
        if in_sync.was_replicated() && !self.metadata().was_replicated {
            self.record(|metadata| metadata.was_replicated = true)?;
        }
        self.tell_room(logs);
        let members = group.members.keys().copied().filter(|_| view.has_leader(now)).collect();
        in_sync.review(logs, &members, &view.dead, now);
        let (is_stalled, has_failed) =
            (in_sync.is_stalled(now), logs.iter().any(|log| log.has_failed));
        if !self.is_handing_over() {
            controllers.tell(|heartbeat| {
                (heartbeat.proposal, heartbeat.min_in_sync) = (in_sync.proposal(), in_sync.least());
                heartbeat.condition = match (has_failed, is_stalled) {
                    (true, _) => Condition::Unfit,
                    (_, true) => Condition::Stalled,
                    _ => Condition::Fit,
                };
            });
        }
        let me = self.metadata().id;
        let others = group.members.iter().filter(|(id, _)| **id != me);
        let mut replicas = Vec::from_iter(others.map(|(&id, member)| {
            replica_status(logs, id, member.broker_id, member.address.clone(), in_sync.committed())
        }));
        // A replica whose store was emptied is a new member at the address of the old one.
        replicas.sort_by_key(|it| (it.address.clone(), !it.is_linked));
        replicas.dedup_by(|later, first| later.address == first.address);
        replicas.retain(|it| it.address != self.config().advertised_addr());
        let is_ready =
            !is_stalled && !in_sync.is_short() && logs.iter().all(|log| log.is_established);
        let shortage = (!is_ready).then(|| match view.has_leader(now) {
            true => too_few_replicas(in_sync.least()),
            false => "a replica is missing, and no controller answers that could go on without \
                      it; see `ringmq cluster status`"
                .into(),
        });
        self.as_master(|master| master.shortage = shortage);
        let replica_full = view.has_leader(now).then(|| self.review_room(in_sync, &view)).flatten();
        Ok(Review { policy: in_sync.ack_policy(), replica_full, is_ready, replicas })
    }

    /// `absences` has the ends of the logs at the time that each slave was first missed.
    fn review_fixed_roles(
        &self,
        logs: &[LogProgress],
        absences: &mut BTreeMap<ReplicaId, Vec<Position>>,
    ) -> Result<Review, StoreError> {
        let (slaves, settings) = (self.metadata().slaves.clone(), &self.config().replication);
        let ids = slaves.iter().map(|slave| slave.id);
        let in_sync: Set =
            ids.filter(|&id| LogProgress::on_all(logs, id, |feed| feed.is_current)).collect();
        let is_absent = |id: &ReplicaId| !logs.iter().any(|log| log.feeds.contains_key(id));
        let promised_at = self.as_master(|master| master.link_promised_at).flatten();
        let is_linking = promised_at.is_some_and(|at| self.host.now() - at <= HANDSHAKE_TIMEOUT);
        absences.retain(|id, _| is_absent(id) && !is_linking);
        for slave in slaves.iter().filter(|s| s.may_be_ahead && is_absent(&s.id)) {
            let is_new = !absences.contains_key(&slave.id);
            let ends = absences
                .entry(slave.id)
                .or_insert_with(|| logs.iter().map(|log| log.end).collect());
            // Once all that it was sent is synced here, no power cut can put it ahead.
            if !is_new && logs.iter().zip(ends).all(|(log, end)| log.synced >= *end) {
                absences.remove(&slave.id);
                self.record(|metadata| {
                    let known = metadata.slaves.iter_mut().filter(|known| known.id == slave.id);
                    known.for_each(|known| known.may_be_ahead = false);
                })?;
            }
        }
        let replicas = slaves
            .into_iter()
            .map(|s| replica_status(logs, s.id, s.broker_id, s.address, &in_sync));
        let replicas = replicas.collect();
        let is_sync = self.mode() == ReplicationMode::Sync;
        let count = settings.in_sync_replicas.max(2) - 1;
        let expected = self.fixed.slaves_answered.get().unwrap_or(0).min(count);
        let is_ready = !is_sync || in_sync.len() >= expected;
        let (all, timeout) = (settings.all_ack, settings.slave_timeout);
        let policy = if is_sync {
            AckPolicy::Quorum { in_sync, count, all, timeout }
        } else {
            AckPolicy::None
        };
        Ok(Review { policy, replica_full: None, is_ready, replicas })
    }
}
