//! The rules of timers: when one is due, whether it has to be held, and until when it can be
//! recalled. The log keeps the timers themselves, and delivers them in order.

use std::time::Duration;

use ringmq_config::BrokerConfig;
use ringmq_store::{Disk, Hold, Now, QueueId, TimerId};

use crate::error::{Error, ErrorKind};
use crate::log::{Log, Waiter};

/// The time that is `millis` after `now`. The clock is read in whole milliseconds, so one more is
/// added lest a message be early.
pub fn after(now: i64, millis: i64) -> i64 {
    now.saturating_add(millis).saturating_add(1)
}

#[derive(Clone, Copy, Debug)]
pub struct Timers {
    max_delay: Duration,
}

impl Timers {
    pub fn new(config: &BrokerConfig) -> Self {
        Self { max_delay: config.timer_max_delay }
    }

    fn is_in_reach(&self, due: i64, now: i64) -> bool {
        due <= after(now, self.max_delay.as_millis() as i64)
    }

    /// Refuses a time that is too far ahead. One that has passed is legal.
    pub fn check_due(&self, due: i64, now: i64) -> Result<(), Error> {
        if self.is_in_reach(due, now) {
            return Ok(());
        }
        Err(ErrorKind::InvalidMessage.because(format!(
            "the message is due in more than {} s; send it later, or raise timerMaxDelaySec",
            self.max_delay.as_secs()
        )))
    }

    /// Refuses the recall of a timer that cannot exist, as a recall stays in the log until its time.
    pub fn check_recall(&self, timer: TimerId, now: i64) -> Result<(), Error> {
        match self.is_in_reach(timer.due, now) {
            true => Ok(()),
            false => {
                Err(ErrorKind::NotRecallable
                    .because("the handle's time is beyond timerMaxDelaySec"))
            }
        }
    }
}

/// How a message that was submitted at `submitted` is stored. A timer that was due by then joins
/// its queue at once, unless it would overtake others.
pub(crate) fn hold_for<D: Disk>(log: &Log<D>, hold: Hold, submitted: i64) -> Option<Hold> {
    match hold {
        Hold::Timer { due } if due <= submitted && !log.may_have_timers_through(due) => None,
        _ => Some(hold),
    }
}

/// Cancels a timer, or hands `waiter` back with the reason why not.
pub(crate) fn recall<D: Disk>(
    log: &mut Log<D>,
    queue: QueueId,
    timer: TimerId,
    waiter: Waiter,
    now: Now,
) -> Result<(), (Waiter, Error)> {
    let too_late = || ErrorKind::NotRecallable.because("the message's time has come");
    log.recall(queue, timer, waiter, now).map_err(|waiter| (waiter, too_late()))
}
