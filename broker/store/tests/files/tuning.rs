//! The settings that put off a write or a sync, on a clock that the test moves.

use std::time::Duration;

use ringmq_store::{Flush, Now, Stored, Tuning, Work};

use crate::common::{encode, parse};
use crate::site::{QUEUES, Site, TestLog, assert_holds, close, fill};

struct Timed {
    log: TestLog,
    start: Now,
    _site: Site,
}

impl Timed {
    fn new(tuning: Tuning) -> Self {
        let mut site = Site::new();
        site.options.largest_segment = 16 << 20;
        site.options.classes[0].flush = Flush::Async(Duration::from_millis(500));
        let (mut log, start) = (site.open().unwrap().logs.remove(0).log, Now::read());
        log.set_tuning(tuning, start.instant);
        Self { log, start, _site: site }
    }

    fn at(&self, millis: u64) -> Now {
        Now { instant: self.start.instant + Duration::from_millis(millis), ..self.start }
    }

    /// Appends so many KiB, and returns how many appends have been answered by then.
    fn run(&mut self, millis: u64, kibs: usize) -> usize {
        let (bytes, mut answered) = (encode(QUEUES[0], &[1; 1024], &[]), 0);
        for _ in 0..kibs {
            self.log.append(QUEUES[0], bytes.len(), (), |out| out.extend(&bytes));
        }
        self.log
            .run_blocking(self.at(millis), |(), outcome| answered += usize::from(outcome.is_ok()));
        answered
    }

    fn is_synced(&mut self, millis: u64, kibs: usize) -> bool {
        self.run(millis, kibs);
        self.log.synced_to() == self.log.end()
    }
}

#[test]
fn a_sync_waits_for_enough_pages_but_not_for_ever() {
    let thorough_interval = Duration::from_secs(10);
    let tuning = Tuning { least_flush_bytes: 4096, thorough_interval, ..Tuning::default() };
    let mut timed = Timed::new(tuning);
    assert!(!timed.is_synced(0, 1) && !timed.is_synced(9999, 0));
    assert_eq!(timed.log.deadline(timed.at(9999)), Some(timed.at(10_000).instant));
    assert!(timed.is_synced(10_000, 0));

    let mut timed = Timed::new(tuning);
    assert!(!timed.is_synced(0, 4) && !timed.is_synced(499, 0) && timed.is_synced(500, 0));
    assert!(!timed.is_synced(600, 1) && !timed.is_synced(2000, 0) && timed.is_synced(2001, 3));
}

#[test]
fn a_shorter_interval_counts_for_what_is_already_written() {
    let every = |millis| Tuning {
        flush_interval: Some(Duration::from_millis(millis)),
        ..Tuning::default()
    };
    let mut timed = Timed::new(every(60_000));
    assert!(!timed.is_synced(0, 1) && !timed.is_synced(1000, 0));
    timed.log.set_tuning(every(10), timed.at(1000).instant);
    assert!(timed.is_synced(1010, 0));
}

#[test]
fn appends_linger_until_their_time_is_up_or_a_frame_is_full() {
    let commit_wait = Duration::from_millis(5);
    let mut timed = Timed::new(Tuning { commit_wait, frame_bytes: 8192, ..Tuning::default() });
    assert_eq!([timed.run(0, 1), timed.run(4, 2)], [0, 0]);
    assert_eq!(timed.log.deadline(timed.at(4)), Some(timed.at(5).instant));
    assert_eq!(timed.run(5, 0), 3);
    // Seven fill a frame. The eighth goes on waiting, but not anew.
    assert_eq!([timed.run(10, 1), timed.run(12, 7), timed.run(15, 0)], [0, 7, 1]);
    assert_eq!(timed.run(20, 1), 0);
    timed.log.close();
    assert_eq!(timed.run(20, 0), 1);
}

#[test]
fn frames_keep_their_interval_and_the_first_after_a_pause_does_not_wait() {
    let mut timed = Timed::new(Tuning::default());
    timed.log.set_commit_interval(Duration::from_millis(5));
    assert_eq!([timed.run(0, 1), timed.run(1, 1), timed.run(4, 1), timed.run(5, 0)], [1, 0, 0, 2]);
    assert_eq!(timed.run(10, 1), 1);
}

#[test]
fn light_appends_go_ahead_of_a_flood_in_order_and_into_half_of_each_frame() {
    let mut timed = Timed::new(Tuning { frame_bytes: 8192, ..Tuning::default() });
    let (log, record) = (&mut timed.log, |n| encode(QUEUES[0], &[n; 1024], &[]));
    let flood = record(0);
    (0..10).for_each(|_| log.append(QUEUES[0], flood.len(), (), |out| out.extend(&flood)));
    (1..=4).for_each(|n| log.append_light(QUEUES[0], flood.len(), (), |out| out.extend(record(n))));
    let mut order = Vec::new();
    log.run_blocking(timed.start, |(), outcome| {
        let Ok(Stored::Messages { records, .. }) = outcome else { panic!() };
        order.push(parse(records).body()[0]);
    });
    assert_eq!(order, [[1, 2, 3, 0, 0, 0, 0], [4, 0, 0, 0, 0, 0, 0]].concat());
}

#[test]
fn a_quiet_sender_beside_a_flood_gets_short_frames_on_a_slow_disk() {
    let mut timed = Timed::new(Tuning { frame_bytes: 64 << 10, ..Tuning::default() });
    let (record, mut millis) = (encode(QUEUES[0], &[1; 1024], &[]), 0);
    (0..1500).for_each(|_| timed.log.append(QUEUES[0], record.len(), (), |it| it.extend(&record)));
    // The disk takes a millisecond for each 8 KiB.
    let mut write_frame = |timed: &mut Timed| loop {
        timed.log.complete(|(), outcome| assert!(outcome.is_ok()));
        let now = timed.at(millis);
        match timed.log.poll(now).unwrap() {
            Work::Write { bytes, .. } => {
                millis += bytes.len().div_ceil(8 << 10) as u64;
                timed.log.written(Ok(bytes.len()), timed.at(millis));
                return bytes.len().div_ceil(8 << 10) * 8;
            }
            Work::Sync(_) => timed.log.synced(Ok(()), now),
            Work::Task(task) => timed.log.task_done(task.run(drop), now),
        }
    };
    assert_eq!([(); 20].map(|()| write_frame(&mut timed)), [64; 20]);
    timed.log.append_light(QUEUES[1], record.len(), (), |out| out.extend(&record));
    assert_eq!([(); 3].map(|()| write_frame(&mut timed)), [64, 16, 16]);
}

#[test]
fn pre_zeroed_segments_hold_what_others_do() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    log.set_tuning(Tuning { pre_zeroes_segments: true, ..Tuning::default() }, Now::read().instant);
    let records = fill(log, 100);
    let spare = std::fs::File::open(site.segments(1).pop().unwrap()).unwrap();
    let hole = rustix::fs::seek(&spare, rustix::fs::SeekFrom::Hole(0)).unwrap();
    assert_eq!(hole, spare.metadata().unwrap().len(), "all of the spare has been written");
    drop(store);
    assert_holds(&site, &records);
    close(site.open().unwrap());
    assert_eq!(site.check().unwrap().findings().next(), None);
}
