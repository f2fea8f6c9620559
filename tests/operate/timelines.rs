//! Messages that are held back, retried or skipped, in timelines and in plans to delete.

use ringmq_remoting::code::request;

use crate::asks::{self, WithProperty, half, keyed, recall, send_back, timer, token};
use crate::wire::{Wire, about, send};
use crate::*;

const HOUR: i64 = 3_600_000;

fn with_orders(settings: &str) -> (Site, Wire) {
    let site = Site::start(1, settings);
    site.ok("topic create Orders --queues 1");
    let wire = Wire::to(&site.brokers[0].address());
    (site, wire)
}

#[track_caller]
fn timeline(site: &Site, id: &str) -> Value {
    site.api(200, &format!("GET /topics/Orders/messages/{id}"), "")
}

/// With each group, in the order of their names.
#[track_caller]
fn states(site: &Site, id: &str) -> Value {
    column(&timeline(site, id)["fates"], "state")
}

#[test]
fn a_plan_to_delete_counts_what_is_still_to_be_delivered() {
    let (mut site, mut wire) = with_orders("");
    site.ok("topic create Other --queues 1");
    let later = now() + HOUR;
    let timers =
        asks::all_ok(&mut wire, (0..20).map(|n| timer("Orders", 0, &format!("t{n}"), later)));
    wire.ok(&timer("Other", 0, "other", later));
    // These are then in an index file, and their recall is not.
    site.brokers[0].restart();
    let mut wire = Wire::to(&site.brokers[0].address());
    asks::all_ok(&mut wire, (20..26).map(|n| timer("Orders", 0, &format!("t{n}"), later)));
    asks::all_ok(&mut wire, [(); 2].map(|()| recall("Orders", &timers[0])));
    wire.ok(&half("Orders", 0, "open"));
    let decided = token(&wire.ok(&half("Orders", 0, "decided")));
    wire.ok(&asks::end(decided, "decided", asks::ROLLBACK));
    wire.ok(&keyed("Orders", 0, "soon").and("TIMER_DELAY_MS", 1));
    let queued = eventually_some("it is due", || site.brokers[0].read(&queue("Orders", 0)).pop());
    eventually("it registers", || !site.name_server.brokers_of("Orders").is_empty());

    let plan = site.json("topic delete Orders --dry-run");
    assert_eq!(fields(&plan["counts"], "deleted timers transactions"), json!([27, 25, 1]));
    assert_says(
        &plan["steps"].to_string(),
        &["27 messages", "25 pending timers, 1 open transaction"],
    );

    wire.ok(&send_back("billing", queued.offset_id.physical_offset, 18));
    let plan = site.json("group delete billing --dry-run");
    assert_eq!(plan["counts"]["deleted"], 1);
    assert_says(&plan["cautions"].to_string(), &["1 message waiting for a retry"]);

    for (id, text) in
        [("t1", "held on b0 for 2"), ("t25", "held on b0 for 2"), ("open", "for its commit")]
    {
        let timeline = timeline(&site, id);
        assert_eq!(fields(&timeline, "message/body message/is_held fates"), json!([id, true, []]));
        assert_says(&timeline["events"].to_string(), &[text]);
    }
    site.api(404, "GET /topics/Orders/messages/t0", "");
    let recalled = timeline(&site, timers[0].get("msgId").unwrap());
    assert_says(&recalled["events"].to_string(), &["since recalled"]);
}

#[test]
fn a_plan_to_drop_queues_counts_the_timers_for_them() {
    let (site, mut wire) = with_orders("");
    site.ok("topic update Orders --queues 2");
    asks::all_ok(&mut wire, [0, 1, 1].map(|queue| timer("Orders", queue, "t", now() + HOUR)));
    let plan = site.json("topic update Orders --queues 1 --dry-run");
    assert_eq!(fields(&plan, "counts/stranded asks_first"), json!([2, true]));
}

#[test]
fn a_drain_does_not_wait_for_timers_that_will_never_be_delivered() {
    let (site, mut wire) = with_orders("");
    site.ok("topic create Other --queues 1");
    let sent = ["Orders", "Orders", "Other"].map(|it| wire.ok(&timer(it, 0, "t", now() + HOUR)));
    let timers = || site.api(200, "GET /brokers/b0/drain", "")["timers"].clone();
    assert_eq!(timers(), 3);
    wire.ok(&recall("Orders", &sent[0]));
    site.ok("topic delete Other -y");
    assert_eq!(timers(), 1);
}

#[test]
fn a_message_whose_retry_is_pending_is_not_consumed() {
    let (site, mut wire) = with_orders("messageDelayLevel=1ms 1h");
    let sent = [keyed("Orders", 0, "key"), send("Orders", 0, "keyless")].map(|it| wire.ok(&it));
    wire.ok(&keyed("Orders", 0, "done"));
    for (group, level) in [("a", 2), ("b", 1), ("c", -1)] {
        sent.iter().for_each(|it| _ = wire.ok(&send_back(group, token(it), level)));
        site.commit(0, group, "Orders", 0, 3);
    }
    eventually("b's are due", || site.brokers[0].read(&queue("%RETRY%b", 0)).len() == 2);
    for id in ["key", sent[1].get("msgId").unwrap()] {
        assert_eq!(states(&site, id), json!(["retrying", "waiting", "dead_letter"]), "{id}");
    }
    assert_says(&site.ok("message show key --topic Orders"), &["retry 1 is due at"]);
    assert_eq!(states(&site, "done"), json!(["consumed", "consumed", "consumed"]));
}

#[test]
fn a_message_that_a_group_skipped_is_not_consumed() {
    let (mut site, mut wire) = with_orders("");
    let keys = ["m0", "m1", "m2"];
    asks::all_ok(&mut wire, keys.map(|key| keyed("Orders", 0, key)));
    let each = |site: &Site| Value::from_iter(keys.map(|key| states(site, key)[0].clone()));
    site.commit(0, "g", "Orders", 0, 1);
    site.ok("group rewind g latest -y");
    site.crash(0);
    assert_eq!(each(&site), json!(["consumed", "skipped", "skipped"]));

    site.ok("group rewind g earliest -y");
    assert_eq!(site.pull("g", "Orders", 0, 2), 2);
    site.commit(0, "g", "Orders", 0, 2);
    assert_eq!(each(&site), json!(["consumed", "consumed", "waiting"]));
    site.ok("group rewind g earliest -y");
    site.ok("group rewind g latest -y");
    assert_eq!(each(&site), json!(["consumed", "consumed", "skipped"]));
}

#[test]
fn a_group_that_starts_at_the_end_has_skipped_what_lies_before() {
    let (site, mut wire) = with_orders("");
    let keys = ["m0", "m1", "m2"];
    asks::all_ok(&mut wire, keys.map(|key| keyed("Orders", 0, key)));
    let each = || keys.map(|key| states(&site, key)[0].clone());
    (1..3).for_each(|offset| assert_eq!(site.pull("g", "Orders", offset, 1), 1));
    site.commit(0, "g", "Orders", 0, 3);
    assert_eq!(each(), ["skipped", "consumed", "consumed"]);

    // The consumer seeks to the beginning.
    site.pull("g", "Orders", 0, 1);
    site.commit(0, "g", "Orders", 0, 1);
    eventually("that is stored", || each()[0] == "consumed");
}

#[test]
fn a_group_that_pops_is_followed_message_by_message() {
    let (site, mut wire) = with_orders("initPopOffsetByCheckMsgInMem=false");
    asks::all_ok(&mut wire, ["m0", "m1"].map(|key| keyed("Orders", 0, key)));
    let pop = about(request::POP_MESSAGE, "Orders", -1).with("maxMsgNums", 32).with("initMode", 1);
    let pop = pop.with("invisibleTime", HOUR).with("pollTime", 0).with("bornTime", now());
    wire.ok(&pop);
    let last = wire.ok(&keyed("Orders", 0, "m2"));
    let time: i64 = wire.ok(&pop).required("popTime").unwrap();
    let ack = about(request::ACK_MESSAGE, "Orders", 0).with("offset", 2);
    wire.ok(&ack.with("extraInfo", format!("2 {time} 1 0 0 b0 0 2")));
    let each = ["m0", "m1", "m2"].map(|key| states(&site, key)[0].clone());
    assert_eq!(each, ["skipped", "in_flight", "consumed"]);

    wire.ok(&send_back("g", token(&last), -1));
    site.ok("dlq resend g");
    assert_eq!(states(&site, "m2"), json!(["waiting"]));
    assert_says(&site.ok("topic delete Orders --dry-run"), &["4 messages", "1 resent dead letter"]);
}

#[test]
fn a_filter_counts_after_its_group_has_gone_offline() {
    let (mut site, mut wire) = with_orders("enablePropertyFilter=true");
    for (key, tag) in [("m0", "paid"), ("m1", "refunded")] {
        wire.ok(&keyed("Orders", 0, key).and("TAGS", tag));
    }
    let too_long_to_keep = "some-tag || ".repeat(100) + "paid";
    for (group, kind, filter) in
        [("a", "TAG", "paid"), ("b", "SQL92", "TAGS = 'refunded'"), ("c", "TAG", &too_long_to_keep)]
    {
        site.commit(0, group, "Orders", 0, 2);
        let subscription =
            json!({ "topic": "Orders", "expressionType": kind, "subString": filter });
        let consumers = json!([{ "groupName": group, "subscriptionDataSet": [subscription] }]);
        let heartbeat = json!({ "clientID": "c", "consumerDataSet": consumers });
        wire.ok(&Command::request(HEART_BEAT).with_body(heartbeat.to_string()));
    }
    let each = |site: &Site| ["m0", "m1"].map(|key| states(site, key));
    let expected =
        [json!(["consumed", "filtered", "unknown"]), json!(["filtered", "consumed", "unknown"])];
    assert_eq!(each(&site), expected);
    drop(wire);
    eventually("they leave", || {
        ["a", "b", "c"]
            .iter()
            .all(|group| site.json(&format!("group show {group}"))["group"]["members"] == 0)
    });
    site.brokers[0].restart();
    eventually("it registers", || !site.name_server.brokers_of("Orders").is_empty());
    assert_eq!(each(&site), expected);
}
