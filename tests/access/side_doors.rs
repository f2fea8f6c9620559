//! Ways to another's messages that do not name its topic, or name it oddly.

use ringmq_protocol::Language;

use crate::asks::*;
use crate::*;

/// `ann` has the topic `a` and the group `ga`, and `bob` has `b` and `gb`.
fn start(settings: &str) -> (Site, Wire) {
    let site = Site::start(settings);
    site.add_user("ann", &["Topic:a Group:ga --actions pub,sub"]);
    site.add_user("bob", &["Topic:b Group:gb --actions pub,sub"]);
    let wire = site.wire();
    (site, wire)
}

#[test]
fn a_message_is_reached_by_its_offset_or_key_only_with_the_right_to_its_topic() {
    let (site, mut wire) = start("");
    let [hers, his] = [("ann", "a"), ("bob", "b")]
        .map(|(user, topic)| token(&wire.ok(&by(user, keyed(topic, 0, "k")))));
    wire.ok(&by("bob", view(his)));
    wire.ok(&by("bob", send_back("gb", his, -1)));
    wire.ok(&by("bob", heartbeat("c", "gb", "b")));
    let id = ringmq_protocol::OffsetId {
        store_host: site.broker.address().parse().unwrap(),
        physical_offset: hers,
    };
    let directly = Command::request(CONSUME_MESSAGE_DIRECTLY)
        .with("consumerGroup", "gb")
        .with("clientId", "c");
    for request in [
        view(hers).with("topic", "b"),
        send_back("gb", hers, -1).with("originTopic", "b"),
        directly.with("msgId", id),
    ] {
        wire.refused(NO_PERMISSION, "that message's topic", &by("bob", request));
    }
    let search = |topic| {
        let request =
            Command::request(QUERY_MESSAGE).with("topic", topic).with("key", "k").with("maxNum", 9);
        by(
            "bob",
            request
                .with("beginTimestamp", 0)
                .with("endTimestamp", i64::MAX)
                .with("_UNIQUE_KEY_QUERY", true),
        )
    };
    assert_eq!(bodies(&wire.call(&search("b"))).len(), 1);
    wire.refused(NO_PERMISSION, "Topic:a", &search("a"));
    assert_eq!(bodies(&wire.call(&by(ROOT, pull("%DLQ%gb", 0, 0)))).len(), 1);
}

#[test]
fn another_groups_retries_offsets_and_receipts_are_closed() {
    let (site, mut wire) = start("");
    site.ok("acl grant bob Topic:* --actions pub,sub");
    wire.ok(&by("ann", send("a", 0, "m")));
    wire.ok(&by("ann", heartbeat("c", "ga", "a")));
    wire.ok(&by("ann", send("%RETRY%ga", 0, "again")));
    wire.ok(&by("ann", pull_as("ga", "%RETRY%ga", 0)));
    let ack = about(ACK_MESSAGE, "%RETRY%ga+a", 0).with("consumerGroup", "gb");
    for request in [
        send("%RETRY%ga", 0, "forged"),
        pull_as("gb", "%RETRY%ga", 0),
        pull_as("TOOLS_CONSUMER", "%RETRY%ga", 0),
        pull_as("ga", "a", 0),
        pull_as("CID_RMQ_SYS_UNDO_ga", "a", 0),
        commit_offset("a", 0, 1).with("consumerGroup", "ga"),
        about(ACK_MESSAGE, "a", 0).with("consumerGroup", "ga"),
        ack,
        heartbeat("c", "gb", "%RETRY%ga"),
    ] {
        wire.refused(NO_PERMISSION, "Group:ga", &by("bob", request));
    }
    wire.refused(
        NO_PERMISSION,
        "Group:TOOLS_CONSUMER",
        &by("bob", heartbeat("c", "TOOLS_CONSUMER", "b")),
    );
    wire.ok(&by("bob", pull_as("TOOLS_CONSUMER", "a", 0)));
}

#[test]
fn a_refused_request_creates_nothing() {
    let (site, mut wire) = start("");
    site.ok("acl grant bob Group:* --actions list");
    let mut spelt_otherwise = send("new", 0, "m").with("b", "b");
    for request in [
        send("new", 0, "m"),
        pull_as("new", "b", 0),
        heartbeat("c", "new", "b"),
        spelt_otherwise.clone(),
    ] {
        wire.refused(NO_PERMISSION, ":new", &by("bob", request));
    }
    spelt_otherwise = send("b", 0, "m").with("b", "new");
    spelt_otherwise.head.code = SEND_MESSAGE_V2;
    wire.refused(NO_PERMISSION, "Topic:new", &by("bob", spelt_otherwise));
    let asking = Command::request(GET_SUBSCRIPTIONGROUP_CONFIG).with("group", "new");
    wire.expect(response::SUBSCRIPTION_GROUP_NOT_EXIST, &by("bob", asking));
    for kind in ["topic", "group"] {
        assert!(!site.ok(&format!("{kind} list --all")).contains("new"));
    }
}

#[test]
fn a_transaction_is_ended_and_checked_only_by_those_who_may_send_to_its_topic() {
    let (site, mut wire) =
        start("transactionTimeOut=100\ntransactionCheckInterval=100\ntransactionCheckMax=10000");
    let member = |user: &str| {
        let client = block_on(dialer(user).connect(&site.broker.address())).unwrap();
        let body = json!({ "clientID": user, "producerDataSet": [{ "groupName": "p" }] });
        let notices = client.notices();
        block_on(client.call(&Command::request(HEART_BEAT).with_body(body.to_string()), PATIENCE))
            .unwrap();
        (client, notices)
    };
    let [(_ann, hers), (_bob, his)] = ["ann", "bob"].map(member);
    let open = token(&wire.ok(&by("ann", half("a", 0, "k"))));
    eventually("its owner is asked again and again", || hers.len() >= 4);
    assert!(his.is_empty());
    wire.refused(
        NO_PERMISSION,
        "that message's topic",
        &by("bob", end(open, "k", ROLLBACK).with("topic", "b")),
    );
    wire.ok(&by("ann", end(open, "k", COMMIT)));
    assert_eq!(bodies(&wire.call(&by("ann", pull_as("ga", "a", 0)))), [b"k"]);
}

#[test]
fn a_go_client_is_not_told_of_a_refused_send_back_which_it_would_take_for_success() {
    let (_site, mut wire) = start("");
    let mut request = by("bob", send_back("ga", 0, 0));
    (request.head.language, request.head.opaque) = (Language::GO, 7);
    wire.post(&request);
    assert_eq!(wire.ok(&by("bob", send("b", 0, "m"))).head.opaque, 0);
}

#[test]
fn a_signed_request_cannot_be_altered() {
    let (_site, mut wire) = start("");
    let request = by("ann", send("a", 0, "m"));
    wire.ok(&request);
    for altered in [
        request.clone().with_body("n"),
        request.clone().with("queueId", 1),
        request.with("AccessKey", ROOT),
    ] {
        wire.refused(NO_PERMISSION, "secret key is wrong", &altered);
    }
}
