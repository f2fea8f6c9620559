//! `ringmq bench`: measures a broker, ours, Apache RocketMQ's or Apache Kafka's.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use ringmq_bench::{Goal, Options, Page, Probe, Report};
use ringmq_config::parse;

use crate::credentials::CredentialArgs;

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
  ringmq bench --backlog 1000000 --pop       popping, with acknowledgements
  ringmq bench --kafka 127.0.0.1:9092        in Kafka's protocol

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
        #[command(flatten)]
        probe: Probe,
        #[command(flatten)]
        credentials: CredentialArgs,
    },
    /// Run a command, and print as JSON what CPU time and memory a broker needed meanwhile
    Cost {
        #[arg(long, value_name = "PID")]
        broker_pid: u32,
        /// The longest to wait for the broker to be quiet, before the command and after it
        #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse::duration)]
        settle: Duration,
        /// A program and its arguments. What it prints goes to standard error
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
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
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    credentials: CredentialArgs,
}

fn options(load: Load) -> anyhow::Result<Options> {
    Ok(Options { dialer: load.credentials.dialer()?, ..load.options })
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
                let missing = "--svg needs runs with --broker-pid and without --rate";
                save(&path, page.cost_plot().context(missing)?)?;
            }
            print(&page.markdown())
        }
        Some(Tool::Probe { probe, credentials }) => {
            let probe = Probe { dialer: credentials.dialer()?, ..probe };
            print(&(serde_json::to_string(&ringmq_bench::probe(&probe)?)? + "\n"))
        }
        Some(Tool::Cost { broker_pid, settle, command }) => {
            let mut program = Command::new(&command[0]);
            let cost =
                ringmq_bench::cost_of_command(broker_pid, settle, program.args(&command[1..]))?;
            print(&(serde_json::to_string(&cost)? + "\n"))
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
