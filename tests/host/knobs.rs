//! The settings for flushing and the page cache do what they say, and lose nothing.

use std::time::{Duration, Instant};

use ringmq_harness::{
    AckTracker, Broker, LoopDisk, Signal, assert_says, cores, eventually, files_in,
};
use ringmq_harness::{run, throughout};
use ringmq_reactor::{File, FileRange};

const NEVER_SYNCS: &str = "flushIntervalCommitLog=1h";

fn reload(broker: &mut Broker, settings: &str, says: &str) {
    broker.set(settings).config_file();
    broker.signal(Signal::HUP);
    broker.wait_for(says);
}

/// The MiB of the first log of messages that are in the page cache, to the nearest 64 KiB.
fn cached_mib(broker: &Broker) -> usize {
    let of_segment = |path| {
        let file = std::fs::File::open(path).unwrap();
        let (len, file) =
            (file.metadata().unwrap().len(), std::sync::Arc::new(File::mapped(file).unwrap()));
        let is_cached =
            |&offset: &u64| FileRange { file: file.clone(), offset, len: 1 }.is_cached(1);
        (0..len).step_by(64 << 10).filter(is_cached).count()
    };
    let segments = files_in(&broker.store().join("commitlog/log-0001")).into_iter();
    segments
        .filter(|path| path.extension().is_some_and(|it| it == "log"))
        .map(of_segment)
        .sum::<usize>()
        / 16
}

#[test]
fn sighup_takes_on_what_can_change_and_says_what_cannot() {
    let mut broker = Broker::start(NEVER_SYNCS);
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 1);
    throughout(Duration::from_secs(1), "it is unsynced", || {
        broker.counter("unsyncedBytes") > 1 << 20
    });

    reload(
        &mut broker,
        "flushIntervalCommitLog=10\nreadAheadBytes=0",
        "keeping the settings as they are",
    );
    assert_eq!(broker.status()["config.flushIntervalCommitLog"], "3600000");
    reload(&mut broker, "readAheadBytes=1MiB\nflushDiskType=SYNC_FLUSH", "3 have changed");
    let said = ["flushIntervalCommitLog is now 10", "the change of flushDiskType needs a restart"];
    assert_says(&broker.log(), &said);
    assert_eq!(broker.status()["config.readAheadBytes"], "1MiB");
    eventually("it is synced", || broker.counter("unsyncedBytes") == 0);
    tracker.verify(&broker);
}

/// Panics if too much stays cached, and returns an error if too little does.
fn limit_the_cache() -> Result<(), String> {
    let mut broker = Broker::new("commitLogWriteMode=buffered\nmappedFileSizeCommitLog=");
    broker.set(&cores(1)).boot();
    let expect_cached = |broker: &Broker, least: usize, what: &str| match cached_mib(broker) {
        mib if mib < least => Err(format!("{what}: {mib} MiB are cached, not {least}")),
        _ => Ok(()),
    };
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 160);
    // Gathered sends map pages, which must not keep them cached.
    reload(&mut broker, "sendfileMinBytes=1GiB", "sendfileMinBytes is now");
    tracker.verify(&broker);
    expect_cached(&broker, 160, "with no limit")?;

    reload(&mut broker, "pageCacheBytes=64MiB", "pageCacheBytes is now");
    eventually("the old pages have gone", || cached_mib(&broker) < 80);
    expect_cached(&broker, 64, "with a limit")?;
    let cold_reads = broker.counter("coldReads");
    tracker.verify(&broker);
    assert!(broker.counter("coldReads") > cold_reads);
    // Longer than the broker waits before it drops pages.
    std::thread::sleep(Duration::from_secs(2));
    expect_cached(&broker, 160, "after a replay")?;

    reload(&mut broker, "dropColdPages=true", "dropColdPages is now");
    tracker.verify(&broker);
    eventually("a replay's pages have gone", || cached_mib(&broker) < 96);
    expect_cached(&broker, 64, "after a replay that leaves nothing")
}

#[test]
fn only_the_newest_of_the_log_stays_cached_and_a_replay_leaves_nothing() {
    // The kernel may reclaim any page by itself. A fault of the broker's shows every time.
    let failures = Vec::from_iter((0..8).map_while(|_| limit_the_cache().err()));
    assert!(failures.len() < 8, "{failures:#?}");
}

#[test]
fn steady_write_back_reaches_the_disk_before_any_sync() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut broker = Broker::new(&format!("{NEVER_SYNCS}\ncommitLogWriteMode=buffered"));
    broker.set(&format!("{}\n{}", cores(1), disk.setting())).boot();
    let device = std::os::unix::fs::MetadataExt::dev(&disk.path().metadata().unwrap());
    let stat =
        format!("/sys/dev/block/{}:{}/stat", rustix::fs::major(device), rustix::fs::minor(device));
    let written_mib = || {
        let sectors = std::fs::read_to_string(&stat)
            .unwrap()
            .split_whitespace()
            .nth(6)
            .unwrap()
            .parse::<u64>();
        sectors.unwrap() >> 11
    };
    let tracker = AckTracker::new(&broker, "orders", 1);
    tracker.fill(&broker, 10);
    let before = written_mib();
    reload(&mut broker, "writeBackBytes=256KiB", "writeBackBytes is now");
    // The kernel would do it by itself after 30 s.
    ringmq_harness::within(Duration::from_secs(20), "it is written back", || {
        written_mib() >= before + 9
    });
    assert!(broker.counter("unsyncedBytes") >= 10 << 20);
}

#[test]
fn sends_share_a_write_when_they_wait_and_not_when_it_is_small() {
    let sends_per_commit = |settings: &str| {
        let broker = Broker::start(&format!("{}\n{settings}", cores(1)));
        let (client, queue) = (broker.client(), ringmq_harness::queue("orders", 0));
        broker.create_topic("orders", 1);
        let send = |_| {
            std::thread::sleep(Duration::from_millis(1));
            let (client, queue) = (client.clone(), queue.clone());
            ringmq_harness::spawn(async move {
                client.send("shop", &queue, &[ringmq_client::Message::new(vec![1; 3000])]).await
            })
        };
        let sends = Vec::from_iter((0..200).map(send));
        sends.into_iter().for_each(|sent| drop(ringmq_harness::block_on(sent).unwrap().unwrap()));
        200 / broker.counter("groupCommits")
    };
    assert!(sends_per_commit("groupCommitWaitMicros=100000") >= 4);
    assert_eq!(sends_per_commit("groupCommitWaitMicros=100000\ngroupCommitBytes=4KiB"), 0);
}

/// Consumers read along, so that their cached pages meet the direct writes.
fn power_cuts(kind: &str, mode: &str) {
    let Some(disk) = LoopDisk::new(kind, 2048) else { return };
    let mut broker = Broker::new(&format!(
        "flushDiskType=SYNC_FLUSH
         mappedFileSizeCommitLog=4000001
         warmMapedFileEnable=true
         commitLogWriteMode={mode}
         groupCommitWaitMicros=100
         busyPollMicros=20"
    ));
    broker.set(&disk.setting()).boot();
    let tracker = AckTracker::new(&broker, "orders", 4);
    for _ in 0..2 {
        let load = tracker.load(&broker);
        tracker.fill(&broker, 12);
        load.wait_for(500);
        assert_eq!(broker.counter("groupCommitsDirect") > 0, mode == "direct");
        let crash = Instant::now();
        broker.pause();
        disk.cut_power();
        broker.kill();
        load.finish();
        disk.remount();
        broker.boot();
        tracker.verify(&broker);
        tracker.verify_offsets(&broker, crash);
    }
    broker.stop();
    run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
}

#[test]
fn direct_writes_survive_power_cuts_on_ext4() {
    power_cuts("ext4", "direct");
}

#[test]
fn direct_writes_survive_power_cuts_on_xfs() {
    power_cuts("xfs", "direct");
}

#[test]
fn warmed_segments_survive_power_cuts() {
    power_cuts("ext4", "buffered");
}

#[test]
fn small_commits_stay_in_the_page_cache_and_large_ones_pass_it_unless_the_disk_spins() {
    let broker = Broker::start(&format!("{}\nflushDiskType=SYNC_FLUSH", cores(1)));
    let tracker = AckTracker::new(&broker, "orders", 1);
    (0..50).for_each(|_| _ = tracker.send(&broker, 0, 1000).unwrap());
    assert_eq!(broker.counter("groupCommitsDirect"), 0);
    (0..50).for_each(|_| _ = tracker.send(&broker, 0, 200_000).unwrap());
    let is_barred = broker.log().contains("writing through the page cache");
    assert_eq!(broker.counter("groupCommitsDirect") > 40, !is_barred);
    tracker.verify(&broker);
    assert_eq!(broker.counter("coldReads"), 0);
}

#[test]
fn direct_writes_are_refused_where_they_are_not_known_to_be_safe() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let settings =
        format!("commitLogWriteMode=direct\nstorePathRootDir={}", folder.path().display());
    assert_says(&Broker::new(&settings).launch().fails(), &["neither ext4 nor XFS", "=buffered"]);
}
