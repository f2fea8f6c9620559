//! A group with a clock and a store of its own, and the requests that tests make of it.

mod classic;
mod consumer;
mod simulation;

use std::collections::BTreeMap;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use tokio::sync::oneshot::Receiver;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const TIMEOUTS: Timeouts = Timeouts {
    initial_delay: Duration::from_millis(100),
    min_session: SECOND,
    session: Duration::from_secs(10),
    heartbeat: SECOND,
};
const REBALANCE: Duration = Duration::from_secs(60);

/// The topic `tN` has the id N, and so many partitions. A regular expression is a prefix.
struct Sizes(Vec<i32>);

impl Topics for Sizes {
    fn version(&self) -> u64 {
        self.0.iter().map(|&size| size as u64 + 1).sum()
    }

    fn find(&self, name: &str) -> Option<Topic> {
        let id: usize = name.strip_prefix('t')?.parse().ok()?;
        Some(Topic { id: id as u128, partitions: *self.0.get(id)? })
    }

    fn matching(&self, prefix: &str) -> Result<Vec<String>, String> {
        Ok((0..self.0.len())
            .map(|id| format!("t{id}"))
            .filter(|it| it.starts_with(prefix))
            .collect())
    }
}

struct Site {
    group: Group,
    topics: Sizes,
    now: Instant,
    version: i16,
    room: usize,
    stored: BTreeMap<String, Vec<u8>>,
}

impl Site {
    fn new(sizes: &[i32]) -> Self {
        let (group, topics, now) = (Group::new(true), Sizes(sizes.into()), Instant::now());
        Self { group, topics, now, version: 9, room: usize::MAX, stored: BTreeMap::new() }
    }

    fn call(&self) -> Call<'static> {
        let Self { version, room, now, .. } = *self;
        let client_ip = [127, 0, 0, 1].into();
        Call { version, client_id: "client", client_ip, room, timeouts: TIMEOUTS, now }
    }

    /// Returns the members that time out.
    fn pass(&mut self, time: Duration) -> Vec<String> {
        let (end, mut late) = (self.now + time, Vec::new());
        while let Some(deadline) = self.group.deadline().filter(|&it| it <= end) {
            self.now = self.now.max(deadline);
            late.extend(self.group.on_deadline(self.now));
        }
        self.now = end;
        late
    }

    fn store(&mut self, mut is_kept: impl FnMut() -> bool) {
        let rows =
            BTreeMap::from_iter(self.group.take_rows().into_iter().map(|it| (it.key, it.value)));
        for (key, value) in rows.into_iter().filter(|_| is_kept()) {
            match value {
                Some(value) => self.stored.insert(key, value),
                None => self.stored.remove(&key),
            };
        }
    }

    /// The rows that are not stored yet may be lost.
    fn crash(&mut self, is_kept: impl FnMut() -> bool) {
        self.store(is_kept);
        self.group = Group::restore(self.stored.clone().into_iter().collect(), TIMEOUTS, self.now);
    }

    fn state(&self) -> &'static str {
        self.group.listing().2
    }

    fn commit(&mut self, id: &str, epoch: i32, partition: Partition) -> Result<(), ResponseError> {
        let (who, call) = (Committer { member_id: id, instance_id: None, epoch }, self.call());
        self.group.check_commit(who, [partition].into_iter(), &call)
    }

    fn join(&mut self, request: &JoinGroupRequest) -> Receiver<JoinGroupResponse> {
        let call = self.call();
        ClassicGroup::check_join(request, &call).unwrap();
        self.group.make_classic().unwrap().join(request, &call)
    }

    fn sync(
        &mut self,
        joined: &JoinGroupResponse,
        assign: impl Fn(usize) -> Vec<u8>,
    ) -> Result<Receiver<SyncGroupResponse>, ResponseError> {
        let assignments = joined.members.iter().enumerate().map(|(number, member)| {
            let assignment = SyncGroupRequestAssignment::default();
            assignment
                .with_member_id(member.member_id.clone())
                .with_assignment(assign(number).into())
        });
        let request = SyncGroupRequest::default()
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        let call = self.call();
        self.group.classic().unwrap().sync(&request, &call)
    }

    fn heartbeat(&mut self, id: &str, generation: i32) -> Result<(), ResponseError> {
        let request = HeartbeatRequest::default().with_member_id(text(id));
        self.group.classic().unwrap().heartbeat(&request.with_generation_id(generation), self.now)
    }

    fn beat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, ResponseError> {
        ConsumerGroup::check_heartbeat(request, 1).map_err(|why| why.error)?;
        let call = self.call();
        let group = self.group.make_consumer().unwrap();
        group.heartbeat(request, &self.topics, &call).map_err(|why| why.error)
    }
}

fn join_request(id: &str, instance: Option<&str>, protocols: &[&str]) -> JoinGroupRequest {
    let protocol = |name: &&str| JoinGroupRequestProtocol::default().with_name(text(name));
    JoinGroupRequest::default()
        .with_member_id(text(id))
        .with_group_instance_id(instance.map(text))
        .with_session_timeout_ms(TIMEOUTS.session.as_millis() as i32)
        .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
        .with_protocol_type(text("connect"))
        .with_protocols(protocols.iter().map(protocol).collect())
}

/// A heartbeat that leaves out all that it may.
fn bare(id: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_rebalance_timeout_ms(-1);
    request.with_member_id(text(id)).with_member_epoch(epoch)
}

fn owning(id: &str, epoch: i32, owned: &BTreeSet<Partition>) -> ConsumerGroupHeartbeatRequest {
    let one = |it: &Partition| {
        let topic = TopicPartitions::default().with_topic_id(uuid::Uuid::from_u128(it.topic));
        topic.with_partitions(vec![it.index])
    };
    bare(id, epoch).with_topic_partitions(Some(owned.iter().map(one).collect()))
}

fn whole(request: ConsumerGroupHeartbeatRequest, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    let names = topics.iter().map(|name| TopicName(text(name))).collect();
    let request = request.with_rebalance_timeout_ms(REBALANCE.as_millis() as i32);
    request.with_subscribed_topic_names(Some(names))
}

fn assigned(response: &ConsumerGroupHeartbeatResponse) -> Option<BTreeSet<Partition>> {
    let all = response.assignment.as_ref()?.topic_partitions.iter().flat_map(|it| {
        it.partitions.iter().map(|&index| Partition { topic: it.topic_id.as_u128(), index })
    });
    Some(all.collect())
}

fn partition(index: i32) -> Partition {
    Partition { topic: 0, index }
}
