//! What an operator may change in a running log. None of it changes the files' contents.

use std::time::{Duration, Instant};

use super::{DirectWrites, Log};
use crate::{Disk, Flush};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Replaces that of [`Flush::Async`].
    pub flush_interval: Option<Duration>,
    /// With less than this unsynced, a sync waits for `thorough_interval` instead.
    pub least_flush_bytes: u64,
    pub thorough_interval: Duration,
    /// A frame takes no more than this, unless one append is larger.
    pub frame_bytes: usize,
    /// How long an append waits for others, unless they fill a frame sooner.
    pub commit_wait: Duration,
    /// Write-back is started each time that so much has been written.
    pub write_back_bytes: Option<u64>,
    /// The next segment is written with zeros, so that no sync has to record its blocks as used.
    pub pre_zeroes_segments: bool,
    /// What lies further back is dropped from the page cache.
    pub cached_bytes: Option<u64>,
    /// What is read from further back is dropped again soon after.
    pub cold_after_bytes: Option<u64>,
    pub direct_writes: DirectWrites,
    /// How much of the newest direct writes stays in memory.
    pub tail_bytes: u64,
    /// A reader further behind than this would not find its messages in the page cache either.
    pub cacheable_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            flush_interval: None,
            least_flush_bytes: 0,
            thorough_interval: Duration::ZERO,
            // Longer frames fall out of the processor's cache.
            frame_bytes: 1 << 20,
            commit_wait: Duration::ZERO,
            write_back_bytes: None,
            pre_zeroes_segments: false,
            cached_bytes: None,
            cold_after_bytes: None,
            direct_writes: DirectWrites::Never,
            tail_bytes: 0,
            cacheable_bytes: 0,
        }
    }
}

impl<D: Disk, W> Log<D, W> {
    /// What is unsynced now is synced no later than the new settings ask.
    pub fn set_tuning(&mut self, tuning: Tuning, now: Instant) {
        self.tuning = tuning;
        if self.flusher.synced < self.state.tip.end {
            self.plan_sync(now);
        }
    }

    /// Has appends wait until so long after the last frame was made, unless they fill one sooner.
    pub fn set_commit_interval(&mut self, interval: Duration) {
        self.commit.interval = interval;
    }

    /// `None` if every write is synced.
    pub(super) fn flush_interval(&self) -> Option<Duration> {
        match self.dir.options.flush {
            Flush::Sync => None,
            Flush::Async(interval) => Some(self.tuning.flush_interval.unwrap_or(interval)),
        }
    }

    /// Whether the staged appends should wait for more. The time runs during a write too.
    pub(super) fn should_linger(&mut self, now: Instant) -> bool {
        let Tuning { commit_wait, frame_bytes, .. } = self.tuning;
        if self.closing || self.staging.appends.is_empty() {
            self.staging.waits_until = None;
            return false;
        }
        let due = || (now + commit_wait).max(self.commit.next_due().unwrap_or(now));
        let until = *self.staging.waits_until.get_or_insert_with(due);
        now < until && self.staging.append_bytes() < frame_bytes
    }
}
