//! What is plotted.

use super::Page;
use super::series::{Measure, Series, mebibytes};
use super::svg::{self, Axis, Bar, Line, Point, ROW};
use crate::humanize::grouped;
use crate::{Distribution, Flow, Interval, Report};

/// Shorter timelines show nothing that the table does not.
const MIN_INTERVALS: usize = 20;

/// A panel for each scenario, with a scale of its own that starts at zero.
pub(super) fn cost<'a>(page: &'a Page<'_>) -> Option<String> {
    const TITLE: &str = "Messages per second of broker CPU (more is better)";
    const PANEL_WIDTH: u32 = 420;
    let panel = |scenario: &'a String| {
        let unlimited = page.in_scenario(scenario).into_iter().filter(|s| s.rate.is_none());
        let bars = Vec::from_iter(unlimited.filter_map(|series| {
            let value = series.median(Measure::PER_CPU_SECOND)?;
            Some(Bar { name: &series.label, colour: page.colour(&series.label), value })
        }));
        (!bars.is_empty()).then(|| (caption(scenario), bars))
    };
    let panels = Vec::from_iter(page.scenarios.iter().filter_map(panel));
    let height = ROW * (2 + panels.iter().map(|(_, bars)| bars.len()).max()? as u32);
    let rows = panels.len().div_ceil(2);
    Some(svg::render(TITLE, (2 * PANEL_WIDTH, 2 * ROW + rows as u32 * height), |area| {
        let areas = svg::heading(area, TITLE)?.split_evenly((rows, 2));
        areas.iter().zip(&panels).try_for_each(|(area, (caption, bars))| {
            svg::bars(&svg::heading(area, caption)?, bars, grouped)
        })
    }))
}

/// The scenarios of `compare`, for a reader who sees only the plot.
fn caption(scenario: &str) -> &str {
    match scenario {
        "single" => "Single sends",
        "synced" => "Single sends, synced to disk",
        "batch" => "Batches of 100",
        "batch-synced" => "Batches of 100, synced to disk",
        "connections-256" => "256 connections",
        "connections-256-synced" => "256 connections, synced to disk",
        "connections-2000" => "2,000 connections",
        "connections-2000-synced" => "2,000 connections, synced to disk",
        "stock" => "The Java producer",
        "stock-consumer" => "The Java producer and push consumer",
        "pop" => "Popping a backlog, with acknowledgements",
        "transactions" => "Transactions",
        "backlog-tls" => "Reading a backlog over TLS",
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
    const MIB: f64 = (1 << 20) as f64;
    let memory = |at: &Interval| Some(at.broker_anonymous_bytes? as f64 / MIB);
    let sizes = Axis::FromZero(|mib| mebibytes(mib * MIB));
    let plots = [
        percentiles(page, &all, "Send latency by percentile", |run| run.sent.as_ref()),
        percentiles(page, &all, "End-to-end latency by percentile", |run| run.consumed.as_ref()),
        against_throughput(page, &all, name, measure),
        over_time(page, &all, "Send p99 over time", |at| at.sent.p99_micros, Axis::Micros),
        over_time(page, &all, "Anonymous memory over time", memory, sizes),
    ];
    plots.into_iter().flatten().collect()
}

/// One chart as an SVG, or `None` if there is no line.
fn plot(title: &str, lines: &[Line], axes: (Axis, Axis)) -> Option<String> {
    let size = svg::chart_size(lines.len());
    (!lines.is_empty()).then(|| svg::render(title, size, |it| svg::chart(it, title, lines, axes)))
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

/// Latency by percentile, over all repetitions together.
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
    plot(title, &lines, (Axis::Nines, Axis::Micros))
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
    let axes = (Axis::FromZero(grouped), Axis::Micros);
    plot(&format!("{name} against messages per second"), &lines, axes)
}

/// One value for each interval of the first repetition.
fn over_time(
    page: &Page<'_>,
    all: &[&Series<'_>],
    title: &str,
    metric: fn(&Interval) -> Option<f64>,
    y: Axis,
) -> Option<String> {
    let mut lines = lines(page, all, |series| {
        let intervals = series.runs[0].timeline.iter();
        intervals.filter_map(|at| Some((at.start_seconds, metric(at)?))).collect()
    });
    lines.retain(|line| line.points.len() >= MIN_INTERVALS);
    plot(title, &lines, (Axis::FromZero(|seconds| format!("{seconds:.0} s")), y))
}
