//! Shorter frames while a flood would make quiet senders wait for a slow disk.
//!
//! A light append goes ahead of a flood, but still waits for the write in flight and for its own.
//! Shorter frames help where a write's time goes by its length. Where it is mostly fixed, they would
//! only slow the flood.

use std::time::{Duration, Instant};

/// A short frame is this part of a full one.
const PART: u32 = 4;
/// Full frames that are written within this time hold nobody up for long.
const TOLERATED: Duration = Duration::from_millis(2);
/// How long frames stay short after the last quiet sender.
const SHORT_FOR: Duration = Duration::from_millis(250);
/// How long they stay full once short ones have not helped.
const FULL_FOR: Duration = Duration::from_secs(10);
/// Write times are judged by the median of so many.
const SAMPLES: usize = 15;

#[derive(Default)]
pub(super) struct FrameLimit {
    /// The time that a full frame takes to write.
    full_time: Duration,
    /// The latest times, all of full frames or all of short ones.
    times: Vec<Duration>,
    is_short: bool,
    /// More was staged than the frame being written could take.
    is_cut: bool,
    short_until: Option<Instant>,
    full_until: Option<Instant>,
}

impl FrameLimit {
    /// A few light appends have been put ahead of a flood.
    pub(super) fn record_quiet_sender(&mut self, now: Instant) {
        self.short_until = Some(now + SHORT_FOR);
    }

    /// The limit of the next frame, for which so many bytes are `staged`.
    pub(super) fn choose(&mut self, full: usize, staged: usize, now: Instant) -> usize {
        let is_short = self.full_time > TOLERATED
            && self.short_until.is_some_and(|until| now < until)
            && self.full_until.is_none_or(|until| until <= now);
        if std::mem::replace(&mut self.is_short, is_short) != is_short {
            self.times.clear();
        }
        let limit = if is_short { full / PART as usize } else { full };
        self.is_cut = staged > limit;
        limit
    }

    pub(super) fn record_write(&mut self, took: Duration, now: Instant) {
        if std::mem::take(&mut self.is_cut) {
            self.times.push(took);
        }
        if self.times.len() < SAMPLES {
            return;
        }
        let median = *self.times.select_nth_unstable(SAMPLES / 2).1;
        self.times.clear();
        if !self.is_short {
            self.full_time = median;
        } else if median > self.full_time / 2 {
            self.full_until = Some(now + FULL_FOR);
        } else {
            // The disk may have become faster.
            self.full_time = self.full_time.min(median * PART);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// How many of 200 frames of a flood are short, if a write takes `fixed` µs and `each` for a MiB.
    fn short_of(
        (limit, now): &mut (FrameLimit, Instant),
        (fixed, each): (usize, usize),
        has_quiet_sender: bool,
    ) -> usize {
        let write = |_: &u32| {
            let len = limit.choose(MIB, 4 * MIB, *now);
            if has_quiet_sender {
                limit.record_quiet_sender(*now);
            }
            let took = Duration::from_micros((fixed + each * len / MIB) as u64);
            *now += took;
            limit.record_write(took, *now);
            len < MIB
        };
        (0..200).filter(write).count()
    }

    fn new() -> (FrameLimit, Instant) {
        (FrameLimit::default(), Instant::now())
    }

    #[test]
    fn frames_are_short_only_while_a_quiet_sender_waits_for_a_disk_of_low_bandwidth() {
        let (log, slow) = (&mut new(), (500, 8000));
        assert_eq!(short_of(log, slow, false), 0);
        assert_eq!(short_of(log, slow, true), 199);
        assert_eq!(short_of(log, slow, false), 99);
        assert_eq!(short_of(&mut new(), (50, 500), true), 0);
    }

    #[test]
    fn a_disk_that_seeks_or_that_has_become_fast_gets_full_frames_again() {
        assert_eq!(short_of(&mut new(), (8000, 5000), true), SAMPLES);
        let log = &mut new();
        short_of(log, (500, 8000), false);
        assert_eq!(short_of(log, (50, 500), true), SAMPLES);
    }
}
