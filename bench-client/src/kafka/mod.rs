//! The driver for Apache Kafka, through librdkafka.
//!
//! Queues are partitions, numbered by topic and then partition. librdkafka has threads of its
//! own, which run on any of the generator's cores.

mod admin;
mod fetch;
mod probe;
mod produce;
mod statistics;

use std::ops::Range;

use anyhow::{Context, Result};
use rdkafka::ClientConfig;

pub(crate) use self::probe::attempt;
use crate::consumer::Consumer;
use crate::driver::Driver;
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::Producer;
use crate::{Options, worker};

pub(crate) struct Cluster<'a> {
    options: &'a Options,
    address: &'a str,
    cores: &'a [usize],
    topics: Vec<String>,
    brokers: Vec<String>,
    start_offsets: Vec<u64>,
}

fn config(options: &Options, address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", address)
        .set("client.id", &options.prefix)
        .set("socket.nagle.disable", "true")
        .set("enable.metrics.push", "false");
    config
}

impl<'a> Cluster<'a> {
    pub fn prepare(options: &'a Options, address: &'a str, cores: &'a [usize]) -> Result<Self> {
        options.check_streams(1)?;
        let topics = options.topic_names()?;
        let mut cluster =
            Self { options, address, cores, topics, brokers: vec![], start_offsets: vec![] };
        cluster.set_up().with_context(|| cluster.describe())?;
        Ok(cluster)
    }

    fn describe(&self) -> String {
        format!("Kafka at {}", self.address.escape_debug())
    }

    fn config(&self) -> ClientConfig {
        config(self.options, self.address)
    }

    /// A queue's topic and partition.
    fn locate(&self, queue: u32) -> (&str, i32) {
        let (queue, per_topic) = (queue as usize, self.options.queues);
        (&self.topics[queue / per_topic], (queue % per_topic) as i32)
    }

    fn queue(&self, topic: &str, partition: i32) -> Option<usize> {
        let topic: usize = topic.rsplit_once('-')?.1.parse().ok()?;
        let partition = usize::try_from(partition).ok()?;
        (topic < self.topics.len() && partition < self.options.queues)
            .then(|| topic * self.options.queues + partition)
    }

    fn queue_count(&self) -> u32 {
        (self.topics.len() * self.options.queues) as u32
    }
}

impl Driver for Cluster<'_> {
    type Sender = produce::Sender;
    type Receiver = fetch::Receiver;

    fn broker_names(&self) -> Vec<String> {
        self.brokers.clone()
    }

    fn links(&self) -> Vec<Range<u32>> {
        std::iter::once(0..self.queue_count()).collect()
    }

    fn start_offsets(&self) -> &[u64] {
        &self.start_offsets
    }

    fn sender(&self, _link: usize) -> Result<Self::Sender> {
        worker::on_cores(self.cores, || produce::Sender::new(self)).with_context(|| self.describe())
    }

    fn receiver(&self, _link: usize) -> Result<Self::Receiver> {
        worker::on_cores(self.cores, || fetch::Receiver::new(self)).with_context(|| self.describe())
    }

    async fn produce(
        &self,
        sender: Self::Sender,
        producer: &mut Producer,
        payloads: &Payloads,
        phase: &Phase,
    ) -> Result<()> {
        let result = sender.drive(self, producer, payloads, phase).await;
        result.with_context(|| format!("sending to {}", self.describe()))
    }

    async fn consume(
        &self,
        receiver: Self::Receiver,
        consumer: &mut Consumer<'_>,
        phase: &Phase,
    ) -> Result<()> {
        let result = receiver.drive(self, consumer, phase).await;
        result.with_context(|| format!("fetching from {}", self.describe()))
    }
}
