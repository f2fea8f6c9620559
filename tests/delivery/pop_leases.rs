//! Receipts, limits, and the offset of a group that pops.

use ringmq_remoting::Command;
use ringmq_remoting::code::request::BATCH_ACK_MESSAGE;
use ringmq_remoting::code::response::*;
use ringmq_remoting::pull::flag;

use crate::asks::*;
use crate::popping::*;
use crate::wire::{noise, pull, send, send_batch};
use crate::*;

/// For each, the first of its messages and a bit set in Base64.
fn batch_ack(acks: &[(&Popped, &str)]) -> Command {
    let entry = |(Popped { message, pop_time, .. }, bits): &(&Popped, &str)| {
        serde_json::json!({
            "c": "g", "t": "t", "r": "0", "q": message.queue_id, "so": message.queue_offset,
            "rq": 0, "pt": pop_time, "it": 1, "b": bits,
        })
    };
    let body = serde_json::json!({"acks": acks.iter().map(entry).collect::<Vec<_>>()});
    Command::request(BATCH_ACK_MESSAGE).with_body(body.to_string())
}

#[test]
fn leases_and_the_offset_hold_across_a_kill_and_a_stop() {
    for start_again in [crash, restart] {
        let (mut broker, mut wire) = start(3, "");
        all_ok(&mut wire, (0..6).map(|n| send("t", 1, n.to_string())));
        let popped = take(&mut wire, &pop("t").with("maxMsgNums", 5));
        all_ok(&mut wire, [popped[0].ack(), popped[2].ack(), popped[3].hide_for(0)]);
        start_again(&mut broker, &mut wire);
        assert_eq!(stored_offset(&mut wire, "t", 1), Some(1));

        let one = long_pop("t").with("maxMsgNums", 1);
        let mut rest = [take_one(&mut wire, &one), take_one(&mut wire, &one)];
        rest.sort_by_key(Popped::text);
        assert_eq!(texts_of(&rest), ["3", "5"]);
        assert_eq!(rest.each_ref().map(|popped| popped.message.reconsume_times), [1, 0]);
        assert!(take(&mut wire, &pop("t")).is_empty());
        for (ack, offset) in [(&popped[1], 3), (&rest[1], 3), (&rest[0], 4), (&popped[4], 6)] {
            wire.ok(&ack.ack());
            assert_eq!(stored_offset(&mut wire, "t", 1), Some(offset));
        }
    }
}

#[test]
fn a_late_receipt_counts_and_a_false_one_does_not() {
    with_each_thread_count("", |_, wire| {
        wire.ok(&send("t", 2, "body"));
        let first = take_one(wire, &pop("t").with("invisibleTime", 10));
        let second = take_one(wire, &long_pop("t"));
        let time = second.message.property("1ST_POP_TIME").unwrap();
        assert_eq!((second.message.reconsume_times, time.parse()), (1, Ok(first.pop_time)));
        for pop_time in [first.pop_time - 1, second.pop_time + 1, i64::MIN, i64::MAX] {
            let mut false_one = second.clone();
            false_one.pop_time = pop_time;
            wire.ok(&false_one.ack());
            wire.expect(NO_MESSAGE, &false_one.hide_for(0));
        }
        wire.expect(SUBSCRIPTION_GROUP_NOT_EXIST, &second.ack().with("consumerGroup", "none"));
        assert_eq!(stored_offset(wire, "t", 2), Some(0));

        let excused = wire.ok(&second.hide_for(0).with("suspend", true));
        assert!(second.renewed(&excused).pop_time >= second.pop_time);
        assert_eq!(take_one(wire, &long_pop("t")).message.reconsume_times, 1);
        all_ok(wire, [first.ack(), first.ack()]);
        assert_eq!(stored_offset(wire, "t", 2), Some(1));
        wire.expect(NO_MESSAGE, &second.hide_for(0));
    });
}

#[test]
fn a_message_that_keeps_coming_back_does_not_hold_up_its_queue() {
    let (_broker, mut wire) = start(1, "");
    all_ok(&mut wire, ["poison", "a", "b"].map(|body| send("t", 0, body)));
    let turns = [(); 5].map(|()| {
        let popped = take_one(&mut wire, &pop("t").with("maxMsgNums", 1));
        wire.ok(&if popped.text() == "poison" { popped.hide_for(0) } else { popped.ack() });
        await_time(now());
        popped.text()
    });
    assert_eq!(turns, ["poison", "poison", "a", "poison", "b"]);
}

#[test]
fn bad_numbers_are_refused() {
    let (_broker, mut wire) = start(3, "");
    wire.ok(&send("t", 0, "body"));
    for (name, values) in [
        ("maxMsgNums", [0, -1, 33]),
        ("invisibleTime", [-1, i64::MIN, i64::MAX]),
        ("queueId", [4, 5, i32::MAX.into()]),
    ] {
        values.iter().for_each(|v| _ = wire.expect(INVALID_PARAMETER, &pop("t").with(name, v)));
    }
    wire.expect(TOPIC_NOT_EXIST, &pop("none"));
    let popped =
        take_one(&mut wire, &pop("t").with("pollTime", i64::MAX).with("queueId", i32::MIN));
    wire.expect(POLLING_TIMEOUT, &pop("t").with("pollTime", i64::MIN));
    for offset in [1, -1, i64::MAX] {
        wire.expect(NO_MESSAGE, &popped.ack().with("offset", offset));
    }
    for id in [-1, 4] {
        wire.expect(MESSAGE_ILLEGAL, &popped.ack().with("queueId", id));
    }
    for millis in [-1, i64::MAX] {
        wire.expect(INVALID_PARAMETER, &popped.hide_for(millis));
    }
    wire.refused(SYSTEM_ERROR, "POP_CK", &popped.ack().with("extraInfo", "0 1"));
    wire.expect(NO_MESSAGE, &batch_ack(&[]));
    wire.expect(INVALID_PARAMETER, &batch_ack(&[(&popped, "AQ=="), (&popped, "?")]));
    wire.refused(INVALID_PARAMETER, "at most", &batch_ack(&[(&popped, &"/".repeat(12_000))]));
    assert_eq!(stored_offset(&mut wire, "t", 0), Some(0));
}

#[test]
fn a_batch_acknowledges_its_bits_in_several_logs() {
    with_each_thread_count("", |broker, wire| {
        all_ok(wire, (0..4).map(|id| send_batch("t", id, 4, b"body")));
        let popped = take_all(wire, &pop("t"));
        let firsts = popped.iter().filter(|popped| popped.message.queue_offset == 0);
        // The bits 0, 1 and 3.
        wire.ok(&batch_ack(&firsts.map(|first| (first, "Cw==")).collect::<Vec<_>>()));
        crash(broker, wire);
        for popped in &popped {
            let code = if popped.message.queue_offset == 2 { SUCCESS } else { NO_MESSAGE };
            wire.expect(code, &popped.hide_for(0));
        }
    });
}

#[test]
fn a_bad_entry_of_a_batch_is_reported_and_the_others_count() {
    let (_broker, mut wire) = start(1, "");
    wire.ok(&send("t", 0, "body"));
    let good = take_one(&mut wire, &pop("t"));
    let mut bad = good.clone();
    bad.message.queue_id = 99;
    wire.expect(MESSAGE_ILLEGAL, &batch_ack(&[(&bad, "AQ=="), (&good, "AQ==")]));
    wire.expect(NO_MESSAGE, &good.hide_for(0));
}

#[test]
fn an_answer_keeps_to_its_limit_in_bytes_but_has_room_for_one_message() {
    let (_broker, mut wire) = start(1, "");
    let body = |n: usize| noise(n as u64, [100_000, 10, 1 << 20][n % 3]);
    all_ok(&mut wire, (0..24).map(|n| keyed("t", n as i32 % 4, &n.to_string()).with_body(body(n))));
    for times in 0..2 {
        let mut all = Vec::new();
        while all.len() < 24 {
            let answer = wire.call(&long_pop("t"));
            let popped = Popped::all_in(&answer);
            assert!(popped.len() == 1 || answer.body.len() <= 257 << 10);
            all.extend(popped);
        }
        for Popped { message, .. } in &all {
            assert!(message.stored_body == body(message.id().unwrap().parse().unwrap()));
            assert_eq!(message.reconsume_times, times);
        }
        all_ok(&mut wire, all.iter().map(|popped| popped.hide_for(0)));
    }
}

#[test]
fn a_queue_at_its_limit_gives_more_only_after_an_acknowledgement() {
    let settings = "enablePopMessageThreshold=true\npopInflightMessageThreshold=5";
    with_each_thread_count(settings, |broker, wire| {
        wire.ok(&send_batch("t", 1, 20, b"body"));
        let popped = take_all(wire, &pop("t"));
        assert_eq!(popped.len(), 5);
        crash(broker, wire);
        for (request, offset) in [(popped[3].ack(), 5), (popped[2].hide_for(0), 2)] {
            let waiter = waiter(broker, &long_pop("t"));
            wire.ok(&request);
            let [next] = &woken(waiter)[..] else { panic!() };
            assert_eq!(next.message.queue_offset, offset);
        }
        wire.ok(&send("t", 2, "elsewhere"));
        assert_eq!(texts_of(&take_all(wire, &pop("t"))), ["elsewhere"]);
    });
}

#[test]
fn groups_that_never_acknowledge_do_not_stop_the_others() {
    let (_broker, mut wire) = start(1, "");
    all_ok(&mut wire, (0..100).map(|_| send_batch("t", 0, 1000, b"a")));
    for group in 0..5 {
        let pop = pop("t").with("queueId", 0).with("consumerGroup", format!("hoarder-{group}"));
        all_ok(&mut wire, std::iter::repeat_n(pop, 100_000 / 32));
    }
    for _ in 0..3 {
        let popped = take_all(&mut wire, &pop("t"));
        assert!((1..1000).contains(&popped.len()), "it has popped {}", popped.len());
        all_ok(&mut wire, popped.iter().map(Popped::ack));
    }
}

#[test]
fn a_new_group_starts_in_every_queue_at_its_first_pop() {
    with_each_thread_count("initPopOffsetByCheckMsgInMem=false", |_, wire| {
        all_ok(wire, (0..12).map(|n| send("t", n % 4, if n < 8 { "old" } else { "last" })));
        let pop = pop("t").with("initMode", 1);
        let mut popped = take(wire, &pop.clone().with("maxMsgNums", 1));
        all_ok(wire, (0..8).map(|n| send("t", n % 4, "new")));
        popped.extend(take_all(wire, &pop));
        let count = |body| popped.iter().filter(|popped| popped.text() == body).count();
        assert_eq!(["old", "last", "new"].map(count), [0, 4, 8]);
    });
}

#[test]
fn a_group_goes_from_pull_to_pop_and_back() {
    with_each_thread_count("", |broker, wire| {
        all_ok(wire, (0..10).map(|n| send("t", 1, n.to_string())));
        wire.ok(&commit_offset("t", 1, 2));
        let three = pop("t").with("maxMsgNums", 3);
        let popped = take(wire, &three);
        assert_eq!(texts_of(&popped), ["2", "3", "4"]);
        all_ok(wire, [popped[0].ack(), popped[2].ack()]);
        assert_eq!(stored_offset(wire, "t", 1), Some(3));
        // A consumer that is leaving commits what it found, which says nothing new.
        wire.ok(&commit_offset("t", 1, 3));
        wire.ok(&popped[1].hide_for(HOUR));

        let flags = flag::SUBSCRIPTION | flag::COMMIT_OFFSET;
        wire.ok(&pull("t", 1, 7).with("sysFlag", flags).with("commitOffset", 7));
        restart(broker, wire);
        wire.expect(NO_MESSAGE, &popped[1].hide_for(0));
        assert_eq!(texts_of(&take_all(wire, &three)), ["7", "8", "9"]);
    });
}

#[test]
fn leases_on_messages_that_retention_has_taken_end() {
    let settings = format!("{SMALL_SEGMENTS}\nfileReservedTime=1h\ndeleteWhen=*");
    let (mut broker, mut wire) = start(1, &settings);
    wire.ok(&send_batch("t", 0, 100, b"old"));
    let popped = take(&mut wire, &pop("t"));
    all_ok(&mut wire, popped[1..].iter().map(|popped| popped.hide_for(0)));
    broker.set("fileReservedTime=0");
    restart(&mut broker, &mut wire);
    eventually("they have gone", || wire.call(&pull("t", 0, 0)).head.code == PULL_OFFSET_MOVED);
    broker.set("fileReservedTime=1h");
    restart(&mut broker, &mut wire);
    wire.ok(&send("t", 0, "new"));
    // Its acknowledgement would be refused, so the first must not hold an ordered queue.
    let new = take_one(&mut wire, &pop("t").with("order", true));
    wire.ok(&new.ack());
    assert_eq!((new.text().as_str(), stored_offset(&mut wire, "t", 0)), ("new", Some(101)));
}
