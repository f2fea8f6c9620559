//! Keeps a message that peers can provoke from flooding the log.

use std::time::{Duration, Instant};

const AT_MOST_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Throttle {
    quiet_until: Option<Instant>,
}

impl Throttle {
    pub fn allows(&mut self, now: Instant) -> bool {
        let allowed = self.quiet_until.is_none_or(|until| until <= now);
        if allowed {
            self.quiet_until = Some(now + AT_MOST_EVERY);
        }
        allowed
    }
}
