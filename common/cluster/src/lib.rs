//! Topics, groups, replicas, quotas and statistics, as every protocol and tool sees them.
//!
//! Their JSON is stored in logs and exchanged between releases, so its names never change.

pub mod attributes;
pub mod catalog;
pub mod counters;
pub mod damage;
mod group;
pub mod perm;
pub mod progress;
pub mod quota;
pub mod replicas;
pub mod retention;
pub mod settings;
pub mod share;
pub mod stats;
pub mod storage;
mod topic;
pub mod transactions;

pub use group::GroupSettings;
pub use topic::{FilterType, TopicSettings, TopicSettingsError};

/// The attributes of one topic, or the settings of one group, as text.
pub const MAX_SETTINGS_BYTES: usize = 16 << 10;
