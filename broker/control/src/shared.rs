//! What every thread of one store session can see, and how it reaches the data threads.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};

use arc_swap::ArcSwap;
use ringmq_cluster::counters::{Counter, LiveHistogram};
use ringmq_cluster::replicas::{ReplicaReport, ReplicationMode};
use ringmq_cluster::stats::Histogram;
use ringmq_config::BrokerConfig;
use ringmq_engine::catalog::Catalog;
use ringmq_engine::quota::Quotas;
use ringmq_engine::{Counters, Done, Error, LogCommand, QueueRef, Reply, ShardCommand, ShardId};
use ringmq_reactor::File;
use ringmq_store::{AppendError, Hold, LogId, Now};
use tokio::sync::{oneshot, watch};

use crate::cluster_view::ClusterView;
use crate::security::Security;
use crate::thread::{DataThread, ThreadCommand};

pub struct Shared {
    /// The settings as they were at the start.
    pub config: BrokerConfig,
    /// The settings with the changes that need no restart.
    pub live: Arc<ArcSwap<BrokerConfig>>,
    pub started: Now,
    pub memory_budget: usize,
    pub catalog: Arc<ArcSwap<Catalog>>,
    pub cluster: Arc<ArcSwap<ClusterView>>,
    pub security: Arc<Security>,
    pub quotas: ArcSwap<Quotas>,
    /// By [`ShardId`].
    pub threads: Box<[DataThread]>,
    pub pending_deletes: PendingDeletes,
    /// Every log but the catalog's.
    pub message_logs: Vec<LogId>,
    /// The logs are copies of another replica's.
    pub is_copy: bool,
    /// The epoch in which every log writes, unless they are copies.
    pub epoch: u32,
    pub mode: ReplicationMode,
    pub report: watch::Receiver<ReplicaReport>,
    /// Why a master refuses messages for the sake of another replica's disk.
    pub replica_full: watch::Sender<Option<AppendError>>,
    /// Marks each time that the threads begin to wait for all open requests, to stop or hand over.
    pub draining: watch::Sender<()>,
}

/// By device, the bytes of files that are deleted but not yet closed. The disk still counts them,
/// and retention must not delete more messages for their sake.
#[derive(Default)]
pub struct PendingDeletes(Mutex<BTreeMap<u64, u64>>);

impl PendingDeletes {
    pub(crate) fn bytes(&self) -> MutexGuard<'_, BTreeMap<u64, u64>> {
        self.0.lock().expect("nothing panics while it is held")
    }
}

/// Runs `work` on a thread where it may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::stopping())
}

impl Shared {
    pub fn live(&self) -> Arc<BrokerConfig> {
        self.live.load_full()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    /// Whether the log may have to keep more or less than its storage class says.
    pub fn needs_archiver(&self, log: LogId) -> bool {
        self.config.archive.url.is_some() || self.catalog.load().has_own_retention(log)
    }

    /// Publishes a changed snapshot of the catalog. Only the main thread may call it.
    pub fn publish(&self, change: impl FnOnce(&mut Catalog)) {
        let mut next = Catalog::clone(&self.catalog());
        change(&mut next);
        self.catalog.store(Arc::new(next));
    }

    /// The sum of one counter over all shards.
    pub fn count(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        self.threads.iter().map(|thread| counter(&thread.counters).get()).sum()
    }

    pub fn histogram(&self, part: fn(&Counters) -> &LiveHistogram) -> Histogram {
        LiveHistogram::total(self.threads.iter().map(|thread| part(&thread.counters)))
    }

    pub fn connections(&self) -> usize {
        self.threads.iter().map(|thread| thread.connections.load(Ordering::Relaxed)).sum()
    }

    pub fn thread(&self, shard: ShardId) -> &DataThread {
        &self.threads[shard.index()]
    }

    pub fn owner(&self, log: LogId) -> &DataThread {
        self.thread(ShardId::owning(log, self.threads.len()))
    }

    /// Sends a command that has no reply.
    pub fn tell(&self, log: LogId, command: LogCommand<File>) {
        self.owner(log).send(ShardCommand::Log(log, command));
    }

    /// Sends the command at once. The future fails if there is no such log, or the broker stops.
    pub fn ask<T, C>(
        &self,
        log: LogId,
        command: C,
    ) -> impl Future<Output = Result<T, Error>> + use<T, C>
    where
        C: FnOnce(Reply<T>) -> LogCommand<File>,
    {
        let (reply, answer) = oneshot::channel();
        self.tell(log, command(reply));
        async { answer.await.map_err(|_| Error::stopping()) }
    }

    /// Sends the command at once. The future ends once what it writes is stored.
    pub fn write<C>(
        &self,
        log: LogId,
        command: C,
    ) -> impl Future<Output = Result<(), Error>> + use<C>
    where
        C: FnOnce(Done) -> LogCommand<File>,
    {
        let stored = self.ask(log, command);
        async { stored.await? }
    }

    /// Appends encoded records to a queue, or holds one for it, and ends once that is stored.
    pub async fn append(
        &self,
        queue: QueueRef,
        hold: Option<Hold>,
        records: Vec<u8>,
    ) -> Result<(), Error> {
        self.write(queue.log, |done| LogCommand::Append { queue: queue.id, hold, records, done })
            .await
    }

    /// Sends a command to every thread at once. The future gives the replies of those that run.
    pub fn ask_all<T, C, R>(&self, command: C) -> impl Future<Output = Vec<T>> + use<T, C, R>
    where
        C: Fn(Reply<T>) -> R,
        R: Into<ThreadCommand>,
    {
        let asked = Vec::from_iter(self.threads.iter().map(|thread| thread.ask(&command)));
        async {
            let mut answers = Vec::new();
            for answer in asked {
                answers.extend(answer.await);
            }
            answers
        }
    }

    /// Sends a command to every thread at once. The future ends once each has carried it out.
    pub fn tell_all<C, R>(&self, command: C) -> impl Future + use<C, R>
    where
        C: Fn() -> R,
        R: Into<ThreadCommand>,
    {
        self.threads.iter().for_each(|thread| thread.send(command()));
        self.ask_all(ThreadCommand::Ping)
    }
}
