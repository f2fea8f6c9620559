//! Reading reports back, and adding up those of load hosts that ran together.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::histogram::Distribution;
use crate::tally::Traffic;
use crate::timeline::Slice;
use crate::{Faults, Flow, Refusal, Report};

const MAX_FILE_BYTES: u64 = 256 << 20;

/// Reads what `--json` printed: one report, or a sweep's list of them.
pub fn read_reports(path: &Path) -> Result<Vec<Report>> {
    let mut text = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut text));
    read.with_context(|| format!("cannot read {path:?}"))?;
    let reports = match text.trim_ascii_start().starts_with(b"[") {
        true => serde_json::from_slice(&text),
        false => serde_json::from_slice(&text).map(|report| vec![report]),
    };
    let reports: Vec<Report> =
        reports.with_context(|| format!("{path:?} is not the output of `ringmq bench --json`"))?;
    for report in &reports {
        let checked = report.options.check_ranges();
        checked.with_context(|| format!("{path:?} has impossible options"))?;
    }
    Ok(reports)
}

/// One report for the load of all. Percentiles come from the sum of the histograms.
pub fn merge(reports: &[Report]) -> Result<Report> {
    let (first, others) = reports.split_first().context("there is no run to merge")?;
    let shape = |report: &Report| {
        let o = &report.options;
        let modes = [o.backlog.is_some(), o.rate.is_some(), o.one_way, o.transactions, o.pop];
        (o.size, o.batch, o.duration, o.interval, modes)
    };
    let mut all = first.clone();
    for other in others {
        ensure!(
            shape(other) == shape(first),
            "the runs differ; give each the same --size, --batch, --duration and --interval, \
             and --rate, --backlog, --one-way, --transactions or --pop to all or none"
        );
        let apart = (other.started_at - first.started_at).abs();
        ensure!(
            apart <= first.options.duration.as_secs_f64() / 20.0,
            "the runs began {apart:.2} s apart, so their rates do not add up; \
             start them with one --start-at, on hosts whose clocks agree"
        );
        ensure!(
            !other.run_ids.iter().any(|id| all.run_ids.contains(id)),
            "a run is given twice; name each file once"
        );
        add(&mut all, other);
    }
    all.set_cost_per_message();
    Ok(all)
}

fn either<T: Clone>(ours: &mut Option<T>, theirs: &Option<T>, both: impl Fn(&T, &T) -> T) {
    *ours = match (&*ours, theirs) {
        (Some(ours), Some(theirs)) => Some(both(ours, theirs)),
        (ours, theirs) => ours.as_ref().or(theirs.as_ref()).cloned(),
    };
}

fn add(all: &mut Report, other: &Report) {
    all.run_ids.extend(&other.run_ids);
    all.options.producers += other.options.producers;
    all.options.consumers += other.options.consumers;
    if other.options.prefix != all.options.prefix {
        all.options.topics += other.options.topics;
    }
    either(&mut all.options.rate, &other.options.rate, |a, b| a.saturating_add(*b));
    either(&mut all.options.backlog, &other.options.backlog, |a, b| a.saturating_add(*b));
    either(&mut all.sent, &other.sent, add_flows);
    either(&mut all.consumed, &other.consumed, add_flows);
    either(&mut all.stored, &other.stored, |a, b| a.saturating_add(*b));
    either(&mut all.faults, &other.faults, |a, b| Faults::plus(*a, *b));
    // Whoever watched the broker saw the work of every host.
    all.broker = all.broker.or(other.broker);
    add_refusals(&mut all.refused_sends, &other.refused_sends);
    add_refusals(&mut all.refused_pulls, &other.refused_pulls);
    all.generator_busy = all.generator_busy.max(other.generator_busy);
    all.generator_was_the_limit |= other.generator_was_the_limit;
    all.warnings.extend_from_slice(&other.warnings);
    all.failures.extend_from_slice(&other.failures);
    for (ours, theirs) in all.timeline.iter_mut().zip(&other.timeline) {
        ours.sent = add_slices(&ours.sent, &theirs.sent);
        ours.consumed = add_slices(&ours.consumed, &theirs.consumed);
        ours.broker_anonymous_bytes = ours.broker_anonymous_bytes.or(theirs.broker_anonymous_bytes);
    }
}

fn add_flows(a: &Flow, b: &Flow) -> Flow {
    let delays = Distribution::sum([&a.histogram, &b.histogram]);
    Flow {
        messages: a.messages.saturating_add(b.messages),
        messages_per_second: a.messages_per_second + b.messages_per_second,
        megabytes_per_second: a.megabytes_per_second + b.megabytes_per_second,
        latency_micros: delays.summary(),
        messages_in_whole_run: a.messages_in_whole_run.saturating_add(b.messages_in_whole_run),
        traffic: Traffic::plus(a.traffic, b.traffic),
        histogram: delays.pack(),
    }
}

fn add_slices(a: &Slice, b: &Slice) -> Slice {
    let delays = Distribution::sum([&a.histogram, &b.histogram]);
    Slice::new(a.messages_per_second + b.messages_per_second, &delays)
}

fn add_refusals(all: &mut BTreeMap<i32, Refusal>, other: &BTreeMap<i32, Refusal>) {
    for (&code, refusal) in other {
        let entry = all.entry(code).or_insert(Refusal { count: 0, ..refusal.clone() });
        entry.count = entry.count.saturating_add(refusal.count);
    }
}
