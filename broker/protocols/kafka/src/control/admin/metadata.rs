//! Metadata and DescribeTopicPartitions: the partitions of topics, and who leads each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, MetadataRequest,
    MetadataResponse,
};
use ringmq_access::Kind;
use ringmq_control::Control;
use ringmq_control::cluster_view::{ClusterTopic, ClusterView, GroupView, NodeView};
use ringmq_records::name;
use tokio::time::{Instant, timeout_at};

use super::{cluster, create, find_topic, is_local, rights, text, topic_name};
use crate::control::Asker;

/// How long one request waits for the topics that it creates. The client asks again for the rest.
const CREATE_TIMEOUT: Duration = Duration::from_secs(2);
/// Kafka's default for the partitions in one page.
const MAX_PAGE_PARTITIONS: usize = 2000;

/// What the partitions of each broker group have in common, for one client.
struct Leaders<'a>(BTreeMap<&'a str, MetadataResponsePartition>);

impl<'a> Leaders<'a> {
    fn new(view: &'a ClusterView, asker: &Asker) -> Self {
        Self(view.members.groups.iter().map(|it| (&*it.name, Self::of_group(it, asker))).collect())
    }

    fn of_group(group: &GroupView, asker: &Asker) -> MetadataResponsePartition {
        let mut nodes = Vec::from_iter(&group.nodes);
        // Tools take the first replica for the one that should lead.
        nodes.sort_by_key(|node| Some(node.id) != group.leader);
        let ids = |is_wanted: &dyn Fn(&NodeView) -> bool| {
            Vec::from_iter(nodes.iter().filter(|it| is_wanted(it)).map(|it| BrokerId(it.id)))
        };
        let (leader, error) = match group.leader_on(asker.network) {
            Some((id, _)) => (id, 0),
            None if group.leader.is_some() && asker.head.version >= 6 => {
                (-1, ListenerNotFound.code())
            }
            None => (-1, LeaderNotAvailable.code()),
        };
        MetadataResponsePartition::default()
            .with_error_code(error)
            .with_leader_id(leader.into())
            .with_leader_epoch(group.epoch.map_or(-1, |epoch| epoch as i32))
            .with_replica_nodes(ids(&|_| true))
            .with_isr_nodes(ids(&|node| node.is_in_sync))
            .with_offline_replicas(ids(&|node| node.endpoint(asker.network).is_none()))
    }

    fn partitions(
        &self,
        topic: &ClusterTopic,
        from: usize,
    ) -> impl Iterator<Item = MetadataResponsePartition> {
        topic.map.partitions().zip(0..).skip(from).map(|((broker, queue), number)| {
            let mut partition = self.0.get(broker).cloned().unwrap_or_default();
            // Its queue is yet to be made, or has been deleted on that group alone.
            if !self.0.contains_key(broker) || !topic.map.placements[broker].has_queue(queue) {
                (partition.error_code, partition.leader_id) =
                    (LeaderNotAvailable.code(), BrokerId(-1));
                (partition.leader_epoch, partition.isr_nodes) = (-1, Vec::new());
            }
            partition.with_partition_index(number)
        })
    }
}

/// The topics that the user sees, by the names that it knows.
fn visible<'a>(view: &'a ClusterView, asker: &Asker) -> BTreeMap<String, &'a ClusterTopic> {
    let seen = view.topics().filter(|it| asker.who.sees(Kind::Topic, &it.name));
    seen.filter_map(|it| Some((asker.shown(&it.name)?.into_owned(), &**it))).collect()
}

/// Makes sure that the view has the topic, or says why it has not.
async fn provide(
    control: &Control,
    asker: &Asker,
    shown: &str,
    create_until: Option<Instant>,
) -> Result<(), ResponseError> {
    let stored = asker.stored(shown);
    rights::demand_sight(asker, &stored).map_err(|it| it.error)?;
    if find_topic(control, &stored).await.is_ok() {
        return Ok(());
    }
    super::check_name(shown, &stored).map_err(|it| it.error)?;
    // It gets its partition numbers once the coordinating group is back.
    if is_local(control, &stored) {
        return Err(LeaderNotAvailable);
    }
    let view = control.shared.cluster.load_full();
    let can_create = view.group(&view.members.coordinator).is_some_and(|it| it.leader.is_some())
        && !create::is_reserved(control, shown, &stored)
        && !name::is_dlq_topic(&stored);
    let until = create_until.filter(|&until| can_create && Instant::now() < until);
    let created = timeout_at(
        until.ok_or(UnknownTopicOrPartition)?,
        create::on_first_use(control, asker, shown),
    );
    match created.await {
        Ok(Err(refusal)) if refusal.error != BrokerNotAvailable => Err(refusal.error),
        _ => Ok(()),
    }
}

pub(in crate::control) async fn serve(
    control: &Control,
    asker: &Asker,
    request: MetadataRequest,
) -> MetadataResponse {
    let asked = request.topics.filter(|topics| asker.head.version > 0 || !topics.is_empty());
    let may_create =
        request.allow_auto_topic_creation && control.shared.config.auto_create_topic_enable;
    let (create_until, mut checked) =
        (may_create.then(|| Instant::now() + CREATE_TIMEOUT), Vec::new());
    let mut seen = BTreeSet::new();
    for topic in asked.iter().flatten().filter(|it| seen.insert((&it.name, it.topic_id))) {
        let outcome = match &topic.name {
            Some(name) if topic.topic_id.is_nil() => {
                provide(control, asker, name, create_until).await
            }
            _ => Ok(()),
        };
        checked.push((topic, outcome));
    }
    if asked.is_none() {
        control.cluster.settle().await;
    }

    let view = control.shared.cluster.load_full();
    let leaders = Leaders::new(&view, asker);
    let describe = |shown: String, topic: &ClusterTopic| {
        let mut described = MetadataResponseTopic::default()
            .with_name(Some(topic_name(shown)))
            .with_topic_id(topic.map.id)
            .with_is_internal(name::is_dlq_topic(&topic.name))
            .with_partitions(leaders.partitions(topic, 0).collect());
        if request.include_topic_authorized_operations {
            described.topic_authorized_operations = rights::on_topic(&asker.who, &topic.name);
        }
        described
    };
    let answer =
        |(asked, outcome): (&MetadataRequestTopic, Result<(), ResponseError>)| match outcome
            .and_then(|()| look_up(&view, asker, asked))
        {
            Ok((shown, topic)) => describe(shown, topic),
            Err(error) => {
                let has_name = asked.topic_id.is_nil() || asker.head.version < 12;
                MetadataResponseTopic::default()
                    .with_error_code(error.code())
                    .with_name(has_name.then(|| asked.name.clone().unwrap_or_default()))
                    .with_topic_id(asked.topic_id)
            }
        };
    let topics = match asked {
        Some(_) => checked.into_iter().map(answer).collect(),
        None => visible(&view, asker).into_iter().map(|(shown, it)| describe(shown, it)).collect(),
    };
    let brokers = cluster::brokers(&view, asker).map(|(id, at)| {
        MetadataResponseBroker::default()
            .with_node_id(id)
            .with_host(text(&at.host))
            .with_port(at.port.into())
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(cluster::id(&view)))
        .with_controller_id(cluster::controller(&view, asker))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = rights::on_cluster(control, &asker.who);
    }
    response
}

fn look_up<'a>(
    view: &'a ClusterView,
    asker: &Asker,
    asked: &MetadataRequestTopic,
) -> Result<(String, &'a ClusterTopic), ResponseError> {
    match &asked.name {
        Some(shown) if asked.topic_id.is_nil() => Ok((
            shown.to_string(),
            view.topic(&asker.stored(shown)).ok_or(UnknownTopicOrPartition)?,
        )),
        _ if asker.head.version < 12 => Err(InvalidRequest),
        _ => {
            let topic = view.topic_by_id(asked.topic_id.as_u128()).ok_or(UnknownTopicId)?;
            let shown = asker.shown(&topic.name).ok_or(UnknownTopicId)?;
            rights::demand_sight(asker, &topic.name).map_err(|it| it.error)?;
            Ok((shown.into_owned(), topic))
        }
    }
}

/// Gives the topics in the order of their names, a page at a time.
pub(in crate::control) async fn describe_partitions(
    control: &Control,
    asker: &Asker,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    control.cluster.settle().await;
    let view = control.shared.cluster.load_full();
    let mut names = BTreeSet::from_iter(request.topics.iter().map(|it| it.name.to_string()));
    let cursor = request.cursor.unwrap_or_default();
    if names.is_empty() {
        let seen = view.topics().filter(|it| asker.who.sees(Kind::Topic, &it.name));
        let shown = seen.filter_map(|it| asker.shown(&it.name));
        let mut later = Vec::from_iter(shown.filter(|it| &**it >= cursor.topic_name.as_str()));
        // A page has no more topics than partitions, and its cursor names the next.
        let most = MAX_PAGE_PARTITIONS + 2;
        if later.len() > most {
            later.select_nth_unstable(most);
        }
        names = later.into_iter().take(most).map(String::from).collect();
    }
    let (leaders, mut response) =
        (Leaders::new(&view, asker), DescribeTopicPartitionsResponse::default());
    let mut room = usize::try_from(request.response_partition_limit)
        .unwrap_or(0)
        .clamp(1, MAX_PAGE_PARTITIONS);
    for shown in names.split_off(cursor.topic_name.as_str()) {
        let from =
            if shown == **cursor.topic_name { cursor.partition_index.max(0) as usize } else { 0 };
        let next = |from: usize| {
            Some(
                Cursor::default()
                    .with_topic_name(topic_name(&shown))
                    .with_partition_index(from as i32),
            )
        };
        if room == 0 {
            return response.with_next_cursor(next(0));
        }
        let described =
            DescribeTopicPartitionsResponseTopic::default().with_name(Some(topic_name(&shown)));
        let found = provide(control, asker, &shown, None).await;
        let found =
            found.and_then(|()| view.topic(&asker.stored(&shown)).ok_or(UnknownTopicOrPartition));
        let topic = match found {
            Ok(topic) => topic,
            Err(error) => {
                response.topics.push(described.with_error_code(error.code()));
                continue;
            }
        };
        let partitions = Vec::from_iter(leaders.partitions(topic, from).take(room).map(in_page));
        let end = from + partitions.len();
        room -= partitions.len();
        response.topics.push(
            described
                .with_topic_id(topic.map.id)
                .with_is_internal(name::is_dlq_topic(&topic.name))
                .with_topic_authorized_operations(rights::on_topic(&asker.who, &topic.name))
                .with_partitions(partitions),
        );
        if end < topic.partition_count() {
            return response.with_next_cursor(next(end));
        }
    }
    response
}

/// Here a partition without a leader is no error.
fn in_page(partition: MetadataResponsePartition) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(partition.partition_index)
        .with_leader_id(partition.leader_id)
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(partition.replica_nodes)
        .with_isr_nodes(partition.isr_nodes)
        .with_offline_replicas(partition.offline_replicas)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
