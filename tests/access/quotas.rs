//! Quotas. A busy machine can only slow a client, so these check that none gets more than its
//! quota. That it gets no less is for `bench-client/tenants`.

use std::time::Instant;

use response::FLOW_CONTROL;

use crate::asks::WithProperty;
use crate::*;

/// Without access control, which quotas do not need. `shop%a` has queues on both threads.
fn start(quota: &str) -> Site {
    let site = Site::start("authorizationEnabled=false");
    site.ok("tenant create shop");
    site.ok("topic create shop%a --queues 2");
    site.ok(&format!("quota set {quota}"));
    site
}

/// A tenth of a second's worth passes at once, and the last request of each client may overdraw.
#[track_caller]
fn assert_within(passed: usize, per_second: usize, overdraft: usize, since: Instant) {
    let allowed = per_second as f64 * (since.elapsed().as_secs_f64() + 0.1) + overdraft as f64;
    assert!(passed as f64 <= allowed, "{passed} have passed, and {allowed} may");
}

fn on_four_connections(site: &Site, each: impl Fn(Wire, i32) -> usize + Sync) -> usize {
    std::thread::scope(|scope| {
        let (wires, each) = ([(); 4].map(|()| site.wire()), &each);
        let clients = Vec::from_iter(
            (0..).zip(wires).map(|(n, wire)| scope.spawn(move || each(wire, n % 2))),
        );
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    })
}

#[test]
fn senders_that_wait_for_answers_are_slowed_together_and_never_refused() {
    for (quota, per_second) in
        [("tenant shop messages_in=1000", 1000), ("topic shop%a bytes_in=100000", 1000)]
    {
        let (site, since) = (start(quota), Instant::now());
        let sent = on_four_connections(&site, |mut wire, queue| {
            (0..100).for_each(|_| _ = wire.ok(&send_batch("shop%a", queue, 4, &[0; 78])));
            400
        });
        assert_within(sent, per_second, 4, since);
    }
}

#[test]
fn a_flood_is_refused_by_name_and_no_refused_message_is_stored() {
    let (site, since) = (start("tenant shop messages_in=500"), Instant::now());
    let stored = on_four_connections(&site, |mut wire, queue| {
        let answers = wire.pipeline((0..3000).map(|_| send("shop%a", queue, "m")));
        let (stored, refused): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|it| it.head.code == SUCCESS);
        assert!(!refused.is_empty() && refused.iter().all(|it| it.head.code == FLOW_CONTROL));
        assert_says(
            refused[0].remark.as_ref().unwrap(),
            &["the tenant shop", "messages_in of 500 a second"],
        );
        stored.len()
    });
    assert_within(stored, 500, 1, since);
    let mut wire = site.wire();
    assert_eq!(wire.max_offset("shop%a", 0) + wire.max_offset("shop%a", 1), stored as u64);
    let metrics = http(&site.http_port.address(), "GET /metrics", b"").1;
    let value = |name: &str| {
        metrics.lines().find(|it| it.starts_with(name)).unwrap().rsplit(' ').next().unwrap()
    };
    assert_eq!(
        [value("ringmq_quota_limit"), value("ringmq_quota_refused_total")],
        ["500", &(12_000 - stored).to_string()]
    );
    assert_says(&site.ok("quota list"), &["messages_in", "500/s"]);

    asks::all_ok(&mut wire, (0..5000).map(|_| send("elsewhere", 0, "m")));
    site.ok("quota set tenant shop messages_in=none");
    asks::all_ok(&mut wire, (0..5000).map(|_| send("shop%a", 0, "m")));
}

#[test]
fn sends_that_wait_for_their_turn_hold_up_no_other_request_and_keep_their_order() {
    let site = start("topic shop%a messages_in=6");
    let mut wire = site.wire();
    wire.ok(&send("elsewhere", 0, "first"));
    let sends = ["a", "b", "c", "d"].map(|body| send("shop%a", 0, body));
    sends.iter().chain([&pull("elsewhere", 0, 0)]).for_each(|request| wire.post(request));
    let answers = [(); 5].map(|()| wire.next().unwrap());
    assert!(answers.iter().all(|answer| answer.head.code == SUCCESS));
    assert!(answers[4].body.is_empty(), "the pull has waited for the last send");
    assert_eq!(bodies(&wire.call(&pull("shop%a", 0, 0))), [b"a", b"b", b"c", b"d"]);
}

#[test]
fn pulls_and_pops_share_one_rate_across_threads() {
    for quota in ["group shop%g messages_out=1000", "tenant shop bytes_out=1000000"] {
        let site = start(quota);
        asks::all_ok(
            &mut site.wire(),
            (0..2).map(|queue| send_batch("shop%a", queue, 2000, &[0; 1000])),
        );
        let since = Instant::now();
        let read = on_four_connections(&site, |mut wire, queue| {
            let request = match queue {
                0 => long_poll("shop%a", 0, 0),
                _ => about(POP_MESSAGE, "shop%a", 1)
                    .with("maxMsgNums", 32)
                    .with("invisibleTime", 600_000)
                    .with("pollTime", 120_000)
                    .with("initMode", 0),
            };
            (0..10)
                .map(|_| bodies(&wire.call(&request.clone().with("consumerGroup", "shop%g"))).len())
                .sum()
        });
        assert_eq!(read, 40 * 32);
        assert_within(read, 1000, 64, since);
    }
}

#[test]
fn a_pull_that_cannot_wait_for_its_turn_is_refused_while_its_connection_goes_on() {
    for raised in ["1MiB", "none"] {
        let site = start("topic shop%a bytes_out=1");
        let mut wire = site.wire();
        wire.ok(&send("shop%a", 0, "m"));
        wire.ok(&pull("shop%a", 0, 0));
        wire.refused(
            FLOW_CONTROL,
            "the topic shop%a is at its quota bytes_out",
            &pull("shop%a", 0, 0),
        );
        wire.expect(response::PULL_NOT_FOUND, &pull("shop%a", 0, 1));
        wire.post(&long_poll("shop%a", 0, 0));
        assert_eq!(wire.max_offset("shop%a", 0), 1);
        site.ok(&format!("quota set topic shop%a bytes_out={raised}"));
        assert_eq!(bodies(&wire.read()), [b"m"]);
    }
}

#[test]
fn connections_are_counted_across_threads_until_they_close() {
    let site = start("tenant shop connections=3");
    let mut wires = Vec::from_iter((0..4).map(|_| site.wire()));
    wires[..3]
        .iter_mut()
        .for_each(|wire| _ = [0, 1].map(|queue| wire.ok(&send("shop%a", queue, "m"))));
    wires[3].refused(FLOW_CONTROL, "quota connections of 3", &pull("shop%a", 0, 0));
    wires[3].ok(&send("elsewhere", 0, "m"));
    wires.remove(0);
    eventually("the place is free", || wires[2].call(&send("shop%a", 0, "m")).head.code == SUCCESS);
    assert_eq!(site.json_as(ROOT, "tenant list")["rows"][0]["used"]["connections"], 3);
}

#[test]
fn a_tenant_has_so_many_topics_queues_and_groups_however_they_are_made() {
    let site = start("tenant shop topics=2 queues=8 groups=1");
    let mut wire = site.wire();
    wire.refused(FLOW_CONTROL, "quota queues of 8", &asks::set_topic("shop%a", 9, ""));
    let sent = wire.ok(&send("shop%b", 0, "m"));
    for request in [
        send("shop%c", 0, "m"),
        asks::set_topic("shop%c", 1, ""),
        asks::set_topic("%DLQ%shop%none", 1, ""),
    ] {
        wire.refused(FLOW_CONTROL, "quota topics of 2", &request);
    }
    wire.ok(&heartbeat("c", "shop%g", "shop%b"));
    wire.ok(&asks::send_back("shop%g", asks::token(&sent), -1));
    wire.refused(FLOW_CONTROL, "quota groups of 1", &pull_as("shop%h", "shop%b", 0));
    wire.ok(&asks::delete_topic("shop%b"));
    wire.ok(&asks::set_topic("shop%c", 1, ""));
}

#[test]
fn sends_stop_at_the_backlog_and_go_on_once_it_is_consumed() {
    for holder in ["tenant shop", "topic shop%a", "group shop%g"] {
        let site = start("tenant shop connections=100");
        let mut wire = site.wire();
        wire.ok(&heartbeat("c", "shop%g", "shop%a"));
        for queue in 0..2 {
            wire.ok(&asks::commit_offset("shop%a", queue, 0).with("consumerGroup", "shop%g"));
        }
        site.ok(&format!("quota set {holder} backlog=1000"));
        let stored = on_four_connections(&site, |mut wire, queue| {
            let mut answers = (0..).map(|_| wire.call(&send("shop%a", queue, "m")));
            let mut refusal = None;
            let stored = answers.position(|it| refusal.insert(it).head.code != SUCCESS).unwrap();
            assert_says(&refusal.unwrap().remark.unwrap(), &[holder, "backlog of 1000"]);
            stored
        });
        assert!((900..=1100).contains(&stored), "{stored} for the {holder}");
        wire.ok(&send("%RETRY%shop%g", 0, "put back"));
        let end = wire.max_offset("shop%a", 0);
        wire.ok(&asks::commit_offset("shop%a", 0, end).with("consumerGroup", "shop%g"));
        eventually("sends go on", || wire.call(&send("shop%a", 0, "m")).head.code == SUCCESS);
    }
}

#[test]
fn a_new_group_or_a_broadcast_one_does_not_make_old_messages_a_backlog() {
    for model in ["CLUSTERING", "BROADCASTING"] {
        let site = start("tenant shop connections=100");
        let mut wire = site.wire();
        wire.ok(&send_batch("shop%a", 0, 100, b"old"));
        let subscriptions = json!([{ "topic": "shop%a", "subString": "*", "subVersion": 1 }]);
        let group = json!({ "groupName": "shop%new", "messageModel": model, "subscriptionDataSet": subscriptions });
        let body = json!({ "clientID": "c", "consumerDataSet": [group] });
        wire.ok(&Command::request(HEART_BEAT).with_body(body.to_string()));
        site.ok("quota set topic shop%a backlog=10");
        wire.ok(&send("shop%a", 0, "new"));
    }
}

#[test]
fn a_batchs_properties_count_for_each_of_its_messages() {
    let site = start("topic shop%a bytes_in=50000");
    let mut wire = site.wire();
    wire.ok(&send_batch("shop%a", 0, 500, b"m").and("A", "a".repeat(8000)));
    // After its bodies alone, this would only be slowed.
    wire.refused(FLOW_CONTROL, "quota bytes_in", &send("shop%a", 0, "m"));
}

#[test]
fn a_withheld_pop_skips_nothing_and_takes_nothing_for_a_consumer_that_has_gone() {
    let site = start("topic shop%a bytes_out=1");
    let (mut wire, leaver) = (site.wire(), site.wire());
    wire.ok(&send("shop%a", 0, "old"));
    wire.ok(&pull("shop%a", 0, 0));
    let pop = about(POP_MESSAGE, "shop%a", -1).with("consumerGroup", "shop%g").with("initMode", 1);
    let pop = pop.with("maxMsgNums", 32).with("invisibleTime", 600_000).with("pollTime", 120_000);
    leaver.post(&pop);
    for queue in 0..2 {
        let offset = about(QUERY_CONSUMER_OFFSET, "shop%a", queue).with("consumerGroup", "shop%g");
        let offset = offset.with("setZeroIfNotFound", false);
        eventually("the group has its start", || wire.call(&offset).head.code == SUCCESS);
    }
    let connections =
        || site.json_as(ROOT, "tenant list")["rows"][0]["used"]["connections"].clone();
    assert_eq!(connections(), 2);
    drop(leaver);
    eventually("it has gone", || connections() == 1);
    site.ok("quota set topic shop%a bytes_out=none");
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(bodies(&wire.ok(&pop.with("pollTime", 1000))), [b"old"]);
}

#[test]
fn a_stop_does_not_wait_for_those_who_are_held_back() {
    let mut site = start("tenant shop messages_in=1 bytes_out=1");
    let mut wire = site.wire();
    wire.ok(&send("shop%a", 0, "m"));
    wire.ok(&pull("shop%a", 0, 0));
    wire.post(&long_poll("shop%a", 0, 0));
    wire.max_offset("shop%a", 0);
    site.broker.stop();
    assert_eq!(wire.read().head.code, FLOW_CONTROL);
}

#[test]
fn a_quota_that_makes_no_sense_is_refused() {
    let site = start("tenant shop topics=5");
    for (words, phrase) in [
        ("quota set group g messages_in=5", "a group has no quota messages_in"),
        ("quota set topic t backlog=0", "at least 1"),
        ("quota set tenant shpo topics=1", "did you mean shop?"),
        ("tenant create a%b", "a tenant's name"),
    ] {
        assert_says(&site.run_as(ROOT, words).fails(), &[phrase]);
    }
}
