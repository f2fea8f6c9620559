//! A partition's offsets: by time, by leader epoch, and moving its start.

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, ListOffsetsRequest, ListOffsetsResponse,
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_control::Control;
use ringmq_engine::{Error, LogCommand, QueueRef};
use ringmq_store::QueueOffset;

use super::Asker;
use crate::partitions;
use crate::refusal::Refusal;

/// So many partitions are asked about at once, which keeps a data thread's turn short.
const AT_ONCE: usize = 256;

const READ_COMMITTED: i8 = 1;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
/// The last offset in tiered storage.
const LATEST_TIERED: i64 = -5;

/// What all topics of a request share.
struct Asking<'a> {
    control: &'a Control,
    asker: &'a Asker,
    established: Result<(), Error>,
}

impl<'a> Asking<'a> {
    async fn begin(control: &'a Control, asker: &'a Asker) -> Self {
        // A log that may yet be cut could give an end that then goes back. A slave gives none.
        let established = match control.shared.is_copy {
            true => Ok(()),
            false => control.queues.await_established().await,
        };
        Self { control, asker, established }
    }
}

/// Serves the partitions of one topic, each of which `place` gives the number and leader epoch of.
async fn each_partition<P, T>(
    Asking { control, asker, established }: &Asking<'_>,
    (topic, actions): (&str, Actions),
    asked: &[P],
    place: impl Fn(&P) -> (i32, i32),
    serve: impl AsyncFn(QueueRef, &P) -> Result<T, Refusal>,
) -> Vec<(i32, Result<T, Refusal>)> {
    let (stored, view) = (asker.stored(topic), control.shared.cluster.load_full());
    let topic = asker
        .demand(actions, Kind::Topic, &stored)
        .and_then(|()| partitions::topic(&view, &stored));
    let serve = async |asked| {
        let (partition, epoch) = place(asked);
        let queue = topic
            .clone()
            .and_then(|topic| partitions::queue(&control.shared, topic, partition, epoch));
        match queue.and_then(|queue| Ok(established.clone().map(|()| queue)?)) {
            Ok(queue) => (partition, serve(queue, asked).await),
            Err(refusal) => (partition, Err(refusal)),
        }
    };
    let mut answers = Vec::with_capacity(asked.len());
    for some in asked.chunks(AT_ONCE) {
        answers.extend(join_all(some.iter().map(&serve)).await);
    }
    answers
}

pub(super) async fn list(
    control: &Control,
    asker: &Asker,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let (mut response, version) = (ListOffsetsResponse::default(), asker.head.version);
    let asking = Asking::begin(control, asker).await;
    for topic in request.topics {
        let mut numbers = Vec::from_iter(topic.partitions.iter().map(|it| it.partition_index));
        numbers.sort_unstable();
        let is_repeated =
            |number| numbers.get(numbers.partition_point(|&it| it < number) + 1) == Some(&number);
        let answers = each_partition(
            &asking,
            (&topic.name, Actions::SUB | Actions::PUB | Actions::GET),
            &topic.partitions,
            |it| (it.partition_index, it.current_leader_epoch),
            async |queue, it| match is_repeated(it.partition_index) {
                true => {
                    Err(Refusal::new(ResponseError::InvalidRequest, "it names a partition twice"))
                }
                false => {
                    offset_at(
                        control,
                        queue,
                        (it.timestamp, request.isolation_level == READ_COMMITTED),
                        version,
                    )
                    .await
                }
            },
        );
        let partitions = answers.await.into_iter().map(|(partition, answer)| {
            let failed = |refusal: Refusal| {
                ListOffsetsPartitionResponse::default().with_error_code(refusal.code())
            };
            answer.unwrap_or_else(failed).with_partition_index(partition)
        });
        let partitions = partitions.collect();
        response.topics.push(
            ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions),
        );
    }
    response
}

async fn offset_at(
    control: &Control,
    queue: QueueRef,
    (timestamp, is_committed_only): (i64, bool),
    version: i16,
) -> Result<ListOffsetsPartitionResponse, Refusal> {
    let found = match (timestamp, version) {
        (LATEST, _) if is_committed_only => {
            Some((control.queues.last_stable_offset(queue).await?, -1))
        }
        (LATEST, _) => Some((control.queues.bounds(queue).await?.next, -1)),
        (EARLIEST, _) => Some((control.queues.bounds(queue).await?.min, -1)),
        (EARLIEST_LOCAL, 8..) => Some((control.queues.tiers(queue).await?.0, -1)),
        (MAX_TIMESTAMP, 7..) => control.lookups.by_record_time(queue, None).await?,
        (LATEST_TIERED, 9..) => control.queues.tiers(queue).await?.1.map(|it| (it, -1)),
        (0.., _) => control.lookups.by_record_time(queue, Some(timestamp)).await?,
        _ => {
            return Err(Refusal::new(
                ResponseError::UnsupportedVersion,
                "this version has no such timestamp",
            ));
        }
    };
    let Some((offset, time)) = found else { return Ok(ListOffsetsPartitionResponse::default()) };
    if is_committed_only
        && (timestamp >= 0 || timestamp == MAX_TIMESTAMP)
        && offset >= control.queues.last_stable_offset(queue).await?
    {
        return Ok(ListOffsetsPartitionResponse::default());
    }
    let epoch = match timestamp {
        _ if version < 4 => None,
        LATEST => Some(control.shared.epoch),
        _ => control.queues.epoch_of(queue, offset).await?,
    };
    let response =
        ListOffsetsPartitionResponse::default().with_offset(offset.0 as i64).with_timestamp(time);
    Ok(response.with_leader_epoch(epoch.map_or(-1, |epoch| epoch as i32)))
}

pub(super) async fn of_epochs(
    control: &Control,
    asker: &Asker,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    let asking = Asking::begin(control, asker).await;
    for topic in request.topics {
        let answers = each_partition(
            &asking,
            (&topic.topic, Actions::SUB | Actions::PUB | Actions::GET),
            &topic.partitions,
            |it| (it.partition, it.current_leader_epoch),
            async |queue, it| match u32::try_from(it.leader_epoch) {
                Ok(epoch) if epoch <= control.shared.epoch => {
                    let (epoch, end) = control.queues.epoch_end(queue, epoch).await?;
                    Ok(EpochEndOffset::default()
                        .with_leader_epoch(epoch as i32)
                        .with_end_offset(end.0 as i64))
                }
                _ => Ok(EpochEndOffset::default()),
            },
        );
        let partitions = answers.await.into_iter().map(|(partition, answer)| {
            answer
                .unwrap_or_else(|it| EpochEndOffset::default().with_error_code(it.code()))
                .with_partition(partition)
        });
        let partitions = partitions.collect();
        response.topics.push(
            OffsetForLeaderTopicResult::default()
                .with_topic(topic.topic)
                .with_partitions(partitions),
        );
    }
    response
}

pub(super) async fn delete_records(
    control: &Control,
    asker: &Asker,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let mut response = DeleteRecordsResponse::default();
    let asking = Asking::begin(control, asker).await;
    for topic in request.topics {
        let stored = asker.stored(&topic.name).into_owned();
        let deletes = control.shared.catalog().topic(&stored).is_none_or(|it| it.retention.deletes);
        let answers = each_partition(
            &asking,
            (&topic.name, Actions::DELETE),
            &topic.partitions,
            |it| (it.partition_index, -1),
            async |queue, it| {
                if !deletes {
                    let why = "its cleanup.policy has no delete";
                    return Err(Refusal::new(ResponseError::PolicyViolation, why));
                }
                let (deleted, detail) = (
                    delete_before(control, queue, it.offset).await,
                    format!("partition {} before {}", it.partition_index, it.offset),
                );
                asker.record_change(Kind::Topic, &stored, &detail, deleted.as_ref().err());
                deleted
            },
        );
        let partitions = answers.await.into_iter().map(|(partition, answer)| {
            let result = DeleteRecordsPartitionResult::default().with_partition_index(partition);
            match answer {
                Ok(start) => result.with_low_watermark(start.0 as i64),
                Err(refusal) => result.with_low_watermark(-1).with_error_code(refusal.code()),
            }
        });
        let partitions = partitions.collect();
        response.topics.push(
            DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions),
        );
    }
    response
}

/// Returns the queue's start, once the new one is stored like a send.
async fn delete_before(
    control: &Control,
    queue: QueueRef,
    asked: i64,
) -> Result<QueueOffset, Refusal> {
    let bounds = control.queues.bounds(queue).await?;
    let offset =
        if asked == LATEST { Ok(bounds.next) } else { u64::try_from(asked).map(QueueOffset) };
    let out_of_range = || {
        Refusal::new(
            ResponseError::OffsetOutOfRange,
            format!("the partition ends at {}", bounds.next),
        )
    };
    let offset = offset.ok().filter(|&it| it <= bounds.next).ok_or_else(out_of_range)?;
    control
        .shared
        .write(queue.log, |done| LogCommand::DeleteBefore { queue: queue.id, offset, done })
        .await?;
    Ok(offset.max(bounds.min))
}
