//! The rounds of reads that fill a fetch, and sharing its room among them.

use std::time::Duration;

use ringmq_engine::{Error, FetchResult, Op, Output, QueueRef, ReplyTo};
use ringmq_reactor::File;
use ringmq_store::Extent;

use super::table::{Piece, Watermarks};
use super::{Fetch, Fetching};
use crate::partitions;
use crate::refusal::Refusal;
use crate::session::Pending;
use crate::session::request::Request;

/// A read's least share of a fetch: the usual size of a batch, of which it takes one anyway.
const LEAST_SHARE: usize = 16 << 10;
/// Converted records are in memory, so a fetch has only so much of them, from a few reads at a time.
const MAX_CONVERTED_BYTES: usize = 4 << 20;
const CONVERSIONS_IN_ROUND: usize = 16;
/// As Kafka's `remote.fetch.max.wait.ms`.
const DOWNLOAD_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Read {
    key: u32,
    queue: QueueRef,
    op: ringmq_engine::Fetch,
    /// How many pieces its partition had before.
    pieces: usize,
    result: Option<Result<FetchResult, Refusal>>,
}

impl Read {
    pub(super) fn is_under_way(&self) -> bool {
        self.result.is_none()
    }
}

impl Fetching {
    /// Takes the result of the round's read with this number.
    pub(in crate::session) fn on_result(
        &mut self,
        number: u32,
        result: Result<Output, Error>,
        extents: &mut Vec<Extent<File>>,
    ) {
        let read = &mut self.round[number as usize];
        let partition = self.table.get(read.key);
        read.result = Some(result.map_err(Refusal::from).map(|output| {
            let Output::Fetched(mut fetched) = output else {
                unreachable!("a fetch gives no {output:?}")
            };
            partition.pieces.extend(extents.drain(..).map(Piece::Stored));
            if !fetched.converted.is_empty() {
                partition.pieces.push(Piece::Converted(std::mem::take(&mut fetched.converted)));
            }
            // At once, since the watch may fire before the round ends.
            partition.watched = partition.watched.or(fetched.is_watching.then_some(read.queue));
            fetched
        }));
    }
}

impl Request<'_> {
    /// Takes the connection's fetch as far as it can go, unless it has reads under way.
    pub(in crate::session) fn continue_fetch(&mut self) {
        let is_ready =
            |it: &mut Box<Fetching>| it.request().is_some_and(|(_, is_reading)| !is_reading);
        let Some(mut fetching) = self.session.fetching.take_if(is_ready) else { return };
        let mut fetch = fetching.current.take().expect("it is ready");
        self.end_round(&mut fetching, &mut fetch);
        self.refresh_topics(&mut fetching);
        fetch.is_urgent |= self.shard.now().instant >= fetch.until || !self.shard.is_serving();
        self.plan_round(&mut fetching, &mut fetch);
        let is_new = std::mem::take(&mut fetch.is_new);
        let is_done = fetch.is_urgent || fetch.is_full || fetch.bytes >= fetch.min_bytes;
        let now = self.shard.now().instant;
        let downloads_until = fetch
            .downloads_until
            .filter(|&at| now < at && fetch.bytes == 0 && self.shard.is_serving());
        if !fetching.round.is_empty() {
            self.start_round(&fetching, &fetch);
            fetching.current = Some(fetch);
        } else if is_done && !is_new && downloads_until.is_none() {
            self.respond_to_fetch(&mut fetching, &fetch);
        } else {
            // The news of a record whose producer has had its answer may be in this thread's mailbox.
            self.set_timer(if is_done { downloads_until.unwrap_or(now) } else { fetch.until });
            fetch.has_waited |= fetch.bytes > 0;
            fetching.current = Some(fetch);
        }
        self.session.fetching = Some(fetching);
    }

    fn plan_round(&mut self, fetching: &mut Fetching, fetch: &mut Fetch) {
        let (mut conversions, mut postponed) = (0, std::mem::take(&mut self.state.postponed));
        let mut most_reads =
            ((fetch.max_bytes - fetch.bytes.min(fetch.max_bytes)) / LEAST_SHARE).max(1);
        for _ in 0..fetching.table.candidate_count() {
            let key = fetching.table.pop_candidate().expect("they were counted");
            let Some(queue) = self.queue_to_read(fetching, fetch, key) else { continue };
            let partition = fetching.table.get(key);
            let has_bounds = partition.bounds.is_some_and(|it| it.end >= partition.next);
            let may_convert = partition.needs_conversion;
            // One that has records already would keep a busy fetch from ever ending.
            let is_served =
                partition.bytes > 0 && (fetch.is_urgent || fetch.bytes >= fetch.min_bytes);
            let waits = most_reads == 0 || may_convert && conversions == CONVERSIONS_IN_ROUND;
            if is_served || fetch.is_full && has_bounds {
                postponed.push(key);
                continue;
            }
            // Passing over all the rest in each round would take quadratic time.
            if waits && !fetch.is_full {
                fetching.table.push_first(key);
                break;
            }
            let room = (partition.wanted.max_bytes.max(0) as usize).saturating_sub(partition.bytes);
            let op = ringmq_engine::Fetch {
                from: partition.next,
                max_bytes: (!fetch.is_full).then_some(room),
                may_convert,
                is_committed_only: fetch.is_committed_only,
                watch: partition.watched.is_none().then_some(key),
            };
            fetching.round.push(Read {
                key,
                queue,
                op,
                pieces: partition.pieces.len(),
                result: None,
            });
            (most_reads, conversions) =
                (most_reads.saturating_sub(1), conversions + usize::from(may_convert));
        }
        postponed.drain(..).for_each(|key| fetching.table.push_candidate(key));
        self.state.postponed = postponed;
    }

    /// `None` if the partition needs no read: it has left, has an error, or is known to have nothing.
    fn queue_to_read(
        &mut self,
        fetching: &mut Fetching,
        fetch: &mut Fetch,
        key: u32,
    ) -> Option<QueueRef> {
        let table = &mut fetching.table;
        let partition = &mut table.partitions[key as usize];
        if !partition.is_in_session || partition.error != 0 {
            return None;
        }
        let queue = self.readable(&mut table.topics[partition.topic as usize]).and_then(|topic| {
            // Under a quota, a response is about a second's worth.
            let quotas = Some(&self.state.policy.quotas).filter(|it| !it.is_empty());
            if let Some(rate) = quotas.and_then(|it| it.read_rate(&topic.name)) {
                fetch.max_bytes = fetch.max_bytes.min(rate as usize);
            }
            let shared = &self.state.context.shared;
            let queue =
                partitions::queue(shared, topic, partition.number, partition.wanted.leader_epoch);
            queue.map_err(|refusal| self.count_refusal(&refusal))
        });
        match queue {
            Ok(queue) => {
                if partition.watched.take_if(|it| *it != queue).is_some() {
                    partition.bounds = None;
                }
                let is_at_end = partition.watched.is_some()
                    && partition.bounds.is_some_and(|it| {
                        (it.limit(fetch.is_committed_only)..=it.end).contains(&partition.next)
                    });
                if !is_at_end {
                    return Some(queue);
                }
            }
            Err(code) => (partition.error, fetch.is_urgent) = (code, true),
        }
        if partition.error != 0 || partition.reported != partition.bounds {
            fetching.list(key);
        }
        None
    }

    fn start_round(&mut self, fetching: &Fetching, fetch: &Fetch) {
        let reads = fetching.round.len();
        let share = fetch.max_bytes.saturating_sub(fetch.bytes) / reads;
        let converted_share = MAX_CONVERTED_BYTES / reads.min(CONVERSIONS_IN_ROUND);
        self.state
            .pending
            .insert(fetch.id, Pending::Fetch { connection: self.id, unfinished: reads });
        for (part, read) in (0..).zip(&fetching.round) {
            let share = if read.op.may_convert { share.min(converted_share) } else { share };
            let op = ringmq_engine::Fetch {
                max_bytes: read.op.max_bytes.map(|it| it.min(share)),
                ..read.op
            };
            let to = ReplyTo { shard: self.shard.id(), request: fetch.id.0, part };
            self.shard.submit(to, &self.session.client, read.queue, Op::Fetch(op));
        }
    }

    /// As in Kafka, the first batch of a response goes out whatever its size, and no other passes a limit.
    fn end_round(&mut self, fetching: &mut Fetching, fetch: &mut Fetch) {
        let (mut round, now) = (std::mem::take(&mut fetching.round), self.shard.now().instant);
        for Read { key, op, pieces, result, .. } in round.drain(..) {
            let partition = fetching.table.get(key);
            let fetched = match result.expect("the round has ended") {
                Ok(fetched) => fetched,
                Err(refusal) => {
                    // What it has read already goes out, and the next fetch meets the error.
                    if partition.bytes == 0 {
                        partition.error = self.count_refusal(&refusal);
                    }
                    (fetch.is_urgent, fetch.downloads_until) = (true, Some(now));
                    fetching.list(key);
                    continue;
                }
            };
            let bounds = Watermarks {
                start: fetched.bounds.min,
                stable: fetched.stable,
                end: fetched.bounds.next,
            };
            if fetched.is_downloading {
                fetch.downloads_until.get_or_insert(now + DOWNLOAD_WAIT);
                partition.bounds = Some(bounds);
                if partition.reported != partition.bounds {
                    fetching.list(key);
                }
                continue;
            }
            let (bytes, is_converted) = (
                fetched.bytes as usize,
                matches!(partition.pieces.get(pieces), Some(Piece::Converted(_))),
            );
            let fits = fetch.bytes + bytes <= fetch.max_bytes;
            let is_taken = bytes == 0 || fetch.bytes == 0 || fits && op.max_bytes >= Some(bytes);
            let has_more = fetched.next < bounds.limit(fetch.is_committed_only);
            partition.bounds = Some(bounds);
            if is_taken {
                // An earlier round may have listed one that began before this round.
                for &aborted in &fetched.aborted {
                    if aborted.first >= op.from || !partition.aborted.contains(&aborted) {
                        partition.aborted.push(aborted);
                    }
                }
                partition.next = fetched.next;
                (partition.messages, partition.bytes) =
                    (partition.messages + fetched.messages as usize, partition.bytes + bytes);
                partition.needs_conversion = is_converted
                    || bytes == 0 && (op.may_convert || has_more && op.max_bytes.is_some());
                fetch.bytes += bytes;
                fetch.converted_bytes += if is_converted { bytes } else { 0 };
            } else {
                partition.pieces.truncate(pieces);
            }
            fetch.is_full |= bytes > 0 && (fetch.bytes >= fetch.max_bytes || !is_taken)
                || fetch.converted_bytes >= MAX_CONVERTED_BYTES;
            fetch.is_urgent |= bytes > 0 && has_more;
            let is_unwatched = partition.watched.is_none();
            if partition.bytes > 0 || partition.reported != partition.bounds {
                fetching.list(key);
            }
            match (is_taken, bytes) {
                (false, _) => fetching.table.push_first(key),
                (true, 0) if has_more => fetching.table.push_candidate(key),
                // Without a watch, it is read again by the next fetch.
                _ if is_unwatched && !has_more => fetching.list(key),
                _ => {}
            }
        }
        fetching.round = round;
    }
}
