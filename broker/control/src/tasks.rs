//! The threads that do the logs' blocking work.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use ringmq_engine::LogCommand;
use ringmq_reactor::File;
use ringmq_store::{LogId, MAX_DOWNLOADS, OsDisk, Task, TaskPool};

use crate::pool::{MAX_JOBS, Pool};
use crate::shared::Shared;

/// How often to see whether the readers of a deleted file have let go of it.
const READER_CHECK: Duration = Duration::from_millis(100);
/// `deleteCommitLogFilesInterval` is the pause after this much, RocketMQ's segment size.
const PACE_BYTES: f64 = (1u64 << 30) as f64;
/// The downloads of so many logs run at once, which keeps them within the rates that S3 allows.
const MAX_DOWNLOADING_LOGS: usize = 4;

type Job = (LogId, Task<OsDisk>);

struct Deleted {
    file: Arc<File>,
    device: u64,
    bytes: u64,
}

/// The threads end once every clone of this is dropped.
#[derive(Clone)]
pub struct Tasks {
    pools: Arc<[(TaskPool, Pool<Task<OsDisk>>)]>,
    /// Deletion has a thread of its own kind, which paces itself between tasks.
    deletes: SyncSender<Job>,
}

impl Tasks {
    pub fn start(shared: &Arc<Shared>) -> io::Result<(Self, Vec<JoinHandle<()>>)> {
        let start_pool = |pool: TaskPool| {
            let threads = match pool {
                TaskPool::Download => {
                    (MAX_DOWNLOADS * shared.threads.len().min(MAX_DOWNLOADING_LOGS), false)
                }
                _ => (if pool.scales() { shared.threads.len() } else { 1 }, true),
            };
            let shared = Arc::clone(shared);
            let run = move |log, task: Task<OsDisk>| {
                shared.tell(log, LogCommand::TaskDone(task.run(drop)));
            };
            Pool::start(pool.thread_name(), threads, run).map(|(it, handle)| ((pool, it), handle))
        };
        let others = TaskPool::ALL.into_iter().filter(|&pool| pool != TaskPool::Delete);
        let (pools, mut handles): (Vec<_>, Vec<_>) =
            others.map(start_pool).collect::<io::Result<_>>()?;
        let ((deletes, jobs), shared) = (mpsc::sync_channel(MAX_JOBS), Arc::clone(shared));
        let thread = std::thread::Builder::new().name(TaskPool::Delete.thread_name().into());
        handles.push(thread.spawn(move || run_deletes(&jobs, &shared))?);
        Ok((Self { pools: pools.into(), deletes }, handles))
    }

    pub fn submit(&self, log: LogId, task: Task<OsDisk>) {
        match self.pools.iter().find(|(pool, _)| *pool == task.pool()) {
            Some((_, pool)) => pool.submit(log, task),
            None => {
                let sent = self.deletes.try_send((log, task));
                assert!(sent.is_ok(), "deletion has a thread, and room for each log's tasks");
            }
        }
    }
}

fn run_deletes(jobs: &Receiver<Job>, shared: &Shared) {
    // The last close of a deleted file frees its blocks, which no data thread may wait for.
    let mut deleted: Vec<Deleted> = Vec::new();
    loop {
        let job = match deleted.is_empty() {
            true => jobs.recv().map_err(RecvTimeoutError::from),
            false => jobs.recv_timeout(READER_CHECK),
        };
        match job {
            Ok((log, task)) => {
                let done = task.run(|file| {
                    let (device, bytes) =
                        file.as_std().metadata().map_or((0, 0), |m| (m.dev(), m.len()));
                    *shared.pending_deletes.bytes().entry(device).or_default() += bytes;
                    deleted.push(Deleted { file, device, bytes });
                });
                shared.tell(log, LogCommand::TaskDone(done));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let is_released = |deleted: &mut Deleted| Arc::strong_count(&deleted.file) == 1;
        for Deleted { file, device, bytes } in deleted.extract_if(.., is_released) {
            drop(file);
            let share = bytes as f64 / PACE_BYTES;
            std::thread::sleep(shared.config.delete_commit_log_files_interval.mul_f64(share));
            *shared.pending_deletes.bytes().entry(device).or_default() -= bytes;
        }
    }
}
