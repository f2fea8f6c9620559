//! Every request code, as a stranger, as a user with other rights, and as an admin.

use ringmq_access::{Credentials, Secret};

use crate::asks::{half, token};
use crate::*;

const TOPIC: &str = "Hidden";
const GROUP: &str = "hiders";
/// They succeed for any user, and must show or do nothing that is another's.
const HARMLESS: [i32; 9] = [
    UNREGISTER_CLIENT,
    CHECK_CLIENT_CONFIG,
    GET_ALL_TOPIC_CONFIG,
    GET_ALL_SUBSCRIPTIONGROUP_CONFIG,
    GET_SYSTEM_TOPIC_LIST_FROM_BROKER,
    GET_TOPIC_FIGURES,
    GET_GROUP_FIGURES,
    GET_USAGE,
    GET_CLUSTER_CATALOG,
];

/// With every field and member by which any request names [`TOPIC`], [`GROUP`] or their message.
fn aimed(code: i32, message: u64, transaction: u64) -> Command {
    let queue = json!({ "brokerName": "broker-a", "topic": TOPIC, "queueId": 0 });
    let body = json!({
        "clientID": "c",
        "consumerDataSet": [{ "groupName": GROUP }],
        "consumerGroup": GROUP,
        "groupName": GROUP,
        "topic": TOPIC,
        "mqSet": [queue],
        "acks": [{ "c": GROUP, "t": TOPIC, "q": 0, "so": 0, "rq": 0, "pt": 1, "b": "AQ==" }],
        "topicConfigList": [{ "topicName": TOPIC, "perm": 6, "readQueueNums": 8, "writeQueueNums": 8 }],
        "groupConfigList": [{ "groupName": GROUP }],
    });
    let body = if code == HEART_BEAT {
        body.to_string()
    } else {
        body.to_string().replace("clientID", "clientId")
    };
    let mut request = pull(TOPIC, 0, 0).with("b", TOPIC).with("offset", message).with_body(body);
    for field in ["consumerGroup", "group", "groupName"] {
        request = request.with(field, GROUP);
    }
    request.head.code = code;
    let request = request.with("commitLogOffset", transaction).with("commitOrRollback", 12);
    request.with("producerGroup", "p").with("msgId", "open").with("username", "nobody")
}

fn codes() -> impl Iterator<Item = (i32, &'static str)> {
    request::ALL.iter().copied().chain([
        (13, "undeclared"),
        (50, "undeclared"),
        (-1, "undeclared"),
        (777_777, "undeclared"),
    ])
}

#[test]
fn a_broker_serves_each_request_only_to_those_who_may() {
    let site = Site::start("");
    site.add_user("other", &["Topic:Other Group:others --actions all"]);
    site.ok("tenant create shop");
    site.add_user("tenant --tenant shop --admin", &[]);
    site.ok(&format!("topic create {TOPIC}"));
    site.ok(&format!("group create {GROUP}"));
    site.ok(&format!("quota set topic {TOPIC} backlog=1000"));
    let mut wire = site.wire();
    let message = token(&wire.ok(&by(ROOT, send(TOPIC, 0, "private"))));
    let transaction = token(&wire.ok(&by(ROOT, half(TOPIC, 0, "open"))));
    let impostor = Credentials::new(ROOT, Secret::new("a guess"));

    let mut declared = Vec::new();
    for (code, name) in codes() {
        let request = aimed(code, message, transaction);
        wire.refused(NO_PERMISSION, "not signed", &request);
        wire.refused(NO_PERMISSION, "secret key is wrong", &by("unknown", request.clone()));
        wire.refused(
            NO_PERMISSION,
            "secret key is wrong",
            &signed_with(&impostor, request.clone()),
        );
        for user in ["other", "tenant"] {
            let answer = wire.call(&by(user, request.clone()));
            let (remark, shown) = (answer.remark.clone().unwrap_or_default(), text_of(&answer));
            assert_eq!(
                answer.head.code,
                if HARMLESS.contains(&code) { SUCCESS } else { NO_PERMISSION },
                "{name} by {user}: {remark}"
            );
            assert!(
                ![TOPIC, GROUP, "private"].iter().any(|it| shown.contains(it)),
                "{name}: {shown}"
            );
            assert!(!remark.contains("cannot be told"), "{name} is refused for its form: {remark}");
            declared.extend((!remark.contains("request type")).then_some(code));
        }
    }
    assert_eq!(bodies(&wire.call(&by(ROOT, pull(TOPIC, 0, 0)))), [b"private"]);
    wire.ok(&by(ROOT, aimed(END_TRANSACTION, message, transaction)));

    for (code, name) in codes() {
        let answer = wire.call(&by(ROOT, aimed(code, message, transaction)));
        let remark = answer.remark.unwrap_or_default();
        assert!(!remark.contains("the user root"), "{name}: {remark}");
        let is_served = answer.head.code != response::REQUEST_CODE_NOT_SUPPORTED;
        assert_eq!(
            is_served,
            declared.contains(&code),
            "{name} is served, or declared, but not both"
        );
    }
}

#[test]
fn a_name_server_serves_each_request_only_to_those_who_may() {
    let site = Site::start("");
    site.add_user("other", &["Topic:Other --actions all"]);
    site.ok(&format!("topic create {TOPIC}"));
    let open = [
        GET_ROUTEINFO_BY_TOPIC,
        GET_BROKER_CLUSTER_INFO,
        GET_BROKER_MEMBER_GROUP,
        GET_SYSTEM_TOPIC_LIST_FROM_NS,
        GET_CONTROLLER_REPORT,
    ];
    let lists = [
        GET_ALL_TOPIC_LIST_FROM_NAMESERVER,
        GET_TOPICS_BY_CLUSTER,
        GET_UNIT_TOPIC_LIST,
        GET_HAS_UNIT_SUB_TOPIC_LIST,
        GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST,
    ];
    let for_admins = [
        PUT_KV_CONFIG,
        GET_KV_CONFIG,
        DELETE_KV_CONFIG,
        GET_KVLIST_BY_NAMESPACE,
        GET_NAMESRV_CONFIG,
        DELETE_TOPIC_IN_NAMESRV,
        WIPE_WRITE_PERM_OF_BROKER,
        ADD_WRITE_PERM_OF_BROKER,
        INSTRUCT_CONTROLLER,
    ];
    let cluster = Credentials::new(ringmq_access::CLUSTER_USER, Secret::new(CLUSTER_SECRET));
    let mut wire = Wire::to(&site.name_server.address());
    let mut passes = |request: Command| wire.call(&request).head.code != NO_PERMISSION;
    let requests = || {
        codes()
            .filter(|it| it.0 != UPDATE_NAMESRV_CONFIG)
            .map(|(code, name)| (code, name, aimed(code, 0, 0)))
    };
    for (code, name, request) in requests() {
        assert_eq!(passes(request.clone()), open.contains(&code), "{name} by a stranger");
        assert_eq!(
            passes(by("other", request)),
            open.contains(&code) || lists.contains(&code),
            "{name}"
        );
    }
    assert_eq!(site.name_server.brokers_of(TOPIC), ["broker-a"]);
    for (code, name, request) in requests() {
        let is_allowed = [&open[..], &lists, &for_admins].concat().contains(&code);
        assert_eq!(passes(by(ROOT, request.clone())), is_allowed, "{name} by an admin");
        assert!(passes(signed_with(&cluster, request)), "{name} with the cluster secret");
    }
    let events = read_audit(
        &site.folder.path().join("namesrv-audit.log"),
        "ADD_WRITE_PERM_OF_BROKER\",\"fields",
    );
    assert!(events.iter().any(|it| it["event"] == "refusal" && it["request"] == "REGISTER_BROKER"));
}
