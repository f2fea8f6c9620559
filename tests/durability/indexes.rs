//! Index files hold nothing that the log does not, so no harm to them loses anything.

use std::path::Path;

use ringmq_harness::{AckTracker, Broker, eventually};

use crate::{SMALL_SEGMENTS, cut_in_half, flip_byte, index_files};

fn delete(path: &Path) {
    std::fs::remove_file(path).unwrap();
}

fn flip_somewhere(path: &Path) {
    flip_byte(path, fastrand::u64(..path.metadata().unwrap().len()));
}

fn busy_broker() -> (Broker, AckTracker) {
    let broker = Broker::start(SMALL_SEGMENTS);
    let tracker = AckTracker::new(&broker, "orders", 4);
    let load = tracker.load(&broker);
    eventually("there are several index files", || index_files(&broker).len() >= 8);
    load.finish();
    (broker, tracker)
}

fn harm_while_stopped(harm: fn(&Path)) {
    let (mut broker, tracker) = busy_broker();
    for every in [1, 3] {
        broker.stop();
        index_files(&broker).iter().rev().step_by(every).for_each(|path| harm(path));
        broker.boot();
        tracker.verify(&broker);
        tracker.verify_all_offsets(&broker);
    }
}

fn harm_while_running(harm: fn(&Path)) {
    let (mut broker, tracker) = busy_broker();
    index_files(&broker).iter().for_each(|path| harm(path));
    tracker.verify(&broker);
    tracker.fill(&broker, 4);
    broker.restart();
    tracker.verify(&broker);
}

#[test]
fn deleted() {
    harm_while_stopped(delete);
    harm_while_running(delete);
}

#[test]
fn cut_short() {
    harm_while_stopped(cut_in_half);
    harm_while_running(cut_in_half);
}

#[test]
fn flipped() {
    harm_while_stopped(flip_somewhere);
    harm_while_running(flip_somewhere);
}

#[test]
fn the_whole_folder_taken_from_a_running_broker() {
    let (mut broker, tracker) = busy_broker();
    let away = broker.store().with_file_name("old-index");
    std::fs::rename(broker.store().join("index"), &away).unwrap();
    std::fs::remove_dir_all(away).unwrap();
    tracker.fill(&broker, 16);
    tracker.verify(&broker);
    broker.restart();
    tracker.verify(&broker);
}
