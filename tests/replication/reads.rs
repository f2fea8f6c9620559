//! Consumers on slaves.

use ringmq_harness::throughout;
use ringmq_remoting::code::response::{PULL_NOT_FOUND, PULL_RETRY_IMMEDIATELY};
use ringmq_remoting::pull::flag;

use crate::asks::{all_ok, commit_offset, keyed, stored_offset};
use crate::fixed::{ASYNC, Fixed, SYNC};
use crate::wire::{bodies, long_poll, noise, pull, send};
use crate::*;

/// The broker to which a consumer is sent after it has read the oldest of many messages.
fn hints(settings: &str) -> [u64; 2] {
    let group = Fixed::start(&format!("{SYNC}\n{settings}"), 1);
    all_ok(&mut connect(&group.master), (0..100).map(|n| send("t", 0, noise(n, 10_000))));
    eventually("the slave serves them", || end_of(&group.slaves[0], "t", 0) == Some(100));
    [&group.master, &group.slaves[0]].map(|broker| {
        let answer = connect(broker).call(&pull("t", 0, 0).with("maxMsgNums", 1));
        assert_eq!(bodies(&answer), [noise(0, 10_000)]);
        answer.required("suggestWhichBrokerId").unwrap()
    })
}

#[test]
fn only_a_lagging_consumer_is_sent_to_a_slave_and_only_with_slave_read_enable() {
    assert_eq!(hints("slaveReadEnable=true\naccessMessageInMemoryMaxRatio=0"), [1, 1]);
    assert_eq!(hints("slaveReadEnable=true"), [0, 0]);
    assert_eq!(hints("accessMessageInMemoryMaxRatio=0"), [0, 0]);
}

#[test]
fn a_pull_that_waits_on_a_slave_is_woken() {
    let group = Fixed::start(&format!("{ASYNC}\nslaveReadEnable=true"), 1);
    let mut waiter = connect(&group.slaves[0]);
    waiter.post(&long_poll("t", 0, 0));
    assert_eq!(waiter.max_offset("t", 0), 0);
    connect(&group.master).ok(&keyed("t", 0, "news"));
    assert_eq!(bodies(&waiter.read()), [b"news"]);
}

#[test]
fn consumers_carry_on_without_the_master_which_gets_their_offsets_when_it_returns() {
    let mut group = Fixed::start(SYNC, 1);
    let mut wire = connect(&group.master);
    for queue in 0..3 {
        all_ok(&mut wire, ["a", "b", "c"].map(|key| keyed("t", queue, key)));
        wire.ok(&commit_offset("t", queue, 1));
    }
    let mut at_slave = connect(&group.slaves[0]);
    eventually("the slave has the offsets", || {
        (0..3).all(|queue| stored_offset(&mut at_slave, "t", queue) == Some(1))
    });
    group.master.kill();
    await_orphaned(&group.slaves[0]);
    eventually("only the slave is in the routes", || {
        group.name_server.members("broker-a") == [(1, group.slaves[0].address())].into()
    });
    assert_eq!(group.name_server.brokers_of("t"), ["broker-a"]);

    assert_eq!(bodies(&at_slave.call(&pull("t", 0, 1))), [b"b", b"c"]);
    at_slave.ok(&commit_offset("t", 0, 3));
    let flags = flag::SUBSCRIPTION | flag::COMMIT_OFFSET;
    at_slave.ok(&pull("t", 1, 2).with("sysFlag", flags).with("commitOffset", 2));
    let offsets = |wire: &mut Wire| [0, 1, 2].map(|queue| stored_offset(wire, "t", queue));
    assert_eq!(offsets(&mut at_slave), [3, 2, 1].map(Some));

    group.master.boot();
    await_writes(&group.master);
    let mut wire = connect(&group.master);
    eventually("the master has the offsets", || offsets(&mut wire) == [3, 2, 1].map(Some));
    // From here on the master's word counts again, even for a step back.
    wire.ok(&commit_offset("t", 0, 0));
    eventually("the slave follows", || offsets(&mut at_slave) == [0, 2, 1].map(Some));
    assert_eq!(offsets(&mut wire), [0, 2, 1].map(Some));
}

/// As when its machine loses power: no connection is closed.
#[test]
fn offsets_are_not_lost_in_the_link_to_a_master_that_has_fallen_silent() {
    let mut group = Fixed::start(SYNC, 1);
    all_ok(&mut connect(&group.master), ["a", "b"].map(|key| keyed("t", 0, key)));
    await_texts(&group.slaves[0], "t", &["a", "b"]);
    group.master.pause();
    await_orphaned(&group.slaves[0]);
    let mut at_slave = connect(&group.slaves[0]);
    at_slave.ok(&commit_offset("t", 0, 2));
    throughout(MOMENT, "the slave has the offset", || {
        stored_offset(&mut at_slave, "t", 0) == Some(2)
    });
    group.master.kill();
    group.master.boot();
    let mut wire = connect(&group.master);
    eventually("the master has the offset", || stored_offset(&mut wire, "t", 0) == Some(2));
}

#[test]
fn a_group_that_is_new_reads_from_a_slave() {
    let mut group = Fixed::start(SYNC, 1);
    connect(&group.master).ok(&keyed("t", 0, "a"));
    await_texts(&group.slaves[0], "t", &["a"]);
    group.master.kill();
    let newcomer = pull("t", 0, 0).with("consumerGroup", "newcomer");
    assert_eq!(bodies(&connect(&group.slaves[0]).call(&newcomer)), [b"a"]);
}

#[test]
fn a_slave_that_is_behind_never_moves_a_consumer_back() {
    let mut group = Fixed::start(ASYNC, 1);
    let mut wire = connect(&group.master);
    wire.ok(&keyed("t", 0, "copied"));
    await_texts(&group.slaves[0], "t", &["copied"]);
    group.slaves[0].stop();
    all_ok(&mut wire, (0..20).map(|n| keyed("t", n % 2, "not copied")));
    group.master.stop();
    group.slaves[0].boot();

    let mut wire = connect(&group.slaves[0]);
    assert_eq!(bodies(&wire.call(&pull("t", 0, 0))), [b"copied"]);
    // The second queue is empty here, which is a case of its own.
    for queue in [0, 1] {
        let answer = wire.call(&pull("t", queue, 7));
        assert!(matches!(answer.head.code, PULL_NOT_FOUND | PULL_RETRY_IMMEDIATELY), "{answer:?}");
        assert_eq!(answer.get("nextBeginOffset"), Some("7"));
    }
}
