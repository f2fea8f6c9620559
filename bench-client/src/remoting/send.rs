//! Sends with the header fields and properties of RocketMQ's Java producer.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use ringmq_records::properties::{self, PGROUP, TRAN_MSG, UNIQ_KEY, WAIT};
use ringmq_records::record::sys_flag;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::send::batch::Entry;
use ringmq_remoting::send::{SendRequest, SendResponse};
use ringmq_remoting::{Codec, Frame, FrameWriter};

use super::commit::Commit;
use super::{Broker, Cluster, Responses};
use crate::clock::{Nanos, nanos, unix_millis};
use crate::connection::{Request, Session};
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::{Answer, Batch, Next, Producer};

/// A connection with one-way requests ends with one that is answered. Closing it any earlier
/// could discard what the broker has not read yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastRequest {
    NotDue,
    Due { since: Nanos },
    Sent { since: Nanos, opaque: i32 },
    Answered,
}

pub(super) struct Sends<'a> {
    cluster: &'a Cluster<'a>,
    broker: &'a Broker,
    producer: &'a mut Producer,
    payloads: &'a Payloads,
    phase: &'a Phase,
    as_batches: bool,
    in_flight: HashMap<i32, Batch>,
    commits: VecDeque<Commit>,
    last_request: LastRequest,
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
            commits: VecDeque::new(),
            last_request: LastRequest::NotDue,
            next_opaque: 0,
            message: Vec::new(),
            entries: Vec::new(),
            properties: Vec::new(),
        }
    }

    fn take_opaque(&mut self) -> i32 {
        let next = self.next_opaque.wrapping_add(1);
        std::mem::replace(&mut self.next_opaque, next)
    }

    fn write(&mut self, batch: Batch, now: Nanos, out: &mut Vec<u8>) {
        let (options, opaque) = (self.cluster.options, self.take_opaque());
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
        fresh_properties(&mut self.properties);
        if options.transactions {
            properties::push(&mut self.properties, TRAN_MSG, b"true");
            properties::push(&mut self.properties, PGROUP, options.prefix.as_bytes());
        }
        let request = SendRequest {
            born_timestamp: unix_millis(),
            sys_flag: if options.transactions { sys_flag::TRANSACTION_PREPARED } else { 0 },
            properties: str::from_utf8(&self.properties).expect("ASCII"),
            batch: self.as_batches,
            broker_name: Some(&self.broker.name),
            ..SendRequest::new(&options.prefix, topic, queue_id, body)
        };
        let head = self.cluster.head(request.code(), opaque);
        let head = if options.one_way { head.oneway() } else { head };
        let start = out.len();
        request.write_header(out, head);
        if head.codec == Codec::Json {
            name_the_codec(out, start);
        }
        out.extend_from_slice(body);
        self.producer.tally.traffic.count_request(batch.count, out.len() - start);
        if options.one_way {
            self.producer.on_one_way(batch, now);
        } else {
            self.in_flight.insert(opaque, batch);
        }
    }

    fn write_last_request(&mut self, since: Nanos, out: &mut Vec<u8>) {
        let opaque = self.take_opaque();
        let (topic, queue_id) = self.cluster.locate(self.producer.queues.start);
        FrameWriter::begin(out, self.cluster.head(request::GET_MAX_OFFSET, opaque), None)
            .text("topic", topic)
            .number("queueId", queue_id)
            .finish(&[]);
        self.last_request = LastRequest::Sent { since, opaque };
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

impl Responses for Sends<'_> {
    fn on_response(&mut self, frame: &Frame<'_>, _bytes: usize, now: Nanos) -> Result<()> {
        if matches!(self.last_request, LastRequest::Sent { opaque, .. } if opaque == frame.head.opaque)
        {
            self.last_request = LastRequest::Answered;
            return Ok(());
        }
        let batch = self.in_flight.remove(&frame.head.opaque);
        let batch = batch.context("the broker answered a send twice, or one that was not made")?;
        let answer = match frame.head.code {
            response::SUCCESS if self.cluster.options.transactions => {
                self.commits.push_back(Commit::new(frame, batch.first.queue)?);
                Answer::Prepared
            }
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
}

impl Session for Sends<'_> {
    fn next_request(&mut self, out: &mut Vec<u8>, now: Nanos) -> Request {
        if let Some(commit) = self.commits.pop_front() {
            let opaque = self.take_opaque();
            commit.write(self.cluster, self.broker, opaque, out);
            return Request::Appended;
        }
        if let LastRequest::Due { since } = self.last_request {
            self.write_last_request(since, out);
            return Request::Appended;
        }
        match self.producer.next(now) {
            Next::Send(batch) => {
                self.write(batch, now, out);
                Request::Appended
            }
            Next::At(time) => Request::DueAt(time),
            Next::Wait => Request::None,
        }
    }

    fn tick_period(&self) -> Duration {
        self.cluster.options.producer_tick()
    }

    fn on_written(&mut self, now: Nanos) {
        self.producer.on_written(now);
    }

    fn tick(&mut self) -> Result<bool> {
        let (options, is_done) = (self.cluster.options, self.producer.tick(self.phase)?);
        if !is_done || !(options.one_way || options.transactions) {
            return Ok(is_done);
        }
        let now = self.phase.clock.now();
        match self.last_request {
            LastRequest::NotDue => self.last_request = LastRequest::Due { since: now },
            LastRequest::Due { since } | LastRequest::Sent { since, .. } => ensure!(
                now - since < nanos(options.timeout),
                "the broker did not read the last one-way requests within --timeout"
            ),
            LastRequest::Answered => {}
        }
        Ok(self.last_request == LastRequest::Answered)
    }
}
