//! Creating and changing topics.

use std::collections::BTreeMap;

use ringmq_cluster::retention::{
    CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS, TopicRetention, UNTIL_CONSUMED,
};
use ringmq_cluster::{TopicSettings, attributes, perm};
use ringmq_records::{Excerpt, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::{MessageQueue, TopicConfig};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::census::Topics;
use crate::humanize::{count, some};
use crate::metadata::{BrokerMetadata, ClusterMetadata, Scope, held_of};
use crate::nodes::{Node, is_unsupported};
use crate::plan::{Action, Phase};
use crate::{Admin, Error, Plan, Result, retention};

const DEFAULT_QUEUES: u32 = 8;
const MAX_QUEUES: u32 = 65_536;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    #[default]
    ReadWrite,
    ReadOnly,
    WriteOnly,
    Closed,
}

impl Access {
    const ALL: [(Self, u32, &str); 4] = [
        (Self::ReadWrite, perm::READ_WRITE, "read-write"),
        (Self::ReadOnly, perm::READ, "read-only"),
        (Self::WriteOnly, perm::WRITE, "write-only"),
        (Self::Closed, 0, "closed"),
    ];

    pub(crate) fn of(bits: u32) -> Self {
        let found = Self::ALL.into_iter().find(|it| it.1 == bits & perm::READ_WRITE);
        found.expect("there are four").0
    }

    /// The permission `bits`, with their access replaced by this one.
    pub(crate) fn over(self, bits: u32) -> u32 {
        bits & !perm::READ_WRITE | Self::ALL[self as usize].1
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].2
    }
}

/// A change to a topic. What is left out stays as it is.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TopicChange {
    /// Names of brokers or clusters. By default all for a new topic, and else those that have it.
    pub brokers: Vec<String>,
    /// The number of queues on each broker. A new topic has 8.
    pub queues: Option<u32>,
    /// The number of queues that producers use, in place of `queues`.
    pub write_queues: Option<u32>,
    pub access: Option<Access>,
    pub ordered: Option<bool>,
    /// How long messages are kept: a time such as `7d`, `forever`, or `default` for the storage
    /// class's time.
    pub retention: Option<String>,
    /// The size past which a queue's oldest messages are deleted, such as `10GiB`, or `none`.
    pub retention_bytes: Option<String>,
    /// Time and size delete only what every group with an offset in the topic has consumed.
    pub until_consumed: Option<bool>,
    /// `delete`, `compact` or `compact,delete`.
    pub cleanup_policy: Option<String>,
    /// An empty value removes one.
    pub attributes: BTreeMap<String, String>,
}

impl TopicChange {
    /// The same change, with its settings of retention among its attributes.
    fn with_retention_attributes(&self) -> Result<Self> {
        let mut change = self.clone();
        let policy = self.cleanup_policy.as_ref().map(|it| it.trim().to_ascii_lowercase());
        let policy = policy.map(|it| it.replace("compaction", "compact").replace(' ', ""));
        if let Some(policy) = &policy {
            attributes::check_for_topic(CLEANUP_POLICY, policy)
                .map_err(|why| Error::Invalid(why.to_string()))?;
        }
        let typed = [
            (RETENTION_MS, self.retention.as_deref().map(retention::parse_time).transpose()?),
            (
                RETENTION_BYTES,
                self.retention_bytes.as_deref().map(retention::parse_bytes).transpose()?,
            ),
            (
                UNTIL_CONSUMED,
                self.until_consumed.map(|is_on| if is_on { "true" } else { "" }.into()),
            ),
            (CLEANUP_POLICY, policy),
        ];
        for (name, value) in typed {
            if value.is_some_and(|value| change.attributes.insert(name.into(), value).is_some()) {
                let why = format!("{name} is given twice; leave out the attribute");
                return Err(Error::Invalid(why));
            }
        }
        Ok(change)
    }

    fn over(&self, mut topic: TopicSettings) -> TopicSettings {
        let widened = topic.read_queues.max(self.write_queues.unwrap_or(0));
        topic.read_queues = self.queues.unwrap_or(widened);
        topic.write_queues = self.write_queues.or(self.queues).unwrap_or(topic.write_queues);
        topic.perm = self.access.map_or(topic.perm, |access| access.over(topic.perm));
        topic.is_ordered = self.ordered.unwrap_or(topic.is_ordered);
        topic.attributes.extend(self.attributes.clone());
        topic.attributes.retain(|_, value| !value.is_empty());
        topic
    }
}

fn check(topic: &TopicSettings) -> Result<()> {
    let TopicSettings { name, read_queues: read, write_queues: write, .. } = topic;
    topic.check().map_err(|why| Error::Invalid(why.to_string()))?;
    let is_odd = |(key, value): &(&String, &String)| {
        key.is_empty()
            || key.contains([',', '='])
            || value.is_empty()
            || value.contains(',') && *key != CLEANUP_POLICY
    };
    Err(Error::Invalid(match topic.attributes.iter().find(is_odd) {
        Some((key, _)) => {
            format!("the attribute {} needs a name and a value, with no comma", Excerpt::of(key))
        }
        None if !(1..=MAX_QUEUES).contains(read) => {
            format!("{name} needs 1 to {MAX_QUEUES} queues on a broker")
        }
        None if write > read => format!(
            "{name} would have {write} queues written and only {read} read; raise its queues"
        ),
        None => return Ok(()),
    }))
}

fn differences(before: &TopicSettings, after: &TopicSettings) -> String {
    let facts = |it: &TopicSettings| {
        let own = [
            ("queues", it.read_queues.to_string()),
            ("write queues", it.write_queues.to_string()),
            ("access", Access::of(it.perm).name().into()),
            ("ordered", it.is_ordered.to_string()),
        ];
        let own = own.map(|(key, value)| (key.to_owned(), value));
        BTreeMap::from_iter(own.into_iter().chain(it.attributes.clone()))
    };
    describe(&facts(before), &facts(after))
}

/// The differences between two sets of values, such as `queues 8 → 16, ordered false → true`.
pub(crate) fn describe(
    before: &BTreeMap<String, String>,
    after: &BTreeMap<String, String>,
) -> String {
    let keys = std::collections::BTreeSet::from_iter(before.keys().chain(after.keys()));
    let change = |key: &String| {
        let [old, new] = [before, after].map(|it| it.get(key).map_or("none", String::as_str));
        (old != new).then(|| format!("{key} {old} → {new}"))
    };
    Vec::from_iter(keys.into_iter().filter_map(change)).join(", ")
}

/// The request that takes the topic from `before` to `after`.
pub(crate) fn request(before: Option<&TopicSettings>, after: &TopicSettings) -> Command {
    match before {
        // A consumer's heartbeat may create it first.
        None if name::is_retry_topic(&after.name) => TopicConfig::from(after.clone()).to_request(),
        _ => TopicConfig::change(before, after),
    }
}

pub(crate) fn caution_left_out(plan: &mut Plan, broker: &str, attributes: &[String]) {
    if !attributes.is_empty() {
        let attributes = some(attributes);
        plan.caution(format!("attributes that {broker} would not obey are left out: {attributes}"));
    }
}

impl Admin {
    pub async fn plan_new_topic(&self, name: &str, change: &TopicChange) -> Result<Plan> {
        name::check_topic(name)?;
        let change = &change.with_retention_attributes()?;
        // Each broker checks this too, but only among its own topics.
        let alias = name::alias(name);
        if name::may_be_alias(&alias)
            && let Some(other) = self.topic_known_as(&alias).await?.filter(|it| it != name)
        {
            return Err(Error::Conflict(format!(
                "{name} collides with the topic {other}, since RocketMQ's clients would know both as {alias}; use that topic, or choose another name"
            )));
        }
        let metadata = self.metadata(Scope::Topic(name)).await?.complete()?;
        let mut plan = Plan::to_create(&self.census(Topics::None).await?, &change.brokers);
        let model = metadata.topic_hosts(name).first().map(|(_, topic)| topic.config.clone());
        let wanted = change.over(model.unwrap_or_else(|| TopicSettings::new(name, DEFAULT_QUEUES)));
        for host in metadata.chosen(&change.brokers)? {
            self.refuse_ignored_attributes(&host.node, change).await?;
            match host.topics.get(name).map(|topic| &topic.config) {
                Some(current) if change.over(current.clone()) != *current => {
                    return Err(Error::Conflict(format!(
                        "{name} is on {} already, with other settings; use `ringmq topic update`",
                        host.node.name
                    )));
                }
                Some(_) => {}
                None => self.set_topic(&mut plan, &metadata, host, &wanted).await?,
            }
        }
        Ok(plan)
    }

    pub async fn plan_topic_change(&self, name: &str, change: &TopicChange) -> Result<Plan> {
        let change = &change.with_retention_attributes()?;
        let metadata = self.topic_metadata(name).await?.complete()?;
        let mut plan = Plan::default().leaving_out(&metadata.census, &change.brokers);
        for (host, topic) in
            metadata.narrow(metadata.topic_hosts(name), &change.brokers, "topic", name)?
        {
            self.refuse_ignored_attributes(&host.node, change).await?;
            self.set_topic(&mut plan, &metadata, host, &change.over(topic.config.clone())).await?;
        }
        Ok(plan)
    }

    pub(crate) async fn is_rocketmq(&self, node: &Node) -> Result<bool> {
        Ok(self.broker(node).await?.broker_stats(0).await.is_err_and(|it| is_unsupported(&it)))
    }

    /// RocketMQ judges its attributes itself.
    async fn refuse_ignored_attributes(&self, node: &Node, change: &TopicChange) -> Result<()> {
        let mut set = change.attributes.iter().filter(|(_, value)| !value.is_empty());
        match set.try_for_each(|(name, value)| attributes::check_for_topic(name, value)) {
            Err(why) if !self.is_rocketmq(node).await? => Err(Error::Invalid(why.to_string())),
            _ => Ok(()),
        }
    }

    /// `wanted`, without the attributes that `host` would not obey, if those come from RocketMQ or
    /// from the same topic on another broker. Any other is a mistake, and is refused.
    async fn supported_config(
        &self,
        plan: &mut Plan,
        metadata: &ClusterMetadata,
        host: &BrokerMetadata,
        wanted: &TopicSettings,
    ) -> Result<TopicSettings> {
        let (topic, mut kept) = (&wanted.name, wanted.clone());
        for (name, value) in &wanted.attributes {
            let has_it = |host: &BrokerMetadata| {
                host.topics.get(topic).and_then(|it| it.config.attributes.get(name)) == Some(value)
            };
            let is_retention = TopicRetention::ATTRIBUTES.contains(&name.as_str());
            if is_retention && !has_it(host) && self.is_rocketmq(&host.node).await? {
                match attributes::retention_for_rocketmq(name, value) {
                    Some(spelled) => kept.attributes.insert(name.clone(), spelled.into()),
                    None if metadata.hosts.iter().any(has_it) => kept.attributes.remove(name),
                    None => {
                        return Err(Error::Invalid(format!(
                            "{} is RocketMQ, which has no {name}={}; leave it out, or name the other brokers",
                            host.node.name,
                            Excerpt::of(value)
                        )));
                    }
                };
                continue;
            }
            let Err(why) = attributes::check_for_topic(name, value) else { continue };
            if has_it(host) || self.is_rocketmq(&host.node).await? {
                continue;
            }
            let is_copied = matches!(why, attributes::AttributeError::Foreign(_))
                || why.is_droppable() && metadata.hosts.iter().any(has_it);
            if !is_copied {
                return Err(Error::Invalid(format!("{topic}: {why}")));
            }
            kept.attributes.remove(name);
        }
        caution_left_out(plan, &host.node.name, &wanted.attributes_missing_from(&kept));
        Ok(kept)
    }

    /// Adds what makes the topic `wanted` on one broker, with no message skipped.
    pub(crate) async fn set_topic(
        &self,
        plan: &mut Plan,
        metadata: &ClusterMetadata,
        host: &BrokerMetadata,
        wanted: &TopicSettings,
    ) -> Result<()> {
        let wanted = &self.supported_config(plan, metadata, host, wanted).await?;
        let (name, broker) = (&wanted.name, &host.node.name);
        let current = host.topics.get(name).map(|topic| &topic.config);
        if current == Some(wanted) {
            return Ok(());
        }
        check(wanted)?;
        let kept = |topic: &TopicSettings| TopicRetention::of(&topic.attributes);
        if current.map(kept).unwrap_or_default() != kept(wanted) {
            attributes::check_together(name, &wanted.attributes)
                .map_err(|why| Error::Invalid(why.to_string()))?;
            retention::caution_without_effect(plan, wanted);
            if let Some(current) = current {
                self.count_expired(plan, &host.node, current, wanted).await?;
            }
        }
        let address = host.node.master()?;
        plan.steps.push(match current {
            Some(current) => format!("change {name} on {broker}: {}", differences(current, wanted)),
            None => format!(
                "create {name} on {broker}, with {}",
                count(wanted.read_queues.into(), "queue")
            ),
        });
        let (read, write) = current.map_or((0, 0), |it| (it.read_queues, it.write_queues));
        if write != wanted.write_queues && metadata.is_ordered(name) {
            plan.asks_first = true;
            plan.caution(format!("{name} is ordered: its keys will move to other queues, and may overtake their earlier messages"));
        }
        let partitions = metadata.census.partitions(&host.node.cluster, name);
        match partitions.map(|map| map.partitions_on(broker)) {
            Some(own) if wanted.queue_count() > own => plan.caution(format!(
                "{name} gains partitions, so Kafka's producers will send some keys to other ones"
            )),
            Some(own) if wanted.read_queues < own.min(read) => {
                plan.asks_first = true;
                plan.caution(format!(
                    "{name} keeps all of its partitions, and RocketMQ's consumers will not get what Kafka's producers write to the dropped queues"
                ));
            }
            _ => {}
        }
        if wanted.read_queues < read {
            self.count_stranded(plan, metadata, host, wanted).await?;
        }
        let phase = if wanted.write_queues < write { Phase::Narrow } else { Phase::Open };
        let readers = metadata.readers(name);
        if wanted.read_queues <= read || readers.is_empty() {
            plan.call(phase, address, request(current, wanted));
            return Ok(());
        }
        let readable =
            TopicSettings { write_queues: write.min(wanted.read_queues), ..wanted.clone() };
        plan.call(Phase::Prepare, address, request(current, &readable));
        plan.call(phase, address, request(Some(&readable), wanted));
        for (group, stats) in readers {
            plan.add(Phase::Groups, address, Action::CreateGroup(stats.config.clone()));
            for queue_id in read as i32..wanted.read_queues as i32 {
                let queue =
                    MessageQueue { broker_name: broker.clone(), queue_id, topic: name.clone() };
                plan.add(Phase::Offsets, address, Action::StartReading(group.into(), queue));
            }
        }
        Ok(())
    }

    /// What lies unread in the queues that consumers will no longer see.
    async fn count_stranded(
        &self,
        plan: &mut Plan,
        metadata: &ClusterMetadata,
        host: &BrokerMetadata,
        wanted: &TopicSettings,
    ) -> Result<()> {
        let (name, node, broker) = (&wanted.name, &host.node.name, self.broker(&host.node).await?);
        let is_dropped = |queue: &MessageQueue| queue.queue_id >= wanted.read_queues as i32;
        let held = held_of(&broker, name, wanted.read_queues).await?;
        let held = held.map_or(0, |held| held.timers + held.transactions);
        let mut unread = Vec::new();
        for group in metadata.readers(name).into_keys() {
            let queues = broker.consume_stats(group, Some(name)).await?.offset_table.0;
            let dropped = queues.iter().filter(|(queue, _)| is_dropped(queue));
            unread.push((group, dropped.map(|(_, it)| it.backlog().messages).sum::<u64>()));
        }
        if unread.is_empty() {
            let queues = broker.topic_stats_table(name).await?.offset_table.0;
            let dropped = queues.iter().filter(|(queue, _)| is_dropped(queue));
            let stored = dropped.map(|(_, it)| it.max_offset.saturating_sub(it.min_offset));
            unread.push(("any group", stored.sum()));
        }
        plan.count("stranded", unread.iter().map(|(_, messages)| *messages).max().unwrap_or(0));
        if held > 0 {
            plan.count("stranded", held);
            plan.asks_first = true;
            plan.caution(format!(
                "{} of {name} on {node}, held for a time or a commit, will arrive in queues that no consumer reads",
                count(held, "message")
            ));
        }
        for (group, messages) in unread.into_iter().filter(|(_, messages)| *messages > 0) {
            plan.asks_first = true;
            plan.caution(format!(
                "{} of {name} on {node}, unread by {group}, will be out of reach until the queues are raised again; to avoid that, lower only the write queues first",
                count(messages, "message")
            ));
        }
        let topic = &host.topics[name];
        if topic.config.write_queues > wanted.read_queues
            && topic.flow.is_none_or(|it| it.minute.messages > 0.0)
        {
            plan.asks_first = true;
            plan.caution(format!("{name} may be in use, and producers' sends to the dropped queues fail for up to 30 s"));
        }
        Ok(())
    }
}
