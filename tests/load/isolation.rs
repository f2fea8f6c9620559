//! Clients that misbehave, or are merely many, and an ordinary one beside them.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use ringmq_harness::{Broker, cores, eventually};
use ringmq_records::OffsetId;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::VIEW_MESSAGE_BY_ID;
use ringmq_remoting::code::response::PULL_RETRY_IMMEDIATELY;

use crate::probe::{MIB, anonymous_bytes, bystander, can_open, peak_anonymous_bytes};
use crate::wire::{Wire, bodies, long_poll, noise, pull, send, send_batch};

const ROUNDS: u64 = 500;
/// The budget of these brokers, and what `docs/limits.md` allows beside it for one thread.
const ALLOWED: u64 = (32 + 48) * MIB;

/// With one thread, everybody has to share it.
fn start() -> Broker {
    let broker = Broker::start(&format!("{}\nmemoryBudget=32MiB", cores(1)));
    println!("alone: {}", bystander(&broker.address(), ROUNDS, 1024));
    broker
}

/// Writes `bytes` to each until all have them, or have taken nothing for a while.
fn write_what_fits(wires: &[Wire], bytes: &[u8]) {
    let mut rests = vec![bytes; wires.len()];
    let mut quiet_rounds = 0;
    while quiet_rounds < 20 {
        quiet_rounds += 1;
        for (wire, rest) in wires.iter().zip(&mut rests).filter(|(_, rest)| !rest.is_empty()) {
            wire.socket().set_nonblocking(true).unwrap();
            match wire.socket().write(rest) {
                Ok(len) => (*rest, quiet_rounds) = (&rest[len..], 0),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => *rest = &[],
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn connect(broker: &Broker, count: usize) -> Vec<Wire> {
    (0..count).map(|_| Wire::to(&broker.address())).collect()
}

#[test]
fn consumers_that_never_read_hold_up_nobody() {
    let broker = start();
    let mut wire = Wire::to(&broker.address());
    for n in 0..32 {
        wire.ok(&send("t", 0, noise(n, 4000)));
    }
    let deaf = connect(&broker, 40);
    let peak = peak_anonymous_bytes(broker.pid(), || {
        // Each asks for 2.5 GB.
        write_what_fits(&deaf, &pull("t", 0, 0).to_bytes().repeat(20_000));
        println!("beside 40 that never read: {}", bystander(&broker.address(), ROUNDS, 1024));
        println!("the same, with 1 MiB: {}", bystander(&broker.address(), 10, 1 << 20));
    });
    println!("peak {} MiB", peak / MIB);
    assert!(peak < ALLOWED);
    drop((deaf, wire));
    eventually("their connections are closed", || broker.counter("connections") == 1);
}

#[test]
fn half_sent_frames_hold_up_nobody() {
    let broker = start();
    let (large, small) = (send("t", 0, noise(0, 4 << 20)).to_bytes(), send("t", 0, "x").to_bytes());
    let mut patient = Wire::to(&broker.address());
    patient.write(&large[..large.len() / 2]);
    println!("beside a half-sent frame: {}", bystander(&broker.address(), ROUNDS, 1024));
    bystander(&broker.address(), 3, 2 << 20);
    patient.write(&large[large.len() / 2..]);
    assert_eq!(patient.read().get("queueOffset"), Some("0"));

    // These are many times the budget. To drop them all takes minutes, which nobody waits for.
    let (stuck, barely_begun) = (connect(&broker, 80), connect(&broker, 200));
    let peak = peak_anonymous_bytes(broker.pid(), || {
        write_what_fits(&barely_begun, &small[..20]);
        write_what_fits(&stuck, &large[..large.len() - 1]);
        for (rounds, bytes) in [(ROUNDS, 1024), (100, 100_000), (20, 1_000_000)] {
            let latencies = bystander(&broker.address(), rounds, bytes);
            println!("beside 320 MiB of half-sent frames, with {bytes} bytes: {latencies}");
        }
    });
    println!("peak {} MiB", peak / MIB);
    assert!(peak < ALLOWED);
    assert_eq!(patient.max_offset("t", 0), 1);
}

#[test]
fn a_trickle_cannot_keep_memory_that_others_need() {
    let broker = start();
    let frame = send("t", 0, noise(0, 12 << 20)).to_bytes();
    let trickler = Wire::to(&broker.address());
    trickler.write(&frame[..10 << 20]);
    eventually("the trickler is dropped", || trickler.socket().write_all(&[0]).is_err());
    eventually("the log says why", || broker.log().contains("stopped in mid-frame"));
    bystander(&broker.address(), 2, 4 << 20);
}

#[test]
fn ten_thousand_long_polls_hold_up_nobody() {
    const POLLS: usize = 10_000;
    if !can_open(POLLS) {
        return;
    }
    let broker = Broker::start("");
    broker.create_topic("t", 100);
    println!("alone: {}", bystander(&broker.address(), ROUNDS, 1024));
    let before = anonymous_bytes(broker.pid());
    let mut idle = connect(&broker, POLLS);
    for (wire, queue) in idle.iter().zip((0..100).cycle()) {
        wire.post(&long_poll("t", queue, 0));
    }
    for (wire, queue) in idle.iter_mut().zip((0..100).cycle()) {
        wire.max_offset("t", queue);
    }
    let each = (anonymous_bytes(broker.pid()) - before) / POLLS as u64;
    let latencies = bystander(&broker.address(), ROUNDS, 1024);
    println!("beside {POLLS} long polls of {each} bytes each: {latencies}");
    assert!(each < 4096);

    Wire::to(&broker.address()).pipeline((0..100).map(|queue| send("t", queue, [queue as u8])));
    for (wire, queue) in idle.iter_mut().zip((0..100).cycle()) {
        assert_eq!(bodies(&wire.read()), [[queue]]);
    }
}

#[test]
fn look_ups_that_are_never_read_stay_inside_the_budget() {
    let broker = start();
    let mut wire = Wire::to(&broker.address());
    let stored = wire.ok(&send("t", 0, noise(0, 4 << 20)));
    let id: OffsetId = stored.get("msgId").unwrap().parse().unwrap();
    let view = Command::request(VIEW_MESSAGE_BY_ID).with("offset", id.physical_offset);
    let deaf = connect(&broker, 3);
    let peak = peak_anonymous_bytes(broker.pid(), || {
        deaf.iter().for_each(|wire| wire.write(&view.to_bytes().repeat(16)));
        bystander(&broker.address(), ROUNDS, 1024);
        assert!(bodies(&wire.ok(&view)) == [noise(0, 4 << 20)]);
        eventually("one is dropped", || broker.log().contains("did not read its responses"));
    });
    assert!(peak < ALLOWED, "{} MiB", peak / MIB);
}

#[test]
fn filters_that_match_nothing_hold_up_nobody() {
    const PULLS: usize = 3000;
    let broker = start();
    let mut wire = Wire::to(&broker.address());
    wire.ok(&send_batch("t", 0, 1000, b"x"));
    let sql = pull("t", 0, 0).with("expressionType", "SQL92").with("subscription", "a = 1");
    wire.expect(PULL_RETRY_IMMEDIATELY, &sql);
    wire.write(&[sql.to_bytes().repeat(PULLS), pull("t", 0, 0).to_bytes()].concat());
    println!("beside {PULLS} SQL92 pulls: {}", bystander(&broker.address(), ROUNDS, 1024));
    let codes: Vec<_> = (0..=PULLS).map(|_| wire.read().head.code).collect();
    let overtaken = codes.iter().rev().take_while(|&&code| code == PULL_RETRY_IMMEDIATELY).count();
    assert!((1..=PULLS).contains(&overtaken), "the plain pull waited for all that came before it");
}

#[test]
fn waiting_pulls_with_large_filters_take_bounded_memory() {
    let (broker, terms) = (start(), (0..2000).map(|n| format!("a{n}='{n}'")));
    let (mut wire, large) = (Wire::to(&broker.address()), terms.collect::<Vec<_>>().join(" OR "));
    broker.create_topic("t", 1);
    let poll =
        |sql: &str| long_poll("t", 0, 0).with("expressionType", "SQL92").with("subscription", sql);
    (0..2000).for_each(|_| wire.post(&poll(&large)));
    wire.max_offset("t", 0);
    (0..300).for_each(|n| wire.post(&poll(&format!("{large} OR b={n}"))));
    let refusal = wire.read();
    assert!(refusal.remark.is_some_and(|remark| remark.contains("large filters")));
    assert!(anonymous_bytes(broker.pid()) < ALLOWED);
    println!("beside them: {}", bystander(&broker.address(), ROUNDS, 1024));
}
