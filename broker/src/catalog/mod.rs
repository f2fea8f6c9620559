//! Topics, groups and subscriptions, as the data threads see them.
//!
//! The control plane is the only writer, and publishes immutable snapshots. The
//! maps are persistent, so a snapshot with one more topic copies none of the others.

mod editor;

use std::sync::Arc;

pub(crate) use editor::{Editor, Row};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use ringmq_protocol::TagFilter;
use ringmq_protocol::body::{SubscriptionGroupConfig, TopicConfig};
use ringmq_protocol::code::response;
use ringmq_store::{GroupId, LogId, QueueId};

use crate::rejection::Rejection;

type Map<V> = rpds::HashTrieMap<Arc<str>, Arc<V>, archery::ArcTK, RandomState>;

/// Where a queue's messages are, for life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub log: LogId,
    pub queue: QueueId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub config: TopicConfig,
    pub class: String,
    /// By queue number. A topic that shrinks keeps them all, with their messages.
    pub places: Vec<Place>,
}

impl Topic {
    pub(crate) fn queue_count(&self) -> usize {
        self.config.queue_count() as usize
    }

    /// The place of a queue that a client has named, if it is among the first `count`.
    pub(crate) fn place(&self, queue_id: i32, count: usize) -> Result<Place, Rejection> {
        let number = usize::try_from(queue_id).ok().filter(|&number| number < count);
        let place = number.and_then(|number| self.places.get(number));
        place.copied().ok_or_else(|| Rejection::no_queue(&self.config.topic_name, queue_id, count))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub id: GroupId,
    pub config: SubscriptionGroupConfig,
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
    /// Or the answer to every pull that relies on it.
    pub filter: Result<TagFilter, Rejection>,
}

pub(crate) fn parse_filter(kind: Option<&str>, expression: &str) -> Result<TagFilter, Rejection> {
    match kind {
        None | Some("" | "TAG") => TagFilter::parse(expression)
            .map_err(|error| Rejection::new(response::SUBSCRIPTION_PARSE_FAILED, error)),
        Some(other) => Err(Rejection::not_by_tag(other)),
    }
}

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    topics: Map<Topic>,
    groups: Map<Group>,
    subscriptions: Map<Subscriptions>,
    /// Counts the changes to topics and groups since the start.
    pub version: i64,
}

impl Catalog {
    pub(crate) fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name).map(Arc::as_ref)
    }

    pub(crate) fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name).map(Arc::as_ref)
    }

    pub(crate) fn subscriptions(&self, group: &str) -> Option<&Subscriptions> {
        self.subscriptions.get(group).map(Arc::as_ref)
    }

    pub(crate) fn topics(&self) -> impl ExactSizeIterator<Item = &Topic> {
        self.topics.values().map(Arc::as_ref)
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
                self.groups.insert_mut(group.config.group_name.as_str().into(), group)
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
