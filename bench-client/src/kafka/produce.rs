//! Sends with `acks=all`: one request for each of the producer's batches, to one partition, without
//! compression, idempotence or retries.

use std::collections::VecDeque;
use std::iter;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use ringmq_records::batch::{BatchBuilder, HEADER_BYTES};

use super::{Cluster, Leader, Responses, timeout_millis, wire};
use crate::Options;
use crate::clock::{Nanos, unix_millis};
use crate::connection::{Request, Session};
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::{Answer, Batch, Next, Producer};

const ACKS_ALL: i16 = -1;
/// The most that a record without a key or headers adds to its value.
pub(super) const RECORD_OVERHEAD_BYTES: usize = 16;

pub(super) fn request(
    topic: &TopicName,
    partition: i32,
    records: Vec<u8>,
    options: &Options,
) -> ProduceRequest {
    let data =
        PartitionProduceData::default().with_index(partition).with_records(Some(records.into()));
    let topic =
        TopicProduceData::default().with_name(topic.clone()).with_partition_data(vec![data]);
    ProduceRequest::default()
        .with_acks(ACKS_ALL)
        .with_timeout_ms(timeout_millis(options))
        .with_topic_data(vec![topic])
}

/// What became of the one batch of a [`request`].
pub(super) fn outcome(response: &ProduceResponse) -> Result<&PartitionProduceResponse> {
    if let [topic] = &response.responses[..]
        && let [partition] = &topic.partition_responses[..]
    {
        return Ok(partition);
    }
    bail!("the answer to a send is not about exactly one partition")
}

/// Other errors, such as a timeout or a lost leadership, can come after the batch was appended.
fn is_never_stored(error: ResponseError) -> bool {
    use ResponseError::*;
    matches!(
        error,
        CorruptMessage
            | InvalidRecord
            | InvalidTimestamp
            | MessageTooLarge
            | RecordListTooLarge
            | NotEnoughReplicas
            | TopicAuthorizationFailed
    )
}

pub(super) struct Sends<'a> {
    cluster: &'a Cluster<'a>,
    leader: &'a Leader,
    producer: &'a mut Producer,
    payloads: &'a Payloads,
    phase: &'a Phase,
    /// With their correlation ids, oldest first.
    in_flight: VecDeque<(i32, Batch)>,
    last_id: i32,
    message: Vec<u8>,
}

impl<'a> Sends<'a> {
    pub fn new(
        cluster: &'a Cluster<'a>,
        leader: &'a Leader,
        producer: &'a mut Producer,
        payloads: &'a Payloads,
        phase: &'a Phase,
    ) -> Self {
        let (in_flight, message) = Default::default();
        Self { cluster, leader, producer, payloads, phase, in_flight, last_id: 0, message }
    }

    fn write(&mut self, batch: Batch, out: &mut Vec<u8>) {
        let (options, timestamp) = (self.cluster.options, unix_millis());
        let record_bytes = options.size + RECORD_OVERHEAD_BYTES;
        let mut records = Vec::with_capacity(HEADER_BYTES + batch.count as usize * record_bytes);
        let mut builder = BatchBuilder::new(&mut records, None);
        for stamp in batch.stamps() {
            self.message.clear();
            self.payloads.write(stamp, &mut self.message);
            builder.push(timestamp, None, Some(&self.message), iter::empty());
        }
        builder.finish(false);

        let partition = self.leader.partition(batch.first.queue);
        let topic = &self.cluster.topics[partition.topic];
        let start = out.len();
        self.last_id = self.last_id.wrapping_add(1);
        wire::write(&request(topic, partition.index, records, options), self.last_id, out);
        self.producer.tally.traffic.count_request(batch.count, out.len() - start);
        self.in_flight.push_back((self.last_id, batch));
    }
}

impl Responses for Sends<'_> {
    fn on_response(&mut self, frame: &[u8], now: Nanos) -> Result<()> {
        let oldest = self.in_flight.pop_front();
        let (id, batch) = oldest.context("the broker answered a send that was not made")?;
        let response = wire::read::<ProduceRequest>(frame, id)?;
        let outcome = outcome(&response)?;
        let remark;
        let answer = match ResponseError::try_from_code(outcome.error_code) {
            None => {
                let offset = u64::try_from(outcome.base_offset);
                Answer::Acknowledged { first_offset: offset.context("a send got no offset")? }
            }
            Some(error) => {
                remark = wire::describe(error, outcome.error_message.as_deref());
                let stored = !is_never_stored(error);
                Answer::Refused { code: error.code().into(), remark: &remark, stored }
            }
        };
        self.producer.on_answer(batch, answer, now)
    }
}

impl Session for Sends<'_> {
    fn next_request(&mut self, out: &mut Vec<u8>, now: Nanos) -> Request {
        match self.producer.next(now) {
            Next::Send(batch) => {
                self.write(batch, out);
                Request::Appended
            }
            Next::At(time) => Request::DueAt(time),
            Next::Wait => Request::None,
        }
    }

    fn tick_period(&self) -> Duration {
        self.cluster.options.producer_tick()
    }

    fn on_written(&mut self, now: Nanos) {
        self.producer.on_written(now);
    }

    fn tick(&mut self) -> Result<bool> {
        self.producer.tick(self.phase)
    }
}
