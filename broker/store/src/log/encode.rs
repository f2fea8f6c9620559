//! Filling a frame from what is staged.

use std::ops::Range;
use std::time::Instant;

use ringmq_records::record;

use super::Log;
use super::space::Priority;
use super::staging::{Append, Batch, KEPT_BYTES, Kind};
use super::tail::Draft;
use crate::format::frame::{HEADER_BYTES, MAX_FRAME_BYTES, RUN_HEADER_BYTES, Run, RunKind};
use crate::format::held::{self, ENVELOPE_BYTES};
use crate::format::metadata::Metadata;
use crate::{Disk, Now, PhysicalOffset, QueueOffset};
use ringmq_records::batch;

/// Room for the number of any append in a frame.
const INDEX_BITS: u32 = 28;
/// Light appends that fill more than this part of a frame are a load of their own.
const QUIET_PART: usize = 32;

impl<D: Disk, W> Log<D, W> {
    /// The next frame, all but its header.
    pub(super) fn fill_frame(&mut self, now: Now) -> Draft {
        // Metadata is short, and its length is known only once it is encoded.
        let mut metadata = std::mem::take(&mut self.commit.metadata);
        metadata.resize(HEADER_BYTES, 0);
        self.add_metadata(&mut metadata);
        let start = metadata.len();
        let mut batch = None;
        if self.staging.restated.is_empty() {
            batch = self.choose_appends(start, now.instant);
            self.check_sequences(now.unix_millis);
        }
        if let Some(batch) = &mut batch {
            Run::write(&mut metadata, RunKind::Metadata, |out| {
                batch.metadata.iter().for_each(|record| record.encode(out))
            });
            self.commit.rows.append(&mut batch.waiters);
            self.commit.has_batch = true;
        }
        let runs = self.commit.appends.chunk_by(share_a_run);
        let end = start + runs.map(|run| RUN_HEADER_BYTES + len_of(run)).sum::<usize>();
        let (before, after) = metadata.split_at(start);
        let mut draft = self.draft(end + after.len(), now.instant);
        let frame = draft.frames();
        frame[..start].copy_from_slice(before);
        frame[end..].copy_from_slice(after);
        let fetched = batch.as_ref().map_or(&[][..], |batch| &batch.bytes);
        self.copy_appends(frame, start, fetched, now.unix_millis);
        self.staging.compact();
        metadata.clear();
        metadata.shrink_to(KEPT_BYTES);
        self.commit.metadata = metadata;
        draft
    }

    fn add_metadata(&mut self, frame: &mut Vec<u8>) {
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
                match *record {
                    // A replay that first meets the queue here must learn where it goes on.
                    Metadata::Bounds { queue, min, next } => {
                        Metadata::Bounds {
                            queue,
                            min,
                            next: next.max(self.state.next_offset(queue)),
                        }
                        .encode(frame);
                    }
                    _ => record.encode(frame),
                }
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

    /// Takes the appends that fit in a frame that is `len` long without them, and any batch. They
    /// are sorted by queue, so that a pull finds long runs.
    fn choose_appends(&mut self, len: usize, now: Instant) -> Option<Batch<W>> {
        let has_room = self.room_beside_batch(len).is_some();
        let mut batch = self.staging.batch.take_if(|_| has_room);
        let full = self.tuning.frame_bytes;
        let limit = self.commit.limit.choose(full, self.staging.append_bytes(), now);
        if (1..=full / QUIET_PART).contains(&self.staging.put_light_ahead(limit)) {
            self.commit.limit.record_quiet_sender(now);
        }
        let len = len + batch.as_ref().map_or(0, |it| it.demand().0);
        let count = self.appends_that_fit(len, limit);
        let fetched = batch.as_mut().map_or(&mut [][..], |batch| &mut batch.appends);
        // Keys are far cheaper to sort than the appends themselves.
        let (staged, order) = (&mut self.staging.appends, &mut self.commit.order);
        let key = |(index, it): (usize, &Append<W>)| {
            u64::from(it.queue.0) << 32 | (it.kind as u64) << INDEX_BITS | index as u64
        };
        order.extend(staged.range(..count).chain(&*fetched).enumerate().map(key));
        order.sort_unstable();
        self.commit.appends.extend(order.drain(..).map(|key| {
            let index = key as usize & ((1 << INDEX_BITS) - 1);
            let from = if index < count { &mut staged[index] } else { &mut fetched[index - count] };
            Append { bytes: from.bytes.clone(), waiter: from.waiter.take(), ..*from }
        }));
        self.staging.remove_appends(count);
        batch
    }

    /// Writes the runs of the chosen appends from `at` on. Those of a batch lie in `fetched`.
    fn copy_appends(&mut self, frame: &mut [u8], mut at: usize, fetched: &[u8], unix_millis: i64) {
        let (first, salt) =
            (PhysicalOffset { log: self.dir.id, position: self.head() }, self.dir.salt);
        let time = (!self.is_importing).then_some(unix_millis);
        let (epoch, ends) = (self.epoch(), &mut self.commit.record_ends);
        ends.clear();
        let (mut last_queue, mut offset) = (None, QueueOffset::ZERO);
        for run in self.commit.appends.chunk_by_mut(share_a_run) {
            let queue = run[0].queue;
            if last_queue.replace(queue) != Some(queue) {
                offset = self.state.next_offset(queue);
            }
            frame[at..][..RUN_HEADER_BYTES]
                .copy_from_slice(&Run::header(run_kind(&run[0]), len_of(run)));
            at += RUN_HEADER_BYTES;
            for append in run {
                let (start, end) = (at, at + append.bytes.len());
                frame[start..end].copy_from_slice(match append.kind {
                    Kind::Released | Kind::Moved => &fetched[append.bytes.clone()],
                    _ => self.staging.records(&append.bytes),
                });
                (append.bytes, at) = (start..end, end);
                if append.kind == Kind::Batch {
                    if append.keeps_offset {
                        offset = QueueOffset(
                            batch::Batch::parse(&frame[start..end])
                                .expect("it was staged")
                                .base_offset(),
                        );
                    }
                    batch::stamp(&mut frame[start..end], offset.0, epoch as i32);
                    offset += append.count as u64;
                } else if !is_held(append) {
                    append.count = stamp(frame, &append.bytes, first, offset, time, ends);
                    offset += append.count as u64;
                } else if append.kind != Kind::Moved {
                    let record = start + ENVELOPE_BYTES..end;
                    stamp(frame, &record, first, QueueOffset::ZERO, time, ends);
                    held::seal(&mut frame[start..end], first.position + start as u64, salt);
                }
            }
        }
    }

    /// How many staged appends have room in a frame that is `len` long without them.
    fn appends_that_fit(&self, mut len: usize, frame_bytes: usize) -> usize {
        let Some(first) = self.staging.appends.front().filter(|_| !self.index_lags()) else {
            return 0;
        };
        let with_first = len + RUN_HEADER_BYTES + first.bytes.len();
        let target = with_first.max(frame_bytes).min(MAX_FRAME_BYTES);
        let limit = self.room(Priority::Messages).min(target);
        let fits = |append: &&Append<W>| {
            len += RUN_HEADER_BYTES + append.bytes.len();
            len <= limit
        };
        self.staging.appends.iter().take_while(fits).count()
    }
}

fn is_held<W>(append: &Append<W>) -> bool {
    append.kind > Kind::Messages
}

fn share_a_run<W>(a: &Append<W>, b: &Append<W>) -> bool {
    run_kind(a) == run_kind(b)
}

#[inline]
fn run_kind<W>(append: &Append<W>) -> RunKind {
    match append.kind {
        Kind::Batch => RunKind::Batches(append.queue),
        Kind::Released | Kind::Messages => RunKind::Messages(append.queue),
        Kind::Moved | Kind::Held | Kind::Recall => RunKind::Held(append.queue),
    }
}

fn len_of<W>(run: &[Append<W>]) -> usize {
    run.iter().map(|append| append.bytes.len()).sum()
}

/// Gives each record in `range` its queue offset, its physical offset and any time, and returns how
/// many there are. `first` is where the frame starts. Where each ends is added to `ends`.
fn stamp(
    frame: &mut [u8],
    range: &Range<usize>,
    first: PhysicalOffset,
    offset: QueueOffset,
    time: Option<i64>,
    ends: &mut Vec<u32>,
) -> usize {
    let (mut at, mut count) = (range.start, 0);
    while at < range.end {
        let physical = PhysicalOffset { position: first.position + at as u64, ..first }.pack();
        at += record::stamp(&mut frame[at..range.end], offset.0 + count as u64, physical, time);
        ends.push(at as u32);
        count += 1;
    }
    count
}
