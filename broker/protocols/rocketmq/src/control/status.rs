//! The broker's counters, as `ringmq status` and `mqadmin brokerStatus` show them.

use std::collections::BTreeMap;

use ringmq_cluster::stats::{ArchiveStats, DiskUse};
use ringmq_config::BrokerConfig;
use ringmq_control::Control;
use ringmq_remoting::Command;
use ringmq_remoting::body::KvTable;

use super::clients::Clients;
use super::{Answer, json, legacy_status};

/// The most groups in each kind of line. It keeps the answer within a frame; the log has them all.
const MAX_GROUPS: usize = 500;

fn archive_lines(archive: &ArchiveStats) -> [(String, String); 6] {
    let failing = |why| format!("failing for {} s: {why}", archive.failing_millis / 1000);
    let lines = [
        ("archive", archive.error.as_ref().map_or("working".into(), failing)),
        ("archiveLocation", archive.location.clone()),
        ("archiveBytes", archive.bytes.to_string()),
        ("archivePendingBytes", archive.pending_bytes.to_string()),
        ("archiveCompactedBytes", archive.compacted_bytes.to_string()),
        ("archiveReadBytes", archive.read_bytes.to_string()),
    ];
    lines.map(|(name, value)| (name.into(), value))
}

pub(super) async fn show(control: &Control, clients: &Clients, request: &Command) -> Answer {
    let (stats, mut counts) = (control.stats.broker(0).await?, control.stats.counts().await);
    counts.extend([
        ("storeBytes", stats.store_bytes),
        ("unsyncedBytes", stats.unsynced_bytes),
        ("transactionsOpen", stats.open_transactions),
        ("damagedRanges", stats.damage.len() as u64),
        ("timersPending", stats.timers),
        ("epoch", control.shared.report.borrow().epoch.into()),
    ]);
    let mut table = match request.optional("own")? {
        Some(true) => BTreeMap::new(),
        _ => legacy_status::table(control, &stats, &counts).await,
    };
    table.extend(counts.iter().map(|(name, count)| (name.to_string(), count.to_string())));
    let backend = match counts["threadsOnEpoll"] {
        0 => "uring",
        all if all == counts["threads"] => "epoll",
        _ => "uring and epoll",
    };
    let (report, values) = (control.shared.report.borrow(), control.shared.live().values());
    let refusal = report.refusal.as_ref().or(stats.refusal.as_ref());
    let fullest = stats.disks.iter().map(DiskUse::used_share).fold(0.0, f64::max);
    let words = [
        ("ioBackend", backend.into()),
        ("ringmqVersion", stats.version.clone()),
        ("role", if report.is_leading { "master" } else { "slave" }.into()),
        ("sends", refusal.map_or("accepted".into(), |why| format!("refused: {why}"))),
        ("commitLogDiskRatio", ((fullest * 100.0).ceil() / 100.0).to_string()),
    ];
    table.extend(words.map(|(name, value)| (name.to_owned(), value)));
    table.extend(stats.archive.iter().flat_map(archive_lines));
    table
        .extend(BrokerConfig::tuning_keys().map(|it| (format!("config.{it}"), values[it].clone())));
    for (group, conflict) in clients.consumers().conflicts().take(MAX_GROUPS) {
        table.insert(format!("conflicts.{group}"), conflict.into());
    }
    for (group, count) in control.retention.deleted_unread().into_iter().take(MAX_GROUPS) {
        table.insert(format!("deletedUnread.{group}"), count.to_string());
    }
    json(request, &KvTable { table })
}
