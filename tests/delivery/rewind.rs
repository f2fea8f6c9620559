//! Resetting a group's offsets.

use ringmq_remoting::code::response::*;
use ringmq_remoting::pull::flag;

use crate::asks::*;
use crate::popping::*;
use crate::wire::{Wire, bodies, long_poll, pull, send};
use crate::*;

/// Gives each queue two old messages and a new one. Returns a time between them.
fn fill(wire: &mut Wire) -> i64 {
    all_ok(wire, (0..8).map(|n| send("t", n % 4, "old")));
    let between = now() + 1;
    await_time(between);
    all_ok(wire, (0..4).map(|id| send("t", id, "new")));
    between
}

#[test]
fn a_group_that_is_offline_finds_its_new_offsets_after_a_kill() {
    with_each_thread_count("", |broker, wire| {
        let between = fill(wire);
        for (time, offset) in [(between, 2), (-1, 3), (0, 0), (i64::MAX, 3), (between, 2)] {
            wire.ok(&rewind(time));
            crash(broker, wire);
            assert_eq!([0, 1, 2, 3].map(|id| stored_offset(wire, "t", id)), [Some(offset); 4]);
        }
        assert_eq!(bodies(&wire.call(&pull("t", 1, 2))), [b"new"]);
        wire.ok(&commit_offset("t", 1, 3));
        assert_eq!(stored_offset(wire, "t", 1), Some(3));
    });
}

#[test]
fn a_consumer_that_is_online_is_moved_and_cannot_undo_it() {
    with_each_thread_count("", |broker, wire| {
        fill(wire);
        let mut waiting = connect(broker);
        waiting.post(&long_poll("t", 1, 3));
        waiting.max_offset("t", 1);
        wire.ok(&rewind(0));
        let moved = waiting.read();
        assert_eq!((moved.head.code, moved.get("nextBeginOffset")), (PULL_OFFSET_MOVED, Some("0")));

        wire.ok(&commit_offset("t", 2, 3));
        crash(broker, wire);
        wire.ok(&commit_offset("t", 2, 3));
        let flags = flag::SUBSCRIPTION | flag::COMMIT_OFFSET;
        let stale = pull("t", 2, 3).with("sysFlag", flags).with("commitOffset", 3);
        assert_eq!(wire.expect(PULL_OFFSET_MOVED, &stale).get("nextBeginOffset"), Some("0"));
        assert_eq!(stored_offset(wire, "t", 2), Some(0));
        assert_eq!(bodies(&wire.call(&pull("t", 2, 0))).len(), 3);
    });
}

#[test]
fn one_queue_is_reset_to_an_offset_within_it() {
    let (_broker, mut wire) = start(3, "");
    fill(&mut wire);
    let to = |id: i32, offset: i64| rewind(0).with("queueId", id).with("offset", offset);
    for offset in [4, -2, i64::MAX] {
        wire.refused(SYSTEM_ERROR, "out of range", &to(1, offset));
    }
    for id in [4, i32::MAX] {
        wire.expect(INVALID_PARAMETER, &to(id, 0));
    }
    wire.expect(TOPIC_NOT_EXIST, &rewind(0).with("topic", "none"));
    wire.expect(SUBSCRIPTION_GROUP_NOT_EXIST, &rewind(0).with("group", "none"));
    wire.ok(&to(1, 1));
    assert_eq!([0, 1, 2].map(|id| stored_offset(&mut wire, "t", id)), [None, Some(1), None]);
}

#[test]
fn a_group_that_pops_starts_over_and_its_receipts_are_void() {
    with_each_thread_count("", |broker, wire| {
        let between = fill(wire);
        let before = take_all(wire, &pop("t"));
        all_ok(wire, before[..6].iter().map(Popped::ack));
        await_time(now());
        let waiter = waiter(broker, &long_pop("t"));
        wire.ok(&rewind(between));
        let again = [woken(waiter), take_all(wire, &pop("t"))].concat();
        assert_eq!(texts_of(&again), ["new"; 4]);
        assert!(again.iter().all(|popped| popped.message.reconsume_times == 0));
        all_ok(wire, before.iter().map(Popped::ack));
        assert_eq!([0, 1, 2, 3].map(|id| stored_offset(wire, "t", id)), [Some(2); 4]);

        wire.ok(&rewind(0));
        crash(broker, wire);
        assert_eq!(take_all(wire, &pop("t")).len(), 12);
        wire.ok(&rewind(-1));
        crash(broker, wire);
        assert!(take(wire, &pop("t")).is_empty());
        assert_eq!([0, 1, 2, 3].map(|id| stored_offset(wire, "t", id)), [Some(3); 4]);
    });
}

#[test]
fn the_waiting_pull_of_a_consumer_that_has_left_does_not_use_up_a_reset() {
    with_each_thread_count("", |broker, wire| {
        fill(wire);
        let [gone, mut live] = [(); 2].map(|()| {
            let mut waiting = connect(broker);
            waiting.post(&long_poll("t", 1, 3));
            waiting.max_offset("t", 1);
            waiting
        });
        drop(gone);
        wire.ok(&rewind(0));
        assert_eq!(live.read().head.code, PULL_OFFSET_MOVED);
        wire.ok(&commit_offset("t", 1, 3));
        assert_eq!(stored_offset(wire, "t", 1), Some(0));

        let flags = flag::SUBSCRIPTION | flag::COMMIT_OFFSET;
        let committing =
            |offset| pull("t", 1, offset).with("sysFlag", flags).with("commitOffset", offset);
        [0, 2].into_iter().for_each(|offset| drop(live.ok(&committing(offset))));
        live.expect(PULL_OFFSET_MOVED, &committing(10));
        assert_eq!(stored_offset(wire, "t", 1), Some(2), "a commit past the end is not kept");
    });
}
