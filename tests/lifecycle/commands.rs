//! `dev`, `send`, `tail`, `status`, `bench`, and printing the settings.

use std::path::Path;

use ringmq_harness::{Broker, Port, Process, Signal, assert_says, ringmq, run, scratch};
use serde_json::Value;
use tempfile::TempDir;

struct Dev {
    process: Process,
    ports: [Port; 4],
    folder: TempDir,
}

impl Dev {
    fn start() -> Self {
        let (ports, folder) = ([(); 4].map(|()| Port::claim()), scratch());
        Self { process: Self::launch(&ports, folder.path()), ports, folder }
    }

    fn launch(ports: &[Port; 4], folder: &Path) -> Process {
        let [name_server, broker, kafka, console] =
            ports.each_ref().map(|port| port.number().to_string());
        let mut command = ringmq(["dev", "--namesrv-port", &name_server, "--port", &broker]);
        command.args(["--kafka-port", &kafka, "--console-port", &console]).current_dir(folder);
        let mut process = Process::spawn(command);
        process.wait_for("ringmq is ready");
        process
    }

    /// Starts a client command, given as words with spaces between.
    fn client(&self, words: &str, input: &str) -> Process {
        let mut command = ringmq(words.split(' '));
        command.args(["-n", &self.ports[0].address()]);
        Process::spawn_with_input(command, input.as_bytes())
    }

    fn output(&self, words: &str) -> String {
        self.client(words, "").succeeds()
    }
}

#[test]
fn dev_says_where_it_listens_and_keeps_messages_over_a_restart() {
    let mut dev = Dev::start();
    let [name_server, broker, kafka, console] = dev.ports.each_ref().map(Port::address);
    let next_step = format!("send -n {name_server} greetings hello");
    assert_says(&dev.process.stdout(), &[&name_server, &broker, "ringmq-data", &next_step]);
    assert_says(&dev.process.stdout(), &[&format!("kcat -b {kafka}"), &console]);
    assert!(std::net::TcpStream::connect(&kafka).is_ok());
    assert_eq!(ringmq_harness::http(&console, "GET /healthz", b"").0, 200);

    assert_says(&dev.output("send greetings hello"), &["sent ", "offset 0"]);
    assert_eq!(dev.output("tail greetings --count 1"), "hello\n");

    dev.process.signal(Signal::INT);
    dev.process.succeeds();
    assert!(dev.folder.path().join("ringmq-data").is_dir());
    dev.process = Dev::launch(&dev.ports, dev.folder.path());
    assert_eq!(dev.output("tail greetings --count 1"), "hello\n");
}

#[test]
fn dev_needs_kafkas_port_only_if_it_was_asked_for() {
    // If this fails, another program has the port, which does as well.
    let _holder = std::net::TcpListener::bind("127.0.0.1:9092");
    let (ports, folder) = ([(); 2].map(|()| Port::claim()), scratch());
    let [name_server, broker] = ports.each_ref().map(Port::number);
    let dev = |more: &str| {
        let words =
            format!("dev --namesrv-port {name_server} --port {broker} --console-port off{more}");
        let mut command = ringmq(words.split(' '));
        command.current_dir(folder.path());
        Process::spawn(command)
    };
    assert_says(&dev(" --kafka-port 9092").fails(), &["127.0.0.1:9092", "--kafka-port"]);
    let mut without = dev("");
    without.wait_for("Try, in another terminal");
    assert_says(&without.stdout(), &["its port is taken; choose another with --kafka-port"]);
}

#[test]
fn lines_from_standard_input_reach_a_waiting_tail_in_order() {
    let dev = Dev::start();
    let lines: String = (0..2000).map(|n| format!("línea {n}\n")).collect();
    let mut tail = dev.client("tail numbers --from-beginning --count 2000", "");
    assert_says(&dev.client("send numbers", &lines).succeeds(), &["2000 messages"]);
    assert_eq!(tail.succeeds(), lines);
    assert_eq!(dev.output("tail numbers --last 2 --count 2"), "línea 1998\nlínea 1999\n");
}

#[test]
fn tail_filters_by_tag_and_prints_json() {
    let dev = Dev::start();
    dev.output("send orders first --tag new");
    dev.output(r#"send orders "second" --tag paid --key order-17"#);
    let line = dev.output("tail orders --from-beginning --tag paid --count 1 --json");
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["body"], r#""second""#);
    assert_says(&line, &["order-17"]);
}

#[test]
fn tail_filters_by_sql() {
    let dev = Dev::start();
    for (body, tag, key) in
        [("a", "paid", 5), ("b", "new", 50), ("c", "paid", 50), ("d", "paid", 6)]
    {
        dev.output(&format!("send orders {body} --tag {tag} --key {key}"));
    }
    let tail = "tail orders --last 2 --count 2 --sql (TAGS='paid')AND(KEYS>10)";
    let mut tail = dev.client(tail, "");
    tail.wait_for("c\n");
    dev.output("send orders e --tag paid --key 7");
    dev.output("send orders f --tag paid --key 70");
    assert_eq!(tail.succeeds(), "c\nf\n");

    let refusal = dev.client("tail orders --sql TAGS!='paid'", "").fails();
    assert_says(&refusal, &["character 5", "write <>"]);
}

#[test]
fn a_delayed_send_arrives_no_sooner_than_asked() {
    let dev = Dev::start();
    assert_says(&dev.output("send calls never --delay 30d"), &["due in 2592000s"]);
    assert_says(&dev.client("send calls --delay 700ms", "a\nb\n").succeeds(), &["2 messages"]);
    let lines = dev.output("tail calls --from-beginning --count 2 --json");
    let messages: Vec<Value> = lines.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    assert_eq!(messages.iter().map(|message| &message["body"]).collect::<Vec<_>>(), ["a", "b"]);
    for message in &messages {
        let time = |name: &str| message[name].as_i64().unwrap();
        assert!(time("store_timestamp") - time("born_timestamp") >= 700, "{message}");
    }
    assert_says(&dev.client("send calls x --delay 400d", "").fails(), &["timerMaxDelaySec"]);
    let mut misspelt = dev.client("send calls x --delay soon", "");
    assert!(!misspelt.wait().success());
    assert_says(&misspelt.stderr(), &["--delay", "90s"]);
}

#[test]
fn bench_reads_back_what_it_sent_and_status_agrees() {
    let dev = Dev::start();
    let report = dev.output("bench --rate 2000 --consumers 1 --warm-up 100ms --duration 1s --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    let [sent, consumed] = ["sent", "consumed"].map(|flow| {
        let count = report[flow]["messages_in_whole_run"].as_u64();
        count.unwrap_or_else(|| panic!("{flow} has no count in {report:#}"))
    });
    assert!(sent > 0 && consumed == sent, "{report:#}");

    let address = dev.ports[1].address();
    let status = run(["status", &address, "--json"]).succeeds();
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["msgPutTotalTodayNow"], sent.to_string());
    assert_says(&run(["status", &address]).succeeds(), &["msgPutTotalTodayNow", "accepted"]);
}

#[test]
fn a_client_with_no_server_says_how_to_start_one() {
    let nobody = Port::claim();
    let error = run(["send", "orders", "hello", "-n", &nobody.address()]).fails();
    assert_says(&error, &[&nobody.address(), "ringmq dev"]);
}

#[test]
fn printing_the_settings_starts_nothing_and_rewrites_nothing() {
    let broker = Broker::new("flushDiskType=sync_flush # safe\nflushDiskTipe=x");
    let file = broker.config_file();
    let written = std::fs::read(&file).unwrap();
    let print = |flag| run(["broker", "-c", file.to_str().unwrap(), flag, "-n", "127.0.0.1:1"]);
    let (mut all, mut important) = (print("-p"), print("-m"));
    assert_says(&all.stderr(), &["warning", "flushDiskTipe", "flushDiskType"]);
    let (all, important) = (all.succeeds(), important.succeeds());
    assert_says(&all, &["maxTopics=100000\n"]);
    assert_says(&important, &["flushDiskType=SYNC_FLUSH\n", "namesrvAddr=127.0.0.1:1\n"]);
    assert!(important.len() < all.len() && important.lines().all(|line| all.contains(line)));
    assert_eq!(std::fs::read(&file).unwrap(), written);
    assert!(!broker.store().exists());

    std::fs::write(&file, &all).unwrap();
    let mut again = print("-p");
    assert_eq!((again.succeeds(), again.stderr()), (all, String::new()));
    assert_says(&run(["namesrv", "-p"]).succeeds(), &["listenPort=9876\n"]);
}
