//! Filling a frame from what is staged.

use std::ops::Range;

use ringmq_records::record;

use super::Log;
use super::space::Priority;
use super::staging::{Append, Batch, Kind};
use crate::format::frame::{MAX_FRAME_BYTES, RUN_HEADER_BYTES, Run, RunKind};
use crate::format::held::{self, ENVELOPE_BYTES};
use crate::{Disk, PhysicalOffset, QueueOffset};

impl<D: Disk, W> Log<D, W> {
    pub(super) fn add_metadata(&mut self, frame: &mut Vec<u8>) {
        let Some((first, priority)) = self.staging.next_metadata() else {
            return;
        };
        let with_first = frame.len() + RUN_HEADER_BYTES + first.encoded_len();
        let beside_batch = self.room_beside_batch(frame.len()).unwrap_or(usize::MAX);
        let target = self.tuning.frame_bytes.max(with_first).min(beside_batch);
        if with_first > self.room(priority).min(target) {
            return;
        }
        Run::write(frame, RunKind::Metadata, |frame| {
            while let Some((record, priority)) = self.staging.next_metadata()
                && frame.len() + record.encoded_len() <= self.room(priority).min(target)
            {
                record.encode(frame);
                self.flusher.holds_offsets |= priority == Priority::Offsets;
                self.commit.rows.extend(self.staging.pop_metadata());
            }
        });
    }

    /// How long a frame may be without the batch, if that has room in one that is `len` long.
    fn room_beside_batch(&self, len: usize) -> Option<usize> {
        let (demand, priority) = self.batch_demand()?;
        self.room(priority).checked_sub(demand).filter(|&room| room >= len)
    }

    /// Lays the appends that fit out by queue, so that a pull finds long runs.
    pub(super) fn add_messages(&mut self, frame: &mut Vec<u8>, unix_millis: i64) {
        let has_room = self.room_beside_batch(frame.len()).is_some();
        let mut batch = self.staging.batch.take_if(|_| has_room);
        let count = self.appends_that_fit(frame.len() + batch.as_ref().map_or(0, |b| b.demand().0));
        let (first, salt) =
            (PhysicalOffset { log: self.dir.id, position: self.head() }, self.dir.salt);
        let time = (!self.is_importing).then_some(unix_millis);
        let appends = &mut self.commit.appends;
        appends.extend(self.staging.appends.drain(..count));
        appends.extend(batch.iter_mut().flat_map(|batch| batch.appends.drain(..)));
        appends.sort_unstable_by_key(|append| (append.queue, append.kind, append.bytes.start));
        let fetched = batch.as_ref().map_or(&[][..], |batch| &batch.bytes);
        let is_held = |append: &Append<W>| append.kind > Kind::Messages;
        for run in appends.chunk_by_mut(|a, b| a.queue == b.queue && is_held(a) == is_held(b)) {
            let queue = run[0].queue;
            let mut offset = self.state.next_offset(queue);
            let kind = if is_held(&run[0]) { RunKind::Held } else { RunKind::Messages };
            Run::write(frame, kind(queue), |frame| {
                for append in run {
                    let start = frame.len();
                    frame.extend_from_slice(match append.kind {
                        Kind::Released | Kind::Moved => &fetched[append.bytes.clone()],
                        _ => self.staging.records(&append.bytes),
                    });
                    append.bytes = start..frame.len();
                    if !is_held(append) {
                        append.count = stamp(frame, &append.bytes, first, offset, time);
                        offset += append.count as u64;
                    } else if append.kind != Kind::Moved {
                        let record = start + ENVELOPE_BYTES..frame.len();
                        stamp(frame, &record, first, QueueOffset::ZERO, time);
                        held::seal(&mut frame[start..], first.position + start as u64, salt);
                    }
                }
            });
        }
        self.staging.compact();
        if let Some(Batch { metadata, waiters, .. }) = batch {
            Run::write(frame, RunKind::Metadata, |out| {
                metadata.iter().for_each(|record| record.encode(out))
            });
            self.commit.rows.extend(waiters);
            self.commit.has_batch = true;
        }
    }

    /// How many staged appends have room in a frame that is `len` long without them.
    fn appends_that_fit(&self, mut len: usize) -> usize {
        let Some(first) = self.staging.appends.front().filter(|_| !self.index_lags()) else {
            return 0;
        };
        let with_first = len + RUN_HEADER_BYTES + first.bytes.len();
        let target = with_first.max(self.tuning.frame_bytes).min(MAX_FRAME_BYTES);
        let limit = self.room(Priority::Messages).min(target);
        let fits = |append: &&Append<W>| {
            len += RUN_HEADER_BYTES + append.bytes.len();
            len <= limit
        };
        self.staging.appends.iter().take_while(fits).count()
    }
}

/// Gives each record in `range` its queue offset, its physical offset and any time, and returns how
/// many there are. `first` is where the frame starts.
fn stamp(
    frame: &mut [u8],
    range: &Range<usize>,
    first: PhysicalOffset,
    offset: QueueOffset,
    time: Option<i64>,
) -> usize {
    let (mut at, mut count) = (range.start, 0);
    while at < range.end {
        let physical = PhysicalOffset { position: first.position + at as u64, ..first }.pack();
        at += record::stamp(&mut frame[at..range.end], offset.0 + count as u64, physical, time);
        count += 1;
    }
    count
}
