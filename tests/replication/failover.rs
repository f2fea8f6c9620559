//! Controller mode: elections, and what an acknowledgement means.

use std::time::Duration;

use ringmq_harness::throughout;
use ringmq_remoting::code::response::{SERVICE_NOT_AVAILABLE, SUCCESS};

use crate::acknowledgements::has_answer;
use crate::asks::{WithProperty, keyed};
use crate::controlled::{Controlled, others};
use crate::wire::{bodies, long_poll};
use crate::*;

/// Nobody is taken for dead or dropped from the set while a test runs.
pub const PATIENT: &str = "haMaxTimeSlaveNotCatchup=10m\ncontrollerHeartBeatTimeoutMills=10m";

/// Strikes the master under load, twice, and brings it back each time.
fn fail_over(strike: fn(&mut Broker), revive: fn(&mut Broker)) {
    let mut group = Controlled::start("");
    let mut master = group.await_whole();
    let tracker = AckTracker::new(&group.brokers[master], "orders", 4);
    for _ in 0..2 {
        let (former, epoch) = (master, group.brokers[master].report().epoch);
        let load = tracker.load(&group.brokers[former]);
        load.wait_for(1000);
        strike(&mut group.brokers[former]);
        master = group.await_master(&others(former));
        assert!(group.brokers[master].report().epoch > epoch);
        tracker.fill(&group.brokers[master], 1);
        // Whatever the former master acknowledges once it wakes goes into the ledger too.
        revive(&mut group.brokers[former]);
        load.finish();
        assert_eq!(group.await_whole(), master);
    }
    for slave in others(master) {
        verify_copy(&tracker, &group.brokers[master], &group.brokers[slave]);
    }
    group.brokers.iter_mut().for_each(stop_and_check);
}

#[test]
fn a_killed_master_is_replaced_and_rejoins() {
    fail_over(|broker| broker.kill(), Broker::boot);
}

#[test]
fn a_frozen_master_is_replaced_and_rejoins() {
    fail_over(|broker| broker.pause(), |broker| broker.resume());
}

#[test]
fn a_master_that_is_stopped_is_replaced_without_a_timeout() {
    let mut group = Controlled::start(PATIENT);
    let former = group.await_whole();
    connect(&group.brokers[former]).ok(&keyed("t", 0, "before"));
    group.brokers[former].stop();
    let master = &group.brokers[group.await_master(&others(former))];
    connect(master).ok(&keyed("t", 0, "after"));
    assert_eq!(texts(master, "t"), ["before", "after"]);
}

#[test]
fn a_master_that_is_killed_is_replaced_before_its_timeout() {
    // Longer than a test waits for anything, and an eighth of it is not.
    let mut group = Controlled::start("controllerHeartBeatTimeoutMills=80s");
    let former = group.await_whole();
    group.brokers[former].kill();
    connect(&group.brokers[group.await_master(&others(former))]).ok(&keyed("t", 0, "after"));
}

#[test]
fn nobody_sees_a_message_until_every_replica_in_sync_has_it() {
    const KEY: &str = "unconfirmed";
    let mut group = Controlled::start(PATIENT);
    let master = group.await_whole();
    let [awake, frozen] = others(master);
    eventually("the slave has the topic", || {
        connect(&group.brokers[awake]).call(&wire::pull("t", 0, 0)).get("maxOffset").is_some()
    });
    group.brokers[frozen].pause();
    let live = [&group.brokers[master], &group.brokers[awake]];
    let mut waiters = live.map(connect);
    waiters.iter().for_each(|waiter| waiter.post(&long_poll("t", 0, 0)));
    let mut sender = connect(live[0]);
    // Even a sender that would rather not wait is told only what is true.
    sender.post(&keyed("t", 0, KEY).and("WAIT", false));
    eventually("two have written it", || live.iter().all(|broker| has_stored(broker, KEY)));
    throughout(MOMENT * 2, "nobody has heard of it", || {
        let is_hidden = |at: &&Broker| end_of(at, "t", 0) == Some(0) && texts(at, "t").is_empty();
        live.iter().all(is_hidden) && !waiters.iter().chain([&sender]).any(has_answer)
    });

    group.brokers[frozen].resume();
    assert_eq!(sender.read().head.code, SUCCESS);
    assert!(has_stored(&group.brokers[frozen], KEY));
    waiters.iter_mut().for_each(|waiter| assert_eq!(bodies(&waiter.read()), [KEY.as_bytes()]));
}

#[test]
fn the_set_shrinks_to_its_minimum_and_no_further_and_only_its_members_are_elected() {
    let mut group = Controlled::start("");
    let master = group.await_whole();
    let [dropped, kept] = others(master);
    let mut wire = connect(&group.brokers[master]);
    group.brokers[dropped].pause();
    wire.ok(&keyed("t", 0, "on two"));
    assert!(!is_in_sync(&group.brokers[master], &group.brokers[dropped]));

    group.brokers[kept].pause();
    eventually("the master refuses", || !takes_writes(&group.brokers[master]));
    wire.refused(SERVICE_NOT_AVAILABLE, "minInSyncReplicas", &keyed("t", 0, "on one"));

    group.brokers[master].kill();
    group.brokers[dropped].resume();
    throughout(Duration::from_secs(4), "the one that was dropped does not lead", || {
        !group.brokers[dropped].report().is_leading
    });
    group.brokers[kept].resume();
    assert_eq!(group.await_master(&[dropped, kept]), kept);
    connect(&group.brokers[kept]).ok(&keyed("t", 0, "on two again"));
    await_texts(&group.brokers[dropped], "t", &["on two", "on two again"]);
}

#[test]
fn a_healthy_group_works_on_without_controllers_and_fails_over_once_two_are_back() {
    let mut group = Controlled::start("");
    let former = group.await_whole();
    let tracker = AckTracker::new(&group.brokers[former], "orders", 4);
    let epoch = group.brokers[former].report().epoch;
    group.name_servers.iter_mut().for_each(|name_server| name_server.kill());
    throughout(Duration::from_secs(4), "sends succeed", || {
        tracker.send(&group.brokers[former], fastrand::i32(0..4), 100).is_ok()
    });
    assert_eq!(group.brokers[former].report().epoch, epoch);

    group.brokers[former].kill();
    group.name_servers[1..].iter_mut().for_each(|name_server| name_server.boot());
    eventually("another leads", || others(former).iter().any(|&n| takes_writes(&group.brokers[n])));
    group.name_servers[0].boot();
    tracker.verify(&group.brokers[group.await_master(&others(former))]);
}

#[test]
fn a_group_that_was_killed_all_at_once_comes_back_whole() {
    let mut group = Controlled::start("");
    let master = group.await_whole();
    let tracker = AckTracker::new(&group.brokers[master], "orders", 4);
    let load = tracker.load(&group.brokers[master]);
    load.wait_for(1000);
    group.brokers.iter_mut().for_each(|broker| broker.signal(ringmq_harness::Signal::KILL));
    load.finish();
    for broker in &mut group.brokers {
        broker.wait();
        broker.boot();
    }
    let master = group.await_whole();
    for slave in others(master) {
        verify_copy(&tracker, &group.brokers[master], &group.brokers[slave]);
    }
}
