//! `kill -9`, of a broker under load and of one that is recovering.

use std::time::{Duration, Instant};

use ringmq_harness::{AckTracker, Broker, Signal, TIMEOUT, assert_says, cores, eventually};

use crate::{MIB, SMALL_SEGMENTS, index_files, round_time};

fn kill_rounds(flush: &str, mode: &str, rounds: u32) {
    let settings = format!("flushDiskType={flush}\ncommitLogWriteMode={mode}");
    let mut broker = Broker::start(&format!("{settings}\nmappedFileSizeCommitLog=4MiB"));
    let (tracker, mut acknowledged) = (AckTracker::new(&broker, "orders", 4), 0);
    for round in 0..rounds {
        let load = tracker.load(&broker);
        load.wait_for(100);
        std::thread::sleep(round_time(round));
        let crash = Instant::now();
        broker.kill();
        // At once, while the dead broker's rings may still be writing.
        broker.set(&cores(fastrand::usize(1..=3))).launch();
        let tally = load.finish();
        assert!(tally.errors.iter().all(|error| error.is_network()), "{:?}", tally.errors);
        acknowledged += tally.acknowledged;
        broker.wait_for("boot success");
        tracker.verify_new(&broker);
        tracker.verify_offsets(&broker, crash);
    }
    tracker.verify(&broker);
    println!("{flush}, {mode}: {rounds} kills, {acknowledged} messages acknowledged, none lost");
}

#[test]
fn async_flush_loses_nothing() {
    kill_rounds("ASYNC_FLUSH", "auto", 4);
}

#[test]
fn sync_flush_loses_nothing() {
    kill_rounds("SYNC_FLUSH", "auto", 4);
}

#[test]
fn direct_writes_lose_nothing() {
    kill_rounds("ASYNC_FLUSH", "direct", 3);
}

#[test]
#[ignore = "takes minutes"]
fn soak() {
    for mode in ["auto", "direct"] {
        kill_rounds("ASYNC_FLUSH", mode, 25);
        kill_rounds("SYNC_FLUSH", mode, 25);
    }
}

/// A killed broker with a hundred segments.
fn crashed_broker() -> (Broker, AckTracker) {
    let mut broker = Broker::start(SMALL_SEGMENTS);
    let tracker = AckTracker::new(&broker, "orders", 4);
    tracker.fill(&broker, 64);
    let load = tracker.load(&broker);
    load.wait_for(500);
    broker.kill();
    load.finish();
    (broker, tracker)
}

/// Starts the broker, and returns as soon as its recovery has made another index file.
fn launch_into_recovery(broker: &mut Broker) {
    let (before, start) = (index_files(broker).len(), Instant::now());
    broker.launch();
    while index_files(broker).len() <= before && !broker.stdout().contains("boot success") {
        assert!(broker.is_running() && start.elapsed() < TIMEOUT, "recovery does not advance");
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn delete_indexes(broker: &Broker) {
    std::fs::remove_dir_all(broker.store().join("index")).unwrap();
}

#[test]
fn recovery_survives_being_killed() {
    let (mut broker, tracker) = crashed_broker();
    delete_indexes(&broker);
    let mut interruptions = 0;
    eventually("recovery has been interrupted ten times", || {
        launch_into_recovery(&mut broker);
        std::thread::sleep(Duration::from_micros(fastrand::u64(..5000)));
        broker.kill();
        match broker.stdout().contains("boot success") {
            true => delete_indexes(&broker),
            false => interruptions += 1,
        }
        interruptions == 10
    });
    broker.boot();
    tracker.verify(&broker);
}

#[test]
fn a_long_recovery_shows_progress() {
    let (mut broker, tracker) = crashed_broker();
    eventually("a recovery reports", || {
        delete_indexes(&broker);
        launch_into_recovery(&mut broker);
        // It reports once a second.
        broker.signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(1100));
        broker.signal(Signal::CONT);
        broker.wait_for("boot success");
        tracker.verify(&broker);
        broker.kill();
        broker.log().contains("recovering log")
    });
    assert_says(&broker.log(), &["replayed", "MiB of at most"]);
}

#[test]
fn recovery_reads_the_tail_and_not_the_store() {
    let bytes_read = |broker: &Broker| {
        let io = std::fs::read_to_string(format!("/proc/{}/io", broker.pid())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<u64>().ok()).unwrap()
    };
    let (mut broker, _) = crashed_broker();
    broker.boot();
    let with_checkpoints = bytes_read(&broker);
    broker.kill();
    delete_indexes(&broker);
    broker.boot();
    let without = bytes_read(&broker);
    assert!(without > 64 * MIB && with_checkpoints < without / 3, "{with_checkpoints}, {without}");
}
