//! Steps of the time of day, which libfaketime makes for the broker alone.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ringmq_harness::{AckTracker, Broker, Process, eventually, files_in, skip, throughout};

use crate::asks::{WithProperty, half, keyed, recall};
use crate::popping::{long_pop, pop, take, take_one, texts_of, woken};
use crate::wire::{bodies, long_poll};
use crate::*;

const YEAR: i64 = 365 * 24 * HOUR;

/// A broker's process whose time of day is shifted. Its monotonic clock is the real one.
pub struct Clock {
    pub process: Process,
    file: PathBuf,
}

impl Clock {
    /// Starts a stopped broker, so many milliseconds ahead. With `None`, the test must return.
    pub fn start(broker: &Broker, shift: i64) -> Option<Self> {
        let folder = format!("/usr/lib/{}-linux-gnu/faketime", std::env::consts::ARCH);
        let is_library = |path: &PathBuf| path.ends_with("libfaketimeMT.so.1");
        let Some(library) = files_in(folder.as_ref()).into_iter().find(is_library) else {
            skip("it needs the libfaketime package");
            return None;
        };
        let (file, mut command) = (broker.store().with_file_name("clock"), broker.command());
        write_shift(&file, shift);
        command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", &file);
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command.env("NO_FAKE_STAT", "1");
        let mut process = Process::spawn(command);
        process.wait_for("boot success");
        Some(Self { process, file })
    }

    /// From the real time, in whole seconds.
    pub fn shift(&mut self, millis: i64) {
        write_shift(&self.file, millis);
    }
}

fn write_shift(file: &Path, millis: i64) {
    let next = file.with_extension("next");
    std::fs::write(&next, format!("{:+}\n", millis / 1000)).unwrap();
    std::fs::rename(next, file).unwrap();
}

#[test]
fn a_step_either_way_repeats_no_timer_and_holds_up_none() {
    let (mut broker, _) = start(3, "");
    broker.stop();
    let Some(mut clock) = Clock::start(&broker, 0) else { return };
    let mut wire = connect(&broker);
    let after = |key, millis: i64| keyed("t", 0, key).and("TIMER_DELAY_MS", millis);
    wire.ok(&after("one hour", HOUR));
    wire.ok(&after("three hours", 3 * HOUR));
    clock.shift(2 * HOUR);
    assert_eq!(bodies(&wire.call(&long_poll("t", 0, 0))), [b"one hour"]);

    // These are due before one that has been delivered.
    clock.shift(-2 * HOUR);
    let recalled = wire.ok(&after("recalled", HOUR));
    wire.ok(&after("kept", HOUR));
    wire.ok(&after("soon", 50));
    assert_eq!(bodies(&wire.call(&long_poll("t", 0, 1))), [b"soon"]);
    let is_recalled = wire.call(&recall("t", &recalled)).head.code == 0;
    assert!(is_recalled, "a timer that is an hour off cannot be recalled");
    clock.process.kill();

    let _later = Clock::start(&broker, 4 * HOUR);
    await_messages(&broker, "t", 0, 4);
    assert_eq!(texts(&broker, "t", 0), ["one hour", "soon", "kept", "three hours"]);
}

#[test]
fn receipts_work_after_a_step_back_and_no_lease_ends_for_one_forward() {
    let (mut broker, _) = start(3, "");
    broker.stop();
    let Some(mut clock) = Clock::start(&broker, 0) else { return };
    let mut wire = connect(&broker);
    let [acknowledged, put_back, _] = ["acknowledged", "put back", "left"].map(|key| {
        wire.ok(&keyed("t", 0, key));
        take_one(&mut wire, &pop("t"))
    });
    clock.shift(-2 * HOUR);
    wire.ok(&acknowledged.ack());
    wire.ok(&put_back.hide_for(0));
    let again = take_one(&mut wire, &long_pop("t"));
    wire.ok(&again.ack());

    clock.shift(2 * HOUR);
    assert!(take(&mut wire, &pop("t")).is_empty());
}

#[test]
fn a_lease_from_a_clock_that_was_ahead_ends_on_time() {
    for restarts in [false, true] {
        let (mut broker, _) = start(3, "");
        broker.stop();
        let Some(mut clock) = Clock::start(&broker, YEAR) else { return };
        let mut wire = connect(&broker);
        wire.ok(&keyed("t", 0, "popped"));
        take_one(&mut wire, &pop("t").with("invisibleTime", 1500));
        clock.shift(0);
        if restarts {
            clock.process.kill();
            broker.boot();
        }
        let waiter = connect(&broker);
        waiter.post(&long_pop("t"));
        assert_eq!(texts_of(&woken(waiter)), ["popped"]);
    }
}

#[test]
fn a_transaction_from_a_clock_that_was_ahead_is_checked() {
    let (mut broker, _) = start(1, "transactionCheckInterval=100\ntransactionCheckMax=1");
    broker.stop();
    let Some(mut clock) = Clock::start(&broker, YEAR) else { return };
    connect(&broker).ok(&half("t", 0, "undecided"));
    clock.shift(0);
    eventually("its checks are used up", || broker.counter("transactionsGivenUp") == 1);
}

#[test]
fn one_send_from_a_clock_that_is_ahead_does_not_stop_retention() {
    let (mut broker, _) = start(1, &format!("{SMALL_SEGMENTS}\nfileReservedTime=2s\ndeleteWhen=*"));
    let tracker = AckTracker::new(&broker, "orders", 1);
    broker.stop();
    let Some(mut clock) = Clock::start(&broker, 0) else { return };
    clock.shift(YEAR);
    tracker.send(&broker, 0, 100).unwrap();
    clock.shift(0);
    eventually("it has expired", || tracker.deleted(&broker) == 1);
    tracker.fill(&broker, 3);
    eventually("all have expired", || {
        tracker.bounds(&broker).iter().all(|(min, next)| min == next)
    });
}

#[test]
fn a_jump_forward_deletes_nothing_whether_the_broker_runs_or_not() {
    let (mut broker, _) = start(1, &format!("{SMALL_SEGMENTS}\ndeleteWhen=*"));
    let tracker = AckTracker::new(&broker, "orders", 1);
    tracker.fill(&broker, 4);
    broker.stop();
    let keeps_all = || {
        tracker.send(&broker, 0, 100).unwrap();
        throughout(Duration::from_secs(1), "nothing is deleted", || tracker.deleted(&broker) == 0);
    };
    let Some(mut clock) = Clock::start(&broker, 0) else { return };
    clock.shift(YEAR);
    keeps_all();
    clock.process.kill();
    let _later = Clock::start(&broker, 2 * YEAR);
    keeps_all();
    tracker.verify(&broker);
}

#[test]
fn a_delay_from_a_clock_that_was_ahead_ends_on_time_and_only_once() {
    let (mut broker, _) = start(3, &format!("{SMALL_SEGMENTS}\nmessageDelayLevel=2s"));
    broker.stop();
    let Some(mut clock) = Clock::start(&broker, YEAR) else { return };
    connect(&broker).ok(&keyed("t", 0, "delayed").and("DELAY", 1));
    clock.shift(0);
    await_messages(&broker, "t", 0, 1);
    clock.shift(YEAR + HOUR);
    connect(&broker).ok(&keyed("t", 0, "later").and("TIMER_DELAY_MS", 50));
    await_messages(&broker, "t", 0, 2);
    assert_eq!(texts(&broker, "t", 0), ["delayed", "later"]);
}
