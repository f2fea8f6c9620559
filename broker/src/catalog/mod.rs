//! Topics, groups and subscriptions, as the data threads see them.
//!
//! The control plane is the only writer, and publishes immutable snapshots. The
//! maps are persistent, so a snapshot with one more topic copies none of the others.

mod copied;
mod editor;
pub mod founding;
mod readers;
mod registry;
mod topic;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use copied::RouteChange;
pub(crate) use editor::{Editor, Row};
use foldhash::HashMap;
use foldhash::fast::RandomState;
pub(crate) use readers::FormerReaders;
pub(crate) use registry::Entry;
use ringmq_remoting::body::SubscriptionGroupConfig;
use ringmq_remoting::code::response;
use ringmq_store::GroupId;
use serde::{Deserialize, Serialize};
pub(crate) use topic::{Place, Topic};

use crate::filter::Filter;
use crate::rejection::Rejection;

type Map<V> = rpds::HashTrieMap<Arc<str>, Arc<V>, archery::ArcTK, RandomState>;

/// They are stored in the group's row.
const MAX_MODES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub id: GroupId,
    pub config: SubscriptionGroupConfig,
    /// By topic.
    pub modes: BTreeMap<String, Mode>,
    /// Only its id is kept, so that a group of this name gets its offsets back.
    pub is_deleted: bool,
}

/// How a group consumes a topic when the broker assigns its queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mode {
    pub pops: bool,
    /// How many other members' queues each one pops too. Below 1, all of them.
    pub share: i32,
}

impl Group {
    /// Nothing is stored under this id.
    pub(crate) const STAND_IN: GroupId = GroupId(u32::MAX);

    /// The row that sets a topic's mode. `None` if nothing would change.
    pub(crate) fn with_mode(&self, topic: String, mode: Mode) -> Result<Option<Row>, Rejection> {
        let mut group = self.clone();
        group.modes.insert(topic, mode);
        if group.modes.len() > MAX_MODES {
            let remark = format!("a group has modes for {MAX_MODES} topics at most; use another");
            return Err(Rejection::system(remark));
        }
        Ok((group != *self).then(|| Row::Group(Arc::new(group))))
    }
}

/// What a group's online members have subscribed to. It is not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Subscriptions {
    pub is_broadcast: bool,
    pub topics: HashMap<String, Subscription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Subscription {
    pub version: i64,
    pub text_bytes: usize,
    /// Or the answer to every pull that relies on it.
    pub filter: Result<Filter, Rejection>,
}

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    topics: Map<Topic>,
    groups: Map<Group>,
    deleted_groups: Map<Group>,
    subscriptions: Map<Subscriptions>,
    registry: Arc<registry::Registry>,
    /// The groups that consume in order, as their locks show.
    locking: rpds::HashTrieSet<GroupId, archery::ArcTK, RandomState>,
    /// On a slave, which can create none: how a group is served that its master has not made yet.
    pub stand_in: Option<Arc<Group>>,
    /// Counts the changes to topics and groups since the start.
    pub version: i64,
}

impl Catalog {
    pub(crate) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name)
    }

    pub(crate) fn group(&self, name: &str) -> Option<&Arc<Group>> {
        self.groups.get(name)
    }

    /// The id under which a group's offsets are stored, even if it is deleted.
    pub(crate) fn offsets_of(&self, name: &str) -> Option<GroupId> {
        self.group(name).or(self.deleted_groups.get(name)).map(|group| group.id)
    }

    pub(crate) fn remove_group(&mut self, name: &str) {
        self.version += 1;
        self.groups.remove_mut(name);
        self.deleted_groups.remove_mut(name);
    }

    /// The group and the queue that an acknowledgement names.
    pub(crate) fn for_receipt(
        &self,
        group: &str,
        topic: &str,
        queue_id: i32,
    ) -> Result<(GroupId, Place), Rejection> {
        let found = self.topic(topic).ok_or_else(|| Rejection::no_topic(topic))?;
        let illegal = |rejection| Rejection { code: response::MESSAGE_ILLEGAL, ..rejection };
        let place = found.place(queue_id, found.places.len()).map_err(illegal)?;
        Ok((self.group(group).ok_or_else(|| Rejection::no_group(group))?.id, place))
    }

    pub(crate) fn holds_locks(&self, group: GroupId) -> bool {
        self.locking.contains(&group)
    }

    pub(crate) fn set_holds_locks(&mut self, group: GroupId, holds_locks: bool) {
        match holds_locks {
            true => self.locking.insert_mut(group),
            false => _ = self.locking.remove_mut(&group),
        }
    }

    pub(crate) fn remove_topic(&mut self, name: &str) {
        self.version += 1;
        self.topics.remove_mut(name);
    }

    pub(crate) fn subscriptions(&self, group: &str) -> Option<&Subscriptions> {
        self.subscriptions.get(group).map(Arc::as_ref)
    }

    pub(crate) fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// What the name servers are told.
    pub(crate) fn routes(&self) -> Vec<ringmq_cluster::TopicSettings> {
        self.topics()
            .filter(|topic| topic.has_route())
            .map(|topic| topic.config.settings())
            .collect()
    }

    pub(crate) fn groups(&self) -> impl ExactSizeIterator<Item = &Group> {
        self.groups.values().map(Arc::as_ref)
    }

    pub(crate) fn insert(&mut self, row: Row) {
        self.version += 1;
        match row {
            Row::Topic(topic) => {
                self.topics.insert_mut(topic.config.topic_name.as_str().into(), topic)
            }
            Row::Group(group) => {
                let name: Arc<str> = group.config.group_name.as_str().into();
                self.remove_group(&name);
                let groups =
                    if group.is_deleted { &mut self.deleted_groups } else { &mut self.groups };
                groups.insert_mut(name, group)
            }
        }
    }

    pub(crate) fn set_subscriptions(&mut self, group: &str, subscriptions: Option<Subscriptions>) {
        match subscriptions {
            Some(subscriptions) => {
                self.subscriptions.insert_mut(group.into(), subscriptions.into())
            }
            None => drop(self.subscriptions.remove_mut(group)),
        }
    }
}
