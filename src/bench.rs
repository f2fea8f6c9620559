//! `ringmq bench`: measures a broker, ours or Apache RocketMQ's.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Context;
use ringmq_bench::{HeaderCodec, Options};
use ringmq_config::parse;

/// Clap takes a bare `Vec` to mean a repeated option.
type List<T> = Vec<T>;

#[derive(clap::Args, Debug)]
#[command(after_help = "\
Examples:
  ringmq bench                               as fast as the broker acknowledges
  ringmq bench --rate 20000 --consumers 1    latency at a fixed rate, with every message checked
  ringmq bench --batch 100 --in-flight 8     batches
  ringmq bench --backlog 1000000             reading

The messages stay on the brokers until their retention ends.
The exit status is 1 if a message was lost or altered.")]
pub struct Args {
    /// Name servers, with ';' between
    #[arg(short = 'n', long, value_name = "ADDRS", env = "NAMESRV_ADDR")]
    #[arg(default_value = "127.0.0.1:9876", value_parser = parse::endpoints)]
    namesrv: List<String>,
    /// The cluster to load, if the name server knows several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Creates and uses the topics PREFIX-0, PREFIX-1... and the group PREFIX
    #[arg(long, default_value_t = Options::default().prefix)]
    prefix: String,
    /// Topics to spread the load over
    #[arg(long, value_name = "N", default_value_t = Options::default().topics)]
    topics: usize,
    /// Queues for each topic on each broker
    #[arg(long, value_name = "N", default_value_t = Options::default().queues)]
    queues: usize,
    /// A message's body, such as 100 or 4KiB; at least 32
    #[arg(long, value_name = "BYTES", default_value_t = Options::default().size)]
    #[arg(value_parser = parse::size)]
    size: usize,
    /// Messages in each send
    #[arg(long, value_name = "N", default_value_t = Options::default().batch)]
    batch: usize,
    /// Messages per second in all; latency then counts from when a send was due [default: no limit]
    #[arg(long, value_name = "N", conflicts_with = "backlog")]
    rate: Option<u64>,
    /// Unanswered sends on each connection
    #[arg(long, value_name = "N", default_value_t = Options::default().in_flight)]
    in_flight: usize,
    /// Producers, each with a connection to every broker
    #[arg(long, value_name = "N", default_value_t = Options::default().producers)]
    producers: usize,
    /// Consumers that share the queues and check every message [default: 0, or 1 with --backlog]
    #[arg(long, value_name = "N")]
    consumers: Option<usize>,
    /// The most messages that a pull asks for
    #[arg(long, value_name = "N", default_value_t = Options::default().pull_batch)]
    pull_batch: usize,
    /// Stores this many messages, then measures reading them over and over
    #[arg(long, value_name = "N")]
    backlog: Option<u64>,
    /// Load before measuring starts, such as 500ms or 1m
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse::duration)]
    warm_up: Duration,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    duration: Duration,
    /// How long to wait for an answer, or for messages that are missing
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::duration)]
    timeout: Duration,
    /// CPUs for the workers, such as 1-3; a connection stays on one [default: every allowed CPU]
    #[arg(long, value_name = "CPUS", value_parser = parse::cpus)]
    cores: Option<List<usize>>,
    /// How headers are written; stock clients use JSON
    #[arg(long, value_enum, default_value_t = Codec::Json)]
    codec: Codec,
    /// Reports this process's CPU time and memory, and messages per CPU-second
    #[arg(long, value_name = "PID")]
    broker_pid: Option<u32>,
    /// Prints the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Codec {
    Json,
    Binary,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let options = Options {
        name_servers: args.namesrv,
        cluster: args.cluster,
        prefix: args.prefix,
        topics: args.topics,
        queues: args.queues,
        size: args.size,
        batch: args.batch,
        rate: args.rate,
        in_flight: args.in_flight,
        producers: args.producers,
        consumers: args.consumers.unwrap_or(args.backlog.is_some().into()),
        pull_batch: args.pull_batch,
        backlog: args.backlog,
        warm_up: args.warm_up,
        duration: args.duration,
        timeout: args.timeout,
        cores: args.cores,
        codec: match args.codec {
            Codec::Json => HeaderCodec::Json,
            Codec::Binary => HeaderCodec::Binary,
        },
        broker_pid: args.broker_pid,
    };

    let live = std::io::stderr().is_terminal();
    let show = |line: &dyn std::fmt::Display| {
        if live {
            let _ = write!(std::io::stderr(), "\r\x1b[K{line}");
        }
    };
    show(&"creating topics");
    let report = ringmq_bench::run(&options, |progress| show(&progress));
    show(&"");
    let report = report?;

    let text = match args.json {
        true => serde_json::to_string_pretty(&report)? + "\n",
        false => report.to_string(),
    };
    let printed = std::io::stdout().write_all(text.as_bytes());
    anyhow::ensure!(report.failures.is_empty(), "the run failed: {}", report.failures.join("; "));
    printed.context("cannot print the report")
}
