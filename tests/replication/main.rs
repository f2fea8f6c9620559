//! Groups of brokers on loopback: with fixed roles, and with controllers that choose the master.

mod acknowledgements;
#[allow(dead_code, reason = "the delivery tests use the rest")]
#[path = "../delivery/asks.rs"]
mod asks;
mod catalog;
mod catching_up;
mod commands;
mod controlled;
mod copies;
mod dev;
mod disks;
mod failover;
mod fixed;
mod handover;
mod health;
mod layouts;
#[allow(dead_code, reason = "the delivery tests use the rest")]
#[path = "../delivery/popping.rs"]
mod popping;
mod power;
mod promotion;
mod reads;
mod strangers;
mod tails;
#[path = "../requests/wire.rs"]
mod wire;

use std::path::Path;
use std::time::{Duration, SystemTime};

use ringmq_client::StoredMessage;
use ringmq_cluster::replicas::ReplicaStatus;
use ringmq_harness::{AckTracker, Broker, Port, Process, eventually, files_in, queue, run};
use ringmq_remoting::code::request::GET_MAX_OFFSET;
use wire::{Wire, about};

/// In milliseconds. Longer than any test.
const HOUR: i64 = 3_600_000;
/// How long to watch for what a broker would do at once, if it were wrong.
const MOMENT: Duration = Duration::from_millis(400);
/// That of raw requests, and that of the harness.
const GROUPS: [&str; 2] = ["g", "reader"];

fn connect(broker: &Broker) -> Wire {
    Wire::to(&broker.address())
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn text(message: &StoredMessage) -> String {
    String::from_utf8_lossy(&message.stored_body).into()
}

/// The bodies in the first queue of a topic.
#[track_caller]
fn texts(broker: &Broker, topic: &str) -> Vec<String> {
    broker.read(&queue(topic, 0)).iter().map(text).collect()
}

/// The next offset of a queue, if the broker knows it yet.
fn end_of(broker: &Broker, topic: &str, queue_id: i32) -> Option<u64> {
    connect(broker).call(&about(GET_MAX_OFFSET, topic, queue_id)).optional("offset").unwrap()
}

#[track_caller]
fn await_texts(broker: &Broker, topic: &str, expected: &[&str]) {
    eventually("the messages have come", || {
        end_of(broker, topic, 0) >= Some(expected.len() as u64)
    });
    assert_eq!(texts(broker, topic), expected);
}

fn takes_writes(broker: &Broker) -> bool {
    let report = broker.report();
    report.is_leading && report.refusal.is_none()
}

#[track_caller]
fn await_writes(broker: &Broker) {
    eventually("the broker takes writes", || takes_writes(broker));
}

/// How a master sees one of its slaves.
fn copier(master: &Broker, slave: &Broker) -> Option<ReplicaStatus> {
    master.report().replicas.into_iter().find(|copier| copier.address == slave.address())
}

fn is_in_sync(master: &Broker, slave: &Broker) -> bool {
    copier(master, slave).is_some_and(|copier| copier.is_linked && copier.is_in_sync)
}

/// Both must say so, since the master may not have noticed that a slave has been restarted.
#[track_caller]
fn await_in_sync(master: &Broker, slave: &Broker) {
    eventually("the slave is in sync", || {
        let source = slave.report().source.filter(|source| source.address == master.address());
        source.is_some_and(|source| source.is_linked) && is_in_sync(master, slave)
    });
}

#[track_caller]
fn await_unlinked(master: &Broker, slave: &Broker) {
    eventually("the master misses the slave", || {
        !copier(master, slave).is_some_and(|copier| copier.is_linked || copier.is_in_sync)
    });
}

#[track_caller]
fn await_orphaned(slave: &Broker) {
    eventually("the slave misses its master", || {
        !slave.report().source.is_some_and(|source| source.is_linked)
    });
}

/// Waits until `copy` ends where `original` does. Both must then hold all that was promised.
#[track_caller]
fn verify_copy(tracker: &AckTracker, original: &Broker, copy: &Broker) {
    for queue in tracker.queues() {
        let end = |broker| end_of(broker, &queue.topic, queue.queue_id);
        eventually("the copy ends where the original does", || end(copy) == end(original));
    }
    // Topics and groups are on a log of their own.
    let marker = format!("marker-{}", fastrand::u64(..));
    original.create_topic(&marker, 1);
    eventually("the copy has the newest topic", || {
        ringmq_harness::block_on(copy.client().topics()).unwrap().contains_key(&marker)
    });
    tracker.verify(original);
    tracker.verify(copy);
}

fn holds(file: &Path, text: &str) -> bool {
    let bytes = std::fs::read(file).unwrap_or_default();
    memchr::memmem::find(&bytes, text.as_bytes()).is_some()
}

/// Whether or not a client may see it.
fn has_stored(broker: &Broker, text: &str) -> bool {
    files_in(&broker.store().join("commitlog")).iter().any(|file| holds(file, text))
}

/// A tail with `text` in it has been cut from the broker, kept in a file, and reported.
#[track_caller]
fn assert_set_aside(broker: &Broker, text: &str) {
    let files = broker.report().set_aside;
    let file = files.iter().find(|file| holds(file.as_ref(), text));
    let file = file.unwrap_or_else(|| panic!("{text:?} is in none of {files:?}"));
    assert!(Path::new(file).starts_with(broker.store().join("commitlog/set-aside")), "{file}");
    eventually("the log names the file", || broker.log().contains(file));
}

#[track_caller]
fn stop_and_check(broker: &mut Broker) {
    broker.stop();
    run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
}

/// The problems that `ringmq doctor` calls errors, by the name of their check.
#[track_caller]
fn doctors_errors(name_servers: &str, check: &str) -> String {
    let output = run(["doctor", "--json", "-n", name_servers]).stdout();
    let diagnosis: serde_json::Value = serde_json::from_str(&output).unwrap();
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    let errors = findings.filter(|it| it["severity"] == "error" && it["check"] == check);
    errors.map(|it| it["problem"].to_string()).collect()
}

fn get(port: &Port, path: &str) -> (u16, String) {
    ringmq_harness::http(&port.address(), &format!("GET {path}"), b"")
}

/// Whether a metric that has one series is 1.
#[track_caller]
fn is_set(port: &Port, metric: &str) -> bool {
    let page = get(port, "/metrics").1;
    let line = page.lines().find(|line| line.starts_with(&format!("{metric}{{")));
    line.unwrap_or_else(|| panic!("no {metric} in:\n{page}")).ends_with(" 1")
}

/// The setting that has a broker log its alerts. Nothing listens on the port.
fn alerts_to(port: &Port) -> String {
    format!("alertWebhookUrl=http://{}/", port.address())
}

/// How many alerts with this text a broker has logged as starting, and as cleared.
fn alerts(broker: &Broker, text: &str) -> (usize, usize) {
    let log = broker.log();
    let count = |kind| log.lines().filter(|it| it.contains(kind) && it.contains(text)).count();
    (count("alert on"), count("alert cleared on"))
}

/// Runs `ringmq cluster` to its end. `words` have spaces between.
#[track_caller]
fn cluster_command(name_servers: &str, words: &str) -> Process {
    run(["cluster", "-n", name_servers].into_iter().chain(words.split(' ')))
}
