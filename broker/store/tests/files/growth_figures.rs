//! Measures what a large state costs a send, a checkpoint and a trim, at one and ten times a size.
//!
//! `cargo test -p ringmq-store --test files figures -- --ignored --nocapture --test-threads 1`

use std::fs;
use std::time::{Duration, Instant};

use ringmq_store::{DiskFile, Flush, GroupId, Now, QueueId, QueueOffset, Work};

use crate::common::encode;
use crate::site::{Site, TestLog};

const SENDS: u32 = 2_500_000;
const SENDS_IN_FRAME: u32 = 500;

/// Where a log's time went. Writes and syncs of segments are left out.
#[derive(Default)]
struct Times {
    data_thread: Duration,
    longest_step: Duration,
    tasks: Duration,
}

impl Times {
    fn step<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = step();
        self.data_thread += start.elapsed();
        self.longest_step = self.longest_step.max(start.elapsed());
        result
    }

    fn run(&mut self, log: &mut TestLog) {
        let now = Now::read();
        loop {
            self.step(|| log.complete(|(), outcome| assert!(outcome.is_ok())));
            match self.step(|| log.poll(now)) {
                Some(Work::Write { file, offset, bytes, .. }) => {
                    let result = file.write(&bytes, offset).map(|()| bytes.len());
                    self.step(|| log.written(result, now));
                }
                Some(Work::Sync(_)) => log.synced(Ok(()), now),
                Some(Work::Task(task)) => {
                    let (start, mut deleted) = (Instant::now(), Vec::new());
                    let done = task.run(|file| deleted.push(file));
                    self.tasks += start.elapsed();
                    self.step(|| log.task_done(done, now));
                }
                None => return,
            }
        }
    }

    fn send(&mut self, log: &mut TestLog, queues: impl Iterator<Item = u32>) {
        let bytes = encode(QueueId(0), b"body", &[]);
        self.step(|| {
            queues.for_each(|id| log.append(QueueId(id), bytes.len(), (), |it| it.extend(&bytes)))
        });
        self.run(log);
    }
}

fn roll(log: &mut TestLog) {
    log.roll(log.summary().last().unwrap().end);
    Times::default().run(log);
}

/// `grow` adds the thousand items from the given one on. The sends go to `queues` queues.
fn measure(name: &str, size: u32, queues: u32, grow: impl Fn(&mut TestLog, u32)) {
    let mut site = Site::new();
    (site.options.largest_segment, site.options.classes[0].flush) =
        (1 << 30, Flush::Async(Duration::from_secs(3600)));
    let log = &mut site.open().unwrap().logs[0].log;
    (0..size).step_by(1000).for_each(|first| grow(log, first));
    while log.summary().last().is_none_or(|last| last.bytes < 1 << 29) {
        Times::default().send(log, (0..SENDS_IN_FRAME).map(|n| n % queues));
    }
    let index_bytes = || site.indexes().iter().map(|it| fs::metadata(it).unwrap().len()).sum();
    let (mut times, before): (_, u64) = (Times::default(), index_bytes());
    for first in (0..SENDS).step_by(SENDS_IN_FRAME as usize) {
        times.send(log, (first..first + SENDS_IN_FRAME).map(|n| n % queues));
    }
    println!(
        "{size} {name}: a send takes {:?} on the data thread, {:?} in tasks and {} index bytes; \
         longest step {:.1?}",
        times.data_thread / SENDS,
        times.tasks / SENDS,
        (index_bytes() - before) / u64::from(SENDS),
        times.longest_step,
    );
    roll(log);
    for trim in ["first", "next"] {
        let (mut times, end) = (Times::default(), log.end());
        log.trim(log.summary()[0].end);
        times.run(log);
        let (bytes, longest) = (log.end() - end, times.longest_step);
        println!("    the {trim} trim appends {bytes} bytes; longest step {longest:.1?}");
    }
}

#[test]
#[ignore = "it measures"]
fn deleted_queues() {
    for size in [390_000, 3_900_000] {
        measure("deleted queues", size, 16, |log, first| {
            let queues = first + 16..first + 1016;
            Times::default().send(log, queues.clone());
            queues.for_each(|id| log.drop_queue(QueueId(id)));
            Times::default().run(log);
        });
    }
}

#[test]
#[ignore = "it measures"]
fn committed_offsets() {
    for size in [400_000, 4_000_000] {
        measure("committed offsets", size, 16, |log, first| {
            for n in first..first + 1000 {
                let (queue, group) = (QueueId(16 + n / 100), GroupId(n % 100));
                log.commit_offset(queue, group, QueueOffset(0), Now::read());
            }
            log.flush_offsets(Now::read());
            Times::default().run(log);
        });
    }
}

#[test]
#[ignore = "it measures"]
fn busy_queues() {
    for size in [16, 10_000, 100_000] {
        measure("busy queues", size, size, |_, _| {});
    }
}
