//! A broker's topics, groups, offsets, locks and look-ups.

use std::collections::BTreeMap;

use ringmq_remoting::Command;
use ringmq_remoting::body::{self, *};
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::QUERY_NOT_FOUND;

use super::{Broker, none_if};
use crate::{Error, Result, StoredMessage};

/// A search of one topic's index.
#[derive(Clone, Copy, Debug)]
pub struct KeyQuery<'a> {
    pub topic: &'a str,
    pub key: &'a str,
    /// Whether `key` is a message's id, rather than one of its keys.
    pub is_message_id: bool,
    pub max_messages: u32,
    pub begin_timestamp: i64,
    pub end_timestamp: i64,
}

impl<'a> KeyQuery<'a> {
    /// Up to 64 messages of any age.
    pub fn by_key(topic: &'a str, key: &'a str) -> Self {
        Self {
            topic,
            key,
            is_message_id: false,
            max_messages: 64,
            begin_timestamp: 0,
            end_timestamp: i64::MAX,
        }
    }

    pub fn by_message_id(topic: &'a str, id: &'a str) -> Self {
        Self { is_message_id: true, ..Self::by_key(topic, id) }
    }
}

impl Broker {
    /// Creates the topic, or changes it.
    pub async fn create_topic(&self, topic: &TopicConfig) -> Result<()> {
        self.call(topic.to_request()).await.map(drop)
    }

    pub async fn topics(&self) -> Result<BTreeMap<String, TopicConfig>> {
        let answer = self.call(Command::request(GET_ALL_TOPIC_CONFIG)).await?;
        Ok(body::decode::<TopicConfigTable>(&answer.body)?.topic_config_table)
    }

    /// Creates the group, or changes it. Its attributes are left out.
    pub async fn create_group(&self, group: &SubscriptionGroupConfig) -> Result<()> {
        let request = Command::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
        self.call(request.with_body(body::encode(&group.settings().portable()))).await.map(drop)
    }

    pub async fn groups(&self) -> Result<BTreeMap<String, SubscriptionGroupConfig>> {
        let answer = self.call(Command::request(GET_ALL_SUBSCRIPTIONGROUP_CONFIG)).await?;
        Ok(body::decode::<SubscriptionGroupTable>(&answer.body)?.subscription_group_table)
    }

    pub async fn min_offset(&self, queue: &MessageQueue) -> Result<u64> {
        self.offset(about(queue, GET_MIN_OFFSET)).await
    }

    /// The offset that the queue's next message will get.
    pub async fn max_offset(&self, queue: &MessageQueue) -> Result<u64> {
        self.offset(about(queue, GET_MAX_OFFSET)).await
    }

    /// The offset of the first message stored at or after a time, in Unix milliseconds.
    pub async fn search_offset(&self, queue: &MessageQueue, timestamp: i64) -> Result<u64> {
        self.offset(about(queue, SEARCH_OFFSET_BY_TIMESTAMP).with("timestamp", timestamp)).await
    }

    /// `None` if the group has committed none. RocketMQ 4 answers 0 then, for a young queue.
    pub async fn consumer_offset(&self, group: &str, queue: &MessageQueue) -> Result<Option<u64>> {
        let request = about(queue, QUERY_CONSUMER_OFFSET).with("consumerGroup", group);
        none_if(QUERY_NOT_FOUND, self.offset(request.with("setZeroIfNotFound", false)).await)
    }

    pub async fn commit_offset(
        &self,
        group: &str,
        queue: &MessageQueue,
        offset: u64,
    ) -> Result<()> {
        let request = about(queue, UPDATE_CONSUMER_OFFSET).with("consumerGroup", group);
        self.call(request.with("commitOffset", offset)).await.map(drop)
    }

    /// Returns those of the queues that the client now holds.
    pub async fn lock(
        &self,
        group: &str,
        client_id: &str,
        queues: &[MessageQueue],
    ) -> Result<Vec<MessageQueue>> {
        let (client_id, consumer_group) = (client_id.into(), group.into());
        let locks = LockRequest { client_id, consumer_group, mq_set: queues.into() };
        let request = Command::request(LOCK_BATCH_MQ).with_body(body::encode(&locks));
        Ok(self.decoded::<LockResponse>(request).await?.locked)
    }

    /// ringmq leaves out the stats that it has only for RocketMQ's tools.
    pub async fn runtime_info(&self) -> Result<BTreeMap<String, String>> {
        let answer = self.call(Command::request(GET_BROKER_RUNTIME_INFO).with("own", true)).await?;
        Ok(body::decode::<KvTable>(&answer.body)?.table)
    }

    /// The messages as the broker returns them. RocketMQ includes any whose key has the same hash.
    pub async fn query(&self, query: KeyQuery<'_>) -> Result<Vec<StoredMessage>> {
        Ok(self.query_by(query, false).await?.0)
    }

    /// As [`Self::query`], with the latest store time of the Kafka records that were left unread.
    pub async fn query_part(
        &self,
        query: KeyQuery<'_>,
    ) -> Result<(Vec<StoredMessage>, Option<i64>)> {
        self.query_by(query, true).await
    }

    async fn query_by(
        &self,
        query: KeyQuery<'_>,
        takes_part: bool,
    ) -> Result<(Vec<StoredMessage>, Option<i64>)> {
        let request = Command::request(QUERY_MESSAGE)
            .with("topic", query.topic)
            .with("key", query.key)
            .with("maxNum", query.max_messages)
            .with("beginTimestamp", query.begin_timestamp)
            .with("endTimestamp", query.end_timestamp)
            .with("_UNIQUE_KEY_QUERY", query.is_message_id)
            .with("takesPart", takes_part);
        match none_if(QUERY_NOT_FOUND, self.call(request).await)? {
            Some(answer) => Ok((
                StoredMessage::read_all_of(query.topic, &answer.body)?,
                answer.optional("unsearchedUpTo")?,
            )),
            None => Ok((Vec::new(), None)),
        }
    }

    /// The message at the physical offset of an offset id.
    pub async fn view_message(&self, topic: &str, physical_offset: u64) -> Result<StoredMessage> {
        let request = Command::request(VIEW_MESSAGE_BY_ID).with("topic", topic);
        let answer = self.call(request.with("offset", physical_offset)).await?;
        let message = StoredMessage::read_all_of(topic, &answer.body)?.pop();
        message.ok_or_else(|| Error::BadAnswer("it holds no message".into()))
    }

    async fn offset(&self, request: Command) -> Result<u64> {
        // RocketMQ answers -1 about a queue that has never had a message.
        Ok(self.call(request).await?.required::<i64>("offset")?.try_into().unwrap_or(0))
    }
}

fn about(queue: &MessageQueue, code: i32) -> Command {
    Command::request(code).with("topic", &queue.topic).with("queueId", queue.queue_id)
}
