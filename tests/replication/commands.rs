//! `ringmq cluster status`, and the other commands' refusals.

use std::io::{Read, Write};
use std::net::TcpListener;

use ringmq_cluster::replicas::ReplicaReport;
use ringmq_harness::{NameServer, assert_says};
use ringmq_remoting::code::response::{REQUEST_CODE_NOT_SUPPORTED, SUCCESS};
use ringmq_remoting::{Command, Decoder, body};
use serde_json::{Value, json};

use crate::asks::keyed;
use crate::controlled::{Controlled, is_leader, others};
use crate::fixed::{Fixed, SYNC};
use crate::*;

/// The row about an address, with one space between its cells.
#[track_caller]
fn row(table: &str, address: &str) -> String {
    let line = table.lines().find(|line| line.trim_start().starts_with(address));
    let line = line.unwrap_or_else(|| panic!("no row for {address} in:\n{table}"));
    Vec::from_iter(line.split_whitespace().skip(1)).join(" ")
}

/// A server that gives every connection one answer, whatever it is asked.
fn scripted_broker(port: &Port, code: i32, body: Vec<u8>) {
    let listener = TcpListener::bind(port.address()).unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut frame = vec![0; 4];
            socket.read_exact(&mut frame).unwrap();
            frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
            socket.read_exact(&mut frame[4..]).unwrap();
            let mut answer = Command::request(0).with_body(body.clone());
            answer.head = Decoder::new().decode(&frame).unwrap().head.response(code);
            socket.write_all(&answer.to_bytes()).unwrap();
        }
    });
}

#[test]
fn status_shows_fixed_roles_lag_and_who_does_not_answer() {
    let mut group = Fixed::start(SYNC, 2);
    let [master, first, second] =
        [&group.master, &group.slaves[0], &group.slaves[1]].map(Broker::address);
    group.await_routes(&[&group.master, &group.slaves[0], &group.slaves[1]]);
    let epoch = group.master.report().epoch;
    eventually("status shows an idle group", || {
        let table = group.command("status").succeeds();
        assert_says(&table, &[&format!("broker-a, synchronous, epoch {epoch}\n")]);
        assert_eq!(row(&table, &master), format!("master 0 {epoch} yes - takes writes"));
        row(&table, &second) == format!("slave 2 {epoch} yes 0 B following")
    });

    group.slaves[1].pause();
    connect(&group.master).ok(&wire::send("t", 0, vec![0; 100_000]));
    let status: Value = serde_json::from_str(&group.command("status --json").succeeds()).unwrap();
    let frozen = &status["groups"][0]["replicas"][2];
    assert_eq!((&frozen["address"], &frozen["state"]), (&json!(second), &json!("unreachable")));
    eventually("the master shows the lag", || {
        copier(&group.master, &group.slaves[1]).unwrap().lag_bytes > Some(100_000)
    });
    group.slaves[1].resume();

    assert_says(&group.command("handover broker-a").fails(), &[&master, "promote"]);
    group.master.pause();
    let table = group.command("status").succeeds();
    assert_says(&row(&table, &master), &["master 0", "unreachable"]);
    group.master.kill();
    eventually("status shows that the master is gone", || {
        let table = group.command("status").succeeds();
        assert_says(&table, &["no master takes writes"]);
        row(&table, &first).contains("not copying from the master")
    });
}

#[test]
fn status_shows_the_controllers_and_their_record() {
    let mut group = Controlled::start("");
    let former = group.await_whole();
    let [next, dead] = others(former);
    let address = |n: usize| group.brokers[n].address();
    let [former_address, next_address, dead_address] = [former, next, dead].map(address);
    group.command(&format!("handover broker-a --to {next_address}")).succeeds();
    group.await_whole();
    group.brokers[dead].kill();
    connect(&group.brokers[next]).ok(&keyed("t", 0, "without the dead one"));
    group.name_servers[0].kill();
    group.await_controller();

    let (table, epoch) = (group.command("status").succeeds(), group.brokers[next].report().epoch);
    assert_says(&table, &[&format!("broker-a, controller mode, epoch {epoch}\n"), "leader"]);
    assert_eq!(row(&table, &next_address), format!("master 0 {epoch} yes - takes writes"));
    assert_says(&row(&table, &former_address), &["slave", "yes", "passes its clients on for"]);
    assert_says(&row(&table, &dead_address), &["slave", " no ", "unreachable"]);
    assert_says(&row(&table, &group.controller_ports[0].address()), &["n0", "unreachable"]);

    let (status, mut in_sync) = (group.status(), [&former_address, &next_address]);
    in_sync.sort();
    let roster = json!({"epoch": epoch, "master": next_address, "in_sync": in_sync});
    assert_eq!(status["groups"][0]["roster"], roster);
    assert_eq!(
        status["controllers"].as_array().unwrap().iter().filter(|c| is_leader(c)).count(),
        1
    );
}

#[test]
fn status_marks_a_broker_of_another_make_and_escapes_what_peers_say() {
    let (name_server, [foreign, odd]) = (NameServer::start(""), [Port::claim(), Port::claim()]);
    assert_says(&cluster_command(&name_server.address(), "status").succeeds(), &["No broker"]);
    scripted_broker(&foreign, REQUEST_CODE_NOT_SUPPORTED, Vec::new());
    let report = ReplicaReport {
        broker_name: "odd\u{1b}[2J".into(),
        address: odd.address(),
        problem: Some("two\nlines\u{9b}".into()),
        source: Some(ReplicaStatus { address: foreign.address(), ..ReplicaStatus::default() }),
        ..ReplicaReport::default()
    };
    scripted_broker(&odd, SUCCESS, body::encode(&report));

    let command = |words: &str| cluster_command(&name_server.address(), words);
    let table = command(&format!("status --brokers {}", odd.address())).succeeds();
    assert_says(&row(&table, &foreign.address()), &["not a ringmq broker"]);
    assert_says(&table, &[r"odd\u{1b}[2J", r"two\nlines\u{9b}"]);
    let json = command(&format!("status --json --brokers {}", odd.address())).succeeds();
    assert!(!json.trim_end().contains(char::is_control));
    assert_says(&command(&format!("promote {}", foreign.address())).fails(), &["not a ringmq"]);
}

#[test]
fn with_nobody_there_each_command_says_where_it_looked() {
    let port = Port::claim();
    let nobody = port.address();
    for words in ["status", "handover broker-a", &format!("promote {nobody}")] {
        assert_says(&cluster_command(&nobody, words).fails(), &[&nobody, "; "]);
    }
}
