//! Steps of the time of day, which libfaketime makes for the broker alone.

use std::path::{Path, PathBuf};

use ringmq_harness::{Broker, Process, files_in, skip};

use crate::asks::{WithProperty, keyed, recall};
use crate::popping::{long_pop, pop, take_one, texts_of, waiter, woken};
use crate::wire::{bodies, long_poll};
use crate::*;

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
fn receipts_work_after_a_step_back_and_leases_end_after_one_forward() {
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

    let waiter = waiter(&broker, &long_pop("t"));
    clock.shift(2 * HOUR);
    assert_eq!(texts_of(&woken(waiter)), ["left"]);
}
