//! Group commit: staged appends become a frame, the frame is written, and only
//! then is it applied and acknowledged.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_reactor::Buffer;

use super::frame_limit::FrameLimit;
use super::space::Priority;
use super::staging::{Append, Batch, Kind};
use super::tail::{Draft, Sealed};
use super::{AckStatus, Log, Retry, Stored, Work};
use crate::format::frame::{Frame, HEADER_BYTES, Header, RUN_HEADER_BYTES, Tip};
use crate::{AppendError, Disk, Now, Position, QueueId};

/// With this many spans unwritten, messages wait for the index to catch up.
const MAX_UNWRITTEN_SPANS: usize = 3;

enum Phase {
    Idle,
    /// The frame has `done` bytes written. If it `is_asked`, the owner is writing the rest.
    Writing {
        sealed: Sealed,
        done: usize,
        is_asked: bool,
    },
    /// The frame is applied, and its waiters have not been told.
    Stored(Buffer),
}

pub(super) struct Commit<W> {
    phase: Phase,
    epoch: u32,
    /// When the last frame with messages was made, and how long the next waits after that.
    sealed_at: Option<Instant>,
    pub interval: Duration,
    pub limit: FrameLimit,
    /// Scratch space for a frame's metadata, and for the order of its appends.
    pub metadata: Vec<u8>,
    pub order: Vec<u64>,
    /// Where in the frame each record ends.
    pub record_ends: Vec<u32>,
    /// The frame's appends, with their ranges in it.
    pub appends: Vec<Append<W>>,
    pub rows: Vec<W>,
    pub has_batch: bool,
    /// The frame is synced with its write, although the flush mode does not ask for that.
    pub must_sync: bool,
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
            sealed_at: None,
            interval: Duration::ZERO,
            limit: FrameLimit::default(),
            metadata: Vec::new(),
            order: Vec::new(),
            record_ends: Vec::new(),
            appends: Vec::new(),
            rows: Vec::new(),
            has_batch: false,
            must_sync: false,
            released: Vec::new(),
            refused: Vec::new(),
            retry: Retry::default(),
        }
    }

    pub(super) fn is_writing(&self) -> bool {
        matches!(self.phase, Phase::Writing { .. })
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.sealed_at.filter(|_| !self.interval.is_zero()).map(|at| at + self.interval)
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
        if let Phase::Stored(frame) = &commit.phase {
            let mut answer =
                |waiter, stored: Stored<'_>| answer(waiter, Ok(stored), AckStatus::Replicated);
            for mut append in commit.appends.drain(..) {
                append.answer(frame, &mut answer);
            }
            commit.rows.drain(..).for_each(|waiter| answer(waiter, Stored::Row));
            commit.phase = Phase::Idle;
        }
        for (waiter, error) in commit.refused.drain(..) {
            answer(waiter, Err(error), AckStatus::Replicated);
        }
    }

    /// The queues in which messages have just come into sight that no waiter may tell of:
    /// held ones, copied ones, downloaded ones, and those that have waited for replicas.
    pub fn take_released(&mut self) -> impl Iterator<Item = QueueId> {
        let released = self.commit.released.drain(..).chain(self.unconfirmed.shown.drain(..));
        released.chain(self.archive.cache.arrived.drain(..))
    }

    /// The epoch in which this log writes its frames, unless it is a copy.
    pub fn epoch(&self) -> u32 {
        self.commit.epoch
    }

    pub(crate) fn raise_epoch(&mut self, epoch: u32) {
        self.commit.epoch = self.commit.epoch.max(epoch);
    }

    /// The bytes that will follow the end of the log, once their write has completed.
    pub fn frame_being_written(&self) -> Option<&[u8]> {
        match &self.commit.phase {
            Phase::Writing { sealed, .. } => Some(&sealed.frames),
            _ => None,
        }
    }

    pub(super) fn poll_write(&mut self, now: Now) -> Option<Work<D>> {
        let should_linger = self.should_linger(now.instant);
        let draft = match self.commit.phase {
            Phase::Idle if should_linger || self.batches.awaits_format() => None,
            Phase::Idle if self.is_copy() && self.closing => None,
            Phase::Idle if self.is_copy() => self.take_received(now.instant),
            Phase::Idle if self.closing || !self.unconfirmed.is_full() => self.seal(now),
            _ => None,
        };
        if let Some(draft) = draft {
            let sealed = self.finish_draft(draft, now.instant);
            self.commit.phase = Phase::Writing { sealed, done: 0, is_asked: false };
        }
        // A write syncs only its own bytes, and a crash keeps no frame after one that it tears.
        if self.commit.must_sync && self.flusher.synced < self.state.tip.end {
            self.flusher.sync_due = Some(now.instant);
            return None;
        }
        let (head, durable) = (self.head(), self.is_synced() || self.commit.must_sync);
        let commit = &mut self.commit;
        let Phase::Writing { sealed, done, is_asked: is_asked @ false } = &mut commit.phase else {
            return None;
        };
        if !commit.retry.is_due(now.instant) {
            return None;
        }
        *is_asked = true;
        let segment = self.segments.last().expect("sealing found room in it");
        let (file, offset) = (Arc::clone(&segment.file), head - segment.start);
        // What a short write has left is not aligned.
        let blocks = sealed.blocks.as_ref().filter(|_| *done == 0);
        let (offset, bytes) = match blocks {
            Some((blocks, lead)) => (offset - *lead as u64, blocks.clone()),
            None => (offset + *done as u64, sealed.frames.slice(*done..sealed.frames.len())),
        };
        Some(Work::Write { file, offset, bytes, durable, direct: blocks.is_some() })
    }

    /// Makes the next frame, if there is anything to write and room for it.
    fn seal(&mut self, now: Now) -> Option<Draft> {
        self.stage_restatement();
        self.stage_offsets(now.instant);
        if !self.find_room(now) {
            return None;
        }
        let mut draft = self.fill_frame(now);
        self.commit.must_sync = self.staging.take_sync() && !self.is_synced();
        let header = Header {
            format: self.format(),
            log: self.dir.id,
            gap: false,
            epoch: self.commit.epoch,
            previous: self.state.tip.checksum.unwrap_or(0),
            position: self.head(),
            synced: self.flusher.synced,
            unix_millis: now.unix_millis,
        };
        header.seal(draft.frames(), self.dir.salt);
        // Those that are left over have waited already.
        self.staging.waits_until.take_if(|_| self.staging.appends.is_empty());
        if !self.commit.appends.is_empty() {
            self.commit.sealed_at = Some(now.instant);
        }
        Some(draft)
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

    /// Takes the result of a [`Work::Write`].
    pub fn written(&mut self, result: io::Result<usize>, now: Now) {
        let Phase::Writing { sealed, done, is_asked: is_asked @ true } = &mut self.commit.phase
        else {
            panic!("a write completed that was never asked for");
        };
        let lead = sealed.blocks.as_ref().filter(|_| *done == 0).map_or(0, |&(_, lead)| lead);
        let result = result.and_then(|len| match len {
            0 => Err(io::ErrorKind::WriteZero.into()),
            len => Ok(*done + len.saturating_sub(lead)),
        });
        (*done, *is_asked) = (*result.as_ref().unwrap_or(&0), false);
        let len = sealed.frames.len();
        if let Some(failure) = self.failure.clone() {
            return self.abandon_frame(&failure);
        }
        match result {
            Ok(done) if done < len => {}
            Ok(_) => self.end_write(now),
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

    fn end_write(&mut self, now: Now) {
        let Phase::Writing { sealed, .. } = std::mem::replace(&mut self.commit.phase, Phase::Idle)
        else {
            unreachable!("a write has just completed");
        };
        self.tail_written(&sealed, now.instant);
        self.commit.limit.record_write(now.instant - sealed.at, now.instant);
        self.commit.retry.succeeded();
        match self.is_copy() {
            true => self.apply_received(&sealed.frames, now.instant),
            false => self.apply_written(sealed.frames, now),
        }
    }

    fn apply_written(&mut self, bytes: Buffer, now: Now) {
        let frame = Frame::trusted(&bytes);
        prefetch_records(&bytes, &self.commit.record_ends);
        let (header, has_runs) = (frame.header, frame.bytes.len() > HEADER_BYTES);
        let timers = self.state.span.timers.len();
        let applied = match self.unconfirmed.is_required {
            true => self.unconfirmed.apply_hidden(&mut self.state, &frame, now.instant),
            false => self.state.apply(&frame),
        };
        applied.expect("a frame that this log sealed applies");
        if self.commit.has_batch || self.state.span.timers.len() > timers {
            self.schedule_held(&bytes, timers);
        }
        let Commit { appends, rows, phase, .. } = &mut self.commit;
        match self.unconfirmed.is_required {
            true => self.unconfirmed.keep(bytes, appends, rows),
            false => *phase = Phase::Stored(bytes),
        }
        self.frame_written(&header, has_runs, now.instant);
        if self.state.span.is_full(self.state.tip.end) {
            self.end_span();
        }
    }

    /// Tells the scheduler of the frame's batch, and of the span's timers from `first_timer` on.
    fn schedule_held(&mut self, frame: &[u8], first_timer: usize) {
        let (scheduler, commit) = (&mut self.scheduler, &mut self.commit);
        let timers = &self.state.span.timers[first_timer..];
        timers.iter().for_each(|&timer| scheduler.upcoming.insert(timer));
        // Timers are read back one by one, long after they have left the tail.
        if timers.iter().map(|timer| timer.size as usize).sum::<usize>() > frame.len() / 4 {
            self.tail.mode.need_cache();
        }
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
                Kind::Recall => scheduler.recall_ended(&frame[append.bytes.clone()]),
                Kind::Batch | Kind::Messages | Kind::Held => {}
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
        if matches!(self.commit.phase, Phase::Writing { is_asked: false, .. }) {
            self.abandon_frame(&failure);
        }
        self.refuse_staged(&failure);
        self.refuse_decisions(&failure);
        for waiter in self.staging.take_ordered_waiters() {
            self.commit.refuse(waiter, failure.clone());
        }
    }

    fn abandon_frame(&mut self, failure: &AppendError) {
        self.commit.must_sync = false;
        let Commit { appends, rows, refused, phase, .. } = &mut self.commit;
        let waiters = appends.drain(..).filter_map(|append| append.waiter).chain(rows.drain(..));
        refused.extend(waiters.map(|waiter| (waiter, failure.clone())));
        *phase = Phase::Idle;
    }
}

/// Loads the properties and the fixed fields around each record's end. The frame has left the
/// processor's cache during its write, and a walk through it would wait for each line in turn.
fn prefetch_records(frame: &[u8], ends: &[u32]) {
    let lines = |&end: &u32| [-128, -64, 0, 64].map(|at| (end as usize).wrapping_add_signed(at));
    let bytes = ends.iter().flat_map(lines).filter_map(|at| frame.get(at));
    std::hint::black_box(bytes.fold(0, |all, byte| all | byte));
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
