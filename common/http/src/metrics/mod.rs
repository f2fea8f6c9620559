//! `/metrics`. A name that begins with `rocketmq_` means what it does in RocketMQ 5.

mod page;
mod quotas;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use page::Page;
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_cluster::stats::{Backlog, BrokerStats, Totals};
use ringmq_config::BrokerConfig;
use ringmq_records::name;

use crate::host::Silence;
use crate::{Host, Question, Scan};

/// No topic or group can have this name.
const OTHER: &str = "(other)";

/// Those that are simply one of the broker's counters.
#[rustfmt::skip]
const COUNTERS: [(&str, &str, &str); 16] = [
    ("topics", "rocketmq_topic_number", "Topics, with the internal ones"),
    ("consumerGroups", "rocketmq_consumer_group_number", "Consumer groups, with the internal ones"),
    ("producers", "rocketmq_producer_connections", "Producers that have sent a heartbeat"),
    ("connections", "ringmq_connections", "Open connections of clients"),
    ("threadsOnEpoll", "ringmq_threads_on_epoll", "Data threads that have no io_uring"),
    ("heldDelivered", "ringmq_held_delivered_total", "Timers, retries and committed transactions that have joined their queues"),
    ("heldDamaged", "ringmq_held_damaged_total", "Timers, retries and transactions that could not be read back"),
    ("transactionsGivenUp", "ringmq_transactions_given_up_total", "Transactions that no producer decided"),
    ("deletedUnread", "ringmq_deleted_unread_total", "Messages that retention took before a group had read them"),
    ("duplicatesSuppressed", "ringmq_duplicates_suppressed_total", "Repeated messages that were not stored again"),
    ("backpressureStalls", "ringmq_backpressure_stalls_total", "Times that a connection was left unread for lack of memory"),
    ("connectionsRefused", "ringmq_connections_refused_total", "Connections closed at the limit"),
    ("malformedFrames", "ringmq_malformed_frames_total", "Connections closed for a bad frame"),
    ("coldReads", "ringmq_cold_reads_total", "Reads that had to wait for the disk"),
    ("pullSendfileBytes", "ringmq_sendfile_bytes_total", "Bytes delivered by sendfile"),
    ("hopsBetweenThreads", "ringmq_thread_hops_total", "Requests and answers passed between data threads"),
];

pub(crate) async fn scrape(State(host): State<Host>) -> Response {
    let scan = match host.ask(Question::Scan).await {
        Err(Silence::TooSlow) => {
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
    page.add(
        ("ringmq_build_info", "Always 1, with the version"),
        &[("version", env!("CARGO_PKG_VERSION"))],
        1.0,
    );
    page.add(
        ("rocketmq_broker_permission", "brokerPermission: 4 to read and 2 to write"),
        &[],
        config.broker_permission.into(),
    );
    replicas(&mut page, report, scan.is_some_and(|scan| scan.vitals.refusal.is_none()));
    if let Some(scan) = scan {
        for (counter, name, help) in COUNTERS {
            page.add((name, help), &[], scan.counters[counter] as f64);
        }
        for &(cause, count) in &scan.refusals {
            page.add(
                ("ringmq_refusals_total", "Sends, pulls, pops and commits that were refused"),
                &[("cause", cause)],
                count as f64,
            );
        }
        page.add(
            ("rocketmq_send_to_dlq_messages_total", "Messages that have become dead letters"),
            &[],
            scan.dead_letters as f64,
        );
        page.histogram(
            (
                "ringmq_send_latency_seconds",
                "From reading a send until its answer, with any wait for the disk and the replicas",
            ),
            &scan.send_micros,
            1e6,
        );
        page.histogram(
            ("ringmq_sync_latency_seconds", "Syncs, and writes that include one"),
            &scan.sync_micros,
            1e6,
        );
        page.histogram(("ringmq_commit_size_bytes", "Group commits"), &scan.commit_bytes, 1.0);
        vitals(&mut page, &scan.vitals);
        traffic(&mut page, scan);
        quotas::add(&mut page, &scan.usage, config.metrics_max_series);
        groups(&mut page, scan, config.metrics_max_series, report.is_leading);
    }
    page.into_text()
}

fn replicas(page: &mut Page, report: &ReplicaReport, has_room: bool) {
    let takes_sends = report.is_leading && report.write_refusal().is_none() && has_room;
    page.add(("ringmq_master", "1 on a master"), &[], report.is_leading.into());
    page.add(
        ("ringmq_takes_sends", "1 on a master that stores what it is sent"),
        &[],
        takes_sends.into(),
    );
    page.add(
        ("ringmq_epoch", "Rises with each election, and each start of a master"),
        &[],
        report.epoch.into(),
    );
    page.add(
        ("ringmq_disk_hung", "1 while a disk of the store completes no writes"),
        &[],
        report.hung_disk.is_some().into(),
    );
    page.add(
        (
            "ringmq_controller_missing",
            "1 in controller mode while no controller that has a majority is heard",
        ),
        &[],
        (report.has_controller == Some(false)).into(),
    );
    for replica in &report.replicas {
        let labels = [("replica", &*replica.address)];
        let is_in_sync = replica.is_linked && replica.is_in_sync;
        page.add(
            ("ringmq_replica_in_sync", "1 for a slave of this master that is linked and in sync"),
            &labels,
            is_in_sync.into(),
        );
        if let Some(bytes) = replica.lag_bytes {
            page.add(
                ("ringmq_replica_lag_bytes", "How far a linked slave is behind this master"),
                &labels,
                bytes as f64,
            );
        }
    }
}

fn vitals(page: &mut Page, vitals: &BrokerStats) {
    page.add(
        ("ringmq_damaged_ranges", "Damaged parts of the store at which readers stop"),
        &[],
        vitals.damage.len() as f64,
    );
    let kept = vitals.oldest_millis.map_or(0, |oldest| (vitals.unix_millis - oldest).max(0) as u64);
    for (about, value) in [
        (("rocketmq_storage_size_bytes", "The store on disk"), vitals.store_bytes),
        (
            ("rocketmq_storage_flush_behind_bytes", "Written and not yet synced"),
            vitals.unsynced_bytes,
        ),
        (
            ("rocketmq_storage_message_reserve_time_milliseconds", "The age of the oldest message"),
            kept,
        ),
        (
            ("rocketmq_timing_messages", "Timers, delays and retries that are not due yet"),
            vitals.timers,
        ),
        (
            (
                "rocketmq_timer_dequeue_latency_milliseconds",
                "How long the earliest of those has been due",
            ),
            vitals.timers_late_millis,
        ),
        (("rocketmq_half_messages", "Open transactions"), vitals.open_transactions),
    ] {
        page.add(about, &[], value as f64);
    }
    for disk in &vitals.disks {
        let labels = [("path", &*disk.path)];
        page.add(
            ("ringmq_disk_used_bytes", "Of a file system that holds some of the store"),
            &labels,
            disk.used_bytes as f64,
        );
        page.add(
            ("ringmq_disk_free_bytes", "What the broker can still use of it"),
            &labels,
            disk.free_bytes as f64,
        );
    }
    for (index, thread) in vitals.threads.iter().enumerate() {
        let labels = [("thread", &*index.to_string()), ("cpu", &*thread.cpu.to_string())];
        page.add(
            ("ringmq_thread_busy_seconds_total", "The CPU time of a data thread"),
            &labels,
            thread.busy_seconds,
        );
    }
}

/// As in RocketMQ, a retry topic is marked.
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
        page.add(
            ("rocketmq_messages_in_total", "Messages stored"),
            &[("topic", topic)],
            totals.messages as f64,
        );
        page.add(
            ("rocketmq_throughput_in_total", "Their bytes, as stored"),
            &[("topic", topic)],
            totals.bytes as f64,
        );
    }
    let delivered =
        scan.delivered.iter().map(|(group, topic, totals)| (of_group(group, topic), *totals));
    for (labels, totals) in
        delivered.chain(is_used(&others_out).then_some((of_group(OTHER, OTHER), others_out)))
    {
        page.add(
            ("rocketmq_messages_out_total", "Messages delivered"),
            &labels,
            totals.messages as f64,
        );
        page.add(("rocketmq_throughput_out_total", "Their bytes"), &labels, totals.bytes as f64);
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
        page.add(
            ("rocketmq_consumer_connections", "A group's members"),
            &[("consumer_group", group)],
            count as f64,
        );
    }
    let conflicts = scan.groups.iter().filter(|group| group.conflict.is_some()).count();
    page.add(
        (
            "ringmq_group_conflicts",
            "Groups whose members differ in their subscriptions, or share an id",
        ),
        &[],
        conflicts as f64,
    );
    if !is_master {
        return;
    }
    for (group, count) in counts(|group| group.dead_letters) {
        page.add(
            ("ringmq_dead_letters", "A group's dead letters that have not been resent"),
            &[("consumer_group", group)],
            count as f64,
        );
    }
    let mut backlogs = Vec::<((&str, &str), Backlog)>::new();
    for group in &scan.groups {
        let own = group
            .topics
            .iter()
            .filter_map(|(topic, it)| Some(((&*group.config.name, &**topic), it.backlog?)));
        backlogs.extend(own);
    }
    for ((group, topic), lag) in
        bounded(backlogs, most, |lag| (lag.millis / 1000, lag.messages), (OTHER, OTHER))
    {
        for (about, value) in [
            (
                ("rocketmq_consumer_lag_messages", "Messages that a group has not consumed"),
                lag.messages as f64,
            ),
            (
                (
                    "rocketmq_consumer_inflight_messages",
                    "Of those: delivered, and not yet committed",
                ),
                lag.in_flight as f64,
            ),
            (
                ("rocketmq_consumer_ready_messages", "The others"),
                (lag.messages - lag.in_flight) as f64,
            ),
            (
                ("rocketmq_consumer_lag_latency_milliseconds", "The age of the oldest of them"),
                lag.millis as f64,
            ),
            (
                (
                    "ringmq_consumer_stalled_seconds",
                    "The longest that a queue has had some of them, and no progress",
                ),
                lag.stalled_millis as f64 / 1e3,
            ),
        ] {
            page.add(about, &of_group(group, topic), value);
        }
    }
}
