//! A rate limit that all threads share, in one atomic word.
//!
//! The word is the time until which what has passed is paid for. Anything passes while that is
//! near, and moves it on by its cost. So a large request is never starved: it leaves a debt.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// In nanoseconds: the traffic of this long may pass at once.
const BURST: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Bucket {
    paid_until: AtomicU64,
}

impl Bucket {
    pub(super) fn wait(&self, now: u64) -> Duration {
        Duration::from_nanos(self.paid_until.load(Relaxed).saturating_sub(now + BURST))
    }

    pub(super) fn take(&self, amount: u64, per_second: u64, now: u64) {
        let cost = amount.saturating_mul(1_000_000_000).div_ceil(per_second);
        let later = |until: u64| Some(until.max(now).saturating_add(cost));
        let _ = self.paid_until.fetch_update(Relaxed, Relaxed, later);
    }

    pub(super) fn clear(&self) {
        self.paid_until.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_ten_seconds_the_rate_and_one_burst_pass() {
        for (amount, per_second) in [(1, 1000), (32, 500), (1100, 50 << 20)] {
            let (bucket, mut passed) = (Bucket::default(), 0);
            for now in (0..10_000).map(|millis| millis * 1_000_000) {
                while bucket.wait(now).is_zero() {
                    bucket.take(amount, per_second, now);
                    passed += amount;
                }
            }
            let share = passed as f64 / (10 * per_second) as f64;
            assert!((1.0..1.02).contains(&share), "{share} of {per_second}");
        }
    }

    #[test]
    fn idling_earns_no_more_than_a_burst_and_a_large_request_leaves_a_debt() {
        let (bucket, now) = (Bucket::default(), 3_600_000_000_000);
        bucket.take(500, 100, now);
        assert_eq!(bucket.wait(now), Duration::from_millis(4900));
    }
}
