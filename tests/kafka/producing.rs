//! What a produce stores, once only, and what it refuses.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use ringmq_harness::{NameServer, anonymous_bytes, block_on, cores, eventually, eventually_some};
use ringmq_records::batch::{BatchBuilder, Sequence};

use crate::client::KafkaBroker;
use crate::records::*;
use crate::topics::new_topic;

fn numbered(producer: i64, first: i32, words: &str) -> Vec<u8> {
    build(Some(Sequence { producer, epoch: 0, first }), words.split(' ').map(|word| (1, word)))
}

#[test]
fn a_repeated_batch_is_known_after_a_crash_and_after_a_restart() {
    let mut broker = KafkaBroker::start(&cores(3));
    let mut client = broker.connect();
    client.create("t", 1);
    let batches =
        [numbered(7, 0, "a b"), numbered(7, 2, "c"), numbered(7, 3, "d"), numbered(7, 4, "e")];
    // All in flight at once, so that copies share a commit frame.
    [0, 0, 1, 0].iter().for_each(|&n| client.send(PRODUCE, &produce("t", &[(0, &batches[n])])));
    let answers = [(); 4].map(|()| stored(&client.receive::<ProduceRequest>(PRODUCE))[0]);
    assert_eq!(answers, [0, 0, 2, 0].map(Ok));

    broker.kill();
    broker.boot();
    let mut client = broker.connect();
    assert_eq!(client.produce("t", &batches[3]), Err(OutOfOrderSequenceNumber));
    assert_eq!([1, 0, 2].map(|n| client.produce("t", &batches[n])), [2, 0, 3].map(Ok));

    broker.set(&cores(1)).restart();
    let mut client = broker.connect();
    assert_eq!([0, 2, 3].map(|n| client.produce("t", &batches[n])), [0, 3, 4].map(Ok));
    let renewed = |first| build(Some(Sequence { producer: 7, epoch: 1, first }), [(1, "f")]);
    assert_eq!(client.produce("t", &renewed(5)), Err(OutOfOrderSequenceNumber));
    assert_eq!(client.produce("t", &renewed(0)), Ok(5));
    assert_eq!(client.produce("t", &numbered(7, 5, "late")), Err(InvalidProducerEpoch));
    assert_eq!(client.produce("t", &numbered(8, i32::MAX, "g h")), Ok(6));
    assert_eq!(client.produce("t", &numbered(8, 1, "i")), Ok(8));
    assert_eq!(client.read("t", 0), "a b c d e f g h i");
}

#[test]
fn readers_wait_for_the_slave_which_then_knows_the_producers() {
    let name_server = NameServer::start("");
    let role = |role: &str| format!("{}\nbrokerRole={role}", name_server.setting());
    let mut master = KafkaBroker::start(&role("SYNC_MASTER\nslaveTimeout=50s"));
    master.connect().create("t", 1);
    let mut slave = KafkaBroker::start(&role("SLAVE\nbrokerId=1"));
    eventually("the slave is in sync", || master.report().replicas.iter().any(|it| it.is_in_sync));
    let (mut writer, mut reader) = (master.connect(), master.connect());
    eventually("it takes batches", || writer.produce("t", &numbered(1, 0, "a")) == Ok(0));
    let first_epoch = reader.offset_at("t", LATEST).unwrap().2;
    eventually("the slave says so", || {
        slave.connect().produce("t", &batch("x")) == Err(NotLeaderOrFollower)
    });

    slave.pause();
    let hasty = produce("t", &[(0, &numbered(1, 1, "b c"))]).with_acks(1);
    assert_eq!(stored(&writer.call(PRODUCE, &hasty)), [Ok(1)]);
    assert_eq!((reader.read("t", 0), reader.read("t", 3)), ("a".into(), String::new()));
    assert_eq!(reader.offset_at("t", LATEST).unwrap().0, 1);
    reader.send(FETCH, &fetch("t", [(0, 1)]).with_max_wait_ms(FOR_EVER));
    assert_eq!(writer.read("t", 1), "");
    slave.resume();
    assert_eq!(values_of(&reader.fetched()), [(1, "b".into()), (2, "c".into())]);

    master.kill();
    let mut parked = slave.connect();
    parked.call(3, &ApiVersionsRequest::default());
    eventually("the slave is promoted", || block_on(slave.client().promote(false)).is_ok());
    assert!(parked.receive_frame().is_none(), "a change of role ends a connection");
    let mut writer = slave.connect();
    // Without a slave of its own, it stores nothing that it could not acknowledge.
    eventually("it leads", || writer.produce("t", &numbered(1, 3, "d")) == Err(NotEnoughReplicas));
    master.boot();
    let repeat =
        eventually_some("it has a slave", || writer.produce("t", &numbered(1, 1, "b c")).ok());
    assert_eq!((repeat, writer.produce("t", &numbered(1, 3, "d"))), (1, Ok(3)));
    assert_eq!(writer.read("t", 0), "a b c d");
    assert!(writer.offset_at("t", LATEST).unwrap().2 > first_epoch);
}

#[test]
fn a_first_batch_that_will_come_again_is_not_overtaken() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    assert_eq!(client.produce("t", &numbered(1, 0, "a")), Err(UnknownTopicOrPartition));
    assert_eq!(client.try_create(new_topic("t", 1, &[("max.message.bytes", "200")])).error_code, 0);
    let mut damaged = numbered(2, 0, "a");
    *damaged.last_mut().unwrap() ^= 1;
    assert_eq!(client.produce("t", &damaged), Err(CorruptMessage));
    assert_eq!(client.produce("t", &numbered(3, 0, &"a".repeat(200))), Err(MessageTooLarge));
    for producer in 1..=3 {
        let [first, second] = [numbered(producer, 0, "a"), numbered(producer, 1, "b")];
        assert_eq!(client.produce("t", &second), Err(OutOfOrderSequenceNumber));
        assert!(client.produce("t", &first).is_ok() && client.produce("t", &second).is_ok());
    }
    assert_eq!(client.read("t", 0), "a b a b a b");
}

#[test]
fn a_batch_that_inflates_to_much_keeps_its_place_and_one_without_end_stores_nothing() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    client.create("t", 2);
    let large = compressed(&batch(&"x".repeat(6 << 20)));
    let endless =
        with_zstd(&batch("x"), &zstd::bulk::compress(&[0; 1 << 20], 1).unwrap().repeat(9999));
    let requests = [
        produce("t", &[(0, &batch("a"))]),
        produce("t", &[(1, &compressed(&batch("p"))), (0, &large), (2, &large), (1, &batch("q"))]),
        produce("t", &[(0, &endless), (1, &compressed(&batch("r")))]),
        produce("t", &[(0, &batch("z"))]),
    ];
    // Its producer does not wait for the verdict.
    broker.connect().send(
        PRODUCE,
        &requests[2].clone().with_topic_data(produce("t", &[(0, &endless)]).topic_data),
    );
    requests.iter().for_each(|request| client.send(PRODUCE, request));
    let answers = [(); 4].map(|()| stored(&client.receive::<ProduceRequest>(PRODUCE))).concat();
    let (unknown, too_large) = (Err(UnknownTopicOrPartition), Err(MessageTooLarge));
    assert_eq!(answers, [Ok(0), Ok(0), Ok(1), unknown, Ok(1), too_large, Ok(2), Ok(2)]);
    assert_eq!(Vec::from_iter(client.read("t", 0).split(' ').map(str::len)), [1, 6 << 20, 1]);
    let too_long_to_pull = compressed(&batch(&"x".repeat((15 << 20) + 1)));
    assert_eq!(client.produce("t", &too_long_to_pull), Err(InvalidRecord));
    eventually("the memory is given back", || anonymous_bytes(broker.pid()) < 64 << 20);

    // Only a closed connection can tell of a failure with acks=0.
    client.send(PRODUCE, &produce("t", &[(0, &batch("kept"))]).with_acks(0));
    client.send(PRODUCE, &produce("t", &[(0, b"no batch")]).with_acks(0));
    assert!(client.receive_frame().is_none());
    assert_eq!(broker.connect().read("t", 3), "kept");
}

#[test]
fn a_compacted_topic_refuses_a_batch_with_a_null_key() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    client.create("plain", 1);
    assert_eq!(
        client.try_create(new_topic("t", 1, &[("cleanup.policy", "compact")])).error_code,
        0
    );
    let with_key = |key: Option<&[u8]>| {
        let mut out = Vec::new();
        let mut builder = BatchBuilder::new(&mut out, None);
        for key in [Some(&b"a"[..]), key, Some(b"b")] {
            builder.push(1, key, Some(b"v"), std::iter::empty());
        }
        builder.finish(false);
        out
    };
    for batch in [with_key(None), compressed(&with_key(None))] {
        assert_eq!(client.produce("t", &batch), Err(InvalidRecord));
        assert!(client.produce("plain", &batch).is_ok());
    }
    assert_eq!(client.produce("t", &with_key(Some(b""))), Ok(0));
}
