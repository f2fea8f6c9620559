//! What users and tenants may do with consumer groups, and what they call them.

use std::os::unix::fs::PermissionsExt;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use ringmq_harness::{NameServer, Process, eventually, ringmq, scratch};

use crate::client::{KafkaBroker, text};
use crate::member::{Member, find, group_id, list};
use crate::transactor::{SECOND, Transactor};

fn signed_in(broker: &KafkaBroker, user: &str, group: &str) -> Member {
    let mut client = broker.connect();
    client.call(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
    let token = format!("\0{user}\0secret-of-{user}");
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
    assert_eq!(client.call(1, &request).error_code, 0);
    Member::on(client, group)
}

#[test]
fn a_group_takes_the_right_to_it_and_to_its_topics_and_stays_in_its_tenant() {
    let folder = scratch();
    let secret = folder.path().join("secret");
    std::fs::write(&secret, "secret-of-the-whole-cluster").unwrap();
    std::fs::set_permissions(&secret, PermissionsExt::from_mode(0o600)).unwrap();
    let secret = format!("clusterSecretFile={}", secret.display());
    let audit = folder.path().join("audit.log");
    let name_server = NameServer::start(&format!("{secret}\nauditLogFile={}", audit.display()));
    let root = r#"initAuthenticationUser={"username":"root","password":"secret-of-root"}"#;
    let settings =
        format!("authorizationEnabled=true\n{root}\n{secret}\n{}", name_server.setting());
    let broker = KafkaBroker::start(&settings);
    eventually("it registers", || !name_server.members("broker-a").is_empty());
    for (words, input) in [
        ("tenant create shop", ""),
        ("user create ann --secret-file -", "secret-of-ann"),
        ("user create shop --tenant shop --admin --secret-file -", "secret-of-shop"),
        ("acl grant ann Group:g Topic:t --actions sub", ""),
        ("acl grant ann Group:hers Topic:top --actions pub", ""),
        ("topic create t --queues 1", ""),
        ("topic create top --queues 2", ""),
        ("topic create shop%t --queues 4", ""),
    ] {
        let mut command = ringmq(words.split(' '));
        command.env("NAMESRV_ADDR", name_server.address());
        command.env("RINGMQ_ACCESS_KEY", "root").env("RINGMQ_SECRET_KEY", "secret-of-root");
        Process::spawn_with_input(command, input.as_bytes()).succeeds();
    }
    let [mut ann, mut shop, mut root] =
        ["ann", "shop", "root"].map(|it| signed_in(&broker, it, "g"));
    find(&mut ann.client, "g");
    eventually("the last topic is known", || shop.commit(&[(3, 30, "")]).is_ok());
    root.commit_each("top", &[(1, 10, "")]).remove(0).unwrap();

    assert_eq!(signed_in(&broker, "ann", "other").join(9, 5), Err(GroupAuthorizationFailed));
    assert_eq!(ann.commit_each("top", &[(0, 1, "")]), [Err(TopicAuthorizationFailed)]);
    assert_eq!(ann.beat(&ann.beat_request("top")), Err(TopicAuthorizationFailed));
    assert_eq!(ann.delete_group(), Err(GroupAuthorizationFailed));
    assert_eq!([ann.fetch(None).unwrap().len(), root.fetch(None).unwrap().len()], [0, 1]);
    assert_eq!(shop.fetch(None).unwrap(), ["3:30:"]);
    for (member, partitions) in [(&mut ann, 1), (&mut shop, 4)] {
        let request = member.beat_request("t").with_subscribed_topic_regex(Some(text("t.*")));
        assert_eq!(member.beat(&request), Ok(partitions));
        assert_eq!(list(&mut member.client), ["g:consumer:Stable"]);
    }
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id("g")]);
    let member = shop.client.call(1, &describe).groups.remove(0).members.remove(0);
    let names =
        [&member.subscribed_topic_names[0], &member.assignment.topic_partitions[0].topic_name];
    assert_eq!(names.map(|it| it.as_str()), ["t"; 2]);

    let transactor =
        |user, id| Transactor::try_new(signed_in(&broker, user, "g").client, id, SECOND, 600_000);
    assert_eq!(transactor("ann", "g").err(), Some(TransactionalIdAuthorizationFailed));
    let [mut hers, mut roots, tenants] = [("ann", "hers"), ("root", "id"), ("shop", "id")]
        .map(|(user, id)| transactor(user, id).unwrap());
    assert_ne!(roots.producer, tenants.producer);
    assert_eq!((hers.send("top", "a"), hers.add("t")), (Ok(0), Err(TopicAuthorizationFailed)));
    assert_eq!(hers.commit_offset("other", "t", 1), Err(GroupAuthorizationFailed));
    roots.client = hers.client;
    assert_eq!(
        [roots.send("top", "b").map(drop), roots.end(false)],
        [Err(TransactionalIdAuthorizationFailed); 2]
    );

    assert_eq!(shop.delete_group(), Err(NonEmptyGroup));
    eventually("the audit log has the refusal and the attempt", || {
        let log = std::fs::read_to_string(broker.store().join("audit.log")).unwrap_or_default();
        let has =
            |user: &str| log.lines().any(|it| it.contains("DeleteGroups") && it.contains(user));
        has("ann") && has("shop%g")
    });
}
