//! Pulling messages: request codes 11 and 361. The response's body is records, back to back.

use crate::frame::{optional, required};
use crate::{FieldError, Frame, FrameWriter, Head};

/// The bits of [`PullRequest::sys_flag`].
pub mod flag {
    pub const COMMIT_OFFSET: i32 = 1;
    pub const SUSPEND: i32 = 1 << 1;
    pub const SUBSCRIPTION: i32 = 1 << 2;
}

/// Numbers are as sent, so any of them may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PullRequest<'a> {
    pub consumer_group: &'a str,
    pub topic: &'a str,
    pub queue_id: i32,
    pub queue_offset: i64,
    pub max_messages: i32,
    pub max_bytes: Option<i32>,
    pub sys_flag: i32,
    /// Counts only if [`commits_offset`](Self::commits_offset).
    pub commit_offset: i64,
    /// Counts only if [`may_suspend`](Self::may_suspend).
    pub suspend_timeout_millis: i64,
    /// Counts only if [`has_subscription`](Self::has_subscription).
    pub subscription: Option<&'a str>,
    pub sub_version: i64,
    pub expression_type: Option<&'a str>,
}

impl<'a> PullRequest<'a> {
    pub fn parse(frame: &Frame<'a>) -> Result<Self, FieldError> {
        let [mut group, mut topic, mut queue_id, mut offset, mut messages, mut bytes] = [None; 6];
        let [mut flags, mut commit, mut timeout, mut expression, mut version, mut kind] = [None; 6];
        for (name, value) in frame.fields.iter() {
            let slot = match name {
                "consumerGroup" => &mut group,
                "topic" => &mut topic,
                "queueId" => &mut queue_id,
                "queueOffset" => &mut offset,
                "maxMsgNums" => &mut messages,
                "maxMsgBytes" => &mut bytes,
                "sysFlag" => &mut flags,
                "commitOffset" => &mut commit,
                "suspendTimeoutMillis" => &mut timeout,
                "subscription" => &mut expression,
                "subVersion" => &mut version,
                "expressionType" => &mut kind,
                _ => continue,
            };
            *slot = Some(value);
        }
        Ok(Self {
            consumer_group: required("consumerGroup", group)?,
            topic: required("topic", topic)?,
            queue_id: required("queueId", queue_id)?,
            queue_offset: required("queueOffset", offset)?,
            max_messages: required("maxMsgNums", messages)?,
            max_bytes: optional("maxMsgBytes", bytes)?,
            sys_flag: required("sysFlag", flags)?,
            commit_offset: required("commitOffset", commit)?,
            suspend_timeout_millis: required("suspendTimeoutMillis", timeout)?,
            subscription: optional("subscription", expression)?,
            sub_version: required("subVersion", version)?,
            expression_type: optional("expressionType", kind)?,
        })
    }

    /// Appends the whole frame.
    pub fn write(&self, out: &mut Vec<u8>, head: Head) {
        let mut writer = FrameWriter::begin(out, head, None);
        writer
            .text("consumerGroup", self.consumer_group)
            .text("topic", self.topic)
            .number("queueId", self.queue_id)
            .number("queueOffset", self.queue_offset)
            .number("maxMsgNums", self.max_messages)
            .number("sysFlag", self.sys_flag)
            .number("commitOffset", self.commit_offset)
            .number("suspendTimeoutMillis", self.suspend_timeout_millis)
            .number("subVersion", self.sub_version);
        if let Some(bytes) = self.max_bytes {
            writer.number("maxMsgBytes", bytes);
        }
        if let Some(expression) = self.subscription {
            writer.text("subscription", expression);
        }
        if let Some(kind) = self.expression_type {
            writer.text("expressionType", kind);
        }
        writer.finish(&[]);
    }

    pub fn commits_offset(&self) -> bool {
        self.sys_flag & flag::COMMIT_OFFSET != 0
    }

    /// Whether it is from a push consumer that holds no offset for the queue: it got none from the
    /// broker, and has consumed nothing since. Java, Go and C++ all send -1 then, and their pull
    /// consumers and broadcast consumers never do.
    pub fn lacks_offset(&self) -> bool {
        self.commit_offset == -1 && !self.commits_offset()
    }

    /// Whether the broker may hold the request until a message arrives.
    pub fn may_suspend(&self) -> bool {
        self.sys_flag & flag::SUSPEND != 0
    }

    /// Whether the request brings its own subscription, in place of the heartbeat's.
    pub fn has_subscription(&self) -> bool {
        self.sys_flag & flag::SUBSCRIPTION != 0
    }

    /// Whether the subscription is by tags, rather than by SQL92.
    pub fn filters_by_tag(&self) -> bool {
        matches!(self.expression_type, None | Some("TAG"))
    }
}

/// The header that codes 0, 19, 20 and 21 all carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PullResponse {
    pub next_begin_offset: u64,
    pub min_offset: u64,
    /// The offset that the queue's next message will get.
    pub max_offset: u64,
    /// The broker id to send this queue's next pull to.
    pub suggest_broker_id: u64,
}

impl PullResponse {
    /// Appends the header. The caller sends `body_len` bytes of records after it.
    pub fn write(&self, out: &mut Vec<u8>, head: Head, remark: Option<&str>, body_len: usize) {
        FrameWriter::begin(out, head, remark)
            .number("suggestWhichBrokerId", self.suggest_broker_id)
            .number("nextBeginOffset", self.next_begin_offset)
            .number("minOffset", self.min_offset)
            .number("maxOffset", self.max_offset)
            .finish_before_body(body_len);
    }

    pub fn parse(frame: &Frame<'_>) -> Result<Self, FieldError> {
        Ok(Self {
            next_begin_offset: frame.fields.required("nextBeginOffset")?,
            min_offset: frame.fields.required("minOffset")?,
            max_offset: frame.fields.required("maxOffset")?,
            suggest_broker_id: frame.fields.required("suggestWhichBrokerId")?,
        })
    }
}
