//! The name servers, and why a topic has no route or cannot be used.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use ringmq_client::{Dialer, NameServers};
use ringmq_cluster::{TopicSettings, perm};
use ringmq_records::name::{AUTO_CREATE_TOPIC, alias};
use ringmq_remoting::body::ClusterInfo;
use ringmq_remoting::code::response::NO_PERMISSION;

use super::{Diagnosis, Severity};
use crate::humanize::{count, some};
use crate::metadata::ClusterMetadata;
use crate::overview::takes_sends;
use crate::{Admin, BrokerOverview, Result, TopicRow};

async fn known_to(
    dialer: &Dialer,
    address: String,
) -> ringmq_client::Result<(ClusterInfo, Vec<String>)> {
    let name_server = NameServers::new([address]).with_dialer(dialer.clone());
    Ok((name_server.cluster_info().await?, name_server.topics().await?))
}

impl Admin {
    /// The topics that have a route, unless there is nothing more to look at.
    pub(super) async fn check_name_servers(
        &self,
        diagnosis: &mut Diagnosis,
    ) -> Option<BTreeSet<String>> {
        let addresses = self.cluster.name_servers().addresses();
        let answers =
            join_all(addresses.clone().into_iter().map(|it| known_to(self.dialer(), it))).await;
        diagnosis.checked.push(count(addresses.len() as u64, "name server"));
        let members = |info: &ClusterInfo| {
            BTreeSet::from_iter(
                info.broker_addr_table.values().flat_map(|it| it.broker_addrs.values().cloned()),
            )
        };
        let all = BTreeSet::from_iter(answers.iter().flatten().flat_map(|(info, _)| members(info)));
        let any_answers = answers.iter().any(Result::is_ok);
        for (address, answer) in addresses.iter().zip(&answers) {
            match answer.as_ref().map(|(info, _)| &all - &members(info)) {
                Err(why) => {
                    let severity = if any_answers { Severity::Warning } else { Severity::Error };
                    let remedy =
                        "Start it, or correct the address in -n, NAMESRV_ADDR or namesrvAddr.";
                    let problem = format!("The name server {address} does not answer: {why}.");
                    diagnosis.add(severity, "name_server", problem, remedy);
                }
                Ok(lacking) if !lacking.is_empty() => {
                    let problem = format!(
                        "The name server {address} does not know {}, so routes depend on which one a client asks.",
                        some(lacking)
                    );
                    let remedy = "List every name server in each broker's namesrvAddr.";
                    diagnosis.add(Severity::Error, "name_server", problem, remedy);
                }
                Ok(_) => {}
            }
        }
        if all.is_empty() && (any_answers || addresses.is_empty()) {
            let remedy = "Start a broker with these name servers in its namesrvAddr. Its log says if it cannot register.";
            let problem = "No broker is registered, so no topic has a route.".into();
            diagnosis.add(Severity::Error, "no_broker", problem, remedy);
        }
        (!all.is_empty())
            .then(|| answers.into_iter().flatten().flat_map(|(_, topics)| topics).collect())
    }

    /// Before the absence of `topic` is explained: fails if it is only hidden from the user, and
    /// takes the other hidden topics out of `routed`, so that no hint names one.
    pub(super) async fn keep_visible(
        &self,
        routed: &mut BTreeSet<String>,
        topic: &str,
    ) -> Result<()> {
        let nodes = self.leaders().await?;
        let answers =
            self.ask_each(&nodes, |it| async move { it.topic_stats_table(topic).await }).await;
        let mut refusals = answers.into_iter().filter_map(Result::err);
        if let Some(refusal) = refusals.find(|why| why.code() == Some(NO_PERMISSION)) {
            return Err(refusal.into());
        }
        let (visible, _) = self.visible_topics().await.unwrap_or_default();
        routed.retain(|it| *it == alias(topic) || it == AUTO_CREATE_TOPIC || visible.contains(it));
        Ok(())
    }
}

pub(super) fn check_topics(
    diagnosis: &mut Diagnosis,
    metadata: &ClusterMetadata,
    brokers: &[BrokerOverview],
    routed: &BTreeSet<String>,
    only: Option<&str>,
) {
    let mut rows = metadata.topic_rows();
    rows.retain(|row| only.is_some() || !row.is_internal);
    diagnosis.checked.push(count(rows.len() as u64, "topic"));
    if let Some(topic) = only.filter(|it| {
        rows.is_empty()
            && (metadata.warnings().is_empty() && !metadata.hosts.is_empty()
                || !routed.contains(&*alias(it)))
    }) {
        return explain_absence(diagnosis, topic, routed);
    }
    for TopicRow { name, brokers_down, .. } in &rows {
        let hosts = metadata.topic_hosts(name);
        let mut add = |severity, check, problem, remedy: &str| {
            diagnosis.add(severity, check, problem, remedy).topic = Some(name.clone());
        };
        if hosts.is_empty() {
            let problem =
                format!("{name} is only on brokers that are down: {}.", some(brokers_down));
            add(Severity::Error, "no_route", problem, "Start them.");
            continue;
        }
        if !routed.contains(&*alias(name)) {
            let problem = format!(
                "{name} is on {}, but has no route.",
                some(hosts.iter().map(|it| &it.0.node.name))
            );
            let remedy = "It was deleted at the name servers alone, and returns within registerNameServerPeriod.";
            add(Severity::Error, "no_route", problem, remedy);
        }
        if !hosts.iter().any(|(_, it)| it.config.is_writable()) {
            let remedy = format!(
                "If that is not meant: `ringmq topic update {name} --access read-write`, with --write-queues if it has none."
            );
            let problem = format!("{name} has no queue that may be written.");
            add(Severity::Warning, "not_writable", problem, &remedy);
        } else if !hosts.iter().any(|(host, it)| {
            it.config.is_writable()
                && host.node.is_master()
                && takes_sends(brokers, &host.node.address)
        }) {
            let problem = format!(
                "Sends to {name} fail: each of its brokers is drained, refuses sends or has no master."
            );
            let remedy = format!("Mend those, or move it with `ringmq topic balance {name}`.");
            add(Severity::Error, "not_writable", problem, &remedy);
        }
        for (host, topic) in &hosts {
            let (TopicSettings { read_queues: read, write_queues: write, .. }, broker) =
                (&topic.config, &host.node.name);
            if !perm::is_readable(topic.config.perm) {
                let remedy = format!(
                    "If that is not meant: `ringmq topic update {name} --access read-write`."
                );
                let problem = format!("{name} on {broker} may not be read.");
                add(Severity::Warning, "not_readable", problem, &remedy);
            } else if write > read {
                let problem = format!(
                    "{name} on {broker} has {write} queues written and only {read} read, so some messages are never consumed."
                );
                let remedy =
                    format!("`ringmq topic update {name} --broker {broker} --queues {write}`");
                add(Severity::Error, "unread_queues", problem, &remedy);
            }
        }
    }
}

fn explain_absence(diagnosis: &mut Diagnosis, topic: &str, routed: &BTreeSet<String>) {
    let problem = match (routed.contains(&*alias(topic)), routed.contains(AUTO_CREATE_TOPIC)) {
        (true, _) => format!("{topic} has a route, but was deleted from its brokers."),
        (_, true) => format!(
            "{topic} has no route, because no running broker has it. The first send would create it; until then consumers find nothing."
        ),
        (_, false) => format!(
            "{topic} has no route, because no running broker has it, and autoCreateTopicEnable is off on all."
        ),
    };
    let near = ringmq_config::nearest(topic, routed.iter().filter(|it| *it != topic));
    let hint = near.map(|name| format!("Did you mean {name}? ")).unwrap_or_default();
    let remedy = format!(
        "{hint}Create it with `ringmq topic create {topic}`, or start the broker that had it."
    );
    diagnosis.add(Severity::Error, "no_route", problem, &remedy).topic = Some(topic.into());
}
