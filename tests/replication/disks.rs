//! Replicas whose disks hang or fill up. Those disks are loop devices.

use std::time::Instant;

use ringmq_harness::{LoopDisk, assert_says, throughout, within};
use ringmq_remoting::code::response::{SERVICE_NOT_AVAILABLE, SUCCESS};

use crate::asks::{commit_offset, keyed};
use crate::controlled::Controlled;
use crate::fixed::{ASYNC, Fixed};
use crate::*;

/// With default settings, for a report and for a failover.
const PROMISED: Duration = Duration::from_secs(10);
const HANGS: &str = "hangs: a write has taken over";

#[test]
fn a_master_whose_disk_hangs_is_replaced_and_one_whose_disk_is_slow_is_not() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut group = Controlled::start_with([&disk.setting(), "", ""]);
    group.make_master(0);
    let (former, port) = (&group.brokers[0], &group.http_ports[0]);
    let tracker = AckTracker::new(former, "orders", 4);
    let (load, epoch) = (tracker.load_sends(former), former.report().epoch);
    for _ in 0..3 {
        load.wait_for(10);
        let _frozen = disk.freeze();
        throughout(Duration::from_secs(2), "it is the master", || get(port, "/master").0 == 200);
    }
    load.wait_for(10);
    assert_eq!(former.report().epoch, epoch);

    let (frozen, start) = (disk.freeze(), Instant::now());
    within(PROMISED, "it says so", || get(port, "/master").0 == 503);
    let reported = start.elapsed();
    within(PROMISED - reported, "another takes writes", || {
        group.brokers[1..].iter().any(takes_writes)
    });
    println!("reported after {reported:?}, and replaced after {:?}", start.elapsed());
    let master = group.await_master(&[1, 2]);
    eventually("it passes on the clients that have an old route", || {
        former.report().tunnel_seconds > 0
    });
    connect(former).ok(&keyed("t", 0, "passed on"));
    assert_eq!(texts(&group.brokers[master], "t"), ["passed on"]);
    assert_says(group.status_of(0)["problem"].as_str().unwrap(), &[HANGS]);
    assert_says(&doctors_errors(&group.name_server_list(), "disk_hung"), &[&former.address()]);

    drop(frozen);
    load.finish();
    assert_eq!(group.await_whole(), master);
    tracker.verify(&group.brokers[master]);
}

#[test]
fn an_idle_lone_broker_reports_a_hung_disk_refuses_sends_and_recovers() {
    let Some(disk) = LoopDisk::new("xfs", 512) else { return };
    let (port, hook) = (Port::claim(), Port::claim());
    let settings =
        format!("httpListenAddress={}\n{}\n{}", port.address(), alerts_to(&hook), disk.setting());
    let group = Fixed::start(&settings, 0);
    let (broker, name_server) = (&group.master, group.name_server.address());
    // The note of the last sync.
    throughout(MOMENT * 2, "it is healthy", || !is_set(&port, "ringmq_disk_hung"));

    let (frozen, start) = (disk.freeze(), Instant::now());
    within(PROMISED, "it raises an alert", || alerts(broker, HANGS).0 > 0);
    println!("the alert came after {:?}", start.elapsed());
    for path in ["/readyz", "/master"] {
        let (code, body) = get(&port, path);
        assert!(code == 503 && body.contains(HANGS), "{path}: {code} {body}");
    }
    assert_eq!(get(&port, "/healthz").0, 200, "a restart would not help");
    assert!(is_set(&port, "ringmq_disk_hung") && !is_set(&port, "ringmq_takes_sends"));
    assert_says(&doctors_errors(&name_server, "disk_hung"), &[HANGS]);
    assert_says(&group.command("status").succeeds(), &["refuses writes", HANGS]);
    connect(broker).refused(SERVICE_NOT_AVAILABLE, HANGS, &keyed("t", 0, "refused"));

    drop(frozen);
    eventually("it is ready", || get(&port, "/readyz").0 == 200);
    connect(broker).ok(&keyed("t", 0, "taken"));
    assert_eq!(texts(broker, "t"), ["taken"]);
}

#[test]
fn a_slave_reports_a_hung_disk_although_its_main_thread_is_blocked_on_it() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let (mut group, port, hook) = (Fixed::start(ASYNC, 0), Port::claim(), Port::claim());
    group.add_slave(&format!(
        "httpListenAddress={}\n{}\n{}",
        port.address(),
        alerts_to(&hook),
        disk.setting()
    ));
    group.master.stop();
    let frozen = disk.freeze();
    // The slave must note the master's new epoch.
    group.master.boot();
    let slave = &group.slaves[0];
    eventually("it raises an alert", || alerts(slave, HANGS).0 == 1);
    assert_says(&get(&port, "/readyz").1, &[HANGS]);
    assert!(is_set(&port, "ringmq_disk_hung"));
    assert_says(&group.command("status").succeeds(), &["not copying", HANGS]);

    drop(frozen);
    connect(&group.master).ok(&keyed("t", 0, "after"));
    await_texts(slave, "t", &["after"]);
    eventually("it is ready", || get(&port, "/readyz").0 == 200);
}

#[test]
fn a_master_whose_disk_is_full_hands_over_once_a_slave_has_room() {
    let [Some(first), Some(second)] = [(); 2].map(|()| LoopDisk::new("ext4", 512)) else { return };
    let mut group = Controlled::start_with([&first.setting(), &second.setting(), ""]);
    group.make_master(0);
    group.brokers[2].set("diskMinFreeBytes=1TiB").restart();
    group.await_whole();
    let tracker = AckTracker::new(&group.brokers[0], "orders", 4);
    tracker.fill(&group.brokers[0], 1);
    let (epoch, send) = (group.brokers[0].report().epoch, keyed("t", 0, "sent"));
    second.occupy(90);
    eventually("the slave knows", || group.brokers[1].report().store_refusal.is_some());
    first.occupy(90);
    eventually("sends are refused", || group.status_of(0)["state"] == "refusing_writes");
    throughout(Duration::from_secs(2), "it stays", || group.brokers[0].report().epoch == epoch);

    second.occupy(0);
    assert_eq!(group.await_master(&[1]), 1);
    connect(&group.brokers[0]).ok(&send);
    tracker.verify(&group.brokers[1]);
}

#[test]
fn a_slave_that_runs_out_of_space_stops_sends_only_while_it_is_needed() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut group = Controlled::start_with([&disk.setting(), "", ""]);
    group.make_master(0);
    let tracker = AckTracker::new(&group.brokers[0], "orders", 4);
    tracker.fill(&group.brokers[0], 1);
    disk.exhaust();
    let master = group.await_master(&[1, 2]);
    await_in_sync(&group.brokers[master], &group.brokers[0]);

    let (other, mut wire) = (3 - master, connect(&group.brokers[master]));
    group.brokers[other].stop();
    let address = group.brokers[0].address();
    eventually("sends are refused for the slave's sake", || {
        wire.call(&keyed("t", 0, "x")).remark.is_some_and(|why| why.contains(&address))
    });
    wire.ok(&commit_offset("t", 0, 0));
    assert!(takes_writes(&group.brokers[master]));

    group.brokers[other].boot();
    eventually("sends are taken", || wire.call(&keyed("t", 0, "x")).head.code == SUCCESS);
    // More than the segments that the full slave has.
    let load = tracker.load_sends(&group.brokers[master]);
    while is_in_sync(&group.brokers[master], &group.brokers[0]) {
        wire.call(&wire::send("t", 1, vec![0; 1 << 20]));
    }
    load.wait_for(100);
    load.finish();

    disk.occupy(0);
    assert_eq!(group.await_whole(), master);
    tracker.verify(&group.brokers[master]);
    group.brokers[0].stop();
}

#[test]
fn a_limit_that_all_replicas_share_is_no_reason_to_hand_over() {
    let limit = "mappedFileSizeCommitLog=1MiB\nmaxMessageSize=300KiB\nmaxStoreBytes=12MiB";
    let group = Controlled::start(&format!("{limit}\ncleanFileForciblyEnable=false"));
    let master = &group.brokers[group.await_whole()];
    let (epoch, mut wire) = (master.report().epoch, connect(master));
    eventually("the limit is reached", || {
        let answers = (0..4).map(|queue| wire.call(&wire::send("t", queue, vec![0; 200_000])));
        answers.filter_map(|answer| answer.remark).any(|why| why.contains("maxStoreBytes"))
    });
    throughout(Duration::from_secs(2), "it stays", || master.report().epoch == epoch);
}

#[test]
fn a_former_master_with_no_space_to_set_its_tail_aside_waits_for_some() {
    const TAIL: &str = "never copied";
    let Some(disk) = LoopDisk::new("xfs", 512) else { return };
    let mut group = Fixed::start(&format!("{ASYNC}\n{}", disk.setting()), 1);
    group.slaves[0].stop();
    connect(&group.master).ok(&wire::send("t", 0, TAIL.repeat(100_000)));
    group.replace_master_with_stopped_slave("in its place");

    group.slaves[0].pause();
    group.master.boot();
    disk.exhaust();
    group.slaves[0].resume();
    group.master.wait_for("waiting for space");
    disk.occupy(0);
    await_in_sync(&group.slaves[0], &group.master);
    await_texts(&group.master, "t", &["in its place"]);
    assert_set_aside(&group.master, TAIL);
    stop_and_check(&mut group.master);
}

#[test]
fn the_lead_stays_when_a_disk_that_all_replicas_share_hangs() {
    let Some(disk) = LoopDisk::new("ext4", 1024) else { return };
    let stores = [0, 1, 2].map(|n| format!("storePathRootDir={}/{n}", disk.path().display()));
    let group = Controlled::start_with(stores.each_ref().map(String::as_str));
    let master = &group.brokers[group.await_whole()];
    let tracker = AckTracker::new(master, "orders", 4);
    let (load, epoch) = (tracker.load_sends(master), master.report().epoch);
    load.wait_for(10);
    let frozen = disk.freeze();
    eventually("all say so", || group.brokers.iter().all(|it| it.report().hung_disk.is_some()));
    drop(frozen);
    eventually("all are back", || group.brokers.iter().all(|it| it.report().hung_disk.is_none()));
    load.wait_for(10);
    load.finish();
    assert_eq!(master.report().epoch, epoch);
    tracker.verify(master);
}
