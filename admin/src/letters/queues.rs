//! Finds and reads dead-letter queues, on every broker.

use std::ops::Range;

use ringmq_client::{Cluster, Error as ClientError, PullConsumer, StoredMessage};
use ringmq_protocol::body::MessageQueue;
use ringmq_protocol::name;

use crate::{Error, Result};

pub struct DeadLetters {
    cluster: Cluster,
    consumer: PullConsumer,
}

/// One queue's offsets, as they stood when it was looked up.
pub struct Backlog {
    pub queue: MessageQueue,
    pub resent: Range<u64>,
    pub waiting: Range<u64>,
}

/// How many letters are waiting, and how many have been resent.
pub fn totals(backlogs: &[Backlog]) -> (u64, u64) {
    let length = |range: &Range<u64>| range.end - range.start;
    backlogs.iter().fold((0, 0), |sum, b| (sum.0 + length(&b.waiting), sum.1 + length(&b.resent)))
}

/// The id that consumers see.
pub fn id_of(letter: &StoredMessage) -> String {
    letter.id().map_or_else(|| letter.offset_id.to_string(), str::to_owned)
}

impl DeadLetters {
    pub fn new(cluster: Cluster) -> Self {
        Self { consumer: PullConsumer::new(cluster.clone(), name::RESEND_GROUP), cluster }
    }

    /// The groups with a dead-letter topic, in order.
    pub async fn groups(&self) -> Result<Vec<String>> {
        let topics = self.cluster.name_servers().topics().await?;
        let groups = topics.iter().filter_map(|topic| topic.strip_prefix(name::DLQ_PREFIX));
        let mut groups: Vec<String> = groups.map(str::to_owned).collect();
        groups.sort();
        Ok(groups)
    }

    /// Empty if the group has never had a dead letter.
    pub async fn backlogs(&self, group: &str, warnings: &mut Vec<String>) -> Result<Vec<Backlog>> {
        let topic = name::dlq_topic(group);
        let queues = match self.consumer.queues(&topic).await {
            Err(ClientError::NoTopic(_)) => return Ok(Vec::new()),
            queues => queues?,
        };
        let route = self.cluster.route(&topic).await?;
        for broker in route.queue_datas.iter().map(|data| &data.broker_name) {
            if !queues.iter().any(|queue| queue.broker_name == *broker) {
                warnings.push(format!("{topic} on {broker} is left out; give it read permission"));
            }
        }
        let mut backlogs = Vec::new();
        for queue in queues {
            let Range { start, end } = self.consumer.offsets(&queue).await?;
            let progress = self.consumer.committed(&queue).await?.unwrap_or(0).max(start).min(end);
            let resent = start.min(progress)..progress;
            backlogs.push(Backlog { queue, resent, waiting: progress..end });
        }
        Ok(backlogs)
    }

    /// Takes the next few letters out of `unread`. Empty once there are no more.
    pub async fn read(
        &self,
        queue: &MessageQueue,
        unread: &mut Range<u64>,
    ) -> Result<Vec<StoredMessage>> {
        while !unread.is_empty() {
            let mut page = self.consumer.pull(queue, unread.start).await?;
            if page.next_offset <= unread.start {
                let (topic, broker, offset) = (&queue.topic, &queue.broker_name, unread.start);
                let why =
                    format!("{topic} on {broker} gives nothing at offset {offset}; try again");
                return Err(Error::Conflict(why));
            }
            unread.start = page.next_offset;
            page.messages.retain(|letter| letter.queue_offset < unread.end);
            if !page.messages.is_empty() {
                return Ok(page.messages);
            }
        }
        Ok(Vec::new())
    }

    pub async fn resend(
        &self,
        group: &str,
        queue: &MessageQueue,
        physical_offset: u64,
    ) -> ringmq_client::Result<()> {
        self.cluster.broker_of(queue).await?.resend_dead_letter(group, physical_offset).await
    }

    /// Records that all before `offset` have been resent.
    pub async fn advance(&self, queue: &MessageQueue, offset: u64) -> ringmq_client::Result<()> {
        self.consumer.commit(queue, offset).await
    }
}
