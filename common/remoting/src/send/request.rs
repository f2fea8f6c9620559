//! The header of a send. Code 10 spells its field names out; 310 and 320 use one letter each.

use ringmq_records::name::AUTO_CREATE_TOPIC;

use crate::code::request;
use crate::frame::{optional, required};
use crate::{FieldError, Frame, FrameWriter, Head};

/// The names in code 10, in the order of the letters from `a`.
const NAMES: [&str; 14] = [
    "producerGroup",
    "topic",
    "defaultTopic",
    "defaultTopicQueueNums",
    "queueId",
    "sysFlag",
    "bornTimestamp",
    "flag",
    "properties",
    "reconsumeTimes",
    "unitMode",
    "maxReconsumeTimes",
    "batch",
    "bname",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendRequest<'a> {
    pub producer_group: &'a str,
    pub topic: &'a str,
    /// The topic to inherit from, if `topic` must be created.
    pub default_topic: &'a str,
    /// The most queues to give `topic`, if it must be created.
    pub default_queue_count: i32,
    /// If negative, the broker chooses.
    pub queue_id: i32,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub flag: i32,
    /// Those of a batch are not stored: Java puts the keys of all its messages here.
    pub properties: &'a str,
    pub reconsume_times: i32,
    pub unit_mode: bool,
    pub max_reconsume_times: Option<i32>,
    /// Whether the body is a [`batch`](super::batch). The request code does not decide that.
    pub batch: bool,
    pub broker_name: Option<&'a str>,
    pub body: &'a [u8],
}

impl<'a> SendRequest<'a> {
    /// A plain message, with the defaults of RocketMQ's producers.
    pub fn new(producer_group: &'a str, topic: &'a str, queue_id: i32, body: &'a [u8]) -> Self {
        Self {
            producer_group,
            topic,
            default_topic: AUTO_CREATE_TOPIC,
            default_queue_count: 4,
            queue_id,
            sys_flag: 0,
            born_timestamp: 0,
            flag: 0,
            properties: "",
            reconsume_times: 0,
            unit_mode: false,
            max_reconsume_times: None,
            batch: false,
            broker_name: None,
            body,
        }
    }

    pub fn parse(frame: &Frame<'a>) -> Result<Self, FieldError> {
        let spelled_out = spells_names_out(frame.head);
        let mut values = [None; NAMES.len()];
        for (name, value) in frame.fields.iter_with_raw_names() {
            let index = match name {
                _ if spelled_out => NAMES.iter().position(|known| known.as_bytes() == name),
                &[letter @ b'a'..=b'n'] => Some(usize::from(letter - b'a')),
                _ => None,
            };
            if let Some(index) = index {
                values[index] = Some(value);
            }
        }
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = values;
        Ok(Self {
            producer_group: a.unwrap_or_default(),
            topic: required("topic", b)?,
            default_topic: c.unwrap_or_default(),
            default_queue_count: required("defaultTopicQueueNums", d)?,
            queue_id: required("queueId", e)?,
            sys_flag: required("sysFlag", f)?,
            born_timestamp: required("bornTimestamp", g)?,
            flag: required("flag", h)?,
            properties: i.unwrap_or_default(),
            reconsume_times: optional("reconsumeTimes", j)?.unwrap_or(0),
            unit_mode: optional("unitMode", k)?.unwrap_or(false),
            max_reconsume_times: optional("maxReconsumeTimes", l)?,
            batch: optional("batch", m)?.unwrap_or(false),
            broker_name: n,
            body: frame.body,
        })
    }

    /// The topic that [`parse`](Self::parse) would find.
    #[inline]
    pub fn topic_of(frame: &Frame<'a>) -> Option<&'a str> {
        frame.fields.get(if spells_names_out(frame.head) { "topic" } else { "b" })
    }

    /// The request code that a Java client would send this under.
    pub fn code(&self) -> i32 {
        if self.batch { request::SEND_BATCH_MESSAGE } else { request::SEND_MESSAGE_V2 }
    }

    /// Appends the whole frame, with the field names that `head.code` calls for.
    pub fn write(&self, out: &mut Vec<u8>, head: Head) {
        self.write_header(out, head);
        out.extend_from_slice(self.body);
    }

    /// Appends all of the frame but `self.body`, which the caller sends next.
    pub fn write_header(&self, out: &mut Vec<u8>, head: Head) {
        const LETTERS: [&str; NAMES.len()] =
            ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n"];
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] =
            if spells_names_out(head) { NAMES } else { LETTERS };
        let mut writer = FrameWriter::begin(out, head, None);
        writer
            .text(a, self.producer_group)
            .text(b, self.topic)
            .text(c, self.default_topic)
            .number(d, self.default_queue_count)
            .number(e, self.queue_id)
            .number(f, self.sys_flag)
            .number(g, self.born_timestamp)
            .number(h, self.flag)
            .text(i, self.properties)
            .number(j, self.reconsume_times)
            .boolean(k, self.unit_mode)
            .boolean(m, self.batch);
        if let Some(times) = self.max_reconsume_times {
            writer.number(l, times);
        }
        if let Some(name) = self.broker_name {
            writer.text(n, name);
        }
        writer.finish_before_body(self.body.len());
    }
}

fn spells_names_out(head: Head) -> bool {
    matches!(head.code, request::SEND_MESSAGE | request::SEND_REPLY_MESSAGE)
}
