//! What each of several settings gives in throughput, for its latency and its data at risk.

use serde::Serialize;

use super::svg::{self, Axis, Line};
use crate::report::grouped;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct CurvePoint {
    pub messages_per_second: f64,
    pub p99_9_micros: f64,
    pub bytes_at_risk: u64,
}

pub struct Curve {
    pub name: String,
    pub points: Vec<CurvePoint>,
}

/// One SVG, with two charts side by side.
pub fn plot_trade_offs(curves: &[Curve]) -> String {
    let all = || curves.iter().flat_map(|curve| &curve.points);
    let rates = Axis::from_zero(all().map(|point| point.messages_per_second), grouped);
    let chart = |title: &str, height: &dyn Fn(&CurvePoint) -> f64, axis: Axis| {
        let line = |(index, curve): (usize, &Curve)| {
            let mut points =
                Vec::from_iter(curve.points.iter().map(|it| (it.messages_per_second, height(it))));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Line { name: curve.name.clone(), colour: svg::colour(index), points }
        };
        svg::chart(title, &Vec::from_iter(curves.iter().enumerate().map(line)), &rates, &axis)
    };
    let (micros, megabytes) =
        (|it: &CurvePoint| it.p99_9_micros, |it: &CurvePoint| it.bytes_at_risk as f64 / 1e6);
    let latency = chart(
        "End-to-end p99.9, by messages a second",
        &micros,
        Axis::of_micros(all().map(micros)),
    );
    let sizes = Axis::from_zero(all().map(megabytes), |size| {
        format!("{} MB", (size * 10.0).round() / 10.0)
    });
    let risk = chart("Acknowledged and not yet synced, by messages a second", &megabytes, sizes);
    let (width, height) = svg::chart_size(curves.len());
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{}\" height=\"{height}\">{latency}\
         <g transform=\"translate({width})\">{risk}</g></svg>\n",
        2.0 * width
    )
}
