//! One running log: group commit, reads, and the maintenance of its files.
//!
//! The owner calls [`Log::poll`] until it returns nothing, does the [`Work`],
//! reports each result, and collects answers with [`Log::complete`]. Nothing in
//! here blocks or reads a clock.
//!
//! One write is in flight at a time. Appends that arrive meanwhile share the
//! next one, so batches grow with load and an idle log adds no delay.
//! With replicas, any number of written frames may then be waiting for them.
//! Invariant: readers see exactly the frames that have been acknowledged.

mod archive;
mod batches;
mod block_cache;
mod blocking;
mod cache;
mod commit;
mod copying;
mod damage;
mod describe;
mod dropped;
mod encode;
mod flusher;
mod frame_limit;
mod group_state;
mod held;
mod held_scan;
mod misses;
mod offsets;
mod plan;
mod read;
mod read_archived;
mod read_batches;
mod recent;
mod restatement;
mod scheduler;
mod space;
mod staging;
mod tail;
mod timer_bytes;
mod timer_count;
mod transactions;
mod trim;
mod tuning;
mod unconfirmed;
mod verified;
mod write_mode;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

pub use archive::ArchiveStatus;
pub use block_cache::MAX_DOWNLOADS;
pub use copying::{ChangedRow, LogSlice, Mismatch, Trimmed};
pub use describe::{ActiveProducer, ProducerCounts};
pub use held::CheckBack;
pub use held_scan::{HeldMessage, HeldScan};
pub use read::{Candidate, Fetched, Limits, TimeBound};
pub use read_batches::FetchedBatches;
pub use scheduler::HeldCounts;
pub use timer_count::TimerCount;
pub use trim::LostMessages;
pub use tuning::Tuning;
pub use unconfirmed::AckStatus;
pub use write_mode::DirectWrites;

use ringmq_reactor::Buffer;

use crate::index::{Checkpoint, IndexFile, Located, Pages, Span, Timer, Wait};
use crate::log_dir::LogDir;
use crate::recovery::Recovered;
use crate::segment::Segment;
use crate::state::State;
use crate::task::{Done, TaskKind};
use crate::{
    AppendError, Disk, GroupId, Hold, LogId, Now, OpenMode, Position, QueueId, Task, TaskDone,
    TimerId,
};
use ringmq_records::batch::Batch;

/// What the log needs its owner to do.
pub enum Work<D: Disk> {
    /// Write `bytes` at `offset`, synced if `durable`, then call [`Log::written`]. If `direct`, they
    /// are whole blocks in aligned memory, and should go past the page cache.
    Write { file: Arc<D::File>, offset: u64, bytes: Buffer, durable: bool, direct: bool },
    /// Sync the file's data, then call [`Log::synced`].
    Sync(Arc<D::File>),
    /// Run it where blocking is allowed, then call [`Log::task_done`].
    Task(Task<D>),
}

/// Something that now meets the log's flush mode.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    /// The records as consumers will read them, with their offsets filled in.
    Messages { queue: QueueId, count: usize, records: &'a [u8] },
    /// A batch as consumers will read it.
    Batch { queue: QueueId, batch: Batch<'a> },
    /// A record that will join its queue later. It has its physical offset, and no queue offset.
    Held { queue: QueueId, hold: Hold, record: &'a [u8] },
    /// A row, or anything else that is no message.
    Row,
}

/// `W` is whatever the owner needs in order to answer an append.
pub struct Log<D: Disk, W> {
    dir: Arc<LogDir<D>>,
    state: State,
    /// Each segment holds at least one frame, or is about to. The last is being written.
    segments: Vec<Segment<D::File>>,
    indexes: Vec<IndexFile<D::File>>,
    /// Spans that have ended and wait to become index files, oldest first.
    unwritten: VecDeque<Arc<Checkpoint>>,
    staging: staging::Staging<W>,
    checked: dropped::Checked,
    batches: batches::Batches,
    commit: commit::Commit<W>,
    tail: tail::Tail,
    unconfirmed: unconfirmed::Unconfirmed<W>,
    /// See [`Log::send_unwritten_frames`].
    sends_unwritten_frames: bool,
    /// What has been received, if this log is a copy of another replica's.
    copying: Option<copying::Copying>,
    scheduler: scheduler::Scheduler<W>,
    offsets: offsets::Offsets,
    space: space::Allocation<D::File>,
    trim: trim::Trim,
    flusher: flusher::Flusher,
    timer_bytes: timer_bytes::TimerBytes,
    cache: cache::Cache,
    misses: misses::Misses,
    verified: verified::Verified,
    damages: damage::Damages,
    archive: archive::ArchiveState<D::File>,
    tuning: Tuning,
    /// Scratch space for reads.
    pages: Pages,
    found: Vec<Located>,
    /// Set by the owner: why messages are refused.
    write_block: Option<AppendError>,
    /// Set by the owner: why every write and every delivery is refused.
    fence: Option<AppendError>,
    failure: Option<AppendError>,
    closing: bool,
    /// Records keep their store times, and nothing is delivered: see [`Log::begin_import`].
    is_importing: bool,
}

impl<D: Disk, W> Log<D, W> {
    pub(crate) fn new(recovered: Recovered<D>, mode: &OpenMode) -> Self {
        let Recovered { dir, state, segments, indexes, unwritten, has_unrecorded_sync } = recovered;
        let (epoch, copying) = match *mode {
            OpenMode::Lead { epoch } => (epoch, None),
            OpenMode::Copy { .. } => (0, Some(copying::Copying::default())),
        };
        Self {
            fence: copying.as_ref().map(|_| AppendError::Fenced("this broker is a slave".into())),
            copying,
            unconfirmed: unconfirmed::Unconfirmed::default(),
            sends_unwritten_frames: false,
            tail: tail::Tail::default(),
            staging: staging::Staging::default(),
            checked: dropped::Checked::default(),
            batches: batches::Batches::default(),
            commit: commit::Commit::after(&state.tip, epoch),
            scheduler: scheduler::Scheduler::new(),
            offsets: offsets::Offsets::default(),
            space: space::Allocation::default(),
            trim: trim::Trim::default(),
            flusher: flusher::Flusher::after(&state.tip, has_unrecorded_sync),
            timer_bytes: timer_bytes::TimerBytes::default(),
            cache: cache::Cache::default(),
            misses: misses::Misses::default(),
            verified: verified::Verified::after(state.tip.end),
            damages: damage::Damages::default(),
            archive: archive::ArchiveState::new(&dir),
            tuning: Tuning::default(),
            pages: Pages::new(Wait::Never),
            found: Vec::new(),
            write_block: None,
            failure: None,
            closing: false,
            is_importing: false,
            dir,
            state,
            segments,
            indexes,
            unwritten,
        }
    }

    pub fn id(&self) -> LogId {
        self.dir.id
    }

    /// The next thing to do, if any.
    pub fn poll(&mut self, now: Now) -> Option<Work<D>> {
        let task = match self.failure {
            Some(_) => (self.poll_rebuild(now.instant))
                .or_else(|| self.poll_examination(now.instant))
                .or_else(|| self.poll_download(now.instant)),
            None if self.is_copy() || self.is_importing => {
                if let Some(work) = self.poll_write(now).or_else(|| self.poll_sync(now.instant)) {
                    return Some(work);
                }
                self.poll_tasks(now.instant)
            }
            None => {
                self.advance_trim();
                // These come first, since the trim that waits for them may want a frame.
                let held = self.poll_gathering(now.instant).or_else(|| self.poll_batch(now));
                if held.is_none()
                    && let Some(work) = self.poll_write(now).or_else(|| self.poll_sync(now.instant))
                {
                    return Some(work);
                }
                held.or_else(|| self.poll_tasks(now.instant))
            }
        }?;
        Some(Work::Task(Task { dir: Arc::clone(&self.dir), task }))
    }

    fn poll_tasks(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        (self.poll_format(now))
            .or_else(|| self.poll_allocation(now))
            .or_else(|| self.poll_index(now))
            .or_else(|| self.poll_rebuild(now))
            .or_else(|| self.poll_examination(now))
            .or_else(|| self.poll_trim(now))
            .or_else(|| self.poll_timer_sum())
            .or_else(|| self.poll_pre_zero())
            .or_else(|| self.poll_cache(now))
            .or_else(|| self.poll_download(now))
    }

    /// When `poll` may have work again although nothing else has happened.
    /// Call it after `poll` has returned nothing for this `now`.
    pub fn deadline(&self, now: Now) -> Option<Instant> {
        let deadlines = [
            self.commit.retry.at,
            self.scheduler.deadline(now).filter(|_| self.failure.is_none()),
            self.offsets.due,
            self.space.retry.at,
            self.trim.retry.at,
            self.batches.retry.at,
            self.staging.waits_until,
            self.flusher.sync_due,
            self.flusher.sync_due_if_enough,
            self.flusher.sync_record_due,
            self.flusher.index_retry.at,
            self.flusher.rebuild_after,
            self.damages.recheck_at,
            self.archive.cache.deadline(),
        ];
        // One that has passed is waiting for some work in flight, not for time.
        let deadlines = deadlines.into_iter().chain(self.cache.deadlines());
        deadlines.flatten().filter(|&at| at > now.instant).min()
    }

    pub fn task_done(&mut self, done: TaskDone<D::File>, now: Now) {
        match done.0 {
            Done::Segment(created) => self.segment_created(created, now.instant),
            Done::PreZeroed(zeroed) => self.piece_zeroed(zeroed),
            Done::Format(raised) => self.format_raised(raised, now.instant),
            Done::Advised => self.cache.is_advising = false,
            Done::Index(written) => self.index_written(written, now.instant),
            Done::MinOffsets(min_offsets) => self.min_offsets_found(min_offsets),
            Done::Rebuilt(index) => self.index_rebuilt(index, now.instant),
            Done::Deleted(deleted) => self.segment_deleted(deleted, now.instant),
            Done::Summed { index, bytes } => self.timers_summed(index, bytes),
            Done::Fetched(copies) => self.fetched(copies, now.instant),
            Done::Examined(examined) => self.examined(examined, now.instant),
            Done::Gathered(gathered) => self.gathered(gathered, now.instant),
            Done::Downloaded(request, outcome) => self.downloaded(&request, outcome, now.instant),
        }
    }

    /// Refuses new messages for this reason, or takes them again.
    pub fn set_write_block(&mut self, write_block: Option<AppendError>) {
        self.write_block = write_block;
    }

    /// Refuses every request to write for this reason, or takes them again. A copy never does.
    pub fn set_fence(&mut self, fence: Option<AppendError>) {
        if fence.is_some() || !self.is_copy() {
            self.fence = fence;
        }
    }

    pub fn fence(&self) -> Option<&AppendError> {
        self.fence.as_ref()
    }

    /// Why the log cannot store messages for the time being, whatever its write block says.
    pub fn write_error(&self) -> Option<&AppendError> {
        let no_index = self.flusher.index_retry.cause.as_ref().filter(|_| self.index_lags());
        self.commit.retry.cause.as_ref().or(self.space.error()).or(no_index)
    }

    /// The fence, or a write block that is for a failed disk. Only those stop held messages too.
    fn stop_cause(&self) -> Option<&AppendError> {
        let failure = self.write_block.as_ref().filter(|it| matches!(it, AppendError::Failed(_)));
        self.fence.as_ref().or(failure)
    }

    /// Why the log has stopped writing for good.
    pub fn failure(&self) -> Option<&AppendError> {
        self.failure.as_ref()
    }

    /// Starts to write and sync all that is pending, and a checkpoint after it.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// After `close`: `None` while work remains, then whether all of it is durable.
    pub fn closed(&self) -> Option<Result<(), AppendError>> {
        if let Some(failure) = &self.failure {
            return Some(Err(failure.clone()));
        }
        // What has been acknowledged is synced even if the rest cannot be written.
        if self.flusher.synced < self.state.tip.end {
            return None;
        }
        if self.commit.is_writing() {
            return self.commit.retry.cause.clone().map(Err);
        }
        if self.has_something_to_write() {
            return self.space.error().cloned().map(Err);
        }
        // Without its checkpoint the log is whole all the same, only slower to open.
        let indexed = self.unwritten.is_empty() && self.state.span.is_empty();
        (indexed || self.flusher.index_retry.cause.is_some()).then_some(Ok(()))
    }

    fn has_something_to_write(&self) -> bool {
        !self.staging.is_empty()
            || self.scheduler.is_busy()
            || self.offsets.due.is_some()
            || self.owes_sync_record() && !self.is_copy()
    }

    /// The rows whose keys start with `prefix`, without it.
    pub fn rows<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let rows = self.state.rows.iter();
        rows.filter_map(|(key, value)| Some((key.strip_prefix(prefix.as_bytes())?, &**value)))
    }

    /// The lowest ids that nothing in this log has used.
    pub fn unused_ids(&self) -> (QueueId, GroupId) {
        let pending = &self.state.pending;
        let group_states = || pending.group_states.keys().map(|key| (key.queue, key.group));
        let uses = || self.state.offsets.keys().copied().chain(group_states());
        let queues = self.state.queues.keys().copied().chain(pending.dropped.last());
        let queues = queues.chain(pending.halves.values().map(|half| half.queue));
        let queues = queues.chain(uses().map(|(queue, _)| queue));
        let next_queue = queues.map(|queue| queue.0 + 1).max().unwrap_or(0);
        let next_group = uses().map(|(_, group)| group.0 + 1).max().unwrap_or(0);
        (QueueId(next_queue), GroupId(next_group))
    }

    /// The spans that are in memory, newest first.
    fn spans(&self) -> impl Iterator<Item = &Span> + Clone {
        let ended = self.unwritten.iter().rev().map(|checkpoint| &checkpoint.span);
        std::iter::once(&self.state.span).chain(ended)
    }

    /// The timers and recalls that have no index file yet, and are not done.
    fn timers_in_memory(&self) -> impl Iterator<Item = &Timer> {
        let timers = self.spans().flat_map(|span| &span.timers);
        timers.filter(|it| !self.state.pending.watermarks.is_done(it.id, it.position))
    }

    /// The index files that may have pending timers.
    fn indexes_with_timers(&self) -> impl Iterator<Item = &IndexFile<D::File>> {
        let watermarks = &self.state.pending.watermarks;
        self.indexes.iter().filter(|index| index.may_have_after(TimerId::MIN, watermarks))
    }

    /// The index file of the span that holds `position`, unless that span is in memory.
    fn index_at(&self, position: Position) -> Option<&IndexFile<D::File>> {
        let after = self.indexes.partition_point(|index| index.header.start <= position);
        self.indexes[..after].last().filter(|index| position < index.header.tip.end)
    }

    fn end_span(&mut self) {
        self.unwritten.extend(self.state.checkpoint().map(Arc::new));
    }
}

/// Something that failed for a reason that may pass, such as a full disk.
#[derive(Default)]
struct Retry {
    /// Why it last failed, until it succeeds.
    cause: Option<AppendError>,
    at: Option<Instant>,
}

impl Retry {
    const PAUSE: std::time::Duration = std::time::Duration::from_secs(1);

    fn is_due(&self, now: Instant) -> bool {
        self.at.is_none_or(|at| at <= now)
    }

    fn failed(&mut self, cause: impl std::fmt::Display, now: Instant) {
        if self.cause.is_none() {
            tracing::error!("{cause}; trying again every second");
        }
        self.cause = Some(AppendError::NoSpace(cause.to_string().into()));
        self.at = Some(now + Self::PAUSE);
    }

    fn succeeded(&mut self) {
        if let Some(cause) = std::mem::take(self).cause {
            tracing::info!("resolved: {cause}");
        }
    }
}
