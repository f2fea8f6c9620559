//! The handle by which a producer takes a timed message back.
//!
//! Clients read RocketMQ's five words to find the broker, and ignore the two that follow.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;

use crate::frame::FromField;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle {
    pub topic: String,
    pub broker_name: String,
    pub due: i64,
    pub unique_key: String,
    /// The queue's id within its log.
    pub queue: u32,
    pub physical_offset: u64,
}

impl fmt::Display for RecallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, broker_name, due, unique_key, queue, physical_offset } = self;
        let words =
            format!("v1 {topic} {broker_name} {due} {unique_key} {queue} {physical_offset}");
        f.write_str(&URL_SAFE.encode(words))
    }
}

impl FromField<'_> for RecallHandle {
    const EXPECTED: &'static str = "the recallHandle that this broker answered the send with";

    fn from_field(value: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE.decode(value).ok()?).ok()?;
        let (text, physical_offset) = text.strip_prefix("v1 ")?.rsplit_once(' ')?;
        let (text, queue) = text.rsplit_once(' ')?;
        let mut words = text.splitn(4, ' ');
        Some(Self {
            topic: words.next()?.into(),
            broker_name: words.next()?.into(),
            due: words.next()?.parse().ok()?,
            unique_key: words.next()?.into(),
            queue: queue.parse().ok()?,
            physical_offset: physical_offset.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_reads_back_whatever_its_unique_key() {
        let (topic, broker_name, unique_key) = ("t".into(), "b".into(), "a key".into());
        let handle =
            RecallHandle { topic, broker_name, due: 5, unique_key, queue: 1, physical_offset: 2 };
        assert_eq!(RecallHandle::from_field(&handle.to_string()), Some(handle));
        assert_eq!(RecallHandle::from_field(&URL_SAFE.encode("v1 t b 5 key")), None);
    }
}
