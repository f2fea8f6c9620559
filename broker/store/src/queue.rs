//! One queue of a running log: its bounds, and its entries that are not yet in an index file.

use std::collections::VecDeque;

use ringmq_records::batch::MAX_GAP;

use crate::bounds::Bounds;
use crate::format::{self, FIRST_FORMAT, Malformed};
use crate::ids::{QueueId, QueueOffset};
use crate::index::{QueueSlice, Span};

/// More offsets than this are not skipped by any damage that a repair has covered in format 1,
/// where each takes an entry.
const MAX_LOST_ENTRIES: u64 = 1 << 28;

pub(crate) struct Queue {
    pub min: QueueOffset,
    pub next: QueueOffset,
    /// The serial numbers of its newest entries.
    recent: VecDeque<u32>,
    /// The first offset of each of `recent`, once any has had more than one. Boxed, as most have not.
    #[expect(clippy::box_collection)]
    firsts: Option<Box<VecDeque<QueueOffset>>>,
    /// Where the last look-up in the index files ended. Readers go in order.
    pub hint: Option<QueueSlice>,
    /// Its log lists it among those that have changed since the last checkpoint.
    pub is_changed: bool,
    /// It stays only until the open span ends, whose index file must list its messages.
    pub is_dropped: bool,
}

impl Queue {
    pub(crate) fn new(Bounds { min, next }: Bounds, is_dropped: bool) -> Self {
        Self {
            min,
            next,
            recent: VecDeque::new(),
            firsts: None,
            hint: None,
            is_changed: false,
            is_dropped,
        }
    }

    pub(crate) fn bounds(&self) -> Bounds {
        Bounds { min: self.min, next: self.next }
    }

    #[inline]
    pub(crate) fn mark_changed(&mut self, id: QueueId, changed: &mut Vec<QueueId>) {
        if !std::mem::replace(&mut self.is_changed, true) {
            changed.push(id);
        }
    }

    /// The first offset that is in no index file.
    #[inline]
    pub(crate) fn first_recent(&self) -> QueueOffset {
        match &self.firsts {
            Some(firsts) => firsts.front().copied().unwrap_or(self.next),
            None => QueueOffset(self.next.0 - self.recent.len() as u64),
        }
    }

    pub(crate) fn last_serial(&self) -> Option<u32> {
        self.recent.back().copied()
    }

    /// The serial numbers from the entry that holds `from`, an offset below `next`, with that
    /// entry's first offset. `None` if it is in an index file.
    #[inline]
    pub(crate) fn recent_from(
        &self,
        from: QueueOffset,
    ) -> Option<(QueueOffset, impl Iterator<Item = u32>)> {
        let distance = from.0.checked_sub(self.first_recent().0)?;
        let (first, skipped) = match &self.firsts {
            None => (from, distance as usize),
            Some(firsts) => {
                let skipped = firsts.partition_point(|&first| first <= from) - 1;
                (firsts[skipped], skipped)
            }
        };
        Some((first, self.recent.range(skipped..).copied()))
    }

    /// Adds the entry for the next `count` offsets.
    #[inline(always)]
    pub(crate) fn push(&mut self, serial: u32, count: u32) {
        if count != 1 && self.firsts.is_none() {
            self.firsts = Some(Box::new(self.first_recent().until(self.next).collect()));
        }
        if let Some(firsts) = &mut self.firsts {
            firsts.push_back(self.next);
        }
        self.recent.push_back(serial);
        self.next += count.into();
    }

    /// Indexes the offsets below `next` that were never seen as having no message.
    #[inline]
    pub(crate) fn skip_to(
        &mut self,
        id: QueueId,
        next: QueueOffset,
        span: &mut Span,
    ) -> Result<(), Malformed> {
        if next <= self.next {
            return Ok(());
        }
        // No more can have been lost than the log has had room for, or be left out by a mirror.
        let (format, _) = span.last_frame();
        let room = format::most_offsets_in(span.position().0, format);
        let (most, in_entry) = match format {
            FIRST_FORMAT => (room.min(MAX_LOST_ENTRIES), 1),
            _ => (room.max(MAX_GAP), MAX_GAP),
        };
        if next - self.next > most {
            return Err(Malformed("a queue's offsets leap ahead"));
        }
        while self.next < next {
            let count = (next - self.next).min(in_entry) as u32;
            self.push(span.add_lost(id, count), count);
        }
        Ok(())
    }

    /// Forgets its entries in `span`, the oldest in memory. A steady queue keeps its memory.
    pub(crate) fn release(&mut self, span: &Span) {
        let before = self.recent.len();
        let indexed = self.recent.partition_point(|&serial| span.holds(serial));
        self.recent.drain(..indexed);
        self.firsts.iter_mut().for_each(|firsts| drop(firsts.drain(..indexed)));
        if self.recent.capacity() > 4 * before {
            self.recent.shrink_to(2 * before);
            self.firsts.iter_mut().for_each(|firsts| firsts.shrink_to(2 * before));
        }
    }

    /// Gives up its memory if it has gone quiet.
    pub(crate) fn shrink_if_idle(&mut self) {
        if self.recent.is_empty() {
            (self.recent, self.firsts) = Default::default();
        }
    }
}
