//! What a connection has yet to send, and the memory that this takes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringmq_reactor::{File, FileRange, OpId, Outgoing, Piece};
use ringmq_store::Extent;

use crate::pool::BufferPool;

/// How long the store's word that a range is cached holds.
const HOT_FOR: Duration = Duration::from_secs(1);
pub(crate) const PIECES_PER_CALL: usize = 1024;
/// Reading one cold range brings in those near it, which would then go out unverified.
const VERIFIED_AHEAD_BYTES: usize = 16 << 20;
const SPARE_QUEUE_BYTES: usize = 256 << 10;

/// A response that is being written: bytes and stored records, in any order.
pub struct Response<'a>(&'a mut Outgoing);

impl Response<'_> {
    /// `write` must only append.
    #[inline]
    pub fn bytes(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.0.push_bytes(write);
    }

    /// The records are sent from the page cache, without a copy unless the connection has TLS.
    pub fn stored(&mut self, extents: impl IntoIterator<Item = Extent<File>>) {
        let mut hot_until = None;
        for Extent { file, offset, len, hot } in extents {
            let until = hot.then(|| *hot_until.get_or_insert_with(|| Instant::now() + HOT_FOR));
            self.0.push_file(FileRange { file, offset, len }, until);
        }
    }
}

/// The memory in all of a thread's unsent responses. Queues are pooled, so an
/// idle connection holds none.
pub(crate) struct OutputMemory {
    pub used: usize,
    limit: usize,
    spares: BufferPool<Outgoing>,
}

impl OutputMemory {
    pub(crate) fn new(limit: usize) -> Self {
        Self { used: 0, limit, spares: BufferPool::new(SPARE_QUEUE_BYTES) }
    }

    #[inline]
    pub(crate) fn is_exhausted(&self) -> bool {
        self.used > self.limit
    }
}

#[derive(Default)]
pub(crate) enum Sending {
    #[default]
    Idle,
    /// The ring holds the front queue.
    InRing,
    AwaitingRoom {
        op: OpId,
        since: Instant,
    },
    Prefetching,
    /// The first piece has just been read in, so it goes without another check.
    Prefetched,
}

/// The responses that wait for those to earlier requests.
#[derive(Default)]
struct Reordering {
    /// The number of the oldest request that has no response in the queue.
    first: u32,
    /// A slot for that request and each later one.
    slots: VecDeque<Option<Outgoing>>,
    footprint: usize,
}

#[derive(Default)]
pub(crate) struct Output {
    pub sending: Sending,
    /// Under TLS: taken from the queues and encrypted, and not sent yet.
    pub encrypted: Vec<u8>,
    /// The queue being sent. Nothing is added to it, so the ring can hold it.
    pub front: Option<Outgoing>,
    front_footprint: usize,
    back: Option<Outgoing>,
    reordering: Option<Box<Reordering>>,
}

impl Output {
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        let back = self.back.as_ref().map_or(0, Outgoing::footprint);
        let early = self.reordering.as_ref().map_or(0, |it| it.footprint);
        self.encrypted.len() + self.front_footprint + back + early
    }

    /// For how long the peer has left the socket full.
    pub(crate) fn unread_for(&self, now: Instant) -> Duration {
        match self.sending {
            Sending::AwaitingRoom { since, .. } => now - since,
            _ => Duration::ZERO,
        }
    }

    pub(crate) fn keep_order(&mut self) {
        self.reordering.get_or_insert_default();
    }

    /// The number that a new request's response must come with, if the order is kept.
    #[inline]
    pub(crate) fn number_request(&mut self) -> Option<u32> {
        let Reordering { first, slots, .. } = &mut **self.reordering.as_mut()?;
        slots.push_back(None);
        Some(first.wrapping_add(slots.len() as u32 - 1))
    }

    #[inline]
    pub(crate) fn queue(
        &mut self,
        memory: &mut OutputMemory,
        write: impl FnOnce(&mut Response<'_>),
    ) {
        let back = self.back.get_or_insert_with(|| memory.spares.take());
        let before = back.footprint();
        write(&mut Response(back));
        memory.used += back.footprint() - before;
    }

    /// Queues a response behind those to all requests with lower numbers.
    pub(crate) fn queue_in_order(
        &mut self,
        memory: &mut OutputMemory,
        number: u32,
        write: impl FnOnce(&mut Response<'_>),
    ) {
        let mut order = self.reordering.take().expect("it has numbered the request");
        let index = number.wrapping_sub(order.first) as usize;
        let response = order.slots[index].insert(Outgoing::default());
        if index == 0 {
            self.queue(memory, write);
        } else {
            write(&mut Response(response));
            order.footprint += response.footprint();
            memory.used += response.footprint();
        }
        while let Some(response) = order.slots.front_mut().and_then(Option::take) {
            order.slots.pop_front();
            order.first = order.first.wrapping_add(1);
            order.footprint -= response.footprint();
            memory.used -= response.footprint();
            self.queue(memory, |out| out.0.append(response));
        }
        self.reordering = Some(order);
    }

    /// The stored bytes that are next in line.
    pub(crate) fn next_ranges(&self) -> Vec<FileRange> {
        let pieces = self.front.iter().chain(&self.back).flat_map(Outgoing::pieces);
        let ranges = pieces.filter_map(Piece::range).cloned();
        let mut bytes = 0;
        let is_near = |range: &FileRange| {
            bytes += range.len;
            bytes - range.len < VERIFIED_AHEAD_BYTES
        };
        ranges.take(PIECES_PER_CALL).take_while(is_near).collect()
    }

    /// The queue to send from next, if there is anything to send.
    pub(crate) fn next_queue(&mut self, memory: &mut OutputMemory) -> Option<&mut Outgoing> {
        while self.front.as_ref().is_none_or(Outgoing::is_empty) {
            memory.used -= std::mem::take(&mut self.front_footprint);
            if let Some(done) = self.front.take() {
                memory.spares.give(done.capacity(), done);
            }
            self.front_footprint = self.front.insert(self.back.take()?).footprint();
        }
        self.front.as_mut()
    }

    /// The wait for room in the socket that is running, if any.
    pub(crate) fn operation(&self) -> Option<OpId> {
        match self.sending {
            Sending::AwaitingRoom { op, .. } => Some(op),
            _ => None,
        }
    }
}
