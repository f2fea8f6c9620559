//! The stats of a broker, of its topics and of its groups.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::damage::DamageReport;
use crate::{GroupSettings, TopicSettings};

/// How far back a broker keeps its rates.
pub const HISTORY_SECONDS: u32 = 600;

/// Since the broker took its present role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Totals {
    pub messages: u64,
    pub bytes: u64,
    pub requests: u64,
}

/// Each second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Rate {
    pub messages: f64,
    pub bytes: f64,
}

/// What has gone into a topic, or from one to a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Flow {
    pub totals: Totals,
    /// Over the last five seconds.
    pub now: Rate,
    pub minute: Rate,
}

/// Rows in the order of their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// There are more, after this name.
    pub more_after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicStats {
    pub config: TopicSettings,
    pub class: String,
    pub is_internal: bool,
    /// The messages that the topic holds now. Unknown on another make of broker.
    pub messages: Option<u64>,
    pub flow: Option<Flow>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupStats {
    pub config: GroupSettings,
    pub members: usize,
    /// That of its members, `rocketmq` or `kafka`, while it has any.
    pub protocol: Option<String>,
    pub is_broadcast: bool,
    /// The group holds locks on queues.
    pub is_orderly: bool,
    pub conflict: Option<String>,
    /// The dead letters that have not been resent.
    pub dead_letters: u64,
    pub deleted_unread: u64,
    pub topics: BTreeMap<String, Reading>,
}

/// One group's use of one topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// None if its members keep their offsets themselves.
    pub backlog: Option<Backlog>,
    pub flow: Option<Flow>,
}

/// What a group has still to consume, in one queue or in many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Backlog {
    /// Those that retention has taken do not count, nor those that a pop has acknowledged.
    pub messages: u64,
    /// Of those: delivered, and not yet committed.
    pub in_flight: u64,
    /// The age of the oldest.
    pub millis: u64,
    /// The longest that a queue has had a backlog and no progress.
    pub stalled_millis: u64,
}

impl std::ops::AddAssign for Backlog {
    fn add_assign(&mut self, other: Self) {
        self.messages = self.messages.saturating_add(other.messages);
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.millis = self.millis.max(other.millis);
        self.stalled_millis = self.stalled_millis.max(other.stalled_millis);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema), schema(as = Vitals))]
pub struct BrokerStats {
    pub version: String,
    pub unix_millis: i64,
    pub started_millis: i64,
    pub permission: u32,
    /// Why the store takes no sends.
    pub refusal: Option<String>,
    pub received: Flow,
    pub delivered: Flow,
    pub threads: Vec<ThreadLoad>,
    pub disks: Vec<DiskUse>,
    /// What readers have met since the start, unless it has been given up.
    #[serde(default)]
    pub damage: Vec<DamageReport>,
    /// `None` unless the broker has an archive, or needs one.
    #[serde(default)]
    pub archive: Option<ArchiveStats>,
    pub topics: usize,
    pub groups: usize,
    pub store_bytes: u64,
    pub unsynced_bytes: u64,
    /// When the oldest message was stored.
    pub oldest_millis: Option<i64>,
    /// Recalls, and the timers of deleted topics, count until their time.
    pub timers: u64,
    /// How long the earliest has been due.
    pub timers_late_millis: u64,
    pub open_transactions: u64,
    #[serde(default)]
    pub kafka: KafkaStats,
    /// Oldest first.
    pub history: Vec<Sample>,
}

/// What the logs remember of Kafka's producers, each counted once for each of its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct KafkaStats {
    pub producers: u64,
    pub open_transactions: u64,
    pub aborted_transactions: u64,
    /// How near the fullest log is to refusing new producers or transactions, from 0 to 1.
    pub share_of_limit: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct ThreadLoad {
    pub cpu: usize,
    pub connections: usize,
    pub busy_seconds: f64,
    /// The share of the last five seconds.
    pub busy: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct DiskUse {
    pub path: String,
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// It is past `alertDiskPercent`, or within twice `diskMinFreeBytes` if that is set.
    pub is_nearly_full: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct ArchiveStats {
    /// A folder, or an `s3://` URL.
    pub location: String,
    pub is_remote: bool,
    /// The size of its objects.
    pub bytes: u64,
    /// The bytes of log that are due to be copied to it.
    pub pending_bytes: u64,
    /// What compaction has read, since the broker took its present role.
    pub compacted_bytes: u64,
    /// What readers have fetched from it, in the same time.
    pub read_bytes: u64,
    /// Why it cannot be written or read, with the remedy. It has no secret.
    pub error: Option<String>,
    /// How long that has been so.
    pub failing_millis: u64,
}

/// One second of a broker's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Sample {
    pub unix_millis: i64,
    pub received: Rate,
    pub delivered: Rate,
    /// Of the busiest thread.
    pub busy: f64,
    /// None without sends.
    pub send_p99_micros: Option<f64>,
}

impl DiskUse {
    pub fn used_share(&self) -> f64 {
        self.used_bytes as f64 / (self.used_bytes as f64 + self.free_bytes as f64).max(1.0)
    }
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.requests += other.requests;
    }
}

impl std::ops::AddAssign for Rate {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

impl Totals {
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            messages: self.messages - earlier.messages,
            bytes: self.bytes - earlier.bytes,
            requests: self.requests - earlier.requests,
        }
    }

    pub fn over(self, seconds: f64) -> Rate {
        let each = |count: u64| if seconds > 0.0 { count as f64 / seconds } else { 0.0 };
        Rate { messages: each(self.messages), bytes: each(self.bytes) }
    }
}

/// Counts by upper bound, with one more for what is beyond them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    pub bounds: &'static [u64],
    pub counts: Vec<u64>,
    pub sum: u64,
}

impl Histogram {
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let counts = self.counts.iter().zip(&earlier.counts).map(|(now, then)| now - then);
        Self { bounds: self.bounds, counts: counts.collect(), sum: self.sum - earlier.sum }
    }

    /// As Prometheus reckons it: values lie evenly within a bucket. None if it is empty.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let (mut rank, mut low) = (self.counts.iter().sum::<u64>() as f64 * share, 0.0);
        for (&count, &bound) in self.counts.iter().zip(self.bounds) {
            if count > 0 && rank <= count as f64 {
                return Some(low + (bound as f64 - low) * rank / count as f64);
            }
            (rank, low) = (rank - count as f64, bound as f64);
        }
        (rank > 0.0).then_some(low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_lies_within_its_bucket() {
        let of = |counts: [u64; 3]| Histogram { bounds: &[10, 30], counts: counts.into(), sum: 0 };
        assert_eq!(of([50, 50, 0]).quantile(0.75), Some(20.0));
        assert_eq!(of([1, 0, 9]).quantile(0.99), Some(30.0));
        assert_eq!(of([0, 0, 0]).quantile(0.5), None);
    }
}
