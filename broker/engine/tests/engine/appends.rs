//! When an append is answered, and with what.

use ringmq_engine::transactions::Decision;
use ringmq_engine::{ErrorKind, Op, Output, ShardCommand};
use ringmq_store::{AppendError, Hold, PhysicalOffset};

use crate::broker::{Answer, Broker, FAR_QUEUE, QUEUE, START, read_from, record};
use crate::common;

#[test]
fn an_append_is_neither_answered_nor_readable_until_its_write_is_done() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a"]);
    broker.is_disk_stalled = true;
    let append = broker.append(QUEUE, &record(QUEUE, "b"), |_| {});
    broker.advance(5000);
    assert!(broker.is_waiting(append));
    assert_eq!(broker.contents(QUEUE), ["a"]);

    broker.is_disk_stalled = false;
    assert_eq!(broker.answer(append).appended(), 1);
    broker.cut_power_and_restart();
    assert_eq!(broker.contents(QUEUE), ["a", "b"]);
}

#[test]
fn an_append_of_many_records_is_answered_with_the_offsets_of_its_first() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a"]);
    let batch = broker.append(QUEUE, &[record(QUEUE, "b"), record(QUEUE, "c")].concat(), |_| {});
    let next = broker.append(QUEUE, &record(QUEUE, "d"), |_| {});
    let other = broker.append(FAR_QUEUE, &record(FAR_QUEUE, "e"), |_| {});

    let Ok(Output::Appended { offset, physical_offset, .. }) = broker.answer(batch).result else {
        panic!("the batch was not appended");
    };
    assert_eq!(offset.0, 1);
    assert_eq!(broker.answer(next).appended(), 3);
    assert_eq!(broker.answer(other).appended(), 0);
    let read = broker.call(QUEUE, Op::Read(read_from(1)));
    assert_eq!(read.bodies(), ["b", "c", "d"]);
    assert_eq!(common::parse(&read.records[0]).physical_offset(), physical_offset);
}

#[test]
fn a_failed_write_fails_its_append_and_every_later_one() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a"]);
    broker.disk.machine().error_odds = Some(1);
    let append = broker.append(QUEUE, &record(QUEUE, "b"), |_| {});
    assert_eq!(broker.answer(append).error(), ErrorKind::DiskFailed);

    broker.disk.machine().error_odds = None;
    let append = broker.append(QUEUE, &record(QUEUE, "c"), |_| {});
    assert_eq!(broker.answer(append).error(), ErrorKind::DiskFailed);
    assert_eq!(broker.contents(QUEUE), ["a"]);
}

#[test]
fn a_fence_refuses_appends_until_it_is_lifted_and_a_resignation_for_good() {
    let mut broker = Broker::new();
    let reason = || AppendError::Fenced("not the master".into());
    let mut append_after = |command| {
        broker.shard(0).command(command);
        let append = broker.append(QUEUE, &record(QUEUE, "a"), |_| {});
        broker.answer(append)
    };
    assert_eq!(append_after(ShardCommand::SetFence(Some(reason()))).error(), ErrorKind::Fenced);
    assert_eq!(append_after(ShardCommand::SetFence(None)).appended(), 0);
    assert_eq!(append_after(ShardCommand::Resign(reason())).error(), ErrorKind::Fenced);
    assert_eq!(append_after(ShardCommand::SetFence(None)).error(), ErrorKind::Fenced);
}

fn decide(broker: &mut Broker, half_message: PhysicalOffset, claim: u64, commits: bool) -> Answer {
    let to = broker.new_request();
    broker.shard(0).end_transaction(to, Decision { half_message, claims: [claim; 2], commits });
    broker.answer(to)
}

#[test]
fn a_half_message_joins_its_queue_only_if_its_first_valid_decision_is_a_commit() {
    let mut broker = Broker::with_two_shards();
    let [kept, dropped] = ["kept", "dropped"].map(|body| {
        let hold = Hold::Half { claim: 7, check_at: START + 6000 };
        let append = broker.append(FAR_QUEUE, &record(FAR_QUEUE, body), |it| it.hold = Some(hold));
        PhysicalOffset::unpack(broker.answer(append).placed()[0].physical_offset as i64).unwrap()
    });
    assert_eq!(decide(&mut broker, kept, 8, true).error(), ErrorKind::UnknownTransaction);
    assert!(broker.contents(FAR_QUEUE).is_empty());

    decide(&mut broker, dropped, 7, false).done();
    decide(&mut broker, kept, 7, true).done();
    assert_eq!(decide(&mut broker, dropped, 7, true).error(), ErrorKind::UnknownTransaction);
    assert_eq!(broker.contents(FAR_QUEUE), ["kept"]);
}
