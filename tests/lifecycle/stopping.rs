//! SIGTERM.

use ringmq_harness::{AckTracker, Broker, NameServer, block_on, cores, eventually, queue, spawn};
use ringmq_remoting::pull::{PullRequest, flag};

fn stop_under_load(settings: &str) {
    let name_server = NameServer::start("");
    let mut broker = Broker::new(settings);
    broker.set(&name_server.setting()).boot();
    let tracker = AckTracker::new(&broker, "orders", 4);
    for _ in 0..3 {
        let load = tracker.load(&broker);
        load.wait_for(2000);
        eventually("it is in the routes", || name_server.brokers_of("orders") == ["broker-a"]);
        broker.stop();
        assert_eq!(name_server.brokers_of("orders"), [""; 0]);
        for error in load.finish().errors {
            let was_closed = matches!(error, ringmq_client::Error::Closed { .. });
            assert!(was_closed || error.code() == Some(14), "{error}");
        }

        broker.boot();
        assert!(!broker.log().contains("WARN"), "a clean stop leaves nothing to mend");
        tracker.verify(&broker);
        assert_eq!(tracker.stored_without_answer(), 0);
        tracker.verify_all_offsets(&broker);
    }
}

#[test]
fn under_load_every_stored_send_is_answered_and_kept() {
    stop_under_load(&cores(3));
}

#[test]
fn under_load_with_one_thread_and_sync_flush() {
    stop_under_load(&format!("{}\nflushDiskType=SYNC_FLUSH", cores(1)));
}

#[test]
fn a_held_pull_is_answered() {
    let mut broker = Broker::start("");
    broker.create_topic("orders", 1);
    // This creates the group, so that the pull below is held without delay.
    broker.read(&queue("orders", 0));
    let client = broker.client();
    let held = spawn({
        let client = client.clone();
        async move {
            let request = PullRequest {
                consumer_group: "reader",
                topic: "orders",
                max_messages: 1,
                sys_flag: flag::SUBSCRIPTION | flag::SUSPEND,
                suspend_timeout_millis: 600_000,
                subscription: Some("*"),
                ..PullRequest::default()
            };
            client.pull(&request).await
        }
    });
    // Tasks start in order, so this request follows the pull down the same connection.
    block_on(spawn(async move { client.max_offset(&queue("orders", 0)).await })).unwrap().unwrap();
    broker.stop();
    assert_eq!(block_on(held).unwrap().unwrap().status, ringmq_client::PullStatus::NothingNew);
}

#[test]
fn a_name_server_that_does_not_answer_cannot_hold_up_the_stop() {
    let mut name_server = NameServer::start("");
    let mut broker = Broker::start(&name_server.setting());
    name_server.signal(ringmq_harness::Signal::STOP);
    broker.stop();
    name_server.signal(ringmq_harness::Signal::CONT);
    eventually("the route goes", || name_server.brokers_of("broker-a").is_empty());
    name_server.stop();
}
