//! A message on its way to a broker, and one that has come back from it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::{Excerpt, OffsetId, Record, name, properties, record};

use crate::{Error, Result, compression};

const TAGS: &str = "TAGS";
const KEYS: &str = "KEYS";
const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
const UNIQ_KEY: &str = "UNIQ_KEY";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub body: Vec<u8>,
    /// For the application's own use.
    pub flag: i32,
    pub properties: BTreeMap<String, String>,
}

impl Message {
    /// A message with a new id, which it keeps through retries so that consumers can spot a repeat.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        let message = Self { body: body.into(), flag: 0, properties: BTreeMap::new() };
        message.with_property(UNIQ_KEY, String::from_utf8_lossy(&properties::new_unique_key()))
    }

    #[must_use]
    pub fn with_tag(self, tag: impl Into<String>) -> Self {
        self.with_property(TAGS, tag)
    }

    /// Adds a key to look the message up by. A space separates two keys.
    #[must_use]
    pub fn with_key(mut self, key: &str) -> Self {
        let keys = self.properties.entry(KEYS.into()).or_default();
        if !keys.is_empty() {
            keys.push(' ');
        }
        keys.push_str(key);
        self
    }

    /// Has the broker hold the message for so long. It cannot then be part of a batch.
    #[must_use]
    pub fn with_delay(self, delay: Duration) -> Self {
        self.with_property(TIMER_DELAY_MS, delay.as_millis().to_string())
    }

    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    pub fn id(&self) -> Option<&str> {
        self.properties.get(UNIQ_KEY).map(String::as_str)
    }

    pub(crate) fn encoded_properties(&self) -> Result<String> {
        let mut encoded = String::new();
        for (name, value) in &self.properties {
            if !properties::is_storable(name.as_bytes())
                || !properties::is_storable(value.as_bytes())
            {
                return Err(Error::Unsendable(format!(
                    "the property {} needs a name and a value, without the characters U+0001 and U+0002",
                    Excerpt::of(name)
                )));
            }
            encoded.extend([name, "\u{1}", value, "\u{2}"]);
        }
        if encoded.len() > MAX_PROPERTIES_BYTES {
            return Err(Error::Unsendable(format!(
                "its tag, keys and properties take over {MAX_PROPERTIES_BYTES} bytes; shorten them"
            )));
        }
        Ok(encoded)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMessage {
    pub topic: String,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub offset_id: OffsetId,
    pub born_host: SocketAddr,
    pub born_timestamp: i64,
    pub store_timestamp: i64,
    pub reconsume_times: i32,
    pub flag: i32,
    pub sys_flag: i32,
    pub properties: BTreeMap<String, String>,
    /// In their order, and with the names that repeat, as Kafka's headers may.
    pub stored_properties: Vec<u8>,
    /// Perhaps compressed; see [`body`](Self::body).
    pub stored_body: Vec<u8>,
}

impl StoredMessage {
    /// The body as the application gave it to its producer.
    pub fn body(&self) -> Result<Cow<'_, [u8]>> {
        compression::decompress(self.sys_flag, &self.stored_body)
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// The id that the producer gave it.
    pub fn id(&self) -> Option<&str> {
        self.property(UNIQ_KEY)
    }

    pub fn tag(&self) -> Option<&str> {
        self.property(TAGS)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.property(KEYS).unwrap_or_default().split(' ').filter(|key| !key.is_empty())
    }

    /// As [`read_all`](Self::read_all), with the name of `topic` in place of its alias.
    pub(crate) fn read_all_of(topic: &str, records: &[u8]) -> Result<Vec<Self>> {
        let (alias, mut messages) = (name::alias(topic), Self::read_all(records)?);
        for message in messages.iter_mut().filter(|it| alias != topic && it.topic == alias) {
            message.topic = topic.into();
        }
        Ok(messages)
    }

    /// Reads the body of a response, and checks each message against its checksum.
    pub fn read_all(records: &[u8]) -> Result<Vec<Self>> {
        record::iter(records).map(|record| Self::read(record?)).collect()
    }

    fn read(record: Record<'_>) -> Result<Self> {
        if !record.body_crc_matches() {
            let id = record.offset_id();
            return Err(Error::BadAnswer(format!("the message {id} does not match its checksum")));
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let pairs = properties::iter(record.properties());
        Ok(Self {
            topic: text(record.topic()),
            queue_id: record.queue_id(),
            queue_offset: record.queue_offset(),
            offset_id: record.offset_id(),
            born_host: record.born_host(),
            born_timestamp: record.born_timestamp(),
            store_timestamp: record.store_timestamp(),
            reconsume_times: record.reconsume_times(),
            flag: record.flag(),
            sys_flag: record.sys_flag(),
            properties: pairs.map(|(name, value)| (text(name), text(value))).collect(),
            stored_properties: record.properties().to_vec(),
            stored_body: record.body().to_vec(),
        })
    }
}
