//! ShareFetch and ShareAcknowledge in one form. The second is the first with nothing to fetch.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_fetch_response::{PartitionData, ShareFetchableTopicResponse};
use kafka_protocol::messages::{
    ApiKey, GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
    ShareFetchResponse, share_acknowledge_response as acknowledged,
};
use kafka_protocol::protocol::StrBytes;
use ringmq_engine::{MAX_WAIT, Settlement, Settlements};
use ringmq_store::QueueOffset;
use uuid::Uuid;

use super::{DecodeError, Frame, Head};
use crate::refusal::Refusal;

/// Records are copied into a response, so it has only so much of them, and one batch.
const MAX_RESPONSE_BYTES: usize = 4 << 20;
const RECORD_LIMIT_MODE: i8 = 1;

/// A topic's id, and a partition.
pub(crate) type PartitionKey = (u128, i32);

#[derive(Default)]
pub struct ShareRequest {
    pub(crate) group: StrBytes,
    pub(crate) member: StrBytes,
    /// 0 opens a session, and -1 closes it.
    pub(crate) epoch: i32,
    pub(crate) wait: Duration,
    pub(crate) max_bytes: usize,
    /// 0 if it fetches nothing.
    pub(crate) max_records: usize,
    pub(crate) is_exact: bool,
    pub(crate) added: Vec<PartitionKey>,
    pub(crate) forgotten: Vec<PartitionKey>,
    pub(crate) acknowledged: Vec<(PartitionKey, Result<Settlements, Refusal>)>,
}

/// Each item is a first and a last offset, with one type for all or one for each.
fn settlements<'a>(
    batches: impl Iterator<Item = (i64, i64, &'a [i8])>,
) -> Result<Settlements, Refusal> {
    let invalid = || {
        Refusal::new(
            ResponseError::InvalidRequest,
            "acknowledgements must rise, and each offset needs a known type",
        )
    };
    let (mut all, mut lowest) = (Settlements::new(), 0);
    for (first, last, types) in batches {
        let (first, last) =
            u64::try_from(first).ok().zip(u64::try_from(last).ok()).ok_or_else(invalid)?;
        if first < lowest
            || last < first
            || types.len() != 1 && types.len() as u64 != last - first + 1
        {
            return Err(invalid());
        }
        lowest = first;
        for run in types.chunk_by(i8::eq) {
            let settlement = match run[0] {
                0 => Settlement::Gap,
                // As in Kafka, a rejected record stays in its topic, and goes nowhere else.
                1 | 3 => Settlement::Done,
                2 => Settlement::Release,
                4 => Settlement::Renew,
                _ => return Err(invalid()),
            };
            let end = if types.len() == 1 { last } else { lowest + run.len() as u64 - 1 };
            all.push((QueueOffset(lowest)..=QueueOffset(end), settlement));
            lowest = end + 1;
        }
    }
    Ok(all)
}

impl ShareRequest {
    fn of(group: Option<GroupId>, member: Option<StrBytes>, epoch: i32) -> Self {
        Self {
            group: group.unwrap_or_default().0,
            member: member.unwrap_or_default(),
            epoch,
            ..Self::default()
        }
    }

    pub fn parse(frame: &Frame<'_>) -> Result<Self, DecodeError> {
        let body = Bytes::copy_from_slice(frame.body);
        if frame.head.key == ApiKey::ShareFetch {
            return frame.head.decode(body).map(Self::of_fetch);
        }
        let asked: ShareAcknowledgeRequest = frame.head.decode(body)?;
        let mut request = Self::of(asked.group_id, asked.member_id, asked.share_session_epoch);
        for topic in &asked.topics {
            request.acknowledged.extend(topic.partitions.iter().map(|it| {
                let batches = it
                    .acknowledgement_batches
                    .iter()
                    .map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
                ((topic.topic_id.as_u128(), it.partition_index), settlements(batches))
            }));
        }
        Ok(request)
    }

    fn of_fetch(asked: ShareFetchRequest) -> Self {
        let fetches = !asked.is_renew_ack && asked.share_session_epoch != -1;
        let mut request = Self {
            wait: Duration::from_millis(asked.max_wait_ms.max(0) as u64).min(MAX_WAIT),
            max_bytes: (asked.max_bytes.max(0) as usize).min(MAX_RESPONSE_BYTES),
            max_records: if fetches { asked.max_records.max(0) as usize } else { 0 },
            is_exact: asked.share_acquire_mode == RECORD_LIMIT_MODE,
            ..Self::of(asked.group_id, asked.member_id, asked.share_session_epoch)
        };
        for (topic, partition) in
            asked.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
        {
            let (key, batches) = (
                (topic.topic_id.as_u128(), partition.partition_index),
                &partition.acknowledgement_batches,
            );
            request.added.push(key);
            if !batches.is_empty() {
                let batches = batches
                    .iter()
                    .map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
                request.acknowledged.push((key, settlements(batches)));
            }
        }
        for topic in &asked.forgotten_topics_data {
            request
                .forgotten
                .extend(topic.partitions.iter().map(|&it| (topic.topic_id.as_u128(), it)));
        }
        request
    }
}

/// The response to either request.
#[derive(Default)]
pub(crate) struct ShareResponse {
    pub refusal: Option<Refusal>,
    pub throttle_millis: i32,
    pub lock_millis: i32,
    partitions: BTreeMap<PartitionKey, PartitionData>,
}

impl ShareResponse {
    pub(crate) fn partition(&mut self, key: PartitionKey) -> &mut PartitionData {
        self.partitions.entry(key).or_insert_with(|| {
            let mut partition = PartitionData::default()
                .with_partition_index(key.1)
                .with_records(Some(Bytes::new()));
            (partition.current_leader.leader_id, partition.current_leader.leader_epoch) = (-1, -1);
            partition
        })
    }

    pub(crate) fn encode(self, head: Head, out: &mut Vec<u8>) -> Result<(), String> {
        let (code, message) = self.refusal.map_or((0, None), |it| (it.code(), it.text()));
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        self.partitions
            .into_iter()
            .for_each(|(key, it)| topics.entry(Uuid::from_u128(key.0)).or_default().push(it));
        if head.key == ApiKey::ShareFetch {
            let topics = topics.into_iter().map(|(id, all)| {
                ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(all)
            });
            let response = ShareFetchResponse::default()
                .with_throttle_time_ms(self.throttle_millis)
                .with_error_code(code)
                .with_error_message(message)
                .with_acquisition_lock_timeout_ms(self.lock_millis);
            return head.encode(&response.with_responses(topics.collect()), out);
        }
        let partition = |it: PartitionData| {
            let leader =
                acknowledged::LeaderIdAndEpoch::default().with_leader_id(-1).with_leader_epoch(-1);
            acknowledged::PartitionData::default()
                .with_partition_index(it.partition_index)
                .with_error_code(it.acknowledge_error_code)
                .with_error_message(it.acknowledge_error_message)
                .with_current_leader(leader)
        };
        let topics = topics.into_iter().map(|(id, all)| {
            acknowledged::ShareAcknowledgeTopicResponse::default()
                .with_topic_id(id)
                .with_partitions(all.into_iter().map(partition).collect())
        });
        let response = ShareAcknowledgeResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_acquisition_lock_timeout_ms(if head.version >= 2 { self.lock_millis } else { 0 });
        head.encode(&response.with_responses(topics.collect()), out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acknowledgements_keep_each_offsets_type_or_are_refused() {
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut batch = || {
                let first = rng.choice([-1, 0, 3, 6, i64::MAX - 1]).unwrap();
                let types = Vec::from_iter((0..rng.usize(..4)).map(|_| rng.i8(0..6)));
                (first, first.saturating_add(rng.i64(-1..3)), types)
            };
            let batches = [batch(), batch()];
            let Ok(all) = settlements(batches.iter().map(|it| (it.0, it.1, &it.2[..]))) else {
                continue;
            };
            let sent = batches.iter().flat_map(|it| (it.0..=it.1).zip(it.2.iter().cycle()));
            let kinds = [
                Settlement::Gap,
                Settlement::Done,
                Settlement::Release,
                Settlement::Done,
                Settlement::Renew,
            ];
            let sent =
                Vec::from_iter(sent.map(|(offset, &kind)| (offset as u64, kinds[kind as usize])));
            let read = all.iter().flat_map(|(range, kind)| {
                (range.start().0..=range.end().0).map(move |it| (it, *kind))
            });
            assert_eq!(Vec::from_iter(read), sent);
            assert!(sent.is_sorted_by(|a, b| a.0 < b.0));
            accepted += 1;
        }
        assert!(accepted > 100, "{accepted}");
    }
}
