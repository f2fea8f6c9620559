//! What a run does, and the limits on that.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::ArgPredicate::IsPresent;
use ringmq_config::parse;
use ringmq_records::name;
use ringmq_remoting::pop;
use serde::{Deserialize, Serialize};

use crate::clock::TICK;
use crate::payload::STAMP_BYTES;

const DEFAULT_PREFIX: &str = "ringmq-bench";
pub(crate) const MIN_DURATION: Duration = Duration::from_millis(100);
pub(crate) const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// Clap takes a bare `Vec` to mean a repeated option.
pub(crate) type List<T> = Vec<T>;

/// Hosts that start together get topics of their own, so that each reads only what it checks.
fn random_prefix() -> &'static str {
    static PREFIX: OnceLock<String> = OnceLock::new();
    PREFIX.get_or_init(|| format!("{DEFAULT_PREFIX}-{:08x}", fastrand::u32(..)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum HeaderCodec {
    Json,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Producers,
    Consumers,
}

// The comments on its fields are the help of `ringmq bench`.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct Options {
    /// Name servers, with ';' between
    #[arg(short = 'n', long = "namesrv", value_name = "ADDRS", env = "NAMESRV_ADDR")]
    #[arg(default_value = "127.0.0.1:9876", value_parser = parse::endpoints)]
    pub name_servers: List<String>,
    /// Credentials and TLS, which no report holds.
    #[arg(skip)]
    #[serde(skip)]
    pub dialer: ringmq_client::Dialer,
    /// Uses Kafka's protocol instead, through these brokers of Kafka or ringmq, with ',' between
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["cluster", "codec"])]
    pub kafka: Option<String>,
    /// With --kafka and one ringmq broker: these keep to Remoting, so the broker has to convert
    #[arg(long, value_enum, value_name = "SIDE", requires = "kafka")]
    #[serde(default)]
    pub remoting: Option<Side>,
    /// With --kafka: deletes the topics after the run
    #[arg(long, requires = "kafka")]
    pub delete_topics: bool,
    /// The cluster to load, if the name server knows several
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Creates and uses the topics PREFIX-0, PREFIX-1... and the group PREFIX
    /// [default: ringmq-bench, with a random suffix under --start-at]
    #[arg(long, default_value = DEFAULT_PREFIX, hide_default_value = true)]
    #[arg(default_value_if("start_at", IsPresent, random_prefix()))]
    pub prefix: String,
    /// Topics to spread the load over
    #[arg(long, value_name = "N", default_value_t = Options::default().topics)]
    pub topics: usize,
    /// Queues for each topic on each broker
    #[arg(long, value_name = "N", default_value_t = Options::default().queues)]
    pub queues: usize,
    /// A message's body, such as 100 or 4KiB; at least 32
    #[arg(long, value_name = "BYTES", default_value_t = Options::default().size)]
    #[arg(value_parser = parse::size)]
    pub size: usize,
    /// Messages in each send
    #[arg(long, value_name = "N", default_value_t = Options::default().batch)]
    pub batch: usize,
    /// Messages per second in all; latency then counts from when a send was due [default: no limit]
    #[arg(long, value_name = "N", conflicts_with = "backlog")]
    pub rate: Option<u64>,
    /// Unanswered sends on each connection
    #[arg(long, value_name = "N", default_value_t = Options::default().in_flight)]
    pub in_flight: usize,
    /// Producers, each with a connection to every broker
    #[arg(long, value_name = "N", default_value_t = Options::default().producers)]
    pub producers: usize,
    /// Puts all requests that are ready into one write; stock clients write each alone
    #[arg(long, conflicts_with = "kafka")]
    #[serde(default = "packed_if_unstated")]
    pub pack: bool,
    /// Sends without asking for answers, and then counts what the broker has stored
    #[arg(long)]
    #[serde(default)]
    pub one_way: bool,
    /// Sends each message as a half message, and commits it when that is acknowledged
    #[arg(long)]
    #[serde(default)]
    pub transactions: bool,
    /// Runs this shell command as the load, and counts what the broker has stored. It gets
    /// $NAMESRV_ADDR, $BENCH_TOPIC and $BENCH_SECONDS, which is --duration
    #[arg(long, value_name = "COMMAND")]
    pub client: Option<String>,
    /// Records send latency for the topic PREFIX-N alone
    #[arg(long, value_name = "N")]
    pub timed_topic: Option<usize>,
    /// Consumers that share the queues and check every message [default: 0, or 1 with --backlog]
    #[arg(long, value_name = "N", default_value = "0", hide_default_value = true)]
    #[arg(default_value_if("backlog", IsPresent, "1"))]
    pub consumers: usize,
    /// Consumers pop, and acknowledge each message. A backlog is read once, however long it takes
    #[arg(long)]
    #[serde(default)]
    pub pop: bool,
    /// The most messages that a pull or pop asks for
    #[arg(long, value_name = "N", default_value_t = Options::default().pull_batch)]
    pub pull_batch: usize,
    /// Stores this many messages, then measures reading them over and over
    #[arg(long, value_name = "N")]
    pub backlog: Option<u64>,
    /// Load before measuring starts, such as 500ms or 1m
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse::duration)]
    #[serde(rename = "warm_up_seconds", with = "seconds")]
    pub warm_up: Duration,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    #[serde(rename = "duration_seconds", with = "seconds")]
    pub duration: Duration,
    /// How long to wait for an answer, or for messages that are missing
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::duration)]
    #[serde(rename = "timeout_seconds", with = "seconds")]
    pub timeout: Duration,
    /// CPUs for the workers, such as 1-3; a connection stays on one [default: every allowed CPU]
    #[arg(long, value_name = "CPUS", value_parser = parse::cpus)]
    pub cores: Option<List<usize>>,
    /// How headers are written; stock clients use JSON
    #[arg(long, value_enum, default_value_t = HeaderCodec::Json)]
    pub codec: HeaderCodec,
    /// Reports this process's CPU time and memory, and messages per CPU-second
    #[arg(long, value_name = "PID")]
    pub broker_pid: Option<u32>,
    /// Reports the CPU time of that broker's other replicas too, with ',' between
    #[arg(long, value_name = "PIDS", value_delimiter = ',', requires = "broker_pid")]
    #[arg(action = clap::ArgAction::Set)]
    #[serde(default)]
    pub replica_pids: Vec<u32>,
    /// The longest to wait for those processes to be quiet, before the load and after it
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::duration)]
    #[serde(rename = "settle_seconds", with = "seconds")]
    pub settle: Duration,
    /// The length of an interval in the timeline and the histogram log
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse::duration)]
    #[serde(rename = "interval_seconds", with = "seconds")]
    pub interval: Duration,
    /// Starts at this time, as `date +%s` gives it, so that several hosts can start together
    #[arg(long, value_name = "SECONDS")]
    pub start_at: Option<u64>,
    /// For `report`, which compares the runs of one scenario [default: from the options]
    #[arg(long, value_name = "NAME")]
    pub scenario: Option<String>,
    /// For `report`, which takes the median of runs with one label [default: the brokers' names]
    #[arg(long, value_name = "NAME")]
    pub label: Option<String>,
}

/// Reports that lack the field are from a generator that always packed.
fn packed_if_unstated() -> bool {
    true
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
            remoting: None,
            delete_topics: false,
            cluster: None,
            prefix: DEFAULT_PREFIX.into(),
            topics: 1,
            queues: 16,
            size: 1024,
            batch: 1,
            rate: None,
            in_flight: 256,
            producers: 1,
            pack: false,
            one_way: false,
            transactions: false,
            client: None,
            timed_topic: None,
            consumers: 0,
            pop: false,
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
    pub(crate) fn topic_names(&self) -> Result<Vec<String>> {
        let topics: Vec<_> = (0..self.topics).map(|n| format!("{}-{n}", self.prefix)).collect();
        name::check_portable_group(&self.prefix).context("--prefix")?;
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

    /// A write through the ring takes a turn of the event loop, which is cheap only if many
    /// requests or many connections share it.
    pub(crate) fn writes_directly(&self) -> bool {
        !self.pack && self.producers + self.consumers <= 128
    }

    /// Longer for many producers, whose ticks would otherwise take much of a core.
    pub(crate) fn producer_tick(&self) -> Duration {
        TICK * (self.producers / 200).clamp(1, 12) as u32
    }

    /// Whether only the queues' ends tell how many messages the broker has stored.
    pub(crate) fn counts_stored(&self) -> bool {
        self.one_way || self.transactions || self.client.is_some()
    }

    /// For the heading of a run that crosses protocols.
    pub(crate) fn crossing(&self) -> Option<&'static str> {
        self.remoting.map(|side| match side {
            Side::Producers => "from Remoting to Kafka's protocol",
            Side::Consumers => "from Kafka's protocol to Remoting",
        })
    }

    /// An acknowledged message cannot be popped again.
    pub(crate) fn reads_backlog_once(&self) -> bool {
        self.pop && self.backlog.is_some()
    }

    /// `interval`, or longer if the timeline would otherwise have too many entries.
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
        self.check_ranges()?;
        self.check_modes()
    }

    fn check_modes(&self) -> Result<()> {
        let chosen = |modes: &[(&'static str, bool)]| -> Vec<_> {
            modes.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| *name).collect()
        };
        let kafka = ("--kafka", self.kafka.is_some());
        let client = ("--client", self.client.is_some());
        let one_way = ("--one-way", self.one_way);
        let transactions = ("--transactions", self.transactions);
        let batch = ("--batch", self.batch > 1);
        for exclusive in [
            &[kafka, client, one_way, transactions][..],
            &[kafka, ("--pop", self.pop)],
            &[client, one_way, ("--backlog", self.backlog.is_some())],
            &[client, one_way, ("--consumers", self.consumers > 0)],
            &[client, transactions, batch],
            &[client, ("--rate", self.rate.is_some())],
            &[client, ("--start-at", self.start_at.is_some())],
        ] {
            if let [a, b, ..] = chosen(exclusive)[..] {
                bail!("{a} cannot be used with {b}; leave one out");
            }
        }
        ensure!(
            self.remoting.is_none() || self.kafka.is_some() && self.consumers > 0,
            "--remoting needs --kafka, and --consumers or --backlog"
        );
        ensure!(!self.pop || self.consumers > 0, "--pop needs --consumers or --backlog");
        ensure!(
            !self.pop || self.pull_batch <= pop::MAX_MESSAGES,
            "a pop takes at most {} messages; lower --pull-batch",
            pop::MAX_MESSAGES
        );
        ensure!(
            self.timed_topic.is_none_or(|topic| topic < self.topics),
            "--timed-topic must be below --topics, as topics are numbered from 0"
        );
        Ok(())
    }

    pub(crate) fn check_ranges(&self) -> Result<()> {
        const MAX_REQUEST_BYTES: usize = 15 << 20;
        const ENTRY_BYTES_BESIDES_BODY: usize = 80;
        let readers_needed = usize::from(self.backlog.is_some());
        for (name, value, min, max) in [
            ("topics", self.topics, 1, 100_000),
            ("queues", self.queues, 1, 100_000),
            ("size", self.size, STAMP_BYTES, MAX_REQUEST_BYTES),
            ("batch", self.batch, 1, 65_536),
            ("in-flight", self.in_flight, 1, 1 << 20),
            ("producers", self.producers, 1, 50_000),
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
            let allowed = MIN_DURATION..=WEEK;
            ensure!(allowed.contains(&span), "--{name} must be from 100ms to 7d");
        }
        Ok(())
    }
}
