//! Commits, resets, and where a group without an offset starts.

use ringmq_engine::ReadOutcome::{AtEnd, Found, Reset, WouldSkip};
use ringmq_engine::{Commit, LogCommand, Op, Read, ShardCommand};
use ringmq_store::QueueOffset;

use crate::broker::{Broker, FAR_QUEUE, GROUP, OTHER_GROUP, Options, QUEUE, client, read_from};

/// The queue has the messages a, b and c.
fn broker_with(in_memory_bytes: u64) -> Broker {
    let mut broker = Broker::with(Options { in_memory_bytes, ..Options::default() });
    broker.send(QUEUE, &["a", "b", "c"]);
    broker
}

fn broker() -> Broker {
    broker_with(u64::MAX)
}

fn first_read(from: u64) -> Op {
    Op::Read(Read { checks_start: true, ..read_from(from) })
}

const OFFSET_OR_DEFAULT: Op = Op::CommittedOffset { group: Some(GROUP), or_default: true };

#[test]
fn a_commit_sets_one_groups_offset_in_one_queue_without_waiting_for_the_disk() {
    let mut broker = broker();
    broker.is_disk_stalled = true;
    assert_eq!(broker.committed(QUEUE), None);
    for offset in [2, 1] {
        broker.commit(QUEUE, offset);
        assert_eq!(broker.committed(QUEUE), Some(offset));
    }
    assert_eq!(broker.committed(FAR_QUEUE), None);
    let anothers = Op::CommittedOffset { group: Some(OTHER_GROUP), or_default: false };
    assert_eq!(broker.call(QUEUE, anothers).offset(), None);
}

#[test]
fn a_commit_survives_a_power_cut_after_a_second_or_a_flush() {
    let mut broker = broker();
    broker.commit(QUEUE, 1);
    broker.advance(1000);
    broker.cut_power_and_restart();
    assert_eq!(broker.committed(QUEUE), Some(1));

    broker.commit(QUEUE, 2);
    broker.command(QUEUE, LogCommand::FlushOffsets).unwrap();
    broker.cut_power_and_restart();
    assert_eq!(broker.committed(QUEUE), Some(2));
}

#[test]
fn a_read_commits_the_offset_that_it_carries_unless_that_is_past_the_end() {
    let mut broker = broker();
    for (carried, committed) in [(2, 2), (4, 2), (3, 3)] {
        broker.call(QUEUE, Op::Read(Read { commit: Some(QueueOffset(carried)), ..read_from(3) }));
        assert_eq!(broker.committed(QUEUE), Some(committed));
    }
}

#[test]
fn a_waiting_read_does_not_commit_its_offset_again_when_it_wakes() {
    let mut broker = broker();
    let (commit, wait_until) = (Some(QueueOffset(1)), Some(broker.in_millis(1000)));
    let read = broker.submit(QUEUE, Op::Read(Read { commit, wait_until, ..read_from(3) }));
    assert_eq!(broker.committed(QUEUE), Some(1));
    broker.commit(QUEUE, 3);
    broker.send(QUEUE, &["d"]);
    assert_eq!(broker.answer(read).read(), (Found, 4));
    assert_eq!(broker.committed(QUEUE), Some(3));
}

#[test]
fn a_new_group_is_told_to_start_at_0_only_in_a_queue_that_is_empty_or_still_in_memory() {
    assert_eq!(broker().call(QUEUE, OFFSET_OR_DEFAULT).offset(), Some(0));
    let mut broker = broker_with(0);
    assert_eq!(broker.call(FAR_QUEUE, OFFSET_OR_DEFAULT).offset(), Some(0));
    assert_eq!(broker.call(QUEUE, OFFSET_OR_DEFAULT).offset(), None);
    broker.commit(QUEUE, 2);
    assert_eq!(broker.call(QUEUE, OFFSET_OR_DEFAULT).offset(), Some(2));
}

#[test]
fn a_consumer_that_got_no_offset_is_sent_back_to_what_it_would_skip() {
    let mut broker = broker();
    assert_eq!(broker.call(QUEUE, first_read(3)).read(), (WouldSkip, 0));
    broker.commit(QUEUE, 1);
    assert_eq!(broker.call(QUEUE, first_read(3)).read(), (WouldSkip, 1));
}

#[test]
fn a_consumer_whose_start_was_accepted_is_checked_again_only_after_it_asks_for_its_offset() {
    let mut broker = broker();
    broker.commit(QUEUE, 1);
    assert_eq!(broker.call(QUEUE, first_read(1)).read(), (Found, 3));
    assert_eq!(broker.call(QUEUE, first_read(3)).read(), (AtEnd, 3));

    let checked = std::mem::replace(&mut broker.client, client(0, 2));
    assert_eq!(broker.call(QUEUE, first_read(3)).read(), (WouldSkip, 1));
    broker.client = checked;
    assert_eq!(broker.committed(QUEUE), Some(1));
    assert_eq!(broker.call(QUEUE, first_read(3)).read(), (WouldSkip, 1));
}

#[test]
fn the_start_that_a_new_group_chooses_in_an_old_queue_is_committed() {
    let mut broker = broker_with(0);
    assert_eq!(broker.call(QUEUE, first_read(3)).read(), (AtEnd, 3));
    assert_eq!(broker.committed(QUEUE), Some(3));
}

#[test]
fn a_reset_ignores_commits_until_a_read_is_told_of_it_even_across_a_power_cut() {
    let mut broker = broker();
    broker.commit(QUEUE, 3);
    broker.reset(QUEUE, 1);
    broker.commit(QUEUE, 3);
    assert_eq!(broker.committed(QUEUE), Some(1));
    broker.cut_power_and_restart();
    broker.commit(QUEUE, 3);
    assert_eq!(broker.committed(QUEUE), Some(1));

    assert_eq!(broker.call(QUEUE, Op::Read(read_from(3))).read(), (Reset, 1));
    assert_eq!(broker.call(QUEUE, Op::Read(read_from(3))).read(), (AtEnd, 3));
    broker.commit(QUEUE, 2);
    assert_eq!(broker.committed(QUEUE), Some(2));
}

#[test]
fn a_reset_wakes_a_waiting_read_and_lasts_until_a_new_one() {
    let mut broker = broker();
    let wait_until = Some(broker.in_millis(1000));
    let read = broker.submit(QUEUE, Op::Read(Read { wait_until, ..read_from(3) }));
    broker.reset(QUEUE, 1);
    assert_eq!(broker.answer(read).read(), (Reset, 1));
    assert_eq!(broker.call(QUEUE, Op::Read(read_from(3))).read(), (Reset, 1));
}

#[test]
fn a_consumer_that_is_already_where_a_reset_puts_it_is_not_moved() {
    let mut broker = broker();
    broker.reset(QUEUE, 1);
    assert_eq!(broker.call(QUEUE, Op::Read(read_from(1))).bodies(), ["b", "c"]);
    assert_eq!(broker.call(QUEUE, Op::Read(read_from(3))).read(), (AtEnd, 3));
}

#[test]
fn a_dropped_group_loses_its_offset_and_its_reset() {
    let mut broker = broker();
    broker.reset(QUEUE, 1);
    broker.shard(0).command(ShardCommand::DropGroup(GROUP));
    assert_eq!(broker.committed(QUEUE), None);
    assert_eq!(broker.call(QUEUE, Op::Read(read_from(3))).read(), (AtEnd, 3));
}

fn annotated(offset: u64, annotation: &str) -> Option<Commit> {
    Some(Commit { offset: QueueOffset(offset), annotation: annotation.as_bytes().into() })
}

fn stored_commit(broker: &mut Broker) -> Option<Commit> {
    let (reply, mut commits) = tokio::sync::oneshot::channel();
    let read = LogCommand::Commits { group: GROUP, queues: None, reply };
    broker.shard(0).command(ShardCommand::Log(QUEUE.log, read));
    commits.try_recv().unwrap().pop().map(|(_, commit)| commit)
}

#[test]
fn an_awaited_commit_and_its_annotation_survive_a_power_cut_at_once() {
    let mut broker = broker();
    broker.reset(QUEUE, 3);
    for commit in [annotated(1, "a"), annotated(1, "b"), annotated(2, "b"), None, annotated(2, "")]
    {
        let commits = vec![(QUEUE.id, commit.clone())];
        broker.command(QUEUE, |done| LogCommand::Commit { group: GROUP, commits, done }).unwrap();
        broker.cut_power_and_restart();
        assert_eq!(stored_commit(&mut broker), commit);
    }
}

#[test]
fn a_repeated_commit_waits_for_the_first_and_a_plain_one_has_no_annotation() {
    let mut broker = broker();
    broker.is_disk_stalled = true;
    let mut outcomes = [(); 2].map(|()| {
        let (done, outcome) = tokio::sync::oneshot::channel();
        let commit =
            LogCommand::Commit { group: GROUP, commits: vec![(QUEUE.id, annotated(1, "a"))], done };
        broker.shard(0).command(ShardCommand::Log(QUEUE.log, commit));
        broker.settle();
        outcome
    });
    assert!(outcomes.iter_mut().all(|it| it.try_recv().is_err()));
    broker.is_disk_stalled = false;
    broker.settle();
    assert_eq!(outcomes.map(|mut it| it.try_recv()), [Ok(Ok(())), Ok(Ok(()))]);
    broker.commit(QUEUE, 2);
    assert_eq!(stored_commit(&mut broker), annotated(2, ""));
}
