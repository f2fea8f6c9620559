//! Names that only Kafka's clients accept, and the aliases that RocketMQ's use for them.

use ringmq_records::name::alias;
use ringmq_remoting::code::response::{INVALID_PARAMETER, TOPIC_NOT_EXIST};

use crate::asks::{self, WithProperty};
use crate::wire::{self, Wire};
use crate::*;

fn topics_in(answer: &Command) -> Vec<String> {
    let messages = ringmq_client::StoredMessage::read_all(&answer.body).unwrap();
    messages.into_iter().map(|it| it.topic).collect()
}

#[test]
fn an_alias_reaches_its_topic_and_the_tools_show_the_real_name() {
    let site = Site::start(1, "");
    let (long, mut wire) = ("long.".repeat(49) + "name", Wire::to(&site.brokers[0].address()));
    for topic in ["orders.eu", &long] {
        let alias = &*alias(topic);
        assert_says(&site.ok(&format!("topic create {topic} --queues 1")), &[topic]);
        assert_says(&site.ok(&format!("topic show {topic}")), &[alias]);
        site.ok(&format!("send {topic} first --key k"));
        let sent = wire.ok(&wire::send(alias, 0, "second").and("KEYS", "k"));
        assert_eq!(topics_in(&wire.ok(&wire::pull(alias, 0, 0))), [alias, alias]);

        let found = site.json(&format!("message find {topic} --key k"));
        assert_eq!(column(&found["messages"], "topic"), json!([topic, topic]));
        let shown = site.json(&format!("message show {}", sent.get("msgId").unwrap()));
        assert_eq!(shown["message"]["topic"], topic);

        wire.ok(&asks::commit_offset(alias, 0, 1));
        assert_eq!(site.offset(0, "g", topic, 0), Some(1));
        let queue = json!({ "brokerName": "b0", "topic": alias, "queueId": 0 });
        let lock = json!({ "consumerGroup": "g", "clientId": "c", "mqSet": [queue] });
        let locked = wire.ok(&Command::request(LOCK_BATCH_MQ).with_body(lock.to_string()));
        assert_says(&String::from_utf8_lossy(&locked.body), &[alias]);

        let _member = site.join("h", "c", alias, "*");
        let by_heartbeat = wire::pull(alias, 0, 0).with("consumerGroup", "h").with("sysFlag", 0);
        assert_eq!(wire::bodies(&wire.ok(&by_heartbeat)).len(), 2);
    }
    assert_eq!(column(&site.json("topic list")["rows"], "name"), json!([long, "orders.eu"]));
    assert_says(&site.ok("doctor orders.eu"), &["1 topic"]);
    site.refuses("topic show orders|eu", &["alias", "orders.eu"]);
    let route = Command::request(GET_ROUTEINFO_BY_TOPIC).with("topic", "orders.eu");
    Wire::to(&site.name_server.address()).refused(TOPIC_NOT_EXIST, "orders|eu", &route);

    site.ok("topic delete orders.eu --yes");
    assert!(site.name_server.brokers_of("orders|eu").is_empty());
    site.ok("topic create orders|eu");
}

#[test]
fn a_popped_message_is_acknowledged_and_resent_by_the_alias() {
    let site = Site::start(1, "");
    site.ok("topic create a.b --queues 1");
    let mut wire = Wire::to(&site.brokers[0].address());
    let token = asks::token(&wire.ok(&wire::send("a|b", 0, "x")));
    let pop = wire::about(POP_MESSAGE, "a|b", -1).with("maxMsgNums", 1).with("initMode", 0);
    let pop = pop.with("invisibleTime", 3_600_000).with("pollTime", 0).with("bornTime", now());
    let mut pop_and_ack = |topic: &str| {
        let popped = wire.ok(&pop);
        assert_eq!(topics_in(&popped), [topic]);
        let receipt = format!("0 {} 1 0 0 b0 0 0", popped.get("popTime").unwrap());
        wire.ok(&wire::about(ACK_MESSAGE, topic, 0).with("offset", 0).with("extraInfo", receipt));
    };
    pop_and_ack("a|b");
    Wire::to(&site.brokers[0].address()).ok(&asks::send_back("g", token, -1));
    eventually("it has a route", || !site.name_server.brokers_of("%DLQ%g").is_empty());
    site.ok("dlq resend g");
    pop_and_ack("%RETRY%g+a|b");
    assert_eq!(site.json("topic delete a.b --yes")["counts"]["deleted"], 2);
    let topics = block_on(site.brokers[0].client().topics()).unwrap();
    assert!(!topics.keys().any(|it| it.contains('+')), "{topics:?}");
}

#[test]
fn names_that_would_share_an_alias_are_refused() {
    let site = Site::start(2, "");
    site.ok("topic create a.b --broker b0");
    site.ok("topic create c|d --broker b0");
    let mut wire = Wire::to(&site.brokers[0].address());
    for (topic, other) in [("a|b", "a.b"), ("c.d", "c|d")] {
        site.refuses(&format!("topic create {topic} --broker b1"), &["collides", other]);
        wire.refused(INVALID_PARAMETER, other, &asks::set_topic(topic, 1, ""));
    }
    wire.refused(INVALID_PARAMETER, "collides", &wire::send("c.d", 0, "x"));
}

#[test]
fn a_group_of_any_text_stays_text_and_touches_no_other() {
    let site = Site::start(1, "");
    site.ok("topic create t --queues 1");
    site.fill(0, "t", 0, 3);
    let group = "g+t \"订单\"/a:b?#\\";
    site.commit(0, group, "t", 0, 1);
    let in_path = String::from_iter(group.bytes().map(|byte| format!("%{byte:02X}")));
    let shown = site.api(200, &format!("GET /groups/{in_path}"), "");
    assert_eq!(fields(&shown["group"], "name lag/messages"), json!([group, 2]));
    assert_says(&site.http("GET /metrics", "").1, &[r#"="g+t \"订单\"/a:b?#\\""#]);

    let mut wire = Wire::to(&site.brokers[0].address());
    wire.refused(INVALID_PARAMETER, "RocketMQ's consumers", &asks::send_back(group, 0, -1));
    wire.refused(INVALID_PARAMETER, "RocketMQ's consumers", &asks::set_topic("%DLQ%a.b", 1, ""));
    site.api(200, &format!("DELETE /groups/{in_path}?confirm=true"), "");
    assert_eq!(site.json("group list")["rows"], json!([]));
}
