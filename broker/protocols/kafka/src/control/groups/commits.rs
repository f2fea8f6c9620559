//! OffsetCommit and OffsetDelete: checking the asker, and going to each partition's broker group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_engine::{Error, ErrorKind};
use uuid::Uuid;

use super::Coordinator;
use super::offsets::{COMMIT, CommitCall, Committed, Queues};
use crate::control::Asker;
use crate::control::coordination::{refusal, routine};
use crate::groups::{Committer, Group, Partition};
use crate::refusal::Refusal;

/// As Kafka's `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4096;
/// From this version on, topics go by their ids.
const NAMES_BY_ID: i16 = 10;
/// From this version on, a commit for a group that does not exist is told so.
const TELLS_OF_NO_GROUP: i16 = 9;

/// What a request wants for one partition. `None` removes its offset.
pub(super) struct Change {
    pub topic: Arc<ClusterTopic>,
    pub partition: i32,
    pub committed: Option<Committed>,
}

pub(super) fn change_of(
    topic: &Result<Arc<ClusterTopic>, i16>,
    partition: i32,
    committed: Option<Committed>,
) -> Result<Change, i16> {
    let topic = topic.clone()?;
    topic.locate(partition).ok_or(ResponseError::UnknownTopicOrPartition.code())?;
    if committed.as_ref().is_some_and(|it| it.metadata.len() > MAX_METADATA_BYTES) {
        return Err(ResponseError::OffsetMetadataTooLarge.code());
    }
    Ok(Change { topic, partition, committed })
}

impl Coordinator {
    /// The topic that a request names, if the asker may do any of `actions`, or the error's code.
    pub(super) fn named_topic(
        &self,
        asker: &Asker,
        (name, id): (&str, Uuid),
        actions: Actions,
    ) -> Result<Arc<ClusterTopic>, i16> {
        let view = self.control.shared.cluster.load();
        let name = match asker.head.version >= NAMES_BY_ID {
            true => {
                let topic = view.topic_by_id(id.as_u128());
                (*topic.ok_or(ResponseError::UnknownTopicId.code())?.name).into()
            }
            false => asker.stored(name),
        };
        asker.demand(actions, Kind::Topic, &name).map_err(|why| why.code())?;
        view.topic(&name).cloned().ok_or(ResponseError::UnknownTopicOrPartition.code())
    }

    pub(in crate::control) async fn commit(
        &self,
        asker: &Asker,
        request: OffsetCommitRequest,
    ) -> OffsetCommitResponse {
        let actions = Actions::SUB | Actions::UPDATE;
        let codes = match self.admit(asker, &request.group_id, actions).await {
            Err(why) => Err(why),
            Ok(name) => {
                let mut changes = Vec::new();
                for asked in &request.topics {
                    let topic = self.named_topic(asker, (&asked.name, asked.topic_id), actions);
                    changes.extend(asked.partitions.iter().map(|it| {
                        let metadata = it.committed_metadata.as_deref().unwrap_or_default();
                        let committed = Committed::new(
                            it.committed_offset,
                            it.committed_leader_epoch,
                            metadata,
                        );
                        change_of(&topic, it.partition_index, committed)
                    }));
                }
                if let Err(why) = self.check_committer(asker, &name, &request, &changes).await {
                    let code = self.role.code_of(asker, &name, &why);
                    changes.iter_mut().filter(|it| it.is_ok()).for_each(|it| *it = Err(code));
                }
                Ok(self.apply(asker, &name, changes).await)
            }
        };
        let (mut codes, refused) = match codes {
            Ok(codes) => (codes.into_iter(), 0),
            Err(why) => (Vec::new().into_iter(), self.role.code_of(asker, &request.group_id, &why)),
        };
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(codes.next().unwrap_or(refused))
            });
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    /// The outcome holds until the next `await`.
    async fn check_committer(
        &self,
        asker: &Asker,
        name: &str,
        request: &OffsetCommitRequest,
        changes: &[Result<Change, i16>],
    ) -> Result<(), Refusal> {
        let who = Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            epoch: request.generation_id_or_member_epoch,
        };
        if who.epoch < 0 && changes.iter().any(Result::is_ok) {
            self.open(name, false).await.map_err(refusal)?;
        }
        let partitions = changes.iter().flatten();
        let partitions = partitions.map(|it| Partition { topic: it.topic.id, index: it.partition });
        let call = self.call(asker);
        let checked = self.change(name, |group| group.check_commit(who, partitions, &call));
        let no_group = match who.epoch {
            ..0 => Ok(()),
            _ if call.version >= TELLS_OF_NO_GROUP => Err(ResponseError::GroupIdNotFound),
            _ => Err(ResponseError::IllegalGeneration),
        };
        checked.unwrap_or(no_group).map_err(routine)
    }

    /// Stores the changes that are no part of a transaction, and gives the code for each.
    pub(super) async fn apply(
        &self,
        asker: &Asker,
        group: &str,
        changes: Vec<Result<Change, i16>>,
    ) -> Vec<i16> {
        let serial = self.pending.borrow().serial();
        let outcomes = self.store_changes(group, &changes, false).await;
        let stored = changes
            .iter()
            .zip(&outcomes)
            .filter_map(|(it, outcome)| it.as_ref().ok().filter(|_| outcome.is_ok()));
        if self.pending.borrow().partitions(group).next().is_some() {
            let stored = BTreeSet::from_iter(stored.map(|it| (&*it.topic.name, it.partition)));
            let is_replaced = |topic: &str, partition| stored.contains(&(topic, partition));
            self.pending.borrow_mut().overrule(&self.role.replicated, (group, serial), is_replaced);
        }
        let code = |(change, outcome): (Result<_, i16>, Result<(), Error>)| match outcome {
            Ok(()) => change.err().unwrap_or(0),
            Err(error) => self.role.code_of(asker, group, &refusal(error)),
        };
        changes.into_iter().zip(outcomes).map(code).collect()
    }

    /// Has each partition's broker group store its change, `synced` or as its flush mode says. Gives the
    /// outcome for each of `changes`, and passes over those that are errors.
    pub(super) async fn store_changes(
        &self,
        group: &str,
        changes: &[Result<Change, i16>],
        synced: bool,
    ) -> Vec<Result<(), Error>> {
        let mut outcomes = vec![Ok(()); changes.len()];
        let mut by_broker = BTreeMap::<&str, BTreeMap<(&str, u128), Vec<_>>>::new();
        for (at, change) in changes.iter().enumerate() {
            let Ok(Change { topic, partition, committed }) = change else { continue };
            let (broker, queue) = topic.locate(*partition).expect("it was checked");
            let topics = by_broker.entry(broker).or_default();
            topics.entry((&topic.name, topic.id)).or_default().push((at, queue, committed));
        }
        let stamp = self.role.stamp();
        let store = by_broker.iter().map(async |(&broker, topics)| {
            let topics = topics.iter().map(|(&(topic, id), changes)| {
                let queues =
                    changes.iter().map(|&(_, queue, committed)| (queue, committed.clone()));
                Queues { topic: topic.into(), id, queues: queues.collect() }
            });
            let call = CommitCall {
                stamp: stamp.clone(),
                group: group.into(),
                topics: topics.collect(),
                synced,
            };
            match broker == self.role.own_broker() {
                true => self.store_commits(call).await,
                false => self.role.call_master(broker, COMMIT, &call).await,
            }
        });
        for (found, topics) in join_all(store).await.into_iter().zip(by_broker.values()) {
            for (number, changes) in topics.values().enumerate() {
                let outcome = match &found {
                    Ok(found) if found.get(number) == Some(&true) => Ok(()),
                    Ok(_) => Err(ErrorKind::UnknownTopic.because("")),
                    Err(error) => Err(error.clone()),
                };
                changes.iter().for_each(|&(at, ..)| outcomes[at] = outcome.clone());
            }
        }
        outcomes
    }

    pub(in crate::control) async fn delete_offsets(
        &self,
        asker: &Asker,
        request: OffsetDeleteRequest,
    ) -> OffsetDeleteResponse {
        let delete = async {
            let name = self.admit(asker, &request.group_id, Actions::DELETE).await?;
            let is_taken = self.require_group(&name).await?;
            let is_opaque = self.read(&name, |group| group.topics().is_none()).unwrap_or(false);
            if is_opaque || is_taken {
                return Err(routine(ResponseError::NonEmptyGroup));
            }
            let subscribed = self.read(&name, |group: &Group| self.topics_of(&name, group));
            let mut changes = Vec::new();
            for asked in &request.topics {
                let actions = Actions::SUB | Actions::UPDATE;
                let topic = self.named_topic(asker, (&asked.name, Uuid::nil()), actions);
                let is_read =
                    |it: &Change| subscribed.iter().any(|all| all.contains(&*it.topic.name));
                changes.extend(asked.partitions.iter().map(|it| {
                    match change_of(&topic, it.partition_index, None) {
                        Ok(it) if is_read(&it) => Err(ResponseError::GroupSubscribedToTopic.code()),
                        change => change,
                    }
                }));
            }
            let topics =
                BTreeSet::from_iter(changes.iter().flatten().map(|it| it.topic.name.clone()));
            let allowed = Vec::from_iter(changes.iter().map(Result::is_ok));
            let codes = self.apply(asker, &name, changes).await;
            if !topics.is_empty() {
                let failed = codes.iter().zip(allowed).filter(|it| it.1);
                let failed = failed.filter_map(|it| ResponseError::try_from_code(*it.0)).next();
                let failure = failed.map(|error| Refusal::new(error, error));
                let topics = Vec::from_iter(topics).join(",");
                asker.record_change(Kind::Group, &name, &topics, failure.as_ref());
            }
            Ok(codes)
        };
        let mut codes = match delete.await {
            Ok(codes) => codes.into_iter(),
            Err(why) => {
                let code = self.role.code_of(asker, &request.group_id, &why);
                return OffsetDeleteResponse::default().with_error_code(code);
            }
        };
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(codes.by_ref()).map(|(it, code)| {
                let partition = OffsetDeleteResponsePartition::default();
                partition.with_partition_index(it.partition_index).with_error_code(code)
            });
            let response =
                OffsetDeleteResponseTopic::default().with_partitions(partitions.collect());
            response.with_name(topic.name)
        });
        OffsetDeleteResponse::default().with_topics(topics.collect())
    }
}
