//! `/metrics`. The interop suite has Prometheus read it.

use std::time::Duration;

use crate::*;

struct Scrape(String);

impl Scrape {
    fn of(site: &Site) -> Self {
        Self(site.http("GET /metrics", "").1)
    }

    /// Of the series that have `label` in them.
    fn values(&self, name: &str, label: &str) -> Vec<f64> {
        let own =
            self.0.lines().filter(|it| it.starts_with(&format!("{name}{{")) && it.contains(label));
        own.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    #[track_caller]
    fn one(&self, name: &str, label: &str) -> f64 {
        let [value] = self.values(name, label)[..] else { panic!("{name} {label} in {}", self.0) };
        value
    }
}

#[test]
fn the_figures_are_those_of_what_was_done() {
    let mut site = Site::start(1, "flushDiskType=SYNC_FLUSH");
    site.ok("topic create Orders --queues 1");
    let sent = site.fill(0, "Orders", 0, 10);
    let _member = site.join("billing", HOSTILE, "Orders", "*");
    site.commit(0, "billing", "Orders", 0, 3);
    site.pull("billing", "Orders", 3, 4);
    let half = Message::new("half").with_property("TRAN_MSG", "true").with_property("PGROUP", "p");
    let timer = |_| Message::new("later").with_delay(Duration::from_secs(3600));
    site.ok("topic create Held --queues 1");
    (0..3).map(timer).chain([half]).for_each(|it| _ = site.send(0, "Held", 0, &[it]));
    let client = site.brokers[0].client();
    block_on(Broker::pull(&client, &queue("Absent", 0), 0)).unwrap_err();
    site.give_up("billing", &sent);
    a_moment();

    let (scrape, orders) = (Scrape::of(&site), r#"topic="Orders""#);
    for (name, label, value) in [
        ("rocketmq_messages_in_total", orders, 10),
        ("rocketmq_messages_out_total", orders, 4),
        ("rocketmq_consumer_lag_messages", orders, 7),
        ("rocketmq_consumer_inflight_messages", orders, 4),
        ("rocketmq_consumer_ready_messages", orders, 3),
        ("rocketmq_consumer_connections", "billing", 1),
        ("rocketmq_timing_messages", "", 3),
        ("rocketmq_half_messages", "", 1),
        ("rocketmq_send_to_dlq_messages_total", "", 1),
        ("ringmq_dead_letters", "billing", 1),
        ("ringmq_refusals_total", "no_topic", 1),
        ("ringmq_send_latency_seconds_count", "", 5),
        ("ringmq_master", r#"node_id="b0""#, 1),
        ("ringmq_archive_failing", "", 0),
        ("ringmq_archive_pending_bytes", "", 0),
    ] {
        assert_eq!(scrape.one(name, label), f64::from(value), "{name}");
    }
    for (name, label) in [
        ("rocketmq_consumer_lag_latency_milliseconds", orders),
        ("ringmq_sync_latency_seconds_sum", ""),
        ("ringmq_commit_size_bytes_sum", ""),
        ("ringmq_disk_free_bytes", ""),
    ] {
        assert!(scrape.one(name, label) > 0.0, "{name}");
    }
    assert_eq!(scrape.values("ringmq_thread_busy_seconds_total", "").len(), 2);
    assert!(!scrape.0.contains("forged"));

    // These are then counted from the index files.
    site.brokers[0].restart();
    let scrape = Scrape::of(&site);
    assert_eq!(
        ["rocketmq_timing_messages", "rocketmq_half_messages"].map(|it| scrape.one(it, "")),
        [3.0, 1.0]
    );
}

#[test]
fn series_are_bounded_and_still_add_up() {
    let site = Site::start(1, "metricsMaxSeries=3");
    for n in 0..10 {
        let topic = format!("t{n}");
        site.brokers[0].create_topic(&topic, 1);
        site.fill(0, &topic, 0, 2);
        site.pull(&format!("g{n}"), &topic, 0, 2);
        site.commit(0, &format!("g{n}"), &topic, 0, 0);
    }
    let scrape = Scrape::of(&site);
    for name in [
        "rocketmq_messages_in_total",
        "rocketmq_messages_out_total",
        "rocketmq_consumer_lag_messages",
    ] {
        assert_eq!(scrape.values(name, "").len(), 4, "{name}");
        assert_eq!(scrape.one(name, "(other)"), 14.0, "{name}");
    }
}
