//! Long polls. Each test goes through all four queues, so both threads' own logs and others'.

use std::time::{Duration, Instant};

use ringmq_harness::eventually;
use ringmq_remoting::code::request::{POP_MESSAGE, QUERY_CONSUMER_OFFSET, UPDATE_CONSUMER_OFFSET};
use ringmq_remoting::code::response::*;
use ringmq_remoting::pull::flag;

use crate::wire::{Wire, about, bodies, long_poll, numbered, property, send};
use crate::with_each_thread_count;

/// Returns once the poll is parked, which a later request that overtakes it shows.
fn park(wire: &mut Wire, queue: i32, poll: &ringmq_remoting::Command) {
    wire.post(poll);
    wire.max_offset("t", queue);
}

#[test]
fn a_message_wakes_every_poll_on_its_queue_and_no_other() {
    with_each_thread_count("", |broker| {
        let connect = || Wire::to(&broker.address());
        let (mut producer, mut consumers) = (connect(), [connect(), connect(), connect()]);
        for queue in 0..4 {
            consumers.iter_mut().for_each(|wire| park(wire, queue, &long_poll("t", queue, 0)));
            // One that leaves does the others no harm.
            park(&mut connect(), queue, &long_poll("t", queue, 0));
        }
        for queue in 0..4 {
            producer.ok(&send("t", queue, [queue as u8]));
            for wire in &mut consumers {
                assert_eq!(bodies(&wire.read()), [[queue as u8]]);
            }
        }
    });
}

#[test]
fn no_message_slips_past_a_poll() {
    with_each_thread_count("", |broker| {
        let (mut producer, mut consumer) =
            (Wire::to(&broker.address()), Wire::to(&broker.address()));
        for n in 0..1000u64 {
            let queue = (n % 4) as i32;
            producer.post(&send("t", queue, n.to_string()));
            assert_eq!(
                bodies(&consumer.call(&long_poll("t", queue, n / 4))),
                [n.to_string().as_bytes()]
            );
            producer.read();
        }
    });
}

#[test]
fn a_poll_times_out_and_not_early() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        for queue in 0..4 {
            let start = Instant::now();
            let poll = long_poll("t", queue, 0).with("suspendTimeoutMillis", 100);
            assert_eq!(wire.expect(PULL_NOT_FOUND, &poll).get("nextBeginOffset"), Some("0"));
            assert!(start.elapsed() >= Duration::from_millis(50));
            wire.expect(PULL_NOT_FOUND, &poll.with("suspendTimeoutMillis", -1));
        }
    });
}

#[test]
fn a_poll_sleeps_through_other_tags() {
    with_each_thread_count("", |broker| {
        let (mut producer, mut consumer) =
            (Wire::to(&broker.address()), Wire::to(&broker.address()));
        for queue in 0..4 {
            let tagged = |tag| send("t", queue, tag).with("properties", property("TAGS", tag));
            park(&mut consumer, queue, &long_poll("t", queue, 0).with("subscription", "a || b"));
            for tag in ["c", "d", "b"] {
                producer.ok(&tagged(tag));
            }
            let answer = consumer.read();
            assert_eq!(
                (bodies(&answer), answer.get("nextBeginOffset")),
                (vec![&b"b"[..]], Some("3"))
            );
            park(&mut consumer, queue, &long_poll("t", queue, 3).with("subscription", "a"));
            producer.ok(&tagged("c"));
        }
        // A stop ends the polls as their time would, and they tell how far they have looked.
        broker.restart();
        for _ in 0..4 {
            let answer = consumer.read();
            let outcome = (answer.head.code, answer.get("nextBeginOffset"));
            assert_eq!(outcome, (PULL_RETRY_IMMEDIATELY, Some("4")));
        }
    });
}

#[test]
fn a_woken_poll_does_not_commit_its_stale_offset() {
    with_each_thread_count("", |broker| {
        let (mut other, mut consumer) = (Wire::to(&broker.address()), Wire::to(&broker.address()));
        for queue in 0..4 {
            other.pipeline((0..5).map(|_| send("t", queue, "x")));
            let committed = |wire: &mut Wire| {
                wire.ok(&about(QUERY_CONSUMER_OFFSET, "t", queue))
                    .required::<u64>("offset")
                    .unwrap()
            };
            let flags = flag::SUBSCRIPTION | flag::SUSPEND | flag::COMMIT_OFFSET;
            let poll = long_poll("t", queue, 5).with("sysFlag", flags).with("commitOffset", 2);
            park(&mut consumer, queue, &poll);
            assert_eq!(committed(&mut other), 2);
            other.ok(&about(UPDATE_CONSUMER_OFFSET, "t", queue).with("commitOffset", 5));
            other.ok(&send("t", queue, "wake"));
            assert_eq!(bodies(&consumer.read()), [b"wake"]);
            assert_eq!(committed(&mut other), 5);
        }
    });
}

#[test]
fn pulls_and_pops_end_with_their_connection_and_no_other() {
    with_each_thread_count("", |broker| {
        let polls = |queue| {
            let pop = about(POP_MESSAGE, "t", queue)
                .with("maxMsgNums", 1)
                .with("invisibleTime", 60_000)
                .with("pollTime", 120_000)
                .with("bornTime", 0)
                .with("initMode", 0);
            let pull = long_poll("t", queue, 0);
            let sql = pull.clone().with("expressionType", "SQL92").with("subscription", "a = 1");
            [pull, sql, pop]
        };
        let wait_until = |count| {
            eventually(&format!("{count} wait"), || broker.counter("waitingPolls") == count);
        };
        let (leaving, mut staying) = (Wire::to(&broker.address()), Wire::to(&broker.address()));
        for wire in [&leaving, &staying] {
            (0..4).flat_map(polls).for_each(|poll| wire.post(&poll));
        }
        wait_until(24);
        drop(leaving);
        wait_until(12);

        // These are still on their way to their logs when the connection closes.
        Wire::to(&broker.address()).write(&numbered((0..200).flat_map(|n| polls(n % 4))).0);
        eventually("it is closed", || broker.counter("connections") == 2);
        wait_until(12);

        let mut producer = Wire::to(&broker.address());
        for queue in 0..4 {
            producer.ok(&send("t", queue, [queue as u8]).with("properties", property("a", "1")));
            (0..3).for_each(|_| assert_eq!(bodies(&staying.read()), [[queue as u8]]));
        }
        wait_until(0);
    });
}
