//! `ringmq store backup`, and brokers that start on what it has made.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use ringmq_client::Message;
use ringmq_harness::*;

use crate::retention::await_empty;
use crate::{SMALL_SEGMENTS, files_ending};

fn begin(broker: &Broker, into: &Path) -> Process {
    let store = broker.store();
    Process::spawn(ringmq([
        "store",
        "backup",
        store.to_str().unwrap(),
        "--into",
        into.to_str().unwrap(),
    ]))
}

/// On a copy, which leaves the backup fit to be extended.
fn restored(backup: &Path) -> Broker {
    let broker = Broker::new(SMALL_SEGMENTS);
    let copied =
        std::process::Command::new("cp").arg("-r").arg(backup).arg(broker.store()).status();
    assert!(copied.unwrap().success());
    broker
}

fn booted(backup: &Path) -> Broker {
    boot(restored(backup))
}

fn boot(mut broker: Broker) -> Broker {
    run(["store", "check", broker.store().to_str().unwrap()]).succeeds();
    broker.boot();
    assert!(!broker.log().contains("rebuilding") && !broker.log().contains("torn"));
    broker
}

#[test]
fn one_taken_under_load_has_all_that_was_acknowledged_before_it() {
    let (broker, folder) = (Broker::start(SMALL_SEGMENTS), scratch());
    let tracker = AckTracker::new(&broker, "orders", 4);
    let load = tracker.load(&broker);
    let backups = [(); 3].map(|()| {
        load.wait_for(300);
        let before = tracker.bounds(&broker);
        begin(&broker, folder.path()).succeeds();
        (restored(folder.path()), before)
    });
    assert!(load.finish().errors.is_empty());
    let originals = Vec::from_iter(tracker.queues().iter().map(|queue| broker.read(queue)));
    for (copy, before) in backups {
        let copy = boot(copy);
        for ((queue, original), (_, acknowledged)) in
            tracker.queues().iter().zip(&originals).zip(before)
        {
            let kept = copy.read(queue);
            assert!(kept.len() as u64 >= acknowledged && original.starts_with(&kept));
            let offset = block_on(copy.client().consumer_offset(AckTracker::GROUP, queue)).unwrap();
            assert!(offset <= Some(kept.len() as u64));
        }
    }
    begin(&broker, folder.path()).succeeds();
    tracker.verify(&booted(folder.path()));
}

#[test]
fn all_logs_end_at_one_moment() {
    let (broker, folder) = (Broker::start("logCount=4"), scratch());
    broker.create_topic("relay", 4);
    AckTracker::new(&broker, "bulk", 4).fill(&broker, 16);
    let client = broker.client();
    let relay = spawn(async move {
        for turn in 0.. {
            client.send("p", &queue("relay", turn % 4), &[Message::new("next")]).await.unwrap();
        }
    });
    for _ in 0..3 {
        begin(&broker, folder.path()).succeeds();
        let copy = booted(folder.path());
        let ends =
            [0, 1, 2, 3].map(|id| block_on(copy.client().max_offset(&queue("relay", id))).unwrap());
        assert!(ends.is_sorted_by(|a, b| a >= b) && ends[0] - ends[3] <= 1, "{ends:?}");
    }
    assert!(!relay.is_finished());
    relay.abort();
}

#[test]
fn a_later_one_copies_only_what_is_new_and_follows_retention() {
    let (mut broker, folder) = (Broker::start(SMALL_SEGMENTS), scratch());
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 8);
    assert_says(&begin(&broker, folder.path()).succeeds(), &["8.0 MiB were new"]);
    let oldest = folder.path().join("commitlog/log-0001");
    let oldest = files_in(&oldest).swap_remove(0);
    let written = || oldest.metadata().map(|it| (it.ino(), it.modified().unwrap())).unwrap();
    let before = written();
    tracker.fill(&broker, 1);
    assert_says(&begin(&broker, folder.path()).succeeds(), &["1.0 MiB were new"]);
    assert_eq!(written(), before);
    tracker.verify(&booted(folder.path()));

    tracker.fill(&broker, 4);
    broker.set("fileReservedTime=1s\ndeleteWhen=*\ncleanResourceInterval=100").restart();
    await_empty(&broker, &tracker);
    broker.set("fileReservedTime=1h").restart();
    tracker.fill(&broker, 1);
    begin(&broker, folder.path()).succeeds();
    assert!(!oldest.exists());
    let copy = booted(folder.path());
    assert_eq!(tracker.bounds(&copy), tracker.bounds(&broker));
    tracker.verify_kept(&copy);
}

/// Kills a run once it has made another segment. False if it had finished by then.
fn interrupt(broker: &Broker, into: &Path) -> bool {
    let count = || files_ending(into, "log").len();
    let (before, mut running) = (count(), begin(broker, into));
    while count() <= before + 1 && running.is_running() {}
    if running.is_running() {
        running.kill();
    }
    // Log 0 is the first to lose its marker.
    !files_ending(&into.join("commitlog/log-0000"), "cut").is_empty()
        && !into.join("unfinished").exists()
}

#[test]
fn an_interrupted_one_leaves_the_last_whole_or_none() {
    let broker = Broker::start(SMALL_SEGMENTS);
    let tracker = AckTracker::new(&broker, "orders", 2);
    tracker.fill(&broker, 24);
    let folder = eventually_some("a first one is interrupted", || {
        let folder = scratch();
        let _ = interrupt(&broker, folder.path());
        folder.path().join("unfinished").exists().then_some(folder)
    });
    assert_says(&restored(folder.path()).launch().fails(), &["was interrupted"]);

    let ends = eventually_some("a later one is interrupted", || {
        begin(&broker, folder.path()).succeeds();
        let ends = tracker.bounds(&broker);
        tracker.fill(&broker, 24);
        interrupt(&broker, folder.path()).then_some(ends)
    });
    let mut copy = restored(folder.path());
    copy.boot();
    assert_eq!(tracker.bounds(&copy), ends);
    begin(&broker, folder.path()).succeeds();
    tracker.verify(&booted(folder.path()));
}

#[test]
fn it_overwrites_nothing_and_hides_no_damage() {
    let (mut broker, other, folder) = (Broker::start(SMALL_SEGMENTS), Broker::start(""), scratch());
    AckTracker::new(&broker, "orders", 1).fill(&broker, 4);
    begin(&broker, folder.path()).succeeds();
    let mut used = booted(folder.path());
    used.create_topic("elsewhere", 1);
    assert_says(&begin(&broker, &used.store()).fails(), &["a broker or another backup is using"]);
    used.stop();
    let (files, before) = (scratch(), fingerprint(&used.store()));
    std::fs::write(files.path().join("notes"), "mine").unwrap();
    for (source, into, why) in [
        (&broker, &*used.store(), "a broker has run on"),
        (&other, folder.path(), "another store"),
        (&broker, &broker.store(), "the store itself"),
        (&broker, files.path(), "other files"),
    ] {
        assert_says(&begin(source, into).fails(), &[why]);
    }
    assert_eq!(fingerprint(&used.store()), before);

    std::fs::remove_file(used.store().join("replica")).unwrap();
    assert_says(&begin(&broker, &used.store()).fails(), &["frames that the store has lost"]);
    let is_busy = |log: &std::path::PathBuf| files_ending(log, "log").len() > 2;
    let logs = ["log-0001", "log-0002"].map(|log| folder.path().join("commitlog").join(log));
    std::fs::remove_file(&files_ending(logs.iter().find(|it| is_busy(it)).unwrap(), "log")[1])
        .unwrap();
    assert_says(&begin(&broker, folder.path()).fails(), &["lacks a segment"]);

    broker.stop();
    let is_full =
        |path: &&std::path::PathBuf| std::fs::read(path).unwrap()[100_000..100_008] != [0; 8];
    let segments = files_ending(&broker.store(), "log");
    let segment = std::fs::File::options().write(true).open(segments.iter().find(is_full).unwrap());
    segment.unwrap().write_all_at(b"rot", 100_000).unwrap();
    assert_says(&begin(&broker, scratch().path()).fails(), &["is damaged at byte"]);
}
