//! Each topic's own retention, compaction, and the archive in a folder and in an S3 server.

#[allow(dead_code, reason = "the delivery tests use the rest")]
#[path = "../delivery/asks.rs"]
mod asks;
mod bucket;
#[allow(dead_code, reason = "the tests of Kafka's protocol use the rest")]
#[path = "../kafka/client.rs"]
mod client;
mod compaction;
mod history;
#[allow(dead_code, reason = "the delivery tests use the rest")]
#[path = "../delivery/popping.rs"]
mod popping;
#[allow(dead_code, reason = "the tests of Kafka's protocol use the rest")]
#[path = "../kafka/records.rs"]
mod records;
mod replicas;
mod restore;
mod retention;
#[allow(dead_code, reason = "the tests of Kafka's protocol use the rest")]
#[path = "../kafka/topics.rs"]
mod topics;
mod transactions;
#[allow(dead_code, reason = "the tests of Kafka's protocol use the rest")]
#[path = "../kafka/transactor.rs"]
mod transactor;
#[path = "../requests/wire.rs"]
mod wire;

use std::path::Path;
use std::time::{Duration, SystemTime};

use client::KafkaBroker;
use history::History;
use ringmq_client::{Message, StoredMessage};
use ringmq_harness::*;
use wire::Wire;

/// In milliseconds. Longer than any test.
const HOUR: i64 = 3_600_000;
const MIB: u64 = 1 << 20;
/// Several rounds of the archiver.
const MOMENT: Duration = Duration::from_millis(700);
const EAGER: &str = "mappedFileSizeCommitLog=2MiB\nmaxMessageSize=256KiB\nlogCount=1
    cleanResourceInterval=50\narchiveInterval=100\ndeleteWhen=*";

fn connect(broker: &Broker) -> Wire {
    Wire::to(&broker.address())
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn text(message: &StoredMessage) -> String {
    String::from_utf8_lossy(&message.stored_body).into()
}

/// It is not started yet. Segments leave the disk as soon as they are uploaded.
fn broker_on(s3: &S3Server, settings: &str) -> KafkaBroker {
    let mut broker =
        KafkaBroker::new(&format!("{EAGER}\narchiveLocalTime=0\n{}\n{settings}", s3.settings()));
    broker.env = S3Server::env();
    broker
}

/// A connection, once Kafka's clients see the topic.
fn kafka_for(broker: &KafkaBroker, topic: &str) -> client::Client {
    let mut kafka = broker.connect();
    eventually("the topic is listed", || kafka.describe(topic).error_code == 0);
    kafka
}

fn set_topic(broker: &Broker, topic: &str, queues: u32, attributes: &str) {
    connect(broker).ok(&asks::set_topic(topic, queues, attributes));
}

fn bytes_in(folder: &Path) -> u64 {
    files_in(folder).iter().flat_map(|file| file.metadata()).map(|it| it.len()).sum()
}

fn log_holds(broker: &Broker, text: &str) -> bool {
    files_in(&broker.store().join("commitlog")).iter().any(|file| {
        memchr::memmem::find(&std::fs::read(file).unwrap_or_default(), text.as_bytes()).is_some()
    })
}

fn first_offset(broker: &Broker, topic: &str) -> u64 {
    block_on(broker.client().min_offset(&queue(topic, 0))).unwrap()
}

/// Sends so many MiB to the topic `filler`, which closes the segment that was open.
fn fill(broker: &Broker, mebibytes: u64) {
    broker.create_topic("filler", 1);
    let sends = (0..mebibytes * 8).map(|n| wire::send("filler", 0, noise(n, 128 << 10)));
    let mut wire = connect(broker);
    sends.for_each(|send| _ = wire.ok(&send));
}

/// `ringmq store ACTION DIR` to its end, with the bucket if the broker has one.
fn store_command(broker: &Broker, action: &str) -> Process {
    let mut command = ringmq(["store", action]);
    command.arg(broker.store());
    if !broker.env.is_empty() {
        command.arg("-c").arg(broker.config_file()).envs(&broker.env);
    }
    let mut process = Process::spawn(command);
    process.wait();
    process
}

/// Why the archive fails, once it does.
#[track_caller]
fn await_failure(broker: &Broker, words: &str) -> String {
    eventually_some("the archive fails", || {
        broker.status().remove("archive").filter(|it| it.contains(words))
    })
}

#[track_caller]
fn await_uploaded(broker: &Broker) {
    let is_idle = || {
        let status = broker.status();
        status.get("archivePendingBytes").is_some_and(|it| it == "0")
            && status["archive"] == "working"
    };
    // A merge or a compaction may follow an upload, and shows only once it has stored something.
    eventually("all is uploaded", || {
        is_idle() && {
            std::thread::sleep(MOMENT);
            is_idle()
        }
    });
}
