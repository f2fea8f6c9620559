//! `plain_acl.yml`.

use crate::*;

const ACCOUNTS: &str = "
# As RocketMQ's documents have it.
globalWhiteRemoteAddresses:
  - 10.10.103.*
accounts:
  - accessKey: limited
    secretKey: secret-of-limited
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: SUB
    topicPerms:
      - both=PUB|SUB
      - read=SUB
      - write=PUB
    groupPerms:
      - closed=DENY
  - accessKey: numeric
    secretKey: 012345678
    defaultTopicPerm: PUB
    topicPerms:
      - both=DENY
  - accessKey: manager
    secretKey: secret-of-manager
    admin: true
  - accessKey: listed
    secretKey: secret-of-listed
    admin: true
    topicPerms:
      - both=PUB
";

fn broker_with(file: &std::path::Path) -> Broker {
    Broker::new(&format!("aclEnable=true\naclFile={}", file.display()))
}

fn may(broker: &Broker, request: Command) -> bool {
    Wire::to(&broker.address()).call(&request).head.code != NO_PERMISSION
}

#[test]
fn accounts_mean_what_they_do_in_rocketmq() {
    let home = scratch();
    write_private(&home.path().join("conf/plain_acl.yml"), ACCOUNTS);
    let more = "accounts:\n- accessKey: nearby\n  secretKey: secret-of-nearby\n  whiteRemoteAddress: 127.0.0.{1,2}";
    write_private(&home.path().join("conf/acl/team/more.yaml"), more);
    write_private(
        &home.path().join("conf/acl/tools.yml"),
        "accessKey: manager\nsecretKey: secret-of-manager",
    );
    let mut broker = Broker::new("aclEnable=true");
    broker.launch_with(|mut command| {
        command.env("ROCKETMQ_HOME", home.path());
        Process::spawn(command)
    });
    broker.wait_for("boot success");
    broker.wait_for("whoever names the key nearby may do anything");

    let rights =
        |topic| [send(topic, 0, "m"), pull(topic, 0, 0)].map(|it| may(&broker, by("limited", it)));
    assert_eq!(
        ["both", "read", "write", "other"].map(rights),
        [[true, true], [false, true], [true, false], [false, false]]
    );
    assert!(!may(&broker, by("limited", pull_as("closed", "both", 0))));
    assert!(may(&broker, by("limited", send("RMQ_SYS_TRACE_TOPIC", 0, "m"))));
    let numeric =
        ringmq_access::Credentials::new("numeric", ringmq_access::Secret::new("012345678"));
    assert_eq!(
        ["other", "both"].map(|it| may(&broker, signed_with(&numeric, send(it, 0, "m")))),
        [true, false]
    );
    let creating = || asks::set_topic("new", 1, "");
    assert_eq!(
        ["limited", "manager", "listed"].map(|it| may(&broker, by(it, creating()))),
        [false, true, true]
    );
    assert_eq!(
        ["manager", "listed"].map(|it| may(&broker, by(it, send("new", 0, "m")))),
        [true, false]
    );
    assert!(may(&broker, creating().with("AccessKey", "nearby")));
    assert!(!may(&broker, creating().with("AccessKey", "nearby").with("Relayed", true)));
    assert!(!may(&broker, creating().with("AccessKey", "manager")));
    let deleting = Command::request(AUTH_DELETE_USER).with("username", "limited");
    Wire::to(&broker.address()).refused(
        response::INVALID_PARAMETER,
        "edit that file",
        &by("manager", deleting),
    );
}

#[test]
fn a_change_is_taken_on_and_a_broken_or_missing_file_changes_nothing() {
    let folder = scratch();
    let file = write_private(&folder.path().join("acl.yml"), ACCOUNTS);
    let mut broker = broker_with(&file);
    broker.boot();
    let mut open = Wire::to(&broker.address());
    open.ok(&by("limited", send("write", 0, "m")));
    for (text, complaint) in [
        (Some("accounts:\n  - accessKey: a\n   secretKey: [hunter2"), "YAML is broken at line"),
        (Some(""), "no accounts"),
        (None, "cannot read it"),
    ] {
        text.map_or_else(
            || std::fs::remove_file(&file).unwrap(),
            |text| _ = write_private(&file, text),
        );
        broker.wait_for(complaint);
        open.ok(&by("limited", send("write", 0, "m")));
        assert!(!may(&broker, send("write", 0, "m")));
    }
    assert!(!broker.log().contains("hunter2"));
    write_private(&file, ACCOUNTS.replace("write=PUB", "fresh=PUB"));
    assert!(open.next().is_none());
    eventually("the new rules hold", || may(&broker, by("limited", send("fresh", 0, "m"))));
    assert!(!may(&broker, by("limited", send("write", 0, "m"))));
    write_private(&file, ACCOUNTS.replace("10.10.103.*", "127.*.*.*"));
    eventually("the address is trusted", || may(&broker, send("write", 0, "m")));
}

#[test]
fn a_broken_or_missing_file_stops_the_start() {
    let folder = scratch();
    let file = folder.path().join("acl.yml");
    assert_says(&broker_with(&file).launch().fails(), &["acl.yml", "cannot read it"]);
    for (from, to, complaint) in [
        ("accounts:", "accounts", "YAML is broken"),
        ("topicPerms", "topicPerm", "did you mean topicPerms?"),
        ("secretKey: 012345678", "secretKey: short", "account number 2: a secret has 7"),
        ("secretKey: 012345678", "secretKey:", "give it an accessKey and a secretKey"),
        ("read=SUB", "read", "NAME=PUB"),
        ("10.10.103.*", "ten", "no address"),
        ("admin: false", "admin: ture", "true or false"),
    ] {
        write_private(&file, ACCOUNTS.replace(from, to));
        let said = broker_with(&file).launch().fails();
        assert_says(&said, &["acl.yml", complaint]);
        assert!(!said.contains("secret-of"), "{said}");
    }
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let windows = ACCOUNTS.replace('\n', "\r\n");
    let wide = format!("\u{FEFF}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let local_comment = [b"# \xD5\xCB\xBA\xC5\n", ACCOUNTS.as_bytes()].concat();
    let rewritten = format!("---\n{ACCOUNTS}dataVersion:\n- counter: 3\n  timestamp: 1\n").into();
    for bytes in [format!("\u{FEFF}{windows}").into_bytes(), wide, local_comment, rewritten] {
        let folder = scratch();
        let mut broker = broker_with(&write_private(&folder.path().join("acl.yml"), bytes));
        broker.boot();
        assert_eq!(
            ["both", "read"].map(|it| may(&broker, by("limited", send(it, 0, "m")))),
            [true, false]
        );
    }
}
