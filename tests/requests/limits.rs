//! Each limit takes what is at it, and refuses what is past it.

use std::io::Write;
use std::path::{Path, PathBuf};

use ringmq_harness::{eventually, queue};
use ringmq_records::limits::*;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, SubscriptionGroupConfig, TopicConfig};
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::*;
use ringmq_remoting::limits::*;

use crate::wire::{Wire, about, bodies, noise, property, pull, send, send_batch};
use crate::with_each_thread_count;

fn create_topic(name: &str, queues: u32) -> Command {
    TopicConfig::new(name, queues).to_request()
}

fn create_group(name: &str) -> Command {
    let group = body::encode(&SubscriptionGroupConfig::new(name));
    Command::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(group)
}

#[test]
fn bodies_and_batches() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        let largest = noise(1, DEFAULT_MAX_MESSAGE_BYTES);
        wire.refused(MESSAGE_ILLEGAL, "empty", &send("t", 0, ""));
        wire.refused(
            MESSAGE_ILLEGAL,
            "maxMessageSize",
            &send("t", 0, [&largest, &b"x"[..]].concat()),
        );
        wire.refused(
            MESSAGE_ILLEGAL,
            "maxMessageSize",
            &send_batch("t", 0, 5, &largest[..1 << 20]),
        );
        wire.refused(MESSAGE_ILLEGAL, "split it", &send_batch("t", 0, MAX_BATCH_ENTRIES + 1, b"x"));
        let swelling = send_batch("t", 0, MAX_BATCH_ENTRIES, b"x");
        wire.refused(MESSAGE_ILLEGAL, "once stored", &swelling);
        let mut torn = send_batch("t", 0, 2, b"body");
        torn.body.pop();
        wire.refused(MESSAGE_ILLEGAL, "past the end", &torn);
        assert_eq!(wire.ok(&send("t", 0, &largest[..])).get("queueOffset"), Some("0"));
        assert!(bodies(&wire.call(&pull("t", 0, 0))) == [&largest]);
    });
}

#[test]
fn properties() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        let with_value =
            |len| send("t", 0, "x").with("properties", property("p", &"v".repeat(len)));
        wire.ok(&with_value(1));
        let answer = wire.call(&pull("t", 0, 0));
        let others = ringmq_records::Record::parse(&answer.body).unwrap().properties().len() - 1;
        wire.refused(MESSAGE_ILLEGAL, "properties", &with_value(MAX_PROPERTIES_BYTES - others + 1));
        wire.refused(MESSAGE_ILLEGAL, "properties", &with_value(1 << 20));
        wire.ok(&with_value(MAX_PROPERTIES_BYTES - others));
        let stored = broker.read(&queue("t", 0));
        let lengths = stored.iter().map(|message| message.property("p").unwrap().len());
        assert!(lengths.eq([1, MAX_PROPERTIES_BYTES - others]));
    });
}

#[test]
fn name_lengths_tags_and_nesting() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        let name = |len| "n".repeat(len);
        wire.ok(&send(&name(MAX_TOPIC_BYTES), 0, "x"));
        wire.refused(INVALID_PARAMETER, "at most 249", &send(&name(MAX_TOPIC_BYTES + 1), 0, "x"));
        wire.refused(
            INVALID_PARAMETER,
            "at most 249",
            &create_topic(&name(MAX_TOPIC_BYTES + 1), 1),
        );
        let pull_as = |group| pull("t", 0, 0).with("consumerGroup", group);
        wire.expect(PULL_NOT_FOUND, &pull_as(name(MAX_GROUP_BYTES)));
        wire.refused(INVALID_PARAMETER, "at most 255", &pull_as(name(MAX_GROUP_BYTES + 1)));
        wire.refused(INVALID_PARAMETER, "at most 255", &pull_as(name(1 << 20)));

        let pull_tags = |count| pull("t", 0, 0).with("subscription", "a||".repeat(count));
        wire.expect(PULL_NOT_FOUND, &pull_tags(MAX_FILTER_TAGS));
        wire.refused(SUBSCRIPTION_PARSE_FAILED, "1024 tags", &pull_tags(MAX_FILTER_TAGS + 1));

        let heartbeat = |depth| {
            let (open, close) = ("[".repeat(depth), "]".repeat(depth));
            Command::request(HEART_BEAT)
                .with_body(format!(r#"{{"clientID":"c","x":{open}{close}}}"#))
        };
        wire.ok(&heartbeat(MAX_NESTING - 1));
        wire.refused(SYSTEM_ERROR, "nested", &heartbeat(MAX_NESTING + 1));
        wire.refused(SYSTEM_ERROR, "nested", &heartbeat(1_000_000));
    });
}

#[test]
fn connections() {
    with_each_thread_count("maxConnections=5", |broker| {
        let try_connect = || {
            let mut wire = Wire::to(&broker.address());
            wire.socket().write_all(&about(GET_MAX_OFFSET, "t", 0).to_bytes()).ok()?;
            wire.next().map(|_| wire)
        };
        let mut open = Vec::new();
        eventually("five are open", || {
            open.extend(try_connect());
            open.len() == 5
        });
        assert!(Wire::to(&broker.address()).next().is_none());
        open.iter_mut().for_each(|wire| drop(wire.ok(&send("t", 0, "x"))));
        open.pop();
        eventually("its place is given to another", || try_connect().is_some());
        broker.wait_for("raise maxConnections");
    });
}

#[test]
fn topics_queues_and_groups() {
    with_each_thread_count("", |broker| {
        let (topics, queues) = (broker.counter("topics") + 2, broker.counter("queues") + 10);
        broker.set(&format!("maxTopics={topics}\nmaxQueues={queues}\nmaxGroups=2")).restart();
        let mut wire = Wire::to(&broker.address());
        wire.refused(INVALID_PARAMETER, "65536 queues", &create_topic("a", 65_537));
        wire.refused(SYSTEM_ERROR, "maxQueues", &create_topic("a", 11));
        wire.ok(&create_topic("a", 8));
        wire.refused(SYSTEM_ERROR, "maxQueues", &send("b", 0, "four more queues"));
        wire.ok(&create_topic("b", 1));
        wire.refused(SYSTEM_ERROR, "maxTopics", &create_topic("c", 1));
        wire.refused(SYSTEM_ERROR, "maxTopics", &send("c", 0, "x"));
        wire.ok(&create_topic("b", 2));
        wire.refused(SYSTEM_ERROR, "maxQueues", &create_topic("b", 3));

        wire.ok(&create_group("first"));
        wire.expect(PULL_NOT_FOUND, &pull("t", 0, 0));
        wire.refused(SYSTEM_ERROR, "maxGroups", &create_group("third"));
        wire.refused(SYSTEM_ERROR, "maxGroups", &pull("t", 0, 0).with("consumerGroup", "third"));
        let counts = ["topics", "queues", "consumerGroups", "msgPutTotalTodayNow"];
        assert_eq!(counts.map(|name| broker.counter(name)), [topics, queues, 2, 0]);
    });
}

fn paths_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| paths_under(&path).into_iter().chain([path])).collect()
}

#[test]
fn names_never_become_paths() {
    with_each_thread_count("", |broker| {
        let mut wire = Wire::to(&broker.address());
        let outside = broker.store().with_file_name("marker").display().to_string();
        let names =
            ["../marker", &outside, "..", "marker\0", "marker\n\u{1b}[2J", "%RETRY%../marker"];
        for name in names {
            let pull_as = pull("t", 0, 0).with("consumerGroup", name);
            let mut refused = vec![send(name, 0, "x"), create_topic(name, 1)];
            // A group's name may be any text, as in Kafka.
            if name.contains('/') {
                wire.ok(&create_group(name));
            } else {
                refused.extend([create_group(name), pull_as]);
            }
            let cause = if name == ".." { "cannot be named" } else { "illegal" };
            for request in refused {
                let answer = wire.call(&request);
                let remark = answer.remark.unwrap_or_default();
                assert!(answer.head.code != SUCCESS && remark.contains(cause), "{remark}");
                assert!(!remark.contains(char::is_control), "{remark:?}");
            }
            wire.expect(TOPIC_NOT_EXIST, &pull(name, 0, 0));
        }
        // Nor does a legal one.
        wire.ok(&send("marker", 0, "x").with("properties", property("KEYS", "../marker")));
        wire.ok(&pull("marker", 0, 0).with("consumerGroup", "marker"));
        broker.restart();
        let paths = paths_under(broker.store().parent().unwrap());
        assert!(paths.iter().any(|path| path.extension().is_some_and(|kind| kind == "index")));
        assert!(!paths.iter().any(|path| path.to_string_lossy().contains("marker")), "{paths:?}");
    });
}
