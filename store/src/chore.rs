//! The blocking work that a log needs done, away from its own thread.

use std::sync::Arc;

use tracing::{error, info};

use crate::disk::discard;
use crate::home::Home;
use crate::index::{Checkpoint, IndexFile};
use crate::scan::Scanner;
use crate::segment::Segment;
use crate::state::State;
use crate::{Disk, Position, QueueId, StoreError};

/// Chores of one lane must run in order. A slow lane must not hold up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Appends may be waiting for it.
    Allocate,
    Index,
    /// May take as long as replaying a segment.
    Rebuild,
    /// Should be paced.
    Delete,
}

impl Lane {
    pub const ALL: [Self; 4] = [Self::Allocate, Self::Index, Self::Rebuild, Self::Delete];
}

pub struct Chore<D: Disk> {
    pub(crate) home: Arc<Home<D>>,
    pub(crate) task: Task<D::File>,
}

pub(crate) enum Task<F> {
    CreateSegment {
        start: Position,
        len: u64,
    },
    WriteIndex(Arc<Checkpoint>),
    /// Finds each queue's first offset after this file.
    FindFloors(IndexFile<F>),
    /// Rebuilds the last of `indexes`.
    RebuildIndex {
        indexes: Vec<IndexFile<F>>,
        segments: Vec<Segment<F>>,
    },
    Delete {
        segment: Segment<F>,
        indexes: Vec<IndexFile<F>>,
    },
}

/// To be given back to the log that asked for the chore.
pub struct ChoreDone<F>(pub(crate) Done<F>);

pub(crate) enum Done<F> {
    Segment(Result<Segment<F>, StoreError>),
    Index(Result<IndexFile<F>, StoreError>),
    /// The error is the start of a damaged index file.
    Floors(Result<Vec<(QueueId, u64)>, Position>),
    Rebuilt(Option<Rebuilt<F>>),
    Deleted(Result<(), StoreError>),
}

pub(crate) struct Rebuilt<F> {
    pub index: IndexFile<F>,
    /// Each queue's first offset. A replay from the start of a trimmed log has no
    /// entries for lost offsets that precede the queue's first message.
    pub floors: Vec<(QueueId, u64)>,
}

impl<D: Disk> Chore<D> {
    pub fn lane(&self) -> Lane {
        match self.task {
            Task::CreateSegment { .. } => Lane::Allocate,
            Task::WriteIndex(_) | Task::FindFloors(_) => Lane::Index,
            Task::RebuildIndex { .. } => Lane::Rebuild,
            Task::Delete { .. } => Lane::Delete,
        }
    }

    /// Does the work. Deleted files go to `bury`: closing one frees its blocks,
    /// which is slow, so the caller should outlast every reader that holds it.
    pub fn run(self, mut bury: impl FnMut(Arc<D::File>)) -> ChoreDone<D::File> {
        let home = &*self.home;
        ChoreDone(match self.task {
            Task::CreateSegment { start, len } => Done::Segment(Segment::create(home, start, len)),
            Task::WriteIndex(checkpoint) => Done::Index(checkpoint.write(home)),
            Task::FindFloors(index) => Done::Floors(match index.extracts() {
                Ok(extracts) => Ok(extracts.iter().map(|e| (e.queue, e.end())).collect()),
                Err(_) => Err(index.header.start),
            }),
            Task::RebuildIndex { indexes, segments } => Done::Rebuilt(
                rebuild(home, &indexes, &segments)
                    .inspect(|new| info!("rebuilt {:?}", home.index_path(new.index.header.start)))
                    .inspect_err(|cause| error!("cannot rebuild an index: {cause}"))
                    .ok(),
            ),
            Task::Delete { segment, indexes } => {
                // The segment first: one without an index would cost a full replay.
                let index_paths = indexes.iter().map(|index| home.index_path(index.header.start));
                let mut paths = std::iter::once(segment.path(home)).chain(index_paths);
                let deleted = paths.try_for_each(|path| discard(&home.disk, &path));
                bury(segment.file);
                indexes.into_iter().for_each(|index| bury(index.file));
                Done::Deleted(deleted)
            }
        })
    }
}

/// Replays from the nearest earlier checkpoint that reads back.
fn rebuild<D: Disk>(
    home: &Home<D>,
    indexes: &[IndexFile<D::File>],
    segments: &[Segment<D::File>],
) -> Result<Rebuilt<D::File>, StoreError> {
    let (target, earlier) = indexes.split_last().expect("the damaged file is among them");
    let index_keys = home.options.index_keys;
    let restored = earlier.iter().rev().find_map(|index| index.restore(index_keys).ok());
    let mut state = restored.unwrap_or_else(|| State::new(segments[0].start, index_keys));
    let mut scanner = Scanner::new(home, segments);
    let follows = target.header.follows;
    while state.tip.end < target.header.tip.end {
        let ends_here = |state: &State| {
            state.tip.end == follows || state.tip.end < follows && state.span.is_full(state.tip.end)
        };
        let Some(replayed) = scanner.replay(&mut state, ends_here)? else {
            let remains = scanner.remains(state.tip.end..target.header.tip.end)?;
            return Err(scanner.damage_after(&state.tip, &remains).into());
        };
        if let Some(passed) = replayed.checkpoint {
            state.release(Arc::new(passed));
        }
    }
    let mut checkpoint = state.checkpoint().expect("a span has at least one frame");
    checkpoint.span.follows = follows;
    let floors = state.queues.iter().map(|(&id, queue)| (id, queue.min)).collect();
    Ok(Rebuilt { index: checkpoint.write(home)?, floors })
}
