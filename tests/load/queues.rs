//! 100,000 queues, with no more than 1024 open files.

use std::process::Command;

use ringmq_harness::{Broker, Process};
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::code::request::QUERY_CONSUMER_OFFSET;
use ringmq_remoting::code::response::SUCCESS;
use ringmq_remoting::pull::flag;

use crate::probe::{MIB, peak_anonymous_bytes};
use crate::wire::{Wire, about, bodies, pull, send};

const QUEUES: usize = 100_000;

/// The hard limit too, since the broker would raise a soft one.
fn boot_with_few_files(broker: &Broker) -> Process {
    let (inner, mut command) = (broker.command(), Command::new("prlimit"));
    command.arg("--nofile=1024:1024").arg(inner.get_program()).args(inner.get_args());
    command.env_remove("NAMESRV_ADDR");
    let mut process = Process::spawn(command);
    process.wait_for("boot success");
    process
}

fn write_read_and_restart(topics: usize) {
    let broker = Broker::new("");
    let queues = || (0..QUEUES).map(|n| (format!("topic-{}", n % topics), (n / topics) as i32));
    let body = |topic: &str, id: i32, round: u64| format!("{topic} {id} {round}");
    // A clean stop leaves index files to read, and a kill leaves a log to replay.
    for (round, is_killed) in (0..).zip([false, true, false]) {
        let mut process = boot_with_few_files(&broker);
        let mut wire = Wire::to(&broker.address());
        let peak = peak_anonymous_bytes(process.pid(), || {
            let topic = |n| TopicConfig::new(format!("topic-{n}"), (QUEUES / topics) as u32);
            let created = wire.pipeline((0..topics).map(|n| topic(n).to_request()));
            let sent = wire.pipeline(queues().map(|(t, id)| send(&t, id, body(&t, id, round))));
            assert!(created.iter().chain(&sent).all(|answer| answer.head.code == SUCCESS));
            if round == 1 {
                let offsets =
                    wire.pipeline(queues().map(|(t, id)| about(QUERY_CONSUMER_OFFSET, &t, id)));
                assert!(offsets.iter().all(|answer| answer.get("offset") == Some("1")));
            }
            let flags = flag::SUBSCRIPTION | flag::COMMIT_OFFSET;
            let read = |(t, id): (String, _)| {
                pull(&t, id, 0).with("sysFlag", flags).with("commitOffset", 1)
            };
            for (answer, (t, id)) in wire.pipeline(queues().map(read)).iter().zip(queues()) {
                let expected = (0..=round).map(|round| body(&t, id, round).into_bytes());
                // A pull stops short at an index page that the kernel has evicted.
                let mut found: Vec<_> = bodies(answer).into_iter().map(<[u8]>::to_vec).collect();
                while found.len() as u64 <= round {
                    let rest = wire.call(&pull(&t, id, found.len() as u64));
                    found.extend(bodies(&rest).into_iter().map(<[u8]>::to_vec));
                }
                assert!(found.into_iter().eq(expected), "{t} {id}: {answer:?}");
            }
        });
        let count =
            |name| std::fs::read_dir(format!("/proc/{}/{name}", process.pid())).unwrap().count();
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", process.pid())).unwrap();
        let (files, maps) = (count("fd"), maps.lines().count());
        println!(
            "{topics} topics, start {round}: peak {} MiB, {files} files, {maps} mappings",
            peak / MIB
        );
        assert!(peak < 256 * MIB && files < 100 && maps < 1000);
        if is_killed { process.kill() } else { process.stop() }
    }
}

#[test]
fn a_hundred_thousand_queues_fit_in_256_mib() {
    write_read_and_restart(100);
}

#[test]
#[ignore = "syncs 25,000 topics, one by one"]
fn so_do_as_many_in_small_topics() {
    write_read_and_restart(25_000);
}
