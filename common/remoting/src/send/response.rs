//! The answer to a send that was stored.

use ringmq_records::properties;
use ringmq_records::record::{self, Record};

use super::SendContext;
use crate::code::response;
use crate::recall::RecallHandle;
use crate::{Command, FieldError, Frame, FrameWriter, Head};

/// What the response to a send repeats of its records. It keeps its buffers, so that using it
/// again allocates nothing.
#[derive(Debug, Default)]
pub struct SendEcho {
    pub queue_id: u32,
    /// The first record's, or empty if that is no text.
    pub unique_key: String,
    sizes: Vec<u32>,
}

impl SendEcho {
    /// # Panics
    /// If `records` does not start with a record.
    #[inline]
    pub fn fill(&mut self, records: &[u8]) {
        let first = Record::parse(records).expect("a send has at least one record");
        let unique_key = properties::get(first.properties(), properties::UNIQ_KEY);
        self.queue_id = first.queue_id();
        self.unique_key.clear();
        self.unique_key.extend(unique_key.and_then(|key| simdutf8::basic::from_utf8(key).ok()));
        self.sizes.clear();
        self.sizes.push(first.size() as u32);
        let others = record::iter(&records[first.size()..]).map_while(Result::ok);
        self.sizes.extend(others.map(|record| record.size() as u32));
    }

    pub fn capacity(&self) -> usize {
        size_of::<Self>() + self.unique_key.capacity() + 4 * self.sizes.capacity()
    }

    /// Where each record is, if they lie back to back from `first`.
    #[inline]
    pub fn physical_offsets(&self, first: u64) -> impl Iterator<Item = u64> {
        let next = |at: &mut u64, &size| Some(std::mem::replace(at, *at + u64::from(size)));
        self.sizes.iter().scan(first, next)
    }

    /// Calls [`write_response`] with what it has kept.
    #[inline]
    pub fn write(
        &self,
        to: (&mut Vec<u8>, Head),
        ctx: &SendContext,
        stored: (u64, impl IntoIterator<Item = u64>),
        recall: Option<&RecallHandle>,
    ) {
        write_response(to, ctx, (self.queue_id, &self.unique_key), stored, recall);
    }
}

/// Appends the response to a send. `head` has a code for which [`SendResponse::is_stored`] holds.
#[inline(always)]
pub fn write_response(
    (out, head): (&mut Vec<u8>, Head),
    ctx: &SendContext,
    (queue_id, unique_key): (u32, &str),
    (queue_offset, physical_offsets): (u64, impl IntoIterator<Item = u64>),
    recall: Option<&RecallHandle>,
) {
    let mut writer = FrameWriter::begin(out, head, None);
    writer.pieces("msgId", |ids| {
        for (index, physical_offset) in physical_offsets.into_iter().enumerate() {
            if index > 0 {
                ids.text(",");
            }
            ids.plain(&ctx.offset_id_prefix);
            ids.hex(&physical_offset.to_be_bytes());
        }
    });
    writer.number("queueId", queue_id).number("queueOffset", queue_offset);
    if !unique_key.is_empty() {
        writer.text("transactionId", unique_key);
    }
    if let Some(handle) = recall {
        writer.text("recallHandle", &handle.to_string());
    }
    writer.text("MSG_REGION", &ctx.region).boolean("TRACE_ON", ctx.trace_on).finish(&[]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendResponse<'a> {
    /// The [`ringmq_records::OffsetId`] of each message, joined by commas.
    pub offset_ids: &'a str,
    pub queue_id: u32,
    /// Of the first message; the others follow it.
    pub queue_offset: u64,
    pub transaction_id: Option<&'a str>,
}

impl<'a> SendResponse<'a> {
    /// Whether a response code means that the broker has the message. All but `SUCCESS` mean that
    /// it is less safe there than the broker is set up to make it.
    pub fn is_stored(code: i32) -> bool {
        use response::*;
        matches!(code, SUCCESS | FLUSH_DISK_TIMEOUT | SLAVE_NOT_AVAILABLE | FLUSH_SLAVE_TIMEOUT)
    }

    /// The response to a reply message, which is passed on rather than stored.
    pub fn to_reply(request: &Command, queue_id: u32, ctx: &SendContext) -> Command {
        let response = request.response(response::SUCCESS).with("msgId", "0");
        let response = response.with("queueId", queue_id).with("queueOffset", 0);
        response.with("MSG_REGION", &ctx.region).with("TRACE_ON", ctx.trace_on)
    }

    pub fn parse(frame: &Frame<'a>) -> Result<Self, FieldError> {
        Ok(Self {
            offset_ids: frame.fields.required("msgId")?,
            queue_id: frame.fields.required("queueId")?,
            queue_offset: frame.fields.required("queueOffset")?,
            transaction_id: frame.fields.get("transactionId"),
        })
    }
}
