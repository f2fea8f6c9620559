//! DescribeLogDirs and DescribeProducers: what this broker has of each partition.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{NotLeaderOrFollower, UnknownTopicOrPartition};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{
    DescribeLogDirsRequest, DescribeLogDirsResponse, DescribeProducersRequest,
    DescribeProducersResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_control::Control;
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_engine::LogCommand;
use ringmq_store::ActiveProducer;

use super::{code_and_text, distinct, find_topic, rights, text, topic_name};
use crate::control::Asker;
use crate::refusal::Refusal;

/// For one partition.
const MAX_PRODUCERS: usize = 10_000;

pub(in crate::control) async fn describe_log_dirs(
    control: &Control,
    asker: &Asker,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    if let Err(refusal) = rights::demand_on_cluster(control, asker, Actions::GET) {
        return DescribeLogDirsResponse::default().with_error_code(refusal.code());
    }
    let mut asked = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        asked.entry(&topic.topic).or_default().extend(&topic.partitions);
    }
    let (view, disks) = (control.shared.cluster.load_full(), control.retention.disks_of_logs());
    let mut results = Vec::from_iter(control.retention.disks().into_iter().map(|disk| {
        DescribeLogDirsResult::default()
            .with_total_bytes((disk.used_bytes + disk.free_bytes) as i64)
            .with_usable_bytes(disk.free_bytes as i64)
            .with_log_dir(text(disk.path))
    }));
    for topic in view.topics().filter(|it| asker.who.sees(Kind::Topic, &it.name)) {
        let is_asked = |number: &i32| {
            request.topics.is_none()
                || asked.get(&*topic.name).is_some_and(|it| it.contains(number))
        };
        let mut by_disk = BTreeMap::<usize, Vec<_>>::new();
        for number in (0..topic.partition_count() as i32).filter(is_asked) {
            if let Some(queue) = topic.local_queue(number)
                && let Some(&disk) = disks.get(&queue.log)
                && let Ok(bytes) = control.queues.estimate_bytes(queue).await
            {
                let partition = DescribeLogDirsPartition::default().with_partition_index(number);
                by_disk.entry(disk).or_default().push(partition.with_partition_size(bytes as i64));
            }
        }
        for (disk, partitions) in by_disk {
            let listed = DescribeLogDirsTopic::default().with_name(topic_name(&*topic.name));
            results[disk].topics.push(listed.with_partitions(partitions));
        }
    }
    DescribeLogDirsResponse::default().with_results(results)
}

async fn producers(
    control: &Control,
    topic: &ClusterTopic,
    number: i32,
) -> Result<Vec<ActiveProducer>, Refusal> {
    let queue = topic.local_queue(number).ok_or_else(|| match topic.locate(number) {
        Some((broker, _)) => Refusal::new(NotLeaderOrFollower, format!("it is on {broker}")),
        None => Refusal::new(UnknownTopicOrPartition, "the topic has no such partition"),
    })?;
    let command = |reply| LogCommand::Producers { queue: queue.id, limit: MAX_PRODUCERS, reply };
    Ok(control.shared.ask(queue.log, command).await?)
}

pub(in crate::control) async fn describe_producers(
    control: &Control,
    asker: &Asker,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let state = |producer: ActiveProducer| {
        ProducerState::default()
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch.into())
            .with_last_sequence(producer.last_sequence)
            .with_last_timestamp(producer.last_timestamp)
            .with_current_txn_start_offset(producer.open_from.map_or(-1, |first| first.0 as i64))
            .with_coordinator_epoch(-1)
    };
    let mut topics = Vec::new();
    for (asked, _) in distinct(request.topics, |it| it.name.clone()) {
        let (stored, mut partitions) = (asker.stored(&asked.name), Vec::new());
        let topic = match asker.demand(Actions::SUB | Actions::GET, Kind::Topic, &stored) {
            Ok(()) => find_topic(control, &stored).await,
            Err(refusal) => Err(refusal),
        };
        for number in BTreeSet::from_iter(asked.partition_indexes) {
            let found = match &topic {
                Ok(topic) => producers(control, topic, number).await,
                // Its text would be repeated for every partition.
                Err(refusal) => Err(Refusal::new(refusal.error, "")),
            };
            let (code, message) = code_and_text(&found);
            partitions.push(
                PartitionResponse::default()
                    .with_partition_index(number)
                    .with_error_code(code)
                    .with_error_message(message.filter(|it| !it.is_empty()))
                    .with_active_producers(found.into_iter().flatten().map(state).collect()),
            );
        }
        topics.push(TopicResponse::default().with_name(asked.name).with_partitions(partitions));
    }
    DescribeProducersResponse::default().with_topics(topics)
}
