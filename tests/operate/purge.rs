//! Purging a topic, and a group's dead letters.

use ringmq_remoting::code::response::INVALID_PARAMETER;

use crate::previews::{preview, refused};
use crate::wire::{Wire, about, bodies};
use crate::*;

#[test]
fn a_purge_empties_every_queue_and_leaves_no_lag() {
    let mut site = Site::start(2, &cores(2));
    site.ok("topic create Orders --queues 3");
    for (broker, queue_id, count) in [(0, 0, 5), (0, 2, 2), (1, 1, 3)] {
        site.fill(broker, "Orders", queue_id, count);
    }
    site.commit(0, "billing", "Orders", 0, 1);
    site.send(1, "Orders", 0, &[Message::new("later").with_property("TIMER_DELAY_SEC", "3600")]);
    site.ok("topic update Orders --queues 2 --yes");
    let held = |site: &Site| fields(&site.json("topic show Orders"), "topic/messages topic/lag");

    assert_says(
        &site.ok("topic purge Orders --dry-run"),
        &["7 messages of Orders on b0", "3 messages of Orders on b1", "4 unread", "still arrive"],
    );
    assert_says(&site.ringmq("topic purge Orders").fails(), &["--yes"]);
    site.refuses("topic purge Ordres --yes", &["did you mean Orders?"]);
    assert_eq!(held(&site), json!([10, 4]));

    assert_eq!(site.json("topic purge Orders --yes")["counts"]["deleted"], 10);
    assert_eq!(held(&site), json!([0, 0]));
    assert_eq!(site.json("topic show Orders")["local_bytes"], 0);
    assert_eq!(site.pull("billing", "Orders", 1, 32), 0);
    assert_says(&site.ok("topic purge Orders"), &["nothing to change"]);
    assert_eq!(site.fill(0, "Orders", 0, 1).queue_offset, 5);
    assert_eq!(held(&site), json!([1, 1]));
    site.crash(0);
    assert_eq!(held(&site)[0], 1);
}

#[test]
fn the_leases_of_purged_messages_are_no_lag() {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 1");
    site.fill(0, "Orders", 0, 5);
    let pop = about(POP_MESSAGE, "Orders", -1).with("maxMsgNums", 3).with("initMode", 0);
    let pop = pop.with("invisibleTime", 3_600_000).with("pollTime", 0).with("bornTime", now());
    let mut wire = Wire::to(&site.brokers[0].address());
    wire.ok(&pop);
    let lag = || fields(&site.json("group show g"), "group/lag/messages group/lag/in_flight");
    assert_eq!(lag(), json!([5, 3]));
    site.ok("topic purge Orders --yes");
    assert_eq!(lag(), json!([0, 0]));
    site.send(0, "Orders", 0, &[Message::new("new")]);
    assert_eq!(bodies(&wire.ok(&pop)), [b"new"]);
    assert_eq!(lag(), json!([1, 1]));
}

#[test]
fn a_confirmed_purge_leaves_what_came_since() {
    let (site, purge) = (Site::start(1, ""), "POST /topics/Orders/purge");
    site.ok("topic create Orders --queues 2");
    site.fill(0, "Orders", 0, 3);
    refused(&site, 409, purge, "", "confirm=true");
    let (shown, confirm) = preview(&site, purge, "");
    (0..2).for_each(|queue_id| _ = site.fill(0, "Orders", queue_id, 2));
    assert_eq!(site.api(200, &confirm, "")["steps"], shown["steps"]);
    assert_eq!(column(&site.json("topic show Orders")["queues"], "min_offset"), json!([3, 0]));

    let (_, confirm) = preview(&site, purge, "");
    site.ok("topic delete Orders --yes");
    site.ok("topic create Orders --queues 2");
    site.fill(0, "Orders", 0, 1);
    refused(&site, 409, &confirm, "", "has changed");
    let mut wire = Wire::to(&site.brokers[0].address());
    for (ends, words) in [(r#"{"0": 1, "1": 1}"#, "ends at 0"), (r#"{"0": 1, "2": 0}"#, "2 queues")]
    {
        let request = Command::request(PURGE_TOPIC).with("topic", "Orders").with_body(ends);
        wire.refused(INVALID_PARAMETER, words, &request);
    }
    assert_eq!(site.json("topic show Orders")["topic"]["messages"], 1);
}

#[test]
fn purged_dead_letters_are_neither_counted_nor_resent() {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 1");
    site.ok("group create billing");
    assert_says(&site.ok("dlq purge billing"), &["nothing to change"]);
    site.refuses("dlq purge biling --yes", &["did you mean billing?"]);
    let give_up = || site.give_up("billing", &site.fill(0, "Orders", 0, 1));
    let counts = || fields(&site.api(200, "GET /dead-letters/billing", ""), "waiting resent");
    give_up();
    site.ok("dlq resend billing");
    (0..2).for_each(|_| give_up());
    assert_says(&site.ok("dlq purge billing --dry-run"), &["3 dead letters of billing on b0"]);
    assert_eq!(counts(), json!([2, 1]));

    site.ok("dlq purge %DLQ%billing --yes");
    assert_eq!(counts(), json!([0, 0]));
    assert_eq!(site.json("group show billing")["group"]["dead_letters"], 0);
    assert_eq!(site.json("dlq resend billing")["resent"], 0);
    assert_eq!(site.brokers[0].read(&queue("%RETRY%billing", 0)).len(), 1);

    give_up();
    let (_, confirm) = preview(&site, "POST /dead-letters/billing/purge", "");
    give_up();
    assert_eq!(site.api(200, &confirm, "")["counts"]["deleted"], 1);
    assert_eq!(counts(), json!([1, 0]));
    assert_eq!(site.json("group show billing")["group"]["dead_letters"], 1);
}
