//! What has been accepted and waits for a frame. The owner bounds its size.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::space::Claim;
use super::{AppendError, Log};
use crate::format::fact::Fact;
use crate::format::frame::RUN_HEADER_BYTES;
use crate::{Disk, QueueId};

/// Memory beyond this is given back once a burst has passed.
pub(super) const KEPT_BYTES: usize = 4 << 20;

/// In the order that they take in a frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// A held message that now joins its queue.
    Released,
    Messages,
    Moved,
    Held,
    Recall,
}

pub(super) struct Staged {
    pub queue: QueueId,
    pub kind: Kind,
    pub bytes: usize,
}

pub(super) struct Append<W> {
    pub queue: QueueId,
    pub kind: Kind,
    /// Counted from the first byte ever staged, or from the first of its batch.
    pub bytes: Range<usize>,
    /// Its records, counted when its frame is sealed.
    pub count: usize,
    pub waiter: Option<W>,
}

/// Copies of held messages and the facts that end the originals, which must share a frame.
pub(super) struct Batch<W> {
    pub moves: bool,
    pub bytes: Vec<u8>,
    pub appends: Vec<Append<W>>,
    pub facts: Vec<Fact>,
    pub waiters: Vec<W>,
}

impl<W> Batch<W> {
    /// The most that it adds to a frame, and how far into the reserve it may go.
    pub(super) fn demand(&self) -> (usize, Claim) {
        let facts: usize = self.facts.iter().map(Fact::encoded_len).sum();
        let len = self.bytes.len() + facts + (self.appends.len() + 1) * RUN_HEADER_BYTES;
        (len, if self.moves { Claim::Moves } else { Claim::Messages })
    }
}

pub(super) struct Staging<W> {
    bytes: Vec<u8>,
    /// How many bytes were staged before `bytes[0]`.
    dropped: usize,
    pub appends: VecDeque<Append<W>>,
    /// When they have waited long enough for more.
    pub waits_until: Option<Instant>,
    /// The state as it was when they were staged, so they precede all other facts.
    pub restated: VecDeque<Fact>,
    /// With the consumer offsets, so that none overtakes another.
    pub notes: VecDeque<(Fact, Option<W>)>,
    /// How many of `notes` are consumer offsets.
    pub cursors: usize,
    pub rows: VecDeque<(Fact, W)>,
    pub batch: Option<Batch<W>>,
}

impl<W> Default for Staging<W> {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            dropped: 0,
            appends: VecDeque::new(),
            waits_until: None,
            restated: VecDeque::new(),
            cursors: 0,
            notes: VecDeque::new(),
            rows: VecDeque::new(),
            batch: None,
        }
    }
}

impl<W> Staging<W> {
    pub(super) fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.next_fact().is_none() && self.batch.is_none()
    }

    /// The fact to write next, and how far into the reserve it may go.
    pub(super) fn next_fact(&self) -> Option<(&Fact, Claim)> {
        (self.restated.front().map(|fact| (fact, Claim::Trim)))
            .or(self.notes.front().map(|(fact, _)| (fact, Claim::Cursors)))
            .or(self.rows.front().map(|(fact, _)| (fact, Claim::Messages)))
    }

    /// Removes that fact, and returns whoever waits for it.
    pub(super) fn pop_fact(&mut self) -> Option<W> {
        if self.restated.pop_front().is_some() {
            return None;
        }
        match self.notes.pop_front() {
            Some((fact, waiter)) => {
                self.cursors -= usize::from(matches!(fact, Fact::Cursor { .. }));
                waiter
            }
            None => self.rows.pop_front().map(|(_, waiter)| waiter),
        }
    }

    pub(super) fn push_note(&mut self, fact: Fact) {
        self.cursors += usize::from(matches!(fact, Fact::Cursor { .. }));
        self.notes.push_back((fact, None));
    }

    /// Gives up all notes, and returns whoever waits for them.
    pub(super) fn take_note_waiters(&mut self) -> impl Iterator<Item = W> {
        self.cursors = 0;
        self.notes.drain(..).filter_map(|(_, waiter)| waiter)
    }

    pub(super) fn append_bytes(&self) -> usize {
        let ends = self.appends.front().zip(self.appends.back());
        ends.map_or(0, |(first, last)| last.bytes.end - first.bytes.start)
    }

    pub(super) fn records(&self, range: &Range<usize>) -> &[u8] {
        &self.bytes[range.start - self.dropped..range.end - self.dropped]
    }

    /// Frees the bytes of the appends that have left.
    pub(super) fn compact(&mut self) {
        let held = self.bytes.len();
        let gone = self.appends.front().map_or(held, |first| first.bytes.start - self.dropped);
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
        self.stage(Staged { queue, kind: Kind::Messages, bytes }, waiter, encode);
    }

    /// False if it was refused.
    #[inline(always)]
    pub(super) fn stage(
        &mut self,
        Staged { queue, kind, bytes }: Staged,
        waiter: W,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        if let Some(refusal) = self.obstacle(bytes).or_else(|| self.write_block.clone()) {
            self.commit.refuse(waiter, refusal);
            return false;
        }
        let staging = &mut self.staging;
        let start = staging.dropped + staging.bytes.len();
        encode(&mut staging.bytes);
        assert!(bytes > 0 && staging.dropped + staging.bytes.len() == start + bytes);
        let (bytes, waiter) = (start..start + bytes, Some(waiter));
        staging.appends.push_back(Append { queue, kind, bytes, count: 0, waiter });
        true
    }

    /// Sets a row of the log's table. `waiter` comes back from [`Log::complete`].
    pub fn put(&mut self, key: &[u8], value: &[u8], waiter: W) {
        self.stage_row(Fact::Row { key: key.into(), value: value.into() }, waiter);
    }

    /// As [`Log::put`], but removes the row.
    pub fn remove(&mut self, key: &[u8], waiter: W) {
        self.stage_row(Fact::NoRow { key: key.into() }, waiter);
    }

    fn stage_row(&mut self, row: Fact, waiter: W) {
        match self.obstacle(row.encoded_len()) {
            Some(refusal) => self.commit.refuse(waiter, refusal),
            None => self.staging.rows.push_back((row, waiter)),
        }
    }

    fn obstacle(&self, bytes: usize) -> Option<AppendError> {
        let limit = self.largest_append();
        if bytes > limit {
            return Some(AppendError::TooLarge { bytes, limit });
        }
        self.failure.as_ref().or(self.fence.as_ref()).or(self.commit.retry.cause.as_ref()).cloned()
    }

    /// Refuses the appends and rows that are staged. None of them was written.
    pub(super) fn refuse_staged(&mut self, refusal: &AppendError) {
        while let Some(append) = self.staging.appends.pop_front() {
            if append.kind == Kind::Recall {
                self.agenda.recall_ended(self.staging.records(&append.bytes));
            }
            if let Some(waiter) = append.waiter {
                self.commit.refuse(waiter, refusal.clone());
            }
        }
        self.staging.compact();
        for (_, waiter) in self.staging.rows.drain(..) {
            self.commit.refuse(waiter, refusal.clone());
        }
    }
}
