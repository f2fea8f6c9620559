//! A data thread's loop around the toy front end. Its clients run on the same thread, between turns.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_net::{ConnectionId, Counters, Handoff, Listeners, Net, Peer, Protocol, Shares};
use ringmq_reactor::{Completion, Features, Ring, Waker};
use ringmq_tls::Acceptor;

use crate::toy::{self, Session, Tag, Toy};

/// Only a test that is failing waits for this long.
const TIMEOUT: Duration = Duration::from_secs(20);
pub const AMPLE: Shares =
    Shares { appends: 64 << 20, control: 64 << 20, input: 64 << 20, output: 64 << 20 };

pub struct Server {
    pub net: Net,
    pub toy: Toy,
    pub counters: Arc<Counters>,
    /// The net's clock, which moves only when a test moves it.
    pub now: Instant,
    listeners: Listeners,
    address: SocketAddr,
    accepted: Option<ConnectionId>,
}

pub struct Client {
    pub id: ConnectionId,
    socket: TcpStream,
    received: Vec<u8>,
    has_ended: bool,
}

impl Client {
    fn receive(&mut self) {
        match self.socket.read_to_end(&mut self.received) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.has_ended = true,
        }
    }

    fn next_frame(&mut self) -> Option<String> {
        let end = 4 + u32::from_be_bytes(*self.received.first_chunk()?) as usize;
        let text = str::from_utf8(self.received.get(4..end)?).unwrap().to_owned();
        self.received.drain(..end);
        Some(text)
    }
}

/// Runs a test on io_uring, and then on epoll.
pub fn on_each_backend(shares: Shares, test: impl Fn(&mut Server)) {
    let waker = || Arc::new(Waker::new().unwrap());
    println!("on io_uring");
    // As one of so many rings it takes the least locked memory, which all tests share.
    test(&mut Server::new(Ring::uring(waker(), usize::MAX, Features::ALL).unwrap(), &shares));
    println!("on epoll");
    test(&mut Server::new(Ring::epoll(waker()).unwrap(), &shares));
}

impl Server {
    fn new(ring: Ring<Tag>, shares: &Shares) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (counters, now) = (Arc::<Counters>::default(), Instant::now());
        let acceptor = Acceptor::new(&ringmq_config::Tls::default()).unwrap();
        Self {
            net: Net::new(shares, acceptor, Duration::ZERO, Arc::clone(&counters), now),
            toy: Toy::new(ring),
            counters,
            now,
            address: listener.local_addr().unwrap(),
            // The net only hands the protocol back to its handler, so any will do.
            listeners: Listeners::new(vec![(listener, Protocol::RocketMq)]),
            accepted: None,
        }
    }

    pub fn turn(&mut self) {
        self.listeners.keep_accepting(&mut self.toy.ring, self.now);
        self.toy.ring.wait(Some(Duration::from_millis(1)), || false).unwrap();
        self.net.begin_turn(self.now);
        while let Some(completed) = self.toy.ring.complete() {
            match completed {
                (Tag::Connection(id), completion) => {
                    self.net.complete(&mut self.toy, id, completion);
                }
                (Tag::Listener(listener), Completion::Accepted { socket, more }) => {
                    let accepted = self.listeners.accepted(listener, socket, more, self.now);
                    let (socket, protocol) = accepted.unwrap().unwrap();
                    let address = socket.peer_addr().unwrap();
                    self.accepted = Some(self.adopt(Handoff::new(socket, protocol, address)));
                }
                _ => unreachable!("a listener only accepts"),
            }
        }
        self.net.read_bulk(&mut self.toy);
        self.net.end_turn(&mut self.toy);
    }

    pub fn adopt(&mut self, handoff: Handoff) -> ConnectionId {
        let Handoff { socket, layer, protocol, address, replay, backlog, .. } = handoff;
        let id = self.net.open((socket, layer), Peer::Client(protocol), address);
        self.toy.sessions.insert(id, Session::default());
        self.net.start(&mut self.toy, id, &[replay, backlog]);
        id
    }

    #[track_caller]
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !is_done(self) {
            assert!(began.elapsed() < TIMEOUT, "stuck after starting {:?}", self.toy.started);
            self.turn();
        }
    }

    pub fn connect(&mut self) -> Client {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        self.run_until(|server| server.accepted.is_some());
        Client { id: self.accepted.take().unwrap(), socket, received: Vec::new(), has_ended: false }
    }

    /// Closes the client's socket, and runs until the net has noticed.
    #[track_caller]
    pub fn disconnect(&mut self, client: Client) {
        let id = client.id;
        drop(client);
        self.run_until(|server| server.net.connections.peer(id).is_none());
    }

    #[track_caller]
    pub fn send_bytes(&mut self, client: &mut Client, mut bytes: &[u8]) {
        self.run_until(|_| {
            match client.socket.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            bytes.is_empty()
        });
    }

    /// A few short requests go in one write, so the net receives them together.
    #[track_caller]
    pub fn send(&mut self, client: &mut Client, requests: &[&str]) {
        self.send_bytes(client, &Vec::from_iter(requests.iter().flat_map(|it| toy::frame(it))));
    }

    /// Checks the client's next frames.
    #[track_caller]
    pub fn expect(&mut self, client: &mut Client, expected: &[&str]) {
        let mut frames = Vec::<String>::new();
        self.run_until(|_| {
            client.receive();
            let missing = expected.len() - frames.len();
            frames.extend(std::iter::from_fn(|| client.next_frame()).take(missing));
            frames.len() == expected.len() || client.has_ended
        });
        assert_eq!(frames, expected);
    }

    /// Checks that nothing is on its way to the client, by a push that would come after it.
    #[track_caller]
    pub fn expect_nothing(&mut self, client: &mut Client) {
        self.turn();
        self.push(client, "nothing before this");
        self.expect(client, &["nothing before this"]);
    }

    /// Checks that the connection ends with no further byte.
    #[track_caller]
    pub fn expect_end(&mut self, client: &mut Client) {
        self.run_until(|_| {
            client.receive();
            client.has_ended
        });
        assert_eq!(client.received, b"");
    }

    /// Checks the jobs and logins that have started since the last check.
    #[track_caller]
    pub fn expect_started(&mut self, expected: &[&str]) {
        self.turn();
        self.run_until(|server| server.toy.started.len() >= expected.len());
        assert_eq!(std::mem::take(&mut self.toy.started), expected);
    }

    pub fn push(&mut self, client: &Client, text: &str) {
        self.net.connections.push(client.id, toy::write(text));
    }

    pub fn finish_part(&mut self, job: &str, part: usize, result: &str) {
        self.toy.finish(&mut self.net.connections, job, part, result);
    }

    /// Finishes jobs of one part, each with its name as its result.
    pub fn finish(&mut self, jobs: &[&str]) {
        jobs.iter().for_each(|job| self.finish_part(job, 0, job));
    }

    pub fn finish_login(&mut self, user: &str) {
        self.toy.finish_login(&mut self.net.connections, user);
    }
}
