//! Spreading a topic's write queues over the brokers, by their load.
//!
//! No queue stops being read, so nothing unread is stranded.

use std::collections::BTreeSet;

use ringmq_cluster::{TopicSettings, perm};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::humanize::size;
use crate::metadata::{ClusterMetadata, Scope};
use crate::overview::takes_sends;
use crate::{Admin, BrokerOverview, Error, Plan, Result};

/// A topic counts as taking at least so many bytes a second, so that a trickle moves no queue.
const LEAST_LOAD: f64 = 1e6;
const GAINS_PARTITIONS: &str =
    "Kafka's partitions do not move, and new ones would change where its keys go";

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Balance {
    /// The topics to balance. By default, all but the internal ones.
    pub topics: Vec<String>,
    /// Also balance ordered topics and those that Kafka's clients can use, whose keys will move to other queues.
    pub ordered: bool,
}

/// Gives each queue in turn to the broker with the least load. Each gets one if there are enough,
/// and none gets over half as much again as an even share, since loads change.
fn spread(queues: u32, queue_load: f64, loads: &[f64], current: &[u32]) -> Vec<u32> {
    let brokers = loads.len() as u32;
    let (least, most) = (u32::from(queues >= brokers), (3 * queues).div_ceil(2 * brokers));
    let mut shares = vec![least; loads.len()];
    for _ in least * brokers..queues {
        // A queue stays where it is unless moving it gains half of its own load.
        let cost = |&at: &usize| {
            let queues = f64::from(shares[at]) - if shares[at] < current[at] { 0.5 } else { 0.0 };
            loads[at] + queues * queue_load
        };
        let open = (0..loads.len()).filter(|&at| shares[at] < most);
        let cheapest = open.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there is room");
        shares[cheapest] += 1;
    }
    shares
}

impl Admin {
    pub async fn plan_balance(&self, balance: &Balance) -> Result<Plan> {
        let (metadata, brokers) =
            (self.metadata(Scope::All).await?.complete()?, self.brokers(0).await?);
        let load = |name: &str| {
            let own = brokers.iter().find(|it| it.name == name).and_then(|it| it.stats.as_ref());
            own.map_or(0.0, |stats| stats.received.minute.bytes)
        };
        let mut loads = Vec::from_iter(metadata.hosts.iter().map(|host| load(&host.node.name)));
        let mut rows = metadata.topic_rows();
        if let Some(topic) =
            balance.topics.iter().find(|it| rows.iter().all(|row| row.name != **it))
        {
            return Err(self.no_topic(topic).await);
        }
        match &balance.topics[..] {
            [] => rows.retain(|row| !row.is_internal),
            named => rows.retain(|row| named.contains(&row.name)),
        }
        rows.sort_by(|a, b| b.received.bytes.total_cmp(&a.received.bytes));
        let mut plan = Plan::that_asks().leaving_out(&metadata.census, &[]);
        for row in rows {
            let why_not = match row.name.as_str() {
                _ if row.is_internal => "it is internal",
                name if metadata.is_ordered(name) && !balance.ordered => "it is ordered",
                name if has_partitions(&metadata, name) && !balance.ordered => GAINS_PARTITIONS,
                name if has_attribute(&metadata, name, "dedup.window", |_| true) => {
                    "it suppresses duplicates on each broker apart"
                }
                name if has_attribute(&metadata, name, "message.type", |it| it == "PRIORITY") => {
                    "its queues are its priorities"
                }
                _ if row.write_queues == 0 => "it takes no writes",
                name => {
                    self.balance(&mut plan, &metadata, name, &brokers, &mut loads).await?;
                    continue;
                }
            };
            let why = format!("{} is left as it is, because {why_not}", row.name);
            if balance.topics.len() == 1 {
                let is_ordered = ["it is ordered", GAINS_PARTITIONS].contains(&why_not);
                let remedy = if is_ordered { "; add --ordered to move its keys" } else { "" };
                return Err(Error::Conflict(why + remedy));
            }
            plan.cautions.push(why);
        }
        Ok(plan)
    }

    /// Plans one topic's balance, and updates `loads`, which has an entry for each broker.
    async fn balance(
        &self,
        plan: &mut Plan,
        metadata: &ClusterMetadata,
        name: &str,
        brokers: &[BrokerOverview],
        loads: &mut [f64],
    ) -> Result<()> {
        let hosts = metadata.topic_hosts(name);
        let clusters = BTreeSet::from_iter(hosts.iter().map(|(host, _)| &host.node.cluster));
        let writable =
            Vec::from_iter(hosts.iter().filter(|(_, it)| perm::is_writable(it.config.perm)));
        let queues: u32 = writable.iter().map(|(_, it)| it.config.write_queues).sum();
        let load: f64 =
            writable.iter().map(|(_, it)| it.flow.unwrap_or_default().minute.bytes).sum();
        let mut open = Vec::new();
        for (at, host) in metadata.hosts.iter().enumerate() {
            let own = host.topics.get(name);
            if takes_sends(brokers, &host.node.address)
                && host.node.is_master()
                && clusters.contains(&host.node.cluster)
                && own.is_none_or(|it| perm::is_writable(it.config.perm))
            {
                let own_load = own.and_then(|it| it.flow).unwrap_or_default().minute.bytes;
                loads[at] = (loads[at] - own_load).max(0.0);
                open.push((at, own.map_or(0, |it| it.config.write_queues)));
            }
        }
        if open.is_empty() {
            return Err(Error::Conflict(format!(
                "no broker in the cluster of {name} takes sends; see `ringmq doctor`"
            )));
        }
        let (others, current): (Vec<f64>, Vec<u32>) =
            open.iter().map(|&(at, queues)| (loads[at], queues)).unzip();
        let shares = spread(queues, load.max(LEAST_LOAD) / f64::from(queues), &others, &current);
        for (at, host) in metadata.hosts.iter().enumerate() {
            let share = open.iter().position(|it| it.0 == at).map(|index| shares[index]);
            let own = host.topics.get(name).map(|it| &it.config);
            // One that takes no sends gives its queues up, or they would count again next time.
            let gives_up =
                own.is_some_and(|it| perm::is_writable(it.perm)) && host.node.is_master();
            let Some(share) = share.filter(|&share| share > 0).or(gives_up.then_some(0)) else {
                continue;
            };
            let model = own
                .cloned()
                .unwrap_or(TopicSettings { read_queues: 0, ..writable[0].1.config.clone() });
            let wanted = TopicSettings {
                read_queues: model.read_queues.max(share),
                write_queues: share,
                ..model
            };
            let steps = plan.steps.len();
            self.set_topic(plan, metadata, host, &wanted).await?;
            if let Some(step) = plan.steps.get_mut(steps) {
                *step += &format!(" (its other topics take {}/s)", size(loads[at] as u64));
            }
            loads[at] += load * f64::from(share) / f64::from(queues);
        }
        Ok(())
    }
}

fn has_partitions(metadata: &ClusterMetadata, topic: &str) -> bool {
    let hosts = metadata.topic_hosts(topic);
    hosts.iter().any(|(host, _)| metadata.census.serves_kafka(&host.node.cluster))
}

fn has_attribute(
    metadata: &ClusterMetadata,
    topic: &str,
    key: &str,
    is_it: fn(&str) -> bool,
) -> bool {
    let mut configs = metadata.topic_hosts(topic).into_iter().map(|(_, topic)| &topic.config);
    configs.any(|config| config.attributes.get(key).is_some_and(|it| is_it(it)))
}

#[cfg(test)]
mod tests {
    use super::spread;

    #[test]
    fn queues_go_where_the_load_is_least_and_otherwise_stay() {
        assert_eq!(spread(8, 10.0, &[0.0, 0.0], &[8, 0]), [4, 4]);
        assert_eq!(spread(8, 10.0, &[40.0, 0.0], &[4, 4]), [2, 6]);
        assert_eq!(spread(12, 10.0, &[9000.0, 9000.0, 0.0], &[6, 6, 0]), [3, 3, 6]);
        assert_eq!(spread(8, 10.0, &[3.0, 0.0, 1.0], &[3, 2, 3]), [3, 2, 3]);
        assert_eq!(spread(1, 10.0, &[1.0, 0.0], &[1, 0]), [1, 0]);
    }
}
