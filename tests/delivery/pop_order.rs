//! Ordered pops, and priorities.

use ringmq_remoting::Command;
use ringmq_remoting::code::response::*;

use crate::asks::*;
use crate::popping::*;
use crate::wire::send;
use crate::*;

fn ordered(pop: Command, attempt: &str) -> Command {
    pop.with("order", true).with("attemptId", attempt).with("maxMsgNums", 2)
}

fn urgent(topic: &str, priority: i32) -> Command {
    send(topic, 0, priority.to_string()).and("_SYS_MSG_PRIORITY_", priority)
}

#[test]
fn an_ordered_queue_is_blocked_until_all_is_acknowledged() {
    with_each_thread_count("", |broker, wire| {
        for id in 0..4 {
            all_ok(wire, (0..4).map(|n| send("t", id, n.to_string())));
            let first = take(wire, &ordered(pop("t"), "a"));
            assert_eq!(texts_of(&first), ["0", "1"]);
            wire.ok(&first[1].ack());
            if id == 0 {
                crash(broker, wire);
            }
            let waiter = waiter(broker, &ordered(long_pop("t"), "b"));
            wire.ok(&first[0].ack());
            let second = woken(waiter);
            assert_eq!(texts_of(&second), ["2", "3"]);
            all_ok(wire, second.iter().map(Popped::ack));
        }
    });
}

#[test]
fn the_same_attempt_gets_the_same_messages_and_another_waits_for_their_time() {
    with_each_thread_count("", |broker, wire| {
        all_ok(wire, (0..3).map(|n| send("t", 1, n.to_string())));
        let lost = take(wire, &ordered(pop("t"), "a"));
        crash(broker, wire);
        let answer = wire.call(&ordered(pop("t"), "a"));
        assert_eq!(answer.get("orderCountInfo"), Some("0 1 0"));
        let repeated = Popped::all_in(&answer);
        assert_eq!(texts_of(&repeated), ["0", "1"]);
        wire.ok(&lost[0].ack());
        wire.expect(NO_MESSAGE, &lost[0].hide_for(0));

        wire.ok(&repeated[0].hide_for(0));
        let mut waiter = waiter(broker, &ordered(long_pop("t"), "b"));
        wire.ok(&repeated[1].hide_for(30));
        let answer = waiter.read();
        assert_eq!(texts_of(&Popped::all_in(&answer)), ["0", "1"]);
        assert_eq!(answer.get("orderCountInfo"), Some("0 1 0;0 qo1%0 1;0 qo1%1 1"));
        all_ok(wire, repeated.iter().map(Popped::ack));
        assert_eq!(stored_offset(wire, "t", 1), Some(0));
    });
}

#[test]
fn an_empty_attempt_id_is_nobodys() {
    let (_broker, mut wire) = start(1, "");
    wire.ok(&send("t", 0, "body"));
    take_one(&mut wire, &ordered(pop("t"), ""));
    assert!(take(&mut wire, &ordered(pop("t"), "")).is_empty());
}

#[test]
fn ordered_consumers_that_fail_at_random_keep_each_queue_in_order() {
    const EACH: u64 = 150;
    let (broker, mut wire) = start(3, "");
    all_ok(&mut wire, (0..4).map(|id| wire::send_batch("t", id, EACH as usize, b"body")));
    let done = std::sync::Mutex::new([0; 4]);
    let consume = || {
        let (mut wire, start) = (connect(&broker), std::time::Instant::now());
        while *done.lock().unwrap() != [EACH; 4] {
            assert!(start.elapsed() < ringmq_harness::TIMEOUT, "a queue is stuck");
            let mut has_failed = [false; 4];
            let pop = pop("t").with("order", true).with("maxMsgNums", 3).with("pollTime", 100);
            for popped in take(&mut wire, &pop) {
                let id = popped.message.queue_id as usize;
                has_failed[id] |= fastrand::u8(..5) == 0;
                if has_failed[id] {
                    wire.ok(&popped.hide_for(2));
                    continue;
                }
                assert_eq!(done.lock().unwrap()[id], popped.message.queue_offset);
                done.lock().unwrap()[id] += 1;
                wire.ok(&popped.ack());
            }
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(consume)));
}

#[test]
fn urgent_messages_get_ahead_of_a_backlog() {
    for (threads, is_ascending) in [(1, true), (3, true), (3, false)] {
        let (_broker, mut wire) = start(threads, &format!("priorityOrderAsc={is_ascending}"));
        // The queues of `t` are already spread over the logs.
        for topic in ["born", "t"] {
            wire.ok(&set_topic(topic, 4, "+message.type=PRIORITY"));
            all_ok(&mut wire, (0..200).map(|_| urgent(topic, fastrand::i32(0..6))));
            let popped = take_all(&mut wire, &pop(topic).with("maxMsgNums", 7));
            let rank = |popped: &Popped| popped.text().parse::<i32>().unwrap().min(3);
            assert_eq!(popped.len(), 200);
            assert!(popped.is_sorted_by_key(|p| if is_ascending { -rank(p) } else { rank(p) }));
        }
    }
}

#[test]
fn a_retry_lets_no_lower_priority_ahead() {
    let (_broker, mut wire) = start(1, "");
    wire.ok(&set_topic("t", 4, "+message.type=PRIORITY"));
    wire.ok(&urgent("t", 3));
    let failed = take_one(&mut wire, &pop("t"));
    all_ok(&mut wire, [failed.hide_for(0), urgent("t", 3), urgent("t", 0)]);
    await_time(now() + 1);
    assert_eq!(texts_of(&take_all(&mut wire, &pop("t"))), ["3", "3", "0"]);
}
