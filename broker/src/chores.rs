//! The threads that do the logs' blocking work: one for each lane.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use ringmq_reactor::File;
use ringmq_store::{Chore, DiskFile, Lane, LogId, OsDisk};

use crate::mail::Order;
use crate::shared::Shared;

/// A log has at most two chores in one lane at a time.
const QUEUE_LENGTH: usize = 2 * LogId::COUNT;
/// How often to see whether the readers of a deleted file have let go of it.
const READER_CHECK: Duration = Duration::from_millis(100);
/// `deleteCommitLogFilesInterval` is the pause after this much, RocketMQ's segment size.
const PACE_BYTES: f64 = (1u64 << 30) as f64;

type Job = (LogId, Chore<OsDisk>);

/// The threads end once every clone of this is dropped.
#[derive(Clone)]
pub(crate) struct Chores {
    lanes: Vec<(Lane, SyncSender<Job>)>,
}

impl Chores {
    pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        let start_lane = |lane: Lane| {
            let (sender, jobs) = mpsc::sync_channel(QUEUE_LENGTH);
            let shared = Arc::clone(shared);
            let thread = std::thread::Builder::new().name(format!("{lane:?}").to_lowercase());
            thread.spawn(move || run(&jobs, &shared)).map(|_| (lane, sender))
        };
        Ok(Self { lanes: Lane::ALL.into_iter().map(start_lane).collect::<io::Result<_>>()? })
    }

    pub(crate) fn submit(&self, log: LogId, chore: Chore<OsDisk>) {
        let lane = self.lanes.iter().find(|(lane, _)| *lane == chore.lane());
        let sent = lane.is_some_and(|(_, jobs)| jobs.try_send((log, chore)).is_ok());
        assert!(sent, "every lane has a thread, and room for each log's chores");
    }
}

fn run(jobs: &Receiver<Job>, shared: &Shared) {
    // The last close of a deleted file frees its blocks, which no data thread may wait for.
    let mut deleted: Vec<Arc<File>> = Vec::new();
    loop {
        let job = match deleted.is_empty() {
            true => jobs.recv().map_err(RecvTimeoutError::from),
            false => jobs.recv_timeout(READER_CHECK),
        };
        match job {
            Ok((log, chore)) => {
                let done = chore.run(|file| deleted.push(file));
                shared.threads[shared.owner(log)].mailbox.order(Order::ChoreDone { log, done });
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        for file in deleted.extract_if(.., |file| Arc::strong_count(file) == 1) {
            let share = file.size().unwrap_or(0) as f64 / PACE_BYTES;
            drop(file);
            std::thread::sleep(shared.config.delete_commit_log_files_interval.mul_f64(share));
        }
    }
}
