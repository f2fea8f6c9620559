//! A replica loses the tail that it had not synced. Its disk is a loop device.

use std::time::Duration;

use ringmq_harness::{LoopDisk, assert_says, throughout};
use ringmq_remoting::code::response::SERVICE_NOT_AVAILABLE;

use crate::asks::{WithProperty, keyed};
use crate::controlled::Controlled;
use crate::fixed::{Fixed, SYNC};
use crate::*;

const NEVER_SYNCS: &str = "flushIntervalCommitLog=1h";
const TAIL: &str = "acknowledged but never synced";

/// Leaves the broker stopped, and shows that the cut was real.
#[track_caller]
fn lose_tail(disk: &LoopDisk, broker: &mut Broker) {
    broker.pause();
    disk.cut_power();
    broker.kill();
    disk.remount();
    assert!(!has_stored(broker, TAIL), "the power cut took nothing");
}

/// A `SYNC_MASTER` that is back from a power cut, while its slave, which has the tail, is stopped.
fn after_power_cut(disk: &LoopDisk) -> (Fixed, AckTracker) {
    let mut group = Fixed::start(&format!("{SYNC}\n{NEVER_SYNCS}\n{}", disk.setting()), 1);
    let tracker = AckTracker::new(&group.master, "orders", 4);
    connect(&group.master).ok(&keyed("t", 0, "synced"));
    group.master.restart();
    await_in_sync(&group.master, &group.slaves[0]);
    tracker.fill(&group.master, 2);
    connect(&group.master).ok(&keyed("t", 0, TAIL));
    lose_tail(disk, &mut group.master);
    group.slaves[0].stop();
    group.master.boot();
    (group, tracker)
}

#[test]
fn a_sync_master_refuses_writes_until_it_has_fetched_its_tail_back() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let (mut group, tracker) = after_power_cut(&disk);
    let slave = group.slaves[0].address();
    let hasty = keyed("t", 0, "too soon").and("WAIT", false);
    // Longer than an ASYNC_MASTER would wait.
    throughout(Duration::from_secs(3), "the master refuses", || {
        connect(&group.master).call(&hasty).head.code == SERVICE_NOT_AVAILABLE
    });
    // A clean stop does not make the tail whole.
    group.master.restart();
    let remark = connect(&group.master).expect(SERVICE_NOT_AVAILABLE, &hasty).remark.unwrap();
    let status = group.command(&format!("status --brokers {}", group.master.address())).succeeds();
    assert_says(&status, &[&group.master.report().refusal.unwrap()]);

    group.slaves[0].boot();
    await_writes(&group.master);
    tracker.verify(&group.master);
    await_in_sync(&group.master, &group.slaves[0]);
    connect(&group.master).ok(&keyed("t", 0, "after"));
    verify_copy(&tracker, &group.master, &group.slaves[0]);
    for broker in [&mut group.slaves[0], &mut group.master] {
        await_texts(broker, "t", &["synced", TAIL, "after"]);
        assert_eq!(broker.report().set_aside, [""; 0]);
        stop_and_check(broker);
    }
    assert_says(&remark, &[&slave, "promote"]);
}

#[test]
fn an_operator_overrides_the_refusal_and_the_slave_sets_its_tail_aside() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let (mut group, _) = after_power_cut(&disk);
    let promote = format!("promote {}", group.master.address());
    assert_says(&group.command(&promote).fails(), &["--force"]);
    group.command(&format!("{promote} --force")).succeeds();
    connect(&group.master).ok(&keyed("t", 0, "in its place").and("WAIT", false));

    let slave = &mut group.slaves[0];
    slave.boot();
    await_in_sync(&group.master, slave);
    await_texts(slave, "t", &["synced", "in its place"]);
    assert_set_aside(slave, TAIL);
    stop_and_check(slave);
}

#[test]
fn a_replica_that_may_have_lost_its_tail_is_not_elected_while_a_whole_one_exists() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut group = Controlled::start_with([&format!("{NEVER_SYNCS}\n{}", disk.setting()), "", ""]);
    group.command(&format!("handover broker-a --to {}", group.brokers[0].address())).succeeds();
    group.await_whole();
    let tracker = AckTracker::new(&group.brokers[0], "orders", 4);
    tracker.fill(&group.brokers[0], 2);
    connect(&group.brokers[0]).ok(&keyed("t", 0, TAIL));

    // With no controller looking, all three stay in the in-sync set.
    group.name_servers.iter_mut().for_each(|name_server| name_server.kill());
    lose_tail(&disk, &mut group.brokers[0]);
    group.brokers[1..].iter_mut().for_each(|broker| broker.pause());
    group.brokers[0].boot();
    group.name_servers.iter_mut().for_each(|name_server| name_server.boot());
    group.await_controller();
    throughout(Duration::from_secs(4), "it does not lead", || {
        !group.brokers[0].report().is_leading
    });

    group.brokers[1].resume();
    assert_eq!(group.await_master(&[0, 1]), 1);
    verify_copy(&tracker, &group.brokers[1], &group.brokers[0]);
    await_texts(&group.brokers[0], "t", &[TAIL]);
}
