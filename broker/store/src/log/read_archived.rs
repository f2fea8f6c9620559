//! Reading the part of a queue that is served from the archive.

use std::cell::Cell;
use std::sync::Arc;

use super::Log;
use super::read::{Candidate, Fetched, Limits, Place};
use super::read_batches::{FetchedBatches, MAX_BATCHES};
use crate::archive::{Entry, Seek};
use crate::archived_range::ArchivedRange;
use crate::disk::Disk;
use crate::download::{CachedBlock, Request, Want};
use crate::extent::{Extent, Miss};
use crate::ids::{Now, QueueId, QueueOffset};

fn add_extent<F>(block: &CachedBlock<F>, entry: &Entry, may_join: bool, to: &mut Vec<Extent<F>>) {
    let (offset, len) = (u64::from(entry.at), entry.located.size as usize);
    match to.last_mut().filter(|last| may_join && Arc::ptr_eq(&last.file, &block.file)) {
        Some(last) if last.offset + last.len as u64 == offset => last.len += len,
        _ => to.push(Extent { file: Arc::clone(&block.file), offset, len, hot: true }),
    }
}

impl<D: Disk, W> Log<D, W> {
    /// `None` unless the archive has some of the queue.
    #[inline]
    pub(super) fn archived_range(&self, queue: QueueId) -> Option<&ArchivedRange> {
        let archived = &self.state.pending.archived;
        if archived.is_empty() || !self.has_whole_state() {
            return None;
        }
        archived.get(&queue).filter(|it| !it.is_empty())
    }

    /// A copy that was begun afresh lacks the state from before its start, until it has the trim
    /// that explains that start. Till then it would take aborted records in the archive for committed.
    pub(super) fn has_whole_state(&self) -> bool {
        !self.is_copy() || self.segments.first().is_none_or(|it| it.start <= self.state.trimmed)
    }

    /// The size of the queue's messages in the archive.
    pub fn archived_bytes(&self, queue: QueueId) -> u64 {
        self.archived_range(queue).map_or(0, |range| range.bytes)
    }

    /// If `from` is served from the archive: a request for its block, and where that part ends.
    #[inline]
    pub(super) fn archived_part(
        &self,
        queue: QueueId,
        from: QueueOffset,
    ) -> Option<(Request, QueueOffset)> {
        let range = *self.archived_range(queue)?;
        let local = self.local_bounds(queue);
        let end = local.min.max(range.compacted_to).min(local.next);
        let request = || Request {
            queue,
            want: Want::Block(from),
            root: self.archive_root(),
            range,
            read_ahead: 1,
        };
        (range.start..end).contains(&from).then(|| (request(), end))
    }

    /// Gives `visit` the entries from `from` on, until it returns the offset at which the reader
    /// stops. Returns that offset, or else the one that has been reached.
    fn visit_archived(
        &mut self,
        (request, end): (Request, QueueOffset),
        from: QueueOffset,
        now: Now,
        mut visit: impl FnMut(&CachedBlock<D::File>, &Entry) -> Option<QueueOffset>,
    ) -> (QueueOffset, Option<Miss<D::File>>) {
        let (mut next, last) = (from, end.min(request.range.end));
        while next < last {
            let request = Request { want: Want::Block(next), ..request };
            let block = match self.archive.cache.block(request, next, now.instant) {
                Ok(block) => block,
                Err(miss) => return (next, Some(miss)),
            };
            let mut entries = block.entries_from(next).iter().take_while(|it| it.first < end);
            let stop = entries.find_map(|entry| visit(&block, entry));
            next = stop.map_or(block.end.min(end), |stop| stop.max(next));
            self.archive.cache.read_to(request, &block, (next, last), now.instant);
            if stop.is_some() {
                return (next, None);
            }
        }
        // Offsets between the archive's end and the log's start were lost to damage.
        (end, None)
    }

    /// As [`Log::read_chosen`], up to the end of the archived part.
    pub(super) fn read_archived(
        &mut self,
        part: (Request, QueueOffset),
        (from, limits): (QueueOffset, Limits),
        mut choose: impl FnMut(Candidate<'_, D::File>) -> Result<Option<bool>, Miss<D::File>>,
        now: Now,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Result<Fetched, Miss<D::File>> {
        let mut fetched = Fetched { next: from, messages: 0, bytes: 0, batch_end: None };
        let (mut scan_end, mut failure) = (None, None);
        let (next, miss) = self.visit_archived(part, from, now, |block, entry| {
            let Entry { first: offset, ref located, .. } = *entry;
            let scan_end = *scan_end.get_or_insert_with(|| limits.scan_end(from, offset));
            if offset >= scan_end {
                return Some(scan_end);
            } else if located.is_batch {
                fetched.batch_end = Some(entry.end());
                return Some(offset);
            }
            let (place, size) = (Place::Block(&block.file, entry.at), located.size as usize);
            match choose(Candidate::new(offset, located, place, &Cell::new(false))) {
                Ok(Some(true)) if fetched.messages == 0 || fetched.bytes + size <= limits.bytes => {
                    add_extent(block, entry, fetched.messages > 0, extents);
                    (fetched.messages, fetched.bytes) =
                        (fetched.messages + 1, fetched.bytes + size);
                }
                Ok(Some(false)) => {}
                stopped => {
                    failure = stopped.err();
                    return Some(offset);
                }
            }
            (fetched.messages >= limits.messages || entry.end() >= scan_end).then(|| entry.end())
        });
        match miss.filter(|_| scan_end.is_none()).or(failure.filter(|_| next == from)) {
            Some(miss) => Err(miss),
            None => Ok(Fetched { next, ..fetched }),
        }
    }

    /// As [`Log::read_batches`], up to the end of the archived part.
    pub(super) fn read_archived_batches(
        &mut self,
        part: (Request, QueueOffset),
        (from, max_bytes): (QueueOffset, usize),
        now: Now,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Result<FetchedBatches, Miss<D::File>> {
        let (mut fetched, mut batches) = (FetchedBatches::default(), 0);
        let (next, miss) = self.visit_archived(part, from, now, |block, entry| {
            let Entry { first, located, .. } = *entry;
            let size = located.size as usize;
            if fetched.bytes > 0 && fetched.bytes + size > max_bytes {
                return Some(first);
            } else if !located.is_batch {
                fetched.is_at_message = true;
                return Some(first);
            }
            add_extent(block, entry, fetched.bytes > 0, extents);
            fetched.first.get_or_insert((located.position, located.unix_millis));
            fetched.messages += (entry.end() - first.max(from)) as usize;
            (fetched.bytes, batches) = (fetched.bytes + size, batches + 1);
            (fetched.bytes >= max_bytes || batches >= MAX_BATCHES).then(|| entry.end())
        });
        miss.filter(|_| fetched.bytes == 0).map_or(Ok(FetchedBatches { next, ..fetched }), Err)
    }

    /// The queue's first offset that is at or past `target`, or else its end.
    pub(super) fn seek(
        &mut self,
        queue: QueueId,
        target: Seek,
        now: Now,
    ) -> Result<QueueOffset, Miss<D::File>> {
        let local = self.bisect(queue, |it| target.is_after(it))?;
        let start = self.bounds(queue).min;
        let part =
            self.archived_part(queue, start).filter(|_| local == self.local_bounds(queue).min);
        let Some((request, _)) = part.filter(|_| start < local) else {
            return Ok(local.max(start));
        };
        let archived = match target {
            Seek::Time(time) if time <= request.range.first_stored => Some(start),
            Seek::Time(time) if time > request.range.last_stored => None,
            Seek::Position(position) if position >= self.state.trimmed => None,
            _ => self
                .archive
                .cache
                .ask(Request { want: Want::Seek(target), ..request }, now.instant)?,
        };
        Ok(archived.map_or(local, |offset| offset.clamp(start, local)))
    }

    /// When an archived message was stored. It is an estimate unless a reader has its block, so
    /// that watching a group's lag downloads nothing.
    pub(super) fn archived_time(&self, queue: QueueId, offset: QueueOffset) -> Option<i64> {
        let range = self.archived_range(queue)?;
        let known = self.archive.cache.peek(queue, offset, range.compactions);
        Some(known.map_or_else(|| range.estimate_stored(offset), |it| it.located.unix_millis))
    }
}
