//! Managing users and policies, and what a change does to open connections.

use ringmq_access::{Credentials, Secret};

use crate::*;

#[test]
fn a_user_gets_a_secret_once_and_rights_one_by_one_and_keeps_them_through_a_kill() {
    let mut site = Site::start("");
    let said = site.ok("user create ann");
    let secret = said.lines().find_map(|line| line.strip_prefix("secretKey: ")).unwrap();
    let ann = Credentials::new("ann", Secret::new(secret));
    let file = write_private(
        &site.folder.path().join("tools.yml"),
        format!("accessKey: ann\nsecretKey: {secret}\n"),
    );
    let to = site.name_server.address();
    let sending =
        || run(["send", "Orders", "hi", "-n", &to, "--credentials", file.to_str().unwrap()]);
    assert_says(
        &sending().fails(),
        &["no permission to Pub on \"Topic:Orders\"", "ringmq acl grant"],
    );
    assert_says(
        &run(["send", "Orders", "hi", "-n", &to]).fails(),
        &["not signed", "--credentials"],
    );

    site.ok("acl grant ann Topic:Ord* --actions pub");
    site.ok("acl grant ann Topic:Ordeal --actions all --deny");
    site.ok("acl grant ann Topic:Near --actions pub --from 127.0.0.0/8");
    site.ok("acl grant ann Topic:Far --actions pub --from 10.0.0.0/8");
    site.broker.kill();
    site.broker.boot();
    sending().succeeds();
    let mut wire = site.wire();
    for (topic, code) in
        [("Order", SUCCESS), ("Ordeal", NO_PERMISSION), ("Near", SUCCESS), ("Far", NO_PERMISSION)]
    {
        wire.expect(code, &signed_with(&ann, send(topic, 0, "m")));
    }
    assert_says(&site.ok("acl list ann"), &["deny", "Topic:Ord*", "10.0.0.0/8"]);
    site.ok("acl revoke ann Topic:Ord*");
    sending().fails();
    assert_eq!(column(&site.json_as(ROOT, "user list"), "name"), json!(["ann", "root"]));

    for (words, phrase) in [
        ("user create ann", "exists already"),
        ("user update anne --admin", "did you mean ann?"),
        ("user create eve --tenant none", "no tenant"),
        ("user create ringmq-cluster", "cluster secret"),
        ("user delete root --yes", "initAuthenticationUser"),
        ("user delete ann", "--yes"),
        ("acl grant ann Orders --actions pub", "Topic:NAME"),
        ("acl grant ann * --actions publish", "no action"),
        ("acl revoke ann Topic:Neer", "did you mean Topic:Near?"),
    ] {
        assert_says(&site.run_as(ROOT, words).fails(), &[phrase]);
    }
    site.broker.stop();
    run(["store", "check", site.broker.store().to_str().unwrap()]).succeeds();
}

#[test]
fn losing_a_key_or_a_right_ends_a_long_poll_and_gaining_one_does_not() {
    let site = Site::start("");
    site.ok("topic create t");
    for (number, change) in [
        "user delete USER --yes",
        "user update USER --new-secret --yes",
        "user update USER --enabled false --yes",
        "acl revoke USER Topic:*",
        "acl grant USER Topic:t --actions sub --deny",
    ]
    .into_iter()
    .enumerate()
    {
        let user = &format!("user{number}");
        site.add_user(user, &["Topic:* Group:g --actions sub"]);
        let (mut wire, mut bystander) = (site.wire(), site.wire());
        bystander.ok(&by(ROOT, about(GET_MAX_OFFSET, "t", 0)));
        wire.post(&by(user, long_poll("t", 0, number as u64)));
        wire.ok(&by(user, heartbeat(user, "g", "t")));
        site.ok(&format!("acl grant {user} Group:g Group:more --actions sub,get"));
        wire.ok(&by(user, about(GET_MAX_OFFSET, "t", 0)));

        site.ok(&change.replace("USER", user));
        bystander.ok(&by(ROOT, send("t", 0, "too late")));
        assert!(wire.next().is_none(), "{change}");
        site.wire().expect(NO_PERMISSION, &by(user, pull("t", 0, 0)));
    }
}

#[test]
fn an_admin_can_replace_its_own_first_secret() {
    let mut site = Site::start("");
    let said = site.ok("user update root --new-secret --yes");
    let secret = said.lines().find_map(|line| line.strip_prefix("secretKey: ")).unwrap();
    site.broker.restart();
    let (mut wire, request) = (site.wire(), Command::request(GET_VITALS));
    wire.expect(NO_PERMISSION, &by(ROOT, request.clone()));
    wire.ok(&signed_with(&Credentials::new(ROOT, Secret::new(secret)), request));
}

#[test]
fn authentication_alone_lets_any_user_do_all_but_manage_users() {
    let site = Site::start("authorizationEnabled=false\nauthenticationEnabled=true");
    site.add_user("ann", &[]);
    site.run_as("ann", "topic create Orders").succeeds();
    site.wire().expect(NO_PERMISSION, &send("Orders", 0, "m"));
    assert_says(&site.run_as("ann", "user update ann --admin").fails(), &["no admin"]);
}

#[test]
fn users_can_be_made_before_access_control_is_turned_on() {
    let mut site = Site::start("authorizationEnabled=false");
    site.add_user("ann", &["Topic:t --actions pub"]);
    site.wire().ok(&send("t", 0, "unsigned"));
    site.broker.set("authorizationEnabled=true").restart();
    site.wire().expect(NO_PERMISSION, &send("t", 0, "unsigned"));
    site.wire().ok(&by("ann", send("t", 0, "signed")));
}
