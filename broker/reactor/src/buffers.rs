//! The buffers that io_uring picks from when a socket has data.
//!
//! Each buffer belongs either to the kernel or to exactly one [`Provided`].

use std::cell::Cell;
use std::io;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use memmap2::{MmapMut, MmapRaw};

/// Most requests are short. A connection that brings much is read into a buffer of its reader's.
pub const RECEIVE_BUFFER_BYTES: usize = 8 << 10;
/// The most receives that can have bytes for one turn of the loop. A power of two, as io_uring
/// requires.
pub const RECEIVE_BUFFERS: usize = 512;
const BUFFER_COUNT: u16 = RECEIVE_BUFFERS as u16;
pub(crate) const GROUP: u16 = 0;

pub(crate) struct BufferPool {
    entries: MmapRaw,
    memory: MmapRaw,
    tail: Cell<u16>,
}

impl BufferPool {
    /// # Safety
    /// The pool must outlive every receive submitted to `ring`.
    pub(crate) unsafe fn register(ring: &IoUring) -> io::Result<Rc<Self>> {
        let count = usize::from(BUFFER_COUNT);
        let pool = Self {
            entries: MmapMut::map_anon(count * size_of::<BufRingEntry>())?.into(),
            memory: MmapMut::map_anon(count * RECEIVE_BUFFER_BYTES)?.into(),
            tail: Cell::new(0),
        };
        let address = pool.entries.as_ptr() as u64;
        // SAFETY: the mapping is page-aligned and holds BUFFER_COUNT entries,
        // and the caller keeps it alive while the kernel may read it.
        unsafe { ring.submitter().register_buf_ring_with_flags(address, BUFFER_COUNT, GROUP, 0)? };
        (0..BUFFER_COUNT).for_each(|id| pool.give_back(id));
        Ok(Rc::new(pool))
    }

    /// # Safety
    /// A completion must just have named buffer `id` as holding `len` bytes.
    pub(crate) unsafe fn take(self: &Rc<Self>, id: u16, len: usize) -> Provided {
        assert!(id < BUFFER_COUNT && len <= RECEIVE_BUFFER_BYTES);
        Provided { pool: Rc::clone(self), id, len }
    }

    fn start_of(&self, id: u16) -> *const u8 {
        self.memory.as_ptr().wrapping_add(usize::from(id) * RECEIVE_BUFFER_BYTES)
    }

    fn give_back(&self, id: u16) {
        let entries = self.entries.as_mut_ptr().cast::<BufRingEntry>();
        let tail = self.tail.get();
        // SAFETY: the index is inside the mapping. There are as many entries as
        // buffers, so the kernel has consumed the one at the tail.
        let entry = unsafe { &mut *entries.add(usize::from(tail % BUFFER_COUNT)) };
        entry.set_addr(self.start_of(id) as u64);
        entry.set_len(RECEIVE_BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail.set(tail.wrapping_add(1));
        // SAFETY: the tail is an aligned field of the first entry, which only
        // this thread writes and the kernel reads with acquire ordering.
        let shared = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) };
        shared.store(self.tail.get(), Ordering::Release);
    }
}

/// Dropping it returns the buffer to the kernel.
pub(crate) struct Provided {
    pool: Rc<BufferPool>,
    id: u16,
    len: usize,
}

impl Deref for Provided {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `take` checked the bounds, `pool` keeps the mapping alive, and
        // the kernel leaves this buffer alone until `drop` gives it back.
        unsafe { std::slice::from_raw_parts(self.pool.start_of(self.id), self.len) }
    }
}

impl Drop for Provided {
    fn drop(&mut self) {
        self.pool.give_back(self.id);
    }
}
