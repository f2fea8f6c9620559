//! `ringmq mirror`, between two clusters of ringmq. The interop suite has RocketMQ on either side.

use std::time::Duration;

use ringmq_client::StoredMessage;

use crate::*;

fn mirror(from: &Site, to: &Site, options: &str) -> Process {
    let (from, to) = (from.name_server.address(), to.name_server.address());
    let words = format!("mirror --from {from} --to {to} --interval 100ms {options}");
    Process::spawn(ringmq(words.split(' ')))
}

fn end(site: &Site, broker: usize, topic: &str, queue_id: i32) -> u64 {
    block_on(site.brokers[broker].client().max_offset(&queue(topic, queue_id))).unwrap_or(0)
}

#[track_caller]
fn await_end(site: &Site, topic: &str, expected: u64) -> Vec<StoredMessage> {
    eventually("the copies arrive", || end(site, 0, topic, 0) >= expected);
    let found = site.brokers[0].read(&queue(topic, 0));
    assert_eq!(found.len() as u64, expected);
    found
}

#[track_caller]
fn await_offset(site: &Site, group: &str, topic: &str, expected: u64) {
    let offset = || block_on(site.brokers[0].client().consumer_offset(group, &queue(topic, 0)));
    eventually("the offset is translated", || offset().is_ok_and(|it| it >= Some(expected)));
    throughout(Duration::from_millis(400), "it stays", || offset().unwrap() == Some(expected));
}

fn essence(messages: &[StoredMessage]) -> Vec<impl PartialEq + use<'_>> {
    Vec::from_iter(
        messages
            .iter()
            .map(|it| (it.id(), it.property("KEYS"), it.tag(), it.flag, &it.stored_body)),
    )
}

fn metric(port: &Port, series: &str) -> f64 {
    let page = http(&port.address(), "GET /metrics", b"").1;
    let value =
        page.lines().find_map(|line| line.strip_prefix("ringmq_mirror_")?.strip_prefix(series));
    value.map_or(-1.0, |value| value.trim().parse().unwrap())
}

#[test]
fn crashes_of_either_side_and_of_itself_lose_and_reorder_nothing() {
    let (mut source, mut target, port) = (Site::start(1, ""), Site::start(1, ""), Port::claim());
    let options = format!("--topics orders --groups !* --metrics {}", port.address());
    let tracker = AckTracker::new(&source.brokers[0], "orders", 2);
    let load = tracker.load_sends(&source.brokers[0]);
    let mut running = mirror(&source, &target, &options);
    for round in 0..4 {
        let before = end(&target, 0, "orders", 0);
        eventually("it copies", || end(&target, 0, "orders", 0) > before + 50);
        match round {
            1 => target.crash(0),
            3 => source.crash(0),
            _ => {
                running.kill();
                running = mirror(&source, &target, &options);
            }
        }
    }
    load.finish();
    let (lag, total) = (r#"lag_messages{topic="orders"}"#, end(&source, 0, "orders", 0));
    eventually("it catches up", || {
        end(&target, 0, "orders", 0) >= total && metric(&port, lag) == 0.0
    });
    for queue in tracker.queues() {
        let [originals, mut copies] = [&source, &target].map(|site| site.brokers[0].read(&queue));
        // A send of a killed mirror may land after its successor has looked.
        let mut seen = std::collections::HashSet::new();
        copies.retain(|it| seen.insert(it.id().unwrap().to_owned()));
        assert!(essence(&copies) == essence(&originals));
    }

    target.brokers[0].kill();
    source.fill(0, "orders", 0, 7);
    eventually("the lag shows", || {
        metric(&port, lag) == 7.0 && metric(&port, r#"lag_seconds{topic="orders"}"#) > 0.5
    });
    // A target that has lost its disk gets everything again.
    std::fs::remove_dir_all(target.brokers[0].store()).unwrap();
    target.brokers[0].boot();
    eventually("it starts over", || end(&target, 0, "orders", 0) == total + 7);
    running.stop();
}

#[test]
fn it_picks_up_new_topics_and_delivers_each_kind_of_message_at_once() {
    let (source, mut target) = (Site::start(1, "messageDelayLevel=1s"), Site::start(1, ""));
    let _running = mirror(&source, &target, "--topics Orders*,!*Test");
    ["OrdersTest", "Logs"].iter().for_each(|topic| drop(source.fill(0, topic, 0, 1)));
    // At the target this level is two hours.
    let delayed = Message::new("late").with_property("DELAY", "18").with_tag("t").with_key("k");
    source.send(0, "OrdersEu", 0, &[Message { flag: 5, ..delayed }]);
    let [copies, originals] = [&target, &source].map(|site| await_end(site, "OrdersEu", 1));
    assert!(essence(&copies) == essence(&originals));
    assert!(["OrdersTest", "Logs"].iter().all(|it| target.name_server.brokers_of(it).is_empty()));

    // The target loses its disk while nothing is being sent.
    target.brokers[0].kill();
    std::fs::remove_dir_all(target.brokers[0].store()).unwrap();
    target.brokers[0].boot();
    eventually("the topic is back", || !target.name_server.brokers_of("OrdersEu").is_empty());
    source.fill(0, "OrdersEu", 0, 1);
    await_end(&target, "OrdersEu", 2);

    source.ok("topic delete OrdersEu -y");
    source.fill(0, "OrdersEu", 0, 3);
    await_end(&target, "OrdersEu", 5);
    assert_says(&mirror(&source, &source, "--topics *").fails(), &["is on both sides"]);
}

#[test]
fn a_group_that_switches_skips_nothing_in_a_shared_queue_or_among_its_retries() {
    let (source, target) = (Site::start(2, "messageDelayLevel=1s"), Site::start(1, ""));
    source.ok("topic create Orders --queues 1");
    let first = source.fill(0, "Orders", 0, 5);
    source.commit(0, "billing", "Orders", 0, 0);
    let _running = mirror(&source, &target, "--topics Orders");
    await_end(&target, "Orders", 5);
    source.fill(1, "Orders", 0, 5);
    await_end(&target, "Orders", 10);
    target.fill(0, "Orders", 0, 1);
    source.fill(0, "Orders", 0, 5);
    await_end(&target, "Orders", 16);

    await_offset(&target, "billing", "Orders", 0);
    source.commit(0, "billing", "Orders", 0, 10);
    source.commit(1, "billing", "Orders", 0, 2);
    await_offset(&target, "billing", "Orders", 7);
    source.commit(1, "billing", "Orders", 0, 5);
    await_offset(&target, "billing", "Orders", 10);

    let back =
        Command::request(CONSUMER_SEND_MSG_BACK).with("group", "billing").with("delayLevel", 1);
    block_on(
        source.brokers[0].client().call(back.with("offset", first.offset_ids[0].physical_offset)),
    )
    .unwrap();
    let retry = await_end(&target, "%RETRY%billing", 1).remove(0);
    assert_eq!((retry.reconsume_times, retry.property("RETRY_TOPIC")), (1, Some("Orders")));
    await_offset(&target, "billing", "%RETRY%billing", 0);
}

#[test]
fn opposite_mirrors_make_no_loop_and_a_group_can_switch_back() {
    let (east, west) = (Site::start(1, ""), Site::start(1, ""));
    east.fill(0, "Orders", 0, 10);
    east.commit(0, "billing", "Orders", 0, 4);
    let _running = [(&east, &west), (&west, &east)]
        .map(|(from, to)| mirror(from, to, "--topics * --name same"));
    await_offset(&west, "billing", "Orders", 4);
    await_end(&west, "Orders", 10);

    // An application forwards a copy with all of its properties.
    let copy = west.brokers[0].read(&queue("Orders", 0)).remove(0);
    let forwarded = Message { properties: copy.properties, ..Message::new("forwarded") };
    west.send(0, "Orders", 0, &[forwarded]);
    west.fill(0, "Orders", 0, 4);
    await_end(&east, "Orders", 15);
    west.commit(0, "billing", "Orders", 0, 12);
    await_offset(&east, "billing", "Orders", 12);
    assert_eq!([&east, &west].map(|site| end(site, 0, "Orders", 0)), [15, 15]);
}
