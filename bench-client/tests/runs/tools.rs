//! The floor, and what is made of finished runs: merges, sweeps, logs and pages.

use std::net::TcpListener;
use std::time::Duration;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use ringmq_bench::{
    BrokerCost, Goal, HeaderCodec, Options, Page, Report, merge, read_reports, serve_floor, sweep,
    write_histogram_log,
};

use super::fake::{Fake, Fault};
use super::{failure, options, run};

/// A real report of 500 messages, sent and consumed.
fn paced() -> Report {
    let duration = Duration::from_secs(1);
    let fine = options(&Fake::start(Fault::None));
    run(&Options { backlog: None, rate: Some(500), duration, interval: duration / 4, ..fine })
}

fn histogram(micros: u64, count: u64) -> ringmq_bench::Distribution {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use hdrhistogram::serialization::{Serializer, V2Serializer};
    let mut histogram = hdrhistogram::Histogram::<u64>::new(3).unwrap();
    histogram.record_n(micros * 1000, count).unwrap();
    let mut bytes = Vec::new();
    V2Serializer::new().serialize(&histogram, &mut bytes).unwrap();
    BASE64_STANDARD.encode(bytes).try_into().unwrap()
}

#[test]
fn the_floor_stores_every_byte_that_it_acknowledges() {
    use HeaderCodec::{Binary, Json};
    for (sync, codec, batch, producers) in
        [(false, Json, 1, 1), (true, Binary, 600, 1), (true, Json, 1, 300), (false, Json, 600, 12)]
    {
        let dir = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let name_servers = vec![listener.local_addr().unwrap().to_string()];
        let path = dir.path().to_owned();
        std::thread::spawn(move || serve_floor(&listener, &path, sync, drop));
        let (warm_up, duration) = (Duration::ZERO, Duration::from_secs(1));
        let shape = Options { name_servers, codec, batch, producers, ..Options::default() };
        let load = Options { rate: Some(7200), warm_up, duration, ..shape };
        let sent = run(&load).sent.unwrap();
        assert_eq!(sent.traffic.messages, sent.messages_in_whole_run);
        assert_eq!(sent.traffic.messages_per_request(), Some(batch as f64));

        let (mut bytes, mut frames, mut files) = (0, 0, 0);
        for file in std::fs::read_dir(dir.path()).unwrap() {
            let (stored, mut at) = (std::fs::read(file.unwrap().path()).unwrap(), 0);
            while let Ok(Some(length)) = ringmq_remoting::frame::frame_len(&stored[at..]) {
                (at, frames) = (at + length, frames + 1);
            }
            (bytes, files) = (bytes + at as u64, files + 1);
        }
        assert_eq!((bytes, frames), (sent.traffic.bytes, sent.traffic.requests));
        assert!(files <= 8 + std::thread::available_parallelism().unwrap().get(), "{files}");
        assert!(failure(&Options { consumers: 1, ..load }).contains("the floor only takes sends"));
    }
}

#[test]
fn a_report_without_the_newer_options_is_of_a_packed_run() {
    let mut old = serde_json::to_value(paced()).unwrap();
    for option in ["pack", "one_way", "transactions", "client", "timed_topic", "pop"] {
        old["options"].as_object_mut().unwrap().remove(option).unwrap();
    }
    old.as_object_mut().unwrap().remove("stored").unwrap();
    let options = serde_json::from_value::<Report>(old).unwrap().options;
    assert!(options.pack && !options.pop);
}

#[test]
fn merging_adds_histograms_rather_than_percentiles() {
    let mut fast = paced();
    let mut slow = Report { run_ids: vec![fast.run_ids[0] ^ 1], ..fast.clone() };
    fast.sent.as_mut().unwrap().histogram = histogram(100, 9800);
    slow.sent.as_mut().unwrap().histogram = histogram(50_000, 200);
    slow.failures.push("messages lost: 1".into());

    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &[&fast, &slow]).unwrap();
    let all = merge(&read_reports(file.path()).unwrap()).unwrap();
    let (one, both) = (fast.sent.as_ref().unwrap(), all.sent.unwrap());
    let latency = both.latency_micros.unwrap();
    assert_eq!([(latency.p90 / 100.0).round(), (latency.p99 / 100.0).round()], [1.0, 500.0]);
    assert_eq!((both.messages, all.options.rate), (2 * one.messages, Some(1000)));
    assert_eq!(all.failures, slow.failures);

    let refusal = |other: Report| merge(&[fast.clone(), other]).unwrap_err().to_string();
    assert!(refusal(fast.clone()).contains("twice"));
    assert!(refusal(Report { started_at: 0.0, ..slow.clone() }).contains("--start-at"));
    slow.options.size += 1;
    assert!(refusal(slow).contains("--size"));
    std::fs::write(file.path(), "{}").unwrap();
    assert!(read_reports(file.path()).unwrap_err().to_string().contains("--json"));
}

#[test]
fn the_histogram_log_holds_every_latency() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let report = paced();
    assert_eq!(report.timeline.len(), 4);
    let mut log = Vec::new();
    write_histogram_log(&report, &mut log).unwrap();
    let mut count = 0;
    for entry in IntervalLogIterator::new(&log) {
        if let LogEntry::Interval(interval) = entry.unwrap() {
            let bytes = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
            let mut decoder = hdrhistogram::serialization::Deserializer::new();
            count += decoder.deserialize::<u64, _>(&mut &bytes[..]).unwrap().len();
        }
    }
    assert_eq!(count, 2 * report.sent.unwrap().messages_in_whole_run);
}

#[test]
fn a_sweep_closes_in_on_the_knee() {
    let template = Report { consumed: None, ..paced() };
    let best = |knee: u64| {
        let goal = Goal { latency: Duration::from_millis(5), percentile: 99.0 };
        let model = |options: &Options| {
            let mut report = Report { reached_its_rate: true, ..template.clone() };
            let sent = report.sent.as_mut().unwrap();
            sent.messages_per_second = 64_000.0;
            let calm = options.rate.is_some_and(|rate| rate <= knee);
            sent.histogram = histogram(if calm { 4000 } else { 6000 }, 100);
            Ok(report)
        };
        let found = sweep(&Options::default(), goal, 7, model).unwrap();
        (found.best, found.runs.len())
    };
    assert_eq!([41_500, 99_000, 0].map(best), [(Some(41_000), 7), (Some(64_000), 1), (None, 7)]);
}

fn named(template: &Report, scenario: &str, label: &str, cost: f64) -> Report {
    let mut run = template.clone();
    run.options.rate = None;
    (run.options.scenario, run.options.label) = (Some(scenario.into()), Some(label.into()));
    run.broker = Some(BrokerCost { messages_per_cpu_second: Some(cost), ..BrokerCost::default() });
    run
}

#[test]
fn labels_stay_text_and_the_page_needs_nothing_else() {
    let odd = "<script>\"a|b\"&\x1b";
    let mut report = named(&paced(), odd, odd, 1.0);
    report.failures.push(odd.into());
    let (reports, notes) = ([report], [odd.to_owned()]);
    let page = Page::new(&reports, &notes);
    for text in [page.html(), page.cost_plot().unwrap()] {
        assert!(text.contains("&#60;script&#62;&#34;a|b&#34;&#38;"));
        for raw in ["<script", "\x1b", "src=", "href=", "url(", "NaN"] {
            assert!(!text.contains(raw), "{raw}");
        }
    }
    assert!(page.html().contains("End-to-end latency by percentile"));
    assert!(page.markdown().contains("| \\<script\\>\"a\\|b\"\\& "));
}

#[test]
fn targets_are_judged_on_medians() {
    let template = paced();
    let runs = [
        ("batch", "ringmq", 1.0),
        ("batch", "ringmq", 400.0),
        ("batch", "ringmq", 900.0),
        ("batch", "floor", 500.0),
        ("batch", "Kafka", 200.0),
    ];
    let mut reports = runs.map(|(scenario, label, cost)| named(&template, scenario, label, cost));
    let text = Page::new(&reports, &[]).markdown();
    assert!(text.contains("| 400 | floor | 500 | 0.800× | at least 0.8× | met |"), "{text}");
    assert!(text.contains("| 400 | Kafka | 200 | 2.00× | at least 2.5× | MISSED |"), "{text}");
    assert!(text.contains("| 400 (1 to 900) |"), "{text}");

    let kafka = reports[4].broker.as_mut().unwrap();
    (kafka.cpu_seconds, kafka.compiler_cpu_seconds) = (4.0, 1.0);
    let text = Page::new(&reports, &[]).markdown();
    assert!(text.contains("| at least 2.5× | a JVM was still compiling |"), "{text}");

    let floor = &mut reports[3];
    floor.warnings.push("the broker was not quiet before and after the load".into());
    let text = Page::new(&reports, &[]).markdown();
    assert!(text.contains("| at least 0.8× | a broker had other work |"), "{text}");
}

#[test]
fn some_targets_span_scenarios() {
    let template = paced();
    let runs = [
        ("single", "ringmq", 300.0),
        ("single", "floor", 200.0),
        ("single", "Kafka", 50.0),
        ("single@2", "Kafka", 1.0),
        ("synced", "ringmq", 380.0),
        ("synced", "floor", 400.0),
        ("batch", "Kafka", 700.0),
        ("batch-synced", "ringmq", 630.0),
        ("pop", "ringmq synced", 60.0),
        ("pop", "RocketMQ", 20.0),
        ("backlog", "ringmq", 900.0),
        ("backlog-tls", "ringmq", 450.0),
    ];
    let reports = runs.map(|(scenario, label, cost)| named(&template, scenario, label, cost));
    let text = Page::new(&reports, &[]).markdown();
    for row in [
        "| 300 | the better floor | 400 | 0.750× | at least 0.9× | MISSED |",
        "| 380 | the better floor | 400 | 0.950× | at least 0.9× | met |",
        "| 380 | Kafka, unsynced | 50 | 7.60× | at least 1× | met |",
        "| 630 | Kafka, unsynced | 700 | 0.900× | at least 1× | MISSED |",
        "| pop, synced | messages per CPU-second | 60 | RocketMQ, unsynced | 20 | 3.00× |",
        "| 450 | itself, without TLS | 900 | 0.500× | at least 0.6× | MISSED |",
    ] {
        assert!(text.contains(row), "{row} is not in {text}");
    }
}
