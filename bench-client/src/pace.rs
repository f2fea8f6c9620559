//! The timetable of a fixed-rate run.
//!
//! It depends on nothing but the rate, so a stalled broker cannot push sends
//! back and thereby hide how long they would have waited.

use crate::clock::{Nanos, SECOND};

/// One connection's share of the timetable. Connections take turns, evenly spaced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub messages_per_second: u64,
    pub batch: u64,
    pub sender: u64,
    pub senders: u64,
}

impl Pace {
    /// When this connection's request number `serial` is due.
    pub fn due(&self, serial: u64) -> Nanos {
        let turn = u128::from(serial) * u128::from(self.senders) + u128::from(self.sender);
        let due = turn * u128::from(self.batch * SECOND) / u128::from(self.messages_per_second);
        Nanos::try_from(due).unwrap_or(Nanos::MAX)
    }

    /// How many of this connection's requests are due before `time`.
    pub fn due_before(&self, time: Nanos) -> u64 {
        let turns = (u128::from(time) * u128::from(self.messages_per_second))
            .div_ceil(u128::from(self.batch * SECOND));
        let own = turns.saturating_sub(self.sender.into()).div_ceil(self.senders.into());
        u64::try_from(own).unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::MILLISECOND;

    fn pace(messages_per_second: u64, batch: u64, sender: u64, senders: u64) -> Pace {
        Pace { messages_per_second, batch, sender, senders }
    }

    #[test]
    fn connections_take_turns() {
        let times = |sender| [0, 1, 2].map(|n| pace(10_000, 10, sender, 2).due(n) / MILLISECOND);
        assert_eq!([times(0), times(1)], [[0, 2, 4], [1, 3, 5]]);
    }

    #[test]
    fn an_uneven_interval_does_not_drift() {
        let day = 86_400;
        assert_eq!(pace(2_999_999, 1, 0, 1).due(2_999_999 * day), day * SECOND);
    }

    #[test]
    fn counting_agrees_with_the_timetable() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let senders = rng.u64(1..9);
            let pace = pace(rng.u64(1..5_000_000), rng.u64(1..200), rng.u64(..senders), senders);
            let time = pace.due(rng.u64(..1000)) + rng.u64(..2);
            let count = pace.due_before(time);
            assert!(pace.due(count) >= time, "{pace:?} at {time}");
            assert!(count == 0 || pace.due(count - 1) < time, "{pace:?} at {time}");
        }
    }
}
