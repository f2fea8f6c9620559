//! Counts and latency histograms: one set for each connection, merged at the end.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::clock::{Nanos, SECOND};

/// Percentiles in microseconds, accurate to three digits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub p99_99: f64,
    pub max: f64,
}

pub(crate) struct Delays(Histogram<u64>);

impl Default for Delays {
    fn default() -> Self {
        Self(Histogram::new_with_bounds(8, 86_400 * SECOND, 3).expect("the bounds are valid"))
    }
}

impl Delays {
    pub fn record(&mut self, delay: Nanos) {
        self.0.saturating_record(delay);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    pub fn summary(&self) -> Option<Latency> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1000.0;
        (!self.0.is_empty()).then(|| Latency {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p99_9: at(0.999),
            p99_99: at(0.9999),
            max: at(1.0),
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    /// Messages for sends, requests for pulls; over the whole run.
    pub count: u64,
    /// What the broker said the first time.
    pub remark: String,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// Acknowledged or delivered within the measured window.
    pub measured: u64,
    /// The same, over the whole phase.
    pub total: u64,
    /// Of the messages that were due within the window, whenever they arrived.
    pub latency: Delays,
    pub refused: BTreeMap<i32, Refusal>,
}

impl Tally {
    pub fn refuse(&mut self, code: i32, count: u64, remark: &str) {
        // Real codes are below this; the rest share an entry, which bounds the table.
        let code = if (0..4096).contains(&code) { code } else { -1 };
        let first = || Refusal { count: 0, remark: remark.chars().take(200).collect() };
        self.refused.entry(code).or_insert_with(first).count += count;
    }

    pub fn refused_count(&self) -> u64 {
        self.refused.values().map(|refusal| refusal.count).sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.measured += other.measured;
        self.total += other.total;
        self.latency.add(&other.latency);
        for (&code, refusal) in &other.refused {
            self.refuse(code, refusal.count, &refusal.remark);
        }
    }
}
