//! A run whose load comes from another program, such as a stock client.

use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::clock::unix_seconds;
use crate::cost::CostMeter;
use crate::driver::Driver;
use crate::phase::{SAMPLE_INTERVAL, Usage};
use crate::remoting::Cluster;
use crate::tally::Totals;
use crate::{BrokerCost, Options, Report, process};

/// What it costs the process `pid` that `command` runs. Nothing counts the messages.
pub fn cost_of_command(pid: u32, settle: Duration, command: &mut Command) -> Result<BrokerCost> {
    let meter = CostMeter::open(pid, &Options { settle, ..Options::default() })?;
    meter.close(run_beside(Some(pid), command)?)
}

/// Runs `command` to its end, and gives the most anonymous memory that the broker had meanwhile.
fn run_beside(broker: Option<u32>, command: &mut Command) -> Result<u64> {
    // Standard output is for the report.
    command.stdin(Stdio::null()).stdout(std::io::stderr());
    let (running, ended) = mpsc::channel::<()>();
    let sampler = thread::Builder::new().spawn(move || {
        let mut peak = 0;
        while ended.recv_timeout(Duration::from_nanos(SAMPLE_INTERVAL))
            == Err(RecvTimeoutError::Timeout)
        {
            peak = broker.and_then(|pid| process::anonymous_bytes(pid).ok()).unwrap_or(0).max(peak);
        }
        peak
    })?;
    let status = command.status();
    drop(running);
    let status = status.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "the command failed ({status}); see its output");
    Ok(sampler.join().expect("nothing panics while sampling"))
}

/// Runs `command` in a shell, and counts the messages by which the run's queues grow.
pub(crate) fn measure(options: &Options, command: &str) -> Result<Report> {
    let cluster = Cluster::prepare(options)?;
    let meter = options.broker_pid.map(|pid| CostMeter::open(pid, options)).transpose()?;
    let (started_at, start) = (unix_seconds(), Instant::now());
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .env("NAMESRV_ADDR", options.name_servers.join(";"))
        .env("BENCH_TOPIC", &options.topic_names()?[0])
        .env("BENCH_SECONDS", options.duration.as_secs_f64().to_string());
    let peak = run_beside(options.broker_pid, &mut shell).context("--client")?;
    let took = Some(start.elapsed());
    let broker = meter.map(|meter| meter.close(peak)).transpose()?;

    let mut totals = Totals { took, ..Totals::default() };
    totals.sent.total = cluster.count_stored(None)?;
    totals.sent.measured = totals.sent.total;
    let usage = Usage { started_at, broker, ..Usage::default() };
    Ok(Report::new(options, cluster.broker_names(), &totals, usage))
}
