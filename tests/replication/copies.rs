//! How many copies a group has under a controller, and what operators are told of that.

use ringmq_harness::{assert_says, throughout};
use ringmq_remoting::code::response::SERVICE_NOT_AVAILABLE;

use crate::asks::keyed;
use crate::controlled::{ALL, Controlled, others};
use crate::*;

#[track_caller]
fn assert_refuses_alone(master: &Broker) {
    eventually("the master says that it is alone", || {
        let report = master.report();
        report.is_leading && report.refusal.is_some_and(|why| why.contains("minInSyncReplicas=1"))
    });
    throughout(MOMENT * 4, "it refuses", || {
        connect(master).call(&keyed("t", 0, "alone")).head.code == SERVICE_NOT_AVAILABLE
    });
}

fn empty(broker: &Broker) {
    std::fs::remove_dir_all(broker.store()).unwrap();
}

#[test]
fn by_default_a_group_that_has_had_two_replicas_never_acknowledges_with_one() {
    let mut group = Controlled::start("");
    let master = group.await_whole();
    connect(&group.brokers[master]).ok(&keyed("t", 0, "on three"));
    let [first, second] = others(master);
    group.brokers[first].kill();
    connect(&group.brokers[master]).ok(&keyed("t", 0, "on two"));
    assert_eq!(doctors_errors(&group.name_server_list(), "one_copy"), "");
    group.brokers[second].kill();
    assert_refuses_alone(&group.brokers[master]);
    let address = group.brokers[master].address();
    assert_says(&doctors_errors(&group.name_server_list(), "one_copy"), &[&address]);
    let listed = cluster_command(&group.name_server_list(), "list").succeeds();
    assert!(
        listed.lines().any(|it| it.contains(&address) && it.contains("refuses sends")),
        "{listed}"
    );
    // The controllers keep it in the set, which cannot do without it.
    assert_eq!(group.status()["groups"][0]["roster"]["in_sync"].as_array().unwrap().len(), 2);
    assert_eq!(ALL.map(|n| group.status_of(n)["is_in_sync"] == true), ALL.map(|n| n == master));

    group.brokers[master].restart();
    assert_refuses_alone(&group.brokers[master]);
    ringmq_harness::block_on(group.brokers[master].client().promote(true)).unwrap();
    assert_refuses_alone(&group.brokers[master]);

    group.brokers[master].set("minInSyncReplicas=1").restart();
    await_writes(&group.brokers[master]);
    connect(&group.brokers[master]).ok(&keyed("t", 0, "on one"));
    assert_eq!(texts(&group.brokers[master], "t"), ["on three", "on two", "on one"]);
}

#[test]
fn an_emptied_replica_is_not_in_sync_and_an_empty_one_ends_the_wait_after_a_forced_promotion() {
    let mut group = Controlled::start("");
    let master = group.await_whole();
    let [stale, emptied] = others(master);
    connect(&group.brokers[master]).ok(&keyed("t", 0, "before"));
    group.brokers[stale].kill();
    connect(&group.brokers[master]).ok(&keyed("t", 0, "given up"));
    group.brokers[emptied].kill();
    group.brokers[master].kill();
    empty(&group.brokers[emptied]);
    group.brokers[emptied].boot();
    let status = group.status_of(emptied);
    assert_eq!((&status["state"], &status["is_in_sync"]), (&"not_copying".into(), &false.into()));
    group.brokers[emptied].kill();

    group.brokers[stale].boot();
    ringmq_harness::block_on(group.brokers[stale].client().promote(true)).unwrap();
    assert_refuses_alone(&group.brokers[stale]);
    assert_eq!(texts(&group.brokers[stale], "t"), ["before"]);
    group.brokers[emptied].boot();
    await_writes(&group.brokers[stale]);
    connect(&group.brokers[stale]).ok(&keyed("t", 0, "after"));
    await_texts(&group.brokers[emptied], "t", &["before", "after"]);
}

#[test]
fn the_loss_of_the_controllers_majority_is_reported() {
    let hook = Port::claim();
    let mut group = Controlled::start(&format!("{}\nalertCheckInterval=500", alerts_to(&hook)));
    let master = group.await_whole();
    let is_missing =
        |group: &Controlled| is_set(&group.http_ports[master], "ringmq_controller_missing");
    let errors = |group: &Controlled| doctors_errors(&group.name_server_list(), "no_controller");
    let open_alerts = |group: &Controlled| {
        let (started, cleared) =
            alerts(&group.brokers[master], "no controller that has a majority");
        started - cleared
    };
    group.name_servers[0].kill();
    eventually("two are enough", || {
        !is_missing(&group) && errors(&group).is_empty() && open_alerts(&group) == 0
    });

    group.name_servers[1].kill();
    eventually("it is reported", || is_missing(&group) && open_alerts(&group) == 1);
    eventually("doctor says so", || errors(&group).contains("no majority: 1 of 3 answer"));
    let [slave, _] = others(master);
    eventually("a forced promotion says so", || {
        let promoted = ringmq_harness::block_on(group.brokers[slave].client().promote(true));
        promoted.unwrap_err().to_string().contains("no controller leads")
    });

    group.name_servers[1].boot();
    eventually("all is clear", || {
        !is_missing(&group) && errors(&group).is_empty() && open_alerts(&group) == 0
    });
}

#[test]
fn controllers_that_have_lost_their_stores_wait_for_the_last_master() {
    let mut group = Controlled::start("");
    let master = group.await_whole();
    let [stale, other] = others(master);
    group.brokers[stale].stop();
    connect(&group.brokers[master]).ok(&keyed("t", 0, "kept"));
    group.name_servers.iter_mut().for_each(|name_server| name_server.kill());
    [master, other].into_iter().for_each(|n| group.brokers[n].stop());
    for name_server in &mut group.name_servers {
        std::fs::remove_dir_all(name_server.controller_store()).unwrap();
        name_server.boot();
    }

    group.brokers[stale].boot();
    eventually("the slave waits", || {
        group.brokers[stale]
            .report()
            .problem
            .is_some_and(|why| why.contains("start its last master"))
    });
    group.brokers[master].boot();
    assert_eq!(group.await_master(&[stale, master]), master);
    await_texts(&group.brokers[stale], "t", &["kept"]);
}
