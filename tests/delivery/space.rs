//! Timers on a small disk. Delivering one copies it, so it takes its space twice for a while.

use ringmq_harness::{Broker, LoopDisk, assert_says, eventually};
use ringmq_remoting::Command;
use ringmq_remoting::code::response::{SERVICE_NOT_AVAILABLE, SUCCESS};

use crate::asks::{WithProperty, all_ok};
use crate::clock::Clock;
use crate::wire::{Wire, noise, send};
use crate::{HOUR, connect};

const BODY_BYTES: usize = 256 << 10;

/// With the default marks and segments.
fn start(disk: &LoopDisk) -> Option<(Broker, Clock, Wire)> {
    let settings = format!("{}\ndiskMinFreeBytes=\nmappedFileSizeCommitLog=", disk.setting());
    let (mut broker, _) = crate::start(2, &settings);
    broker.stop();
    let clock = Clock::start(&broker, 0)?;
    let wire = connect(&broker);
    Some((broker, clock, wire))
}

fn timer(number: u64) -> Command {
    send("t", number as i32 % 4, noise(number, BODY_BYTES)).and("TIMER_DELAY_SEC", 3600)
}

fn assert_delivers(count: u64, clock: &mut Clock, wire: &mut Wire) {
    clock.shift(2 * HOUR);
    eventually("all are delivered", || {
        (0..4).map(|id| wire.max_offset("t", id)).sum::<u64>() == count
    });
    let log = clock.process.log();
    assert!(!log.contains("No space left") && !log.contains("unexpired"), "{log}");
}

#[test]
fn six_hundred_mib_of_timers_are_delivered_on_a_disk_of_one_gib() {
    let Some(disk) = LoopDisk::new("ext4", 1024) else { return };
    let Some((broker, mut clock, mut wire)) = start(&disk) else { return };
    let count = (600 << 20) / BODY_BYTES as u64;
    for first in (0..count).step_by(100) {
        all_ok(&mut wire, (first..first + 100).map(timer));
    }
    assert_delivers(count, &mut clock, &mut wire);
    for id in 0..4 {
        let mut numbers = (id..count).step_by(4);
        broker.read_each(&ringmq_harness::queue("t", id as i32), |message| {
            assert!(message.stored_body == noise(numbers.next().unwrap(), BODY_BYTES));
        });
        assert_eq!(numbers.next(), None);
    }
}

/// Sends timers until one is refused for the sake of their delivery. Returns how many were taken.
fn fill(wire: &mut Wire, timer: impl Fn(u64) -> Command) -> u64 {
    let mut count = 0;
    let refusal = loop {
        // The broker looks at its disk once a second, and this one would fill in less.
        std::thread::sleep(std::time::Duration::from_millis(12));
        match wire.call(&timer(count)) {
            answer if answer.head.code == SUCCESS => count += 1,
            refusal => break refusal,
        }
    };
    assert_eq!(refusal.head.code, SERVICE_NOT_AVAILABLE);
    assert_says(&refusal.remark.unwrap(), &["delivering its timers"]);
    count
}

#[test]
fn behind_unexpired_messages_no_more_are_taken_than_can_be_delivered() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let Some((_broker, mut clock, mut wire)) = start(&disk) else { return };
    all_ok(&mut wire, (0..4).map(|id| send("t", id, "kept")));
    let count = fill(&mut wire, timer);
    assert_delivers(count + 4, &mut clock, &mut wire);
}

#[test]
fn with_times_in_no_order_no_more_are_taken_than_can_be_delivered() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let Some((_broker, mut clock, mut wire)) = start(&disk) else { return };
    let timer = |n| {
        send("t", n as i32 % 4, noise(n, BODY_BYTES))
            .and("TIMER_DELAY_SEC", fastrand::u32(1800..3600))
    };
    let count = fill(&mut wire, timer);
    assert_delivers(count, &mut clock, &mut wire);
}
