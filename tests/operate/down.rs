//! The tools while a broker is down, and beside Kafka's partitions, which cannot move.

use crate::*;

/// Waits until every broker's catalog has so many partitions of the topic.
#[track_caller]
fn await_partitions(site: &Site, topic: &str, count: u32) {
    for broker in &site.brokers {
        eventually("the catalog has the topic", || {
            let (catalog, _) = block_on(broker.client().cluster_catalog(Some(topic))).unwrap();
            catalog.topics.get(topic).is_some_and(|map| map.partition_count() == count)
        });
    }
}

/// `Both` is on both brokers, and `Far` on the second. The first coordinates the catalog.
fn start() -> Site {
    let site = Site::start(2, "");
    site.ok("topic create Both --queues 2");
    site.ok("topic create Far --queues 1 --broker b1");
    await_partitions(&site, "Both", 4);
    await_partitions(&site, "Far", 1);
    site.ok("cluster coordinate b0 --yes");
    site
}

#[test]
fn a_broker_that_is_down_is_named_wherever_it_is_missed() {
    let mut site = start();
    site.ok("topic create Near --broker b0");
    site.ok("group create billing");
    let sent = site.send(1, "Both", 0, &[Message::new("m").with_key("k")]);
    site.kill(1);

    let address = site.brokers[1].address();
    assert_says(&site.ok("cluster status"), &["b1, no master", &address, "unreachable"]);
    assert_eq!(column(&site.json("cluster list"), "is_down"), json!([false, true]));
    let topics = site.api(200, "GET /topics", "");
    assert_eq!(column(&topics["rows"], "brokers_down"), json!([["b1"], ["b1"], []]));
    for words in ["topic show Both", "group list", "group show billing", "top", "config show"] {
        assert_says(&site.json(words)["warnings"].to_string(), &["b1 is down"]);
    }
    assert_eq!(site.json("topic show Near")["warnings"], json!([]));
    site.ok("message find Near");
    let by_id = format!("message show {}", sent.offset_ids[0]);
    for words in ["message find Both --key k", "message find Both", &by_id, "cluster export"] {
        site.refuses(words, &["b1 is down"]);
    }
    site.refuses("topic show Far", &["only on brokers that are down: b1"]);
    let mut doctor = site.ringmq("doctor");
    doctor.fails();
    assert_says(&doctor.stdout(), &["b1 is down", "cluster forget b1", "Far"]);

    assert_says(&site.ok("topic create New"), &["b1 is down", "Done"]);
    for words in
        ["topic update Both --queues 3", "group update billing --paused", "tenant create t"]
    {
        site.refuses(words, &["--yes"]);
        assert_says(&site.ok(&format!("{words} --dry-run")), &["b1 is down"]);
    }
    site.ok("topic update Both --queues 3 --broker b0");
}

#[test]
fn a_topic_deleted_while_a_broker_is_down_does_not_return_with_it() {
    let mut site = start();
    site.kill(1);
    for topic in ["Both", "Far"] {
        assert_says(
            &site.ok(&format!("topic delete {topic} --yes")),
            &["on b1", "once that is up"],
        );
    }
    site.boot(1);
    eventually("it has deleted them", || {
        site.json("topic list")["rows"] == json!([])
            && ["Both", "Far"].iter().all(|topic| site.name_server.brokers_of(topic).is_empty())
    });
}

#[test]
fn a_broker_that_is_gone_for_good_is_forgotten() {
    let mut site = start();
    site.refuses("cluster forget b1 --yes", &["is up"]);
    site.ok("cluster coordinate b1 --yes");
    site.kill(1);
    site.refuses("cluster forget b2 --yes", &["did you mean"]);
    site.refuses("cluster forget b1 --yes", &["cluster coordinate"]);
    site.ok("cluster coordinate b0 --yes");
    site.refuses("cluster forget b1", &["--yes"]);
    assert_says(&site.ok("cluster forget b1 --yes"), &["2 partitions, of Both", "they go: Far"]);
    eventually("the first has its queues", || {
        let list = site.json("topic list");
        column(&list["rows"], "read_queues") == json!([4]) && list["warnings"] == json!([])
    });
    assert_eq!(column(&site.json("cluster status")["groups"], "broker_name"), json!(["b0"]));
}

#[test]
fn partitions_are_shown_and_keep_their_places() {
    let (mut site, ports) = (Site::start(0, ""), [(); 2].map(|()| Port::claim()));
    ports.iter().for_each(|port| site.add(&format!("kafkaListenPort={}", port.number())));
    for (words, partitions) in [("create t --broker b1", 2), ("create t --broker b0", 4)] {
        site.ok(&format!("topic {words} --queues 2"));
        await_partitions(&site, "t", partitions);
    }
    let places = || {
        let queues = site.json("topic show t")["queues"].take();
        Value::from_iter(
            queues.as_array().unwrap().iter().map(|it| fields(it, "partition broker queue_id")),
        )
    };
    let before = json!([[0, "b1", 0], [1, "b1", 1], [2, "b0", 0], [3, "b0", 1]]);
    assert_eq!(places(), before);
    site.commit(0, "g", "t", 1, 0);
    assert_eq!(column(&site.json("group show g")["queues"], "partition"), json!([2, 3]));

    site.refuses("topic balance t --yes", &["partitions do not move", "--ordered"]);
    site.refuses("cluster takeover b0 --to b1 --yes", &["cannot move", "replica"]);
    assert_says(&site.ok("topic update t --queues 3 --dry-run"), &["gains partitions"]);
    site.refuses("topic update t --queues 1", &["--yes"]);
    let drained = site.ok("cluster drain b1 --quiet-for 0s --yes");
    assert_says(&drained, &["partitions stay on b1", "cannot use its 2 partitions"]);
    assert_eq!(places(), before);
}
