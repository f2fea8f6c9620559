//! Who is in each consumer group, and what the group subscribes to.
//!
//! A plain state machine: it takes heartbeats and time, and says which groups changed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_protocol::body::{ConsumerData, MessageModel};

use crate::catalog::{Subscription, Subscriptions, parse_filter};
use crate::mail::Peer;

/// Over all groups.
const MAX_MEMBERS: usize = 500_000;
const MAX_SUBSCRIPTIONS: usize = 500_000;

struct Member {
    client_id: String,
    last_heartbeat: Instant,
}

#[derive(Default)]
struct Group {
    members: HashMap<Peer, Member>,
    subscriptions: Subscriptions,
}

#[derive(Default)]
pub(super) struct Consumers {
    groups: HashMap<String, Group>,
    /// The groups of each connection.
    memberships: HashMap<Peer, BTreeSet<String>>,
    members: usize,
    subscriptions: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Change {
    /// Members or subscribed topics differ, so the members must share out the queues again.
    pub rebalance: bool,
    pub subscriptions: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the broker has room for {MAX_MEMBERS} group members and {MAX_SUBSCRIPTIONS} subscriptions; \
     use fewer, or add a broker"
)]
pub(super) struct Full;

impl Consumers {
    pub(super) fn heartbeat(
        &mut self,
        peer: Peer,
        client_id: &str,
        data: &ConsumerData,
        now: Instant,
    ) -> Result<Change, Full> {
        let known = self.groups.get(&data.group_name);
        let is_new = known.is_none_or(|group| !group.members.contains_key(&peer));
        let had = known.map_or(0, |group| group.subscriptions.topics.len());
        if is_new && self.members >= MAX_MEMBERS
            || self.subscriptions - had + data.subscription_data_set.len() > MAX_SUBSCRIPTIONS
        {
            return Err(Full);
        }
        let group = self.groups.entry(data.group_name.clone()).or_default();
        group.members.insert(peer, Member { client_id: client_id.into(), last_heartbeat: now });
        self.memberships.entry(peer).or_default().insert(data.group_name.clone());
        self.members += usize::from(is_new);

        let (old, new) = (&group.subscriptions, merge(&group.subscriptions, data));
        let same_topics = old.topics.len() == new.topics.len()
            && new.topics.keys().all(|topic| old.topics.contains_key(topic));
        let change =
            Change { rebalance: is_new || !same_topics, subscriptions: is_new || *old != new };
        self.subscriptions = self.subscriptions - had + new.topics.len();
        group.subscriptions = new;
        Ok(change)
    }

    /// Whether the connection was in the group.
    pub(super) fn leave(&mut self, peer: Peer, name: &str) -> bool {
        let Some(group) =
            self.groups.get_mut(name).filter(|group| group.members.contains_key(&peer))
        else {
            return false;
        };
        group.members.remove(&peer);
        self.members -= 1;
        if group.members.is_empty() {
            self.subscriptions -= group.subscriptions.topics.len();
            self.groups.remove(name);
        }
        if self
            .memberships
            .get_mut(&peer)
            .is_some_and(|groups| groups.remove(name) && groups.is_empty())
        {
            self.memberships.remove(&peer);
        }
        true
    }

    pub(super) fn groups_of(&self, peer: Peer) -> BTreeSet<String> {
        self.memberships.get(&peer).cloned().unwrap_or_default()
    }

    /// The members that have sent no heartbeat for longer than `timeout`, with their groups.
    pub(super) fn silent(&self, timeout: Duration, now: Instant) -> Vec<(Peer, String)> {
        let members = (self.groups.iter())
            .flat_map(|(name, group)| group.members.iter().map(move |member| (name, member)));
        let silent = members.filter(|(_, (_, member))| now - member.last_heartbeat > timeout);
        silent.map(|(name, (&peer, _))| (peer, name.clone())).collect()
    }

    pub(super) fn peers(&self, group: &str) -> impl Iterator<Item = Peer> {
        self.groups.get(group).into_iter().flat_map(|group| group.members.keys().copied())
    }

    /// Each id once: a client that has reconnected must not be given two shares.
    pub(super) fn client_ids(&self, group: &str) -> BTreeSet<String> {
        let members = self.groups.get(group).into_iter().flat_map(|group| group.members.values());
        members.map(|member| member.client_id.clone()).collect()
    }

    pub(super) fn subscriptions(&self, group: &str) -> Option<&Subscriptions> {
        self.groups.get(group).map(|group| &group.subscriptions)
    }

    pub(super) fn members(&self) -> usize {
        self.members
    }
}

/// As in RocketMQ, the latest heartbeat decides the topics for the whole group,
/// and the highest version decides each topic's filter.
fn merge(current: &Subscriptions, data: &ConsumerData) -> Subscriptions {
    let topics = data.subscription_data_set.iter().map(|offered| {
        let newer =
            current.topics.get(&offered.topic).filter(|known| known.version >= offered.sub_version);
        let subscription = newer.cloned().unwrap_or_else(|| Subscription {
            version: offered.sub_version,
            filter: parse_filter(Some(&offered.expression_type), &offered.sub_string),
        });
        (offered.topic.clone(), subscription)
    });
    let is_broadcast = data.message_model == MessageModel::Broadcasting;
    Subscriptions { is_broadcast, topics: topics.collect() }
}

#[cfg(test)]
mod tests {
    use ringmq_protocol::TagFilter;
    use ringmq_protocol::body::SubscriptionData;

    use super::*;
    use crate::worker::ConnectionId;

    fn peer(serial: u32) -> Peer {
        Peer { thread: 0, connection: ConnectionId::numbered(serial) }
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
            let change =
                consumers.heartbeat(peer(serial), "id", &data(subscriptions), now).unwrap();
            let filter = consumers.subscriptions("g").unwrap().topics["t"].filter.clone().unwrap();
            (change.rebalance, change.subscriptions, filter)
        };
        let tags = |tags| TagFilter::parse(tags).unwrap();
        assert_eq!(beat(1, &[("t", "a", 5)]), (true, true, tags("a")));
        assert_eq!(beat(1, &[("t", "a", 5)]), (false, false, tags("a")));
        assert_eq!(beat(1, &[("t", "older", 4)]), (false, false, tags("a")));
        assert_eq!(beat(1, &[("t", "b", 6)]), (false, true, tags("b")));
        assert_eq!(beat(1, &[("t", "b", 6), ("u", "*", 1)]), (true, true, tags("b")));
        assert_eq!(beat(2, &[("t", "b", 6), ("u", "*", 1)]), (true, true, tags("b")));
        assert_eq!(consumers.client_ids("g").len(), 1);
    }

    #[test]
    fn a_group_is_forgotten_with_its_last_member() {
        let (mut consumers, start) = (Consumers::default(), Instant::now());
        let (timeout, later) = (Duration::from_secs(120), start + Duration::from_secs(121));
        consumers.heartbeat(peer(1), "one", &data(&[("t", "*", 1)]), start).unwrap();
        consumers.heartbeat(peer(2), "two", &data(&[("t", "*", 1)]), later).unwrap();
        assert_eq!(consumers.silent(timeout, later), [(peer(1), "g".to_owned())]);
        assert!(consumers.leave(peer(1), "g") && !consumers.leave(peer(1), "g"));
        assert!(consumers.subscriptions("g").is_some());
        assert!(consumers.leave(peer(2), "g"));
        assert!(consumers.groups.is_empty() && consumers.memberships.is_empty());
        assert_eq!((consumers.members, consumers.subscriptions), (0, 0));
    }
}
