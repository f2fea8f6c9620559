//! A message as JSON, and sending one.

use std::collections::BTreeMap;

use ringmq_client::{Producer, StoredMessage};
use ringmq_remoting::body::MessageQueue;
use ringmq_remoting::code::response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Admin, Error, Result};

const PRODUCER_GROUP: &str = "ringmq-send";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Message {
    /// The one that its producer gave it, or else its offset id.
    pub id: String,
    pub offset_id: String,
    pub topic: String,
    pub broker: String,
    pub queue_id: u32,
    /// The offset in its queue, which means nothing while the message `is_held`.
    pub queue_offset: u64,
    /// The message waits for its time or its commit, and is in no queue yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    pub born_host: String,
    pub born_timestamp: i64,
    pub store_timestamp: i64,
    /// How often it has been consumed before.
    pub tries: i32,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    /// The bytes of the whole body, uncompressed.
    pub size: usize,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The body in hexadecimal, if it is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_hex: Option<String>,
    /// Why the body is not shown as it was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_note: Option<String>,
}

/// The id that consumers see.
pub(crate) fn id_of(stored: &StoredMessage) -> String {
    stored.id().map_or_else(|| stored.offset_id.to_string(), str::to_owned)
}

impl Message {
    pub(crate) fn queue(&self) -> MessageQueue {
        let (topic, broker_name) = (self.topic.clone(), self.broker.clone());
        MessageQueue { topic, broker_name, queue_id: self.queue_id as i32 }
    }

    /// Converts a stored message, with at most `max_body` bytes of its body.
    pub fn of(broker: &str, stored: &StoredMessage, max_body: Option<usize>) -> Self {
        let (whole, mut body_note) = match stored.body() {
            Ok(body) => (body, None),
            Err(why) => (
                stored.stored_body.as_slice().into(),
                Some(format!("shown as it is stored: {why}")),
            ),
        };
        let mut end = max_body.unwrap_or(usize::MAX).min(whole.len());
        let text = str::from_utf8(&whole).ok();
        while text.is_some_and(|text| !text.is_char_boundary(end)) {
            end -= 1;
        }
        if end < whole.len() {
            body_note.get_or_insert(format!("the first {end} of {} bytes", whole.len()));
        }
        let digits = whole[..end].iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let hex = digits.filter_map(|digit| char::from_digit(digit.into(), 16));
        Self {
            id: id_of(stored),
            offset_id: stored.offset_id.to_string(),
            topic: stored.topic.clone(),
            broker: broker.into(),
            queue_id: stored.queue_id,
            queue_offset: stored.queue_offset,
            is_held: false,
            born_host: stored.born_host.to_string(),
            born_timestamp: stored.born_timestamp,
            store_timestamp: stored.store_timestamp,
            tries: stored.reconsume_times,
            tag: stored.tag().map(String::from),
            keys: stored.keys().map(String::from).collect(),
            properties: stored.properties.clone(),
            size: whole.len(),
            body: text.map(|text| text[..end].into()),
            body_hex: text.is_none().then(|| hex.collect()),
            body_note,
        }
    }
}

/// All of a message but its body.
#[derive(Clone, Debug, Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct SendOptions {
    pub tag: Option<String>,
    /// The message's keys, with spaces between.
    pub keys: Option<String>,
    /// Deliver it after so long, such as `90s` or `30m`.
    pub delay: Option<String>,
    /// A JSON object of strings.
    pub properties: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Sent {
    pub id: String,
    pub offset_id: String,
    pub broker: String,
    pub queue_id: i32,
    /// A delayed message gets one when it is due.
    pub queue_offset: Option<u64>,
}

impl Admin {
    /// Sends one message to a topic that exists. Succeeds only on the broker's `SEND_OK`.
    pub async fn send(&self, topic: &str, options: &SendOptions, body: Vec<u8>) -> Result<Sent> {
        let given = |field: &Option<String>| field.clone().filter(|it| !it.trim().is_empty());
        if body.is_empty() {
            return Err(Error::Invalid("a message needs a body".into()));
        }
        let mut message = ringmq_client::Message::new(body);
        let properties = given(&options.properties)
            .map(|json| serde_json::from_str::<BTreeMap<String, String>>(&json));
        let odd =
            |why| Error::Invalid(format!("properties must be a JSON object of strings: {why}"));
        message.properties.extend(properties.transpose().map_err(odd)?.unwrap_or_default());
        message = given(&options.tag).into_iter().fold(message, ringmq_client::Message::with_tag);
        let keys = options.keys.iter().flat_map(|it| it.split_whitespace());
        message = keys.fold(message, |it, key| it.with_key(key));
        let delay = given(&options.delay)
            .map(|text| ringmq_config::parse::duration(text.trim()))
            .transpose();
        let delay = delay
            .map_err(|why| Error::Invalid(format!("delay: {why}")))?
            .filter(|it| !it.is_zero());
        message = delay.into_iter().fold(message, ringmq_client::Message::with_delay);
        self.cluster.expire_route(topic);
        match self.cluster.route(topic).await {
            Err(ringmq_client::Error::NoTopic(_)) => return Err(self.no_topic(topic).await),
            route => route?,
        };
        let receipt =
            Producer::new(self.cluster.clone(), PRODUCER_GROUP).send(topic, &message).await?;
        let offset_id = receipt.offset_ids.first().map(ToString::to_string).unwrap_or_default();
        if receipt.code != response::SUCCESS {
            return Err(Error::Stopped(format!(
                "the message is stored as {offset_id}, but not as safely as the broker promises (code {}); check its disk and slaves",
                receipt.code
            )));
        }
        Ok(Sent {
            id: message.id().unwrap_or_default().into(),
            broker: receipt.queue.broker_name,
            queue_id: receipt.queue.queue_id,
            queue_offset: delay.is_none().then_some(receipt.queue_offset),
            offset_id,
        })
    }
}
