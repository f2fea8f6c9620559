//! A broker's part in its group. Only ringmq knows these requests.

use ringmq_cluster::damage::DamageReport;
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::{GET_DAMAGE, GET_REPLICA_REPORT, HAND_OVER, PROMOTE};

use super::Broker;
use crate::Result;

impl Broker {
    /// The parts of the broker's store at which readers stop.
    pub async fn damage(&self) -> Result<Vec<DamageReport>> {
        self.decoded(Command::request(GET_DAMAGE)).await
    }

    pub async fn replica_report(&self) -> Result<ReplicaReport> {
        self.decoded(Command::request(GET_REPLICA_REPORT)).await
    }

    /// Makes this broker the master. With `force` it agrees even if that loses messages.
    pub async fn promote(&self, force: bool) -> Result<()> {
        self.call(Command::request(PROMOTE).with("force", force)).await.map(drop)
    }

    /// Has this master pass the lead to the replica at an address, or to any that is in sync.
    pub async fn hand_over(&self, to: Option<&str>) -> Result<()> {
        let request = Command::request(HAND_OVER);
        let request = match to {
            Some(address) => request.with("to", address),
            None => request,
        };
        self.call(request).await.map(drop)
    }
}
