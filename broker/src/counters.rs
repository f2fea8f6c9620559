//! What each data thread has done. Only that thread writes its counters, so
//! counting takes no atomic read-modify-write and shares no cache line.

use std::sync::atomic::{AtomicU64, Ordering};

use ringmq_cluster::stats;

use crate::rejection::Cause;

/// They include the bounds of RocketMQ's `putMessageDistributeTime`.
const MICROS: [u64; 19] = [
    50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 200_000, 500_000,
    1_000_000, 2_000_000, 3_000_000, 4_000_000, 5_000_000, 10_000_000,
];
const BYTES: [u64; 9] =
    [256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: usize) {
        self.0.store(self.get() + count as u64, Ordering::Relaxed);
    }

    pub(crate) fn set(&self, count: usize) {
        self.0.store(count as u64, Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub(crate) struct Histogram {
    bounds: &'static [u64],
    counts: [Counter; MICROS.len() + 1],
    sum: Counter,
}

impl Histogram {
    fn new(bounds: &'static [u64]) -> Self {
        Self { bounds, counts: Default::default(), sum: Counter::default() }
    }

    #[inline]
    pub(crate) fn record(&self, value: u64) {
        self.counts[self.bounds.iter().take_while(|&&bound| bound < value).count()].add(1);
        self.sum.add(value as usize);
    }

    /// Of several with the same bounds.
    pub(crate) fn total<'a>(parts: impl Iterator<Item = &'a Self>) -> stats::Histogram {
        let mut total = stats::Histogram::default();
        for part in parts {
            (total.bounds, total.sum) = (part.bounds, total.sum + part.sum.get());
            total.counts.resize(part.bounds.len() + 1, 0);
            total.counts.iter_mut().zip(&part.counts).for_each(|(all, own)| *all += own.get());
        }
        total
    }
}

pub(crate) struct Histograms {
    /// From the turn that read a send to the turn that answers it.
    pub send_micros: Histogram,
    pub sync_micros: Histogram,
    pub commit_bytes: Histogram,
}

impl Default for Histograms {
    fn default() -> Self {
        Self {
            send_micros: Histogram::new(&MICROS),
            sync_micros: Histogram::new(&MICROS),
            commit_bytes: Histogram::new(&BYTES),
        }
    }
}

macro_rules! counters {
    ($($field:ident: $name:literal,)*) => {
        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub $field: Counter,)*
            pub refusals: [Counter; Cause::ALL.len()],
            pub histograms: Histograms,
            /// Rises when the thread has traffic to report, after it has had none.
            pub traffic: Counter,
        }

        impl Counters {
            /// Each counter, under the name that the broker's status gives it.
            pub(crate) fn values(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$(($name, self.$field.get()),)*].into_iter()
            }
        }
    };
}

counters! {
    messages_stored: "msgPutTotalTodayNow",
    bytes_stored: "putMessageSizeTotal",
    sends_refused: "sendsRefusedByStore",
    duplicates: "duplicatesSuppressed",
    keys_forgotten_early: "deduplicationKeysForgottenEarly",
    commits: "groupCommits",
    syncs: "logSyncs",
    direct_commits: "groupCommitsDirect",
    messages_pulled: "msgGetTotalTodayNow",
    pulls_empty: "pullsEmpty",
    waiting_polls: "waitingPolls",
    gathered_sends: "pullGatheredSends",
    gathered_bytes: "pullGatheredBytes",
    sendfile_calls: "pullSendfileCalls",
    sendfile_bytes: "pullSendfileBytes",
    cold_reads: "coldReads",
    on_epoll: "threadsOnEpoll",
    hops: "hopsBetweenThreads",
    parcels: "parcelsBetweenThreads",
    stalls: "backpressureStalls",
    malformed_frames: "malformedFrames",
    connections_refused: "connectionsRefused",
}
