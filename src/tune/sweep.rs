//! `ringmq tune sweep`: for each of many settings, the top rate within a latency goal.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringmq_bench::{Curve, CurvePoint, Goal, Options};
use ringmq_config::{BrokerConfig, parse};
use ringmq_tuning::bytes;
use serde::Serialize;
use serde_json::json;

use super::scratch::Scratch;
use super::{progress_bar, show_micros};
use crate::print::{say, say_json};
use crate::server::stop_signal;
use crate::table;

const CANDIDATES: [&str; 12] = [
    "flushDiskType=ASYNC_FLUSH",
    "flushIntervalCommitLog=20",
    "flushIntervalCommitLog=5000",
    "writeBackBytes=1MiB",
    "writeBackBytes=1MiB,pageCacheBytes=256MiB",
    "writeBackBytes=1MiB,groupCommitWaitMicros=200",
    "writeBackBytes=1MiB,busyPollMicros=100",
    "commitLogWriteMode=buffered,batchWaitMicros=0",
    "flushDiskType=SYNC_FLUSH",
    "flushDiskType=SYNC_FLUSH,batchWaitMicros=0",
    "flushDiskType=SYNC_FLUSH,warmMapedFileEnable=true",
    "flushDiskType=SYNC_FLUSH,warmMapedFileEnable=true,commitLogWriteMode=direct",
];
/// Rates this close count as equal, and the one with less at risk wins.
const AS_GOOD: f64 = 0.95;

#[derive(clap::Args)]
#[command(after_help = "\
The broker gets half of the CPUs, and producers and consumers the others. For each setting, one run \
finds the top rate, and --steps runs close in on the highest whose end-to-end p99.9 meets the goal. \
The machine should be idle.")]
pub struct Args {
    /// A folder on the store's disk. Nothing is left in it
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// The longest p99.9 from a send until a consumer has it
    #[arg(long, value_name = "TIME", default_value = "20ms", value_parser = parse::duration)]
    goal: Duration,
    /// Settings to try in place of the twelve usual ones, such as key=value,key=value; may be
    /// repeated. One that names no flushDiskType runs with ASYNC_FLUSH, and says so
    #[arg(long = "try", value_name = "SETTINGS")]
    candidates: Vec<String>,
    /// A message's body
    #[arg(long, value_name = "BYTES", default_value = "1KiB", value_parser = parse::size)]
    size: usize,
    /// Messages in each send
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// How long each run measures, after a quarter of that to warm up
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = parse::duration)]
    duration: Duration,
    /// Runs at fixed rates for each setting; each halves the uncertainty
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=30))]
    steps: u32,
    /// The lowest of a dozen free ports on 127.0.0.1
    #[arg(long, default_value_t = 19876, value_parser = clap::value_parser!(u16).range(1..=65500))]
    port: u16,
    /// Where the plot goes
    #[arg(long, value_name = "FILE", default_value = "ringmq-sweep.svg")]
    svg: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Outcome {
    settings: Vec<String>,
    /// The runs at fixed rates.
    runs: Vec<CurvePoint>,
    /// The fastest run that met the goal.
    best: Option<CurvePoint>,
    problem: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let given = args.candidates.iter().map(String::as_str);
    let candidates: Vec<_> = if given.len() > 0 { given.collect() } else { CANDIDATES.into() };
    let candidates = candidates.into_iter().map(|text| settings(text).map(with_flush_mode));
    let candidates = candidates.collect::<Result<Vec<_>>>()?;
    let cpus = ringmq_reactor::cpu::allowed().context("cannot list the CPUs")?;
    let (for_load, for_broker) = cpus.split_at(cpus.len() / 2);
    let for_load = if for_load.is_empty() { for_broker } else { for_load };
    let load = Options {
        size: args.size,
        batch: args.batch,
        queues: 16 * for_broker.len(),
        producers: for_load.len(),
        consumers: for_load.len(),
        cores: Some(for_load.to_vec()),
        warm_up: args.duration / 4,
        duration: args.duration,
        ..Options::default()
    };
    load.check()?;
    let is_stopping = catch_signals()?;
    let scratch = Scratch::start(&args.dir, args.port, for_broker.to_vec())?;
    save(args, &[])?;
    let runs = args.steps as usize + 1;
    let (bar, mut outcomes) = (progress_bar(candidates.len() * runs), Vec::new());
    for settings in candidates {
        bar.set_message(settings.join(" "));
        let step = || {
            bar.inc(1);
            ensure!(!is_stopping.load(Ordering::Relaxed), "interrupted");
            Ok(())
        };
        outcomes.push(examine(&scratch, settings, &load, args, step));
        ensure!(!is_stopping.load(Ordering::Relaxed), "interrupted; its folder has been deleted");
        bar.set_position((outcomes.len() * runs) as u64);
    }
    bar.finish_and_clear();
    save(args, &outcomes)?;
    present(args, &outcomes)
}

/// Every result names its mode, so that its lines mean the same in any `broker.conf`.
fn with_flush_mode(mut settings: Vec<String>) -> Vec<String> {
    if !settings.iter().any(|line| line.starts_with("flushDiskType=")) {
        settings.insert(0, "flushDiskType=ASYNC_FLUSH".into());
    }
    settings
}

/// Reads `--try`, allowing no key that could lead the scratch broker to another's files or ports.
fn settings(text: &str) -> Result<Vec<String>> {
    let others =
        ["flushDiskType", "commitLogWriteMode", "ioBackend", "logCount", "messageIndexEnable"];
    let known = Vec::from_iter(BrokerConfig::tuning_keys().chain(others));
    let check = |line: &str| {
        let is_plain = |value: &str| {
            !value.is_empty() && value.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        match line.trim().split_once('=') {
            Some((key, value)) if known.contains(&key) && is_plain(value) => Ok(line.trim().into()),
            _ => bail!(
                "--try has {line:?}; expected key=value, with a key among {}",
                known.join(", ")
            ),
        }
    };
    text.split(',').map(check).collect()
}

/// The run under way then ends as usual, so that its store is deleted.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (signal, caught) =
        (runtime.block_on(async { stop_signal() })?, Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&caught);
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(signal);
        flag.store(true, Ordering::Relaxed);
    })?;
    Ok(caught)
}

fn examine(
    scratch: &Scratch,
    settings: Vec<String>,
    load: &Options,
    args: &Args,
    step: impl Fn() -> Result<()>,
) -> Outcome {
    let goal = Goal { latency: args.goal, percentile: 99.9 };
    let (mut runs, mut best) = (Vec::new(), None);
    let swept = ringmq_bench::sweep(load, goal, args.steps, |load| {
        let trial = scratch.run(&settings, load)?;
        let report = trial.report;
        ensure!(report.failures.is_empty(), "{}", report.failures.join("; "));
        ensure!(report.refused_sends.is_empty(), "sends were refused; is the disk nearly full?");
        if let Some((sent, p99_9_micros)) = report.sent.as_ref().zip(goal.micros(&report)) {
            let (messages_per_second, bytes_at_risk) =
                (sent.messages_per_second, trial.bytes_at_risk);
            let point = CurvePoint { messages_per_second, p99_9_micros, bytes_at_risk };
            if load.rate.is_some() {
                runs.push(point);
                // After a run that meets the goal, only higher rates are tried.
                best = Some(point).filter(|_| goal.is_met(&report)).or(best);
            }
        }
        step().map(|()| report)
    });
    let problem = swept.err().map(|error| format!("{error:#}"));
    Outcome { settings, runs, best: best.filter(|_| problem.is_none()), problem }
}

fn save(args: &Args, outcomes: &[Outcome]) -> Result<()> {
    let curve = |it: &Outcome| Curve { name: it.settings.join(" "), points: it.runs.clone() };
    let plot = ringmq_bench::plot_trade_offs(&Vec::from_iter(outcomes.iter().map(curve)));
    std::fs::write(&args.svg, plot)
        .with_context(|| format!("cannot write {:?}; change --svg", args.svg))
}

/// The fastest, or one that is nearly as fast with less at risk.
fn choose<'a>(
    outcomes: impl Iterator<Item = &'a Outcome> + Clone,
) -> Option<(&'a Outcome, CurvePoint)> {
    let met = outcomes.filter_map(|outcome| Some((outcome, outcome.best?)));
    let top = met.clone().map(|(_, best)| best.messages_per_second).reduce(f64::max)?;
    let close = met.filter(|(_, best)| best.messages_per_second >= AS_GOOD * top);
    close.min_by_key(|(_, best)| best.bytes_at_risk)
}

fn present(args: &Args, outcomes: &[Outcome]) -> Result<()> {
    let is_synced =
        |it: &&Outcome| it.settings.iter().any(|line| line == "flushDiskType=SYNC_FLUSH");
    let (fastest, safest) = (choose(outcomes.iter()), choose(outcomes.iter().filter(is_synced)));
    if args.json {
        let [fastest, safest] = [fastest, safest].map(|it| it.map(|(it, _)| &it.settings));
        say_json(&json!({ "findings": outcomes, "best": fastest, "best_synced": safest }))?;
    } else {
        table::print_indented(
            ["MESSAGES/S", "P99.9", "AT RISK", "SETTINGS"],
            outcomes.iter().map(row),
        )?;
        say("At risk is the most that was acknowledged and not yet synced.")?;
        say(&format!("The plot is in {}.", args.svg.display()))?;
        let safest =
            safest.filter(|(it, _)| fastest.is_some_and(|(best, _)| best.settings != it.settings));
        for (choice, title) in [(fastest, "The best"), (safest, "With nothing at risk, the best")] {
            if let Some((outcome, best)) = choice {
                let (goal, rate) = (args.goal, best.messages_per_second);
                say("")?;
                say(&format!(
                    "# {title} for a p99.9 of {goal:?}, up to {rate:.0} messages a second:"
                ))?;
                outcome.settings.iter().try_for_each(|line| say(line))?;
            }
        }
    }
    ensure!(fastest.is_some(), "no setting met the goal; raise --goal or --steps");
    Ok(())
}

fn row(Outcome { settings, runs, best, problem }: &Outcome) -> [String; 4] {
    let (settings, none) = (settings.join(" "), || "-".to_owned());
    let lowest = runs.iter().map(|run| run.p99_9_micros).reduce(f64::min);
    match (best, problem) {
        (Some(best), _) => {
            let rate = format!("{:.0}", best.messages_per_second);
            [rate, show_micros(best.p99_9_micros), bytes(best.bytes_at_risk), settings]
        }
        (None, Some(why)) => [none(), none(), none(), format!("{settings} (failed: {why})")],
        (None, None) => ["missed".into(), lowest.map_or_else(none, show_micros), none(), settings],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_little_speed_is_given_up_for_less_at_risk() {
        let outcome = |(rate, bytes_at_risk)| Outcome {
            settings: Vec::new(),
            runs: Vec::new(),
            best: (rate > 0.0).then_some(CurvePoint {
                messages_per_second: rate,
                p99_9_micros: 1.0,
                bytes_at_risk,
            }),
            problem: None,
        };
        let outcomes = [(100.0, 50), (96.0, 5), (90.0, 1), (0.0, 0)].map(outcome);
        assert_eq!(choose(outcomes.iter()).unwrap().1.bytes_at_risk, 5);
        assert!(choose(outcomes[3..].iter()).is_none());
    }

    #[test]
    fn the_usual_settings_pass_and_none_that_names_a_path() {
        assert!(CANDIDATES.into_iter().all(|text| settings(text).is_ok()));
        for text in ["storePathRootDir=x", "logCount=1\nlistenPort=1", "logCount", ""] {
            assert!(settings(text).is_err(), "{text}");
        }
    }
}
