//! A topic, with where its queues are and what its attributes ask for.

use ringmq_cluster::retention::TopicRetention;
use ringmq_cluster::{TopicSettings, attributes};
use ringmq_records::{Excerpt, name};

use crate::error::{Error, ErrorKind};
use crate::ids::QueueRef;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub settings: TopicSettings,
    pub class: String,
    /// By queue number. A topic that shrinks keeps them all, with their messages.
    pub queues: Vec<QueueRef>,
    /// The numbers of the readable queues, with those of each log together.
    pub by_log: Vec<u32>,
    pub has_priorities: bool,
    /// For how long a repeated unique key is not stored again.
    pub dedup_millis: Option<u32>,
    /// The largest batch that Kafka's producers may send, if that is less than the broker allows.
    pub max_message_bytes: Option<u32>,
    /// Kafka's batches get the broker's time in place of their producer's.
    pub uses_append_time: bool,
    pub retention: TopicRetention,
}

impl Topic {
    pub fn new(settings: TopicSettings, class: String, queues: Vec<QueueRef>) -> Self {
        let mut by_log: Vec<_> = (0..settings.read_queues.min(queues.len() as u32)).collect();
        by_log.sort_by_key(|&number| queues[number as usize].log);
        let attribute = |name| settings.attributes.get(name).map(String::as_str);
        let has_priorities = attribute(attributes::MESSAGE_TYPE) == Some("PRIORITY");
        let window = attribute(attributes::DEDUP_WINDOW).and_then(attributes::window_seconds);
        let dedup_millis = window.map(|seconds| seconds * 1000);
        let max_message_bytes =
            attribute(attributes::MAX_MESSAGE_BYTES).and_then(|it| it.parse().ok());
        let uses_append_time =
            attribute(attributes::TIMESTAMP_TYPE) == Some(attributes::APPEND_TIME);
        Self {
            retention: TopicRetention::of(&settings.attributes),
            settings,
            class,
            queues,
            by_log,
            has_priorities,
            dedup_millis,
            max_message_bytes,
            uses_append_time,
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Clients reach a POP retry topic through the topic that it belongs to.
    pub fn has_route(&self) -> bool {
        name::popped_beside(self.name()).is_none()
    }

    /// The queues that can be read or written.
    #[inline]
    pub fn queue_count(&self) -> usize {
        self.settings.queue_count() as usize
    }

    pub fn first_queues(&self, count: u32) -> &[QueueRef] {
        &self.queues[..self.queues.len().min(count as usize)]
    }

    pub fn readable_queues(&self) -> &[QueueRef] {
        self.first_queues(self.settings.read_queues)
    }

    /// The queue that a client has named, if it is among the first `count`.
    #[inline]
    pub fn queue(&self, number: i32, count: usize) -> Result<QueueRef, Error> {
        let index = usize::try_from(number).ok().filter(|&index| index < count);
        let queue = index.and_then(|index| self.queues.get(index));
        queue.copied().ok_or_else(|| self.unknown_queue(number, count))
    }

    #[cold]
    fn unknown_queue(&self, number: i32, count: usize) -> Error {
        ErrorKind::UnknownQueue.because(format!(
            "queueId {number} is illegal: the topic {} has {count} queues on this broker",
            Excerpt::of(self.name())
        ))
    }
}
