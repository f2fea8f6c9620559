//! From the topic and the partition that a request names to a queue that this broker leads.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use ringmq_cluster::perm;
use ringmq_control::Shared;
use ringmq_control::cluster_view::{ClusterTopic, ClusterView};
use ringmq_engine::QueueRef;
use ringmq_records::Excerpt;

use crate::refusal::Refusal;

/// `stored` is the topic's name in the catalog.
#[inline]
pub(crate) fn topic<'a>(
    view: &'a ClusterView,
    stored: &str,
) -> Result<&'a Arc<ClusterTopic>, Refusal> {
    view.topic(stored).ok_or_else(|| {
        let why = format!("this broker knows no topic {}; create it", Excerpt::of(stored));
        Refusal::new(ResponseError::UnknownTopicOrPartition, why)
    })
}

/// Refuses a topic whose `perm` lacks this bit.
#[inline]
pub(crate) fn check_perm(topic: &ClusterTopic, bit: u32) -> Result<(), Refusal> {
    if topic.local().is_some_and(|it| it.settings.perm & bit == 0) {
        let action = if bit == perm::READ { "reading" } else { "sending" };
        let why = format!("the perm of the topic {} forbids {action}", Excerpt::of(&topic.name));
        return Err(Refusal::new(ResponseError::TopicAuthorizationFailed, why));
    }
    Ok(())
}

/// `epoch` is the leader's as the client knows it, or negative.
#[inline]
pub(crate) fn queue(
    shared: &Shared,
    topic: &ClusterTopic,
    partition: i32,
    epoch: i32,
) -> Result<QueueRef, Refusal> {
    let (error, why) = match (topic.local_queue(partition), u32::try_from(epoch)) {
        (None, _) if topic.locate(partition).is_none() => {
            (ResponseError::UnknownTopicOrPartition, "the topic has no such partition")
        }
        (None, _) => {
            (ResponseError::NotLeaderOrFollower, "another broker group has this partition")
        }
        _ if shared.is_copy => (ResponseError::NotLeaderOrFollower, "this broker is a slave"),
        (_, Ok(epoch)) if epoch < shared.epoch => {
            (ResponseError::FencedLeaderEpoch, "a later epoch has begun")
        }
        (_, Ok(epoch)) if epoch > shared.epoch => {
            (ResponseError::UnknownLeaderEpoch, "this broker leads an earlier epoch")
        }
        (Some(queue), _) => return Ok(queue),
    };
    Err(Refusal::new(error, why))
}
