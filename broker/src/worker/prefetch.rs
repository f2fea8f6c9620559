//! Bringing cold pages into the page cache through the ring, so that the call
//! that needs them does not block the thread. The bytes read are thrown away.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use ringmq_engine::{Counters, Prefetch};
use ringmq_net::ConnectionId;
use ringmq_reactor::{FileRange, Ring};
use slab::Slab;

use super::tag::Tag;

const CONCURRENT_READS: usize = 8;
const LEAST_BUFFER_BYTES: usize = 256 << 10;
/// An index is read here and there, so `readAheadBytes` is not for it.
const INDEX_READ_BYTES: usize = 64 << 10;

/// Who needs the pages. Each has one read here at most, which bounds them.
pub(super) enum Reader {
    Query(Prefetch),
    Link(ConnectionId),
}

/// A range and all who wait for it. The queues of one fetch miss the same frames together.
type Wanted = (FileRange, Vec<Reader>);

pub(super) struct Prefetcher {
    pub read_ahead_bytes: usize,
    waiting: VecDeque<Wanted>,
    reading: Slab<Wanted>,
    buffers: Vec<Vec<u8>>,
    counters: Arc<Counters>,
}

impl Prefetcher {
    pub(super) fn new(counters: Arc<Counters>) -> Self {
        let (waiting, reading, buffers) = Default::default();
        Self { read_ahead_bytes: 0, waiting, reading, buffers, counters }
    }

    pub(super) fn read(&mut self, ring: &mut Ring<Tag>, range: FileRange, reader: Reader) {
        let is_same = |(it, _): &&mut Wanted| {
            Arc::ptr_eq(&it.file, &range.file) && (it.offset, it.len) == (range.offset, range.len)
        };
        let reading = self.reading.iter_mut().map(|(_, wanted)| wanted);
        match reading.chain(self.waiting.back_mut()).find(is_same) {
            Some((_, readers)) => readers.push(reader),
            None => self.waiting.push_back((range, vec![reader])),
        }
        self.start_reads(ring);
    }

    fn start_reads(&mut self, ring: &mut Ring<Tag>) {
        while self.reading.len() < CONCURRENT_READS
            && let Some((range, readers)) = self.waiting.pop_front()
        {
            let size = self.read_ahead_bytes.max(LEAST_BUFFER_BYTES);
            let spare = self.buffers.pop().filter(|spare| spare.len() == size);
            let buffer = spare.unwrap_or_else(|| vec![0; size]);
            let least = match readers[0] {
                Reader::Query(prefetch) if prefetch.is_of_index() => INDEX_READ_BYTES,
                _ => self.read_ahead_bytes,
            };
            let tag = Tag::Prefetch(self.reading.vacant_key());
            ring.read(&range.file, range.offset, buffer, range.len.max(least), tag);
            self.reading.insert((range, readers));
            self.counters.cold_reads.add(1);
        }
    }

    /// Takes a read's completion. Once the whole range is in, or has failed, it returns the
    /// readers, the part of the range that was read last, and the outcome.
    pub(super) fn complete(
        &mut self,
        ring: &mut Ring<Tag>,
        slot: usize,
        buffer: Vec<u8>,
        read: io::Result<usize>,
    ) -> Option<(Vec<Reader>, FileRange, io::Result<()>)> {
        self.buffers.push(buffer);
        let (mut range, readers) = self.reading.remove(slot);
        let ended = match read {
            Ok(0) => Some((readers, range, Err(io::ErrorKind::UnexpectedEof.into()))),
            Ok(read) if read < range.len => {
                (range.offset, range.len) = (range.offset + read as u64, range.len - read);
                self.waiting.push_front((range, readers));
                None
            }
            outcome => Some((readers, range, outcome.map(drop))),
        };
        self.start_reads(ring);
        ended
    }
}
