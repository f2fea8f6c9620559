//! Traffic over the last seconds, minute, hour and day, in a few hundred bytes.
//!
//! It keeps the totals as they stood at some moments, and fewer of those the older they are.

use ringmq_cluster::stats::{Flow, Totals};

/// So many seconds, from a moment that is a multiple of `grain`.
#[derive(Clone, Copy)]
pub struct Window {
    seconds: u32,
    grain: u32,
}

const NOW: Window = Window { seconds: 5, grain: 1 };
pub const MINUTE: Window = Window { seconds: 60, grain: 10 };
pub const HOUR: Window = Window { seconds: 3600, grain: 600 };
pub const DAY: Window = Window { seconds: 86_400, grain: 3600 };

impl Window {
    fn start(self, now: u32) -> u32 {
        now.saturating_sub(self.seconds) / self.grain * self.grain
    }
}

#[derive(Default)]
pub struct Meter {
    pub(super) totals: Totals,
    /// A second with traffic, and the totals before it. Oldest first.
    samples: Vec<(u32, Totals)>,
    /// The meter has series of its own in the metrics.
    pub(super) is_labelled: bool,
}

impl Meter {
    /// Seconds never go back.
    pub(super) fn add(&mut self, second: u32, traffic: Totals) {
        if self.samples.last().is_none_or(|&(last, _)| last < second) {
            let grain = |at: u32| {
                let finest = [NOW, MINUTE, HOUR, DAY].into_iter().find(|it| it.start(second) <= at);
                finest.map(|window| window.grain)
            };
            self.samples.retain(|&(at, _)| grain(at).is_some());
            self.samples.dedup_by(|(at, _), (earlier, _)| {
                grain(*at).is_some_and(|grain| *at / grain == *earlier / grain)
            });
            self.samples.push((second, self.totals));
        }
        self.totals += traffic;
    }

    /// What has come in the window that ends `now`, and how many seconds that is.
    pub fn within(&self, window: Window, now: f64) -> (Totals, f64) {
        let start = window.start(now as u32);
        let before = self.samples.iter().find(|(at, _)| *at >= start).map(|&(_, totals)| totals);
        (self.totals.since(before.unwrap_or(self.totals)), (now - f64::from(start)).max(1.0))
    }

    pub(crate) fn flow(&self, now: f64) -> Flow {
        let [now, minute] = [NOW, MINUTE].map(|window| {
            let (totals, seconds) = self.within(window, now);
            totals.over(seconds)
        });
        Flow { totals: self.totals, now, minute }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_window_is_exact_and_the_samples_stay_few() {
        let (mut meter, mut sent, mut random) =
            (Meter::default(), vec![0], fastrand::Rng::with_seed(1));
        for second in 0..200_000 {
            let is_quiet = second / 5000 % 3 == 1 || random.u8(..4) == 0;
            let messages = if is_quiet { 0 } else { random.u64(1..100) };
            if messages > 0 {
                meter.add(second, Totals { messages, ..Totals::default() });
            }
            sent.push(sent[second as usize] + messages);
            for window in [NOW, MINUTE, HOUR, DAY] {
                let (totals, seconds) = meter.within(window, (second + 1).into());
                let from = sent.len() - 1 - seconds as usize;
                assert_eq!(totals.messages, sent[sent.len() - 1] - sent[from], "at {second}");
            }
            assert!(meter.samples.len() <= 45, "{} at {second}", meter.samples.len());
        }
    }
}
