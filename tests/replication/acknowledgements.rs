//! What a master with a fixed role waits for before it answers a send.

use ringmq_harness::throughout;
use ringmq_remoting::code::response::{FLUSH_SLAVE_TIMEOUT, SLAVE_NOT_AVAILABLE, SUCCESS};

use crate::asks::{WithProperty, keyed};
use crate::fixed::{ASYNC, Fixed, SYNC};
use crate::*;

/// Sends while `slave` is frozen. Neither the sender nor a consumer may hear of it until it thaws.
#[track_caller]
pub fn assert_waits_for(master: &Broker, slave: &mut Broker) {
    let (before, key) = (end_of(master, "t", 0), format!("held-{}", fastrand::u64(..)));
    slave.pause();
    let mut wire = connect(master);
    wire.post(&keyed("t", 0, &key));
    eventually("the master has written it", || has_stored(master, &key));
    throughout(MOMENT, "nobody has heard of it", || {
        !has_answer(&wire) && end_of(master, "t", 0) == before
    });
    slave.resume();
    assert_eq!(wire.read().head.code, SUCCESS);
    assert!(has_stored(slave, &key));
    assert_eq!(texts(master, "t").last(), Some(&key));
}

pub fn has_answer(wire: &Wire) -> bool {
    rustix::io::ioctl_fionread(wire.socket()).unwrap() > 0
}

#[test]
fn an_async_master_waits_for_no_slave() {
    let mut group = Fixed::start(ASYNC, 1);
    group.slaves[0].pause();
    connect(&group.master).ok(&keyed("t", 0, "frozen"));
    group.slaves[0].kill();
    connect(&group.master).ok(&keyed("t", 0, "dead"));
    group.slaves[0].boot();
    await_texts(&group.slaves[0], "t", &["frozen", "dead"]);
}

#[test]
fn a_sync_master_waits_for_its_slave_unless_the_sender_says_not_to() {
    let mut group = Fixed::start(SYNC, 1);
    assert_waits_for(&group.master, &mut group.slaves[0]);
    group.slaves[0].pause();
    connect(&group.master).ok(&keyed("t", 1, "hasty").and("WAIT", false));
}

#[test]
fn without_a_slave_a_message_is_stored_and_answered_with_11() {
    let mut group = Fixed::start(SYNC, 0);
    let mut wire = connect(&group.master);
    let answer = wire.expect(SLAVE_NOT_AVAILABLE, &keyed("t", 0, "before"));
    assert_eq!(answer.get("queueOffset"), Some("0"));
    wire.ok(&keyed("t", 0, "hasty").and("WAIT", false));
    group.add_slave("");
    wire.ok(&keyed("t", 0, "during"));
    group.slaves[0].stop();
    await_unlinked(&group.master, &group.slaves[0]);
    wire.expect(SLAVE_NOT_AVAILABLE, &keyed("t", 0, "after"));
    assert_eq!(texts(&group.master, "t"), ["before", "hasty", "during", "after"]);
}

#[test]
fn a_silent_slave_means_12_and_then_11_once_its_links_are_closed() {
    let settings = format!("{SYNC}\nslaveTimeout=300\nhaHousekeepingInterval=4000");
    let mut group = Fixed::start(&settings, 1);
    let mut wire = connect(&group.master);
    group.slaves[0].pause();
    let answer = wire.expect(FLUSH_SLAVE_TIMEOUT, &keyed("t", 0, "late"));
    assert_eq!(answer.get("queueOffset"), Some("0"));
    assert_eq!(texts(&group.master, "t"), ["late"]);
    await_unlinked(&group.master, &group.slaves[0]);
    eventually("every link is closed", || {
        wire.call(&keyed("t", 1, "alone")).head.code == SLAVE_NOT_AVAILABLE
    });
    group.slaves[0].resume();
    await_texts(&group.slaves[0], "t", &["late"]);
    eventually("sends succeed", || wire.call(&keyed("t", 1, "again")).head.code == SUCCESS);
}

#[test]
fn either_of_two_slaves_will_do() {
    let mut group = Fixed::start(SYNC, 2);
    for (frozen, other) in [(0, 1), (1, 0)] {
        let key = format!("without-slave-{frozen}");
        group.slaves[frozen].pause();
        connect(&group.master).ok(&keyed("t", 0, &key));
        assert!(has_stored(&group.slaves[other], &key));
        group.slaves[frozen].resume();
        await_in_sync(&group.master, &group.slaves[frozen]);
    }
}

#[test]
fn in_sync_replicas_asks_for_more_slaves() {
    let mut group = Fixed::start(&format!("{SYNC}\ninSyncReplicas=3"), 2);
    group.slaves.iter_mut().for_each(|slave| assert_waits_for(&group.master, slave));
    group.slaves[1].kill();
    await_unlinked(&group.master, &group.slaves[1]);
    connect(&group.master).expect(SLAVE_NOT_AVAILABLE, &keyed("t", 0, "one slave short"));
}

#[test]
fn all_ack_waits_for_every_slave_that_is_in_sync_and_for_at_least_one() {
    let mut group = Fixed::start(&format!("{SYNC}\nallAckInSyncStateSet=true"), 2);
    group.slaves.iter_mut().for_each(|slave| assert_waits_for(&group.master, slave));
    for (slave, code) in group.slaves.iter_mut().zip([SUCCESS, SLAVE_NOT_AVAILABLE]) {
        slave.kill();
        await_unlinked(&group.master, slave);
        connect(&group.master).expect(code, &keyed("t", 0, "fewer"));
    }
}

#[test]
fn sends_that_do_not_wait_keep_no_memory_while_a_slave_is_silent() {
    let settings = format!("{SYNC}\nhaMaxGapNotInSync=4GiB\nhaHousekeepingInterval=50s");
    let mut group = Fixed::start(&settings, 1);
    group.slaves[0].pause();
    let (mut wire, mut waiter) = (connect(&group.master), connect(&group.master));
    let hasty = crate::wire::send("t", 0, vec![1; 1 << 20]).and("WAIT", false);
    for n in 0..200 {
        wire.post(&hasty);
        waiter.post(&keyed("t", 0, &n.to_string()));
        assert_eq!(wire.read().head.code, SUCCESS);
    }
    let mib = ringmq_harness::anonymous_bytes(group.master.pid()) >> 20;
    assert!(mib < 100, "200 MiB of answered sends have left {mib} MiB in memory");
    group.slaves[0].resume();
    let mut offsets =
        Vec::from_iter((0..200).map(|_| waiter.read().required::<u64>("queueOffset").unwrap()));
    offsets.dedup();
    assert!(offsets.is_sorted() && offsets.len() == 200);
}
