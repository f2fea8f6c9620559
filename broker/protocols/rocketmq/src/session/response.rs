//! From the engine's results to RocketMQ's responses.

use arrayvec::ArrayString;
use ringmq_cluster::GroupSettings;
use ringmq_engine::{Error, Leased, Output, Placement, ReadOutcome, ReadResult, Shard};
use ringmq_net::{Connections, RequestId, Response};
use ringmq_remoting::code::response::*;
use ringmq_remoting::pop::{Listing, Receipt};
use ringmq_remoting::pull::PullResponse;
use ringmq_remoting::recall::RecallHandle;
use ringmq_remoting::send::{SendEcho, write_response};
use ringmq_remoting::{FrameWriter, Head};
use ringmq_store::{AckStatus, OsDisk, QueueOffset};

use super::Context;
use crate::rejection::Rejection;

/// The length of the ids that RocketMQ's clients make on IPv6. On IPv4 they are shorter.
const USUAL_KEY_BYTES: usize = 56;

/// A request that waits for its operation's result.
pub(super) struct Pending {
    pub head: Head,
    pub echo: Echo,
}

/// What a response needs of its request, beside the head.
pub(super) enum Echo {
    Nothing,
    /// The usual send: one message with a short id, neither held nor deduplicated. It is inline,
    /// since each cache line that a send touches shows in its cost.
    Single {
        queue_id: u32,
        unique_key: ArrayString<USUAL_KEY_BYTES>,
    },
    Send(Box<PendingSend>),
    Pull(Option<BrokerHints>),
    Pop {
        is_ordered: bool,
        invisible_millis: i64,
    },
}

#[derive(Default)]
pub(super) struct PendingSend {
    pub echo: SendEcho,
    /// It is set only if the response may have a recall handle.
    pub topic: String,
}

/// The broker ids that a consumer is sent to for its next pull.
#[derive(Clone, Copy)]
pub(super) struct BrokerHints {
    usual: u32,
    when_lagging: u32,
}

impl BrokerHints {
    pub(super) fn of(group: &GroupSettings) -> Self {
        let id = |id: u64| u32::try_from(id).unwrap_or(0);
        Self { usual: id(group.broker_id), when_lagging: id(group.slow_broker_id) }
    }
}

/// Ends a request. A one-way request gets no bytes.
#[inline]
pub(super) fn respond(
    connections: &mut Connections,
    request: RequestId,
    head: Head,
    write: impl FnOnce(&mut Response<'_>),
) {
    connections.respond(request, |out| {
        if !head.is_oneway() {
            write(out);
        }
    });
}

#[cold]
pub(super) fn reject(
    connections: &mut Connections,
    shard: &Shard<OsDisk>,
    request: RequestId,
    head: Head,
    rejection: &Rejection,
) {
    shard.counters().refusals[rejection.cause as usize].add(1);
    respond(connections, request, head, |out| out.bytes(|out| rejection.write(out, head)));
}

impl Pending {
    /// Responds, if this is an [`Echo::Single`] that was stored.
    #[inline(always)]
    pub(super) fn respond_if_single(
        &self,
        (connections, request): (&mut Connections, RequestId),
        result: &Result<Output, Error>,
        context: &Context,
    ) -> bool {
        let (
            Echo::Single { queue_id, unique_key },
            &Ok(Output::Appended { offset, physical_offset, acks }),
        ) = (&self.echo, result)
        else {
            return false;
        };
        respond(connections, request, self.head, |out| {
            out.bytes(|out| {
                let (to, stored) =
                    ((out, self.head.response(send_code(acks))), (offset.0, [physical_offset]));
                write_response(to, &context.send, (*queue_id, unique_key), stored, None);
            });
        });
        true
    }

    /// Writes the response, all but the stored bytes that end it.
    #[inline]
    pub(super) fn write(&mut self, out: &mut Response<'_>, output: Output, context: &Context) {
        let head = self.head;
        out.bytes(|out| match (output, &mut self.echo) {
            (Output::Appended { offset, physical_offset, acks }, Echo::Send(send)) => {
                let stored = (offset.0, send.echo.physical_offsets(physical_offset));
                send.echo.write((out, head.response(send_code(acks))), &context.send, stored, None);
            }
            (Output::Placed(placed), Echo::Send(send)) => send.write(out, head, &placed, context),
            (Output::Read(read), &mut Echo::Pull(hints)) => write_pull(out, head, read, hints),
            (Output::Converted(converted), &mut Echo::Pull(hints)) => {
                write_pull(out, head, converted.0, hints);
                out.extend_from_slice(&converted.1);
            }
            (Output::Leased(leased), &mut Echo::Pop { is_ordered, invisible_millis }) => {
                write_pop(out, head, *leased, is_ordered, invisible_millis);
            }
            (Output::Extended { leased_at, millis }, &mut Echo::Pop { is_ordered, .. }) => {
                let receipt = Receipt { pop_time: leased_at, is_ordered };
                receipt.begin_response(out, head.response(SUCCESS), None, millis).finish(&[]);
            }
            (Output::Offset(Some(offset)), _) => write_number(out, head, "offset", offset.0 as i64),
            (Output::Offset(None), _) => {
                let remark = "the group has no stored offset for this queue";
                Rejection::new(QUERY_NOT_FOUND, remark).write(out, head);
            }
            (Output::Time(time), _) => write_number(out, head, "timestamp", time.unwrap_or(-1)),
            (Output::Done, _) => FrameWriter::begin(out, head.response(SUCCESS), None).finish(&[]),
            (Output::Cancelled, _) => {}
            (output, _) => unreachable!("no request with the code {} gives {output:?}", head.code),
        });
    }

    #[inline]
    pub(super) fn into_send(self) -> Option<Box<PendingSend>> {
        match self.echo {
            Echo::Send(send) => Some(send),
            _ => None,
        }
    }
}

impl PendingSend {
    pub(super) fn capacity(&self) -> usize {
        self.echo.capacity() + self.topic.capacity()
    }

    /// `placed` is not empty.
    #[inline(never)]
    fn write(&mut self, out: &mut Vec<u8>, request: Head, placed: &[Placement], context: &Context) {
        let first = placed[0];
        let handle = first.due.map(|due| RecallHandle {
            topic: self.topic.clone(),
            broker_name: context.shared.config.broker_name.clone(),
            due: due.get(),
            unique_key: self.echo.unique_key.clone(),
            queue: first.queue.0,
            physical_offset: first.physical_offset,
        });
        let acks = placed.iter().map(|it| it.acks).max().unwrap_or_default();
        let stored = (first.offset.0, placed.iter().map(|it| it.physical_offset));
        // A repeat may have been sent to another queue than its first.
        self.echo.queue_id = first.queue_number;
        self.echo.write(
            (out, request.response(send_code(acks))),
            &context.send,
            stored,
            handle.as_ref(),
        );
    }
}

fn send_code(acks: AckStatus) -> i32 {
    match acks {
        AckStatus::Replicated => SUCCESS,
        AckStatus::TimedOut => FLUSH_SLAVE_TIMEOUT,
        AckStatus::TooFewReplicas => SLAVE_NOT_AVAILABLE,
    }
}

fn write_number(out: &mut Vec<u8>, request: Head, field: &str, number: i64) {
    FrameWriter::begin(out, request.response(SUCCESS), None).number(field, number).finish(&[]);
}

fn write_pull(out: &mut Vec<u8>, request: Head, read: ReadResult, hints: Option<BrokerHints>) {
    let is_empty = read.bounds.next == QueueOffset::ZERO;
    let unless_empty = |remark| if is_empty { "NO_MESSAGE_IN_QUEUE" } else { remark };
    let (code, remark) = match read.outcome {
        ReadOutcome::Found => (SUCCESS, "FOUND"),
        ReadOutcome::NoneMatched => (PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE"),
        ReadOutcome::AtEnd => (PULL_NOT_FOUND, unless_empty("OFFSET_OVERFLOW_ONE")),
        ReadOutcome::BeforeStart => (PULL_OFFSET_MOVED, unless_empty("OFFSET_TOO_SMALL")),
        ReadOutcome::AfterEnd => (PULL_OFFSET_MOVED, unless_empty("OFFSET_OVERFLOW_BADLY")),
        ReadOutcome::Reset => (PULL_OFFSET_MOVED, "OFFSET_RESET"),
        // Clients take this code at once, where "offset moved" stops some for ten seconds.
        ReadOutcome::WouldSkip => (PULL_RETRY_IMMEDIATELY, "GROUP_OFFSET"),
    };
    let code = if read.is_inconclusive { PULL_RETRY_IMMEDIATELY } else { code };
    let broker_id = hints.map_or(0, |it| if read.is_lagging { it.when_lagging } else { it.usual });
    let header = PullResponse {
        next_begin_offset: read.next.0,
        min_offset: read.bounds.min.0,
        max_offset: read.bounds.next.0,
        suggest_broker_id: broker_id.into(),
    };
    header.write(out, request.response(code), Some(remark), read.bytes);
}

fn write_pop(
    out: &mut Vec<u8>,
    request: Head,
    leased: Leased,
    is_ordered: bool,
    invisible_millis: i64,
) {
    let (code, remark) = match leased.queues.is_empty() {
        true => (POLLING_TIMEOUT, "NO_MESSAGE_IN_QUEUE"),
        false => (SUCCESS, "FOUND"),
    };
    let receipt = Receipt { pop_time: leased.leased_at, is_ordered };
    let mut writer =
        receipt.begin_response(out, request.response(code), Some(remark), invisible_millis);
    if code == SUCCESS {
        let mut listing = Listing::default();
        for queue in &leased.queues {
            let messages =
                Vec::from_iter(queue.messages.iter().map(|&(offset, tries)| (offset.0, tries)));
            listing.add(queue.is_resent, queue.number, &messages);
        }
        listing.write(&mut writer, is_ordered);
    }
    writer.number("restNum", leased.remaining).finish_before_body(leased.bytes);
    out.extend(leased.copies);
}
