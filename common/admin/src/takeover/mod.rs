//! Giving one broker's topics and groups to another, so that the first can be drained.
//!
//! No message moves. Producers turn to the new broker, and consumers finish the old one's queues.

mod access;
mod order;

use std::time::Duration;

pub use order::ClosedTopics;
use ringmq_cluster::retention::{RetentionTime, TopicRetention};
use ringmq_cluster::{GroupSettings, TopicSettings, perm};
use ringmq_records::name;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, MessageQueue, RequestModes, SubscriptionGroupConfig};
use ringmq_remoting::code::request::{GET_ALL_MESSAGE_REQUEST_MODE, SET_MESSAGE_REQUEST_MODE};

use crate::humanize::{count, some};
use crate::metadata::{BrokerMetadata, ClusterMetadata, Scope};
use crate::nodes::{Node, if_supported};
use crate::plan::{Action, Phase};
use crate::topic_changes::{caution_left_out, request};
use crate::{Admin, Error, GroupOptions, Plan, Result};

const ROUTE_TIMEOUT: Duration = Duration::from_secs(60);
const ROUTE_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub struct TakeoverOptions {
    /// Producers count as gone from a topic once they have sent it nothing for so long.
    pub quiet_for: Duration,
    /// The keys of ordered topics may overtake their earlier messages.
    pub allows_reordering: bool,
}

/// Once `plan` is applied, [`Admin::switch_routes`] takes the old broker out of the routes, and then
/// [`Admin::open_ordered_topics`] lets consumers read the ordered topics on the new one.
pub struct Takeover {
    pub plan: Plan,
    pub switch: RouteSwitch,
    pub closed: ClosedTopics,
}

pub struct RouteSwitch {
    name: String,
    /// The topics that it must be seen to take sends for, before the old broker stops to.
    topics: Vec<String>,
    closing: Plan,
}

/// A mirror makes its own group on the new broker.
fn moves(group: &str) -> bool {
    !name::is_internal_group(group) && !group.contains(name::MIRROR_MARK)
}

/// Consumers send a retry to another broker themselves, once the old one refuses it.
fn is_carried(from: &BrokerMetadata, topic: &str) -> bool {
    let is_retries = |group: &str| from.groups.contains_key(group) && moves(group);
    !from.topics[topic].is_internal
        || topic.strip_prefix(name::RETRY_PREFIX).is_some_and(is_retries)
}

impl Admin {
    pub async fn plan_takeover(
        &self,
        old: &str,
        new: &str,
        options: TakeoverOptions,
    ) -> Result<Takeover> {
        let (old, new) = (self.replicas_of(old).await?, self.replicas_of(new).await?);
        if old[0].name == new[0].name {
            return Err(Error::Invalid(
                "a broker cannot take over from itself; name another".into(),
            ));
        }
        old[0].master().and(new[0].master())?;
        let metadata = self.metadata(Scope::All).await?.complete()?;
        let partitioned = some(metadata.census.partitions_on(&old[0]).iter().map(|it| it.0));
        if !partitioned.is_empty() {
            let old = &old[0].name;
            return Err(Error::Conflict(format!(
                "{old} has partitions that Kafka's clients can use, and those cannot move \
                 ({partitioned}); to change its machine, add a replica there and hand over to it"
            )));
        }
        let host = |node: &Node| {
            let found = metadata.hosts.iter().find(|host| host.node == *node);
            found.ok_or_else(|| Error::Conflict(format!("{node} has just left; try again")))
        };
        let (from, to, mut plan) = (host(&old[0])?, host(&new[0])?, Plan::that_asks());
        self.carry_groups(&mut plan, from, to).await?;
        let is_rocketmq = self.is_rocketmq(&to.node).await?;
        let mut closing = Plan::default();
        let closed =
            self.plan_order([&mut plan, &mut closing], &metadata, [from, to], options).await?;
        let topics = carry_topics(&mut plan, &metadata, [from, to], is_rocketmq, &closed);
        self.carry_quotas(&mut plan, &from.node, &to.node).await?;
        self.name_missing_users(&mut plan, &from.node, &to.node).await?;
        self.set_writable(&mut plan, &new, true).await?;
        self.set_writable(&mut closing, &old, false).await?;
        plan.steps.extend(closing.steps.iter().cloned());

        let marked = some(topics.iter().filter(|topic| from.topics[*topic].config.is_ordered));
        if !marked.is_empty() && !closing.steps.is_empty() {
            plan.caution(format!("{} will refuse sends from producers with an old route, for up to 30 s, to the topics that are marked as ordered: {marked}", from.node.name));
        }
        let dead_letters = some(from.topics.keys().filter(|topic| name::is_dlq_topic(topic)));
        if !dead_letters.is_empty() {
            plan.caution(format!("dead letters stay on {}: {dead_letters}", from.node.name));
        }
        let is_unread = |topic: &&String| {
            !from.topics[*topic].is_internal && metadata.readers(topic).is_empty()
        };
        let unread = some(topics.iter().filter(is_unread));
        if !unread.is_empty() {
            plan.caution(format!(
                "no group has offsets in {unread}, so nothing waits for the messages there"
            ));
        }
        Ok(Takeover {
            plan,
            switch: RouteSwitch { name: to.node.name.clone(), topics, closing },
            closed,
        })
    }

    async fn carry_groups(
        &self,
        plan: &mut Plan,
        from: &BrokerMetadata,
        to: &BrokerMetadata,
    ) -> Result<()> {
        let is_new = |group: &String| moves(group) && !to.groups.contains_key(group);
        let groups = Vec::from_iter(from.groups.keys().filter(|group| is_new(group)));
        if !groups.is_empty() {
            let (how_many, broker) = (count(groups.len() as u64, "group"), &to.node.name);
            plan.steps.push(format!("create {how_many} on {broker}: {}", some(&groups)));
        }
        let mut left_out = Vec::new();
        for config in groups.into_iter().map(|group| &from.groups[group].config) {
            plan.call(
                Phase::Groups,
                &to.node.address,
                SubscriptionGroupConfig::change(None, config),
            );
            left_out.extend(config.ignored_attributes());
        }
        caution_left_out(plan, &to.node.name, &left_out);
        update_groups(plan, from, to);
        let broker = self.broker(&from.node).await?;
        let answer = broker.call(Command::request(GET_ALL_MESSAGE_REQUEST_MODE)).await;
        // RocketMQ 4 has no POP.
        let Some(answer) = if_supported(answer)? else { return Ok(()) };
        let modes: RequestModes = body::decode(&answer.body).map_err(ringmq_client::Error::from)?;
        for mode in modes.by_topic.values().flat_map(|by_group| by_group.values()) {
            if from.groups.contains_key(&mode.consumer_group)
                && from.topics.contains_key(&mode.topic)
            {
                let request =
                    Command::request(SET_MESSAGE_REQUEST_MODE).with_body(body::encode(mode));
                plan.call(Phase::Offsets, &to.node.address, request);
            }
        }
        Ok(())
    }

    /// Returns whether the old broker was still in the routes.
    pub async fn switch_routes(
        &self,
        RouteSwitch { name, topics, mut closing }: RouteSwitch,
    ) -> Result<bool> {
        let deadline = tokio::time::Instant::now() + ROUTE_TIMEOUT;
        for topic in &topics {
            while !self.cluster.name_servers().route(topic).await?.is_some_and(|route| {
                let mut own = route.queue_datas.iter().filter(|it| it.broker_name == name);
                own.any(|it| perm::is_writable(it.perm) && it.write_queue_nums > 0)
            }) {
                if tokio::time::Instant::now() > deadline {
                    return Err(Error::Stopped(format!(
                        "{name} is not in the routes of {topic}, so nothing was drained; check its \
                         log, and run this again"
                    )));
                }
                tokio::time::sleep(ROUTE_PAUSE).await;
            }
        }
        self.apply(&mut closing).await?;
        Ok(!closing.steps.is_empty())
    }
}

/// A group that a heartbeat has created on the new broker has the defaults, which nobody chose.
fn update_groups(plan: &mut Plan, from: &BrokerMetadata, to: &BrokerMetadata) {
    let (mut changed, mut differing) = (Vec::new(), Vec::new());
    for (name, group) in from.groups.iter().filter(|(name, _)| moves(name)) {
        let Some(present) = to.groups.get(name).map(|it| &it.config) else { continue };
        let [wanted, has, default] =
            [&group.config, present, &GroupSettings::new(name)].map(GroupOptions::of);
        if has == default && has != wanted {
            let request = SubscriptionGroupConfig::change(Some(present), &group.config);
            plan.call(Phase::Groups, &to.node.address, request);
            changed.push(name);
        } else if has != wanted {
            differing.push(name);
        }
    }
    let (old, new) = (&from.node.name, &to.node.name);
    if !changed.is_empty() {
        plan.steps.push(format!("give groups on {new} their settings of {old}: {}", some(changed)));
    }
    if !differing.is_empty() {
        plan.caution(format!("{new} keeps its own, different settings for {}", some(differing)));
    }
}

/// A queue is opened to producers only once every reader has an offset in it. Returns the topics
/// that take sends.
fn carry_topics(
    plan: &mut Plan,
    metadata: &ClusterMetadata,
    [from, to]: [&BrokerMetadata; 2],
    is_rocketmq: bool,
    closed: &ClosedTopics,
) -> Vec<String> {
    let (address, mut changed, mut writable) = (&to.node.address, Vec::new(), Vec::new());
    let (mut left_out, mut not_set, mut lasting) = (Vec::new(), Vec::new(), Vec::new());
    for (topic, stats) in from.topics.iter().filter(|(topic, _)| is_carried(from, topic)) {
        let (model, present) = (&stats.config, to.topics.get(topic).map(|it| &it.config));
        let mut wanted = match present {
            Some(present) => TopicSettings {
                read_queues: present.read_queues.max(model.read_queues),
                write_queues: present.write_queues.max(model.write_queues),
                perm: present.perm | model.perm,
                is_ordered: present.is_ordered || model.is_ordered,
                ..present.clone()
            },
            None if is_rocketmq => model.portable(),
            None => model.without_ignored_attributes(),
        };
        match present {
            Some(_) => not_set.extend(model.attributes_missing_from(&wanted)),
            None => left_out.extend(model.attributes_missing_from(&wanted)),
        }
        let retention = TopicRetention::of(&model.attributes);
        if retention.compacts || retention.time == RetentionTime::Forever {
            lasting.push(topic);
        }
        if closed.contains(topic) {
            // While both brokers are in the route, equal counts keep a key that stays in its queue.
            wanted.write_queues = model.write_queues;
            wanted.perm &= !perm::READ;
        }
        if present != Some(&wanted) {
            let write_queues = present.map_or(0, |present| present.write_queues);
            let readable = TopicSettings { write_queues, ..wanted.clone() };
            plan.call(Phase::Prepare, address, request(present, &readable));
            plan.call(Phase::Open, address, request(Some(&readable), &wanted));
            changed.push(topic);
        }
        let readers = metadata.readers(topic).into_keys();
        for group in readers.filter(|it| moves(it) && from.groups.contains_key(*it)) {
            for queue_id in 0..wanted.read_queues as i32 {
                let broker_name = to.node.name.clone();
                let queue = MessageQueue { broker_name, queue_id, topic: topic.clone() };
                plan.add(Phase::Offsets, address, Action::StartReading(group.into(), queue));
            }
        }
        if wanted.is_writable() {
            writable.push(topic.clone());
        }
    }
    caution_left_out(plan, &to.node.name, &left_out);
    if !lasting.is_empty() {
        let (broker, topics) = (&from.node.name, some(lasting));
        plan.caution(format!(
            "what {broker} holds of compacted topics, or of those kept for ever, stays there and is lost once it is retired: {topics}"
        ));
    }
    if !not_set.is_empty() {
        let (broker, attributes) = (&to.node.name, some(not_set));
        plan.caution(format!("topics that {broker} has already do not get {attributes}"));
    }
    if !changed.is_empty() {
        let (how_many, broker) = (count(changed.len() as u64, "topic"), &to.node.name);
        plan.steps.push(format!("create or widen {how_many} on {broker}: {}", some(changed)));
    }
    writable
}
