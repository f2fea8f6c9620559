//! Negative, extreme and unreadable numbers, and queues that do not exist.

use ringmq_harness::queue;
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::*;

use crate::storm::valid_requests;
use crate::wire::{Wire, about, bodies, pull, send};
use crate::with_each_thread_count;

pub const EXTREMES: [&str; 9] = [
    "-1",
    "0",
    "65536",
    "2147483647",
    "-2147483648",
    "2147483648",
    "9223372036854775807",
    "-9223372036854775808",
    "1e3",
];
const NOT_NUMBERS: [&str; 4] = ["9223372036854775808", "1.5", "0x10", "one"];

#[test]
fn any_number_in_any_field_gets_an_answer() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        let mut stored = 0;
        for request in valid_requests() {
            let numeric = request.fields().iter().filter(|(_, value)| value.parse::<i64>().is_ok());
            for (name, _) in numeric {
                let is_send = matches!(
                    request.head.code,
                    SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE
                ) && ["topic", "b"].iter().any(|name| request.get(name) == Some("t"));
                // A pop that may wait is answered, but not soon.
                for value in
                    EXTREMES.iter().filter(|value| name != "pollTime" || value.starts_with('-'))
                {
                    let answer = wire.call(&request.clone().with(name, value));
                    if is_send && answer.head.code == SUCCESS {
                        stored += answer.get("msgId").unwrap().split(',').count();
                    }
                }
                for value in NOT_NUMBERS {
                    let answer = wire.call(&request.clone().with(name, value));
                    assert_ne!(answer.head.code, SUCCESS, "{name}={value} in {request:?}");
                }
            }
        }
        broker.restart();
        assert_eq!((0..4).map(|id| broker.read(&queue("t", id)).len()).sum::<usize>(), stored);
    });
}

#[test]
fn unknown_queues_are_errors() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        for id in [4, i32::MAX, -1, i32::MIN] {
            wire.refused(INVALID_PARAMETER, "4 queues", &pull("t", id, 0));
            for code in [14, 15, 29, 30, 31, 32] {
                let request = about(code, "t", id).with("commitOffset", 0).with("timestamp", 0);
                wire.refused(INVALID_PARAMETER, "4 queues", &request);
            }
            // A negative one leaves the choice to the broker.
            match id {
                ..0 => {
                    assert!(wire.ok(&send("t", id, "x")).required::<u32>("queueId").unwrap() < 4)
                }
                _ => wire.refused(INVALID_PARAMETER, "4 queues", &send("t", id, "x")),
            }
        }
        wire.expect(TOPIC_NOT_EXIST, &pull("absent", 0, 0));
        let commit = about(UPDATE_CONSUMER_OFFSET, "absent", 0).with("commitOffset", 0);
        wire.expect(TOPIC_NOT_EXIST, &commit);
        assert_eq!(broker.counter("msgPutTotalTodayNow"), 2);
    });
}

#[test]
fn negative_and_distant_offsets_change_nothing() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        wire.pipeline((0..40).map(|_| send("t", 0, "x")));
        for (offset, next) in [(-1, "0"), (i64::MIN, "0"), (41, "40"), (i64::MAX, "40")] {
            let answer =
                wire.expect(PULL_OFFSET_MOVED, &pull("t", 0, 0).with("queueOffset", offset));
            assert_eq!((answer.get("nextBeginOffset"), answer.body.len()), (Some(next), 0));
        }
        assert_eq!(bodies(&wire.call(&pull("t", 0, 0).with("maxMsgNums", 0))).len(), 1);
        for count in [-1, i32::MIN] {
            wire.refused(
                INVALID_PARAMETER,
                "maxMsgNums",
                &pull("t", 0, 0).with("maxMsgNums", count),
            );
        }
        assert_eq!(bodies(&wire.call(&pull("t", 0, 0).with("maxMsgNums", i32::MAX))).len(), 32);

        let commit =
            |offset: i64| about(UPDATE_CONSUMER_OFFSET, "t", 0).with("commitOffset", offset);
        wire.ok(&commit(7));
        wire.refused(INVALID_PARAMETER, "negative", &commit(-1));
        wire.ok(&pull("t", 0, 0).with("sysFlag", 5).with("commitOffset", -5));
        assert_eq!(wire.ok(&about(QUERY_CONSUMER_OFFSET, "t", 0)).get("offset"), Some("7"));

        let shrink = TopicConfig::new("t", 4).to_request().with("readQueueNums", -1);
        wire.refused(INVALID_PARAMETER, "readQueueNums", &shrink);
    });
}
