//! Threads for direct writes, and without io_uring for all reads, writes and syncs. They start as
//! needed.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::io::{ReadWriteFlags, pread, pwritev2, retry_on_intr};
use slab::Slab;

use crate::operation::{FileOp, MAX_DISK_WORKERS};
use crate::{Completion, Waker, Write};

const STACK_BYTES: usize = 128 << 10;

/// The ring's thread drops it, so a file is let go of at the same point as with io_uring.
struct Job {
    slot: usize,
    operation: FileOp,
    result: io::Result<usize>,
}

impl Job {
    fn wakes(&self) -> bool {
        matches!(self.operation, FileOp::Write(Write { wakes: true, .. }))
    }
}

/// The ring's users bound them: a log has one write and one sync at most.
#[derive(Default)]
struct Queues {
    waiting: VecDeque<Job>,
    finished: VecDeque<Job>,
    is_closed: bool,
}

struct Shared {
    queues: Mutex<Queues>,
    has_job: Condvar,
    has_written: Condvar,
    waker: Arc<Waker>,
}

pub(crate) struct DiskThreads<T> {
    tags: Slab<T>,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    unsubmitted: Vec<Job>,
    /// Submitted and not collected.
    in_flight: usize,
}

impl FileOp {
    fn perform(&mut self) -> io::Result<usize> {
        Ok(match self {
            Self::Read { file, offset, buffer, len } => {
                retry_on_intr(|| pread(file.as_std(), &mut buffer[..*len], *offset))?
            }
            Self::Write(Write { file, offset, bytes, durable, .. }) => {
                let flags = if *durable { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
                let bytes = [IoSlice::new(bytes)];
                retry_on_intr(|| pwritev2(file.as_std(), &bytes, *offset, flags))?
            }
            Self::Sync(file) => file.as_std().sync_data().map(|()| 0)?,
        })
    }
}

impl Shared {
    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().expect("nothing panics while it is held")
    }

    fn work(&self) {
        loop {
            let is_idle = |queues: &mut Queues| queues.waiting.is_empty() && !queues.is_closed;
            let queues = self.has_job.wait_while(self.queues(), is_idle);
            let Some(mut job) = queues.ok().and_then(|mut queues| queues.waiting.pop_front())
            else {
                return;
            };
            job.result = job.operation.perform();
            let wakes = job.wakes();
            self.queues().finished.push_back(job);
            if wakes {
                self.has_written.notify_one();
            }
            self.waker.wake();
        }
    }
}

impl<T> DiskThreads<T> {
    pub(crate) fn new(waker: Arc<Waker>) -> Self {
        let (queues, has_job, has_written) = Default::default();
        let shared = Arc::new(Shared { queues, has_job, has_written, waker });
        Self {
            tags: Slab::new(),
            shared,
            threads: Vec::new(),
            unsubmitted: Vec::new(),
            in_flight: 0,
        }
    }

    /// Makes sure of one thread. It must have succeeded before any operation is started.
    pub(crate) fn prepare(&mut self) -> io::Result<()> {
        if self.threads.is_empty() { self.add_thread() } else { Ok(()) }
    }

    fn add_thread(&mut self) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let thread = std::thread::Builder::new().name("disk".into()).stack_size(STACK_BYTES);
        self.threads.push(thread.spawn(move || shared.work())?);
        Ok(())
    }

    /// The operation begins at the next [`DiskThreads::submit`], so no thread cuts into a turn.
    pub(crate) fn start(&mut self, operation: FileOp, tag: T) {
        let slot = self.tags.insert(tag);
        self.unsubmitted.push(Job { slot, operation, result: Ok(0) });
    }

    pub(crate) fn submit(&mut self) {
        let count = self.unsubmitted.len();
        if count == 0 {
            return;
        }
        self.in_flight += count;
        // If no more can be started, jobs wait for those that there are.
        while self.threads.len() < self.in_flight.min(MAX_DISK_WORKERS as usize)
            && self.add_thread().is_ok()
        {}
        self.shared.queues().waiting.extend(self.unsubmitted.drain(..));
        (0..count).for_each(|_| self.shared.has_job.notify_one());
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.in_flight > 0
    }

    pub(crate) fn has_finished(&self) -> bool {
        self.in_flight > 0 && !self.shared.queues().finished.is_empty()
    }

    /// Sleeps for `time`, or until a write that wakes has ended.
    pub(crate) fn await_write(&self, time: Duration) {
        let has_none = |queues: &mut Queues| !queues.finished.iter().any(Job::wakes);
        drop(self.shared.has_written.wait_timeout_while(self.shared.queues(), time, has_none));
    }

    /// The next operation that has ended, with its tag.
    pub(crate) fn collect(&mut self) -> Option<(T, Completion)> {
        if self.in_flight == 0 {
            return None;
        }
        let Job { slot, operation, result } = self.shared.queues().finished.pop_front()?;
        self.in_flight -= 1;
        Some((self.tags.remove(slot), operation.complete(result)))
    }
}

impl<T> Drop for DiskThreads<T> {
    /// No write may land after the store has been opened again.
    fn drop(&mut self) {
        self.shared.queues().is_closed = true;
        self.shared.has_job.notify_all();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
