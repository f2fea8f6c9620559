//! Reads queues at offsets of the caller's choice. It joins no group and commits nothing.

use std::time::Duration;

use ringmq_records::TagFilter;
use ringmq_remoting::body::MessageQueue;
use ringmq_remoting::pull::{PullRequest, flag};

use crate::{Cluster, Pulled, Result, StoredMessage};

const ALL_TAGS: &str = "*";
const MAX_MESSAGES: i32 = 32;

/// Pulls as one group, with one filter. Cheap to clone.
#[derive(Clone, Debug)]
pub struct PullConsumer {
    cluster: Cluster,
    group: String,
    filter: Filter,
}

#[derive(Clone, Debug)]
enum Filter {
    Tags(String),
    Sql(String),
}

impl PullConsumer {
    pub fn new(cluster: Cluster, group: impl Into<String>) -> Self {
        Self { cluster, group: group.into(), filter: Filter::Tags(ALL_TAGS.into()) }
    }

    /// Reads only the messages that an expression such as `TagA || TagB` names.
    #[must_use]
    pub fn with_tags(self, expression: impl Into<String>) -> Self {
        Self { filter: Filter::Tags(expression.into()), ..self }
    }

    /// In place of tags, reads only the messages whose properties pass a SQL92 expression.
    #[must_use]
    pub fn with_sql(self, expression: impl Into<String>) -> Self {
        Self { filter: Filter::Sql(expression.into()), ..self }
    }

    /// The topic's readable queues, as a name server lists them now.
    pub async fn queues(&self, topic: &str) -> Result<Vec<MessageQueue>> {
        self.cluster.expire_route(topic);
        self.cluster.readable_queues(topic).await
    }

    /// The offsets of the messages that the queue holds.
    pub async fn offsets(&self, queue: &MessageQueue) -> Result<std::ops::Range<u64>> {
        let broker = self.cluster.broker_of(queue).await?;
        Ok(broker.min_offset(queue).await?..broker.max_offset(queue).await?)
    }

    pub async fn committed(&self, queue: &MessageQueue) -> Result<Option<u64>> {
        self.cluster.broker_of(queue).await?.consumer_offset(&self.group, queue).await
    }

    pub async fn pull(&self, queue: &MessageQueue, offset: u64) -> Result<Pulled> {
        self.poll(queue, offset, Duration::ZERO).await
    }

    /// As [`pull`](Self::pull), but at the end of the queue waits up to `wait` for a message.
    pub async fn poll(&self, queue: &MessageQueue, offset: u64, wait: Duration) -> Result<Pulled> {
        let (expression_type, expression) = match &self.filter {
            Filter::Tags(expression) => ("TAG", expression),
            Filter::Sql(expression) => ("SQL92", expression),
        };
        let request = PullRequest {
            consumer_group: &self.group,
            topic: &queue.topic,
            queue_id: queue.queue_id,
            queue_offset: offset.try_into().unwrap_or(i64::MAX),
            max_messages: MAX_MESSAGES,
            sys_flag: flag::SUBSCRIPTION | if wait.is_zero() { 0 } else { flag::SUSPEND },
            suspend_timeout_millis: wait.as_millis().try_into().unwrap_or(i64::MAX),
            subscription: Some(expression),
            expression_type: Some(expression_type),
            ..PullRequest::default()
        };
        let broker = self.cluster.broker_of(queue).await?;
        let mut pulled = self.cluster.noting_failure(&queue.topic, broker.pull(&request).await)?;
        pulled.messages.retain(|message| self.wants(message));
        Ok(pulled)
    }

    /// A broker compares only the hashes of tags.
    fn wants(&self, message: &StoredMessage) -> bool {
        let Filter::Tags(tags) = &self.filter else { return true };
        matches!(tags.as_str(), "" | ALL_TAGS)
            || TagFilter::tags(tags).any(|tag| Some(tag) == message.tag())
    }
}
