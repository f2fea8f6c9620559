//! Which alerts hold at one moment.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_admin::humanize::{count, size, span};
use ringmq_cluster::replicas::{ReplicaReport, ReplicaStatus};
use ringmq_cluster::stats::ArchiveStats;
use ringmq_config::Thresholds;
use serde::{Deserialize, Serialize};

use crate::Scan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Failover,
    DiskHung,
    Damage,
    NoController,
    SendsRefused,
    Disk,
    ArchiveFailing,
    ArchiveLag,
    ReplicaLag,
    DeadLetters,
    Lag,
}

/// An alert is its kind and its subject.
pub(super) type Key = (Kind, String);

#[derive(Default)]
pub(super) struct Conditions {
    /// The last master that this broker has copied from, until it has led with all in sync.
    former_master: Option<String>,
    has_reported_failover: bool,
}

/// An alert that has started holds until its value is down by a fifth, so that it does not flap.
fn is_over(value: u64, threshold: u64, is_active: bool) -> bool {
    threshold > 0 && value >= if is_active { (threshold - threshold / 5).max(1) } else { threshold }
}

/// What holds when a hung disk keeps the broker from answering: that, and all that has started.
pub(super) fn without_scan(
    report: &ReplicaReport,
    active: BTreeSet<Key>,
) -> Option<BTreeMap<Key, String>> {
    let started = active.into_iter().map(|key| (key, String::new()));
    Some(started.chain([hung_disk(report)?]).collect())
}

fn hung_disk(report: &ReplicaReport) -> Option<(Key, String)> {
    Some(((Kind::DiskHung, "store".into()), report.hung_disk.clone()?))
}

fn of_archive(
    archive: &ArchiveStats,
    limits: &Thresholds,
    is_active: impl Fn(&Key) -> bool,
) -> impl Iterator<Item = (Key, String)> {
    let ArchiveStats { location, pending_bytes, failing_millis, .. } = archive;
    let [failing, lag] = [Kind::ArchiveFailing, Kind::ArchiveLag].map(|it| (it, location.clone()));
    let has_lasted = is_over(*failing_millis, limits.archive_failing.as_millis() as u64, false);
    // A restart counts the time from zero again, which must not clear the alert.
    let is_lasting = has_lasted || is_active(&failing) && !limits.archive_failing.is_zero();
    let failing = archive.error.as_ref().filter(|_| is_lasting).map(|why| {
        (failing, format!("the archive {location} has failed for {}: {why}", span(*failing_millis)))
    });
    let is_behind = is_over(*pending_bytes, limits.archive_pending_bytes, is_active(&lag));
    let text = || format!("the archive {location} is {} behind the logs", size(*pending_bytes));
    failing.into_iter().chain(is_behind.then(|| (lag, text())))
}

impl Conditions {
    /// The alerts that hold, each with its text. `is_active` tells those that have started.
    pub(super) fn evaluate(
        &mut self,
        scan: &Scan,
        report: &ReplicaReport,
        limits: &Thresholds,
        is_active: impl Fn(&Key) -> bool,
    ) -> BTreeMap<Key, String> {
        let mut alerts = BTreeMap::from_iter(hung_disk(report));
        if report.has_controller == Some(false) {
            let text = "it hears no controller that has a majority, so there is no failover";
            alerts.insert((Kind::NoController, "controllers".into()), text.into());
        }
        let refusal =
            report.refusal.as_ref().filter(|_| report.is_leading).or(scan.stats.refusal.as_ref());
        alerts.extend(refusal.map(|why| {
            ((Kind::SendsRefused, "sends".into()), format!("sends are refused: {why}"))
        }));
        for damage in &scan.stats.damage {
            // One for each file, since a failing disk damages many frames.
            let text = || format!("consumers stop at {damage}");
            alerts.entry((Kind::Damage, damage.path.clone())).or_insert_with(text);
        }
        for disk in scan.stats.disks.iter().filter(|disk| disk.is_nearly_full) {
            let (percent, free) = (disk.used_share() * 100.0, size(disk.free_bytes));
            let text = format!("the disk of {} is {percent:.0}% full, with {free} free", disk.path);
            alerts.insert((Kind::Disk, disk.path.clone()), text);
        }
        if let Some(archive) = &scan.stats.archive {
            alerts.extend(of_archive(archive, limits, &is_active));
        }
        for ReplicaStatus { address, is_linked, is_in_sync, lag_bytes, .. } in &report.replicas {
            let (key, lag) = ((Kind::ReplicaLag, address.clone()), lag_bytes.unwrap_or(0));
            if !is_linked {
                alerts.insert(key, format!("the slave {address} is not linked"));
            } else if !is_in_sync || is_over(lag, limits.replica_lag_bytes, is_active(&key)) {
                alerts.insert(key, format!("the slave {address} is {} behind", size(lag)));
            }
        }
        alerts.extend(self.failover(report));
        for group in scan.groups.iter().filter(|_| report.is_leading) {
            let (name, letters) = (&group.config.name, group.dead_letters);
            let key = (Kind::DeadLetters, name.clone());
            if is_over(letters, limits.dead_letters, is_active(&key)) {
                let waiting = count(letters, "waiting dead letter");
                alerts.insert(key, format!("the group {name} has {waiting}"));
            }
            for (topic, reading) in &group.topics {
                let Some(lag) = reading.backlog else { continue };
                let key = (Kind::Lag, format!("{name}/{topic}"));
                let is_active = is_active(&key);
                if is_over(lag.millis, limits.lag.as_millis() as u64, is_active)
                    || is_over(lag.messages, limits.lag_messages, is_active)
                {
                    let (messages, age) = (count(lag.messages, "message"), span(lag.millis));
                    let text =
                        format!("the group {name} is {messages} and {age} behind in {topic}");
                    alerts.insert(key, text);
                }
            }
        }
        alerts
    }

    /// Notes a slave's master, at every change of the report: a role can pass between checks.
    pub(super) fn note_master(&mut self, report: &ReplicaReport) {
        let is_slave = !report.is_leading && report.broker_id != Some(0);
        if let Some(source) = report.source.as_ref().filter(|it| it.is_linked && is_slave) {
            (self.former_master, self.has_reported_failover) =
                (Some(source.address.clone()), false);
        }
    }

    fn failover(&mut self, report: &ReplicaReport) -> Option<(Key, String)> {
        if !report.is_leading {
            let is_linked = report.source.as_ref().is_some_and(|source| source.is_linked);
            let text = "this replica has no master to copy from".into();
            return (!is_linked).then(|| ((Kind::ReplicaLag, report.address.clone()), text));
        }
        let former = self.former_master.clone()?;
        let is_whole = !report.replicas.is_empty()
            && report.replicas.iter().all(|it| it.is_linked && it.is_in_sync);
        if std::mem::replace(&mut self.has_reported_failover, true) && is_whole {
            self.former_master = None;
            return None;
        }
        let text = format!("it has taken over from {former}, in epoch {}", report.epoch);
        Some(((Kind::Failover, former), text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_archive_alerts_once_it_has_failed_for_long_or_is_far_behind() {
        let kinds = |error: Option<&str>, failing_millis, pending_bytes, is_active| {
            let error = error.map(Into::into);
            let archive =
                ArchiveStats { error, failing_millis, pending_bytes, ..Default::default() };
            let limits = Thresholds::default();
            Vec::from_iter(of_archive(&archive, &limits, |_| is_active).map(|(key, _)| key.0))
        };
        assert_eq!(kinds(Some("down"), 59_000, (4 << 30) - 1, false), []);
        assert_eq!(kinds(Some("down"), 60_000, 0, false), [Kind::ArchiveFailing]);
        assert_eq!(kinds(None, 0, 4 << 30, false), [Kind::ArchiveLag]);
        assert_eq!(kinds(Some("down"), 1, 7 << 29, true), [Kind::ArchiveFailing, Kind::ArchiveLag]);
        assert_eq!(kinds(None, 0, 3 << 30, true), []);
    }
}
