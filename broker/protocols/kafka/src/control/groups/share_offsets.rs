//! A share group's start offsets. They are its committed offsets: all below them is acknowledged.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse, DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_engine::{Error, Probe};
use uuid::Uuid;

use super::Coordinator;
use super::commits::{Change, change_of};
use super::offsets::Committed;
use crate::control::Asker;
use crate::control::coordination::refusal;
use crate::groups::Group;
use crate::refusal::Refusal;

pub(super) const BACKLOG: &str = "groups.backlog";

impl Coordinator {
    pub(in crate::control) async fn describe_share_offsets(
        &self,
        asker: &Asker,
        request: DescribeShareGroupOffsetsRequest,
    ) -> DescribeShareGroupOffsetsResponse {
        let (mut response, mut seen) =
            (DescribeShareGroupOffsetsResponse::default(), BTreeSet::new());
        for asked in request.groups.iter().filter(|it| seen.insert(&it.group_id)) {
            let group = DescribeShareGroupOffsetsResponseGroup::default()
                .with_group_id(asked.group_id.clone());
            response.groups.push(match self.share_offsets(asker, asked).await {
                Ok(topics) => group.with_topics(topics),
                Err(why) => group.with_error_code(why.code()).with_error_message(why.text()),
            });
        }
        response
    }

    async fn share_offsets(
        &self,
        asker: &Asker,
        asked: &DescribeShareGroupOffsetsRequestGroup,
    ) -> Result<Vec<DescribeShareGroupOffsetsResponseTopic>, Refusal> {
        let group = self.admit(asker, &asked.group_id, Actions::SUB | Actions::GET).await?;
        let fetched = match &asked.topics {
            Some(topics) => {
                let topics = topics.iter().map(|it| {
                    OffsetFetchRequestTopics::default()
                        .with_name(it.topic_name.clone())
                        .with_partition_indexes(it.partitions.clone())
                });
                self.fetch_some(asker, &group, &Vec::from_iter(topics)).await?
            }
            None => self.fetch_all(asker, &group).await?,
        };
        let mut topics = Vec::new();
        for topic in fetched {
            topics.push(self.with_lag(asker, &group, topic).await.map_err(refusal)?);
        }
        Ok(topics)
    }

    async fn with_lag(
        &self,
        asker: &Asker,
        group: &str,
        fetched: OffsetFetchResponseTopics,
    ) -> Result<DescribeShareGroupOffsetsResponseTopic, Error> {
        let topic = self.control.shared.cluster.load().topic(&asker.stored(&fetched.name)).cloned();
        let has_offsets = fetched.partitions.iter().any(|it| it.committed_offset >= 0);
        let topic = topic.as_deref();
        let backlogs = topic
            .iter()
            .filter(|_| has_offsets)
            .flat_map(|it| it.map.placements.keys().map(move |broker| (it, broker)))
            .map(async |(topic, broker)| {
                self.role
                    .call_master::<Vec<u64>>(broker, BACKLOG, &(group, &*topic.name))
                    .await
                    .map(|all| (broker, all))
            });
        let backlogs = try_join_all(backlogs).await?;
        let lag = |partition| {
            let (broker, queue) = topic?.locate(partition)?;
            backlogs.iter().find(|it| it.0 == broker)?.1.get(queue as usize).copied()
        };
        let partitions = fetched.partitions.iter().map(|it| {
            DescribeShareGroupOffsetsResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_start_offset(it.committed_offset)
                .with_leader_epoch(-1)
                .with_lag(
                    lag(it.partition_index)
                        .filter(|_| it.committed_offset >= 0)
                        .map_or(-1, |lag| lag as i64),
                )
                .with_error_code(it.error_code)
        });
        let response =
            DescribeShareGroupOffsetsResponseTopic::default().with_partitions(partitions.collect());
        Ok(response
            .with_topic_name(fetched.name)
            .with_topic_id(Uuid::from_u128(topic.map_or(0, |it| it.id))))
    }

    /// How many records the group has not acknowledged, in each of this broker's queues of a topic.
    pub(super) async fn backlog_here(
        &self,
        (group, topic): (String, String),
    ) -> Result<Vec<u64>, Error> {
        let catalog = self.control.shared.catalog();
        let (group, queues) =
            (catalog.offsets_of(&group), catalog.topic(&topic).map_or(&[][..], |it| &it.queues));
        let probes =
            Vec::from_iter(queues.iter().map(|&queue| Probe { queue, group, with_times: false }));
        Ok(self.control.queues.probe(&probes).await?.iter().map(|it| it.backlog.messages).collect())
    }

    /// The stored name of a group whose offsets the asker may change, and that has no members.
    async fn admit_idle(
        &self,
        asker: &Asker,
        group: &str,
        actions: Actions,
    ) -> Result<String, Refusal> {
        let name = self.admit(asker, group, actions).await?;
        match self.read(&name, Group::members).unwrap_or(0) {
            0 => Ok(name),
            _ => Err(Refusal::new(ResponseError::NonEmptyGroup, "stop its consumers first")),
        }
    }

    pub(in crate::control) async fn alter_share_offsets(
        &self,
        asker: &Asker,
        request: AlterShareGroupOffsetsRequest,
    ) -> AlterShareGroupOffsetsResponse {
        let (response, actions) =
            (AlterShareGroupOffsetsResponse::default(), Actions::SUB | Actions::UPDATE);
        let topics = Vec::from_iter(
            request
                .topics
                .iter()
                .map(|it| self.named_topic(asker, (&it.topic_name, Uuid::nil()), actions)),
        );
        let changes = |is_removal: bool| {
            let all = request
                .topics
                .iter()
                .zip(&topics)
                .flat_map(|(asked, topic)| asked.partitions.iter().map(move |it| (topic, it)));
            Vec::from_iter(all.map(|(topic, it)| {
                change_of(
                    topic,
                    it.partition_index,
                    Committed::new(it.start_offset, -1, "").filter(|_| !is_removal),
                )
            }))
        };
        let alter = async {
            let name = self.admit_idle(asker, &request.group_id, actions).await?;
            self.open(&name, false).await.map_err(refusal)?;
            self.insert(&name, Group::new(false));
            self.change(&name, |group| _ = group.share(true));
            // A commit of the offset that it has would leave what is acknowledged past that as it is.
            let removed = self.apply(asker, &name, changes(true)).await;
            let set = self.apply(asker, &name, changes(false)).await;
            asker.record_change(Kind::Group, &name, "", None);
            Ok(removed
                .into_iter()
                .zip(set)
                .map(|(removed, set)| if set == 0 { removed } else { set }))
        };
        let mut codes = match alter.await {
            Ok(codes) => codes,
            Err::<_, Refusal>(why) => {
                return response.with_error_code(why.code()).with_error_message(why.text());
            }
        };
        let topics = request.topics.iter().zip(&topics).map(|(asked, topic)| {
            let partitions = asked.partitions.iter().zip(codes.by_ref()).map(|(it, code)| {
                AlterShareGroupOffsetsResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            let response = AlterShareGroupOffsetsResponseTopic::default()
                .with_partitions(partitions.collect());
            response
                .with_topic_name(asked.topic_name.clone())
                .with_topic_id(Uuid::from_u128(topic.as_ref().map_or(0, |it| it.id)))
        });
        response.with_responses(topics.collect())
    }

    pub(in crate::control) async fn delete_share_offsets(
        &self,
        asker: &Asker,
        request: DeleteShareGroupOffsetsRequest,
    ) -> DeleteShareGroupOffsetsResponse {
        let mut response = DeleteShareGroupOffsetsResponse::default();
        let admit = async {
            let name = self.admit_idle(asker, &request.group_id, Actions::DELETE).await?;
            self.require_group(&name).await.map(|_| name)
        };
        let name = match admit.await {
            Ok(name) => name,
            Err(why) => return response.with_error_code(why.code()).with_error_message(why.text()),
        };
        for asked in BTreeSet::from_iter(request.topics.into_iter().map(|it| it.topic_name)) {
            let (id, code) = match self.named_topic(
                asker,
                (&asked, Uuid::nil()),
                Actions::SUB | Actions::UPDATE,
            ) {
                Ok(topic) => {
                    let remove =
                        |partition| Ok(Change { topic: topic.clone(), partition, committed: None });
                    let codes = self
                        .apply(
                            asker,
                            &name,
                            (0..topic.partition_count() as i32).map(remove).collect(),
                        )
                        .await;
                    asker.record_change(Kind::Group, &name, &topic.name, None);
                    (topic.id, codes.into_iter().find(|&code| code != 0).unwrap_or(0))
                }
                Err(code) => (0, code),
            };
            let topic = DeleteShareGroupOffsetsResponseTopic::default().with_topic_name(asked);
            response.responses.push(topic.with_topic_id(Uuid::from_u128(id)).with_error_code(code));
        }
        response
    }
}
