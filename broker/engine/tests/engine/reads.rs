//! Reading from an offset, and waiting at the end of a queue.

use ringmq_engine::ReadOutcome::{AfterEnd, AtEnd, BeforeStart, Found, NoneMatched};
use ringmq_engine::{ErrorKind, Filter, FilterKind, LogCommand, Op, Output, Read, ShardCommand};
use ringmq_store::Limits;

use crate::broker::{Broker, FAR_QUEUE, QUEUE, client, read_from, tags};

/// A read that may wait for a second.
fn long_poll(broker: &Broker, offset: u64) -> Read {
    Read { wait_until: Some(broker.in_millis(1000)), ..read_from(offset) }
}

#[test]
fn a_read_gives_no_more_than_its_limit_and_says_where_to_go_on() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b", "c", "d"]);
    let limits = Limits { messages: 2, ..read_from(1).limits };
    let answer = broker.call(QUEUE, Op::Read(Read { limits, ..read_from(1) }));
    assert_eq!(answer.read(), (Found, 3));
    assert_eq!(answer.bodies(), ["b", "c"]);
}

#[test]
fn a_read_that_waits_in_a_deleted_topic_is_not_sent_back_to_the_start() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b"]);
    let read = broker.submit(QUEUE, Op::Read(long_poll(&broker, 2)));
    assert!(broker.is_waiting(read));
    broker.shard(0).command(ShardCommand::Log(QUEUE.log, LogCommand::DropQueues(vec![QUEUE.id])));
    broker.advance(1000);
    assert_eq!(broker.answer(read).error(), ErrorKind::UnknownTopic);
}

#[test]
fn a_read_outside_the_queue_is_sent_to_the_nearer_end_without_waiting() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b"]);
    let (before, after) = (Read { from: None, ..long_poll(&broker, 0) }, long_poll(&broker, 3));
    assert_eq!(broker.call(QUEUE, Op::Read(before)).read(), (BeforeStart, 0));
    assert_eq!(broker.call(QUEUE, Op::Read(after)).read(), (AfterEnd, 2));
}

#[test]
fn a_waiting_read_is_woken_by_a_message_in_its_own_queue() {
    let mut broker = Broker::new();
    let read = broker.submit(QUEUE, Op::Read(long_poll(&broker, 0)));
    broker.send(FAR_QUEUE, &["elsewhere"]);
    assert!(broker.is_waiting(read));

    broker.send(QUEUE, &["a"]);
    let answer = broker.answer(read);
    assert_eq!(answer.read(), (Found, 1));
    assert_eq!(answer.bodies(), ["a"]);
    // Its deadline passes without a second result.
    broker.advance(1000);
}

#[test]
fn a_waiting_read_ends_empty_at_its_deadline() {
    let mut broker = Broker::new();
    let read = broker.submit(QUEUE, Op::Read(long_poll(&broker, 0)));
    broker.advance(999);
    assert!(broker.is_waiting(read));
    broker.advance(1);
    assert_eq!(broker.answer(read).read(), (AtEnd, 0));
}

#[test]
fn a_waiting_read_moves_past_other_tags_and_goes_on_waiting() {
    let mut broker = Broker::new();
    let [for_b, for_c] = ["b", "c"].map(|tag| {
        broker.submit(QUEUE, Op::Read(Read { filter: tags(tag), ..long_poll(&broker, 0) }))
    });
    broker.send(QUEUE, &["a", "b"]);
    assert_eq!(broker.answer(for_b).bodies(), ["b"]);
    assert!(broker.is_waiting(for_c));
    broker.advance(1000);
    assert_eq!(broker.answer(for_c).read(), (NoneMatched, 2));
}

#[test]
fn a_read_with_an_sql_filter_waits_for_cold_pages_and_gives_what_matches() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b", "c"]);
    broker.disk.machine().chill();
    let filter = Filter::parse(FilterKind::Sql, "TAGS <> 'b'").unwrap();
    let answer = broker.call(QUEUE, Op::Read(Read { filter, ..read_from(0) }));
    assert_eq!(answer.read(), (Found, 3));
    assert_eq!(answer.bodies(), ["a", "c"]);
}

#[test]
fn a_close_cancels_that_clients_waiting_reads_on_every_shard() {
    let mut broker = Broker::with_two_shards();
    let reads = [QUEUE, FAR_QUEUE].map(|it| broker.submit(it, Op::Read(long_poll(&broker, 0))));
    let closing = std::mem::replace(&mut broker.client, client(0, 2));
    let anothers = broker.submit(FAR_QUEUE, Op::Read(long_poll(&broker, 0)));
    broker.settle();

    broker.shard(0).close_client(&closing, true);
    for read in reads {
        assert!(matches!(broker.answer(read).result, Ok(Output::Cancelled)));
    }
    assert!(broker.is_waiting(anothers));
}

#[test]
fn a_shard_that_stops_serving_answers_its_waiting_reads_and_lets_no_more_wait() {
    let mut broker = Broker::new();
    let read = broker.submit(QUEUE, Op::Read(long_poll(&broker, 0)));
    assert!(broker.is_waiting(read));
    broker.shard(0).set_serving(false);
    assert_eq!(broker.answer(read).read(), (AtEnd, 0));
    assert_eq!(broker.call(QUEUE, Op::Read(long_poll(&broker, 0))).read(), (AtEnd, 0));
}
