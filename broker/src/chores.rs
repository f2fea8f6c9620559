//! The threads that do the logs' blocking work: one for each lane.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use ringmq_reactor::File;
use ringmq_store::{LogId, OsDisk, Task, TaskPool};

use crate::mail::Order;
use crate::shared::Shared;

/// A log has at most four chores in one lane at a time.
const QUEUE_LENGTH: usize = 4 * LogId::COUNT;
/// How often to see whether the readers of a deleted file have let go of it.
const READER_CHECK: Duration = Duration::from_millis(100);
/// `deleteCommitLogFilesInterval` is the pause after this much, RocketMQ's segment size.
const PACE_BYTES: f64 = (1u64 << 30) as f64;

type Job = (LogId, Task<OsDisk>);

/// By device, the bytes of files that are deleted but not yet closed. The disk still counts
/// them, and retention must not delete more messages for their sake.
#[derive(Default)]
pub(crate) struct Returning(Mutex<BTreeMap<u64, u64>>);

impl Returning {
    pub(crate) fn bytes(&self) -> MutexGuard<'_, BTreeMap<u64, u64>> {
        self.0.lock().expect("nothing panics while it is held")
    }
}

struct Deleted {
    file: Arc<File>,
    device: u64,
    bytes: u64,
}

/// The threads end once every clone of this is dropped.
#[derive(Clone)]
pub(crate) struct Chores {
    lanes: Vec<(TaskPool, SyncSender<Job>)>,
}

impl Chores {
    pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<(Self, Vec<JoinHandle<()>>)> {
        let start_lane = |lane: TaskPool| {
            let (sender, jobs) = mpsc::sync_channel(QUEUE_LENGTH);
            let shared = Arc::clone(shared);
            let thread = std::thread::Builder::new().name(lane.thread_name().into());
            thread.spawn(move || run(&jobs, &shared)).map(|handle| ((lane, sender), handle))
        };
        let (lanes, handles) =
            TaskPool::ALL.into_iter().map(start_lane).collect::<io::Result<_>>()?;
        Ok((Self { lanes }, handles))
    }

    pub(crate) fn submit(&self, log: LogId, chore: Task<OsDisk>) {
        let lane = self.lanes.iter().find(|(lane, _)| *lane == chore.pool());
        let sent = lane.is_some_and(|(_, jobs)| jobs.try_send((log, chore)).is_ok());
        assert!(sent, "every lane has a thread, and room for each log's chores");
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
            Ok((log, chore)) => {
                let done = chore.run(|file| {
                    let (device, bytes) =
                        file.as_std().metadata().map_or((0, 0), |m| (m.dev(), m.len()));
                    *shared.returning.bytes().entry(device).or_default() += bytes;
                    deleted.push(Deleted { file, device, bytes });
                });
                shared.threads[shared.owner(log)].mailbox.order(Order::TaskDone { log, done });
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let is_let_go = |deleted: &mut Deleted| Arc::strong_count(&deleted.file) == 1;
        for Deleted { file, device, bytes } in deleted.extract_if(.., is_let_go) {
            drop(file);
            let share = bytes as f64 / PACE_BYTES;
            std::thread::sleep(shared.config.delete_commit_log_files_interval.mul_f64(share));
            *shared.returning.bytes().entry(device).or_default() -= bytes;
        }
    }
}
