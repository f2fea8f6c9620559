//! The broker's totals at each of the last 600 seconds, for rates and charts.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use ringmq_cluster::stats::{Histogram, Sample, ThreadLoad, Totals};
use ringmq_store::Now;

use super::meters::Meters;
use crate::shared::Shared;
use crate::thread::DataThread;

const SECONDS: usize = ringmq_cluster::stats::HISTORY_SECONDS as usize;
const RECENT_SECONDS: usize = 5;

pub struct Snapshot {
    at: Now,
    pub received: Totals,
    pub delivered: Totals,
    pub empty_reads: u64,
    pub sends: Histogram,
    /// The CPU time of each data thread, in seconds.
    busy: Vec<f64>,
}

pub struct History {
    /// Oldest first, and never empty.
    snapshots: VecDeque<Snapshot>,
    /// The messages received and delivered by the midnight before last, and by the last one.
    pub midnights: [[u64; 2]; 2],
    today: jiff::civil::Date,
}

/// The CPU time of a data thread, without that of the kernel's workers.
fn busy_seconds(thread: &DataThread) -> Option<f64> {
    let path = format!("/proc/self/task/{}/stat", thread.tid.load(Ordering::Relaxed));
    let stat = std::fs::read_to_string(path).ok()?;
    let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
    let ticks = user_and_system.map(|field| field.parse::<u64>().ok()).sum::<Option<u64>>()?;
    Some(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

impl Snapshot {
    fn read(shared: &Shared, meters: &Meters) -> Self {
        Self {
            at: Now::read(),
            received: meters.received.all.totals,
            delivered: meters.delivered.all.totals,
            empty_reads: shared.count(|counters| &counters.empty_reads),
            sends: shared.histogram(|all| &all.send_micros),
            busy: shared.threads.iter().map(|it| busy_seconds(it).unwrap_or(0.0)).collect(),
        }
    }

    pub fn seconds_since(&self, earlier: &Self) -> f64 {
        (self.at.instant - earlier.at.instant).as_secs_f64().max(0.001)
    }

    fn busy_since(&self, earlier: &Self, thread: usize) -> f64 {
        ((self.busy[thread] - earlier.busy[thread]) / self.seconds_since(earlier)).clamp(0.0, 1.0)
    }
}

impl History {
    pub(super) fn new(shared: &Shared) -> Self {
        let snapshots = [Snapshot::read(shared, &Meters::default())].into();
        Self { snapshots, midnights: Default::default(), today: jiff::Zoned::now().date() }
    }

    pub(super) fn record(&mut self, shared: &Shared, meters: &Meters) {
        let (snapshot, today) = (Snapshot::read(shared, meters), jiff::Zoned::now().date());
        if std::mem::replace(&mut self.today, today) != today {
            let stored = shared.count(|counters| &counters.messages_stored);
            self.midnights = [self.midnights[1], [stored, snapshot.delivered.messages]];
        }
        if self.snapshots.len() > SECONDS {
            self.snapshots.pop_front();
        }
        self.snapshots.push_back(snapshot);
    }

    /// The latest snapshot, and the one so many seconds before it or else the first.
    pub fn span(&self, seconds: usize) -> (&Snapshot, &Snapshot) {
        let last = self.snapshots.len() - 1;
        (&self.snapshots[last], &self.snapshots[last.saturating_sub(seconds)])
    }

    pub(crate) fn threads(&self, shared: &Shared) -> Vec<ThreadLoad> {
        let (now, then) = self.span(RECENT_SECONDS);
        let load = |(index, thread): (usize, &DataThread)| ThreadLoad {
            cpu: thread.cpu,
            connections: thread.connections.load(Ordering::Relaxed),
            busy_seconds: now.busy[index],
            busy: now.busy_since(then, index),
        };
        shared.threads.iter().enumerate().map(load).collect()
    }

    pub(crate) fn samples(&self, seconds: usize) -> Vec<Sample> {
        let sample = |(then, now): (&Snapshot, &Snapshot)| Sample {
            unix_millis: now.at.unix_millis,
            received: now.received.since(then.received).over(now.seconds_since(then)),
            delivered: now.delivered.since(then.delivered).over(now.seconds_since(then)),
            busy: (0..now.busy.len()).map(|it| now.busy_since(then, it)).fold(0.0, f64::max),
            send_p99_micros: now.sends.since(&then.sends).quantile(0.99),
        };
        let pairs = self.snapshots.iter().zip(self.snapshots.iter().skip(1));
        pairs.skip((self.snapshots.len() - 1).saturating_sub(seconds)).map(sample).collect()
    }
}
