//! The answer to a send that was stored.

use ringmq_records::properties;
use ringmq_records::record::{self, Record};

use super::SendContext;
use crate::code::response;
use crate::recall::RecallHandle;
use crate::{FieldError, Frame, FrameWriter, Head};

/// Appends the response to a send, from its records as they were stamped.
///
/// `head` is the response's head, with a code for which [`SendResponse::is_stored`] holds.
///
/// # Panics
/// If `stored_records` does not start with a record.
pub fn write_response(out: &mut Vec<u8>, head: Head, ctx: &SendContext, stored_records: &[u8]) {
    let first = Record::parse(stored_records).expect("a send stores at least one record");
    let mut writer = FrameWriter::begin(out, head, None);
    writer.pieces("msgId", |ids| {
        ids.hex(first.store_host_bytes());
        ids.hex(&first.physical_offset().to_be_bytes());
        for record in record::iter(&stored_records[first.size()..]).map_while(Result::ok) {
            ids.text(",");
            ids.hex(record.store_host_bytes());
            ids.hex(&record.physical_offset().to_be_bytes());
        }
    });
    writer.number("queueId", first.queue_id()).number("queueOffset", first.queue_offset());
    let unique_key = properties::get(first.properties(), properties::UNIQ_KEY);
    if let Some(Ok(unique_key)) = unique_key.map(simdutf8::basic::from_utf8) {
        writer.text("transactionId", unique_key);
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

    pub fn write(
        &self,
        out: &mut Vec<u8>,
        head: Head,
        ctx: &SendContext,
        recall: Option<&RecallHandle>,
    ) {
        let mut writer = FrameWriter::begin(out, head, None);
        writer.text("msgId", self.offset_ids).number("queueId", self.queue_id);
        writer.number("queueOffset", self.queue_offset);
        if let Some(id) = self.transaction_id {
            writer.text("transactionId", id);
        }
        if let Some(handle) = recall {
            writer.text("recallHandle", &handle.to_string());
        }
        writer.text("MSG_REGION", &ctx.region).boolean("TRACE_ON", ctx.trace_on).finish(&[]);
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
