//! What may create or change a topic or a group.

use ringmq_cluster::perm;
use ringmq_harness::{Broker, block_on};
use ringmq_remoting::Command;
use ringmq_remoting::body::{SubscriptionGroupConfig, TopicConfig};
use ringmq_remoting::code::request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP;
use ringmq_remoting::code::response::*;
use serde_json::json;

use crate::wire::{Wire, send};

#[test]
fn without_automatic_creation_no_template_creates_a_topic() {
    let broker = Broker::start("autoCreateTopicEnable=false\nbrokerClusterName=east");
    let mut wire = Wire::to(&broker.address());
    wire.ok(&TopicConfig { perm: perm::ALL, ..TopicConfig::new("model", 4) }.to_request());
    for template in ["TBW102", "east", "broker-a", "model"] {
        wire.expect(TOPIC_NOT_EXIST, &send("new", 0, "x").with("defaultTopic", template));
    }
    assert!(!block_on(broker.client().topics()).unwrap().contains_key("new"));
    wire.ok(&send("%RETRY%g", 0, "x"));
}

#[test]
fn an_attribute_that_would_have_no_effect_is_refused() {
    let broker = Broker::start("");
    let mut wire = Wire::to(&broker.address());
    let topic = |attributes| TopicConfig::new("t", 1).request_with(attributes);
    for (attribute, words) in [
        ("+dedup.windw=60", "ringmq has dedup.window"),
        ("+retention.hours=1", "retention.ms"),
        ("+retention.ms=7d", "milliseconds"),
        ("+cleanup.policy=compact,shred", "compact,delete"),
        ("+min.compaction.lag.ms=2,+max.compaction.lag.ms=1", "conflict"),
        ("+reserve.time=72", "only RocketMQ"),
        ("+queue.type=BatchCQ", "only RocketMQ"),
    ] {
        wire.refused(INVALID_PARAMETER, words, &topic(attribute));
    }
    assert!(!block_on(broker.client().topics()).unwrap().contains_key("t"));
    wire.ok(&topic("+queue.type=SimpleCQ,+reserve.time=-1,+cleanup.policy=DELETE,+dedup.window=9"));
    for name in ["%RETRY%g", "%DLQ%g"] {
        let compacted = TopicConfig::new(name, 1).request_with("+cleanup.policy=COMPACTION");
        wire.refused(INVALID_PARAMETER, "share a key", &compacted);
        wire.ok(&TopicConfig::new(name, 1).request_with("+retention.ms=-1"));
    }

    let group = |attributes| {
        let body = json!({ "groupName": "g", "attributes": attributes });
        Command::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(body.to_string())
    };
    for attributes in [json!({ "+priority.factor": "50" }), json!({ "retries": 3 })] {
        wire.refused(INVALID_PARAMETER, "no attribute of a group", &group(attributes));
    }
    for attributes in [json!({}), json!({ "+priority.factor": "100" }), json!({ "-old": "" })] {
        wire.ok(&group(attributes));
    }
}

#[test]
fn changes_planned_from_one_state_are_merged_unless_they_clash() {
    let broker = Broker::start("");
    let mut wire = Wire::to(&broker.address());
    let before = TopicConfig { write_queue_nums: 4, ..TopicConfig::new("t", 8) };
    let changed = |change: fn(&mut TopicConfig)| {
        let mut topic = before.clone();
        change(&mut topic);
        TopicConfig::change(Some(&before.settings()), &topic.settings())
    };
    wire.refused(INVALID_PARAMETER, "deleted", &changed(|it| it.order = true));
    wire.ok(&TopicConfig::change(None, &before.settings()));
    wire.refused(
        INVALID_PARAMETER,
        "created",
        &TopicConfig::change(None, &TopicConfig::new("t", 2).settings()),
    );
    wire.ok(&changed(|it| it.order = true));
    wire.ok(&changed(|it| _ = it.attributes.insert("message.type".into(), "FIFO".into())));
    wire.ok(&changed(|it| it.perm = perm::READ));
    wire.ok(&changed(|it| it.write_queue_nums = 8));
    wire.refused(INVALID_PARAMETER, "resized", &changed(|it| it.read_queue_nums = 4));
    wire.refused(INVALID_PARAMETER, "changed", &changed(|it| it.perm = perm::WRITE));
    let attributes = [("message.type".into(), "FIFO".into())].into();
    assert_eq!(
        block_on(broker.client().topics()).unwrap()["t"],
        TopicConfig { attributes, order: true, perm: perm::READ, ..TopicConfig::new("t", 8) }
    );

    let before = SubscriptionGroupConfig::new("g");
    let retrying = |retry_max_times| SubscriptionGroupConfig { retry_max_times, ..before.clone() };
    broker.create_group("g");
    wire.ok(&SubscriptionGroupConfig::change(None, &retrying(3).settings()));
    let paused = SubscriptionGroupConfig { consume_enable: false, ..before.clone() };
    wire.ok(&SubscriptionGroupConfig::change(Some(&before.settings()), &paused.settings()));
    wire.refused(
        INVALID_PARAMETER,
        "changed",
        &SubscriptionGroupConfig::change(Some(&before.settings()), &retrying(5).settings()),
    );
    let expected = SubscriptionGroupConfig { consume_enable: false, ..retrying(3) };
    assert_eq!(block_on(broker.client().groups()).unwrap()["g"], expected);
}
