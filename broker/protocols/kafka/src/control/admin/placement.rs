//! Which broker groups get a topic's new partitions.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidReplicationFactor};
use kafka_protocol::messages::BrokerId;
use ringmq_cluster::catalog::TopicMap;
use ringmq_config::KafkaNetwork;
use ringmq_control::cluster_view::{ClusterView, GroupView};

use crate::refusal::Refusal;

fn serves_kafka(group: &GroupView) -> bool {
    KafkaNetwork::ALL.into_iter().any(|network| group.leader_on(network).is_some())
}

/// The group of each of `count` new partitions, among those with at least so many `replicas`. Each
/// goes to the group that has the fewest of the topic's, and groups that have alike take turns.
pub(super) fn spread(
    view: &ClusterView,
    map: &TopicMap,
    count: usize,
    replicas: usize,
) -> Result<Vec<String>, Refusal> {
    let open = view.members.groups.iter().filter(|it| serves_kafka(it) && !it.is_drained);
    let large = open.clone().filter(|it| it.nodes.len() >= replicas);
    let mut groups = Vec::from_iter(large.map(|it| (&it.name, map.partitions_on(&it.name))));
    if groups.is_empty() {
        let why = match open.map(|it| it.nodes.len()).max() {
            Some(most) => format!(
                "the replication factor cannot be {replicas}, as a partition is copied within one \
                 broker group and the largest has {most} replicas; ask for fewer, or add replicas"
            ),
            None => "no broker group can take a partition: each is down, drained, or without \
                     kafkaListenPort"
                .into(),
        };
        return Err(Refusal::new(InvalidReplicationFactor, why));
    }
    let turn = view.topic_count() % groups.len();
    groups.rotate_left(turn);
    let next = || {
        let least = groups.iter_mut().min_by_key(|it| it.1)?;
        least.1 += 1;
        Some(least.0.clone())
    };
    Ok(std::iter::from_fn(next).take(count).collect())
}

/// The group that has all of these nodes. Its other replicas copy the partition too.
pub(super) fn assigned(view: &ClusterView, nodes: &[BrokerId]) -> Result<String, Refusal> {
    let has = |group: &GroupView, id: &BrokerId| group.nodes.iter().any(|node| node.id == id.0);
    let group = view.members.groups.iter().find(|group| nodes.iter().all(|id| has(group, id)));
    let why = match group {
        _ if nodes.is_empty() || BTreeSet::from_iter(nodes).len() < nodes.len() => {
            "a partition's assignment must name one or more brokers, each once".into()
        }
        Some(group) if serves_kafka(group) => return Ok(group.name.clone()),
        Some(group) => {
            format!("the broker group {} is down, or without kafkaListenPort", group.name)
        }
        None => "a partition's assignment must name brokers of one broker group; leave it out, or \
                 see `ringmq cluster status`"
            .to_owned(),
    };
    Err(Refusal::new(InvalidReplicaAssignment, why))
}

/// The replicas of the smallest of these groups.
pub(super) fn replication_factor<'a>(
    view: &ClusterView,
    groups: impl IntoIterator<Item = &'a String>,
) -> usize {
    groups
        .into_iter()
        .filter_map(|name| view.group(name))
        .map(|it| it.nodes.len())
        .min()
        .unwrap_or(1)
}
