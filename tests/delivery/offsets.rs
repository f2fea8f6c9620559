//! Where a consumer starts in a queue that it takes over.

use ringmq_remoting::Command;
use ringmq_remoting::code::request::{QUERY_CONSUMER_OFFSET, UPDATE_CONSUMER_OFFSET};
use ringmq_remoting::code::response::*;
use ringmq_remoting::pull::flag;

use crate::asks::*;
use crate::wire::{about, bodies, pull, send};
use crate::*;

/// No queue that has a message counts as young.
const ALL_OLD: &str = "accessMessageInMemoryMaxRatio=0";

/// As a consumer asks, which lets the broker choose for a group without an offset.
fn start_of(wire: &mut Wire, topic: &str) -> Option<u64> {
    wire.call(&about(QUERY_CONSUMER_OFFSET, topic, 0)).optional("offset").unwrap()
}

/// The pull of a push consumer that holds no offset.
fn first_pull(offset: u64) -> Command {
    pull("t", 0, offset).with("commitOffset", -1)
}

fn fill(wire: &mut Wire, count: usize) {
    all_ok(wire, (0..count).map(|n| send("t", 0, n.to_string())));
}

#[test]
fn a_new_group_is_told_to_start_at_the_end_of_an_empty_queue() {
    let settings = format!("{SMALL_SEGMENTS}\nfileReservedTime=300ms\ndeleteWhen=*");
    let (broker, mut wire) = start(1, &settings);
    assert_eq!(["t", "absent"].map(|topic| start_of(&mut wire, topic)), [Some(0); 2]);
    assert_eq!(stored_offset(&mut wire, "t", 0), None);

    fill(&mut wire, 3);
    eventually("the messages expire", || {
        ringmq_harness::block_on(broker.client().min_offset(&queue("t", 0))).unwrap() == 3
    });
    assert_eq!(start_of(&mut wire, "t"), Some(3));
}

/// The C++ client takes any failure of its query for "no offset", and asks for the end.
#[test]
fn a_consumer_that_missed_its_offset_is_sent_back_to_it() {
    with_each_thread_count(ALL_OLD, |broker, wire| {
        fill(wire, 50);
        wire.ok(&commit_offset("t", 0, 4));
        for mut consumer in [connect(broker), connect(broker)] {
            let answer = consumer.expect(PULL_RETRY_IMMEDIATELY, &first_pull(50));
            assert_eq!(answer.get("nextBeginOffset"), Some("4"));
            // It fetches ahead before it has consumed anything.
            assert_eq!(bodies(&consumer.call(&first_pull(4)))[0], b"4");
            assert_eq!(bodies(&consumer.call(&first_pull(36))).len(), 14);
            // It takes the queue again, and misses the answer once more.
            start_of(&mut consumer, "t");
            consumer.expect(PULL_RETRY_IMMEDIATELY, &first_pull(50));
        }
        assert_eq!(stored_offset(wire, "t", 0), Some(4));
        // A pull consumer reads where it likes.
        assert_eq!(bodies(&wire.call(&pull("t", 0, 49))), [b"49"]);
    });
}

#[test]
fn a_new_group_that_missed_its_answer_still_reads_a_young_queue_from_its_start() {
    let (_broker, mut wire) = start(1, "");
    fill(&mut wire, 5);
    let answer = wire.expect(PULL_RETRY_IMMEDIATELY, &first_pull(5));
    assert_eq!(answer.get("nextBeginOffset"), Some("0"));
}

#[test]
fn the_end_at_which_a_group_starts_holds_for_its_next_member() {
    let (broker, mut wire) = start(1, ALL_OLD);
    fill(&mut wire, 5);
    assert_eq!(start_of(&mut wire, "t"), None);
    connect(&broker).expect(PULL_NOT_FOUND, &first_pull(5));
    fill(&mut wire, 3);
    assert_eq!(start_of(&mut wire, "t"), Some(5));
}

#[test]
fn the_next_owner_reads_the_offset_that_the_last_has_sent() {
    let (broker, mut wire) = start(3, "");
    let mut members = Vec::from_iter((0..3).map(|_| connect(&broker)));
    all_ok(&mut wire, (0..1200).map(|n| send("t", n % 4, "x")));
    // Each has been accepted by now.
    members.iter_mut().for_each(|member| _ = member.max_offset("t", 0));
    for offset in 1..=300 {
        for (queue, (last, next)) in [(0, 1), (1, 2), (2, 0), (0, 2)].into_iter().enumerate() {
            let mut commit = match offset % 2 {
                0 => about(UPDATE_CONSUMER_OFFSET, "t", queue as i32),
                _ => pull("t", queue as i32, 300)
                    .with("sysFlag", flag::SUBSCRIPTION | flag::COMMIT_OFFSET)
                    .with("expressionType", "SQL92")
                    .with("subscription", "a = 1"),
            };
            commit.head = commit.head.oneway();
            members[last].post(&commit.with("commitOffset", offset));
            assert_eq!(stored_offset(&mut members[next], "t", queue as i32), Some(offset));
        }
    }
}
