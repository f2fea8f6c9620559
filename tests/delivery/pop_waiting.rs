//! Pops that wait, and all that must wake them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ringmq_remoting::code::response::*;

use crate::asks::*;
use crate::popping::*;
use crate::wire::{numbered, send};
use crate::*;

#[test]
fn every_kind_of_arrival_wakes_a_pop_on_every_queue_and_thread() {
    with_each_thread_count("", |broker, wire| {
        // Connections go to the threads in turn.
        let mut others = Vec::new();
        for (round, id) in (0..6).flat_map(|round| (0..4).map(move |id| (round, id))) {
            others.push(connect(broker));
            let pop = long_pop("t").with("queueId", if round < 3 { -1 } else { id });
            let mut wakes = |request: &ringmq_remoting::Command| {
                let waiter = waiter(broker, &pop);
                wire.ok(request);
                let [popped] = &woken(waiter)[..] else { panic!() };
                assert_eq!(popped.message.queue_id, id as u32);
                popped.clone()
            };
            let popped = wakes(&send("t", id, "plain"));
            assert_eq!(wakes(&popped.hide_for(0)).message.reconsume_times, 1);
            wakes(&send("t", id, "timed").and("TIMER_DELAY_MS", 5));
            let sent = others[0].ok(&half("t", id, "key"));
            wakes(&end(token(&sent), "key", COMMIT));
        }
    });
}

#[test]
fn the_end_of_a_lease_wakes_a_pop_and_not_early() {
    with_each_thread_count("", |broker, wire| {
        for id in 0..4 {
            // The second has begun to wait before there is any lease.
            let pop = long_pop("t").with("invisibleTime", 80);
            let waiters = [waiter(broker, &pop), waiter(broker, &pop)];
            wire.ok(&send("t", id, "body"));
            let mut both = waiters.map(|waiter| woken(waiter).remove(0));
            both.sort_by_key(|popped| popped.message.reconsume_times);
            assert!(both[1].pop_time >= both[0].pop_time + 80);
            wire.ok(&both[1].ack());
        }
    });
}

#[test]
fn one_batch_wakes_as_many_pops_as_it_can_serve() {
    with_each_thread_count("", |broker, wire| {
        let pop = long_pop("t").with("maxMsgNums", 1);
        let waiters: Vec<_> = (0..12).map(|_| waiter(broker, &pop)).collect();
        wire.ok(&wire::send_batch("t", 2, 12, b"body"));
        let mut offsets: Vec<_> =
            waiters.into_iter().flat_map(woken).map(|p| p.message.queue_offset).collect();
        offsets.sort_unstable();
        assert!(offsets.into_iter().eq(0..12));
    });
}

#[test]
fn a_pop_waits_out_its_time() {
    with_each_thread_count("", |_, wire| {
        let before = now();
        let answers = wire.pipeline((0..200).map(|n| pop("t").with("pollTime", 150 - n % 3 * 50)));
        assert!(answers.iter().all(|answer| answer.head.code == POLLING_TIMEOUT));
        assert!(now() >= before + 150);
    });
}

#[test]
fn a_pop_that_waits_learns_of_new_queues() {
    let (broker, mut wire) = start(1, "");
    let old = waiter(&broker, &long_pop("t"));
    broker.create_topic("t", 6);
    let new = waiter(&broker, &long_pop("t"));
    // The older is woken, and must look where the other has been waiting.
    wire.ok(&send("t", 5, "body"));
    wire.ok(&woken(old)[0].hide_for(0));
    assert_eq!(texts_of(&woken(new)), ["body"]);
}

#[test]
fn a_waiter_that_has_gone_takes_nothing() {
    with_each_thread_count("", |broker, wire| {
        let gone: Vec<_> = (0..6).map(|_| waiter(broker, &long_pop("t"))).collect();
        let stays = waiter(broker, &long_pop("t"));
        drop(gone);
        eventually("they have gone", || broker.counter("connections") == 3);
        wire.ok(&send("t", 3, "body"));
        assert_eq!(woken(stays)[0].message.reconsume_times, 0);
    });
}

#[test]
fn a_stop_answers_the_pops_that_wait() {
    for threads in [1, 3] {
        let (mut broker, _) = start(threads, "");
        let mut waiters: Vec<_> = (0..4).map(|_| connect(&broker)).collect();
        for wire in &mut waiters {
            wire.write(&numbered((0..50).map(|n| long_pop("t").with("queueId", n % 5 - 1))).0);
            wire.max_offset("t", 0);
        }
        broker.stop();
        for mut wire in waiters {
            assert!(wire.read_numbered(50).iter().all(|a| a.head.code == POLLING_TIMEOUT));
        }
    }
}

#[test]
fn twenty_consumers_share_four_queues() {
    const COUNT: usize = 3000;
    const INVISIBLE: i64 = 150;
    with_each_thread_count("", |broker, wire| {
        // For each message, the times of its pops, and when its acknowledgement was confirmed.
        let seen = Mutex::new(BTreeMap::<String, (Vec<i64>, Option<i64>)>::new());
        let consume = || {
            let (mut wire, mut count) = (connect(broker), 0);
            let pop = long_pop("t").with("invisibleTime", INVISIBLE).with("maxMsgNums", 4);
            loop {
                for popped in take(&mut wire, &pop) {
                    if popped.text() == "stop" {
                        return count;
                    }
                    let confirmed =
                        (fastrand::u8(..10) > 1).then(|| (wire.ok(&popped.ack()), now()).1);
                    let mut seen = seen.lock().unwrap();
                    let (pops, first) = seen.entry(popped.text()).or_default();
                    pops.push(popped.pop_time);
                    (*first, count) = (first.or(confirmed), count + 1);
                }
            }
        };
        std::thread::scope(|scope| {
            let consumers: Vec<_> = (0..20).map(|_| scope.spawn(consume)).collect();
            eventually("all are connected", || broker.counter("connections") > 21);
            (0..COUNT).for_each(|n| _ = wire.ok(&send("t", n as i32 % 4, n.to_string())));
            let mut is_done = |id| stored_offset(wire, "t", id) == Some(COUNT as u64 / 4);
            eventually("all is acknowledged", || (0..4).all(&mut is_done));
            // Nobody acknowledges these, so they come round to all.
            all_ok(wire, (0..20).map(|n| send("t", n % 4, "stop")));
            let counts: Vec<_> = consumers.into_iter().map(|c| c.join().unwrap()).collect();
            assert!(!counts.contains(&0), "{counts:?}");
        });
        let seen = seen.into_inner().unwrap();
        assert_eq!(seen.len(), COUNT);
        for (key, (mut pops, confirmed)) in seen {
            pops.sort_unstable();
            assert!(pops.windows(2).all(|two| two[1] >= two[0] + INVISIBLE), "{key}: {pops:?}");
            assert!(pops.last() <= confirmed.as_ref(), "{key} came after its acknowledgement");
        }
    });
}

#[test]
fn a_tour_that_takes_many_turns_misses_no_queue() {
    let (broker, mut wire) = start(1, "");
    broker.create_topic("wide", 4096);
    assert!(take(&mut wire, &pop("wide")).is_empty());
    for queue in [0, 2000, 4095] {
        let waiting = waiter(&broker, &long_pop("wide"));
        wire.ok(&send("wide", queue, queue.to_string()));
        assert_eq!(texts_of(&woken(waiting)), [queue.to_string()]);
    }
}
