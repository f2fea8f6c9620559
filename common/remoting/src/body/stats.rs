//! RocketMQ's tables of queues and of a group's progress in them.

use ringmq_cluster::stats::Backlog;
use serde::{Deserialize, Serialize};

use super::QueueTable;

/// The answer to 202.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicStatsTable {
    pub offset_table: QueueTable<QueueStats>,
    pub topic_put_tps: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStats {
    pub min_offset: u64,
    pub max_offset: u64,
    pub last_update_timestamp: i64,
}

/// The answer to 208.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumeStats {
    pub consume_tps: f64,
    pub offset_table: QueueTable<ConsumeOffsets>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumeOffsets {
    pub broker_offset: u64,
    pub consumer_offset: u64,
    pub pull_offset: u64,
    /// When the message before `consumer_offset` was stored.
    pub last_timestamp: i64,
    /// Only ringmq has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<Backlog>,
}

impl ConsumeOffsets {
    /// ringmq's own backlog, or else an estimate from RocketMQ's offsets.
    pub fn backlog(&self) -> Backlog {
        self.backlog.unwrap_or(Backlog {
            messages: self.broker_offset.saturating_sub(self.consumer_offset),
            in_flight: self.pull_offset.saturating_sub(self.consumer_offset),
            ..Backlog::default()
        })
    }
}
