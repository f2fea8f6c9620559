//! Group commit: staged appends become a frame, the frame is written, and only
//! then is it applied and acknowledged.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use ringmq_protocol::record;

use super::space::Claim;
use super::staging::{Append, KEPT_BYTES};
use super::{Log, Refusal, Retry, Stored, Work};
use crate::format::frame::{
    Frame, HEADER_BYTES, Header, MAX_FRAME_BYTES, RUN_HEADER_BYTES, Run, RunKind,
};
use crate::state::Tip;
use crate::{Disk, Flush, Now, Position, Token};

/// A frame takes no more than this, unless one append is larger. Longer ones
/// would fall out of the processor's cache and gain nothing.
const FRAME_TARGET_BYTES: usize = 1 << 20;
/// With this many spans unwritten, messages wait for the index to catch up.
const MAX_UNWRITTEN_SPANS: usize = 3;

enum Phase {
    Idle,
    /// The frame has `done` bytes on their way to the disk, and is ours.
    Sealed {
        done: usize,
    },
    /// The owner holds the frame.
    Writing {
        done: usize,
    },
    /// The frame is applied, and its waiters have not been told.
    Stored,
}

pub(super) struct Commit<W> {
    phase: Phase,
    epoch: u32,
    frame: Vec<u8>,
    /// The frame's appends, with their ranges in it.
    appends: Vec<Append<W>>,
    rows: Vec<W>,
    refused: Vec<(W, Refusal)>,
    /// A write that found the disk full.
    pub retry: Retry,
}

impl<W> Commit<W> {
    /// Every start of a log opens a new epoch.
    pub(super) fn after(tip: &Tip) -> Self {
        Self {
            phase: Phase::Idle,
            epoch: tip.epoch.saturating_add(1),
            frame: Vec::new(),
            appends: Vec::new(),
            rows: Vec::new(),
            refused: Vec::new(),
            retry: Retry::default(),
        }
    }

    pub(super) fn is_writing(&self) -> bool {
        matches!(self.phase, Phase::Sealed { .. } | Phase::Writing { .. })
    }

    pub(super) fn refuse(&mut self, waiter: W, refusal: Refusal) {
        self.refused.push((waiter, refusal));
    }
}

impl<D: Disk, W> Log<D, W> {
    /// Hands back the waiters whose outcome is known. Call it after `poll`,
    /// `append`, `put` and any result: the next frame waits for it.
    pub fn settle(&mut self, mut answer: impl FnMut(W, Result<Stored<'_>, Refusal>)) {
        let commit = &mut self.commit;
        if matches!(commit.phase, Phase::Stored) {
            for Append { queue, bytes, count, waiter } in commit.appends.drain(..) {
                answer(
                    waiter,
                    Ok(Stored::Messages { queue, count, records: &commit.frame[bytes] }),
                );
            }
            commit.rows.drain(..).for_each(|waiter| answer(waiter, Ok(Stored::Row)));
            commit.frame.clear();
            commit.frame.shrink_to(KEPT_BYTES);
            commit.phase = Phase::Idle;
        }
        commit.refused.drain(..).for_each(|(waiter, refusal)| answer(waiter, Err(refusal)));
    }

    pub(super) fn poll_write(&mut self, now: Now) -> Option<Work<D>> {
        if matches!(self.commit.phase, Phase::Idle) {
            self.seal(now);
        }
        let Phase::Sealed { done } = self.commit.phase else {
            return None;
        };
        if !self.commit.retry.is_due(now.instant) {
            return None;
        }
        self.commit.phase = Phase::Writing { done };
        let segment = self.segments.last().expect("sealing found room in it");
        Some(Work::Write {
            file: Arc::clone(&segment.file),
            offset: self.head() - segment.start + done as u64,
            frame: std::mem::take(&mut self.commit.frame),
            skip: done,
            durable: self.home.options.flush == Flush::Sync,
        })
    }

    /// Makes the next frame, if there is anything to write and room for it.
    fn seal(&mut self, now: Now) {
        self.stage_restatement();
        self.stage_cursors(now.instant);
        if !self.find_room(now) {
            return;
        }
        let mut frame = std::mem::take(&mut self.commit.frame);
        frame.resize(HEADER_BYTES, 0);
        self.add_facts(&mut frame);
        if self.staging.restated.is_empty() && !self.index_lags() {
            self.add_messages(&mut frame, now.unix_millis);
        }
        let header = Header {
            log: self.home.id,
            gap: false,
            epoch: self.commit.epoch,
            previous: self.state.tip.checksum.unwrap_or(0),
            position: self.head(),
            synced: self.upkeep.synced,
            unix_millis: now.unix_millis,
        };
        header.seal(&mut frame, self.home.salt);
        self.commit.frame = frame;
        self.commit.phase = Phase::Sealed { done: 0 };
    }

    fn index_lags(&self) -> bool {
        self.unwritten.len() >= MAX_UNWRITTEN_SPANS
    }

    /// Whether something wants a frame, and the first such thing fits at the head.
    fn find_room(&mut self, now: Now) -> bool {
        let index_lags = self.index_lags();
        if index_lags && let Some(cause) = self.upkeep.index_retry.cause.clone() {
            self.refuse_staged(&cause);
        }
        let fact = self.staging.next_fact().map(|(fact, claim)| (fact.encoded_len(), claim));
        let append = self.staging.appends.front().filter(|_| !index_lags);
        let append = append.map(|append| (append.bytes.len(), Claim::Messages));
        let mark = self.wants_empty_frame(now.instant).then_some((0, Claim::Cursors));
        (fact.or(append).or(mark)).is_some_and(|(len, claim)| {
            self.make_room(HEADER_BYTES + RUN_HEADER_BYTES + len, claim)
        })
    }

    fn add_facts(&mut self, frame: &mut Vec<u8>) {
        let Some((first, _)) = self.staging.next_fact() else {
            return;
        };
        let target = FRAME_TARGET_BYTES.max(frame.len() + RUN_HEADER_BYTES + first.encoded_len());
        Run::write(frame, RunKind::Facts, |frame| {
            while let Some((fact, claim)) = self.staging.next_fact()
                && frame.len() + fact.encoded_len() <= self.room(claim).min(target)
            {
                fact.encode(frame);
                match claim {
                    Claim::Trim => drop(self.staging.restated.pop_front()),
                    Claim::Cursors => {
                        self.staging.cursors.pop_front();
                        self.upkeep.holds_cursors = true;
                    }
                    Claim::Messages => {
                        let row = self.staging.rows.pop_front();
                        self.commit.rows.extend(row.map(|(_, waiter)| waiter));
                    }
                }
            }
        });
    }

    /// Lays the appends that fit out by queue, so that a pull finds long runs.
    fn add_messages(&mut self, frame: &mut Vec<u8>, unix_millis: i64) {
        let Some(first) = self.staging.appends.front() else {
            return;
        };
        let with_first = frame.len() + RUN_HEADER_BYTES + first.bytes.len();
        let target = with_first.clamp(FRAME_TARGET_BYTES, MAX_FRAME_BYTES);
        let limit = self.room(Claim::Messages).min(target);
        let mut len = frame.len();
        let fits = |append: &&Append<W>| {
            len += RUN_HEADER_BYTES + append.bytes.len();
            len <= limit
        };
        let count = self.staging.appends.iter().take_while(fits).count();
        let head = self.head();
        let appends = &mut self.commit.appends;
        appends.extend(self.staging.appends.drain(..count));
        appends.sort_unstable_by_key(|append| (append.queue, append.bytes.start));
        for run in appends.chunk_by_mut(|a, b| a.queue == b.queue) {
            let queue = run[0].queue;
            let mut offset = self.state.queues.get(&queue).map_or(0, |queue| queue.next);
            Run::write(frame, RunKind::Messages(queue), |frame| {
                for append in run {
                    let start = frame.len();
                    frame.extend_from_slice(self.staging.records(&append.bytes));
                    append.bytes = start..frame.len();
                    let first = Token { log: self.home.id, position: head };
                    append.count = stamp(frame, &append.bytes, first, offset, unix_millis);
                    offset += append.count as u64;
                }
            });
        }
        self.staging.compact();
    }

    /// Takes the result of a [`Work::Write`], and its frame back.
    pub fn written(&mut self, frame: Vec<u8>, result: io::Result<usize>, now: Now) {
        let Phase::Writing { done } = self.commit.phase else {
            panic!("a write completed that was never asked for");
        };
        self.commit.frame = frame;
        let result = result.and_then(|len| match len {
            0 => Err(io::ErrorKind::WriteZero.into()),
            len => Ok(done + len),
        });
        self.commit.phase = Phase::Sealed { done: *result.as_ref().unwrap_or(&0) };
        if let Some(failure) = self.failure.clone() {
            return self.abandon_frame(&failure);
        }
        match result {
            Ok(done) if done < self.commit.frame.len() => {}
            Ok(_) => self.publish(now),
            // Only copy-on-write file systems run out of space inside a segment.
            // All of the frame is written again, so no page is left in doubt.
            Err(cause) if is_out_of_space(&cause) => {
                let path = self.segments.last().expect("it was written").path(&self.home);
                self.commit.retry.failed(format!("cannot write {path:?}: {cause}"), now.instant);
                self.refuse_staged(&self.commit.retry.cause.clone().expect("it has just failed"));
            }
            Err(cause) => self.fail("write", self.head(), &cause),
        }
    }

    fn publish(&mut self, now: Now) {
        let frame = Frame::trusted(&self.commit.frame);
        let (header, has_runs) = (frame.header, frame.bytes.len() > HEADER_BYTES);
        self.state.apply(&frame).expect("a frame that this log sealed applies");
        self.commit.retry.succeeded();
        self.commit.phase = Phase::Stored;
        self.frame_written(&header, has_runs, now.instant);
        if self.state.span.is_full(self.state.tip.end) {
            self.end_span();
        }
    }

    /// Stops writing for good. The kernel has by now marked the lost pages clean,
    /// so a second attempt could report success for data that is gone.
    pub(super) fn fail(&mut self, action: &str, at: Position, cause: &io::Error) {
        let segment = crate::segment::holding(&self.segments, at).expect("it is not trimmed");
        let message = format!(
            "cannot {action} {:?}: {cause}; the broker has stopped taking writes. Check the disk \
             and the kernel's log, then restart the broker",
            segment.path(&self.home)
        );
        tracing::error!("{message}");
        let failure = self.failure.get_or_insert(Refusal::Failed(message.into())).clone();
        if matches!(self.commit.phase, Phase::Sealed { .. }) {
            self.abandon_frame(&failure);
        }
        self.refuse_staged(&failure);
    }

    fn abandon_frame(&mut self, failure: &Refusal) {
        let Commit { appends, rows, refused, phase, .. } = &mut self.commit;
        let waiters = appends.drain(..).map(|append| append.waiter).chain(rows.drain(..));
        refused.extend(waiters.map(|waiter| (waiter, failure.clone())));
        *phase = Phase::Idle;
    }
}

/// Gives each record in `range` its offset, token and time. `first` is the frame's own place.
/// Returns how many there are.
fn stamp(frame: &mut [u8], range: &Range<usize>, first: Token, offset: u64, millis: i64) -> usize {
    let (mut at, mut count) = (range.start, 0);
    while at < range.end {
        let token = Token { position: first.position + at as u64, ..first };
        at += record::stamp(&mut frame[at..range.end], offset + count as u64, token.pack(), millis);
        count += 1;
    }
    count
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
