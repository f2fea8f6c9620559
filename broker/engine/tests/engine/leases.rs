//! Leasing messages, and the ways in which a lease ends.

use ringmq_engine::{ErrorKind, LeaseRequest, LeaseScan, Op, Output, Receipt, ReplyTo};
use ringmq_records::properties::{self, FIRST_POP_TIME};
use ringmq_store::QueueOffset;

use crate::broker::{
    Answer, Broker, FAR_QUEUE, GROUP, OTHER_GROUP, Options, PRIORITY_QUEUES, QUEUE, START, client,
    tags,
};
use crate::common;

/// A lease of 1000 ms is over after this long, as the clock is read in whole milliseconds.
const EXPIRY: u64 = 1001;

/// It takes all that [`QUEUE`] has, for 1000 ms, and does not wait.
fn request(broker: &Broker) -> LeaseRequest {
    LeaseRequest {
        group: GROUP,
        topic: broker.topic(QUEUE),
        queue: Some(0),
        highest_first: false,
        resent_topic: String::new(),
        filter: tags("*"),
        max_messages: 32,
        lease_millis: 1000,
        is_ordered: false,
        attempt: 0,
        starts_at_first: true,
        wait_until: broker.now.instant,
        quota: None,
    }
}

fn submit(broker: &mut Broker, adjust: impl FnOnce(&mut LeaseRequest)) -> ReplyTo {
    let mut request = request(broker);
    adjust(&mut request);
    broker.submit(QUEUE, Op::Lease(LeaseScan::new(request)))
}

/// Each message's body, with how often it was delivered before.
#[track_caller]
fn messages(answer: &Answer) -> Vec<String> {
    let Ok(Output::Leased(leased)) = &answer.result else { panic!("{:?}", answer.result) };
    let listed = Vec::from_iter(leased.queues.iter().flat_map(|queue| &queue.messages));
    let stored = answer.records.iter().map(|record| common::parse(record).queue_offset());
    assert_eq!(Vec::from_iter(listed.iter().map(|(offset, _)| offset.0)), Vec::from_iter(stored));
    let describe = |(body, (_, retries)): (_, &(_, u32))| format!("{body}:{retries}");
    answer.bodies().into_iter().zip(listed).map(describe).collect()
}

#[track_caller]
fn lease_with(broker: &mut Broker, adjust: impl FnOnce(&mut LeaseRequest)) -> Vec<String> {
    let request = submit(broker, adjust);
    messages(&broker.answer(request))
}

#[track_caller]
fn lease(broker: &mut Broker) -> Vec<String> {
    lease_with(broker, |_| {})
}

#[track_caller]
fn lease_in_order(broker: &mut Broker, attempt_id: &str) -> Vec<String> {
    lease_with(broker, |it| {
        (it.is_ordered, it.max_messages) = (true, 1);
        it.attempt = LeaseRequest::attempt_of(attempt_id);
    })
}

/// The receipt of a request at the start of the test.
const FIRST: Receipt = Receipt { leased_at: START, is_ordered: false };
const NOTHING: [&str; 0] = [];

fn ack(offset: u64, receipt: Receipt) -> Op {
    Op::Ack { group: GROUP, offset: QueueOffset(offset), receipt }
}

fn extend(offset: u64, millis: i64, is_excused: bool) -> Op {
    Op::Extend { group: GROUP, offset: QueueOffset(offset), receipt: FIRST, millis, is_excused }
}

/// The group has just leased these messages.
fn broker_with_leases(bodies: &[&str]) -> Broker {
    let mut broker = Broker::new();
    broker.send(QUEUE, bodies);
    assert_eq!(lease(&mut broker), Vec::from_iter(bodies.iter().map(|body| format!("{body}:0"))));
    broker
}

#[test]
fn a_leased_message_is_hidden_from_its_group_and_from_no_other() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b", "c"]);
    assert_eq!(lease_with(&mut broker, |it| it.max_messages = 2), ["a:0", "b:0"]);
    assert_eq!(lease(&mut broker), ["c:0"]);
    assert_eq!(lease(&mut broker), NOTHING);
    assert_eq!(lease_with(&mut broker, |it| it.group = OTHER_GROUP), ["a:0", "b:0", "c:0"]);
}

#[test]
fn neither_a_lease_nor_an_ack_is_answered_until_it_is_stored() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a"]);
    broker.is_disk_stalled = true;
    let request = submit(&mut broker, |_| {});
    assert!(broker.is_waiting(request));
    broker.is_disk_stalled = false;
    assert_eq!(messages(&broker.answer(request)), ["a:0"]);

    broker.is_disk_stalled = true;
    let acks = [(); 2].map(|()| broker.submit(QUEUE, ack(0, FIRST)));
    assert_eq!(acks.map(|ack| broker.is_waiting(ack)), [true; 2]);
    broker.is_disk_stalled = false;
    acks.into_iter().for_each(|ack| broker.answer(ack).done());
}

#[test]
fn an_expired_lease_is_redelivered_with_its_retries_in_the_record() {
    let mut broker = broker_with_leases(&["a"]);
    for retries in [1, 2] {
        broker.advance(EXPIRY - 1);
        assert_eq!(lease(&mut broker), NOTHING);
        broker.advance(1);
        let request = submit(&mut broker, |_| {});
        let answer = broker.answer(request);
        assert_eq!(messages(&answer), [format!("a:{retries}")]);
        let record = common::parse(&answer.records[0]);
        assert_eq!(record.reconsume_times(), retries);
        assert_eq!(properties::number(record.properties(), FIRST_POP_TIME), Some(START));
    }
}

#[test]
fn an_ack_ends_a_lease_and_the_groups_offset_stays_at_the_first_that_has_none() {
    let mut broker = broker_with_leases(&["a", "b", "c", "d"]);
    for (offset, committed) in [(1, 0), (0, 2), (3, 2)] {
        broker.call(QUEUE, ack(offset, FIRST)).done();
        assert_eq!(broker.committed(QUEUE), Some(committed));
    }
    broker.advance(EXPIRY);
    assert_eq!(lease(&mut broker), ["c:1"]);
    // The receipt of an earlier delivery counts too.
    broker.call(QUEUE, ack(2, FIRST)).done();
    assert_eq!(broker.committed(QUEUE), Some(4));
    broker.advance(EXPIRY);
    assert_eq!(lease(&mut broker), NOTHING);
}

#[test]
fn an_ack_outside_the_queue_and_an_extension_after_an_ack_are_refused() {
    let mut broker = broker_with_leases(&["a"]);
    assert_eq!(broker.call(QUEUE, ack(1, FIRST)).error(), ErrorKind::UnknownLease);
    broker.call(QUEUE, ack(0, FIRST)).done();
    assert_eq!(broker.call(QUEUE, extend(0, 1000, false)).error(), ErrorKind::UnknownLease);
}

#[test]
fn an_extension_runs_from_its_own_time_and_if_excused_counts_no_retry() {
    let mut broker = broker_with_leases(&["a", "b"]);
    broker.advance(400);
    for (offset, is_excused) in [(0, false), (1, true)] {
        let result = broker.call(QUEUE, extend(offset, 2000, is_excused)).result;
        let Ok(Output::Extended { leased_at, millis }) = result else { panic!("{result:?}") };
        assert_eq!((leased_at, millis), (START + 400, 2000));
    }
    broker.advance(2000);
    assert_eq!(lease(&mut broker), NOTHING);
    broker.advance(1);
    assert_eq!(lease(&mut broker), ["a:1", "b:0"]);
}

#[test]
fn retries_and_new_messages_take_turns() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b", "c"]);
    let taken = [(); 4].map(|()| {
        broker.advance(EXPIRY);
        lease_with(&mut broker, |it| it.max_messages = 1).concat()
    });
    assert_eq!(taken, ["a:0", "a:1", "b:0", "a:2"]);
}

#[test]
fn a_waiting_request_is_woken_when_a_lease_expires() {
    let mut broker = broker_with_leases(&["a"]);
    let until = broker.in_millis(5000);
    let waiting = submit(&mut broker, |it| it.wait_until = until);
    broker.advance(EXPIRY - 1);
    assert!(broker.is_waiting(waiting));
    broker.advance(1);
    assert_eq!(messages(&broker.answer(waiting)), ["a:1"]);
}

#[test]
fn a_message_on_another_shard_goes_to_one_waiting_request_and_the_other_ends_empty() {
    let mut broker = Broker::with_two_shards();
    let until = broker.in_millis(500);
    let [first, second] = [(); 2].map(|()| {
        let request = submit(&mut broker, |it| (it.queue, it.wait_until) = (None, until));
        assert!(broker.is_waiting(request));
        request
    });
    broker.send(FAR_QUEUE, &["a"]);
    assert_eq!(messages(&broker.answer(first)), ["a:0"]);
    broker.advance(499);
    assert!(broker.is_waiting(second));
    broker.advance(1);
    assert_eq!(messages(&broker.answer(second)), NOTHING);
}

#[test]
fn nothing_is_leased_to_a_waiting_client_that_has_closed() {
    let mut broker = Broker::new();
    let until = broker.in_millis(5000);
    let waiting = submit(&mut broker, |it| it.wait_until = until);
    assert!(broker.is_waiting(waiting));
    let closing = std::mem::replace(&mut broker.client, client(0, 2));
    broker.shard(0).close_client(&closing, true);
    broker.send(QUEUE, &["a"]);
    assert!(matches!(broker.answer(waiting).result, Ok(Output::Cancelled)));
    assert_eq!(lease(&mut broker), ["a:0"]);
}

#[test]
fn an_ordered_queue_gives_only_the_same_attempt_anything_until_its_lease_is_acknowledged() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b"]);
    assert_eq!(lease_in_order(&mut broker, "one"), ["a:0"]);
    assert_eq!(lease_in_order(&mut broker, "two"), NOTHING);
    assert_eq!(lease_in_order(&mut broker, "one"), ["a:0"]);
    broker.call(QUEUE, ack(0, Receipt { is_ordered: true, ..FIRST })).done();
    assert_eq!(lease_in_order(&mut broker, "two"), ["b:0"]);
}

#[test]
fn an_ordered_queue_honours_only_its_latest_receipt() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b"]);
    assert_eq!(lease_in_order(&mut broker, "one"), ["a:0"]);
    broker.advance(EXPIRY);
    assert_eq!(lease_in_order(&mut broker, "two"), ["a:1"]);
    for (leased_at, committed) in [(START, 0), (START + EXPIRY as i64, 1)] {
        broker.call(QUEUE, ack(0, Receipt { leased_at, is_ordered: true })).done();
        assert_eq!(broker.committed(QUEUE), Some(committed));
    }
}

#[test]
fn a_topic_with_priorities_is_leased_from_the_end_that_the_request_names() {
    let mut broker = Broker::new();
    broker.send(PRIORITY_QUEUES[0], &["low"]);
    broker.send(PRIORITY_QUEUES[1], &["high"]);
    for (group, highest_first, expected) in
        [(GROUP, true, ["high:0", "low:0"]), (OTHER_GROUP, false, ["low:0", "high:0"])]
    {
        let topic = broker.topic(PRIORITY_QUEUES[0]);
        let leased = lease_with(&mut broker, |it| {
            (it.group, it.topic, it.queue, it.highest_first) = (group, topic, None, highest_first);
        });
        assert_eq!(leased, expected);
    }
}

#[test]
fn messages_that_the_filter_passes_over_need_no_ack() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a", "b", "c"]);
    assert_eq!(lease_with(&mut broker, |it| it.filter = tags("b")), ["b:0"]);
    broker.call(QUEUE, ack(1, FIRST)).done();
    assert_eq!(broker.committed(QUEUE), Some(3));
}

#[test]
fn a_group_starts_at_its_offset_or_without_one_at_the_last_message_of_an_old_queue() {
    let mut broker = Broker::with(Options { in_memory_bytes: 0, ..Options::default() });
    broker.send(QUEUE, &["a", "b", "c"]);
    broker.commit(QUEUE, 1);
    assert_eq!(lease(&mut broker), ["b:0", "c:0"]);
    let leased =
        lease_with(&mut broker, |it| (it.group, it.starts_at_first) = (OTHER_GROUP, false));
    assert_eq!(leased, ["c:0"]);
}

#[test]
fn a_queue_at_its_limit_of_leases_gives_one_more_for_each_ack() {
    let mut options = Options::default();
    options.settings.enable_pop_message_threshold = true;
    options.settings.pop_inflight_message_threshold = 2;
    let mut broker = Broker::with(options);
    broker.send(QUEUE, &["a", "b", "c", "d"]);
    assert_eq!(lease(&mut broker), ["a:0", "b:0"]);
    assert_eq!(lease(&mut broker), NOTHING);
    broker.call(QUEUE, ack(1, FIRST)).done();
    assert_eq!(lease(&mut broker), ["c:0"]);
}

#[test]
fn a_reset_leases_from_its_offset_anew_and_voids_earlier_receipts() {
    let mut broker = broker_with_leases(&["a", "b", "c"]);
    broker.advance(10);
    broker.reset(QUEUE, 1);
    assert_eq!(lease(&mut broker), ["b:0", "c:0"]);
    broker.call(QUEUE, ack(1, FIRST)).done();
    assert_eq!(broker.committed(QUEUE), Some(1));
}

#[test]
fn leases_and_acks_survive_a_power_cut() {
    let mut broker = broker_with_leases(&["a", "b", "c"]);
    broker.call(QUEUE, ack(0, FIRST)).done();
    broker.call(QUEUE, ack(2, FIRST)).done();
    broker.cut_power_and_restart();
    assert_eq!(broker.committed(QUEUE), Some(1));
    broker.advance(EXPIRY - 1);
    assert_eq!(lease(&mut broker), NOTHING);
    broker.advance(1);
    assert_eq!(lease(&mut broker), ["b:1"]);
}

#[test]
fn a_step_of_the_clock_makes_a_lease_neither_shorter_nor_longer() {
    for step in [60_000, -60_000] {
        let mut broker = broker_with_leases(&["a"]);
        broker.now.unix_millis += step;
        broker.advance(EXPIRY - 1);
        assert_eq!(lease(&mut broker), NOTHING);
        broker.advance(1);
        assert_eq!(lease(&mut broker), ["a:1"]);
    }
}

/// The wait shows in that it ends with the connection, and nothing is leased.
#[test]
fn a_request_waits_for_its_turn_to_convert_a_batch() {
    let mut broker = Broker::new();
    broker.send_batch(QUEUE, &["a", "b"]);
    for (connection, expected) in [(2, ["a:0", "b:0"]), (3, ["a:1", "b:1"])] {
        let gone = broker.client.clone();
        broker.shard(0).close_client(&gone, false);
        let request = submit(&mut broker, |_| {});
        assert!(matches!(broker.answer(request).result, Ok(Output::Cancelled)));
        broker.client = client(0, connection);
        assert_eq!(lease(&mut broker), expected);
        broker.advance(EXPIRY);
    }
}

#[test]
fn messages_and_batches_in_one_queue_are_all_leased_and_all_retried() {
    let mut broker = Broker::new();
    broker.send(QUEUE, &["a"]);
    broker.send_batch(QUEUE, &["b", "c"]);
    broker.send(QUEUE, &["d"]);
    for retries in 0..2 {
        let leased = std::iter::repeat_with(|| lease(&mut broker)).take_while(|it| !it.is_empty());
        let expected = ["a", "b", "c", "d"].map(|body| format!("{body}:{retries}"));
        assert_eq!(Vec::from_iter(leased.flatten()), expected);
        broker.advance(EXPIRY);
    }
}
