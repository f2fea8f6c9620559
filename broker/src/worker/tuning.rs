//! Taking on the settings that can change while the broker runs.

use ringmq_config::{Tuning, WriteMode};
use ringmq_store::LogId;

use super::Worker;
use crate::shared::Shared;

/// `flushCommitLogLeastPages` counts in RocketMQ's pages, whatever the machine's are.
const PAGE_BYTES: u64 = 4096;
/// Twice what a log takes to be cached without looking.
const LEAST_CACHED_BYTES: u64 = 32 << 20;

fn for_logs(tuning: &Tuning, shared: &Shared) -> ringmq_store::Tuning {
    let share = |all: u64| (all / shared.message_logs.max(1) as u64).max(LEAST_CACHED_BYTES);
    let cached_bytes = tuning.page_cache_bytes.map(share);
    let recent_bytes = cached_bytes.unwrap_or(shared.in_memory_bytes.max(LEAST_CACHED_BYTES));
    ringmq_store::Tuning {
        flush_interval: Some(tuning.flush_interval),
        least_flush_bytes: tuning.flush_least_pages * PAGE_BYTES,
        thorough_interval: tuning.flush_thorough_interval,
        frame_bytes: tuning.group_commit_bytes,
        commit_wait: tuning.group_commit_wait,
        write_back_bytes: tuning.write_back_bytes,
        pre_zeroes_segments: tuning.warms_segments,
        cached_bytes,
        cold_after_bytes: tuning.drops_cold_pages.then_some(recent_bytes),
        bypasses_cache: shared.config.write_mode == WriteMode::Direct,
    }
}

impl Worker {
    pub(crate) fn retune(&mut self) {
        let live = self.shared.live.load();
        (self.tuning, self.permission) = (live.tuning, live.broker_permission);
        let tuning = for_logs(&self.tuning, &self.shared);
        for (log, _) in self.logs.each().filter(|(log, _)| log.id() != LogId::CATALOG) {
            log.set_tuning(tuning, self.now.instant);
        }
    }
}
