//! The driver for Kafka's protocol.
//!
//! Queues are partitions, numbered through the whole run: by leader, then topic, then partition.
//! The leaders are looked up once, so after a change of leader a partition's requests are refused.

mod admin;
mod fetch;
mod probe;
mod produce;
mod wire;

use std::ops::Range;

use anyhow::{Context, Result};
use kafka_protocol::messages::TopicName;

use self::admin::Peer;
pub(crate) use self::probe::attempt;
use crate::Options;
use crate::clock::Nanos;
use crate::connection::{self, Session, Socket};
use crate::consumer::Consumer;
use crate::driver::Driver;
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::Producer;

#[derive(Clone, Copy)]
struct Partition {
    /// Its place among the run's topics.
    topic: usize,
    index: i32,
}

/// A broker that leads some of the run's partitions.
struct Leader {
    id: i32,
    address: String,
    queues: Range<u32>,
    /// One for each of `queues`.
    partitions: Vec<Partition>,
}

impl Leader {
    fn describe(&self) -> String {
        format!("broker {} at {}", self.id, self.address.escape_debug())
    }

    fn partition(&self, queue: u32) -> Partition {
        self.partitions[(queue - self.queues.start) as usize]
    }
}

pub(crate) struct Cluster<'a> {
    options: &'a Options,
    addresses: &'a str,
    topics: Vec<TopicName>,
    leaders: Vec<Leader>,
    start_offsets: Vec<u64>,
}

fn topic_names(options: &Options) -> Result<Vec<TopicName>> {
    Ok(options.topic_names()?.into_iter().map(|name| TopicName(name.into())).collect())
}

/// How long a broker may wait for its replicas or its controller.
fn timeout_millis(options: &Options) -> i32 {
    options.timeout.as_millis().try_into().unwrap_or(i32::MAX)
}

impl<'a> Cluster<'a> {
    pub fn prepare(options: &'a Options, addresses: &'a str) -> Result<Self> {
        options.check_streams(1)?;
        let topics = topic_names(options)?;
        let mut peer = Peer::bootstrap(addresses, options)?;
        peer.create_topics(&topics, options)?;
        let (leaders, start_offsets) = peer.wait_for_leaders(&topics, options)?;
        Ok(Self { options, addresses, topics, leaders, start_offsets })
    }

    pub fn delete_topics(&self) -> Result<()> {
        Peer::bootstrap(self.addresses, self.options)?.delete_topics(&self.topics, self.options)
    }

    fn connect(&self, index: usize) -> Result<Link> {
        let leader = &self.leaders[index];
        let socket = Socket::connect(&leader.address, self.options);
        Ok(Link { leader: index, socket: socket.with_context(|| leader.describe())? })
    }
}

/// An open connection to one leader.
pub(crate) struct Link {
    leader: usize,
    socket: Socket,
}

trait Responses: Session {
    fn on_response(&mut self, frame: &[u8], now: Nanos) -> Result<()>;
}

impl Link {
    async fn drive<S: Responses>(self, session: S, options: &Options, phase: &Phase) -> Result<()> {
        let take_responses = |session: &mut S, input: &[u8], now| {
            let mut taken = 0;
            while let Some(frame) = wire::frame(&input[taken..])? {
                session.on_response(frame, now)?;
                taken += frame.len();
            }
            Ok(taken)
        };
        connection::drive(self.socket, session, take_responses, options, phase).await
    }
}

impl Driver for Cluster<'_> {
    type Sender = Link;
    type Receiver = Link;

    fn broker_names(&self) -> Vec<String> {
        self.leaders.iter().map(|leader| format!("kafka-{}", leader.id)).collect()
    }

    fn links(&self) -> Vec<Range<u32>> {
        self.leaders.iter().map(|leader| leader.queues.clone()).collect()
    }

    fn queues_of_topic(&self, link: usize, topic: usize) -> Range<u32> {
        let Leader { queues, partitions, .. } = &self.leaders[link];
        let first_of =
            |topic| queues.start + partitions.partition_point(|p| p.topic < topic) as u32;
        first_of(topic)..first_of(topic + 1)
    }

    fn start_offsets(&self) -> &[u64] {
        &self.start_offsets
    }

    fn sender(&self, link: usize) -> Result<Link> {
        self.connect(link)
    }

    fn receiver(&self, link: usize) -> Result<Link> {
        self.connect(link)
    }

    async fn produce(
        &self,
        link: Link,
        producer: &mut Producer,
        payloads: &Payloads,
        phase: &Phase,
    ) -> Result<()> {
        let leader = &self.leaders[link.leader];
        let sends = produce::Sends::new(self, leader, producer, payloads, phase);
        let result = link.drive(sends, self.options, phase).await;
        result.with_context(|| format!("sending to {}", leader.describe()))
    }

    async fn consume(&self, link: Link, consumer: &mut Consumer<'_>, phase: &Phase) -> Result<()> {
        let leader = &self.leaders[link.leader];
        let fetches = fetch::Fetches::new(self, leader, consumer, phase);
        let result = link.drive(fetches, self.options, phase).await;
        result.with_context(|| format!("fetching from {}", leader.describe()))
    }
}
