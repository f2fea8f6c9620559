use ringmq_client::{BrokerIdentity, Registrar, Role};
use ringmq_cluster::perm;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::*;

/// Longer than any test, so that what happens is not the work of the periodic refresh.
const NEVER: Duration = Duration::from_secs(3600);

fn identity() -> BrokerIdentity {
    BrokerIdentity {
        cluster: "east".into(),
        broker_name: "a".into(),
        address: "a0.invalid:10911".into(),
        ha_address: "a0.invalid:10912".into(),
        permission: perm::READ_WRITE,
    }
}

fn role(broker_id: u64, epoch: u32) -> Option<Role> {
    Some(Role { broker_id, epoch, store_id: u64::MAX })
}

fn replica(host: &str, role: Option<Role>, name_server: &String) -> Registrar {
    let identity = BrokerIdentity { address: host.into(), ..identity() };
    Registrar::start(identity, role, &list(&[name_server]), NEVER, topics(&["T"]))
}

/// Each as `id=address`.
async fn members(server: &Running, topic: &str) -> Vec<String> {
    let brokers = server.client().route(topic).await.unwrap().unwrap_or_default().broker_datas;
    let members = brokers.iter().flat_map(|broker| &broker.broker_addrs);
    members.map(|(id, address)| format!("{id}={address}")).collect()
}

fn list(addresses: &[&String]) -> NameServers {
    NameServers::new(addresses)
}

#[tokio::test]
async fn every_name_server_has_a_topic_once_the_call_returns() {
    let servers = [Running::start(config()).await, Running::start(config()).await];
    let template = TopicSettings { perm: perm::ALL, ..TopicSettings::new("TBW102", 8) };
    let registrar = Registrar::start(
        identity(),
        role(0, 1),
        &list(&[&servers[0].address, &servers[1].address]),
        NEVER,
        vec![template],
    );
    registrar.registered().await;
    for server in &servers {
        assert_eq!(server.perm("TBW102").await, Some(perm::ALL));
    }
    registrar
        .add_topics(vec![TopicSettings { perm: perm::READ, ..TopicSettings::new("TBW102", 8) }])
        .await;
    for server in &servers {
        assert_eq!(server.perm("TBW102").await, Some(perm::READ));
    }
    registrar.unregister().await;
    for server in &servers {
        assert_eq!(server.perm("TBW102").await, None);
    }
}

#[tokio::test]
async fn a_restarted_name_server_gets_the_whole_table_again() {
    let server = Running::start(config()).await;
    let registrar = Registrar::start(
        identity(),
        role(0, 1),
        &list(&[&server.address]),
        NEVER,
        topics(&["Old", "Deleted"]),
    );
    registrar.registered().await;
    let config = server.stop().await;
    registrar.add_topics(topics(&["New"])).await;
    registrar.remove_topic("Deleted");
    let server = Running::start(config).await;
    eventually("it is registered", async || {
        server.client().topics().await.unwrap() == ["New", "Old"]
    })
    .await;

    // So does one that forgot the broker without closing the connection.
    server.ask(as_broker(request::UNREGISTER_BROKER, "a", 0)).await;
    registrar.add_topics(topics(&["X", "Y"])).await;
    eventually("it is back", async || {
        server.client().topics().await.unwrap() == ["New", "Old", "X", "Y"]
    })
    .await;
}

#[tokio::test]
async fn a_frozen_name_server_is_waited_for_only_once() {
    let frozen = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Running::start(config()).await;
    let addresses = list(&[&frozen.local_addr().unwrap().to_string(), &server.address]);
    let registrar = Registrar::start(identity(), role(0, 1), &addresses, NEVER, Vec::new());
    // Waiting each time would take minutes.
    let add_all = async {
        for n in 0..200 {
            registrar.add_topics(topics(&[&format!("T{n}")])).await;
        }
    };
    tokio::time::timeout(TIMEOUT, add_all).await.unwrap();
    eventually("all are there", async || server.client().topics().await.unwrap().len() == 200)
        .await;
}

#[tokio::test]
async fn the_list_of_name_servers_may_change() {
    let (old, new) = (Running::start(config()).await, Running::start(config()).await);
    let (addresses, watched) = watch::channel(vec![old.address.clone()]);
    let client = NameServers::watching(watched);
    let read_only = BrokerIdentity { permission: perm::READ, ..identity() };
    let registrar = Registrar::start(read_only, role(0, 1), &client, NEVER, topics(&["T"]));
    registrar.registered().await;
    addresses.send_replace(vec![new.address.clone()]);
    eventually("it moved", async || {
        (old.perm("T").await, new.perm("T").await) == (None, Some(perm::READ))
    })
    .await;
    assert!(client.route("T").await.unwrap().is_some());
    drop(registrar);
    eventually("it is gone", async || new.perm("T").await.is_none()).await;
}

#[tokio::test]
async fn a_refresh_restores_topics_but_leaves_an_operators_wipe() {
    let server = Running::start(config()).await;
    let registrar = Registrar::start(
        identity(),
        role(0, 1),
        &list(&[&server.address]),
        Duration::from_millis(20),
        topics(&["T", "U"]),
    );
    registrar.registered().await;
    server.ask(Command::request(request::WIPE_WRITE_PERM_OF_BROKER).with("brokerName", "a")).await;
    server.ask(Command::request(request::DELETE_TOPIC_IN_NAMESRV).with("topic", "U")).await;
    eventually("the topic is back", async || server.perm("U").await.is_some()).await;
    assert_eq!(server.perm("T").await, Some(perm::READ));
}

#[tokio::test]
async fn more_topics_than_fit_in_a_frame_are_registered() {
    let server = Running::start(config()).await;
    let many = (0..100_000).map(|n| TopicSettings::new(format!("{n:040}"), 4)).collect();
    let registrar =
        Registrar::start(identity(), role(0, 1), &list(&[&server.address]), NEVER, many);
    let listing = || server.ask(Command::request(request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER));
    eventually("all are listed", async || {
        // This waits for a second at most.
        registrar.registered().await;
        body::decode::<body::TopicList>(&listing().await.body).unwrap().topic_list.len() == 100_000
    })
    .await;
}

#[tokio::test]
async fn a_new_master_displaces_the_old_which_returns_as_a_slave() {
    let server = Running::start(config()).await;
    let old = replica("old:1", role(0, 1), &server.address);
    let new = replica("new:1", None, &server.address);
    tokio::join!(old.registered(), new.registered());
    assert_eq!(members(&server, "T").await, ["0=old:1"]);
    new.set_topics(topics(&["U"]));
    new.set_role(role(0, 2));
    new.registered().await;
    assert_eq!(members(&server, "U").await, ["0=new:1"]);

    old.add_topics(topics(&["Stale"])).await;
    assert_eq!(server.perm("Stale").await, None);
    old.set_role(role(1, 2));
    old.registered().await;
    assert_eq!(members(&server, "T").await, ["0=new:1", "1=old:1"]);
    new.set_role(None);
    new.registered().await;
    assert_eq!(members(&server, "U").await, ["1=old:1"]);
}

#[tokio::test]
async fn a_change_of_role_never_leaves_the_routes() {
    let server = Running::start(config()).await;
    let registrar = replica("a:1", role(1, 0), &server.address);
    registrar.registered().await;
    let change = async {
        for epoch in 1..=50 {
            registrar.set_role(role(u64::from(epoch % 2), epoch));
            registrar.registered().await;
        }
    };
    let watch = async {
        loop {
            assert_eq!(members(&server, "T").await.len(), 1);
        }
    };
    tokio::select! { () = change => {}, () = watch => {} }
    eventually("it leads", async || members(&server, "T").await == ["0=a:1"]).await;
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced() {
    let server = Running::start(config()).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let registrar = replica("a:1", role(1, 1), &relay.local_addr().unwrap().to_string());
    let link = async || {
        (relay.accept().await.unwrap().0, TcpStream::connect(&server.address).await.unwrap())
    };
    let mut links = Vec::new();
    for (next, expected) in [(role(0, 2), "1=a:1"), (None, "0=a:1")] {
        let (mut near, mut far) = link().await;
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut near, &mut far) => panic!("it hung up"),
            () = eventually(expected, async || members(&server, "T").await == [expected]) => {}
        }
        links.push((near, far));
        registrar.set_role(next);
    }
}
