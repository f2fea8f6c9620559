//! Maps whose keys are queues, which fastjson writes as objects: `{{"queueId":0,…}:value}`.

use std::collections::BTreeMap;
use std::io::{Result, Write};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::ser::{CompactFormatter, Formatter};

use super::{MessageQueue, encode};

/// Write it with [`encode_with_queue_keys`].
#[derive(Clone, Debug, PartialEq)]
pub struct QueueTable<V>(pub BTreeMap<MessageQueue, V>);

impl<V> Default for QueueTable<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// serde has no object keys, so the map goes through it as bytes, which no body has otherwise.
impl<V: Serialize> Serialize for QueueTable<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let entry = |(queue, value)| [encode(queue), encode(value)].join(&b':');
        let entries: Vec<_> = self.0.iter().map(entry).collect();
        serializer.serialize_bytes(&[b"{", &entries.join(&b',')[..], b"}"].concat())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for QueueTable<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let by_text = BTreeMap::<String, V>::deserialize(deserializer)?;
        let entry = |(key, value): (String, V)| Ok((serde_json::from_str(&key)?, value));
        let entries: serde_json::Result<_> = by_text.into_iter().map(entry).collect();
        entries.map(Self).map_err(D::Error::custom)
    }
}

struct Verbatim;

impl Formatter for Verbatim {
    fn write_byte_array<W: ?Sized + Write>(&mut self, out: &mut W, bytes: &[u8]) -> Result<()> {
        CompactFormatter.write_raw_fragment(out, &String::from_utf8_lossy(bytes))
    }
}

pub fn encode_with_queue_keys<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut out, Verbatim))
        .expect("the other keys of a body are strings or integers");
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_written_as_objects_and_read_back() {
        let queue = MessageQueue { broker_name: "b\"".into(), queue_id: 3, topic: "t".into() };
        let tables = [QueueTable(BTreeMap::from([(queue, 7)])), QueueTable::default()];
        let written = encode_with_queue_keys(&tables);
        assert_eq!(written, br#"[{{"brokerName":"b\"","queueId":3,"topic":"t"}:7},{}]"#);
        assert_eq!(crate::body::decode(&written), Ok(tables));
    }
}
