//! A mirror's metrics, in Prometheus's format.

use std::collections::BTreeMap;

use axum::Router;
use axum::routing::get;
use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};
use ringmq_admin::time::now;

/// How far the copying of one topic is behind.
#[derive(Clone, Copy, Default)]
pub(super) struct Lag {
    pub messages: u64,
    pub millis: i64,
    pub failing_queues: u64,
}

/// Has series for the topics that are being copied, and no others. Cheap to clone.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    copied: IntCounterVec,
    missed: IntCounterVec,
    lag_messages: GaugeVec,
    lag_seconds: GaugeVec,
    failing_queues: GaugeVec,
    discovered_at: Gauge,
    translated_at: Gauge,
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
    let collector = made.expect("its name is valid");
    registry.register(Box::new(collector.clone())).expect("its name is its own");
    collector
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let about = |name: &str, help: &str| Opts::new(format!("ringmq_mirror_{name}"), help);
        let counter =
            |name, help| add(&registry, IntCounterVec::new(about(name, help), &["topic"]));
        let gauge = |name, help| add(&registry, GaugeVec::new(about(name, help), &["topic"]));
        let time = |name, help| add(&registry, Gauge::with_opts(about(name, help)));
        Self {
            copied: counter("copied_total", "Messages that the target has acknowledged"),
            missed: counter("missed_total", "Messages that expired before they were copied"),
            lag_messages: gauge("lag_messages", "Messages that are still to be copied"),
            lag_seconds: gauge("lag_seconds", "How far the slowest queue is behind"),
            failing_queues: gauge("failing_queues", "Queues whose last attempt failed"),
            discovered_at: time("surveyed_timestamp_seconds", "When all brokers last answered"),
            translated_at: time(
                "translated_timestamp_seconds",
                "When all offsets were last walked",
            ),
            registry,
        }
    }
}

impl Metrics {
    /// Serves `/metrics`.
    pub fn router(&self) -> Router {
        let registry = self.registry.clone();
        let page =
            async move || TextEncoder.encode_to_string(&registry.gather()).unwrap_or_default();
        Router::new().route("/metrics", get(page))
    }

    pub(super) fn copied(&self, topic: &str, messages: u64) {
        self.copied.with_label_values(&[topic]).inc_by(messages);
    }

    pub(super) fn missed(&self, topic: &str, messages: u64) {
        self.missed.with_label_values(&[topic]).inc_by(messages);
    }

    pub(super) fn translated(&self) {
        self.translated_at.set(now() as f64 / 1000.0);
    }

    pub(super) fn show(&self, topics: BTreeMap<&str, Lag>, is_whole: bool) {
        for series in self.lag_messages.collect().iter().flat_map(|family| family.get_metric()) {
            let shown = series.get_label().iter().map(|label| label.value());
            for gone in shown.filter(|topic| !topics.contains_key(topic)) {
                for counter in [&self.copied, &self.missed] {
                    counter.remove_label_values(&[gone]).ok();
                }
                for gauge in [&self.lag_messages, &self.lag_seconds, &self.failing_queues] {
                    gauge.remove_label_values(&[gone]).ok();
                }
            }
        }
        for (topic, lag) in topics {
            self.missed(topic, 0);
            self.lag_messages.with_label_values(&[topic]).set(lag.messages as f64);
            self.lag_seconds.with_label_values(&[topic]).set(lag.millis as f64 / 1000.0);
            self.failing_queues.with_label_values(&[topic]).set(lag.failing_queues as f64);
        }
        if is_whole {
            self.discovered_at.set(now() as f64 / 1000.0);
        }
    }
}
