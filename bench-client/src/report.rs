//! The outcome of a run: as a table (`Display`), as JSON (`Serialize`), or as a histogram log.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::{Deserialize, Serialize};

use crate::histogram::Delays;
use crate::humanize::{grouped, time};
use crate::options::MIN_DURATION;
use crate::phase::Usage;
use crate::tally::{Refusal, Tally, Totals, Traffic};
use crate::{BrokerCost, Distribution, Faults, Interval, Latency, Options};

/// A worker this busy no longer keeps the broker supplied.
const SATURATED: f64 = 0.9;

/// One direction of the traffic, over the measured window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    pub messages: u64,
    pub messages_per_second: f64,
    /// The bodies' bandwidth, in millions of bytes a second.
    pub megabytes_per_second: f64,
    /// The time to the acknowledgement for sends, and to delivery for consumers.
    pub latency_micros: Option<Latency>,
    /// Messages, counting the warm-up and the tail after the window too.
    pub messages_in_whole_run: u64,
    pub traffic: Traffic,
    pub histogram: Distribution,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub options: Options,
    /// The id of each run that was merged into this report.
    pub run_ids: Vec<u32>,
    /// When the measured window began, in seconds since 1970.
    pub started_at: f64,
    pub brokers: Vec<String>,
    /// The sends. `None` when reading a backlog.
    pub sent: Option<Flow>,
    pub consumed: Option<Flow>,
    /// For one-way sends and transactions: by how many messages the queues grew in the whole run.
    pub stored: Option<u64>,
    /// The refused sends, by response code.
    pub refused_sends: BTreeMap<i32, Refusal>,
    pub refused_pulls: BTreeMap<i32, Refusal>,
    /// What the check found. `None` without consumers, as nothing was checked.
    pub faults: Option<Faults>,
    pub broker: Option<BrokerCost>,
    /// The share of the window in which the busiest worker ran or waited for its CPU.
    pub generator_busy: f64,
    pub generator_was_the_limit: bool,
    /// Whether the fixed rate was reached. True if there was none.
    pub reached_its_rate: bool,
    /// What to know before trusting the figures.
    pub warnings: Vec<String>,
    /// Why the run failed. Empty if it passed.
    pub failures: Vec<String>,
    pub timeline: Vec<Interval>,
}

impl Flow {
    fn new(tally: &Tally, span: Duration, options: &Options) -> Self {
        let messages_per_second = tally.measured as f64 / span.as_secs_f64();
        Self {
            messages: tally.measured,
            messages_per_second,
            megabytes_per_second: messages_per_second * options.size as f64 / 1e6,
            latency_micros: tally.latency.summary(),
            messages_in_whole_run: tally.total,
            traffic: tally.traffic,
            histogram: tally.latency.delays().pack(),
        }
    }
}

impl Report {
    pub(crate) fn new(
        options: &Options,
        brokers: Vec<String>,
        totals: &Totals,
        usage: Usage,
    ) -> Self {
        let reads_backlog = options.backlog.is_some();
        let span = totals.took.filter(|took| !took.is_zero()).unwrap_or(options.duration);
        let checked = options.consumers > 0;

        let mut warnings = generator_limits(totals, &usage);
        let generator_was_the_limit = !warnings.is_empty();
        let warnings_so_far = warnings.len();
        if let Some(rate) = options.rate {
            let reached = totals.sent.measured as f64 / options.duration.as_secs_f64();
            if totals.unsent > 0 {
                let unsent = grouped(totals.unsent as f64);
                warnings.push(format!(
                    "the rate was not reached: {unsent} messages fell due and were never sent, \
                     so the true latency is higher still"
                ));
            } else if reached < 0.95 * rate as f64 {
                warnings.push("the rate was not reached within the measured time".into());
            }
        }
        let reached_its_rate = warnings.len() == warnings_so_far;
        if usage.broker.is_some_and(|cost| !cost.was_quiet) {
            warnings.push("the broker was not quiet before and after the load, so its CPU time may be off; raise --settle".into());
        }
        if let Some(carried) = totals.sent.traffic.messages_per_request()
            && (carried / options.batch as f64 - 1.0).abs() > 0.05
            && !reads_backlog
        {
            warnings.push(format!("a send carried {carried:.1} messages, not {}", options.batch));
        }

        if let Some(stored) = totals.stored.filter(|&stored| stored < totals.sent.total) {
            let [stored, sent] = [stored, totals.sent.total].map(|count| grouped(count as f64));
            warnings
                .push(format!("the broker did not store all: only {stored} of {sent} messages"));
        }

        let mut failures = Vec::new();
        for (count, fault) in [(totals.faults.lost, "lost"), (totals.faults.altered, "altered")] {
            if count > 0 {
                failures.push(format!("messages {fault}: {}", grouped(count as f64)));
            }
        }
        if totals.stored == Some(0) || options.client.is_some() && totals.sent.total == 0 {
            failures.push("no message was stored".into());
        } else if totals.sent.total == 0 {
            failures.push("no send was acknowledged".into());
        }

        let whole_millis = |took: Duration| Duration::from_millis(took.as_millis() as u64);
        let duration = totals.took.map_or(span, whole_millis).max(MIN_DURATION);
        let mut report = Self {
            options: Options { duration, ..options.clone() },
            stored: totals.stored,
            run_ids: vec![fastrand::u32(..)],
            started_at: usage.started_at,
            brokers,
            sent: (!reads_backlog).then(|| Flow::new(&totals.sent, span, options)),
            consumed: checked.then(|| Flow::new(&totals.consumed, span, options)),
            refused_sends: totals.sent.refused.clone(),
            refused_pulls: totals.consumed.refused.clone(),
            faults: checked.then_some(totals.faults),
            broker: usage.broker,
            generator_busy: usage.busiest_worker,
            generator_was_the_limit,
            reached_its_rate,
            warnings,
            failures,
            timeline: usage.timeline,
        };
        report.set_cost_per_message();
        report
    }

    /// A send that the broker has dropped is no work done.
    pub(crate) fn set_cost_per_message(&mut self) {
        let messages = self.work().map_or(0, |flow| flow.messages_in_whole_run);
        let stored = self.stored.filter(|_| self.sent.is_some());
        let done = stored.map_or(messages, |stored| stored.min(messages));
        self.broker = self.broker.map(|cost| cost.for_messages(done));
    }

    /// The flow that the run is about: sends or, for a backlog, reads.
    pub(crate) fn work(&self) -> Option<&Flow> {
        self.sent.as_ref().or(self.consumed.as_ref())
    }

    /// The number of queues over all brokers.
    pub(crate) fn queue_count(&self) -> usize {
        let copies = if self.options.kafka.is_some() { 1 } else { self.brokers.len() };
        copies * self.options.topics * self.options.queues
    }

    fn heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = &self.options;
        let queues = self.queue_count();
        let brokers = self.brokers.join(", ");
        if options.client.is_some() {
            let (brokers, took) = (brokers.escape_debug(), options.duration);
            return writeln!(f, "another client, {queues} queues on {brokers}, run for {took:.1?}");
        }
        write!(f, "{}-byte messages, {queues} queues on {}", options.size, brokers.escape_debug())?;
        if options.batch > 1 && options.backlog.is_none() {
            write!(f, ", batches of {}", options.batch)?;
        }
        match options.backlog {
            Some(count) => write!(f, ", a backlog of {}", grouped(count as f64))?,
            None if options.one_way => write!(f, ", one-way")?,
            None => write!(f, ", {} in flight", options.in_flight)?,
        }
        if options.producers > 1 && options.backlog.is_none() {
            write!(f, " on each of {} connections", grouped(options.producers as f64))?;
        }
        for (is_on, mode) in [
            (options.pack && options.kafka.is_none(), "packed"),
            (options.transactions, "in transactions"),
            (options.pop, "popped"),
        ] {
            if is_on {
                write!(f, ", {mode}")?;
            }
        }
        if let Some(crossing) = options.crossing() {
            write!(f, ", {crossing}")?;
        }
        if let Some(rate) = options.rate {
            write!(f, ", {} per second", grouped(rate as f64))?;
        }
        writeln!(f, ", measured for {:?}", options.duration)
    }

    fn flows(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:9}{:>11}{:>9}", "", "messages/s", "MB/s")?;
        if self.sent.as_ref().is_some_and(|sent| sent.latency_micros.is_some()) {
            for name in ["p50", "p90", "p99", "p99.9", "p99.99", "max"] {
                write!(f, "{name:>9}")?;
            }
        }
        for (name, flow) in [("sent", &self.sent), ("consumed", &self.consumed)] {
            let Some(flow) = flow else { continue };
            let rate = grouped(flow.messages_per_second);
            write!(f, "\n{name:9}{rate:>11}{:>9.1}", flow.megabytes_per_second)?;
            if let Some(l) = flow.latency_micros {
                for micros in [l.p50, l.p90, l.p99, l.p99_9, l.p99_99, l.max] {
                    write!(f, "{:>9}", time(micros))?;
                }
            }
        }
        writeln!(f)
    }
}

fn generator_limits(totals: &Totals, usage: &Usage) -> Vec<String> {
    let mut limits = Vec::new();
    if usage.busiest_worker >= SATURATED {
        limits.push(format!(
            "the generator was the limit: a worker was busy {:.0}% of the time; \
             give it more --cores and --producers or --consumers, away from the broker's cores",
            100.0 * usage.busiest_worker.min(1.0)
        ));
    }
    if let (Some(late), Some(latency)) = (totals.lateness.summary(), totals.sent.latency.summary())
        && late.p99 > latency.p99 / 2.0
    {
        limits.push(format!(
            "the generator was the limit: it sent {} late at p99, which is most of the latency; \
             give it --cores that nothing else uses",
            time(late.p99)
        ));
    }
    limits
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        writeln!(f)?;
        self.flows(f)?;
        writeln!(f)?;
        for (what, refused) in [("messages", &self.refused_sends), ("pulls", &self.refused_pulls)] {
            for (code, Refusal { count, remark }) in refused {
                let count = grouped(*count as f64);
                writeln!(f, "refused  {count} {what} with code {code}: {remark:?}")?;
            }
        }
        for (name, flow) in [("a send", &self.sent), ("a pull", &self.consumed)] {
            let traffic = flow.as_ref().map(|flow| flow.traffic).unwrap_or_default();
            if let Some((messages, bytes)) =
                traffic.messages_per_request().zip(traffic.bytes_per_request())
            {
                writeln!(f, "{name}   {messages:.1} messages, {} bytes", grouped(bytes))?;
            }
        }
        if let Some(stored) = self.stored {
            writeln!(f, "stored   {} messages in the whole run", grouped(stored as f64))?;
        }
        if let Some(cost) = self.broker {
            writeln!(
                f,
                "broker   {} messages per CPU-second, {:.1} MiB of anonymous memory at most\n\
                 CPU      {:.2} s, of which {:.2} s after the load; its cores were busy for {:.2} s",
                cost.messages_per_cpu_second.map_or("-".into(), grouped),
                cost.peak_anonymous_bytes as f64 / f64::from(1 << 20),
                cost.cpu_seconds,
                cost.deferred_cpu_seconds,
                cost.busy_core_seconds,
            )?;
            if !self.options.replica_pids.is_empty() {
                writeln!(f, "replicas {:.2} s of CPU besides", cost.replica_cpu_seconds)?;
            }
        }
        match (self.faults, &self.consumed) {
            (Some(faults), Some(consumed)) => writeln!(
                f,
                "checked  {} messages: {} lost, {} altered, {} repeated, {} reordered, {} refused but stored",
                grouped(consumed.messages_in_whole_run as f64),
                faults.lost,
                faults.altered,
                faults.repeated,
                faults.reordered,
                faults.refused_but_stored,
            )?,
            _ if self.options.one_way || self.options.client.is_some() => {}
            _ => writeln!(f, "checked  nothing; add --consumers 1 to read the messages back")?,
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning  {warning}"))
    }
}

/// Writes HdrHistogram's interval log, with the tags `sent` and `consumed`, in nanoseconds.
pub fn write_histogram_log(report: &Report, out: &mut impl Write) -> Result<()> {
    let span = |seconds| Duration::try_from_secs_f64(seconds).context("a time is out of range");
    let start = SystemTime::UNIX_EPOCH.checked_add(span(report.started_at)?);
    let start = start.context("the start time is out of range")?;
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(1e6)
        .begin_log_with(out, &mut serializer)?;
    for interval in &report.timeline {
        let (start, length) = (span(interval.start_seconds)?, span(interval.seconds)?);
        for (tag, slice) in [("sent", &interval.sent), ("consumed", &interval.consumed)] {
            let Delays(histogram) = slice.histogram.unpack();
            if !histogram.is_empty() {
                log.write_histogram(&histogram, start, length, Tag::new(tag))
                    .map_err(|error| anyhow!("{error}"))?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::MILLISECOND;

    #[test]
    fn the_generator_is_blamed_when_busy_or_late() {
        let blamed = |busiest_worker, lateness| {
            let mut totals = Totals::default();
            totals.sent.latency.record(10 * MILLISECOND);
            totals.lateness.record(lateness * MILLISECOND);
            let usage = Usage { busiest_worker, ..Usage::default() };
            Report::new(&Options::default(), vec![], &totals, usage).generator_was_the_limit
        };
        assert_eq!([blamed(0.5, 1), blamed(0.95, 1), blamed(0.5, 8)], [false, true, true]);
    }

    #[test]
    fn cost_is_for_all_the_work_that_it_covers() {
        let mut totals = Totals::default();
        (totals.sent.total, totals.consumed.total) = (1000, 6000);
        let cost = |backlog| {
            let broker = Some(BrokerCost { cpu_seconds: 2.0, ..BrokerCost::default() });
            let usage = Usage { broker, ..Usage::default() };
            let options = Options { backlog, consumers: 1, ..Options::default() };
            Report::new(&options, vec![], &totals, usage).broker?.messages_per_cpu_second
        };
        assert_eq!([cost(None), cost(Some(1))], [Some(500.0), Some(3000.0)]);
    }
}
