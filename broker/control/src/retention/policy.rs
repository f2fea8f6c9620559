//! The retention policy that the settings ask for.

use ringmq_config::BrokerConfig;
use ringmq_store::Now;
use ringmq_store::retention::{ClassPolicy, DiskThresholds, Policy};

use super::clock::RetentionClock;

/// Replicas' clocks may differ by this much.
const CLOCK_SKEW_MILLIS: i64 = 60_000;

/// A later store time is from a clock that was ahead.
pub(crate) fn latest_plausible() -> i64 {
    Now::read().unix_millis + CLOCK_SKEW_MILLIS
}

pub(super) fn thresholds(config: &BrokerConfig) -> DiskThresholds {
    let by_percentage = DiskThresholds::Used {
        early: config.disk_max_used_space_ratio,
        forced: config.disk_space_clean_forcibly_ratio,
        full: config.disk_space_warning_level_ratio,
    };
    config.disk_min_free_bytes.map_or(by_percentage, DiskThresholds::Free)
}

pub(super) fn policy(config: &BrokerConfig, clock: &RetentionClock, is_asked: bool) -> Policy {
    let hour = jiff::Zoned::now().hour() as u8;
    let rules = config.storage_classes.iter().map(|class| ClassPolicy {
        class: class.name.clone(),
        expired_before: clock.expired_before(class.file_reserved_time),
        is_deletion_hour: is_asked || class.delete_when.contains(hour),
        max_bytes: class.max_bytes,
    });
    Policy {
        thresholds: thresholds(config),
        deletes_for_disk: config.clean_file_forcibly_enable.unwrap_or(false),
        deletes_for_limit: config.clean_file_forcibly_enable.unwrap_or(true),
        latest_plausible: latest_plausible(),
        max_bytes: config.max_store_bytes,
        rules: rules.collect(),
    }
}
