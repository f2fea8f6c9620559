//! Listing, showing, creating and changing consumer groups.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_cluster::GroupSettings;
use ringmq_cluster::stats::{Backlog, GroupStats, Rate};
use ringmq_records::name::{self, is_internal_group};
use ringmq_remoting::Command;
use ringmq_remoting::body::SubscriptionGroupConfig;
use ringmq_remoting::code::request::DELETE_SUBSCRIPTIONGROUP;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::census::Topics;
use crate::listing::{Keys, Row};
use crate::metadata::{BrokerMetadata, ClusterMetadata, Scope};
use crate::plan::Phase;
use crate::topic_changes::{caution_left_out, describe};
use crate::topics::readers;
use crate::{Admin, Error, List, Listing, Plan, Reader, Result};

/// A consumer group, summed over all brokers.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct GroupRow {
    pub name: String,
    pub is_internal: bool,
    pub members: usize,
    /// That of its members, `rocketmq` or `kafka`, while it has any.
    pub protocol: Option<String>,
    pub is_broadcast: bool,
    pub is_paused: bool,
    /// The topics that the group reads, without its retry topics.
    pub topics: BTreeSet<String>,
    pub lag: Backlog,
    pub delivered: Rate,
    /// The dead letters that have not been resent.
    pub dead_letters: u64,
    /// Messages that retention took before it had read them, since the brokers started.
    pub deleted_unread: u64,
    pub conflict: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct GroupDetail {
    pub group: GroupRow,
    pub settings: GroupOptions,
    pub members: Vec<Member>,
    /// The filter for each topic, while it has members.
    pub subscriptions: BTreeMap<String, String>,
    pub readers: Vec<Reader>,
    pub queues: Vec<Progress>,
    pub can_undo_rewind: bool,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Member {
    pub client_id: String,
    pub address: String,
    pub language: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Progress {
    pub topic: String,
    pub broker: String,
    pub queue_id: i32,
    /// The queue's number for Kafka's clients, if the cluster serves them.
    pub partition: Option<u32>,
    pub offset: u64,
    pub max_offset: u64,
    pub lag: Backlog,
}

/// A group's settings. In a change, those that are left out stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "struct GroupSettings")]
#[schema(as = GroupSettings)]
pub struct GroupOptions {
    /// The group's members are given nothing.
    pub paused: Option<bool>,
    /// Retries before a message becomes a dead letter. A consumer's own limit goes first.
    pub max_retries: Option<u16>,
    pub retry_queues: Option<u16>,
    pub allows_broadcast: Option<bool>,
    pub ordered: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GroupChange {
    /// Names of brokers or clusters. By default all for a new group, and else those that have it.
    pub brokers: Vec<String>,
    pub settings: GroupOptions,
}

impl GroupOptions {
    pub(crate) fn of(config: &GroupSettings) -> Self {
        Self {
            paused: Some(!config.allows_consuming),
            max_retries: config.max_retries.try_into().ok(),
            retry_queues: config.retry_queues.try_into().ok(),
            allows_broadcast: Some(config.allows_broadcast),
            ordered: Some(config.is_ordered),
        }
    }

    pub(crate) fn over(&self, config: GroupSettings) -> GroupSettings {
        GroupSettings {
            allows_consuming: self.paused.map_or(config.allows_consuming, |paused| !paused),
            max_retries: self.max_retries.map_or(config.max_retries, Into::into),
            retry_queues: self.retry_queues.map_or(config.retry_queues, Into::into),
            allows_broadcast: self.allows_broadcast.unwrap_or(config.allows_broadcast),
            is_ordered: self.ordered.unwrap_or(config.is_ordered),
            ..config
        }
    }

    pub fn facts(&self) -> BTreeMap<String, String> {
        let fields = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        fields.into_iter().map(|(key, value)| (key.replace('_', " "), value.to_string())).collect()
    }
}

impl GroupRow {
    pub fn has_kafka_members(&self) -> bool {
        self.protocol.as_deref() == Some("kafka")
    }

    fn add(&mut self, group: &GroupStats) {
        self.name.clone_from(&group.config.name);
        self.is_internal = is_internal_group(&self.name);
        self.members = self.members.max(group.members);
        self.protocol = self.protocol.take().or(group.protocol.clone());
        self.is_broadcast |= group.is_broadcast;
        self.is_paused |= !group.config.allows_consuming;
        self.dead_letters += group.dead_letters;
        self.deleted_unread += group.deleted_unread;
        self.conflict = self.conflict.take().or(group.conflict.clone());
        for (topic, reading) in &group.topics {
            self.topics.extend(Some(topic).filter(|it| !name::is_retry_topic(it)).cloned());
            self.lag += reading.backlog.unwrap_or_default();
            self.delivered += reading.flow.unwrap_or_default().now;
        }
    }
}

impl Row for GroupRow {
    fn keys(&self) -> Keys<'_> {
        let (rate, lag) = (self.delivered.messages, self.lag.messages);
        Keys { name: &self.name, is_internal: self.is_internal, rate, lag }
    }
}

impl ClusterMetadata {
    pub(crate) fn group_rows(&self) -> Vec<GroupRow> {
        let mut rows = BTreeMap::<&str, GroupRow>::new();
        for (name, group) in self.hosts.iter().flat_map(|host| &host.groups) {
            rows.entry(name).or_default().add(group);
        }
        rows.into_values().collect()
    }
}

/// Adds what makes the group `wanted` on one broker.
pub(crate) fn set_group(
    plan: &mut Plan,
    host: &BrokerMetadata,
    wanted: &GroupSettings,
) -> Result<()> {
    let (name, broker) = (&wanted.name, &host.node.name);
    name::check_group(name)?;
    let current = host.groups.get(name).map(|group| &group.config);
    plan.steps.push(match current {
        Some(current) if current == wanted => return Ok(()),
        Some(current) => {
            let [before, after] = [current, wanted].map(|it| GroupOptions::of(it).facts());
            format!("change the group {name} on {broker}: {}", describe(&before, &after))
        }
        None => format!("create the group {name} on {broker}"),
    });
    plan.call(Phase::Groups, host.node.master()?, SubscriptionGroupConfig::change(current, wanted));
    if current.is_none() {
        caution_left_out(plan, broker, &wanted.ignored_attributes());
    }
    if wanted.retry_queues == 0 {
        plan.caution(format!("without retry queues, a message that {name} fails on is dropped"));
    }
    Ok(())
}

pub(crate) fn deletion(group: &str) -> Command {
    Command::request(DELETE_SUBSCRIPTIONGROUP).with("groupName", group).with("cleanOffset", true)
}

impl Admin {
    pub async fn groups(&self, listing: &Listing) -> Result<List<GroupRow>> {
        let metadata = self.metadata(Scope::Groups).await?;
        Ok(listing.of(metadata.group_rows(), metadata.warnings()))
    }

    pub async fn group(&self, name: &str) -> Result<GroupDetail> {
        let metadata = self.group_metadata(name).await?;
        let hosts = metadata.group_hosts(name);
        let (mut members, mut subscriptions, mut queues) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let mut can_undo_rewind = false;
        let serves_kafka =
            hosts.iter().any(|(it, _)| metadata.census.serves_kafka(&it.node.cluster));
        let census =
            if serves_kafka { self.census(Topics::All).await? } else { Default::default() };
        for (host, group) in &hosts {
            let broker = self.broker(&host.node).await?;
            let online = broker.members(name).await?.unwrap_or_default();
            for it in online.connection_set {
                let (client_id, address, language) = (it.client_id, it.client_addr, it.language);
                members.entry(client_id.clone()).or_insert(Member { client_id, address, language });
            }
            subscriptions.extend(
                online.subscription_table.into_iter().map(|(topic, it)| (topic, it.sub_string)),
            );
            for (topic, reading) in &group.topics {
                if reading.backlog.is_none() {
                    continue;
                }
                let stats = broker.consume_stats(name, Some(topic)).await?;
                let numbers = census.partition_numbers(&host.node, topic);
                queues.extend(stats.offset_table.0.into_iter().map(|(queue, offsets)| Progress {
                    partition: numbers.get(queue.queue_id as usize).copied(),
                    topic: queue.topic,
                    broker: queue.broker_name,
                    queue_id: queue.queue_id,
                    offset: offsets.consumer_offset,
                    max_offset: offsets.broker_offset,
                    lag: offsets.backlog(),
                }));
            }
            let undo = broker.consume_stats(&name::undo_group(name), None).await?;
            can_undo_rewind |= !undo.offset_table.0.is_empty();
        }
        queues.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(GroupDetail {
            group: metadata.group_rows().pop().expect("it exists"),
            settings: GroupOptions::of(&hosts[0].1.config),
            members: members.into_values().collect(),
            readers: readers(hosts.iter().map(|(_, group)| *group)),
            warnings: metadata.warnings(),
            subscriptions,
            queues,
            can_undo_rewind,
        })
    }

    pub async fn plan_new_group(&self, name: &str, change: &GroupChange) -> Result<Plan> {
        let metadata = self.metadata(Scope::Group(name)).await?.complete()?;
        let mut plan = Plan::to_create(&metadata.census, &change.brokers);
        let model = metadata.group_hosts(name).first().map(|(_, group)| group.config.clone());
        let wanted = change.settings.over(model.unwrap_or_else(|| GroupSettings::new(name)));
        for host in metadata.chosen(&change.brokers)? {
            match host.groups.get(name).map(|group| &group.config) {
                Some(current) if change.settings.over(current.clone()) != *current => {
                    return Err(Error::Conflict(format!(
                        "{name} is on {} already, with other settings; use `ringmq group update`",
                        host.node.name
                    )));
                }
                Some(_) => {}
                None => set_group(&mut plan, host, &wanted)?,
            }
        }
        Ok(plan)
    }

    pub async fn plan_group_change(&self, name: &str, change: &GroupChange) -> Result<Plan> {
        let metadata = self.group_metadata(name).await?.complete()?;
        let mut plan = Plan::default().leaving_out(&metadata.census, &change.brokers);
        for (host, group) in
            metadata.narrow(metadata.group_hosts(name), &change.brokers, "group", name)?
        {
            set_group(&mut plan, host, &change.settings.over(group.config.clone()))?;
        }
        Ok(plan)
    }
}
