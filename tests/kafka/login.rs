//! Signing in, and what users and tenants may send and read.

use std::os::unix::fs::PermissionsExt;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use ringmq_harness::{NameServer, Process, eventually, ringmq, scratch};

use crate::client::{Client, KafkaBroker, text};
use crate::records::*;

fn begin(broker: &KafkaBroker, version: i16, mechanism: &str) -> Outcome<Client> {
    let mut client = broker.connect();
    let response =
        client.call(version, &SaslHandshakeRequest::default().with_mechanism(text(mechanism)));
    outcome(response.error_code, client)
}

fn exchange(client: &mut Client, token: &str) -> Outcome<String> {
    let response = client
        .call(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into()));
    outcome(response.error_code, String::from_utf8_lossy(&response.auth_bytes).into())
}

fn plain(broker: &KafkaBroker, token: &str) -> Outcome<Client> {
    let mut client = begin(broker, 1, "PLAIN")?;
    let outcome = exchange(&mut client, token);
    assert!(outcome.is_ok() || client.receive_frame().is_none(), "a failure closes the connection");
    outcome.map(|_| client)
}

/// As RFC 5802 has it.
fn scram(broker: &KafkaBroker, user: &str, password: &str) -> Outcome<Client> {
    let (mut client, first) = (begin(broker, 1, "SCRAM-SHA-512")?, format!("n={user},r=mine"));
    let challenge = exchange(&mut client, &format!("n,,{first}"))?;
    let [nonce, salt, rounds] = Vec::from_iter(challenge.split(',').map(|it| &it[2..]))[..] else {
        panic!("{challenge}")
    };
    let (salt, mut salted) = (BASE64.decode(salt).unwrap(), [0; 64]);
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA512,
        rounds.parse().unwrap(),
        &salt,
        password.as_bytes(),
        &mut salted,
    );
    let mac = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, key), text.as_bytes())
    };
    let (key, signed) =
        (mac(&salted, "Client Key"), format!("{first},{challenge},c=biws,r={nonce}"));
    let signature = mac(digest::digest(&digest::SHA512, key.as_ref()).as_ref(), &signed);
    let proof = Vec::from_iter(key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
    let last = exchange(&mut client, &format!("c=biws,r={nonce},p={}", BASE64.encode(proof)))?;
    assert_eq!(
        last,
        format!("v={}", BASE64.encode(mac(mac(&salted, "Server Key").as_ref(), &signed)))
    );
    Ok(client)
}

#[test]
fn a_user_signs_in_and_is_held_to_its_rights_its_tenant_and_its_quotas() {
    let folder = scratch();
    let secret = folder.path().join("secret");
    std::fs::write(&secret, "secret-of-the-whole-cluster").unwrap();
    std::fs::set_permissions(&secret, PermissionsExt::from_mode(0o600)).unwrap();
    let (secret, audit) =
        (format!("clusterSecretFile={}", secret.display()), folder.path().join("audit.log"));
    let name_server = NameServer::start(&format!("{secret}\nauditLogFile={}", audit.display()));
    let root = r#"initAuthenticationUser={"username":"root","password":"secret-of-root"}"#;
    let broker = KafkaBroker::start(&format!(
        "authorizationEnabled=true\n{root}\n{secret}\n{}",
        name_server.setting()
    ));
    eventually("it registers", || !name_server.members("broker-a").is_empty());
    let operate = |words: &str, input: &str| {
        let mut command = ringmq(words.split(' '));
        command.env("NAMESRV_ADDR", name_server.address());
        command.env("RINGMQ_ACCESS_KEY", "root").env("RINGMQ_SECRET_KEY", "secret-of-root");
        Process::spawn_with_input(command, input.as_bytes()).succeeds();
    };
    operate("tenant create shop", "");
    operate("user create ann --secret-file -", "secret-of-ann");
    operate("user create shop --tenant shop --admin --secret-file -", "secret-of-shop");
    operate("acl grant ann Topic:t --actions sub", "");

    assert_eq!(begin(&broker, 1, "GSSAPI").err(), Some(UnsupportedSaslMechanism));
    assert_eq!(exchange(&mut broker.connect(), "\0ann\0secret-of-ann"), Err(IllegalSaslState));
    for token in ["\0ann\0guess", "\0nobody\0guess", "root\0ann\0secret-of-ann", "\0\0", "ann"] {
        assert_eq!(plain(&broker, token).err(), Some(SaslAuthenticationFailed), "{token}");
    }
    for user in ["ann", "nobody"] {
        assert_eq!(scram(&broker, user, "guess").err(), Some(SaslAuthenticationFailed));
    }
    let mut unfinished = begin(&broker, 1, "SCRAM-SHA-256").unwrap();
    exchange(&mut unfinished, "n,,n=root,r=mine").unwrap();
    unfinished.send(FETCH, &fetch("t", [(0, 0)]));
    assert!(unfinished.receive_frame().is_none());

    // After the oldest handshake, a token is a frame of its own.
    let mut root = begin(&broker, 0, "PLAIN").unwrap();
    root.send_frame(b"\0root\0secret-of-root");
    assert_eq!(root.receive_frame().unwrap().len(), 0);
    let mut ann = scram(&broker, "ann", "secret-of-ann").unwrap();
    let mut shop = plain(&broker, "shop\0shop\0secret-of-shop").unwrap();
    for (client, word) in [(&mut root, "public"), (&mut shop, "private")] {
        client.create("t", 1);
        client.produce("t", &batch(word)).unwrap();
    }
    assert_eq!(
        [ann.read("t", 0), shop.read("t", 0), root.read("shop%t", 0)],
        ["public", "private", "private"]
    );
    assert_eq!(ann.produce("t", &batch("x")), Err(TopicAuthorizationFailed));
    assert_eq!(ann.delete_before("t", 1), Err(TopicAuthorizationFailed));
    for topic in ["shop%t", "missing"] {
        assert_eq!(ann.fetch(&fetch(topic, [(0, 0)])).error_code, TopicAuthorizationFailed.code());
        assert_eq!(ann.offset_at(topic, LATEST), Err(TopicAuthorizationFailed));
    }
    let mut by_id = fetch("", [(0, 0)]);
    by_id.topics[0].topic_id = root.describe("t").topic_id;
    assert_eq!(
        shop.call(17, &by_id).responses[0].partitions[0].error_code,
        TopicAuthorizationFailed.code()
    );

    ann.send(FETCH, &fetch("t", [(0, 1)]).with_max_wait_ms(FOR_EVER));
    operate("acl revoke ann Topic:t --yes", "");
    assert!(ann.receive_frame().is_none(), "a fetch does not outlast its right");
    eventually("the audit log has the refusals", || {
        let log = std::fs::read_to_string(broker.store().join("audit.log")).unwrap_or_default();
        assert!(!log.contains("guess"));
        let has = |request| log.lines().any(|it| it.contains(request) && it.contains("ann"));
        ["SaslAuthenticate", "Produce", "Fetch", "DeleteRecords"].into_iter().all(has)
    });

    // A second's worth is free, and each of these is ten.
    operate("quota set tenant shop bytes_in=1000 bytes_out=1000", "");
    let large = produce("t", &[(0, &batch(&"x".repeat(10_000)))]);
    let response = shop.call(PRODUCE, &large);
    assert!(stored(&response) == [Ok(1)] && response.throttle_time_ms > 0);
    assert!(root.call(FETCH, &fetch("shop%t", [(0, 1)])).throttle_time_ms > 0);
    operate("quota set topic t connections=1", "");
    let [mut first, mut second] =
        [(); 2].map(|()| plain(&broker, "\0root\0secret-of-root").unwrap());
    assert_eq!(first.call(FETCH, &fetch("t", [(0, 0)])).throttle_time_ms, 0);
    assert_eq!(second.fetch(&fetch("t", [(0, 0)])).error_code, ReplicaNotAvailable.code());
}
