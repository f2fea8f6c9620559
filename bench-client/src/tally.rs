//! Counts and latency histograms: one set for each connection, merged at the end.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::check::{Faults, ReceiptTable};
use crate::clock::Nanos;
use crate::histogram::Recorder;
use crate::timeline::Meter;

/// What the sends, or the answers to pulls, carried over the whole run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub requests: u64,
    pub messages: u64,
    /// Bytes on the wire, headers included.
    pub bytes: u64,
}

impl Traffic {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests.saturating_add(other.requests),
            messages: self.messages.saturating_add(other.messages),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    pub(crate) fn count_request(&mut self, messages: u64, bytes: usize) {
        *self = self.plus(Self { requests: 1, messages, bytes: bytes as u64 });
    }

    pub fn messages_per_request(self) -> Option<f64> {
        (self.requests > 0).then(|| self.messages as f64 / self.requests as f64)
    }

    pub fn bytes_per_request(self) -> Option<f64> {
        (self.requests > 0).then(|| self.bytes as f64 / self.requests as f64)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// Messages for sends, requests for pulls; over the whole run.
    pub count: u64,
    /// What the broker said the first time.
    pub remark: String,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// Messages acknowledged or delivered within the measured window.
    pub measured: u64,
    /// Messages acknowledged or delivered over the whole phase.
    pub total: u64,
    /// The latency of the messages that were due within the window, whenever they arrived.
    pub latency: Recorder,
    pub refused: BTreeMap<i32, Refusal>,
    pub traffic: Traffic,
    /// The latencies recorded since the last tick.
    unpublished_delays: Vec<Nanos>,
    published_total: u64,
}

impl Tally {
    pub fn count(&mut self, messages: u64, is_measured: bool) {
        self.total += messages;
        self.measured += if is_measured { messages } else { 0 };
    }

    pub fn record(&mut self, delay: Nanos) {
        self.latency.record(delay);
        self.unpublished_delays.push(delay);
    }

    pub fn publish(&mut self, meter: &Meter) {
        meter.messages.fetch_add(self.total - self.published_total, Relaxed);
        self.published_total = self.total;
        let mut recent = meter.recent();
        self.unpublished_delays.drain(..).for_each(|delay| recent.record(delay));
    }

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
        self.traffic = self.traffic.plus(other.traffic);
        self.latency.add(&other.latency);
        for (&code, refusal) in &other.refused {
            self.refuse(code, refusal.count, &refusal.remark);
        }
    }
}

/// The sums over all connections that have finished.
#[derive(Default)]
pub(crate) struct Totals {
    pub sent: Tally,
    pub lateness: Recorder,
    pub unsent: u64,
    pub consumed: Tally,
    pub faults: Faults,
    pub table: ReceiptTable,
    pub producers_finished: usize,
    /// By how many messages the queues grew, where answers do not tell.
    pub stored: Option<u64>,
    /// How long the work took, where `--duration` does not decide that.
    pub took: Option<Duration>,
}
