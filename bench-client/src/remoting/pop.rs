//! Long-polling pops, one outstanding for each queue. Like Java's push consumer, it acknowledges
//! each message with a request of its own.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use ringmq_records::{properties, record};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::{Frame, FrameWriter};

use super::pull::SUSPEND_MILLIS;
use super::{Broker, Cluster, Responses};
use crate::clock::{Nanos, nanos, unix_millis};
use crate::connection::{Request, Session};
use crate::consumer::{Consumer, Pull};
use crate::phase::Phase;

/// Longer than most runs, so that a slow acknowledgement brings no second delivery.
const INVISIBLE_MILLIS: i64 = 3_600_000;
/// Java's `popThresholdForQueue`.
const MAX_UNACKNOWLEDGED_PER_QUEUE: usize = 96;

/// The messages of one response that are still to be acknowledged.
struct Lease {
    queue: u32,
    /// The start of each message's receipt, which ends with the message's offset.
    receipt: String,
    offsets: VecDeque<u64>,
}

pub(super) struct Pops<'a, 'run> {
    cluster: &'a Cluster<'a>,
    broker: &'a Broker,
    consumer: &'a mut Consumer<'run>,
    phase: &'a Phase,
    /// The unanswered pop of each slot, which is also its opaque.
    outstanding: Vec<Option<Pull>>,
    leases: VecDeque<Lease>,
    unanswered_acks: usize,
    /// Acknowledgements have negative opaques.
    last_ack_opaque: i32,
    silent_since: Nanos,
}

impl<'a, 'run> Pops<'a, 'run> {
    pub fn new(
        cluster: &'a Cluster<'a>,
        broker: &'a Broker,
        consumer: &'a mut Consumer<'run>,
        phase: &'a Phase,
    ) -> Self {
        Self {
            cluster,
            broker,
            outstanding: vec![None; consumer.queue_count()],
            consumer,
            phase,
            leases: VecDeque::new(),
            unanswered_acks: 0,
            last_ack_opaque: 0,
            silent_since: 0,
        }
    }

    fn write_ack(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let lease = self.leases.front_mut()?;
        let offset = lease.offsets.pop_front().expect("a lease has messages");
        let (topic, queue_id) = self.cluster.locate(lease.queue);
        self.last_ack_opaque = self.last_ack_opaque.checked_sub(1).unwrap_or(-1);
        let head = self.cluster.head(request::ACK_MESSAGE, self.last_ack_opaque);
        FrameWriter::begin(out, head, None)
            .text("consumerGroup", &self.cluster.options.prefix)
            .text("topic", topic)
            .number("queueId", queue_id)
            .pieces("extraInfo", |receipt| {
                receipt.text(&lease.receipt);
                receipt.number(offset);
            })
            .number("offset", offset)
            .text("bname", &self.broker.name)
            .finish(&[]);
        if lease.offsets.is_empty() {
            self.leases.pop_front();
        }
        self.unanswered_acks += 1;
        Some(())
    }

    fn write_pop(&mut self, out: &mut Vec<u8>) -> Option<()> {
        if self.unanswered_acks >= MAX_UNACKNOWLEDGED_PER_QUEUE * self.outstanding.len() {
            return None;
        }
        let pop = self.consumer.next_pull()?;
        let (topic, queue_id) = self.cluster.locate(pop.queue);
        FrameWriter::begin(out, self.cluster.head(request::POP_MESSAGE, pop.slot as i32), None)
            .text("consumerGroup", &self.cluster.options.prefix)
            .text("topic", topic)
            .number("queueId", queue_id)
            .number("maxMsgNums", self.cluster.options.pull_batch)
            .number("invisibleTime", INVISIBLE_MILLIS)
            .number("pollTime", SUSPEND_MILLIS)
            .number("bornTime", unix_millis())
            .number("initMode", 0)
            .text("expType", "TAG")
            .text("exp", "*")
            .boolean("order", false)
            .text("bname", &self.broker.name)
            .finish(&[]);
        self.outstanding[pop.slot] = Some(pop);
        Some(())
    }

    fn on_messages(
        &mut self,
        pop: Pull,
        frame: &Frame<'_>,
        bytes: usize,
        now: Nanos,
    ) -> Result<()> {
        let mut offsets = VecDeque::new();
        for record in record::iter(frame.body) {
            let record = record?;
            // RocketMQ adds what an earlier run left unacknowledged, from the group's retry topic.
            if properties::get(record.properties(), properties::POP_CK).is_none() {
                self.consumer.on_message(pop.slot, record.body(), now)?;
                offsets.push_back(record.queue_offset());
            }
        }
        self.consumer.tally.traffic.count_request(offsets.len() as u64, bytes);
        let after_last = offsets.back().map_or(0, |last| last.saturating_add(1));
        self.consumer.on_pulled(pop.slot, pop.offset.max(after_last), now);
        let Some(first) = offsets.front() else { return Ok(()) };
        let field = |name| frame.fields.required::<i64>(name);
        let (time, revive_queue) = (field("popTime")?, field("reviveQid")?);
        let (invisible, broker) = (field("invisibleTime")?, &self.broker.name);
        let (_, queue_id) = self.cluster.locate(pop.queue);
        let receipt = format!("{first} {time} {invisible} {revive_queue} 0 {broker} {queue_id} ");
        self.leases.push_back(Lease { queue: pop.queue, receipt, offsets });
        Ok(())
    }
}

impl Responses for Pops<'_, '_> {
    fn on_response(&mut self, frame: &Frame<'_>, bytes: usize, now: Nanos) -> Result<()> {
        let (code, remark) = (frame.head.code, frame.remark.unwrap_or(""));
        self.silent_since = now;
        let Ok(slot) = usize::try_from(frame.head.opaque) else {
            let left = self.unanswered_acks.checked_sub(1);
            self.unanswered_acks = left.context("the broker answered an acknowledgement twice")?;
            ensure!(
                code == response::SUCCESS,
                "an acknowledgement was refused with code {code}: {remark:?}"
            );
            return Ok(());
        };
        let pop = self.outstanding.get_mut(slot).and_then(Option::take);
        let pop = pop.context("the broker answered a pop twice, or one that was not made")?;
        match code {
            response::SUCCESS | response::POLLING_TIMEOUT | response::PULL_NOT_FOUND => {
                self.on_messages(pop, frame, bytes, now)?;
            }
            _ => self.consumer.on_refused(slot, code, remark),
        }
        Ok(())
    }
}

impl Session for Pops<'_, '_> {
    fn next_request(&mut self, out: &mut Vec<u8>, _now: Nanos) -> Request {
        let written = self.write_ack(out).or_else(|| self.write_pop(out));
        written.map_or(Request::None, |()| Request::Appended)
    }

    fn tick(&mut self) -> Result<bool> {
        let silence = self.phase.clock.now().saturating_sub(self.silent_since);
        ensure!(
            self.unanswered_acks == 0 || silence < nanos(self.cluster.options.timeout),
            "{} acknowledgements got no answer within --timeout",
            self.unanswered_acks
        );
        Ok(self.consumer.tick(self.phase) && self.leases.is_empty() && self.unanswered_acks == 0)
    }
}
