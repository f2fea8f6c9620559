//! ringmq's targets, judged for the runs that carry the names which `compare` gives them.
//!
//! A scenario on several cores has the suffix `@CORES`.

use super::Page;
use super::series::{Measure, Series, Spread, mebibytes};
use super::table::Table;
use crate::Interval;
use crate::humanize::time;
use Bound::{AtLeast, AtMost, Unbounded};

const OURS: &str = "ringmq";
const PEERS: [&str; 2] = ["RocketMQ", "Kafka"];

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Unbounded,
}

/// Messages per CPU-second against RocketMQ, Kafka and the floor.
const COST: [(&str, [Bound; 3]); 7] = [
    ("single", [AtLeast(4.0), AtLeast(3.0), AtLeast(0.85)]),
    ("synced", [AtLeast(8.0), AtLeast(5.0), Unbounded]),
    ("batch", [AtLeast(12.0), AtLeast(1.5), AtLeast(0.55)]),
    ("small", [AtLeast(12.0), Unbounded, Unbounded]),
    ("backlog", [AtLeast(4.0), AtLeast(1.2), Unbounded]),
    ("backlog-large", [Unbounded; 3]),
    ("queues", [AtLeast(5.0), AtLeast(10.0), Unbounded]),
];
const LATENCY: Bound = AtMost(0.2);
const MEMORY: Bound = AtMost(0.1);
const DISTURBED_P99: Bound = AtMost(2.0);
/// "No drift", with room for noise.
const DRIFTED_P99: Bound = AtMost(1.25);
const DRIFTED_MEMORY: Bound = AtMost(1.1);

struct Row<'a> {
    work: &'a str,
    measure: &'a str,
    show: fn(f64) -> String,
    against: &'a str,
    bound: Bound,
}

impl Row<'_> {
    fn judge(
        &self,
        ours: Option<f64>,
        theirs: Option<f64>,
        caveat: Option<&str>,
    ) -> Option<Vec<String>> {
        let (ours, theirs) = (ours?, theirs.filter(|&theirs| theirs > 0.0)?);
        let ratio = ours / theirs;
        let (target, met) = match self.bound {
            AtLeast(least) => (format!("at least {least}×"), Some(ratio >= least)),
            AtMost(most) => (format!("at most {most}×"), Some(ratio <= most)),
            Unbounded => ("-".into(), None),
        };
        let verdict = caveat.unwrap_or(match met {
            Some(true) => "met",
            Some(false) => "MISSED",
            None => "-",
        });
        let digits = if ratio < 1.0 { 3 } else { 2 };
        let [ours, theirs] = [ours, theirs].map(self.show);
        let ratio = format!("{ratio:.digits$}×");
        let cells =
            [self.work, self.measure, &ours, self.against, &theirs, &ratio, &target, verdict];
        Some(cells.map(String::from).into())
    }
}

pub(super) fn table(page: &Page<'_>) -> Table {
    let all_ours = || page.series.iter().filter(|series| series.label == OURS);
    let mut rows = Vec::new();
    for ours in all_ours() {
        let work = &ours.title();
        let name = ours.scenario.split('@').next().unwrap_or("");
        let mut compare = |measure, how: Measure, (scenario, label): (&str, &str), bound| {
            let matches = |other: &&Series<'_>| other.label == label && other.rate == ours.rate;
            let Some(theirs) = page.in_scenario(scenario).into_iter().find(matches) else { return };
            let against = if label == OURS { "itself, undisturbed" } else { label };
            let row = Row { work, measure, show: how.show, against, bound };
            let caveat = ours.caveat().or(theirs.caveat());
            rows.extend(row.judge(ours.median(how), theirs.median(how), caveat));
        };
        if let Some((_, bounds)) = COST.iter().find(|(known, _)| *known == name) {
            for (label, bound) in PEERS.into_iter().chain(["floor"]).zip(*bounds) {
                let measure = "messages per CPU-second";
                compare(measure, Measure::PER_CPU_SECOND, (&ours.scenario, label), bound);
            }
        }
        match name {
            "latency" | "latency-synced" => {
                for peer in PEERS {
                    let measure = "end-to-end p99.9";
                    compare(measure, Measure::END_TO_END_P99_9, (&ours.scenario, peer), LATENCY);
                }
            }
            "replay" | "delete" => {
                let calm = ours.scenario.replacen(name, "calm", 1);
                compare("send p99", Measure::SEND_P99, (&calm, OURS), DISTURBED_P99);
            }
            "drift" => rows.extend(drift(ours)),
            _ => {}
        }
    }
    for peer in PEERS {
        // The scenario in which ringmq does worst.
        let pairs = all_ours().filter_map(|ours| {
            let theirs = page.in_scenario(&ours.scenario).into_iter().find(|s| s.label == peer)?;
            Some((ours, ours.spread(Measure::MEMORY)?.high, theirs.spread(Measure::MEMORY)?.high))
        });
        if let Some((ours, a, b)) = pairs.max_by(|x, y| (x.1 / x.2).total_cmp(&(y.1 / y.2))) {
            let work = &format!("all; worst in {}", ours.scenario);
            let measure = "peak anonymous memory";
            let row = Row { work, measure, show: mebibytes, against: peer, bound: MEMORY };
            rows.extend(row.judge(Some(a), Some(b), ours.caveat()));
        }
    }
    let head = &["Work", "Measure", "ringmq", "Against", "Theirs", "Ratio", "Target", "Verdict"];
    Table { title: "Targets", head, rows }
}

/// The last quarter of the run against the second; in the first, the store is still filling.
fn drift(series: &Series<'_>) -> Vec<Vec<String>> {
    type Metric = fn(&Interval) -> Option<f64>;
    let quarter = |number: usize, metric: Metric| {
        let intervals = series.runs.iter().flat_map(|run| {
            let count = run.timeline.len();
            &run.timeline[count * (number - 1) / 4..count * number / 4]
        });
        Some(Spread::of(intervals.filter_map(metric))?.median)
    };
    let (work, against) = (&series.title(), "its second quarter");
    let p99 =
        Row { work, measure: "send p99, last quarter", show: time, against, bound: DRIFTED_P99 };
    let measure = "anonymous memory, last quarter";
    let memory = Row { measure, show: mebibytes, bound: DRIFTED_MEMORY, ..p99 };
    let metrics: [Metric; 2] =
        [|at| at.sent.p99_micros, |at| Some(at.broker_anonymous_bytes? as f64)];
    let judge = |(row, metric): (&Row<'_>, Metric)| {
        row.judge(quarter(4, metric), quarter(2, metric), series.caveat())
    };
    [p99, memory].iter().zip(metrics).filter_map(judge).collect()
}
