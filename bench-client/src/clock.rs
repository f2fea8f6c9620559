//! Time within a run, and sleeping with microsecond precision.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio_uring::fs::File;

/// Nanoseconds since a phase began, or a span of them.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000_000_000;

/// How often a connection publishes its counts and checks whether it is done.
pub(crate) const TICK: Duration = Duration::from_millis(20);

pub(crate) fn nanos(span: Duration) -> Nanos {
    span.as_nanos() as Nanos
}

pub(crate) fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub(crate) fn unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Nanos {
        nanos(self.0.elapsed())
    }

    pub fn until(self, time: Nanos) -> Duration {
        Duration::from_nanos(time.saturating_sub(self.now()))
    }
}

/// Tokio's timers round up to a millisecond, which would be charged to the broker's latency.
pub(crate) struct Alarm {
    timer: OwnedFd,
    /// A second handle to `timer`, for reading it through the ring.
    file: File,
    expirations: Vec<u8>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let file = File::from_std(timer.try_clone()?.into());
        Ok(Self { timer, file, expirations: vec![0; 8] })
    }

    /// Takes and returns the alarm, because a sleep that is abandoned leaves its read behind.
    pub async fn sleep(mut self, span: Duration) -> io::Result<Self> {
        if span.is_zero() {
            return Ok(self);
        }
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec { tv_sec: span.as_secs() as _, tv_nsec: span.subsec_nanos() as _ },
        };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        let result;
        (result, self.expirations) = self.file.read_at(self.expirations, 0).await;
        result.map(|_| self)
    }
}
