//! Versions, and frames that are no requests.

use std::io::Write;
use std::net::TcpStream;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use ringmq_harness::{NameServer, block_on, status_field};

use crate::client::{Client, KafkaBroker};
use crate::records::produce;

#[test]
fn too_new_a_question_for_versions_is_answered_in_the_oldest() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    let mut frame = client.encode(3, &ApiVersionsRequest::default());
    frame[3] = 99;
    client.send_frame(&frame);
    let response = client.receive::<ApiVersionsRequest>(0);
    assert_eq!(response.error_code, 35);
    let own = response.api_keys.iter().find(|it| it.api_key == ApiKey::ApiVersions as i16);
    assert_eq!(client.call(own.unwrap().max_version, &ApiVersionsRequest::default()).error_code, 0);
}

#[test]
fn a_huge_length_in_any_request_costs_only_its_connection() {
    let broker = KafkaBroker::start("");
    let mut bystander = broker.connect();
    for served in bystander.call(3, &ApiVersionsRequest::default()).api_keys {
        let key = ApiKey::try_from(served.api_key).unwrap();
        for version in [served.min_version, served.max_version] {
            let is_flexible = key.request_header_version(version) >= 2;
            let (empty, huge): (u8, &[u8]) = match is_flexible {
                true => (1, b"\xFF\xFF\xFF\xFF\x07"),
                false => (0, b"\x7F\xFF\xFF\xFF"),
            };
            // Wherever the first array is, after empty fields.
            for before in 0..26 {
                let mut frame = [served.api_key, version, 0, 1, 0].map(i16::to_be_bytes).concat();
                frame.extend(is_flexible.then_some(0));
                frame.extend([&vec![empty; before][..], huge].concat());
                broker.connect().send_frame(&frame);
            }
        }
        bystander.all_metadata();
    }
    let mut client = broker.connect();
    let mut frame = client.encode(3, &produce("t", &[]));
    frame.splice(frame.len() - 4.., i32::MAX.to_be_bytes());
    client.send_frame(&frame);
    assert!(client.receive_frame().is_none());
    assert!(status_field(format!("/proc/{}", broker.pid()).as_ref(), "VmHWM:") < 256 << 10);
}

#[test]
fn a_client_at_the_wrong_port_is_named_in_the_log() {
    let mut name_server = NameServer::start("");
    let mut broker = KafkaBroker::new("");
    let kafka_port = format!("kafkaListenPort, {}", broker.kafka_port.number());
    let (kafka_address, own_port) =
        (broker.kafka_port.address(), format!("listenPort, {}", broker.port()));
    let versions = |address: &str| {
        let mut client = Client::connect(address);
        client.send(3, &ApiVersionsRequest::default());
        assert!(client.receive_frame().is_none());
    };
    versions(&name_server.address());
    name_server.wait_for("it speaks Kafka's protocol");

    // A broker logs few such lines in a row, so each case has a start of its own.
    broker.boot();
    versions(&broker.address());
    broker.wait_for(&kafka_port);
    broker.restart();
    let client = block_on(ringmq_client::Broker::connect(&kafka_address)).unwrap();
    assert!(block_on(client.topics()).is_err());
    broker.wait_for(&own_port);
    broker.restart();
    TcpStream::connect(&kafka_address).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    broker.wait_for("it speaks HTTP");
}
