//! The requests that go to a partition's leader.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest};

use super::{Client, Key, Result, by_topic};

const READ_COMMITTED: i8 = 1;
const FETCH_BYTES: i32 = 4 << 20;
/// The tagged field that makes every batch of a produce a copy.
const COPY_TAG: i32 = 10_000;

#[derive(Clone, Copy)]
pub enum Bound {
    Start = -2,
    /// Past open transactions too.
    End = -1,
}

/// What a fetch gives for one partition.
#[derive(Default)]
pub struct Page {
    /// The last batch may be cut short.
    pub batches: Bytes,
    /// The first offset and the producer of each aborted transaction.
    pub aborted: Vec<(i64, i64)>,
}

type Answers<T> = Result<BTreeMap<Key, Result<T>>>;

impl Client {
    pub async fn bounds(&self, leader: &str, keys: &[&Key], bound: Bound) -> Answers<u64> {
        let entry = |key: &Key| {
            ListOffsetsPartition::default().with_partition_index(key.1).with_timestamp(bound as i64)
        };
        let topics = by_topic(keys.iter().map(|&key| (key, entry(key))))
            .into_iter()
            .map(|(name, all)| ListOffsetsTopic::default().with_name(name).with_partitions(all));
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(topics.collect());
        let mut answers = BTreeMap::new();
        for topic in self.call(leader, &request).await?.topics {
            let name: Rc<str> = topic.name.as_str().into();
            for it in topic.partitions {
                let offset = || u64::try_from(it.offset).map_err(|_| self.left_out());
                let offset = self.check(it.error_code, None).and_then(|()| offset());
                answers.insert((name.clone(), it.partition_index), offset);
            }
        }
        Ok(answers)
    }

    pub async fn bound(&self, leader: &str, key: &Key, bound: Bound) -> Result<u64> {
        self.bounds(leader, &[key], bound).await?.remove(key).ok_or_else(|| self.left_out())?
    }

    /// Reads what is committed, about `bytes` of each partition.
    pub async fn fetch(
        &self,
        leader: &str,
        wanted: &[(&Key, u64)],
        bytes: i32,
        wait_millis: i32,
    ) -> Answers<Page> {
        let entry = |key: &Key, offset: u64| {
            FetchPartition::default()
                .with_partition(key.1)
                .with_fetch_offset(offset as i64)
                .with_partition_max_bytes(bytes)
        };
        let topics = by_topic(wanted.iter().map(|&(key, offset)| (key, entry(key, offset))))
            .into_iter()
            .map(|(name, all)| FetchTopic::default().with_topic(name).with_partitions(all));
        let request = FetchRequest::default()
            .with_max_wait_ms(wait_millis)
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(topics.collect());
        let reply = self.call(leader, &request).await?;
        self.check(reply.error_code, None)?;
        let mut answers = BTreeMap::new();
        for topic in reply.responses {
            let name: Rc<str> = topic.topic.as_str().into();
            for it in topic.partitions {
                let aborted = it.aborted_transactions.into_iter().flatten();
                let page = Page {
                    batches: it.records.unwrap_or_default(),
                    aborted: aborted.map(|it| (it.first_offset, it.producer_id.0)).collect(),
                };
                let page = self.check(it.error_code, None).map(|()| page);
                answers.insert((name.clone(), it.partition_index), page);
            }
        }
        Ok(answers)
    }

    pub async fn page(&self, leader: &str, key: &Key, offset: u64) -> Result<Page> {
        let mut pages = self.fetch(leader, &[(key, offset)], 64 << 10, 0).await?;
        pages.remove(key).ok_or_else(|| self.left_out())?
    }

    /// Gives each partition's first offset, or its first error. Only ringmq takes several batches
    /// for one partition.
    pub async fn produce(&self, leader: &str, batches: Vec<(&Key, Bytes)>) -> Answers<i64> {
        let entry = |key: &Key, batch| {
            PartitionProduceData::default().with_index(key.1).with_records(Some(batch))
        };
        let topics = by_topic(batches.into_iter().map(|(key, batch)| (key, entry(key, batch))))
            .into_iter()
            .map(|(name, all)| {
                TopicProduceData::default().with_name(name).with_partition_data(all)
            });
        let mut request = ProduceRequest::default()
            .with_transactional_id(None)
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(topics.collect());
        if self.takes_copies() {
            request.unknown_tagged_fields.insert(COPY_TAG, Bytes::new());
        }
        let mut answers = BTreeMap::new();
        for topic in self.call(leader, &request).await?.responses {
            let name: Rc<str> = topic.name.as_str().into();
            for it in topic.partition_responses {
                let answer = answers.entry((name.clone(), it.index)).or_insert(Ok(it.base_offset));
                if let (Ok(_), Err(fault)) =
                    (&answer, self.check(it.error_code, it.error_message.as_deref()))
                {
                    *answer = Err(fault);
                }
            }
        }
        Ok(answers)
    }
}
