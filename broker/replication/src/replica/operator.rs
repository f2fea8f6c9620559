//! An operator's changes of role: promoting a replica, and handing the lead over.

use std::time::Duration;

use ringmq_cluster::replicas::{Change, Proposal, ReplicaId, ReplicaReport, ReplicaStatus};
use ringmq_records::Excerpt;
use tracing::{info, warn};

use super::Replica;
use crate::controllers::Controllers;
use crate::role::Handover;
use crate::{DataPlane, Host, KnownSlave};

const PROMOTION_TIMEOUT: Duration = Duration::from_secs(20);
/// Clients are held meanwhile, and give up after 3 s.
const ELECTION_TIMEOUT: Duration = Duration::from_millis(1500);
const OFFSETS_TIMEOUT: Duration = Duration::from_millis(500);
const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
const ELECTION_CHECK_INTERVAL: Duration = Duration::from_millis(5);
const NO_LEADER: &str = "no controller leads; see `ringmq cluster status`";

impl<H: Host> Replica<H> {
    /// Makes this replica the master, and returns once it leads.
    pub async fn promote(&self, force: bool) -> Result<(), String> {
        let report = self.report.borrow().clone();
        if report.is_leading && report.refusal.is_none() {
            return Ok(());
        }
        if self.session().is_none_or(|it| it.store_id.is_none()) && self.controllers.is_none() {
            return Err("this broker has copied nothing, or is changing its role".into());
        }
        let objection = match &report.source {
            _ if self.controllers.is_some() => Some(
                "the controller elects masters here; use `ringmq cluster handover`, or --force \
                 to make this the master and give up what only the others have"
                    .to_owned(),
            ),
            _ if self.fixed_id() == 0 => report.refusal.clone(),
            Some(ReplicaStatus { address, is_linked: true, .. }) => {
                Some(format!("its master {address} still answers; stop that first, or add --force"))
            }
            _ if self.metadata().is_seeding => Some(
                "it has never caught up, so it lacks messages; add --force to give those up".into(),
            ),
            _ if self.lacks_archive().await => Some(
                "it has not caught up with its archive; let it, or add --force and then run \
                 `ringmq store repair`, which says what is lost"
                    .into(),
            ),
            _ => None,
        };
        if let Some(objection) = objection.filter(|_| !force) {
            return Err(objection);
        }
        warn!("an operator is promoting this broker");
        match &self.controllers {
            Some(controllers) => self.seize(controllers).await?,
            None => self.take_lead().await?,
        }
        let has_led = |now: &ReplicaReport| now.is_leading && now.epoch > report.epoch;
        let mut reports = self.report.subscribe();
        let led = self.within(PROMOTION_TIMEOUT, reports.wait_for(has_led)).await;
        led.map(drop).ok_or_else(|| "it is promoted, but not leading yet; see its log".into())
    }

    async fn lacks_archive(&self) -> bool {
        let Some(session) = self.session() else { return false };
        for &(log, _) in &session.logs {
            if session.data.lacks_archive(log).await {
                return true;
            }
        }
        false
    }

    async fn seize(&self, controllers: &Controllers) -> Result<(), String> {
        // Just after a start, the first news of the group would pass for the election's result.
        let has_leader = controllers.until(|view| view.has_leader(self.host.now()));
        self.within(LEADER_TIMEOUT, has_leader).await.ok_or(NO_LEADER)?;
        self.propose(controllers, Change::Seize).await?;
        match self.group().is_some_and(|group| group.master == self.metadata().id) {
            true => Ok(()),
            false => Err("another replica was elected first; see `ringmq cluster status`".into()),
        }
    }

    /// Fixed roles. Another slave may have had more of the old master, so it is asked first.
    async fn take_lead(&self) -> Result<(), String> {
        let (identity, was_slave, mut siblings) = (self.identity(), self.fixed_id() != 0, vec![]);
        let is_wanted = |id| was_slave && id != 0 && id != identity.broker_id;
        for address in self.host.routed_peers(is_wanted).await {
            if let Ok(peer) = self.ask_state(&address, None).await
                && identity.check_peer(&peer.identity).is_ok()
            {
                self.fixed.see_epoch(peer.epoch);
                siblings.push(KnownSlave::new(peer.identity, false));
            }
        }
        self.fixed.slaves_answered.set(siblings.is_empty().then_some(0));
        let promoted = self.record(|metadata| {
            metadata.epoch = metadata.epoch.max(self.fixed.highest_epoch.get());
            metadata.promote(self.config().broker_id);
            if was_slave {
                metadata.slaves.clear();
            }
            siblings.into_iter().for_each(|sibling| _ = metadata.add_slave(sibling));
        });
        self.reassign.send_replace(());
        promoted.map_err(|error| error.to_string())
    }

    /// Returns once the controller has begun another epoch.
    async fn propose(&self, controllers: &Controllers, change: Change) -> Result<(), String> {
        // A group that the controllers do not know is at version and epoch 0.
        let group = || self.group().unwrap_or_default();
        let before = group();
        let elect = async {
            while let group = group()
                && group.epoch == before.epoch
            {
                let proposal = Proposal { version: group.version, change: change.clone() };
                controllers.tell(|heartbeat| heartbeat.proposal = Some(proposal));
                self.host.sleep(ELECTION_CHECK_INTERVAL).await;
            }
        };
        let elected = self.within(ELECTION_TIMEOUT, elect).await;
        controllers.tell(|heartbeat| heartbeat.proposal = None);
        elected.ok_or("the controller has not agreed in time; see `ringmq cluster status`".into())
    }

    /// Has the controller elect the slave at `to`, or else the one that lags least.
    pub async fn hand_over(&self, to: Option<&str>) -> Result<(), String> {
        let controllers = self.controllers.as_ref().ok_or(
            "a handover needs enableControllerMode; with fixed roles, stop the master and run \
             `ringmq cluster promote`",
        )?;
        let session = self.session().filter(|it| it.leads.is_some() && self.admission.is_open());
        let session = session.ok_or("this broker is not the master")?;
        if !controllers.view().has_leader(self.host.now()) {
            return Err(NO_LEADER.into());
        }
        let (successor, address) = self.choose_successor(to)?;
        if self.is_handing_over() {
            return Err("a handover is under way".into());
        }
        let epoch = || self.group().map(|group| group.epoch);
        let began_in = epoch();
        let set_stage = |stage| self.as_master(|master| master.handover = stage);
        set_stage(Some(Handover::Draining));
        info!("handing the lead over to {address}");
        self.admission.hold_for_tunnel(self.host.now());
        self.within(ELECTION_TIMEOUT, session.data.hand_off_clients()).await;
        // Only now, or a send that was on its way to another thread's log would be refused.
        set_stage(Some(Handover::Fenced));
        self.review.notify_one();
        // Offsets are answered before they are written, and a handover should repeat no message.
        let flushes =
            Vec::from_iter(session.logs.iter().map(|it| session.data.flush_offsets(it.0)));
        let flush_all = async {
            for flushed in flushes {
                flushed.await;
            }
        };
        self.within(OFFSETS_TIMEOUT, flush_all).await;
        // A master that has been elected again is not fenced, or soon will not be.
        let is_same = self.session().is_some_and(|it| it.id == session.id) && epoch() == began_in;
        let outcome = match is_same {
            true => self.propose(controllers, Change::HandOver(successor)).await,
            false => {
                Err("this broker's role has changed meanwhile; see `ringmq cluster status`".into())
            }
        };
        set_stage(None);
        if outcome.is_err() {
            self.admission.stop_tunnelling();
            self.review.notify_one();
        }
        outcome
    }

    pub(super) fn choose_successor(&self, to: Option<&str>) -> Result<(ReplicaId, String), String> {
        let report = self.report.borrow();
        let is_wanted = |replica: &&ReplicaStatus| to.is_none_or(|to| to == replica.address);
        let fit = report.replicas.iter().filter(|replica| replica.is_in_sync && replica.is_linked);
        let chosen = fit.filter(is_wanted).min_by_key(|replica| replica.lag_bytes);
        let mut members = self.group().into_iter().flat_map(|group| group.members);
        let found =
            members.find(|(_, member)| Some(member.broker_id) == chosen.map(|c| c.broker_id));
        found.map(|(id, member)| (id, member.address)).ok_or_else(|| match to {
            Some(to) => format!(
                "{} is no slave that is in sync; see `ringmq cluster status`",
                Excerpt::of(to)
            ),
            None => "no slave is in sync; see `ringmq cluster status`".into(),
        })
    }
}
