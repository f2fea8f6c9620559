//! Send-backs, dead letters, and the locks that orderly consumers take.

use ringmq_remoting::code::request::UNLOCK_BATCH_MQ;
use ringmq_remoting::code::response::*;
use ringmq_remoting::pull::flag;

use crate::asks::*;
use crate::popping::{long_pop, pop, take, take_one, texts_of, waiter, woken};
use crate::wire::{Wire, pull, send};
use crate::*;

/// Returns its physical offset in the group's dead-letter topic.
fn bury(broker: &Broker, wire: &mut Wire, token: u64) -> u64 {
    wire.ok(&send_back("g", token, -1));
    broker.read(&queue("%DLQ%g", 0)).last().unwrap().offset_id.physical_offset
}

#[test]
fn retries_climb_the_ladder_and_end_as_dead_letters() {
    with_each_thread_count("messageDelayLevel=1h 1h 30ms 60ms 90ms", |broker, wire| {
        let sent = wire.ok(&keyed("t", 1, "key").and("TAGS", "tag"));
        let mut latest = token(&sent);
        for (times, (level, millis)) in (1..).zip([("3", 30), ("4", 60), ("5", 90), ("5", 90)]) {
            let before = now();
            wire.ok(&send_back("g", latest, 0).with("maxReconsumeTimes", 4));
            if times == 2 {
                crash(broker, wire);
            }
            let retry = await_messages(broker, "%RETRY%g", 0, times).pop().unwrap();
            assert!(retry.store_timestamp >= before + millis);
            assert_eq!((retry.reconsume_times, retry.queue_offset), (times as i32, times - 1));
            let names = ["DELAY", "RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "UNIQ_KEY", "TAGS"];
            let expected = [level, "t", sent.get("msgId").unwrap(), "key", "tag"];
            assert_eq!(names.map(|name| retry.property(name).unwrap()), expected);
            latest = retry.offset_id.physical_offset;
        }
        wire.ok(&send_back("g", latest, 0).with("maxReconsumeTimes", 4));
        wire.ok(&send_back("g", token(&sent), -1));
        crash(broker, wire);
        let dead = broker.read(&queue("%DLQ%g", 0));
        assert_eq!(dead.iter().map(|dead| dead.reconsume_times).collect::<Vec<_>>(), [5, 1]);
        assert_eq!(wire.max_offset("%RETRY%g", 0), 4);
    });
}

#[test]
fn extreme_counts_and_levels_stay_on_the_ladder() {
    let (broker, mut wire) = start(1, "messageDelayLevel=1ms 2ms");
    for (times, level) in [(i32::MIN, 0), (0, i32::MAX), (i32::MAX, 0), (0, i32::MIN)] {
        let sent = wire.ok(&send("t", 0, "body").with("reconsumeTimes", times));
        wire.ok(&send_back("g", token(&sent), level));
    }
    assert_eq!(await_messages(&broker, "%RETRY%g", 0, 2).len(), 2);
    assert_eq!(wire.max_offset("%DLQ%g", 0), 2);
}

#[test]
fn a_forged_offset_copies_nothing() {
    with_each_thread_count("", |broker, wire| {
        let real = token(&wire.ok(&send("t", 1, "real")));
        // A whole record inside a body is still no message.
        let record = wire.ok(&view(real)).body;
        let carrier = token(&wire.ok(&send("t", 1, record)));
        let held = token(&wire.ok(&timer("t", 1, "held", now() + HOUR)));
        let far = [held, real + (1 << 30), real ^ 1 << 60, 0, i64::MAX as u64];
        for forged in (carrier + 1..carrier + 120).chain(far) {
            wire.refused(SYSTEM_ERROR, "can not find", &send_back("g", forged, -1));
            wire.refused(SYSTEM_ERROR, "can not find", &resend("g", forged));
        }
        wire.expect(SYSTEM_ERROR, &send_back("g", 0, -1).with("offset", -1));
        wire.expect(INVALID_PARAMETER, &send_back("no such name", real, -1));
        wire.refused(ILLEGAL_OPERATION, "no dead letter", &resend("g", real));
        assert_eq!(wire.max_offset("%DLQ%g", 0), 0);

        let dead = bury(broker, wire, real);
        broker.create_group("other");
        wire.refused(ILLEGAL_OPERATION, "no dead letter", &resend("other", dead));
    });
}

#[test]
fn a_broker_that_takes_no_sends_makes_no_copies() {
    let (mut broker, mut wire) = start(1, "");
    let sent = token(&wire.ok(&send("t", 0, "body")));
    let dead = bury(&broker, &mut wire, sent);
    broker.set("brokerPermission=4");
    restart(&mut broker, &mut wire);
    wire.refused(NO_PERMISSION, "brokerPermission", &send_back("g", sent, 0));
    wire.refused(NO_PERMISSION, "brokerPermission", &resend("g", dead));
}

#[test]
fn the_longest_names_have_retries_and_dead_letters() {
    let (mut broker, mut wire) = start(3, "messageDelayLevel=1ms");
    let (group, topic) = ("g".repeat(255), "t".repeat(127));
    let sent = token(&wire.ok(&send(&topic, 0, "body")));
    let pop = long_pop(&topic).with("consumerGroup", &group);
    take_one(&mut wire, &pop);
    all_ok(&mut wire, [send_back(&group, sent, 0), send_back(&group, sent, -1)]);
    let dead = &broker.read(&queue(&format!("%DLQ%{group}"), 0))[0];
    wire.ok(&resend(&group, dead.offset_id.physical_offset));
    crash(&mut broker, &mut wire);
    assert_eq!(text(&await_messages(&broker, &format!("%RETRY%{group}"), 0, 1)[0]), "body");
    let resent = take_one(&mut wire, &pop);
    wire.ok(&resent.ack().with("consumerGroup", &group));
    wire.expect(INVALID_PARAMETER, &send_back(&(group + "g"), sent, 0));
}

#[test]
fn a_send_to_the_retry_topic_is_dead_past_the_maximum_or_under_a_lock() {
    with_each_thread_count("messageDelayLevel=1ms", |broker, wire| {
        let retry =
            |key, times| keyed("%RETRY%g", 0, key).and("DELAY", 3).with("reconsumeTimes", times);
        wire.ok(&retry("last try", 16));
        wire.ok(&retry("past the group's", 17));
        wire.ok(&retry("past its own", 3).with("maxReconsumeTimes", 2));
        assert_eq!(lock(wire, "a", &[0]), [0]);
        wire.ok(&retry("locked", 1));
        crash(broker, wire);
        wire.ok(&retry("still locked", 1));
        wire.ok(&locking(UNLOCK_BATCH_MQ, "a", &[0]));
        wire.ok(&retry("unlocked", 1));
        await_messages(broker, "%RETRY%g", 0, 2);
        assert_eq!(texts(broker, "%RETRY%g", 0), ["last try", "unlocked"]);
        let dead = ["past the group's", "past its own", "locked", "still locked"];
        assert_eq!(texts(broker, "%DLQ%g", 0), dead);
    });
}

#[test]
fn locks_hold_across_a_kill_and_a_stop() {
    with_each_thread_count("", |broker, wire| {
        assert_eq!(lock(wire, "a", &[0, 1, 2, 4, -1]), [0, 1, 2]);
        crash(broker, wire);
        assert_eq!(lock(wire, "b", &[0, 1, 2, 3]), [3]);
        wire.ok(&locking(UNLOCK_BATCH_MQ, "a", &[1, 3]));
        assert_eq!(lock(wire, "b", &[0, 1]), [1]);
        crash(broker, wire);
        wire.ok(&locking(UNLOCK_BATCH_MQ, "a", &[2]));
        restart(broker, wire);
        assert_eq!(lock(wire, "c", &[0, 1, 2, 3]), [2]);
        assert_eq!(lock(wire, "a", &[0, 1, 2, 3]), [0]);
    });
}

#[test]
fn a_resent_dead_letter_wakes_a_pop_of_its_own_group_only() {
    with_each_thread_count("", |broker, wire| {
        let sent = token(&wire.ok(&send("t", 1, "body")));
        let other = pop("t").with("consumerGroup", "other");
        let first = take_one(wire, &pop("t"));
        take_one(wire, &other);
        wire.ok(&first.ack());
        let dead = bury(broker, wire, sent);
        // The first creates a topic that the waiting pop has not heard of.
        for _ in 0..2 {
            let waiter = waiter(broker, &long_pop("t"));
            wire.ok(&resend("g", dead));
            let [again] = &woken(waiter)[..] else { panic!() };
            assert_eq!((again.text().as_str(), again.message.reconsume_times), ("body", 0));
            wire.ok(&again.ack());
        }
        wire.ok(&resend("g", dead));
        crash(broker, wire);
        assert_eq!(texts_of(&take(wire, &pop("t"))), ["body"]);
        assert!(take(wire, &other).is_empty());
        assert_eq!((wire.max_offset("t", 1), wire.max_offset("%RETRY%g", 0)), (1, 0));
    });
}

#[test]
fn a_resent_dead_letter_is_pulled_even_if_its_group_once_popped() {
    with_each_thread_count("", |broker, wire| {
        let sent = token(&wire.ok(&send("t", 1, "body")));
        let dead = bury(broker, wire, sent);
        wire.ok(&resend("g", dead));
        assert_eq!(wire.max_offset("%RETRY%g", 0), 1);

        take_one(wire, &pop("t"));
        let flags = flag::SUBSCRIPTION | flag::COMMIT_OFFSET;
        wire.call(&pull("t", 1, 1).with("sysFlag", flags).with("commitOffset", 1));
        wire.ok(&resend("g", dead));
        let resent = broker.read(&queue("%RETRY%g", 0));
        assert_eq!(resent.len(), 2);
        assert_eq!((resent[1].reconsume_times, resent[1].property("RETRY_TOPIC")), (0, Some("t")));
    });
}
