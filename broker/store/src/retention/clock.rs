//! What the wall clock has read while the broker ran, so that no step of it ages a message.
//!
//! A message has expired if its store time is before every reading of the last retention period.
//! That period is measured on the monotonic clock. Downtime is not part of it, since it cannot be
//! told from a step.

use std::time::Duration;

use bytes::{Buf, BufMut};

use crate::ids::CLOCK_TOLERANCE_MILLIS;

/// So many periods fit in a [`SlotFile`](crate::SlotFile).
const MAX_PERIODS: usize = 256;
const PERIOD_BYTES: usize = 16;

/// A time in which the wall clock made no step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Period {
    start_unix_millis: i64,
    millis: i64,
}

impl Period {
    fn end(self) -> i64 {
        self.start_unix_millis.saturating_add(self.millis)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClockHistory {
    /// The periods between steps, oldest first.
    periods: Vec<Period>,
}

impl ClockHistory {
    /// Takes a reading, made `elapsed_millis` of running time after the last. Returns the step
    /// that the clock has made in between, if any.
    pub fn observe(&mut self, unix_millis: i64, elapsed_millis: i64) -> Option<i64> {
        let step = self.periods.last_mut().map(|last| {
            last.millis = last.millis.saturating_add(elapsed_millis);
            unix_millis.saturating_sub(last.end())
        });
        if step.is_some_and(|step| step.saturating_abs() <= CLOCK_TOLERANCE_MILLIS) {
            return None;
        }
        // The step may have come at any time since the last reading.
        let start_unix_millis = unix_millis.saturating_sub(elapsed_millis);
        if let Some(last) = self.periods.last_mut() {
            last.millis = last.millis.saturating_sub(elapsed_millis);
        }
        self.periods.push(Period { start_unix_millis, millis: elapsed_millis });
        if self.periods.len() > MAX_PERIODS {
            self.merge_oldest();
        }
        step
    }

    /// The merged period never reads later than either did, so nothing expires sooner.
    fn merge_oldest(&mut self) {
        let (first, second) = (self.periods.remove(0), &mut self.periods[0]);
        let extended = second.start_unix_millis.saturating_sub(first.millis);
        second.start_unix_millis = first.start_unix_millis.min(extended);
        second.millis = second.millis.saturating_add(first.millis);
    }

    /// The lowest reading in the last `span` of running time, and at least `span` before the last.
    /// What the history does not reach is taken to have come before its lowest reading.
    pub fn earliest_reading(&self, span: Duration) -> i64 {
        let span = i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        let now = self.periods.last().map_or(i64::MIN, |last| last.end());
        let (mut lowest, mut left) = (now, span);
        for period in self.periods.iter().rev() {
            let taken = left.min(period.millis);
            (lowest, left) = (lowest.min(period.end().saturating_sub(taken)), left - taken);
            if left == 0 {
                break;
            }
        }
        lowest.saturating_sub(left).min(now.saturating_sub(span))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.periods.len() * PERIOD_BYTES);
        for period in &self.periods {
            bytes.put_i64_le(period.start_unix_millis);
            bytes.put_i64_le(period.millis);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let period = |mut bytes: &[u8]| Period {
            start_unix_millis: bytes.get_i64_le(),
            millis: bytes.get_i64_le().max(0),
        };
        Self { periods: bytes.chunks_exact(PERIOD_BYTES).take(MAX_PERIODS).map(period).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = 365 * 86_400_000;
    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_step_forward_counts_only_once_it_is_a_whole_period_ago() {
        let mut history = ClockHistory::default();
        assert_eq!(history.observe(1_000_000, 0), None);
        assert_eq!(history.observe(1_010_100, 10_000), None);
        assert_eq!(history.earliest_reading(MINUTE), 950_000);
        assert_eq!(history.observe(YEAR + 1_011_000, 1000), Some(YEAR));
        assert_eq!(history.earliest_reading(MINUTE), 951_000);
        let mut history = ClockHistory::decode(&history.encode());
        history.observe(YEAR + 1_069_000, 58_000);
        assert_eq!(history.earliest_reading(MINUTE), 1_009_000);
        history.observe(YEAR + 1_071_000, 2000);
        assert_eq!(history.earliest_reading(MINUTE), YEAR + 1_011_000);
    }

    #[test]
    fn a_history_that_begins_ahead_expires_nothing_early() {
        let mut history = ClockHistory::default();
        history.observe(YEAR, 0);
        history.observe(YEAR + 10_000, 10_000);
        history.observe(1_000_000, 0);
        assert_eq!(history.earliest_reading(MINUTE), 940_000);
        history.observe(2 * YEAR, 0);
        assert_eq!(history.earliest_reading(MINUTE), 950_000);
    }

    #[test]
    fn no_reading_of_the_last_period_is_ever_taken_for_expired() {
        for seed in 0..20 {
            let (mut rng, mut history) = (fastrand::Rng::with_seed(seed), ClockHistory::default());
            let (mut wall, mut readings) = (50 * YEAR, Vec::new());
            for _ in 0..2000 {
                wall += 1000 + if rng.u8(..4) == 0 { rng.i64(-YEAR..YEAR) } else { 0 };
                history.observe(wall, 1000);
                readings.push(wall);
                let seconds = rng.usize(..3000);
                let lowest = readings.iter().rev().take(seconds.max(1)).min().unwrap();
                assert!(history.earliest_reading(Duration::from_secs(seconds as u64)) <= *lowest);
            }
            assert_eq!(history.encode().len(), MAX_PERIODS * PERIOD_BYTES);
        }
    }

    #[test]
    fn any_bytes_give_a_usable_history() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut bytes = vec![0; rng.usize(..5000)];
            rng.fill(&mut bytes);
            let mut history = ClockHistory::decode(&bytes);
            history.observe(YEAR, 1000);
            assert!(history.earliest_reading(Duration::MAX) <= YEAR);
            assert!(history.earliest_reading(MINUTE) <= YEAR);
        }
    }
}
