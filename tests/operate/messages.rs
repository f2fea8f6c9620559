//! `ringmq message`.

use std::time::Duration;

use crate::*;

fn bodies(site: &Site, options: &str) -> Value {
    column(&site.json(&format!("message find Orders {options}"))["messages"], "body")
}

#[test]
fn a_search_gives_all_that_match_or_says_that_there_are_more() {
    let site = Site::start(2, "");
    site.ok("topic create Orders --queues 2");
    // More than a broker gives for one key, and all in one millisecond.
    let many = Vec::from_iter((0..150).map(|n| Message::new(format!("k{n}")).with_key("common")));
    site.send(0, "Orders", 1, &many);
    let first = a_moment();
    let single = Message::new("single").with_key("common").with_key("rare");
    let sent = site.send(1, "Orders", 0, std::slice::from_ref(&single));
    let second = a_moment();
    site.fill(0, "Orders", 0, 2);

    assert_eq!(bodies(&site, "--key common --limit 151").as_array().unwrap().len(), 151);
    assert_eq!(site.json("message find Orders --key common --limit 151")["more"], Value::Null);
    let mut cut = site.ringmq("message find Orders --key common --limit 150");
    assert_eq!(cut.succeeds().lines().count(), 151);
    assert_says(&cut.stderr(), &["There are more", "newest 150"]);

    for options in [
        "--key rare".into(),
        format!("--id {}", single.id().unwrap()),
        format!("--id {}", sent.offset_ids[0]),
        format!("--from {first} --to {second}"),
    ] {
        assert_eq!(bodies(&site, &options), json!(["single"]), "{options}");
    }
    assert_eq!(bodies(&site, "--limit 3"), json!(["single", "m0", "m1"]));
    assert_eq!(bodies(&site, "--from -1h --limit 2"), json!(["k0", "k1"]));
    assert_eq!(bodies(&site, "--broker b0 --queue 1 --offset 148"), json!(["k148", "k149"]));
    assert_says(
        site.json("message find Orders")["more"].as_str().unwrap(),
        &["20 messages of 153"],
    );
    site.refuses("message find Orders --key absent", &["no such message"]);
}

#[test]
fn bodies_and_keys_stay_text() {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 1");
    let hostile = Message::new(HOSTILE).with_property("KEYS", HOSTILE).with_tag(HOSTILE);
    let sent = site.send(0, "Orders", 0, &[hostile, Message::new(*b"\xff\x00")]);
    let table = site.ok("message find Orders");
    assert_harmless(&table);
    assert_says(&table, &["hex:ff00"]);
    assert_eq!(table.lines().count(), 3);
    assert_eq!(bodies(&site, "--offset 0 --limit 1"), json!([HOSTILE]));
    assert!(!site.ok(&format!("message show {}", sent.offset_ids[0])).contains('\x1b'));
}

#[test]
fn a_timeline_says_where_a_message_stands_with_each_group() {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 1");
    let sent = site.send(0, "Orders", 0, &[Message::new("hello").with_tag("paid")]);
    for (group, offset) in [("a", 1), ("b", 0), ("c", 0), ("d", 1), ("e", 1)] {
        site.commit(0, group, "Orders", 0, offset);
    }
    site.pull("c", "Orders", 0, 1);
    site.give_up("d", &sent);
    let _member = site.join("e", "one", "Orders", "refunded");

    let timeline = site.json(&format!("message show {}", sent.offset_ids[0]));
    let states = json!(["consumed", "waiting", "in_flight", "dead_letter", "filtered"]);
    assert_eq!(column(&timeline["fates"], "state"), states);
    assert_eq!(column(&timeline["events"], "kind"), json!(["sent", "stored", "dead_letter"]));

    let later = Message::new("later").with_delay(Duration::from_secs(3600));
    let held = site.send(0, "Orders", 0, &[later]).offset_ids[0];
    assert_says(&site.ok(&format!("message show {held}")), &["held on b0", "later"]);
}
