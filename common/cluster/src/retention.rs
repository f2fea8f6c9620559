//! What a topic keeps, as its attributes say.

use std::collections::BTreeMap;
use std::time::Duration;

pub const CLEANUP_POLICY: &str = "cleanup.policy";
pub const RETENTION_MS: &str = "retention.ms";
pub const RETENTION_BYTES: &str = "retention.bytes";
pub const UNTIL_CONSUMED: &str = "retention.until.consumed";
pub const MIN_COMPACTION_LAG: &str = "min.compaction.lag.ms";
pub const MAX_COMPACTION_LAG: &str = "max.compaction.lag.ms";
pub const DELETE_RETENTION: &str = "delete.retention.ms";
pub const MIN_DIRTY_RATIO: &str = "min.cleanable.dirty.ratio";
pub const SEGMENT_MS: &str = "segment.ms";

/// How long messages are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetentionTime {
    /// As the topic's storage class says.
    #[default]
    OfClass,
    For(Duration),
    Forever,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicRetention {
    /// Without this, `time` and `bytes` delete nothing.
    pub deletes: bool,
    pub compacts: bool,
    pub time: RetentionTime,
    /// For each queue.
    pub bytes: Option<u64>,
    /// `time` and `bytes` delete only what every group has consumed.
    pub until_consumed: bool,
    pub min_compaction_lag: Duration,
    pub max_compaction_lag: Option<Duration>,
    /// How long a tombstone stays after it was first compacted.
    pub delete_retention: Duration,
    /// The share of a queue that must be new for it to be compacted, in millionths.
    pub min_dirty_ppm: u32,
    /// The longest that a message waits for the archive, if that is less than `archiveInterval`.
    pub segment_time: Option<Duration>,
}

impl Default for TopicRetention {
    fn default() -> Self {
        Self {
            deletes: true,
            compacts: false,
            time: RetentionTime::OfClass,
            bytes: None,
            until_consumed: false,
            min_compaction_lag: Duration::ZERO,
            max_compaction_lag: None,
            delete_retention: Duration::from_secs(86_400),
            min_dirty_ppm: 500_000,
            segment_time: None,
        }
    }
}

/// Kafka's numbers are signed, with -1 for no limit where that is allowed.
fn number(value: &str, least: i64, expected: &'static str) -> Result<Option<u64>, &'static str> {
    let number = value.trim().parse::<i64>().ok().filter(|&it| it >= least).ok_or(expected)?;
    Ok(u64::try_from(number).ok())
}

fn millis(value: &str, least: i64, expected: &'static str) -> Result<Duration, &'static str> {
    number(value, least, expected).map(|it| Duration::from_millis(it.unwrap_or_default()))
}

impl TopicRetention {
    pub const ATTRIBUTES: [&str; 9] = [
        CLEANUP_POLICY,
        DELETE_RETENTION,
        MAX_COMPACTION_LAG,
        MIN_DIRTY_RATIO,
        MIN_COMPACTION_LAG,
        RETENTION_BYTES,
        RETENTION_MS,
        UNTIL_CONSUMED,
        SEGMENT_MS,
    ];

    /// A malformed value, which only the first release could store, counts as absent.
    pub fn of(attributes: &BTreeMap<String, String>) -> Self {
        let mut retention = Self::default();
        attributes.iter().for_each(|(name, value)| _ = retention.set(name, value));
        retention
    }

    /// Takes one of [`Self::ATTRIBUTES`], and ignores any other. The error says what is expected.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        const FROM_ZERO: &str = "a number of milliseconds";
        const FROM_ONE: &str = "a number of milliseconds, from 1";
        match name {
            CLEANUP_POLICY => (self.deletes, self.compacts) = cleanup_policy(value)?,
            RETENTION_MS => {
                let time = number(value, -1, "a number of milliseconds, or -1 for ever")?;
                let time = time.map(Duration::from_millis);
                self.time = time.map_or(RetentionTime::Forever, RetentionTime::For);
            }
            RETENTION_BYTES => {
                self.bytes = number(value, i64::MIN, "a number of bytes, or -1 for no limit")?;
            }
            UNTIL_CONSUMED => {
                let value = value.trim().to_ascii_lowercase();
                self.until_consumed = value.parse().map_err(|_| "true or false")?;
            }
            MIN_COMPACTION_LAG => self.min_compaction_lag = millis(value, 0, FROM_ZERO)?,
            MAX_COMPACTION_LAG => {
                let lag = millis(value, 1, FROM_ONE)?;
                self.max_compaction_lag = (lag.as_millis() < i64::MAX as u128).then_some(lag);
            }
            DELETE_RETENTION => self.delete_retention = millis(value, 0, FROM_ZERO)?,
            MIN_DIRTY_RATIO => {
                let ratio = value.trim().parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it));
                self.min_dirty_ppm = (ratio.ok_or("a number from 0 to 1")? * 1e6).round() as u32;
            }
            SEGMENT_MS => self.segment_time = Some(millis(value, 1, FROM_ONE)?),
            _ => {}
        }
        Ok(())
    }

    /// Whether the topic keeps just what its storage class does.
    pub fn is_of_class(&self) -> bool {
        self.deletes
            && !(self.compacts || self.until_consumed)
            && (self.time, self.bytes) == (RetentionTime::OfClass, None)
    }
}

/// Whether it deletes and whether it compacts, from Kafka's list or RocketMQ's word.
fn cleanup_policy(value: &str) -> Result<(bool, bool), &'static str> {
    let mut words = value.split(',').map(str::trim).filter(|word| !word.is_empty());
    words.try_fold((false, false), |(deletes, compacts), word| match word {
        "delete" | "DELETE" => Ok((true, compacts)),
        "compact" | "COMPACTION" => Ok((deletes, true)),
        _ => Err("delete, compact or compact,delete"),
    })
}
