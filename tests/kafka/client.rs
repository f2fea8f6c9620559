//! A blocking client that sends whichever requests a test makes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use ringmq_harness::{Broker, Port};

/// A broker with a port for Kafka's clients.
pub struct KafkaBroker {
    broker: Broker,
    pub kafka_port: Port,
}

impl KafkaBroker {
    /// It is not started yet.
    pub fn new(settings: &str) -> Self {
        let kafka_port = Port::claim();
        let broker = Broker::new(&format!("kafkaListenPort={}\n{settings}", kafka_port.number()));
        Self { broker, kafka_port }
    }

    pub fn start(settings: &str) -> Self {
        let mut broker = Self::new(settings);
        broker.boot();
        broker
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.kafka_port.address())
    }
}

impl Deref for KafkaBroker {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

impl DerefMut for KafkaBroker {
    fn deref_mut(&mut self) -> &mut Broker {
        &mut self.broker
    }
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub struct Client {
    socket: TcpStream,
    sent: i32,
    answered: i32,
}

impl Client {
    pub fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, sent: 0, answered: 0 }
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>(version)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        let frame = self.encode(version, request);
        self.send_frame(&frame);
    }

    /// The next request's header and body.
    pub fn encode<R: Request>(&mut self, version: i16, request: &R) -> Vec<u8> {
        self.sent += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(text("test")));
        let mut frame = Vec::new();
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        frame
    }

    /// Sends these bytes behind their length.
    pub fn send_frame(&mut self, frame: &[u8]) {
        self.socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    /// It must answer a later request than the last response did.
    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut frame = self.receive_frame().expect("the broker has closed the connection");
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        let correlation = header.unwrap().correlation_id;
        assert!((self.answered + 1..=self.sent).contains(&correlation), "it is out of order");
        self.answered = correlation;
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert_eq!(frame.len(), 0, "bytes follow the response");
        response
    }

    /// `None` once the broker has closed the connection.
    pub fn receive_frame(&mut self) -> Option<Bytes> {
        let mut len = [0; 4];
        if let Err(error) = self.socket.read_exact(&mut len) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the broker does not answer");
            return None;
        }
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.socket.read_exact(&mut frame).unwrap();
        Some(frame.into())
    }
}
