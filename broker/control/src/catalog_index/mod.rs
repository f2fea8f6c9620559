//! Other ways into the catalog than by name, so that a question about one topic, group or page
//! looks at no others. Only the main thread needs them, so they are no part of the snapshots.
//!
//! Invariant: it shows the newest snapshot, as the writer refreshes it whenever it publishes a row.

pub(crate) mod holdings;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use foldhash::HashMap;
use ringmq_cluster::quota::Amounts;
use ringmq_engine::QueueRef;
use ringmq_engine::catalog::{Catalog, GROUP_KEY, Group, TOPIC_KEY, Topic};
use ringmq_records::name;
use ringmq_store::GroupId;

use self::holdings::Holdings;

pub struct CatalogIndex(RefCell<Tables>);

#[derive(Debug, PartialEq)]
pub(crate) enum Deleted {
    Topic(String),
    Group(GroupId),
}

#[derive(Debug, Default, PartialEq)]
struct Tables {
    topics: BTreeMap<String, Arc<Topic>>,
    groups: BTreeMap<String, Arc<Group>>,
    topics_by_queue: HashMap<QueueRef, Arc<Topic>>,
    groups_by_id: HashMap<GroupId, Arc<Group>>,
    /// Each topic with each of its POP retry topics.
    pop_retries: BTreeSet<(String, String)>,
    holdings: Holdings,
    /// The metering takes them at least once a second.
    deleted: Vec<Deleted>,
}

impl CatalogIndex {
    pub(crate) fn new(catalog: &Catalog) -> Self {
        let mut tables = Tables {
            groups: catalog.groups().map(|it| (it.name().into(), Arc::clone(it))).collect(),
            groups_by_id: catalog.groups().map(|it| (it.id, Arc::clone(it))).collect(),
            ..Tables::default()
        };
        // The groups go first, since they decide what a topic counts as.
        for name in tables.groups.keys() {
            tables.holdings.count_group(name, 1, |it| tables.groups.contains_key(it));
        }
        catalog.topics().for_each(|topic| tables.set_topic(topic.name(), Some(topic)));
        Self(tables.into())
    }

    /// Takes on what `catalog` has for the row of this key, if that is a topic's or a group's.
    pub(crate) fn refresh(&self, key: &str, catalog: &Catalog) {
        if let Some(name) = key.strip_prefix(TOPIC_KEY) {
            self.0.borrow_mut().set_topic(name, catalog.topic(name));
        } else if let Some(name) = key.strip_prefix(GROUP_KEY) {
            self.0.borrow_mut().set_group(name, catalog.group(name));
        }
    }

    pub fn topic_of(&self, queue: QueueRef) -> Option<Arc<Topic>> {
        self.0.borrow().topics_by_queue.get(&queue).cloned()
    }

    pub(crate) fn group(&self, id: GroupId) -> Option<Arc<Group>> {
        self.0.borrow().groups_by_id.get(&id).cloned()
    }

    /// Over all topics.
    pub(crate) fn queue_count(&self) -> usize {
        self.0.borrow().topics_by_queue.len()
    }

    /// The first `limit` topics whose names follow `after` and are `wanted`, in order.
    pub fn topics_after(
        &self,
        after: &str,
        wanted: impl Fn(&str) -> bool,
        limit: usize,
    ) -> Vec<Arc<Topic>> {
        following(&self.0.borrow().topics, after, wanted, limit)
    }

    /// The first `limit` groups whose names follow `after` and are `wanted`, in order.
    pub fn groups_after(
        &self,
        after: &str,
        wanted: impl Fn(&str) -> bool,
        limit: usize,
    ) -> Vec<Arc<Group>> {
        following(&self.0.borrow().groups, after, wanted, limit)
    }

    /// The retry topics that groups pop beside this one, in the order of their names.
    pub fn pop_retries(&self, topic: &str) -> Vec<Arc<Topic>> {
        let (tables, topic) = (self.0.borrow(), name::alias(topic));
        let from = tables.pop_retries.range((topic.to_string(), String::new())..);
        from.take_while(|it| it.0 == topic).map(|it| Arc::clone(&tables.topics[&it.1])).collect()
    }

    /// The topics, queues and groups in a tenant's namespace.
    pub(crate) fn holdings(&self, tenant: &str) -> Amounts {
        self.0.borrow().holdings.of(tenant)
    }

    /// What has been deleted since the last call.
    pub(crate) fn take_deleted(&self) -> Vec<Deleted> {
        std::mem::take(&mut self.0.borrow_mut().deleted)
    }
}

fn following<T>(
    all: &BTreeMap<String, Arc<T>>,
    after: &str,
    wanted: impl Fn(&str) -> bool,
    limit: usize,
) -> Vec<Arc<T>> {
    let later = all.range::<str, _>((Excluded(after), Unbounded));
    later.filter(|(name, _)| wanted(name)).take(limit).map(|(_, it)| Arc::clone(it)).collect()
}

impl Tables {
    fn set_topic(&mut self, name: &str, new: Option<&Arc<Topic>>) {
        let has_group = |group: &str| self.groups.contains_key(group);
        let pop_retry = name::popped_beside(name).map(|topic| (topic.to_owned(), name.to_owned()));
        let old = match new {
            Some(new) => self.topics.insert(name.into(), Arc::clone(new)),
            None => self.topics.remove(name),
        };
        if let Some(old) = &old {
            self.holdings.count_topic(old, -1, has_group);
            old.queues.iter().for_each(|queue| _ = self.topics_by_queue.remove(queue));
        }
        if let Some(new) = new {
            self.holdings.count_topic(new, 1, has_group);
            self.topics_by_queue.extend(new.queues.iter().map(|&queue| (queue, Arc::clone(new))));
            self.pop_retries.extend(pop_retry);
        } else if old.is_some() {
            pop_retry.inspect(|pair| _ = self.pop_retries.remove(pair));
            self.deleted.push(Deleted::Topic(name.into()));
        }
    }

    fn set_group(&mut self, name: &str, new: Option<&Arc<Group>>) {
        self.count_with_group(name, -1);
        let old = match new {
            Some(new) => self.groups.insert(name.into(), Arc::clone(new)),
            None => self.groups.remove(name),
        };
        self.count_with_group(name, 1);
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.id != old.id)) {
            self.groups_by_id.remove(&old.id);
            self.deleted.push(Deleted::Group(old.id));
        }
        self.groups_by_id.extend(new.map(|new| (new.id, Arc::clone(new))));
    }

    /// Counts the group, and all that counts differently while it exists.
    fn count_with_group(&mut self, group: &str, sign: i64) {
        let has_group = |group: &str| self.groups.contains_key(group);
        let undo = (!name::is_undo_group(group)).then(|| name::undo_group(group));
        for group in [group].into_iter().chain(undo.as_deref()).filter(|it| has_group(it)) {
            self.holdings.count_group(group, sign, has_group);
        }
        let own = [name::retry_topic(group), name::dlq_topic(group)];
        let prefix = name::pop_retry_topic(group, "");
        let popped = self.topics.range::<str, _>((Included(&*prefix), Unbounded));
        let popped = popped.take_while(|(name, _)| name.starts_with(&prefix)).map(|it| it.1);
        for topic in own.iter().filter_map(|name| self.topics.get(name)).chain(popped) {
            self.holdings.count_topic(topic, sign, has_group);
        }
    }
}
