//! No replica serves messages that it may yet have to set aside.

use ringmq_harness::{assert_says, throughout};
use ringmq_remoting::Command;
use ringmq_remoting::code::request::{GET_TOPIC_STATS_INFO, QUERY_MESSAGE, VIEW_MESSAGE_BY_ID};
use ringmq_remoting::code::response::{QUERY_NOT_FOUND, SERVICE_NOT_AVAILABLE, SUCCESS};

use crate::acknowledgements::has_answer;
use crate::asks::{WithProperty, keyed, token};
use crate::controlled::{Controlled, others};
use crate::failover::PATIENT;
use crate::fixed::{ASYNC, Fixed};
use crate::wire::pull;
use crate::*;

const TAIL: &str = "only-here";

fn tail() -> Command {
    keyed("t", 0, TAIL).and("KEYS", TAIL)
}

fn find_tail() -> Command {
    let request = Command::request(QUERY_MESSAGE).with("topic", "t").with("key", TAIL);
    request.with("maxNum", 8).with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
}

/// The slave is stopped, and lacks the master's last message. Returns that message's token too.
fn with_tail() -> (Fixed, i64) {
    let mut group = Fixed::start(ASYNC, 1);
    let mut wire = connect(&group.master);
    wire.ok(&keyed("t", 0, "shared"));
    await_texts(&group.slaves[0], "t", &["shared"]);
    group.slaves[0].stop();
    let sent = wire.ok(&tail());
    wire.ok(&find_tail());
    (group, token(&sent) as i64)
}

/// Every kind of read either waits or is refused.
#[track_caller]
fn assert_serves_nothing(broker: &Broker, token: i64) {
    let reads = [
        pull("t", 0, 1),
        about(GET_MAX_OFFSET, "t", 0),
        find_tail(),
        Command::request(VIEW_MESSAGE_BY_ID).with("offset", token),
        Command::request(GET_TOPIC_STATS_INFO).with("topic", "t"),
    ];
    let mut wires = Vec::from_iter(reads.iter().map(|_| connect(broker)));
    wires.iter().zip(&reads).for_each(|(wire, read)| wire.post(read));
    // Longer than a slave without a master waits.
    throughout(Duration::from_millis(2500), "nothing is served", || {
        let mut answered = wires.iter_mut().filter(|wire| has_answer(wire));
        answered.all(|wire| wire.read().head.code == SERVICE_NOT_AVAILABLE)
    });
}

#[test]
fn a_former_master_serves_nothing_until_it_has_compared_its_logs_with_its_successors() {
    let (mut group, token) = with_tail();
    group.replace_master_with_stopped_slave("in its place");

    // The name servers tell it of a successor that does not answer.
    group.slaves[0].pause();
    group.master.boot();
    assert_serves_nothing(&group.master, token);
    assert!(!takes_writes(&group.master));

    // So it is too if the operator has made it a slave, and it finds no master at all.
    group.slaves[0].kill();
    group.master.set(&fixed::slave(1)).restart();
    assert_serves_nothing(&group.master, token);

    group.slaves[0].boot();
    await_in_sync(&group.slaves[0], &group.master);
    await_texts(&group.master, "t", &["shared", "in its place"]);
    assert_set_aside(&group.master, TAIL);
}

#[test]
fn a_master_that_was_suspended_serves_nothing_before_it_has_looked_for_a_successor() {
    let mut group = Fixed::start(ASYNC, 1);
    let mut wire = connect(&group.master);
    group.slaves[0].pause();
    wire.ok(&tail());
    group.master.pause();
    group.slaves[0].kill();
    group.slaves[0].boot();
    group.promote_first_slave();
    throughout(MOMENT * 4, "it has no tail", || texts(&group.slaves[0], "t").is_empty());

    wire.post(&pull("t", 0, 0));
    group.master.resume();
    assert_ne!(wire.read().head.code, SUCCESS);
    await_in_sync(&group.slaves[0], &group.master);
    assert_set_aside(&group.master, TAIL);
}

#[test]
fn a_master_that_cannot_reach_its_successor_learns_of_it_from_the_name_servers() {
    let (mut group, token) = with_tail();
    group.master.pause();
    let elsewhere = Port::claim();
    group.slaves[0].set(&format!("haListenPort={}", elsewhere.number())).boot();
    group.promote_first_slave();
    group.master.resume();
    eventually("it refuses writes", || !takes_writes(&group.master));
    assert_says(&group.master.report().refusal.unwrap(), &[&group.slaves[0].address()]);
    assert_serves_nothing(&group.master, token);
}

#[test]
fn a_look_up_finds_no_message_that_waits_for_replicas() {
    let mut group = Controlled::start(PATIENT);
    let master = group.await_whole();
    let [awake, frozen] = others(master);
    group.brokers[frozen].pause();
    let mut sender = connect(&group.brokers[master]);
    sender.post(&tail());
    let live = [&group.brokers[master], &group.brokers[awake]];
    eventually("two have written it", || live.iter().all(|broker| has_stored(broker, TAIL)));
    throughout(MOMENT, "it is not found", || {
        live.iter().all(|at| connect(at).call(&find_tail()).head.code == QUERY_NOT_FOUND)
    });
    group.brokers[frozen].resume();
    assert_eq!(sender.read().head.code, SUCCESS);
    connect(&group.brokers[master]).ok(&find_tail());
}
