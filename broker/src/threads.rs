//! Starting and stopping the data threads.

use std::fs::File;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use ringmq_control::tasks::Tasks;
use ringmq_control::{DataThread, Shared, ThreadCommand};
use ringmq_engine::{Log, ShardId};
use ringmq_reactor::{Ring, cpu};
use ringmq_store::{AppendError, OsDisk};

use crate::events::NodeEvent;
use crate::resources::Resources;
use crate::worker::{Context, Tag, Worker};
use crate::{StartError, StopError, backend};

pub(crate) struct Threads {
    context: Arc<Context>,
    data_threads: Vec<JoinHandle<()>>,
    task_threads: Vec<JoinHandle<()>>,
}

/// Gives the calling thread a ring that keeps the store locked, and pins it if it `pins`.
fn prepare(
    shared: &Shared,
    thread: &DataThread,
    locks: &[File],
    pins: bool,
) -> Result<Ring<Tag>, StartError> {
    thread.tid.store(rustix::thread::gettid().as_raw_nonzero().get(), Ordering::Relaxed);
    if pins {
        cpu::pin(thread.cpu).map_err(StartError::system("pin a thread"))?;
    }
    let ring = backend::open(shared.config.io_backend, &thread.waker, shared.threads.len())?;
    ring.hold_open(locks)?;
    if pins {
        ring.pin_workers(thread.cpu);
    }
    thread.counters.on_epoll.add(ring.features().is_none().into());
    Ok(ring)
}

impl Threads {
    /// No thread serves until all have their rings.
    pub(crate) fn start(
        resources: &Resources,
        context: &Arc<Context>,
        logs: impl Iterator<Item = Log<OsDisk>>,
    ) -> Result<Self, StartError> {
        let listeners = resources.listeners.iter();
        let listeners = listeners.map(|(it, protocol)| it.try_clone().map(|it| (it, *protocol)));
        let mut listeners: Vec<_> =
            listeners.collect::<Result<_, _>>().map_err(StartError::system("share a port"))?;
        let (tasks, task_threads) =
            Tasks::start(&context.shared).map_err(StartError::system("start a thread"))?;
        let (count, pins) = (context.shared.threads.len(), !resources.plan.floats);
        let mut owned: Vec<Vec<_>> = (0..count).map(|_| Vec::new()).collect();
        logs.for_each(|log| owned[ShardId::owning(log.id(), count).index()].push(log));
        let (prepared, reports) = mpsc::channel();
        let (mut data_threads, mut signals) = (Vec::new(), Vec::new());
        for (id, logs) in ShardId::all(count).zip(owned) {
            let (context, locks) = (Arc::clone(context), Arc::clone(&resources.locks));
            let (prepared, listeners) = (prepared.clone(), std::mem::take(&mut listeners));
            let ((signal, go), tasks) = (mpsc::channel(), tasks.clone());
            let run = move || {
                let ring = prepare(&context.shared, context.shared.thread(id), &locks, pins);
                match ring.map(|ring| Worker::new(id, context, ring, (logs, tasks), listeners)) {
                    Ok(worker) if prepared.send(Ok(())).is_ok() && go.recv() == Ok(()) => {
                        worker.run()
                    }
                    other => drop(prepared.send(other.map(drop))),
                }
            };
            let thread = std::thread::Builder::new().name(format!("data-{}", id.index()));
            data_threads.push(thread.spawn(run).map_err(StartError::system("start a thread"))?);
            signals.push(signal);
        }
        reports.iter().take(count).collect::<Result<(), _>>()?;
        signals.iter().for_each(|signal| signal.send(()).expect("the thread is waiting"));
        Ok(Self { context: Arc::clone(context), data_threads, task_threads })
    }

    /// Requests hop between threads, so all must drain before any closes its logs.
    pub(crate) async fn stop(self, awaits_tasks: bool) -> Result<(), StopError> {
        let shared = &self.context.shared;
        shared.draining.send_replace(());
        shared.ask_all(ThreadCommand::Drain).await;
        let closed = shared.ask_all(ThreadCommand::Close).await;
        let has_died = closed.len() < shared.threads.len();
        let died = has_died.then(|| Err(AppendError::Failed("a data thread has died".into())));
        self.data_threads.into_iter().for_each(|handle| drop(handle.join()));
        if awaits_tasks {
            let join = || self.task_threads.into_iter().for_each(|handle| drop(handle.join()));
            let _ = tokio::task::spawn_blocking(join).await;
        }
        for thread in &shared.threads {
            while let Some(command) = thread.commands.pop() {
                if let ThreadCommand::Adopt(client) = command {
                    self.context.tell_node(NodeEvent::Client(*client));
                }
            }
        }
        closed.into_iter().chain(died).collect::<Result<(), _>>().map_err(StopError::Unsynced)
    }
}
