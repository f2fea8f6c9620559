//! Every broker's topics and groups, whether it is ringmq or RocketMQ.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_client::{Broker, Groups};
use ringmq_cluster::TopicSettings;
use ringmq_cluster::progress::HeldCount;
use ringmq_cluster::stats::{Backlog, GroupStats, TopicStats};
use ringmq_records::name::{self, is_internal_group};
use ringmq_remoting::body::{MessageModel, TopicConfig};

use crate::sites::{Site, chosen, if_supported, named};
use crate::{Admin, Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    All,
    Groups,
    /// One topic, with the groups that read it.
    Topic(&'a str),
    Group(&'a str),
}

pub(crate) struct Part {
    pub site: Site,
    pub topics: BTreeMap<String, TopicStats>,
    pub groups: BTreeMap<String, GroupStats>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub parts: Vec<Part>,
    missing: Vec<(Site, Error)>,
}

impl Census {
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.missing.iter().map(|(site, why)| site.left_out(why)).collect()
    }

    /// Fails unless every broker has answered, as a change must not overlook any.
    pub(crate) fn whole(mut self) -> Result<Self> {
        self.missing.pop().map_or(Ok(self), |(_, why)| Err(why))
    }

    pub(crate) fn sites(&self) -> Vec<Site> {
        self.parts.iter().map(|part| part.site.clone()).collect()
    }

    /// The brokers to create something on, as [`chosen`] picks them.
    pub(crate) fn chosen(&self, names: &[String]) -> Result<Vec<&Part>> {
        let sites = self.sites();
        let chosen = chosen(&sites, names)?;
        Ok(self.parts.iter().filter(|part| chosen.contains(&&part.site)).collect())
    }

    /// Narrows the hosts of a topic or a group to the `brokers` that a change names, if it names any.
    pub(crate) fn narrow<'a, T>(
        &self,
        mut hosts: Vec<(&'a Part, T)>,
        brokers: &[String],
        kind: &str,
        name: &str,
    ) -> Result<Vec<(&'a Part, T)>> {
        let sites = self.sites();
        let named = named(&sites, brokers)?;
        hosts.retain(|(part, _)| named.is_empty() || named.contains(&&part.site));
        let why = format!("{name} is not on that broker; use `ringmq {kind} create`");
        if hosts.is_empty() { Err(Error::Conflict(why)) } else { Ok(hosts) }
    }

    pub(crate) fn holders<'a>(&'a self, topic: &str) -> Vec<(&'a Part, &'a TopicStats)> {
        self.parts.iter().filter_map(|part| Some((part, part.topics.get(topic)?))).collect()
    }

    pub(crate) fn hosts<'a>(&'a self, group: &str) -> Vec<(&'a Part, &'a GroupStats)> {
        self.parts.iter().filter_map(|part| Some((part, part.groups.get(group)?))).collect()
    }

    /// The users' groups that have a backlog in the topic to keep track of, on any broker.
    pub(crate) fn readers(&self, topic: &str) -> BTreeMap<&str, &GroupStats> {
        let groups = self.parts.iter().flat_map(|part| &part.groups);
        let readers = groups.filter(|(name, group)| {
            !is_internal_group(name)
                && group.topics.get(topic).is_some_and(|it| it.backlog.is_some())
        });
        readers.map(|(name, group)| (name.as_str(), group)).collect()
    }

    /// Whether the topic's keys rely on the number of its queues.
    pub(crate) fn is_ordered(&self, topic: &str) -> bool {
        let is_fifo =
            |it: &TopicSettings| it.attributes.get("message.type").is_some_and(|it| it == "FIFO");
        let mut groups = self.parts.iter().flat_map(|part| part.groups.values());
        self.holders(topic).iter().any(|(_, it)| it.config.is_ordered || is_fifo(&it.config))
            || groups.any(|group| group.is_orderly && group.topics.contains_key(topic))
    }
}

impl Admin {
    pub(crate) async fn census(&self, scope: Scope<'_>) -> Result<Census> {
        self.census_of(self.leaders().await?, scope).await
    }

    pub(crate) async fn census_of(&self, sites: Vec<Site>, scope: Scope<'_>) -> Result<Census> {
        let answers = self.ask_each(&sites, |broker| figures(broker, scope)).await;
        let mut census = Census::default();
        for (site, answer) in sites.into_iter().zip(answers) {
            let (topics, groups) = match answer {
                Ok(figures) => figures,
                Err(why) => {
                    census.missing.push((site, why.into()));
                    continue;
                }
            };
            let by_name = |mut topic: TopicStats| {
                topic.is_internal |= site.goes_by(&topic.config.name);
                (topic.config.name.clone(), topic)
            };
            let topics = topics.into_iter().map(by_name).collect();
            let groups = groups.into_iter().map(|it| (it.config.name.clone(), it)).collect();
            census.parts.push(Part { site, topics, groups });
        }
        if census.parts.is_empty() { census.whole() } else { Ok(census) }
    }

    /// The metadata of one topic, which must exist.
    pub(crate) async fn topic_census(&self, topic: &str) -> Result<Census> {
        let census = self.census(Scope::Topic(topic)).await?;
        if !census.holders(topic).is_empty() {
            return Ok(census);
        }
        census.whole()?;
        Err(self.no_topic(topic).await)
    }

    /// The topics that the user may see, and a warning for each broker that does not answer. A name
    /// server knows no policies, so its list has others too.
    pub(crate) async fn visible_topics(&self) -> Result<(BTreeSet<String>, Vec<String>)> {
        let (parts, warnings) =
            self.ask_leaders(|broker| async move { topics_of(&broker, None).await }).await?;
        let topics = parts.into_iter().flat_map(|(_, topics)| topics);
        Ok((topics.map(|topic| topic.config.name).collect(), warnings))
    }

    pub(crate) async fn no_topic(&self, topic: &str) -> Error {
        let (known, _) = self.visible_topics().await.unwrap_or_default();
        let others = known.iter().filter(|name| *name != topic);
        Error::unknown("topic", topic, others, "`ringmq topic list` shows them")
    }

    /// The metadata of one group, which must exist.
    pub(crate) async fn group_census(&self, group: &str) -> Result<Census> {
        let census = self.census(Scope::Group(group)).await?;
        if !census.hosts(group).is_empty() {
            return Ok(census);
        }
        let sites = census.whole()?.sites();
        let known = self.ask_each(&sites, |broker| async move { broker.groups().await }).await;
        let known = BTreeSet::from_iter(known.into_iter().flatten().flat_map(BTreeMap::into_keys));
        Err(Error::unknown("consumer group", group, known, "`ringmq group list` shows them"))
    }
}

async fn figures(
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
    let figures = |(topic, config): (String, TopicConfig)| TopicStats {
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
    Ok(topics.filter(|(name, _)| only.is_none_or(|only| only == name)).map(figures).collect())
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
