//! Whole runs against a broker with known faults: each must be seen, and none invented.

mod fake;
mod modes;
mod probe;
mod tools;

use std::collections::HashSet;
use std::time::Duration;

use fake::{Fake, Fault};
use ringmq_bench::{Faults, HeaderCodec, Options, Report, Side};

/// A backlog fixes the number of messages, however slow the machine.
fn options(fake: &Fake) -> Options {
    Options {
        name_servers: vec![fake.address.to_string()],
        queues: 4,
        size: 100,
        consumers: 1,
        backlog: Some(200),
        warm_up: Duration::ZERO,
        settle: Duration::ZERO,
        duration: Duration::from_millis(300),
        ..Options::default()
    }
}

fn run(options: &Options) -> Report {
    ringmq_bench::run(options, |_| {}).unwrap()
}

fn failure(options: &Options) -> String {
    format!("{:#}", ringmq_bench::run(options, |_| {}).unwrap_err())
}

#[test]
fn all_that_is_acknowledged_is_read_back() {
    let fake = Fake::start(Fault::None);
    let mut stored = 0;
    for (batch, codec, rate) in [
        (1, HeaderCodec::Json, Some(1000)),
        (10, HeaderCodec::Binary, Some(5000)),
        (3, HeaderCodec::Json, None),
    ] {
        let report = run(&Options {
            backlog: None,
            batch,
            codec,
            rate,
            pack: batch == 3,
            topics: 2,
            producers: 3,
            consumers: 2,
            in_flight: 8,
            duration: Duration::from_secs(1),
            broker_pid: Some(std::process::id()),
            ..options(&fake)
        });
        assert_eq!(report.faults, Some(Faults::default()));
        assert_eq!(report.failures, [""; 0]);
        let sent = report.sent.unwrap().messages_in_whole_run;
        let consumed = report.consumed.unwrap();
        assert_eq!(consumed.messages_in_whole_run, sent);
        assert!(consumed.latency_micros.is_some());
        assert!(sent <= rate.unwrap_or(u64::MAX));
        assert!(report.broker.unwrap().peak_anonymous_bytes > 0);
        stored += sent as usize;
    }
    let state = fake.state.lock().unwrap();
    assert_eq!(state.unique_keys.iter().collect::<HashSet<_>>().len(), stored);
}

#[test]
fn a_send_looks_like_javas() {
    let fake = Fake::start(Fault::None);
    run(&Options { backlog: Some(1), ..options(&fake) });
    let frame = fake.state.lock().unwrap().first_send.clone();
    let header: serde_json::Value = serde_json::from_slice(&frame[8..frame.len() - 100]).unwrap();
    assert_eq!(header["code"], 310);
    assert_eq!(header["language"], "JAVA");
    assert_eq!(header["serializeTypeCurrentRPC"], "JSON");
    let fields = header["extFields"].as_object().unwrap();
    assert_eq!(fields.keys().cloned().collect::<String>(), "abcdefghijkmn");
    let properties = fields["i"].as_str().unwrap();
    assert!(properties.starts_with("UNIQ_KEY\x01") && properties.ends_with("\x02WAIT\x01true\x02"));
}

#[test]
fn a_backlog_is_read_in_whole_passes_and_a_fault_counts_once() {
    let fake = Fake::start(Fault::Reorder);
    let duration = Duration::from_secs(2);
    let report = run(&Options { duration, queues: 1, ..options(&fake) });
    let read = report.consumed.unwrap().messages_in_whole_run;
    assert!(read > 200 && read.is_multiple_of(200), "{read}");
    assert_eq!(report.faults, Some(Faults { reordered: 1, ..Faults::default() }));
    assert!(report.sent.is_none());
}

#[test]
fn each_fault_is_counted_and_loss_fails_the_run() {
    let none = Faults::default();
    for (fault, expected, fails) in [
        (Fault::Lose, Faults { lost: 1, ..none }, true),
        (Fault::Alter, Faults { lost: 1, altered: 1, ..none }, true),
        (Fault::Repeat, Faults { repeated: 1, ..none }, false),
        (Fault::Reorder, Faults { reordered: 1, ..none }, false),
        (Fault::RefuseButStore, Faults { refused_but_stored: 1, ..none }, false),
        (Fault::Refuse, none, false),
    ] {
        let report = run(&options(&Fake::start(fault)));
        assert_eq!(report.faults, Some(expected), "{fault:?}");
        assert_eq!(!report.failures.is_empty(), fails, "{fault:?}");
    }
}

#[test]
fn messages_that_never_come_are_lost() {
    let fake = Fake::start(Fault::Withhold);
    let timeout = Duration::from_secs(3);
    let report = run(&Options { timeout, ..options(&fake) });
    assert_eq!(report.failures, ["messages lost: 181"]);
}

#[test]
fn refusals_are_listed_by_code_and_are_no_throughput() {
    let fake = Fake::start(Fault::RefuseAll);
    let duration = Duration::from_secs(1);
    let report = run(&Options { backlog: None, duration, ..options(&fake) });
    assert!(report.refused_sends[&2].count > 0);
    assert_eq!(report.sent.as_ref().unwrap().messages_per_second, 0.0);
    assert_eq!(report.failures, ["no send was acknowledged"]);
    let table = report.to_string();
    assert!(table.contains("with code 2") && !table.contains('\x1b'), "{table}");
}

#[test]
fn a_broker_that_stops_answering_ends_the_run() {
    let timeout = Duration::from_secs(3);
    let silent = Options { timeout, ..options(&Fake::start(Fault::NeverAnswer)) };
    assert!(failure(&silent).contains("1 sends got no answer"));

    let duration = Duration::from_secs(3600);
    let fake = Fake::start(Fault::Disconnect);
    let gone = Options { backlog: None, duration, producers: 2, ..options(&fake) };
    assert!(failure(&gone).starts_with("sending to broker b at 127.0.0.1"));
}

#[test]
fn bad_options_name_the_option() {
    let fine = options(&Fake::start(Fault::None));
    let with = |change: fn(&mut Options)| {
        let mut options = fine.clone();
        change(&mut options);
        failure(&options)
    };
    assert!(with(|o| o.size = 31).contains("--size must be from 32"));
    assert!(with(|o| (o.size, o.batch) = (1 << 20, 16)).contains("--batch"));
    assert!(with(|o| o.consumers = 5).contains("--consumers"));
    assert!(with(|o| o.rate = Some(1)).contains("--rate"));
    assert!(with(|o| o.one_way = true).contains("--one-way cannot be used with --backlog"));
    assert!(with(|o| (o.transactions, o.batch) = (true, 2)).contains("with --batch"));
    assert!(with(|o| o.client = Some("true".into())).contains("--client cannot"));
    assert!(with(|o| (o.pop, o.pull_batch) = (true, 33)).contains("lower --pull-batch"));
    assert!(with(|o| (o.pop, o.backlog, o.consumers) = (true, None, 0)).contains("--pop needs"));
    assert!(with(|o| o.timed_topic = Some(1)).contains("--timed-topic"));
    assert!(with(|o| o.prefix = "a b".into()).contains("--prefix"));
    assert!(with(|o| o.cores = Some(vec![5000])).contains("--cores"));
    assert!(with(|o| o.replica_pids = vec![u32::MAX]).contains("--replica-pids"));
    assert!(with(|o| o.broker_pid = Some(u32::MAX)).contains("--broker-pid"));
    assert!(with(|o| o.cluster = Some("x".into())).contains("there are [\"c\"]"));
    assert!(with(|o| o.start_at = Some(1)).contains("--start-at had passed"));
    assert!(with(|o| o.kafka = Some("no port".into())).contains("--kafka must name"));
    assert!(with(|o| o.remoting = Some(Side::Consumers)).contains("--remoting needs --kafka"));
    assert!(with(|o| o.name_servers.clear()).contains("name yours with -n"));
}
