//! A transactional producer on a connection, and a reader of committed records.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use ringmq_harness::eventually_some;
use ringmq_records::batch::{self, BatchBuilder, Sequence};
use ringmq_records::compression::Inflater;

use crate::client::{Client, text, topic_name};
use crate::records::*;

/// The first versions of Produce and EndTxn in KIP-890's second version, and those before them.
pub const SECOND: (i16, i16) = (12, 5);
pub const FIRST: (i16, i16) = (9, 3);

pub struct Transactor {
    pub client: Client,
    pub id: TransactionalId,
    pub versions: (i16, i16),
    pub producer: ProducerId,
    pub epoch: i16,
    /// By topic, partition and epoch.
    sequences: std::collections::HashMap<(String, i32, i16), i32>,
}

impl Transactor {
    pub fn try_new(
        mut client: Client,
        id: &str,
        versions: (i16, i16),
        timeout: i32,
    ) -> Outcome<Self> {
        let id = TransactionalId(text(id));
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(id.0.clone());
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(timeout);
        let (producer, epoch) = eventually_some("the coordinator is ready", || {
            client.call(3, &find);
            let given = client.call(4, &request);
            let given = outcome(given.error_code, (given.producer_id, given.producer_epoch));
            Some(given).filter(|it| !it.is_err_and(|error| error.is_retriable()))
        })?;
        Ok(Self { client, id, versions, producer, epoch, sequences: Default::default() })
    }

    pub fn new(client: Client, id: &str) -> Self {
        Self::try_new(client, id, SECOND, 600_000).unwrap()
    }

    /// Each word is a value, and its first letter the key.
    pub fn request(&mut self, (topic, partition): (&str, i32), words: &str) -> ProduceRequest {
        let (next, mut bytes) =
            (self.sequences.entry((topic.into(), partition, self.epoch)).or_default(), Vec::new());
        let mut builder = BatchBuilder::new(
            &mut bytes,
            Some(Sequence { producer: self.producer.0, epoch: self.epoch, first: *next }),
        );
        for word in words.split(' ').map(str::as_bytes) {
            builder.push(1, Some(&word[..1]), Some(word), std::iter::empty());
            *next += 1;
        }
        batch::set_transactional(builder.finish(false));
        produce(topic, &[(partition, &bytes)]).with_transactional_id(Some(self.id.clone()))
    }

    pub fn send(&mut self, topic: &str, words: &str) -> Outcome<i64> {
        let request = self.request((topic, 0), words);
        stored(&self.client.call(self.versions.0, &request)).remove(0)
    }

    pub fn add(&mut self, topic: &str) -> Outcome<()> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![0]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        outcome(
            self.client.call(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0]
                .partition_error_code,
            (),
        )
    }

    pub fn commit_offset(&mut self, group: &str, topic: &str, offset: i64) -> Outcome<()> {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(GroupId(text(group)))
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        outcome(self.client.call(5, &request).topics[0].partitions[0].error_code, ())
    }

    pub fn end(&mut self, is_commit: bool) -> Outcome<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(self.epoch)
            .with_committed(is_commit);
        let response = self.client.call(self.versions.1, &request);
        if response.error_code == 0 && self.versions == SECOND {
            (self.producer, self.epoch) = (response.producer_id, response.producer_epoch);
        }
        outcome(response.error_code, ())
    }
}

impl Client {
    /// The values of partition 0 that a consumer with `read_committed` gets, with spaces between them.
    #[track_caller]
    pub fn read_committed(&mut self, topic: &str) -> String {
        let (mut offset, mut words, inflater) =
            (self.offset_at(topic, -2).unwrap().0, Vec::new(), &mut Inflater::default());
        loop {
            let mut fetched = self
                .fetch(&fetch(topic, [(0, offset)]).with_isolation_level(1).with_max_wait_ms(10));
            assert_eq!(fetched.error_code, 0);
            if offset >= fetched.last_stable_offset {
                return words.join(" ");
            }
            let (mut listed, mut dropping) =
                (fetched.aborted_transactions.take().unwrap(), Vec::new());
            for batch in batches_of(&fetched) {
                offset = (batch.base_offset() + u64::from(batch.count())) as i64;
                dropping.extend(
                    listed.extract_if(.., |it| it.first_offset < offset).map(|it| it.producer_id.0),
                );
                let producer = batch.sequence().map_or(-1, |it| it.producer);
                if batch.is_abort_marker() {
                    dropping.retain(|&it| it != producer);
                } else if !batch.is_marker() && !dropping.contains(&producer) {
                    let records = batch.records(batch.inflate(inflater, usize::MAX).unwrap());
                    words.extend(records.map(|it| {
                        String::from_utf8_lossy(it.unwrap().value.unwrap()).into_owned()
                    }));
                }
            }
        }
    }
}
