//! POP consumption: request codes 200050, 200051, 200053 and 200151.
//!
//! The broker leases messages to a client, and the client builds a [`Receipt`] for each from
//! the response's header.

use std::fmt::Write;

use base64::Engine;
use ringmq_records::name;
use serde::Deserialize;

use crate::frame::FromField;
use crate::{FieldError, Frame, FrameWriter, Head};

/// The most messages in one response.
pub const MAX_MESSAGES: usize = 32;
/// The `reviveQid` by which a receipt says that its pop was ordered.
const ORDERED: i32 = 999;
/// In a receipt, says that the message came from [`name::pop_retry_topic`].
const FROM_RETRY_TOPIC: &str = "2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PopRequest<'a> {
    pub consumer_group: &'a str,
    pub topic: &'a str,
    /// If negative, any queue.
    pub queue_id: i32,
    pub max_messages: i32,
    pub invisible_millis: i64,
    pub poll_millis: i64,
    /// Where a group with no offset starts: at the first message, or else at the last.
    pub starts_at_first: bool,
    pub expression_type: Option<&'a str>,
    pub expression: Option<&'a str>,
    pub is_ordered: bool,
    /// The same for every try of one ordered pop.
    pub attempt_id: Option<&'a str>,
}

impl<'a> PopRequest<'a> {
    pub fn parse(frame: &Frame<'a>) -> Result<Self, FieldError> {
        let fields = &frame.fields;
        Ok(Self {
            consumer_group: fields.required("consumerGroup")?,
            topic: fields.required("topic")?,
            queue_id: fields.required("queueId")?,
            max_messages: fields.required("maxMsgNums")?,
            invisible_millis: fields.required("invisibleTime")?,
            poll_millis: fields.required("pollTime")?,
            starts_at_first: fields.required::<i32>("initMode")? == 0,
            expression_type: fields.optional("expType")?,
            expression: fields.optional("exp")?,
            is_ordered: fields.optional("order")?.unwrap_or(false),
            attempt_id: fields.optional("attemptId")?,
        })
    }
}

/// The part of `extraInfo` that says which pop a message came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub pop_time: i64,
    pub is_ordered: bool,
}

impl FromField<'_> for Receipt {
    const EXPECTED: &'static str = "the POP_CK property of a popped message";

    fn from_field(value: &str) -> Option<Self> {
        let mut parts = value.split(' ');
        let pop_time = parts.nth(1)?.parse().ok()?;
        Some(Self { pop_time, is_ordered: parts.nth(1)?.parse::<i32>().ok()? == ORDERED })
    }
}

impl Receipt {
    /// Starts a response from which a client can build this receipt.
    pub fn begin_response<'a>(
        self,
        out: &'a mut Vec<u8>,
        head: Head,
        remark: Option<&'a str>,
        invisible_millis: i64,
    ) -> FrameWriter<'a> {
        let mut writer = FrameWriter::begin(out, head, remark);
        writer.number("popTime", self.pop_time).number("invisibleTime", invisible_millis);
        writer.number("reviveQid", if self.is_ordered { ORDERED } else { 0 });
        writer
    }
}

/// The fields of a pop's response that list its messages.
#[derive(Debug, Default)]
pub struct Listing {
    starts: String,
    offsets: String,
    counts: String,
}

impl Listing {
    /// Adds one queue's messages: each offset, rising, with how often it was delivered before.
    pub fn add(&mut self, is_retry_topic: bool, queue_id: u32, messages: &[(u64, u32)]) {
        let Some(&(first, _)) = messages.first() else {
            return;
        };
        let mark = if is_retry_topic { FROM_RETRY_TOPIC } else { "0" };
        let gap = if self.starts.is_empty() { "" } else { ";" };
        // Writing to a string cannot fail.
        let _ = write!(self.starts, "{gap}{mark} {queue_id} {first}");
        let _ = write!(self.offsets, "{gap}{mark} {queue_id} {first}");
        let _ = write!(self.counts, "{gap}{mark} {queue_id} 0");
        for &(offset, count) in messages {
            if offset != first {
                let _ = write!(self.offsets, ",{offset}");
            }
            if count > 0 {
                let _ = write!(self.counts, ";{mark} qo{queue_id}%{offset} {count}");
            }
        }
    }

    pub fn write(&self, writer: &mut FrameWriter<'_>, is_ordered: bool) {
        writer.text("startOffsetInfo", &self.starts).text("msgOffsetInfo", &self.offsets);
        if is_ordered {
            writer.text("orderCountInfo", &self.counts);
        }
    }
}

/// The body of 200151.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BatchAcks {
    pub acks: Vec<BatchAck>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct BatchAck {
    #[serde(rename = "c", alias = "consumerGroup")]
    pub consumer_group: String,
    #[serde(rename = "t", alias = "topic")]
    topic: String,
    #[serde(rename = "r", alias = "retry", default)]
    retry: String,
    #[serde(rename = "q", alias = "queueId")]
    pub queue_id: i32,
    #[serde(rename = "so", alias = "startOffset")]
    start_offset: u64,
    #[serde(rename = "rq", alias = "reviveQueueId")]
    revive_queue: i32,
    #[serde(rename = "pt", alias = "popTime")]
    pop_time: i64,
    /// Java's `BitSet`, in Base64.
    #[serde(rename = "b", alias = "bitSet")]
    bits: String,
}

impl BatchAck {
    pub fn topic(&self) -> String {
        match self.retry.as_str() {
            FROM_RETRY_TOPIC => name::pop_retry_topic(&self.consumer_group, &self.topic),
            _ => self.topic.clone(),
        }
    }

    pub fn receipt(&self) -> Receipt {
        Receipt { pop_time: self.pop_time, is_ordered: self.revive_queue == ORDERED }
    }

    /// `None` if they cannot be read, or are more than `limit`.
    pub fn offsets(&self, limit: usize) -> Option<Vec<u64>> {
        let bytes = base64::engine::general_purpose::STANDARD.decode(&self.bits).ok()?;
        let set =
            (0..).zip(bytes).filter(|&(_, byte)| byte != 0).flat_map(|(at, byte): (u64, _)| {
                (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| at * 8 + bit)
            });
        let offsets = set.take(limit + 1).map(|bit| self.start_offset.checked_add(bit));
        offsets.collect::<Option<Vec<_>>>().filter(|offsets| offsets.len() <= limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipts_and_batches_read_as_java_writes_them() {
        let receipt = Receipt::from_field("5 1700 30000 999 0 broker-a 1 7");
        assert_eq!(receipt, Some(Receipt { pop_time: 1700, is_ordered: true }));
        assert_eq!(Receipt::from_field("5 1700 30000"), None);

        let body = br#"{"acks":[{"b":"BQE=","c":"g","it":1,"pt":9,"q":1,"r":"2","rq":0,"so":10,"t":"t"}]}"#;
        let ack = &crate::body::decode::<BatchAcks>(body).unwrap().acks[0];
        assert_eq!((ack.topic().as_str(), ack.offsets(3)), ("%RETRY%g+t", Some(vec![10, 12, 18])));
        assert_eq!(ack.offsets(2), None);
    }
}
