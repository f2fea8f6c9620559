use std::cell::RefCell;
use std::time::{Duration, Instant};

use ringmq_client::Dialer;
use ringmq_cluster::replicas::{Change, ReplicaHeartbeat};
use ringmq_controller::{Instruction, RaftRole};
use ringmq_namesrv::NameServer;
use ringmq_remoting::Command;
use ringmq_remoting::code::{request, response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

#[tokio::test]
async fn a_slave_takes_over_when_the_master_and_the_leader_die_together() {
    let mut rig = Rig::formed(3).await;
    let mut group = rig.group().await;
    let leader = rig.settled().await;
    let master = group.remove(0).id;
    rig.stop(leader).await;
    let roster = group[0].sees(|roster| roster.master != master).await;
    assert_eq!((roster.master, roster.epoch, roster.in_sync.len()), (group[0].id, 2, 3));

    rig.start(leader).await;
    rig.settled().await;
    let survey = rig.survey().await;
    assert_eq!(survey.groups["a"].sync_state_set, Some(roster));
    assert_eq!(survey.groups["a"].dead, [master].into());
}

#[tokio::test]
async fn a_minority_answers_pulses_and_decides_nothing() {
    let mut rig = Rig::formed(3).await;
    let mut group = rig.group().await;
    let (leader, master) = (rig.settled().await, group.remove(0).id);
    rig.stop((leader + 1) % 3).await;
    rig.stop((leader + 2) % 3).await;
    let view = eventually("the master is dead", async || {
        let view = send(&rig.addresses[leader], &pulse(2)).await.unwrap();
        (view.dead.contains(&master) && !view.is_leader).then_some(view)
    })
    .await;
    assert_eq!(view.sync_state_set.unwrap().master, master);
    assert_eq!(rig.role(leader).await, Some(RaftRole::Leaderless));
    rig.start((leader + 1) % 3).await;
    group[0].sees(|roster| roster.master != master).await;
}

#[tokio::test]
async fn a_leader_that_no_broker_reaches_yields() {
    let rig = Rig::formed(3).await;
    let reached = (rig.settled().await + 1) % 3;
    let line = RefCell::new(None);
    let founded = async || {
        let mut kept = line.take();
        let view = send_on(&mut kept, &rig.addresses[reached], &pulse(1)).await;
        line.replace(kept);
        view.unwrap().sync_state_set
    };
    assert_eq!(eventually("the group is founded", founded).await.master, pulse(1).id);
}

#[tokio::test]
async fn one_that_is_alone_keeps_its_term_and_so_cannot_depose_anyone() {
    let mut rig = Rig::formed(3).await;
    let leader = rig.settled().await;
    rig.stop((leader + 1) % 3).await;
    rig.stop(leader).await;
    let term = async || rig.survey().await.controllers[(leader + 2) % 3].term.unwrap();
    let (first, since) = (term().await, Instant::now());
    eventually("several elections were due", async || {
        assert_eq!(term().await, first);
        (since.elapsed() > Duration::from_secs(2)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn rosters_outlast_a_restart_of_all_and_a_torn_file_in_each() {
    for count in [1, 3] {
        let mut rig = Rig::formed(count).await;
        let group = rig.group().await;
        let roster = group[0].propose(Change::HandOver(group[2].id)).await;
        assert_eq!(roster.master, group[2].id);
        drop(group);
        for n in 0..count {
            rig.stop(n).await;
            let file = rig.config(n).controller.store_path.join(format!("n{n}/log.{}", n % 2 + 1));
            std::fs::File::options().write(true).open(file).unwrap().set_len(100).unwrap();
        }
        for n in 0..count {
            rig.start(n).await;
        }
        let kept = async || rig.survey().await.groups.remove("a").filter(|view| view.is_leader);
        assert_eq!(eventually("one leads", kept).await.sync_state_set, Some(roster));
    }
}

#[tokio::test]
async fn one_that_missed_more_than_the_log_holds_gets_a_snapshot() {
    let mut rig = Rig::formed(3).await;
    let group = rig.group().await;
    let away = (rig.settled().await + 1) % 3;
    rig.stop(away).await;
    for _ in 0..300 {
        group[0].propose(Change::InSync([group[0].id].into())).await;
    }
    let roster = group[0].sees(|_| true).await;
    let log = rig.config((away + 1) % 3).controller.store_path;
    let log = std::fs::read(log.join(format!("n{}/log.1", (away + 1) % 3))).unwrap();
    assert!(String::from_utf8_lossy(&log).matches("InSync").count() < 150);

    rig.start(away).await;
    let version = async |rig: &Rig| {
        send(&rig.addresses[away], &pulse(1))
            .await
            .unwrap()
            .sync_state_set
            .map(|roster| roster.version)
    };
    let has_all = async || version(&rig).await.filter(|&version| version == roster.version);
    eventually("it has caught up", has_all).await;
    for n in 0..3 {
        rig.stop(n).await;
    }
    rig.start(away).await;
    assert_eq!(version(&rig).await, Some(roster.version));
}

#[tokio::test]
async fn a_group_is_forgotten_only_once_it_has_stopped() {
    let rig = Rig::formed(1).await;
    let forget = async || rig.instruct(Instruction::Forget { broker_name: "a".into() }).await;
    assert!(forget().await.unwrap_err().contains("no broker named"));
    let group = rig.group().await;
    assert!(forget().await.unwrap_err().contains("still running"));
    drop(group);
    eventually("it is forgotten", async || forget().await.ok()).await;
    assert!(rig.survey().await.groups.is_empty());
}

#[tokio::test]
async fn bad_input_costs_only_its_own_request_or_connection() {
    let rig = Rig::formed(1).await;
    let (address, group) = (&rig.addresses[0], rig.group().await);
    let connection = Dialer::default().connect(address).await.unwrap();
    for code in [request::PULSE, request::CONTROLLER_RAFT, request::INSTRUCT_CONTROLLER] {
        for body in [b"".to_vec(), b"{\"to\":1}".to_vec(), vec![0xff; 9], vec![b'['; 100_000]] {
            let request = Command::request(code).with_body(body);
            let refusal = connection.call(&request, PATIENCE).await.unwrap_err();
            assert!(refusal.to_string().contains("the body"), "{refusal}");
        }
    }
    let route = Command::request(request::GET_ROUTEINFO_BY_TOPIC);
    let refusal = connection.call(&route, PATIENCE).await.unwrap_err();
    assert_eq!(refusal.code(), Some(response::REQUEST_CODE_NOT_SUPPORTED));
    let copy = ReplicaHeartbeat { incarnation: 1, address: "copy.invalid:1".into(), ..pulse(1) };
    assert!(send(address, &copy).await.unwrap_err().to_string().contains("`replica` file"));

    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
    assert_eq!(group[0].propose(Change::HandOver(group[1].id)).await.master, group[1].id);
}

#[tokio::test]
async fn a_taken_port_or_store_stops_the_start() {
    let rig = Rig::formed(1).await;
    let mut config = rig.config(0);
    let refusal = NameServer::bind(&config).await.unwrap_err().to_string();
    assert!(refusal.contains("controllerDLegerPeers"), "{refusal}");
    config.controller.peers[0].address = rig.addresses[1].clone();
    let refusal = NameServer::bind(&config).await.unwrap_err().to_string();
    assert!(refusal.contains("another controller is using"), "{refusal}");
}
