//! The numbers that RocketMQ's tools, dashboard and exporter cannot do without, in their forms.

use std::collections::BTreeMap;

use ringmq_cluster::stats::{BrokerStats, DiskUse, Histogram};
use ringmq_control::Control;
use ringmq_control::metering::Snapshot;
use ringmq_engine::LogCommand;
use ringmq_remoting::Command;
use serde_json::json;

use super::{Answer, json};

/// RocketMQ's queues, locks and buffers, of which ringmq has none.
const ABSENT: &str = "sendThreadPoolQueueSize sendThreadPoolQueueCapacity \
    sendThreadPoolQueueHeadWaitTimeMills pullThreadPoolQueueSize pullThreadPoolQueueCapacity \
    pullThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueSize queryThreadPoolQueueCapacity \
    queryThreadPoolQueueHeadWaitTimeMills ackThreadPoolQueueSize ackThreadPoolQueueHeadWaitTimeMills \
    pageCacheLockTimeMills dispatchBehindBytes dispatchMaxBuffer remainTransientStoreBufferNumbs \
    startAcceptSendRequestTimeStamp timerOffsetBehind";
/// RocketMQ's classes of latency, each with its upper bound in milliseconds. It counts whole ones.
const LATENCY_CLASSES: [(&str, u64); 13] = [
    ("<=0ms", 1),
    ("0~10ms", 10),
    ("10~50ms", 50),
    ("50~100ms", 100),
    ("100~200ms", 200),
    ("200~500ms", 500),
    ("500ms~1s", 1000),
    ("1~2s", 2000),
    ("2~3s", 3000),
    ("3~4s", 4000),
    ("4~5s", 5000),
    ("5~10s", 10_000),
    ("10s~", u64::MAX),
];

fn distribution(sends: &Histogram) -> String {
    let mut buckets = sends.bounds.iter().chain([&u64::MAX]).zip(&sends.counts).peekable();
    let class = |(name, millis): (&str, u64)| {
        let own = std::iter::from_fn(|| buckets.next_if(|it| *it.0 <= millis.saturating_mul(1000)));
        format!("[{name}]:{} ", own.map(|(_, count)| count).sum::<u64>().min(i32::MAX as u64))
    };
    LATENCY_CLASSES.into_iter().map(class).collect()
}

fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

/// Where the logs begin and end, each summed over them all.
async fn log_bounds(control: &Control) -> (u64, u64) {
    let (mut starts, mut ends) = (0, 0);
    for &log in &control.shared.message_logs {
        if let Ok(history) = control.shared.ask(log, LogCommand::EpochHistory).await {
            (starts, ends) = (starts + history.start.0, ends + history.end.0);
        }
    }
    (starts, ends)
}

pub(super) async fn table(
    control: &Control,
    stats: &BrokerStats,
    counts: &BTreeMap<&str, u64>,
) -> BTreeMap<String, String> {
    let ((start, end), history) = (log_bounds(control).await, control.metering.history());
    let rates = |count: fn(&Snapshot) -> u64| {
        let rate = |(now, then): (&Snapshot, &Snapshot)| {
            format!("{:?}", (count(now) - count(then)) as f64 / now.seconds_since(then))
        };
        [10, 60, 600].map(|seconds| rate(history.span(seconds))).join(" ")
    };
    let (now, minute_ago) = history.span(60);
    let sends = now.sends.since(&minute_ago.sends);
    let millis = |sends: &Histogram, share| sends.quantile(share).unwrap_or(0.0) / 1000.0;
    let [[put_yesterday, got_yesterday], [put_today, got_today]] = history.midnights;
    let (messages, bytes) = (counts["msgPutTotalTodayNow"], counts["putMessageSizeTotal"]);
    let up = (stats.unix_millis - stats.started_millis) / 1000;
    let (days, hours, minutes) = (up / 86_400, up / 3600 % 24, up / 60 % 60);
    let sum = |part: fn(&DiskUse) -> u64| gibibytes(stats.disks.iter().map(part).sum());
    let (total, free) = (sum(|it| it.used_bytes + it.free_bytes), sum(|it| it.free_bytes));
    let fullest = stats.disks.iter().map(DiskUse::used_share).fold(0.0, f64::max);
    let entries = [
        ("brokerVersionDesc", "V5_3_3".into()),
        ("brokerActive", control.shared.report.borrow().is_leading.to_string()),
        (
            "runtime",
            format!("[ {days} days, {hours} hours, {minutes} minutes, {} seconds ]", up % 60),
        ),
        ("putTps", rates(|it| it.received.messages)),
        ("getFoundTps", rates(|it| it.delivered.requests)),
        ("getMissTps", rates(|it| it.empty_reads)),
        ("getTotalTps", rates(|it| it.delivered.requests + it.empty_reads)),
        ("getTransferredTps", rates(|it| it.delivered.messages)),
        ("getTransferedTps", rates(|it| it.delivered.messages)),
        ("msgPutTotalYesterdayMorning", put_yesterday.to_string()),
        ("msgPutTotalTodayMorning", put_today.to_string()),
        ("msgGetTotalYesterdayMorning", got_yesterday.to_string()),
        ("msgGetTotalTodayMorning", got_today.to_string()),
        ("putMessageTimesTotal", messages.to_string()),
        ("putMessageFailedTimes", counts["sendsRefusedByStore"].to_string()),
        ("putMessageAverageSize", format!("{:.1}", bytes as f64 / messages.max(1) as f64)),
        ("putMessageDistributeTime", distribution(&sends)),
        ("putMessageEntireTimeMax", format!("{:.0}", millis(&now.sends, 1.0))),
        ("putLatency99", format!("{:.2}", millis(&sends, 0.99))),
        ("putLatency999", format!("{:.2}", millis(&sends, 0.999))),
        // Not measured.
        ("getMessageEntireTimeMax", "-1".into()),
        ("timerEnqueueTps", "-1".into()),
        ("timerDequeueTps", "-1".into()),
        ("timerReadBehind", (stats.timers_late_millis / 1000).to_string()),
        ("timerCongestNum", stats.timers.to_string()),
        ("earliestMessageTimeStamp", stats.oldest_millis.unwrap_or(-1).to_string()),
        ("remainHowManyDataToFlush", format!("{} B", stats.unsynced_bytes)),
        ("commitLogMinOffset", start.to_string()),
        ("commitLogMaxOffset", end.to_string()),
        ("commitLogDirCapacity", format!("Total : {total}, Free : {free}.")),
        ("consumeQueueDiskRatio", format!("{fullest:.2}")),
    ];
    let absent = ABSENT.split(' ').map(|name| (name, "0".into()));
    entries.into_iter().chain(absent).map(|(name, value)| (name.into(), value)).collect()
}

/// Offsets are sums over the logs. Rates and times are not measured, and are left out.
pub(super) async fn replication(control: &Control, request: &Command) -> Answer {
    let ((_, end), report) = (log_bounds(control).await, control.shared.report.borrow());
    let slaves = report.replicas.iter().filter_map(|slave| {
        let (diff, in_sync) = (slave.lag_bytes?, slave.is_in_sync);
        let acknowledged = end.saturating_sub(diff);
        Some(json!({
            "addr": slave.address, "slaveAckOffset": acknowledged, "diff": diff, "inSync": in_sync
        }))
    });
    let source = report.source.as_ref();
    let status = json!({
        "master": report.is_leading,
        "masterCommitLogMaxOffset": end + source.and_then(|it| it.lag_bytes).unwrap_or(0),
        "inSyncSlaveNums": report.replicas.iter().filter(|slave| slave.is_in_sync).count(),
        "haConnectionInfo": Vec::from_iter(slaves),
        "haClientRuntimeInfo": { "masterAddr": source.map(|it| &it.address), "maxOffset": end },
    });
    json(request, &status)
}
