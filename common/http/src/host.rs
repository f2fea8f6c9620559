//! The broker that this server is part of.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ringmq_access::{Audit, Rules};
use ringmq_client::NameServers;
use ringmq_cluster::quota::Usage;
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_cluster::stats::{BrokerStats, GroupStats, Histogram, Totals};
use ringmq_config::BrokerConfig;
use ringmq_tls::Acceptor;
use tokio::sync::{mpsc, oneshot, watch};

/// How long the broker has to answer. Prometheus gives up after 10 s.
const TIMEOUT: Duration = Duration::from_secs(8);
/// The thread that answers may be blocked on a hung disk, which is then what to report.
const HUNG_DISK_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Host {
    pub config: Arc<ArcSwap<BrokerConfig>>,
    pub report: watch::Receiver<ReplicaReport>,
    pub name_servers: NameServers,
    pub rules: Arc<ArcSwap<Rules>>,
    pub audit: Audit,
    pub acceptor: Acceptor,
    pub questions: mpsc::Sender<Question>,
}

/// A request to the broker, which drops one that comes while it changes its role.
pub enum Question {
    Health(oneshot::Sender<Health>),
    Scan(oneshot::Sender<Scan>),
}

/// The state of a broker whose threads all answer.
pub enum Health {
    Fit,
    /// Sends are refused for lack of space.
    Refusing(String),
    /// A write has failed, and the broker needs a restart.
    Failed(String),
}

/// All that the metrics and the alerts are made from.
#[derive(Default)]
pub struct Scan {
    pub stats: BrokerStats,
    /// The users' groups, without the internal ones.
    pub groups: Vec<GroupStats>,
    /// The counters, as `ringmq status` names them.
    pub counters: BTreeMap<&'static str, u64>,
    /// The traffic received, for each topic that has a label.
    pub received: Vec<(String, Totals)>,
    /// The traffic delivered, for each pair of group and topic that has a label.
    pub delivered: Vec<(String, String, Totals)>,
    /// The traffic without a label: received, and delivered.
    pub unlabelled: [Totals; 2],
    pub dead_letters: u64,
    pub usage: Vec<Usage>,
    /// The refused requests, by cause.
    pub refusals: Vec<(&'static str, u64)>,
    pub send_micros: Histogram,
    pub sync_micros: Histogram,
    pub commit_bytes: Histogram,
}

pub(crate) enum NoAnswer {
    BetweenRoles,
    TooSlow,
    DiskHung,
}

impl Host {
    pub(crate) async fn ask<T>(
        &self,
        question: fn(oneshot::Sender<T>) -> Question,
    ) -> Result<T, NoAnswer> {
        let (asker, answer) = oneshot::channel();
        let ask = async {
            let _ = self.questions.send(question(asker)).await;
            answer.await.map_err(|_| NoAnswer::BetweenRoles)
        };
        let disk_hung = async {
            let _ = self.report.clone().wait_for(|report| report.hung_disk.is_some()).await;
            tokio::time::sleep(HUNG_DISK_TIMEOUT).await;
        };
        tokio::select! {
            answer = tokio::time::timeout(TIMEOUT, ask) => answer.unwrap_or(Err(NoAnswer::TooSlow)),
            () = disk_hung => Err(NoAnswer::DiskHung),
        }
    }
}
