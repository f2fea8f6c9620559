//! The measured window cut into intervals, which shows drift and gives the histogram log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::histogram::{Delays, Distribution};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    /// Seconds from the start of the measured window.
    pub start_seconds: f64,
    pub seconds: f64,
    pub sent: Slice,
    pub consumed: Slice,
    pub broker_anonymous_bytes: Option<u64>,
}

/// One direction of the traffic in one interval. Latencies are accurate to two digits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub messages_per_second: f64,
    pub p99_micros: Option<f64>,
    pub p99_9_micros: Option<f64>,
    pub histogram: Distribution,
}

impl Slice {
    pub(crate) fn new(messages_per_second: f64, delays: &Delays) -> Self {
        Self {
            messages_per_second,
            p99_micros: delays.micros_at(0.99),
            p99_9_micros: delays.micros_at(0.999),
            histogram: delays.pack(),
        }
    }
}

/// What all connections report, a few times a second, about one direction.
pub(crate) struct Meter {
    pub messages: AtomicU64,
    at_last_cut: AtomicU64,
    recent: Mutex<Delays>,
}

impl Default for Meter {
    fn default() -> Self {
        // With three digits, a cut would take long enough to show in the latencies.
        let recent = Mutex::new(Delays::with_digits(2));
        Self { messages: 0.into(), at_last_cut: 0.into(), recent }
    }
}

impl Meter {
    pub fn recent(&self) -> MutexGuard<'_, Delays> {
        self.recent.lock().expect("nothing panics while recording")
    }

    /// Ends an interval that lasted `seconds`.
    pub fn cut(&self, seconds: f64) -> Slice {
        let messages = self.messages.load(Relaxed);
        let fresh = messages - self.at_last_cut.swap(messages, Relaxed);
        let mut recent = self.recent();
        let slice = Slice::new(fresh as f64 / seconds, &recent);
        recent.0.reset();
        slice
    }

    /// Adds the latencies of messages that were due in the window and arrived after it.
    pub fn add_stragglers(&self, last: &mut Slice) {
        let all = Distribution::sum([&last.histogram, &self.recent().pack()]);
        *last = Slice::new(last.messages_per_second, &all);
    }
}
