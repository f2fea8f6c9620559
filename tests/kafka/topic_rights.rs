//! What users and tenants may do with topics, on two brokers that share a cluster secret.

use std::os::unix::fs::PermissionsExt;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use ringmq_harness::{NameServer, Process, assert_says, eventually, ringmq, scratch};

use crate::admin::alter;
use crate::client::{Client, KafkaBroker, text};
use crate::topics::{metadata_of, new_topic};

const ACCESS: &str = r#"authorizationEnabled=true
    initAuthenticationUser={"username":"root","password":"secret-of-root"}"#;

fn signed_in(broker: &KafkaBroker, user: &str) -> Client {
    let mut client = broker.connect();
    client.call(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
    let token = format!("\0{user}\0secret-of-{user}");
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
    assert_eq!(client.call(1, &request).error_code, 0);
    client
}

#[test]
fn topics_take_rights_and_stay_within_their_tenant_and_its_quota() {
    let folder = scratch();
    let secret = folder.path().join("secret");
    std::fs::write(&secret, "secret-of-the-whole-cluster").unwrap();
    std::fs::set_permissions(&secret, PermissionsExt::from_mode(0o600)).unwrap();
    let secret = format!("clusterSecretFile={}", secret.display());
    let audit = folder.path().join("audit.log");
    let name_server = NameServer::start(&format!("{secret}\nauditLogFile={}", audit.display()));
    let settings = format!("{ACCESS}\n{secret}\n{}", name_server.setting());
    let [_a, b] =
        ["a", "b"].map(|name| KafkaBroker::start(&format!("brokerName={name}\n{settings}")));
    let mut root = signed_in(&b, "root");
    eventually("both are up", || root.all_metadata().brokers.len() == 2);
    for (words, input) in [
        ("tenant create shop", ""),
        ("quota set tenant shop topics=1", ""),
        ("user create ann --secret-file -", "secret-of-ann"),
        ("user create shop --tenant shop --admin --secret-file -", "secret-of-shop"),
        ("acl grant ann Topic:ann* --actions pub", ""),
    ] {
        let mut command = ringmq(words.split(' '));
        command.env("NAMESRV_ADDR", name_server.address());
        command.env("RINGMQ_ACCESS_KEY", "root").env("RINGMQ_SECRET_KEY", "secret-of-root");
        Process::spawn_with_input(command, input.as_bytes()).succeeds();
    }
    let [mut ann, mut shop] = ["ann", "shop"].map(|user| signed_in(&b, user));
    root.create("t", 2);
    shop.create("t", 4);
    let refused = shop.try_create(new_topic("second", 2, &[]));
    assert_eq!(refused.error_code, PolicyViolation.code());
    assert_says(&refused.error_message.unwrap(), &["quota topics"]);

    let first_use =
        ann.call(12, &metadata_of("ann1").with_include_topic_authorized_operations(true));
    let write_and_describe = 1 << 4 | 1 << 8 | 1 << 10;
    assert_eq!(first_use.topics[0].topic_authorized_operations, write_and_describe);
    let codes = [
        ann.describe("t").error_code,
        ann.describe("none").error_code,
        ann.try_create(new_topic("ann2", 1, &[])).error_code,
        ann.grow("ann1", 99),
        alter(&mut ann, "ann1", "max.message.bytes", Some("1")),
        ann.delete("ann1"),
    ];
    assert_eq!(codes, [TopicAuthorizationFailed.code(); 6]);
    let folders = shop.call(4, &DescribeLogDirsRequest::default());
    assert_eq!(folders.error_code, ClusterAuthorizationFailed.code());
    assert_eq!([ann.topic_names(), shop.topic_names()], [["ann1"], ["t"]]);
    assert_eq!(root.topic_names(), ["ann1", "shop%t", "t"]);

    assert_eq!(shop.delete("t"), 0);
    assert_eq!(root.topic_names(), ["ann1", "t"]);
    assert_eq!(name_server.brokers_of("shop%t"), [""; 0]);
    eventually("the audit log has the refusal and the deletion", || {
        let log = std::fs::read_to_string(b.store().join("audit.log")).unwrap_or_default();
        let has =
            |words: [&str; 3]| log.lines().any(|line| words.iter().all(|it| line.contains(it)));
        has(["refusal", "DeleteTopics", "ann1"]) && has(["change", "DeleteTopics", "shop%t"])
    });
}

#[test]
fn brokers_that_cannot_call_each_other_say_so() {
    let name_server = NameServer::start("");
    let settings = format!("{ACCESS}\n{}", name_server.setting());
    let [_a, mut b] =
        ["a", "b"].map(|name| KafkaBroker::start(&format!("brokerName={name}\n{settings}")));
    b.wait_for("set clusterSecretFile on all");
    let mut root = signed_in(&b, "root");
    root.create("t", 2);
    assert_eq!((root.leaders("t"), root.delete("t")), (vec![1, 1], 0));
    assert_eq!(name_server.brokers_of("t"), [""; 0]);
}
