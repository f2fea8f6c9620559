//! Tells the time that a controller has spent listening from the time that has passed.

use std::time::Duration;

/// A longer gap between ticks means that the process was frozen or starved.
const LONGEST_STEP: Duration = Duration::from_millis(250);
/// After a stall, what arrives for this long may have been waiting in a socket.
const BACKLOG: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clock {
    pub now: Duration,
    /// Since the start, less the stalls.
    pub awake: Duration,
    /// Nothing heard earlier shows that its sender is alive.
    pub trusted_from: Duration,
}

impl Clock {
    pub fn at(self, now: Duration) -> Self {
        let step = now.saturating_sub(self.now);
        Self {
            now: self.now + step,
            awake: self.awake + step.min(LONGEST_STEP),
            trusted_from: if step > LONGEST_STEP { now + BACKLOG } else { self.trusted_from },
        }
    }
}
