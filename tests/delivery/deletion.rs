//! A topic that is deleted and created again inherits nothing.

use ringmq_remoting::Command;
use ringmq_remoting::code::request::{HEART_BEAT, QUERY_MESSAGE};
use ringmq_remoting::code::response::*;
use ringmq_remoting::pull::flag;

use crate::asks::*;
use crate::clock::Clock;
use crate::popping::*;
use crate::wire::{pull, send};
use crate::*;

fn by_key(key: &str) -> Command {
    Command::request(QUERY_MESSAGE)
        .with("topic", "t")
        .with("key", key)
        .with("maxNum", 32)
        .with("beginTimestamp", 0)
        .with("endTimestamp", i64::MAX)
}

#[test]
fn nothing_of_a_deleted_topic_comes_back() {
    let stay = |_: &mut Broker, _: &mut Wire| {};
    for (threads, start_again) in [(1, crash as fn(&mut _, &mut _)), (3, stay), (3, restart)] {
        let (mut broker, mut wire) = start(threads, "");
        let at = now() + HOUR;
        let old = all_ok(&mut wire, (0..4).map(|id| keyed("t", id, "old").and("KEYS", "name")));
        let timers = all_ok(&mut wire, (0..4).map(|id| timer("t", id, "timer", at)));
        let halves = all_ok(&mut wire, (0..4).map(|id| half("t", id, "half")));
        let receipts = take_all(&mut wire, &pop("t"));
        wire.ok(&send_back("g", token(&old[0]), -1));
        wire.ok(&resend("g", broker.read(&queue("%DLQ%g", 0))[0].offset_id.physical_offset));
        wire.ok(&rewind(-1).with("queueId", 3));
        assert_eq!(lock(&mut wire, "a", &[0, 1]), [0, 1]);
        wire.ok(&by_key("name"));

        wire.ok(&delete_topic("t"));
        start_again(&mut broker, &mut wire);
        wire.expect(TOPIC_NOT_EXIST, &pop("t"));
        broker.create_topic("t", 4);
        assert!((0..4).all(|id| stored_offset(&mut wire, "t", id).is_none()));
        all_ok(&mut wire, (0..4).map(|id| send("t", id, "new")));
        let new = take_all(&mut wire, &pop("t"));
        assert_eq!(texts_of(&new), ["new"; 4]);
        assert_eq!(lock(&mut wire, "b", &[0, 1]), [0, 1]);
        for _ in 0..2 {
            wire.expect(QUERY_NOT_FOUND, &by_key("name"));
            for id in 0..4 {
                for sent in [&old, &timers, &halves] {
                    wire.expect(SYSTEM_ERROR, &view(token(&sent[id])));
                }
                wire.expect(SYSTEM_ERROR, &send_back("g", token(&old[id]), -1));
                wire.expect(SYSTEM_ERROR, &end(token(&halves[id]), "half", COMMIT));
                wire.expect(ILLEGAL_OPERATION, &recall("t", &timers[id]));
                wire.ok(&receipts[id].ack());
            }
            assert!((0..4).all(|id| stored_offset(&mut wire, "t", id) == Some(0)));
            assert_eq!(broker.counter("transactionsOpen"), 0);
            start_again(&mut broker, &mut wire);
        }
        all_ok(&mut wire, (0..4).map(|id| timer("t", id, "last", at + 1)));
        broker.kill();

        let Some(_later) = Clock::start(&broker, 2 * HOUR) else { return };
        for id in 0..4 {
            await_messages(&broker, "t", id, 2);
            assert_eq!(texts(&broker, "t", id), ["new", "last"]);
        }
        assert_eq!(broker.counter("heldDelivered"), 4);
    }
}

#[test]
fn pops_that_wait_are_told_and_get_no_old_message() {
    with_each_thread_count("", |broker, wire| {
        all_ok(wire, (0..4).map(|id| send("t", id, "old")));
        take_all(wire, &pop("t"));
        let waiters = [-1, -1, -1, 2].map(|id| waiter(broker, &long_pop("t").with("queueId", id)));
        wire.ok(&delete_topic("t"));
        for mut waiter in waiters {
            assert_eq!(waiter.read().head.code, TOPIC_NOT_EXIST);
        }
    });
}

#[test]
fn unique_keys_are_not_inherited() {
    let (mut broker, mut wire) = start(1, "");
    for body in ["first", "second", "third"] {
        wire.ok(&set_topic("d", 1, "+dedup.window=3600"));
        if body == "third" {
            crash(&mut broker, &mut wire);
        }
        wire.ok(&keyed("d", 0, "key").with_body(body));
        assert_eq!(texts(&broker, "d", 0), [body]);
        wire.ok(&delete_topic("d"));
    }
    wire.ok(&delete_topic("never was"));
    wire.refused(INVALID_PARAMETER, "own topics", &delete_topic("TBW102"));
}

#[test]
fn a_consumer_that_stays_online_starts_the_new_topic_from_its_first_message() {
    let stay = |_: &mut Broker, _: &mut Wire| {};
    let subscribed = serde_json::json!([{ "topic": "t", "subString": "*", "subVersion": 1 }]);
    // The second consumer assigns itself queues.
    for (topics, start_again) in
        [(subscribed, stay as fn(&mut _, &mut _)), (serde_json::json!([]), crash)]
    {
        let (mut broker, mut wire) = start(3, "");
        let consumer = serde_json::json!({ "groupName": "g", "subscriptionDataSet": topics });
        let heartbeat = serde_json::json!({ "clientID": "one", "consumerDataSet": [consumer] });
        wire.ok(&Command::request(HEART_BEAT).with_body(heartbeat.to_string()));
        all_ok(&mut wire, (0..3).map(|_| send("t", 0, "old")));
        wire.ok(&commit_offset("t", 0, 3));

        wire.ok(&delete_topic("t"));
        start_again(&mut broker, &mut wire);
        all_ok(&mut wire, (0..5).map(|_| send("t", 0, "new")));
        wire.ok(&commit_offset("t", 0, 3));
        let flags = flag::SUBSCRIPTION | flag::COMMIT_OFFSET;
        let stale = pull("t", 0, 3).with("sysFlag", flags).with("commitOffset", 3);
        assert_eq!(wire.expect(PULL_OFFSET_MOVED, &stale).get("nextBeginOffset"), Some("0"));
        assert_eq!(stored_offset(&mut wire, "t", 0), Some(0));
    }
}
