//! RocketMQ's tables of queues and of a group's progress in them.

use serde::{Deserialize, Serialize};

use super::QueueTable;

/// The answer to 202.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicStats {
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

impl ConsumeOffsets {
    /// From any broker.
    pub fn backlog(&self) -> Backlog {
        self.backlog.unwrap_or(Backlog {
            messages: self.broker_offset.saturating_sub(self.consumer_offset),
            in_flight: self.pull_offset.saturating_sub(self.consumer_offset),
            ..Backlog::default()
        })
    }
}
