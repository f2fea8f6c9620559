//! Checking a log's index files: each page by itself, and each file against the log.

use std::collections::VecDeque;

use super::Finding;
use crate::format::metadata::Metadata;
use crate::ids::IdMap;
use crate::index::{Checkpoint, IndexError, IndexFile, Located, Pages, Span, TimerSummary, Wait};
use crate::log_dir::LogDir;
use crate::recovery::Indexes;
use crate::snapshot::Snapshot;
use crate::state::State;
use crate::{Damage, Disk, DiskFile, Position, QueueId, Result, TimerId};

pub(super) struct IndexCheck<F> {
    /// The files that the broker would use and the replay has not passed, each
    /// with whether all of its pages are intact.
    ahead: VecDeque<(IndexFile<F>, bool)>,
    /// The state at the newest checkpoint that reads back, used by the broker or not.
    pub newest: Option<State>,
    pub synced: Position,
    /// A finding already says that the files stop short of the log.
    is_incomplete: bool,
}

impl<F: DiskFile> IndexCheck<F> {
    pub(super) fn open<D: Disk<File = F>>(
        dir: &LogDir<D>,
        log_start: Position,
        findings: &mut Vec<Finding>,
    ) -> Result<Self> {
        let Indexes { usable, unusable, synced } = Indexes::open(dir, log_start)?;
        let mut report = |start, offset, what| {
            findings.push(Finding::Index { path: dir.index_path(start), offset, what });
        };
        let mut ahead = VecDeque::new();
        for index in &usable {
            let verified = index.verify();
            if let Err(offset) = verified {
                report(index.header.start, offset, "a page is unreadable or fails its checksum");
            }
            ahead.push_back((index.clone(), verified.is_ok()));
        }
        let (mut all, mut is_incomplete) = (usable, false);
        for start in unusable {
            let index = IndexFile::open(dir, start)?;
            // A deletion that was interrupted leaves files below the start of the log.
            if start >= log_start && index.is_none() {
                is_incomplete = true;
                report(start, 0, "its header or its size is wrong");
            }
            all.extend(index);
        }
        all.sort_by_key(|index| index.header.tip.end);
        let newest = all.iter().rev().find_map(|index| State::restore(index, false).ok());
        Ok(Self { ahead, newest, synced, is_incomplete })
    }

    /// Where the next file's span ends.
    pub(super) fn next_end(&self) -> Option<Position> {
        self.ahead.front().map(|(index, _)| index.header.tip.end)
    }

    /// Compares a span of the replay with its file. One in the last segment need have none.
    pub(super) fn compare<D>(
        &mut self,
        dir: &LogDir<D>,
        replayed: &Checkpoint,
        in_last_segment: bool,
    ) -> Option<Finding> {
        let Some((index, is_intact)) = self.ahead.pop_front() else {
            if in_last_segment || std::mem::replace(&mut self.is_incomplete, true) {
                return None;
            }
            let path = dir.index_path(replayed.span.start);
            return Some(Finding::Index { path, offset: 0, what: "the file is missing" });
        };
        if !is_intact || agrees(&index, replayed).unwrap_or(false) {
            return None;
        }
        // Its checksums hold, so the broker would believe it and the ones after it.
        (self.newest, self.is_incomplete) = (None, true);
        self.ahead.clear();
        let (position, what) = (index.header.start, "the index disagrees with the log");
        let path = dir.index_path(position);
        Some(Finding::Damage(Damage { path, offset: 0, log: dir.id, position, what }))
    }
}

fn agrees<F: DiskFile>(index: &IndexFile<F>, replayed: &Checkpoint) -> Result<bool, IndexError> {
    let (header, span) = (&index.header, &replayed.span);
    let same_span = header.start == span.start
        && (header.tip.end, header.tip.checksum) == (replayed.tip.end, replayed.tip.checksum)
        && header.times == span.times;
    Ok(same_span
        && same_metadata(&State::restore(index, false)?, &replayed.snapshot)
        && same_entries(index, replayed)?
        && same_timers(index, span)?
        // With messageIndexEnable off, no keys are indexed.
        && (header.keys == 0 || same_keys(index, replayed)?))
}

/// The index may know more: it can date from before a trim.
fn same_metadata(indexed: &State, replayed: &Snapshot) -> bool {
    let pending = &indexed.pending;
    let is_dropped = |queue: &QueueId| pending.dropped.contains(*queue);
    replayed.metadata().all(|record| match &record {
        Metadata::Bounds { queue, next, .. } => {
            indexed.queues.get(queue).is_some_and(|q| q.next == *next) || is_dropped(queue)
        }
        Metadata::Offset { queue, group, offset } => {
            indexed.offsets.get(&(*queue, *group)) == Some(offset) || is_dropped(queue)
        }
        Metadata::Row { key, value } => indexed.rows.get(key) == Some(value),
        Metadata::Trim { before } => indexed.trimmed >= *before,
        Metadata::GroupState { key, value } => {
            pending.group_states.get(key) == Some(value) || is_dropped(&key.queue)
        }
        Metadata::Watermark(watermark) => pending.watermarks.imply(watermark),
        Metadata::Half { origin, half } => {
            pending.halves.get(origin).is_some_and(|known| known.position == half.position)
                || is_dropped(&half.queue)
        }
        Metadata::Dropped { queues } => pending.dropped.contains_all(queues),
        // A replay of a trimmed log does not know where its first epoch began.
        Metadata::Epoch(epoch) => epoch.number <= indexed.tip.epoch,
        // A silent producer is forgotten at no set moment.
        Metadata::Producer { key, state } => pending
            .producers
            .get(*key)
            .is_none_or(|known| known.batches.last() == state.batches.last()),
        // A replay of a trimmed log may not know where one began, and prunes the aborted at other times.
        Metadata::Open { key, .. } => {
            pending.transactions.open_in(key.0, key.1).is_some() || is_dropped(&key.0)
        }
        Metadata::Aborted { .. } => true,
        Metadata::Archived { queue, range } => {
            let covers = |it: &crate::archived_range::ArchivedRange| {
                it.start >= range.start && it.end >= range.end
            };
            pending.archived.get(queue).is_some_and(covers) || is_dropped(queue)
        }
        Metadata::NoRow { .. } | Metadata::Checked { .. } | Metadata::Ended { .. } => false,
    })
}

fn same_timers<F: DiskFile>(index: &IndexFile<F>, span: &Span) -> Result<bool, IndexError> {
    let (mut expected, mut indexed) = (span.timers.clone(), Vec::new());
    expected.sort_unstable();
    index.timers_after(TimerId::MIN, |timer| {
        indexed.push(timer);
        true
    })?;
    Ok(indexed == expected && index.header.timers == TimerSummary::of(&expected))
}

fn same_entries<F: DiskFile>(
    index: &IndexFile<F>,
    replayed: &Checkpoint,
) -> Result<bool, IndexError> {
    let is_message = |located: &Located| located.size > 0;
    let pages = &mut Pages::new(Wait::Allowed);
    let mut indexed = Vec::new();
    for slice in index.slices()?.iter().filter(|slice| slice.contains(slice.first)) {
        let entries = index.entries(slice, slice.first, usize::MAX, pages)?;
        let messages = entries.filter(|(_, located)| is_message(located));
        indexed.extend(messages.map(|(offset, located)| (slice.queue, offset, located)));
    }
    let mut next: IdMap<_, _> = replayed.next_offsets().collect();
    let mut expected = Vec::new();
    for entry in replayed.span.entries.iter().rev() {
        let offset = next.get_mut(&entry.queue).expect("a span's queues have bounds");
        let located = replayed.span.locate(entry);
        offset.0 -= u64::from(located.count);
        expected.push((entry.queue, *offset, located));
    }
    expected.retain(|(.., located)| is_message(located));
    expected.sort_unstable_by_key(|&(queue, offset, _)| (queue, offset));
    Ok(indexed == expected)
}

fn same_keys<F: DiskFile>(index: &IndexFile<F>, replayed: &Checkpoint) -> Result<bool, IndexError> {
    let span = &replayed.span;
    let position = |entry: u32| span.locate(&span.entries[entry as usize]).position;
    let mut expected: Vec<_> =
        span.keys.iter().map(|key| (key.hash, position(key.entry))).collect();
    let mut indexed = index.keys()?;
    expected.sort_unstable();
    indexed.sort_unstable();
    Ok(indexed == expected)
}
