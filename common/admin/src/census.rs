//! The brokers in the routes, beside all that the cluster catalog lists, which may be down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::iter;
use ringmq_client::Broker;
use ringmq_cluster::catalog::{ClusterCatalog, TopicMap};
use ringmq_records::name;

use crate::nodes::{AT_ONCE, Node, leaders_among};
use crate::{Admin, Error, Result};

/// How long the other copies of a catalog are waited for, once one has come.
const LATER_COPIES_TIMEOUT: Duration = Duration::from_secs(1);

/// Which topics of the catalog are needed.
#[derive(Clone, Copy)]
pub(crate) enum Topics<'a> {
    None,
    One(&'a str),
    All,
}

/// A broker group of which no replica is in the routes.
#[derive(Clone, Debug)]
pub(crate) struct Absent {
    pub cluster: String,
    pub name: String,
    pub addresses: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Census {
    /// By name, each master before its slaves.
    pub nodes: Vec<Node>,
    /// By cluster name. RocketMQ and older releases keep none.
    pub catalogs: BTreeMap<String, ClusterCatalog>,
    pub absent: Vec<Absent>,
}

impl Absent {
    pub(crate) fn warning(&self) -> String {
        let name = &self.name;
        format!(
            "{name} is down, and is left out; start it, or if it is gone for good, `ringmq cluster forget {name}`"
        )
    }

    /// Whether a list of brokers, clusters and addresses takes it in. An empty one does.
    pub(crate) fn is_among(&self, names: &[String]) -> bool {
        let mut own = [&self.name, &self.cluster].into_iter().chain(&self.addresses);
        names.is_empty() || own.any(|it| names.contains(it))
    }
}

fn absent_from<'a>(
    nodes: &'a [Node],
    cluster: &'a str,
    catalog: &'a ClusterCatalog,
) -> impl Iterator<Item = Absent> + 'a {
    let routed = BTreeSet::from_iter(nodes.iter().map(|node| &node.name));
    catalog.groups.iter().filter(move |(name, _)| !routed.contains(name)).map(|(name, group)| {
        let addresses = group.nodes.iter().map(|node| node.address.clone()).collect();
        Absent { cluster: cluster.into(), name: name.clone(), addresses }
    })
}

impl Census {
    pub(crate) fn leaders(&self) -> Vec<Node> {
        leaders_among(self.nodes.clone())
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.absent.iter().map(Absent::warning).collect()
    }

    pub(crate) fn map_of(&self, cluster: &str, topic: &str) -> Option<&TopicMap> {
        self.catalogs.get(cluster)?.topics.get(topic)
    }

    pub(crate) fn holds(&self, absent: &Absent, topic: &str) -> bool {
        let map = self.map_of(&absent.cluster, topic);
        map.and_then(|map| map.placements.get(&absent.name)?.shape()).is_some()
    }

    /// The topic's partitions, if the cluster serves Kafka's clients.
    pub(crate) fn partitions(&self, cluster: &str, topic: &str) -> Option<&TopicMap> {
        self.map_of(cluster, topic).filter(|_| self.serves_kafka(cluster))
    }

    /// The partition number of each of a broker's queues, in their order.
    pub(crate) fn partition_numbers(&self, node: &Node, topic: &str) -> Vec<u32> {
        let all = self.partitions(&node.cluster, topic).into_iter().flat_map(TopicMap::partitions);
        let own = (0..).zip(all).filter(|(_, (broker, _))| *broker == node.name);
        let by_queue = BTreeMap::from_iter(own.map(|(number, (_, queue))| (queue, number)));
        by_queue.into_values().collect()
    }

    pub(crate) fn serves_kafka(&self, cluster: &str) -> bool {
        self.catalogs.get(cluster).is_some_and(|it| it.groups.values().any(|it| it.serves_kafka()))
    }

    /// How many partitions of each topic Kafka's clients can reach on a broker.
    pub(crate) fn partitions_on(&self, node: &Node) -> Vec<(&str, u32)> {
        let catalog = self.catalogs.get(&node.cluster);
        let catalog =
            catalog.filter(|it| it.groups.get(&node.name).is_some_and(|it| it.serves_kafka()));
        let topics = catalog.into_iter().flat_map(|it| &it.topics);
        let counts = topics.map(|(topic, map)| (topic.as_str(), map.partitions_on(&node.name)));
        counts.filter(|(_, count)| *count > 0).collect()
    }
}

impl Admin {
    /// A warning for each broker that is known to have the topic and to be down.
    pub async fn down_with(&self, topic: &str) -> Vec<String> {
        self.census(Topics::One(topic)).await.unwrap_or_default().warnings()
    }

    /// With one topic, only the absent groups that may have it count.
    pub(crate) async fn census(&self, topics: Topics<'_>) -> Result<Census> {
        Ok(self.census_of(self.nodes().await?, topics).await)
    }

    pub(crate) async fn census_of(&self, nodes: Vec<Node>, topics: Topics<'_>) -> Census {
        let mut census = Census { nodes, ..Census::default() };
        for cluster in BTreeSet::from_iter(census.nodes.iter().map(|node| &node.cluster)) {
            if let Some(catalog) = self.catalog_of(&census.nodes, cluster, topics).await {
                census.absent.extend(absent_from(&census.nodes, cluster, &catalog));
                census.catalogs.insert(cluster.clone(), catalog);
            }
        }
        // The catalog does not say where retry topics are.
        if let Topics::One(topic) = topics
            && !name::is_retry_topic(topic)
        {
            let all = std::mem::take(&mut census.absent);
            census.absent = all.into_iter().filter(|it| census.holds(it, topic)).collect();
        }
        census
    }

    /// What each leader says, and a warning for each that does not, unless none does.
    pub(crate) async fn ask_leaders<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        question: impl Fn(Broker) -> F,
    ) -> Result<(Vec<(Node, T)>, Vec<String>)> {
        let census = self.census(Topics::None).await?;
        let (nodes, mut parts, mut missing) = (census.leaders(), Vec::new(), Vec::new());
        for (node, answer) in nodes.iter().zip(self.ask_each(&nodes, question).await) {
            match answer {
                Ok(answer) => parts.push((node.clone(), answer)),
                Err(why) => missing.push((node, Error::from(why))),
            }
        }
        if let Some((_, why)) = missing.pop_if(|_| parts.is_empty()) {
            return Err(why);
        }
        let silent = missing.iter().map(|(node, why)| node.left_out(why));
        Ok((parts, silent.chain(census.warnings()).collect()))
    }

    /// The first copy that comes, so that a broker which hangs costs no time. If that one misses
    /// a group, which may have been forgotten since, the newest.
    async fn catalog_of(
        &self,
        nodes: &[Node],
        cluster: &str,
        topics: Topics<'_>,
    ) -> Option<ClusterCatalog> {
        let mut asked = Vec::new();
        for node in leaders_among(nodes.to_vec()).into_iter().filter(|it| it.cluster == cluster) {
            asked.push(self.copy_at(node.address, Topics::None));
        }
        let mut copies = iter(asked).buffer_unordered(AT_ONCE).filter_map(std::future::ready);
        let (mut address, mut newest) = copies.next().await?;
        let version = |catalog: &ClusterCatalog| catalog.head.as_ref().map(|head| head.version);
        if absent_from(nodes, cluster, &newest).next().is_some() {
            let compare = async {
                while let Some(copy) = copies.next().await {
                    if version(&copy.1) > version(&newest) {
                        (address, newest) = copy;
                    }
                }
            };
            let _ = tokio::time::timeout(LATER_COPIES_TIMEOUT, compare).await;
        }
        if matches!(topics, Topics::None) {
            return Some(newest);
        }
        // The coordinator's copy is the first to have a new topic.
        let coordinator = newest.head.as_ref().map(|head| &head.coordinator);
        let at_source = nodes.iter().find(|it| Some(&it.name) == coordinator && it.is_master());
        if let Some(node) = at_source.filter(|it| it.address != address) {
            let copy = self.copy_at(node.address.clone(), topics);
            if let Ok(Some((_, catalog))) = tokio::time::timeout(LATER_COPIES_TIMEOUT, copy).await {
                return Some(catalog);
            }
        }
        self.copy_at(address, topics).await.map(|(_, catalog)| catalog)
    }

    async fn copy_at(
        &self,
        address: String,
        topics: Topics<'_>,
    ) -> Option<(String, ClusterCatalog)> {
        let topic = match topics {
            Topics::None => Some(""),
            Topics::One(topic) => Some(topic),
            Topics::All => None,
        };
        let ask = |broker: Broker| async move { broker.cluster_catalog(topic).await };
        let (catalog, _) = self.ask(&address, ask).await.ok()?;
        catalog.head.is_some().then_some((address, catalog))
    }
}
