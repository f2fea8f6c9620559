//! Brokers and name servers finding and losing each other.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use ringmq_client::{Cluster, Message, Producer};
use ringmq_harness::{Broker, NameServer, Process, Signal, block_on, eventually, queue};

#[track_caller]
fn await_route(name_server: &NameServer, topic: &str, brokers: &[&str]) {
    eventually(&format!("{topic} is on {brokers:?}"), || name_server.brokers_of(topic) == brokers);
}

#[test]
fn a_killed_brokers_routes_go_without_a_timeout() {
    let name_server =
        NameServer::start("brokerChannelExpiredTime=1h\nscanNotActiveBrokerInterval=1h");
    let mut broker = Broker::start(&name_server.setting());
    broker.create_topic("orders", 4);
    await_route(&name_server, "orders", &["broker-a"]);
    broker.kill();
    await_route(&name_server, "orders", &[]);
    broker.boot();
    assert_eq!(name_server.brokers_of("orders"), ["broker-a"]);
}

#[test]
fn a_frozen_brokers_routes_go_after_its_timeout_and_return_with_it() {
    let name_server =
        NameServer::start("brokerChannelExpiredTime=3s\nscanNotActiveBrokerInterval=100");
    let mut broker = Broker::new("registerNameServerPeriod=100");
    let before_any_registration = Instant::now();
    broker.set(&name_server.setting()).boot();
    broker.create_topic("orders", 4);
    await_route(&name_server, "orders", &["broker-a"]);
    broker.signal(Signal::STOP);
    await_route(&name_server, "orders", &[]);
    assert!(before_any_registration.elapsed() >= Duration::from_secs(3));
    broker.signal(Signal::CONT);
    await_route(&name_server, "orders", &["broker-a"]);
}

#[test]
fn a_restarted_name_server_catches_up_while_the_other_serves() {
    let [mut first, second] = [NameServer::start(""), NameServer::start("")];
    let both = format!("{};{}", first.address(), second.address());
    let broker = Broker::start(&format!("namesrvAddr={both}"));
    broker.create_topic("before", 1);
    await_route(&first, "before", &["broker-a"]);

    first.kill();
    broker.create_topic("during", 1);
    await_route(&second, "during", &["broker-a"]);
    ringmq_harness::run(["send", "during", "hello", "-n", &both]).succeeds();
    assert_eq!(broker.read(&queue("during", 0)).len(), 1);

    first.boot();
    await_route(&first, "before", &["broker-a"]);
    await_route(&first, "during", &["broker-a"]);
}

#[test]
fn a_topic_spans_two_masters_and_outlives_one() {
    let name_server = NameServer::start("");
    let [mut a, b] = ["a", "b"]
        .map(|name| Broker::start(&format!("brokerName={name}\n{}", name_server.setting())));
    a.create_topic("orders", 1);
    b.create_topic("orders", 1);
    await_route(&name_server, "orders", &["a", "b"]);

    let producer = Producer::new(Cluster::new(name_server.client()), "shop");
    let send = |count| {
        (0..count)
            .for_each(|_| drop(block_on(producer.send("orders", &Message::new("x"))).unwrap()))
    };
    let held = |broker: &Broker| broker.read(&queue("orders", 0)).len();
    send(20);
    assert_eq!((held(&a), held(&b)), (10, 10));

    a.stop();
    assert_eq!(name_server.brokers_of("orders"), ["b"]);
    send(20);
    assert_eq!(held(&b), 30);
}

/// Serves `list` at the returned URL.
fn address_server(list: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/rocketmq/nsaddr", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = match request.first().is_some_and(|line| line.contains(" /rocketmq/nsaddr ")) {
                true => write!(stream, "HTTP/1.0 200 OK\r\n\r\n{list}\n"),
                false => write!(stream, "HTTP/1.0 404 Not Found\r\n\r\n"),
            };
        }
    });
    url
}

#[test]
fn name_servers_come_from_the_flag_the_file_the_variable_then_the_address_server() {
    let servers = [(); 4].map(|()| NameServer::start(""));
    let [flag, file, variable, listed] = servers.each_ref().map(NameServer::address);
    let url = address_server(listed);
    for winner in 0..servers.len() {
        let name = format!("broker-{winner}");
        let mut broker = Broker::new(&format!("brokerName={name}\nnamesrvAddressServer={url}"));
        if winner <= 1 {
            broker.set(&format!("namesrvAddr={file}"));
        }
        let mut command = broker.command();
        command.args(["-n", &flag].into_iter().filter(|_| winner == 0));
        command.envs((winner <= 2).then_some(("NAMESRV_ADDR", &variable)));
        let mut process = Process::spawn(command);
        process.wait_for("boot success");
        // Every broker has a topic of its own name.
        let knows = servers.each_ref().map(|server| !server.brokers_of(&name).is_empty());
        assert_eq!(knows, std::array::from_fn(|place| place == winner));
    }
}
