//! Starting and stopping the data threads.

use std::fs::File;
use std::net::TcpListener;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use ringmq_reactor::{Ring, cpu};
use ringmq_store::AppendError;
use tokio::sync::oneshot;

use crate::chores::Chores;
use crate::mail::{Mailbox, Order};
use crate::node::Notice;
use crate::shared::{Log, Shared, Thread};
use crate::worker::{Tag, Worker};
use crate::{StartError, StopError, backend};

pub(crate) fn describe(cpus: &[usize]) -> Result<Box<[Thread]>, StartError> {
    let describe = |&cpu| {
        let mailbox = Mailbox::new(cpus.len()).map_err(StartError::system("create an eventfd"))?;
        Ok(Thread {
            cpu,
            id: 0.into(),
            mailbox,
            counters: Default::default(),
            connections: 0.into(),
        })
    };
    cpus.iter().map(describe).collect()
}

pub(crate) struct Threads {
    shared: Arc<Shared>,
    handles: Vec<JoinHandle<()>>,
    chore_threads: Vec<JoinHandle<()>>,
}

/// Pins the calling thread, and gives it a ring that keeps the store locked.
fn prepare(shared: &Shared, thread: &Thread, locks: &[File]) -> Result<Ring<Tag>, StartError> {
    thread.id.store(rustix::thread::gettid().as_raw_nonzero().get(), Ordering::Relaxed);
    if shared.pins_threads {
        cpu::pin(thread.cpu).map_err(StartError::system("pin a thread"))?;
    }
    let ring =
        backend::open(shared.config.io_backend, &thread.mailbox.waker, shared.threads.len())?;
    ring.hold_open(locks)?;
    if shared.pins_threads {
        ring.pin_workers(thread.cpu);
    }
    thread.counters.on_epoll.add(ring.features().is_none().into());
    Ok(ring)
}

impl Threads {
    /// No thread serves until all have their rings.
    pub(crate) fn start(
        shared: &Arc<Shared>,
        logs: impl Iterator<Item = Log>,
        mut listeners: Vec<TcpListener>,
        locks: Arc<[File]>,
    ) -> Result<Self, StartError> {
        let (chores, chore_threads) =
            Chores::start(shared).map_err(StartError::system("start a thread"))?;
        let mut owned: Vec<Vec<Log>> = shared.threads.iter().map(|_| Vec::new()).collect();
        logs.for_each(|log| owned[shared.owner(log.id())].push(log));
        let (prepared, reports) = mpsc::channel();
        let (mut handles, mut signals) = (Vec::new(), Vec::new());
        for (index, logs) in owned.into_iter().enumerate() {
            let (shared, locks, chores) = (Arc::clone(shared), Arc::clone(&locks), chores.clone());
            let (prepared, listeners) = (prepared.clone(), std::mem::take(&mut listeners));
            let (signal, go) = mpsc::channel();
            let run = move || {
                let ring = prepare(&shared, &shared.threads[index], &locks);
                match ring.map(|ring| Worker::new(index, shared, ring, logs, chores, listeners)) {
                    Ok(worker) if prepared.send(Ok(())).is_ok() && go.recv() == Ok(()) => {
                        worker.run()
                    }
                    other => drop(prepared.send(other.map(drop))),
                }
            };
            let thread = std::thread::Builder::new().name(format!("data-{index}"));
            handles.push(thread.spawn(run).map_err(StartError::system("start a thread"))?);
            signals.push(signal);
        }
        reports.iter().take(handles.len()).collect::<Result<(), _>>()?;
        signals.iter().for_each(|signal| signal.send(()).expect("the thread is waiting"));
        Ok(Self { shared: Arc::clone(shared), handles, chore_threads })
    }

    /// Requests hop between threads, so all must drain before any closes its logs.
    pub(crate) async fn stop(self, awaits_chores: bool) -> Result<(), StopError> {
        for drained in self.order_all(Order::Drain) {
            let _ = drained.await;
        }
        let mut outcome = Ok(());
        for closed in self.order_all(Order::Close) {
            let died = || Err(AppendError::Failed("a data thread has died".into()));
            outcome = outcome.and(closed.await.unwrap_or_else(|_| died()));
        }
        self.handles.into_iter().for_each(|handle| drop(handle.join()));
        if awaits_chores {
            let join = || self.chore_threads.into_iter().for_each(|handle| drop(handle.join()));
            let _ = tokio::task::spawn_blocking(join).await;
        }
        for thread in &self.shared.threads {
            while let Some(order) = thread.mailbox.orders.pop() {
                if let Order::Adopt(client) = order {
                    self.shared.tell_node(Notice::Client(*client));
                }
            }
        }
        outcome.map_err(StopError::Unsynced)
    }

    fn order_all<T>(
        &self,
        order: impl Fn(oneshot::Sender<T>) -> Order,
    ) -> Vec<oneshot::Receiver<T>> {
        let ask = |thread: &Thread| {
            let (sender, receiver) = oneshot::channel();
            thread.mailbox.order(order(sender));
            receiver
        };
        self.shared.threads.iter().map(ask).collect()
    }
}
