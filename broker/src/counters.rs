//! What each data thread has done. Only that thread writes its counters, so
//! counting takes no atomic read-modify-write and shares no cache line.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: usize) {
        self.0.store(self.get() + count as u64, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

macro_rules! counters {
    ($($field:ident: $name:literal,)*) => {
        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub $field: Counter,)*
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
