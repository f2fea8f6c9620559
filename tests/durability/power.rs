//! Power cuts, and disks that fail under a running broker. Each is a loop device.

use std::time::Instant;

use ringmq_harness::{
    AckTracker, Broker, LoopDisk, Signal, assert_says, block_on, cores, eventually,
};
use ringmq_remoting::body::TopicConfig;

use crate::{assert_unavailable, round_time};

const WHY: [&str; 2] = ["Input/output error", "stopped taking writes"];

/// A real cut stops the program too. It has to here, since a sync that races with ext4's shutdown
/// can report success for data that is lost, to any program.
fn cut_power(disk: &LoopDisk, broker: &mut Broker) {
    broker.pause();
    disk.cut_power();
}

fn power_cuts(kind: &str, mode: &str, rounds: u32) {
    let Some(disk) = LoopDisk::new(kind, 8192) else { return };
    let mut broker = Broker::new("flushDiskType=\nmappedFileSizeCommitLog=4MiB");
    broker.set(&format!("commitLogWriteMode={mode}\n{}", disk.setting())).boot();
    let (tracker, mut acknowledged) = (AckTracker::new(&broker, "orders", 4), 0);
    for round in 0..rounds {
        let load = tracker.load(&broker);
        load.wait_for(100);
        std::thread::sleep(round_time(round));
        let crash = Instant::now();
        cut_power(&disk, &mut broker);
        broker.kill();
        acknowledged += load.finish().acknowledged;
        disk.remount();
        broker.set(&cores(fastrand::usize(1..=3))).boot();
        tracker.verify_new(&broker);
        tracker.verify_offsets(&broker, crash);
    }
    tracker.verify(&broker);
    println!(
        "{kind}, {mode}: {rounds} power cuts, {acknowledged} messages acknowledged, none lost"
    );
}

#[test]
fn the_default_mode_loses_nothing_on_ext4() {
    power_cuts("ext4", "auto", 3);
}

#[test]
fn the_default_mode_loses_nothing_on_xfs() {
    power_cuts("xfs", "auto", 3);
}

#[test]
#[ignore = "takes minutes"]
fn soak() {
    for mode in ["auto", "direct"] {
        power_cuts("ext4", mode, 13);
        power_cuts("xfs", mode, 12);
    }
}

/// This also shows that the cut is real: it takes what was not synced.
#[test]
fn an_async_class_loses_its_tail_while_a_sync_class_beside_it_loses_nothing() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut broker = Broker::new(
        "flushIntervalCommitLog=1h
         storageClass.safe.flushDiskType=SYNC_FLUSH
         storageClass.safe.topics=orders",
    );
    broker.set(&disk.setting()).boot();
    let [orders, logs] = ["orders", "logs"].map(|topic| AckTracker::new(&broker, topic, 1));
    logs.fill(&broker, 1);
    broker.restart();
    let synced = logs.bounds(&broker)[0].1;
    orders.fill(&broker, 1);
    logs.fill(&broker, 1);
    disk.cut_power();
    broker.kill();
    disk.remount();
    broker.boot();
    orders.verify(&broker);
    let kept = broker.read(&logs.queues()[0]).len() as u64;
    assert!((synced..2 * synced).contains(&kept), "{kept} messages are left");
}

#[test]
fn a_stop_syncs_under_async_flush() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut broker = Broker::start(&format!("flushIntervalCommitLog=1h\n{}", disk.setting()));
    let tracker = AckTracker::new(&broker, "orders", 4);
    tracker.fill(&broker, 4);
    broker.stop();
    disk.cut_power();
    disk.remount();
    broker.boot();
    tracker.verify(&broker);
}

fn disk_fails(kind: &str, flush: &str) {
    let Some(disk) = LoopDisk::new(kind, 1024) else { return };
    let mut broker = Broker::start(&format!("flushDiskType={flush}\n{}", disk.setting()));
    let tracker = AckTracker::new(&broker, "orders", 4);
    let load = tracker.load(&broker);
    load.wait_for(1000);
    cut_power(&disk, &mut broker);
    broker.signal(Signal::CONT);
    for queue in 0..4 {
        assert_unavailable(tracker.send(&broker, queue, 100), &WHY);
    }
    load.finish();
    let client = broker.client();
    assert_unavailable(block_on(client.create_topic(&TopicConfig::new("late", 1))), &WHY);
    eventually("the status says why", || broker.status()["sends"].contains(WHY[0]));
    assert_says(&broker.log(), &WHY);
    // A pull may fail now, but it must end, and leave the broker standing.
    for queue in tracker.queues() {
        let pulled = block_on(Broker::pull(&broker.client(), &queue, 0));
        assert!(!matches!(pulled, Err(ringmq_client::Error::Timeout { .. })), "{pulled:?}");
    }

    broker.signal(Signal::TERM);
    assert_says(&broker.fails(), &["could not sync"]);
    disk.remount();
    broker.boot();
    if flush == "SYNC_FLUSH" {
        tracker.verify(&broker);
    }
    AckTracker::new(&broker, "afterwards", 4).fill(&broker, 1);
}

#[test]
fn a_failed_disk_refuses_everything_and_says_why() {
    disk_fails("ext4", "SYNC_FLUSH");
    disk_fails("xfs", "SYNC_FLUSH");
}

#[test]
fn a_failed_disk_refuses_under_async_flush_too() {
    disk_fails("ext4", "ASYNC_FLUSH");
    disk_fails("xfs", "ASYNC_FLUSH");
}

#[test]
fn one_failed_disk_stops_the_logs_on_the_others_but_not_their_readers() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut broker = Broker::new("");
    let (good, bad) = (broker.store().join("commitlog"), disk.path().join("commitlog"));
    broker.set(&format!("storePathCommitLog={},{}", good.display(), bad.display())).boot();
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 1);
    disk.cut_power();
    // The queues are on different logs, so the first to be refused is on the failed disk.
    let on_bad_disk = (0..2).find(|&queue| tracker.send(&broker, queue, 100).is_err()).unwrap();
    eventually("the status says why", || broker.status()["sends"].contains(WHY[0]));
    let other = 1 - on_bad_disk;
    assert_unavailable(tracker.send(&broker, other, 100), &[WHY[1], bad.to_str().unwrap()]);
    assert!(broker.read(&tracker.queues()[other as usize]).len() >= 8);
}
