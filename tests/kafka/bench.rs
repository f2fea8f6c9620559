//! `ringmq bench` over Kafka's protocol, against a real broker.

use ringmq_harness::{NameServer, assert_says, run};
use serde_json::{Value, json};

use crate::client::KafkaBroker;

struct Site {
    name_server: NameServer,
    broker: KafkaBroker,
}

impl Site {
    fn start() -> Self {
        let name_server = NameServer::start("");
        Self { broker: KafkaBroker::start(&name_server.setting()), name_server }
    }

    /// The report of a run that has passed, with no fault and no refusal.
    fn bench(&self, options: &str) -> Value {
        let line = format!(
            "bench --kafka {} -n {} --json --queues 3 --size 100 --warm-up 0s --duration 300ms {options}",
            self.broker.kafka_port.address(),
            self.name_server.address(),
        );
        let report: Value = serde_json::from_str(&run(line.split(' ')).succeeds()).unwrap();
        let faults = report["faults"].as_object().unwrap();
        assert!(faults.values().all(|count| count == 0), "{options}: {faults:?}");
        assert_eq!([&report["refused_sends"], &report["refused_pulls"]], [&json!({}); 2]);
        report
    }
}

fn total(report: &Value, flow: &str) -> u64 {
    report[flow]["messages_in_whole_run"].as_u64().unwrap()
}

#[test]
fn all_that_is_sent_is_read_back_in_either_protocol() {
    let site = Site::start();
    let mut stored = 0;
    for crossing in ["", " --remoting producers", " --remoting consumers"] {
        let load = "--rate 2000 --batch 5 --topics 2 --producers 2 --consumers 2";
        let report = site.bench(&format!("{load}{crossing}"));
        assert_eq!(total(&report, "consumed"), total(&report, "sent"), "{crossing}");
        stored += total(&report, "sent");
    }
    let queues = (0..6).map(|n| ringmq_harness::queue(&format!("ringmq-bench-{}", n / 3), n % 3));
    assert_eq!(queues.map(|queue| site.broker.read(&queue).len() as u64).sum::<u64>(), stored);
}

#[test]
fn a_backlog_is_read_whole_in_fetches_smaller_than_its_batches() {
    let site = Site::start();
    let report = site.bench("--backlog 90 --batch 10 --pull-batch 4 --delete-topics");
    let traffic = &report["consumed"]["traffic"];
    let [requests, messages] = ["requests", "messages"].map(|key| traffic[key].as_u64().unwrap());
    assert!(messages >= 90 && messages <= 10 * requests, "{traffic}");

    // Only a topic that is new can have more partitions.
    site.bench("--backlog 4 --queues 4");
    let wider =
        run(["bench", "--queues", "5", "--kafka", &site.broker.kafka_port.address()]).fails();
    assert_says(&wider, &["has only 4 partitions", "--prefix"]);
}

#[test]
fn the_probe_names_the_leader_and_a_command_has_a_cost() {
    let site = Site::start();
    let (pid, address) = (site.broker.pid().to_string(), site.broker.kafka_port.address());
    let cost = ["bench", "cost", "--broker-pid", &pid, "--settle", "0s", "--"];
    let probe =
        [env!("CARGO_BIN_EXE_ringmq"), "bench", "probe", "--in-sync=1", "--kafka", &address];
    let mut process = run(cost.iter().chain(&probe));
    let found: Value = serde_json::from_str(&process.succeeds()).unwrap();
    assert!(found["peak_anonymous_bytes"].as_u64().unwrap() > 0);
    assert_says(&process.stderr(), &[&format!(r#""master":"{address}""#)]);
    assert_says(&run(cost.iter().chain(&["false"])).fails(), &["the command failed"]);
}
