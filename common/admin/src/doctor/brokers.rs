//! Addresses, disks, clocks and settings.

use std::net::SocketAddr;

use ringmq_client::Broker;
use ringmq_cluster::perm;
use ringmq_cluster::stats::{BrokerStats, KafkaStats};

use super::archive::check_archive;
use super::{Diagnosis, Severity};
use crate::humanize::{count, size, some, span};
use crate::{Admin, BrokerOverview, Result, time};

/// The clock skew that is reported. It is more than a slow answer explains.
const CLOCK_MILLIS: u64 = 15_000;
const LATE_TIMER_MILLIS: u64 = 10_000;
const NEAR_LIMIT: f64 = 0.8;

pub(super) fn is_loopback(address: &str) -> bool {
    address.starts_with("localhost:")
        || address.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_loopback())
}

impl Admin {
    pub(super) async fn check_brokers(
        &self,
        diagnosis: &mut Diagnosis,
    ) -> Result<Vec<BrokerOverview>> {
        let brokers = self.brokers(0).await?;
        diagnosis.checked.push(count(brokers.len() as u64, "broker"));
        let is_local = self.cluster.name_servers().addresses().iter().all(|it| is_loopback(it));
        for BrokerOverview { name, address, stats, problem, .. } in
            brokers.iter().filter(|it| !it.is_down)
        {
            let broker = format!("{name} at {address}");
            let remedy = "Set brokerIP1 to an address that clients can reach, and open its port. Behind NAT or in a container, that is the outside address.";
            match (stats, problem) {
                (Some(stats), _) => check_stats(diagnosis, &broker, name, stats),
                (None, Some(why))
                    if self.cluster.broker_at(address).await.is_err()
                        || why.contains("did not answer") =>
                {
                    let why = why.split("; ").next().unwrap_or(why);
                    let problem = format!(
                        "{name} is registered, but the address that it gives to clients cannot be reached from here: {why}."
                    );
                    diagnosis.add(Severity::Error, "unreachable", problem, remedy);
                    continue;
                }
                _ => {}
            }
            if is_loopback(address) && !is_local {
                let problem = format!(
                    "{name} gives clients the address {address}, which only its own host can reach."
                );
                diagnosis.add(Severity::Warning, "unreachable", problem, remedy);
            }
        }
        Ok(brokers)
    }

    /// Asks every broker, since each has its own copy.
    pub(super) async fn check_catalog(&self, diagnosis: &mut Diagnosis) -> Result<()> {
        let nodes = self.leaders().await?;
        let ask = |broker: Broker| async move { broker.cluster_catalog(Some("")).await };
        for (node, answer) in nodes.iter().zip(self.ask_each(&nodes, ask).await) {
            if let Ok((_, Some(why))) = answer {
                let (problem, remedy) = why.split_once("; ").unwrap_or((&why, "see its log"));
                let problem =
                    format!("{} does not follow the cluster catalog: {problem}.", node.name);
                diagnosis.add(
                    Severity::Error,
                    "catalog",
                    problem,
                    &format!("To mend it, {remedy}."),
                );
            }
        }
        Ok(())
    }

    pub(super) async fn check_settings(&self, diagnosis: &mut Diagnosis) -> Result<()> {
        let report = self.settings(&[]).await?;
        for broker in &report.brokers {
            let waiting = some(
                broker.settings.iter().filter(|it| it.after_restart.is_some()).map(|it| &it.key),
            );
            if !waiting.is_empty() {
                let problem = format!(
                    "{} at {} has changes that wait for a restart: {waiting}.",
                    broker.broker, broker.address
                );
                diagnosis.add(Severity::Note, "settings", problem, "`ringmq config` shows them.");
            }
        }
        if !report.differing.is_empty() {
            let problem = format!("The brokers' settings differ: {}.", some(&report.differing));
            diagnosis.add(Severity::Note, "settings", problem, "`ringmq config diff` shows how.");
        }
        Ok(())
    }
}

fn check_stats(diagnosis: &mut Diagnosis, broker: &str, name: &str, stats: &BrokerStats) {
    let for_space =
        "Free some space, lower fileReservedTime or a topic's retention, or add a broker.";
    if let Some(why) = &stats.refusal {
        let problem = format!("{broker} refuses sends: {why}.");
        let remedy =
            "They resume by themselves once there is space. After a failed write, restart it.";
        diagnosis.add(Severity::Error, "refusing", problem, remedy);
    }
    for disk in stats.disks.iter().filter(|disk| disk.is_nearly_full) {
        let (path, percent, free) = (&disk.path, disk.used_share() * 100.0, size(disk.free_bytes));
        let problem = format!(
            "The disk of {path} on {broker} is nearly full: {percent:.0}% used, {free} free. Sends may soon be refused."
        );
        diagnosis.add(Severity::Warning, "disk", problem, for_space);
    }
    if let Some(archive) = &stats.archive {
        check_archive(diagnosis, broker, archive);
    }
    if stats.kafka.share_of_limit >= NEAR_LIMIT {
        let KafkaStats { producers, aborted_transactions, .. } = stats.kafka;
        let problem = format!(
            "{broker} remembers {} and {}, and will soon refuse new ones.",
            count(producers, "idempotent producer"),
            count(aborted_transactions, "aborted transaction")
        );
        let remedy = "Keep producers open for longer. Lower the retention of the topics in which transactions are aborted.";
        diagnosis.add(Severity::Warning, "producers", problem, remedy);
    }
    if !perm::is_writable(stats.permission) {
        let remedy = format!("`ringmq cluster drain {name} --undo` puts it back.");
        let problem = format!("{broker} is out of the producers' routes.");
        diagnosis.add(Severity::Note, "drained", problem, &remedy);
    }
    let skew = stats.unix_millis.abs_diff(time::now());
    if skew > CLOCK_MILLIS {
        let problem = format!(
            "The clock of {broker} is {} from this machine's, which shifts timers and rewinds.",
            span(skew)
        );
        diagnosis.add(Severity::Warning, "clock", problem, "Run NTP on both.");
    }
    if stats.timers_late_millis > LATE_TIMER_MILLIS
        && stats.received.totals.requests + stats.delivered.totals.requests > 0
    {
        let problem =
            format!("The timers on {broker} are {} late.", span(stats.timers_late_millis));
        let remedy = "Check its disk, its free space, its replicas and its load.";
        diagnosis.add(Severity::Warning, "timers", problem, remedy);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_near_its_limit_of_producers_is_reported() {
        let is_reported = |share_of_limit| {
            let kafka = KafkaStats { share_of_limit, ..Default::default() };
            let mut diagnosis = Diagnosis::default();
            check_stats(&mut diagnosis, "b0", "b", &BrokerStats { kafka, ..Default::default() });
            diagnosis.findings.iter().any(|it| it.check == "producers")
        };
        assert_eq!([0.7, 0.9].map(is_reported), [false, true]);
    }
}
