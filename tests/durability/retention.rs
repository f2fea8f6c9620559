//! Deleting by age and by size, and what must outlast it.

use std::process::Command;

use ringmq_client::PullStatus;
use ringmq_harness::{AckTracker, Broker, assert_says, block_on, eventually, scratch};
use ringmq_remoting::body::SubscriptionGroupConfig;

use crate::{
    MIB, SMALL_SEGMENTS, assert_unavailable, bytes_in, files_ending, index_files, let_retention_run,
};

fn hour() -> u32 {
    let date = Command::new("date").arg("+%H").output().unwrap();
    String::from_utf8_lossy(&date.stdout).trim().parse().unwrap()
}

/// A `deleteWhen` line that does not come round during a test.
pub fn another_hour() -> String {
    format!("deleteWhen={:02}", (hour() + 12) % 24)
}

fn eager_broker(settings: &str) -> Broker {
    Broker::start(&format!("{SMALL_SEGMENTS}\ncleanResourceInterval=100\n{settings}"))
}

pub fn await_empty(broker: &Broker, tracker: &AckTracker) {
    eventually("every message has gone", || tracker.bounds(broker).iter().all(|(a, b)| a == b));
}

/// The files that have been deleted, but whose space the broker still holds. The disk's probe is
/// none of them: it never had a name, so the kernel lists it as `#INODE (deleted)`.
pub fn held_open(broker: &Broker) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
    let targets = descriptors.flatten().filter_map(|entry| entry.path().read_link().ok());
    let names = targets.filter_map(|target| Some(target.file_name()?.display().to_string()));
    names.filter(|name| name.ends_with("(deleted)") && !name.starts_with('#')).count()
}

#[test]
fn segments_go_once_they_have_expired_and_their_hour_has_come() {
    let mut broker = eager_broker("fileReservedTime=1h\ndeleteWhen=*");
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 6);
    let_retention_run();
    tracker.verify(&broker);

    broker.set("fileReservedTime=1s").set(&another_hour()).restart();
    let_retention_run();
    tracker.verify(&broker);

    broker.set(&format!("deleteWhen={:02};{:02}", hour(), (hour() + 1) % 24)).restart();
    await_empty(&broker, &tracker);
}

#[test]
fn with_every_message_expired_and_no_checkpoint_the_state_is_all_there() {
    let mut broker = eager_broker("");
    let tracker = AckTracker::new(&broker, "orders", 4);
    let group = SubscriptionGroupConfig { retry_max_times: 3, ..SubscriptionGroupConfig::new("g") };
    block_on(broker.client().create_group(&group)).unwrap();
    for queue in tracker.queues() {
        tracker.send(&broker, queue.queue_id, 100).unwrap();
        block_on(broker.client().commit_offset("g", &queue, 1)).unwrap();
    }
    tracker.fill(&broker, 7);
    let topics = block_on(broker.client().topics()).unwrap();
    let ends: Vec<_> = tracker.bounds(&broker).iter().map(|&(_, next)| (next, next)).collect();

    broker.set("fileReservedTime=0\ndeleteWhen=*").restart();
    await_empty(&broker, &tracker);
    eventually("each log has one segment", || files_ending(&broker.store(), "log").len() == 3);
    broker.kill();
    std::fs::remove_dir_all(broker.store().join("index")).unwrap();
    broker.set("fileReservedTime=").boot();

    let client = broker.client();
    assert_eq!(block_on(client.topics()).unwrap(), topics);
    assert_eq!(block_on(client.groups()).unwrap()["g"], group);
    assert_eq!(tracker.bounds(&broker), ends);
    for (queue, (_, next)) in tracker.queues().iter().zip(ends) {
        assert_eq!(block_on(client.consumer_offset("g", queue)).unwrap(), Some(1));
        let pulled = block_on(Broker::pull(&client, queue, 1)).unwrap();
        assert_eq!((pulled.status, pulled.next_offset), (PullStatus::OffsetMoved, next));
        assert_eq!(tracker.send(&broker, queue.queue_id, 100).unwrap(), next);
    }
    tracker.verify_kept(&broker);
}

#[test]
fn deletion_under_load_fails_no_request_and_frees_index_files() {
    let broker = eager_broker("fileReservedTime=500ms\ndeleteWhen=*");
    let tracker = AckTracker::new(&broker, "orders", 4);
    let load = tracker.load(&broker);
    eventually("many segments have gone", || broker.log().matches("deleting").count() >= 30);
    let errors = load.finish().errors;
    assert!(errors.is_empty(), "{errors:?}");
    await_empty(&broker, &tracker);
    eventually("the index files have gone", || index_files(&broker).len() <= 3);
    eventually("their space is free", || held_open(&broker) == 0);
}

#[test]
fn kills_in_the_middle_of_deletion_lose_only_the_oldest() {
    let mut broker = eager_broker("maxStoreBytes=12MiB");
    let tracker = AckTracker::new(&broker, "orders", 4);
    for _ in 0..4 {
        let load = tracker.load(&broker);
        broker.wait_for("deleting");
        std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(..20)));
        let crash = std::time::Instant::now();
        broker.kill();
        load.finish();
        broker.set("maxStoreBytes=").boot();
        tracker.verify_kept(&broker);
        tracker.verify_offsets(&broker, crash);
        broker.set("maxStoreBytes=12MiB").restart();
    }
}

#[test]
fn a_limit_in_bytes_keeps_the_newest() {
    let broker = eager_broker("maxStoreBytes=16MiB");
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 48);
    // The 2 MiB of log 0 are not counted.
    eventually("the store shrinks", || bytes_in(&broker.store()) <= 18 * MIB + 4096);
    let_retention_run();
    assert!(bytes_in(&broker.store()) >= 14 * MIB);
    tracker.verify_kept(&broker);
}

#[test]
fn a_limit_in_bytes_refuses_if_it_may_not_delete() {
    let mut broker = eager_broker("maxStoreBytes=8MiB\ncleanFileForciblyEnable=false");
    let tracker = AckTracker::new(&broker, "orders", 2);
    eventually("sends are refused", || tracker.try_fill(&broker, 1).is_err());
    assert_unavailable(tracker.send(&broker, 0, 100), &["maxStoreBytes allows 8 MiB"]);
    // A start removes the two spare segments, which count towards the limit.
    broker.set("maxStoreBytes=6MiB").restart();
    assert_unavailable(tracker.send(&broker, 0, 100), &["maxStoreBytes allows 6 MiB"]);
    tracker.verify(&broker);

    broker.set("fileReservedTime=1s").set(&another_hour()).restart();
    eventually("expiry makes room", || tracker.send(&broker, 0, 100).is_ok());
}

#[test]
fn logs_spread_over_several_folders_and_a_missing_one_is_noticed() {
    let disks = scratch();
    let [a, b, c] = ["a", "b", "c"].map(|name| disks.path().join(name));
    let list = |folders: &[&std::path::PathBuf]| {
        let folders: Vec<_> = folders.iter().map(|folder| folder.to_str().unwrap()).collect();
        format!("storePathCommitLog={}", folders.join(","))
    };
    let mut broker = eager_broker(&list(&[&a, &b]));
    let tracker = AckTracker::new(&broker, "orders", 4);
    tracker.fill(&broker, 12);
    assert!(bytes_in(&a) >= 6 * MIB && bytes_in(&b) >= 6 * MIB);
    assert!(files_ending(&broker.store(), "log").is_empty());
    broker.stop();

    std::fs::rename(&b, &c).unwrap();
    assert_says(&broker.launch().fails(), &["is in none of", "mount the disk"]);
    broker.set(&list(&[&c, &a])).boot();
    tracker.verify(&broker);
}

#[test]
fn a_small_limit_gets_few_logs_and_one_too_small_stops_the_start() {
    let mut broker = Broker::start(&format!("maxStoreBytes=100MiB\n{}", ringmq_harness::cores(8)));
    assert_eq!(broker.counter("logs"), 2);
    let tracker = AckTracker::new(&broker, "orders", 8);
    tracker.fill(&broker, 16);
    let_retention_run();
    tracker.verify(&broker);
    broker.stop();
    assert_says(&broker.set("logCount=8").launch().fails(), &["maxStoreBytes", "8 logs", "384MiB"]);
}
