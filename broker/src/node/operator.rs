//! An operator's orders about roles: promoting a replica, and handing the lead over.

use std::rc::Rc;
use std::time::Duration;

use ringmq_cluster::replicas::{Change, Proposal, ReplicaId, ReplicaReport, ReplicaStatus};
use ringmq_records::Excerpt;
use ringmq_replication::{DataPlane, KnownSlave};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::pulse::Pulses;
use super::terms::View;
use super::{Node, dial};

const PROMOTION_PATIENCE: Duration = Duration::from_secs(20);
/// Clients are kept waiting meanwhile, and give up after 3 s.
const ELECTION_PATIENCE: Duration = Duration::from_millis(1500);
const OFFSETS_PATIENCE: Duration = Duration::from_millis(500);
const LEADER_PATIENCE: Duration = Duration::from_secs(5);
const ROSTER_CHECK: Duration = Duration::from_millis(5);
const NO_LEADER: &str = "no controller leads; see `ringmq cluster status`";

impl Node {
    pub(super) async fn promote(&self, force: bool) -> Result<(), String> {
        let (report, standing) = (self.report.borrow().clone(), self.standing());
        if report.is_leading && report.refusal.is_none() {
            return Ok(());
        }
        if self.view().is_none_or(|view| view.store_id.is_none()) && self.pulses.is_none() {
            return Err("this broker has copied nothing, or is changing its role".into());
        }
        let objection = match &report.source {
            _ if self.pulses.is_some() => Some(
                "the controller elects masters here; use `ringmq cluster handover`, or --force \
                 to make this the master and give up what only the others have"
                    .to_owned(),
            ),
            _ if standing.broker_id(self.config().broker_id) == 0 => report.refusal.clone(),
            Some(ReplicaStatus { address, is_linked: true, .. }) => {
                Some(format!("its master {address} still answers; stop that first, or add --force"))
            }
            _ if standing.is_seeding => Some(
                "it has never caught up, so it lacks messages; add --force to give those up".into(),
            ),
            _ => None,
        };
        if let Some(objection) = objection.filter(|_| !force) {
            return Err(objection);
        }
        warn!("an operator is promoting this broker");
        match &self.pulses {
            Some(pulses) => self.seize(pulses).await?,
            None => self.take_lead().await?,
        }
        let has_led = |now: &ReplicaReport| now.is_leading && now.epoch > report.epoch;
        let mut reports = self.report.subscribe();
        let led = timeout(PROMOTION_PATIENCE, reports.wait_for(has_led)).await;
        led.map(drop).map_err(|_| "it is promoted, but not leading yet; see its log".into())
    }

    async fn seize(&self, pulses: &Pulses) -> Result<(), String> {
        // Just after a start, the first news of the group would pass for the election's result.
        timeout(LEADER_PATIENCE, pulses.await_leader()).await.map_err(|_| NO_LEADER)?;
        self.propose(Change::Seize).await?;
        match self.roster().is_some_and(|roster| roster.master == self.standing().id) {
            true => Ok(()),
            false => Err("another replica was elected first; see `ringmq cluster status`".into()),
        }
    }

    /// Fixed roles. Another slave may have had more of the old master, so it is asked first.
    async fn take_lead(&self) -> Result<(), String> {
        let (config, identity, mut siblings) = (self.config(), self.identity(), Vec::new());
        let was_slave = self.standing().broker_id(config.broker_id) != 0;
        let is_wanted = |id| was_slave && id != 0 && id != identity.broker_id;
        for address in
            dial::ask_routes(&self.ties.name_servers, &config.broker_name, is_wanted).await
        {
            if let Ok(peer) = self.ask_survey(&address, None).await
                && identity.check_peer(&peer.identity).is_ok()
            {
                self.highest_seen.set(self.highest_seen.get().max(peer.epoch));
                let ringmq_replication::Identity { id, broker_id, address, ha_address, .. } =
                    peer.identity;
                siblings.push(KnownSlave {
                    id,
                    broker_id,
                    address,
                    ha_address,
                    may_be_ahead: false,
                });
            }
        }
        self.consulted.set(siblings.is_empty().then_some(0));
        let promoted = self.record(|standing| {
            standing.epoch = standing.epoch.max(self.highest_seen.get());
            standing.promote(config.broker_id);
            if was_slave {
                standing.slaves.clear();
            }
            siblings.into_iter().for_each(|sibling| _ = standing.meet(sibling));
        });
        self.news.send_replace(());
        promoted.map_err(|error| error.to_string())
    }

    /// Returns once the controller has begun another epoch.
    async fn propose(&self, change: Change) -> Result<(), String> {
        let no_answer =
            || "the controller has not agreed in time; see `ringmq cluster status`".to_owned();
        let pulses = self.pulses.as_ref().ok_or_else(no_answer)?;
        // A group that the controllers do not know is at version and epoch 0.
        let roster = || self.roster().unwrap_or_default();
        let before = roster();
        let elect = async {
            while let roster = roster()
                && roster.epoch == before.epoch
            {
                let proposal = Proposal { version: roster.version, change: change.clone() };
                pulses.tell(|pulse| pulse.proposal = Some(proposal));
                sleep(ROSTER_CHECK).await;
            }
        };
        let elected = timeout(ELECTION_PATIENCE, elect).await;
        pulses.tell(|pulse| pulse.proposal = None);
        elected.map_err(|_| no_answer())
    }

    pub(super) async fn hand_over(self: &Rc<Self>, to: Option<&str>) -> Result<(), String> {
        let pulses = self.pulses.as_ref().ok_or(
            "a handover needs enableControllerMode; with fixed roles, stop the master and run \
             `ringmq cluster promote`",
        )?;
        let view = self.view().filter(|view| view.leads.is_some() && self.clients.is_admitting());
        let view = view.ok_or("this broker is not the master")?;
        if !pulses.heard().has_leader(std::time::Instant::now()) {
            return Err(NO_LEADER.into());
        }
        let (successor, address) = self.choose_successor(to)?;
        if self.is_handing_over.replace(true) {
            return Err("a handover is under way".into());
        }
        info!("handing the lead over to {address}");
        self.clients.hold();
        self.clients.start_tunnelling();
        let _ = timeout(ELECTION_PATIENCE, view.data.hand_off_clients()).await;
        // Only now, or a send that was on its way to another thread's log would be refused.
        self.is_paused.set(true);
        self.linked.notify_one();
        let _ = timeout(OFFSETS_PATIENCE, replicate_offsets(&view)).await;
        let outcome = self.propose(Change::HandOver(successor)).await;
        self.is_handing_over.set(false);
        self.is_paused.set(false);
        if outcome.is_err() {
            self.clients.stop_tunnelling();
            self.linked.notify_one();
        }
        outcome
    }

    pub(super) fn choose_successor(&self, to: Option<&str>) -> Result<(ReplicaId, String), String> {
        let report = self.report.borrow();
        let is_wanted = |replica: &&ReplicaStatus| to.is_none_or(|to| to == replica.address);
        let fit = report.replicas.iter().filter(|replica| replica.is_in_sync && replica.is_linked);
        let chosen = fit.filter(is_wanted).min_by_key(|replica| replica.lag_bytes);
        let mut members = self.roster().into_iter().flat_map(|roster| roster.members);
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

/// Offsets are answered before they are written, and a handover should repeat no message.
async fn replicate_offsets(view: &View) {
    let flushes = view.logs.iter().map(|&(id, _)| view.data.flush_offsets(id));
    for flushed in flushes.collect::<Vec<_>>() {
        flushed.await;
    }
}
