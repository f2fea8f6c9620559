//! One-way sends, transactions, pops, and loads that come from another program.

use std::collections::HashSet;
use std::time::Duration;

use ringmq_bench::{Faults, Options};

use super::fake::{Fake, Fault};
use super::{failure, options, run};

/// 300 sends, which nothing reads.
fn paced(fake: &Fake) -> Options {
    let duration = Duration::from_secs(1);
    Options { backlog: None, consumers: 0, rate: Some(300), duration, ..options(fake) }
}

#[test]
fn one_way_sends_count_as_the_broker_stored_them() {
    let fake = Fake::start(Fault::Refuse);
    let flood = Options { one_way: true, in_flight: 1, ..paced(&fake) };
    let report = run(&flood);
    assert_eq!(report.stored, Some(299));
    assert!(report.warnings.iter().any(|it| it.ends_with("only 299 of 300 messages")));
    let sent = report.sent.unwrap();
    assert!(sent.messages_in_whole_run == 300 && sent.latency_micros.is_none());

    let unpaced = run(&Options { rate: None, batch: 3, duration: flood.duration / 10, ..flood });
    assert_eq!(unpaced.stored, Some(unpaced.sent.unwrap().messages_in_whole_run));

    let dropped = run(&Options { one_way: true, ..paced(&Fake::start(Fault::RefuseAll)) });
    assert_eq!(dropped.failures, ["no message was stored"]);
}

#[test]
fn every_transaction_is_committed_and_one_that_is_not_is_lost() {
    for (fault, lost) in [(Fault::None, 0), (Fault::IgnoreCommit, 1)] {
        let (fake, timeout) = (Fake::start(fault), Duration::from_secs(3));
        let report = run(&Options { transactions: true, consumers: 1, timeout, ..paced(&fake) });
        assert_eq!(report.faults, Some(Faults { lost, ..Faults::default() }));
        assert_eq!(report.stored, Some(300 - lost));
    }
}

#[test]
fn each_popped_message_is_acknowledged_once() {
    let fake = Fake::start(Fault::None);
    // An earlier run's messages are not popped.
    run(&Options { backlog: Some(7), ..options(&fake) });
    let hour = Duration::from_secs(3600);
    let backlog = run(&Options { pop: true, duration: hour, ..options(&fake) });
    assert!(backlog.options.duration < hour);
    let live = run(&Options { pop: true, consumers: 2, ..paced(&fake) });
    for (report, count) in [(backlog, 200), (live, 300)] {
        assert_eq!(report.faults, Some(Faults::default()));
        assert_eq!(report.consumed.unwrap().messages_in_whole_run, count);
    }
    let acks = &fake.state.lock().unwrap().acks;
    assert_eq!((acks.len(), HashSet::<_>::from_iter(acks).len()), (500, 500));
}

#[test]
fn pops_see_loss_and_refused_acknowledgements() {
    let popping = |fault| Options { pop: true, ..options(&Fake::start(fault)) };
    assert_eq!(run(&popping(Fault::Lose)).failures, ["messages lost: 1"]);
    assert!(
        failure(&popping(Fault::RefuseAck)).contains("acknowledgement was refused with code 2")
    );
}

#[test]
fn latency_can_be_that_of_one_topic() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let fake = Fake::start(Fault::None);
    let load = Options { topics: 3, queues: 2, timed_topic: Some(2), ..paced(&fake) };
    let bytes = BASE64_STANDARD.decode(String::from(run(&load).sent.unwrap().histogram)).unwrap();
    let mut decoder = hdrhistogram::serialization::Deserializer::new();
    assert_eq!(decoder.deserialize::<u64, _>(&mut &bytes[..]).unwrap().len(), 100);
}

#[test]
fn another_clients_messages_are_counted_from_the_queues() {
    let (fake, dir) = (Fake::start(Fault::None), tempfile::tempdir().unwrap());
    let client =
        |command: &str| Options { client: Some(command.into()), rate: None, ..paced(&fake) };
    assert!(failure(&client("exit 3")).contains("exit status: 3"));
    assert_eq!(run(&client("true")).failures, ["no message was stored"]);

    // The command lasts until the file is gone, and meanwhile this test sends in its place.
    let file = dir.path().join("topic");
    let watching =
        client(&format!("echo $BENCH_TOPIC >{file:?}; while [ -e {file:?} ]; do sleep 0.05; done"));
    let watcher = std::thread::spawn(move || run(&watching));
    while !std::fs::read_to_string(&file).is_ok_and(|topic| topic == "ringmq-bench-0\n") {
        assert!(!watcher.is_finished());
        std::thread::sleep(Duration::from_millis(10));
    }
    run(&options(&fake));
    std::fs::remove_file(&file).unwrap();
    assert_eq!(watcher.join().unwrap().sent.unwrap().messages, 200);
}
