//! What `ringmq cluster takeover` keeps: the order of keys, quotas, and groups' settings.

use std::time::Duration;

use ringmq_cluster::perm;
use ringmq_remoting::code::response::NO_PERMISSION;
use ringmq_remoting::pull::{PullRequest, flag};

use crate::*;

const TAKEOVER: &str = "cluster takeover b0 --to b1 -y";

/// The brokers whose queues of `AckTracker` the route offers for this access.
fn routed(site: &Site, access: u32) -> Vec<String> {
    let route = block_on(site.name_server.client().route("Ledger")).unwrap().unwrap();
    let open = route.queue_datas.into_iter().filter(|it| it.perm & access != 0);
    let mut names = Vec::from_iter(open.map(|it| it.broker_name));
    names.sort();
    names
}

/// Whether a consumer with any route, however old, is kept from `AckTracker` on that broker.
fn is_closed(broker: &Broker) -> bool {
    let request = PullRequest {
        consumer_group: "billing",
        topic: "Ledger",
        sys_flag: flag::SUBSCRIPTION,
        ..PullRequest::default()
    };
    block_on(broker.client().pull(&request)).is_err_and(|it| it.code() == Some(NO_PERMISSION))
}

/// `billing` has three unread messages of `AckTracker` on the first broker.
fn site_with_backlog(brokers: usize, placement: &str) -> Site {
    let site = Site::start(brokers, "");
    site.ok(&format!("topic create Ledger --queues 2 --attribute message.type=FIFO{placement}"));
    site.fill(0, "Ledger", 0, 5);
    site.commit(0, "billing", "Ledger", 0, 2);
    site
}

#[test]
fn an_ordered_topic_is_read_on_the_new_broker_only_after_the_old() {
    for placement in [" --broker b0", ""] {
        let site = site_with_backlog(2, placement);
        let said = site.ok(&format!("{TAKEOVER} --no-wait"));
        assert_says(&said, &["1 ordered topic closed to consumers on b1"]);
        assert_eq!([perm::WRITE, perm::READ].map(|it| routed(&site, it)), [["b1"], ["b0"]]);
        site.fill(1, "Ledger", 0, 1);
        site.refuses("cluster takeover b1 --to b0 -y", &["finish the takeover of b0"]);
        site.refuses(&format!("{TAKEOVER} --quiet-for 0s --timeout 0s"), &["Ledger", "billing"]);
        assert!(is_closed(&site.brokers[1]));

        let mut takeover = site.ringmq(&format!("{TAKEOVER} --quiet-for 1s"));
        // A producer with an old route.
        site.fill(0, "Ledger", 0, 1);
        site.commit(0, "billing", "Ledger", 0, 5);
        throughout(Duration::from_millis(2200), "it stays closed", || is_closed(&site.brokers[1]));
        site.commit(0, "billing", "Ledger", 0, 6);
        assert_says(&takeover.succeeds(), &["b0 is drained"]);
        assert_eq!(routed(&site, perm::READ), ["b0", "b1"]);
        assert_eq!(site.offset(1, "billing", "Ledger", 0), Some(0));
        site.ok(&format!("{TAKEOVER} --no-wait"));
        assert!(!is_closed(&site.brokers[1]));
    }
}

#[test]
fn timers_that_come_due_on_the_old_broker_do_not_keep_a_topic_closed() {
    let site = site_with_backlog(2, " --broker b0");
    let (mut wire, client) = (wire::Wire::to(&site.brokers[0].address()), site.brokers[0].client());
    for n in 1..200 {
        let delay = wire::property("TIMER_DELAY_MS", &(500 * n).to_string());
        wire.ok(&wire::send("Ledger", 0, "later").with("properties", delay));
    }
    site.ok(&format!("{TAKEOVER} --no-wait"));
    let _takeover = site.ringmq(&format!("{TAKEOVER} --quiet-for 2s"));
    eventually("it is opened while they still come", || {
        let end = wire.max_offset("Ledger", 0);
        assert!(end < 200);
        block_on(client.commit_offset("billing", &queue("Ledger", 0), end)).unwrap();
        !is_closed(&site.brokers[1])
    });
}

#[test]
fn keys_move_among_other_brokers_only_while_the_topic_is_idle() {
    let site = site_with_backlog(3, " --broker b0 --broker b2");
    site.refuses(&format!("{TAKEOVER} --quiet-for 0s"), &["Ledger", "stop the producers"]);
    assert_says(&site.ok(&format!("{TAKEOVER} --allow-reordering --dry-run")), &["may overtake"]);
    site.commit(0, "billing", "Ledger", 0, 5);
    site.refuses(&format!("{TAKEOVER} --quiet-for 5m"), &["stop the producers"]);
    assert_eq!(routed(&site, perm::WRITE), ["b0", "b2"]);
    assert_says(&site.ok(&format!("{TAKEOVER} --quiet-for 0s")), &["keep the producers stopped"]);
    assert_eq!(routed(&site, perm::WRITE), ["b1", "b2"]);
}

#[test]
fn the_new_broker_gets_the_old_ones_place_in_a_list_of_queues() {
    let mut site = Site::start(0, "");
    site.name_server = NameServer::start("orderMessageEnable=true");
    (0..3).for_each(|_| site.add(""));
    site.ok("topic create Ledger --queues 2 --ordered --broker b0 --broker b2");
    site.fill(0, "Ledger", 0, 1);
    let list = Command::request(PUT_KV_CONFIG).with("namespace", "ORDER_TOPIC_CONFIG");
    let name_servers = site.name_server.client();
    block_on(name_servers.call(&list.with("key", "Ledger").with("value", "b2:2;b0:2"))).unwrap();
    site.ok(&format!("{TAKEOVER} --no-wait"));
    let route = block_on(name_servers.route("Ledger")).unwrap().unwrap();
    assert_eq!(route.order_topic_conf.unwrap(), "b2:2;b1:2");
    assert!(is_closed(&site.brokers[1]));
}

#[test]
fn quotas_and_settings_are_carried_and_what_is_not_is_named() {
    let mut site = Site::start(1, "");
    site.ok("topic create acme%Orders");
    site.ok("topic create acme%Refunds");
    site.ok("group create billing --max-retries 3");
    site.ok("group create audit --max-retries 4");
    let set = |site: &Site, request: &str, body: Value| site.api(200, request, &body.to_string());
    set(&site, "PUT /users/ann", json!({ "secret": "a long enough secret" }));
    set(&site, "PUT /tenants/acme", json!({ "limits": { "topics": 1 } }));
    set(&site, "PUT /tenants/idle", json!({}));
    set(&site, "PATCH /quotas/group/billing", json!({ "limits": { "messages_out": 7 } }));
    let orders = "PATCH /quotas/topic/acme%25Orders";
    set(&site, orders, json!({ "limits": { "messages_in": 5, "backlog": 900 } }));
    site.add("");
    set(&site, orders, json!({ "brokers": ["b1"], "limits": { "backlog": 800 } }));
    // As a consumer's heartbeat creates it.
    site.brokers[1].create_group("billing");
    site.ok("group create audit --broker b1 --max-retries 9");

    let said = site.ok(&format!("{TAKEOVER} --no-wait"));
    assert_says(&said, &["different quotas for the topic acme%Orders", "b1 lacks ann"]);
    assert_says(&said, &["different settings for audit"]);
    let client = site.brokers[1].client();
    let quotas =
        block_on(client.usage()).unwrap().into_iter().map(|it| (it.entity.name, json!(it.limits)));
    let expected = json!({
        "acme": { "topics": 1 },
        "idle": {},
        "acme%Orders": { "messages_in": 5, "backlog": 800 },
        "billing": { "messages_out": 7 },
    });
    assert_eq!(Value::from_iter(quotas), expected);
    let groups = block_on(client.groups()).unwrap();
    assert_eq!(["billing", "audit"].map(|it| groups[it].retry_max_times), [3, 9]);
}
