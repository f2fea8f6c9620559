//! Memory for writes, which readers on any thread can share once it is filled.
//!
//! Invariant: an arena hands out each byte of a chunk once, until nothing else refers to the chunk.
//! So a [`BufferMut`] is the only way to its bytes, and those of a [`Buffer`] never change.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Advice, MmapMut, MmapRaw};

/// Direct writes begin and end at multiples of this, in the file and in memory.
pub const BLOCK_BYTES: usize = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const CHUNK_BYTES: usize = 2 * HUGE_PAGE_BYTES;

enum Memory {
    Mapped(MmapRaw),
    /// It comes from no arena, so it has no [`BufferMut`].
    Frozen(Bytes),
}

struct Chunk {
    memory: Memory,
    /// The part of the mapping that is used. It starts with a huge page.
    usable: Range<usize>,
}

impl Chunk {
    fn new(len: usize, is_huge: bool) -> Arc<Self> {
        let len = len.next_multiple_of(HUGE_PAGE_BYTES).max(CHUNK_BYTES);
        let mapping = MmapMut::map_anon(len + HUGE_PAGE_BYTES).expect("out of memory");
        let start = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        if is_huge {
            // Without them it is only slower.
            let _ = mapping.advise_range(Advice::HugePage, start, len);
        }
        Arc::new(Self { memory: Memory::Mapped(mapping.into()), usable: start..start + len })
    }
}

fn is_free(chunk: &mut Arc<Chunk>) -> bool {
    Arc::get_mut(chunk).is_some()
}

/// Hands out buffers from large chunks, which it uses again once their buffers are gone.
#[derive(Default)]
pub struct Arena {
    is_for_direct_writes: bool,
    /// The last is being handed out, from `next` on.
    chunks: VecDeque<Arc<Chunk>>,
    next: usize,
    total: u64,
}

impl Arena {
    /// Its buffers are aligned to blocks, and lie in huge pages if the kernel has any. A direct
    /// write from those takes a third of the CPU time, whether or not they are registered.
    pub fn for_direct_writes() -> Self {
        Self { is_for_direct_writes: true, ..Self::default() }
    }

    /// How much it has ever handed out or passed over.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The buffer holds whatever was there before.
    pub fn take(&mut self, len: usize) -> BufferMut {
        if let Some(last) = self.chunks.back_mut()
            && is_free(last)
        {
            self.next = last.usable.start;
            // No buffer is in use, unless a reader is slow, so the chunks of a burst can go.
            while self.chunks.len() > 2 && is_free(&mut self.chunks[0]) {
                self.chunks.pop_front();
            }
        }
        let room = self.chunks.back().map(|last| (last.usable.end - self.next, last.usable.len()));
        // A chunk that a large buffer has needed is not kept for small ones.
        if room.is_none_or(|(left, size)| left < len || size > CHUNK_BYTES.max(4 * len)) {
            self.total += room.map_or(0, |(left, _)| left as u64);
            self.begin_chunk(len);
        }
        let (chunk, start) = (self.chunks.back().expect("one has room"), self.next);
        let taken = len.next_multiple_of(if self.is_for_direct_writes { BLOCK_BYTES } else { 1 });
        (self.next, self.total) = (start + taken, self.total + taken as u64);
        assert!(self.next <= chunk.usable.end);
        BufferMut(Buffer { chunk: Arc::clone(chunk), range: start..start + len })
    }

    /// Takes one free chunk if any fits, and gives the others back to the kernel.
    fn begin_chunk(&mut self, len: usize) {
        let mut fitting = None;
        self.chunks.retain_mut(|chunk| {
            let is_free = is_free(chunk);
            if is_free && (len..=CHUNK_BYTES.max(4 * len)).contains(&chunk.usable.len()) {
                fitting = Some(Arc::clone(chunk));
            }
            !is_free
        });
        let chunk = fitting.unwrap_or_else(|| Chunk::new(len, self.is_for_direct_writes));
        self.next = chunk.usable.start;
        self.chunks.push_back(chunk);
    }
}

/// Bytes that never change. Any part of them keeps their whole chunk from being used again.
#[derive(Clone)]
pub struct Buffer {
    chunk: Arc<Chunk>,
    range: Range<usize>,
}

impl Buffer {
    pub fn slice(&self, part: Range<usize>) -> Self {
        assert!(part.start <= part.end && part.end <= self.range.len());
        let range = self.range.start + part.start..self.range.start + part.end;
        Self { chunk: Arc::clone(&self.chunk), range }
    }

    fn start(&self) -> *mut u8 {
        let base = match &self.chunk.memory {
            Memory::Mapped(mapping) => mapping.as_mut_ptr(),
            Memory::Frozen(bytes) => bytes.as_ptr().cast_mut(),
        };
        base.wrapping_add(self.range.start)
    }
}

impl From<Bytes> for Buffer {
    fn from(bytes: Bytes) -> Self {
        let range = 0..bytes.len();
        Self { chunk: Chunk { memory: Memory::Frozen(bytes), usable: range.clone() }.into(), range }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in the memory that `chunk` keeps alive. By the module's
        // invariant, nothing writes to it while it is borrowed.
        unsafe { std::slice::from_raw_parts(self.start(), self.range.len()) }
    }
}

pub struct BufferMut(Buffer);

impl BufferMut {
    pub fn freeze(self) -> Buffer {
        self.0
    }
}

impl Deref for BufferMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for BufferMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for a `Buffer`, and by the module's invariant nothing else refers to the range.
        unsafe { std::slice::from_raw_parts_mut(self.0.start(), self.0.range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_keeps_its_bytes_while_chunks_are_used_again() {
        let (mut arena, mut kept) = (Arena::for_direct_writes(), VecDeque::new());
        for (n, len) in (0..200).zip([1, 4096, 700_000, 5 << 20, 1 << 20].into_iter().cycle()) {
            let mut buffer = arena.take(len);
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % BLOCK_BYTES), (len, 0));
            buffer.fill(n);
            kept.push_back((n, buffer.freeze().slice(len / 2..len)));
            if kept.len() > 6 {
                let (n, oldest) = kept.pop_front().unwrap();
                assert!(*oldest == *vec![n; oldest.len()]);
            }
            assert!(arena.chunks.len() <= 7);
        }
    }

    #[test]
    fn one_buffer_at_a_time_stays_in_one_place_and_a_bursts_chunks_are_given_back() {
        let mut arena = Arena::default();
        let first = arena.take(1000).as_ptr();
        assert!((0..10).all(|_| arena.take(1 << 20).as_ptr() == first));
        drop([(); 10].map(|()| arena.take(3 << 20)));
        arena.take(1000);
        assert_eq!(arena.chunks.len(), 2);
    }
}
