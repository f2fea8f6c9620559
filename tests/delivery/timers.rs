//! Delay levels and timers: never early, never lost, and in nobody's way.

use ringmq_client::StoredMessage;
use ringmq_harness::{Broker, eventually, queue};
use ringmq_remoting::code::response::*;

use crate::asks::{WithProperty, all_ok, keyed, recall, timer};
use crate::clock::Clock;
use crate::wire::{bodies, long_poll, noise, pull, send, send_batch};
use crate::*;

fn due(message: &StoredMessage) -> i64 {
    message.property("TIMER_OUT_MS").expect("a timer's time").parse().unwrap()
}

/// The numbers that are the unique keys of all the messages in `t`, sorted.
fn numbers(broker: &Broker) -> Vec<usize> {
    let messages = (0..4).flat_map(|id| broker.read(&queue("t", id)));
    let mut numbers: Vec<_> = messages.map(|m| m.id().unwrap().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn every_way_of_asking_wakes_a_pull_and_none_early() {
    with_each_thread_count("messageDelayLevel=50ms 150ms", |_, wire| {
        let asks = [
            ("DELAY", 1, 50),
            ("DELAY", 99, 150),
            ("TIMER_DELAY_MS", 70, 70),
            ("TIMER_DELAY_SEC", 1, 1000),
        ];
        for (id, (name, value, millis)) in (0..).zip(asks) {
            let before = now();
            let sent = wire.ok(&send("t", id, name).and(name, value));
            assert_eq!((sent.required("queueId"), sent.required("queueOffset")), (Ok(id), Ok(0)));
            assert_eq!(bodies(&wire.call(&long_poll("t", id, 0))), [name.as_bytes()]);
            assert!(now() >= before + millis, "{name}={value} came early");
        }
    });
}

#[test]
fn timers_come_in_order_of_time_and_then_of_sending() {
    with_each_thread_count("", |broker, wire| {
        let first = now() + 700;
        let timers = (0..400).map(|n| timer("t", 1, &n.to_string(), first + fastrand::i64(0..40)));
        all_ok(wire, timers);
        let were_all_held = now() < first;
        let messages = await_messages(broker, "t", 1, 400);
        assert!(messages.iter().all(|message| message.store_timestamp >= due(message)));
        assert!(numbers(broker).into_iter().eq(0..400));
        let rank = |message: &StoredMessage| (due(message), text(message).parse::<u32>().unwrap());
        assert!(messages.is_sorted_by_key(rank) || !were_all_held);
    });
}

#[test]
fn a_timer_whose_time_has_passed_overtakes_none_with_that_time() {
    with_each_thread_count("", |broker, wire| {
        let (due, mut count) = (now() + 300, 0);
        while count < 1000 || now() < due + 200 {
            all_ok(wire, (count..count + 200).map(|n| timer("t", 1, &n.to_string(), due)));
            count += 200;
        }
        let messages = await_messages(broker, "t", 1, count);
        assert!(messages.iter().map(|it| text(it).parse::<u64>().unwrap()).eq(0..count));
    });
}

#[test]
fn a_bad_time_is_refused_and_a_past_one_delivers_at_once() {
    let (mut broker, mut wire) = start(3, "");
    let asking = |name, value: &str| send("t", 0, "body").and(name, value);
    for name in ["TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"] {
        for value in ["soon", "1.5", " 1", "9223372036854775808"] {
            wire.refused(MESSAGE_ILLEGAL, "whole numbers", &asking(name, value));
        }
        wire.refused(MESSAGE_ILLEGAL, "timerMaxDelaySec", &asking(name, &i64::MAX.to_string()));
        for value in [0, -1, i64::MIN] {
            let next = wire.max_offset("t", 0);
            let sent = wire.ok(&asking(name, &value.to_string()));
            assert_eq!((sent.required("queueOffset"), sent.get("recallHandle")), (Ok(next), None));
        }
    }
    wire.ok(&asking("TIMER_DELAY_SEC", "31622400"));
    wire.refused(MESSAGE_ILLEGAL, "timerMaxDelaySec", &asking("TIMER_DELAY_SEC", "31622401"));
    wire.expect(MESSAGE_ILLEGAL, &asking("DELAY", "soon"));
    wire.expect(MESSAGE_ILLEGAL, &send_batch("t", 0, 2, b"body").and("TIMER_DELAY_MS", 5));
    wire.expect(MESSAGE_ILLEGAL, &asking("TIMER_DELAY_MS", "5").and("TIMER_DEL_UNIQKEY", "key"));
    wire.expect(MESSAGE_ILLEGAL, &asking("TIMER_DELAY_MS", "5").and("A", "a".repeat(32_620)));
    wire.expect(INVALID_PARAMETER, &asking("TIMER_DELAY_MS", "5").with("queueId", 4));
    assert_eq!(wire.max_offset("t", 0), 9);

    wire.ok(&timer("t", 1, "set before", now() + 500));
    broker.set("timerWheelEnable=false");
    restart(&mut broker, &mut wire);
    wire.refused(SYSTEM_ERROR, "timerWheelEnable", &asking("TIMER_DELAY_MS", "5"));
    await_messages(&broker, "t", 1, 1);
}

#[test]
fn a_huge_timer_comes_whole_among_small_ones() {
    with_each_thread_count("", |broker, wire| {
        let (at, huge) = (now() + 400, noise(1, 4 << 20));
        let timers = [vec![1], huge.clone(), vec![2], huge.clone(), vec![3]];
        all_ok(wire, timers.iter().map(|body| timer("t", 2, "key", at).with_body(&body[..])));
        crash(broker, wire);
        let mut delivered: Vec<_> =
            await_messages(broker, "t", 2, 5).into_iter().map(|m| m.stored_body).collect();
        delivered.sort_by_key(|body| (body.len(), body[0]));
        assert!(delivered == [vec![1], vec![2], vec![3], huge.clone(), huge]);
    });
}

#[test]
fn a_burst_comes_once_while_sends_and_pulls_go_on_and_across_a_kill() {
    const COUNT: usize = 40_000;
    with_each_thread_count("", |broker, wire| {
        let at = now() + 1500;
        all_ok(wire, (0..COUNT).map(|n| timer("t", n as i32 % 4, &n.to_string(), at)));
        let serve_until = |broker: &Broker, wire: &mut wire::Wire, count: usize| {
            eventually("the burst is delivered", || {
                let offset = wire.ok(&send("other", 0, "hi")).required("queueOffset").unwrap();
                assert_eq!(bodies(&wire.call(&pull("other", 0, offset))), [b"hi"]);
                let delivered: u64 = (0..4).map(|id| wire.max_offset("t", id)).sum();
                assert_eq!(broker.counter("heldDamaged"), 0);
                delivered >= count as u64
            });
        };
        await_time(at - 100);
        serve_until(broker, wire, 1);
        crash(broker, wire);
        serve_until(broker, wire, COUNT);
        assert!(numbers(broker).into_iter().eq(0..COUNT));
    });
}

#[test]
fn timers_and_their_handles_outlive_retention_and_restarts() {
    let settings = format!("{SMALL_SEGMENTS}\nfileReservedTime=300ms\ndeleteWhen=*");
    let (mut broker, mut wire) = start(3, &settings);
    let at = now() + HOUR;
    let timers = (0..200).map(|n| timer("t", n % 4, &n.to_string(), at).with_body(noise(0, 9000)));
    let sent = all_ok(&mut wire, timers);
    for recalled in [150..200, 100..150] {
        eventually("the timers have moved", || {
            all_ok(&mut wire, (0..4).map(|id| send("filler", id, noise(0, 100_000))));
            broker.counter("heldMoved") >= 200
        });
        all_ok(&mut wire, sent[recalled].iter().map(|sent| recall("t", sent)));
        crash(&mut broker, &mut wire);
    }
    all_ok(&mut wire, (0..4).map(|id| timer("t", id, &(200 + id).to_string(), at + 1)));
    assert!((0..4).all(|id| wire.max_offset("t", id) == 0));
    broker.set("fileReservedTime=").stop();

    let Some(_later) = Clock::start(&broker, 2 * HOUR) else { return };
    (0..4).for_each(|id| _ = await_messages(&broker, "t", id, 26));
    assert!(numbers(&broker).into_iter().eq((0..100).chain(200..204)));
}

#[test]
fn a_store_full_of_timers_refuses_sends_and_loses_none() {
    let (mut broker, mut wire) = start(1, &format!("{SMALL_SEGMENTS}\nmaxStoreBytes=8MiB"));
    let (at, mut held) = (now() + HOUR, 0);
    eventually("sends are refused", || {
        (0..4).any(|_| {
            let answer =
                wire.call(&timer("t", 0, &held.to_string(), at).with_body(noise(0, 50_000)));
            assert!([SUCCESS, SERVICE_NOT_AVAILABLE].contains(&answer.head.code), "{answer:?}");
            held += usize::from(answer.head.code == SUCCESS);
            answer.remark.is_some_and(|remark| remark.contains("maxStoreBytes"))
        })
    });
    crash(&mut broker, &mut wire);
    broker.set("maxStoreBytes=").stop();
    ringmq_harness::run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
    let Some(_later) = Clock::start(&broker, 2 * HOUR) else { return };
    await_messages(&broker, "t", 0, held as u64);
    assert!(numbers(&broker).into_iter().eq(0..held));
}

#[test]
fn timers_that_fill_the_store_are_all_delivered_and_then_make_room() {
    let (broker, mut wire) = start(1, &format!("{SMALL_SEGMENTS}\nmaxStoreBytes=8MiB"));
    let (at, mut held) = (now() + 3000, 0);
    while now() < at - 200 && held < 400 {
        let answer = wire.call(&timer("t", 0, "key", at).with_body(noise(0, 50_000)));
        assert!([SUCCESS, SERVICE_NOT_AVAILABLE].contains(&answer.head.code), "{answer:?}");
        held += u64::from(answer.head.code == SUCCESS);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    eventually("they have come", || wire.max_offset("t", 0) >= held);
    eventually("sends are taken", || wire.call(&send("t", 1, "hi")).head.code == SUCCESS);
    assert_eq!((wire.max_offset("t", 0), broker.counter("heldDamaged")), (held, 0));
}

#[test]
fn a_damaged_timer_is_counted_and_blocks_no_other() {
    let (mut broker, _) = start(1, SMALL_SEGMENTS);
    broker.stop();
    let Some(mut clock) = Clock::start(&broker, 0) else { return };
    all_ok(
        &mut connect(&broker),
        ["before", "the damaged one", "after"]
            .map(|key| keyed("t", 0, key).and("TIMER_DELAY_SEC", 3600)),
    );
    damage(&broker, b"the damaged one");
    clock.shift(2 * HOUR);
    await_messages(&broker, "t", 0, 2);
    assert_eq!(broker.counter("heldDamaged"), 1);
    clock.process.stop();

    broker.boot();
    connect(&broker).ok(&timer("t", 0, "later", now() + 20));
    await_messages(&broker, "t", 0, 3);
    assert_eq!(texts(&broker, "t", 0), ["before", "after", "later"]);
    assert_eq!(broker.counter("heldDamaged"), 0);
}
