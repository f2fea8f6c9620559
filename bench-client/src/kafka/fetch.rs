//! Long-polling fetches, one outstanding on a connection, for all its partitions. They use no fetch
//! session, join no group and commit nothing.

use std::iter;

use anyhow::{Context, Result};
use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use ringmq_records::batch;
use ringmq_records::compression::Inflater;

use super::produce::RECORD_OVERHEAD_BYTES;
use super::{Cluster, Leader, Responses, wire};
use crate::clock::Nanos;
use crate::connection::{Request, Session};
use crate::consumer::{Consumer, Pull};
use crate::phase::Phase;

/// The defaults of Java's consumer.
const MAX_WAIT_MILLIS: i32 = 500;
const MAX_FETCH_BYTES: usize = 50 << 20;
/// A broker may compress what it stores, but no batch was larger than this when it was sent.
const MAX_INFLATED_BYTES: usize = 16 << 20;

pub(super) struct Fetches<'a, 'run> {
    cluster: &'a Cluster<'a>,
    leader: &'a Leader,
    consumer: &'a mut Consumer<'run>,
    phase: &'a Phase,
    /// The partitions of the unanswered fetch.
    outstanding: Vec<Pull>,
    fetches: u64,
    /// By slot, the last fetch that brought records.
    served_by: Vec<u64>,
    inflater: Inflater,
}

impl<'a, 'run> Fetches<'a, 'run> {
    pub fn new(
        cluster: &'a Cluster<'a>,
        leader: &'a Leader,
        consumer: &'a mut Consumer<'run>,
        phase: &'a Phase,
    ) -> Self {
        let served_by = vec![0; consumer.queue_count()];
        let (outstanding, inflater) = Default::default();
        Self { cluster, leader, consumer, phase, outstanding, fetches: 0, served_by, inflater }
    }

    /// The most bytes of one partition, and of all. A broker rounds them up to its first batch.
    fn limits(&self) -> (i32, i32) {
        let options = self.cluster.options;
        let bounded = |bytes: usize| bytes.min(MAX_FETCH_BYTES) as i32;
        if options.backlog.is_some() {
            // In all, as much as one Remoting pull brings.
            let bytes = bounded(options.pull_batch * options.size);
            return (bytes, bytes);
        }
        let stored_bytes = batch::HEADER_BYTES + RECORD_OVERHEAD_BYTES + options.size;
        (bounded(options.pull_batch.max(options.batch) * stored_bytes), MAX_FETCH_BYTES as i32)
    }

    /// Gives the consumer the records from the pull's offset on. Returns the offset after them.
    fn deliver(&mut self, pull: Pull, records: &[u8], now: Nanos) -> Result<u64> {
        let mut next = pull.offset;
        for batch in batch::iter(whole_batches(records)) {
            let batch = batch?;
            let plain = batch.inflate(&mut self.inflater, MAX_INFLATED_BYTES)?;
            for record in batch.records(plain) {
                let record = record?;
                let offset = batch.base_offset().saturating_add_signed(record.delta);
                // Only the first batch may start too early; any other repeat is for the check.
                if offset >= pull.offset || next > pull.offset {
                    self.consumer.on_message(pull.slot, record.value.unwrap_or_default(), now)?;
                    next = next.max(offset.saturating_add(1));
                }
            }
        }
        Ok(next)
    }
}

/// Kafka cuts a partition's records at the limit, also within a batch.
fn whole_batches(records: &[u8]) -> &[u8] {
    let mut rest = records;
    while let Some(&[.., a, b, c, d]) = rest.first_chunk::<12>()
        && let Some(after) = rest.get(12 + u32::from_be_bytes([a, b, c, d]) as usize..)
    {
        rest = after;
    }
    &records[..records.len() - rest.len()]
}

impl Responses for Fetches<'_, '_> {
    fn on_response(&mut self, frame: &[u8], now: Nanos) -> Result<()> {
        const UNASKED: &str = "the broker answered for a partition twice, or for one not asked for";
        let response = wire::read::<FetchRequest>(frame, self.fetches as i32)?;
        wire::succeeded(response.error_code, None)?;
        let (cluster, leader) = (self.cluster, self.leader);
        let keyed = self.outstanding.drain(..).map(|pull| {
            let partition = leader.partition(pull.queue);
            ((&cluster.topics[partition.topic], partition.index), pull)
        });
        let mut asked: HashMap<_, _> = keyed.collect();
        let mut messages = 0u64;
        for topic in &response.responses {
            for partition in &topic.partitions {
                let pull = asked.remove(&(&topic.topic, partition.partition_index));
                let pull = pull.context(UNASKED)?;
                if let Some(error) = ResponseError::try_from_code(partition.error_code) {
                    self.consumer.on_refused(pull.slot, error.code().into(), &error.to_string());
                    continue;
                }
                let next = self.deliver(pull, partition.records.as_deref().unwrap_or(&[]), now)?;
                if next > pull.offset {
                    messages = messages.saturating_add(next - pull.offset);
                    self.served_by[pull.slot] = self.fetches;
                }
                self.consumer.on_pulled(pull.slot, next, now);
            }
        }
        // An answer that is throttled lists no partition.
        for pull in asked.into_values() {
            self.consumer.on_pulled(pull.slot, pull.offset, now);
        }
        self.consumer.tally.traffic.count_request(messages, frame.len());
        Ok(())
    }
}

impl Session for Fetches<'_, '_> {
    fn next_request(&mut self, out: &mut Vec<u8>, _now: Nanos) -> Request {
        if !self.outstanding.is_empty() {
            return Request::None;
        }
        self.outstanding.extend(iter::from_fn(|| self.consumer.next_pull()));
        if self.outstanding.is_empty() {
            return Request::None;
        }
        // A broker fills its answer in the request's order, so who has waited longest goes first.
        self.outstanding.sort_unstable_by_key(|pull| (self.served_by[pull.slot], pull.slot));

        let (partition_bytes, all_bytes) = self.limits();
        let topic = |pull: &Pull| self.leader.partition(pull.queue).topic;
        let partition = |pull: &Pull| {
            FetchPartition::default()
                .with_partition(self.leader.partition(pull.queue).index)
                .with_fetch_offset(pull.offset as i64)
                .with_partition_max_bytes(partition_bytes)
        };
        let topics = self.outstanding.chunk_by(|a, b| topic(a) == topic(b)).map(|pulls| {
            FetchTopic::default()
                .with_topic(self.cluster.topics[topic(&pulls[0])].clone())
                .with_partitions(pulls.iter().map(partition).collect())
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MILLIS)
            .with_min_bytes(1)
            .with_max_bytes(all_bytes)
            .with_topics(topics.collect());
        self.fetches += 1;
        wire::write(&request, self.fetches as i32, out);
        Request::Appended
    }

    fn tick(&mut self) -> Result<bool> {
        Ok(self.consumer.tick(self.phase))
    }
}

#[cfg(test)]
mod tests {
    use ringmq_records::batch::BatchBuilder;

    use super::*;

    #[test]
    fn a_batch_that_is_cut_anywhere_is_left_for_the_next_fetch() {
        let mut one = Vec::new();
        let mut builder = BatchBuilder::new(&mut one, None);
        builder.push(0, None, Some(b"value"), iter::empty());
        builder.finish(false);
        let three = one.repeat(3);
        for len in 0..=three.len() {
            assert_eq!(whole_batches(&three[..len]).len(), len - len % one.len());
        }
    }
}
