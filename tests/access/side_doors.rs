//! Ways to another's messages that do not name its topic, or name it oddly.

use ringmq_remoting::Language;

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
    let id = ringmq_records::OffsetId {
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
fn dead_letters_are_resent_only_with_the_rights_to_their_topic_and_their_group() {
    let (site, mut wire) = start("");
    let sent = token(&wire.ok(&by("ann", send("a", 0, "m"))));
    wire.ok(&by("ann", send_back("ga", sent, -1)));
    let letter = token(&wire.ok(&by(ROOT, send("%DLQ%ga", 0, "another"))));
    wire.refused(NO_PERMISSION, "that message's topic", &by("ann", resend("ga", letter)));
    let progress = commit_offset("%DLQ%ga", 0, 2).with("consumerGroup", "CID_RMQ_SYS_DLQ_RESEND");
    for user in ["ann", "bob"] {
        site.ok(&format!("acl grant {user} Topic:%DLQ%ga --actions sub"));
    }
    for request in [resend("ga", letter), progress] {
        wire.refused(NO_PERMISSION, "Group:ga", &by("bob", request));
    }
    wire.ok(&by("ann", resend("ga", letter)));
}

#[test]
fn a_reply_does_not_go_to_another_user_who_claims_the_requesters_id() {
    let (site, mut wire) = start("");
    site.ok("tenant create shop");
    site.add_user("tenant --tenant shop --admin", &[]);
    let body = json!({ "clientID": "hers", "producerDataSet": [{ "groupName": "p" }] });
    let [(_ann, hers), (_bob, his)] = ["ann", "bob"].map(|user| {
        let client = block_on(dialer(user).connect(&site.broker.address())).unwrap();
        let (notices, heartbeat) = (client.notices(), Command::request(HEART_BEAT));
        block_on(client.call(&heartbeat.with_body(body.to_string()), TIMEOUT)).unwrap();
        (client, notices)
    });
    let mut reply = send("DefaultCluster_REPLY_TOPIC", 0, "private").and("REPLY_TO_CLIENT", "hers");
    reply.head.code = SEND_REPLY_MESSAGE;
    wire.refused(response::SYSTEM_ERROR, "is not connected", &by("tenant", reply.clone()));
    wire.post(&by("ann", reply));
    eventually("she has the reply", || hers.len() == 1);
    assert!(his.is_empty());
}

#[test]
fn a_tenant_has_no_group_whose_retry_topic_would_be_outside_it() {
    let (site, mut wire) = start("");
    site.ok("tenant create shop");
    site.add_user("tenant --tenant shop --admin", &[]);
    for group in ["%DLQ%shop%x", "%RETRY%shop%x"] {
        wire.refused(NO_PERMISSION, "outside it", &by("tenant", heartbeat("c", group, "shop%a")));
    }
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
        block_on(client.call(&Command::request(HEART_BEAT).with_body(body.to_string()), TIMEOUT))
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
