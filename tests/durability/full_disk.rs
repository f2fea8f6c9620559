//! Disks of 512 MiB that fill up, with 16 MiB segments.

use std::time::Duration;

use ringmq_harness::{AckTracker, Broker, LoopDisk, assert_says, block_on, eventually, within};

use crate::{MIB, assert_unavailable, let_retention_run};

const RESUME_WITHIN: Duration = Duration::from_secs(10);
const DELETES_UNEXPIRED: &str = "cleanFileForciblyEnable=true";

/// It goes by RocketMQ's percentages.
fn broker_on(disk: &LoopDisk, settings: &str) -> Broker {
    Broker::start(&format!("diskMinFreeBytes=\n{}\n{settings}", disk.setting()))
}

fn await_refusal(broker: &Broker) {
    eventually("sends are refused", || broker.status()["sends"].starts_with("refused"));
}

fn await_writes(broker: &Broker, tracker: &AckTracker) {
    within(RESUME_WITHIN, "writes resume", || {
        (0..2).all(|queue| tracker.send(broker, queue, MIB as usize).is_ok())
    });
}

/// Reads, offset commits and restarts of both kinds all work, and sends are still refused.
fn assert_serves_while_full(broker: &mut Broker, tracker: &AckTracker, disk: &LoopDisk) {
    let queue = tracker.queues().remove(0);
    broker.create_group("billing");
    for (offset, is_killed) in [(3, true), (5, false)] {
        tracker.verify(broker);
        block_on(broker.client().commit_offset("billing", &queue, offset)).unwrap();
        if is_killed {
            std::thread::sleep(Duration::from_secs(1));
            broker.kill();
        } else {
            broker.stop();
        }
        disk.exhaust();
        broker.boot();
        let stored = block_on(broker.client().consumer_offset("billing", &queue));
        assert_eq!(stored.unwrap(), Some(offset));
        assert_unavailable(tracker.send(broker, 0, 100), &["full", disk.path().to_str().unwrap()]);
    }
    tracker.verify(broker);
}

fn filled_by_the_broker(kind: &str) {
    let Some(disk) = LoopDisk::new(kind, 512) else { return };
    disk.occupy(60);
    let mut broker = broker_on(&disk, "");
    let tracker = AckTracker::new(&broker, "orders", 2);
    let refused = tracker.try_fill(&broker, 512);
    assert_unavailable(refused, &[disk.path().to_str().unwrap(), "fileReservedTime"]);
    await_refusal(&broker);
    assert_serves_while_full(&mut broker, &tracker, &disk);
    disk.occupy(0);
    await_writes(&broker, &tracker);
    tracker.fill(&broker, 40);
    tracker.verify(&broker);
}

#[test]
fn filled_by_the_broker_on_ext4() {
    filled_by_the_broker("ext4");
}

#[test]
fn filled_by_the_broker_on_xfs() {
    filled_by_the_broker("xfs");
}

fn filled_by_another_program(kind: &str) {
    let Some(disk) = LoopDisk::new(kind, 512) else { return };
    let mut broker = broker_on(&disk, "flushDiskType=SYNC_FLUSH");
    let tracker = AckTracker::new(&broker, "orders", 2);
    let load = tracker.load_sends(&broker);
    load.wait_for(2000);
    disk.exhaust();
    await_refusal(&broker);
    assert_unavailable(tracker.send(&broker, 0, 100), &["% full", "free some space"]);
    let errors = load.finish().errors;
    assert!(errors.iter().all(|error| error.code() == Some(14)), "{errors:?}");
    assert_serves_while_full(&mut broker, &tracker, &disk);
    disk.occupy(0);
    await_writes(&broker, &tracker);
    tracker.fill(&broker, 40);
    tracker.verify(&broker);
}

#[test]
fn filled_by_another_program_on_ext4() {
    filled_by_another_program("ext4");
}

#[test]
fn filled_by_another_program_on_xfs() {
    filled_by_another_program("xfs");
}

#[test]
fn with_no_block_left_the_broker_can_still_delete_its_way_out() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut broker = broker_on(&disk, DELETES_UNEXPIRED);
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 200);
    broker.kill();
    disk.exhaust();
    broker.boot();
    await_writes(&broker, &tracker);
    assert!(tracker.deleted(&broker) > 0);
    broker.restart();
    tracker.verify_kept(&broker);
}

#[test]
fn the_default_segment_size_does_not_wedge_a_small_disk() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let broker =
        broker_on(&disk, &format!("mappedFileSizeCommitLog=\nlogCount=6\n{DELETES_UNEXPIRED}"));
    let tracker = AckTracker::new(&broker, "orders", 6);
    // More than the disk holds. Sends may outrun the deletions, but never for long.
    for _ in 0..300 {
        within(RESUME_WITHIN, "writes resume", || tracker.try_fill(&broker, 2).is_ok());
    }
    let kept: u64 = tracker.bounds(&broker).iter().map(|(min, next)| next - min).sum();
    assert!(kept * (64 << 10) > 100 * MIB, "only {kept} messages are kept");
}

#[test]
fn above_75_percent_expired_segments_go_at_any_hour() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let never = crate::retention::another_hour();
    let broker =
        broker_on(&disk, &format!("fileReservedTime=0\ncleanResourceInterval=100\n{never}"));
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 40);
    disk.occupy(73);
    let_retention_run();
    assert_eq!(tracker.deleted(&broker), 0);
    disk.occupy(77);
    eventually("expired messages go", || tracker.deleted(&broker) > 0);
    assert!(!broker.log().contains("unexpired"));
}

#[test]
fn above_85_percent_the_oldest_go_if_the_user_asks_and_each_groups_loss_is_counted() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let broker =
        broker_on(&disk, &format!("cleanResourceInterval=100\nlogCount=1\n{DELETES_UNEXPIRED}"));
    let tracker = AckTracker::new(&broker, "orders", 1);
    tracker.fill(&broker, 100);
    let (queue, end) = (tracker.queues().remove(0), tracker.bounds(&broker)[0].1);
    for (group, offset) in [("idle", 0), ("slow", 100), ("done", end)] {
        broker.create_group(group);
        block_on(broker.client().commit_offset(group, &queue, offset)).unwrap();
    }
    disk.occupy(83);
    let_retention_run();
    assert_eq!(tracker.deleted(&broker), 0);

    disk.occupy(87);
    eventually("the loss is counted", || broker.counter("deletedUnread") > 0);
    let_retention_run();
    let deleted = tracker.deleted(&broker);
    assert!(deleted <= 256, "one segment was enough, but {deleted} messages went");
    assert_eq!(broker.counter("deletedUnread.idle"), deleted);
    assert_eq!(broker.counter("deletedUnread.slow"), deleted - 100);
    assert_eq!(broker.counter("deletedUnread"), 2 * deleted - 100);
    assert_says(&broker.log(), &[&format!("group idle lost {deleted} messages of topic orders")]);
    tracker.send(&broker, 0, 100).unwrap();
    tracker.verify_kept(&broker);
}

#[test]
fn above_90_percent_by_df_sends_are_refused_until_85_and_nothing_is_deleted() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let broker = broker_on(&disk, "cleanResourceInterval=100");
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 72);
    for (percent, accepts) in [(88, true), (92, false), (87, false), (83, true)] {
        disk.occupy(percent);
        eventually("the broker agrees with df", || {
            let mut df = std::process::Command::new("df");
            let df = df.arg("--output=pcent").arg(disk.path()).output().unwrap().stdout;
            let ratio: f64 = broker.status()["commitLogDiskRatio"].parse().unwrap();
            String::from_utf8_lossy(&df).contains(&format!(" {:.0}%", ratio * 100.0))
        });
        let_retention_run();
        assert_eq!(tracker.send(&broker, 0, 100).is_ok(), accepts, "at {percent}%");
    }
    tracker.verify(&broker);
}

#[test]
fn by_free_bytes_a_disk_that_is_95_percent_full_is_fine() {
    let Some(disk) = LoopDisk::new("ext4", 8192) else { return };
    disk.occupy(95);
    let broker = broker_on(&disk, "diskMinFreeBytes=64MiB\ncleanResourceInterval=100");
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 40);
    let_retention_run();
    tracker.verify(&broker);
    disk.exhaust();
    await_refusal(&broker);
    assert_unavailable(tracker.send(&broker, 0, 100), &["diskMinFreeBytes"]);
}
