//! A share request under way: its acknowledgements, and rounds of reads until one has records.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_fetch_response::AcquiredRecords;
use ringmq_cluster::share::{OffsetReset, ShareSettings};
use ringmq_engine::quota::OUT;
use ringmq_engine::{Acquire, Acquired, Error, ErrorKind, Op, Output, QueueRef, ReplyTo, Start};
use ringmq_net::RequestId;

use super::{Sharing, WATCH};
use crate::refusal::Refusal;
use crate::session::Pending;
use crate::session::request::Request;
use crate::wire::Head;
use crate::wire::share::{PartitionKey, ShareRequest, ShareResponse};

/// The partitions that one round asks. Each may give a batch beyond its share.
const MAX_READS: usize = 16;
/// How soon a partition is asked again if it could leave no watch.
const POLL_EVERY: Duration = Duration::from_millis(100);

/// What an operation is for.
pub(super) enum Part {
    Settle(PartitionKey),
    /// With the index of the session's partition.
    Acquire(usize),
}

pub(super) struct Current {
    id: RequestId,
    pub head: Head,
    pub settings: ShareSettings,
    until: Instant,
    ends_session: bool,
    max_bytes: usize,
    /// 0 once it fetches no more.
    max_records: usize,
    is_exact: bool,
    /// How many partitions it has asked, which it does even if its time is up.
    asked: usize,
    parts: Vec<Part>,
    unfinished: usize,
    /// Each topic's id with its records and their bytes, for the quotas.
    delivered: Vec<(u128, [usize; 2])>,
    response: ShareResponse,
}

/// Java's consumer fails for good on a code that it does not expect.
fn expected(refusal: &Refusal) -> i16 {
    match refusal.error {
        ResponseError::PolicyViolation
        | ResponseError::RequestTimedOut
        | ResponseError::KafkaStorageError => ResponseError::NotLeaderOrFollower.code(),
        _ => refusal.code(),
    }
}

impl Current {
    pub(super) fn new(id: RequestId, head: Head, request: &ShareRequest, now: Instant) -> Self {
        let ShareRequest { max_bytes, max_records, is_exact, .. } = *request;
        let (settings, parts, delivered, response) = Default::default();
        let (until, ends_session) = (now + request.wait, request.epoch == -1);
        Self {
            id,
            head,
            settings,
            until,
            ends_session,
            max_bytes,
            max_records,
            is_exact,
            asked: 0,
            parts,
            unfinished: 0,
            delivered,
            response,
        }
    }

    pub(super) fn refuse(&mut self, refusal: Refusal) {
        (self.response.refusal, self.max_records, self.ends_session) = (Some(refusal), 0, false);
    }

    /// The other partitions are still asked, and the response does not wait.
    pub(super) fn fail(&mut self, key: PartitionKey, refusal: &Refusal) {
        let partition = self.response.partition(key);
        (partition.error_code, partition.error_message) = (expected(refusal), refusal.text());
        self.until = self.until.min(Instant::now() + POLL_EVERY);
    }

    pub(super) fn acknowledged(&mut self, key: PartitionKey, outcome: Result<(), Refusal>) {
        let partition = self.response.partition(key);
        if let Err(refusal) = outcome {
            (partition.acknowledge_error_code, partition.acknowledge_error_message) =
                (refusal.code(), refusal.text());
        }
    }

    fn acquired(&mut self, key: PartitionKey, Acquired { batches, ranges, records, .. }: Acquired) {
        self.delivered.push((key.0, [records, batches.len()]));
        let ranges = ranges.into_iter().map(|(offsets, deliveries)| {
            let range = AcquiredRecords::default()
                .with_first_offset(offsets.start().0 as i64)
                .with_last_offset(offsets.end().0 as i64);
            range.with_delivery_count(deliveries.try_into().unwrap_or(i16::MAX))
        });
        let partition = self.response.partition(key);
        (partition.records, partition.acquired_records, self.max_records) =
            (Some(batches.into()), ranges.collect(), 0);
    }
}

impl Sharing {
    /// The request that waits, unless it has operations under way.
    pub(in crate::session) fn idle_request(&self) -> Option<RequestId> {
        self.current.as_ref().filter(|it| it.unfinished == 0).map(|it| it.id)
    }

    pub(in crate::session) fn on_result(&mut self, part: u32, result: Result<Output, Error>) {
        let current = self.current.as_mut().expect("its operations hold a request up");
        current.unfinished -= 1;
        let refusal = |error: Error| match error.kind {
            ErrorKind::UnknownLease => Refusal::new(ResponseError::InvalidRecordState, error),
            _ => error.into(),
        };
        match (&current.parts[part as usize], result.map_err(refusal)) {
            (&Part::Settle(key), outcome) => current.acknowledged(key, outcome.map(drop)),
            (&Part::Acquire(index), outcome) => {
                let partition = &mut self.partitions[index];
                match outcome {
                    Ok(Output::Acquired(acquired)) if acquired.records > 0 => {
                        partition.is_empty = false;
                        current.acquired(partition.key, *acquired);
                    }
                    Ok(Output::Acquired(acquired)) => {
                        partition.is_watched |= acquired.is_watching;
                        let poll = (!partition.is_watched).then(|| Instant::now() + POLL_EVERY);
                        partition.recheck_at = acquired.recheck_at.into_iter().chain(poll).min();
                    }
                    Ok(_) => {}
                    Err(refusal) => {
                        partition.recheck_at = Some(Instant::now() + POLL_EVERY);
                        current.fail(partition.key, &refusal);
                    }
                }
            }
        }
    }
}

impl Request<'_> {
    pub(super) fn submit_share(
        &mut self,
        current: &mut Current,
        part: Part,
        (queue, op): (QueueRef, Op),
    ) {
        let to = ReplyTo {
            shard: self.shard.id(),
            request: current.id.0,
            part: current.parts.len() as u32,
        };
        current.parts.push(part);
        current.unfinished += 1;
        match self.state.pending.get(current.id) {
            Some(Pending::Share { unfinished, .. }) => *unfinished += 1,
            _ => self
                .state
                .pending
                .insert(current.id, Pending::Share { connection: self.id, unfinished: 1 }),
        }
        self.shard.submit(to, &self.session.client, queue, op);
    }

    /// Takes the connection's share request as far as it can go.
    pub(in crate::session) fn continue_share(&mut self) {
        // The first round goes with the acknowledgements, so that they share a write.
        let is_ready = |it: &mut Box<Sharing>| {
            it.current.as_ref().is_some_and(|it| it.unfinished == 0 || it.asked == 0)
        };
        let Some(mut sharing) = self.session.sharing.take_if(is_ready) else { return };
        let (mut current, now) =
            (sharing.current.take().expect("it is ready"), self.shard.now().instant);
        if current.unfinished == 0 {
            current.parts.clear();
        }
        let is_due = now >= current.until || !self.shard.is_serving();
        if is_due && current.asked >= sharing.partitions.len() {
            current.max_records = 0;
        }
        let recheck_at = self.start_share_round(&mut sharing, &mut current);
        if current.unfinished > 0 {
            sharing.current = Some(current);
        } else if current.max_records == 0 || is_due {
            self.respond_to_share(&mut sharing, current);
        } else {
            self.set_timer(recheck_at.map_or(current.until, |at| at.min(current.until)));
            sharing.current = Some(current);
        }
        self.session.sharing = Some(sharing);
    }

    /// Asks the next partitions that may have records. Returns when the first of the others may.
    fn start_share_round(
        &mut self,
        sharing: &mut Sharing,
        current: &mut Current,
    ) -> Option<Instant> {
        let holder = sharing.member.as_ref().filter(|_| current.max_records > 0)?.holder;
        let (now, count, mut reads) = (self.shard.now(), sharing.partitions.len(), Vec::new());
        for index in (sharing.turn..sharing.turn + count).map(|it| it % count) {
            let partition = &mut sharing.partitions[index];
            if reads.len() >= MAX_READS.min(current.max_records) {
                break;
            } else if !partition.is_in_session
                || partition.is_empty && partition.recheck_at.is_none_or(|at| now.instant < at)
            {
                continue;
            }
            // An arrival during the read takes this back.
            (partition.is_empty, partition.recheck_at, sharing.turn) = (true, None, index + 1);
            let admitted = self.shared_queue(partition.key).and_then(|(topic, queue)| {
                self.session.login.quota.admit_consumer(
                    &self.state.policy.quotas,
                    &topic.name,
                    "",
                )?;
                Ok(queue)
            });
            match admitted {
                Ok(queue) => reads.push((index, *partition.leased_in.insert(queue))),
                Err(refusal) => {
                    partition.recheck_at = Some(now.instant + POLL_EVERY);
                    current.fail(partition.key, &refusal);
                }
            }
        }
        current.asked += reads.len();
        for &(index, queue) in &reads {
            let start = match (current.settings.offset_reset, sharing.starts.get(&queue)) {
                (OffsetReset::Latest, _) => Start::End,
                (OffsetReset::ByDuration(_), Some(&offset)) => Start::At(offset),
                _ => Start::First,
            };
            let acquire = Acquire {
                holder,
                start,
                is_committed_only: current.settings.is_committed_only,
                max_records: current.max_records / reads.len(),
                is_exact: current.is_exact,
                max_bytes: current.max_bytes / reads.len(),
                watch: (!sharing.partitions[index].is_watched).then_some(WATCH | index as u32),
            };
            self.submit_share(current, Part::Acquire(index), (queue, Op::Acquire(acquire)));
        }
        sharing
            .partitions
            .iter()
            .filter(|it| it.is_in_session && it.is_empty)
            .filter_map(|it| it.recheck_at)
            .min()
    }

    fn respond_to_share(&mut self, sharing: &mut Sharing, current: Current) {
        let Current { id, head, settings, delivered, mut response, .. } = current;
        if current.ends_session {
            sharing.end(self.shard);
        }
        let (quotas, now) = (&self.state.policy.quotas, self.shard.now().instant);
        let pauses =
            delivered.into_iter().filter(|_| !quotas.is_empty()).filter_map(|(topic, amounts)| {
                Some(quotas.charge(&self.view.topic_by_id(topic)?.name, OUT, amounts, now))
            });
        response.throttle_millis = self.session.throttle(pauses.max().unwrap_or_default(), now);
        response.lock_millis = settings.lock_millis as i32;
        let mut encoded = Ok(());
        self.connections.respond(id, |out| out.bytes(|out| encoded = response.encode(head, out)));
        if let Err(why) = encoded {
            tracing::error!("{why}");
            self.connections.hand_off(self.id);
        }
    }
}
