//! The operator's tools on what Kafka's clients have written.

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ringmq_client::Message;
use ringmq_harness::{
    NameServer, Port, Process, assert_says, block_on, eventually, http, queue, ringmq, run, scratch,
};
use ringmq_records::batch::BatchBuilder;
use serde_json::{Value, json};

use crate::client::{KafkaBroker, topic_name};
use crate::member::{Member, await_topic};

/// Writes a batch with a record for each of the comma-separated `values` to the first partition. Returns the first
/// one's offset, or the error's text.
pub fn try_produce(
    broker: &KafkaBroker,
    topic: &str,
    key: &str,
    values: &str,
) -> Result<i64, String> {
    let mut bytes = Vec::new();
    let mut batch = BatchBuilder::new(&mut bytes, None);
    for value in values.split(',') {
        let headers = [(&b"TAGS"[..], Some(&b"paid"[..]))];
        batch.push(
            ringmq_admin::time::now(),
            Some(key.as_bytes()),
            Some(value.as_bytes()),
            headers.into_iter(),
        );
    }
    batch.finish(false);
    let partition = PartitionProduceData::default().with_records(Some(bytes.into()));
    let topic = TopicProduceData::default()
        .with_name(topic_name(topic))
        .with_partition_data(vec![partition]);
    let request = ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![topic]);
    let answer =
        broker.connect().call(9, &request).responses.remove(0).partition_responses.remove(0);
    match answer.error_code {
        0 => Ok(answer.base_offset),
        code => Err(format!("{code}: {}", answer.error_message.unwrap_or_default())),
    }
}

struct Site {
    broker: KafkaBroker,
    name_server: NameServer,
    http_port: Port,
}

impl Site {
    /// The topic `a.b` has a batch of two records with the key `k`, and then one with `other key`.
    fn start() -> Self {
        let (name_server, http_port) = (NameServer::start(""), Port::claim());
        let settings =
            format!("{}\nhttpListenAddress={}", name_server.setting(), http_port.address());
        let broker = KafkaBroker::start(&settings);
        broker.create_topic("a.b", 1);
        await_topic(&broker, "a.b", 1);
        assert_eq!(try_produce(&broker, "a.b", "k", "one,two"), Ok(0));
        assert_eq!(try_produce(&broker, "a.b", "other key", "three"), Ok(2));
        Self { broker, name_server, http_port }
    }

    fn ringmq(&self, words: &str) -> Process {
        run(words.split(' ').chain(["-n", &self.name_server.address()]))
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ringmq(&format!("{words} --json")).succeeds()).unwrap()
    }

    #[track_caller]
    fn found(&self, words: &str) -> Value {
        let found = self.json(&format!("message find a.b {words}"));
        found["messages"].as_array().unwrap().iter().map(|it| it["body"].clone()).collect()
    }
}

#[test]
fn records_are_found_by_offset_key_time_and_id() {
    let site = Site::start();
    assert_eq!(site.found("--offset 1"), json!(["two", "three"]));
    assert_eq!(site.found("--key k"), json!(["one", "two"]));
    let by_key =
        ["message", "find", "a.b", "--key", "other key", "-n", &site.name_server.address()];
    assert_says(&run(by_key).succeeds(), &["three"]);
    assert_eq!(site.found("--from -1h --limit 2"), json!(["one", "two"]));
    assert_eq!(site.ringmq("tail a.b --tag paid --last 2 --count 2").succeeds(), "two\nthree\n");

    let second = site.json("message find a.b --offset 1")["messages"][0].take();
    let [id, offset_id] = ["id", "offset_id"].map(|field| second[field].as_str().unwrap());
    assert_eq!(site.found(&format!("--id {id}")), json!(["two"]));
    for words in [offset_id, &format!("{id} --topic a.b")] {
        assert_eq!(site.json(&format!("message show {words}"))["message"], second);
    }

    assert_eq!(site.broker.connect().delete_before("a.b", 2), Ok(2));
    for words in [offset_id, &format!("{id} --topic a.b")] {
        site.ringmq(&format!("message show {words}")).fails();
    }
}

#[test]
fn deleted_records_of_either_protocol_are_not_found_by_key() {
    let site = Site::start();
    let messages = ["four", "five"].map(|body| Message::new(body).with_key("k"));
    let sender = site.broker.client();
    block_on(sender.send("p", &queue("a.b", 0), &messages)).unwrap();
    assert_eq!(site.found("--key k"), json!(["one", "two", "four", "five"]));
    assert_eq!(site.broker.connect().delete_before("a.b", 4), Ok(4));
    assert_eq!(site.found("--key k"), json!(["five"]));
}

#[test]
fn a_group_has_its_lag_and_is_rewound_once_its_members_have_left() {
    let site = Site::start();
    let mut member = Member::sole(&site.broker, "my.group");
    assert_eq!(member.commit_each("a.b", &[(0, 2, "")]), [Ok(())]);
    eventually("it has its member", || {
        site.json("group show my.group")["group"]["protocol"] == "kafka"
    });
    assert_eq!(site.json("topic show a.b")["topic"]["lag"], 1);
    let metrics = http(&site.http_port.address(), "GET /metrics", b"").1;
    let has = |name: &str, end: &str| {
        metrics
            .lines()
            .any(|it| it.starts_with(name) && it.contains(r#""a.b""#) && it.ends_with(end))
    };
    assert!(has("rocketmq_consumer_lag_messages", " 1") && has("rocketmq_messages_in_total", " 3"));

    assert_eq!(site.json("group show my.group")["members"][0]["address"], "127.0.0.1");

    let rewind = "group rewind my.group earliest --yes";
    assert_says(&site.ringmq(rewind).fails(), &["Kafka consumers", "stop them"]);
    member.leave().unwrap();
    eventually("it has left", || site.json("group show my.group")["group"]["members"] == 0);
    assert_eq!(site.json(rewind)["counts"]["replayed"], 2);
    site.json("group rewind my.group --undo --yes");
    assert_eq!(site.json("group show my.group")["queues"][0]["offset"], 2);
}

#[test]
fn the_mirror_copies_a_record_with_an_empty_value() {
    let (site, name_server) = (Site::start(), NameServer::start(""));
    let target = KafkaBroker::start(&name_server.setting());
    let [from, to] = [&site.name_server, &name_server].map(NameServer::address);
    let _mirror = Process::spawn(ringmq([
        "mirror",
        "--from",
        &from,
        "--to",
        &to,
        "--topics",
        "a.*",
        "--interval",
        "1s",
    ]));
    let await_copies = |count: u64| {
        let end = || block_on(target.client().max_offset(&queue("a.b", 0))).ok();
        eventually("they are copied", || end() == Some(count));
    };
    await_copies(3);
    try_produce(&site.broker, "a.b", "empty", "").unwrap();
    await_copies(4);
    let copies = target.read(&queue("a.b", 0));
    assert_eq!((copies[3].property("KEYS"), &copies[3].stored_body[..]), (Some("empty"), &b""[..]));
}

#[test]
fn a_backup_passes_the_check_and_has_the_records() {
    let (mut site, folder) = (Site::start(), scratch());
    let (store, copy) = (site.broker.store(), folder.path().join("copy"));
    let [store, copy] = [&store, &copy].map(|path| path.to_str().unwrap());
    run(["store", "backup", store, "--into", copy]).succeeds();
    assert_says(&run(["store", "check", copy]).succeeds(), &["3 messages"]);
    site.broker.stop();
    site.broker.set(&format!("storePathRootDir={copy}")).boot();
    assert_eq!(site.found("--offset 0"), json!(["one", "two", "three"]));
}
