//! A topic has the same rights and quotas under its alias.

use ringmq_records::name::alias;

use crate::*;

#[test]
fn an_alias_has_the_rights_of_its_topic() {
    let site = Site::start("");
    let long = "x".repeat(200);
    let (open, secret) = (format!("{long}.open"), format!("{long}.secret"));
    for topic in ["a.open", "a.secret", "a.named", &open, &secret] {
        site.ok(&format!("topic create {topic} --queues 1"));
    }
    let denials = ["a.secret", "a|named", &format!("{long}.s*")]
        .map(|it| format!("Topic:{it} --actions all --deny"));
    site.add_user("app", &["Topic:a.* Topic:x* Group:g --actions all"]);
    denials.iter().for_each(|denial| _ = site.ok(&format!("acl grant app {denial}")));

    let mut wire = site.wire();
    for (topic, code) in [
        ("a.open", SUCCESS),
        (&open, SUCCESS),
        ("a.secret", NO_PERMISSION),
        ("a.named", NO_PERMISSION),
        (&secret, NO_PERMISSION),
    ] {
        let alias = &*alias(topic);
        let token = asks::token(&wire.ok(&by(ROOT, send(alias, 0, "x"))));
        let queue = json!({ "brokerName": "broker-a", "topic": alias, "queueId": 0 });
        let lock = json!({ "consumerGroup": "g", "clientId": "c", "mqSet": [queue] });
        for request in [
            send(alias, 0, "x"),
            send(topic, 0, "x"),
            pull(alias, 0, 0),
            heartbeat("c", "g", alias),
            about(GET_TOPIC_STATS_INFO, alias, 0),
            Command::request(LOCK_BATCH_MQ).with_body(lock.to_string()),
            asks::view(token),
            asks::send_back("g", token, -1),
            asks::delete_topic(alias),
        ] {
            wire.expect(code, &by("app", request));
        }
    }
}

#[test]
fn an_alias_counts_for_the_quota_of_its_topic() {
    let site = Site::start("authorizationEnabled=false");
    site.ok("topic create a.b --queues 1");
    assert_says(&site.run_as(ROOT, "quota set topic a|b messages_in=1").fails(), &["a.b"]);
    site.ok("quota set topic a.b messages_in=1");
    let mut wire = site.wire();
    wire.ok(&send_batch("a|b", 0, 1000, b"x"));
    wire.refused(response::FLOW_CONTROL, "a.b", &send("a|b", 0, "x"));
}
