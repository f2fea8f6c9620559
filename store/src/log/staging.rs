//! What has been accepted and waits for a frame. The owner bounds its size.

use std::collections::VecDeque;
use std::ops::Range;

use super::space::Claim;
use super::{Log, Refusal};
use crate::format::fact::Fact;
use crate::{Disk, QueueId};

/// Memory beyond this is given back once a burst has passed.
pub(super) const KEPT_BYTES: usize = 4 << 20;

pub(super) struct Append<W> {
    pub queue: QueueId,
    /// Counted from the first byte ever staged.
    pub bytes: Range<usize>,
    /// Its records, counted when its frame is sealed.
    pub count: usize,
    pub waiter: W,
}

pub(super) struct Staging<W> {
    bytes: Vec<u8>,
    /// How many bytes were staged before `bytes[0]`.
    dropped: usize,
    pub appends: VecDeque<Append<W>>,
    /// The state as it was when they were staged, so they precede all other facts.
    pub restated: VecDeque<Fact>,
    pub cursors: VecDeque<Fact>,
    pub rows: VecDeque<(Fact, W)>,
}

impl<W> Default for Staging<W> {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            dropped: 0,
            appends: VecDeque::new(),
            restated: VecDeque::new(),
            cursors: VecDeque::new(),
            rows: VecDeque::new(),
        }
    }
}

impl<W> Staging<W> {
    pub(super) fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.next_fact().is_none()
    }

    /// The fact to write next, and how far into the reserve it may go.
    pub(super) fn next_fact(&self) -> Option<(&Fact, Claim)> {
        (self.restated.front().map(|fact| (fact, Claim::Trim)))
            .or(self.cursors.front().map(|fact| (fact, Claim::Cursors)))
            .or(self.rows.front().map(|(fact, _)| (fact, Claim::Messages)))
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
    /// `waiter` comes back from [`Log::settle`], whatever the outcome.
    pub fn append(
        &mut self,
        queue: QueueId,
        bytes: usize,
        waiter: W,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        if let Some(refusal) = self.obstacle(bytes).or_else(|| self.gate.clone()) {
            return self.commit.refuse(waiter, refusal);
        }
        let staging = &mut self.staging;
        let start = staging.dropped + staging.bytes.len();
        encode(&mut staging.bytes);
        assert!(bytes > 0 && staging.dropped + staging.bytes.len() == start + bytes);
        staging.appends.push_back(Append { queue, bytes: start..start + bytes, count: 0, waiter });
    }

    /// Sets a row of the log's table. `waiter` comes back from [`Log::settle`].
    pub fn put(&mut self, key: &[u8], value: &[u8], waiter: W) {
        let row = Fact::Row { key: key.into(), value: value.into() };
        match self.obstacle(row.encoded_len()) {
            Some(refusal) => self.commit.refuse(waiter, refusal),
            None => self.staging.rows.push_back((row, waiter)),
        }
    }

    fn obstacle(&self, bytes: usize) -> Option<Refusal> {
        let limit = self.largest_append();
        if bytes > limit {
            return Some(Refusal::TooLarge { bytes, limit });
        }
        self.failure.as_ref().or(self.commit.retry.cause.as_ref()).cloned()
    }

    /// Refuses everything staged that somebody waits for. None of it was written.
    pub(super) fn refuse_staged(&mut self, refusal: &Refusal) {
        for append in self.staging.appends.drain(..) {
            self.commit.refuse(append.waiter, refusal.clone());
        }
        self.staging.compact();
        for (_, waiter) in self.staging.rows.drain(..) {
            self.commit.refuse(waiter, refusal.clone());
        }
    }
}
