//! Making batches, and sending and reading them, for the tests of the data path.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use ringmq_records::batch::{self, Batch, BatchBuilder, HEADER_BYTES, Sequence};
use ringmq_records::compression::Inflater;

use crate::client::{Client, topic_name};

/// The last versions that name a topic by its name.
pub const PRODUCE: i16 = 12;
pub const FETCH: i16 = 12;
/// Longer than a client's patience, so a fetch that is answered was woken.
pub const FOR_EVER: i32 = 120_000;
pub const LATEST: i64 = -1;

pub type Outcome<T> = Result<T, ResponseError>;

pub fn outcome<T>(code: i16, value: T) -> Outcome<T> {
    ResponseError::try_from_code(code).map_or(Ok(value), Err)
}

/// Of records with these times and values. Each has the key `k`.
pub fn build<V: AsRef<[u8]>>(
    sequence: Option<Sequence>,
    records: impl IntoIterator<Item = (i64, V)>,
) -> Vec<u8> {
    let mut out = Vec::new();
    let mut builder = BatchBuilder::new(&mut out, sequence);
    for (time, value) in records {
        builder.push(time, Some(b"k"), Some(value.as_ref()), std::iter::empty());
    }
    builder.finish(false);
    out
}

/// Of these words.
pub fn batch(words: &str) -> Vec<u8> {
    build(None, words.split(' ').map(|word| (1, word)))
}

/// The batch's header, with these bytes as its records in zstd.
pub fn with_zstd(batch: &[u8], compressed: &[u8]) -> Vec<u8> {
    let time = Batch::parse(batch).unwrap().max_timestamp();
    let mut batch = [&batch[..HEADER_BYTES], compressed].concat();
    let len = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&len.to_be_bytes());
    batch[22] = 4;
    batch::set_max_timestamp(&mut batch, time, false);
    batch
}

pub fn compressed(batch: &[u8]) -> Vec<u8> {
    with_zstd(batch, &zstd::bulk::compress(&batch[HEADER_BYTES..], 3).unwrap())
}

pub fn produce(topic: &str, batches: &[(i32, &[u8])]) -> ProduceRequest {
    let data = |&(partition, batch): &(i32, &[u8])| {
        let records = Some(Bytes::copy_from_slice(batch));
        PartitionProduceData::default().with_index(partition).with_records(records)
    };
    let topic = TopicProduceData::default().with_name(topic_name(topic));
    let topic = topic.with_partition_data(batches.iter().map(data).collect());
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

/// The offset of each batch.
pub fn stored(response: &ProduceResponse) -> Vec<Outcome<i64>> {
    let partitions = response.responses.iter().flat_map(|it| &it.partition_responses);
    partitions.map(|it| outcome(it.error_code, it.base_offset)).collect()
}

pub fn wanted(partition: i32, offset: i64) -> FetchPartition {
    let wanted = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
    wanted.with_partition_max_bytes(1 << 20)
}

/// From these partitions and offsets, with no session, and without waiting.
pub fn fetch(topic: &str, from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = from.into_iter().map(|(partition, offset)| wanted(partition, offset));
    let topic = FetchTopic::default().with_topic(topic_name(topic));
    FetchRequest::default()
        .with_min_bytes(1)
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

pub fn batches_of(partition: &PartitionData) -> impl Iterator<Item = Batch<'_>> {
    let batches = batch::iter(partition.records.as_deref().unwrap()).map(Result::unwrap);
    batches.inspect(|it| assert!(it.crc_matches()))
}

/// Each record's offset and value.
pub fn values_of(partition: &PartitionData) -> Vec<(i64, String)> {
    let (mut values, inflater) = (Vec::new(), &mut Inflater::default());
    for batch in batches_of(partition) {
        for record in
            batch.records(batch.inflate(inflater, usize::MAX).unwrap()).map(Result::unwrap)
        {
            let value = String::from_utf8_lossy(record.value.unwrap()).into();
            values.push((batch.base_offset() as i64 + record.delta, value));
        }
    }
    values
}

impl Client {
    /// To partition 0, as with all that follow.
    pub fn produce(&mut self, topic: &str, batch: &[u8]) -> Outcome<i64> {
        stored(&self.call(PRODUCE, &produce(topic, &[(0, batch)]))).remove(0)
    }

    pub fn fetch(&mut self, request: &FetchRequest) -> PartitionData {
        self.send(FETCH, request);
        self.fetched()
    }

    /// The same fetch, with its topics' ids in place of their names.
    pub fn by_id(&mut self, mut request: FetchRequest) -> FetchRequest {
        for topic in &mut request.topics {
            topic.topic_id = self.describe(&std::mem::take(&mut topic.topic)).topic_id;
        }
        request
    }

    /// The first partition of the next response.
    pub fn fetched(&mut self) -> PartitionData {
        self.receive::<FetchRequest>(FETCH).responses.remove(0).partitions.remove(0)
    }

    /// The values from `offset` on, with spaces between them.
    #[track_caller]
    pub fn read(&mut self, topic: &str, mut offset: i64) -> String {
        let mut words = Vec::new();
        loop {
            let fetched = self.fetch(&fetch(topic, [(0, offset)]));
            assert_eq!(fetched.error_code, 0);
            if offset >= fetched.high_watermark {
                return words.join(" ");
            }
            let from = offset;
            for (at, word) in values_of(&fetched).into_iter().skip_while(|it| it.0 < from) {
                assert_eq!(at, offset);
                words.push(word);
                offset += 1;
            }
            assert!(offset > from, "a fetch from {from} does not advance");
        }
    }

    /// An offset, its time and its leader epoch.
    pub fn offset_at(&mut self, topic: &str, time: i64) -> Outcome<(i64, i64, i32)> {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(time)];
        let topic =
            ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(partitions);
        let response = self.call(10, &ListOffsetsRequest::default().with_topics(vec![topic]));
        let it = &response.topics[0].partitions[0];
        outcome(it.error_code, (it.offset, it.timestamp, it.leader_epoch))
    }

    pub fn delete_before(&mut self, topic: &str, offset: i64) -> Outcome<i64> {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
        let topic =
            DeleteRecordsTopic::default().with_name(topic_name(topic)).with_partitions(partitions);
        let response = self.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]));
        let it = &response.topics[0].partitions[0];
        outcome(it.error_code, it.low_watermark)
    }
}
