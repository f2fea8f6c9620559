//! Choosing between the page cache and a direct write, frame by frame.
//!
//! A direct write costs a fixed amount more and far less for each byte, so it is for large frames.
//! It leaves nothing in the page cache, so it is not for what will be read once it has left the tail.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

/// The mean size of frames from which a synced write takes less CPU time if it is direct.
const LEAST_SYNCED_BYTES: usize = 32 << 10;
/// Without a sync, a direct write makes its senders wait for the disk, so it must save much.
const LEAST_UNSYNCED_BYTES: usize = 256 << 10;
/// They must have been that large for so long. The page cache takes a burst faster, and keeps it.
const LEAST_UNSYNCED_TIME: Duration = Duration::from_millis(500);
/// So long without a frame ends a burst.
const PAUSE: Duration = Duration::from_millis(250);
/// It may take this long, and a nanosecond for each byte. The page cache is for slower disks.
const UNSYNCED_LATENCY: Duration = Duration::from_micros(500);
/// How long the page cache is used after the last sign that it is needed.
const CACHED_FOR: Duration = Duration::from_secs(10);
/// The means are over about so many frames.
const MEAN_OF: u32 = 16;

/// Which writes go past the page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DirectWrites {
    #[default]
    Never,
    WhereFaster,
    Always,
}

#[derive(Default)]
pub(super) struct WriteMode {
    mean_bytes: usize,
    /// The mean time of unsynced direct writes, as a share of what they may take.
    mean_slowness: f64,
    is_direct: bool,
    /// From the first to the last of the frames since they have been large enough.
    large: Option<Range<Instant>>,
    is_cache_needed: Cell<bool>,
    cached_until: Option<Instant>,
}

impl WriteMode {
    /// Something has been read, or will be, after it has left the tail.
    pub(super) fn need_cache(&self) {
        self.is_cache_needed.set(true);
    }

    pub(super) fn record_unsynced_direct_write(&mut self, len: usize, took: Duration) {
        let allowed = UNSYNCED_LATENCY + Duration::from_nanos(len as u64);
        // One stall is no sign of a slow disk.
        let slowness = took.div_duration_f64(allowed).min(2.0);
        self.mean_slowness += (slowness - self.mean_slowness) / f64::from(MEAN_OF);
        if self.mean_slowness > 1.0 {
            self.mean_slowness = 0.0;
            self.need_cache();
        }
    }

    /// Whether the next frame, of `len` bytes, should be written directly.
    pub(super) fn choose(
        &mut self,
        allowed: DirectWrites,
        len: usize,
        is_synced: bool,
        now: Instant,
    ) -> bool {
        if allowed != DirectWrites::WhereFaster {
            return allowed == DirectWrites::Always;
        }
        if self.is_cache_needed.take() {
            self.cached_until = Some(now + CACHED_FOR);
        }
        let least = if is_synced { LEAST_SYNCED_BYTES } else { LEAST_UNSYNCED_BYTES };
        // One large frame is no sign of a busy log.
        let weight = MEAN_OF as usize;
        self.mean_bytes = (self.mean_bytes * (weight - 1) + len.min(4 * least)) / weight;
        // Each change makes the kernel write or read a block at once, so it takes a clear difference.
        let least = if self.is_direct { least * 3 / 4 } else { least };
        let since = self.large.take().filter(|it| now < it.end + PAUSE).map_or(now, |it| it.start);
        self.large = (self.mean_bytes >= least).then_some(since..now);
        self.is_direct = self.large.is_some()
            && (is_synced || since + LEAST_UNSYNCED_TIME <= now)
            && self.cached_until.is_none_or(|until| until <= now);
        self.is_direct
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100 such frames are direct.
    fn direct_of(mode: &mut WriteMode, len: usize, is_synced: bool, now: Instant) -> usize {
        (0..100).filter(|_| mode.choose(DirectWrites::WhereFaster, len, is_synced, now)).count()
    }

    #[test]
    fn only_a_run_of_large_frames_is_direct() {
        let (mode, now) = (&mut WriteMode::default(), Instant::now());
        assert!(!mode.choose(DirectWrites::WhereFaster, 4 << 20, true, now));
        assert_eq!(direct_of(mode, 1300, true, now), 0);
        assert_eq!(direct_of(mode, 160 << 10, false, now), 0);
        assert_eq!(direct_of(mode, 64 << 10, true, now), 100);
        assert!(direct_of(mode, 1300, true, now) < 20);
    }

    #[test]
    fn an_unsynced_burst_goes_through_the_page_cache() {
        let (mode, now) = (&mut WriteMode::default(), Instant::now());
        let mut at = |millis| direct_of(mode, 1 << 20, false, now + Duration::from_millis(millis));
        assert_eq!(
            [0, 200, 400, 1000, 1200, 1400, 1600, 2000].map(&mut at),
            [0, 0, 0, 0, 0, 0, 100, 0]
        );
    }

    #[test]
    fn a_late_reader_or_a_slow_disk_brings_the_page_cache_back_for_a_while() {
        let (mode, now) = (&mut WriteMode::default(), Instant::now());
        mode.need_cache();
        for at in (0..100).map(|tenths| now + tenths * CACHED_FOR / 100) {
            assert_eq!(direct_of(mode, 1 << 20, false, at), 0);
        }
        mode.record_unsynced_direct_write(1 << 20, Duration::from_secs(1));
        assert_eq!(direct_of(mode, 1 << 20, false, now + CACHED_FOR), 100);
        (0..12).for_each(|_| mode.record_unsynced_direct_write(1 << 20, Duration::from_millis(4)));
        assert_eq!(direct_of(mode, 1 << 20, false, now + CACHED_FOR), 0);
    }
}
