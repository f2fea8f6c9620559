//! Taking a timer back.

use ringmq_remoting::Command;
use ringmq_remoting::code::response::*;
use ringmq_remoting::recall::RecallHandle;

use crate::asks::{WithProperty, all_ok, keyed, recall, timer};
use crate::clock::Clock;
use crate::*;

fn forged(sent: &Command, change: impl FnOnce(&mut RecallHandle)) -> Command {
    let mut handle = sent.required("recallHandle").unwrap();
    change(&mut handle);
    recall("t", sent).with("recallHandle", handle)
}

#[test]
fn a_recall_takes_only_its_own_timer_and_holds_across_a_kill() {
    for threads in [1, 3] {
        let (mut broker, mut wire) = start(threads, "");
        broker.create_topic("other", 4);
        let at = now() + HOUR;
        let keys = ["twice", "kept", "after the kill", "forged"];
        let sent = all_ok(&mut wire, keys.map(|key| timer("t", 1, key, at)));
        for answer in all_ok(&mut wire, [recall("t", &sent[0]), recall("t", &sent[0])]) {
            assert_eq!(answer.get("msgId"), Some("twice"));
        }
        crash(&mut broker, &mut wire);
        wire.ok(&recall("t", &sent[2]));

        let victim = &sent[3];
        for refused in [
            recall("other", victim),
            recall("t", victim).with("recallHandle", "?"),
            forged(victim, |handle| handle.broker_name = "broker-b".into()),
            forged(victim, |handle| handle.queue = u32::MAX),
            forged(victim, |handle| handle.physical_offset = u64::MAX),
            forged(victim, |handle| handle.physical_offset += 1 << 40),
            forged(victim, |handle| handle.due = i64::MIN),
        ] {
            wire.refused(ILLEGAL_OPERATION, "recall failed", &refused);
        }
        wire.expect(TOPIC_NOT_EXIST, &recall("none", victim));
        // As in RocketMQ, the answer does not say whether such a timer exists.
        wire.call(&forged(victim, |handle| handle.due += 1));
        wire.call(&forged(victim, |handle| handle.due = i64::MAX));
        wire.call(&forged(victim, |handle| handle.physical_offset -= 1));
        wire.call(&forged(victim, |handle| handle.queue ^= 1));
        wire.ok(&timer("t", 1, "last", at + 2));
        broker.kill();

        let Some(_later) = Clock::start(&broker, 2 * HOUR) else { return };
        await_messages(&broker, "t", 1, 3);
        assert_eq!(texts(&broker, "t", 1), ["kept", "forged", "last"]);
    }
}

#[test]
fn a_recall_that_races_its_timer_either_takes_it_or_is_refused() {
    with_each_thread_count("", |broker, wire| {
        let mut expected = Vec::new();
        for n in 0..200 {
            let (key, millis) = (n.to_string(), [1, 1, 2, 500][n % 4]);
            let sent = wire.ok(&keyed("t", 1, &key).and("TIMER_DELAY_MS", millis));
            std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..3000)));
            match wire.call(&recall("t", &sent)).head.code {
                SUCCESS => {}
                ILLEGAL_OPERATION => expected.push(key),
                other => panic!("a recall got {other}"),
            }
        }
        let last = wire.ok(&keyed("t", 1, "last").and("TIMER_DELAY_MS", 501));
        expected.push("last".into());
        eventually("the last has come", || texts(broker, "t", 1).contains(&"last".into()));
        assert_eq!(texts(broker, "t", 1), expected);
        wire.refused(ILLEGAL_OPERATION, "time has come", &recall("t", &last));
    });
}

#[test]
fn recall_can_be_turned_off_and_a_delay_level_has_no_handle() {
    let (_broker, mut wire) = start(1, "recallMessageEnable=false");
    let sent = wire.ok(&timer("t", 0, "key", now() + HOUR));
    wire.refused(NO_PERMISSION, "recallMessageEnable", &recall("t", &sent));
    assert_eq!(wire.ok(&keyed("t", 0, "key").and("DELAY", 9)).get("recallHandle"), None);
}
