//! A log as a copy of another replica's: the same bytes at the same positions, in segments of
//! the same lengths. It makes no frame of its own.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::Log;
use super::staging::KEPT_BYTES;
use super::tail::Draft;
use super::unconfirmed::queues_in;
use crate::format::Malformed;
use crate::format::frame::{Frame, HEADER_BYTES, Header, RunKind};
use crate::format::metadata::Metadata;
use crate::recovery::filled;
use crate::{AppendError, Disk, EpochHistory, Extent, LogId, Position};

/// What a source may send beyond what is stored, unless one frame is longer.
const WINDOW_BYTES: u64 = 4 << 20;
/// More segments than this do not fit in a window.
const MAX_CHUNKS: usize = 1024;

/// Bytes from a source that do not continue this log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at position {position}, {what}")]
pub struct Mismatch {
    pub position: Position,
    pub what: &'static str,
}

/// The log no longer has the position that a copy needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trimmed;

/// Bytes of a log that lie in one segment.
pub struct LogSlice<F> {
    pub segment: Range<Position>,
    pub position: Position,
    pub bytes: Extent<F>,
}

/// A key, and its value unless the row has been removed.
pub type ChangedRow = (Arc<[u8]>, Option<Arc<[u8]>>);

struct Chunk {
    segment: Range<Position>,
    position: Position,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Copying {
    /// Received and not yet being written: one for each segment, and the last may end mid-frame.
    chunks: VecDeque<Chunk>,
    mismatch: Option<Mismatch>,
    /// The keys of log 0's rows that have changed, until the owner asks.
    changed_rows: BTreeSet<Arc<[u8]>>,
}

impl<D: Disk, W> Log<D, W> {
    pub fn is_copy(&self) -> bool {
        self.copying.is_some()
    }

    /// The end of the last frame written.
    pub fn end(&self) -> Position {
        self.state.tip.end
    }

    pub fn is_writing(&self) -> bool {
        self.commit.is_writing()
    }

    /// Whether it cannot store messages for lack of space. A copy says so as soon as it cannot
    /// make its next segment, which its source may still hold back from using.
    pub fn lacks_space(&self) -> bool {
        let is_stuck = self.space.retry.cause.is_some() || self.batches.retry.cause.is_some();
        self.write_error().is_some() || self.is_copy() && is_stuck
    }

    pub fn synced_to(&self) -> Position {
        self.flusher.synced
    }

    /// It includes a frame that copies may have been sent, so that none of them cuts that off.
    pub fn epoch_history(&self) -> EpochHistory {
        EpochHistory { end: self.sendable_end(), ..self.state.epoch_history(&self.segments) }
    }

    /// Lets [`Log::slice_from`] give a frame while it is being written. A crash may then leave it on
    /// the copies alone, so they must show nothing before it is confirmed.
    pub fn send_unwritten_frames(&mut self) {
        self.sends_unwritten_frames = !self.is_copy();
    }

    /// The end of what [`Log::slice_from`] gives.
    pub fn sendable_end(&self) -> Position {
        // The first frame of an epoch is not in the history yet.
        let is_early = self.sends_unwritten_frames && self.epoch() == self.state.tip.epoch;
        let frame = self.frame_being_written().filter(|_| is_early);
        frame.map_or(self.state.tip.end, |frame| self.head() + frame.len() as u64)
    }

    /// Up to `limit` of the next bytes from `from`, which need not end with a frame.
    pub fn slice_from(
        &self,
        from: Position,
        limit: usize,
    ) -> Result<Option<LogSlice<D::File>>, Trimmed> {
        let start = self.segments.first().map_or(Position(0), |first| first.start);
        if from < start.max(self.trim.released_to) {
            return Err(Trimmed);
        }
        self.record_reader(from);
        let first = self.segments.partition_point(|segment| segment.end <= from);
        Ok(self.segments[first..].iter().find_map(|segment| {
            let position = from.max(segment.start);
            let end = match position >= self.head() {
                true => self.sendable_end(),
                false => filled(segment, &self.indexes, &self.unwritten, &self.state),
            };
            let end = end.min(self.tail.next_boundary(position));
            let len = end.0.checked_sub(position.0).filter(|&len| len > 0)?.min(limit as u64);
            let bytes = self.extent(position, len as usize)?;
            Some(LogSlice { segment: segment.start..segment.end, position, bytes })
        }))
    }

    /// The segment that the log will move on to, if that is made. A copy can make its own early.
    pub fn next_segment(&self) -> Option<Range<Position>> {
        self.space.spare().map(|spare| spare.start..spare.end)
    }

    /// Drops what has been received and is not being written. True if the log is now at rest, so
    /// that a new source can go on from its end.
    pub fn forget_received(&mut self) -> bool {
        if let Some(copying) = &mut self.copying {
            copying.chunks.clear();
            copying.mismatch = None;
            self.archive.awaited = None;
        }
        self.is_copy() && !self.commit.is_writing()
    }

    /// The position up to which a source may send.
    pub fn credit(&self) -> Position {
        let front = self.copying.as_ref().and_then(|copying| copying.chunks.front());
        let from = front.map_or(self.state.tip.end, |chunk| chunk.position);
        let frame = front.and_then(|chunk| Header::peek(&chunk.bytes));
        let credit = from + frame.map_or(0, |(_, len, _)| len as u64).max(WINDOW_BYTES);
        credit.min(Position::LIMIT)
    }

    /// Takes bytes of a [`LogSlice`]. The caller keeps the source within its [`Log::credit`].
    pub fn receive(&mut self, segment: &Range<Position>, position: Position, bytes: &[u8]) {
        let Some(copying) = &mut self.copying else {
            return;
        };
        let is_inside = segment.start <= position
            && position.0.saturating_add(bytes.len() as u64) <= segment.end.0
            && segment.end < Position::LIMIT;
        let is_crowded = copying.chunks.len() >= MAX_CHUNKS;
        let what = match copying.chunks.back_mut() {
            _ if is_crowded => "there are too many segments",
            _ if !is_inside => "bytes lie outside their segment",
            Some(last) if last.segment == *segment => {
                if last.position + last.bytes.len() as u64 == position {
                    return last.bytes.extend_from_slice(bytes);
                }
                "bytes are out of order"
            }
            Some(last) if (last.segment.end, position) != (segment.start, segment.start) => {
                "segments are out of order"
            }
            _ => {
                let (segment, bytes) = (segment.clone(), bytes.to_vec());
                return copying.chunks.push_back(Chunk { segment, position, bytes });
            }
        };
        copying.mismatch.get_or_insert(Mismatch { position, what });
    }

    /// Why the copy has stopped taking what it was sent. It stands until `forget_received`.
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.copying.as_ref()?.mismatch
    }

    /// The rows that have changed since the last call.
    pub fn take_changed_rows(&mut self) -> Vec<ChangedRow> {
        let keys = self.copying.as_mut().map(|copying| std::mem::take(&mut copying.changed_rows));
        let with_value = |key| (Arc::clone(&key), self.state.rows.get(&key).cloned());
        keys.into_iter().flatten().map(with_value).collect()
    }

    /// Takes the whole frames that have come, if they continue the log.
    pub(super) fn take_received(&mut self, now: Instant) -> Option<Draft> {
        let mut taken = None;
        let mut copying = std::mem::take(self.copying.as_mut().expect("it is a copy"));
        while copying.chunks.len() > 1 && copying.chunks[0].bytes.is_empty() {
            copying.chunks.pop_front();
        }
        let is_last = copying.chunks.len() == 1;
        let ready =
            copying.mismatch.is_none() && !self.index_lags() && self.archive.awaited.is_none();
        if let Some(chunk) = copying.chunks.front_mut().filter(|_| ready) {
            match self.whole_frames(chunk, is_last) {
                Ok(0) => {}
                Ok(len) => {
                    let draft = taken.insert(self.draft(len, now));
                    draft.frames().copy_from_slice(&chunk.bytes[..len]);
                    chunk.bytes.drain(..len);
                    chunk.bytes.shrink_to(2 * KEPT_BYTES);
                    chunk.position += len as u64;
                }
                Err(mismatch) => copying.mismatch = Some(mismatch),
            }
        }
        self.copying = Some(copying);
        taken
    }

    /// How much of the chunk can be written now.
    fn whole_frames(&mut self, chunk: &Chunk, is_last: bool) -> Result<usize, Mismatch> {
        let (mut len, mut previous) = (0, self.state.tip.checksum);
        let wrong = |len: usize, what| Mismatch { position: chunk.position + len as u64, what };
        let last = self.segments.last().map(|last| last.start..last.end);
        let is_new = last.as_ref() != Some(&chunk.segment);
        let expected = match last {
            Some(last) if is_new => last.end,
            _ => self.head(),
        };
        if chunk.position != expected || is_new && chunk.segment.start != expected {
            return Err(wrong(0, "the bytes do not go on from the end of this log"));
        }
        if is_new && !self.has_spare(&chunk.segment) {
            return Ok(0);
        }
        while let Some(rest) = chunk.bytes.get(len..).filter(|rest| rest.len() >= HEADER_BYTES) {
            let (header, size, _) = Header::peek(rest).ok_or(wrong(len, "there is no frame"))?;
            let Some(frame) = rest.get(..size).map(Frame::trusted) else {
                break;
            };
            if !frame.is_intact(self.dir.salt)
                || (header.log, header.position) != (self.dir.id, chunk.position + len as u64)
            {
                return Err(wrong(len, "a frame is damaged; check the source's store"));
            }
            if header.format > self.format() {
                self.batches.want_format();
                if len == 0 {
                    return Ok(0);
                }
                break;
            }
            if previous.is_some_and(|previous| previous != header.previous) {
                return Err(wrong(len, "a frame does not follow from the one before"));
            }
            if let Some(root) = self.missing_root(&frame) {
                if len == 0 {
                    self.archive.awaited = Some(root);
                    return Ok(0);
                }
                break;
            }
            (len, previous) = (len + size, (!header.gap).then_some(frame.checksum));
        }
        if len == 0 && !is_last {
            return Err(wrong(0, "a segment ends in mid-frame"));
        }
        if is_new && len > 0 {
            self.move_to_spare();
        }
        Ok(len)
    }

    /// Applies the frames that have been written.
    pub(super) fn apply_received(&mut self, frames: &[u8], now: Instant) {
        let (mut rest, trimmed) = (frames, self.state.trimmed);
        while !rest.is_empty() {
            let frame = Frame::trusted(rest);
            rest = &rest[frame.bytes.len()..];
            if let Err(Malformed(what)) = self.apply_copied(&frame, now) {
                let (log, at) = (self.dir.id, frame.header.position);
                let message = format!(
                    "log {log} was sent a frame at {at} in which {what}; check the master's \
                     store, then empty this one"
                );
                tracing::error!("{message}");
                self.failure = Some(AppendError::Failed(message.into()));
                return;
            }
            if self.state.span.is_full(self.state.tip.end) {
                self.end_span();
            }
        }
        if self.state.trimmed > trimmed {
            self.trim.written_to = Some(self.state.tip.end);
        }
        self.copy_written(now);
    }

    fn apply_copied(&mut self, frame: &Frame<'_>, now: Instant) -> Result<(), Malformed> {
        if let Some(copying) = self.copying.as_mut().filter(|_| self.dir.id == LogId::CATALOG) {
            for mut run in frame.runs().flatten().filter(|run| run.kind == RunKind::Metadata) {
                while let Ok(record) = Metadata::decode(&mut run.bytes) {
                    if let Metadata::Row { key, .. } | Metadata::NoRow { key } = record {
                        copying.changed_rows.insert(key);
                    }
                }
            }
        }
        if !self.unconfirmed.is_required {
            self.unconfirmed.shown.extend(queues_in(frame));
            return self.state.apply(frame);
        }
        if self.unconfirmed.is_full() {
            self.unconfirmed.hide_everything(self.state.tip.end);
        }
        self.unconfirmed.apply_hidden(&mut self.state, frame, now)
    }
}
