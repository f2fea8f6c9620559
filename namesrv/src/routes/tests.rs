use ringmq_remoting::body::TopicConfig;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(120);

/// A broker whose connection is numbered like the port of its address.
fn broker<'a>(name: &'a str, id: u64, address: &'a str, topics: &[&str]) -> Registration<'a> {
    let topics = topics.iter().map(|&topic| TopicConfig::new(topic, 4));
    Registration {
        cluster: "east",
        name,
        id,
        address,
        ha_address: "",
        acts_as_master: None,
        store_id: None,
        timeout: TIMEOUT,
        connection: ConnectionId(address.rsplit(':').next().unwrap().parse().unwrap()),
        table: TopicConfigTable::new(DataVersion::default(), topics),
    }
}

fn routes_of<'a>(now: Instant, brokers: impl IntoIterator<Item = Registration<'a>>) -> Routes {
    let mut routes = Routes::default();
    brokers.into_iter().for_each(|broker| routes.register(now, broker).unwrap());
    routes
}

/// Each broker of a topic as `name/id=address`.
fn brokers_of(routes: &Routes, topic: &str) -> Vec<String> {
    let brokers = routes.route(topic).unwrap_or_default().broker_datas;
    let members = |broker: &BrokerData| {
        let member = |(id, address)| format!("{}/{id}={address}", broker.broker_name);
        broker.broker_addrs.iter().map(member).collect::<Vec<_>>()
    };
    brokers.iter().flat_map(members).collect()
}

fn perm_of(routes: &Routes, topic: &str) -> u32 {
    routes.route(topic).unwrap().queue_datas[0].perm
}

#[test]
fn a_topic_spans_masters_and_outlives_all_but_the_last() {
    let brokers = [broker("b", 0, "h:2", &["T", "B"]), broker("a", 0, "h:1", &["T", "A"])];
    let mut routes = routes_of(Instant::now(), brokers);
    assert_eq!(brokers_of(&routes, "T"), ["a/0=h:1", "b/0=h:2"]);
    routes.disconnect(ConnectionId(1));
    assert_eq!(brokers_of(&routes, "T"), ["b/0=h:2"]);
    assert_eq!(routes.route("A"), None);
    routes.unregister("b", "h:2");
    assert_eq!(routes.cluster_info(), ClusterInfo::default());
    assert_eq!(routes.topics.check_room(MAX_ROUTES), Ok(()));
}

#[test]
fn silence_counts_from_the_last_sign_of_life() {
    let start = Instant::now();
    let mut routes =
        routes_of(start, [broker("a", 0, "h:1", &["T", "U"]), broker("b", 0, "h:2", &["T", "U"])]);
    assert!(routes.heard_from(start + TIMEOUT / 2, "b", "h:2").is_some());
    assert_eq!(routes.expire(start + TIMEOUT), []);
    assert_eq!(routes.expire(start + TIMEOUT + Duration::from_millis(1)), [ConnectionId(1)]);
    assert_eq!(brokers_of(&routes, "T"), ["b/0=h:2"]);
    assert_eq!(routes.heard_from(start + TIMEOUT, "a", "h:1"), None);
}

#[test]
fn the_late_close_of_an_old_connection_leaves_a_restarted_broker_alone() {
    let first = broker("a", 0, "h:1", &["T", "U"]);
    let again = Registration { connection: ConnectionId(9), ..first.clone() };
    let mut routes = routes_of(Instant::now(), [first, again]);
    routes.disconnect(ConnectionId(1));
    assert_eq!(brokers_of(&routes, "T"), ["a/0=h:1"]);
}

#[test]
fn a_slave_keeps_the_route_and_may_be_promoted() {
    let now = Instant::now();
    let mut routes =
        routes_of(now, [broker("a", 0, "h:1", &["T", "U"]), broker("a", 1, "h:2", &["T", "Own"])]);
    assert_eq!(routes.route("Own"), None);
    routes.disconnect(ConnectionId(1));
    assert_eq!(brokers_of(&routes, "T"), ["a/1=h:2"]);
    routes.register(now, broker("a", 0, "h:2", &["T", "Own"])).unwrap();
    assert_eq!(brokers_of(&routes, "Own"), ["a/0=h:2"]);
}

#[test]
fn a_slave_that_stands_in_takes_no_writes() {
    let acting = |id, address| Registration {
        acts_as_master: Some(true),
        ..broker("a", id, address, &["T", "U"])
    };
    let mut routes = routes_of(Instant::now(), [acting(1, "h:2")]);
    assert_eq!(perm_of(&routes, "T"), perm::READ);
    routes.register(Instant::now(), acting(0, "h:1")).unwrap();
    assert_eq!(perm_of(&routes, "T"), perm::READ_WRITE);
    routes.disconnect(ConnectionId(1));
    assert_eq!(perm_of(&routes, "T"), perm::READ);
}

#[test]
fn a_refresh_restores_deleted_topics_but_not_write_permission() {
    let now = Instant::now();
    let mut a = broker("a", 0, "h:1", &["T", "U"]);
    let mut routes = routes_of(now, [a.clone()]);
    assert_eq!(routes.set_writable("a", false), 2);
    routes.delete_topic("U", None);
    routes.register(now, a.clone()).unwrap();
    assert_eq!((perm_of(&routes, "T"), perm_of(&routes, "U")), (perm::READ, perm::READ_WRITE));
    a.table.data_version.counter += 1;
    routes.register(now, a).unwrap();
    assert_eq!(perm_of(&routes, "T"), perm::READ_WRITE);
}

#[test]
fn a_topic_can_be_deleted_from_one_cluster() {
    let west = Registration { cluster: "west", ..broker("b", 0, "h:2", &["T", "W"]) };
    let mut routes = routes_of(Instant::now(), [broker("a", 0, "h:1", &["T", "E"]), west]);
    routes.delete_topic("T", Some("east"));
    assert_eq!(routes.topics_of_cluster("east").topic_list, ["E"]);
    assert_eq!(routes.topics_of_cluster("west").topic_list, ["T", "W"]);
}

#[test]
fn a_refused_registration_changes_nothing() {
    let now = Instant::now();
    let mut elected = broker("a", 0, "h:1", &["T", "U"]);
    elected.table.data_version.state_version = 2;
    let mut routes = routes_of(now, [elected]);
    let before = (routes.cluster_info(), routes.topics_by_flag(|_| true));
    let mut refusal = |broker| routes.register(now, broker).unwrap_err();
    assert!(matches!(refusal(broker("a", 0, "h:2", &["V", "W"])), RouteError::Superseded(_)));
    assert_eq!(refusal(broker("b", 0, "h:3", &["V"])), RouteError::PartialFirstRegistration);
    assert!(matches!(
        refusal(broker("b", 0, "h:3", &["V", &"w".repeat(513)])),
        RouteError::Name(_)
    ));
    assert_eq!((routes.cluster_info(), routes.topics_by_flag(|_| true)), before);
}

fn replica(id: u64, address: &str, store_id: u64, epoch: i64) -> Registration<'_> {
    let mut replica = broker("a", id, address, &["T", "U"]);
    replica.table.data_version.state_version = epoch;
    Registration { store_id: Some(store_id), acts_as_master: Some(false), ..replica }
}

#[test]
fn an_epoch_fences_the_masters_of_its_store_while_any_member_is_left() {
    let now = Instant::now();
    let mut routes = routes_of(now, [replica(0, "h:1", 7, 1), replica(1, "h:2", 7, 1)]);
    routes.register(now, replica(0, "h:2", 7, 2)).unwrap();
    assert_eq!(brokers_of(&routes, "T"), ["a/0=h:2"]);
    let fenced = Err(RouteError::OldEpoch { epoch: 1, highest: 2 });
    assert_eq!(routes.register(now, replica(0, "h:1", 7, 1)), fenced);
    routes.unregister("a", "h:1");
    routes.disconnect(ConnectionId(1));
    routes.register(now, replica(2, "h:3", 7, 1)).unwrap();
    assert_eq!(brokers_of(&routes, "T"), ["a/0=h:2", "a/2=h:3"]);

    routes.disconnect(ConnectionId(2));
    assert_eq!(routes.register(now, replica(0, "h:1", 7, 1)), fenced);
    routes.register(now, replica(0, "h:4", 8, 1)).unwrap();
    [3, 4].into_iter().for_each(|port| routes.disconnect(ConnectionId(port)));
    routes.register(now, replica(0, "h:1", 7, 1)).unwrap();
}

#[test]
fn a_slave_alone_gives_routes_and_fences_an_old_master() {
    let now = Instant::now();
    let mut routes = routes_of(now, [replica(1, "h:2", 7, 5)]);
    assert_eq!(brokers_of(&routes, "T"), ["a/1=h:2"]);
    assert!(routes.register(now, replica(0, "h:1", 7, 4)).is_err());
    routes.register(now, replica(0, "h:1", 7, 5)).unwrap();
}

#[test]
fn a_late_request_on_an_abandoned_connection_does_not_undo_a_promotion() {
    let now = Instant::now();
    let promoted = Registration { connection: ConnectionId(9), ..replica(0, "h:2", 7, 2) };
    let mut routes = routes_of(now, [promoted]);
    assert_eq!(routes.register(now, replica(1, "h:2", 7, 1)), Err(RouteError::OldConnection));
}

#[test]
fn the_tables_are_bounded() {
    let now = Instant::now();
    let addresses: Vec<_> = (0..MAX_BROKERS).map(|port| format!("h:{port}")).collect();
    let mut routes =
        routes_of(now, addresses.iter().map(|address| broker(address, 0, address, &[])));
    assert_eq!(
        routes.register(now, broker("more", 0, "g:1", &[])),
        Err(RouteError::TooManyBrokers)
    );
    routes.register(now, broker("h:1", 0, "h:1", &["T"])).unwrap();
    assert_eq!(routes.topics.check_room(MAX_ROUTES), Err(RouteError::TooManyRoutes));
}
