//! `ringmq tune disk`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringmq_config::parse;
use ringmq_tuning::{WriteStats, WriteTest};
use serde_json::json;

use super::{progress_bar, show_micros};
use crate::print::{say, say_json};
use crate::table;

const LEAST_BYTES: usize = 8 << 20;
/// No flash or platter takes a sync in less.
const SUSPICIOUS_MICROS: f64 = 10.0;

#[derive(clap::Args)]
pub struct Args {
    /// A folder on the disk. Nothing is left in it
    dir: PathBuf,
    /// The space that each of the four tests takes, from 8MiB
    #[arg(long, value_name = "BYTES", default_value = "512MiB", value_parser = parse::size)]
    size: usize,
    /// The longest that each writes for
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = parse::duration)]
    duration: Duration,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

fn settings(test: WriteTest) -> String {
    let mode = if test.direct { "direct" } else { "buffered" };
    format!("commitLogWriteMode={mode} warmMapedFileEnable={}", test.pre_zeroed)
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.size >= LEAST_BYTES, "--size must be at least 8MiB");
    let tests = [(false, false), (false, true), (true, false), (true, true)];
    let (bar, mut outcomes) = (progress_bar(tests.len()), Vec::new());
    for test in tests.map(|(direct, pre_zeroed)| WriteTest { direct, pre_zeroed }) {
        bar.set_message(settings(test));
        let mut outcome = test.run(&args.dir, args.size as u64, args.duration);
        if !test.direct {
            outcome =
                Ok(outcome.with_context(|| format!("cannot test the disk of {:?}", args.dir))?);
        }
        outcomes.push((test, outcome.map_err(|error| error.to_string())));
        bar.inc(1);
    }
    bar.finish_and_clear();
    if args.json {
        let entry = |(test, outcome): &(_, Result<_, _>)| json!({ "mode": test, "figures": outcome.as_ref().ok(), "problem": outcome.as_ref().err() });
        return say_json(&Vec::from_iter(outcomes.iter().map(entry)));
    }
    let row = |(test, outcome): &(WriteTest, Result<WriteStats, String>)| match outcome {
        Ok(WriteStats { p50_micros, p99_micros, megabytes_per_second, .. }) => {
            let bandwidth = format!("{megabytes_per_second:.0} MB/s");
            [settings(*test), show_micros(*p50_micros), show_micros(*p99_micros), bandwidth]
        }
        Err(why) => [settings(*test), "-".into(), "-".into(), format!("not possible: {why}")],
    };
    table::print_indented(
        ["MODE", "SYNC P50", "SYNC P99", "SYNCED MiB WRITES"],
        outcomes.iter().map(row),
    )?;
    say(
        "A sync is of one 1 KiB message. The bandwidth leaves out the zeros that warmMapedFileEnable writes.",
    )?;
    if outcomes.iter().any(|(_, it)| it.as_ref().is_ok_and(|it| it.p50_micros < SUSPICIOUS_MICROS))
    {
        say(
            "Syncs this fast reach only memory. Unless a battery backs it, a power cut loses them.",
        )?;
    }
    Ok(())
}
