//! The blocking work that a log needs done, away from its own thread.

use std::ops::Range;
use std::sync::Arc;

use tracing::{error, info};

use crate::archive::{Archive, ArchiveError};
use crate::bounds::{Bounds, QueueBounds};
use crate::disk::discard;
use crate::download::{Downloaded, Request};
use crate::dropped::DroppedQueues;
use crate::fetch::{FetchItem, HeldCopies, fetch};
use crate::index::{Checkpoint, IndexFile, QueueSlice, Timer};
use crate::log_dir::LogDir;
use crate::scan::Scanner;
use crate::segment::Segment;
use crate::state::State;
use crate::timer_window::{Gathered, Gathering};
use crate::verify::{Examination, Examined};
use crate::{Advice, Disk, DiskFile, Position, Result, TimerId};

/// Where a task runs. A log's tasks in one pool must run in order, and not hold up another pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskPool {
    /// Creates segments, for which appends may be waiting.
    Allocate,
    Index,
    /// Reads or replays a span, which may take as long as replaying a segment.
    Rebuild,
    /// Deletes segments, which the owner should pace.
    Delete,
    /// Reads the held messages that are due.
    Fetch,
    /// Looks for the timers that come next.
    Gather,
    /// Advises the page cache.
    Cache,
    /// Writes zeros over the next segments.
    PreZero,
    /// Reads from the archive. These tasks are the only ones that run side by side, in any order.
    Download,
}

impl TaskPool {
    pub const ALL: [Self; 9] = [
        Self::Allocate,
        Self::Index,
        Self::Rebuild,
        Self::Delete,
        Self::Fetch,
        Self::Gather,
        Self::Cache,
        Self::PreZero,
        Self::Download,
    ];

    /// Whether the pool's work grows with the traffic, so that one thread would limit it.
    pub fn scales(self) -> bool {
        matches!(self, Self::Allocate | Self::Index | Self::Fetch | Self::Gather)
    }

    pub fn thread_name(self) -> &'static str {
        match self {
            Self::Allocate => "allocate",
            Self::Index => "index",
            Self::Rebuild => "rebuild",
            Self::Delete => "delete",
            Self::Fetch => "fetch",
            Self::Gather => "gather",
            Self::Cache => "cache",
            Self::PreZero => "warm",
            Self::Download => "download",
        }
    }
}

pub struct Task<D: Disk> {
    pub(crate) dir: Arc<LogDir<D>>,
    pub(crate) task: TaskKind<D::File>,
}

pub(crate) enum TaskKind<F> {
    CreateSegment {
        start: Position,
        len: u64,
    },
    RaiseFormat,
    PreZero(Arc<F>, Range<u64>),
    Advise(Vec<(Arc<F>, Advice, Range<u64>)>),
    WriteIndex(Arc<Checkpoint>),
    /// Finds each queue's first offset after the span, which is the end of its bounds there.
    FindMinOffsets(ReplaySource<F>),
    RebuildIndex(ReplaySource<F>),
    Delete {
        segment: Segment<F>,
        indexes: Vec<IndexFile<F>>,
    },
    Fetch {
        wanted: Vec<FetchItem<F>>,
        moves: bool,
    },
    Gather(Gathering<F>, ReplaySource<F>),
    Examine(Examination<F>),
    Download(Arc<Archive>, Box<Request>),
    /// Adds up the timers that are not of these queues.
    SumTimers {
        index: IndexFile<F>,
        dropped: DroppedQueues,
    },
}

/// What it takes to replay one span, which is that of the last of `indexes`.
pub(crate) struct ReplaySource<F> {
    pub indexes: Vec<IndexFile<F>>,
    pub segments: Vec<Segment<F>>,
}

/// A task's result, to be given back to the log that asked for it.
pub struct TaskDone<F>(pub(crate) Done<F>);

pub(crate) enum Done<F> {
    Segment(Result<Segment<F>>),
    Format(Result<()>),
    PreZeroed(std::io::Result<()>),
    Advised,
    Index(Result<IndexFile<F>>),
    MinOffsets(Result<QueueBounds>),
    Rebuilt(Option<Rebuilt<F>>),
    Deleted(Result<()>),
    Fetched(HeldCopies),
    Gathered(Gathered),
    Examined(Examined),
    Downloaded(Box<Request>, Result<Downloaded<F>, ArchiveError>),
    Summed { index: Position, bytes: Option<u32> },
}

pub(crate) struct Rebuilt<F> {
    pub index: IndexFile<F>,
    /// The bounds at the span's end. A replay from the start of a trimmed log has no
    /// entries for lost offsets that precede the queue's first message.
    pub bounds: QueueBounds,
}

impl<D: Disk> Task<D> {
    pub fn pool(&self) -> TaskPool {
        match self.task {
            TaskKind::CreateSegment { .. } | TaskKind::RaiseFormat => TaskPool::Allocate,
            TaskKind::PreZero(..) => TaskPool::PreZero,
            TaskKind::Advise(_) => TaskPool::Cache,
            TaskKind::WriteIndex(_) => TaskPool::Index,
            TaskKind::FindMinOffsets(_)
            | TaskKind::RebuildIndex(_)
            | TaskKind::SumTimers { .. }
            | TaskKind::Examine(_) => TaskPool::Rebuild,
            TaskKind::Delete { .. } => TaskPool::Delete,
            TaskKind::Fetch { .. } => TaskPool::Fetch,
            TaskKind::Gather(..) => TaskPool::Gather,
            TaskKind::Download(..) => TaskPool::Download,
        }
    }

    /// Does the work. Deleted files go to `defer_close`: closing one frees its blocks,
    /// which is slow, so the caller should outlast every reader that holds it.
    pub fn run(self, mut defer_close: impl FnMut(Arc<D::File>)) -> TaskDone<D::File> {
        let dir = &*self.dir;
        TaskDone(match self.task {
            TaskKind::CreateSegment { start, len } => {
                Done::Segment(Segment::create(dir, start, len))
            }
            TaskKind::RaiseFormat => Done::Format(dir.format.raise(&dir.disk)),
            TaskKind::PreZero(file, range) => Done::PreZeroed(write_zeros(&*file, range)),
            TaskKind::Advise(pieces) => {
                pieces.into_iter().for_each(|(file, advice, range)| file.advise(advice, range));
                Done::Advised
            }
            TaskKind::WriteIndex(checkpoint) => Done::Index(checkpoint.write(dir)),
            TaskKind::FindMinOffsets(source) => Done::MinOffsets(source.min_offsets(dir)),
            TaskKind::RebuildIndex(source) => Done::Rebuilt(
                source
                    .rebuild(dir)
                    .inspect(|new| info!("rebuilt {:?}", dir.index_path(new.index.header.start)))
                    .inspect_err(|cause| error!("cannot rebuild an index: {cause}"))
                    .ok(),
            ),
            TaskKind::Delete { segment, indexes } => {
                // The segment first: one without an index would cost a full replay.
                let index_paths = indexes.iter().map(|index| dir.index_path(index.header.start));
                let mut paths = std::iter::once(segment.path(dir)).chain(index_paths);
                let deleted = paths.try_for_each(|path| discard(&dir.disk, &path));
                defer_close(segment.file);
                indexes.into_iter().for_each(|index| defer_close(index.file));
                Done::Deleted(deleted)
            }
            TaskKind::Fetch { wanted, moves } => Done::Fetched(fetch(dir, &wanted, moves)),
            TaskKind::Download(archive, request) => {
                let outcome = request.run(&archive, &dir.disk);
                Done::Downloaded(request, outcome)
            }
            TaskKind::Examine(examination) => Done::Examined(examination.run()),
            TaskKind::SumTimers { index, dropped } => {
                let mut bytes = 0_u32;
                let read = index.timers_after(TimerId::MIN, |timer| {
                    if !dropped.contains(timer.queue) {
                        bytes = bytes.saturating_add(timer.size);
                    }
                    true
                });
                Done::Summed { index: index.header.start, bytes: read.ok().map(|()| bytes) }
            }
            TaskKind::Gather(gathering, source) => {
                Done::Gathered(gathering.run(|start| source.timers(dir, start)))
            }
        })
    }
}

fn write_zeros(file: &impl DiskFile, range: Range<u64>) -> std::io::Result<()> {
    // Larger writes would make larger pages, which cost every small commit more.
    static ZEROS: [u8; 16 << 10] = [0; _];
    for offset in range.clone().step_by(ZEROS.len()) {
        file.write(&ZEROS[..ZEROS.len().min((range.end - offset) as usize)], offset)?;
    }
    file.sync()
}

impl<F: DiskFile> ReplaySource<F> {
    /// A damaged index is not rebuilt for this: on a full disk, it could not be written.
    fn min_offsets<D: Disk<File = F>>(&self, dir: &LogDir<D>) -> Result<QueueBounds> {
        let bounds = |it: &QueueSlice| (it.queue, Bounds { min: it.first, next: it.end() });
        match self.indexes.last().map(IndexFile::slices) {
            Some(Ok(slices)) => Ok(slices.iter().map(bounds).collect()),
            _ => Ok(self.replay(dir)?.snapshot.bounds),
        }
    }

    /// The timers of the span at `start`, which may be any of `indexes`.
    fn timers<D: Disk<File = F>>(&self, dir: &LogDir<D>, start: Position) -> Option<Vec<Timer>> {
        let count = self.indexes.partition_point(|index| index.header.start <= start);
        let span =
            Self { indexes: self.indexes[..count].to_vec(), segments: self.segments.clone() };
        let replayed = span.replay(dir).inspect_err(|cause| error!("timers must wait: {cause}"));
        replayed.ok().map(|checkpoint| checkpoint.span.timers)
    }

    fn rebuild<D: Disk<File = F>>(&self, dir: &LogDir<D>) -> Result<Rebuilt<F>> {
        let checkpoint = self.replay(dir)?;
        Ok(Rebuilt { index: checkpoint.write(dir)?, bounds: checkpoint.snapshot.bounds })
    }

    /// Replays from the nearest earlier checkpoint that reads back.
    fn replay<D: Disk<File = F>>(&self, dir: &LogDir<D>) -> Result<Checkpoint> {
        let Self { indexes, segments } = self;
        let (target, earlier) = indexes.split_last().expect("the span's file is among them");
        let index_keys = dir.options.index_keys;
        let restored =
            earlier.iter().rev().find_map(|index| State::restore(index, index_keys).ok());
        let mut state = restored.unwrap_or_else(|| State::new(segments[0].start, index_keys));
        let mut scanner = Scanner::new(dir, segments);
        let follows = target.header.follows;
        while state.tip.end < target.header.tip.end {
            let ends_here = |state: &State| {
                state.tip.end == follows
                    || state.tip.end < follows && state.span.is_full(state.tip.end)
            };
            let Some(replayed) = scanner.replay(&mut state, ends_here)? else {
                let leftovers = scanner.leftovers(state.tip.end..target.header.tip.end)?;
                return Err(scanner.damage_after(&state.tip, &leftovers).into());
            };
            if let Some(passed) = replayed.checkpoint {
                state.release(Arc::new(passed));
            }
        }
        let mut checkpoint = state.checkpoint().expect("a span has at least one frame");
        checkpoint.span.follows = follows;
        Ok(checkpoint)
    }
}
