//! An operator's side: looks at the controllers, and instructs their leader.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_client::{Dialer, Error};
use ringmq_cluster::replicas::HeartbeatResponse;
use ringmq_config::ControllerConfig;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::report::{Instruction, RaftRole, Report};

/// Covers a few elections.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);

/// Its texts come from the controllers, so escape them for a terminal.
#[derive(Clone, Debug, Default, Serialize)]
pub struct QuorumStatus {
    /// Those that were named, and then any other that has a vote.
    pub controllers: Vec<ControllerStatus>,
    /// By broker name. From the leader; failing that, from the controller with the newest
    /// sync-state set.
    pub groups: BTreeMap<String, HeartbeatResponse>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ControllerStatus {
    pub address: String,
    /// Its `controllerDLegerSelfId`, if it or another has told.
    pub id: Option<String>,
    /// `None` if it cannot be reached.
    pub role: Option<RaftRole>,
    pub term: Option<u64>,
    /// Why it cannot be reached.
    pub problem: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum InstructError {
    #[error(
        "none of these controllers leads, or knows one that does; check the addresses, and that \
         most of the controllers are running (`ringmq controller status`)"
    )]
    NoLeader,
    #[error(transparent)]
    Call(#[from] Error),
}

impl QuorumStatus {
    pub fn leader(&self) -> Option<&ControllerStatus> {
        self.controllers.iter().find(|status| status.role == Some(RaftRole::Leader))
    }
}

/// Takes a few seconds at most, whoever is down.
pub async fn describe_quorum(dialer: &Dialer, addresses: &[String]) -> QuorumStatus {
    let mut addresses = addresses.to_vec();
    let mut reports = Report::ask_all(dialer, &addresses, true).await;
    let newest = reports.iter().flatten().max_by_key(|it| (it.term, it.role == RaftRole::Leader));
    let voters = newest.map(|report| report.voters.clone()).unwrap_or_default();
    let named = addresses.len();
    for (id, node) in voters.iter().take(2 * ControllerConfig::MAX_PEERS) {
        let has_answered = reports.iter().flatten().any(|report| report.node_id == *id);
        if !has_answered && !addresses.contains(&node.address) {
            addresses.push(node.address.clone());
        }
    }
    reports.extend(Report::ask_all(dialer, &addresses[named..], true).await);

    let leader = reports.iter().flatten().find(|report| report.role == RaftRole::Leader);
    let groups = leader.map_or_else(|| newest_groups(&reports), |leader| leader.groups.clone());
    let status = |(address, report): (String, Result<Report, Error>)| match report {
        Ok(Report { name, node_id, role, term, .. }) => {
            // One that was removed while it was away never learns of it.
            let role = if voters.contains_key(&node_id) { role } else { RaftRole::Outsider };
            let (id, role, term) = (Some(name), Some(role), Some(term));
            ControllerStatus { address, id, role, term, problem: None }
        }
        Err(error) => {
            let id = voters.values().find(|it| it.address == address).map(|it| it.name.clone());
            let problem = Some(error.to_string());
            ControllerStatus { address, id, role: None, term: None, problem }
        }
    };
    QuorumStatus { controllers: addresses.into_iter().zip(reports).map(status).collect(), groups }
}

fn newest_groups(reports: &[Result<Report, Error>]) -> BTreeMap<String, HeartbeatResponse> {
    let mut views: Vec<_> = reports.iter().flatten().flat_map(|report| &report.groups).collect();
    views.sort_by_key(|(_, view)| view.sync_state_set.as_ref().map(|group| group.version));
    let mut groups = BTreeMap::new();
    groups.extend(views.into_iter().map(|(name, view)| (name.clone(), view.clone())));
    groups
}

/// Returns once the instruction has been carried out.
pub async fn instruct(
    dialer: &Dialer,
    addresses: &[String],
    what: &Instruction,
) -> Result<(), InstructError> {
    let deadline = Instant::now() + LEADER_TIMEOUT;
    loop {
        match describe_quorum(dialer, addresses).await.leader() {
            Some(leader) => return Ok(what.send(dialer, &leader.address).await?),
            None if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            None => return Err(InstructError::NoLeader),
        }
    }
}
