//! Fixed roles: a master finds out that one of its slaves has been promoted.

use std::time::Duration;

use ringmq_cluster::replicas::ReplicaStatus;
use ringmq_replication::DataPlane;
use ringmq_store::StoreError;
use tokio::time::{sleep, timeout};

use super::terms::View;
use super::{Node, dial};

const ASK_ABSENT_EVERY: Duration = Duration::from_secs(1);
/// After a suspension, the report shows within this time which links were closed meanwhile.
const LINKS_SETTLE: Duration = Duration::from_millis(300);

impl Node {
    /// A slave that has gone may have been promoted.
    pub(super) async fn look_for_successor(&self, view: &View) -> Result<(), StoreError> {
        let mut is_replaced = false;
        loop {
            let was_suspended = timeout(ASK_ABSENT_EVERY, self.resumed.notified()).await.is_ok();
            if was_suspended {
                sleep(LINKS_SETTLE).await;
            }
            let (was_replaced, mut silent) = (is_replaced, Vec::new());
            for slave in self.standing().slaves {
                let is_linked =
                    |known: &ReplicaStatus| known.address == slave.address && known.is_linked;
                if self.report.borrow().replicas.iter().any(is_linked) {
                    continue;
                }
                match (self.ask_survey(&slave.ha_address, None).await, self.survey(view).await) {
                    (Ok(peer), Some(own)) => self.yield_to(&own, &peer)?,
                    _ => silent.push(slave.address),
                }
            }
            if self.standing().broker_id(self.config().broker_id) != 0 {
                return Ok(());
            }
            if (is_replaced || !silent.is_empty())
                && let Some(master) = self.routed_master().await
            {
                is_replaced = silent.contains(&master);
                if is_replaced || was_replaced {
                    self.conflict.replace(is_replaced.then(|| {
                        format!(
                            "the name servers list {master} as the master, and this broker cannot \
                             reach it to become its slave; check its haListenPort"
                        )
                    }));
                    self.linked.notify_one();
                }
            }
            if was_suspended || is_replaced != was_replaced {
                view.data.withhold_reads(is_replaced).await;
            }
        }
    }

    /// The client address of the group's master, according to the name servers.
    pub(super) async fn routed_master(&self) -> Option<String> {
        dial::routed(&self.ties.name_servers, &self.config().broker_name).await.remove(&0)
    }
}
