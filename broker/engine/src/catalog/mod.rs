//! Topics, groups, subscriptions, users and quota limits, as the data threads see them.
//!
//! The control plane is the only writer, and publishes immutable snapshots. The maps are
//! persistent, so a snapshot with one more topic copies none of the others.

mod group;
mod rows;
mod topic;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
pub use group::{ConsumeMode, Group, Subscription, Subscriptions};
use ringmq_access::User;
use ringmq_cluster::TopicSettings;
use ringmq_cluster::quota::{Amounts, QuotaEntity};
use ringmq_records::name;
use ringmq_store::{GroupId, LogId};
pub use rows::{GROUP_KEY, PolicyRow, Row, TOPIC_KEY};
pub use topic::Topic;

use crate::error::Error;

type Map<V> = rpds::HashTrieMap<Arc<str>, Arc<V>, archery::ArcTK, RandomState>;

#[derive(Clone, Default)]
pub struct Catalog {
    topics: Map<Topic>,
    /// The topics that have an alias, by that.
    aliased: Map<Topic>,
    groups: Map<Group>,
    deleted_groups: Map<Group>,
    subscriptions: Map<Subscriptions>,
    users: Arc<BTreeMap<String, Arc<User>>>,
    /// How many queues of each log have a retention of their own.
    own_retentions: Arc<BTreeMap<LogId, usize>>,
    limits: Arc<BTreeMap<QuotaEntity, Amounts>>,
    /// The groups that consume in order, as their locks show.
    locking: rpds::HashTrieSet<GroupId, archery::ArcTK, RandomState>,
    /// How a slave, which can create no group, serves one that its master has not made yet.
    pub stand_in: Option<Arc<Group>>,
    /// Counts the changes to topics and groups since the start.
    pub version: i64,
}

impl Catalog {
    #[inline]
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name)
    }

    /// The topic that has this name or this [alias](name::alias).
    #[inline]
    pub fn topic_known_as(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name).or_else(|| self.aliased.get(name))
    }

    /// The name of the topic that has this alias, if there is one.
    #[inline]
    pub fn behind_alias(&self, alias: &str) -> Option<&str> {
        if self.aliased.is_empty() || !name::may_be_alias(alias) {
            return None;
        }
        self.aliased.get(alias).map(|topic| topic.name())
    }

    /// The name itself, unless it is an alias. Rights and quotas go by this one.
    #[inline]
    pub fn real_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.behind_alias(name).unwrap_or(name)
    }

    #[inline]
    pub fn group(&self, name: &str) -> Option<&Arc<Group>> {
        self.groups.get(name)
    }

    pub fn require_topic(&self, name: &str) -> Result<&Arc<Topic>, Error> {
        self.topic(name).ok_or_else(|| Error::unknown_topic(name))
    }

    #[inline]
    pub fn require_topic_known_as(&self, name: &str) -> Result<&Arc<Topic>, Error> {
        self.topic_known_as(name).ok_or_else(|| Error::unknown_topic(name))
    }

    pub fn require_group(&self, name: &str) -> Result<&Arc<Group>, Error> {
        self.group(name).ok_or_else(|| Error::unknown_group(name))
    }

    /// The id under which a group's offsets are stored, even if it is deleted.
    pub fn offsets_of(&self, name: &str) -> Option<GroupId> {
        self.group(name).or(self.deleted_groups.get(name)).map(|group| group.id)
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// The topics that the name servers are told of.
    pub fn routes(&self) -> Vec<TopicSettings> {
        self.topics().filter(|it| it.has_route()).map(|it| it.settings.clone()).collect()
    }

    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Arc<Group>> {
        self.groups.values()
    }

    pub fn deleted_groups(&self) -> impl ExactSizeIterator<Item = &Arc<Group>> {
        self.deleted_groups.values()
    }

    #[inline]
    pub fn subscriptions(&self, group: &str) -> Option<&Subscriptions> {
        self.subscriptions.get(group).map(Arc::as_ref)
    }

    #[inline]
    pub fn holds_locks(&self, group: GroupId) -> bool {
        self.locking.contains(&group)
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.users.values()
    }

    pub fn limits_of(&self, entity: &QuotaEntity) -> Option<&Amounts> {
        self.limits.get(entity)
    }

    pub fn quota_limits(&self) -> impl ExactSizeIterator<Item = (&QuotaEntity, &Amounts)> {
        self.limits.iter()
    }

    /// Whether a topic with a queue in this log keeps more or less than its storage class.
    pub fn has_own_retention(&self, log: LogId) -> bool {
        self.own_retentions.get(&log).is_some_and(|&queues| queues > 0)
    }

    /// Call it before the topic of this name is replaced, or removed.
    fn count_own_retention(&mut self, name: &str, new: Option<&Topic>) {
        for (topic, change) in [(self.topics.get(name).map(Arc::as_ref), -1), (new, 1)] {
            for queue in
                topic.filter(|it| !it.retention.is_of_class()).into_iter().flat_map(|it| &it.queues)
            {
                let count = Arc::make_mut(&mut self.own_retentions).entry(queue.log).or_default();
                *count = count.saturating_add_signed(change);
            }
        }
    }

    pub fn insert(&mut self, row: Row) {
        self.version += 1;
        match row {
            Row::Topic(topic) => {
                self.count_own_retention(topic.name(), Some(&topic));
                if name::has_alias(topic.name()) {
                    self.aliased.insert_mut(name::alias(topic.name()).into(), Arc::clone(&topic));
                }
                self.topics.insert_mut(topic.name().into(), topic)
            }
            Row::Group(group) => {
                self.remove_group(group.name());
                let groups =
                    if group.is_deleted { &mut self.deleted_groups } else { &mut self.groups };
                groups.insert_mut(group.name().into(), group)
            }
        }
    }

    pub fn remove_topic(&mut self, name: &str) {
        self.version += 1;
        self.count_own_retention(name, None);
        if self.topics.remove_mut(name) && name::has_alias(name) {
            self.aliased.remove_mut(&*name::alias(name));
        }
    }

    /// Leaves out a topic whose row stays stored, which counts as no change.
    pub fn hide_topic(&mut self, name: &str) {
        self.topics.remove_mut(name);
    }

    pub fn remove_group(&mut self, name: &str) {
        self.version += 1;
        self.groups.remove_mut(name);
        self.deleted_groups.remove_mut(name);
    }

    pub fn set_policy(&mut self, row: PolicyRow) {
        fn set<K: Clone + Ord, V: Clone>(map: &mut Arc<BTreeMap<K, V>>, key: K, value: Option<V>) {
            match value {
                Some(value) => Arc::make_mut(map).insert(key, value),
                None => Arc::make_mut(map).remove(&key),
            };
        }
        match row {
            PolicyRow::User(name, user) => set(&mut self.users, name, user),
            PolicyRow::Limits(entity, amounts) => set(&mut self.limits, entity, amounts),
        }
    }

    pub fn set_subscriptions(&mut self, group: &str, subscriptions: Option<Subscriptions>) {
        match subscriptions {
            Some(online) => self.subscriptions.insert_mut(group.into(), online.into()),
            None => _ = self.subscriptions.remove_mut(group),
        }
    }

    pub fn set_holds_locks(&mut self, group: GroupId, holds_locks: bool) {
        match holds_locks {
            true => self.locking.insert_mut(group),
            false => _ = self.locking.remove_mut(&group),
        }
    }
}
