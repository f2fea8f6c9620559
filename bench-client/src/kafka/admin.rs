//! Set-up before the load, one blocking request at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, BrokerId, CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest,
    MetadataRequest, MetadataResponse, TopicName,
};

use super::wire::{self, Api, succeeded};
use super::{Leader, Partition, timeout_millis};
use crate::Options;
use crate::connection::Socket;

/// Leaves the number of replicas to the broker's `default.replication.factor`.
const DEFAULT_REPLICAS: i16 = -1;
const NOT_A_REPLICA: BrokerId = BrokerId(-1);
const LATEST_OFFSET: i64 = -1;
/// Kafka's controller refuses a request that creates more than 10,000.
const PARTITIONS_PER_REQUEST: usize = 1000;

pub(super) struct Peer {
    socket: Socket,
    requests: i32,
}

impl Peer {
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        Ok(Self { socket: Socket::connect(address, options)?, requests: 0 })
    }

    /// The first of these brokers that answers. The search starts anywhere, so that a frozen
    /// broker does not hold up every attempt of a probe.
    pub fn bootstrap(addresses: &str, options: &Options) -> Result<Self> {
        let mut addresses: Vec<_> = addresses.split(',').map(str::trim).collect();
        fastrand::shuffle(&mut addresses);
        let mut failures = Vec::new();
        for address in addresses {
            let peer = Self::connect(address, options);
            match peer.and_then(|mut peer| peer.check_versions().map(|()| peer)) {
                Ok(peer) => return Ok(peer),
                Err(error) => failures.push(format!("{}: {error:#}", address.escape_debug())),
            }
        }
        bail!(
            "no broker answered ({}); --kafka must name the HOST:PORT of a plaintext listener, \
             which in ringmq is kafkaListenPort",
            failures.join("; ")
        )
    }

    fn check_versions(&mut self) -> Result<()> {
        let answer = self.call(&ApiVersionsRequest::default())?;
        succeeded(answer.error_code, None)?;
        for &(name, key, version) in wire::APIS {
            let api = answer.api_keys.iter().find(|api| api.api_key == key);
            ensure!(
                api.is_some_and(|api| (api.min_version..=api.max_version).contains(&version)),
                "it does not take version {version} of {name}, as Kafka 2.4 to 4.4 do"
            );
        }
        Ok(())
    }

    pub fn call<R: Api>(&mut self, request: &R) -> Result<R::Response> {
        let mut bytes = Vec::new();
        self.requests += 1;
        wire::write(request, self.requests, &mut bytes);
        self.socket.write(std::mem::take(&mut bytes))?;
        loop {
            if let Some(frame) = wire::frame(&bytes)? {
                return wire::read::<R>(frame, self.requests);
            }
            self.socket.read_more(&mut bytes)?;
        }
    }

    pub fn metadata(&mut self, topics: &[TopicName]) -> Result<MetadataResponse> {
        let named =
            |name: &TopicName| MetadataRequestTopic::default().with_name(Some(name.clone()));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        self.call(&request)
    }

    /// Creates those of the topics that are missing.
    pub fn create_topics(&mut self, topics: &[TopicName], options: &Options) -> Result<()> {
        let metadata = self.metadata(topics)?;
        let mut missing = Vec::new();
        for topic in &metadata.topics {
            let name = topic.name.as_ref().context("a topic has no name")?;
            let count = topic.partitions.len();
            if topic.error_code == ResponseError::UnknownTopicOrPartition.code() {
                let new = CreatableTopic::default()
                    .with_name(name.clone())
                    .with_num_partitions(options.queues as i32)
                    .with_replication_factor(DEFAULT_REPLICAS);
                missing.push(new);
            } else if topic.error_code == 0 && count < options.queues {
                bail!(
                    "the topic {:?} has only {count} partitions; choose another --prefix",
                    name.0
                );
            }
        }
        for some in missing.chunks(PARTITIONS_PER_REQUEST.div_ceil(options.queues)) {
            let request = CreateTopicsRequest::default()
                .with_topics(some.to_vec())
                .with_timeout_ms(timeout_millis(options));
            for topic in call_controller(&metadata, &request, options)?.topics {
                if topic.error_code != ResponseError::TopicAlreadyExists.code() {
                    succeeded(topic.error_code, topic.error_message.as_deref())
                        .with_context(|| format!("creating the topic {:?}", topic.name.0))?;
                }
            }
        }
        Ok(())
    }

    pub fn delete_topics(&mut self, topics: &[TopicName], options: &Options) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(topics.to_vec())
            .with_timeout_ms(timeout_millis(options));
        for topic in call_controller(&self.metadata(&[])?, &request, options)?.responses {
            succeeded(topic.error_code, None).with_context(|| {
                format!("deleting the topic {:?}", topic.name.unwrap_or_default().0)
            })?;
        }
        Ok(())
    }

    /// The leaders, and the next offset of each of their partitions in turn. A new partition exists
    /// some time before its leader serves it, so this tries until `--timeout`.
    pub fn wait_for_leaders(
        &mut self,
        topics: &[TopicName],
        options: &Options,
    ) -> Result<(Vec<Leader>, Vec<u64>)> {
        let deadline = Instant::now() + options.timeout;
        loop {
            let found = leaders(&self.metadata(topics)?, topics, options).and_then(|leaders| {
                let mut offsets = Vec::new();
                for leader in &leaders {
                    let ends = end_offsets(leader, topics, options);
                    offsets.extend(ends.with_context(|| leader.describe())?);
                }
                Ok((leaders, offsets))
            });
            if found.is_ok() || Instant::now() >= deadline {
                return found.context("the topics were not ready within --timeout");
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

pub(super) fn address_of(metadata: &MetadataResponse, id: BrokerId) -> Option<String> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == id)?;
    let (host, port) = (broker.host.as_str(), broker.port);
    Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

fn call_controller<R: Api>(
    metadata: &MetadataResponse,
    request: &R,
    options: &Options,
) -> Result<R::Response> {
    let address = address_of(metadata, metadata.controller_id);
    let address = address.context("the cluster has no controller")?;
    let answer = Peer::connect(&address, options).and_then(|mut peer| peer.call(request));
    answer.with_context(|| format!("the controller, advertised as {}", address.escape_debug()))
}

fn leaders(
    metadata: &MetadataResponse,
    topics: &[TopicName],
    options: &Options,
) -> Result<Vec<Leader>> {
    let by_name: HashMap<_, _> = metadata.topics.iter().map(|t| (t.name.as_ref(), t)).collect();
    let mut led = BTreeMap::<BrokerId, Vec<Partition>>::new();
    for (topic, name) in topics.iter().enumerate() {
        let found = by_name.get(&Some(name)).with_context(|| format!("{} is unknown", name.0))?;
        succeeded(found.error_code, None).with_context(|| format!("looking up {}", name.0))?;
        let ids: HashMap<_, _> =
            found.partitions.iter().map(|p| (p.partition_index, p.leader_id)).collect();
        for index in 0..options.queues as i32 {
            let id = ids.get(&index).with_context(|| format!("{} lacks partitions", name.0))?;
            led.entry(*id).or_default().push(Partition { topic, index });
        }
    }
    let mut first_queue = 0;
    let leader = |(id, partitions): (BrokerId, Vec<Partition>)| {
        let address = address_of(metadata, id).context("a partition has no leader")?;
        let queues = first_queue..first_queue + partitions.len() as u32;
        first_queue = queues.end;
        Ok(Leader { id: id.0, address, queues, partitions })
    };
    led.into_iter().map(leader).collect()
}

fn end_offsets(leader: &Leader, topics: &[TopicName], options: &Options) -> Result<Vec<u64>> {
    let latest = |partition: &Partition| {
        ListOffsetsPartition::default()
            .with_partition_index(partition.index)
            .with_timestamp(LATEST_OFFSET)
    };
    let asked = leader.partitions.chunk_by(|a, b| a.topic == b.topic).map(|partitions| {
        ListOffsetsTopic::default()
            .with_name(topics[partitions[0].topic].clone())
            .with_partitions(partitions.iter().map(latest).collect())
    });
    let request =
        ListOffsetsRequest::default().with_replica_id(NOT_A_REPLICA).with_topics(asked.collect());
    let answer = Peer::connect(&leader.address, options)?.call(&request)?;
    let mut ends = HashMap::default();
    for topic in &answer.topics {
        for partition in &topic.partitions {
            succeeded(partition.error_code, None)
                .with_context(|| format!("finding the end of {:?}", topic.name.0))?;
            ends.insert((&topic.name, partition.partition_index), partition.offset);
        }
    }
    let end = |partition: &Partition| {
        let offset = ends.get(&(&topics[partition.topic], partition.index));
        offset.and_then(|&offset| u64::try_from(offset).ok()).context("a partition has no offset")
    };
    leader.partitions.iter().map(end).collect()
}
