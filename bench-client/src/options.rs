//! What a run does, and the limits on that.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringmq_records::name;
use serde::{Deserialize, Serialize};

use crate::payload::STAMP_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeaderCodec {
    Json,
    Binary,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// `host:port` items; the first that answers is used.
    pub name_servers: Vec<String>,
    /// Credentials and TLS, which no report holds.
    #[serde(skip)]
    pub dialer: ringmq_client::Dialer,
    /// A Kafka broker to load instead.
    pub kafka: Option<String>,
    /// Deletes the topics from Kafka after the run.
    pub delete_topics: bool,
    /// Needed only if the name server knows several clusters.
    pub cluster: Option<String>,
    /// Topics are called `PREFIX-0`, `PREFIX-1` and so on; the group is `PREFIX`.
    pub prefix: String,
    pub topics: usize,
    /// For each topic on each broker.
    pub queues: usize,
    /// Bytes in a message's body.
    pub size: usize,
    /// Messages in a request.
    pub batch: usize,
    /// Messages per second over all producers; `None` is as fast as they are acknowledged.
    pub rate: Option<u64>,
    /// Unanswered requests on each producer's connection.
    pub in_flight: usize,
    /// Each producer and consumer has one connection to each broker.
    pub producers: usize,
    pub consumers: usize,
    /// The most messages that a pull asks for.
    pub pull_batch: usize,
    /// Stores this many messages first, then measures reading them over and over.
    pub backlog: Option<u64>,
    #[serde(rename = "warm_up_seconds", with = "seconds")]
    pub warm_up: Duration,
    #[serde(rename = "duration_seconds", with = "seconds")]
    pub duration: Duration,
    /// How long the broker may stay silent while something is owed.
    #[serde(rename = "timeout_seconds", with = "seconds")]
    pub timeout: Duration,
    /// One worker for each entry; `None` is every allowed CPU.
    pub cores: Option<Vec<usize>>,
    pub codec: HeaderCodec,
    /// A process on this machine whose CPU time and memory to report.
    pub broker_pid: Option<u32>,
    /// The processes of that broker's other replicas, whose CPU time is reported apart.
    #[serde(default)]
    pub replica_pids: Vec<u32>,
    /// The longest to wait for those processes to be quiet, before the load and after it.
    #[serde(rename = "settle_seconds", with = "seconds")]
    pub settle: Duration,
    /// The length of an interval in the timeline.
    #[serde(rename = "interval_seconds", with = "seconds")]
    pub interval: Duration,
    /// When the warm-up begins, in seconds since 1970.
    pub start_at: Option<u64>,
    /// On a page of many runs, those with one scenario are compared, and those that also share a
    /// label are repetitions.
    pub scenario: Option<String>,
    pub label: Option<String>,
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(span.as_secs_f64())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(de::Error::custom)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name_servers: vec!["127.0.0.1:9876".into()],
            dialer: Default::default(),
            kafka: None,
            delete_topics: false,
            cluster: None,
            prefix: "ringmq-bench".into(),
            topics: 1,
            queues: 16,
            size: 1024,
            batch: 1,
            rate: None,
            in_flight: 256,
            producers: 1,
            consumers: 0,
            pull_batch: 32,
            backlog: None,
            warm_up: Duration::from_secs(2),
            duration: Duration::from_secs(10),
            timeout: Duration::from_secs(30),
            cores: None,
            codec: HeaderCodec::Json,
            broker_pid: None,
            replica_pids: Vec::new(),
            settle: Duration::from_secs(30),
            interval: Duration::from_secs(1),
            start_at: None,
            scenario: None,
            label: None,
        }
    }
}

impl Options {
    /// Hosts that start together get topics of their own, so that each reads only what it checks.
    pub fn default_prefix(among_other_hosts: bool) -> String {
        let plain = Self::default().prefix;
        if among_other_hosts { format!("{plain}-{:08x}", fastrand::u32(..)) } else { plain }
    }

    pub(crate) fn topic_names(&self) -> Result<Vec<String>> {
        let topics: Vec<_> = (0..self.topics).map(|n| format!("{}-{n}", self.prefix)).collect();
        name::check_group(&self.prefix).context("--prefix")?;
        topics.iter().try_for_each(|topic| name::check_topic(topic)).context("--prefix")?;
        Ok(topics)
    }

    /// Each pair of a producer and a queue has its own sequence numbers.
    pub(crate) fn check_streams(&self, brokers: usize) -> Result<()> {
        const MAX_STREAMS: usize = 4 << 20;
        ensure!(
            brokers * self.topics * self.queues * self.producers <= MAX_STREAMS,
            "producers times queues exceeds {MAX_STREAMS}; lower --producers, --topics or --queues"
        );
        Ok(())
    }

    /// Longer than asked for if the timeline would otherwise grow too long.
    pub(crate) fn timeline_interval(&self) -> Duration {
        const MAX_INTERVALS: u32 = 10_000;
        self.interval.max(self.duration / MAX_INTERVALS)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.kafka.is_some() || !self.delete_topics, "--delete-topics needs --kafka");
        let is_plain = self.dialer.credentials.is_none() && self.dialer.tls.is_none();
        ensure!(
            self.kafka.is_none() || is_plain,
            "--kafka takes no credentials and no TLS; leave them out"
        );
        self.check_ranges()
    }

    pub(crate) fn check_ranges(&self) -> Result<()> {
        const MAX_REQUEST_BYTES: usize = 15 << 20;
        const ENTRY_BYTES_BESIDES_BODY: usize = 80;
        const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
        let readers_needed = usize::from(self.backlog.is_some());
        for (name, value, min, max) in [
            ("topics", self.topics, 1, 100_000),
            ("queues", self.queues, 1, 100_000),
            ("size", self.size, STAMP_BYTES, MAX_REQUEST_BYTES),
            ("batch", self.batch, 1, 65_536),
            ("in-flight", self.in_flight, 1, 1 << 20),
            ("producers", self.producers, 1, 1024),
            ("consumers", self.consumers, readers_needed, 1024),
            ("pull-batch", self.pull_batch, 1, 65_536),
        ] {
            ensure!((min..=max).contains(&value), "--{name} must be from {min} to {max}");
        }
        ensure!(
            self.batch == 1
                || self.batch * (self.size + ENTRY_BYTES_BESIDES_BODY) <= MAX_REQUEST_BYTES,
            "a batch would exceed 15 MiB; lower --batch or --size"
        );
        ensure!(
            self.consumers <= self.topics * self.queues,
            "some consumers would have no queue; lower --consumers or raise --queues"
        );
        ensure!(self.rate != Some(0), "--rate must be at least 1; leave it out for no limit");
        ensure!(self.backlog != Some(0), "--backlog must be at least 1");
        ensure!(
            self.backlog.is_none() || self.rate.is_none(),
            "a backlog is written and read as fast as possible; leave out --rate"
        );
        ensure!(self.warm_up <= WEEK, "--warm-up must be at most 7d");
        for (name, span) in
            [("duration", self.duration), ("timeout", self.timeout), ("interval", self.interval)]
        {
            let allowed = Duration::from_millis(100)..=WEEK;
            ensure!(allowed.contains(&span), "--{name} must be from 100ms to 7d");
        }
        Ok(())
    }
}
