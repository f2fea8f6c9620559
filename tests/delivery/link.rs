//! A connection that hears the broker's own requests, and that may break at any moment.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use ringmq_harness::{Broker, TIMEOUT};
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, Decoder};

pub struct Link {
    socket: TcpStream,
    /// Those that came while it waited for a response.
    pub requests: VecDeque<Command>,
}

impl Link {
    pub fn to(address: &str) -> Option<Self> {
        let socket = TcpStream::connect(address).ok()?;
        socket.set_nodelay(true).ok()?;
        socket.set_read_timeout(Some(TIMEOUT)).ok()?;
        Some(Self { socket, requests: VecDeque::new() })
    }

    /// A member of the producer group `p`.
    pub fn producer(broker: &Broker, client_id: &str) -> Self {
        let body = serde_json::json!({
            "clientID": client_id,
            "producerDataSet": [{"groupName": "p"}],
        });
        let mut link = Self::to(&broker.address()).expect("connect to the broker");
        let answer = link.call(&Command::request(request::HEART_BEAT).with_body(body.to_string()));
        assert_eq!(answer.expect("an answer to the heartbeat").head.code, 0);
        link
    }

    pub fn post(&mut self, command: &Command) -> Option<()> {
        self.socket.write_all(&command.to_bytes()).ok()
    }

    /// `None` if the connection breaks.
    pub fn call(&mut self, request: &Command) -> Option<Command> {
        self.post(request)?;
        loop {
            match self.read()? {
                answer if answer.head.is_response() => return Some(answer),
                request => self.requests.push_back(request),
            }
        }
    }

    #[track_caller]
    pub fn next_request(&mut self, code: i32) -> Command {
        let request = self.requests.pop_front().or_else(|| self.read()).expect("a request");
        assert_eq!((request.head.code, request.head.is_response()), (code, false));
        request
    }

    fn read(&mut self) -> Option<Command> {
        let mut frame = vec![0; 4];
        self.fill(&mut frame)?;
        frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
        self.fill(&mut frame[4..])?;
        Some(Command::from(&Decoder::new().decode(&frame).expect("a valid frame")))
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Option<()> {
        let filled = self.socket.read_exact(buffer).map_err(|error| error.kind());
        assert_ne!(filled, Err(ErrorKind::WouldBlock), "the broker neither speaks nor closes");
        filled.ok()
    }
}
