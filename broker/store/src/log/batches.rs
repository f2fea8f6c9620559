//! Appending Kafka's record batches: the format that they need, and their producers' order.
//!
//! A batch's sequence number is checked as its frame is made. All earlier frames have been applied
//! by then, so there is nothing to undo if a staged batch is refused.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_records::batch::Batch;

use super::staging::{Append, Kind};
use super::{Log, Retry};
use crate::disk::Disk;
use crate::error::{AppendError, Result};
use crate::format::FORMAT;
use crate::ids::{QueueId, QueueOffset};
use crate::producers::{MAX_PRODUCERS, ProducerKey, ProducerState, Producers, RefusedBatches};
use crate::state::MAX_FIRST_OFFSET;
use crate::task::TaskKind;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Raising {
    #[default]
    No,
    Wanted,
    UnderWay,
}

#[derive(Default)]
pub(super) struct Batches {
    /// No frame is made while the store's format is being raised.
    raising: Raising,
    pub retry: Retry,
    /// Set by the owner: why the format must not be raised.
    refusal: Option<AppendError>,
    /// Whether any has ever been staged.
    is_used: bool,
    refused: RefusedBatches<QueueId>,
    /// The producers as the frame that is being made leaves them.
    in_frame: HashMap<ProducerKey, ProducerState>,
}

impl Batches {
    #[inline]
    pub(super) fn awaits_format(&self) -> bool {
        self.raising != Raising::No
    }

    pub(super) fn want_format(&mut self) {
        if self.raising == Raising::No && self.retry.at.is_none() {
            self.raising = Raising::Wanted;
        }
    }

    /// Why the format is not raised for now.
    pub(super) fn format_refusal(&self) -> Option<AppendError> {
        self.refusal.as_ref().or(self.retry.at.and(self.retry.cause.as_ref())).cloned()
    }

    pub(super) fn remember_refused(&mut self, queue: QueueId, batch: &[u8]) {
        let sequence =
            Batch::parse(batch).ok().filter(|it| !it.is_marker()).and_then(|it| it.sequence());
        sequence.into_iter().for_each(|sequence| self.refused.insert(queue, sequence));
    }

    /// Refuses a batch that is not its producer's next. Otherwise it will get `offset`.
    #[inline]
    fn admit(
        &mut self,
        producers: &Producers,
        (queue, batch, offset): (QueueId, &Batch<'_>, QueueOffset),
        is_last_of_queue: bool,
    ) -> Result<(), AppendError> {
        let Some(sequence) = batch.sequence() else { return Ok(()) };
        let key = (queue, sequence.producer);
        let known = self.in_frame.get(&key).or_else(|| producers.get(key));
        match known {
            _ if batch.is_marker() => {}
            Some(state) => {
                state.check(sequence, batch.count())?;
                self.refused.remove(queue, sequence);
            }
            None if producers.len() >= MAX_PRODUCERS => {
                self.refused.insert(queue, sequence);
                let why = "too many idempotent producers have sent lately; keep producers open for longer";
                return Err(AppendError::NoSpace(why.into()));
            }
            None => self.refused.check(queue, sequence)?,
        }
        if !is_last_of_queue {
            let mut state = known.cloned().unwrap_or(ProducerState::new(sequence.epoch, 0));
            state.record(sequence, batch, offset);
            self.in_frame.insert(key, state);
        }
        Ok(())
    }
}

impl<D: Disk, W> Log<D, W> {
    /// The store's format.
    #[inline]
    pub fn format(&self) -> u8 {
        self.dir.format.current()
    }

    /// While the store has format 1, refuses batches for this reason, or takes them again.
    pub fn set_batch_refusal(&mut self, refusal: Option<AppendError>) {
        self.batches.refusal = refusal;
    }

    /// How long a silent producer is remembered, if that is less than a day.
    pub fn set_producer_expiration(&mut self, span: Duration) {
        self.state.pending.producers.keep_for(span);
    }

    /// Accepts a batch that has been validated. See [`Log::append`] and [`Log::append_light`].
    #[inline]
    pub fn append_batch(&mut self, queue: QueueId, batch: Batch<'_>, is_light: bool, waiter: W) {
        if let Some(append) = self.stage_batch(queue, batch, waiter) {
            append.is_light = is_light;
        }
        // A commit is decided in another log, which must not outlast the records.
        if batch.is_transactional() {
            self.sync_staged();
        }
    }

    /// Accepts a mirror's copy, which keeps its offset. It is refused unless it
    /// [follows](Batch::follows) on the queue's end by then.
    pub fn append_copy(&mut self, queue: QueueId, batch: Batch<'_>, waiter: W) {
        if let Some(append) = self.stage_batch(queue, batch, waiter) {
            append.keeps_offset = true;
        }
    }

    /// Why the store takes no batch for now.
    #[inline]
    pub(super) fn batch_refusal(&self) -> Option<AppendError> {
        if self.format() < FORMAT { self.batches.format_refusal() } else { None }
    }

    /// `None` if it was refused.
    #[inline]
    fn stage_batch(
        &mut self,
        queue: QueueId,
        batch: Batch<'_>,
        waiter: W,
    ) -> Option<&mut Append<W>> {
        if let Some(error) = self.batch_refusal() {
            let error = self.append_error(batch.footprint()).unwrap_or(error);
            self.refuse_batch(queue, batch, waiter, error);
            return None;
        }
        let encode = |out: &mut Vec<u8>| {
            out.extend_from_slice(batch.bytes());
            out.resize(out.len() + batch.footprint() - batch.bytes().len(), 0);
        };
        if !self.stage(queue, Kind::Batch, batch.footprint(), waiter, encode) {
            self.batches.remember_refused(queue, batch.bytes());
            return None;
        }
        Some(self.batch_staged(batch.count()))
    }

    /// Completes the last append, which is a batch of so many offsets.
    #[inline]
    pub(super) fn batch_staged(&mut self, count: u32) -> &mut Append<W> {
        self.batches.is_used = true;
        if self.format() < FORMAT {
            self.batches.want_format();
        }
        let append = self.staging.appends.back_mut().expect("it was staged");
        append.count = count as usize;
        append
    }

    /// Keeps the later batches of a producer from overtaking this one, which the owner has refused.
    pub fn remember_refused(&mut self, queue: QueueId, batch: &[u8]) {
        self.batches.remember_refused(queue, batch);
    }

    /// Refuses a batch for the time being, and keeps its producer's later ones from overtaking it.
    #[cold]
    pub fn refuse_batch(
        &mut self,
        queue: QueueId,
        batch: Batch<'_>,
        waiter: W,
        error: AppendError,
    ) {
        self.batches.remember_refused(queue, batch.bytes());
        self.commit.refuse(waiter, error);
    }

    /// Takes the batches that repeat or skip a number out of the frame that is being made.
    #[inline]
    pub(super) fn check_sequences(&mut self, unix_millis: i64) {
        if !self.batches.is_used {
            return;
        }
        self.state.pending.producers.expire(unix_millis);
        let (mut appends, mut has_refused) = (std::mem::take(&mut self.commit.appends), false);
        for run in appends.chunk_by_mut(|a, b| (a.queue, a.kind) == (b.queue, b.kind)) {
            let (queue, last) = (run[0].queue, run.len() - 1);
            if run[0].kind != Kind::Batch {
                continue;
            }
            let mut end = self.state.queues.get(&queue).map(|it| it.next);
            for (number, append) in run.iter_mut().enumerate() {
                let batch =
                    Batch::parse(self.staging.records(&append.bytes)).expect("it was staged");
                let producers = &self.state.pending.producers;
                let offset = end.unwrap_or_default();
                let admitted = match append.keeps_offset {
                    true => place(&batch, end),
                    false => self
                        .batches
                        .admit(producers, (queue, &batch, offset), number == last)
                        .map(|()| offset),
                };
                match admitted {
                    Ok(offset) => end = Some(offset + batch.count().into()),
                    Err(error) => {
                        self.commit.refuse(append.waiter.take().expect("a batch has one"), error);
                        has_refused = true;
                    }
                }
            }
        }
        if has_refused {
            appends.retain(|append| append.kind != Kind::Batch || append.waiter.is_some());
        }
        self.commit.appends = appends;
        self.batches.in_frame.clear();
    }

    pub(super) fn poll_format(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        let batches = &mut self.batches;
        // After a failure's pause, the next batch or received frame asks again.
        if batches.retry.at.take_if(|at| *at <= now).is_some() && self.copying.is_some() {
            batches.want_format();
        }
        (batches.raising == Raising::Wanted).then(|| {
            batches.raising = Raising::UnderWay;
            TaskKind::RaiseFormat
        })
    }

    pub(super) fn format_raised(&mut self, raised: Result<()>, now: Instant) {
        self.batches.raising = Raising::No;
        match raised {
            Ok(()) => self.batches.retry.succeeded(),
            Err(cause) => {
                self.batches.retry.failed(cause, now);
                let error = self.batches.retry.cause.clone().expect("it has just failed");
                for append in self.staging.take_batches() {
                    self.batches
                        .remember_refused(append.queue, self.staging.records(&append.bytes));
                    self.commit.refuse(append.waiter.expect("a batch has one"), error.clone());
                }
            }
        }
    }
}

/// The offset of a copy in a queue that ends there, or has had nothing.
fn place(copy: &Batch<'_>, end: Option<QueueOffset>) -> Result<QueueOffset, AppendError> {
    let offset = QueueOffset(copy.base_offset());
    // The queue must still be able to grow, and to be stated in a checkpoint.
    match copy.follows(end.map(|end| end.0)) && offset.0 <= MAX_FIRST_OFFSET.0 / 2 {
        true => Ok(offset),
        false => Err(AppendError::Misplaced { end: end.unwrap_or_default() }),
    }
}
