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
/// ringmq under `SYNC_FLUSH`, in a scenario in which the others do not sync.
const OURS_SYNCED: &str = "ringmq synced";
const ROCKETMQ: &str = "RocketMQ";
const KAFKA: &str = "Kafka";
const FLOOR: &str = "floor";
const BASELINE: &str = "baseline";
const EPOLL: &str = "epoll";
const PEERS: [&str; 2] = [ROCKETMQ, KAFKA];

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Unbounded,
}

/// The least ratio of messages per CPU-second: in which scenarios, and against whom.
const COST: [(&[&str], &str, f64); 8] = [
    (&["single", "synced"], BASELINE, 2.0),
    (&["connections-256-synced", "connections-2000-synced"], BASELINE, 1.5),
    (&["connections-256-synced", "connections-2000-synced"], EPOLL, 1.3),
    (&["batch", "batch-synced"], FLOOR, 0.8),
    (&["batch", "batch-synced"], KAFKA, 2.5),
    (&["batch", "batch-synced"], EPOLL, 1.3),
    (&["stock"], ROCKETMQ, 8.0),
    (&["stock-consumer", "pop", "transactions"], ROCKETMQ, 6.0),
];
const BETTER_FLOOR: Bound = AtLeast(0.9);
const TLS: Bound = AtLeast(0.6);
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

/// The comparisons of one series of ringmq's with others.
struct Comparisons<'a> {
    page: &'a Page<'a>,
    ours: &'a Series<'a>,
    /// The scenario, without its suffix.
    name: &'a str,
    rows: Vec<Vec<String>>,
}

type NamedMeasure = (&'static str, Measure);
const PER_CPU_SECOND: NamedMeasure = ("messages per CPU-second", Measure::PER_CPU_SECOND);

impl<'a> Comparisons<'a> {
    fn rows(page: &'a Page<'a>, ours: &'a Series<'a>) -> Vec<Vec<String>> {
        let name = ours.scenario.split('@').next().unwrap_or("");
        let mut all = Self { page, ours, name, rows: Vec::new() };
        match ours.label.as_str() {
            OURS => {
                all.within_scenario();
                all.across_scenarios();
            }
            OURS_SYNCED => all.with_unsynced_peers(name),
            _ => {}
        }
        all.rows
    }

    /// A series on as many cores as ours, and at the same rate.
    fn find(&self, name: &str, label: &str) -> Option<&'a Series<'a>> {
        let scenario = self.ours.scenario.replacen(self.name, name, 1);
        let matches = |other: &&Series<'_>| other.label == label && other.rate == self.ours.rate;
        self.page.in_scenario(&scenario).into_iter().find(matches)
    }

    fn add(
        &mut self,
        (measure, how): NamedMeasure,
        theirs: Option<&Series<'_>>,
        against: &str,
        bound: Bound,
    ) {
        let (ours, Some(theirs)) = (self.ours, theirs) else { return };
        let synced = if ours.label == OURS_SYNCED { ", synced" } else { "" };
        let row = Row { work: &(ours.title() + synced), measure, show: how.show, against, bound };
        let caveat = ours.caveat().or(theirs.caveat());
        self.rows.extend(row.judge(ours.median(how), theirs.median(how), caveat));
    }

    fn within_scenario(&mut self) {
        let measure = match self.ours.rate {
            Some(_) => ("end-to-end p99.9", Measure::END_TO_END_P99_9),
            None => PER_CPU_SECOND,
        };
        for label in [ROCKETMQ, KAFKA, FLOOR, BASELINE, EPOLL] {
            let target = COST.iter().find(|it| it.0.contains(&self.name) && it.1 == label);
            let bound = target.map_or(Unbounded, |&(_, _, least)| AtLeast(least));
            self.add(measure, self.find(self.name, label), label, bound);
        }
    }

    fn across_scenarios(&mut self) {
        match self.name {
            "single" => self.with_better_floor(),
            "synced" => {
                self.with_better_floor();
                self.with_unsynced_peers("single");
            }
            "backlog-tls" => {
                self.add(PER_CPU_SECOND, self.find("backlog", OURS), "itself, without TLS", TLS);
            }
            "replay" | "delete" => {
                let (p99, calm) = (("send p99", Measure::SEND_P99), self.find("calm", OURS));
                self.add(p99, calm, "itself, undisturbed", DISTURBED_P99);
            }
            "drift" => self.rows.extend(drift(self.ours)),
            name => name.strip_suffix("-synced").into_iter().for_each(|unsynced| {
                self.with_unsynced_peers(unsynced);
            }),
        }
    }

    fn with_better_floor(&mut self) {
        let cost = |floor: &Series<'_>| floor.median(Measure::PER_CPU_SECOND);
        let floors = self.find("single", FLOOR).zip(self.find("synced", FLOOR));
        let better = floors.map(|(a, b)| if cost(a) >= cost(b) { a } else { b });
        self.add(PER_CPU_SECOND, better, "the better floor", BETTER_FLOOR);
    }

    fn with_unsynced_peers(&mut self, name: &str) {
        let (measure, ahead) = match self.ours.rate {
            Some(_) => (("end-to-end p99", Measure::END_TO_END_P99), AtMost(1.0)),
            None => (PER_CPU_SECOND, AtLeast(1.0)),
        };
        for peer in PEERS {
            self.add(measure, self.find(name, peer), &format!("{peer}, unsynced"), ahead);
        }
    }
}

pub(super) fn table(page: &Page<'_>) -> Table {
    let mut rows = Vec::from_iter(page.series.iter().flat_map(|it| Comparisons::rows(page, it)));
    let all_ours = || page.series.iter().filter(|series| series.label == OURS);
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
