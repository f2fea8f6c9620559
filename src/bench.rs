//! `ringmq bench`: measures a broker, ours, Apache RocketMQ's or Apache Kafka's.

use std::io::{IsTerminal, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use ringmq_bench::{Goal, HeaderCodec, Options, Page, Probe, Report};
use ringmq_config::parse;

use crate::credentials::CredentialArgs;

/// Clap takes a bare `Vec` to mean a repeated option.
type List<T> = Vec<T>;

#[derive(clap::Args, Debug)]
#[command(
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    after_help = "\
Examples:
  ringmq bench                               as fast as the broker acknowledges
  ringmq bench --rate 20000 --consumers 1    latency at a fixed rate, with every message checked
  ringmq bench --batch 100 --in-flight 8     batches
  ringmq bench --backlog 1000000             reading

The messages stay on the brokers until their retention ends.
The exit status is 1 if a message was lost or altered."
)]
pub struct Args {
    #[command(subcommand)]
    tool: Option<Tool>,
    #[command(flatten)]
    load: Box<Load>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand, Debug)]
enum Tool {
    /// Find the top rate within a latency goal; --rate is the highest to try
    Sweep {
        /// The longest latency, such as 5ms: end to end with consumers, or else of a send
        #[arg(long, value_name = "TIME", value_parser = parse::duration)]
        goal: Duration,
        /// The percentile that has to meet the goal
        #[arg(long, default_value_t = 99.9)]
        percentile: f64,
        /// Runs at fixed rates; each halves the uncertainty
        #[arg(long, value_name = "N", default_value_t = 7)]
        steps: u32,
        /// Prints the reports of all runs as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        load: Box<Load>,
    },
    /// Add up the runs of load hosts that were started together
    Merge {
        #[arg(required = true, value_name = "RUN.json")]
        runs: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Compare runs: print Markdown tables, and write a page with plots
    Report {
        #[arg(required = true, value_name = "RUN.json")]
        runs: Vec<PathBuf>,
        /// Writes one self-contained HTML page
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Writes the plot of messages per CPU-second
        #[arg(long, value_name = "FILE")]
        svg: Option<PathBuf>,
        /// A paragraph to put at the top; may be repeated
        #[arg(long, value_name = "TEXT")]
        note: Vec<String>,
    },
    /// Send with a fresh route every 50 ms until a send is acknowledged; print by whom, and when
    Probe {
        /// Name servers, with ';' between
        #[arg(short = 'n', long, value_name = "ADDRS", env = "NAMESRV_ADDR")]
        #[arg(default_value = "127.0.0.1:9876", value_parser = parse::endpoints)]
        namesrv: List<String>,
        /// Probes Apache Kafka instead, through these brokers, with ',' between
        #[arg(long, value_name = "ADDRS")]
        kafka: Option<String>,
        /// Goes on until so many replicas are in sync, the master included
        #[arg(long, value_name = "N")]
        in_sync: Option<usize>,
        /// How long to try
        #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse::duration)]
        timeout: Duration,
        #[command(flatten)]
        credentials: CredentialArgs,
    },
    /// Run a server that only reads sends, appends them and answers; load it with -n
    Floor {
        /// A new or empty folder for what it receives, which is never deleted
        dir: PathBuf,
        #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9876")]
        listen: SocketAddr,
        /// Syncs before it answers
        #[arg(long)]
        sync: bool,
    },
    /// Keep a virtual machine from giving so much free memory back to its host, until killed
    HoldMemory { mib: usize },
}

#[derive(clap::Args, Debug)]
struct Output {
    /// Prints the report as JSON, with histograms and a timeline
    #[arg(long)]
    json: bool,
    /// Writes an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    histogram_log: Option<PathBuf>,
}

#[derive(clap::Args, Debug)]
struct Load {
    /// Name servers, with ';' between
    #[arg(short = 'n', long, value_name = "ADDRS", env = "NAMESRV_ADDR")]
    #[arg(default_value = "127.0.0.1:9876", value_parser = parse::endpoints)]
    namesrv: List<String>,
    /// Loads Apache Kafka instead; needs a build with `--features kafka`
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["cluster", "codec"])]
    kafka: Option<String>,
    /// Deletes the topics from Kafka after the run
    #[arg(long, requires = "kafka")]
    delete_topics: bool,
    /// The cluster to load, if the name server knows several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Creates and uses the topics PREFIX-0, PREFIX-1... and the group PREFIX
    /// [default: ringmq-bench, with a random suffix under --start-at]
    #[arg(long)]
    prefix: Option<String>,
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
    /// Reports the CPU time of that broker's other replicas too, with ',' between
    #[arg(long, value_name = "PIDS", value_delimiter = ',', requires = "broker_pid")]
    #[arg(action = clap::ArgAction::Set)]
    replica_pids: Vec<u32>,
    /// The longest to wait for those processes to be quiet, before the load and after it
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::duration)]
    settle: Duration,
    /// The length of an interval in the timeline and the histogram log
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse::duration)]
    interval: Duration,
    /// Starts at this time, as `date +%s` gives it, so that several hosts can start together
    #[arg(long, value_name = "SECONDS")]
    start_at: Option<u64>,
    /// For `report`, which compares the runs of one scenario [default: from the options]
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// For `report`, which takes the median of runs with one label [default: the brokers' names]
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    #[command(flatten)]
    credentials: CredentialArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Codec {
    Json,
    Binary,
}

fn options(args: Load) -> anyhow::Result<Options> {
    Ok(Options {
        dialer: args.credentials.dialer()?,
        kafka: args.kafka,
        delete_topics: args.delete_topics,
        name_servers: args.namesrv,
        cluster: args.cluster,
        prefix: args.prefix.unwrap_or_else(|| Options::default_prefix(args.start_at.is_some())),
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
        replica_pids: args.replica_pids,
        settle: args.settle,
        interval: args.interval,
        start_at: args.start_at,
        scenario: args.scenario,
        label: args.label,
    })
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.tool {
        None => present(&measure(&options(*args.load)?)?, &args.output),
        Some(Tool::Sweep { goal, percentile, steps, json, load }) => {
            sweep(&options(*load)?, Goal { latency: goal, percentile }, steps, json)
        }
        Some(Tool::Merge { runs, output }) => {
            present(&ringmq_bench::merge(&read(&runs)?)?, &output)
        }
        Some(Tool::Report { runs, output, svg, note }) => {
            let reports = read(&runs)?;
            let page = Page::new(&reports, &note);
            output.map(|path| save(&path, page.html())).transpose()?;
            if let Some(path) = svg {
                let plot = page.cost_plot();
                save(
                    &path,
                    plot.context("--svg needs runs with --broker-pid and without --rate")?,
                )?;
            }
            print(&page.markdown())
        }
        Some(Tool::Probe { namesrv, kafka, in_sync, timeout, credentials }) => {
            let probe = Probe {
                name_servers: namesrv,
                kafka,
                in_sync,
                timeout,
                dialer: credentials.dialer()?,
            };
            print(&(serde_json::to_string(&ringmq_bench::probe(&probe)?)? + "\n"))
        }
        Some(Tool::HoldMemory { mib }) => {
            let _held =
                ringmq_bench::hold_memory(mib).context("cannot hold so much; ask for less")?;
            println!("holding {mib} MiB");
            loop {
                std::thread::park();
            }
        }
        Some(Tool::Floor { dir, listen, sync }) => {
            let listener = TcpListener::bind(listen);
            let listener =
                listener.with_context(|| format!("cannot listen on {listen}; change --listen"))?;
            print(&format!("The floor listens on {}\n", listener.local_addr()?))?;
            ringmq_bench::serve_floor(&listener, &dir, sync, |error| eprintln!("{error:#}"))
        }
    }
}

fn measure(options: &Options) -> anyhow::Result<Report> {
    let live = std::io::stderr().is_terminal();
    let show = |line: &dyn std::fmt::Display| {
        if live {
            let _ = write!(std::io::stderr(), "\r\x1b[K{line}");
        }
    };
    show(&"creating topics");
    let report = ringmq_bench::run(options, |progress| show(&progress));
    show(&"");
    report
}

fn sweep(options: &Options, goal: Goal, steps: u32, json: bool) -> anyhow::Result<()> {
    let found = ringmq_bench::sweep(options, goal, steps, |options| {
        let report = measure(options)?;
        eprintln!("{}", goal.verdict(&report));
        Ok(report)
    })?;
    if json {
        print(&(serde_json::to_string_pretty(&found.runs)? + "\n"))?;
    }
    found.runs.iter().try_for_each(passed)?;
    let best = found.best.context("no rate met the goal; raise --goal or --steps")?;
    let line = format!("The top rate within the goal is {best} messages per second.\n");
    if json { Ok(std::io::stderr().write_all(line.as_bytes())?) } else { print(&line) }
}

fn present(report: &Report, output: &Output) -> anyhow::Result<()> {
    let printed = print(&match output.json {
        true => serde_json::to_string_pretty(report)? + "\n",
        false => report.to_string(),
    });
    if let Some(path) = &output.histogram_log {
        let mut log = Vec::new();
        ringmq_bench::write_histogram_log(report, &mut log)?;
        save(path, log)?;
    }
    passed(report).and(printed)
}

fn passed(report: &Report) -> anyhow::Result<()> {
    anyhow::ensure!(report.failures.is_empty(), "the run failed: {}", report.failures.join("; "));
    Ok(())
}

fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Report>> {
    let mut reports = Vec::new();
    for path in paths {
        reports.extend(ringmq_bench::read_reports(path)?);
    }
    Ok(reports)
}

fn save(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
    std::fs::write(path, contents).with_context(|| format!("cannot write {path:?}"))
}

fn print(text: &str) -> anyhow::Result<()> {
    std::io::stdout().write_all(text.as_bytes()).context("cannot print the report")
}
