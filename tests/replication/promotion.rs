//! `ringmq cluster promote`, what the new master knows, and the old one's return.

use ringmq_harness::{assert_says, block_on};
use ringmq_remoting::body::SubscriptionGroupConfig;
use ringmq_remoting::code::response::SERVICE_NOT_AVAILABLE;

use crate::asks::*;
use crate::fixed::{ASYNC, Fixed, SYNC};
use crate::popping::{pop, take_all, take_one, texts_of};
use crate::*;

#[test]
fn the_new_master_has_every_kind_of_state() {
    let mut group = Fixed::start(&format!("{ASYNC}\ntransactionTimeOut=1h"), 1);
    let mut wire = connect(&group.master);
    let picky = SubscriptionGroupConfig { retry_max_times: 3, ..SubscriptionGroupConfig::new("p") };
    block_on(group.master.client().create_group(&picky)).unwrap();
    wire.ok(&set_topic("unique", 4, "+dedup.window=3600"));
    all_ok(&mut wire, ["timed", "halves", "popped", "gone"].map(|name| set_topic(name, 1, "")));
    wire.ok(&delete_topic("gone"));

    let first = wire.ok(&keyed("unique", 0, "once"));
    all_ok(&mut wire, ["a", "b"].map(|key| keyed("t", 2, key)));
    wire.ok(&commit_offset("t", 2, 1));
    assert_eq!(lock(&mut wire, "holder", &[0, 1]), [0, 1]);
    let [open, rolled_back] = ["open", "back"].map(|key| token(&wire.ok(&half("halves", 0, key))));
    wire.ok(&end(rolled_back, "back", ROLLBACK));
    let [acknowledged, leased] = ["acknowledged", "leased"].map(|key| {
        wire.ok(&keyed("popped", 0, key));
        take_one(&mut wire, &pop("popped"))
    });
    wire.ok(&acknowledged.ack());
    wire.ok(&keyed("popped", 0, "fresh"));
    wire.ok(&timer("timed", 0, "fired", now() + 50));
    await_texts(&group.master, "timed", &["fired"]);
    let distant = wire.ok(&timer("timed", 0, "distant", now() + HOUR));
    wire.ok(&timer("timed", 0, "soon", now() + 2000));

    // A new group's offsets are behind all of the above in each log, and so is the last topic.
    let client = group.master.client();
    group.master.create_group("last");
    let queues = [0, 1, 2, 3].map(|id| queue("t", id));
    for queue in &queues {
        block_on(client.commit_offset("last", queue, 0)).unwrap();
    }
    let (topics, groups) = (block_on(client.topics()).unwrap(), block_on(client.groups()).unwrap());
    let client = group.slaves[0].client();
    eventually("the slave has it all", || {
        let has = |queue| matches!(block_on(client.consumer_offset("last", queue)), Ok(Some(0)));
        queues.iter().all(has) && block_on(client.groups()).unwrap() == groups
    });
    group.master.kill();
    group.promote_first_slave();

    let heir = &mut group.slaves[0];
    let (client, mut wire) = (heir.client(), connect(heir));
    assert_eq!(block_on(client.topics()).unwrap(), topics);
    assert_eq!(block_on(client.groups()).unwrap()["p"], picky);
    assert_eq!(lock(&mut wire, "rival", &[0, 1, 2]), [2]);
    assert_eq!(stored_offset(&mut wire, "t", 2), Some(1));

    let repeat = wire.ok(&keyed("unique", 3, "once"));
    for field in ["queueId", "queueOffset"] {
        assert_eq!(repeat.get(field), first.get(field));
    }
    assert_eq!((0..4).map(|id| wire.max_offset("unique", id)).sum::<u64>(), 1);

    wire.call(&end(rolled_back, "back", COMMIT));
    wire.ok(&end(open, "open", COMMIT));
    await_texts(heir, "halves", &["open"]);

    assert_eq!(texts_of(&take_all(&mut wire, &pop("popped"))), ["fresh"]);
    wire.ok(&leased.hide_for(0));
    assert_eq!(take_one(&mut wire, &popping::long_pop("popped")).text(), "leased");

    await_texts(heir, "timed", &["fired", "soon"]);
    wire.ok(&recall("timed", &distant));
    stop_and_check(heir);
}

#[test]
fn a_sync_master_dies_under_load_and_rejoins_as_the_slave_of_its_heir() {
    let mut group = Fixed::start(SYNC, 2);
    let tracker = AckTracker::new(&group.master, "orders", 4);
    // With one slave frozen, the other has all that is acknowledged.
    let load = tracker.load_sends(&group.master);
    load.wait_for(2000);
    group.slaves[1].pause();
    load.wait_for(2000);
    group.master.kill();
    load.finish();
    group.slaves[1].resume();
    let epoch = group.slaves[0].report().epoch;
    group.promote_first_slave();
    tracker.verify(&group.slaves[0]);
    assert!(group.slaves[0].report().epoch > epoch);

    group.master.boot();
    let [heir, other] = &group.slaves[..] else { unreachable!() };
    for slave in [&group.master, other] {
        await_in_sync(heir, slave);
    }
    group.await_routes(&[heir, &group.master, other]);
    tracker.fill(heir, 1);
    verify_copy(&tracker, heir, &group.master);
    verify_copy(&tracker, heir, other);
    connect(&group.master).expect(SERVICE_NOT_AVAILABLE, &keyed("t", 0, "to the old master"));

    // The new roles outlast a restart of both, though the files still have the old ones.
    group.master.stop();
    group.slaves[0].restart();
    group.master.boot();
    await_in_sync(&group.slaves[0], &group.master);
    group.await_routes(&[&group.slaves[0], &group.master, &group.slaves[1]]);
    stop_and_check(&mut group.master);
}

#[test]
fn what_only_the_old_master_had_is_set_aside() {
    let mut group = Fixed::start(ASYNC, 1);
    let mut wire = connect(&group.master);
    wire.ok(&keyed("t", 0, "shared"));
    await_texts(&group.slaves[0], "t", &["shared"]);
    group.slaves[0].stop();
    wire.ok(&keyed("t", 0, "never copied"));
    group.replace_master_with_stopped_slave("in its place");

    group.master.boot();
    await_in_sync(&group.slaves[0], &group.master);
    await_texts(&group.master, "t", &["shared", "in its place"]);
    assert_set_aside(&group.master, "never copied");
    assert_says(&group.command("status").succeeds(), &[&group.master.report().set_aside[0]]);
    stop_and_check(&mut group.master);
}

#[test]
fn it_takes_force_to_promote_a_slave_whose_master_answers() {
    let group = Fixed::start(ASYNC, 1);
    let slave = &group.slaves[0];
    connect(&group.master).ok(&keyed("t", 0, "old"));
    await_texts(slave, "t", &["old"]);
    let promote = format!("promote {}", slave.address());
    assert_says(&group.command(&promote).fails(), &[&slave.address(), "--force"]);
    assert!(takes_writes(&group.master) && !takes_writes(slave));

    let said = group.command(&format!("{promote} --force")).succeeds();
    assert_says(&said, &[&slave.address(), "takes writes", "in the routes"]);
    assert_eq!(group.name_server.members("broker-a")[&0], slave.address());
    connect(slave).ok(&keyed("t", 0, "new"));
    // The old master must not go on beside the new one.
    await_in_sync(slave, &group.master);
    await_texts(&group.master, "t", &["old", "new"]);
    group.await_routes(&[slave, &group.master]);
}
