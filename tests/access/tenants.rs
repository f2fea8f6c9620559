//! A tenant sees and touches only its own.

use crate::asks::{send_back, token};
use crate::*;

/// The tenants `shop` and `shopping`, each with an admin of its name, a topic and a group.
fn start() -> Site {
    let site = Site::start("");
    for tenant in ["shop", "shopping"] {
        site.ok(&format!("tenant create {tenant}"));
        site.add_user(&format!("{tenant} --tenant {tenant} --admin"), &[]);
        site.run_as(tenant, &format!("topic create {tenant}%Orders --queues 1")).succeeds();
        site.run_as(tenant, &format!("group create {tenant}%billing")).succeeds();
    }
    site
}

#[test]
fn listings_have_only_the_tenants_own() {
    let site = start();
    site.ok("topic create Common");
    let mut wire = site.wire();
    wire.ok(&by(ROOT, heartbeat("c", "outsiders", "shop%Orders")));
    wire.ok(&by("shop", heartbeat("c", "shop%billing", "shop%Orders")));
    let own_topics = json!(["%RETRY%shop%billing", "shop%Orders"]);
    assert_eq!(column(&site.json_as("shop", "topic list --all"), "name"), own_topics);
    assert_eq!(column(&site.json_as("shop", "group list --all"), "name"), json!(["shop%billing"]));
    assert_eq!(column(&site.json_as("shop", "tenant list"), "name"), json!(["shop"]));
    assert_eq!(column(&site.json_as(ROOT, "tenant list"), "name"), json!(["shop", "shopping"]));
    let mut listed =
        block_on(site.name_server.client().with_dialer(dialer("shop")).topics()).unwrap();
    listed.sort();
    assert_eq!(json!(listed), own_topics);
    let readers = wire
        .ok(&by("shop", Command::request(QUERY_TOPIC_CONSUME_BY_WHO).with("topic", "shop%Orders")));
    assert_eq!(text_of(&readers), r#"{"groupList":["shop%billing"]}"#);
    let stats = Command::request(GET_CONSUME_STATS).with("consumerGroup", "shop%billing");
    assert!(
        !text_of(&wire.ok(&by("shop", stats.with("topicList", "Common;shopping%Orders"))))
            .contains("queueId")
    );
    for words in [
        "topic show shop%Orders",
        "topic show shopping%Order",
        "doctor",
        "cluster export",
        "dlq list",
    ] {
        let mut command = site.run_as("shop", words);
        command.wait();
        assert!(
            !["shopping%Orders", "outsiders", "Common"].iter().any(|it| command.log().contains(it)),
            "{words}"
        );
    }
}

#[test]
fn no_policy_reaches_outside_the_namespace() {
    let site = start();
    site.add_user("ann --tenant shop", &["* --actions all"]);
    let mut wire = site.wire();
    wire.ok(&by("ann", send("shop%Orders", 0, "m")));
    for topic in [
        "shopping%Orders",
        "shop",
        "Orders",
        "%shop%Orders",
        "%RETRY%shopping%billing",
        "%DLQ%shop",
        "x%shop%Orders",
    ] {
        wire.refused(
            NO_PERMISSION,
            "confined to the namespace shop",
            &by("ann", send(topic, 0, "m")),
        );
    }
    wire.refused(NO_PERMISSION, "confined", &by("ann", pull_as("billing", "shop%Orders", 0)));
    assert_says(&site.run_as("shop", "user create eve").fails(), &["confined"]);
    assert_says(&site.run_as("shop", "quota set tenant shop topics=9").fails(), &["no admin"]);
    assert_says(&site.run_as(ROOT, "tenant delete shop --yes").fails(), &["has users"]);
    site.ok("user delete shopping --yes");
    assert_says(&site.ok("tenant delete shopping --yes"), &["1 topic of it will stay"]);
    assert_eq!(column(&site.json_as(ROOT, "tenant list"), "name"), json!(["shop"]));
}

#[test]
fn a_tenants_admin_operates_its_own_with_the_usual_commands() {
    let site = start();
    let mut wire = site.wire();
    let sent = wire.ok(&by("shop", send("shop%Orders", 0, "hello")));
    wire.ok(&by(
        "shop",
        asks::commit_offset("shop%Orders", 0, 1).with("consumerGroup", "shop%billing"),
    ));
    wire.ok(&by("shop", send_back("shop%billing", token(&sent), -1)));
    let id = sent.get("msgId").unwrap();
    for (words, phrase) in [
        ("tail shop%Orders --count 1", "hello"),
        ("message find shop%Orders", "hello"),
        (&*format!("message show {id}"), "hello"),
        ("group rewind shop%billing earliest --yes", "1 message again"),
        ("group rewind shop%billing --undo --yes", "Done"),
        ("dlq resend shop%billing", "resent 1 dead letter"),
        ("dlq purge shop%billing --yes", "1 dead letter"),
        ("topic purge shop%Orders --yes", "1 message"),
        ("tenant show shop", "topics"),
        ("group delete shop%billing --yes", "Done"),
        ("topic delete shop%Orders --yes", "Done"),
    ] {
        assert_says(&site.run_as("shop", words).succeeds(), &[phrase]);
    }
    assert!(site.name_server.brokers_of("shop%Orders").is_empty());
}
