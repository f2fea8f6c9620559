//! Deleting topics and groups, and counting what goes with them.

use std::collections::BTreeSet;

use ringmq_client::Broker;
use ringmq_cluster::progress::HeldCount;
use ringmq_records::name;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::{
    DELETE_TOPIC_IN_BROKER, DELETE_TOPIC_IN_CLUSTER, DELETE_TOPIC_IN_NAMESRV,
};
use ringmq_remoting::code::response::TOPIC_NOT_EXIST;

use crate::census::Absent;
use crate::groups::deletion;
use crate::humanize::{count, some};
use crate::metadata::{BrokerMetadata, ClusterMetadata, Scope, held_of, topics_of};
use crate::nodes::if_supported;
use crate::plan::Phase;
use crate::{Admin, Error, Plan, Reader, Result};

/// The messages in a topic's queues on one broker, which need not have it.
async fn queued(broker: &Broker, topic: &str) -> Result<u64> {
    let queues = match broker.topic_stats_table(topic).await {
        Err(error) if error.code() == Some(TOPIC_NOT_EXIST) => return Ok(0),
        stats => stats?.offset_table.0,
    };
    Ok(queues.values().map(|it| it.max_offset.saturating_sub(it.min_offset)).sum())
}

/// The messages in the retry topics that groups pop beside a topic, on one broker.
async fn resent(broker: &Broker, host: &BrokerMetadata, topic: &str) -> Result<u64> {
    if let Some(retries) = if_supported(broker.pop_retry_stats(topic).await)? {
        return Ok(retries.iter().filter_map(|it| it.messages).sum());
    }
    let mut messages = 0;
    for group in host.groups.keys() {
        messages += queued(broker, &name::pop_retry_topic(group, topic)).await?;
    }
    Ok(messages)
}

/// Names the groups that would lose messages, given the metadata of one topic.
pub(crate) fn count_unread(plan: &mut Plan, metadata: &ClusterMetadata) {
    let readers = metadata.lagging_readers();
    plan.count("unread", readers.iter().map(Reader::unread).max().unwrap_or(0));
    if !readers.is_empty() {
        let has =
            |it: &Reader| format!("{} has {}", it.group, count(it.unread(), "unread message"));
        plan.caution(some(readers.iter().map(has)));
    }
}

impl Admin {
    pub async fn plan_topic_deletion(&self, name: &str) -> Result<Plan> {
        let metadata = self.metadata(Scope::Topic(name)).await?.complete()?;
        if metadata.topic_rows().iter().all(|row| row.name != name) {
            return Err(self.no_topic(name).await);
        }
        let mut plan = Plan::that_asks();
        self.delete_topic(&mut plan, &metadata, name).await?;
        count_unread(&mut plan, &metadata);
        let mut flows = metadata.topic_hosts(name).into_iter().filter_map(|(_, topic)| topic.flow);
        if flows.any(|flow| flow.now.messages > 0.0) {
            plan.caution(format!(
                "{name} is being sent to, and under autoCreateTopicEnable will come back empty"
            ));
        }
        Ok(plan)
    }

    async fn delete_topic(
        &self,
        plan: &mut Plan,
        metadata: &ClusterMetadata,
        name: &str,
    ) -> Result<()> {
        for (host, topic) in metadata.topic_hosts(name) {
            if topic.is_internal && !name::is_retry_topic(name) && !name::is_dlq_topic(name) {
                return Err(Error::Conflict(format!(
                    "{name} is one of the brokers' own topics, and stays"
                )));
            }
            let (broker, node) = (self.broker(&host.node).await?, &host.node.name);
            // Before the queues, so that one which is delivered in between is not missed.
            let held = held_of(&broker, name, 0).await?;
            if held.is_none() {
                plan.caution(format!(
                    "{node} cannot count its timers and open transactions; those of {name} are lost too"
                ));
            }
            let HeldCount { timers, transactions } = held.unwrap_or_default();
            let own = topics_of(&broker, Some(name)).await?;
            let mut messages = match own.first().and_then(|it| it.messages) {
                Some(messages) => messages,
                None => queued(&broker, name).await?,
            };
            // The broker deletes the topics that dead letters are resent through along with it.
            let resent = resent(&broker, host, name).await?;
            messages += timers + transactions + resent;
            plan.count("deleted", messages);
            plan.count("timers", timers);
            plan.count("transactions", transactions);
            let kinds = [
                (timers, if name::is_retry_topic(name) { "retry timer" } else { "pending timer" }),
                (transactions, "open transaction"),
                (resent, "resent dead letter"),
            ];
            let kinds = kinds.into_iter().filter(|it| it.0 > 0).map(|(it, noun)| count(it, noun));
            let among = match some(kinds) {
                none if none.is_empty() => none,
                kinds => format!(", among them {kinds}"),
            };
            plan.steps.push(format!(
                "delete {name} on {node}, with {}{among}",
                count(messages, "message")
            ));
            let request = Command::request(DELETE_TOPIC_IN_BROKER).with("topic", name);
            plan.call(Phase::DeleteTopics, host.node.master()?, request);
        }
        let census = &metadata.census;
        let absent = Vec::from_iter(census.absent.iter().filter(|it| census.holds(it, name)));
        for Absent { name: broker, .. } in &absent {
            plan.steps
                .push(format!("delete {name} on {broker}, with its messages, once that is up"));
        }
        for cluster in BTreeSet::from_iter(absent.iter().map(|it| &it.cluster)) {
            let request = Command::request(DELETE_TOPIC_IN_CLUSTER).with("topic", name);
            plan.call(Phase::DeleteInCatalog, &census.coordinator(cluster)?.address, request);
        }
        for address in self.cluster.name_servers().addresses() {
            let request = Command::request(DELETE_TOPIC_IN_NAMESRV).with("topic", name);
            plan.call(Phase::DeleteRoutes, &address, request);
        }
        Ok(())
    }

    /// Plans to delete a group with its offsets, its retries and its dead letters.
    pub async fn plan_group_deletion(&self, name: &str) -> Result<Plan> {
        let metadata = self.group_metadata(name).await?.complete()?;
        let row = metadata.group_rows().pop().expect("it exists");
        if row.members > 0 {
            let members = count(row.members as u64, "member");
            return Err(Error::Conflict(format!("{name} has {members} online; stop them first")));
        }
        let mut plan = Plan::that_asks().leaving_out(&metadata.census, &[]);
        plan.count("unread", row.lag.messages);
        for (host, group) in metadata.group_hosts(name) {
            let (broker, address) = (&host.node.name, host.node.master()?);
            let topics = count(group.topics.len() as u64, "topic");
            plan.steps
                .push(format!("delete the group {name} on {broker}, with its offsets in {topics}"));
            plan.call(Phase::ClearUndo, address, deletion(&name::undo_group(name)));
            plan.call(Phase::DeleteGroups, address, deletion(name));
        }
        let popped = row.topics.iter().map(|topic| name::pop_retry_topic(name, topic));
        for topic in Vec::from_iter(
            [name::retry_topic(name), name::dlq_topic(name)].into_iter().chain(popped),
        ) {
            let own = self.metadata(Scope::Topic(&topic)).await?.complete()?;
            if !own.topic_hosts(&topic).is_empty() {
                self.delete_topic(&mut plan, &own, &topic).await?;
            }
        }
        if let Some(&retries @ 1..) = plan.counts.get("timers") {
            plan.caution(format!("{name} has {} waiting for a retry", count(retries, "message")));
        }
        for (number, noun) in
            [(row.lag.messages, "unread message"), (row.dead_letters, "waiting dead letter")]
        {
            plan.cautions
                .extend((number > 0).then(|| format!("{name} has {}", count(number, noun))));
        }
        Ok(plan)
    }
}
