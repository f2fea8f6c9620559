//! A topic's deletion is in several logs, of which a replica or a repair may keep only some.

use std::path::Path;
use std::process::Command;

use ringmq_harness::{Broker, assert_says};
use ringmq_remoting::code::request::DELETE_TOPIC_IN_BROKER;

use crate::wire::{Wire, bodies, pull, send};

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

#[test]
fn a_start_finishes_a_deletion_that_only_the_logs_of_messages_have() {
    let mut broker = Broker::start("");
    broker.create_topic("t", 2);
    Wire::to(&broker.address()).ok(&send("t", 0, "old"));
    broker.stop();
    let folders = ["commitlog", "index"].map(|it| broker.store().join(it).join("log-0000"));
    let (earlier, saved) = (tempfile::tempdir().unwrap(), ["log", "index"]);
    for (folder, name) in folders.iter().zip(saved) {
        copy(folder, &earlier.path().join(name));
    }
    broker.boot();
    let delete = ringmq_remoting::Command::request(DELETE_TOPIC_IN_BROKER).with("topic", "t");
    Wire::to(&broker.address()).ok(&delete);
    broker.stop();
    for (folder, name) in folders.iter().zip(saved) {
        std::fs::remove_dir_all(folder).unwrap();
        copy(&earlier.path().join(name), folder);
    }

    broker.boot();
    assert_says(&broker.log(), &["finishing the deletion of the topic t"]);
    broker.create_topic("t", 2);
    Wire::to(&broker.address()).ok(&send("t", 0, "new"));
    broker.restart();
    assert_eq!(bodies(&Wire::to(&broker.address()).call(&pull("t", 0, 0))), [b"new"]);
}
