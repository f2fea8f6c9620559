//! Collecting metrics for Prometheus's text format, each with the labels of this broker.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use ringmq_cluster::stats::Histogram;

use super::names::Name;

pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

pub(super) struct Page {
    common: Vec<LabelPair>,
    families: BTreeMap<&'static str, MetricFamily>,
}

fn pair(&(name, value): &(&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}

impl Page {
    pub(super) fn new(common: Labels<'_>) -> Self {
        Self { common: common.iter().map(pair).collect(), families: BTreeMap::new() }
    }

    /// A counter if its name ends in `_total`, and otherwise a gauge.
    pub(super) fn add(&mut self, name: Name, labels: Labels<'_>, value: f64) {
        let mut metric = Metric::default();
        if name.0.ends_with("_total") {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            self.push(name, MetricType::COUNTER, labels, metric);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            self.push(name, MetricType::GAUGE, labels, metric);
        }
    }

    /// Adds a histogram. `scale` of its own units make one of the metric's.
    pub(super) fn histogram(&mut self, name: Name, own: &Histogram, scale: f64) {
        let (mut histogram, mut below) = (proto::Histogram::default(), 0);
        let bucket = |(&bound, count): (&u64, &u64)| {
            let mut bucket = proto::Bucket::default();
            below += count;
            bucket.set_cumulative_count(below);
            bucket.set_upper_bound(bound as f64 / scale);
            bucket
        };
        histogram.set_bucket(own.bounds.iter().zip(&own.counts).map(bucket).collect());
        histogram.set_sample_count(own.counts.iter().sum());
        histogram.set_sample_sum(own.sum as f64 / scale);
        let mut metric = Metric::default();
        metric.set_histogram(histogram);
        self.push(name, MetricType::HISTOGRAM, &[], metric);
    }

    fn push(&mut self, (name, help): Name, kind: MetricType, labels: Labels, mut metric: Metric) {
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        metric.set_label(self.common.iter().cloned().chain(labels.iter().map(pair)).collect());
        family.mut_metric().push(metric);
    }

    pub(super) fn into_text(self) -> String {
        let families = Vec::from_iter(self.families.into_values());
        TextEncoder::new().encode_to_string(&families).expect("each has a name and a metric")
    }
}
