//! A broker's role, and its topics in the order of their last change, so that a link can send only
//! what is new.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;

use ringmq_cluster::TopicSettings;

use super::Role;

/// Counts changes. The default comes before all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Revision(u64);

#[derive(Debug, Default)]
pub(super) struct Topics {
    latest: Revision,
    role: Option<Role>,
    role_revision: Revision,
    by_revision: BTreeMap<Revision, TopicSettings>,
    revisions: HashMap<String, Revision>,
}

impl Topics {
    pub fn revision(&self) -> Revision {
        self.latest
    }

    pub fn role(&self) -> Option<Role> {
        self.role
    }

    pub fn role_revision(&self) -> Revision {
        self.role_revision
    }

    /// Returns whether the role has changed.
    pub fn set_role(&mut self, role: Option<Role>) -> bool {
        let is_new = std::mem::replace(&mut self.role, role) != role;
        if is_new {
            self.latest.0 += 1;
            self.role_revision = self.latest;
        }
        is_new
    }

    /// Only the topics that differ count as changed.
    pub fn replace(&mut self, all: Vec<TopicSettings>) {
        let names: HashSet<&String> = all.iter().map(|topic| &topic.name).collect();
        self.revisions.retain(|name, _| names.contains(name));
        self.by_revision.retain(|_, topic| names.contains(&topic.name));
        for topic in all {
            let revision = self.revisions.get(&topic.name);
            if revision.and_then(|revision| self.by_revision.get(revision)) != Some(&topic) {
                self.upsert(topic);
            }
        }
    }

    pub fn upsert(&mut self, topic: TopicSettings) {
        self.remove(&topic.name);
        self.latest.0 += 1;
        self.revisions.insert(topic.name.clone(), self.latest);
        self.by_revision.insert(self.latest, topic);
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(revision) = self.revisions.remove(name) {
            self.by_revision.remove(&revision);
        }
    }

    /// The first `limit` topics changed in `after < revision <= upto`, and where they end.
    pub fn page(
        &self,
        after: Revision,
        upto: Revision,
        limit: usize,
    ) -> (Vec<TopicSettings>, Revision) {
        let mut changed = self.by_revision.range((Bound::Excluded(after), Bound::Included(upto)));
        let page = changed.by_ref().take(limit).map(|(_, topic)| topic.clone()).collect();
        (page, changed.next().map_or(upto, |(next, _)| Revision(next.0 - 1)))
    }
}
