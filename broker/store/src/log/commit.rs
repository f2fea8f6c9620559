//! Group commit: staged appends become a frame, the frame is written, and only
//! then is it applied and acknowledged.

use std::io;
use std::sync::Arc;

use super::space::Priority;
use super::staging::{Append, Batch, KEPT_BYTES, Kind};
use super::{AckStatus, Log, Retry, Stored, Work};
use crate::format::frame::{Frame, HEADER_BYTES, Header, RUN_HEADER_BYTES, Tip};
use crate::{AppendError, Disk, Flush, Now, Position, QueueId};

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
    pub appends: Vec<Append<W>>,
    pub rows: Vec<W>,
    pub has_batch: bool,
    /// The queues that held messages have joined in the last frame that had any.
    released: Vec<QueueId>,
    refused: Vec<(W, AppendError)>,
    /// A write that found the disk full.
    pub retry: Retry,
}

impl<W> Commit<W> {
    /// Every start of a log opens a new epoch.
    pub(super) fn after(tip: &Tip, epoch: u32) -> Self {
        Self {
            phase: Phase::Idle,
            epoch: tip.epoch.saturating_add(1).max(epoch),
            frame: Vec::new(),
            appends: Vec::new(),
            rows: Vec::new(),
            has_batch: false,
            released: Vec::new(),
            refused: Vec::new(),
            retry: Retry::default(),
        }
    }

    pub(super) fn is_writing(&self) -> bool {
        matches!(self.phase, Phase::Sealed { .. } | Phase::Writing { .. })
    }

    pub(super) fn refuse(&mut self, waiter: W, error: AppendError) {
        self.refused.push((waiter, error));
    }
}

impl<D: Disk, W> Log<D, W> {
    /// Hands back the waiters whose outcome is known. Call it after `poll`,
    /// `append`, `put` and any result: the next frame waits for it.
    pub fn complete(&mut self, mut answer: impl FnMut(W, Result<Stored<'_>, AppendError>)) {
        self.complete_appends(|waiter, outcome, _| answer(waiter, outcome));
    }

    /// As [`Log::complete`], with how each waiter's wait for replicas has ended.
    pub fn complete_appends(
        &mut self,
        mut answer: impl FnMut(W, Result<Stored<'_>, AppendError>, AckStatus),
    ) {
        self.unconfirmed.complete(&mut answer);
        let commit = &mut self.commit;
        if matches!(commit.phase, Phase::Stored) {
            let mut answer =
                |waiter, stored: Stored<'_>| answer(waiter, Ok(stored), AckStatus::Replicated);
            for mut append in commit.appends.drain(..) {
                append.answer(&commit.frame, &mut answer);
            }
            commit.rows.drain(..).for_each(|waiter| answer(waiter, Stored::Row));
            commit.frame.clear();
            commit.frame.shrink_to(KEPT_BYTES);
            commit.phase = Phase::Idle;
        }
        for (waiter, error) in commit.refused.drain(..) {
            answer(waiter, Err(error), AckStatus::Replicated);
        }
    }

    /// The queues in which messages have just come into sight that no waiter may tell of:
    /// held ones, copied ones, and those that have waited for replicas.
    pub fn take_released(&mut self) -> impl Iterator<Item = QueueId> {
        self.commit.released.drain(..).chain(self.unconfirmed.shown.drain(..))
    }

    /// The epoch in which this log writes its frames, unless it is a copy.
    pub fn epoch(&self) -> u32 {
        self.commit.epoch
    }

    pub(super) fn poll_write(&mut self, now: Now) -> Option<Work<D>> {
        let should_linger = self.should_linger(now.instant);
        match self.commit.phase {
            Phase::Idle if should_linger => {}
            Phase::Idle if self.is_copy() => {
                let mut frames = std::mem::take(&mut self.commit.frame);
                if !self.closing && self.take_received(&mut frames) {
                    self.commit.phase = Phase::Sealed { done: 0 };
                }
                self.commit.frame = frames;
            }
            Phase::Idle if self.closing || !self.unconfirmed.is_full() => self.seal(now),
            _ => {}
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
            durable: self.dir.options.flush == Flush::Sync,
        })
    }

    /// Makes the next frame, if there is anything to write and room for it.
    fn seal(&mut self, now: Now) {
        self.stage_restatement();
        self.stage_offsets(now.instant);
        if !self.find_room(now) {
            return;
        }
        let mut frame = std::mem::take(&mut self.commit.frame);
        frame.resize(HEADER_BYTES, 0);
        self.add_metadata(&mut frame);
        if self.staging.restated.is_empty() {
            self.add_messages(&mut frame, now.unix_millis);
        }
        let header = Header {
            log: self.dir.id,
            gap: false,
            epoch: self.commit.epoch,
            previous: self.state.tip.checksum.unwrap_or(0),
            position: self.head(),
            synced: self.flusher.synced,
            unix_millis: now.unix_millis,
        };
        header.seal(&mut frame, self.dir.salt);
        // Those that are left over have waited already.
        self.staging.waits_until.take_if(|_| self.staging.appends.is_empty());
        self.commit.frame = frame;
        self.commit.phase = Phase::Sealed { done: 0 };
    }

    pub(super) fn index_lags(&self) -> bool {
        self.unwritten.len() >= MAX_UNWRITTEN_SPANS
    }

    /// What the staged batch needs, unless it must wait for a trim's metadata or for the index.
    pub(super) fn batch_demand(&self) -> Option<(usize, Priority)> {
        // An index that finds the disk full catches up only after the move.
        let is_urgent = |batch: &Batch<W>| batch.moves && self.flusher.index_retry.cause.is_some();
        let batch = self.staging.batch.as_ref().filter(|_| self.staging.restated.is_empty());
        batch.filter(|batch| !self.index_lags() || is_urgent(batch)).map(Batch::demand)
    }

    /// Whether something wants a frame, and the first such thing fits at the head.
    fn find_room(&mut self, now: Now) -> bool {
        let index_lags = self.index_lags();
        if index_lags && let Some(cause) = self.flusher.index_retry.cause.clone() {
            self.refuse_staged(&cause);
        }
        let fits = |log: &mut Self, (len, priority): (usize, Priority)| {
            log.make_room(HEADER_BYTES + RUN_HEADER_BYTES + len, priority)
        };
        // The batch asks first, or a stream of others could use up the room that it waits for.
        let batch = self.batch_demand();
        if batch.is_some_and(|batch| fits(self, batch)) {
            return true;
        }
        let record =
            self.staging.next_metadata().map(|(record, priority)| (record.encoded_len(), priority));
        let append = self.staging.appends.front().filter(|_| !index_lags && batch.is_none());
        let append = append.map(|append| (append.bytes.len(), Priority::Messages));
        let empty = self.wants_empty_frame(now.instant).then_some((0, Priority::Offsets));
        let has_room = record.or(append).or(empty).is_some_and(|first| fits(self, first));
        self.space.needed |= batch.is_some();
        has_room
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
            Ok(_) if self.is_copy() => {
                let mut frames = std::mem::take(&mut self.commit.frame);
                self.apply_received(&mut frames, now.instant);
                (self.commit.frame, self.commit.phase) = (frames, Phase::Idle);
                self.commit.retry.succeeded();
            }
            Ok(_) => self.apply_written(now),
            // Only copy-on-write file systems run out of space inside a segment.
            // All of the frame is written again, so no page is left in doubt.
            Err(cause) if is_out_of_space(&cause) => {
                let path = self.segments.last().expect("it was written").path(&self.dir);
                self.commit.retry.failed(format!("cannot write {path:?}: {cause}"), now.instant);
                self.refuse_staged(&self.commit.retry.cause.clone().expect("it has just failed"));
            }
            Err(cause) => self.fail("write", self.head(), &cause),
        }
    }

    fn apply_written(&mut self, now: Now) {
        let frame = Frame::trusted(&self.commit.frame);
        let (header, has_runs) = (frame.header, frame.bytes.len() > HEADER_BYTES);
        let timers = self.state.span.timers.len();
        let applied = match self.unconfirmed.is_required {
            true => self.unconfirmed.apply_hidden(&mut self.state, &frame, now.instant),
            false => self.state.apply(&frame),
        };
        applied.expect("a frame that this log sealed applies");
        if self.commit.has_batch || self.state.span.timers.len() > timers {
            self.schedule_held(timers);
        }
        self.commit.retry.succeeded();
        self.commit.phase = Phase::Stored;
        if self.unconfirmed.is_required {
            let Commit { frame, appends, rows, phase, .. } = &mut self.commit;
            self.unconfirmed.keep(frame, appends, rows);
            *phase = Phase::Idle;
        }
        self.frame_written(&header, has_runs, now.instant);
        if self.state.span.is_full(self.state.tip.end) {
            self.end_span();
        }
    }

    /// Tells the scheduler of the frame's batch, and of the span's timers from `first_timer` on.
    fn schedule_held(&mut self, first_timer: usize) {
        let (scheduler, commit) = (&mut self.scheduler, &mut self.commit);
        let timers = &self.state.span.timers[first_timer..];
        timers.iter().for_each(|&timer| scheduler.upcoming.insert(timer));
        if std::mem::take(&mut commit.has_batch) {
            scheduler.end_batch(&self.state.pending.watermarks);
            commit.released.clear();
        }
        for append in &commit.appends {
            match append.kind {
                Kind::Released => {
                    scheduler.counts.delivered += 1;
                    commit.released.push(append.queue);
                }
                Kind::Moved => scheduler.counts.moved += 1,
                Kind::Recall => scheduler.recall_ended(&commit.frame[append.bytes.clone()]),
                Kind::Messages | Kind::Held => {}
            }
        }
        commit.released.dedup();
        let is_held = |append: &Append<W>| append.kind == Kind::Held;
        scheduler.earliest_unwritten.take_if(|_| !self.staging.appends.iter().any(is_held));
    }

    /// Stops writing for good. The kernel has by now marked the lost pages clean,
    /// so a second attempt could report success for data that is gone.
    pub(super) fn fail(&mut self, action: &str, at: Position, cause: &io::Error) {
        let segment = crate::segment::holding(&self.segments, at).expect("it is not trimmed");
        let message = format!(
            "cannot {action} {:?}: {cause}; the broker has stopped taking writes. Check the disk \
             and the kernel's log, then restart the broker",
            segment.path(&self.dir)
        );
        tracing::error!("{message}");
        let failure = self.failure.get_or_insert(AppendError::Failed(message.into())).clone();
        if matches!(self.commit.phase, Phase::Sealed { .. }) {
            self.abandon_frame(&failure);
        }
        self.refuse_staged(&failure);
        self.refuse_decisions(&failure);
        for waiter in self.staging.take_ordered_waiters() {
            self.commit.refuse(waiter, failure.clone());
        }
    }

    fn abandon_frame(&mut self, failure: &AppendError) {
        let Commit { appends, rows, refused, phase, .. } = &mut self.commit;
        let waiters = appends.drain(..).filter_map(|append| append.waiter).chain(rows.drain(..));
        refused.extend(waiters.map(|waiter| (waiter, failure.clone())));
        *phase = Phase::Idle;
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
