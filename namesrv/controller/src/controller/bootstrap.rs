//! How a controller without a vote gets one.
//!
//! The controllers form only when every configured peer says that its store is blank. A mere
//! majority of blank stores might have been wiped, and would found a second set beside the first.
//! Only the peer with the lowest id does the forming, so it happens once.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::Controller;
use crate::raft::{Node, NodeId};
use crate::report::{Instruction, RaftRole, Report};

const RETRY: Duration = Duration::from_millis(200);
/// Peers that are started together need no warning.
const QUIET: Duration = Duration::from_secs(3);

pub(crate) async fn keep_joining(controller: &Controller) -> Infallible {
    let (mut logged, mut quiet_until) = (String::new(), Instant::now() + QUIET);
    loop {
        if controller.role() == RaftRole::Outsider
            && let Err(obstacle) = try_once(controller).await
            && Instant::now() >= quiet_until
            && obstacle != logged
        {
            warn!("this controller has no vote: {obstacle}");
            (logged, quiet_until) = (obstacle, Instant::now() + QUIET);
        }
        sleep(RETRY).await;
    }
}

async fn try_once(controller: &Controller) -> Result<(), String> {
    let (peers, own) = (&controller.config.peers, controller.report(false));
    let addresses: Vec<String> = peers.iter().map(|peer| peer.address.clone()).collect();
    let reports = Report::ask_all(&controller.dialer, &addresses, false).await;
    let answered = || reports.iter().flatten();
    if let Some(leader) = answered().find(|report| report.role == RaftRole::Leader) {
        let peer = peers.iter().find(|peer| peer.id == own.name);
        return rejoin(controller, &own, peer.map_or("", |peer| &peer.address), leader).await;
    }
    if let Some(formed) = answered().find(|report| !report.is_blank) {
        return Err(format!(
            "{:?} shows that the controllers have formed, but none in controllerDLegerPeers \
             leads; start the others",
            formed.name
        ));
    }
    let mut founders: BTreeMap<NodeId, Node> = BTreeMap::new();
    for (peer, report) in peers.iter().zip(reports) {
        let report = report.map_err(|error| {
            format!("the controllers first form once all of them are running, and {error}")
        })?;
        if report.name != peer.id || report.configured != own.configured {
            return Err(format!(
                "{} is {:?} of {:?}; give all controllers the same controllerDLegerPeers, and \
                 each its own controllerDLegerSelfId",
                peer.address, report.name, report.configured
            ));
        }
        founders.insert(report.node_id, Node { name: report.name, address: peer.address.clone() });
    }
    if own.configured.first() == Some(&own.name) {
        controller.raft.initialize(founders).await.map_err(|error| error.to_string())?;
    }
    Ok(())
}

/// A controller that has its predecessor's id and address needs no operator.
async fn rejoin(
    controller: &Controller,
    own: &Report,
    address: &str,
    leader: &Report,
) -> Result<(), String> {
    let name = own.name.clone();
    let voter = leader.voters.values().find(|node| node.name == name);
    match (voter, leader.voters.get(&leader.node_id)) {
        _ if leader.voters.contains_key(&own.node_id) => Ok(()),
        (Some(voter), Some(leader)) if voter.address == address => {
            let replace = Instruction::Replace { name, address: None };
            replace
                .send(&controller.dialer, &leader.address)
                .await
                .map_err(|error| error.to_string())
        }
        (Some(voter), _) => Err(format!(
            "the controller {name} is at {:?}; to move it here, run \
             `ringmq controller replace {name} {address}`",
            voter.address
        )),
        (None, _) => Err(format!(
            "{name} is not one of the controllers; to make it one, run \
             `ringmq controller add {address}`, or `replace`"
        )),
    }
}
