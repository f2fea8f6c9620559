//! Timers and half messages: past the limits of memory and of segments, and when damaged.

use std::collections::BTreeSet;
use std::fs;

use ringmq_store::{AppendError, GroupId, HeldCounts, Now, QueueOffset};

use crate::common::{fetch, position_of};
use crate::site::{QUEUES, Site, TestLog, close, fill, flip, send};
use crate::timers::{
    CLAIM, HALF, decide, delivered, hold, recall, run_at, settle, stage, store_staged, timer,
    trim_all,
};

#[track_caller]
fn assert_sound(site: &Site) {
    assert_eq!(site.check().unwrap().findings().next(), None);
}

#[test]
fn more_timers_than_a_span_or_the_window_takes_come_once_and_in_order() {
    const TIMERS: usize = 72_000;
    let mut site = Site::new();
    site.options.largest_segment = 16 << 20;
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    // More of them share the time 2500 than the window takes.
    let mut rng = fastrand::Rng::with_seed(1);
    let delay = |n| if n % 6 == 0 { 2500 } else { rng.i64(..).rem_euclid(10_000) };
    let delays: Vec<i64> = (0..TIMERS).map(delay).collect();
    let mut records = Vec::new();
    for (n, &delay) in delays.iter().enumerate() {
        stage(log, QUEUES[0], timer(delay), n.to_string().as_bytes());
        if n % 1000 == 999 {
            records.extend(store_staged(log));
        }
    }
    assert_eq!((site.indexes().len(), log.summary().len()), (1, 1), "a span ends for its timers");
    (0..TIMERS).step_by(101).for_each(|n| recall(log, &records[n], delays[n]));
    settle(log).unwrap();
    let mut order: Vec<_> = (0..TIMERS).filter(|n| n % 101 != 0).collect();
    order.sort_by_key(|&n| (delays[n], n));
    let due_in = |range: std::ops::RangeInclusive<i64>| -> Vec<String> {
        order.iter().filter(|&&n| range.contains(&delays[n])).map(usize::to_string).collect()
    };

    run_at(log, 2000);
    assert!(delivered(log) == due_in(0..=2000));
    drop(store);
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    run_at(log, 4000);
    assert!(delivered(log) == due_in(0..=4000));
    trim_all(log);
    assert_eq!(log.held_counts().moved as usize, due_in(4001..=9999).len());
    run_at(log, 6000);
    close(store);
    assert_sound(&site);

    site.delete_indexes();
    let mut store = site.open().unwrap();
    run_at(&mut store.logs[0].log, 7000);
    close(store);
    // The last page is in the timers' section.
    let index = site.indexes().remove(0);
    flip(&index, index.metadata().unwrap().len() - 1000);
    let mut store = site.open().unwrap();
    run_at(&mut store.logs[0].log, 9999);
    assert!(delivered(&mut store.logs[0].log) == due_in(4001..=9999));
    close(store);
    assert_sound(&site);
}

#[test]
fn a_span_that_is_full_at_a_start_is_no_fault() {
    let mut site = Site::new();
    site.options.largest_segment = 16 << 20;
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    (0..64_000).for_each(|_| stage(log, QUEUES[0], timer(1), b""));
    settle(log).unwrap();
    assert_eq!(site.indexes().len(), 1);
    drop(store);
    site.delete_indexes();
    close(site.open().unwrap());
    assert_sound(&site);
}

#[test]
fn a_held_message_may_be_larger_than_later_segments() {
    let (mut site, body) = (Site::new(), "x".repeat(300_000));
    site.options.largest_segment = 1 << 20;
    site.options.largest_append = 512 << 10;
    let mut store = site.open().unwrap();
    hold(&mut store.logs[0].log, timer(1), &body);
    let half = hold(&mut store.logs[0].log, HALF, &body);
    close(store);

    site.options.largest_segment = 32 << 10;
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    trim_all(log);
    assert_eq!(log.held_counts().moved, 2);
    // By now there is a spare, which is too small.
    fill(log, 2);
    run_at(log, 1);
    fill(log, 2);
    assert_eq!(decide(log, &half, true), Some(Ok(())));
    fill(log, 150);
    assert!(log.summary().last().unwrap().bytes <= 64 << 10, "segments stay large");
    close(store);
    assert_sound(&site);
    site.delete_indexes();
    assert!(delivered(&mut site.open().unwrap().logs[0].log) == [body.as_str(); 2]);
}

#[test]
fn a_damaged_item_is_counted_and_holds_no_other_back() {
    for moves in [false, true] {
        let site = Site::new();
        let mut store = site.open().unwrap();
        let log = &mut store.logs[0].log;
        let timers = ["first", "damaged", "last"].map(|body| hold(log, timer(1), body));
        let halves = ["damaged", "half"].map(|body| hold(log, HALF, body));
        site.damage(&timers[1]);
        site.damage(&halves[0]);
        assert!(site.check().unwrap().needs_repair());

        if moves {
            trim_all(log);
            assert_eq!(decide(log, &halves[0], true), None);
        } else {
            let Some(Err(AppendError::Damaged(why))) = decide(log, &halves[0], true) else {
                panic!("the commit is not refused");
            };
            assert!(why.contains(site.segments(1)[0].to_str().unwrap()), "{why}");
        }
        run_at(log, 1);
        assert_eq!(decide(log, &halves[1], true), Some(Ok(())));
        assert_eq!(delivered(log), ["first", "last", "half"]);
        let moved = if moves { 3 } else { 0 };
        assert_eq!(log.held_counts(), HeldCounts { delivered: 3, moved, damaged: 2 });
        assert_eq!(log.open_transactions(), 0);
    }
}

#[test]
fn a_recall_follows_its_timer_through_trims_even_if_it_is_damaged() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let recalled = hold(log, timer(1), "recalled");
    fill(log, 40);
    recall(log, &recalled, 1);
    settle(log).unwrap();
    let (path, after_recall) = site.place(&send(log, QUEUES[0], b"after"));
    fill(log, 40);
    flip(&path, after_recall - 70);
    for _ in 0..2 {
        log.trim(log.summary()[0].end);
        settle(log).unwrap();
    }
    assert_eq!(log.held_counts(), HeldCounts { delivered: 0, moved: 2, damaged: 0 });
    close(store);
    site.delete_indexes();
    let log = &mut site.open().unwrap().logs[0].log;
    run_at(log, 1);
    assert_eq!(delivered(log), [""; 0]);
}

#[test]
fn a_dropped_queues_timers_no_longer_keep_their_segments() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    for queue in QUEUES.repeat(40) {
        stage(log, queue, timer(1), &[1; 1000]);
        settle(log).unwrap();
    }
    let held = |log: &TestLog| log.summary().iter().map(|segment| segment.held).sum::<u64>();
    let both = held(log);
    log.drop_queue(QUEUES[1]);
    settle(log).unwrap();
    assert!(both > 80_000 && held(log) == both / 2, "{} of {both}", held(log));
    close(store);

    let log = &mut site.open().unwrap().logs[0].log;
    settle(log).unwrap();
    assert_eq!(held(log), both / 2);
    trim_all(log);
    assert_eq!((log.held_counts().moved, held(log)), (40, both / 2));
}

#[test]
fn a_trim_moves_timers_while_no_index_can_be_written() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let (log, folder) = (&mut store.logs[0].log, site.options.root.join("index/log-0001"));
    fs::remove_dir(&folder).and_then(|()| fs::write(&folder, "")).unwrap();
    let mut holds = |delay| {
        stage(log, QUEUES[0], timer(delay), &[1; 1000]);
        settle(log).is_ok()
    };
    assert!(holds(2) && (0..200).any(|_| !holds(1)), "the index never lags");
    run_at(log, 1);
    let before = log.summary()[0].end;
    log.trim(before);
    run_at(log, 1);
    assert!(log.summary()[0].end > before && log.held_counts().moved > 0, "the trim is stuck");
}

#[test]
fn closing_stores_a_decision_and_the_latest_of_a_groups_offsets() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let half = hold(log, HALF, "half");
    log.end_transaction(position_of(&half), &[CLAIM], true, ()).unwrap();
    log.commit_offset_at_once(QUEUES[0], GroupId(0), QueueOffset(5), Now::read());
    log.commit_offset(QUEUES[0], GroupId(0), QueueOffset(7), Now::read());
    close(store);
    let log = &mut site.open().unwrap().logs[0].log;
    assert_eq!(delivered(log), ["half"]);
    assert_eq!(log.committed_offset(QUEUES[0], GroupId(0)), Some(QueueOffset(7)));
}

#[test]
fn held_messages_are_found_by_origin_and_among_the_recent() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let sent = [send(log, QUEUES[0], b"sent"), hold(log, HALF, "half"), hold(log, timer(1), "t")];
    send(log, QUEUES[1], b"other");
    close(store);

    let log = &mut site.open().unwrap().logs[0].log;
    let held = |record: &Vec<u8>| log.position_search(position_of(record)).unwrap().held().unwrap();
    let found = sent.each_ref().map(held);
    assert_eq!(
        found,
        [None, Some((QUEUES[0], sent[1].clone())), Some((QUEUES[0], sent[2].clone()))]
    );
    let (mut extents, mut holds) = (Vec::new(), Vec::new());
    let is_whole =
        log.visit_recent(&BTreeSet::from([QUEUES[0]]), 0, 10, Now::read(), |at, hold| {
            extents.push(at);
            holds.push(hold);
        });
    assert!(is_whole && fetch(&extents) == sent);
    assert_eq!(holds, [None, Some(HALF), Some(timer(1))]);
}
