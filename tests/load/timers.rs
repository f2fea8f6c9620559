//! Timers in great numbers, and how late they are.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringmq_harness::{Broker, eventually};
use ringmq_remoting::Command;
use ringmq_remoting::code::response::SUCCESS;

use crate::probe::{MIB, bystander, peak_anonymous_bytes};
use crate::wire::{Wire, bodies, long_poll, property, send};

const DAY_MILLIS: u64 = 86_400_000;
const IN_FLIGHT: u64 = 2000;

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

fn timer(topic: &str, queue: u64, due: u64) -> Command {
    let due = due.to_string();
    send(topic, queue as i32 % 4, due.clone())
        .with("properties", property("TIMER_DELIVER_MS", &due))
}

fn send_all(wire: &mut Wire, count: u64, mut timer: impl FnMut(u64) -> Command) {
    for first in (0..count).step_by(IN_FLIGHT as usize) {
        let answers = wire.pipeline((first..count.min(first + IN_FLIGHT)).map(&mut timer));
        assert!(answers.iter().all(|answer| answer.head.code == SUCCESS));
    }
}

/// Sets timers a few milliseconds apart, and says how long after its time a waiting pull had each.
fn lateness(broker: &Broker, topic: &str, count: u64) -> String {
    let (mut wire, mut rng) = (Wire::to(&broker.address()), fastrand::Rng::with_seed(1));
    broker.create_topic(topic, 1);
    let mut due = since_epoch().as_millis() as u64 + 1000;
    send_all(&mut wire, count, |_| {
        due += rng.u64(1..20);
        timer(topic, 0, due)
    });
    let mut late = Vec::new();
    while (late.len() as u64) < count {
        let (answer, now) = (wire.call(&long_poll(topic, 0, late.len() as u64)), since_epoch());
        for body in bodies(&answer) {
            let due = Duration::from_millis(str::from_utf8(body).unwrap().parse().unwrap());
            late.push(now.checked_sub(due).expect("a timer is never early"));
        }
    }
    late.sort();
    let [p50, p99, max] = [50, 99, 100].map(|rank| late[(late.len() - 1) * rank / 100]);
    format!("late by p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}")
}

/// The pending timers are spread over a year in no order, so every index file has a share of each day.
fn pending_timers_fit_in_64_mib(count: u64, probes: u64) {
    let mut broker = Broker::start("mappedFileSizeCommitLog=1GiB");
    broker.create_topic("far", 4);
    println!("idle: {}", lateness(&broker, "idle", probes));
    let (now, mut rng) = (since_epoch().as_millis() as u64, fastrand::Rng::with_seed(2));
    let filling = peak_anonymous_bytes(broker.pid(), || {
        let far = |n| timer("far", n, now + rng.u64(DAY_MILLIS..365 * DAY_MILLIS));
        send_all(&mut Wire::to(&broker.address()), count, far);
        println!("with {count} pending: {}", lateness(&broker, "beside", probes));
    });
    broker.kill();
    let start = std::time::Instant::now();
    broker.boot();
    println!("restarted in {:.0?}", start.elapsed());
    let restarted = peak_anonymous_bytes(broker.pid(), || {
        println!("after a kill: {}", lateness(&broker, "after", probes));
    });
    println!("peak {} MiB while they were sent, and {} MiB after", filling / MIB, restarted / MIB);
    assert!(filling.max(restarted) < 64 * MIB);
    assert_eq!(broker.counter("heldDelivered"), probes);
}

#[test]
fn pending_timers_take_little_memory() {
    pending_timers_fit_in_64_mib(300_000, 20);
}

#[test]
#[ignore = "writes 3 GiB"]
fn so_do_ten_million() {
    pending_timers_fit_in_64_mib(10_000_000, 2000);
}

#[test]
#[ignore = "waits half a minute for its timers"]
fn a_burst_of_a_million_leaves_room_for_others() {
    const COUNT: u64 = 1_000_000;
    let broker = Broker::start("mappedFileSizeCommitLog=1GiB");
    let mut wire = Wire::to(&broker.address());
    println!("undisturbed: {}", bystander(&broker.address(), 2000, 1024));
    let due = since_epoch().as_millis() as u64 + 30_000;
    send_all(&mut wire, COUNT, |n| timer("burst", n, due));
    assert_eq!(broker.counter("heldDelivered"), 0, "sending them took too long");
    wire.ok(&long_poll("burst", 0, 0));
    let beside = bystander(&broker.address(), 200, 1024);
    let meanwhile = broker.counter("heldDelivered");
    eventually("all are delivered", || broker.counter("heldDelivered") == COUNT);
    let took = since_epoch() - Duration::from_millis(due);
    println!("all delivered in {took:.1?}; during the first {meanwhile}: {beside}");
    assert_eq!((0..4).map(|queue| wire.max_offset("burst", queue)).sum::<u64>(), COUNT);
}
