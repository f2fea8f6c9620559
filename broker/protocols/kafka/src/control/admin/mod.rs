//! Requests about the cluster, its topics and their configs. Any broker serves all of them.

pub(super) mod cluster;
pub(super) mod configs;
pub(super) mod create;
pub(super) mod delete;
pub(super) mod metadata;
pub(super) mod partitions;
mod placement;
mod rights;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use ringmq_control::Control;
use ringmq_control::catalog::is_in_cluster_catalog;
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::Excerpt;

use crate::refusal::Refusal;
use ringmq_records::name;

/// How long a broker that has just started holds a request, until it knows the cluster.
const READY_TIMEOUT: Duration = Duration::from_secs(6);

/// An error is why the connection must be closed, which sends the client to another broker.
pub(super) async fn until_ready(control: &Control) -> Result<(), String> {
    control.cluster.until_ready(READY_TIMEOUT).await;
    control.shared.cluster.load().members.own_node.map(drop).ok_or_else(|| {
        "this broker is not in the cluster catalog yet; start its master and the coordinating \
         broker, and upgrade both"
            .into()
    })
}

/// When a request stops taking on its topics, so that none is changed long after its client has left.
#[derive(Clone, Copy)]
struct Deadline(Instant);

impl Deadline {
    /// Some clients send no timeout, and mean that they will not wait for the outcome.
    const LEAST: Duration = Duration::from_secs(5);

    fn after(timeout_millis: i32) -> Self {
        Self(Instant::now() + Self::LEAST.max(Duration::from_millis(timeout_millis.max(0) as u64)))
    }

    fn check(self) -> Result<(), Refusal> {
        let why = "the request's time was up before this topic's turn; ask again";
        if Instant::now() < self.0 {
            Ok(())
        } else {
            Err(Refusal::new(ResponseError::RequestTimedOut, why))
        }
    }
}

fn check_name(shown: &str, stored: &str) -> Result<(), Refusal> {
    let checked = name::check_topic(shown).and_then(|()| name::check_topic(stored));
    checked.map_err(|why| Refusal::new(ResponseError::InvalidTopicException, why))
}

fn text(text: impl Into<String>) -> StrBytes {
    text.into().into()
}

fn topic_name(name: impl Into<String>) -> TopicName {
    TopicName(text(name))
}

/// The error code and the message of a response.
fn code_and_text<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code(), refusal.text()))
}

fn unknown_topic(stored: &str) -> Refusal {
    let why = format!("there is no topic {}", Excerpt::of(stored));
    Refusal::new(ResponseError::UnknownTopicOrPartition, why)
}

/// The topic, even if RocketMQ's clients have made or deleted it on this broker only just now.
async fn find_topic(control: &Control, stored: &str) -> Result<Arc<ClusterTopic>, Refusal> {
    let find = || control.shared.cluster.load().topic(stored).cloned();
    let topic = find();
    let placement =
        topic.as_ref().and_then(|it| it.map.placements.get(&control.shared.config.broker_name));
    let is_listed = placement.is_some_and(|it| it.has.is_some());
    if topic.as_ref().is_none_or(|it| it.local().is_none())
        && (is_listed || is_local(control, stored))
    {
        control.cluster.settle().await;
    }
    find().ok_or_else(|| unknown_topic(stored))
}

fn is_local(control: &Control, stored: &str) -> bool {
    control.shared.catalog().topic(stored).is_some_and(|topic| !topic.queues.is_empty())
        && is_in_cluster_catalog(stored, &control.shared.config)
}

/// The refusal of a change to a topic. `invalid` is the code for what no broker would accept.
fn refusal_of(error: Error, invalid: ResponseError) -> Refusal {
    match error.kind {
        ErrorKind::InvalidArgument => Refusal::new(invalid, error),
        ErrorKind::Unavailable | ErrorKind::Fenced => {
            Refusal::new(ResponseError::BrokerNotAvailable, error)
        }
        _ => error.into(),
    }
}

/// The first of the items with each key, in their order, and a refusal if that key is repeated.
fn distinct<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Result<(), Refusal>)> {
    let mut counts = BTreeMap::<K, usize>::new();
    items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
    let repeated = || Refusal::new(ResponseError::InvalidRequest, "the request names it twice");
    let first = |item| {
        let count = counts.remove(&key(&item))?;
        Some((item, if count == 1 { Ok(()) } else { Err(repeated()) }))
    };
    items.into_iter().filter_map(first).collect()
}
