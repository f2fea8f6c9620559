use ringmq_remoting::Codec;
use ringmq_remoting::body::{KvTable, TopicList};
use ringmq_remoting::code::request::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::*;

#[tokio::test]
async fn a_route_is_written_for_the_version_of_the_client() {
    let server = Running::start(config()).await;
    let _master = server.register("a", 0, topics(&["T", "U"])).await;
    let (_slave, answer) = server.register("a", 1, Vec::new()).await;
    assert_eq!(
        (answer.get("masterAddr"), answer.get("haServerAddr")),
        (Some("a0.invalid:10911"), Some("a0.invalid:10912"))
    );

    let bare = r#"{"brokerDatas":[{"brokerAddrs":{0:"a0.invalid:10911",1:"a1.invalid:10911"},"brokerName":"a","cluster":"east"}],"filterServerTable":{},"queueDatas":[{"brokerName":"a","perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}]}"#;
    let quoted = bare.replace("{0:", r#"{"0":"#).replace(",1:", r#","1":"#);
    let connection = server.connect().await.with_codec(Codec::Binary);
    for (version, standard_only, expected) in
        [(400, false, bare), (400, true, &quoted), (401, false, &quoted)]
    {
        let mut request = Command::request(GET_ROUTEINFO_BY_TOPIC)
            .with("topic", "T")
            .with("acceptStandardJsonOnly", standard_only);
        request.head.version = version;
        let answer = connection.call(&request, TIMEOUT).await.unwrap();
        assert_eq!(
            (answer.head.codec, str::from_utf8(&answer.body)),
            (Codec::Binary, Ok(expected))
        );
    }
    let group = server.ask(as_broker(GET_BROKER_MEMBER_GROUP, "a", 1)).await;
    assert_eq!(
        body::decode::<body::BrokerMemberGroup>(&group.body)
            .unwrap()
            .broker_member_group
            .broker_addrs
            .len(),
        2
    );
}

#[tokio::test]
async fn a_closed_connection_takes_only_its_own_broker_along() {
    let server = Running::start(config()).await;
    let a = server.register("a", 0, topics(&["T", "A"])).await;
    let _b = server.register("b", 0, topics(&["T", "B"])).await;
    assert_eq!(server.client().route("T").await.unwrap().unwrap().broker_datas.len(), 2);
    drop(a);
    eventually("the route is gone", async || server.perm("A").await.is_none()).await;
    let brokers = server.client().cluster_info().await.unwrap().broker_addr_table;
    assert_eq!(Vec::from_iter(brokers.keys()), ["b"]);
    server.ask(as_broker(UNREGISTER_BROKER, "b", 0)).await;
    assert_eq!(server.perm("T").await, None);
}

#[tokio::test]
async fn a_silent_broker_is_dropped_and_disconnected() {
    let soon = Duration::from_millis(20);
    let server = Running::start(NamesrvConfig {
        scan_not_active_broker_interval: soon,
        broker_channel_expired_time: soon,
        ..config()
    })
    .await;
    let (connection, _) = server.register("a", 0, topics(&["T", "U"])).await;
    timeout(TIMEOUT, connection.closed()).await.unwrap();
    assert_eq!(server.perm("T").await, None);
}

#[tokio::test]
async fn a_broker_can_ask_whether_its_topics_are_known() {
    let server = Running::start(config()).await;
    let changed = async |counter| {
        let version = body::encode(&DataVersion { counter, ..DataVersion::default() });
        server
            .ask(as_broker(QUERY_DATA_VERSION, "a", 0).with_body(version))
            .await
            .required("changed")
    };
    assert_eq!(changed(0).await, Ok(true));
    let _a = server.register("a", 0, topics(&["T", "U"])).await;
    assert_eq!((changed(0).await, changed(1).await), (Ok(false), Ok(true)));
    assert_eq!(server.ask(as_broker(BROKER_HEARTBEAT, "a", 0)).await.head.code, 0);
}

#[tokio::test]
async fn topics_are_listed_added_deleted_and_made_read_only() {
    let server = Running::start(config()).await;
    let flagged = (0..4)
        .map(|flag| TopicSettings { sys_flag: flag, ..TopicSettings::new(format!("F{flag}"), 1) });
    let _a = server.register("a", 0, flagged.collect()).await;
    let list = async |code| {
        let answer = server.ask(Command::request(code).with("cluster", "east")).await;
        body::decode::<TopicList>(&answer.body).unwrap().topic_list
    };
    assert_eq!(list(GET_UNIT_TOPIC_LIST).await, ["F1", "F3"]);
    assert_eq!(list(GET_HAS_UNIT_SUB_TOPIC_LIST).await, ["F2", "F3"]);
    assert_eq!(list(GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST).await, ["F2"]);
    assert_eq!(list(GET_SYSTEM_TOPIC_LIST_FROM_NS).await, ["east", "a"]);

    let route = body::encode(&server.client().route("F0").await.unwrap());
    server
        .ask(Command::request(REGISTER_TOPIC_IN_NAMESRV).with("topic", "New").with_body(route))
        .await;
    server.ask(Command::request(DELETE_TOPIC_IN_NAMESRV).with("topic", "F0")).await;
    assert_eq!(list(GET_TOPICS_BY_CLUSTER).await, ["F1", "F2", "F3", "New"]);

    for (code, count, perm) in [
        (WIPE_WRITE_PERM_OF_BROKER, "wipeTopicCount", 4),
        (ADD_WRITE_PERM_OF_BROKER, "addTopicCount", 6),
    ] {
        assert_eq!(
            server.ask(Command::request(code).with("brokerName", "a")).await.get(count),
            Some("4")
        );
        assert_eq!(server.perm("New").await, Some(perm));
    }
}

fn setting(code: i32, key: &str) -> Command {
    Command::request(code).with("namespace", "ORDER_TOPIC_CONFIG").with("key", key)
}

#[tokio::test]
async fn settings_survive_a_restart_and_reach_routes() {
    let dir = tempfile::tempdir().unwrap();
    let config = NamesrvConfig {
        order_message_enable: true,
        ..NamesrvConfig::dev(&dir.path().join("new/dir"), 0)
    };
    let server = Running::start(config.clone()).await;
    for request in [
        setting(PUT_KV_CONFIG, "T").with("value", "a:4"),
        setting(PUT_KV_CONFIG, "Old").with("value", "x"),
        setting(DELETE_KV_CONFIG, "Old"),
    ] {
        assert_eq!(server.ask(request).await.head.code, 0);
    }
    assert_eq!(
        server.ask(setting(PUT_KV_CONFIG, "Big").with("value", "v".repeat(70_000))).await.head.code,
        1
    );
    server.stop().await;

    let server = Running::start(config).await;
    assert_eq!(server.ask(setting(GET_KV_CONFIG, "T")).await.get("value"), Some("a:4"));
    assert_eq!(server.ask(setting(GET_KV_CONFIG, "Old")).await.head.code, 22);
    let listed = server.ask(setting(GET_KVLIST_BY_NAMESPACE, "")).await.body;
    assert_eq!(body::decode::<KvTable>(&listed).unwrap().table.len(), 1);
    let (_a, answer) = server.register("a", 0, topics(&["T", "U"])).await;
    assert_eq!(answer.body, listed);
    assert_eq!(
        server.client().route("T").await.unwrap().unwrap().order_topic_conf.as_deref(),
        Some("a:4")
    );
}

#[tokio::test]
async fn a_setting_that_cannot_be_saved_is_refused_and_not_kept() {
    let dir = tempfile::tempdir().unwrap();
    let server = Running::start(NamesrvConfig::dev(&dir.path().join("blocked"), 0)).await;
    std::fs::write(dir.path().join("blocked"), "a file, not a folder").unwrap();
    let answer = server.ask(setting(PUT_KV_CONFIG, "T").with("value", "a:4")).await;
    assert!(answer.head.code == 1 && answer.remark.unwrap().contains("kvConfigPath"));
    assert_eq!(server.ask(setting(GET_KV_CONFIG, "T")).await.head.code, 22);
}

#[tokio::test]
async fn a_failed_start_names_its_cause_and_remedy() {
    let server = Running::start(config()).await;
    let error = NameServer::bind(&server.config).await.unwrap_err().to_string();
    assert!(error.contains(&server.address) && error.contains("listenPort"), "{error}");

    let dir = tempfile::tempdir().unwrap();
    let config = NamesrvConfig::dev(dir.path(), 0);
    std::fs::create_dir_all(config.kv_config_path.parent().unwrap()).unwrap();
    std::fs::write(&config.kv_config_path, "{broken").unwrap();
    let error = NameServer::bind(&config).await.unwrap_err().to_string();
    assert!(error.contains("kvConfig.json") && error.contains("repair or move"), "{error}");
}

#[tokio::test]
async fn bad_input_costs_only_its_own_request_or_connection() {
    let server = Running::start(config()).await;
    let mut stalled = TcpStream::connect(&server.address).await.unwrap();
    stalled.write_all(&[0, 0xF0, 0, 0, 0, 0]).await.unwrap();
    let mut stranger = TcpStream::connect(&server.address).await.unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert_eq!(timeout(TIMEOUT, stranger.read(&mut [0])).await.unwrap().unwrap_or(0), 0);

    let connection = server.connect().await;
    connection.oneway(&Command::request(9999), TIMEOUT).await.unwrap();
    for (request, code, words) in [
        (Command::request(9999), 3, "9999"),
        (Command::request(GET_ROUTEINFO_BY_TOPIC), 1, "topic"),
        (Command::request(GET_ROUTEINFO_BY_TOPIC).with("topic", "T"), 17, "No topic route info"),
        (as_broker(REGISTER_BROKER, "a", 0).with_body("{"), 1, "malformed JSON"),
        (as_broker(REGISTER_BROKER, "a", 0).with("bodyCrc32", 1).with_body("{}"), 1, "bodyCrc32"),
    ] {
        let answer = connection.request(&request, TIMEOUT).await.unwrap();
        assert!(
            answer.head.code == code && answer.remark.as_ref().unwrap().contains(words),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn connections_are_limited_in_number_and_in_idleness() {
    let server = Running::start(NamesrvConfig { max_connections: 1, ..config() }).await;
    let request = Command::request(GET_BROKER_CLUSTER_INFO);
    let first = server.connect().await;
    first.call(&request, TIMEOUT).await.unwrap();
    timeout(TIMEOUT, server.connect().await.closed()).await.unwrap();
    drop(first);
    eventually("there is room", async || {
        server.connect().await.call(&request, TIMEOUT).await.is_ok()
    })
    .await;

    let server = Running::start(NamesrvConfig {
        server_channel_max_idle_time: Duration::from_millis(20),
        ..config()
    })
    .await;
    timeout(TIMEOUT, server.connect().await.closed()).await.unwrap();
}
