//! `ringmq group`.

use crate::*;

#[test]
fn a_group_shows_its_members_and_what_it_has_not_consumed() {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 2");
    site.fill(0, "Orders", 0, 10);
    site.fill(0, "Orders", 1, 5);
    let _member = site.join("billing", HOSTILE, "Orders", "paid");
    site.commit(0, "billing", "Orders", 0, 4);
    assert_eq!(site.pull("billing", "Orders", 4, 2), 2);
    a_moment();

    let shown = site.json("group show billing");
    assert_eq!(fields(&shown["group"], "members lag/messages lag/in_flight"), json!([1, 11, 2]));
    assert!(shown["group"]["lag"]["millis"].as_u64().unwrap() > 0);
    assert_eq!(
        fields(&shown, "members/0/client_id subscriptions/Orders"),
        json!([HOSTILE, "paid"])
    );
    assert_harmless(&site.ok("group show billing"));
    site.refuses("group delete billing -y", &["1 member online"]);
    site.ok("group update billing --paused");
    assert_says(&site.ok("group list"), &["paused"]);
}

#[test]
fn a_rewind_counts_first_and_can_be_undone_after_a_crash() {
    let mut site = Site::start(2, "");
    site.ok("topic create Orders --queues 1");
    (0..2).for_each(|broker| _ = site.fill(broker, "Orders", 0, 3));
    let between = a_moment();
    for (broker, offset) in [(0, 8), (1, 1)] {
        site.fill(broker, "Orders", 0, 5);
        site.commit(broker, "billing", "Orders", 0, offset);
    }
    let offsets = |site: &Site| [0, 1].map(|n| site.offset(n, "billing", "Orders", 0).unwrap());

    site.refuses("group rewind billing --undo -y", &["no rewind to undo"]);
    site.refuses("group rewind billing 2999-01-01 -y", &["future"]);
    site.refuses("group rewind billing yesterday -y", &["not a time", "-15m"]);
    let plan = site.json(&format!("group rewind billing {between} --dry-run"));
    assert_eq!(fields(&plan["counts"], "replayed skipped"), json!([5, 2]));
    site.refuses(&format!("group rewind billing {between}"), &["--yes"]);
    assert_eq!(offsets(&site), [8, 1]);

    site.ok(&format!("group rewind billing {between} -y"));
    assert_eq!(offsets(&site), [3, 3]);
    site.crash(0);
    site.ok("group rewind billing --undo -y");
    assert_eq!(offsets(&site), [8, 1]);
    site.ok("group rewind billing -15m -y");
    assert_eq!(offsets(&site), [0, 0]);
    site.ok("group rewind billing latest -y");
    assert_eq!(offsets(&site), [8, 8]);
    assert_eq!(column(&site.json("group list")["rows"], "name"), json!(["billing"]));
}

#[test]
fn a_deleted_group_leaves_nothing_to_the_next_of_its_name() {
    let mut site = Site::start(1, "");
    site.ok("topic create Orders --queues 1");
    let sent = site.fill(0, "Orders", 0, 9);
    site.commit(0, "audit", "Orders", 0, 2);
    site.commit(0, "billing", "Orders", 0, 4);
    // The offsets are then stored.
    site.brokers[0].restart();
    site.give_up("billing", &sent);
    let said = site.ok("group delete billing --dry-run");
    assert_says(&said, &["5 unread messages", "1 waiting dead letter"]);
    site.ok("group delete billing -y");
    assert!(site.name_server.brokers_of("%DLQ%billing").is_empty());

    for _ in 0..2 {
        site.crash(0);
        site.ok("group create billing");
        assert_eq!(site.json("group show billing")["queues"], json!([]));
        assert_eq!(site.json("group show audit")["queues"][0]["offset"], 2);
    }
    site.brokers[0].stop();
    run(["store".as_ref(), "check".as_ref(), site.brokers[0].store().as_os_str()]).succeeds();
}

#[test]
fn without_clean_offset_a_deleted_group_keeps_its_place() {
    let mut site = Site::start(1, "");
    site.ok("topic create Orders --queues 1");
    site.fill(0, "Orders", 0, 9);
    site.commit(0, "billing", "Orders", 0, 4);
    let delete = Command::request(DELETE_SUBSCRIPTIONGROUP).with("groupName", "billing");
    block_on(site.brokers[0].client().call(delete)).unwrap();
    site.brokers[0].restart();
    assert!(!block_on(site.brokers[0].client().groups()).unwrap().contains_key("billing"));
    site.brokers[0].create_group("billing");
    assert_eq!(site.offset(0, "billing", "Orders", 0), Some(4));
}
