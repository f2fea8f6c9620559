//! `ringmq cluster drain` and `ringmq topic balance`.

use std::time::Duration;

use ringmq_cluster::perm;

use crate::*;

fn writable_on(site: &Site, topic: &str) -> Vec<String> {
    let route = block_on(site.name_server.client().route(topic)).unwrap().unwrap();
    let open = route.queue_datas.into_iter().filter(|it| perm::is_writable(it.perm));
    let mut names = Vec::from_iter(open.map(|it| it.broker_name));
    names.sort();
    names
}

fn queues(site: &Site, topic: &str) -> Value {
    let placements = &site.json(&format!("topic show {topic}"))["placements"];
    json!([column(placements, "read_queues"), column(placements, "write_queues")])
}

#[test]
fn a_drain_fails_no_send_and_waits_for_consumers_and_timers() {
    let mut site = Site::start(2, "");
    site.ok("topic create Orders --queues 1");
    site.ok("topic create Alone --broker b1");
    site.fill(1, "Orders", 0, 5);
    site.commit(1, "billing", "Orders", 0, 1);
    assert_says(&site.ok("cluster drain b1 --dry-run"), &["sends will fail", "Alone"]);
    assert_eq!(writable_on(&site, "Orders"), ["b0", "b1"]);

    let impatient = "cluster drain b1 -y --quiet-for 0s --timeout 0s";
    site.refuses(impatient, &["4 unread messages (of billing)"]);
    assert_eq!(writable_on(&site, "Orders"), ["b0"]);
    // A producer with an old route.
    site.send(1, "Orders", 0, &[Message::new("late").with_delay(Duration::from_secs(2))]);
    site.crash(1);
    assert_eq!(writable_on(&site, "Orders"), ["b0"]);

    site.commit(1, "billing", "Orders", 0, 5);
    let mut drain = site.ringmq("cluster drain b1 --quiet-for 1s");
    eventually("the timer fires", || site.brokers[1].read(&queue("Orders", 0)).len() == 6);
    throughout(Duration::from_millis(2500), "it waits", || drain.is_running());
    site.commit(1, "billing", "Orders", 0, 6);
    assert_says(&drain.succeeds(), &["b1 is drained"]);

    site.ok("cluster drain b1 --undo");
    assert_eq!(writable_on(&site, "Orders"), ["b0", "b1"]);
}

#[test]
fn a_balance_uses_a_new_broker_and_strands_nothing() {
    let mut site = Site::start(1, "");
    site.ok("topic create Orders");
    site.ok("topic create Ledger --attribute message.type=FIFO");
    site.fill(0, "Orders", 7, 3);
    site.commit(0, "billing", "Orders", 7, 1);
    site.add("");

    let plan = site.ok("topic balance --dry-run");
    assert_says(&plan, &["create Orders on b1", "Ledger is left as it is, because it is ordered"]);
    site.refuses("topic balance", &["--yes"]);
    assert_eq!(queues(&site, "Orders"), json!([[8], [8]]));
    site.ok("topic balance -y");
    assert_eq!(queues(&site, "Orders"), json!([[8, 4], [4, 4]]));
    assert_eq!(queues(&site, "Ledger"), json!([[8], [8]]));
    assert_says(&site.ok("topic balance Orders"), &["nothing to change"]);

    // A consumer that starts at the last offset would skip what comes before it finds the queue.
    site.fill(1, "Orders", 0, 2);
    let shown = site.json("group show billing");
    assert_eq!(shown["group"]["lag"]["messages"], 4);
    assert_eq!(site.offset(1, "billing", "Orders", 0), Some(0));

    site.refuses("topic balance Ledger -y", &["--ordered"]);
    site.ok("topic balance Ledger --ordered -y");
    assert_eq!(queues(&site, "Ledger"), json!([[8, 4], [4, 4]]));
}

#[test]
fn a_takeover_carries_settings_and_modes_and_can_be_reversed() {
    let site = Site::start(2, "");
    site.ok("topic create Orders --broker b0 --queues 2 --attribute +dedup.window=60");
    site.fill(0, "Orders", 1, 5);
    site.commit(0, "billing", "Orders", 1, 2);
    let mode = json!({ "consumerGroup": "billing", "topic": "Orders", "mode": "POP", "popShareQueueNum": 3 });
    let ask =
        |broker: usize, request| block_on(site.brokers[broker].client().call(request)).unwrap();
    ask(0, Command::request(SET_MESSAGE_REQUEST_MODE).with_body(mode.to_string()));

    site.refuses("cluster takeover b0 --to b0", &["itself"]);
    site.refuses("cluster takeover b0 --to b2", &["there is no broker"]);
    let plan = site.ok("cluster takeover b0 --to b1 --dry-run");
    assert_says(&plan, &["1 group on b1: billing", "1 topic on b1: Orders", "take b0"]);
    assert_eq!(site.name_server.brokers_of("Orders"), ["b0"]);

    let impatient = "cluster takeover b0 --to b1 -y --quiet-for 0s --timeout 0s";
    site.refuses(impatient, &["3 unread messages (of billing)"]);
    assert_eq!(writable_on(&site, "Orders"), ["b1"]);
    let topics = |broker: usize| block_on(site.brokers[broker].client().topics()).unwrap();
    assert_eq!(topics(1)["Orders"], topics(0)["Orders"]);
    assert_eq!(topics(1)["Orders"].attributes["dedup.window"], "60");
    assert_eq!([0, 1].map(|id| site.offset(1, "billing", "Orders", id)), [Some(0); 2]);
    let modes = ask(1, Command::request(GET_ALL_MESSAGE_REQUEST_MODE)).body;
    let modes: Value = serde_json::from_slice(&modes).unwrap();
    assert_eq!(modes["messageRequestModeMap"]["Orders"]["billing"], mode);
    site.commit(0, "billing", "Orders", 1, 5);
    assert_says(&site.ok(impatient), &["b0 is drained"]);

    site.ok("cluster takeover b1 --to b0 -y --no-wait");
    assert_eq!(writable_on(&site, "Orders"), ["b0"]);
    assert_eq!(site.offset(0, "billing", "Orders", 1), Some(5));
}
