//! Stored bytes that no longer read back as they were written.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_NAMED_TOPICS: usize = 5;

/// Positions in one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct DamagedRange {
    pub log: u16,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct DamageReport {
    pub range: DamagedRange,
    /// The file, and the byte in it, at which the range starts.
    pub path: String,
    pub offset: u64,
    /// How many each topic has in the range, apart from timers and open transactions.
    pub messages: BTreeMap<String, u64>,
}

impl DamageReport {
    pub fn message_count(&self) -> u64 {
        self.messages.values().fold(0, |sum, &count| sum.saturating_add(count))
    }
}

impl fmt::Display for DamageReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { range, path, offset, messages } = self;
        let (bytes, count) = (range.end.saturating_sub(range.start), self.message_count());
        let noun = if count == 1 { "message" } else { "messages" };
        write!(f, "{bytes} damaged bytes at byte {offset} of {path}, with {count} {noun}")?;
        for (index, topic) in messages.keys().take(MAX_NAMED_TOPICS).enumerate() {
            write!(f, "{} {topic}", if index == 0 { " of" } else { "," })?;
        }
        match messages.len().saturating_sub(MAX_NAMED_TOPICS) {
            0 => Ok(()),
            others => write!(f, " and {others} more"),
        }
    }
}
