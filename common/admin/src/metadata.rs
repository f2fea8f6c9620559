//! Every broker's topics and groups, whether it is ringmq or RocketMQ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use ringmq_client::{Broker, Groups};
use ringmq_cluster::TopicSettings;
use ringmq_cluster::progress::HeldCount;
use ringmq_cluster::stats::{Backlog, GroupStats, TopicStats};
use ringmq_records::name::{self, is_internal_group};
use ringmq_remoting::body::{MessageModel, TopicConfig};

use crate::census::{Census, Topics};
use crate::humanize::some;
use crate::nodes::{Node, chosen, if_supported, named};
use crate::{Admin, Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    All,
    Groups,
    /// One topic, with the groups that read it.
    Topic(&'a str),
    Group(&'a str),
}

pub(crate) struct BrokerMetadata {
    pub node: Node,
    pub topics: BTreeMap<String, TopicStats>,
    pub groups: BTreeMap<String, GroupStats>,
}

#[derive(Default)]
pub(crate) struct ClusterMetadata {
    pub hosts: Vec<BrokerMetadata>,
    /// It has the catalog's rows for the topics in the scope.
    pub census: Census,
    missing: Vec<(Node, Error)>,
    /// For each topic, its groups with the numbers of their hosts. A plan may ask for every topic.
    groups_by_topic: OnceLock<BTreeMap<String, Vec<(usize, String)>>>,
}

impl ClusterMetadata {
    pub(crate) fn warnings(&self) -> Vec<String> {
        let silent = self.missing.iter().map(|(node, why)| node.left_out(why));
        silent.chain(self.census.warnings()).collect()
    }

    /// Fails unless every broker in the routes has answered, as a change must not overlook any.
    pub(crate) fn complete(mut self) -> Result<Self> {
        self.missing.pop().map_or(Ok(self), |(_, why)| Err(why))
    }

    pub(crate) fn nodes(&self) -> Vec<Node> {
        self.hosts.iter().map(|host| host.node.clone()).collect()
    }

    /// The brokers to create something on, as [`chosen`] picks them.
    pub(crate) fn chosen(&self, names: &[String]) -> Result<Vec<&BrokerMetadata>> {
        let nodes = self.nodes();
        let chosen = chosen(&nodes, names)?;
        Ok(self.hosts.iter().filter(|host| chosen.contains(&&host.node)).collect())
    }

    /// Narrows the hosts of a topic or a group to the `brokers` that a change names, if it names any.
    pub(crate) fn narrow<'a, T>(
        &self,
        mut hosts: Vec<(&'a BrokerMetadata, T)>,
        brokers: &[String],
        kind: &str,
        name: &str,
    ) -> Result<Vec<(&'a BrokerMetadata, T)>> {
        let nodes = self.nodes();
        let named = named(&nodes, brokers)?;
        hosts.retain(|(host, _)| named.is_empty() || named.contains(&&host.node));
        let why = format!("{name} is not on that broker; use `ringmq {kind} create`");
        if hosts.is_empty() { Err(Error::Conflict(why)) } else { Ok(hosts) }
    }

    pub(crate) fn topic_hosts(&self, topic: &str) -> Vec<(&BrokerMetadata, &TopicStats)> {
        self.hosts.iter().filter_map(|host| Some((host, host.topics.get(topic)?))).collect()
    }

    pub(crate) fn group_hosts(&self, group: &str) -> Vec<(&BrokerMetadata, &GroupStats)> {
        self.hosts.iter().filter_map(|host| Some((host, host.groups.get(group)?))).collect()
    }

    /// The groups that use the topic, once for each broker on which they do.
    fn groups_using(&self, topic: &str) -> impl Iterator<Item = &GroupStats> + use<'_> {
        let by_topic = self.groups_by_topic.get_or_init(|| {
            let mut by_topic = BTreeMap::<_, Vec<_>>::new();
            for (at, host) in self.hosts.iter().enumerate() {
                for (name, group) in &host.groups {
                    for topic in group.topics.keys() {
                        by_topic.entry(topic.clone()).or_default().push((at, name.clone()));
                    }
                }
            }
            by_topic
        });
        by_topic.get(topic).into_iter().flatten().map(|(at, name)| &self.hosts[*at].groups[name])
    }

    /// The users' groups that have a backlog in the topic to keep track of, on any broker.
    pub(crate) fn readers(&self, topic: &str) -> BTreeMap<&str, &GroupStats> {
        let readers = self.groups_using(topic).filter(|group| {
            !is_internal_group(&group.config.name) && group.topics[topic].backlog.is_some()
        });
        readers.map(|group| (group.config.name.as_str(), group)).collect()
    }

    /// Whether the topic's keys rely on the number of its queues.
    pub(crate) fn is_ordered(&self, topic: &str) -> bool {
        let is_fifo =
            |it: &TopicSettings| it.attributes.get("message.type").is_some_and(|it| it == "FIFO");
        self.topic_hosts(topic).iter().any(|(_, it)| it.config.is_ordered || is_fifo(&it.config))
            || self.groups_using(topic).any(|group| group.is_orderly)
    }
}

impl Admin {
    pub(crate) async fn metadata(&self, scope: Scope<'_>) -> Result<ClusterMetadata> {
        let topics = match scope {
            Scope::All => Topics::All,
            Scope::Topic(topic) => Topics::One(topic),
            Scope::Groups | Scope::Group(_) => Topics::None,
        };
        let census = self.census(topics).await?;
        let metadata = self.metadata_of(census.leaders(), scope).await?;
        Ok(ClusterMetadata { census, ..metadata })
    }

    pub(crate) async fn metadata_of(
        &self,
        nodes: Vec<Node>,
        scope: Scope<'_>,
    ) -> Result<ClusterMetadata> {
        let answers = self.ask_each(&nodes, |broker| stats(broker, scope)).await;
        let mut metadata = ClusterMetadata::default();
        for (node, answer) in nodes.into_iter().zip(answers) {
            let (topics, groups) = match answer {
                Ok(stats) => stats,
                Err(why) => {
                    metadata.missing.push((node, why.into()));
                    continue;
                }
            };
            let by_name = |mut topic: TopicStats| {
                topic.is_internal |= node.has_name(&topic.config.name);
                (topic.config.name.clone(), topic)
            };
            let topics = topics.into_iter().map(by_name).collect();
            let groups = groups.into_iter().map(|it| (it.config.name.clone(), it)).collect();
            metadata.hosts.push(BrokerMetadata { node, topics, groups });
        }
        if metadata.hosts.is_empty() { metadata.complete() } else { Ok(metadata) }
    }

    /// The metadata of one topic, which must exist.
    pub(crate) async fn topic_metadata(&self, topic: &str) -> Result<ClusterMetadata> {
        let metadata = self.metadata(Scope::Topic(topic)).await?;
        if !metadata.topic_hosts(topic).is_empty() {
            return Ok(metadata);
        }
        metadata.complete()?;
        Err(self.no_topic(topic).await)
    }

    /// The topics that the user may see, and a warning for each broker that does not answer. A name
    /// server knows no policies, so its list has others too.
    pub(crate) async fn visible_topics(&self) -> Result<(BTreeSet<String>, Vec<String>)> {
        let (hosts, warnings) =
            self.ask_leaders(|broker| async move { topics_of(&broker, None).await }).await?;
        let topics = hosts.into_iter().flat_map(|(_, topics)| topics);
        Ok((topics.map(|topic| topic.config.name).collect(), warnings))
    }

    /// The name of the topic that RocketMQ's clients know by `alias`, if a broker has one.
    pub(crate) async fn topic_known_as(&self, alias: &str) -> Result<Option<String>> {
        let ask = |broker| async move { topics_of(&broker, Some(alias)).await };
        let mut topics = self.ask_leaders(ask).await?.0.into_iter().flat_map(|(_, topics)| topics);
        Ok(topics.next().map(|topic| topic.config.name))
    }

    /// The name itself, unless it is an alias.
    pub(crate) async fn real_name(&self, topic: String) -> Result<String> {
        match name::may_be_alias(&topic) {
            true => Ok(self.topic_known_as(&topic).await?.unwrap_or(topic)),
            false => Ok(topic),
        }
    }

    pub(crate) async fn no_topic(&self, topic: &str) -> Error {
        let absent = self.census(Topics::One(topic)).await.unwrap_or_default().absent;
        if let Some(first) = absent.first().filter(|_| !name::is_retry_topic(topic)) {
            let (all, first) = (some(absent.iter().map(|it| &it.name)), &first.name);
            return Error::Conflict(format!(
                "{topic} is only on brokers that are down: {all}; start them, or if one is gone \
                 for good, `ringmq cluster forget {first}`"
            ));
        }
        let (known, _) = self.visible_topics().await.unwrap_or_default();
        if let Some(real) = known.iter().find(|it| *it != topic && name::alias(it) == topic) {
            return Error::NotFound(format!("{topic} is an alias; name the topic {real}"));
        }
        let others = known.iter().filter(|name| *name != topic);
        Error::unknown("topic", topic, others, "`ringmq topic list` shows them")
    }

    /// The metadata of one group, which must exist.
    pub(crate) async fn group_metadata(&self, group: &str) -> Result<ClusterMetadata> {
        let metadata = self.metadata(Scope::Group(group)).await?;
        if !metadata.group_hosts(group).is_empty() {
            return Ok(metadata);
        }
        let metadata = metadata.complete()?;
        let (nodes, down) =
            (metadata.nodes(), some(metadata.census.absent.iter().map(|it| &it.name)));
        let known = self.ask_each(&nodes, |broker| async move { broker.groups().await }).await;
        let known = BTreeSet::from_iter(known.into_iter().flatten().flat_map(BTreeMap::into_keys));
        let unknown =
            Error::unknown("consumer group", group, known, "`ringmq group list` shows them");
        Err(match down.is_empty() {
            true => unknown,
            false => Error::NotFound(format!("{unknown} (not asked, for being down: {down})")),
        })
    }
}

async fn stats(
    broker: Broker,
    scope: Scope<'_>,
) -> ringmq_client::Result<(Vec<TopicStats>, Vec<GroupStats>)> {
    let (topics, groups) = match scope {
        Scope::All => (topics_of(&broker, None).await?, Groups::All),
        Scope::Groups => (Vec::new(), Groups::All),
        Scope::Topic(topic) => (topics_of(&broker, Some(topic)).await?, Groups::Reading(topic)),
        Scope::Group(group) => (Vec::new(), Groups::Named(group)),
    };
    Ok((topics, groups_of(&broker, groups).await?))
}

pub(crate) async fn topics_of(
    broker: &Broker,
    only: Option<&str>,
) -> ringmq_client::Result<Vec<TopicStats>> {
    if let Some(topics) = if_supported(broker.topic_stats(only).await)? {
        return Ok(topics);
    }
    let stats = |(topic, config): (String, TopicConfig)| TopicStats {
        is_internal: name::is_system_topic(&topic)
            || name::is_retry_topic(&topic)
            || name::is_dlq_topic(&topic)
            || topic.ends_with(&name::reply_topic("")),
        class: String::new(),
        messages: None,
        flow: None,
        config: config.into(),
    };
    let topics = broker.topics().await?.into_iter();
    Ok(topics.filter(|(name, _)| only.is_none_or(|only| only == name)).map(stats).collect())
}

/// The timers and half messages that are to join a topic's queues from `first_queue` on. `None` if
/// the broker cannot count them.
pub(crate) async fn held_of(
    broker: &Broker,
    topic: &str,
    first_queue: u32,
) -> Result<Option<HeldCount>> {
    let counts = if_supported(broker.held_counts(topic).await)?;
    Ok(counts.map(|counts| counts.into_iter().skip(first_queue as usize).sum()))
}

pub(crate) async fn groups_of(
    broker: &Broker,
    which: Groups<'_>,
) -> ringmq_client::Result<Vec<GroupStats>> {
    if let Some(groups) = if_supported(broker.group_stats(which).await)? {
        return Ok(groups);
    }
    let (mut rows, mut backlogs) = (Vec::new(), crate::rocketmq::backlogs(broker, which).await?);
    for (group, config) in broker.groups().await? {
        if matches!(which, Groups::Named(wanted) if wanted != group) {
            continue;
        }
        let mut row = GroupStats {
            is_orderly: config.consume_message_orderly,
            config: config.into(),
            ..Default::default()
        };
        for (topic, messages) in backlogs.remove(&group).unwrap_or_default() {
            row.topics.entry(topic).or_default().backlog =
                Some(Backlog { messages, ..Backlog::default() });
        }
        if let Groups::Reading(topic) = which {
            row.topics.retain(|name, _| name == topic);
            if row.topics.is_empty() {
                continue;
            }
        }
        if let Some(members) = broker.members(&group).await? {
            row.members = members.connection_set.len();
            row.is_broadcast = members.message_model == MessageModel::Broadcasting;
        }
        rows.push(row);
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use ringmq_cluster::GroupSettings;
    use ringmq_cluster::stats::Reading;

    use super::*;

    #[test]
    fn a_question_about_a_topic_looks_at_its_own_groups_alone() {
        let group = |n: usize| {
            let reading = Reading { backlog: (n < 1000).then(Backlog::default), flow: None };
            let (name, topics) = (format!("g{n}"), [(format!("t{}", n % 1000), reading)].into());
            let config = GroupSettings::new(&name);
            (name, GroupStats { config, topics, is_orderly: n == 1007, ..Default::default() })
        };
        let host = |name: &str| BrokerMetadata {
            node: Node { cluster: "c".into(), name: name.into(), id: 0, address: name.into() },
            topics: BTreeMap::new(),
            groups: (0..2000).map(group).collect(),
        };
        let metadata = ClusterMetadata { hosts: vec![host("a"), host("b")], ..Default::default() };
        assert_eq!(metadata.groups_using("t7").count(), 4);
        assert_eq!(Vec::from_iter(metadata.readers("t7").into_keys()), ["g7"]);
        assert_eq!(["t7", "t8", "none"].map(|it| metadata.is_ordered(it)), [true, false, false]);
    }
}
