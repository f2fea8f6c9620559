//! Attributes that ringmq does not obey: refused when they are typed, and left out when copied.

use ringmq_remoting::body::TopicConfig;

use crate::old_store::OldStore;
use crate::*;

/// The store of a version that took any attribute. The topic `Orders` has `dedup.windw=60`,
/// `retention.ms=1000` and `message.type=NORMAL`, and the group `billing` has `priority.factor=50`.
const STORE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/ignored-attributes.tar.gz");

/// Its first broker has that store.
fn site_with_stored_attributes() -> Site {
    let mut site = Site::start(1, "");
    let store = site.brokers[0].store();
    site.brokers[0].stop();
    std::fs::remove_dir_all(&store).and_then(|()| std::fs::create_dir(&store)).unwrap();
    let mut tar = std::process::Command::new("tar");
    tar.args(["--extract", "--no-same-owner", "--file", STORE, "--directory"]).arg(&store);
    assert!(tar.status().unwrap().success());
    site.brokers[0].boot();
    eventually("it registers", || !site.name_server.brokers_of("Orders").is_empty());
    site
}

pub fn attributes(broker: &Broker, topic: &str) -> Value {
    json!(block_on(broker.client().topics()).unwrap()[topic].attributes)
}

#[test]
fn a_typed_attribute_is_refused_before_anything_is_changed() {
    let site = Site::start(1, "");
    site.refuses("topic create Orders --attribute dedup.windw=60 --dry-run", &["dedup.window"]);
    site.ok("topic create Orders");
    for attribute in ["retention.hours=1", "reserve.time=72", "retention.ms=7d"] {
        site.refuses(&format!("topic update Orders --attribute {attribute}"), &["retention.ms"]);
    }
    assert_eq!(attributes(&site.brokers[0], "Orders"), json!({}));
}

#[test]
fn a_stored_attribute_hinders_no_change_and_is_not_copied() {
    let mut site = site_with_stored_attributes();
    eventually("it warns", || site.brokers[0].log().contains("2 stored attributes have no effect"));
    site.ok("topic update Orders --queues 3 --attribute retention.ms=");
    site.ok("group update billing --max-retries 5");
    let kept = json!({ "message.type": "NORMAL" });
    assert_eq!(
        attributes(&site.brokers[0], "Orders"),
        json!({ "dedup.windw": "60", "message.type": "NORMAL" })
    );

    let far = Site::start(1, "");
    let (from, to) = (site.name_server.address(), far.name_server.address());
    let words = format!("mirror --from {from} --to {to} --topics Orders --interval 100ms");
    let mut mirror = Process::spawn(ringmq(words.split(' ')));
    mirror.wait_for("not copied: dedup.windw=60 of Orders");
    mirror.kill();
    assert_eq!(attributes(&far.brokers[0], "Orders"), kept);

    site.add("");
    assert_says(&site.ok("topic create Orders"), &["left out: dedup.windw=60 of Orders"]);
    assert_says(&site.ok("group create billing"), &["left out: priority.factor=50 of billing"]);
    assert_eq!(attributes(&site.brokers[1], "Orders"), kept);

    site.add("");
    let said = site.ok("cluster takeover b0 --to b2 -y --no-wait");
    assert_says(&said, &["left out", "dedup.windw=60 of Orders", "priority.factor=50 of billing"]);
    assert_eq!(attributes(&site.brokers[2], "Orders"), kept);
}

#[test]
fn a_file_from_rocketmq_is_applied_without_its_attributes_but_not_with_a_typo() {
    let (site, folder) = (Site::start(1, ""), scratch());
    let path = folder.path().join("cluster.json");
    let apply = |attributes: Value| {
        let entry = json!({ "queues": 2, "attributes": attributes });
        std::fs::write(&path, json!({ "topics": { "Orders": { "*": entry } } }).to_string())
            .unwrap();
        format!("cluster apply {}", path.display())
    };
    site.refuses(&apply(json!({ "dedup.windw": "60" })), &["Orders", "dedup.window"]);
    let words = apply(json!({ "reserve.time": "72", "message.type": "FIFO" }));
    assert_says(&site.ok(&words), &["left out: reserve.time=72 of Orders"]);
    assert_eq!(attributes(&site.brokers[0], "Orders"), json!({ "message.type": "FIFO" }));
    assert_says(&site.ok(&words), &["nothing to change"]);
}

#[test]
fn an_import_names_the_attributes_that_stay_behind() {
    let mut old = OldStore::new(4000, &[], &[]);
    let mut topic = TopicConfig::new("Orders", 2);
    topic.attributes.insert("reserve.time".into(), "72".into());
    old.config("topics", json!({ "topicConfigTable": { "Orders": topic } }));
    let group = json!({ "groupName": "billing", "attributes": { "priority.factor": "50" } });
    old.config("subscriptionGroup", json!({ "subscriptionGroupTable": { "billing": group } }));
    old.put("Orders", 0, "m", &[]);
    let (broker, said) = old.imported();
    assert_says(&said, &["stay behind: reserve.time=72 of Orders, priority.factor=50 of billing"]);
    assert_eq!(attributes(&broker, "Orders"), json!({}));
}
