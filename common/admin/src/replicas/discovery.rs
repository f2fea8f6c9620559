//! Finds every replica and controller, and asks each how it sees its group.
//!
//! The routes are only where the search starts: they lack a slave that is still catching up, and
//! a broker that has died. Those are known to the other replicas, the controllers and the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringmq_client::{Broker, Dialer, Error};
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_remoting::body::ClusterInfo;
use tokio::task::JoinSet;

/// A broker that takes longer counts as unreachable.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Rounds of questions: from the routes to a slave, its master, the other slaves, and one to spare.
const MAX_ROUNDS: usize = 4;
const MAX_BROKERS: usize = 4096;
const MAX_CONTROLLERS: usize = 64;
/// How many brokers are asked at once: well within the usual limit on open files.
const MAX_AT_ONCE: usize = 256;

pub async fn report_of(dialer: &Dialer, address: &str) -> Result<ReplicaReport, Error> {
    let ask = async { Broker::from(dialer.connect(address).await?).replica_report().await };
    let silence = |_| Error::Timeout { address: address.into(), after: TIMEOUT };
    tokio::time::timeout(TIMEOUT, ask).await.map_err(silence)?
}

#[derive(Default)]
pub struct Discovery {
    pub routes: ClusterInfo,
    /// The broker name and address of each replica in the cluster catalog.
    listed: Vec<(String, String)>,
    /// Each broker's answer, by the address that was asked.
    pub reports: BTreeMap<String, Result<ReplicaReport, Error>>,
    pub control: ringmq_controller::QuorumStatus,
}

impl Discovery {
    /// Asks all that the routes lead to, and `brokers` and `controllers` besides.
    pub async fn take(
        dialer: &Dialer,
        routes: ClusterInfo,
        listed: Vec<(String, String)>,
        brokers: &[String],
        controllers: &[String],
    ) -> Self {
        let mut discovery = Self { routes, listed, ..Self::default() };
        discovery.ask_brokers(dialer, brokers).await;
        let named = discovery.answers().flat_map(|report| &report.controllers).chain(controllers);
        let named =
            Vec::from_iter(BTreeSet::from_iter(named.cloned()).into_iter().take(MAX_CONTROLLERS));
        discovery.control = ringmq_controller::describe_quorum(dialer, &named).await;
        discovery.ask_brokers(dialer, &[]).await;
        discovery
    }

    pub fn answers(&self) -> impl Iterator<Item = &ReplicaReport> {
        self.reports.values().flatten()
    }

    /// The broker name and address of each replica that anyone has mentioned.
    pub fn members(&self) -> BTreeSet<(&str, &str)> {
        let mut members = BTreeSet::from_iter(self.listed.iter().map(|(name, at)| (name, at)));
        for (name, group) in &self.routes.broker_addr_table {
            members.extend(group.broker_addrs.values().map(|address| (name, address)));
        }
        for report in self.answers() {
            let peers = report.source.iter().chain(&report.replicas).map(|peer| &peer.address);
            let addresses = peers.chain([&report.address]).filter(|address| !address.is_empty());
            members.extend(addresses.map(|address| (&report.broker_name, address)));
        }
        for (name, view) in &self.control.groups {
            let listed = view.sync_state_set.iter().flat_map(|sync_set| sync_set.members.values());
            members.extend(listed.map(|member| (name, &member.address)));
        }
        members.into_iter().map(|(name, address)| (name.as_str(), address.as_str())).collect()
    }

    async fn ask_brokers(&mut self, dialer: &Dialer, also: &[String]) {
        for _ in 0..MAX_ROUNDS {
            let known = self.members().into_iter().map(|(_, address)| address.to_owned());
            let mut unasked: BTreeSet<String> = known.chain(also.iter().cloned()).collect();
            unasked.retain(|address| !self.reports.contains_key(address));
            let mut asking = JoinSet::new();
            for address in unasked.into_iter().take(MAX_BROKERS - self.reports.len()) {
                if asking.len() >= MAX_AT_ONCE {
                    self.reports.extend(asking.join_next().await.and_then(Result::ok));
                }
                let dialer = dialer.clone();
                asking.spawn(async move { (address.clone(), report_of(&dialer, &address).await) });
            }
            self.reports.extend(asking.join_all().await);
        }
    }
}
