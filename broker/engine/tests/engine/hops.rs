//! Operations on another shard's log. The fixture checks that each result comes out at home.

use ringmq_engine::{Op, Output, ReplyTo, ShardId};
use ringmq_store::QueueOffset;

use crate::broker::{Broker, FAR_QUEUE, GROUP, QUEUE, client, read_from, record};

/// The messages and the batches that a shard has received.
fn received(broker: &mut Broker, shard: usize) -> (u64, u64) {
    let counters = broker.shard(shard).counters();
    (counters.hops.get(), counters.batches.get())
}

#[test]
fn a_turns_appends_hop_in_one_batch_and_their_results_hop_back_in_another() {
    let mut broker = Broker::with_two_shards();
    let appends =
        ["a", "bb", "ccc"].map(|it| broker.append(FAR_QUEUE, &record(FAR_QUEUE, it), |_| {}));
    assert_eq!(appends.map(|it| broker.answer(it).appended()), [0, 1, 2]);
    assert_eq!([received(&mut broker, 0), received(&mut broker, 1)], [(3, 1); 2]);
    assert_eq!(broker.contents(FAR_QUEUE), ["a", "bb", "ccc"]);
}

#[test]
fn an_operation_on_a_shards_own_log_does_not_hop() {
    let mut broker = Broker::with_two_shards();
    broker.send(QUEUE, &["a"]);
    assert_eq!(broker.contents(QUEUE), ["a"]);
    assert_eq!([received(&mut broker, 0), received(&mut broker, 1)], [(0, 0); 2]);
}

#[test]
fn reads_that_hop_back_together_each_keep_their_own_messages() {
    let mut broker = Broker::with_two_shards();
    broker.send(FAR_QUEUE, &["a", "b", "c"]);
    let reads = [1, 3, 0].map(|offset| broker.submit(FAR_QUEUE, Op::Read(read_from(offset))));
    broker.turn(0);
    broker.turn(1);
    assert_eq!(reads.map(|read| broker.has_answer(read)), [false; 3]);
    broker.turn(0);
    assert_eq!(reads.map(|read| broker.has_answer(read)), [true; 3]);
    assert_eq!(reads.map(|read| broker.answer(read).bodies().concat()), ["bc", "", "abc"]);
}

#[test]
fn each_part_of_a_request_gets_a_result_that_bears_its_number() {
    let mut broker = Broker::with_two_shards();
    broker.send(FAR_QUEUE, &["a", "b"]);
    let part = |part| ReplyTo { shard: ShardId(0), request: 7, part };
    broker.shard(0).submit(part(0), &client(0, 1), FAR_QUEUE, Op::EndOffset);
    broker.shard(0).submit(part(1), &client(0, 1), QUEUE, Op::EndOffset);
    for (from, to) in [(0, 1), (1, 0)] {
        let mut batch = broker.shard(from).take_batch(ShardId(to)).unwrap();
        broker.shard(to.into()).receive(&mut batch);
    }
    let results = std::iter::from_fn(|| broker.shard(0).next_result(&mut Vec::new()));
    let ends = results.map(|(to, result)| match result {
        Ok(Output::Offset(Some(end))) => (to, end.0),
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(ends), [(part(1), 0), (part(0), 2)]);
}

#[test]
fn a_query_for_an_offset_waits_for_a_commit_that_is_still_in_another_threads_socket() {
    let mut broker = Broker::with_two_shards();
    broker.send(QUEUE, &["a", "b"]);
    broker.commit(QUEUE, 1);
    let query = broker.submit(QUEUE, Op::CommittedOffset { group: Some(GROUP), or_default: false });
    // Shard 1 hears of the query in a turn that had read its sockets before the commit came.
    [0, 1, 0, 0].into_iter().for_each(|shard| broker.turn(shard));
    assert!(!broker.has_answer(query));

    broker.client = client(1, 1);
    broker.submit(QUEUE, Op::Commit { group: GROUP, offset: QueueOffset(2) });
    assert_eq!(broker.answer(query).offset(), Some(2));
}
