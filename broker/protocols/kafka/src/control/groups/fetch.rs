//! OffsetFetch: gathering a group's offsets from the broker groups that have its partitions.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use ringmq_access::{Actions, Kind};
use uuid::Uuid;

use super::Coordinator;
use super::offsets::{Committed, FETCH, FetchCall, Queues};
use crate::control::Asker;
use crate::control::coordination::{refusal, routine};
use crate::groups::text;
use crate::refusal::Refusal;

/// From this version on, a response has an error of its own.
const HAS_OWN_ERROR: i16 = 2;
/// From this version on, a request has many groups.
const BATCHES: i16 = 8;

/// By the topic's name, and then by broker name and queue number.
type Offsets = BTreeMap<String, HashMap<(String, u32), Committed>>;

fn actions() -> Actions {
    Actions::SUB | Actions::GET
}

fn partition(
    index: i32,
    committed: Option<&Committed>,
    code: i16,
) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |it| it.offset))
        .with_committed_leader_epoch(committed.map_or(-1, |it| it.leader_epoch))
        .with_metadata(Some(text(committed.map_or("", |it| &it.metadata))))
        .with_error_code(code)
}

fn in_older_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

impl Coordinator {
    /// A group or a partition that is named twice is answered once, which bounds the response.
    pub(in crate::control) async fn fetch(
        &self,
        asker: &Asker,
        request: OffsetFetchRequest,
    ) -> OffsetFetchResponse {
        let response = OffsetFetchResponse::default();
        if asker.head.version >= BATCHES {
            let (mut groups, mut seen) = (Vec::new(), HashSet::default());
            for asked in request.groups.iter().filter(|it| seen.insert(&it.group_id)) {
                let group =
                    OffsetFetchResponseGroup::default().with_group_id(asked.group_id.clone());
                groups.push(match self.fetch_group(asker, asked, request.require_stable).await {
                    Ok(topics) => group.with_topics(topics),
                    Err(why) => {
                        group.with_error_code(self.role.code_of(asker, &asked.group_id, &why))
                    }
                });
            }
            return response.with_groups(groups);
        }
        let topics = request.topics.map(|topics| {
            Vec::from_iter(topics.into_iter().map(|it| {
                let topic = OffsetFetchRequestTopics::default().with_name(it.name);
                topic.with_partition_indexes(it.partition_indexes)
            }))
        });
        let asked = OffsetFetchRequestGroup::default().with_group_id(request.group_id);
        let asked = asked.with_member_id(None).with_member_epoch(-1).with_topics(topics);
        let fetched = self.fetch_group(asker, &asked, request.require_stable).await;
        let topics = match fetched.map_err(|why| self.role.code_of(asker, &asked.group_id, &why)) {
            Ok(topics) => topics,
            Err(code) if asker.head.version >= HAS_OWN_ERROR => {
                return response.with_error_code(code);
            }
            Err(code) => Vec::from_iter(asked.topics.into_iter().flatten().map(|topic| {
                let partitions =
                    topic.partition_indexes.iter().map(|&it| partition(it, None, code));
                let response =
                    OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
                response.with_name(topic.name)
            })),
        };
        response.with_topics(topics.into_iter().map(in_older_form).collect())
    }

    async fn fetch_group(
        &self,
        asker: &Asker,
        asked: &OffsetFetchRequestGroup,
        requires_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, Refusal> {
        let name = self.admit(asker, &asked.group_id, actions()).await?;
        let member = asked.member_id.as_deref();
        let checked = self.read(&name, |group| group.check_fetch(member, asked.member_epoch));
        checked.unwrap_or(Ok(())).map_err(routine)?;
        // Before the offsets are read, since a transaction may end meanwhile.
        let unstable = BTreeSet::from_iter(
            self.pending
                .borrow()
                .partitions(&name)
                .filter(|_| requires_stable)
                .map(|(topic, it)| (topic.to_owned(), it)),
        );
        let mut topics = match &asked.topics {
            Some(topics) => self.fetch_some(asker, &name, topics).await?,
            None => self.fetch_all(asker, &name).await?,
        };
        for topic in topics.iter_mut().filter(|_| !unstable.is_empty()) {
            let Ok(found) = self.named_topic(asker, (&topic.name, topic.topic_id), actions())
            else {
                continue;
            };
            for it in &mut topic.partitions {
                if unstable.contains(&(found.name.to_string(), it.partition_index)) {
                    *it = partition(
                        it.partition_index,
                        None,
                        ResponseError::UnstableOffsetCommit.code(),
                    );
                }
            }
        }
        Ok(topics)
    }

    pub(super) async fn fetch_some(
        &self,
        asker: &Asker,
        group: &str,
        asked: &[OffsetFetchRequestTopics],
    ) -> Result<Vec<OffsetFetchResponseTopics>, Refusal> {
        let mut wanted = BTreeMap::<_, BTreeSet<i32>>::new();
        for topic in asked {
            wanted
                .entry((&topic.name, topic.topic_id))
                .or_default()
                .extend(&topic.partition_indexes);
        }
        let find =
            |&(name, id): &(&TopicName, Uuid)| self.named_topic(asker, (name, id), actions());
        let topics = Vec::from_iter(wanted.keys().map(find));
        let mut by_broker = BTreeMap::<String, Option<Vec<_>>>::new();
        for (topic, indexes) in topics.iter().zip(wanted.values()) {
            let Ok(topic) = topic else { continue };
            let mut queues = BTreeMap::<_, Vec<_>>::new();
            for (broker, queue) in indexes.iter().filter_map(|&index| topic.locate(index)) {
                queues.entry(broker).or_default().push((queue, ()));
            }
            for (broker, queues) in queues {
                let queues = Queues { topic: topic.name.to_string(), id: topic.id, queues };
                by_broker.entry(broker.into()).or_default().get_or_insert_default().push(queues);
            }
        }
        let offsets = self.gather(group, by_broker).await?;
        let answers = wanted.into_iter().zip(topics).map(|(((name, id), indexes), topic)| {
            let answer = |index| match &topic {
                Ok(topic) => {
                    let place = topic.locate(index).map(|(broker, queue)| (broker.into(), queue));
                    let committed =
                        offsets.get(&*topic.name).zip(place).and_then(|(all, it)| all.get(&it));
                    partition(index, committed, 0)
                }
                // As in Kafka, a topic that does not exist merely has no offsets.
                Err(code) if *code == ResponseError::UnknownTopicOrPartition.code() => {
                    partition(index, None, 0)
                }
                Err(code) => partition(index, None, *code),
            };
            OffsetFetchResponseTopics::default()
                .with_name(name.clone())
                .with_topic_id(id)
                .with_partitions(indexes.into_iter().map(answer).collect())
        });
        Ok(answers.collect())
    }

    pub(super) async fn fetch_all(
        &self,
        asker: &Asker,
        group: &str,
    ) -> Result<Vec<OffsetFetchResponseTopics>, Refusal> {
        let brokers = self.role.other_brokers().into_iter().chain([self.role.own_broker().into()]);
        let offsets = self.gather(group, brokers.map(|broker| (broker, None)).collect()).await?;
        let view = self.control.shared.cluster.load();
        let answers = offsets.iter().filter_map(|(name, offsets)| {
            let topic = view.topic(name).filter(|_| asker.who.may(actions(), Kind::Topic, name))?;
            let committed = |(index, (broker, queue)): (i32, (&str, u32))| {
                offsets.get(&(broker.into(), queue)).map(|it| partition(index, Some(it), 0))
            };
            let answer = OffsetFetchResponseTopics::default()
                .with_name(TopicName(text(&asker.shown(name)?)))
                .with_topic_id(Uuid::from_u128(topic.id))
                .with_partitions((0..).zip(topic.map.partitions()).filter_map(committed).collect());
            (!answer.partitions.is_empty()).then_some(answer)
        });
        Ok(answers.collect())
    }

    /// It fails if any broker group does. A consumer that is told of no offset would skip messages.
    async fn gather(
        &self,
        group: &str,
        by_broker: BTreeMap<String, Option<Vec<Queues<()>>>>,
    ) -> Result<Offsets, Refusal> {
        let stamp = self.role.stamp();
        let read = by_broker.into_iter().map(async |(broker, topics)| {
            let call = FetchCall { stamp: stamp.clone(), group: group.into(), topics };
            let topics = match broker == self.role.own_broker() {
                true => self.read_commits(call).await,
                false => self.role.call_master(&broker, FETCH, &call).await,
            };
            topics.map(|topics| (broker, topics)).map_err(refusal)
        });
        let mut offsets = Offsets::new();
        for (broker, topics) in try_join_all(read).await? {
            for Queues { topic, queues, .. } in topics {
                let queues = queues.into_iter().map(|(queue, it)| ((broker.clone(), queue), it));
                offsets.entry(topic).or_default().extend(queues);
            }
        }
        Ok(offsets)
    }
}
