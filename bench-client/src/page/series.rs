//! Repetitions of one measurement, and the figures that are taken from them.

use std::collections::BTreeMap;

use crate::humanize::{grouped, time};
use crate::{BrokerCost, Report};

/// With fewer samples than this, p99.9 rests on a handful of messages.
const LEAST_SAMPLES: u64 = 5000;
/// A JVM that spends more of its CPU time on compiling is far from its full speed.
const MOST_COMPILING: f64 = 0.1;

#[derive(Clone, Copy)]
pub(super) struct Measure {
    of: fn(&Report) -> Option<f64>,
    pub show: fn(f64) -> String,
}

impl Measure {
    pub const PER_CPU_SECOND: Self = Self::new(|run| run.broker?.messages_per_cpu_second, grouped);
    pub const RATE: Self = Self::new(|run| Some(run.work()?.messages_per_second), grouped);
    pub const SEND_P99: Self = Self::new(|run| Some(run.sent.as_ref()?.latency_micros?.p99), time);
    pub const END_TO_END_P99: Self =
        Self::new(|run| Some(run.consumed.as_ref()?.latency_micros?.p99), time);
    pub const END_TO_END_P99_9: Self =
        Self::new(|run| Some(run.consumed.as_ref()?.latency_micros?.p99_9), time);
    pub const MEMORY: Self =
        Self::new(|run| Some(run.broker?.peak_anonymous_bytes as f64), mebibytes);

    pub const fn new(of: fn(&Report) -> Option<f64>, show: fn(f64) -> String) -> Self {
        Self { of, show }
    }
}

pub(super) fn mebibytes(bytes: f64) -> String {
    match bytes / f64::from(1 << 20) {
        small @ ..100.0 => format!("{small:.1} MiB"),
        large => format!("{} MiB", grouped(large)),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let (low, high, count) = (*values.first()?, *values.last()?, values.len());
        Some(Self { low, high, median: values[(count - 1) / 2].midpoint(values[count / 2]) })
    }
}

pub(super) struct Series<'a> {
    pub scenario: String,
    pub label: String,
    pub rate: Option<u64>,
    pub runs: Vec<&'a Report>,
}

pub(super) fn group(reports: &[Report]) -> Vec<Series<'_>> {
    let mut all: Vec<Series<'_>> = Vec::new();
    for run in reports {
        let scenario = run.options.scenario.clone().unwrap_or_else(|| describe(run));
        let label = run.options.label.clone().unwrap_or_else(|| run.brokers.join(", "));
        let rate = run.options.rate;
        match all.iter_mut().find(|s| s.scenario == scenario && s.label == label && s.rate == rate)
        {
            Some(series) => series.runs.push(run),
            None => all.push(Series { scenario, label, rate, runs: vec![run] }),
        }
    }
    all
}

/// Tells apart the runs that are no repetitions of each other.
fn describe(run: &Report) -> String {
    let options = &run.options;
    let work = match options.backlog {
        Some(count) => format!("backlog of {count}, {} to a pull", options.pull_batch),
        None => format!("batch {}, {} in flight", options.batch, options.in_flight),
    };
    let modes = [
        (options.pack && options.kafka.is_none(), ", packed"),
        (options.one_way, ", one-way"),
        (options.transactions, ", transactions"),
        (options.pop, ", pop"),
        (options.client.is_some(), ", another client"),
    ];
    let mut modes: String =
        modes.iter().filter(|(is_on, _)| *is_on).map(|(_, name)| *name).collect();
    modes.extend(options.crossing().map(|crossing| format!(", {crossing}")));
    let (producers, consumers) = (options.producers, options.consumers);
    format!(
        "{} B, {work}{modes}, {} queues, {producers} in, {consumers} out",
        options.size,
        run.queue_count()
    )
}

impl Series<'_> {
    pub fn title(&self) -> String {
        match self.rate {
            Some(rate) => format!("{} at {}/s", self.scenario, grouped(rate as f64)),
            None => self.scenario.clone(),
        }
    }

    pub fn spread(&self, measure: Measure) -> Option<Spread> {
        Spread::of(self.runs.iter().filter_map(|run| (measure.of)(run)))
    }

    pub fn median(&self, measure: Measure) -> Option<f64> {
        Some(self.spread(measure)?.median)
    }

    pub fn shown(&self, measure: Measure) -> String {
        self.median(measure).map_or("-".into(), measure.show)
    }

    pub fn with_spread(&self, measure: Measure) -> String {
        match self.spread(measure) {
            Some(Spread { low, median, high }) if self.runs.len() > 1 => {
                let [low, median, high] = [low, median, high].map(measure.show);
                format!("{median} ({low} to {high})")
            }
            _ => self.shown(measure),
        }
    }

    /// Why the series cannot decide a target, if it cannot.
    pub fn caveat(&self) -> Option<&'static str> {
        self.runs.iter().find_map(|run| {
            let warns = |start| run.warnings.iter().any(|warning| warning.starts_with(start));
            let samples = run.consumed.as_ref().filter(|_| self.rate.is_some()).map(|f| f.messages);
            let compiles =
                |cost: BrokerCost| cost.compiler_cpu_seconds > MOST_COMPILING * cost.cpu_seconds;
            // A paced run is judged by its latency, and may have other work on purpose.
            let had_other_work = self.rate.is_none() && warns("the broker was not quiet");
            let caveats = [
                (!run.failures.is_empty(), "a run failed"),
                (warns("the rate was not reached"), "a rate was not reached"),
                (warns("a send carried"), "the batches differed"),
                (samples.is_some_and(|count| count < LEAST_SAMPLES), "too few samples"),
                (run.broker.is_some_and(compiles), "a JVM was still compiling"),
                (had_other_work, "a broker had other work"),
            ];
            caveats.into_iter().find_map(|(applies, why)| applies.then_some(why))
        })
    }

    /// Each kind of trouble, with the number of runs that had it.
    pub fn remarks(&self) -> Vec<String> {
        let mut counts = BTreeMap::<String, usize>::new();
        for run in &self.runs {
            // A warning starts with what happened; its figures and remedy follow.
            let gist = |text: &String| text.split([':', ';']).next().unwrap_or("").to_owned();
            let mut kinds: Vec<_> = run.warnings.iter().map(gist).collect();
            kinds.extend(run.failures.iter().map(|failure| format!("FAILED, {failure}")));
            for (what, refused) in [("sends", &run.refused_sends), ("pulls", &run.refused_pulls)] {
                kinds.extend(refused.keys().map(|code| format!("{what} refused with code {code}")));
            }
            let faults = run.faults.unwrap_or_default();
            for (count, fault) in [
                (faults.repeated, "repeated"),
                (faults.reordered, "reordered"),
                (faults.refused_but_stored, "refused but stored"),
            ] {
                kinds.extend((count > 0).then(|| format!("messages {fault}")));
            }
            kinds.dedup();
            kinds.into_iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
        }
        let runs = self.runs.len();
        counts.iter().map(|(kind, count)| format!("{kind} ({count} of {runs} runs)")).collect()
    }
}
