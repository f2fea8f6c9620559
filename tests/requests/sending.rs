//! Which sends are refused, and the order of those that are not.

use ringmq_harness::queue;
use ringmq_remoting::code::response::*;

use crate::wire::{Wire, property, send, send_batch};
use crate::with_each_thread_count;

#[test]
fn batches_that_ask_to_wait_and_sends_to_system_topics_are_refused() {
    with_each_thread_count("", |broker| {
        let (mut wire, topics) = (Wire::to(&broker.address()), broker.counter("topics"));
        for (name, value, sys_flag, words) in [
            ("DELAY", "3", 0, "delayed"),
            ("TIMER_DELAY_SEC", "10", 0, "timed"),
            ("TIMER_DELAY_MS", "10000", 0, "timed"),
            ("TIMER_DELIVER_MS", "99999999999999", 0, "timed"),
            ("TRAN_MSG", "true", 4, "transactional"),
        ] {
            let asking = |request: ringmq_remoting::Command| {
                request.with("properties", property(name, value)).with("sysFlag", sys_flag)
            };
            wire.refused(MESSAGE_ILLEGAL, words, &asking(send_batch("new", 0, 2, b"x")));
        }
        for topic in ["SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC"] {
            wire.refused(NO_PERMISSION, "only the broker", &send(topic, 0, "x"));
        }
        wire.ok(&send("t", 0, "level 0 is no delay").with("properties", property("DELAY", "0")));
        assert_eq!((broker.counter("msgPutTotalTodayNow"), broker.counter("topics")), (1, topics));
        broker.restart();
        assert_eq!(broker.read(&queue("t", 0)).len(), 1);
    });
}

#[test]
fn sends_to_one_queue_keep_their_order_across_threads_and_creations() {
    const PRODUCERS: usize = 4;
    const SENDS: usize = 4000;
    // New topics keep turning up in mid-stream, for all the producers at once.
    let place = |n: usize| (format!("new-{}", n % (1 + n / 500)), (n / 7 % 4) as i32);
    with_each_thread_count("", |broker| {
        let address = broker.address();
        std::thread::scope(|scope| {
            for producer in 0..PRODUCERS {
                let mut wire = Wire::to(&address);
                let request = move |n| send(&place(n).0, place(n).1, format!("{producer} {n}"));
                scope.spawn(move || {
                    let answers = wire.pipeline((0..SENDS).map(request));
                    assert!(answers.iter().all(|answer| answer.head.code == SUCCESS));
                });
            }
        });
        for (topic, id) in (0..SENDS).map(place).collect::<std::collections::BTreeSet<_>>() {
            let stored = broker.read(&queue(&topic, id));
            for producer in 0..PRODUCERS {
                let bodies =
                    stored.iter().map(|message| str::from_utf8(&message.stored_body).unwrap());
                let own = bodies.filter_map(|body| body.strip_prefix(&format!("{producer} ")));
                let expected = (0..SENDS).filter(|&n| place(n) == (topic.clone(), id));
                assert!(own.map(|n| n.parse::<usize>().unwrap()).eq(expected), "{topic} {id}");
            }
        }
        assert_eq!(broker.counter("hopsBetweenThreads") > 0, broker.counter("threads") > 1);
    });
}

#[test]
fn a_refused_creation_answers_only_its_own_send() {
    with_each_thread_count("autoCreateTopicEnable=false", |broker| {
        let requests = (0..200).map(|n| send(["t", "absent"][n % 2], 0, "x"));
        let answers = Wire::to(&broker.address()).pipeline(requests);
        let codes = answers.iter().map(|answer| answer.head.code);
        assert!(codes.eq([SUCCESS, TOPIC_NOT_EXIST].repeat(100)));
        assert_eq!(broker.counter("msgPutTotalTodayNow"), 100);
    });
}

#[test]
fn a_bad_send_back_is_refused_unless_its_client_would_take_that_for_success() {
    use ringmq_remoting::code::request::CONSUMER_SEND_MSG_BACK;
    use ringmq_remoting::{Command, Language};
    with_each_thread_count("", |broker| {
        let (mut wire, mut go) =
            (Wire::to(&broker.address()), Command::request(CONSUMER_SEND_MSG_BACK));
        (go.head.language, go.head.opaque) = (Language::GO, 77);
        // More than a connection may have unanswered.
        (0..100).for_each(|_| wire.post(&go));
        let answer = wire.expect(SYSTEM_ERROR, &Command::request(CONSUMER_SEND_MSG_BACK));
        assert_ne!(answer.head.opaque, 77);
    });
}
