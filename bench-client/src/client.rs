//! A run whose load comes from another program, such as a stock client.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::clock::unix_seconds;
use crate::cost::CostMeter;
use crate::driver::Driver;
use crate::phase::Usage;
use crate::remoting::Cluster;
use crate::tally::Totals;
use crate::{Options, Report};

/// Runs `command` in a shell, and counts the messages by which the run's queues grow.
pub(crate) fn measure(options: &Options, command: &str) -> Result<Report> {
    let cluster = Cluster::prepare(options)?;
    let meter = options.broker_pid.map(|pid| CostMeter::open(pid, options)).transpose()?;
    let (started_at, start) = (unix_seconds(), Instant::now());
    let status = Command::new("sh")
        .args(["-c", command])
        .env("NAMESRV_ADDR", options.name_servers.join(";"))
        .env("BENCH_TOPIC", &options.topic_names()?[0])
        .env("BENCH_SECONDS", options.duration.as_secs_f64().to_string())
        .stdin(Stdio::null())
        // Standard output is for the report.
        .stdout(std::io::stderr())
        .status()
        .context("cannot start a shell for --client")?;
    let took = Some(start.elapsed());
    ensure!(status.success(), "the command of --client failed ({status}); see its output");
    let broker = meter.map(|meter| meter.close(0)).transpose()?;

    let mut totals = Totals { took, ..Totals::default() };
    totals.sent.total = cluster.count_stored(None)?;
    totals.sent.measured = totals.sent.total;
    let usage = Usage { started_at, broker, ..Usage::default() };
    Ok(Report::new(options, cluster.broker_names(), &totals, usage))
}
