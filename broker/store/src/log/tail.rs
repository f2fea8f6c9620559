//! The memory that frames are made in and written from, and the newest that readers find there.
//!
//! A direct write takes whole blocks. So it repeats what its first block holds already, and is padded
//! with the zeros that the file has there anyway. Its frames then stay in memory, where the segment's
//! file finds them, until newer ones push them out.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use ringmq_reactor::{Arena, BLOCK_BYTES, Buffer, BufferMut};

use super::Log;
use super::write_mode::WriteMode;
use crate::segment::holding;
use crate::{Disk, DiskFile, Flush, Position};

/// Frames that are being filled in.
pub(super) struct Draft {
    buffer: BufferMut,
    frames: Range<usize>,
    is_direct: bool,
}

impl Draft {
    pub(super) fn frames(&mut self) -> &mut [u8] {
        &mut self.buffer[self.frames.clone()]
    }
}

/// Frames that are ready to be written at the head of the log.
pub(super) struct Sealed {
    pub frames: Buffer,
    /// For a direct write: the blocks that they lie in, and how far into those they begin.
    pub blocks: Option<(Buffer, usize)>,
    pub at: Instant,
}

struct Kept {
    range: Range<Position>,
    /// The arena's total before it was taken.
    taken_at: u64,
}

pub(super) struct Tail {
    pub mode: WriteMode,
    cached: Arena,
    direct: Arena,
    /// What the log has in its last block, as far as this process has written it.
    last_block: Vec<u8>,
    /// The direct frames that are in memory, oldest first.
    kept: VecDeque<Kept>,
    /// The end of the last direct frame. All after it has gone through the page cache.
    pub direct_end: Position,
}

impl Default for Tail {
    fn default() -> Self {
        let (mode, cached, last_block, kept, direct_end) = Default::default();
        Self { mode, cached, direct: Arena::for_direct_writes(), last_block, kept, direct_end }
    }
}

impl Tail {
    /// The frames in memory that hold `position`, or else the next after it.
    fn kept_from(&self, position: Position) -> Option<&Range<Position>> {
        let index = self.kept.partition_point(|kept| kept.range.end <= position);
        self.kept.get(index).map(|kept| &kept.range)
    }

    pub(super) fn holds(&self, position: Position) -> bool {
        self.kept_from(position).is_some_and(|kept| kept.start <= position)
    }

    /// How far the bytes from `position` are all in one place: one buffer, or the file.
    pub(super) fn next_boundary(&self, position: Position) -> Position {
        let boundary = |kept: &Range<_>| if position < kept.start { kept.start } else { kept.end };
        self.kept_from(position).map_or(Position::LIMIT, boundary)
    }
}

impl<D: Disk, W> Log<D, W> {
    /// Memory for `len` bytes of frames at the head.
    pub(super) fn draft(&mut self, len: usize, now: Instant) -> Draft {
        let segment = self.segments.last().expect("there is room in it");
        let (offset, is_synced) = (self.head() - segment.start, self.is_synced());
        let (tail, lead) = (&mut self.tail, offset as usize % BLOCK_BYTES);
        if lead == 0 {
            tail.last_block.clear();
        }
        let padded = (lead + len).next_multiple_of(BLOCK_BYTES);
        let is_direct = tail.mode.choose(self.tuning.direct_writes, len, is_synced, now)
            && tail.last_block.len() == lead
            && offset - lead as u64 + padded as u64 <= segment.len();
        if !is_direct {
            return Draft { buffer: tail.cached.take(len), frames: 0..len, is_direct };
        }
        self.shrink_tail(padded as u64);
        let (head, tail) = (self.head(), &mut self.tail);
        let (taken_at, mut buffer) = (tail.direct.total(), tail.direct.take(padded));
        buffer[..lead].copy_from_slice(&tail.last_block);
        buffer[lead + len..].fill(0);
        tail.direct_end = head + len as u64;
        tail.kept.push_back(Kept { range: head..tail.direct_end, taken_at });
        Draft { buffer, frames: lead..lead + len, is_direct }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.dir.options.flush == Flush::Sync
    }

    /// Makes room for `len` more bytes.
    fn shrink_tail(&mut self, len: u64) {
        let least = (self.tail.direct.total() + len).saturating_sub(self.tuning.tail_bytes);
        while self.tail.kept.front().is_some_and(|oldest| oldest.taken_at < least) {
            let Kept { range, .. } = self.tail.kept.pop_front().expect("it has a front");
            if let Some(segment) = holding(&self.segments, range.start) {
                segment.file.forget(range.start - segment.start);
            }
            self.verified.distrust_below(range.end);
        }
    }

    pub(super) fn finish_draft(&mut self, draft: Draft, now: Instant) -> Sealed {
        let (buffer, lead) = (draft.buffer.freeze(), draft.frames.start);
        let (frames, segment) = (buffer.slice(draft.frames), self.segments.last());
        let segment = segment.expect("there is room in it");
        let offset = self.head() - segment.start;
        if draft.is_direct || self.sends_unwritten_frames {
            segment.file.keep_in_memory(offset, frames.clone());
        }
        let (last_block, end) = (&mut self.tail.last_block, offset as usize + frames.len());
        let own = frames.len().checked_sub(end % BLOCK_BYTES);
        if own.is_some() {
            last_block.clear();
        }
        last_block.extend_from_slice(&frames[own.unwrap_or(0)..]);
        Sealed { frames, blocks: draft.is_direct.then_some((buffer, lead)), at: now }
    }

    /// Call it once the frames are written, and before they are applied.
    pub(super) fn tail_written(&mut self, sealed: &Sealed, now: Instant) {
        if sealed.blocks.is_some() && !self.is_synced() {
            self.tail.mode.record_unsynced_direct_write(sealed.frames.len(), now - sealed.at);
        } else if sealed.blocks.is_none() && self.sends_unwritten_frames {
            let segment = self.segments.last().expect("it was written");
            segment.file.forget(self.head() - segment.start);
        }
    }

    /// Notices a reader that is too far behind for the tail, but not for the page cache.
    #[inline]
    pub(super) fn record_reader(&self, position: Position) {
        // Noticed in time, it needs no disk at all, since the tail then stays as it is.
        let behind = self.state.tip.end.0.saturating_sub(position.0);
        if (self.tuning.tail_bytes * 3 / 4..self.tuning.cacheable_bytes).contains(&behind) {
            self.tail.mode.need_cache();
        }
    }
}
