//! A leader that the brokers do not reach can elect nobody, so it transfers the lead to one that
//! they do.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Controller;
use crate::raft::{Node, NodeId};
use crate::report::{RaftRole, Report};

const CHECK_INTERVAL: Duration = Duration::from_millis(400);

pub(crate) async fn transfer_when_unreached(controller: &Controller) -> Infallible {
    let mut last = None;
    loop {
        sleep(CHECK_INTERVAL).await;
        let better = better_placed(controller).await;
        // Once is no sign, as a broker's first heartbeats do not reach all controllers together.
        if let Some((id, Node { name, .. })) = &better
            && last.is_some()
        {
            warn!(
                "passing the lead to the controller {name:?}, which hears more broker groups; \
                 check that every broker's controllerAddr lists this one"
            );
            controller.raft.trigger().transfer_leader(*id).await.ok();
        }
        last = better.filter(|_| last.is_none());
    }
}

async fn better_placed(controller: &Controller) -> Option<(NodeId, Node)> {
    let own = controller.report(false);
    let known = controller.machine.applied().groups.by_name().len();
    if own.role != RaftRole::Leader || (1..=own.groups_heard).contains(&known) {
        return None;
    }
    let mut asking = Vec::new();
    for (_, node) in own.voters.iter().filter(|(id, _)| **id != own.node_id) {
        asking.push(timeout(CHECK_INTERVAL, Report::ask(&controller.dialer, &node.address, false)));
    }
    let reports = join_all(asking).await.into_iter().flatten().flatten();
    let best = reports.max_by_key(|report| report.groups_heard)?;
    let node = own.voters.get(&best.node_id)?;
    (best.groups_heard > own.groups_heard).then(|| (best.node_id, node.clone()))
}
