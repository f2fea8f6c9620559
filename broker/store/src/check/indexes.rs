//! Checking a log's index files: each page by itself, and each file against the log.

use std::collections::VecDeque;

use super::Finding;
use crate::format::fact::Fact;
use crate::home::Home;
use crate::ids::IdMap;
use crate::index::{Checkpoint, IndexError, IndexFile, Located, Pages, Span, TimerSummary, Wait};
use crate::recovery::Indexes;
use crate::state::State;
use crate::{Damage, Disk, DiskFile, Position, StoreError, TimerId};

pub(super) struct IndexAudit<F> {
    /// The files that the broker would use and the replay has not passed, each
    /// with whether all of its pages are intact.
    ahead: VecDeque<(IndexFile<F>, bool)>,
    /// The state at the newest checkpoint that reads back, used by the broker or not.
    pub newest: Option<State>,
    pub synced: Position,
    /// A finding already says that the files stop short of the log.
    is_incomplete: bool,
}

impl<F: DiskFile> IndexAudit<F> {
    pub(super) fn open<D: Disk<File = F>>(
        home: &Home<D>,
        log_start: Position,
        findings: &mut Vec<Finding>,
    ) -> Result<Self, StoreError> {
        let Indexes { usable, unusable, synced } = Indexes::open(home, log_start)?;
        let mut report = |start, offset, what| {
            findings.push(Finding::Index { path: home.index_path(start), offset, what });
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
            let index = IndexFile::open(home, start)?;
            // A deletion that was interrupted leaves files below the start of the log.
            if start >= log_start && index.is_none() {
                is_incomplete = true;
                report(start, 0, "its header or its size is wrong");
            }
            all.extend(index);
        }
        all.sort_by_key(|index| index.header.tip.end);
        let newest = all.iter().rev().find_map(|index| index.restore(false).ok());
        Ok(Self { ahead, newest, synced, is_incomplete })
    }

    /// Where the next file's span ends.
    pub(super) fn next_end(&self) -> Option<Position> {
        self.ahead.front().map(|(index, _)| index.header.tip.end)
    }

    /// Compares a span of the replay with its file. One in the last segment need have none.
    pub(super) fn compare<D>(
        &mut self,
        home: &Home<D>,
        replayed: &Checkpoint,
        in_last_segment: bool,
    ) -> Option<Finding> {
        let Some((index, is_intact)) = self.ahead.pop_front() else {
            if in_last_segment || std::mem::replace(&mut self.is_incomplete, true) {
                return None;
            }
            let path = home.index_path(replayed.span.start);
            return Some(Finding::Index { path, offset: 0, what: "the file is missing" });
        };
        if !is_intact || agrees(&index, replayed).unwrap_or(false) {
            return None;
        }
        // Its checksums hold, so the broker would believe it and the ones after it.
        (self.newest, self.is_incomplete) = (None, true);
        self.ahead.clear();
        let (position, what) = (index.header.start, "the index disagrees with the log");
        let path = home.index_path(position);
        Some(Finding::Damage(Damage { path, offset: 0, log: home.id, position, what }))
    }
}

fn agrees<F: DiskFile>(index: &IndexFile<F>, replayed: &Checkpoint) -> Result<bool, IndexError> {
    let (header, span) = (&index.header, &replayed.span);
    let same_span = header.start == span.start
        && (header.tip.end, header.tip.checksum) == (replayed.tip.end, replayed.tip.checksum)
        && header.times == span.times;
    Ok(same_span
        && same_facts(&index.restore(false)?, &replayed.facts)
        && same_entries(index, replayed)?
        && same_timers(index, span)?
        // With messageIndexEnable off, no keys are indexed.
        && (header.keys == 0 || same_keys(index, replayed)?))
}

/// The index may know more: it can date from before a trim.
fn same_facts(indexed: &State, replayed: &[Fact]) -> bool {
    let pending = &indexed.pending;
    let is_dropped = |queue| pending.dropped.contains(queue);
    replayed.iter().all(|fact| match fact {
        Fact::Bounds { queue, next, .. } => {
            indexed.queues.get(queue).is_some_and(|q| q.next == *next)
        }
        Fact::Cursor { queue, group, offset } => {
            indexed.cursors.get(&(*queue, *group)) == Some(offset) || is_dropped(queue)
        }
        Fact::Row { key, value } => indexed.rows.get(key) == Some(value),
        Fact::Trim { before } => indexed.trimmed >= *before,
        Fact::Note { key, value } => {
            pending.notes.get(key) == Some(value) || is_dropped(&key.queue)
        }
        Fact::Mark(mark) => pending.marks.imply(mark),
        Fact::Half { origin, half } => {
            pending.halves.get(origin).is_some_and(|known| known.position == half.position)
                || is_dropped(&half.queue)
        }
        Fact::Dropped { queue } => is_dropped(queue),
        // A replay of a trimmed log does not know where its first epoch began.
        Fact::Epoch(epoch) => epoch.number <= indexed.tip.epoch,
        Fact::NoRow { .. } | Fact::Checked { .. } | Fact::Ended { .. } => false,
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
    for extract in index.extracts()?.iter().filter(|extract| extract.contains(extract.first)) {
        let entries = index.entries(extract, extract.first, usize::MAX, pages)?;
        let numbered = entries
            .zip(extract.first.until(extract.end()))
            .filter(|(located, _)| is_message(located));
        indexed.extend(numbered.map(|(located, offset)| (extract.queue, offset, located)));
    }
    let mut next: IdMap<_, _> = replayed.next_offsets().collect();
    let mut expected = Vec::new();
    for entry in replayed.span.entries.iter().rev() {
        let offset = next.get_mut(&entry.queue).expect("a span's queues have bounds");
        offset.0 -= 1;
        expected.push((entry.queue, *offset, replayed.span.locate(entry)));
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
