//! What every thread of one term can see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use ringmq_cluster::replicas::{ReplicaReport, ReplicationMode};
use ringmq_cluster::stats;
use ringmq_config::BrokerConfig;
use ringmq_remoting::send::SendContext;
use ringmq_store::{AppendError, Hold, LogId, Now, OsDisk};
use tokio::sync::{mpsc, oneshot, watch};

use crate::catalog::{Catalog, Place};
use crate::chores::Returning;
use crate::control::Event;
use crate::counters::{Counter, Counters, Histogram, Histograms};
use crate::disk_watch::Writes;
use crate::mail::{Mailbox, Order, Waiter};
use crate::node::Notice;
use crate::quota::Quotas;
use crate::warden::Warden;
use crate::worker::Worker;

pub(crate) type Log = ringmq_store::Log<OsDisk, Waiter>;

/// Appends records to a queue, or holds one for it.
pub(crate) fn store(
    log: &mut Log,
    place: Place,
    hold: Option<Hold>,
    records: &[u8],
    waiter: Waiter,
) {
    let copy = |out: &mut Vec<u8>| out.extend_from_slice(records);
    match hold {
        Some(hold) => log.hold(place.queue, hold, records.len(), waiter, copy),
        None => log.append(place.queue, records.len(), waiter, copy),
    }
}

pub(crate) struct Shared {
    /// As it was at the start.
    pub config: BrokerConfig,
    /// The same, with the changes that need no restart.
    pub live: Arc<ArcSwap<BrokerConfig>>,
    pub started: Now,
    pub pins_threads: bool,
    pub memory_budget: usize,
    pub send_context: SendContext,
    pub catalog: Arc<ArcSwap<Catalog>>,
    pub warden: Arc<Warden>,
    pub quotas: ArcSwap<Quotas>,
    pub threads: Box<[Thread]>,
    /// Bounded by the data threads, which charge each request to a budget.
    pub control: mpsc::UnboundedSender<Event>,
    pub node: mpsc::UnboundedSender<Notice>,
    /// `maxConnections`, or fewer if the limit on open files demands it.
    pub max_connections: usize,
    pub returning: Returning,
    /// How far behind the head of a log a message is still reckoned to be in memory.
    pub in_memory_bytes: u64,
    pub message_logs: usize,
    /// Its logs are copies of another replica's.
    pub is_copy: bool,
    pub mode: ReplicationMode,
    pub report: watch::Receiver<ReplicaReport>,
    /// Why a master refuses messages for the sake of another replica's disk.
    pub replica_full: watch::Sender<Option<AppendError>>,
    /// Of each log, for the thread that notices a hung disk.
    pub writes: BTreeMap<LogId, Writes>,
}

/// One data thread, as the others see it.
pub(crate) struct Thread {
    pub cpu: usize,
    /// The kernel's.
    pub id: AtomicI32,
    pub mailbox: Mailbox,
    pub counters: CachePadded<Counters>,
    pub connections: AtomicUsize,
}

impl Shared {
    /// The thread that writes a log. Logs are not tied to a number of threads.
    pub(crate) fn owner(&self, log: LogId) -> usize {
        log.index() % self.threads.len()
    }

    /// A clock that all threads share. It wraps.
    pub(crate) fn micros(&self, now: Now) -> u32 {
        (now.instant - self.started.instant).as_micros() as u32
    }

    /// The same, finer and without an end.
    pub(crate) fn nanos(&self, now: Now) -> u64 {
        (now.instant - self.started.instant).as_nanos() as u64
    }

    /// The sum of one counter over all threads.
    pub(crate) fn count(&self, counter: impl Fn(&Counters) -> &Counter) -> u64 {
        self.threads.iter().map(|thread| counter(&thread.counters).get()).sum()
    }

    pub(crate) fn histogram(&self, part: fn(&Histograms) -> &Histogram) -> stats::Histogram {
        Histogram::total(self.threads.iter().map(|thread| part(&thread.counters.histograms)))
    }

    pub(crate) fn connections(&self) -> usize {
        self.threads.iter().map(|thread| thread.connections.load(Ordering::Relaxed)).sum()
    }

    pub(crate) fn tell_control(&self, event: Event) {
        // The control plane outlives the data threads, unless the start has failed.
        let _ = self.control.send(event);
    }

    pub(crate) fn tell_node(&self, notice: Notice) {
        let _ = self.node.send(notice);
    }

    /// Runs `action` on the log's own thread. It must not block. The result is an
    /// error if there is no such log, or the broker is stopping.
    pub(crate) fn with_log<T: Send + 'static>(
        &self,
        log: LogId,
        action: impl FnOnce(&mut Log, Now) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        self.ask_thread(self.owner(log), move |worker| worker.with_log(log, action))
    }

    /// The same, with all of that thread's state.
    pub(crate) fn with_worker<T: Send + 'static>(
        &self,
        log: LogId,
        action: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        self.on_thread(self.owner(log), action)
    }

    pub(crate) fn on_thread<T: Send + 'static>(
        &self,
        thread: usize,
        action: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        self.ask_thread(thread, move |worker| Some(action(worker)))
    }

    fn ask_thread<T: Send + 'static>(
        &self,
        thread: usize,
        action: impl FnOnce(&mut Worker) -> Option<T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        let run = move |worker: &mut Worker| drop(action(worker).map(|result| sender.send(result)));
        self.threads[thread].mailbox.order(Order::Run(Box::new(run)));
        receiver
    }
}
