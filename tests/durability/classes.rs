//! Storage classes. `power.rs` tests their flush modes.

use ringmq_harness::{AckTracker, Broker, assert_says, block_on, eventually};
use ringmq_remoting::body::TopicConfig;

use crate::retention::{await_empty, held_open};
use crate::{MIB, SMALL_SEGMENTS, assert_unavailable, bytes_in, let_retention_run};

fn broker_with(settings: &str) -> Broker {
    Broker::start(&format!("{SMALL_SEGMENTS}\ncleanResourceInterval=100\nlogCount=1\n{settings}"))
}

fn create_in(broker: &Broker, topic: &str, class: &str) -> ringmq_client::Result<()> {
    let request = TopicConfig::new(topic, 1).to_request();
    let request = request.with("attributes", format!("+storage.class={class}"));
    block_on(broker.client().call(request)).map(drop)
}

#[test]
fn a_brief_class_gives_its_space_back_while_the_others_keep_theirs() {
    let mut broker = broker_with(
        "storageClass.brief.fileReservedTime=1s
         storageClass.brief.topics=log-*
         storageClass.long.fileReservedTime=30d",
    );
    create_in(&broker, "clicks", "brief").unwrap();
    create_in(&broker, "log-audit", "long").unwrap();
    let trackers =
        ["log-web", "clicks", "log-audit", "orders"].map(|t| AckTracker::new(&broker, t, 1));
    let [by_pattern, by_attribute, audit, orders] = &trackers;
    // Interleaved, so that one shared log could give nothing back.
    for _ in 0..2 {
        trackers.iter().zip([10, 10, 1, 1]).for_each(|(tracker, mib)| tracker.fill(&broker, mib));
    }
    await_empty(&broker, by_pattern);
    await_empty(&broker, by_attribute);
    eventually("the space is back", || {
        bytes_in(&broker.store()) < 14 * MIB && held_open(&broker) == 0
    });

    // A pattern places only new topics.
    broker.set("storageClass.brief.topics=*").restart();
    orders.fill(&broker, 2);
    let_retention_run();
    audit.verify(&broker);
    orders.verify(&broker);
}

#[test]
fn a_class_that_reaches_its_limit_harms_no_other() {
    let mut broker =
        broker_with("storageClass.capped.maxBytes=8MiB\nstorageClass.capped.topics=logs");
    let [orders, logs] = ["orders", "logs"].map(|topic| AckTracker::new(&broker, topic, 1));
    orders.fill(&broker, 12);
    logs.fill(&broker, 12);
    eventually("the capped class shrinks", || logs.deleted(&broker) > 0);

    broker.set("cleanFileForciblyEnable=false").restart();
    eventually("sends are refused", || logs.try_fill(&broker, 1).is_err());
    assert_unavailable(logs.send(&broker, 0, 100), &["storageClass.capped.maxBytes"]);
    orders.fill(&broker, 1);
    orders.verify(&broker);
}

#[test]
fn when_space_runs_short_what_would_expire_first_goes_first() {
    let broker = broker_with(
        "maxStoreBytes=24MiB
         fileReservedTime=30d
         storageClass.brief.fileReservedTime=1h
         storageClass.brief.topics=logs",
    );
    let [orders, logs] = ["orders", "logs"].map(|topic| AckTracker::new(&broker, topic, 1));
    orders.fill(&broker, 6);
    logs.fill(&broker, 24);
    eventually("the store shrinks", || bytes_in(&broker.store()) < 27 * MIB);
    orders.verify(&broker);
}

#[test]
fn a_topic_keeps_its_class_and_a_class_in_use_cannot_be_dropped() {
    let mut broker = broker_with("storageClass.long.fileReservedTime=30d");
    let unknown = create_in(&broker, "orders", "lnog").unwrap_err().to_string();
    assert_says(&unknown, &["lnog", "default, long"]);
    create_in(&broker, "orders", "long").unwrap();
    assert_says(&create_in(&broker, "orders", "default").unwrap_err().to_string(), &["for life"]);
    broker.stop();

    let mut without = Broker::new(&format!("storePathRootDir={}", broker.store().display()));
    assert_says(&without.launch().fails(), &["storageClass.long.fileReservedTime"]);
}
