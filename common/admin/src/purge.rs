//! Deleting a topic's messages, or a group's dead letters, and keeping the topic.

use std::collections::BTreeMap;

use ringmq_cluster::retention::TopicRetention;
use ringmq_records::name;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, MessageQueue};
use ringmq_remoting::code::request::PURGE_TOPIC;

use crate::deletion::count_unread;
use crate::humanize::count;
use crate::metadata::{ClusterMetadata, Scope, held_of};
use crate::nodes::if_supported;
use crate::plan::Phase;
use crate::{Admin, Error, Plan, PlanDigest, Result};

impl Admin {
    /// To confirm a purge that was `shown`, it leaves the messages that have come since.
    pub async fn plan_topic_purge(&self, topic: &str, shown: Option<&PlanDigest>) -> Result<Plan> {
        let metadata = self.topic_metadata(topic).await?.complete()?;
        let mut plan = self.plan_purge(&metadata, topic, (topic, "message"), shown).await?;
        count_unread(&mut plan, &metadata);
        for (host, _) in metadata.topic_hosts(topic) {
            let held = held_of(&self.broker(&host.node).await?, topic, 0).await?;
            if let Some(held @ 1..) = held.map(|it| it.timers + it.transactions) {
                plan.caution(format!(
                    "{} of {topic} on {}, held for a time or a commit, will still arrive",
                    count(held, "message"),
                    host.node.name
                ));
            }
        }
        Ok(plan)
    }

    /// Plans to delete a group's dead letters, whether or not they have been resent.
    pub async fn plan_dlq_purge(&self, group: &str, shown: Option<&PlanDigest>) -> Result<Plan> {
        name::check_group(group)?;
        let topic = name::dlq_topic(group);
        let metadata = self.metadata(Scope::Topic(&topic)).await?.complete()?;
        if metadata.topic_hosts(&topic).is_empty() {
            self.group_metadata(group).await?;
        }
        self.plan_purge(&metadata, &topic, (group, "dead letter"), shown).await
    }

    /// The steps call each of the topic's messages a `noun` of its `owner`.
    async fn plan_purge(
        &self,
        metadata: &ClusterMetadata,
        topic: &str,
        (owner, noun): (&str, &str),
        shown: Option<&PlanDigest>,
    ) -> Result<Plan> {
        let mut plan = Plan::that_asks().leaving_out(&metadata.census, &[]);
        let mut offsets = BTreeMap::new();
        plan.count("deleted", 0);
        for (host, stats) in metadata.topic_hosts(topic) {
            let (broker, node) = (self.broker(&host.node).await?, &host.node.name);
            let storage = if_supported(broker.topic_storage(topic, false).await)?.ok_or_else(|| {
                Error::Conflict(format!(
                    "{node} cannot purge, as it is RocketMQ or an older ringmq; delete {topic} and create it again"
                ))
            })?;
            let (mut ends, mut messages) = (BTreeMap::new(), 0);
            for (queue_id, held) in (0..).zip(storage.queues) {
                let queue =
                    MessageQueue { broker_name: node.clone(), queue_id, topic: topic.into() };
                let end = match shown {
                    Some(shown) => shown.offsets.get(&queue).copied().unwrap_or(0),
                    None if held.offsets.is_empty() => 0,
                    None => held.offsets.end,
                };
                if end > held.offsets.start {
                    messages += end - held.offsets.start;
                    ends.insert(queue_id, end);
                }
                offsets.extend((end > 0).then_some((queue, end.min(held.offsets.end))));
            }
            if !ends.is_empty() {
                let is_compacted = TopicRetention::of(&stats.config.attributes).compacts;
                let (bound, what) =
                    (if is_compacted { "up to " } else { "" }, count(messages, noun));
                plan.steps.push(format!("delete {bound}{what} of {owner} on {node}"));
                plan.count("deleted", messages);
                let request = Command::request(PURGE_TOPIC).with("topic", topic);
                plan.call(
                    Phase::Purge,
                    host.node.master()?,
                    request.with_body(body::encode(&ends)),
                );
            }
        }
        let mut digest = PlanDigest::of(("purge", topic, &offsets));
        digest.offsets = offsets;
        plan.digest = Some(digest);
        Ok(plan)
    }
}
