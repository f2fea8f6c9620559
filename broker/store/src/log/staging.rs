//! What has been accepted and waits for a frame. The owner bounds its size.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::space::Priority;
use super::{Log, Stored};
use crate::format::frame::RUN_HEADER_BYTES;
use crate::format::held::Item;
use crate::format::metadata::Metadata;
use crate::{AppendError, Disk, QueueId};
use ringmq_records::batch;

/// Memory beyond this is given back once a burst has passed.
pub(super) const KEPT_BYTES: usize = 4 << 20;

/// The kinds of append, in the order that they take in a frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// It goes first, so that its offset is known before any record is counted.
    Batch,
    /// A held message that now joins its queue.
    Released,
    Messages,
    Moved,
    Held,
    Recall,
}

pub(super) struct Append<W> {
    pub queue: QueueId,
    pub kind: Kind,
    /// Counted from the first byte ever staged, or from the first of its batch.
    pub bytes: Range<usize>,
    /// How many records the append has, counted when its frame is sealed.
    pub count: usize,
    /// See [`Log::append_light`].
    pub is_light: bool,
    /// See [`Log::append_copy`].
    pub keeps_offset: bool,
    pub waiter: Option<W>,
}

impl<W> Append<W> {
    /// Answers the append from its written `frame`, unless nobody waits for it any more.
    #[inline(always)]
    pub(super) fn answer(&mut self, frame: &[u8], answer: &mut impl FnMut(W, Stored<'_>)) {
        let Some(waiter) = self.waiter.take() else {
            return;
        };
        let (queue, count, mut records) = (self.queue, self.count, &frame[self.bytes.clone()]);
        let stored = match self.kind {
            Kind::Messages | Kind::Released => Stored::Messages { queue, count, records },
            Kind::Batch => {
                Stored::Batch { queue, batch: batch::Batch::parse(records).expect("it is ours") }
            }
            Kind::Held => {
                let Item { hold, record, .. } = Item::take(&mut records).expect("it is ours");
                Stored::Held { queue, hold, record }
            }
            Kind::Moved | Kind::Recall => Stored::Row,
        };
        answer(waiter, stored);
    }
}

/// Copies of held messages and the metadata that ends the originals, which must share a frame.
pub(super) struct Batch<W> {
    pub moves: bool,
    pub bytes: Vec<u8>,
    pub appends: Vec<Append<W>>,
    pub metadata: Vec<Metadata>,
    pub waiters: Vec<W>,
}

impl<W> Batch<W> {
    /// The most that it adds to a frame, and how far into the reserve it may go.
    pub(super) fn demand(&self) -> (usize, Priority) {
        let metadata: usize = self.metadata.iter().map(Metadata::encoded_len).sum();
        let len = self.bytes.len() + metadata + (self.appends.len() + 1) * RUN_HEADER_BYTES;
        (len, if self.moves { Priority::Moves } else { Priority::Messages })
    }
}

pub(super) struct Staging<W> {
    bytes: Vec<u8>,
    /// How many bytes were staged before `bytes[0]`.
    dropped: usize,
    /// In the order of their bytes, but for the first `ahead`: see [`Log::append_light`].
    pub appends: VecDeque<Append<W>>,
    ahead: usize,
    /// Empty between calls of [`Self::put_light_ahead`], and kept so that those allocate nothing.
    light: Vec<Append<W>>,
    /// When the staged appends have lingered long enough for more.
    pub waits_until: Option<Instant>,
    /// A trim's copy of the state. It would undo any newer metadata, so it is written first.
    pub restated: VecDeque<Metadata>,
    /// Group state and committed offsets, in one queue so that none overtakes another.
    pub ordered: VecDeque<(Metadata, Option<W>)>,
    /// How many records in `ordered` are committed offsets.
    pub offset_count: usize,
    pub rows: VecDeque<(Metadata, W)>,
    pub batch: Option<Batch<W>>,
    /// Frames are synced until they have taken the appends up to here, and all of `ordered`.
    sync_to: Option<usize>,
}

impl<W> Default for Staging<W> {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            dropped: 0,
            appends: VecDeque::new(),
            ahead: 0,
            light: Vec::new(),
            waits_until: None,
            restated: VecDeque::new(),
            offset_count: 0,
            ordered: VecDeque::new(),
            rows: VecDeque::new(),
            batch: None,
            sync_to: None,
        }
    }
}

impl<W> Staging<W> {
    pub(super) fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.next_metadata().is_none() && self.batch.is_none()
    }

    /// The metadata record to write next, and how far into the reserve it may go.
    pub(super) fn next_metadata(&self) -> Option<(&Metadata, Priority)> {
        (self.restated.front().map(|record| (record, Priority::Trim)))
            .or(self.ordered.front().map(|(record, _)| (record, Priority::Offsets)))
            .or(self.rows.front().map(|(record, _)| (record, Priority::Messages)))
    }

    /// Removes the record that [`Self::next_metadata`] gave, and returns whoever waits for it.
    pub(super) fn pop_metadata(&mut self) -> Option<W> {
        if self.restated.pop_front().is_some() {
            return None;
        }
        match self.ordered.pop_front() {
            Some((record, waiter)) => {
                self.offset_count -= usize::from(matches!(record, Metadata::Offset { .. }));
                waiter
            }
            None => self.rows.pop_front().map(|(_, waiter)| waiter),
        }
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        queue: QueueId,
        kind: Kind,
        bytes: usize,
        waiter: W,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        let start = self.end();
        encode(&mut self.bytes);
        assert!(bytes > 0 && self.end() == start + bytes);
        let (bytes, waiter) = (start..start + bytes, Some(waiter));
        self.appends.push_back(Append {
            queue,
            kind,
            bytes,
            count: 0,
            is_light: false,
            keeps_offset: false,
            waiter,
        });
    }

    /// Whether the frame that has just been filled must be synced: see [`Log::sync_staged`].
    #[inline]
    pub(super) fn take_sync(&mut self) -> bool {
        let Some(end) = self.sync_to else { return false };
        if self.ordered.is_empty() && self.first_byte() >= end {
            self.sync_to = None;
        }
        true
    }

    pub(super) fn push_ordered(&mut self, record: Metadata) {
        self.offset_count += usize::from(matches!(record, Metadata::Offset { .. }));
        self.ordered.push_back((record, None));
    }

    /// Gives up all of `ordered`, and returns whoever waits for any of it.
    pub(super) fn take_ordered_waiters(&mut self) -> impl Iterator<Item = W> {
        self.offset_count = 0;
        self.ordered.drain(..).filter_map(|(_, waiter)| waiter)
    }

    pub(super) fn append_bytes(&self) -> usize {
        self.end() - self.first_byte()
    }

    /// How many bytes have ever been staged.
    pub(super) fn end(&self) -> usize {
        self.dropped + self.bytes.len()
    }

    /// Puts the oldest light appends first, up to half of a frame, unless all fit in it anyway.
    /// Returns the bytes of all light ones that it has then come across.
    pub(super) fn put_light_ahead(&mut self, frame_bytes: usize) -> usize {
        if self.ahead > 0 || self.append_bytes() <= frame_bytes {
            return 0;
        }
        let mut bytes = 0;
        for _ in 0..self.appends.len() {
            let append = self.appends.pop_front().expect("each is taken once");
            bytes += if append.is_light { append.bytes.len() } else { 0 };
            match append.is_light && bytes <= frame_bytes / 2 {
                true => self.light.push(append),
                false => self.appends.push_back(append),
            }
        }
        self.ahead = self.light.len();
        self.light.drain(..).rev().for_each(|append| self.appends.push_front(append));
        bytes
    }

    /// The start of the oldest append.
    fn first_byte(&self) -> usize {
        let starts = self.appends.iter().take(self.ahead + 1).map(|append| append.bytes.start);
        starts.min().unwrap_or(self.end())
    }

    pub(super) fn remove_appends(&mut self, count: usize) {
        self.appends.drain(..count);
        self.ahead = self.ahead.saturating_sub(count);
    }

    /// Takes out the appends of [`Kind::Batch`]. Their bytes stay until the next [`Self::compact`].
    pub(super) fn take_batches(&mut self) -> VecDeque<Append<W>> {
        let is_batch = |append: &Append<W>| append.kind == Kind::Batch;
        self.ahead -= self.appends.iter().take(self.ahead).filter(|it| is_batch(it)).count();
        let (batches, others) = self.appends.drain(..).partition(is_batch);
        self.appends = others;
        batches
    }

    pub(super) fn records(&self, range: &Range<usize>) -> &[u8] {
        &self.bytes[range.start - self.dropped..range.end - self.dropped]
    }

    /// Frees the bytes of the appends that have left.
    pub(super) fn compact(&mut self) {
        let (held, gone) = (self.bytes.len(), self.first_byte() - self.dropped);
        // Waiting until half is gone keeps the copying in proportion.
        if gone * 2 >= held {
            self.bytes.drain(..gone);
            self.dropped += gone;
            self.bytes.shrink_to(KEPT_BYTES.max(2 * self.bytes.len()));
        }
    }
}

impl<D: Disk, W> Log<D, W> {
    /// Accepts messages for one queue, to be stored together and in order.
    /// `encode` must append exactly `bytes` of well-formed records.
    /// `waiter` comes back from [`Log::complete`], whatever the outcome.
    pub fn append(
        &mut self,
        queue: QueueId,
        bytes: usize,
        waiter: W,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        self.stage(queue, Kind::Messages, bytes, waiter, encode);
    }

    /// As [`Log::append`]. If more is staged than a frame takes, it may go ahead of the appends that
    /// were made with that, so its sender must have none of those staged.
    pub fn append_light(
        &mut self,
        queue: QueueId,
        bytes: usize,
        waiter: W,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        if self.stage(queue, Kind::Messages, bytes, waiter, encode) {
            self.staging.appends.back_mut().expect("it was staged").is_light = true;
        }
    }

    /// False if it was refused.
    #[inline(always)]
    pub(super) fn stage(
        &mut self,
        queue: QueueId,
        kind: Kind,
        bytes: usize,
        waiter: W,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        if let Some(error) = self.append_error(bytes).or_else(|| self.write_block.clone()) {
            self.commit.refuse(waiter, error);
            return false;
        }
        self.staging.push(queue, kind, bytes, waiter, encode);
        true
    }

    /// Has all that is staged, with all before it, synced before anyone hears that it is stored,
    /// whatever the flush mode.
    pub fn sync_staged(&mut self) {
        self.staging.sync_to = Some(self.staging.end());
    }

    /// Sets a row of the log's table. `waiter` comes back from [`Log::complete`].
    pub fn put(&mut self, key: &[u8], value: &[u8], waiter: W) {
        self.stage_row(Metadata::Row { key: key.into(), value: value.into() }, waiter);
    }

    /// As [`Log::put`], but removes the row.
    pub fn remove(&mut self, key: &[u8], waiter: W) {
        self.stage_row(Metadata::NoRow { key: key.into() }, waiter);
    }

    fn stage_row(&mut self, row: Metadata, waiter: W) {
        match self.append_error(row.encoded_len()) {
            Some(error) => self.commit.refuse(waiter, error),
            None => self.staging.rows.push_back((row, waiter)),
        }
    }

    pub(super) fn append_error(&self, bytes: usize) -> Option<AppendError> {
        let limit = self.largest_append();
        if bytes > limit {
            return Some(AppendError::TooLarge { bytes, limit });
        }
        self.failure.as_ref().or(self.fence.as_ref()).or(self.commit.retry.cause.as_ref()).cloned()
    }

    /// Refuses the appends and rows that are staged. None of them was written.
    pub(super) fn refuse_staged(&mut self, error: &AppendError) {
        while let Some(append) = self.staging.appends.pop_front() {
            if append.kind == Kind::Recall {
                self.scheduler.recall_ended(self.staging.records(&append.bytes));
            } else if append.kind == Kind::Batch {
                self.batches.remember_refused(append.queue, self.staging.records(&append.bytes));
            }
            if let Some(waiter) = append.waiter {
                self.commit.refuse(waiter, error.clone());
            }
        }
        self.staging.ahead = 0;
        self.staging.compact();
        for (_, waiter) in self.staging.rows.drain(..) {
            self.commit.refuse(waiter, error.clone());
        }
    }
}
