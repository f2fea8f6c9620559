//! Finding a queue's batches, and the epochs in which its messages were written.

use std::ops::Range;

use super::Log;
use super::read::VERIFIED_IN_READ;
use crate::archive::Seek;
use crate::bounds::Bounds;
use crate::disk::Disk;
use crate::extent::{Extent, Miss};
use crate::ids::{Now, Position, QueueId, QueueOffset};
use crate::queue_scan::{ArchivedPart, QueueScan};

/// Each may be an extent of its own, which this bounds for one read.
pub(super) const MAX_BATCHES: usize = 4096;
const ENTRIES_AT_ONCE: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FetchedBatches {
    /// The first offset that was not examined.
    pub next: QueueOffset,
    /// Without those that the first batch has before the offset that was asked for.
    pub messages: usize,
    pub bytes: usize,
    /// Where the first batch is, and when it was stored.
    pub first: Option<(Position, i64)>,
    /// The read has stopped at a message that is in no batch.
    pub is_at_message: bool,
}

impl<D: Disk, W> Log<D, W> {
    /// Adds to `extents` whole batches, from the one that holds `from`. It takes one whatever its
    /// size, and more within `max_bytes`.
    pub fn read_batches(
        &mut self,
        queue: QueueId,
        (from, max_bytes): (QueueOffset, usize),
        now: Now,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Result<FetchedBatches, Miss<D::File>> {
        self.read_batches_in(queue, (from..QueueOffset(u64::MAX), max_bytes), now, extents)
    }

    /// As [`Log::read_batches`], but it takes none that begins at the end of the range, or later.
    pub fn read_batches_in(
        &mut self,
        queue: QueueId,
        (Range { start: mut from, end: limit }, max_bytes): (Range<QueueOffset>, usize),
        now: Now,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Result<FetchedBatches, Miss<D::File>> {
        if let Some((request, end)) = self.archived_part(queue, from).filter(|_| from < limit) {
            let part = (request, end.min(limit));
            let fetched = self.read_archived_batches(part, (from, max_bytes), now, extents)?;
            if fetched.bytes > 0 || fetched.is_at_message {
                return Ok(fetched);
            }
            from = fetched.next;
        }
        let (mut fetched, mut found) =
            (FetchedBatches { next: from, ..Default::default() }, std::mem::take(&mut self.found));
        let Bounds { min, next } = self.local_bounds(queue);
        let end = next.min(limit);
        let cold_below = self.tuning.cold_after_bytes.map(|bytes| self.back_by(bytes));
        let (mut verified, mut batches) = (Position(0)..Position(0), 0);
        let enough_verified = self.verified_bytes() + VERIFIED_IN_READ;
        let mut read = || {
            while (min..end).contains(&fetched.next) && batches < MAX_BATCHES {
                let at_once = if max_bytes == 0 { 1 } else { ENTRIES_AT_ONCE };
                let mut offset = self.locate(queue, fetched.next, at_once, &mut found)?;
                for located in &found {
                    let size = located.size as usize;
                    if offset >= end || fetched.bytes > 0 && fetched.bytes + size > max_bytes {
                        return Ok(());
                    }
                    offset = end.min(offset + located.count.into());
                    if size > 0 && !self.is_lost(located.position) {
                        if !located.is_batch {
                            fetched.is_at_message = true;
                            return Ok(());
                        }
                        if !verified.contains(&located.position) && !self.is_fresh(located, now) {
                            if fetched.bytes > 0 && self.verified_bytes() >= enough_verified {
                                return Ok(());
                            }
                            verified = self.verify(located, now.instant)?;
                        }
                        self.add_extent(located, fetched.bytes > 0, now, extents);
                        if let Some(cold_below) = cold_below {
                            self.cache.record_read(located.position, cold_below, now.instant);
                        }
                        fetched.first.get_or_insert((located.position, located.unix_millis));
                        fetched.messages += (offset - fetched.next) as usize;
                        fetched.bytes += size;
                    }
                    (fetched.next, batches) = (offset, batches + 1);
                }
            }
            Ok(())
        };
        let outcome = read();
        self.found = found;
        if fetched.bytes > 0 { Ok(fetched) } else { outcome.map(|()| fetched) }
    }

    /// The queue's end, with the messages that wait for replicas.
    pub fn written_end(&self, queue: QueueId) -> QueueOffset {
        self.state.next_offset(queue)
    }

    /// The epoch in which the frame at `position` was written, unless that is forgotten.
    pub fn epoch_at(&self, position: Position) -> Option<u32> {
        self.state.epochs.iter().rev().find(|it| it.follows <= position).map(|it| it.number)
    }

    /// The epoch in which the message at `offset` was written. At the queue's end, the present one.
    /// `None` if it is forgotten, or only the archive has the message.
    pub fn epoch_of(
        &mut self,
        queue: QueueId,
        offset: QueueOffset,
    ) -> Result<Option<u32>, Miss<D::File>> {
        let Bounds { min, next } = self.bounds(queue);
        if !(min..next).contains(&offset) {
            return Ok(Some(self.epoch()));
        } else if offset < self.local_bounds(queue).min {
            return Ok(None);
        }
        self.entry_at(queue, offset).map(|it| self.epoch_at(it.position))
    }

    /// The last epoch up to `epoch` that is known to have written, or else that one itself, and the
    /// queue's first offset of any later epoch.
    pub fn epoch_end(
        &mut self,
        queue: QueueId,
        epoch: u32,
        now: Now,
    ) -> Result<(u32, QueueOffset), Miss<D::File>> {
        let epochs = || self.state.epochs.iter();
        let last =
            epochs().rev().map(|it| it.number).find(|&it| it <= epoch && epoch != self.epoch());
        let later = epochs().find(|it| it.number > epoch);
        let end = match later {
            Some(later) => self.seek(queue, Seek::Position(later.follows), now)?,
            None => self.bounds(queue).next,
        };
        Ok((last.unwrap_or(epoch), end))
    }

    /// Prepares a walk through the queue's entries, which may block.
    pub fn scan_queue(&self, queue: QueueId) -> QueueScan<D::File> {
        let (bounds, live) = (self.local_bounds(queue), self.state.live_queue(queue));
        let from = live.map(|it| it.first_recent().max(bounds.min));
        let from = from.filter(|&from| from < self.written_end(queue));
        let mut recent = Vec::new();
        if let Some((mut offset, serials)) = from.and_then(|from| live?.recent_from(from)) {
            for located in serials.map(|serial| self.by_serial(serial)) {
                recent.push((offset, located));
                offset += located.count.into();
            }
        }
        let all = self.bounds(queue);
        let archived = self.archived_part(queue, all.min).map(|(request, end)| ArchivedPart {
            archive: std::sync::Arc::clone(self.archive()),
            root: request.root,
            range: request.range,
            end,
        });
        QueueScan {
            queue,
            bounds: all,
            transactions: self.transactions().clone(),
            local_start: bounds.min,
            copied_end: self.archived_range(queue).map(|range| range.end),
            archived,
            indexes: self
                .indexes
                .iter()
                .filter(|it| it.header.start >= self.state.trimmed)
                .cloned()
                .collect(),
            recent,
            spans: self.spans().filter_map(|span| self.frames_of_span(span.start)).collect(),
            segments: self.segments.clone(),
            log: (self.dir.id, self.dir.salt),
            given_up: self.given_up().collect(),
        }
    }
}
