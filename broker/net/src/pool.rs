//! Emptied buffers, kept so that the steady state allocates nothing.

/// Bounded in bytes and not in number: a thousand connections need a thousand small buffers.
const KEPT_BYTES: usize = 4 << 20;

pub struct BufferPool<T> {
    /// Each buffer with its capacity.
    kept: Vec<(usize, T)>,
    bytes: usize,
    largest: usize,
}

impl<T: Default> BufferPool<T> {
    /// It keeps no buffer whose capacity is over `largest`.
    pub fn new(largest: usize) -> Self {
        Self { kept: Vec::new(), bytes: 0, largest }
    }

    pub fn take(&mut self) -> T {
        let (capacity, buffer) = self.kept.pop().unwrap_or_default();
        self.bytes -= capacity;
        buffer
    }

    pub fn give(&mut self, capacity: usize, buffer: T) {
        if (1..=self.largest).contains(&capacity) && self.bytes + capacity <= KEPT_BYTES {
            self.bytes += capacity;
            self.kept.push((capacity, buffer));
        }
    }
}
