//! The driver for RocketMQ's Remoting protocol.
//!
//! Queues are numbered through the whole run: by broker, then topic, then queue id.

mod admin;
mod connection;
mod pull;
mod send;

use std::net::TcpStream;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringmq_protocol::{Codec, Head, Language, name};

use crate::consumer::Consumer;
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::Producer;
use crate::{HeaderCodec, Options};

/// Producers times queues: each pair has its own sequence numbers.
const MAX_STREAMS: usize = 4 << 20;

struct Broker {
    name: String,
    address: String,
}

impl Broker {
    fn describe(&self) -> String {
        format!("broker {} at {}", self.name.escape_debug(), self.address.escape_debug())
    }
}

/// The masters of a cluster, each with the run's topics.
pub(crate) struct Cluster {
    /// Each queue's next offset before the run; empty without consumers.
    pub start_offsets: Vec<u64>,
    brokers: Vec<Broker>,
    topics: Vec<String>,
    queues_per_topic: usize,
    group: String,
    codec: Codec,
    timeout: Duration,
}

impl Cluster {
    pub fn prepare(options: &Options) -> Result<Self> {
        let prefix = &options.prefix;
        let topics: Vec<_> = (0..options.topics).map(|n| format!("{prefix}-{n}")).collect();
        name::check_group(prefix).context("--prefix")?;
        topics.iter().try_for_each(|topic| name::check_topic(topic)).context("--prefix")?;

        let brokers = admin::masters(options)?;
        ensure!(
            brokers.len() * options.topics * options.queues * options.producers <= MAX_STREAMS,
            "producers times queues exceeds {MAX_STREAMS}; lower --producers, --topics or --queues"
        );
        let mut start_offsets = Vec::new();
        for broker in &brokers {
            let offsets = admin::set_up(broker, &topics, options);
            start_offsets.extend(offsets.with_context(|| broker.describe())?);
        }
        Ok(Self {
            start_offsets,
            brokers,
            topics,
            queues_per_topic: options.queues,
            group: prefix.clone(),
            codec: match options.codec {
                HeaderCodec::Json => Codec::Json,
                HeaderCodec::Binary => Codec::Binary,
            },
            timeout: options.timeout,
        })
    }

    pub fn broker_count(&self) -> usize {
        self.brokers.len()
    }

    pub fn broker_names(&self) -> Vec<String> {
        self.brokers.iter().map(|broker| broker.name.clone()).collect()
    }

    pub fn connect(&self, index: usize) -> Result<Link<'_>> {
        let broker = &self.brokers[index];
        let stream = admin::connect(&broker.address, self.timeout);
        let stream = stream.with_context(|| broker.describe())?;
        let count = self.topics.len() * self.queues_per_topic;
        let queues = (index * count) as u32..((index + 1) * count) as u32;
        Ok(Link { cluster: self, broker, queues, stream })
    }

    /// A queue's topic and queue id.
    fn place(&self, queue: u32) -> (&str, i32) {
        let (queue, per_topic) = (queue as usize, self.queues_per_topic);
        (&self.topics[queue / per_topic % self.topics.len()], (queue % per_topic) as i32)
    }

    fn head(&self, code: i32, opaque: i32) -> Head {
        Head { language: Language::JAVA, ..Head::request(self.codec, code, opaque) }
    }
}

/// An open connection to one broker.
pub(crate) struct Link<'a> {
    cluster: &'a Cluster,
    broker: &'a Broker,
    queues: Range<u32>,
    stream: TcpStream,
}

impl Link<'_> {
    pub fn queues(&self) -> Range<u32> {
        self.queues.clone()
    }

    pub async fn produce(
        self,
        producer: &mut Producer,
        payloads: &Payloads,
        options: &Options,
        phase: &Phase,
    ) -> Result<()> {
        let as_batches = options.batch > 1;
        let sends =
            send::Sends::new(self.cluster, self.broker, producer, payloads, as_batches, phase);
        let result = connection::drive(self.stream, sends, phase).await;
        result.with_context(|| format!("sending to {}", self.broker.describe()))
    }

    pub async fn consume(
        self,
        consumer: &mut Consumer<'_>,
        options: &Options,
        phase: &Phase,
    ) -> Result<()> {
        let pulls = pull::Pulls::new(self.cluster, consumer, options, phase);
        let result = connection::drive(self.stream, pulls, phase).await;
        result.with_context(|| format!("pulling from {}", self.broker.describe()))
    }
}
