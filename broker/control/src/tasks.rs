//! The threads that do the logs' blocking work: one for each pool.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use ringmq_engine::LogCommand;
use ringmq_reactor::File;
use ringmq_store::{LogId, OsDisk, Task, TaskPool};

use crate::shared::Shared;

/// A log has at most four tasks in one pool at a time.
const QUEUE_LENGTH: usize = 4 * LogId::COUNT;
/// How often to see whether the readers of a deleted file have let go of it.
const READER_CHECK: Duration = Duration::from_millis(100);
/// `deleteCommitLogFilesInterval` is the pause after this much, RocketMQ's segment size.
const PACE_BYTES: f64 = (1u64 << 30) as f64;

type Job = (LogId, Task<OsDisk>);

struct Deleted {
    file: Arc<File>,
    device: u64,
    bytes: u64,
}

/// The threads end once every clone of this is dropped.
#[derive(Clone)]
pub struct Tasks {
    pools: Vec<(TaskPool, SyncSender<Job>)>,
}

impl Tasks {
    pub fn start(shared: &Arc<Shared>) -> io::Result<(Self, Vec<JoinHandle<()>>)> {
        let start_pool = |pool: TaskPool| {
            let (sender, jobs) = mpsc::sync_channel(QUEUE_LENGTH);
            let shared = Arc::clone(shared);
            let thread = std::thread::Builder::new().name(pool.thread_name().into());
            thread.spawn(move || run(&jobs, &shared)).map(|handle| ((pool, sender), handle))
        };
        let (pools, handles) =
            TaskPool::ALL.into_iter().map(start_pool).collect::<io::Result<_>>()?;
        Ok((Self { pools }, handles))
    }

    pub fn submit(&self, log: LogId, task: Task<OsDisk>) {
        let pool = self.pools.iter().find(|(pool, _)| *pool == task.pool());
        let sent = pool.is_some_and(|(_, jobs)| jobs.try_send((log, task)).is_ok());
        assert!(sent, "every pool has a thread, and room for each log's tasks");
    }
}

fn run(jobs: &Receiver<Job>, shared: &Shared) {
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
