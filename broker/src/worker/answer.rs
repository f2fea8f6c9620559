//! The answer to a send that is not written straight from its records.

use ringmq_config::BrokerConfig;
use ringmq_records::properties::{self, TIMER_OUT_MS, UNIQ_KEY};
use ringmq_records::{OffsetId, Record, name};
use ringmq_remoting::Head;
use ringmq_remoting::code::response;
use ringmq_remoting::recall::RecallHandle;
use ringmq_remoting::send::{SendContext, SendResponse};
use ringmq_store::{AckStatus, Hold, QueueId};

/// The code for a send that is stored.
pub(super) fn code_for(copies: AckStatus) -> i32 {
    match copies {
        AckStatus::Replicated => response::SUCCESS,
        AckStatus::TimedOut => response::FLUSH_SLAVE_TIMEOUT,
        AckStatus::TooFewReplicas => response::SLAVE_NOT_AVAILABLE,
    }
}

/// Where and how one message was stored.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    token: u64,
    queue_id: u32,
    queue: QueueId,
    /// 0 for a held message, which gets its offset later.
    offset: u64,
    /// Its time, if it can be recalled.
    due: Option<std::num::NonZeroI64>,
    pub copies: AckStatus,
}

impl Placed {
    pub(super) fn of(
        record: &Record<'_>,
        queue: QueueId,
        hold: Option<Hold>,
        copies: AckStatus,
    ) -> Self {
        let is_recallable = || {
            properties::get(record.properties(), TIMER_OUT_MS).is_some()
                && !record.topic().starts_with(name::RETRY_PREFIX.as_bytes())
        };
        let due = match hold {
            Some(Hold::Timer { due }) if is_recallable() => due.try_into().ok(),
            _ => None,
        };
        let (token, offset) = match record.prepared_transaction_offset() {
            0 => (record.physical_offset(), record.queue_offset()),
            origin => (origin, 0),
        };
        Self { token, queue_id: record.queue_id(), queue, offset, due, copies }
    }
}

/// What a send's answer repeats of its first message.
pub(super) struct Echo {
    topic: String,
    unique_key: String,
}

impl Echo {
    pub(super) fn of(record: &Record<'_>) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let unique_key = properties::get(record.properties(), UNIQ_KEY).unwrap_or_default();
        Self { topic: text(record.topic()), unique_key: text(unique_key) }
    }

    /// `messages` is not empty.
    pub(super) fn write(
        self,
        out: &mut Vec<u8>,
        request: Head,
        messages: &[Placed],
        context: &SendContext,
        config: &BrokerConfig,
    ) {
        let (Self { topic, unique_key }, first) = (self, messages[0]);
        let id = |placed: &Placed| {
            OffsetId { store_host: context.store_host, physical_offset: placed.token }.to_string()
        };
        let handle = first.due.map(|due| RecallHandle {
            topic,
            broker_name: config.broker_name.clone(),
            due: due.get(),
            unique_key: unique_key.clone(),
            queue: first.queue.0,
            token: first.token,
        });
        let answer = SendResponse {
            offset_ids: &messages.iter().map(id).collect::<Vec<_>>().join(","),
            queue_id: first.queue_id,
            queue_offset: first.offset,
            transaction_id: Some(&unique_key),
        };
        let copies = messages.iter().map(|placed| placed.copies).max().unwrap_or_default();
        answer.write(out, request.response(code_for(copies)), context, handle.as_ref());
    }
}
