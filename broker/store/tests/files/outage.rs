//! Reads that fail for a while. A segment that is cut short, and later made whole, stands in.

use std::fs;
use std::path::PathBuf;

use ringmq_store::{AckStatus, AppendError, Now};

use crate::site::{Site, TestLog, fill, writable};
use crate::timers::{FUTURE, HALF, decide, delivered, hold, settle, timer};

struct Outage(PathBuf, Vec<u8>);

impl Outage {
    fn of_oldest_segment(site: &Site) -> Self {
        let path = site.segments(1).remove(0);
        let bytes = fs::read(&path).unwrap();
        writable(&path).set_len(0).unwrap();
        Self(path, bytes)
    }

    fn end(self) {
        fs::write(self.0, self.1).unwrap();
    }
}

/// When the timers are due, and so many seconds of retries have passed.
fn run_after(log: &mut TestLog, seconds: u64) {
    let instant = Now::read().instant + std::time::Duration::from_secs(seconds);
    log.run_blocking(Now { instant, unix_millis: FUTURE + 1 }, |_, _| {});
}

#[test]
fn timers_and_transactions_outlast_it() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    hold(log, timer(1), "timer");
    let half = hold(log, HALF, "half");
    fill(log, 40);
    let readable = hold(log, HALF, "readable");

    let outage = Outage::of_oldest_segment(&site);
    (0..5).for_each(|n| run_after(log, 2 * n));
    let due = Now { unix_millis: FUTURE, ..Now::read() };
    for _ in 0..3 {
        let check_back = log.due_check_backs(due, 0, 1).remove(0);
        assert!(check_back.checks == 1 && check_back.message.read().is_err());
        settle(log).unwrap();
        log.check_failed(check_back.origin);
        settle(log).unwrap();
    }
    let refusal = decide(log, &half, true).unwrap().unwrap_err();
    assert!(
        matches!(&refusal, AppendError::Damaged(why) if why.contains("stays open")),
        "{refusal}"
    );
    assert_eq!(decide(log, &readable, true), Some(Ok(())));
    assert_eq!((log.damage().count(), log.held_counts().damaged), (1, 0));

    outage.end();
    assert_eq!(decide(log, &half, true), Some(Ok(())));
    run_after(log, 60);
    assert_eq!(delivered(log), ["readable", "half", "timer"]);
}

#[test]
fn a_trim_waits_for_what_it_must_move() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    hold(log, timer(2), "timer");
    hold(log, HALF, "half");
    fill(log, 40);
    let (outage, end) = (Outage::of_oldest_segment(&site), log.summary()[0].end);
    log.trim(end);
    (0..5).for_each(|n| run_after(log, 2 * n));
    assert_eq!(log.summary()[0].end, end);

    outage.end();
    run_after(log, 60);
    assert!(log.summary()[0].end > end);
    assert_eq!((log.held_counts().moved, log.open_transactions()), (2, 1));
}

#[test]
fn one_that_lasts_holds_timers_up_only_until_it_is_given_up() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    hold(log, timer(1), "unreadable");
    fill(log, 40);
    hold(log, timer(1), "readable");
    Outage::of_oldest_segment(&site);
    run_after(log, 0);
    assert_eq!(log.held_counts().delivered, 0);

    let ranges = Vec::from_iter(log.damage().map(|it| it.damage.position..it.end));
    log.give_up(&ranges, ()).unwrap();
    settle(log).unwrap();
    run_after(log, 2);
    assert_eq!(delivered(log), ["readable"]);
    assert_eq!(log.held_counts().damaged, 1);
}

#[test]
fn a_log_with_replicas_ends_no_damaged_timer_by_itself() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let record = hold(log, timer(1), "damaged here, and intact on the slaves");
    log.await_confirmations(false);
    site.damage(&record);
    run_after(log, 0);
    assert_eq!((log.damage().count(), log.next_timer()), (1, Some(FUTURE + 1)));

    site.damage(&record);
    run_after(log, 2);
    log.confirm(log.end(), AckStatus::Replicated);
    assert_eq!(delivered(log), ["damaged here, and intact on the slaves"]);
}
