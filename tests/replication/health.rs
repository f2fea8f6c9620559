//! `/master`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use ringmq_harness::{TIMEOUT, assert_says};
use serde_json::Value;

use crate::controlled::{Controlled, others};
use crate::*;

/// All that the broker writes before it closes the connection.
fn exchange(port: &Port, request: &[u8]) -> String {
    let mut socket = TcpStream::connect(port.address()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut answer = String::new();
    // It may hang up on a bad request before it has read all of it.
    let _ = socket.write_all(request);
    if let Err(error) = socket.read_to_string(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    answer
}

/// The status code and the body.
fn ask(port: &Port, method_and_path: &str) -> (u16, String) {
    let answer =
        exchange(port, format!("{method_and_path} HTTP/1.1\r\nHost: mq\r\n\r\n").as_bytes());
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

fn health(port: &Port) -> (u16, Value) {
    let (code, body) = ask(port, "GET /master");
    assert_eq!(ask(port, "HEAD /master"), (code, String::new()));
    (code, serde_json::from_str(&body).unwrap())
}

#[test]
fn only_a_master_that_takes_writes_answers_200() {
    let mut group = Controlled::start("");
    let former = group.await_whole();
    for (n, port) in group.http_ports.iter().enumerate() {
        let (code, body) = health(port);
        assert_eq!(code, if n == former { 200 } else { 503 });
        assert_eq!(body["master"], group.brokers[former].address());
        assert_eq!(body["refusal"].is_string(), n != former);
    }

    group.brokers[former].kill();
    let master = group.await_master(&others(former));
    let last = 3 - former - master;
    assert_eq!([master, last].map(|n| health(&group.http_ports[n]).0), [200, 503]);

    group.brokers[last].kill();
    let port = &group.http_ports[master];
    eventually("a master on its own is not healthy", || ask(port, "GET /master").0 == 503);
    assert_says(health(port).1["refusal"].as_str().unwrap(), &["minInSyncReplicas"]);
}

#[test]
fn idle_clients_and_bad_requests_do_not_keep_a_health_check_out() {
    let port = Port::claim();
    let _broker = Broker::start(&format!("httpListenAddress={}", port.address()));
    let idle: Vec<_> = (0..100).map(|_| TcpStream::connect(port.address()).unwrap()).collect();
    assert_eq!(health(&port).0, 200);
    idle[0].set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0);

    assert_eq!(ask(&port, "GET /absent").0, 404);
    assert_eq!(ask(&port, "POST /master").0, 405);
    assert_says(&exchange(&port, b"\0\x01 nonsense\r\n\r\n"), &[" 400 "]);
    let endless = format!("GET /master HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(1 << 20));
    assert!(!exchange(&port, endless.as_bytes()).contains(" 200 "));
    assert_says(&exchange(&port, b"GET /master HTTP/1.0\r\n\r\n"), &[" 200 "]);
}

#[test]
fn an_address_that_was_asked_for_and_is_taken_stops_the_start() {
    let port = Port::claim();
    let _squatter = TcpListener::bind(port.address()).unwrap();
    let mut broker = Broker::new(&format!("httpListenAddress={}", port.address()));
    assert_says(&broker.launch().fails(), &[&port.address(), "httpListenAddress"]);
}
