//! Long-polling pulls, one outstanding for each queue.

use anyhow::{Context, Result};
use ringmq_records::record;
use ringmq_remoting::Frame;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::pull::{PullRequest, PullResponse, flag};

use super::{Cluster, Responses};
use crate::clock::Nanos;
use crate::connection::{Request, Session};
use crate::consumer::Consumer;
use crate::phase::Phase;

/// What Java's push consumer asks for.
pub(super) const SUSPEND_MILLIS: i64 = 15_000;

pub(super) struct Pulls<'a, 'run> {
    cluster: &'a Cluster<'a>,
    consumer: &'a mut Consumer<'run>,
    phase: &'a Phase,
    /// Whether a pull is unanswered, by slot, which is also the pull's opaque.
    outstanding: Vec<bool>,
}

impl<'a, 'run> Pulls<'a, 'run> {
    pub fn new(
        cluster: &'a Cluster<'a>,
        consumer: &'a mut Consumer<'run>,
        phase: &'a Phase,
    ) -> Self {
        Self { cluster, outstanding: vec![false; consumer.queue_count()], consumer, phase }
    }
}

impl Responses for Pulls<'_, '_> {
    fn on_response(&mut self, frame: &Frame<'_>, bytes: usize, now: Nanos) -> Result<()> {
        let slot = frame.head.opaque as usize;
        let outstanding = self.outstanding.get_mut(slot).filter(|pending| **pending);
        *outstanding.context("the broker answered a pull twice, or one that was not made")? = false;
        match frame.head.code {
            response::SUCCESS
            | response::PULL_NOT_FOUND
            | response::PULL_RETRY_IMMEDIATELY
            | response::PULL_OFFSET_MOVED => {
                let mut messages = 0;
                for record in record::iter(frame.body) {
                    self.consumer.on_message(slot, record?.body(), now)?;
                    messages += 1;
                }
                self.consumer.tally.traffic.count_request(messages, bytes);
                let next_offset = PullResponse::parse(frame)?.next_begin_offset;
                self.consumer.on_pulled(slot, next_offset, now);
            }
            code => self.consumer.on_refused(slot, code, frame.remark.unwrap_or("")),
        }
        Ok(())
    }
}

impl Session for Pulls<'_, '_> {
    fn next_request(&mut self, out: &mut Vec<u8>, _now: Nanos) -> Request {
        let options = self.cluster.options;
        // Live consumers commit as they go, like Java's. Rereading would commit backwards.
        let commit = if options.backlog.is_none() { flag::COMMIT_OFFSET } else { 0 };
        let Some(pull) = self.consumer.next_pull() else { return Request::None };
        let (topic, queue_id) = self.cluster.locate(pull.queue);
        self.outstanding[pull.slot] = true;
        PullRequest {
            consumer_group: &options.prefix,
            topic,
            queue_id,
            queue_offset: pull.offset as i64,
            max_messages: options.pull_batch as i32,
            max_bytes: Some(i32::MAX),
            sys_flag: flag::SUSPEND | flag::SUBSCRIPTION | commit,
            commit_offset: pull.offset as i64,
            suspend_timeout_millis: SUSPEND_MILLIS,
            subscription: Some("*"),
            sub_version: 0,
            expression_type: Some("TAG"),
        }
        .write(out, self.cluster.head(request::PULL_MESSAGE, pull.slot as i32));
        Request::Appended
    }

    fn tick(&mut self) -> Result<bool> {
        Ok(self.consumer.tick(self.phase))
    }
}
