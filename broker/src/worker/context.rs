//! What the data threads of one store session have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ringmq_config::Tuning;
use ringmq_control::{Event, Shared};
use ringmq_engine::{ShardConfig, ShardId};
use ringmq_replication::LinkTimeouts;
use ringmq_store::{DirectWrites, LogId};
use tokio::sync::mpsc;

use super::handshakes::Handshakes;
use super::router::Mailbox;
use crate::disk_watch::Writes;
use crate::events::NodeEvent;

/// Under a controller, a link that a partition has cut is replaced rather than left to TCP.
const LEAST_SILENCE: Duration = Duration::from_secs(3);
/// `flushCommitLogLeastPages` counts in RocketMQ's pages, whatever the machine's are.
const PAGE_BYTES: u64 = 4096;
/// Twice what a log takes to be cached without looking.
const LEAST_CACHED_BYTES: u64 = 32 << 20;
/// What a log keeps of its direct writes, unless `tailCacheBytes` asks for more.
const TAIL_BYTES: std::ops::RangeInclusive<u64> = 8 << 20..=32 << 20;

pub(crate) struct Context {
    pub shared: Arc<Shared>,
    /// By [`ShardId`].
    pub mailboxes: Box<[Mailbox]>,
    pub control: mpsc::UnboundedSender<Event>,
    pub node: mpsc::UnboundedSender<NodeEvent>,
    pub rocketmq: ringmq_rocketmq::Context,
    pub kafka: ringmq_kafka::Context,
    /// `maxConnections`, or fewer if the limit on open files demands it.
    pub max_connections: usize,
    /// How far behind the head of a log a message is still reckoned to be in memory.
    pub in_memory_bytes: u64,
    /// The memory that the broker may use, with the page cache.
    pub memory: u64,
    pub direct_writes: DirectWrites,
    /// The address that goes into records.
    pub store_host: std::net::SocketAddr,
    pub handshakes: Handshakes,
    /// Each log's writes, for the thread that notices a hung disk.
    pub writes: BTreeMap<LogId, Writes>,
}

impl Context {
    pub(crate) fn tell_control(&self, event: Event) {
        // The control plane outlives the data threads, unless the start has failed.
        let _ = self.control.send(event);
    }

    pub(crate) fn tell_node(&self, event: NodeEvent) {
        let _ = self.node.send(event);
    }

    fn message_logs(&self) -> u64 {
        self.shared.message_logs.len().max(1) as u64
    }

    pub(super) fn shard_config(&self, id: ShardId) -> ShardConfig<'_> {
        let (shared, replication) = (&self.shared, &self.shared.config.replication);
        let lag = replication.controller_mode.then_some(replication.max_lag);
        ShardConfig {
            id,
            shards: shared.threads.len(),
            settings: &shared.config,
            store_host: self.store_host,
            mode: shared.mode,
            link_timeouts: LinkTimeouts {
                lag,
                gap: replication.max_gap,
                silence: lag.map_or(replication.housekeeping, |lag| LEAST_SILENCE.max(2 * lag)),
                catch_up_rate: replication.catch_up_bytes_per_second / self.message_logs(),
            },
            is_copy: shared.is_copy,
            in_memory_bytes: self.in_memory_bytes,
            started: shared.started,
            catalog: Arc::clone(&shared.catalog),
            counters: Arc::clone(&shared.thread(id).counters),
        }
    }

    pub(super) fn log_tuning(&self, tuning: &Tuning) -> ringmq_store::Tuning {
        let share = |all: u64| (all / self.message_logs()).max(LEAST_CACHED_BYTES);
        let cached_bytes = tuning.page_cache_bytes.map(share);
        let recent_bytes = cached_bytes.unwrap_or(self.in_memory_bytes.max(LEAST_CACHED_BYTES));
        let (least, most) = TAIL_BYTES.into_inner();
        let tail_bytes = match tuning.tail_cache_bytes {
            Some(all) => (all / self.message_logs()).max(least),
            None => (self.memory / 64 / self.message_logs()).clamp(least, most),
        };
        ringmq_store::Tuning {
            flush_interval: Some(tuning.flush_interval),
            least_flush_bytes: tuning.flush_least_pages * PAGE_BYTES,
            thorough_interval: tuning.flush_thorough_interval,
            frame_bytes: tuning.group_commit_bytes,
            commit_wait: tuning.group_commit_wait,
            write_back_bytes: tuning.write_back_bytes,
            pre_zeroes_segments: tuning.warms_segments,
            cached_bytes,
            cold_after_bytes: tuning.drops_cold_pages.then_some(recent_bytes),
            direct_writes: self.direct_writes,
            tail_bytes,
            cacheable_bytes: recent_bytes,
        }
    }
}
