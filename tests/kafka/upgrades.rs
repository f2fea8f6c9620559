//! A group takes Kafka's records only once each of its replicas can read their store format.

use std::io::{Read, Write};
use std::net::TcpStream;

use ringmq_cluster::replicas::ReplicaId;
use ringmq_harness::{Broker, NameServer, Port, assert_says, eventually, run};
use ringmq_replication::{Hello, Identity, PeerRequest, PeerResponse, ReplicaState};
use ringmq_store::{FORMAT, LogId, Position};

use crate::client::KafkaBroker;
use crate::member::await_topic;
use crate::tools::try_produce;

/// A replica that only shakes hands.
struct Peer(Port);

impl Peer {
    fn call(
        &self,
        broker: &Broker,
        highest_format: Option<u8>,
        request: PeerRequest,
    ) -> PeerResponse {
        let from = Identity {
            cluster: "DefaultCluster".into(),
            broker_name: "broker-a".into(),
            id: ReplicaId(7),
            broker_id: 7,
            address: self.0.address(),
            ha_address: self.0.address(),
            highest_format,
        };
        let mut socket = TcpStream::connect(broker.ha_address()).unwrap();
        socket.write_all(&ringmq_replication::encode(&Hello { from, request })).unwrap();
        let mut prefix = [0; ringmq_replication::HELLO_PREFIX_BYTES];
        socket.read_exact(&mut prefix).unwrap();
        let mut body = vec![0; ringmq_replication::message_len(&prefix).unwrap()];
        socket.read_exact(&mut body).unwrap();
        ringmq_replication::decode(&body).unwrap()
    }

    /// Asks for a log, which makes it one of the master's slaves. The first release states no format.
    fn join(&self, master: &Broker, format: Option<u8>) -> PeerResponse {
        let PeerResponse::State(state) = self.call(master, format, PeerRequest::State(None)) else {
            panic!("every replica may ask for the state");
        };
        let ReplicaState { store_session, .. } = *state;
        let (log, from) = (LogId::CATALOG, Position(0));
        self.call(master, format, PeerRequest::Copy { store_session, log, from, session: 1 })
    }
}

fn start(settings: &str) -> KafkaBroker {
    let master = KafkaBroker::start(settings);
    master.create_topic("t", 1);
    await_topic(&master, "t", 1);
    master
}

#[track_caller]
fn await_refusal(master: &KafkaBroker, words: &str) {
    eventually("it says why", || {
        master.report().batch_refusal.is_some_and(|it| it.contains(words))
    });
    assert_says(&try_produce(master, "t", "k", "refused").unwrap_err(), &[words]);
}

#[track_caller]
fn await_first_record(master: &KafkaBroker) {
    eventually("it takes records", || master.report().batch_refusal.is_none());
    assert_eq!(try_produce(master, "t", "k", "taken"), Ok(0));
}

#[test]
fn an_older_replica_keeps_records_out_until_it_is_upgraded_and_cannot_go_back() {
    let name_server = NameServer::start("");
    let (mut master, peer) = (start(&name_server.setting()), Peer(Port::claim()));
    assert_eq!(peer.join(&master, None), PeerResponse::Agreed);
    await_refusal(&master, "runs an older ringmq");
    let status = run(["cluster", "status", "-n", &name_server.address()]).succeeds();
    assert_says(&status, &["refuses Kafka's records", "upgrade it"]);

    master.restart();
    assert_says(&try_produce(&master, "t", "k", "at once").unwrap_err(), &["has not said"]);

    assert_eq!(peer.join(&master, Some(FORMAT)), PeerResponse::Agreed);
    await_first_record(&master);
    let PeerResponse::Refused(why) = peer.join(&master, None) else { panic!("it may copy") };
    assert_says(&why, &["format 2", "upgrade ringmq there"]);
    master.restart();
    assert_eq!(try_produce(&master, "t", "k", "with the replica down"), Ok(1));
}

#[test]
fn an_older_replica_that_is_gone_for_good_can_be_given_up() {
    let (mut master, peer) = (start(""), Peer(Port::claim()));
    peer.join(&master, None);
    await_refusal(&master, "runs an older ringmq");
    master.set("assumeReplicasUpgraded=true").restart();
    await_first_record(&master);
}

#[test]
fn a_promoted_slave_waits_to_hear_of_the_other_replicas() {
    let name_server = NameServer::start("");
    let (mut master, peer) = (start(&name_server.setting()), Peer(Port::claim()));
    peer.join(&master, None);
    await_refusal(&master, "runs an older ringmq");
    let mut slave = KafkaBroker::start(&format!(
        "{}\nbrokerRole=SLAVE\nbrokerId=1\nhaMasterAddress={}",
        name_server.setting(),
        master.ha_address().replace("127.0.0.1", "localhost")
    ));
    eventually("it is in the routes", || name_server.members("broker-a").len() == 2);
    await_topic(&slave, "t", 1);

    master.kill();
    run(["cluster", "promote", &slave.address(), "--force", "-n", &name_server.address()])
        .succeeds();
    peer.join(&slave, None);
    await_refusal(&slave, "runs an older ringmq");
    // After a restart, it must also hear from the master that it knew by another spelling.
    slave.restart();
    peer.join(&slave, Some(FORMAT));
    await_refusal(&slave, &master.ha_address());
    master.boot();
    await_first_record(&slave);
}
