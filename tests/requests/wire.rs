//! A blocking connection that writes any bytes at all, and requests to write on it.
#![allow(dead_code, reason = "several test programs share this file")]

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use ringmq_harness::TIMEOUT;
#[allow(unused_imports, reason = "likewise")]
pub use ringmq_harness::noise;
use ringmq_records::record;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::pull::flag;
use ringmq_remoting::send::batch;
use ringmq_remoting::{Command, Decoder};

pub struct Wire(BufReader<TcpStream>);

impl Wire {
    pub fn to(address: &str) -> Self {
        let socket = TcpStream::connect(address).expect("connect to the broker");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::with_capacity(4096, socket))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn write(&self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("write to the broker");
    }

    #[track_caller]
    pub fn post(&self, request: &Command) {
        self.write(&request.to_bytes());
    }

    /// The next response, or `None` once the broker has closed the connection.
    #[track_caller]
    pub fn next(&mut self) -> Option<Command> {
        loop {
            let mut frame = vec![0; 4];
            self.fill(&mut frame)?;
            frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
            self.fill(&mut frame[4..])?;
            let command = Command::from(&Decoder::new().decode(&frame).expect("a valid frame"));
            if command.head.is_response() {
                return Some(command);
            }
        }
    }

    #[track_caller]
    fn fill(&mut self, buffer: &mut [u8]) -> Option<()> {
        match self.0.read_exact(buffer).map_err(|error| error.kind()) {
            Ok(()) => Some(()),
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
            Err(kind) => panic!("the broker neither answers nor closes: {kind}"),
        }
    }

    #[track_caller]
    pub fn read(&mut self) -> Command {
        self.next().expect("the broker has closed the connection")
    }

    #[track_caller]
    pub fn call(&mut self, request: &Command) -> Command {
        self.post(request);
        self.read()
    }

    #[track_caller]
    pub fn expect(&mut self, code: i32, request: &Command) -> Command {
        let answer = self.call(request);
        assert_eq!(answer.head.code, code, "{answer:?} to {:.600}", format!("{request:?}"));
        answer
    }

    #[track_caller]
    pub fn ok(&mut self, request: &Command) -> Command {
        self.expect(response::SUCCESS, request)
    }

    /// Expects a refusal with `code`, whose remark has `words`.
    #[track_caller]
    pub fn refused(&mut self, code: i32, words: &str, request: &Command) {
        let remark = self.expect(code, request).remark.unwrap_or_default();
        assert!(remark.contains(words), "{remark:?} lacks {words:?}");
    }

    /// Writes all the requests while it reads their answers, which it returns in the same order.
    #[track_caller]
    pub fn pipeline(&mut self, requests: impl IntoIterator<Item = Command>) -> Vec<Command> {
        let (bytes, count) = numbered(requests);
        let mut socket = self.socket().try_clone().unwrap();
        let writer = std::thread::spawn(move || socket.write_all(&bytes).expect("write"));
        let answers = self.read_numbered(count);
        writer.join().unwrap();
        answers
    }

    /// The answers to [`numbered`] requests, in their order.
    #[track_caller]
    pub fn read_numbered(&mut self, count: usize) -> Vec<Command> {
        let mut answers: Vec<_> = (0..count).map(|_| self.read()).collect();
        answers.sort_by_key(|answer| answer.head.opaque);
        assert!(answers.iter().map(|answer| answer.head.opaque).eq(0..count as i32));
        answers
    }

    /// Returns once the queue's thread has taken every earlier request for it.
    #[track_caller]
    pub fn max_offset(&mut self, topic: &str, queue: i32) -> u64 {
        self.ok(&about(request::GET_MAX_OFFSET, topic, queue)).required("offset").unwrap()
    }
}

/// The frames of requests whose `opaque` counts from 0, and how many they are.
pub fn numbered(requests: impl IntoIterator<Item = Command>) -> (Vec<u8>, usize) {
    let (mut bytes, mut count) = (Vec::new(), 0);
    for mut request in requests {
        request.head.opaque = count as i32;
        request.encode(&mut bytes);
        count += 1;
    }
    (bytes, count)
}

// Of two fields with one name the last counts, so `with` overrides any of those below.

pub fn about(code: i32, topic: &str, queue: i32) -> Command {
    Command::request(code).with("topic", topic).with("queueId", queue).with("consumerGroup", "g")
}

pub fn send(topic: &str, queue: i32, body: impl Into<Vec<u8>>) -> Command {
    Command::request(request::SEND_MESSAGE)
        .with("topic", topic)
        .with("queueId", queue)
        .with("defaultTopic", "TBW102")
        .with("defaultTopicQueueNums", 4)
        .with("sysFlag", 0)
        .with("bornTimestamp", 1)
        .with("flag", 0)
        .with_body(body)
}

pub fn send_batch(topic: &str, queue: i32, count: usize, body: &[u8]) -> Command {
    let mut entries = Vec::new();
    (0..count).for_each(|_| batch::Entry { flag: 0, body, properties: b"" }.write(&mut entries));
    send(topic, queue, entries).with("batch", true)
}

pub fn property(name: &str, value: &str) -> String {
    format!("{name}\u{1}{value}\u{2}")
}

pub fn pull(topic: &str, queue: i32, offset: u64) -> Command {
    about(request::PULL_MESSAGE, topic, queue)
        .with("queueOffset", offset)
        .with("maxMsgNums", 32)
        .with("sysFlag", flag::SUBSCRIPTION)
        .with("commitOffset", 0)
        .with("suspendTimeoutMillis", 0)
        .with("subVersion", 0)
        .with("subscription", "*")
}

/// It outlasts the harness's patience, so one that is answered was woken.
pub fn long_poll(topic: &str, queue: i32, offset: u64) -> Command {
    let flags = flag::SUBSCRIPTION | flag::SUSPEND;
    pull(topic, queue, offset).with("sysFlag", flags).with("suspendTimeoutMillis", 120_000)
}

/// The bodies in an answer, each checked against its checksum.
#[track_caller]
pub fn bodies(answer: &Command) -> Vec<&[u8]> {
    assert_eq!(answer.head.code, response::SUCCESS, "{answer:?}");
    let records = record::iter(&answer.body).map(|record| record.expect("a whole record"));
    records.inspect(|record| assert!(record.body_crc_matches())).map(|r| r.body()).collect()
}
