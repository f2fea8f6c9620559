//! CreateTopics and CreatePartitions, and creating a topic on first use.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_cluster::catalog::TopicMap;
use ringmq_control::Control;
use ringmq_control::catalog::is_in_cluster_catalog;
use ringmq_control::cluster::AttributeChanges;
use ringmq_control::cluster_view::ClusterView;
use ringmq_records::{Excerpt, name};

use super::configs::TopicConfigs;
use super::{
    Deadline, check_name, code_and_text, distinct, find_topic, placement, refusal_of, text,
};
use crate::control::Asker;
use crate::refusal::Refusal;

/// Kafka's limit on the new partitions of one request.
const MAX_NEW_PARTITIONS: usize = 10_000;
/// Tools take these for Kafka's own, and would be misled by an empty topic of that name.
const KAFKAS_OWN: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__cluster_metadata"];

/// A topic that is about to be created.
struct Plan {
    /// The group of each partition.
    brokers: Vec<String>,
    attributes: AttributeChanges,
}

fn refuse<T>(error: ResponseError, why: impl std::fmt::Display) -> Result<T, Refusal> {
    Err(Refusal::new(error, why))
}

fn exists(stored: &str) -> Refusal {
    Refusal::new(TopicAlreadyExists, format!("the topic {} already exists", Excerpt::of(stored)))
}

pub(super) fn is_reserved(control: &Control, shown: &str, stored: &str) -> bool {
    KAFKAS_OWN.contains(&shown) || !is_in_cluster_catalog(stored, &control.shared.config)
}

/// RocketMQ's clients must be able to tell any two topics apart, whichever groups have them.
fn check_alias(view: &ClusterView, stored: &str) -> Result<(), Refusal> {
    let alias = name::alias(stored);
    let other = match name::may_be_alias(stored) {
        true => view.topics().find(|it| name::alias(&it.name) == alias),
        false => view.topic(&alias),
    };
    other.filter(|other| *other.name != *stored).map_or(Ok(()), |other| {
        let why = format!(
            "{stored} collides with the topic {}, since RocketMQ's clients would know both as \
             {alias}; use that topic, or choose another name",
            other.name
        );
        refuse(InvalidTopicException, why)
    })
}

/// Takes `count` from what is left of a request's new partitions.
fn charge(room: &mut usize, count: usize) -> Result<(), Refusal> {
    let why =
        || format!("a request may make {MAX_NEW_PARTITIONS} partitions; add the rest with another");
    *room = room.checked_sub(count).ok_or_else(|| Refusal::new(PolicyViolation, why()))?;
    Ok(())
}

fn place(
    control: &Control,
    view: &ClusterView,
    topic: &CreatableTopic,
    room: &mut usize,
) -> Result<Vec<String>, Refusal> {
    let (partitions, replicas) = (topic.num_partitions, topic.replication_factor);
    if !topic.assignments.is_empty() {
        if partitions != -1 || replicas != -1 {
            let why = "with an assignment, the partitions and the replication factor must be -1";
            return refuse(InvalidRequest, why);
        }
        let mut assignments = Vec::from_iter(&topic.assignments);
        assignments.sort_by_key(|it| it.partition_index);
        if !assignments.iter().zip(0..).all(|(it, number)| it.partition_index == number) {
            return refuse(
                InvalidReplicaAssignment,
                "an assignment must number its partitions from 0, each once",
            );
        }
        if assignments.iter().any(|it| it.broker_ids.len() != assignments[0].broker_ids.len()) {
            return refuse(
                InvalidReplicaAssignment,
                "an assignment must give each partition as many replicas",
            );
        }
        charge(room, assignments.len())?;
        return assignments.iter().map(|it| placement::assigned(view, &it.broker_ids)).collect();
    }
    if replicas == 0 || replicas < -1 {
        return refuse(
            InvalidReplicationFactor,
            "the replication factor must be above 0, or -1 for the default",
        );
    }
    let count = match partitions {
        -1 => control.shared.live().default_topic_queue_nums as usize,
        1.. => partitions as usize,
        _ => {
            return refuse(
                InvalidPartitions,
                "the partitions must be above 0, or -1 for the default",
            );
        }
    };
    charge(room, count)?;
    placement::spread(view, &TopicMap::default(), count, replicas.max(1) as usize)
}

async fn create(
    control: &Control,
    stored: &str,
    topic: &CreatableTopic,
    room: &mut usize,
    is_trial: bool,
) -> Result<Plan, Refusal> {
    check_name(&topic.name, stored)?;
    if is_reserved(control, &topic.name, stored) {
        return refuse(
            InvalidTopicException,
            format!("{stored} is a name of the broker's own; choose another"),
        );
    }
    if find_topic(control, stored).await.is_ok() {
        return Err(exists(stored));
    }
    // The check may look at every topic, and one request may ask for it many times.
    tokio::task::yield_now().await;
    let view = control.shared.cluster.load_full();
    check_alias(&view, stored)?;
    let brokers = place(control, &view, topic, room)?;
    let set = topic.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref()));
    let attributes = TopicConfigs::of_new(control, stored, &brokers).plan_replacement(set)?;
    let invalid = if topic.configs.is_empty() { InvalidTopicException } else { InvalidConfig };
    let created =
        control.cluster.create_topic(stored, brokers.clone(), attributes.clone(), is_trial);
    match created.await.map_err(|error| refusal_of(error, invalid))? {
        true => Ok(Plan { brokers, attributes }),
        false => Err(exists(stored)),
    }
}

/// With the default partitions, for a Metadata request.
pub(super) async fn on_first_use(
    control: &Control,
    asker: &Asker,
    shown: &str,
) -> Result<(), Refusal> {
    let stored = asker.stored(shown);
    // As with RocketMQ's clients, whoever may send to a topic may create it that way.
    asker.demand(Actions::CREATE | Actions::PUB, Kind::Topic, &stored)?;
    let topic = CreatableTopic::default()
        .with_name(super::topic_name(shown))
        .with_num_partitions(-1)
        .with_replication_factor(-1);
    match create(control, &stored, &topic, &mut { usize::MAX }, false).await {
        Ok(_) => asker.record_change(Kind::Topic, &stored, "created on first use", None),
        Err(refusal) if refusal.error == TopicAlreadyExists => {}
        Err(refusal) => return Err(refusal),
    }
    Ok(())
}

pub(in crate::control) async fn topics(
    control: &Control,
    asker: &Asker,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let (mut results, mut room) = (Vec::new(), MAX_NEW_PARTITIONS);
    let deadline = Deadline::after(request.timeout_ms);
    for (topic, is_single) in distinct(request.topics, |it| it.name.clone()) {
        let stored = asker.stored(&topic.name);
        let outcome = async {
            is_single.and(deadline.check())?;
            asker.demand(Actions::CREATE, Kind::Topic, &stored)?;
            let outcome = create(control, &stored, &topic, &mut room, request.validate_only).await;
            if !request.validate_only {
                let configs =
                    topic.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref()));
                let detail = format!(
                    "partitions={} {}",
                    topic.num_partitions,
                    super::configs::listed(configs)
                );
                asker.record_change(Kind::Topic, &stored, &detail, outcome.as_ref().err());
            }
            outcome
        };
        let outcome = outcome.await;
        let (code, message) = code_and_text(&outcome);
        let mut result =
            CreatableTopicResult::default().with_error_code(code).with_error_message(message);
        if let Ok(plan) = &outcome
            && asker.head.version >= 5
        {
            describe(control, &stored, plan, &mut result);
        }
        results.push(result.with_name(topic.name.clone()));
    }
    CreateTopicsResponse::default().with_topics(results)
}

fn describe(control: &Control, stored: &str, plan: &Plan, result: &mut CreatableTopicResult) {
    let view = control.shared.cluster.load_full();
    let replicas = placement::replication_factor(&view, &plan.brokers);
    let configs = TopicConfigs::of_new(control, stored, &plan.brokers).with(&plan.attributes).all();
    let configs = configs.into_iter().map(|it| {
        CreatableTopicConfigs::default()
            .with_name(text(it.name))
            .with_config_source(it.source)
            .with_read_only(it.is_read_only)
            .with_value(Some(text(it.value)))
    });
    result.topic_id = view.topic(stored).map(|it| it.map.id).unwrap_or_default();
    (result.num_partitions, result.replication_factor) =
        (plan.brokers.len() as i32, replicas as i16);
    result.configs = Some(configs.collect());
}

async fn extend(
    control: &Control,
    stored: &str,
    asked: &CreatePartitionsTopic,
    room: &mut usize,
    is_trial: bool,
) -> Result<(), Refusal> {
    let (topic, view) = (find_topic(control, stored).await?, control.shared.cluster.load_full());
    let has = topic.partition_count();
    let Some(added @ 1..) = usize::try_from(asked.count).ok().and_then(|it| it.checked_sub(has))
    else {
        return refuse(
            InvalidPartitions,
            format!("the topic has {has} partitions already; ask for more"),
        );
    };
    charge(room, added)?;
    let brokers = match &asked.assignments {
        Some(assignments) if assignments.len() != added => {
            return refuse(
                InvalidReplicaAssignment,
                format!("the assignment must be for the {added} new partitions"),
            );
        }
        Some(assignments) => {
            assignments.iter().map(|it| placement::assigned(&view, &it.broker_ids)).collect()
        }
        None => {
            let replicas = placement::replication_factor(&view, topic.map.placements.keys());
            placement::spread(&view, &topic.map, added, replicas)
        }
    };
    let extended = control.cluster.add_partitions(stored, &topic.map, brokers?, is_trial);
    match extended.await.map_err(|error| refusal_of(error, InvalidPartitions))? {
        true => Ok(()),
        false => {
            refuse(InvalidPartitions, "the topic has changed meanwhile; describe it, and ask again")
        }
    }
}

pub(in crate::control) async fn partitions(
    control: &Control,
    asker: &Asker,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let (mut results, mut room) = (Vec::new(), MAX_NEW_PARTITIONS);
    let deadline = Deadline::after(request.timeout_ms);
    for (topic, is_single) in distinct(request.topics, |it| it.name.clone()) {
        let stored = asker.stored(&topic.name);
        let outcome = async {
            is_single.and(deadline.check())?;
            asker.demand(Actions::CREATE, Kind::Topic, &stored)?;
            let outcome = extend(control, &stored, &topic, &mut room, request.validate_only).await;
            if !request.validate_only {
                let detail = format!("partitions={}", topic.count);
                asker.record_change(Kind::Topic, &stored, &detail, outcome.as_ref().err());
            }
            outcome
        };
        let (code, message) = code_and_text(&outcome.await);
        let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        results.push(result.with_error_code(code).with_error_message(message));
    }
    CreatePartitionsResponse::default().with_results(results)
}
