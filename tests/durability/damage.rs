//! Damage to synced data is never taken for a torn tail.

use std::path::Path;

use ringmq_harness::{AckTracker, Broker, Process, assert_says, fingerprint, run};

use crate::{SMALL_SEGMENTS, cut_in_half, flip_byte, index_files, segments};

/// A stopped broker whose one log has a dozen segments.
fn stopped_broker() -> (Broker, AckTracker) {
    let mut broker = Broker::start(&format!("{SMALL_SEGMENTS}\nlogCount=1"));
    let tracker = AckTracker::new(&broker, "orders", 1);
    tracker.fill(&broker, 8);
    broker.stop();
    (broker, tracker)
}

fn store_tool(tool: &str, broker: &Broker) -> Process {
    run(["store", tool, broker.store().to_str().unwrap()])
}

/// Flips a byte of the segment's first message, and returns how an error names its frame.
/// That need not be the first frame: an empty one comes before it if the index has lagged.
fn damage_first_message(segment: &Path) -> String {
    const IN_BODY: usize = 1000;
    flip_byte(segment, IN_BODY as u64);
    let frame = memchr::memmem::rfind(&std::fs::read(segment).unwrap()[..IN_BODY], b"\xa7rng");
    format!("at byte {} ", frame.expect("a segment begins with a frame"))
}

#[track_caller]
fn assert_start_names(broker: &mut Broker, file: &Path) -> String {
    let logs = broker.store().join("commitlog");
    let before = fingerprint(&logs);
    let error = broker.launch().fails();
    assert_says(&error, &[file.to_str().unwrap(), "at byte", "ringmq store repair"]);
    assert_eq!(fingerprint(&logs), before, "a refused start has changed the log");
    error
}

#[test]
fn a_flipped_byte_in_the_synced_tail_stops_the_start() {
    let mut broker = Broker::start("flushDiskType=SYNC_FLUSH\nlogCount=1");
    let tracker = AckTracker::new(&broker, "orders", 1);
    tracker.fill(&broker, 2);
    broker.kill();
    let segment = segments(&broker, 1).remove(0);
    flip_byte(&segment, 1000);
    assert_says(&assert_start_names(&mut broker, &segment), &["at byte 0 "]);

    flip_byte(&segment, 1000);
    broker.boot();
    tracker.verify(&broker);
}

#[test]
fn a_missing_or_short_segment_stops_the_start() {
    for harm in [cut_in_half, |path: &Path| std::fs::remove_file(path).unwrap()] {
        let (mut broker, _) = stopped_broker();
        let segment = segments(&broker, 1).remove(3);
        harm(&segment);
        assert_start_names(&mut broker, &segment);
    }
}

#[test]
fn a_torn_tail_is_erased_with_a_warning() {
    let (mut broker, tracker) = stopped_broker();
    broker.set("mappedFileSizeCommitLog=16MiB").boot();
    tracker.fill(&broker, 2);
    broker.kill();
    flip_byte(segments(&broker, 1).last().unwrap(), 8 << 20);
    broker.boot();
    broker.wait_for("torn tail");
    tracker.verify(&broker);
}

#[test]
fn check_finds_old_damage_and_repair_keeps_all_the_rest() {
    let (mut broker, tracker) = stopped_broker();
    let queue = tracker.queues().remove(0);
    broker.boot();
    let mut expected = broker.read(&queue);
    assert_says(&store_tool("repair", &broker).fails(), &["in use"]);
    broker.stop();
    store_tool("check", &broker).succeeds();

    let segment = segments(&broker, 1).remove(3);
    let place = damage_first_message(&segment);
    let before = fingerprint(&broker.store());
    let mut check = store_tool("check", &broker);
    assert!(!check.wait().success());
    assert_says(&check.log(), &[segment.to_str().unwrap(), &place]);
    assert_eq!(fingerprint(&broker.store()), before, "a check changes nothing");
    // Without its indexes, a start has to read that far back too.
    index_files(&broker).iter().for_each(|index| std::fs::remove_file(index).unwrap());
    assert_start_names(&mut broker, &segment);

    let report = store_tool("repair", &broker).succeeds();
    store_tool("check", &broker).succeeds();
    broker.boot();
    let (client, mut kept, mut offset) = (broker.client(), Vec::new(), 0);
    while offset < expected.len() as u64 {
        let pulled = ringmq_harness::block_on(Broker::pull(&client, &queue, offset)).unwrap();
        assert!(pulled.next_offset > offset, "a consumer is stuck: {pulled:?}");
        offset = pulled.next_offset;
        kept.extend(pulled.messages);
    }
    let lost: Vec<_> = expected.extract_if(.., |message| !kept.contains(message)).collect();
    assert!(kept == expected && lost.len() == 4, "only one batch was damaged");
    let (first, last) = (lost[0].queue_offset.to_string(), lost[3].queue_offset.to_string());
    assert_says(&report, &["orders", &first, &last]);
    assert_eq!(tracker.send(&broker, 0, 100).unwrap(), offset);
}
