//! Topics and offsets on a master that lacks its replicas.

use ringmq_remoting::code::response::SERVICE_NOT_AVAILABLE;

use crate::asks::{all_ok, commit_offset, keyed, stored_offset};
use crate::controlled::{Controlled, others};
use crate::wire::send;
use crate::*;

#[test]
fn a_master_without_replicas_tells_offsets_and_loses_no_room_to_refused_topics() {
    let mut group = Controlled::start("maxQueues=100");
    let master = group.await_whole();
    let mut wire = connect(&group.brokers[master]);
    all_ok(&mut wire, ["a", "b"].map(|key| keyed("t", 0, key)));
    wire.ok(&commit_offset("t", 0, 1));
    others(master).into_iter().for_each(|slave| group.brokers[slave].stop());
    group.brokers[master].restart();
    eventually("it leads and refuses sends", || {
        let report = group.brokers[master].report();
        report.is_leading && report.refusal.is_some()
    });

    let mut wire = connect(&group.brokers[master]);
    assert_eq!(stored_offset(&mut wire, "t", 0), Some(1));
    for _ in 0..30 {
        wire.refused(SERVICE_NOT_AVAILABLE, "replica", &send("new", 0, "x"));
    }
    others(master).into_iter().for_each(|slave| group.brokers[slave].boot());
    assert_eq!(group.await_whole(), master);
    group.brokers[master].create_topic("wide", 60);
}
