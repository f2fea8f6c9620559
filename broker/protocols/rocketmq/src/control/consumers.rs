//! Who is in each consumer group, and what the group subscribes to.
//!
//! A plain state machine: it takes heartbeats and time, and says which groups changed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use ringmq_config::BrokerConfig;
use ringmq_engine::ClientId;
use ringmq_engine::catalog::{Subscription, Subscriptions};
use ringmq_remoting::body::{
    Connection, ConsumerConnections, ConsumerData, MessageModel, SubscriptionData,
};

use super::conflicts::Interest;
use super::members::{Member, Members};
use crate::subscription::filter_of;

/// Over all groups.
const MAX_MEMBERS: usize = 500_000;
const MAX_SUBSCRIPTIONS: usize = 500_000;
/// Parsed, a filter takes up to ten times its text.
const MAX_FILTER_MIB: usize = 8;
/// How much is kept of an expression that is only to be shown.
pub(super) const SHOWN_CHARS: usize = 1024;

#[derive(Default)]
struct Group {
    members: Members,
    subscriptions: Subscriptions,
    /// As the latest heartbeat had it, without the connections.
    shown: ConsumerConnections,
    conflict: Option<String>,
}

/// Each topic with each group that subscribes to it.
#[derive(Default)]
struct Subscribers(BTreeSet<(String, String)>);

impl Subscribers {
    fn change(&mut self, group: &str, old: &Subscriptions, new: &Subscriptions) {
        for topic in old.topics.keys().filter(|&topic| !new.topics.contains_key(topic)) {
            self.0.remove(&(topic.clone(), group.into()));
        }
        for topic in new.topics.keys().filter(|&topic| !old.topics.contains_key(topic)) {
            self.0.insert((topic.clone(), group.into()));
        }
    }
}

#[derive(Default)]
pub(super) struct Consumers {
    groups: HashMap<String, Group>,
    /// The groups of each connection.
    memberships: HashMap<ClientId, BTreeSet<String>>,
    subscribers: Subscribers,
    pub tunnelled: HashSet<ClientId>,
    members: usize,
    filter_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Change {
    /// Members or subscribed topics differ, so the members must share out the queues again.
    pub rebalance: bool,
    /// What the data threads know of the group is out of date.
    pub subscriptions: bool,
    /// The group has a conflict that it did not have in this form.
    pub conflict: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the broker has room for {MAX_MEMBERS} group members and {MAX_SUBSCRIPTIONS} subscriptions, \
     with {MAX_FILTER_MIB} MiB of filters; use fewer, or add a broker"
)]
pub(super) struct Full;

impl Consumers {
    pub(super) fn heartbeat(
        &mut self,
        client: ClientId,
        connection: &Connection,
        data: &ConsumerData,
        config: &BrokerConfig,
        now: Instant,
    ) -> Result<Change, Full> {
        let known = self.groups.get(&data.group_name);
        let is_first = known.is_none();
        let is_new = known.is_none_or(|group| !group.members.contains(client));
        let had = known.map_or(0, |group| group.subscriptions.topics.len());
        let had_bytes = known.map_or(0, |group| filter_bytes(&group.subscriptions));
        let would_take = |offered: &SubscriptionData| {
            let kept = known.and_then(|group| newer(&group.subscriptions, offered));
            kept.map_or(offered.sub_string.len(), |kept| kept.text_bytes)
        };
        let bytes: usize = data.subscription_data_set.iter().map(would_take).sum();
        if self.filter_bytes - had_bytes + bytes > MAX_FILTER_MIB << 20
            || is_new && self.members >= MAX_MEMBERS
            || self.subscribers.0.len() - had + data.subscription_data_set.len() > MAX_SUBSCRIPTIONS
        {
            return Err(Full);
        }
        let group = self.groups.entry(data.group_name.clone()).or_default();
        let member = Member {
            client,
            connection: connection.clone(),
            interest: Interest::of(data).map(Rc::new),
            is_tunnelled: self.tunnelled.contains(&client),
            last_heartbeat: now.into(),
        };
        let mut conflict = false;
        if group.members.insert(member) {
            let found = group.members.diagnose();
            conflict = found.is_some() && found != group.conflict;
            group.conflict = found;
        }
        group.shown = shown(data);
        self.memberships.entry(client).or_default().insert(data.group_name.clone());
        self.members += usize::from(is_new);

        let (old, new) = (&group.subscriptions, merge(&group.subscriptions, data, config));
        let same_topics = old.topics.len() == new.topics.len()
            && new.topics.keys().all(|topic| old.topics.contains_key(topic));
        let change = Change {
            rebalance: is_new || !same_topics,
            subscriptions: is_first || *old != new,
            conflict,
        };
        self.subscribers.change(&data.group_name, old, &new);
        self.filter_bytes = self.filter_bytes - had_bytes + filter_bytes(&new);
        group.subscriptions = new;
        Ok(change)
    }

    /// Whether the connection was in the group.
    pub(super) fn leave(&mut self, client: ClientId, name: &str) -> bool {
        let Some(group) = self.groups.get_mut(name) else { return false };
        if !group.members.remove(client) {
            return false;
        }
        self.members -= 1;
        group.conflict = group.members.diagnose();
        if group.members.len() == 0 {
            self.subscribers.change(name, &group.subscriptions, &Subscriptions::default());
            self.filter_bytes -= filter_bytes(&group.subscriptions);
            self.groups.remove(name);
        }
        if self
            .memberships
            .get_mut(&client)
            .is_some_and(|groups| groups.remove(name) && groups.is_empty())
        {
            self.memberships.remove(&client);
        }
        true
    }

    pub(super) fn groups_of(&self, client: ClientId) -> BTreeSet<String> {
        self.memberships.get(&client).cloned().unwrap_or_default()
    }

    /// The members that have sent no heartbeat for longer than `timeout`, with their groups.
    pub(super) fn silent(&self, timeout: Duration, now: Instant) -> Vec<(ClientId, String)> {
        let members = (self.groups.iter())
            .flat_map(|(name, group)| group.members.iter().map(move |member| (name, member)));
        let silent = members.filter(|(_, member)| now - member.last_heartbeat.get() > timeout);
        silent.map(|(name, member)| (member.client, name.clone())).collect()
    }

    pub(super) fn clients(&self, group: &str) -> impl Iterator<Item = ClientId> {
        self.groups.get(group).into_iter().flat_map(|it| it.members.iter()).map(|it| it.client)
    }

    pub(super) fn members_of(&self, group: &str) -> usize {
        self.groups.get(group).map_or(0, |group| group.members.len())
    }

    /// In order, and each id once: a client that has reconnected must not be given two shares.
    pub(super) fn client_ids(&self, group: &str) -> Vec<&str> {
        self.groups.get(group).map(|group| group.members.ids().collect()).unwrap_or_default()
    }

    /// The connection of a client id. Of a client that has reconnected, it is the newer one.
    pub(super) fn with_id(&self, group: &str, client_id: &str) -> Option<ClientId> {
        let own = self.groups.get(group)?.members.with_id(client_id);
        own.max_by_key(|member| member.last_heartbeat.get()).map(|member| member.client)
    }

    /// The groups that subscribe to a topic.
    pub(super) fn subscribers(&self, topic: &str) -> impl Iterator<Item = &str> {
        let from = self.subscribers.0.range((topic.to_owned(), String::new())..);
        from.take_while(move |(other, _)| other == topic).map(|(_, group)| group.as_str())
    }

    pub(super) fn subscriptions(&self, group: &str) -> Option<&Subscriptions> {
        self.groups.get(group).map(|group| &group.subscriptions)
    }

    pub(super) fn connections(&self, group: &str) -> Option<ConsumerConnections> {
        let group = self.groups.get(group)?;
        let connection_set = group.members.iter().map(|member| member.connection.clone()).collect();
        Some(ConsumerConnections { connection_set, ..group.shown.clone() })
    }

    /// A group's subscriptions by topic, as the latest heartbeat had them.
    pub(super) fn shown_subscriptions(
        &self,
        group: &str,
    ) -> Option<&BTreeMap<String, SubscriptionData>> {
        self.groups.get(group).map(|group| &group.shown.subscription_table)
    }

    pub(super) fn conflict(&self, group: &str) -> Option<&str> {
        self.groups.get(group)?.conflict.as_deref()
    }

    /// The topics that the group's conflict may name.
    pub(super) fn topics_in_conflict(&self, group: &str) -> impl Iterator<Item = &String> {
        let group = self.groups.get(group).filter(|group| group.conflict.is_some());
        group.into_iter().flat_map(|group| group.members.interests()).flat_map(|it| &it.topics)
    }

    pub(super) fn conflicts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.groups.keys().filter_map(|name| Some((name.as_str(), self.conflict(name)?)))
    }

    pub(super) fn members(&self) -> usize {
        self.members
    }
}

fn filter_bytes(subscriptions: &Subscriptions) -> usize {
    subscriptions.topics.values().map(|subscription| subscription.text_bytes).sum()
}

fn newer<'a>(current: &'a Subscriptions, offered: &SubscriptionData) -> Option<&'a Subscription> {
    current.topics.get(&offered.topic).filter(|known| known.version >= offered.sub_version)
}

fn shown(data: &ConsumerData) -> ConsumerConnections {
    let cut = |text: &str| text.chars().take(SHOWN_CHARS).collect();
    let entry = |sub: &SubscriptionData| {
        let expression_type =
            if sub.filters_by_tag() { "TAG".into() } else { cut(&sub.expression_type) };
        let (sub_string, topic) = (cut(&sub.sub_string), sub.topic.clone());
        (topic.clone(), SubscriptionData { expression_type, sub_string, topic, ..*sub })
    };
    ConsumerConnections {
        connection_set: Vec::new(),
        consume_from_where: data.consume_from_where,
        consume_type: data.consume_type,
        message_model: data.message_model,
        subscription_table: data.subscription_data_set.iter().map(entry).collect(),
    }
}

/// As in RocketMQ, the latest heartbeat decides the topics for the whole group,
/// and the highest version decides each topic's filter.
fn merge(current: &Subscriptions, data: &ConsumerData, config: &BrokerConfig) -> Subscriptions {
    let topics = data.subscription_data_set.iter().map(|offered| {
        let subscription = newer(current, offered).cloned().unwrap_or_else(|| Subscription {
            version: offered.sub_version,
            text_bytes: offered.sub_string.len(),
            filter: filter_of(offered, config),
        });
        (offered.topic.clone(), subscription)
    });
    let is_broadcast = data.message_model == MessageModel::Broadcasting;
    Subscriptions { is_broadcast, topics: topics.collect() }
}

#[cfg(test)]
mod tests {
    use ringmq_engine::{Filter, ShardId};
    use ringmq_records::TagFilter;

    use super::*;

    fn client(serial: u32) -> ClientId {
        ClientId { shard: ShardId(0), connection: serial.into() }
    }

    fn config() -> BrokerConfig {
        BrokerConfig::dev("store".as_ref(), 10911, ([127, 0, 0, 1], 9876).into())
    }

    impl Consumers {
        fn beat(&mut self, serial: u32, id: &str, data: &ConsumerData, now: Instant) -> Change {
            let client_addr = format!("10.0.0.{serial}:1");
            let connection = Connection { client_addr, client_id: id.into(), ..Default::default() };
            self.heartbeat(client(serial), &connection, data, &config(), now).unwrap()
        }
    }

    fn data(subscriptions: &[(&str, &str, i64)]) -> ConsumerData {
        let subscribe = |&(topic, tags, version): &(&str, &str, i64)| {
            SubscriptionData::by_tags(topic, tags, version)
        };
        ConsumerData {
            group_name: "g".into(),
            subscription_data_set: subscriptions.iter().map(subscribe).collect(),
            ..ConsumerData::default()
        }
    }

    #[test]
    fn only_new_members_and_topics_cause_a_rebalance() {
        let (mut consumers, now) = (Consumers::default(), Instant::now());
        let mut beat = |serial, subscriptions: &[_]| {
            let change = consumers.beat(serial, "id", &data(subscriptions), now);
            let filter = consumers.subscriptions("g").unwrap().topics["t"].filter.clone().unwrap();
            (change.rebalance, change.subscriptions, filter)
        };
        let tags = |tags| Filter::Tags(TagFilter::parse(tags).unwrap());
        assert_eq!(beat(1, &[("t", "a", 5)]), (true, true, tags("a")));
        assert_eq!(beat(1, &[("t", "a", 5)]), (false, false, tags("a")));
        assert_eq!(beat(1, &[("t", "older", 4)]), (false, false, tags("a")));
        assert_eq!(beat(1, &[("t", "b", 6)]), (false, true, tags("b")));
        assert_eq!(beat(1, &[("t", "b", 6), ("u", "*", 1)]), (true, true, tags("b")));
        assert_eq!(beat(2, &[("t", "b", 6), ("u", "*", 1)]), (true, false, tags("b")));
        assert_eq!(consumers.client_ids("g").len(), 1);
    }

    #[test]
    fn a_conflict_is_told_once_and_ends_with_its_cause() {
        let (mut consumers, now) = (Consumers::default(), Instant::now());
        assert!(!consumers.beat(1, "one", &data(&[("t", "a || b", 1)]), now).conflict);
        assert!(!consumers.beat(2, "two", &data(&[("t", "b||a", 2)]), now).conflict);
        assert!(consumers.beat(3, "one", &data(&[("t", "c", 3)]), now).conflict);
        assert!(!consumers.beat(3, "one", &data(&[("t", "c", 3)]), now).conflict);
        let conflict = consumers.conflict("g").unwrap();
        assert!(conflict.contains(r#"t "a||b" at 10.0.0.1:1, 10.0.0.2:1"#), "{conflict}");
        assert!(conflict.contains(r#""one" at 10.0.0.1:1, 10.0.0.3:1"#), "{conflict}");
        consumers.leave(client(3), "g");
        assert_eq!(consumers.conflict("g"), None);
    }

    #[test]
    fn a_member_that_changes_or_is_tunnelled_ends_its_conflict() {
        let (mut consumers, now) = (Consumers::default(), Instant::now());
        let [a, b] = ["a", "b"].map(|tags| data(&[("t", tags, 1)]));
        consumers.beat(1, "one", &a, now);
        assert!(consumers.beat(2, "one", &b, now).conflict);
        consumers.beat(2, "two", &a, now);
        assert_eq!(consumers.conflict("g"), None);
        consumers.tunnelled.insert(client(3));
        consumers.beat(3, "one", &b, now + Duration::from_secs(1));
        assert_eq!(consumers.conflict("g"), None);
        assert_eq!(consumers.client_ids("g"), ["one", "two"]);
        assert_eq!(consumers.with_id("g", "one"), Some(client(3)));
        consumers.beat(1, "one", &a, now + Duration::from_secs(2));
        assert_eq!(consumers.with_id("g", "one"), Some(client(1)));
        consumers.leave(client(1), "g");
        assert_eq!(consumers.client_ids("g"), ["one", "two"]);
    }

    #[test]
    fn the_data_threads_hear_once_of_many_members_that_are_alike() {
        let (mut consumers, now) = (Consumers::default(), Instant::now());
        let data = data(&[("t", "*", 1)]);
        let changes = (0..1500).map(|n| consumers.beat(n, &n.to_string(), &data, now));
        assert_eq!(changes.filter(|change| change.subscriptions).count(), 1);
        assert_eq!((consumers.members_of("g"), consumers.conflict("g")), (1500, None));
    }

    #[test]
    fn a_topics_subscribers_follow_the_heartbeats() {
        let (mut consumers, now) = (Consumers::default(), Instant::now());
        let other = ConsumerData { group_name: "h".into(), ..data(&[("t", "*", 1)]) };
        consumers.beat(1, "id", &other, now);
        consumers.beat(1, "id", &data(&[("t", "*", 1), ("tt", "*", 1)]), now);
        consumers.beat(1, "id", &data(&[("t", "*", 1), ("u", "*", 1)]), now);
        let of = |topic| Vec::from_iter(consumers.subscribers(topic));
        assert_eq!(["t", "tt", "u"].map(of), [vec!["g", "h"], vec![], vec!["g"]]);
    }

    #[test]
    fn filters_are_bounded_in_bytes() {
        let (mut consumers, now) = (Consumers::default(), Instant::now());
        let (half, config) = ("a".repeat(MAX_FILTER_MIB << 19), config());
        consumers.beat(1, "id", &data(&[("t", &half, 2), ("u", &half, 2)]), now);
        let more = data(&[("t", "older", 1), ("u", "older", 1), ("v", "*", 1)]);
        assert_eq!(
            consumers.heartbeat(client(1), &Default::default(), &more, &config, now),
            Err(Full)
        );
    }

    #[test]
    fn a_group_is_forgotten_with_its_last_member() {
        let (mut consumers, start) = (Consumers::default(), Instant::now());
        let (timeout, later) = (Duration::from_secs(120), start + Duration::from_secs(121));
        consumers.beat(1, "one", &data(&[("t", "*", 1)]), start);
        consumers.beat(2, "two", &data(&[("t", "*", 1)]), later);
        assert_eq!(consumers.silent(timeout, later), [(client(1), "g".to_owned())]);
        assert!(consumers.leave(client(1), "g") && !consumers.leave(client(1), "g"));
        assert!(consumers.subscriptions("g").is_some());
        assert!(consumers.leave(client(2), "g"));
        assert!(consumers.groups.is_empty() && consumers.memberships.is_empty());
        assert_eq!((consumers.members, consumers.filter_bytes), (0, 0));
        assert!(consumers.subscribers.0.is_empty());
    }
}
