//! Finds the top rate within a latency goal: one run without a limit, then bisection below it.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::humanize::{grouped, time};
use crate::{Options, Report};

#[derive(Clone, Copy, Debug)]
pub struct Goal {
    pub latency: Duration,
    /// The percentile that must meet `latency`, such as 99.9.
    pub percentile: f64,
}

impl Goal {
    /// A run's latency: end to end if there were consumers, or else to the acknowledgement.
    pub fn micros(&self, report: &Report) -> Option<f64> {
        let flow = report.consumed.as_ref().or(report.sent.as_ref())?;
        flow.histogram.unpack().micros_at(self.percentile / 100.0)
    }

    /// One line about a run.
    pub fn verdict(&self, report: &Report) -> String {
        let asked =
            report.options.rate.map_or("no limit".into(), |rate| grouped(rate as f64) + "/s");
        let sent = grouped(report.work().map_or(0.0, |flow| flow.messages_per_second));
        let latency = self.micros(report).map_or("-".into(), time);
        let verdict = if self.is_met(report) { "met" } else { "missed" };
        let limit =
            if report.generator_was_the_limit { "; the generator was the limit" } else { "" };
        format!("{asked:>12}: sent {sent}/s, p{} {latency}: {verdict}{limit}", self.percentile)
    }

    pub fn is_met(&self, report: &Report) -> bool {
        report.reached_its_rate
            && report.refused_sends.is_empty()
            && report.failures.is_empty()
            && self.micros(report).is_some_and(|micros| micros <= self.latency.as_secs_f64() * 1e6)
    }
}

pub struct Sweep {
    /// The runs at fixed rates, and any run that failed, which ends the sweep.
    pub runs: Vec<Report>,
    /// The highest rate that met the goal.
    pub best: Option<u64>,
}

/// Makes up to `steps` runs at fixed rates with `run`. `options.rate` is the highest to try.
pub fn sweep(
    options: &Options,
    goal: Goal,
    steps: u32,
    mut run: impl FnMut(&Options) -> Result<Report>,
) -> Result<Sweep> {
    ensure!(
        goal.percentile > 0.0 && goal.percentile <= 100.0,
        "--percentile must be from 0 to 100"
    );
    ensure!((1..=30).contains(&steps), "--steps must be from 1 to 30");
    ensure!(options.backlog.is_none(), "a sweep measures sending; leave out --backlog");
    ensure!(options.start_at.is_none(), "a sweep runs on one host; leave out --start-at");
    let ceiling = match options.rate {
        Some(rate) => rate,
        None => match run(options)? {
            failed if !failed.failures.is_empty() => {
                return Ok(Sweep { runs: vec![failed], best: None });
            }
            report => report.sent.map_or(0, |sent| sent.messages_per_second as u64),
        },
    };
    let mut found = Sweep { runs: Vec::new(), best: None };
    let (mut rate, mut too_high) = (ceiling.max(1), ceiling);
    for _ in 0..steps {
        let report = run(&Options { rate: Some(rate), ..options.clone() })?;
        match goal.is_met(&report) {
            true => found.best = Some(rate),
            false => too_high = rate,
        }
        let failed = !report.failures.is_empty();
        found.runs.push(report);
        let good = found.best.unwrap_or(0);
        rate = good.midpoint(too_high);
        if failed || rate <= good {
            break;
        }
    }
    Ok(found)
}
