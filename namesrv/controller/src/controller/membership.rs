//! The leader's side of adding, removing and replacing controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use openraft::ChangeMembers;
use ringmq_client::Dialer;
use ringmq_records::Excerpt;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::Controller;
use crate::raft::{Membership, Node, NodeId};
use crate::report::{RaftRole, Report};

const MAX_CONTROLLERS: usize = ringmq_config::ControllerConfig::MAX_PEERS;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub(crate) enum MembershipError {
    #[error("another change of the controllers is under way; try again shortly")]
    Busy,
    #[error("no controller has the id {0}; `ringmq controller status` lists them")]
    Unknown(Excerpt),
    #[error("a controller has the id {0} already; use `ringmq controller replace`")]
    Taken(Excerpt),
    #[error("{0}; start the new controller first, and give its port in controllerDLegerPeers")]
    Unreachable(ringmq_client::Error),
    #[error("the controller {0} has been one before; stop it, delete its store and start it again")]
    NotBlank(Excerpt),
    #[error("the controller at that address is {0}")]
    Stranger(Excerpt),
    #[error("there can be at most {MAX_CONTROLLERS} controllers; remove one first")]
    TooMany,
    #[error("that would leave no majority of running controllers; start or add one first")]
    NoMajority,
    #[error("the change is unfinished after {CHANGE_TIMEOUT:?}; check the network, and repeat it")]
    Timeout,
    #[error("Raft refused the change ({0}); try again")]
    Raft(String),
}

/// Takes away the vote of the one named, and gives one to whoever is at the address.
pub(crate) async fn change(
    controller: &Controller,
    leaver: Option<&str>,
    joiner: Option<Joiner<'_>>,
) -> Result<(), MembershipError> {
    let _alone = timeout(LOCK_TIMEOUT, controller.membership_change.lock())
        .await
        .map_err(|_| MembershipError::Busy)?;
    let membership = controller.membership();
    let node_of = |id: NodeId| Some((id, membership.get_node(&id)?.clone()));
    let mut voters: BTreeMap<NodeId, Node> = membership.voter_ids().filter_map(node_of).collect();
    let mut left = None;
    if let Some(name) = leaver {
        left = voters.values().find(|node| node.name == name).cloned();
        voters.retain(|_, node| node.name != name);
    }
    if let (Some(name), None) = (leaver, &left) {
        return Err(MembershipError::Unknown(Excerpt::of(name)));
    }
    let joiner = match (joiner, left) {
        (Some(Joiner::At(address)), _) => {
            Some(check_joiner(&controller.dialer, address, &membership).await?)
        }
        (Some(Joiner::InPlace), Some(left)) => {
            match check_joiner(&controller.dialer, &left.address, &membership).await? {
                (_, node) if node != left => {
                    return Err(MembershipError::Stranger(Excerpt::of(&node.name)));
                }
                successor => Some(successor),
            }
        }
        _ => None,
    };
    if let Some((id, node)) = &joiner {
        if voters.iter().any(|(other, it)| other != id && it.name == node.name) {
            return Err(MembershipError::Taken(Excerpt::of(&node.name)));
        }
        voters.insert(*id, node.clone());
    }
    check_majority(&controller.dialer, &voters).await?;
    let changed = timeout(CHANGE_TIMEOUT, set_voters(controller, &voters, joiner)).await;
    changed.map_err(|_| MembershipError::Timeout)?.map_err(MembershipError::Raft)?;
    let names: Vec<String> =
        voters.values().map(|it| format!("{}-{}", it.name, it.address)).collect();
    info!("the controllers are now {names:?}");
    Ok(())
}

pub(crate) enum Joiner<'a> {
    At(&'a str),
    /// With the id and the address of the one that leaves.
    InPlace,
}

async fn check_joiner(
    dialer: &Dialer,
    address: &str,
    membership: &Membership,
) -> Result<(NodeId, Node), MembershipError> {
    let report = Report::ask(dialer, address, false).await.map_err(MembershipError::Unreachable)?;
    // Any other log could be from another set of controllers, and would be taken for ours.
    if !report.is_blank && membership.get_node(&report.node_id).is_none() {
        return Err(MembershipError::NotBlank(Excerpt::of(&report.name)));
    }
    Ok((report.node_id, Node { name: report.name, address: address.into() }))
}

async fn check_majority(
    dialer: &Dialer,
    voters: &BTreeMap<NodeId, Node>,
) -> Result<(), MembershipError> {
    if voters.len() > MAX_CONTROLLERS {
        return Err(MembershipError::TooMany);
    }
    let addresses: Vec<String> = voters.values().map(|node| node.address.clone()).collect();
    let reports = Report::ask_all(dialer, &addresses, false).await;
    let running: BTreeSet<NodeId> = reports.iter().flatten().map(|it| it.node_id).collect();
    match 2 * voters.keys().filter(|id| running.contains(id)).count() > voters.len() {
        true => Ok(()),
        false => Err(MembershipError::NoMajority),
    }
}

/// Every step can be repeated.
async fn set_voters(
    controller: &Controller,
    voters: &BTreeMap<NodeId, Node>,
    joiner: Option<(NodeId, Node)>,
) -> Result<(), String> {
    let (raft, membership) = (&controller.raft, controller.membership());
    // Learners that are not wanted now are left over from changes that failed.
    let stale = membership.membership().learner_ids().filter(|id| !voters.contains_key(id));
    let mut changes = vec![ChangeMembers::RemoveNodes(stale.collect())];
    // Changing an address is safe, as each call names the node that it is for.
    changes.push(ChangeMembers::SetNodes(joiner.iter().cloned().collect()));
    let change = async |change: ChangeMembers<NodeId, Node>| {
        raft.change_membership(change, false).await.map_err(|error| error.to_string())
    };
    let noted = change(ChangeMembers::Batch(changes)).await?.log_id;
    if let Some((id, _)) = joiner {
        let has_caught_up = |metrics: &openraft::RaftMetrics<_>| {
            metrics
                .replication
                .as_ref()
                .is_none_or(|it| it.get(&id).copied().flatten() >= Some(noted))
        };
        let wait = raft.wait(None);
        wait.metrics(has_caught_up, "catching up").await.map_err(|error| error.to_string())?;
    }
    change(ChangeMembers::ReplaceAllVoters(voters.keys().copied().collect())).await.map(drop)
}

/// A leader that died halfway through a change has left both the old and the new voters in charge.
pub(crate) async fn finish_changes(controller: &Controller) -> Infallible {
    loop {
        sleep(CHECK_INTERVAL).await;
        if controller.role() == RaftRole::Leader
            && let [_, .., new] = &controller.membership().get_joint_config()[..]
            && let Ok(_alone) = controller.membership_change.try_lock()
        {
            let change = ChangeMembers::ReplaceAllVoters(new.clone());
            timeout(CHANGE_TIMEOUT, controller.raft.change_membership(change, false)).await.ok();
        }
    }
}
