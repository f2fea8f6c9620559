//! Produce: each partition's batch is checked and appended, and the last result ends the request.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ringmq_access::{Actions, Kind};
use ringmq_cluster::perm;
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_engine::{
    Acks, BatchKind, Counters, Error, ErrorKind, Output, QueueRef, ReplyTo, TransactionalWrite,
};
use ringmq_net::{Budget, Charge, ConnectionId, Connections, RequestId, Stall};
use ringmq_records::batch::{self, Batch, BatchError, Validated};
use ringmq_records::compression::{Codec, Inflater};
use ringmq_store::AckStatus;

use super::Pending;
use super::request::{Request, Served};
use crate::control::Event;
use crate::names;
use crate::partitions;
use crate::refusal::Refusal;
use crate::transactions::MAX_ID_BYTES;
use crate::validation::{self, Verdicts};
use crate::wire::produce::{Item, Place, ProduceRequest, ProduceResponse};
use crate::wire::{Frame, Head, TopicRef};

/// What one request may inflate to on a data thread: a few milliseconds' work.
const INLINE_BYTES: usize = 4 << 20;
/// In a log, a batch has a byte for each offset. A compacted copy may have far more offsets than bytes.
const MAX_COPIED_OFFSETS: usize = 64 << 20;
/// What an append holds beside its bytes.
const APPEND_OVERHEAD: usize = 128;
/// How long a producer is asked to wait while a backlog is at its quota.
const BACKLOG_PAUSE: Duration = Duration::from_millis(100);
/// From this version on, a batch adds its partition to its transaction.
const ADDS_PARTITIONS: i16 = 12;
const ZSTD_FROM_VERSION: i16 = 7;

/// What a thread's produces use, and keep for its capacity.
#[derive(Default)]
pub(super) struct Scratch {
    inflater: Inflater,
    /// What is to become of each batch of the request being served.
    verdicts: Vec<Result<(QueueRef, Validated), Refusal>>,
    /// The offsets of its copies.
    copied_offsets: usize,
    edited: Vec<u8>,
}

/// A produce that waits for its appends.
pub(super) struct PendingProduce {
    head: Head,
    connection: ConnectionId,
    wants_response: bool,
    unfinished: usize,
    has_failed: bool,
    throttle_millis: i32,
    pub response: ProduceResponse,
}

impl PendingProduce {
    /// Takes an append's result. True if it was the last.
    #[inline]
    pub(super) fn on_result(
        &mut self,
        place: Place,
        result: Result<Output, Error>,
        counters: &Counters,
    ) -> bool {
        match result {
            Ok(Output::BatchStored { offset, max_timestamp, acks: AckStatus::Replicated }) => {
                self.response.set_stored(place, offset.0, max_timestamp);
            }
            Ok(_) => {
                let why =
                    "the batch is stored, but too few slaves have it; see `ringmq cluster status`";
                self.refuse(
                    place,
                    &Refusal::new(ResponseError::NotEnoughReplicasAfterAppend, why),
                    counters,
                );
            }
            Err(error) => self.refuse(place, &error.into(), counters),
        }
        self.unfinished -= 1;
        self.unfinished == 0
    }

    #[cold]
    fn refuse(&mut self, place: Place, refusal: &Refusal, counters: &Counters) {
        counters.refusals[refusal.cause() as usize].add(1);
        self.response.set_error(place, refusal.code(), &refusal.message);
        self.has_failed = true;
    }

    /// With `acks=0`, only a closed connection tells the producer that something has failed.
    #[inline]
    pub(super) fn respond(&mut self, connections: &mut Connections, request: RequestId) {
        connections.respond(request, |out| {
            if self.wants_response {
                out.bytes(|out| self.response.write(self.head, self.throttle_millis, out));
            }
        });
        if self.has_failed && !self.wants_response {
            connections.hand_off(self.connection);
        }
    }
}

impl<'a> Request<'a> {
    #[inline]
    pub(super) fn produce(&mut self, frame: &Frame<'_>) -> Served {
        let has_room = self
            .connections
            .check_share(self.id)
            .and_then(|()| self.connections.check_budget(Budget::Appends));
        // A produce that would be refused after its wait must not hold up those behind it.
        if let Some(stall) = has_room.err().filter(|_| self.shard.fence().is_none()) {
            return Ok(Some(stall));
        }
        let request = ProduceRequest::parse(frame.head, frame.body)?;
        let mut scratch = std::mem::take(&mut self.state.produce);
        let stall = self.judge(frame, &request, &mut scratch);
        if stall.is_none() {
            self.append_all(frame, &request, &mut scratch);
        }
        scratch.inflater.release();
        self.state.produce = scratch;
        Ok(stall)
    }

    /// Fills `scratch` with what is to become of each batch, unless that has to wait.
    #[inline]
    fn judge(
        &mut self,
        frame: &Frame<'_>,
        request: &ProduceRequest<'_>,
        scratch: &mut Scratch,
    ) -> Option<Stall> {
        let known = self.session.verdicts.take();
        if known.as_ref().is_some_and(|it| it.get().is_none()) {
            self.session.verdicts = known;
            return Some(Stall::Suspended);
        }
        let (mut inline_left, mut is_too_much) = (INLINE_BYTES, false);
        let mut topic = Err(None);
        scratch.verdicts.clear();
        scratch.copied_offsets = 0;
        request.for_each(|item| match item {
            Item::Topic { topic: named, .. } => {
                topic = self.writable(frame.head, named, request).map_err(Some)
            }
            Item::Partition { partition, records } => {
                let number = scratch.verdicts.len();
                let mut validate = |batch: Batch<'_>| match known.as_ref().and_then(|it| it.get()) {
                    Some(verdicts) => verdicts[number],
                    None => {
                        let verdict = validation::validate(
                            (batch, request.has_copies),
                            &mut scratch.inflater,
                            &mut inline_left,
                        );
                        is_too_much |= matches!(verdict, Err(BatchError::InflatesPast(_)));
                        verdict
                    }
                };
                let verdict = topic
                    .as_ref()
                    .map_err(|it| it.clone().expect("a topic comes first"))
                    .and_then(|topic| {
                        let queue =
                            partitions::queue(&self.state.context.shared, topic, partition, -1)?;
                        let batch = self.acceptable(frame.head, topic, records)?;
                        if request.has_copies {
                            count_copy(batch, &mut scratch.copied_offsets)?;
                        }
                        let validated = validate(batch)?;
                        check_keys(topic, validated, request.has_copies)
                            .map(|()| (queue, validated))
                    });
                scratch.verdicts.push(verdict);
            }
            Item::TopicEnd => {}
        });
        is_too_much.then(|| {
            let verdicts = Arc::clone(self.session.verdicts.insert(Verdicts::default()));
            let (client, body) = (self.session.client.id, Bytes::copy_from_slice(frame.body));
            self.state.context.tell_control(Event::Validate {
                client,
                head: frame.head,
                body,
                verdicts,
            });
            Stall::Suspended
        })
    }

    #[inline]
    fn writable(
        &self,
        head: Head,
        named: TopicRef<'_>,
        request: &ProduceRequest<'_>,
    ) -> Result<&'a ClusterTopic, Refusal> {
        if !(-1..=1).contains(&request.acks) {
            return Err(Refusal::new(
                ResponseError::InvalidRequiredAcks,
                "acks must be 0, 1 or all",
            ));
        }
        let topic = self.topic(head.key, named, Actions::PUB)?;
        // A copy moves the partition's end as far as it likes.
        if request.has_copies {
            self.demand(head.key, (Actions::CREATE, Kind::Topic), &topic.name)?;
        }
        partitions::check_perm(topic, perm::WRITE).map(|()| &**topic)
    }

    #[inline]
    fn acceptable<'b>(
        &self,
        head: Head,
        topic: &ClusterTopic,
        records: &'b [u8],
    ) -> Result<Batch<'b>, Refusal> {
        let batch = validation::only_batch(records)?;
        let own = topic.local().and_then(|it| it.max_message_bytes);
        let most = validation::max_batch_bytes(&self.state.context.shared.config, own);
        if batch.footprint() > most {
            let why = format!(
                "the batch has {} bytes, and the limit is {most}; send smaller ones, or raise \
                 max.message.bytes and maxMessageSize",
                batch.footprint()
            );
            return Err(Refusal::new(ResponseError::MessageTooLarge, why));
        }
        if batch.codec()? == Some(Codec::Zstd) && head.version < ZSTD_FROM_VERSION {
            return Err(Refusal::new(
                ResponseError::UnsupportedCompressionType,
                "zstd needs a client for Kafka 2.1",
            ));
        }
        Ok(batch)
    }

    #[inline]
    fn append_all(
        &mut self,
        frame: &Frame<'_>,
        request: &ProduceRequest<'_>,
        scratch: &mut Scratch,
    ) {
        let acks = if request.acks == -1 { Acks::All } else { Acks::Leader };
        let how = (acks, self.connections.is_light(self.id));
        let bytes =
            frame.body.len() + scratch.copied_offsets + scratch.verdicts.len() * APPEND_OVERHEAD;
        let records = scratch.verdicts.iter().flatten().map(|it| it.1.records as usize).sum();
        let id = self.connections.open_request(self.id, Charge::for_batches(bytes, records));
        let mut pending = PendingProduce {
            head: frame.head,
            connection: self.id,
            wants_response: request.acks != 0,
            unfinished: 0,
            has_failed: false,
            throttle_millis: 0,
            response: self.state.spare_responses.take(),
        };
        pending.response.begin(frame.head, request.topic_count);
        let (mut verdicts, mut topic, mut pause) =
            (scratch.verdicts.drain(..), (TopicRef::Id(0), None), Duration::ZERO);
        request.for_each(|item| match item {
            Item::Topic { topic: named, partitions } => {
                pending.response.begin_topic(named, partitions);
                topic = (named, self.find_topic(named));
            }
            Item::Partition { partition, records } => {
                let ((named, found), verdict) = (topic, verdicts.next().expect("each has one"));
                let uses_append_time = found
                    .and_then(|it| it.local())
                    .is_some_and(|it| it.uses_append_time && !request.has_copies);
                let place = pending.response.add_partition(partition, uses_append_time);
                let admitted = verdict.and_then(|(queue, validated)| {
                    let batch = Batch::parse(records)?;
                    self.check_order((named, partition), batch)?;
                    let topic = found.expect("it has a queue");
                    let kind = match batch.is_transactional() {
                        _ if request.has_copies => BatchKind::Copy,
                        true => self.transactional(frame.head, request, (topic, partition))?,
                        false => BatchKind::Plain,
                    };
                    self.pay(topic, batch, &mut pause).map(|()| (queue, validated, batch, kind))
                });
                match admitted {
                    Ok((queue, validated, batch, kind)) => {
                        let append_time = uses_append_time.then(|| self.shard.now().unix_millis);
                        let batch =
                            with_true_time(batch, validated, append_time, &mut scratch.edited);
                        let to = ReplyTo { shard: self.shard.id(), request: id.0, part: place.0 };
                        self.shard.append_batch(to, queue, (batch, kind), how);
                        pending.unfinished += 1;
                    }
                    Err(refusal) => {
                        self.remember_refused((named, partition), records, &refusal);
                        pending.refuse(place, &refusal, self.shard.counters());
                    }
                }
            }
            Item::TopicEnd => pending.response.end_topic(),
        });
        pending.throttle_millis = self.session.throttle(pause, self.shard.now().instant);
        match pending.unfinished {
            0 => pending.respond(self.connections, id),
            _ => self.state.pending.insert(id, Pending::Produce(pending)),
        }
    }

    fn transactional(
        &mut self,
        head: Head,
        request: &ProduceRequest<'_>,
        (topic, partition): (&ClusterTopic, i32),
    ) -> Result<BatchKind, Refusal> {
        let denied =
            |why: &str| Refusal::new(ResponseError::TransactionalIdAuthorizationFailed, why);
        let sent = request
            .transactional_id
            .ok_or_else(|| denied("a transaction's batch needs a transactional.id"))?;
        if request.acks != -1 {
            return Err(Refusal::new(
                ResponseError::InvalidRequiredAcks,
                "a transaction needs acks=all",
            ));
        }
        let transactional_id = match &self.session.transactional_id {
            Some((known, stored)) if **known == *sent => Arc::clone(stored),
            _ => {
                let name = str::from_utf8(sent)
                    .ok()
                    .filter(|it| it.len() <= MAX_ID_BYTES)
                    .ok_or_else(|| denied("there is no such transactional.id"))?;
                let stored: Arc<str> =
                    names::stored(self.session.who.as_ref().expect("it has signed in"), name)
                        .into();
                self.demand(head.key, (Actions::PUB, Kind::Group), &stored)
                    .map_err(|why| denied(&why.message))?;
                self.session.transactional_id = Some((sent.into(), Arc::clone(&stored)));
                stored
            }
        };
        let (topic, adds_partition) = (Arc::clone(&topic.name), head.version >= ADDS_PARTITIONS);
        Ok(BatchKind::Transactional(TransactionalWrite {
            transactional_id,
            topic,
            partition,
            adds_partition,
        }))
    }

    #[inline]
    fn pay(
        &mut self,
        topic: &ClusterTopic,
        batch: Batch<'_>,
        pause: &mut Duration,
    ) -> Result<(), Refusal> {
        let quotas = &self.state.policy.quotas;
        if quotas.is_empty() {
            return Ok(());
        }
        let amounts = [batch.count() as usize, batch.bytes().len()];
        let paid = self.session.login.quota.charge_send(
            quotas,
            &topic.name,
            amounts,
            self.shard.now().instant,
        );
        *pause = *paid.as_ref().unwrap_or(&BACKLOG_PAUSE).max(pause);
        paid.map(drop).map_err(|error| match error.kind {
            ErrorKind::QuotaExceeded => Refusal::new(ResponseError::ThrottlingQuotaExceeded, error),
            _ => error.into(),
        })
    }

    /// Keeps a batch from overtaking one that was refused before it reached its log.
    #[inline]
    fn check_order(
        &mut self,
        partition: (TopicRef<'_>, i32),
        batch: Batch<'_>,
    ) -> Result<(), Refusal> {
        match batch.sequence().filter(|_| !self.session.refused.is_empty()) {
            Some(sequence) => {
                let key = self.state.hash(partition);
                self.session.refused.check(key, sequence).map_err(|error| Error::from(error).into())
            }
            None => Ok(()),
        }
    }

    #[cold]
    fn remember_refused(
        &mut self,
        partition: (TopicRef<'_>, i32),
        records: &[u8],
        refusal: &Refusal,
    ) {
        let sequence = Batch::parse(records).ok().and_then(|batch| batch.sequence());
        // Java's client splits a batch that is too large, and sends the parts under the same numbers.
        let will_return =
            refusal.error.is_retriable() || refusal.error == ResponseError::MessageTooLarge;
        if let Some(sequence) = sequence.filter(|_| will_return) {
            self.session.refused.insert(self.state.hash(partition), sequence);
        }
    }
}

fn count_copy(copy: Batch<'_>, offsets: &mut usize) -> Result<(), Refusal> {
    if *offsets + copy.count() as usize > MAX_COPIED_OFFSETS {
        return Err(Refusal::new(
            ResponseError::MessageTooLarge,
            "the request's copies span too many offsets; send fewer at once",
        ));
    }
    *offsets += copy.count() as usize;
    Ok(())
}

#[inline]
fn check_keys(topic: &ClusterTopic, validated: Validated, is_copy: bool) -> Result<(), Refusal> {
    // A copy may be from before its topic was compacted.
    if topic.local().is_some_and(|it| it.retention.compacts) && validated.has_null_key && !is_copy {
        // It begins with Kafka's words.
        let why = "Compacted topic cannot accept message without key; give each record a key, or \
                   set cleanup.policy=delete";
        return Err(Refusal::new(ResponseError::InvalidRecord, why));
    }
    Ok(())
}

/// The batch, with a header that gives its append time or else its records' latest.
#[inline]
fn with_true_time<'a>(
    batch: Batch<'a>,
    validated: Validated,
    append_time: Option<i64>,
    edited: &'a mut Vec<u8>,
) -> Batch<'a> {
    if append_time.is_none() && batch.max_timestamp() == validated.max_timestamp {
        return batch;
    }
    batch.bytes().clone_into(edited);
    batch::set_max_timestamp(
        edited,
        append_time.unwrap_or(validated.max_timestamp),
        append_time.is_some(),
    );
    Batch::parse(edited).expect("it has its length")
}
