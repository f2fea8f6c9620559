//! Stores that earlier builds wrote. Every later one must open them whole.
//!
//! The fixture of a released format is never rewritten. For a new format, add one with
//! `cargo test --test durability write_a_fixture -- --ignored`.

use std::path::{Path, PathBuf};
use std::process::Command;

use ringmq_client::{KeyQuery, Message};
use ringmq_harness::{Broker, block_on, eventually, queue, run};
use ringmq_remoting::Command as Request;
use ringmq_remoting::body::SubscriptionGroupConfig;
use ringmq_remoting::code::request::{ACK_MESSAGE, DELETE_TOPIC_IN_BROKER, POP_MESSAGE};

use crate::SMALL_SEGMENTS;
use crate::wire::{self, Wire, about, bodies, long_poll, property};

const FORMATS: [u8; 1] = [1];
const CLASS: &str = "storageClass.safe.flushDiskType=SYNC_FLUSH\nstorageClass.safe.topics=orders";
/// A fixture's messages are as old as the fixture.
const NEVER_EXPIRES: &str = "fileReservedTime=876000\nstorageClass.safe.fileReservedTime=876000";
const TOPICS: [&str; 2] = ["orders", "logs"];
/// For each of two queues of a topic. They fill more than one segment.
const MESSAGES: u64 = 40;
const WAIT_MILLIS: u64 = 5000;

fn fixture(format: u8) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/store-{format}.tar.gz"))
}

fn tar(action: &str, format: u8, store: &Path) {
    let mut tar = Command::new("tar");
    tar.args([action, "--gzip", "--no-same-owner", "--file"]).arg(fixture(format));
    assert!(tar.arg("--directory").arg(store).arg(".").status().unwrap().success());
}

fn key(topic: &str, queue_id: i32, offset: u64) -> String {
    format!("{topic}-{queue_id}-{offset}")
}

fn body(key: &str) -> Vec<u8> {
    key.repeat(1500).into()
}

fn group() -> SubscriptionGroupConfig {
    SubscriptionGroupConfig { retry_max_times: 3, ..SubscriptionGroupConfig::new("billing") }
}

fn send(broker: &Broker, offsets: std::ops::Range<u64>) {
    let client = broker.client();
    for (offset, topic) in offsets.flat_map(|offset| TOPICS.map(|topic| (offset, topic))) {
        for id in 0..2 {
            let key = key(topic, id, offset);
            let message = Message::new(body(&key)).with_key(&key);
            let receipt = block_on(client.send("shop", &queue(topic, id), &[message])).unwrap();
            assert_eq!(receipt.queue_offset, offset);
        }
    }
}

fn verify(broker: &Broker, count: u64) {
    let client = broker.client();
    for (topic, id) in TOPICS.into_iter().flat_map(|topic| [(topic, 0), (topic, 1)]) {
        let stored = broker.read(&queue(topic, id));
        assert_eq!(stored.len() as u64, count);
        for (offset, message) in (0..).zip(stored) {
            let key = key(topic, id, offset);
            assert!(message.stored_body == body(&key), "{key} has changed");
            assert!(block_on(client.query(KeyQuery::by_key(topic, &key))).unwrap() == [message]);
        }
    }
    assert_eq!(block_on(client.groups()).unwrap()["billing"], group());
    assert_eq!(block_on(client.consumer_offset("billing", &queue("orders", 1))).unwrap(), Some(7));
}

fn pop() -> Request {
    let pop = about(POP_MESSAGE, "popped", 0).with("maxMsgNums", 32).with("initMode", 0);
    pop.with("invisibleTime", WAIT_MILLIS).with("pollTime", 20_000)
}

fn lock(broker: &Broker, client_id: &str) -> bool {
    !block_on(broker.client().lock("billing", client_id, &[queue("orders", 0)])).unwrap().is_empty()
}

/// Leaves a timer, an open transaction, a lease, a lock and a deleted topic.
fn leave_work_pending(broker: &Broker) {
    let mut wire = Wire::to(&broker.address());
    let delay = property("TIMER_DELAY_MS", &WAIT_MILLIS.to_string());
    wire.ok(&wire::send("later", 0, "timer").with("properties", &delay));
    wire.ok(&wire::send("deleted", 0, "timer").with("properties", &delay));
    wire.ok(&Request::request(DELETE_TOPIC_IN_BROKER).with("topic", "deleted"));
    let half = property("TRAN_MSG", "true") + &property("PGROUP", "shop");
    wire.ok(&wire::send("later", 0, "half").with("properties", half));
    ["done", "lent"].into_iter().for_each(|body| drop(wire.ok(&wire::send("popped", 0, body))));
    let receipt = format!("0 {} 0 0", wire.ok(&pop()).get("popTime").unwrap());
    wire.ok(&about(ACK_MESSAGE, "popped", 0).with("offset", 0).with("extraInfo", receipt));
    assert!(lock(broker, "first"));
}

fn verify_pending_work(broker: &Broker) {
    let mut wire = Wire::to(&broker.address());
    assert_eq!(bodies(&wire.call(&long_poll("later", 0, 0))), [b"timer"]);
    assert_eq!(bodies(&wire.call(&pop())), [b"lent"]);
    eventually("the transaction is given up", || broker.counter("transactionsOpen") == 0);
    assert_eq!(bodies(&wire.call(&long_poll("TRANS_CHECK_MAX_TIME_TOPIC", 0, 0))), [b"half"]);
    assert!(!lock(broker, "second") && broker.counter("heldDelivered") == 1);
    assert!(!block_on(broker.client().topics()).unwrap().contains_key("deleted"));
}

#[test]
fn every_format_opens_whole_and_takes_more() {
    for (format, keeps_indexes) in FORMATS.into_iter().flat_map(|f| [(f, true), (f, false)]) {
        let mut broker = Broker::new(&format!("{CLASS}\ntransactionCheckMax=0"));
        broker.set(NEVER_EXPIRES);
        std::fs::create_dir(broker.store()).unwrap();
        tar("--extract", format, &broker.store());
        run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
        if !keeps_indexes {
            std::fs::remove_dir_all(broker.store().join("index")).unwrap();
        }
        broker.boot();
        assert!(!keeps_indexes || !broker.log().contains("rebuilding"));
        verify(&broker, MESSAGES);
        verify_pending_work(&broker);
        send(&broker, MESSAGES..MESSAGES + 2);
        broker.restart();
        verify(&broker, MESSAGES + 2);
    }
}

/// It has checkpoints, and a tail beyond them.
#[test]
#[ignore = "writes into the source tree"]
fn write_a_fixture() {
    let format = *FORMATS.last().unwrap();
    assert!(!fixture(format).exists(), "list the new format in FORMATS first");
    let mut broker = Broker::start(&format!("{SMALL_SEGMENTS}\nlogCount=1\n{CLASS}"));
    TOPICS.iter().for_each(|topic| broker.create_topic(topic, 2));
    block_on(broker.client().create_group(&group())).unwrap();
    send(&broker, 0..MESSAGES - 5);
    block_on(broker.client().commit_offset("billing", &queue("orders", 1), 7)).unwrap();
    leave_work_pending(&broker);
    broker.restart();
    send(&broker, MESSAGES - 5..MESSAGES);
    verify(&broker, MESSAGES);
    assert_eq!(broker.counter("heldDelivered"), 0, "writing it took too long");
    broker.kill();
    tar("--create", format, &broker.store());
}
