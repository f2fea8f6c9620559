//! The cluster as the data threads see it: the cluster catalog, joined with who is up and with this
//! group's own topics. Snapshots are immutable, and one is published only for a change.

mod writer;

use std::sync::Arc;

use foldhash::fast::RandomState;
use imbl::shared_ptr::DefaultSharedPtr;
use ringmq_cluster::catalog::{CONSUMER_SLOTS, Incarnation, TopicMap, Uuid};
use ringmq_config::KafkaNetwork;
use ringmq_engine::QueueRef;
use ringmq_engine::catalog::Topic;
use ringmq_records::record::body_crc;
use serde::{Deserialize, Serialize};
pub(crate) use writer::ViewWriter;

type Map<K> = imbl::GenericHashMap<K, Arc<ClusterTopic>, RandomState, DefaultSharedPtr>;

/// It has no topics on a broker that does not serve Kafka's clients.
#[derive(Clone, Default)]
pub struct ClusterView {
    pub members: Arc<Members>,
    by_name: Map<Arc<str>>,
    by_id: Map<u128>,
}

/// The broker groups of the catalog, whether they are up or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// `None` until this broker has a catalog.
    pub cluster_id: Option<Uuid>,
    /// The broker name of the group that coordinates the catalog.
    pub coordinator: String,
    /// This broker's node id, once the catalog has one for it.
    pub own_node: Option<i32>,
    /// In the order of their names.
    pub groups: Vec<GroupView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupView {
    pub name: String,
    /// Groups are numbered as they join. No number is used twice.
    pub number: u32,
    /// The node id of its master, while that is up.
    pub leader: Option<i32>,
    /// Its master's, while that is up.
    pub epoch: Option<u32>,
    /// Its master's `brokerPermission` keeps producers away.
    pub is_drained: bool,
    /// How many replicas have a message before it is acknowledged. Unknown while all are down.
    pub min_in_sync: Option<usize>,
    pub consumer_slots: u64,
    pub nodes: Vec<NodeView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeView {
    pub id: i32,
    pub is_up: bool,
    pub is_in_sync: bool,
    /// By [`KafkaNetwork`]. It has none while it is down.
    pub(crate) endpoints: [Option<Endpoint>; 2],
}

/// Where Kafka's clients reach a broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

pub struct ClusterTopic {
    pub name: Arc<str>,
    pub id: u128,
    pub map: TopicMap,
    local: Option<Arc<Topic>>,
    /// By partition.
    local_queues: Box<[Option<QueueRef>]>,
    /// The number of the first partition of each of the map's runs.
    run_starts: Box<[u32]>,
}

impl ClusterView {
    #[inline]
    pub fn topic(&self, name: &str) -> Option<&Arc<ClusterTopic>> {
        self.by_name.get(name)
    }

    #[inline]
    pub fn topic_by_id(&self, id: u128) -> Option<&Arc<ClusterTopic>> {
        self.by_id.get(&id)
    }

    /// In no order.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<ClusterTopic>> {
        self.by_name.values()
    }

    pub fn topic_count(&self) -> usize {
        self.by_name.len()
    }

    pub fn group(&self, broker_name: &str) -> Option<&GroupView> {
        let groups = &self.members.groups;
        groups.binary_search_by(|it| it.name.as_str().cmp(broker_name)).ok().map(|at| &groups[at])
    }

    /// The broker group that coordinates a Kafka group or a transactional id, once any has been asked for.
    pub fn group_coordinator(&self, consumer_group: &str) -> Option<&GroupView> {
        let slot = body_crc(consumer_group.as_bytes()) % CONSUMER_SLOTS;
        self.members.groups.iter().find(|group| group.consumer_slots & 1 << slot != 0)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeView> {
        self.members.groups.iter().flat_map(|group| &group.nodes)
    }
}

impl GroupView {
    /// Its master's node id and endpoint, if that is up and serves this network.
    pub fn leader_on(&self, network: KafkaNetwork) -> Option<(i32, &Endpoint)> {
        let node = self.nodes.iter().find(|node| Some(node.id) == self.leader)?;
        Some((node.id, node.endpoint(network)?))
    }
}

impl NodeView {
    pub fn endpoint(&self, network: KafkaNetwork) -> Option<&Endpoint> {
        self.endpoints[network as usize].as_ref()
    }
}

/// Kafka's tools show ids in base64, and would take one that begins with `-` for an option.
pub(crate) fn new_id() -> Uuid {
    const DASH: u8 = 62;
    std::iter::repeat_with(Uuid::new_v4)
        .find(|id| id.as_bytes()[0] >> 2 != DASH)
        .expect("it has no end")
}

/// `None` for a topic without queues.
pub(crate) fn incarnation(store_id: u64, topic: &Topic) -> Option<Incarnation> {
    topic.queues.first().map(|first| Incarnation(store_id, first.log.0, first.id.0))
}

impl ClusterTopic {
    /// `local` is the incarnation that the map has for `own_group`.
    fn new(name: Arc<str>, map: TopicMap, own_group: &str, local: Option<Arc<Topic>>) -> Self {
        let queues = local.as_ref().map_or(&[][..], |topic| &topic.queues);
        let local_queue =
            |(broker, queue)| queues.get(queue as usize).filter(|_| broker == own_group).copied();
        let local_queues = map.partitions().map(local_queue).collect();
        let run_starts = map.runs.iter().scan(0, |next, run| {
            *next += run.count;
            Some(*next - run.count)
        });
        let run_starts = run_starts.collect();
        Self { name, id: map.id.as_u128(), map, local, local_queues, run_starts }
    }

    #[inline]
    pub fn partition_count(&self) -> usize {
        self.local_queues.len()
    }

    /// The partition's queue, if it is in this broker group. That may be past the topic's
    /// `readQueueNums` and `writeQueueNums`, since partitions stay when a topic shrinks.
    #[inline]
    pub fn local_queue(&self, partition: i32) -> Option<QueueRef> {
        *self.local_queues.get(usize::try_from(partition).ok()?)?
    }

    /// This broker group's part of the topic.
    #[inline]
    pub fn local(&self) -> Option<&Arc<Topic>> {
        self.local.as_ref()
    }

    /// The partition of one of this broker group's queues. It takes a step for each.
    pub fn partition_of(&self, queue: QueueRef) -> Option<i32> {
        self.local_queues.iter().position(|&it| it == Some(queue)).map(|it| it as i32)
    }

    /// The broker name and the queue number of a partition.
    pub fn locate(&self, partition: i32) -> Option<(&str, u32)> {
        let partition = u32::try_from(partition).ok()?;
        let at = self.run_starts.partition_point(|&start| start <= partition).checked_sub(1)?;
        let (run, within) = (&self.map.runs[at], partition - self.run_starts[at]);
        (within < run.count).then(|| (&*run.broker, run.first_queue + within))
    }
}
