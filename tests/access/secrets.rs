//! What the audit log records, and where no secret may turn up.

use std::os::unix::fs::PermissionsExt;

use crate::*;

#[test]
fn changes_and_refusals_are_recorded() {
    let site = Site::start("");
    site.add_user("ann", &["Topic:a --actions pub"]);
    site.ok("config set maxTopics=500 --yes");
    let mut wire = site.wire();
    wire.ok(&by("ann", send("a", 0, "m")));
    wire.call(&by(ROOT, asks::set_topic("bad name", 1, "")));
    wire.call(&by("ann", send("b\n{\"forged\":1}", 0, "m")));
    wire.call(&by("ann", heartbeat("c", "last", "a")));
    let events = site.audit_until("Group:last");
    let outline =
        |it: &Value| format!("{} {} {}", it["event"], it["user"], it["request"]).replace('"', "");
    assert_eq!(
        Vec::from_iter(events.iter().map(outline)),
        [
            "change root AUTH_CREATE_USER",
            "change root AUTH_CREATE_ACL",
            "change root UPDATE_BROKER_CONFIG",
            "failed root UPDATE_AND_CREATE_TOPIC",
            "refusal ann SEND_MESSAGE",
            "refusal ann HEART_BEAT",
        ]
    );
    assert_eq!(events[2]["detail"], "maxTopics=500");
    assert_eq!(events[4]["address"], wire.socket().local_addr().unwrap().to_string());
    assert_says(&events[1].to_string(), &["User:ann", "Topic:a"]);
}

#[test]
fn a_purge_takes_the_right_to_delete_and_is_recorded() {
    let site = Site::start("");
    site.add_user("ann", &["Topic:a --actions pub,sub,create"]);
    site.add_user("bob", &["Topic:a --actions get,delete"]);
    site.wire().ok(&by("ann", send("a", 0, "m")));
    assert_says(&site.run_as("ann", "topic purge a --yes").fails(), &["no permission to Delete"]);
    assert_says(&site.run_as("bob", "topic purge a --yes").succeeds(), &["1 message", "Done"]);
    site.ok("topic create After");
    let mut events = site.audit_until("After");
    events.retain(|it| it["request"] == "PURGE_TOPIC");
    assert_eq!(Vec::from_iter(events.iter().map(|it| &it["event"])), ["refusal", "change"]);
    assert_eq!([&events[1]["user"], &events[1]["detail"]], ["bob", r#"{"0":1}"#]);
}

#[test]
fn a_flood_of_refusals_is_counted_and_pushes_no_change_out() {
    let site = Site::start("");
    site.wire().pipeline((0..20_000).map(|_| send("t", 0, "m")));
    site.ok("topic create After");
    site.audit_until("After");
    eventually("each refusal is recorded or counted", || {
        let events = site.audit_until("left_out");
        assert!(events.len() < 5000);
        let count = |it: &Value| match it["event"].as_str().unwrap() {
            "left_out" => {
                it["remark"].as_str().unwrap().split(' ').next().unwrap().parse().unwrap()
            }
            event => usize::from(event == "refusal"),
        };
        events.iter().map(count).sum::<usize>() == 20_000
    });
}

#[test]
fn no_secret_is_in_a_log_a_dump_or_an_answer() {
    let mut site = Site::start("");
    site.add_user("ann", &["* --actions get"]);
    let mut wire = site.wire();
    let mut seen = Vec::new();
    let update =
        |body: &str| Command::request(AUTH_UPDATE_USER).with("username", "ann").with_body(body);
    for request in [
        Command::request(AUTH_GET_USER).with("username", "ann"),
        Command::request(AUTH_LIST_USER),
        Command::request(GET_BROKER_CONFIG),
        Command::request(GET_SETTINGS),
        Command::request(GET_BROKER_RUNTIME_INFO),
        Command::request(UPDATE_BROKER_CONFIG).with_body(FIRST_USER),
        update(r#"{"password":["secret-of-ann"]}"#),
        update(r#""secret-of-ann""#),
    ] {
        let answer = wire.call(&by(ROOT, request));
        seen.push(format!("{answer:?} {}", text_of(&answer)));
    }
    assert_says(&seen[0], &["\"username\":\"ann\""]);
    // With the name and the secret the wrong way round.
    wire.call(&by("secret-of-ann", send("t", 0, "m")));
    seen.push(site.api_as("secret-of-ann", "GET /users", "").1);
    seen.extend([
        site.api_as(ROOT, "GET /users", "").1,
        site.ok("user list --json"),
        site.ok("config show --all"),
    ]);
    seen.push(run(["broker", "-p", "-c", site.broker.config_file().to_str().unwrap()]).log());
    site.broker.stop();
    seen.extend([
        site.broker.log(),
        site.name_server.log(),
        format!("{:?}", site.audit_until("HTTP GET")),
    ]);
    for text in seen {
        assert!(!text.replace(&format!("/{CLUSTER_SECRET}"), "").contains("secret-of-"), "{text}");
    }
    let mode = |name: &str| {
        site.broker.store().join(name).metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(["", "commitlog", "audit.log"].map(mode), [0o700, 0o700, 0o600]);
}

#[test]
fn an_open_broker_warns_unless_it_is_on_loopback() {
    assert!(!Broker::start("").log().contains("no access control"));
    // Its address is nobody's, so it warns without ever listening there.
    let said = Broker::new("bindAddress=192.0.2.1").launch().fails();
    assert_says(&said, &["no access control", "192.0.2.1"]);
}
