//! Transactions through crashes, as other protocols and tools see them, and their rights.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;
use ringmq_harness::{
    NameServer, Port, Process, assert_says, block_on, cores, eventually, http, queue, ringmq, run,
};

use crate::client::{Client, KafkaBroker, text, topic_name};
use crate::records::*;
use crate::transactor::{FIRST, SECOND, Transactor};

fn pulled(broker: &KafkaBroker, topic: &str) -> String {
    let bodies = broker
        .read_sparse(&queue(topic, 0))
        .into_iter()
        .map(|it| String::from_utf8_lossy(&it.stored_body).into_owned());
    Vec::from_iter(bodies).join(" ")
}

fn stable_offset(client: &mut Client, group: &str, topic: &str) -> Outcome<i64> {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(topic_name(topic))
        .with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_topics(Some(vec![topic]));
    let response = client.call(7, &request.with_require_stable(true));
    outcome(response.error_code, ())?;
    outcome(
        response.topics[0].partitions[0].error_code,
        response.topics[0].partitions[0].committed_offset,
    )
}

fn abort_by_hand(transactor: &Transactor, client: &mut Client, topic: &str) -> Outcome<()> {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic_name(topic))
        .with_partition_indexes(vec![0]);
    let marker = WritableTxnMarker::default()
        .with_producer_id(transactor.producer)
        .with_producer_epoch(transactor.epoch);
    let request =
        WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(vec![topic])]);
    outcome(client.call(1, &request).markers[0].topics[0].partitions[0].error_code, ())
}

#[test]
fn an_open_transaction_with_its_offsets_outlasts_a_crash_in_both_versions() {
    let mut broker = KafkaBroker::start(&format!("{}\nflushDiskType=ASYNC_FLUSH", cores(3)));
    ["a", "b"].iter().for_each(|topic| broker.connect().create(topic, 1));
    let mut new = Transactor::new(broker.connect(), "new");
    let mut old = Transactor::try_new(broker.connect(), "old", FIRST, 600_000).unwrap();
    assert_eq!(old.send("a", "x"), Err(InvalidTxnState));
    let mut old = Transactor::try_new(broker.connect(), "old", FIRST, 600_000).unwrap();
    assert_eq!(
        (new.send("a", "a1"), old.add("a"), old.send("a", "a2"), new.send("b", "b1")),
        (Ok(0), Ok(()), Ok(1), Ok(0))
    );
    new.commit_offset("g", "a", 7).unwrap();

    broker.kill();
    broker.set(&cores(2)).boot();
    let mut client = broker.connect();
    (new.client, old.client) = (broker.connect(), broker.connect());
    eventually("the group is loaded", || {
        stable_offset(&mut client, "g", "a") == Err(UnstableOffsetCommit)
    });
    assert_eq!((client.read_committed("a"), client.read("a", 0)), (String::new(), "a1 a2".into()));
    assert_eq!((old.end(false), new.end(true)), (Ok(()), Ok(())));

    broker.kill();
    broker.boot();
    let mut client = broker.connect();
    eventually("the offset is committed", || stable_offset(&mut client, "g", "a") == Ok(7));
    eventually("both have ended", || {
        client.read_committed("a") == "a1" && client.read_committed("b") == "b1"
    });
    new.client = broker.connect();
    new.epoch -= 1;
    assert_eq!(
        (new.send("a", "late"), new.end(false), new.end(true)),
        (Err(InvalidProducerEpoch), Err(InvalidTxnState), Ok(()))
    );
    broker.stop();
    run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
}

#[test]
fn pulls_and_look_ups_find_only_what_is_committed_and_a_marker_is_no_lag() {
    let name_server = NameServer::start("");
    let broker = KafkaBroker::start(&name_server.setting());
    let mut client = broker.connect();
    client.create("t", 1);
    let [mut first, mut second] =
        ["first", "second"].map(|id| Transactor::new(broker.connect(), id));
    client.produce("t", &batch("plain")).unwrap();
    assert_eq!((first.send("t", "aborted"), second.send("t", "committed")), (Ok(1), Ok(2)));
    second.end(true).unwrap();
    assert_eq!(pulled(&broker, "t"), "plain");
    assert_eq!(block_on(broker.client().max_offset(&queue("t", 0))).unwrap(), 1);
    let found = |key| {
        let mut search = run(["message", "find", "t", "--key", key, "-n", &name_server.address()]);
        search.wait();
        search.stdout()
    };
    eventually("the committed record is found", || found("c").contains("committed"));
    assert!(!found("a").contains("aborted"));

    first.end(false).unwrap();
    eventually("it is read past the aborted record", || pulled(&broker, "t") == "plain committed");
    assert!(!found("a").contains("aborted"));
    let tail =
        run(["tail", "t", "--last", "1", "--count", "1", "-n", &name_server.address()]).succeeds();
    assert_says(&tail, &["committed"]);
    broker.create_group("g");
    block_on(broker.client().commit_offset("g", &queue("t", 0), 3)).unwrap();
    let shown = run(["group", "show", "g", "--json", "-n", &name_server.address()]).succeeds();
    let lags = Vec::from_iter(
        shown.split("\"messages\":").skip(1).map(|it| it.trim_start().starts_with('0')),
    );
    assert!(!lags.is_empty() && !lags.contains(&false), "{shown}");
}

#[test]
fn a_transaction_times_out_and_an_idle_id_expires() {
    let broker = KafkaBroker::start(
        "kafkaTransactionalIdExpirationMillis=2000\nkafkaTransactionMaxTimeoutMillis=9000",
    );
    let mut client = broker.connect();
    client.create("t", 1);
    assert_eq!(
        Transactor::try_new(broker.connect(), "id", SECOND, 9001).err(),
        Some(InvalidTransactionTimeout)
    );
    let mut slow = Transactor::try_new(broker.connect(), "id", SECOND, 100).unwrap();
    slow.send("t", "late").unwrap();
    client.produce("t", &batch("plain")).unwrap();
    eventually("it is aborted", || client.read_committed("t") == "plain");
    eventually("its id is forgotten", || {
        client.call(1, &ListTransactionsRequest::default()).transaction_states.is_empty()
    });
    assert_eq!(slow.end(true), Err(InvalidProducerIdMapping));
}

#[test]
fn silent_producers_are_forgotten_and_metrics_count_what_is_kept() {
    let port = Port::claim();
    let settings =
        format!("kafkaProducerIdExpirationMillis=1000\nhttpListenAddress={}", port.address());
    let broker = KafkaBroker::start(&settings);
    let mut client = broker.connect();
    client.create("t", 1);
    let [mut open, mut aborted] =
        ["open", "aborted"].map(|id| Transactor::new(broker.connect(), id));
    assert_eq!(
        (open.send("t", "a"), aborted.send("t", "b"), aborted.end(false)),
        (Ok(0), Ok(1), Ok(()))
    );
    eventually("only the transactions are kept", || {
        client.produce("t", &batch("plain")).unwrap();
        let page = http(&port.address(), "GET /metrics", b"").1;
        let ours = page.lines().filter_map(|it| it.strip_prefix("ringmq_kafka_"));
        let values = ours.filter_map(|it| Some((it.split_once('{')?.0, it.rsplit_once(' ')?.1)));
        values.eq([("aborted_transactions", "1"), ("open_transactions", "1"), ("producers", "0")])
    });
    assert_eq!((open.send("t", "c").map(drop), open.end(true)), (Ok(()), Ok(())));
    eventually("the transaction is whole", || {
        client.read_committed("t").split(' ').filter(|&it| it != "plain").eq(["a", "c"])
    });
}

#[test]
fn an_operator_aborts_a_live_transaction_whole() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    ["a", "b"].iter().for_each(|topic| client.create(topic, 1));
    let mut live = Transactor::new(broker.connect(), "id");
    assert_eq!(
        (live.send("a", "a1"), live.send("b", "b1"), client.produce("b", &batch("plain"))),
        (Ok(0), Ok(0), Ok(1))
    );
    abort_by_hand(&live, &mut client, "a").unwrap();
    assert_eq!((client.read_committed("b"), live.end(true)), ("plain".into(), Err(ProducerFenced)));
}

#[test]
fn the_doctor_finds_the_transaction_of_a_coordinator_that_has_lost_its_store() {
    let name_server = NameServer::start("");
    let start = |name| KafkaBroker::start(&format!("brokerName={name}\n{}", name_server.setting()));
    let (kept, mut lost) = (start("a"), start("b"));
    let mut client = kept.connect();
    eventually("both are known", || client.all_metadata().brokers.len() == 2);
    kept.create_topic("t", 1);
    [&kept, &lost].iter().for_each(|it| _ = crate::member::await_topic(it, "t", 1));
    let is_on_lost = |id: &String| crate::member::find(&mut client, id) == lost.kafka_port.number();
    let id = (0..).map(|n| format!("id{n}")).find(is_on_lost).unwrap();
    let mut orphan = Transactor::new(lost.connect(), &id);
    let request = orphan.request(("t", 0), "orphaned");
    assert_eq!(
        (stored(&client.call(PRODUCE, &request)), client.produce("t", &batch("plain"))),
        (vec![Ok(0)], Ok(1))
    );
    let doctor = || {
        let mut doctor = Process::spawn(ringmq(["doctor", "-n", &name_server.address()]));
        doctor.wait();
        doctor.stdout()
    };
    assert!(!doctor().contains("hanging"));

    lost.stop();
    std::fs::remove_dir_all(lost.store()).unwrap();
    lost.boot();
    eventually("the doctor finds it", || doctor().contains("hanging"));
    assert_says(
        &doctor().split_whitespace().collect::<Vec<_>>().join(" "),
        &["--topic t --partition 0 --start-offset 0"],
    );
    assert_eq!(client.read_committed("t"), "");
    abort_by_hand(&orphan, &mut client, "t").unwrap();
    assert_eq!(client.read_committed("t"), "plain");
    assert!(!doctor().contains("hanging"));
}

#[test]
fn a_fetch_that_begins_with_a_converted_message_lists_an_abort_from_before_it() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    client.create("t", 1);
    let [mut aborting, mut slow] =
        ["aborting", "slow"].map(|id| Transactor::new(broker.connect(), id));
    aborting.send("t", "a1").unwrap();
    block_on(broker.client().send("p", &queue("t", 0), &[ringmq_client::Message::new("message")]))
        .unwrap();
    assert_eq!((slow.send("t", "s1"), aborting.send("t", "a2")), (Ok(2), Ok(3)));
    aborting.end(false).unwrap();
    eventually("the message is stable", || client.read_committed("t") == "message");

    client.send(
        FETCH,
        &fetch("t", [(0, 1)])
            .with_isolation_level(1)
            .with_min_bytes(300)
            .with_max_wait_ms(FOR_EVER),
    );
    slow.send("t", &"s".repeat(300)).unwrap();
    slow.end(true).unwrap();
    let listed = client.fetched().aborted_transactions.unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| (it.producer_id, it.first_offset))),
        [(aborting.producer, 0)]
    );
}
