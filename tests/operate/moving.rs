//! `ringmq cluster drain` and `ringmq topic balance`.

use std::time::Duration;

use ringmq_protocol::body::perm;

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
