//! Sends with the header fields and properties of RocketMQ's Java producer.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use foldhash::HashMap;
use ringmq_records::properties::{self, UNIQ_KEY, WAIT};
use ringmq_remoting::code::response;
use ringmq_remoting::send::batch::Entry;
use ringmq_remoting::send::{SendRequest, SendResponse};
use ringmq_remoting::{Codec, Frame};

use super::connection::{Request, Session};
use super::{Broker, Cluster};
use crate::clock::{Nanos, TICK};
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::{Answer, Batch, Next, Producer};

pub(super) struct Sends<'a> {
    cluster: &'a Cluster<'a>,
    broker: &'a Broker,
    producer: &'a mut Producer,
    payloads: &'a Payloads,
    phase: &'a Phase,
    as_batches: bool,
    in_flight: HashMap<i32, Batch>,
    next_opaque: i32,
    message: Vec<u8>,
    entries: Vec<u8>,
    properties: Vec<u8>,
}

impl<'a> Sends<'a> {
    pub fn new(
        cluster: &'a Cluster<'a>,
        broker: &'a Broker,
        producer: &'a mut Producer,
        payloads: &'a Payloads,
        phase: &'a Phase,
    ) -> Self {
        Self {
            cluster,
            broker,
            producer,
            payloads,
            phase,
            as_batches: cluster.options.batch > 1,
            in_flight: HashMap::default(),
            next_opaque: 0,
            message: Vec::new(),
            entries: Vec::new(),
            properties: Vec::new(),
        }
    }

    fn write(&mut self, batch: Batch, born_timestamp: i64, out: &mut Vec<u8>) {
        self.entries.clear();
        for stamp in batch.stamps() {
            self.message.clear();
            self.payloads.write(stamp, &mut self.message);
            if self.as_batches {
                let properties = fresh_properties(&mut self.properties);
                Entry { flag: 0, body: &self.message, properties }.write(&mut self.entries);
            }
        }
        let body = if self.as_batches { &self.entries } else { &self.message };
        let (topic, queue_id) = self.cluster.locate(batch.first.queue);
        let request = SendRequest {
            born_timestamp,
            properties: str::from_utf8(fresh_properties(&mut self.properties)).expect("ASCII"),
            batch: self.as_batches,
            broker_name: Some(&self.broker.name),
            ..SendRequest::new(&self.cluster.options.prefix, topic, queue_id, body)
        };
        let head = self.cluster.head(request.code(), self.next_opaque);
        let start = out.len();
        request.write_header(out, head);
        if head.codec == Codec::Json {
            name_the_codec(out, start);
        }
        out.extend_from_slice(body);
        self.producer.tally.traffic.count_request(batch.count, out.len() - start);
        self.in_flight.insert(self.next_opaque, batch);
        self.next_opaque = self.next_opaque.wrapping_add(1);
    }
}

pub(super) fn fresh_properties(buffer: &mut Vec<u8>) -> &[u8] {
    buffer.clear();
    properties::push(buffer, UNIQ_KEY, &properties::new_unique_key());
    properties::push(buffer, WAIT, b"true");
    buffer
}

/// Adds a member that Java clients always send, and brokers therefore have to parse, to the
/// JSON header that starts at `start` and ends `out`.
fn name_the_codec(out: &mut Vec<u8>, start: usize) {
    const MEMBER: &[u8] = br#","serializeTypeCurrentRPC":"JSON""#;
    let before_version = out.iter().rposition(|&b| b == b',').expect("a header has members");
    out.extend_from_slice(MEMBER);
    out[before_version..].rotate_right(MEMBER.len());
    for length in out[start..start + 8].as_chunks_mut().0 {
        *length = (u32::from_be_bytes(*length) + MEMBER.len() as u32).to_be_bytes();
    }
}

impl Session for Sends<'_> {
    fn next_request(&mut self, out: &mut Vec<u8>, now: Nanos) -> Request {
        match self.producer.next(now) {
            Next::Send(batch) => {
                let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                self.write(batch, since_epoch.as_millis() as i64, out);
                Request::Appended
            }
            Next::At(time) => Request::DueAt(time),
            Next::Wait => Request::None,
        }
    }

    /// Longer for many producers, whose ticks would otherwise take much of a core.
    fn tick_period(&self) -> Duration {
        TICK * (self.cluster.options.producers / 200).clamp(1, 12) as u32
    }

    fn on_written(&mut self, now: Nanos) {
        self.producer.on_written(now);
    }

    fn on_response(&mut self, frame: &Frame<'_>, _bytes: usize, now: Nanos) -> Result<()> {
        let batch = self.in_flight.remove(&frame.head.opaque);
        let batch = batch.context("the broker answered a send twice, or one that was not made")?;
        let answer = match frame.head.code {
            response::SUCCESS => {
                Answer::Acknowledged { first_offset: frame.fields.required("queueOffset")? }
            }
            code => Answer::Refused {
                code,
                remark: frame.remark.unwrap_or(""),
                stored: SendResponse::is_stored(code),
            },
        };
        self.producer.on_answer(batch, answer, now)
    }

    fn tick(&mut self) -> Result<bool> {
        self.producer.tick(self.phase)
    }
}
