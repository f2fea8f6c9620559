//! Several broker groups as one cluster of Kafka's.

use kafka_protocol::ResponseError::*;
use ringmq_cluster::catalog::{CatalogRepair, ClusterCatalog};
use ringmq_harness::{NameServer, Port, Process, assert_says, block_on, eventually, run};

use crate::admin::{alter, configs};
use crate::client::KafkaBroker;
use crate::topics::new_topic;

fn broker(name: &str, name_server: &NameServer, settings: &str) -> KafkaBroker {
    KafkaBroker::new(&format!("brokerName={name}\n{}\n{settings}", name_server.setting()))
}

/// Each joins before the next starts, so the first coordinates and the node ids are 1, 2 and so on.
fn masters<const N: usize>(names: [&str; N], name_server: &NameServer) -> [KafkaBroker; N] {
    let brokers = names.map(|name| {
        let mut broker = broker(name, name_server, "");
        broker.boot();
        broker.connect().all_metadata();
        broker
    });
    await_brokers(&brokers.each_ref(), N);
    brokers
}

#[track_caller]
fn await_brokers(asked: &[&KafkaBroker], count: usize) {
    let sees_all = |it: &&KafkaBroker| it.connect().all_metadata().brokers.len() == count;
    eventually("each broker knows who is up", || asked.iter().all(sees_all));
}

#[track_caller]
fn await_leaders(asked: &KafkaBroker, topic: &str, leaders: &[i32]) {
    eventually(&format!("the leaders are {leaders:?}"), || {
        asked.connect().leaders(topic) == leaders
    });
}

fn catalog(broker: &KafkaBroker) -> (ClusterCatalog, Option<String>) {
    block_on(broker.client().cluster_catalog(None)).unwrap()
}

fn has(broker: &KafkaBroker, topic: &str) -> bool {
    block_on(broker.client().topics()).unwrap().contains_key(topic)
}

fn repair(name_server: &NameServer, words: &str) -> Process {
    run(format!("cluster {words} --yes -n {}", name_server.address()).split(' '))
}

#[test]
fn partitions_keep_their_numbers_whatever_is_down_added_or_shrunk() {
    let name_server = NameServer::start("");
    let [mut b, mut c] = masters(["b", "c"], &name_server);
    c.connect().create("t", 4);
    assert_eq!(c.connect().leaders("t"), [1, 2, 1, 2]);
    let id = c.connect().describe("t").topic_id;
    let twofold = new_topic("u", 1, &[]).with_replication_factor(2);
    assert_eq!(b.connect().try_create(twofold).error_code, InvalidReplicationFactor.code());

    // Its name is the first in the routes.
    let mut a = broker("a", &name_server, "");
    a.boot();
    a.create_topic("t", 1);
    b.create_topic("t", 1);
    await_leaders(&c, "t", &[1, 2, 1, 2, 3]);
    c.kill();
    await_leaders(&a, "t", &[1, -1, 1, -1, 3]);
    let lost = a.connect().describe("t").partitions.remove(1);
    assert_eq!(lost.error_code, LeaderNotAvailable.code());
    assert!(lost.replica_nodes == [2] && lost.offline_replicas == [2] && lost.isr_nodes.is_empty());
    assert_eq!(a.connect().grow("t", 7), 0);
    assert_eq!(
        alter(&mut a.connect(), "t", "max.message.bytes", Some("999")),
        BrokerNotAvailable.code()
    );
    assert_eq!(alter(&mut a.connect(), "t", "message.type", Some("FIFO")), 0);
    let leaders = a.connect().leaders("t");
    assert_eq!((&leaders[..5], leaders[5]), (&[1, -1, 1, -1, 3][..], 3));

    // The coordinator is down when the others start.
    [&mut a, &mut b].into_iter().for_each(|it| it.kill());
    [&mut c, &mut a].into_iter().for_each(|it| it.boot());
    let last = if leaders[6] == 3 { 3 } else { -1 };
    await_leaders(&c, "t", &[-1, 2, -1, 2, 3, 3, last]);
    assert_eq!(c.connect().describe("t").topic_id, id);
    eventually("the group that was down has the config", || {
        block_on(c.client().topics()).unwrap()["t"].attributes.contains_key("message.type")
    });
    assert_eq!(configs(&mut c.connect(), 2, "t")["message.type"], "FIFO");
    c.create_topic("late", 1);
    assert_eq!(c.connect().describe("late").error_code, LeaderNotAvailable.code());
    b.boot();
    await_leaders(&a, "late", &[2]);
}

#[test]
fn a_topic_that_is_deleted_while_a_broker_is_down_does_not_return() {
    let name_server = NameServer::start("");
    let [a, mut b] = masters(["a", "b"], &name_server);
    ["gone", "again"].into_iter().for_each(|name| a.connect().create(name, 2));
    let id = a.connect().describe("again").topic_id;
    b.kill();
    await_brokers(&[&a], 1);
    assert_eq!(a.connect().delete("again"), 0);
    block_on(a.client().delete_topic_in_cluster("gone")).unwrap();
    a.connect().create("again", 3);
    assert_eq!(Vec::from_iter(catalog(&a).0.groups.keys()), ["a", "b"]);

    b.boot();
    eventually("the deletions are done", || catalog(&b).0.deletions.is_empty() && !has(&b, "gone"));
    assert!(!has(&b, "again"));
    await_leaders(&b, "again", &[1, 1, 1]);
    assert_ne!(b.connect().describe("again").topic_id, id);
    assert_eq!(b.connect().topic_names(), ["again"]);
    assert_eq!(["gone", "again"].map(|it| name_server.brokers_of(it).join(" ")), ["", "a"]);
}

#[test]
fn a_coordinating_group_that_is_gone_can_be_replaced_and_forgotten() {
    let name_server = NameServer::start("");
    let [mut a, b] = masters(["a", "b"], &name_server);
    b.connect().create("t", 3);
    assert_says(&repair(&name_server, "forget a").fails(), &["is up"]);
    let unplanned = block_on(b.client().repair_catalog(&CatalogRepair::Forget("a".into())));
    assert_says(&unplanned.unwrap_err().to_string(), &["is up"]);
    a.kill();
    await_leaders(&b, "t", &[-1, 2, -1]);
    let refused = b.connect().try_create(new_topic("u", 1, &[]));
    assert_eq!(refused.error_code, BrokerNotAvailable.code());
    assert_says(&refused.error_message.unwrap(), &["a coordinates", "ringmq cluster coordinate"]);

    repair(&name_server, "coordinate b").succeeds();
    b.connect().create("u", 1);
    repair(&name_server, "forget a").succeeds();
    await_leaders(&b, "t", &[2, 2, 2]);
    // Should it come back after all, it is a newcomer.
    a.boot();
    await_leaders(&b, "t", &[2, 2, 2, 3, 3]);
    eventually("it has the catalog", || catalog(&a).0 == catalog(&b).0);
}

#[test]
fn a_coordinator_with_an_empty_store_takes_the_others_catalog() {
    let name_server = NameServer::start("");
    let [mut a, b] = masters(["a", "b"], &name_server);
    b.connect().create("t", 2);
    let id = b.connect().all_metadata().cluster_id;
    a.kill();
    std::fs::remove_dir_all(a.store()).unwrap();
    a.boot();
    await_leaders(&a, "t", &[-1, 2]);
    a.create_topic("t", 1);
    await_leaders(&b, "t", &[1, 2]);
    assert_eq!(a.connect().all_metadata().cluster_id, id);
}

#[test]
fn two_catalogs_that_are_in_use_stay_apart_until_an_operator_chooses() {
    let name_server = NameServer::start("");
    let mut brokers = ["a", "b", "c"].map(|name| KafkaBroker::start(&format!("brokerName={name}")));
    brokers[..2].iter().for_each(|it| it.connect().create("t", 2));
    brokers[2].connect().all_metadata();
    for broker in &mut brokers[..2] {
        broker.set(&name_server.setting()).restart();
    }
    let [a, b, c] = &mut brokers;
    eventually("both say so", || {
        [&a, &b].iter().all(|it| it.log().contains("different cluster catalogs"))
    });
    assert_says(&catalog(b).1.unwrap(), &["b and a", "ringmq cluster join"]);
    assert_eq!([a.connect().leaders("t"), b.connect().leaders("t")], [[1, 1]; 2]);

    repair(&name_server, "join b").succeeds();
    await_leaders(b, "t", &[1, 1, 2, 2]);
    assert_eq!(catalog(a).1, None);
    // Its catalog has no topic, so it gives way by itself.
    c.set(&name_server.setting()).restart();
    await_leaders(c, "t", &[1, 1, 2, 2]);
}

#[test]
fn brokers_that_start_together_share_one_catalog_even_without_kafka() {
    let name_server = NameServer::start("");
    let mut brokers = ["c", "a", "b"].map(|name| broker(name, &name_server, ""));
    brokers[1].set("kafkaListenPort=");
    brokers.iter_mut().for_each(|it| _ = it.launch());
    brokers.iter_mut().for_each(|it| it.wait_for("boot success"));
    brokers[1].create_topic("old", 1);
    await_brokers(&[&brokers[0], &brokers[2]], 2);
    brokers[0].connect().create("t", 4);
    assert_eq!(brokers.each_ref().map(|it| has(it, "t")), [true, false, true]);
    eventually("a partition that no client can reach is shown as such", || {
        let partitions = brokers[2].connect().describe("old").partitions;
        partitions.first().is_some_and(|it| it.error_code == ListenerNotFound.code())
    });
    eventually("the copies are alike", || {
        brokers.iter().all(|it| catalog(it) == catalog(&brokers[0]))
    });
}

#[test]
fn every_broker_learns_of_a_new_master() {
    let port = Port::claim();
    let name_server = NameServer::start(&format!(
        "enableControllerInNamesrv=true\ncontrollerDLegerPeers=n0-{}\ncontrollerDLegerSelfId=n0",
        port.address()
    ));
    let settings = format!("enableControllerMode=true\ncontrollerAddr={}", port.address());
    let mut replicas = [(); 3].map(|()| broker("a", &name_server, &settings));
    replicas.iter_mut().for_each(|it| it.boot());
    let mut other = broker("b", &name_server, "");
    other.boot();
    await_brokers(&[&other, &replicas[0], &replicas[1], &replicas[2]], 4);
    let threefold = new_topic("t", 1, &[]).with_replication_factor(3);
    let mut client = other.connect();
    let mut partition = move || client.describe("t").partitions.remove(0);
    eventually("the master takes writes", || replicas[0].report().refusal.is_none());
    assert_eq!(replicas[1].connect().try_create(threefold).error_code, 0);
    eventually("all are in sync", || partition().isr_nodes.len() == 3);
    assert_eq!(configs(&mut other.connect(), 2, "t")["min.insync.replicas"], "2");
    let before = partition();

    replicas[0].kill();
    eventually("another leads", || partition().leader_epoch > before.leader_epoch);
    eventually("the dead one is out", || partition().isr_nodes.len() == 2);
    let after = partition();
    assert!(after.leader_id != before.leader_id && after.offline_replicas == [before.leader_id]);
    for replica in &replicas[1..] {
        eventually("the replicas agree", || {
            replica.connect().describe("t").partitions == [after.clone()]
        });
        eventually("it is in that epoch", || replica.report().epoch == after.leader_epoch as u32);
    }
    // The new master coordinates the catalog too.
    other.connect().create("u", 2);
    assert!(has(&other, "u"));
}

#[test]
fn a_catalog_of_several_pages_is_copied_whole() {
    let name_server = NameServer::start("");
    // Each partition takes a broker's name.
    let [a, _b] = masters([&"a".repeat(100), &"b".repeat(100)], &name_server);
    ["t", "u", "v"].into_iter().for_each(|name| a.connect().create(name, 3000));
    let mut c = broker("c", &name_server, "");
    c.boot();
    eventually("it has the catalog", || catalog(&c).0.groups.len() == 3);
    assert!(catalog(&c) == catalog(&a) && catalog(&c).0.topics.len() == 3);
    assert_eq!(c.connect().leaders("v"), [1, 2].repeat(1500));
}

#[test]
fn a_restored_coordinator_waits_for_a_newer_copy() {
    let (name_server, folder) = (NameServer::start(""), ringmq_harness::scratch());
    let [mut a, mut b] = masters(["a", "b"], &name_server);
    let backup = folder.path().join("backup");
    ringmq_harness::run([
        "store",
        "backup",
        a.store().to_str().unwrap(),
        "--into",
        backup.to_str().unwrap(),
    ])
    .succeeds();
    b.connect().create("t", 3);
    [&mut a, &mut b].into_iter().for_each(|it| it.kill());
    a.set(&format!("storePathRootDir={}", backup.display())).boot();
    a.wait_for("may be out of date");
    b.boot();
    await_leaders(&a, "t", &[-1, 2, -1]);
    assert_eq!(catalog(&a).1, None);
}
