//! How much of a thread's budget for sends one connection may hold.
//!
//! Those that send without waiting share a window of a few commit frames equally. More would only
//! lengthen the queue at the logs. If nothing of a connection's is stored for a while, it is read
//! on, so that its other requests get through, until it holds as much as the budget has left.

use std::time::{Duration, Instant};

/// A connection that holds less is not limited by the window.
const LIGHT_BYTES: usize = 64 << 10;
pub(crate) const STUCK_AFTER: Duration = Duration::from_millis(100);

/// One connection's open sends.
pub(crate) struct Share {
    bytes: usize,
    /// When the first was opened, or the last was answered.
    moved_at: Instant,
    /// Those that wait for a quota, which are not in `bytes`.
    pub throttled_bytes: usize,
    /// How many were opened while it was not light.
    pub heavy_sends: u32,
}

impl Share {
    pub(crate) fn new(now: Instant) -> Self {
        Self { bytes: 0, moved_at: now, throttled_bytes: 0, heavy_sends: 0 }
    }

    /// Whether its next send may go ahead of floods, and would overtake none of its own.
    pub(crate) fn is_light(&self) -> bool {
        !self.is_heavy() && self.heavy_sends == 0 && self.throttled_bytes == 0
    }

    fn is_heavy(&self) -> bool {
        self.bytes >= LIGHT_BYTES
    }
}

pub(crate) struct Window {
    pub bytes: usize,
    /// The connections that share it.
    heavy: usize,
}

impl Window {
    pub(crate) fn new() -> Self {
        Self { bytes: usize::MAX, heavy: 0 }
    }

    /// Whether the connection may open another send, while the budget has so much `room`.
    #[inline]
    pub(crate) fn admits(&self, share: &Share, room: usize, now: Instant) -> bool {
        let is_in_window = || !share.is_heavy() || share.bytes * self.heavy < self.bytes;
        share.bytes == 0
            || share.bytes < room && (is_in_window() || now - share.moved_at >= STUCK_AFTER)
    }

    #[inline]
    pub(crate) fn charge(&mut self, share: &mut Share, bytes: usize, now: Instant) {
        if share.bytes == 0 {
            share.moved_at = now;
        }
        self.set(share, share.bytes + bytes);
    }

    #[inline]
    pub(crate) fn release(&mut self, share: &mut Share, bytes: usize, now: Instant) {
        share.moved_at = now;
        self.set(share, share.bytes - bytes);
    }

    pub(crate) fn close(&mut self, share: &mut Share) {
        self.set(share, 0);
    }

    #[inline]
    fn set(&mut self, share: &mut Share, bytes: usize) {
        self.heavy -= usize::from(share.is_heavy());
        share.bytes = bytes;
        self.heavy += usize::from(share.is_heavy());
    }
}
