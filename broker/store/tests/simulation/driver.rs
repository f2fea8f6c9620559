//! One log's owner. It does the log's work late and in any order, and reports later still.

use std::io;
use std::time::Instant;

use fastrand::Rng;
use ringmq_store::{DiskFile, Flush, Log, Now, TaskDone, TaskPool, Work};

use crate::disk::{SimDisk, SimFile};
use crate::model::Model;

enum Outcome {
    Written {
        result: io::Result<usize>,
        inode: usize,
    },
    /// It covers the acknowledgements up to `serial`.
    Synced {
        result: io::Result<()>,
        serial: u64,
    },
    Task(TaskDone<SimFile>),
}

enum Stage {
    Asked(Work<SimDisk>),
    Done(Outcome),
}

struct Job {
    pool: Option<TaskPool>,
    stage: Stage,
}

pub struct Driver {
    pub log: Log<SimDisk, u64>,
    pub model: Model,
    pub flush: Flush,
    disk: SimDisk,
    jobs: Vec<Job>,
    /// The last acknowledgement of each file written, in order.
    acknowledged: Vec<(usize, u64)>,
    /// A write or a sync has failed, and not for lack of space.
    broken: bool,
    /// What the log said after it was last polled.
    pub deadline: Option<Instant>,
}

impl Driver {
    pub fn new(log: Log<SimDisk, u64>, model: Model, flush: Flush, disk: SimDisk) -> Self {
        let (jobs, acknowledged) = (Vec::new(), Vec::new());
        Self { log, model, flush, disk, jobs, acknowledged, broken: false, deadline: None }
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    fn settle(&mut self) {
        self.log.complete(|waiter, outcome| {
            assert!(!(self.broken && outcome.is_ok()), "acknowledged after a failed write or sync");
            self.model.answered(waiter, outcome);
        });
        if self.flush == Flush::Sync {
            self.model.durable = self.model.serial;
        }
    }

    pub fn poll(&mut self, now: Now) {
        self.settle();
        while let Some(work) = self.log.poll(now) {
            let pool = if let Work::Task(task) = &work { Some(task.pool()) } else { None };
            match &work {
                Work::Write { .. } => {
                    self.model.frame_sealed(self.log.frame_being_written().unwrap())
                }
                _ if pool == Some(TaskPool::Fetch) => self.model.held.batch_chosen(now.unix_millis),
                _ => {}
            }
            self.jobs.push(Job { pool, stage: Stage::Asked(work) });
        }
        self.settle();
        self.deadline = self.log.deadline(now);
    }

    /// Moves one job a stage on, unless it is in the `stalled` pool.
    pub fn step(&mut self, rng: &mut Rng, now: Now, stalled: Option<TaskPool>) {
        let is_ready = |&at: &usize| {
            let pool = self.jobs[at].pool;
            pool.is_none() || pool != stalled && self.jobs[..at].iter().all(|job| job.pool != pool)
        };
        let ready: Vec<usize> = (0..self.jobs.len()).filter(is_ready).collect();
        let Some(at) = rng.choice(ready) else {
            return;
        };
        let Job { pool, stage } = self.jobs.remove(at);
        match stage {
            Stage::Asked(work) => {
                let stage = Stage::Done(self.perform(work, rng));
                self.jobs.insert(at, Job { pool, stage });
            }
            Stage::Done(outcome) => {
                self.report(outcome, now);
                self.poll(now);
            }
        }
    }

    fn perform(&self, work: Work<SimDisk>, rng: &mut Rng) -> Outcome {
        match work {
            Work::Write { file, offset, bytes, durable, direct } => {
                let places = [offset as usize, bytes.len(), bytes.as_ptr().addr()];
                assert!(!direct || places.iter().all(|it| it % 4096 == 0), "unaligned: {places:?}");
                let len = if rng.u8(..8) == 0 { rng.usize(1..=bytes.len()) } else { bytes.len() };
                let written = file.write(&bytes[..len], offset);
                let result = written.and_then(|()| if durable { file.sync() } else { Ok(()) });
                Outcome::Written { result: result.map(|()| len), inode: file.inode }
            }
            Work::Sync(file) => {
                let last = self.acknowledged.iter().find(|(inode, _)| *inode == file.inode);
                Outcome::Synced { result: file.sync(), serial: last.map_or(0, |last| last.1) }
            }
            Work::Task(task) => Outcome::Task(task.run(drop)),
        }
    }

    fn report(&mut self, outcome: Outcome, now: Now) {
        assert!(!self.disk.machine().stopped, "a stopped process learns nothing");
        match outcome {
            Outcome::Written { result, inode } => {
                let is_fatal = |error: &io::Error| error.kind() != io::ErrorKind::StorageFull;
                self.broken |= result.as_ref().is_err_and(is_fatal);
                self.log.written(result, now);
                if !self.log.is_writing() && !self.broken {
                    self.model.frame_written();
                }
                self.settle();
                self.acknowledged.retain(|(other, _)| *other != inode);
                self.acknowledged.push((inode, self.model.serial));
            }
            Outcome::Synced { result, serial } => {
                self.broken |= result.is_err();
                if result.is_ok() {
                    self.model.durable = self.model.durable.max(serial);
                }
                self.log.synced(result, now);
            }
            Outcome::Task(done) => self.log.task_done(done, now),
        }
        assert_eq!(self.log.failure().is_some(), self.broken, "whether the log has stopped");
    }
}
