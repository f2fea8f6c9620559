//! The requests of a consumer group's members and tools.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use ringmq_cluster::catalog::TopicMap;
use ringmq_harness::{block_on, eventually, eventually_some};

use crate::client::{Client, KafkaBroker, text, topic_name};

pub type Outcome<T = ()> = Result<T, ResponseError>;

pub fn outcome(code: i16) -> Outcome {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn group_id(name: &str) -> GroupId {
    GroupId(text(name))
}

/// Waits until the broker knows so many partitions of a topic.
#[track_caller]
pub fn await_topic(broker: &KafkaBroker, name: &str, partitions: usize) -> TopicMap {
    eventually_some("the topic is in the cluster catalog", || {
        let (mut catalog, _) = block_on(broker.client().cluster_catalog(Some(name))).ok()?;
        catalog.topics.remove(name).filter(|it| it.partitions().count() == partitions)
    })
}

/// The port of a group's coordinator, once `client`'s broker knows one.
#[track_caller]
pub fn find(client: &mut Client, group: &str) -> u16 {
    let request = FindCoordinatorRequest::default().with_key(text(group));
    eventually_some("a coordinator is found", || {
        let found = client.call(3, &request);
        outcome(found.error_code).ok().map(|()| found.port as u16)
    })
}

/// A member of a classic group, or with no id a tool.
pub struct Member {
    pub client: Client,
    pub group: String,
    pub id: String,
    pub generation: i32,
    /// How many bytes follow the subscription in its metadata.
    pub padding: usize,
}

impl Member {
    /// Waits until the broker coordinates the group.
    #[track_caller]
    pub fn tool(broker: &KafkaBroker, group: &str) -> Self {
        let mut tool = Self::on(broker.connect(), group);
        tool.reconnect(broker);
        tool
    }

    pub fn on(client: Client, group: &str) -> Self {
        Self { client, group: group.into(), id: String::new(), generation: -1, padding: 0 }
    }

    #[track_caller]
    pub fn reconnect(&mut self, broker: &KafkaBroker) {
        self.client = broker.connect();
        eventually("the broker coordinates the group", || {
            find(&mut self.client, &self.group) == broker.kafka_port.number()
                && !matches!(self.heartbeat(), Err(NotCoordinator | CoordinatorNotAvailable))
        });
    }

    /// The only member of a stable group, which subscribes to the topic `t`.
    #[track_caller]
    pub fn sole(broker: &KafkaBroker, group: &str) -> Self {
        let mut member = Self::tool(broker, group);
        member.join(9, 5).unwrap();
        member
    }

    /// Joins, and as the leader assigns itself the bytes `mine`.
    pub fn join(&mut self, join_version: i16, sync_version: i16) -> Outcome {
        let mut metadata = 0_i16.to_be_bytes().to_vec();
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text("t")]);
        subscription.encode(&mut metadata, 0).unwrap();
        metadata.resize(metadata.len() + self.padding, 0);
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(text(&self.id))
            .with_session_timeout_ms(600_000)
            .with_rebalance_timeout_ms(600_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata(metadata.into())]);
        let joined = self.client.call(join_version, &request);
        (self.id, self.generation) = (joined.member_id.to_string(), joined.generation_id);
        match outcome(joined.error_code) {
            Err(MemberIdRequired) => return self.join(join_version, sync_version),
            other => other?,
        }
        let own = SyncGroupRequestAssignment::default().with_member_id(text(&self.id));
        let request = SyncGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(text(&self.id))
            .with_generation_id(self.generation)
            .with_assignments(vec![own.with_assignment("mine".into())]);
        let synced = self.client.call(sync_version, &request);
        outcome(synced.error_code).map(|()| assert_eq!(synced.assignment, "mine"))
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        let request = HeartbeatRequest::default().with_group_id(group_id(&self.group));
        request.with_member_id(text(&self.id)).with_generation_id(self.generation)
    }

    pub fn heartbeat(&mut self) -> Outcome {
        outcome(self.client.call(4, &self.heartbeat_request()).error_code)
    }

    pub fn leave(&mut self) -> Outcome {
        let request = LeaveGroupRequest::default().with_group_id(group_id(&self.group));
        outcome(self.client.call(2, &request.with_member_id(text(&self.id))).error_code)
    }

    /// Each commit is a partition, an offset and metadata. The leader epoch is 7.
    pub fn commit_request(&self, topic: &str, commits: &[(i32, i64, &str)]) -> OffsetCommitRequest {
        let partitions = commits.iter().map(|&(partition, offset, metadata)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_leader_epoch(7)
                .with_committed_metadata(Some(text(metadata)))
        });
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name(topic));
        OffsetCommitRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(text(&self.id))
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic.with_partitions(partitions.collect())])
    }

    pub fn commit_each(&mut self, topic: &str, commits: &[(i32, i64, &str)]) -> Vec<Outcome> {
        let response = self.client.call(9, &self.commit_request(topic, commits));
        response.topics[0].partitions.iter().map(|it| outcome(it.error_code)).collect()
    }

    /// In the topic `t`.
    pub fn commit(&mut self, commits: &[(i32, i64, &str)]) -> Outcome {
        self.commit_each("t", commits).into_iter().collect()
    }

    /// Each of these partitions of `t`, or of all with offsets, as `partition:offset:metadata`.
    pub fn fetch(&mut self, partitions: Option<&[i32]>) -> Outcome<Vec<String>> {
        let topic = OffsetFetchRequestTopic::default().with_name(topic_name("t"));
        let topics = partitions.map(|it| vec![topic.with_partition_indexes(it.into())]);
        let request = OffsetFetchRequest::default().with_group_id(group_id(&self.group));
        let response = self.client.call(7, &request.with_topics(topics));
        outcome(response.error_code)?;
        let all = response.topics.iter().flat_map(|it| &it.partitions).map(|it| {
            let metadata = it.metadata.as_deref().unwrap();
            outcome(it.error_code)
                .map(|()| format!("{}:{}:{metadata}", it.partition_index, it.committed_offset))
        });
        all.collect()
    }

    pub fn delete_group(&mut self) -> Outcome {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(&self.group)]);
        outcome(self.client.call(2, &request).results[0].error_code)
    }

    pub fn describe(&mut self) -> describe_groups_response::DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(&self.group)]);
        self.client.call(5, &request).groups.remove(0)
    }

    /// A heartbeat of the consumer protocol with all its fields, from a member that owns nothing.
    pub fn beat_request(&self, topic: &str) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(text(if self.id.is_empty() { "member" } else { &self.id }))
            .with_member_epoch(self.generation.max(0))
            .with_rebalance_timeout_ms(600_000)
            .with_subscribed_topic_names(Some(vec![topic_name(topic)]))
            .with_topic_partitions(Some(Vec::new()))
    }

    /// Gives how many partitions the member is assigned.
    pub fn beat(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Outcome<usize> {
        let response = self.client.call(1, request);
        outcome(response.error_code)?;
        (self.id, self.generation) =
            (response.member_id.unwrap().to_string(), response.member_epoch);
        let topics = response.assignment.into_iter().flat_map(|it| it.topic_partitions);
        Ok(topics.map(|it| it.partitions.len()).sum())
    }
}

/// The groups that a broker lists, as `name:type:state`.
pub fn list(client: &mut Client) -> Vec<String> {
    let response = client.call(5, &ListGroupsRequest::default());
    outcome(response.error_code).unwrap();
    let show = |it: &list_groups_response::ListedGroup| {
        format!("{}:{}:{}", it.group_id.0, it.group_type, it.group_state)
    };
    response.groups.iter().map(show).collect()
}
