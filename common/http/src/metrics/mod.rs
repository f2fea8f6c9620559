//! `/metrics`, in Prometheus's text format.

#[rustfmt::skip]
mod names;
mod page;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use names::*;
use page::Page;
use ringmq_cluster::quota::Usage;
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_cluster::stats::{ArchiveStats, Backlog, BrokerStats, Totals};
use ringmq_config::BrokerConfig;
use ringmq_records::name;

use crate::host::NoAnswer;
use crate::{Host, Question, Scan};

/// No topic or group can have this name.
const OTHER: &str = "(other)";

pub(crate) async fn scrape(State(host): State<Host>) -> Response {
    let scan = match host.ask(Question::Scan).await {
        Err(NoAnswer::TooSlow) => {
            return (StatusCode::SERVICE_UNAVAILABLE, "the broker has not answered in time\n")
                .into_response();
        }
        scan => scan.ok(),
    };
    let report = host.report.borrow().clone();
    let text = render(&host.config.load(), &report, scan.as_ref());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

/// There is no scan between two roles, and may be none while a disk hangs.
fn render(config: &BrokerConfig, report: &ReplicaReport, scan: Option<&Scan>) -> String {
    let mut page = Page::new(&[
        ("cluster", &config.broker_cluster_name),
        ("node_type", "broker"),
        ("node_id", &config.broker_name),
    ]);
    page.add(BUILD_INFO, &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    page.add(BROKER_PERMISSION, &[], config.broker_permission.into());
    replicas(&mut page, report, scan.is_some_and(|scan| scan.stats.refusal.is_none()));
    if let Some(scan) = scan {
        for (counter, name, help) in COUNTERS {
            page.add((name, help), &[], scan.counters[counter] as f64);
        }
        for &(cause, count) in &scan.refusals {
            page.add(REFUSALS, &[("cause", cause)], count as f64);
        }
        page.add(SEND_TO_DLQ_MESSAGES, &[], scan.dead_letters as f64);
        page.histogram(SEND_LATENCY_SECONDS, &scan.send_micros, 1e6);
        page.histogram(SYNC_LATENCY_SECONDS, &scan.sync_micros, 1e6);
        page.histogram(COMMIT_SIZE_BYTES, &scan.commit_bytes, 1.0);
        store_and_threads(&mut page, &scan.stats);
        archive(&mut page, scan.stats.archive.as_ref().unwrap_or(&ArchiveStats::default()));
        traffic(&mut page, scan);
        quotas(&mut page, &scan.usage, config.metrics_max_series);
        groups(&mut page, scan, config.metrics_max_series, report.is_leading);
    }
    page.into_text()
}

fn replicas(page: &mut Page, report: &ReplicaReport, has_room: bool) {
    let takes_sends = report.is_leading && report.write_refusal().is_none() && has_room;
    page.add(MASTER, &[], report.is_leading.into());
    page.add(TAKES_SENDS, &[], takes_sends.into());
    page.add(EPOCH, &[], report.epoch.into());
    page.add(DISK_HUNG, &[], report.hung_disk.is_some().into());
    page.add(CONTROLLER_MISSING, &[], (report.has_controller == Some(false)).into());
    for replica in &report.replicas {
        let labels = [("replica", &*replica.address)];
        let is_in_sync = replica.is_linked && replica.is_in_sync;
        page.add(REPLICA_IN_SYNC, &labels, is_in_sync.into());
        if let Some(bytes) = replica.lag_bytes {
            page.add(REPLICA_LAG_BYTES, &labels, bytes as f64);
        }
    }
}

fn store_and_threads(page: &mut Page, stats: &BrokerStats) {
    page.add(DAMAGED_RANGES, &[], stats.damage.len() as f64);
    let kept = stats.oldest_millis.map_or(0, |oldest| (stats.unix_millis - oldest).max(0) as u64);
    page.add(STORAGE_SIZE_BYTES, &[], stats.store_bytes as f64);
    page.add(STORAGE_FLUSH_BEHIND_BYTES, &[], stats.unsynced_bytes as f64);
    page.add(STORAGE_MESSAGE_RESERVE_TIME_MILLIS, &[], kept as f64);
    page.add(TIMING_MESSAGES, &[], stats.timers as f64);
    page.add(TIMER_DEQUEUE_LATENCY_MILLIS, &[], stats.timers_late_millis as f64);
    page.add(HALF_MESSAGES, &[], stats.open_transactions as f64);
    page.add(KAFKA_PRODUCERS, &[], stats.kafka.producers as f64);
    page.add(KAFKA_OPEN_TRANSACTIONS, &[], stats.kafka.open_transactions as f64);
    page.add(KAFKA_ABORTED_TRANSACTIONS, &[], stats.kafka.aborted_transactions as f64);
    for disk in &stats.disks {
        let labels = [("path", &*disk.path)];
        page.add(DISK_USED_BYTES, &labels, disk.used_bytes as f64);
        page.add(DISK_FREE_BYTES, &labels, disk.free_bytes as f64);
    }
    for (index, thread) in stats.threads.iter().enumerate() {
        let labels = [("thread", &*index.to_string()), ("cpu", &*thread.cpu.to_string())];
        page.add(THREAD_BUSY_SECONDS, &labels, thread.busy_seconds);
    }
}

fn archive(page: &mut Page, stats: &ArchiveStats) {
    page.add(ARCHIVE_SIZE_BYTES, &[], stats.bytes as f64);
    page.add(ARCHIVE_PENDING_BYTES, &[], stats.pending_bytes as f64);
    page.add(ARCHIVE_COMPACTED_BYTES, &[], stats.compacted_bytes as f64);
    page.add(ARCHIVE_READ_BYTES, &[], stats.read_bytes as f64);
    page.add(ARCHIVE_FAILING, &[], stats.error.is_some().into());
}

/// The labels for a group's use of a topic. As in RocketMQ, a retry topic is marked.
fn of_group<'a>(group: &'a str, topic: &'a str) -> [(&'a str, &'a str); 3] {
    [
        ("consumer_group", group),
        ("topic", topic),
        ("is_retry", if name::is_retry_topic(topic) { "true" } else { "false" }),
    ]
}

fn traffic(page: &mut Page, scan: &Scan) {
    let [others_in, others_out] = scan.unlabelled;
    let is_used = |totals: &Totals| totals.requests > 0;
    let received = scan.received.iter().map(|(topic, totals)| (&**topic, *totals));
    for (topic, totals) in received.chain(is_used(&others_in).then_some((OTHER, others_in))) {
        page.add(MESSAGES_IN, &[("topic", topic)], totals.messages as f64);
        page.add(THROUGHPUT_IN, &[("topic", topic)], totals.bytes as f64);
    }
    let delivered =
        scan.delivered.iter().map(|(group, topic, totals)| (of_group(group, topic), *totals));
    for (labels, totals) in
        delivered.chain(is_used(&others_out).then_some((of_group(OTHER, OTHER), others_out)))
    {
        page.add(MESSAGES_OUT, &labels, totals.messages as f64);
        page.add(THROUGHPUT_OUT, &labels, totals.bytes as f64);
    }
}

/// Usage against quotas, for the first `most` tenants, topics and groups, in that order.
fn quotas(page: &mut Page, all: &[Usage], most: usize) {
    for usage in all.iter().take(most) {
        let labels = [("kind", usage.entity.kind.name()), ("name", &*usage.entity.name)];
        for (metric, amounts) in [(QUOTA_LIMIT, &usage.limits), (QUOTA_USED, &usage.used)] {
            for (measure, &amount) in amounts {
                page.add(metric, &[labels[0], labels[1], ("quota", measure.name())], amount as f64);
            }
        }
        page.add(QUOTA_SLOWED, &labels, usage.slowed as f64);
        page.add(QUOTA_REFUSED, &labels, usage.refused as f64);
    }
}

/// The `most` rows with the highest rank, and then all the others as one.
fn bounded<K, V: Copy + Default + std::ops::AddAssign, R: Ord>(
    mut rows: Vec<(K, V)>,
    most: usize,
    rank: fn(&V) -> R,
    other: K,
) -> Vec<(K, V)> {
    if rows.len() > most {
        rows.sort_by_key(|(_, value)| std::cmp::Reverse(rank(value)));
        let mut rest = V::default();
        rows.drain(most..).for_each(|(_, value)| rest += value);
        rows.push((other, rest));
    }
    rows
}

/// Only a master has backlogs, or a sum over brokers would count each once for every replica.
fn groups(page: &mut Page, scan: &Scan, most: usize, is_master: bool) {
    let counts = |count: fn(&ringmq_cluster::stats::GroupStats) -> u64| {
        let all = scan.groups.iter().map(|group| (&*group.config.name, count(group)));
        bounded(all.filter(|(_, count)| *count > 0).collect(), most, |count| *count, OTHER)
    };
    for (group, count) in counts(|group| group.members as u64) {
        page.add(CONSUMER_CONNECTIONS, &[("consumer_group", group)], count as f64);
    }
    let conflicts = scan.groups.iter().filter(|group| group.conflict.is_some()).count();
    page.add(GROUP_CONFLICTS, &[], conflicts as f64);
    if !is_master {
        return;
    }
    for (group, count) in counts(|group| group.dead_letters) {
        page.add(DEAD_LETTERS, &[("consumer_group", group)], count as f64);
    }
    let mut backlogs = Vec::<((&str, &str), Backlog)>::new();
    for group in &scan.groups {
        for (topic, reading) in &group.topics {
            backlogs.extend(reading.backlog.map(|it| ((&*group.config.name, &**topic), it)));
        }
    }
    for ((group, topic), lag) in
        bounded(backlogs, most, |lag| (lag.millis / 1000, lag.messages), (OTHER, OTHER))
    {
        let labels = of_group(group, topic);
        page.add(CONSUMER_LAG_MESSAGES, &labels, lag.messages as f64);
        page.add(CONSUMER_INFLIGHT_MESSAGES, &labels, lag.in_flight as f64);
        page.add(CONSUMER_READY_MESSAGES, &labels, (lag.messages - lag.in_flight) as f64);
        page.add(CONSUMER_LAG_LATENCY_MILLIS, &labels, lag.millis as f64);
        page.add(CONSUMER_STALLED_SECONDS, &labels, lag.stalled_millis as f64 / 1e3);
    }
}
