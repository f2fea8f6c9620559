//! What is left of dropped queues: their ids, as ranges.

use std::fs;

use ringmq_store::{AppendError, Bounds, GroupId, GroupStateKey, Now, QueueId, QueueOffset, Work};

use crate::common::encode;
use crate::site::{QUEUES, Site, TestLog, close, send};
use crate::timers::{HALF, run_at, settle, stage, timer, trim_all};

const FIRST: u32 = 2;

fn append(log: &mut TestLog, queue: QueueId) {
    let bytes = encode(queue, b"body", &[]);
    log.append(queue, bytes.len(), (), |out| out.extend(&bytes));
}

/// Gives a queue one of all that it can have.
fn use_queue(log: &mut TestLog, queue: QueueId) {
    append(log, queue);
    stage(log, queue, timer(1), b"timer");
    stage(log, queue, HALF, b"half");
    log.commit_offset_at_once(queue, GroupId(0), QueueOffset(1), Now::read());
    log.set_group_state(GroupStateKey { queue, group: GroupId(0), kind: 1, number: 0 }, b"lock");
}

/// A closed store with one live queue, in which `count` others have been used and dropped.
fn with_dropped(count: u32) -> Site {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    send(log, QUEUES[0], b"kept");
    for first in (FIRST..FIRST + count).step_by(20) {
        let queues = (first..first + 20).map(QueueId);
        queues.clone().for_each(|queue| use_queue(log, queue));
        settle(log).unwrap();
        queues.for_each(|queue| log.drop_queue(queue));
        settle(log).unwrap();
    }
    close(store);
    site
}

#[track_caller]
fn assert_void(site: &Site, count: u32) {
    assert!(!site.check().unwrap().needs_repair());
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    assert_eq!(log.unused_ids().0, QueueId(FIRST + count));
    assert!(log.undropped_below(QueueId(FIRST + count)).eq(QUEUES));
    run_at(log, 2);
    assert_eq!((log.held_counts().delivered, log.open_transactions()), (0, 0));
    assert_eq!((log.committed_offset_count(), log.group_states().count()), (0, 0));
    assert_eq!((log.rows("").count(), log.bounds(QueueId(FIRST))), (0, Bounds::default()));
    append(log, QueueId(FIRST));
    assert!(matches!(settle(log), Err(AppendError::Dropped)));
    assert_eq!(log.bounds(QUEUES[0]).next, QueueOffset(1));
    close(store);
}

#[test]
fn ten_times_the_dropped_queues_add_no_byte_to_a_trim_or_an_index_file() {
    let sizes = [200, 2000].map(|count| {
        let site = with_dropped(count);
        let mut store = site.open().unwrap();
        trim_all(&mut store.logs[0].log);
        close(store);
        // The first trim after a start states everything.
        let mut store = site.open().unwrap();
        let log = &mut store.logs[0].log;
        let start = trim_all(log);
        let restated = log.end() - start;
        close(store);
        (restated, fs::metadata(site.indexes().last().unwrap()).unwrap().len())
    });
    assert_eq!(sizes[0], sizes[1]);
    assert!(sizes[0].0 < 512 && sizes[0].1 == 1024, "{sizes:?}");
}

#[test]
fn dropped_queues_stay_void_after_a_rebuild_a_repair_and_a_trim() {
    let site = with_dropped(100);
    assert_void(&site, 100);
    site.delete_indexes();
    assert_void(&site, 100);

    let mut store = site.open().unwrap();
    let record = send(&mut store.logs[0].log, QUEUES[1], &[1; 200]);
    close(store);
    site.damage(&record);
    let lost = site.repair().remove(0).lost;
    assert_eq!(Vec::from_iter(lost.iter().map(|it| it.queue)), [QUEUES[1]]);
    assert_void(&site, 100);

    let mut store = site.open().unwrap();
    trim_all(&mut store.logs[0].log);
    close(store);
    assert_void(&site, 100);
    site.delete_indexes();
    assert_void(&site, 100);
}

#[test]
fn a_timer_that_is_being_fetched_does_not_join_a_queue_that_is_dropped_meanwhile() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    send(log, QUEUES[0], b"offset 0");
    stage(log, QUEUES[0], timer(1), b"timer");
    settle(log).unwrap();
    let Some(Work::Task(fetch)) = log.poll(Now { unix_millis: i64::MAX / 2, ..Now::read() }) else {
        panic!("the timer is not fetched");
    };
    log.drop_queue(QUEUES[0]);
    log.roll(log.summary()[0].end);
    settle(log).unwrap();
    log.roll(log.summary().last().unwrap().end);
    settle(log).unwrap();
    log.task_done(fetch.run(drop), Now::read());
    settle(log).unwrap();
    assert_eq!(log.held_counts().delivered, 0);
    close(store);
    assert_eq!(site.check().unwrap().findings().next(), None);
}

#[test]
fn only_an_index_file_that_omits_dropped_queues_has_format_2() {
    let site = with_dropped(0);
    let mut store = site.open().unwrap();
    store.logs[0].log.drop_queue(QUEUES[0]);
    close(store);
    assert_eq!(Vec::from_iter(site.indexes().iter().map(|it| fs::read(it).unwrap()[4])), [1, 2]);
}
