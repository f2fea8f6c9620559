//! The clock by which messages expire, and the file that carries it across restarts.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringmq_store::retention::ClockHistory;
use ringmq_store::{Now, OsDisk, SlotFile, StoreError};
use tracing::warn;

const FILE: &str = "clock";
/// A stop forgets the running time since the last save, which keeps messages that much longer.
const SAVE_EVERY: Duration = Duration::from_secs(60);
/// Smaller steps are corrections, and not worth a warning.
const LARGE_STEP: Duration = Duration::from_secs(60);

pub(super) struct RetentionClock {
    history: ClockHistory,
    /// The running time up to this is in the history.
    counted_to: Instant,
    save_at: Instant,
    file: Arc<Mutex<SlotFile<OsDisk>>>,
}

impl RetentionClock {
    /// A store without the file is taken to have stopped at its `newest` store time. Blocks.
    pub(super) fn open(root: &Path, newest: Option<i64>) -> Result<Self, StoreError> {
        let (file, saved) = SlotFile::open(&OsDisk::ReadWrite, root, FILE)?;
        let saved = saved.unwrap_or_default();
        let (mut history, now) = (ClockHistory::decode(&saved), Now::read());
        if let Some(newest) = newest.filter(|_| saved.is_empty()) {
            history.observe(newest, 0);
        }
        history.observe(now.unix_millis, 0);
        let file = Arc::new(Mutex::new(file));
        Ok(Self { history, counted_to: now.instant, save_at: now.instant, file })
    }

    pub(super) fn tick(&mut self, now: Now) {
        let millis = (now.instant - self.counted_to).as_millis() as u64;
        self.counted_to += Duration::from_millis(millis);
        if let Some(step) = self.history.observe(now.unix_millis, millis as i64) {
            self.save_at = now.instant;
            let size = Duration::from_millis(step.unsigned_abs());
            if size >= LARGE_STEP {
                let (seconds, way) = (size.as_secs(), if step > 0 { "forward" } else { "back" });
                warn!(
                    "the clock has stepped {way} by {seconds} s; timers follow it, and retention \
                     and POP leases do not"
                );
            }
        }
        // One save at a time, and nothing waits for it, since the disk may hang.
        if self.save_at <= now.instant && Arc::strong_count(&self.file) == 1 {
            self.save_at = now.instant + SAVE_EVERY;
            let (file, bytes) = (Arc::clone(&self.file), self.history.encode());
            tokio::task::spawn_blocking(move || {
                let saved = file.lock().expect("nothing panics while it is held").write(&bytes);
                saved.unwrap_or_else(|cause| warn!("{cause}; a restart will delay retention"));
            });
        }
    }

    /// Messages that were stored before this time are older than `retention`.
    pub(super) fn expired_before(&self, retention: Duration) -> i64 {
        self.history.earliest_reading(retention)
    }
}
