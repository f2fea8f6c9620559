//! The key by which one of RocketMQ's records is compacted.

use std::borrow::Cow;

use super::{ESCAPED, escape};
use crate::properties::{self, KEYS};
use crate::record::Record;

/// All of its `KEYS`, which is also the key that Kafka's clients see.
pub fn compaction_key<'a>(record: &Record<'a>) -> Option<Cow<'a, [u8]>> {
    let (mut key, mut is_escaped) = (None, false);
    for (name, value) in properties::iter(record.properties()) {
        match name {
            KEYS => key = Some(value),
            ESCAPED => is_escaped = true,
            _ => {}
        }
    }
    if is_escaped { key.and_then(escape::undo) } else { key.map(Cow::Borrowed) }
}
