//! The attributes of a group that steer it as one of Kafka's share groups. They have Kafka's names.

use std::time::Duration;

pub const OFFSET_RESET: &str = "share.auto.offset.reset";
pub const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
pub const ISOLATION: &str = "share.isolation.level";
pub const LOCK_DURATION: &str = "share.record.lock.duration.ms";

/// Where a group starts in a partition in which it has no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    ByDuration(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareSettings {
    pub offset_reset: OffsetReset,
    pub delivery_limit: u32,
    pub is_committed_only: bool,
    pub lock_millis: u32,
}

impl Default for ShareSettings {
    fn default() -> Self {
        let offset_reset = OffsetReset::Latest;
        Self { offset_reset, delivery_limit: 5, is_committed_only: false, lock_millis: 30_000 }
    }
}

impl ShareSettings {
    /// Each with its default.
    pub const ATTRIBUTES: [(&str, &str); 4] = [
        (OFFSET_RESET, "latest"),
        (DELIVERY_LIMIT, "5"),
        (ISOLATION, "read_uncommitted"),
        (LOCK_DURATION, "30000"),
    ];

    pub fn has(name: &str) -> bool {
        Self::ATTRIBUTES.iter().any(|it| it.0 == name)
    }

    /// Takes one of [`Self::ATTRIBUTES`], and ignores any other. The error says what the value must be.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let value = value.trim().to_ascii_lowercase();
        let within = |range: std::ops::RangeInclusive<u32>| {
            value.parse().ok().filter(|it| range.contains(it))
        };
        match name {
            OFFSET_RESET => {
                self.offset_reset =
                    offset_reset(&value).ok_or("earliest, latest, or like by_duration:PT1H")?;
            }
            DELIVERY_LIMIT => {
                self.delivery_limit = within(1..=10_000).ok_or("a number from 1 to 10000")?
            }
            ISOLATION if value == "read_committed" || value == "read_uncommitted" => {
                self.is_committed_only = value == "read_committed";
            }
            ISOLATION => return Err("read_committed or read_uncommitted"),
            LOCK_DURATION => {
                self.lock_millis =
                    within(1000..=43_200_000).ok_or("from 1000 to 43200000 milliseconds")?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn offset_reset(value: &str) -> Option<OffsetReset> {
    Some(match value {
        "earliest" => OffsetReset::Earliest,
        "latest" => OffsetReset::Latest,
        _ => {
            let span: jiff::Span = value.strip_prefix("by_duration:")?.parse().ok()?;
            let duration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
            OffsetReset::ByDuration(duration.try_into().ok()?)
        }
    })
}
