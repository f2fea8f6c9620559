//! Finding a queue's messages. This says where bytes are, once their frames are verified.

use std::cell::Cell;
use std::sync::Arc;

use super::Log;
use crate::archive::Seek;
use crate::index::Span;
use crate::index::{IndexError, IndexFile, Located, QueueSlice, TimeRange, key_hash, topic_hash};
use crate::search::{IndexRef, KeySearch, PositionSearch};
use crate::segment::Segment;
use crate::{Bounds, Disk, Extent, Miss, Now, Position, QueueId, QueueOffset, segment};

/// Bytes that are this near the head, and this young, are taken to be cached.
const HOT_BYTES: u64 = 16 << 20;
const HOT_MILLIS: u64 = 5000;
/// A read that has verified this much ends with what it has, so as not to hold up its thread.
pub(super) const VERIFIED_IN_READ: u64 = 1 << 20;
/// How many candidates are taken from the spans in memory: far more than any
/// search returns, to allow for other keys with the same hash.
const MAX_RECENT_CANDIDATES: usize = 1024;

/// The most that one read takes. It takes one message whatever its size.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub messages: usize,
    pub bytes: usize,
    /// Offsets examined, matching or not.
    pub scanned: usize,
}

impl Limits {
    /// Where a read from `from` stops, whose first message is at `first`. What compaction has removed
    /// before that does not count, unless the read is for one offset.
    pub fn scan_end(&self, from: QueueOffset, first: QueueOffset) -> QueueOffset {
        let start = if self.scanned > 1 { first.max(from) } else { from };
        start.saturating_add(self.scanned as u64)
    }
}

/// Where a candidate's bytes are.
pub(super) enum Place<'a, F> {
    Segments(&'a [Segment<F>]),
    /// From this byte of a block of the archive.
    Block(&'a Arc<F>, u32),
}

/// A message that a read may take.
pub struct Candidate<'a, F> {
    pub offset: QueueOffset,
    located: &'a Located,
    place: Place<'a, F>,
    is_read: &'a Cell<bool>,
}

impl<'a, F> Candidate<'a, F> {
    #[inline]
    pub(super) fn new(
        offset: QueueOffset,
        located: &'a Located,
        place: Place<'a, F>,
        is_read: &'a Cell<bool>,
    ) -> Self {
        Self { offset, located, place, is_read }
    }

    pub fn tag_hash(&self) -> i32 {
        self.located.tag
    }

    pub fn position(&self) -> Position {
        self.located.position
    }

    /// The message's bytes, not verified yet. A choice that depends on them counts once they are.
    pub fn extent(&self) -> Extent<F> {
        self.is_read.set(true);
        self.unverified_extent()
    }

    pub(super) fn unverified_extent(&self) -> Extent<F> {
        let Located { position, size, .. } = *self.located;
        let len = size as usize;
        match self.place {
            Place::Segments(all) => extent_in(all, position, len).expect("it is not trimmed"),
            Place::Block(file, at) => {
                Extent { file: Arc::clone(file), offset: at.into(), len, hot: true }
            }
        }
    }
}

fn extent_in<F>(segments: &[Segment<F>], position: Position, len: usize) -> Option<Extent<F>> {
    let segment = segment::holding(segments, position)?;
    let (file, offset) = (Arc::clone(&segment.file), position - segment.start);
    Some(Extent { file, offset, len, hot: false })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fetched {
    /// The first offset that was not examined.
    pub next: QueueOffset,
    pub messages: usize,
    pub bytes: usize,
    /// The read has stopped at a batch, which ends here: see [`Log::read_batches`].
    pub batch_end: Option<QueueOffset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBound {
    /// The first message stored at or after the time, or else the queue's end.
    Lower,
    /// The last message stored at or before the time, or else offset 0.
    Upper,
}

impl<D: Disk, W> Log<D, W> {
    /// A dropped queue is empty.
    #[inline]
    pub fn bounds(&self, queue: QueueId) -> Bounds {
        let Bounds { min, next } = self.local_bounds(queue);
        Bounds { min: self.archived_range(queue).map_or(min, |it| it.start.min(next)), next }
    }

    /// The offsets that the segments have.
    pub(super) fn local_bounds(&self, queue: QueueId) -> Bounds {
        let Some(Bounds { min, next }) = self.state.live_queue(queue).map(|it| it.bounds()) else {
            return Bounds::default();
        };
        Bounds {
            min,
            next: self.unconfirmed.first_hidden(queue).map_or(next, |first| first.max(min)),
        }
    }

    /// Adds to `extents` the messages from offset `from` whose tag hash `matches`.
    pub fn read(
        &mut self,
        queue: QueueId,
        from: QueueOffset,
        limits: Limits,
        matches: impl Fn(i32) -> bool,
        now: Now,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Result<Fetched, Miss<D::File>> {
        let choose = |candidate: Candidate<'_, _>| Ok(Some(matches(candidate.tag_hash())));
        self.read_chosen(queue, from, limits, choose, now, extents)
    }

    /// As [`Log::read`], with the messages for which `choose` says true. It stops the read by
    /// saying nothing. The last that it chooses may still be left out, for its size.
    pub fn read_chosen(
        &mut self,
        queue: QueueId,
        from: QueueOffset,
        limits: Limits,
        choose: impl FnMut(Candidate<'_, D::File>) -> Result<Option<bool>, Miss<D::File>>,
        now: Now,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Result<Fetched, Miss<D::File>> {
        match self.archived_part(queue, from) {
            Some(part) => self.read_archived(part, (from, limits), choose, now, extents),
            None => self.read_local(queue, from, limits, choose, now, extents),
        }
    }

    /// As [`Log::read_chosen`], from the segments alone.
    pub(super) fn read_local(
        &mut self,
        queue: QueueId,
        from: QueueOffset,
        limits: Limits,
        mut choose: impl FnMut(Candidate<'_, D::File>) -> Result<Option<bool>, Miss<D::File>>,
        now: Now,
        extents: &mut Vec<Extent<D::File>>,
    ) -> Result<Fetched, Miss<D::File>> {
        let Bounds { min, next } = self.local_bounds(queue);
        let scan_end = from.saturating_add(limits.scanned as u64);
        let end = if from < min { from } else { next.min(scan_end) };
        let mut fetched = Fetched { next: from, messages: 0, bytes: 0, batch_end: None };
        let mut found = std::mem::take(&mut self.found);
        let cold_below = self.tuning.cold_after_bytes.map(|bytes| self.back_by(bytes));
        let (mut full, mut verified) = (false, Position(0)..Position(0));
        let enough_verified = self.verified_bytes() + VERIFIED_IN_READ;
        while fetched.next < end && !full {
            // A filter that has passed over messages is likely to pass over more.
            let skipping = fetched.next - from > fetched.messages as u64;
            let wanted = if skipping { usize::MAX } else { limits.messages - fetched.messages };
            let count = wanted.min((end - fetched.next) as usize).max(1);
            let first = match self.locate(queue, fetched.next, count, &mut found) {
                Ok(first) => first,
                Err(miss) => {
                    self.found = found;
                    return if fetched.next > from { Ok(fetched) } else { Err(miss) };
                }
            };
            for (number, located) in found.iter().enumerate() {
                if located.is_batch || located.count > 1 {
                    let after = next.min(first + number as u64 + located.count.into());
                    full = located.is_batch && !self.is_lost(located.position);
                    if full {
                        fetched.batch_end = Some(after)
                    } else {
                        fetched.next = after
                    }
                    break;
                }
                let size = located.size as usize;
                let (offset, is_read) = (fetched.next, &Cell::new(false));
                let mut choice = match size > 0 && !self.is_lost(located.position) {
                    true => choose(Candidate::new(
                        offset,
                        located,
                        Place::Segments(&self.segments),
                        is_read,
                    )),
                    false => Ok(Some(false)),
                };
                let is_wanted = matches!(choice, Ok(Some(true)));
                if is_wanted && fetched.messages > 0 && fetched.bytes + size > limits.bytes {
                    choice = Ok(None);
                } else if (is_wanted || is_read.get())
                    && !(verified.start <= located.position
                        && located.position + size as u64 <= verified.end)
                    && !self.is_fresh(located, now)
                {
                    let has_time = offset == from || self.verified_bytes() < enough_verified;
                    match has_time.then(|| self.verify(located, now.instant)) {
                        Some(Ok(frames)) => verified = frames,
                        Some(Err(miss)) => choice = Err(miss),
                        None => choice = Ok(None),
                    }
                }
                if let Err(Miss::Cold { file, offset, .. }) = &choice {
                    self.will_read_from_disk(file, *offset);
                }
                let is_chosen = match choice {
                    Ok(Some(is_chosen)) => is_chosen,
                    Err(miss) if fetched.next == from => return Err(miss),
                    _ => {
                        full = true;
                        break;
                    }
                };
                if is_chosen {
                    self.add_extent(located, fetched.messages > 0, now, extents);
                    if let Some(cold_below) = cold_below {
                        self.cache.record_read(located.position, cold_below, now.instant);
                    }
                    (fetched.messages, fetched.bytes) =
                        (fetched.messages + 1, fetched.bytes + size);
                }
                fetched.next += 1;
                full = fetched.messages >= limits.messages;
                if full {
                    break;
                }
            }
        }
        self.found = found;
        Ok(fetched)
    }

    pub(super) fn extent(&self, position: Position, len: usize) -> Option<Extent<D::File>> {
        extent_in(&self.segments, position, len)
    }

    pub(super) fn add_extent(
        &self,
        at: &Located,
        may_join: bool,
        now: Now,
        to: &mut Vec<Extent<D::File>>,
    ) {
        let segment = segment::holding(&self.segments, at.position).expect("it is not trimmed");
        let (offset, len) = (at.position - segment.start, at.size as usize);
        if let Some(last) = to.last_mut().filter(|_| may_join)
            && last.offset + last.len as u64 == offset
            && Arc::ptr_eq(&last.file, &segment.file)
        {
            last.len += len;
            return;
        }
        self.record_reader(at.position);
        let hot = self.state.tip.end - at.position <= HOT_BYTES
            && at.position >= self.tail.direct_end
            && now.unix_millis.abs_diff(at.unix_millis) <= HOT_MILLIS
            && self.is_fresh(at, now);
        to.push(Extent { file: Arc::clone(&segment.file), offset, len, hot });
    }

    /// When the message at `offset` was stored, and how many bytes of log have
    /// followed it. `None` if the queue does not hold that offset.
    pub fn age(
        &mut self,
        queue: QueueId,
        offset: QueueOffset,
    ) -> Result<Option<(i64, u64)>, Miss<D::File>> {
        let Bounds { min, next } = self.bounds(queue);
        if !(min..next).contains(&offset) {
            return Ok(None);
        } else if offset < self.local_bounds(queue).min {
            return Ok(self.archived_time(queue, offset).map(|stored| (stored, u64::MAX)));
        }
        let at = self.entry_at(queue, offset)?;
        Ok(Some((at.unix_millis, self.state.tip.end - at.position)))
    }

    /// The entry that holds an offset in bounds.
    pub(super) fn entry_at(
        &mut self,
        queue: QueueId,
        offset: QueueOffset,
    ) -> Result<Located, Miss<D::File>> {
        let mut found = std::mem::take(&mut self.found);
        let located = self.locate(queue, offset, 1, &mut found).map(|_| found[0]);
        self.found = found;
        located
    }

    /// The first offset in the segments whose entry is not `is_before`, or else the queue's end.
    pub(super) fn bisect(
        &mut self,
        queue: QueueId,
        is_before: impl Fn(&Located) -> bool,
    ) -> Result<QueueOffset, Miss<D::File>> {
        let Bounds { min: mut low, next: mut high } = self.local_bounds(queue);
        while low < high {
            let middle = low + (high - low) / 2;
            if is_before(&self.entry_at(queue, middle)?) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    pub fn offset_by_time(
        &mut self,
        queue: QueueId,
        unix_millis: i64,
        bound: TimeBound,
        now: Now,
    ) -> Result<QueueOffset, Miss<D::File>> {
        let time = unix_millis.saturating_add((bound == TimeBound::Upper).into());
        let (low, min) = (self.seek(queue, Seek::Time(time), now)?, self.bounds(queue).min);
        Ok(match bound {
            TimeBound::Lower => low,
            TimeBound::Upper => low.previous().filter(|_| low > min).unwrap_or_default(),
        })
    }

    /// Fills `found` with between one and `max` entries, of which the first holds `from`, an offset in
    /// bounds. Returns that entry's first offset.
    pub(super) fn locate(
        &mut self,
        id: QueueId,
        from: QueueOffset,
        max: usize,
        found: &mut Vec<Located>,
    ) -> Result<QueueOffset, Miss<D::File>> {
        found.clear();
        if let Some((first, serials)) = self.state.queues[&id].recent_from(from) {
            found.extend(serials.take(max).map(|serial| self.by_serial(serial)));
            return Ok(first);
        }
        self.pages.forget();
        let (at, slice) = self.find_slice(id, from)?;
        let first = self.indexes[at].entries(&slice, from, max, &mut self.pages).map(|entries| {
            let mut entries = entries.peekable();
            let first = entries.peek().map_or(from, |&(first, _)| first);
            found.extend(entries.map(|(_, located)| located));
            first
        });
        first.map_err(|error| self.miss(at, error))
    }

    #[inline]
    pub(super) fn by_serial(&self, serial: u32) -> Located {
        self.spans().find_map(|span| span.by_serial(serial)).expect("its span is in memory")
    }

    /// Which of `indexes` holds `offset`, and the queue's slice in that file.
    fn find_slice(
        &mut self,
        id: QueueId,
        offset: QueueOffset,
    ) -> Result<(usize, QueueSlice), Miss<D::File>> {
        let index_of = |hint: &QueueSlice| {
            self.indexes.binary_search_by_key(&hint.file, |index| index.header.start).ok()
        };
        let hint = self.state.queues[&id].hint.and_then(|hint| Some((index_of(&hint)?, hint)));
        let (mut low, mut high) = (0, self.indexes.len());
        let mut middle = match hint {
            Some((at, hint)) if hint.contains(offset) => return Ok((at, hint)),
            Some((at, hint)) if hint.end() == offset && at + 1 < high => at + 1,
            _ => high / 2,
        };
        while low < high {
            let slice = self.indexes[middle].slice(id, &mut self.pages);
            match slice.map_err(|error| self.miss(middle, error))? {
                Some(slice) if slice.contains(offset) => {
                    self.state.queues.entry(id).and_modify(|queue| queue.hint = Some(slice));
                    return Ok((middle, slice));
                }
                Some(slice) if offset < slice.first => high = middle,
                _ => low = middle + 1,
            }
            middle = low.midpoint(high);
        }
        // Intact files cover every offset in bounds, so one of them is stale.
        Err(self.miss(low.min(self.indexes.len().saturating_sub(1)), IndexError::Damaged))
    }

    fn miss(&mut self, at: usize, error: IndexError) -> Miss<D::File> {
        let Some(IndexFile { header, file, .. }) = self.indexes.get(at) else {
            return Miss::Rebuilding;
        };
        match error {
            IndexError::Cold { offset, len } => {
                Miss::Cold { file: Arc::clone(file), offset, len, index: Some(header.start) }
            }
            IndexError::Damaged => {
                self.index_is_damaged(header.start);
                Miss::Rebuilding
            }
        }
    }

    fn visible_end(&self) -> Position {
        if self.is_established() { self.confirmed() } else { Position(0) }
    }

    /// Prepares a look-up of the messages stored in `first..=last` with this key.
    pub fn key_search(&self, topic: &str, key: &str, first: i64, last: i64) -> KeySearch<D::File> {
        let times = TimeRange { first, last };
        let wanted = |index: &&IndexFile<_>| {
            index.header.start >= self.state.trimmed && index.header.times.overlaps(times)
        };
        let indexes: Vec<_> = self.indexes.iter().rev().filter(wanted).cloned().collect();
        let spans = self.spans().filter(|span| span.start >= self.state.trimmed);
        let starts = spans.clone().map(|span| span.start);
        let starts = starts.chain(indexes.iter().map(|index| index.header.start));
        let frames = starts.filter_map(|start| self.frames_of_span(start)).collect();
        let hash = key_hash(topic_hash(topic.as_bytes()), key.as_bytes());
        let recent = (spans.flat_map(|span| span.by_key(hash)))
            .filter(|(_, located)| times.overlaps(TimeRange::at(located.unix_millis)))
            .take(MAX_RECENT_CANDIDATES)
            .collect();
        let (topic, key) = (topic.into(), key.into());
        let (visible_end, given_up) = (self.visible_end(), self.given_up().collect());
        KeySearch { topic, key, hash, times, visible_end, recent, indexes, frames, given_up }
    }

    /// Prepares a look-up of the message at a position that a client has named.
    pub fn position_search(&self, position: Position) -> Option<PositionSearch<D::File>> {
        if !(self.state.trimmed..self.visible_end()).contains(&position) {
            return None;
        }
        let frames = self.frames_around(position)?;
        let index_ref = match self.spans().find_map(|span| span.by_position(position)) {
            Some((queue, _)) => Some(IndexRef::Span(queue)),
            None => self.index_at(position).cloned().map(IndexRef::File),
        };
        let is_in_batch = |span: &Span| span.has_ranges() && (span.start..).contains(&position);
        let may_be_batch = self
            .index_at(position)
            .map_or_else(|| self.spans().any(is_in_batch), |it| it.header.is_ranged());
        Some(PositionSearch { frames, position, index_ref, may_be_batch })
    }
}
