//! What a shard has done, for any thread to read.

use ringmq_cluster::counters::{Counter, LiveHistogram};

/// They include the bounds that `mqadmin brokerStatus` shows.
const MICROS: [u64; 19] = [
    50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 200_000, 500_000,
    1_000_000, 2_000_000, 3_000_000, 4_000_000, 5_000_000, 10_000_000,
];
const BYTES: [u64; 9] =
    [256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];

macro_rules! causes {
    ($($variant:ident = $label:literal,)*) => {
        /// What the metrics count a refused request under.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause {
            $($variant,)*
        }

        impl Cause {
            /// Each cause with its label.
            pub const ALL: &[(Self, &str)] = &[$((Self::$variant, $label),)*];
        }
    };
}

causes! {
    NoSpace = "no_space",
    DiskFailed = "disk_failed",
    Unavailable = "unavailable",
    Busy = "busy",
    Forbidden = "forbidden",
    Denied = "denied",
    Quota = "quota",
    NoTopic = "no_topic",
    NoGroup = "no_group",
    Subscription = "subscription",
    IllegalMessage = "illegal_message",
    Other = "other",
}

ringmq_cluster::counters! {
    Counters {
        messages_stored: "msgPutTotalTodayNow",
        bytes_stored: "putMessageSizeTotal",
        sends_refused: "sendsRefusedByStore",
        duplicates: "duplicatesSuppressed",
        keys_forgotten_early: "deduplicationKeysForgottenEarly",
        commits: "groupCommits",
        syncs: "logSyncs",
        direct_commits: "groupCommitsDirect",
        messages_delivered: "msgGetTotalTodayNow",
        empty_reads: "pullsEmpty",
        waiting_polls: "waitingPolls",
        cold_reads: "coldReads",
        on_epoll: "threadsOnEpoll",
        hops: "hopsBetweenThreads",
        batches: "parcelsBetweenThreads",
    }
    /// By [`Cause`]. Front ends count them, as they refuse requests of their own too.
    refusals: [Counter; Cause::ALL.len()] = Default::default(),
    /// Rises when the shard has traffic to report, after it has had none.
    traffic: Counter = Counter::default(),
    /// From the turn that read a send to the turn that answers it.
    send_micros: LiveHistogram = LiveHistogram::new(&MICROS),
    sync_micros: LiveHistogram = LiveHistogram::new(&MICROS),
    commit_bytes: LiveHistogram = LiveHistogram::new(&BYTES),
}
