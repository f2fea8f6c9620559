//! The keys for flushing, the page cache and the event loop.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::{BrokerConfig as Config, Draft};
use crate::table::{Key, field};
use crate::value::{self, GIB, KIB, MIB, MILLISECOND, Parsed, SECOND, TIB, words};

/// The settings that a running broker can take on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub flush_interval: Duration,
    /// In pages of 4 KiB.
    pub flush_least_pages: u64,
    pub flush_thorough_interval: Duration,
    pub group_commit_bytes: usize,
    pub group_commit_wait: Duration,
    pub write_back_bytes: Option<u64>,
    pub warms_segments: bool,
    /// The page cache that all logs together may keep.
    pub page_cache_bytes: Option<u64>,
    pub drops_cold_pages: bool,
    pub read_ahead_bytes: usize,
    pub sendfile_min_bytes: usize,
    pub busy_poll: Duration,
    pub batch_wait: Duration,
    /// What all logs together keep in memory of their direct writes. `None` goes by the machine.
    pub tail_cache_bytes: Option<u64>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            flush_interval: Duration::from_millis(500),
            flush_least_pages: 0,
            flush_thorough_interval: 10 * SECOND,
            group_commit_bytes: MIB as usize,
            group_commit_wait: Duration::ZERO,
            write_back_bytes: None,
            warms_segments: false,
            page_cache_bytes: None,
            drops_cold_pages: false,
            read_ahead_bytes: 64 * KIB as usize,
            sendfile_min_bytes: 32 * KIB as usize,
            busy_poll: Duration::ZERO,
            batch_wait: MILLISECOND,
            tail_cache_bytes: None,
        }
    }
}

words! {
    /// `Auto` is io_uring where the kernel gives it, and otherwise epoll.
    IoBackend { Auto = "auto", Uring = "uring", Epoll = "epoll", }
}

words! {
    /// Whether the logs are written through the page cache.
    WriteMode { Auto = "auto", Buffered = "buffered", Direct = "direct", }
}

/// Where the data threads run.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Cores {
    /// Wherever the process may.
    #[display("")]
    Allowed,
    /// Near the network card and the disks.
    #[display("auto")]
    Auto,
    /// One thread for each entry.
    #[display("{}", value::show_list(_0, ","))]
    Listed(Vec<usize>),
}

impl FromStr for Cores {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        match text.eq_ignore_ascii_case("auto") {
            true => Ok(Self::Auto),
            false => value::cpus(text).map(Self::Listed).map_err(|why| why + ", or auto"),
        }
    }
}

pub(super) const LIVE: &[Key<Config, Draft>] = &[
    field!("flushIntervalCommitLog", tuning.flush_interval: duration(MILLISECOND, MILLISECOND),
        "Milliseconds from a write until its sync begins, under `ASYNC_FLUSH`."),
    field!("flushCommitLogLeastPages", tuning.flush_least_pages: number(0..=i32::MAX as u64),
        "A sync under `ASYNC_FLUSH` waits until a log has so many 4 KiB pages unsynced. \
         RocketMQ's default is 4."),
    field!("flushCommitLogThoroughInterval",
        tuning.flush_thorough_interval: duration(MILLISECOND, Duration::ZERO),
        "The most milliseconds that a sync waits for `flushCommitLogLeastPages`."),
    field!("groupCommitBytes", tuning.group_commit_bytes: |v| value::size(v, 4 * KIB..=16 * MIB),
        show_bytes, "The most that one write takes, unless one send is larger. From 4KiB to 16MiB.")
    .own(),
    field!("groupCommitWaitMicros", tuning.group_commit_wait: micros, show_micros,
        "How long a send waits for others to share its write, up to 100000.")
    .own(),
    field!("writeBackBytes", tuning.write_back_bytes: |v| size_or_off(v, 64 * KIB..=GIB), show_or_off,
        "Starts write-back each time that a log has written so much, from 64KiB. Syncs then come \
         in no bursts. `off` leaves it all to them.")
    .own(),
    field!("warmMapedFileEnable", tuning.warms_segments: boolean,
        "Writes zeros over each segment before it is used. Syncs get faster, and the disk writes \
         everything twice."),
    field!("pageCacheBytes", tuning.page_cache_bytes: |v| size_or_off(v, 64 * MIB..=1024 * TIB),
        show_or_off,
        "How much of the newest log stays cached, shared evenly among the logs, with at least \
         32MiB each. `off` leaves it to the kernel.")
    .own(),
    field!("tailCacheBytes", tuning.tail_cache_bytes: size_or_auto, show_or_auto,
        "How much of the newest direct writes stays in memory for consumers and slaves, shared \
         evenly among the logs, with at least 8MiB each. `auto` is a 64th of the memory, up to \
         32MiB for each log.")
    .own(),
    field!("dropColdPages", tuning.drops_cold_pages: boolean,
        "Drops old messages from the page cache a second after consumers have read them. Old is \
         beyond `pageCacheBytes`, or else beyond `accessMessageInMemoryMaxRatio`.")
    .own(),
    field!("readAheadBytes", tuning.read_ahead_bytes: |v| value::size(v, 4 * KIB..=16 * MIB),
        show_bytes,
        "The least that is read when a message is not cached, from 4KiB to 16MiB. Each thread has \
         up to eight buffers of this size.")
    .own(),
    field!("sendfileMinBytes", tuning.sendfile_min_bytes: |v| value::size(v, KIB..=GIB), show_bytes,
        "Stored bytes of at least this size, in one run or a row of them, are sent without a copy; \
         the rest is gathered into one send. From 1KiB to 1GiB.")
    .own(),
    field!("batchWaitMicros", tuning.batch_wait: micros, show_micros,
        "The longest that a thread lets requests gather while it gets over 8000 sends a second, up \
         to 100000. It waits less if that would slow its clients, and never with `busyPollMicros`.")
    .own(),
    field!("busyPollMicros", tuning.busy_poll: micros, show_micros,
        "How long a thread keeps looking for work before it sleeps, up to 100000.")
    .own(),
];

fn micros(text: &str) -> Parsed<Duration> {
    value::number(text, 0..=100_000).map(Duration::from_micros)
}

fn show_micros(span: &Duration) -> String {
    span.as_micros().to_string()
}

fn size_or_off(text: &str, range: RangeInclusive<u64>) -> Parsed<Option<u64>> {
    match text == "0" || text.eq_ignore_ascii_case("off") {
        true => Ok(None),
        false => value::size(text, range).map(Some).map_err(|why| why + ", or off"),
    }
}

fn size_or_auto(text: &str) -> Parsed<Option<u64>> {
    match text.eq_ignore_ascii_case("auto") {
        true => Ok(None),
        false => value::size(text, 8 * MIB..=TIB).map(Some).map_err(|why| why + ", or auto"),
    }
}

fn show_or_auto(bytes: &Option<u64>) -> String {
    bytes.map_or("auto".into(), value::show_size)
}

fn show_or_off(bytes: &Option<u64>) -> String {
    bytes.map_or("off".into(), value::show_size)
}

fn show_bytes(bytes: &usize) -> String {
    value::show_size(*bytes as u64)
}
