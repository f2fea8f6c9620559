//! The broker's totals at each of the last 600 seconds, for rates and charts.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use ringmq_cluster::stats::{Histogram, Sample, ThreadLoad, Totals};
use ringmq_store::Now;

use super::metering::Meters;
use crate::shared::{Shared, Thread};

const SECONDS: usize = ringmq_cluster::stats::HISTORY_SECONDS as usize;
const RECENT_SECONDS: usize = 5;

pub(super) struct Moment {
    at: Now,
    pub received: Totals,
    pub delivered: Totals,
    pub empty_pulls: u64,
    pub sends: Histogram,
    /// In seconds, for each thread.
    busy: Vec<f64>,
}

pub(super) struct History {
    /// Oldest first, and never empty.
    moments: VecDeque<Moment>,
    /// The messages received and delivered by the midnight before last, and by the last one.
    pub midnights: [[u64; 2]; 2],
    today: jiff::civil::Date,
}

/// The CPU time of a data thread, without that of the kernel's workers.
fn busy_seconds(thread: &Thread) -> Option<f64> {
    let path = format!("/proc/self/task/{}/stat", thread.id.load(Ordering::Relaxed));
    let stat = std::fs::read_to_string(path).ok()?;
    let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
    let ticks = user_and_system.map(|field| field.parse::<u64>().ok()).sum::<Option<u64>>()?;
    Some(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

impl Moment {
    fn read(shared: &Shared, meters: &Meters) -> Self {
        Self {
            at: Now::read(),
            received: meters.received.all.totals,
            delivered: meters.delivered.all.totals,
            empty_pulls: shared.count(|counters| &counters.pulls_empty),
            sends: shared.histogram(|all| &all.send_micros),
            busy: shared.threads.iter().map(|it| busy_seconds(it).unwrap_or(0.0)).collect(),
        }
    }

    pub(super) fn seconds_since(&self, earlier: &Self) -> f64 {
        (self.at.instant - earlier.at.instant).as_secs_f64().max(0.001)
    }

    fn busy_since(&self, earlier: &Self, thread: usize) -> f64 {
        ((self.busy[thread] - earlier.busy[thread]) / self.seconds_since(earlier)).clamp(0.0, 1.0)
    }
}

impl History {
    pub(super) fn new(shared: &Shared) -> Self {
        let moments = [Moment::read(shared, &Meters::default())].into();
        Self { moments, midnights: Default::default(), today: jiff::Zoned::now().date() }
    }

    pub(super) fn record(&mut self, shared: &Shared, meters: &Meters) {
        let (moment, today) = (Moment::read(shared, meters), jiff::Zoned::now().date());
        if std::mem::replace(&mut self.today, today) != today {
            let stored = shared.count(|counters| &counters.messages_stored);
            self.midnights = [self.midnights[1], [stored, moment.delivered.messages]];
        }
        if self.moments.len() > SECONDS {
            self.moments.pop_front();
        }
        self.moments.push_back(moment);
    }

    /// The latest moment, and the one so many seconds before it or else the first.
    pub(super) fn span(&self, seconds: usize) -> (&Moment, &Moment) {
        let last = self.moments.len() - 1;
        (&self.moments[last], &self.moments[last.saturating_sub(seconds)])
    }

    pub(super) fn threads(&self, shared: &Shared) -> Vec<ThreadLoad> {
        let (now, then) = self.span(RECENT_SECONDS);
        let load = |(index, thread): (usize, &Thread)| ThreadLoad {
            cpu: thread.cpu,
            connections: thread.connections.load(Ordering::Relaxed),
            busy_seconds: now.busy[index],
            busy: now.busy_since(then, index),
        };
        shared.threads.iter().enumerate().map(load).collect()
    }

    pub(super) fn samples(&self, seconds: usize) -> Vec<Sample> {
        let sample = |(then, now): (&Moment, &Moment)| Sample {
            unix_millis: now.at.unix_millis,
            received: now.received.since(then.received).over(now.seconds_since(then)),
            delivered: now.delivered.since(then.delivered).over(now.seconds_since(then)),
            busy: (0..now.busy.len()).map(|it| now.busy_since(then, it)).fold(0.0, f64::max),
            send_p99_micros: now.sends.since(&then.sends).quantile(0.99),
        };
        let pairs = self.moments.iter().zip(self.moments.iter().skip(1));
        pairs.skip((self.moments.len() - 1).saturating_sub(seconds)).map(sample).collect()
    }
}
