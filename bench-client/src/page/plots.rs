//! What is plotted.

use super::Page;
use super::series::{Measure, Series, mebibytes};
use super::svg::{self, Axis, Canvas, Line, Point};
use crate::report::grouped;
use crate::{Distribution, Flow, Interval, Report};

/// Shorter timelines show nothing that the table does not.
const MIN_INTERVALS: usize = 20;

/// A panel for each scenario, with a scale of its own that starts at zero.
pub(super) fn cost(page: &Page<'_>) -> Option<String> {
    const TITLE: &str = "Messages per second of broker CPU (more is better)";
    const PANEL_WIDTH: f64 = 420.0;
    const ROW: f64 = 20.0;
    let bars_of = |scenario: &String| -> Vec<_> {
        let unlimited = page.in_scenario(scenario).into_iter().filter(|s| s.rate.is_none());
        unlimited.filter_map(|s| Some((s, s.median(Measure::PER_CPU_SECOND)?))).collect()
    };
    let panels: Vec<_> =
        page.scenarios.iter().map(bars_of).filter(|bars| !bars.is_empty()).collect();
    if panels.is_empty() {
        return None;
    }
    let mut canvas = Canvas::default();
    canvas.heading((8.0, 18.0), TITLE);
    let mut top = 48.0;
    for pair in panels.chunks(2) {
        for (left, bars) in [8.0, 8.0 + PANEL_WIDTH].into_iter().zip(pair) {
            canvas.heading((left, top), caption(&bars[0].0.scenario));
            let longest = bars.iter().map(|(_, value)| *value).fold(1.0, f64::max);
            for (row, (series, value)) in (1..).zip(bars) {
                let (y, width) = (top + ROW * f64::from(row), (230.0 * value / longest).max(1.0));
                canvas.text((left + 76.0, y), "end", &series.label);
                canvas.bar((left + 82.0, y - 12.0), (width, 15.0), page.colour(&series.label));
                canvas.text((left + 88.0 + width, y), "start", &grouped(*value));
            }
        }
        top += ROW * pair.iter().map(Vec::len).max().unwrap_or(0) as f64 + 34.0;
    }
    Some(canvas.finish((2.0 * PANEL_WIDTH, top - 22.0), TITLE))
}

/// The scenarios of `compare`, for a reader who sees only the plot.
fn caption(scenario: &str) -> &str {
    match scenario {
        "single" => "Single sends",
        "synced" => "Single sends, synced to disk",
        "batch" => "Batches of 100",
        "small" => "Batches of 100 small messages",
        "backlog" => "Reading a backlog",
        "backlog-large" => "Reading a backlog in large pulls",
        "queues" => "Single sends over many queues",
        other => other,
    }
}

pub(super) fn of_scenario(page: &Page<'_>, scenario: &str) -> Vec<String> {
    let all = page.in_scenario(scenario);
    let (measure, name) = match all.iter().any(|s| s.median(Measure::END_TO_END_P99_9).is_some()) {
        true => (Measure::END_TO_END_P99_9, "End-to-end p99.9"),
        false => (Measure::SEND_P99, "Send p99"),
    };
    let memory = |at: &Interval| Some(at.broker_anonymous_bytes? as f64);
    let plots = [
        percentiles(page, &all, "Send latency by percentile", |run| run.sent.as_ref()),
        percentiles(page, &all, "End-to-end latency by percentile", |run| run.consumed.as_ref()),
        against_throughput(page, &all, name, measure),
        over_time(page, &all, "Send p99 over time", |at| at.sent.p99_micros, latencies),
        over_time(page, &all, "Anonymous memory over time", memory, sizes),
    ];
    plots.into_iter().flatten().collect()
}

fn points(lines: &[Line]) -> impl Iterator<Item = Point> {
    lines.iter().flat_map(|line| line.points.iter().copied())
}

fn latencies(lines: &[Line]) -> Axis {
    Axis::of_micros(points(lines).map(|(_, y)| y))
}

fn sizes(lines: &[Line]) -> Axis {
    const MIB: f64 = (1 << 20) as f64;
    let mut axis = Axis::from_zero(points(lines).map(|(_, y)| y / MIB), |y| mebibytes(y * MIB));
    axis.ticks.iter_mut().for_each(|(at, _)| *at *= MIB);
    axis
}

/// A line for each series that has points. Several rates of one broker each get a colour.
fn lines(
    page: &Page<'_>,
    all: &[&Series<'_>],
    points: impl Fn(&Series<'_>) -> Vec<Point>,
) -> Vec<Line> {
    let rates_differ = all.iter().any(|series| series.rate != all[0].rate);
    let line = |(index, series): (usize, &&Series<'_>)| {
        let (name, colour) = match series.rate {
            _ if !rates_differ => (series.label.clone(), page.colour(&series.label)),
            Some(rate) => {
                (format!("{} at {}/s", series.label, grouped(rate as f64)), svg::colour(index))
            }
            None => (series.label.clone(), svg::colour(index)),
        };
        Line { name, colour, points: points(series) }
    };
    all.iter().enumerate().map(line).filter(|line| !line.points.is_empty()).collect()
}

/// Of all repetitions together. The x axis counts nines: 2 is 99%.
fn percentiles(
    page: &Page<'_>,
    all: &[&Series<'_>],
    title: &str,
    flow: fn(&Report) -> Option<&Flow>,
) -> Option<String> {
    let lines = lines(page, all, |series| {
        let flows = series.runs.iter().filter_map(|run| flow(run));
        let delays = Distribution::sum(flows.map(|flow| &flow.histogram));
        let known = (delays.0.len() as f64).log10();
        let nines = (1..=100).map(|step| f64::from(step) / 20.0).filter(|&nines| nines <= known);
        nines.filter_map(|n| Some((n, delays.micros_at(1.0 - 10f64.powf(-n))?))).collect()
    });
    let names = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%"];
    let ticks = (0..).map(f64::from).zip(names.map(String::from)).collect();
    let x = Axis { ticks, logarithmic: false };
    (!lines.is_empty()).then(|| svg::chart(title, &lines, &x, &latencies(&lines)))
}

fn against_throughput(
    page: &Page<'_>,
    all: &[&Series<'_>],
    name: &str,
    latency: Measure,
) -> Option<String> {
    let line = |label: &String| {
        let own = all.iter().filter(|series| series.label == *label);
        let mut points: Vec<_> =
            own.filter_map(|s| s.median(Measure::RATE).zip(s.median(latency))).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Line { name: label.clone(), colour: page.colour(label), points }
    };
    let lines: Vec<_> = page.labels.iter().map(line).filter(|l| !l.points.is_empty()).collect();
    let x = Axis::from_zero(points(&lines).map(|(x, _)| x), grouped);
    let title = format!("{name} against messages per second");
    (!lines.is_empty()).then(|| svg::chart(&title, &lines, &x, &latencies(&lines)))
}

/// Of the first repetition.
fn over_time(
    page: &Page<'_>,
    all: &[&Series<'_>],
    title: &str,
    figure: fn(&Interval) -> Option<f64>,
    y: fn(&[Line]) -> Axis,
) -> Option<String> {
    let mut lines = lines(page, all, |series| {
        series.runs[0]
            .timeline
            .iter()
            .filter_map(|at| Some((at.start_seconds, figure(at)?)))
            .collect()
    });
    lines.retain(|line| line.points.len() >= MIN_INTERVALS);
    let x = Axis::from_zero(points(&lines).map(|(x, _)| x), |seconds| format!("{seconds:.0} s"));
    (!lines.is_empty()).then(|| svg::chart(title, &lines, &x, &y(&lines)))
}
