//! RocketMQ's layouts, with the keys that its sample files have.

use std::collections::BTreeSet;

use ringmq_client::{Cluster, Message, Producer};
use ringmq_harness::{NameServer, Port, block_on, cores};
use ringmq_remoting::code::response::SERVICE_NOT_AVAILABLE;

use crate::fixed::{ASYNC, Fixed, SYNC, slave};
use crate::wire::send;
use crate::*;

/// `roles` are those of each group, in the order of their ids.
fn layout(names: &[&str], roles: &[&str]) {
    let name_server = NameServer::start("");
    let start = |name: &str, (id, role): (usize, &&str)| {
        Broker::start(&format!(
            "{}\nbrokerClusterName=DefaultCluster\nbrokerName={name}\nbrokerId={id}
             deleteWhen=04\nfileReservedTime=48\nbrokerRole={role}\nflushDiskType=ASYNC_FLUSH",
            name_server.setting()
        ))
    };
    let group = |name| roles.iter().enumerate().map(|role| start(name, role)).collect();
    let groups: Vec<Vec<Broker>> = names.iter().copied().map(group).collect();
    for (name, group) in names.iter().zip(&groups) {
        group[0].create_topic("t", 1);
        group[1..].iter().for_each(|slave| await_in_sync(&group[0], slave));
        let members = (0..).zip(group.iter().map(Broker::address)).collect();
        eventually("the group is in the routes", || name_server.members(name) == members);
    }
    eventually("the topic is in the routes", || name_server.brokers_of("t") == names);

    let producer = Producer::new(Cluster::new(name_server.client()), "p");
    let sent: BTreeSet<String> = (0..20).map(|n| n.to_string()).collect();
    for body in &sent {
        assert_eq!(block_on(producer.send("t", &Message::new(body.as_str()))).unwrap().code, 0);
    }
    let mut stored = BTreeSet::new();
    for group in &groups {
        let messages = group[0].read(&queue("t", 0));
        assert_eq!(messages.len(), sent.len() / groups.len());
        for slave in &group[1..] {
            eventually("the slave has all", || end_of(slave, "t", 0) == end_of(&group[0], "t", 0));
            assert_eq!(slave.read(&queue("t", 0)), messages);
            connect(slave).expect(SERVICE_NOT_AVAILABLE, &send("t", 0, "to a slave"));
        }
        stored.extend(messages.iter().map(text));
    }
    assert_eq!(stored, sent);
}

#[test]
fn one_master() {
    layout(&["broker-a"], &["ASYNC_MASTER"]);
}

#[test]
fn two_masters() {
    layout(&["broker-a", "broker-b"], &["ASYNC_MASTER"]);
}

#[test]
fn two_asynchronous_pairs() {
    layout(&["broker-a", "broker-b"], &["ASYNC_MASTER", "SLAVE"]);
}

#[test]
fn two_synchronous_pairs() {
    layout(&["broker-a", "broker-b"], &["SYNC_MASTER", "SLAVE"]);
}

#[test]
fn a_slave_finds_its_master_by_address_without_a_name_server() {
    let port = Port::claim();
    let mut master = Broker::new(&format!("{SYNC}\nhaListenPort={}", port.number()));
    let mut slave = Broker::new(&format!("{}\nhaMasterAddress={}", slave(1), port.address()));
    // The slave may well be the first to start.
    slave.launch();
    master.boot();
    slave.wait_for("boot success");
    await_in_sync(&master, &slave);
    let tracker = AckTracker::new(&master, "orders", 2);
    tracker.fill(&master, 1);
    verify_copy(&tracker, &master, &slave);
}

#[test]
fn slaves_with_other_thread_counts_follow_a_busy_master_through_kills() {
    let mut group = Fixed::start(&format!("{ASYNC}\nmappedFileSizeCommitLog=1MiB"), 0);
    group.add_slave(&cores(1));
    group.add_slave(&cores(3));
    let tracker = AckTracker::new(&group.master, "orders", 4);
    let load = tracker.load(&group.master);
    for (slave, threads) in group.slaves.iter_mut().zip([3, 1]) {
        load.wait_for(2000);
        slave.kill();
        slave.set(&cores(threads)).boot();
    }
    load.wait_for(2000);
    assert!(load.finish().errors.is_empty());
    for slave in &mut group.slaves {
        verify_copy(&tracker, &group.master, slave);
        stop_and_check(slave);
    }
}

#[test]
fn every_start_of_a_master_opens_an_epoch() {
    let mut group = Fixed::start(SYNC, 1);
    let tracker = AckTracker::new(&group.master, "orders", 2);
    for end in [Process::stop, Process::kill] {
        let epoch = group.master.report().epoch;
        end(&mut group.master);
        group.master.boot();
        await_writes(&group.master);
        await_in_sync(&group.master, &group.slaves[0]);
        tracker.fill(&group.master, 1);
        assert!(group.master.report().epoch > epoch);
        assert_eq!(group.slaves[0].report().epoch, group.master.report().epoch);
    }
    verify_copy(&tracker, &group.master, &group.slaves[0]);
    assert_eq!(group.slaves[0].report().set_aside, [""; 0]);
}
