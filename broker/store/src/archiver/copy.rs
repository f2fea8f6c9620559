//! Copying messages from a log's frames into its archive.
//!
//! The link to a copy follows the messages in the log. So they need not be durable when they are
//! read: whatever cuts them off cuts the link off too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use ringmq_records::record;

use super::round::{Round, read_ends, search_failed};
use super::trim::Needed;
use crate::archive::{
    Edit, Entry, HeldItems, Kind, ListId, LogState, QueueSummary, ROOT_ROW, Reader, Result,
};
use crate::archive_view::ArchiveView;
use crate::bounds::QueueBounds;
use crate::disk::DiskFile;
use crate::format::frame::{Frame, RunKind};
use crate::format::metadata::Metadata;
use crate::ids::{Position, QueueId, QueueOffset};
use crate::index::Located;
use crate::scan::Scanner;
use crate::search::SearchError;
use crate::segment;
use crate::snapshot::Cursor;
use crate::verify::Frames;

/// With no more than these to copy from a span, only their frames are read.
const FEW_MESSAGES: u64 = 1024;
const FEW_QUEUES: usize = 64;
/// Each copy uploads the root, which should be a small share of it.
const COPY_BYTES_PER_ROOT_BYTE: u64 = 16;

#[derive(Default)]
pub(super) struct Copier {
    /// Since when something has been waiting to be copied.
    pending_since: Option<Instant>,
    /// With a bucket: how far the log has been read, which may be further than the root says.
    read_to: Position,
    /// The checksum of the state that was uploaded last.
    uploaded_state: Option<u32>,
    /// That state is known to have none of Kafka's transactions.
    lacks_transactions: bool,
}

/// One step's copying.
struct Pass {
    edit: Edit,
    /// The queues to copy, each with its group and the first offset that is wanted.
    wanted: BTreeMap<QueueId, (u8, QueueOffset)>,
    /// With a bucket.
    held: Option<HeldItems>,
    read_bytes: u64,
    has_copied: bool,
}

impl Copier {
    pub(super) fn pending_bytes<F: DiskFile>(
        &self,
        view: &ArchiveView<F>,
        needed: Option<&Needed>,
    ) -> u64 {
        let (from, until) = match view.archive.bucket {
            Some(_) => (self.read_to, view.tip.end),
            None => (Position(0), needed.map_or(Position(0), |it| it.until)),
        };
        view.spans()
            .map(|it| it.range.end.min(until).0.saturating_sub(it.range.start.max(from).0))
            .sum()
    }

    pub(super) fn run<F: DiskFile>(
        &mut self,
        round: &mut Round<'_, F>,
        needed: Option<&Needed>,
    ) -> Result<()> {
        let (view, rules, has_bucket) = (&round.view, round.rules, round.has_bucket());
        let is_pending =
            |queue: &QueueId| view.first_unarchived(*queue) < view.bounds(*queue).map(|it| it.next);
        let eager = match has_bucket {
            true => Vec::from_iter(view.snapshot.bounds.iter().map(|it| it.0).filter(is_pending)),
            false => {
                let compacted = rules.queues.iter().filter(|it| it.1.compaction.is_some());
                compacted.map(|it| *it.0).filter(is_pending).collect()
            }
        };
        if !has_bucket && eager.is_empty() && needed.is_none() {
            self.pending_since = None;
            return Ok(());
        }
        let reader = round.reader()?;
        self.read_to = self.read_to.max(reader.root.copied_to);
        let read_to = eager.iter().map(|&queue| reader.queue(queue).copied_to).min();
        let read_to = if has_bucket { self.read_to } else { read_to.unwrap_or(view.tip.end) };
        let unread = view.tip.end.0.saturating_sub(read_to.0);
        let is_waiting = unread > 0 || !eager.is_empty();
        self.pending_since = is_waiting.then(|| self.pending_since.unwrap_or(round.now));
        let interval =
            eager.iter().filter_map(|&it| rules.of(it).interval).fold(rules.interval, Ord::min);
        let root_bytes = view.root.map_or(0, |root| u64::from(root.object.len));
        let is_due = unread >= round.limits().copy_bytes.max(COPY_BYTES_PER_ROOT_BYTE * root_bytes)
            || self.pending_since.is_some_and(|since| round.now >= since + interval);
        let (queues, until) = match needed {
            _ if has_bucket && (is_due || needed.is_some()) => (eager, view.tip.end),
            Some(needed) => (Vec::from_iter(needed.queues.iter().copied()), needed.until),
            None if is_due => (eager, view.tip.end),
            None => return Ok(()),
        };
        let reached = self.copy(round, &queues, until)?;
        round.report.has_more |= reached < until || needed.is_some();
        self.pending_since.take_if(|_| reached >= round.view.tip.end);
        Ok(())
    }

    /// Returns how far it has got.
    fn copy<F: DiskFile>(
        &mut self,
        round: &mut Round<'_, F>,
        queues: &[QueueId],
        until: Position,
    ) -> Result<Position> {
        let (reader, has_bucket) = (round.reader()?, round.has_bucket());
        let mut wanted = BTreeMap::new();
        for &queue in queues {
            let first = round.view.first_unarchived(queue).unwrap_or_default();
            // A root that has lost track of messages must not go on as if it had them.
            round
                .view
                .range(queue)
                .map_or(Ok(()), |range| reader.check_reaches(queue, range.end))?;
            wanted.insert(queue, (round.rules.of(queue).group, first.max(reader.queue(queue).end)));
        }
        let held = has_bucket.then(HeldItems::default);
        let mut pass =
            Pass { edit: round.begin_edit()?, wanted, held, read_bytes: 0, has_copied: false };
        let read_to = |queue: &QueueId| reader.queue(*queue).copied_to;
        let from = if has_bucket {
            self.read_to
        } else {
            queues.iter().map(read_to).min().unwrap_or(until)
        };
        let (mut reached, step_bytes) = (until, round.limits().step_bytes);
        let Round { view, owner, .. } = round;
        for span in view.spans().filter(|it| it.range.end > from && it.range.start < until) {
            if pass.read_bytes >= step_bytes {
                reached = span.range.start;
                break;
            }
            let ends = read_ends(*owner, &span.ends)?;
            let pending = pass.pending_in(&ends);
            let is_few =
                pending.len() <= FEW_QUEUES && pending.values().sum::<u64>() <= FEW_MESSAGES;
            let start =
                if has_bucket { from } else { pending.keys().map(read_to).min().unwrap_or(from) };
            let (range, mut source) = (span.range.clone(), Source { view, owner: &mut **owner });
            match has_bucket || !is_few {
                true => source.read(start.max(range.start)..range.end, &mut pass)?,
                false => source.read_few(range, pending.keys().copied(), &mut pass)?,
            }
            for queue in pending.into_keys() {
                let end = ends.get(queue).map(|it| it.next).unwrap_or_default();
                pass.summary(queue).end = end;
                pass.wanted.entry(queue).and_modify(|wanted| wanted.1 = end);
            }
        }
        let lacks_transactions = round.view.snapshot.pending.transactions.len() == 0;
        let state = match has_bucket {
            true if reached >= round.view.tip.end => Some(state_of(&round.view)),
            true if !(lacks_transactions && self.lacks_transactions) => {
                with_transactions(&reader, &round.view)?
            }
            _ => None,
        };
        let checksum = state.as_deref().map(|it| crc_fast::crc32_iscsi(LogState::contents(it)));
        let is_same = checksum.is_none_or(|it| Some(it) == self.uploaded_state);
        if has_bucket && is_same && !pass.has_changed(&reader.root) {
            round.cancel(pass.edit);
        } else {
            let edit =
                pass.finish(&round.view, (&reader, round.limits().list_blocks), reached, state)?;
            round.commit(edit)?;
        }
        (self.read_to, self.uploaded_state) =
            (if has_bucket { reached } else { self.read_to }, checksum.or(self.uploaded_state));
        self.lacks_transactions = lacks_transactions;
        Ok(reached)
    }
}

/// Without what a restore has no use for, or finds in the root.
fn state_of<F: DiskFile>(view: &ArchiveView<F>) -> Vec<u8> {
    let keep = |record| match record {
        Metadata::Row { key, .. } if *key == *ROOT_ROW => None,
        Metadata::Archived { .. } | Metadata::Producer { .. } | Metadata::Trim { .. } => None,
        Metadata::Bounds { queue, next, .. } => Some(Metadata::Bounds { queue, min: next, next }),
        other => Some(other),
    };
    let metadata = view.snapshot.metadata().filter_map(keep).collect();
    LogState { end: view.tip.end, epoch: view.tip.epoch, metadata }.encode()
}

/// The uploaded state with the log's transactions as they are now, for a copy that is ahead of that
/// state. A restore would otherwise take aborted records for committed ones.
fn with_transactions<F: DiskFile>(
    reader: &Reader,
    view: &ArchiveView<F>,
) -> Result<Option<Vec<u8>>> {
    let mut state = reader.state()?;
    let had = state.metadata.len();
    state.metadata.retain(|it| !matches!(it, Metadata::Open { .. } | Metadata::Aborted { .. }));
    let is_unchanged = state.metadata.len() == had && view.snapshot.pending.transactions.len() == 0;
    state.metadata.extend(view.snapshot.tables_from(Cursor::FIRST_TRANSACTION).map(|it| it.1));
    Ok((!is_unchanged).then(|| state.encode()))
}

impl Pass {
    /// How many offsets each queue has to be copied, up to these ends.
    fn pending_in(&self, ends: &QueueBounds) -> BTreeMap<QueueId, u64> {
        let count = |(&queue, &(_, first)): (&QueueId, &(u8, QueueOffset))| {
            Some((queue, ends.get(queue)?.next.saturating_distance_from(first)))
                .filter(|it| it.1 > 0)
        };
        self.wanted.iter().filter_map(count).collect()
    }

    /// One that has nothing begins again at the first offset that is wanted.
    fn summary(&mut self, queue: QueueId) -> &mut QueueSummary {
        let (summary, first) =
            (self.edit.root.queues.entry(queue).or_default(), self.wanted[&queue].1);
        if summary.is_empty() {
            let QueueSummary { compactions, compacted_to, .. } = *summary;
            *summary = QueueSummary {
                start: first,
                end: first,
                compactions,
                compacted_to,
                ..Default::default()
            };
        }
        summary
    }

    fn add<'a>(
        &mut self,
        queue: QueueId,
        entries: impl Iterator<Item = (Entry, &'a [u8])>,
    ) -> Result<()> {
        let Some(&(group, first)) = self.wanted.get(&queue) else { return Ok(()) };
        let mut entries = entries.filter(|(entry, _)| entry.end() > first).peekable();
        let Some(&(Entry { located, .. }, _)) = entries.peek() else { return Ok(()) };
        let (mut bytes, mut end, mut latest) = (0, first, located.unix_millis);
        let counted = entries.inspect(|(entry, _)| {
            (bytes, end) = (bytes + u64::from(entry.located.size), entry.end());
            latest = latest.max(entry.located.unix_millis);
        });
        self.edit.add((queue, group), counted)?;
        let summary = self.summary(queue);
        if summary.bytes == 0 {
            summary.first_stored = located.unix_millis;
        }
        if summary.bytes <= summary.compacted_bytes {
            summary.dirty_since = located.unix_millis;
        }
        (summary.end, summary.bytes) = (end, summary.bytes + bytes);
        summary.last_stored = summary.last_stored.max(latest);
        summary.has_batches |= located.is_batch;
        self.wanted.insert(queue, (group, end));
        self.has_copied = true;
        Ok(())
    }

    /// The log has applied the frame, so all of it is well formed.
    fn add_frame(&mut self, frame: &Frame<'_>, object_bytes: usize) -> Result<()> {
        self.read_bytes += frame.bytes.len() as u64;
        for run in frame.runs().flatten() {
            match run.kind {
                RunKind::Messages(queue) => {
                    let entries =
                        record::iter(run.bytes).flatten().scan(run.position, |next, record| {
                            let (size, stored) = (record.size() as u32, record.store_timestamp());
                            let located = Located::single(*next, size, 0, stored);
                            *next += size.into();
                            Some((
                                Entry { first: QueueOffset(record.queue_offset()), at: 0, located },
                                record.bytes(),
                            ))
                        });
                    self.add(queue, entries)?;
                }
                RunKind::Batches(queue) => {
                    let entries = run.batches().flatten().map(|(position, batch)| {
                        let single = Located::single(
                            position,
                            batch.bytes().len() as u32,
                            0,
                            frame.header.unix_millis,
                        );
                        let (count, max_timestamp) = (batch.count(), batch.max_timestamp());
                        let located = Located { count, is_batch: true, max_timestamp, ..single };
                        (
                            Entry { first: QueueOffset(batch.base_offset()), at: 0, located },
                            batch.bytes(),
                        )
                    });
                    self.add(queue, entries)?;
                }
                RunKind::Held(_) => {
                    let Some(held) = &mut self.held else { continue };
                    run.items().flatten().for_each(|(position, item)| held.push(position, &item));
                }
                RunKind::Metadata => {}
            }
        }
        self.upload_held(object_bytes, frame.end())
    }

    /// Uploads the held items that end at `end`, if they come to `least_bytes`.
    fn upload_held(&mut self, least_bytes: usize, end: Position) -> Result<()> {
        if let Some(held) = self.held.as_mut().filter(|it| it.0.len() >= least_bytes) {
            let link = self.edit.put(Kind::Held, std::mem::take(held).0)?;
            self.edit.root.held.push((link, end));
        }
        Ok(())
    }

    fn has_changed(&self, base: &crate::archive::Root) -> bool {
        self.held.as_ref().is_some_and(|it| !it.0.is_empty()) || self.edit.root != *base
    }

    fn finish<F: DiskFile>(
        mut self,
        view: &ArchiveView<F>,
        (base, list_blocks): (&Reader, usize),
        reached: Position,
        state: Option<Vec<u8>>,
    ) -> Result<Edit> {
        self.upload_held(1, reached)?;
        let (Self { mut edit, wanted, held, has_copied, .. }, lists) =
            (self, base.root.copied.len());
        for (queue, summary) in &mut edit.root.queues {
            let is_whole = view.bounds(*queue).is_some_and(|it| summary.end >= it.next);
            if is_whole || wanted.contains_key(queue) {
                summary.copied_to =
                    if is_whole { view.tip.end } else { summary.copied_to.max(reached) };
            }
        }
        if held.is_some() {
            edit.root.copied_to = reached;
        }
        if let Some(state) = state {
            edit.root.state = Some(edit.put(Kind::State, state)?);
        }
        if held.is_some() && reached >= view.tip.end {
            // What was still pending there has been moved, and uploaded again.
            edit.root.held.retain(|&(_, end)| end > view.snapshot.trimmed);
        }
        if has_copied {
            let mut id = ListId::Copied(lists.saturating_sub(1));
            let mut list = base.list_to_edit(id)?;
            // Each list has the end of every queue, which should be the lesser part of it.
            if list.blocks.len() >= list_blocks.max(2 * list.ends.len()) {
                (id, list) = (ListId::Copied(lists), Default::default());
            }
            list.ends = edit.root.queues.iter().map(|(&queue, it)| (queue, it.end)).collect();
            edit.replace_list(id, list)?;
        }
        Ok(edit)
    }
}

/// The frames of a log.
struct Source<'a, F: DiskFile> {
    view: &'a ArchiveView<F>,
    owner: &'a mut dyn super::round::LogOwner<F>,
}

impl<F: DiskFile> Source<'_, F> {
    /// Reads and verifies the frames that fill a range of one span.
    fn read(&mut self, range: Range<Position>, pass: &mut Pass) -> Result<()> {
        let mut scanner = Scanner::new(&self.view.dir, &self.view.segments).up_to(range.end);
        let (mut position, object_bytes) = (range.start, pass.edit.limits.object_bytes);
        while position < range.end {
            self.owner.check_running()?;
            position = match scanner.frame_at(position) {
                Ok(Some(frame)) => pass.add_frame(&frame, object_bytes).map(|()| frame.end())?,
                // The read may have failed further on, in what it reads ahead.
                failed => {
                    let error = failed.err();
                    match self.view.given_up.iter().find(|it| it.contains(&position)) {
                        Some(damage) => damage.end,
                        None => return Err(self.unreadable(position, error)),
                    }
                }
            };
        }
        Ok(())
    }

    fn unreadable(
        &mut self,
        position: Position,
        cause: Option<crate::error::StoreError>,
    ) -> crate::archive::ArchiveError {
        let damage = search_failed(self.owner, SearchError::DamagedFrame(position));
        cause.map_or(damage, Into::into)
    }

    /// Reads only the frames of one span in which these queues have wanted messages.
    fn read_few(
        &mut self,
        span: Range<Position>,
        queues: impl Iterator<Item = QueueId>,
        pass: &mut Pass,
    ) -> Result<()> {
        let mut positions = Vec::new();
        for queue in queues {
            let (scan, first) = (self.owner.scan_queue(queue)?, pass.wanted[&queue].1);
            let found = scan
                .positions(first, span.end)
                .map_err(|error| search_failed(self.owner, error))?;
            positions.extend(found.into_iter().filter(|&it| it >= span.start));
        }
        positions.sort_unstable();
        let Some(segment) = segment::holding(&self.view.segments, span.start).cloned() else {
            return Ok(());
        };
        let (log, salt) = (self.view.dir.id, self.view.dir.salt);
        let (frames, mut read_to) = (Frames { segment, range: span, log, salt }, Position(0));
        for position in positions {
            if position >= read_to {
                // Damage is read too, to be passed over or reported.
                let (Ok(range) | Err(range)) = frames.verify(position);
                self.read(range.start.max(read_to)..range.end, pass)?;
                read_to = range.end;
            }
        }
        Ok(())
    }
}
