//! A topic's own retention, with the archive in a folder.

use std::os::unix::fs::FileExt;

use crate::*;

/// Segments go at once, but for what a topic keeps.
pub const SHORT_CLASS: &str = "fileReservedTime=1s";

fn start(settings: &str) -> KafkaBroker {
    KafkaBroker::start(&format!("{EAGER}\n{settings}"))
}

fn archived(settings: &str) -> (KafkaBroker, History) {
    let broker = start(&format!("{SHORT_CLASS}\n{settings}"));
    set_topic(&broker, "kept", 1, "+retention.ms=-1");
    let history = History::send(&broker, "kept");
    fill(&broker, 10);
    history.await_archived(&broker);
    (broker, history)
}

#[test]
fn a_topic_that_is_kept_for_ever_holds_none_of_its_neighbours_bytes() {
    let (mut broker, history) = archived("");
    eventually("the neighbour has expired", || first_offset(&broker, "filler") == 80);
    let archive = broker.store().join("archive");
    assert!((MIB / 2..3 * MIB / 2).contains(&bytes_in(&archive)), "{}", bytes_in(&archive));
    history.verify(&broker);

    broker.kill();
    store_command(&broker, "check").succeeds();
    std::fs::remove_dir_all(broker.store().join("index")).unwrap();
    broker.boot();
    history.verify(&broker);
    history.consume(&broker);

    set_topic(&broker, "kept", 1, "+retention.ms=1");
    eventually("it has expired", || first_offset(&broker, "kept") == 60);
    eventually("its space has returned", || bytes_in(&archive) < 10_000);
}

#[test]
fn a_deleted_topics_space_returns() {
    let (broker, _) = archived("");
    connect(&broker).ok(&asks::delete_topic("kept"));
    eventually("its space has returned", || bytes_in(&broker.store().join("archive")) < 10_000);
}

#[test]
fn a_short_retention_expires_and_frees_its_bytes_beside_a_neighbour_that_stays() {
    let mut broker = start("");
    broker.create_topic("usual", 1);
    let history = History::send(&broker, "usual");
    fill(&broker, 20);
    assert!(!broker.store().join("archive").exists(), "a broker that needs no archive has one");

    set_topic(&broker, "filler", 1, "+retention.ms=1");
    eventually("it has expired", || first_offset(&broker, "filler") == 160);
    eventually("its space has returned", || bytes_in(&broker.store()) < 14 * MIB);
    history.verify(&broker);

    set_topic(&broker, "filler", 1, "-retention.ms");
    broker.kill();
    broker.boot();
    assert_eq!(first_offset(&broker, "filler"), 160, "a longer retention brings nothing back");
    history.verify(&broker);
}

#[test]
fn a_limit_in_bytes_keeps_each_queues_newest() {
    let broker = start("");
    fill(&broker, 4);
    set_topic(&broker, "filler", 1, &format!("+retention.bytes={MIB}"));
    eventually("the oldest have gone", || first_offset(&broker, "filler") >= 24);
    throughout(MOMENT, "the limit is kept full", || first_offset(&broker, "filler") == 24);
}

#[test]
fn a_topic_can_wait_for_its_slowest_group() {
    let broker = start(SHORT_CLASS);
    set_topic(&broker, "jobs", 1, "+retention.until.consumed=true,+retention.ms=1");
    let history = History::send(&broker, "jobs");
    fill(&broker, 3);
    history.await_archived(&broker);
    throughout(MOMENT, "it waits for a first group", || first_offset(&broker, "jobs") == 0);

    let commit = |group, offset| {
        broker.create_group(group);
        block_on(broker.client().commit_offset(group, &queue("jobs", 0), offset)).unwrap();
    };
    commit("slow", 10);
    commit("fast", 50);
    eventually("what both have read has gone", || first_offset(&broker, "jobs") == 10);
    throughout(MOMENT, "the rest stays", || first_offset(&broker, "jobs") == 10);
    commit("slow", 60);
    eventually("it goes on", || first_offset(&broker, "jobs") == 50);
}

#[test]
fn a_backup_has_the_archive() {
    let ((broker, history), copy) = (archived(""), KafkaBroker::new(EAGER));
    let (store, into) = (broker.store(), copy.store());
    run(["store", "backup", store.to_str().unwrap(), "--into", into.to_str().unwrap()]).succeeds();
    let mut copy = copy;
    store_command(&copy, "check").succeeds();
    copy.boot();
    history.verify(&copy);
}

#[test]
fn a_damaged_object_is_an_error_until_a_repair_gives_it_up() {
    let (mut broker, _) = archived("");
    broker.stop();
    let objects = files_in(&broker.store().join("archive"));
    let data = objects.iter().filter(|it| it.extension().is_some_and(|it| it == "data"));
    let object = data.max_by_key(|it| it.metadata().unwrap().len()).unwrap();
    std::fs::File::options().write(true).open(object).unwrap().write_at(b"!", 9000).unwrap();
    let name = object.file_name().unwrap().to_str().unwrap();
    let mut check = store_command(&broker, "check");
    check.fails();
    assert_says(&check.log(), &[name]);

    broker.boot();
    let pull = |at| block_on(Broker::pull(&broker.client(), &queue("kept", 0), at));
    let refusal = (0..60).find_map(|at| pull(at).err()).expect("an error");
    assert_says(&refusal.to_string(), &["damaged", "store repair"]);
    await_failure(&broker, name);

    broker.stop();
    store_command(&broker, "repair").succeeds();
    store_command(&broker, "check").succeeds();
    broker.boot();
    assert!(compaction::pull_all(&broker, "kept").len() < 60);
}

#[test]
fn a_short_retention_keeps_what_suppresses_duplicates() {
    let mut broker = start("");
    set_topic(&broker, "jobs", 1, "+retention.ms=1,+dedup.window=600");
    connect(&broker).ok(&asks::keyed("jobs", 0, "once"));
    throughout(MOMENT, "it stays for the window", || first_offset(&broker, "jobs") == 0);
    broker.restart();
    connect(&broker).ok(&asks::keyed("jobs", 0, "once"));
    assert_eq!(connect(&broker).max_offset("jobs", 0), 1);
}
