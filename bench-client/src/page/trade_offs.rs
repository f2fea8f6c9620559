//! What each of several settings gives in throughput, for its latency and its data at risk.

use serde::Serialize;

use super::svg::{self, Axis, Line};
use crate::humanize::grouped;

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
    let lines = |y: fn(&CurvePoint) -> f64| {
        let line = |(index, curve): (usize, &Curve)| {
            let mut points =
                Vec::from_iter(curve.points.iter().map(|it| (it.messages_per_second, y(it))));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Line { name: curve.name.clone(), colour: svg::colour(index), points }
        };
        Vec::from_iter(curves.iter().enumerate().map(line))
    };
    let (latency, at_risk) =
        (lines(|it| it.p99_9_micros), lines(|it| it.bytes_at_risk as f64 / 1e6));
    let rates = Axis::FromZero(grouped);
    let sizes = Axis::FromZero(|size| format!("{} MB", (size * 10.0).round() / 10.0));
    let (width, height) = svg::chart_size(curves.len());
    svg::render("Latency and data at risk, by messages a second", (2 * width, height), |area| {
        let (left, right) = area.split_horizontally(width);
        let title = "End-to-end p99.9, by messages a second";
        svg::chart(&left, title, &latency, (rates, Axis::Micros))?;
        let title = "Acknowledged and not yet synced, by messages a second";
        svg::chart(&right, title, &at_risk, (rates, sizes))
    })
}
