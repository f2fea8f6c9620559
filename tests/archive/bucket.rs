//! The archive in an S3 server, and that server's faults.

use crate::*;

const EARLIEST: i64 = -2;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

pub fn archived(s3: &S3Server, settings: &str) -> (KafkaBroker, History) {
    let mut broker = broker_on(s3, settings);
    broker.boot();
    broker.create_topic("orders", 1);
    let history = History::send(&broker, "orders");
    fill(&broker, 10);
    history.await_archived(&broker);
    (broker, history)
}

#[test]
fn every_protocol_reads_it_and_downloads_little_more_than_one_queue() {
    let Some(s3) = S3Server::start() else { return };
    let (mut broker, history) = archived(&s3, "");
    await_uploaded(&broker);
    broker.kill();
    store_command(&broker, "check").succeeds();
    broker.boot();
    history.verify_pulls(&broker);
    let read = eventually_some("the status has the downloads", || {
        broker.status().get("archiveReadBytes")?.parse().ok().filter(|&it: &u64| it > 880_000)
    });
    assert!(read < 1_000_000, "{read} bytes are downloaded for 890,000");
    history.verify(&broker);
    let mut kafka = kafka_for(&broker, "orders");
    let tiers = [EARLIEST, EARLIEST_LOCAL, LATEST_TIERED].map(|it| kafka.offset_at("orders", it));
    assert_eq!(tiers.map(|it| it.unwrap().0), [0, 60, 59]);
    history.consume(&broker);
    assert_eq!(broker.read(&queue("filler", 0)).len(), 80);

    for topic in ["orders", "filler", "%DLQ%g"] {
        connect(&broker).ok(&asks::delete_topic(topic));
    }
    let is_left = |key: &String| !key.contains("log-0000");
    eventually("the objects have gone", || !s3.keys(".data").iter().any(is_left));
}

#[test]
fn an_archive_in_a_folder_moves_to_the_bucket() {
    let Some(s3) = S3Server::start() else { return };
    let mut broker = KafkaBroker::start(&format!("{EAGER}\n{}", retention::SHORT_CLASS));
    set_topic(&broker, "kept", 1, "+retention.ms=-1");
    let history = History::send(&broker, "kept");
    history.await_archived(&broker);
    broker.env = S3Server::env();
    broker.set(&s3.settings()).restart();
    eventually("the folder is empty", || bytes_in(&broker.store().join("archive")) == 0);
    history.verify(&broker);

    broker.set("archiveUrl=\narchiveEndpoint=").restart();
    await_failure(&broker, "archiveUrl");
    let refusal = block_on(Broker::pull(&broker.client(), &queue("kept", 0), 0)).unwrap_err();
    assert_says(&refusal.to_string(), &["archiveUrl"]);
    broker.set(&s3.settings()).restart();
    history.verify(&broker);
}

#[test]
fn while_the_server_fails_sends_go_on_nothing_is_deleted_and_the_operator_is_told() {
    let Some(mut s3) = S3Server::start() else { return };
    let (name_server, webhook) = (NameServer::start(""), Port::claim());
    let alerts = format!("alertWebhookUrl=http://{}/", webhook.address());
    let settings = format!("{}\n{alerts}\nalertArchiveFailingSeconds=1", name_server.setting());
    let (mut broker, old) = archived(&s3, &settings);
    let mut histories = vec![old];
    let mut said = String::new();
    for (topic, words) in [("down", "server is up"), ("refused", "403 SignatureDoesNotMatch")] {
        match topic {
            "down" => s3.process.kill(),
            _ => {
                broker.env.insert("AWS_SECRET_ACCESS_KEY".into(), "a-mistyped-secret".into());
                broker.restart();
            }
        }
        broker.create_topic(topic, 1);
        let history = History::send(&broker, topic);
        fill(&broker, 5);
        said += &await_failure(&broker, words);
        said += &eventually_some("the doctor says so", || {
            Some(run(["doctor", "-n", &name_server.address()]).log())
                .filter(|it| it.contains(words))
        });
        eventually("an alert has fired", || (broker.log() + &said).contains("alert on"));
        assert!(log_holds(&broker, &format!("<{topic}-0>")));
        let used = bytes_in(&broker.store());
        throughout(MOMENT, "a trickle begins no segments", || {
            connect(&broker).ok(&wire::send("filler", 0, "little"));
            bytes_in(&broker.store()) < used + 5 * MIB
        });
        history.verify_pulls(&broker);
        let old = block_on(Broker::pull(&broker.client(), &queue("orders", 0), 0));
        said += &old.expect_err("an error, and no gap").to_string();
        said += &broker.log();

        match topic {
            "down" => s3.boot(),
            _ => {
                broker.env = S3Server::env();
                broker.restart();
            }
        }
        history.await_archived(&broker);
        histories.push(history);
    }
    histories.iter().for_each(|history| history.verify(&broker));
    for secret in [S3Server::SECRET, S3Server::KEY_ID, "a-mistyped-secret"] {
        assert!(!said.contains(secret), "{secret} is in {said}");
    }
}

#[test]
fn a_frozen_server_holds_up_no_other_request_and_no_stop() {
    let Some(mut s3) = S3Server::start() else { return };
    let (mut broker, history) = archived(&s3, &cores(1));
    s3.process.pause();
    let reader = connect(&broker);
    reader.post(&wire::pull("orders", 0, 0));
    // More than there are threads for look-ups.
    let retries = [(); 8].map(|()| connect(&broker));
    retries.iter().for_each(|wire| wire.post(&asks::send_back("g", history.position(), 1)));
    broker.create_topic("new", 1);
    let new = History::send(&broker, "new");
    new.verify_pulls(&broker);
    connect(&broker).ok(&asks::view(new.position()));

    broker.create_topic("orders", 2);
    connect(&broker).ok(&wire::send("orders", 1, "local"));
    let mut kafka = broker.connect();
    eventually("it has grown", || kafka.describe("orders").partitions.len() == 2);
    let fetched = kafka.call(records::FETCH, &records::fetch("orders", [(0, 0), (1, 0)]));
    let found =
        fetched.responses[0].partitions.iter().map(|it| (it.error_code, records::values_of(it)));
    assert_eq!(Vec::from_iter(found), [(0, vec![]), (0, vec![(0, "local".into())])]);
    let popped = popping::take(&mut connect(&broker), &popping::long_pop("orders"));
    assert_eq!(popping::texts_of(&popped), ["local"]);
    // It has not waited for any of them to fail.
    assert_eq!(broker.log().matches("a reader cannot be served").count(), 0);
    broker.restart();
    s3.process.resume();
    history.verify(&broker);
}

#[test]
fn a_missing_or_damaged_object_is_an_error_for_both_protocols() {
    let Some(s3) = S3Server::start() else { return };
    let (broker, history) = archived(&s3, "");
    await_uploaded(&broker);
    let has_first = |bytes: &Vec<u8>| memchr::memmem::find(bytes, b"<orders-0>");
    let objects = s3.keys(".data").into_iter().flat_map(|key| {
        let bytes = s3.request("GET", &key, "")?;
        Some((has_first(&bytes)?, key, bytes))
    });
    let objects = Vec::from_iter(objects);
    for word in ["damaged", "lacks"] {
        for (at, key, bytes) in &objects {
            let damaged = [&bytes[..*at], b"!", &bytes[at + 1..]].concat();
            s3.request(if word == "damaged" { "PUT" } else { "DELETE" }, key, damaged).unwrap();
        }
        eventually(&format!("a pull says {word}"), || {
            let pulled = block_on(Broker::pull(&broker.client(), &queue("orders", 0), 0));
            pulled.unwrap_err().to_string().contains(word)
        });
        let fetched = broker.connect().fetch(&records::fetch("orders", [(0, 0)]));
        assert_eq!(fetched.error_code, kafka_protocol::ResponseError::KafkaStorageError.code());
    }
    objects.iter().for_each(|(_, key, bytes)| _ = s3.request("PUT", key, bytes).unwrap());
    eventually("it is read again", || {
        block_on(Broker::pull(&broker.client(), &queue("orders", 0), 0)).is_ok()
    });
    history.verify(&broker);
}

#[test]
fn another_cluster_or_store_writes_nothing_under_the_prefix() {
    let Some(s3) = S3Server::start() else { return };
    let (mut broker, history) = archived(&s3, "");
    broker.stop();
    let before = s3.keys("");
    for (settings, words) in [
        ("brokerClusterName=staging\nbrokerName=b", "belongs to the cluster"),
        ("", "another store"),
    ] {
        let mut other = broker_on(&s3, settings);
        other.boot();
        fill(&other, 5);
        await_failure(&other, words);
        assert_eq!(other.read(&queue("filler", 0)).len(), 40);
    }
    assert_eq!(s3.keys(""), before);
    broker.boot();
    history.verify(&broker);
}

#[test]
fn one_fetch_can_ask_for_more_partitions_than_the_cache_holds() {
    const PARTITIONS: i32 = 24;
    let Some(s3) = S3Server::start() else { return };
    let mut broker =
        broker_on(&s3, "archiveCacheBytes=16MiB\narchiveInterval=3600000\narchiveLocalTime=1");
    broker.boot();
    broker.create_topic("wide", PARTITIONS as u32);
    let (mut kafka, batch) =
        (kafka_for(&broker, "wide"), records::build(None, [(1, noise(1, 100_000))]));
    for partition in (0..PARTITIONS).flat_map(|it| [it; 10]) {
        let response =
            kafka.call(records::PRODUCE, &records::produce("wide", &[(partition, &batch)]));
        records::stored(&response)[0].unwrap();
    }
    fill(&broker, 3);
    broker.set("archiveLocalTime=0").restart();
    eventually("the segments have gone", || bytes_in(&broker.store().join("commitlog")) < 10 * MIB);

    let (mut kafka, mut offsets) = (kafka_for(&broker, "wide"), [0; PARTITIONS as usize]);
    eventually("all is read", || {
        let request = records::fetch("wide", (0..).zip(offsets));
        for partition in &kafka.call(records::FETCH, &request).responses[0].partitions {
            assert_eq!(partition.error_code, 0);
            offsets[partition.partition_index as usize] +=
                records::batches_of(partition).count() as i64;
        }
        offsets == [10; PARTITIONS as usize]
    });
}

#[test]
fn keys_in_a_url_are_refused_and_not_repeated() {
    for setting in
        ["archiveUrl=s3://key:hunter2@logs/a", "archiveEndpoint=http://key:hunter2@127.0.0.1:1"]
    {
        let mut broker = Broker::new(setting);
        assert_says(&broker.launch().fails(), &["keys"]);
        assert!(!broker.log().contains("hunter2"), "{}", broker.log());
    }
}
