//! How long a thread lets sends gather before it reads and commits them.
//!
//! Clients write each request alone, and a wake-up, a commit or a response costs more than a send
//! does. So a thread that gets many sleeps through them, and takes them together.
//!
//! That must not slow the clients that wait for their responses. How many they keep in flight cannot
//! be seen, so the wait is found by trial: now and then it is doubled or halved for a moment, and it
//! stays as long as it can be without lowering the rate of sends.

use std::time::{Duration, Instant};

/// Rates are measured over this time, which is also the length of a trial.
const TICK: Duration = Duration::from_millis(10);
/// In sends a second. Below the first there is no wait, and from the second it may be the longest.
const LEAST_RATE: f64 = 8_000.0;
const FULL_RATE: f64 = 40_000.0;
/// With fewer sends ever open together, there is nothing to gather.
const LEAST_OPEN: usize = 4;
const LEAST_WAIT: Duration = Duration::from_micros(60);
/// A longer wait is kept if it leaves this much of the rate, and a shorter one if it gains more.
const KEPT_SHARE: f64 = 0.93;
/// The ticks between two trials, which double while trials change nothing.
const LEAST_TICKS: u32 = 2;
const MOST_TICKS: u32 = 32;

pub(super) struct Batching {
    /// The longest wait.
    pub limit: Duration,
    /// The longest wait that has not slowed the clients, and the one in force.
    learned: Duration,
    wait: Duration,
    /// When this tick began, the count of sends then, and the most that have been open since.
    tick: (Instant, u64, usize),
    /// The rates of the ticks since the last trial: their sum and their number.
    steady: (f64, u32),
    ticks_between_trials: u32,
    is_trial: bool,
    tries_longer: bool,
    /// The count of sends, and when it last rose.
    last_send: (u64, Instant),
    paused_until: Instant,
}

fn half(wait: Duration) -> Duration {
    if wait / 2 < LEAST_WAIT { Duration::ZERO } else { wait / 2 }
}

impl Batching {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            limit: Duration::ZERO,
            learned: Duration::ZERO,
            wait: Duration::ZERO,
            tick: (now, 0, 0),
            steady: (0.0, 0),
            ticks_between_trials: LEAST_TICKS,
            is_trial: false,
            tries_longer: true,
            last_send: (0, now),
            paused_until: now,
        }
    }

    /// How long after a turn that began `now` the next should begin. `None` for at once on any input.
    pub(super) fn wait(&self, now: Instant) -> Option<Duration> {
        (now < self.last_send.1 + self.wait && now >= self.paused_until).then_some(self.wait)
    }

    /// Has the thread take input at once for a moment.
    pub(super) fn pause(&mut self, now: Instant) {
        self.paused_until = now + self.wait;
    }

    /// Takes the count of all sends so far, and of those that are open. Returns any new wait.
    pub(super) fn observe(
        &mut self,
        (sends, open): (u64, usize),
        now: Instant,
    ) -> Option<Duration> {
        if sends > self.last_send.0 {
            self.last_send = (sends, now);
        }
        let (began, before, most_open) = self.tick;
        self.tick.2 = most_open.max(open);
        if now - began < TICK {
            return None;
        }
        let rate = (sends - before) as f64 / (now - began).as_secs_f64();
        let is_dense = rate >= LEAST_RATE && self.tick.2 >= LEAST_OPEN;
        self.tick = (now, sends, 0);
        let is_trial = std::mem::take(&mut self.is_trial);
        // The wait itself may be why the sends have thinned out.
        if !is_dense && !is_trial && !self.wait.is_zero() {
            (self.learned, self.tries_longer) = (half(self.wait), false);
            self.ticks_between_trials = LEAST_TICKS;
        }
        let rate = if is_trial { self.end_trial(rate) } else { rate };
        let longest = self.limit.mul_f64((rate / FULL_RATE).min(1.0));
        self.wait = if is_dense { self.learned.min(longest) } else { Duration::ZERO };
        if !is_dense {
            self.steady = (0.0, 0);
        } else if !is_trial {
            self.steady = (self.steady.0 + rate, self.steady.1 + 1);
            if self.steady.1 >= self.ticks_between_trials {
                self.begin_trial(longest);
            }
        }
        Some(self.wait)
    }

    fn begin_trial(&mut self, longest: Duration) {
        self.tries_longer = self.wait.is_zero() || self.tries_longer && self.wait < longest;
        self.wait = match self.tries_longer {
            true => (2 * self.wait).max(LEAST_WAIT).min(longest),
            false => half(self.wait),
        };
        self.is_trial = true;
    }

    /// Returns the rate with the wait that is kept.
    fn end_trial(&mut self, rate: f64) -> f64 {
        let (sum, ticks) = std::mem::take(&mut self.steady);
        let steady = sum / f64::from(ticks);
        let is_kept = match self.tries_longer {
            true => rate >= steady * KEPT_SHARE,
            false => rate * KEPT_SHARE > steady,
        };
        if is_kept {
            (self.learned, self.ticks_between_trials) = (self.wait, LEAST_TICKS);
            return rate;
        }
        self.tries_longer = !self.tries_longer;
        self.ticks_between_trials = (2 * self.ticks_between_trials).min(MOST_TICKS);
        steady
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_millis(1);
    const ROUND_TRIP: Duration = Duration::from_micros(100);

    struct Load {
        batching: Batching,
        now: Instant,
        sends: f64,
    }

    impl Load {
        fn new() -> Self {
            let now = Instant::now();
            Self { batching: Batching { limit: LIMIT, ..Batching::new(now) }, now, sends: 0.0 }
        }

        /// Five seconds of clients that could make `rate` sends a second, with so many in flight.
        /// Returns the share of that rate which they get, and the mean wait.
        fn run(&mut self, rate: f64, in_flight: usize) -> (f64, Duration) {
            let (before, mut waits) = (self.sends, Duration::ZERO);
            for _ in 0..5000 {
                let wait = self.batching.wait;
                self.sends +=
                    rate.min(in_flight as f64 / (ROUND_TRIP + wait).as_secs_f64()) / 1000.0;
                (self.now, waits) = (self.now + Duration::from_millis(1), waits + wait);
                self.batching.observe((self.sends as u64, in_flight), self.now);
            }
            ((self.sends - before) / 5.0 / rate, waits / 5000)
        }
    }

    #[test]
    fn dense_sends_that_do_not_wait_for_each_other_gather_for_the_longest_time() {
        let (share, wait) = Load::new().run(100_000.0, 256);
        assert!(share > 0.999 && wait > LIMIT * 9 / 10, "{share} {wait:?}");
    }

    #[test]
    fn clients_with_few_in_flight_keep_their_rate_also_after_others_had_many() {
        for in_flight in [4, 8, 16, 32, 64] {
            let mut load = Load::new();
            load.run(100_000.0, 256);
            let (share, _) = load.run(100_000_f64.min(in_flight as f64 * 10_000.0), in_flight);
            assert!(share > 0.9, "{in_flight} in flight get {share}");
        }
    }

    #[test]
    fn sparse_sends_and_a_lone_client_never_wait() {
        assert_eq!(Load::new().run(7_000.0, 256).1, Duration::ZERO);
        let mut load = Load::new();
        load.run(100_000.0, 256);
        assert!(load.run(30_000.0, 3).1 < LIMIT / 100);
    }

    #[test]
    fn a_thread_whose_sends_have_stopped_sleeps_until_the_next() {
        let mut load = Load::new();
        load.run(100_000.0, 256);
        assert!(load.batching.wait(load.now).is_some());
        assert_eq!(load.batching.wait(load.now + LIMIT), None);
    }
}
