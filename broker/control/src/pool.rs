//! Threads that run each log's jobs in order, and different logs' jobs side by side.
//!
//! A pool has one thread until jobs wait that another could run. The pool's own threads start
//! the others, since one that a data thread started would be pinned to that thread's core.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{Builder, JoinHandle, Scope};
use std::time::Duration;

use ringmq_store::{LogId, MAX_DOWNLOADS};

/// A log has no more jobs in one pool at a time than it may have downloads.
pub(crate) const MAX_JOBS: usize = MAX_DOWNLOADS * LogId::COUNT;
/// Any thread but the pool's first ends after so long without a job.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

/// Dropping it ends the threads, once they have run every job.
pub(crate) struct Pool<J>(Arc<Inner<J>>);

struct Inner<J> {
    name: &'static str,
    max_threads: usize,
    state: Mutex<State<J>>,
    has_job: Condvar,
}

struct State<J> {
    jobs: VecDeque<(LogId, J)>,
    /// The logs that have a job running.
    busy: Vec<LogId>,
    threads: usize,
    is_closed: bool,
    /// Otherwise a log's jobs run side by side too.
    is_ordered: bool,
}

impl<J> State<J> {
    fn first_ready(&self) -> Option<usize> {
        self.jobs.iter().position(|(log, _)| !(self.is_ordered && self.busy.contains(log)))
    }
}

impl<J: Send + 'static> Pool<J> {
    /// The handle is that of a thread which outlasts all others of the pool.
    pub(crate) fn start(
        name: &'static str,
        (max_threads, is_ordered): (usize, bool),
        run: impl Fn(LogId, J) + Send + Sync + 'static,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let state = State {
            jobs: VecDeque::new(),
            busy: Vec::new(),
            threads: 1,
            is_closed: false,
            is_ordered,
        };
        let (state, has_job) = (Mutex::new(state), Condvar::new());
        let inner = Arc::new(Inner { name, max_threads, state, has_job });
        let pool = Self(Arc::clone(&inner));
        let work = move || std::thread::scope(|scope| inner.work(scope, &run, true));
        Ok((pool, Builder::new().name(name.into()).spawn(work)?))
    }

    pub(crate) fn submit(&self, log: LogId, job: J) {
        let mut state = self.0.lock();
        assert!(state.jobs.len() < MAX_JOBS, "a pool has room for each log's jobs");
        state.jobs.push_back((log, job));
        drop(state);
        self.0.has_job.notify_one();
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.has_job.notify_all();
    }
}

impl<J> Inner<J> {
    fn lock(&self) -> MutexGuard<'_, State<J>> {
        self.state.lock().expect("no job runs under the lock")
    }
}

impl<J: Send> Inner<J> {
    fn work<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        run: &'a (impl Fn(LogId, J) + Sync),
        is_first: bool,
    ) {
        let (mut state, mut has_idled) = (self.lock(), false);
        loop {
            let Some((log, job)) = state.first_ready().and_then(|at| state.jobs.remove(at)) else {
                // Any job that is left is for a busy log, whose thread comes back for it.
                if state.is_closed || has_idled {
                    state.threads -= 1;
                    return;
                }
                (state, has_idled) = self.wait(state, is_first);
                continue;
            };
            state.busy.push(log);
            let has_more = state.first_ready().is_some();
            let all_are_busy = state.busy.len() == state.threads;
            // A job that waits for the network must not keep a later one from starting.
            let grows =
                (has_more || !state.is_ordered) && all_are_busy && state.threads < self.max_threads;
            state.threads += usize::from(grows);
            drop(state);
            if grows {
                let thread = Builder::new().name(self.name.into());
                if let Err(cause) = thread.spawn_scoped(scope, || self.work(scope, run, false)) {
                    tracing::warn!("cannot start another `{}` thread: {cause}", self.name);
                    self.lock().threads -= 1;
                }
            } else if has_more {
                self.has_job.notify_one();
            }
            run(log, job);
            (state, has_idled) = (self.lock(), false);
            let own = state.busy.iter().position(|&busy| busy == log);
            state.busy.swap_remove(own.expect("its job was running"));
        }
    }

    /// Also returns whether the thread has been idle for too long.
    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State<J>>,
        is_first: bool,
    ) -> (MutexGuard<'a, State<J>>, bool) {
        if is_first {
            return (self.has_job.wait(state).expect("no job runs under the lock"), false);
        }
        let waited = self.has_job.wait_timeout(state, IDLE_LIMIT);
        waited.map(|(state, it)| (state, it.timed_out())).expect("no job runs under the lock")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Barrier, mpsc};

    use super::*;

    type Job = Box<dyn FnOnce() + Send>;

    /// Runs jobs that all wait behind a first one. Returns how many threads ran any.
    fn run_all(max_threads: usize, jobs: impl Iterator<Item = (u16, Job)>) -> usize {
        let (ran, threads) = mpsc::channel();
        let run = move |_, job: Job| {
            job();
            ran.send(std::thread::current().id()).unwrap();
        };
        let (pool, handle) = Pool::start("test", (max_threads, true), run).unwrap();
        let gate = Arc::new(Barrier::new(2));
        let inside = Arc::clone(&gate);
        pool.submit(LogId(0), Box::new(move || _ = [inside.wait(), inside.wait()]));
        gate.wait();
        jobs.for_each(|(log, job)| pool.submit(LogId(log), job));
        gate.wait();
        drop(pool);
        handle.join().unwrap();
        threads.iter().collect::<HashSet<_>>().len()
    }

    #[test]
    fn as_many_logs_run_at_once_as_the_pool_may_have_threads() {
        let all_running = Arc::new(Barrier::new(8));
        let jobs = (0..32).map(|log| {
            let all_running = Arc::clone(&all_running);
            (log, Box::new(move || _ = all_running.wait()) as Job)
        });
        assert_eq!(run_all(8, jobs), 8);
    }

    #[test]
    fn each_logs_jobs_run_in_order_and_one_log_needs_one_thread() {
        for logs in [1, 5] {
            let done = Arc::new(Mutex::new(vec![Vec::new(); logs]));
            let jobs = (0..200 * logs).map(|n| {
                let done = Arc::clone(&done);
                let job = move || {
                    std::thread::yield_now();
                    done.lock().unwrap()[n % logs].push(n / logs);
                };
                ((n % logs) as u16, Box::new(job) as Job)
            });
            assert!(run_all(8, jobs) <= logs);
            assert_eq!(*done.lock().unwrap(), vec![Vec::from_iter(0..200); logs]);
        }
    }
}
