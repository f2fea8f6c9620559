//! A start that cannot succeed gives one message, with the cause and the remedy.

use std::net::TcpListener;

use ringmq_harness::{AckTracker, Broker, Port, Process, assert_says, fingerprint, run, scratch};

#[track_caller]
fn assert_refuses(process: &mut Process, phrases: &[&str]) {
    let log = process.fails();
    let messages: Vec<_> = log.lines().filter(|line| !line.contains(" INFO ")).collect();
    assert!(messages.len() == 1 && messages[0].starts_with("ringmq: "), "{log}");
    assert_says(messages[0], phrases);
    assert_eq!(process.stdout(), "");
}

#[test]
fn a_port_in_use() {
    for distance in [0, 2] {
        let mut broker = Broker::new("");
        let address = format!("127.0.0.1:{}", broker.port() - distance);
        let _squatter = TcpListener::bind(&address).unwrap();
        assert_refuses(broker.launch(), &[&address, "already in use", "listenPort"]);
        assert!(!broker.store().exists());
    }
}

#[test]
fn a_name_servers_port_in_use() {
    let (port, folder) = (Port::claim(), scratch());
    let _squatter = TcpListener::bind(port.address()).unwrap();
    let (number, dir) = (port.number().to_string(), folder.path().to_str().unwrap());
    let mut dev = run(["dev", "--dir", dir, "--namesrv-port", &number]);
    assert_refuses(&mut dev, &[&port.address(), "in use", "--namesrv-port"]);
}

#[test]
fn a_store_that_another_broker_has() {
    let first = Broker::start("");
    let tracker = AckTracker::new(&first, "orders", 2);
    tracker.fill(&first, 1);
    let store = first.store().display().to_string();
    for setting in
        [format!("storePathRootDir={store}"), format!("storePathCommitLog={store}/commitlog")]
    {
        let phrases = [&store, "in use by another process", "storePathRootDir"];
        assert_refuses(Broker::new(&setting).launch(), &phrases);
    }
    tracker.fill(&first, 1);
    tracker.verify(&first);
}

#[test]
fn a_bad_value() {
    let mut broker = Broker::new("flushDiskType=SOMETIMES");
    let file = std::fs::read_to_string(broker.config_file()).unwrap();
    let line = file.lines().position(|line| line.contains("SOMETIMES")).unwrap() + 1;
    let place = format!("broker.conf:{line}");
    assert_refuses(broker.launch(), &[&place, "SOMETIMES", "SYNC_FLUSH"]);
}

#[test]
fn a_cpu_that_is_not_ours() {
    assert_refuses(Broker::new("brokerCores=1023").launch(), &["CPU 1023", "choose among"]);
}

#[test]
fn a_store_of_rocketmq_is_left_untouched() {
    let mut broker = Broker::new("");
    let store = broker.store();
    for file in ["commitlog/00000000000000000000", "consumequeue/T/0/00000000000000000000"] {
        std::fs::create_dir_all(store.join(file).parent().unwrap()).unwrap();
        std::fs::write(store.join(file), [0xda; 4096]).unwrap();
    }
    let before = fingerprint(&store);
    assert_refuses(broker.launch(), &["Apache RocketMQ", "untouched", "storePathRootDir"]);
    assert_eq!(fingerprint(&store), before);
}

#[test]
fn a_newer_store_is_left_untouched() {
    let mut broker = Broker::start("");
    broker.stop();
    let label = broker.store().join("ringmq-store");
    let text = std::fs::read_to_string(&label).unwrap();
    std::fs::write(label, text.replace("format=", "format=9")).unwrap();
    let before = fingerprint(&broker.store());
    assert_refuses(broker.launch(), &["has format 9", "untouched", "newer ringmq"]);
    assert_eq!(fingerprint(&broker.store()), before);
}

#[test]
fn the_logs_of_another_store() {
    let [mut ours, mut theirs] = [Broker::start(""), Broker::start("")];
    ours.stop();
    theirs.stop();
    let before = fingerprint(&theirs.store());
    ours.set(&format!("storePathCommitLog={}/commitlog", theirs.store().display()));
    assert_refuses(ours.launch(), &["another ringmq store", "storePathCommitLog"]);
    assert_eq!(fingerprint(&theirs.store()), before);
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let broker = Broker::new("misspeltKey=1");
    let (inner, mut command) = (broker.command(), std::process::Command::new("sh"));
    command.args(["-c", r#"exec "$@" 2>/dev/full"#, "sh"]);
    command.arg(inner.get_program()).args(inner.get_args()).env_remove("NAMESRV_ADDR");
    let mut process = Process::spawn(command);
    process.wait_for("boot success");
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 1);
    tracker.verify(&broker);
    process.stop();
}
