//! A topic, with where its queues are and what its attributes ask for.

use ringmq_cluster::attributes;
use ringmq_records::name;
use ringmq_remoting::body::TopicConfig;
use ringmq_store::{LogId, QueueId};

use crate::rejection::Rejection;

/// Where a queue's messages are, for life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub log: LogId,
    pub queue: QueueId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub config: TopicConfig,
    pub class: String,
    /// By queue number. A topic that shrinks keeps them all, with their messages.
    pub places: Vec<Place>,
    /// The numbers of the readable queues, with those of each log together.
    pub by_log: Vec<u32>,
    pub has_priorities: bool,
    /// For how many milliseconds a repeated unique key is not stored again.
    pub window: Option<u32>,
}

impl Topic {
    pub(super) fn new(config: TopicConfig, class: String, places: Vec<Place>) -> Self {
        let mut by_log: Vec<_> = (0..config.read_queue_nums.min(places.len() as u32)).collect();
        by_log.sort_by_key(|&number| places[number as usize].log);
        let (has_priorities, window) = (has_priorities(&config), window_of(&config));
        Self { config, class, places, by_log, has_priorities, window }
    }

    /// Clients reach a POP retry topic through the topic that it belongs to.
    pub(crate) fn has_route(&self) -> bool {
        name::popped_beside(&self.config.topic_name).is_none()
    }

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

pub(super) fn has_priorities(config: &TopicConfig) -> bool {
    config.attributes.get(attributes::MESSAGE_TYPE).is_some_and(|kind| kind == "PRIORITY")
}

pub(super) fn window_of(config: &TopicConfig) -> Option<u32> {
    let window = config.attributes.get(attributes::DEDUP_WINDOW)?;
    attributes::window_seconds(window).map(|seconds| seconds * 1000)
}

/// Refuses attributes that ask for what the broker would not do. Those that the topic has already
/// pass, so that its other settings can be changed.
pub(super) fn check_attributes(
    config: &TopicConfig,
    current: Option<&Topic>,
) -> Result<(), Rejection> {
    let had = |name| current.and_then(|current| current.config.attributes.get(name));
    let mut new = config.attributes.iter().filter(|(name, value)| had(*name) != Some(value));
    new.try_for_each(|(name, value)| attributes::check_for_topic(name, value))
        .map_err(Rejection::invalid)
}
