//! Slaves that start from nothing, or from what the master has long deleted.

use ringmq_harness::{block_on, throughout};
use ringmq_remoting::code::response::{SLAVE_NOT_AVAILABLE, SUCCESS};

use crate::asks::*;
use crate::fixed::{ASYNC, Fixed, SYNC};
use crate::*;

const SMALL_SEGMENTS: &str = "mappedFileSizeCommitLog=1MiB\ncleanResourceInterval=100";
const SLOW: &str = "maxHaTransferByteInSecond=2MiB";
const MIB: u64 = 1 << 20;

fn lag(master: &Broker, slave: &Broker) -> Option<u64> {
    copier(master, slave).and_then(|copier| copier.lag_bytes)
}

#[track_caller]
fn await_lag_below(bytes: u64, master: &Broker, slave: &Broker) {
    eventually("the lag shrinks", || lag(master, slave).is_some_and(|lag| lag < bytes));
}

/// Waits until retention has taken all of the first `count` messages of each queue.
#[track_caller]
fn await_deleted(master: &Broker, tracker: &AckTracker, count: u64) {
    eventually("the oldest have gone", || tracker.bounds(master).iter().all(|b| b.0 > count));
}

#[track_caller]
fn verify_what_is_kept(tracker: &AckTracker, master: &Broker, slave: &Broker) {
    await_in_sync(master, slave);
    for queue in tracker.queues() {
        let end = |broker| end_of(broker, &queue.topic, queue.queue_id);
        eventually("the slave ends where the master does", || end(slave) == end(master));
        let newest = end(master).unwrap() - 1;
        let last = |broker: &Broker| block_on(Broker::pull(&broker.client(), &queue, newest));
        assert_eq!(last(slave).unwrap().messages, last(master).unwrap().messages);
    }
    tracker.verify_kept(slave);
}

#[test]
fn an_empty_slave_is_throttled_shows_progress_and_counts_only_once_it_has_caught_up() {
    let mut group = Fixed::start(ASYNC, 0);
    let tracker = AckTracker::new(&group.master, "orders", 4);
    tracker.fill(&group.master, 16);
    // At this rate it would take minutes.
    group.master.set(SYNC).set("maxHaTransferByteInSecond=64KiB").restart();
    let mut slave = group.new_slave("");
    slave.boot();
    eventually("the master shows the lag", || lag(&group.master, &slave).is_some());
    let mut wire = connect(&group.master);
    throughout(MOMENT * 3, "the slave is far behind and does not count", || {
        let code = wire.call(&keyed("t", 0, "early")).head.code;
        assert_eq!(code, SLAVE_NOT_AVAILABLE);
        assert_eq!(group.name_server.members("broker-a").len(), 1);
        !is_in_sync(&group.master, &slave) && lag(&group.master, &slave) > Some(4 * MIB)
    });
    let status = group.command("status").succeeds();
    let row = status.lines().find(|line| line.contains(&slave.address())).unwrap();
    ringmq_harness::assert_says(row, &["catching up", "MiB"]);

    group.master.set("maxHaTransferByteInSecond=").restart();
    await_in_sync(&group.master, &slave);
    group.await_routes(&[&group.master, &slave]);
    connect(&group.master).expect(SUCCESS, &keyed("t", 0, "late"));
    verify_copy(&tracker, &group.master, &slave);
    stop_and_check(&mut slave);
}

#[test]
fn a_slave_catches_up_with_a_master_that_writes_faster_than_the_throttle() {
    let group = Fixed::start(&format!("{ASYNC}\n{SMALL_SEGMENTS}\n{SLOW}"), 0);
    let tracker = AckTracker::new(&group.master, "orders", 4);
    tracker.fill(&group.master, 4);
    let mut slave = group.new_slave("");
    slave.boot();
    eventually("the slave is in sync", || {
        tracker.fill(&group.master, 1);
        is_in_sync(&group.master, &slave)
    });
    verify_copy(&tracker, &group.master, &slave);
}

#[test]
fn a_slave_that_is_killed_while_it_catches_up_carries_on() {
    let group = Fixed::start(&format!("{ASYNC}\n{SMALL_SEGMENTS}\n{SLOW}"), 0);
    let tracker = AckTracker::new(&group.master, "orders", 4);
    tracker.fill(&group.master, 10);
    let mut slave = group.new_slave("");
    for mib in [9, 7, 4] {
        slave.boot();
        await_lag_below(mib * MIB, &group.master, &slave);
        slave.kill();
    }
    slave.boot();
    verify_copy(&tracker, &group.master, &slave);
    stop_and_check(&mut slave);
}

#[test]
fn slaves_that_are_new_or_away_beyond_the_retention_get_all_that_is_still_alive() {
    let limits = format!("{SMALL_SEGMENTS}\n{SLOW}\nmaxMessageSize=300KiB\nmaxStoreBytes=12MiB");
    let mut group = Fixed::start(&format!("{ASYNC}\n{limits}\ntransactionTimeOut=1h"), 1);
    let tracker = AckTracker::new(&group.master, "orders", 2);
    tracker.fill(&group.master, 1);
    verify_copy(&tracker, &group.master, &group.slaves[0]);
    group.slaves[0].stop();

    let mut wire = connect(&group.master);
    wire.ok(&keyed("t", 1, "read"));
    wire.ok(&commit_offset("t", 1, 1));
    let pending = wire.ok(&timer("t", 0, "distant timer", now() + HOUR));
    let open = token(&wire.ok(&half("t", 0, "half")));
    let seen = tracker.bounds(&group.master)[0].1;
    tracker.fill(&group.master, 24);
    await_deleted(&group.master, &tracker, seen + 32);

    // It is killed once it has begun to replace what it had.
    group.slaves[0].boot();
    await_lag_below(u64::MAX, &group.master, &group.slaves[0]);
    group.slaves[0].kill();
    group.slaves[0].boot();
    group.add_slave("");
    for slave in &mut group.slaves {
        verify_what_is_kept(&tracker, &group.master, slave);
        assert_eq!(stored_offset(&mut connect(slave), "t", 1), Some(1));
        assert_eq!(end_of(slave, "t", 1), Some(1));
    }
    stop_and_check(&mut group.slaves[1]);

    group.master.stop();
    group.promote_first_slave();
    let heir = &mut group.slaves[0];
    connect(heir).ok(&end(open, "half", COMMIT));
    await_texts(heir, "t", &["half"]);
    assert!(has_stored(heir, "distant timer"));
    connect(heir).ok(&recall("t", &pending));
    stop_and_check(heir);
}
